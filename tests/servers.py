"""Real servers on the loopback interface, for the tests and the benchmark of remote reads."""

import json
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST = "127.0.0.1"
ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"


def find_free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def send_request(port, method, target, body=None):
    connection = HTTPConnection(HOST, port, timeout=30)
    try:
        connection.request(method, target, body)
        return connection.getresponse().status
    finally:
        connection.close()


@contextmanager
def run_server(command, directory, is_ready):
    with (
        open(directory / "server.log", "wb") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while server.poll() is None and time.monotonic() < deadline:
                try:
                    if is_ready():
                        break
                except OSError:
                    pass
                time.sleep(0.1)
            else:
                raise RuntimeError((directory / "server.log").read_text()[-2000:])
            yield
        finally:
            server.kill()


@contextmanager
def nginx(root, directory):
    """Serves `root`, and yields its HTTP and HTTPS ports. cert.pem is written to `directory`.

    The same files are below /login/ for the test keys, /signed/ for `?key=SECRET_KEY`, and /whole/
    without range requests.
    """
    http_port, https_port = find_free_ports(2)
    certificate = (
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={HOST}"
        f" -addext subjectAltName=IP:{HOST} -addext basicConstraints=critical,CA:FALSE"
        " -keyout key.pem -out cert.pem"
    )
    subprocess.run(certificate.split(), cwd=directory, check=True, capture_output=True)
    (directory / "users").write_text(f"{ACCESS_KEY}:{{PLAIN}}{SECRET_KEY}\n")
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    (directory / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path .;" for kind in kinds)}
            server {{
                listen {HOST}:{http_port}; listen {HOST}:{https_port} ssl;
                ssl_certificate cert.pem; ssl_certificate_key key.pem;
                root "{root}";
                location /login/ {{ alias "{root}/"; auth_basic on; auth_basic_user_file users; }}
                location /signed/ {{
                    alias "{root}/"; if ($arg_key != {SECRET_KEY}) {{ return 403; }}
                }}
                location /whole/ {{ alias "{root}/"; max_ranges 0; }}
                location /echo/ {{ return 500 $request_uri; }}
            }}
        }}
    """)
    command = ["nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
    with run_server(command, directory, lambda: send_request(http_port, "HEAD", "/")):
        yield http_port, https_port


@contextmanager
def seaweedfs(directory):
    """Yields the settings for its S3 service, and a function that uploads a file to `bucket`."""
    services = [f"-{name}.port" for name in ("master", "volume", "filer", "s3")]
    flags = [*services, *(f"{service}.grpc" for service in services)]
    ports = dict(zip(flags, find_free_ports(len(flags)), strict=True))
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "reader", "credentials": keys, "actions": ["Read"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [
        *f"weed server -dir=. -ip={HOST} -ip.bind={HOST} -master.telemetry=false".split(),
        *["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=32"],
        *["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"],
        *["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"],
        *(f"{flag}={port}" for flag, port in ports.items()),
    ]

    def upload(key, content):
        return send_request(ports["-filer.port"], "PUT", f"/buckets/bucket/{key}", content) == 201

    def is_ready():
        return send_request(ports["-s3.port"], "HEAD", "/") and upload("ready", b"yes" * 1000)

    with run_server(command, directory, is_ready):
        settings = {
            "AWS_ENDPOINT": f"http://{HOST}:{ports['-s3.port']}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }
        yield settings, upload


class Relay(ThreadingHTTPServer):
    """A proxy that forwards requests after a delay, and records the start and end of each.

    It drops the connection in the middle of the next `drops` responses.
    """

    request_queue_size = 64

    def __init__(self, upstream, delay=0.0):
        super().__init__((HOST, 0), _ForwardingHandler)
        self.upstream, self.delay, self.drops = upstream, delay, 0
        self.requests, self.bytes_sent = [], 0
        self.url = f"http://{HOST}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        super().__exit__(*exception)

    def round_trips(self):
        """The length of the longest chain of sequential, non-overlapping requests."""
        count, last_end = 0, 0.0
        for end, start in sorted((end, start) for start, end in self.requests):
            if start >= last_end:
                count, last_end = count + 1, end
        return count


class _ForwardingHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        relay, start = self.server, time.monotonic()
        time.sleep(relay.delay)
        upstream = HTTPConnection(HOST, relay.upstream)
        upstream.request(self.command, self.path, headers=dict(self.headers))
        response = upstream.getresponse()
        body = response.read()
        upstream.close()
        if relay.drops:
            relay.drops -= 1
            body, self.close_connection = body[: len(body) // 2], True
        relay.requests.append((start, time.monotonic()))
        relay.bytes_sent += len(body)
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name != "Connection":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
