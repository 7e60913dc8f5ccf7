"""Tables and arrays on nginx and on SeaweedFS's S3 service."""

import multiprocessing
import os
import pickle
import shutil
import time

import h5py
import numpy as np
import pyarrow as pa
import pytest
import servers
from servers import ACCESS_KEY, HOST, SECRET_KEY, Relay

import h5table
from h5table import field

ROWS = 400_000
IMAGES = np.arange(600_000, dtype="f4").reshape(60, 100, 100)


def require_program(program):
    if shutil.which(program) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    columns = {name: rng.random(ROWS) for name in "abcd"}
    return pa.table({"time": np.arange(ROWS), **columns})


@pytest.fixture(scope="module")
def root(tmp_path_factory, data):
    root = tmp_path_factory.mktemp("root")
    h5table.write(root / "run.h5", data, codec="packed", sync=False).close()
    with h5py.File(root / "run.h5", "a") as file:
        file.create_dataset("images", data=IMAGES, chunks=(1, 100, 100), compression="gzip")
    return root


@pytest.fixture(scope="module")
def http_server(root, tmp_path_factory):
    """The HTTP port, the HTTPS port and the certificate."""
    require_program("nginx")
    directory = tmp_path_factory.mktemp("nginx")
    with servers.nginx(root, directory) as ports:
        yield *ports, directory / "cert.pem"


@pytest.fixture
def http_address(http_server):
    return f"{HOST}:{http_server[0]}"


@pytest.fixture(scope="module")
def object_storage(root, tmp_path_factory):
    require_program("weed")
    with servers.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as (settings, upload):
        assert upload("some%20folder/run.h5", (root / "run.h5").read_bytes())
        yield settings, upload


@pytest.fixture
def s3(object_storage, monkeypatch):
    """Points the AWS settings at the test server alone, and returns the upload function."""
    settings, upload = object_storage
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    return upload


def query_time_window(table):
    return table.where((field("time") >= 300_000) & (field("time") < 300_400)).to_arrow()


def check_table_and_array(url, data):
    with h5table.open(url) as table:
        assert query_time_window(table).equals(data.slice(300_000, 400))
        assert table.to_arrow().equals(data)
    np.testing.assert_array_equal(h5table.array(url, "/images")[5:50:3].to_numpy(), IMAGES[5:50:3])


def test_http(http_address, data):
    check_table_and_array(f"http://{http_address}/run.h5", data)


def test_https_needs_a_trusted_certificate(http_server, data, monkeypatch):
    url = f"https://{HOST}:{http_server[1]}/run.h5"
    with pytest.raises(OSError, match="certificate"):
        h5table.open(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(http_server[2]))
    check_table_and_array(url, data)


def test_s3(s3, data):
    check_table_and_array("s3://bucket/some folder/run.h5", data)
    with pytest.raises(FileNotFoundError, match=r"s3://bucket/absent\.h5"):
        h5table.open("s3://bucket/absent.h5")


def test_s3_credentials_are_omitted_from_pickles_and_messages(s3, monkeypatch):
    url = "s3://bucket/some folder/run.h5"
    pickled = pickle.dumps(h5table.open(url))
    assert pickle.loads(pickled).nrows == ROWS
    assert ACCESS_KEY.encode() not in pickled
    assert SECRET_KEY.encode() not in pickled
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-key")
    with pytest.raises(PermissionError, match="check the credentials") as raised:
        h5table.open(url)
    assert "-key" not in str(raised.value)


@pytest.mark.parametrize(
    "form", [f"http://{ACCESS_KEY}:{{key}}@{{site}}/login/", "http://{site}/signed/"]
)
def test_url_credentials_work_and_are_redacted(http_address, form):
    def url(key, name="run.h5"):
        return (
            form.format(key=key, site=http_address)
            + name
            + (f"?key={key}" if "signed" in form else "")
        )

    table = h5table.open(url(SECRET_KEY))
    output = [repr(table), str(table.info())]
    for attempt in (
        lambda: table["absent"],
        lambda: h5table.open(url("wrong-key")),
        lambda: h5table.open(url(SECRET_KEY, "absent.h5")),
        lambda: h5table.open(url(SECRET_KEY), mode="a"),
        lambda: h5table.array(url(SECRET_KEY), "/absent"),
        lambda: h5table.open(f"http://{http_address}/echo/?key={SECRET_KEY}"),
    ):
        with pytest.raises((OSError, KeyError)) as raised:
            attempt()
        output.append(str(raised.value))
    for value in (table, h5table.array(url(SECRET_KEY), "/images")):
        try:
            output.append(repr(value) + str(pickle.dumps(value)))
        except (TypeError, h5table.H5ColError) as error:
            output.append(str(error))
    assert [text for text in output if "-key" in text] == []


def test_a_selective_query_needs_few_round_trips_and_few_bytes(http_server, root, data):
    with Relay(http_server[0], delay=0.02) as relay:
        assert query_time_window(h5table.open(f"{relay.url}/run.h5")).num_rows == 400
        assert relay.round_trips() <= 10
        assert relay.bytes_sent < (root / "run.h5").stat().st_size / 3


def test_a_dropped_connection_is_retried_and_then_reported(http_server, data):
    with Relay(http_server[0]) as relay:
        relay.drops = 2
        table = h5table.open(f"{relay.url}/run.h5")
        relay.drops = 2
        assert query_time_window(table).equals(data.slice(300_000, 400))
        relay.drops = 10_000
        with pytest.raises(OSError, match="the request failed"):
            table.to_arrow()
        relay.drops = 0
        assert table.to_arrow().equals(data)


def test_server_without_range_requests_is_rejected(http_address):
    with pytest.raises(h5table.H5ColError, match="range requests"):
        h5table.open(f"http://{http_address}/whole/run.h5")


def check_replacement(url, replace, tmp_path):
    h5table.write(tmp_path / "new.h5", {"time": [1, 2, 3]}).close()
    table = h5table.open(url)
    stream = table.iter_batches()
    replace((tmp_path / "new.h5").read_bytes())
    with pytest.raises(Exception, match="changed on the server"):
        list(stream)
    time.sleep(1)
    assert table.nrows == 3


def test_a_file_that_changes_during_a_read_is_an_error(http_address, root, tmp_path):
    changing = shutil.copy(root / "run.h5", root / "changing.h5")
    check_replacement(f"http://{http_address}/changing.h5", changing.write_bytes, tmp_path)


def test_an_object_that_changes_during_a_read_is_an_error(s3, root, tmp_path):
    s3("changing.h5", (root / "run.h5").read_bytes())
    check_replacement("s3://bucket/changing.h5", lambda new: s3("changing.h5", new), tmp_path)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_opens_new_connections(http_address, data):
    table = h5table.open(f"http://{http_address}/run.h5")

    def check():
        assert query_time_window(table).equals(data.slice(300_000, 400))

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    check()


def test_index_is_ignored_after_edit_with_same_chunk_size(root, http_address):
    path = root / "edited.h5"
    with h5table.Table.create(path, [h5table.ColumnSpec(name="x", dtype="i8")]) as table:
        table.append({"x": np.arange(4096)})
        table.build_index("x", "CHUNK_MINMAX")
    with h5py.File(path, "a") as file:
        file["table/x"][5] = 10**6
    assert h5table.open(f"http://{http_address}/edited.h5").count("x > 100000") == 1
