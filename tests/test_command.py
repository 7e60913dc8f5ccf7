"""The command, run as a subprocess."""

import csv
import gzip
import io
import json
import os
import pty
import signal
import subprocess
import sys
import time

import pyarrow as pa
import pyarrow.feather
import pyarrow.json
import pyarrow.parquet as pq
import pytest

import h5table

COMMAND = [sys.executable, "-m", "h5table"]
TRIPS = "zone,fare,payment\nb,10.5,Cash\na,200.0,Card\nb,,Card\na,3.0,Cash\n"


@pytest.fixture
def trips(command, path, tmp_path):
    (tmp_path / "trips.csv").write_text(TRIPS)
    command("import", tmp_path / "trips.csv", path)
    return path


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], TRIPS),
        (
            ["--where", "fare > 5 and payment = 'Cash'", "--select", "fare,zone"],
            "fare,zone\n10.5,b\n",
        ),
        (["--where", "fare > 5", "--where", "zone = 'a'", "--count"], "1\n"),
        (["--sort", "-fare", "--limit", "2", "--select", "zone"], "zone\na\nb\n"),
        (
            ["--sort", "zone desc,fare", "--offset", "1", "--select", "fare"],
            'fare\n""\n3.0\n200.0\n',
        ),
        (["--group-by", "zone", "--agg", "mean(fare)"], "zone,fare_mean\na,101.5\nb,10.5\n"),
        (
            [
                "--group-by",
                "zone",
                "--agg",
                "min(fare),max(fare)",
                "--sort",
                "fare_max",
                "--limit",
                "1",
            ],
            "zone,fare_min,fare_max\nb,10.5,10.5\n",
        ),
        (["--group-by", "payment"], "payment,count\nCard,2\nCash,2\n"),
        (["--agg", "sum(fare)"], "fare_sum\n213.5\n"),
        (["--where", "fare < 0"], "zone,fare,payment\n"),
        (
            ["--limit", "1", "--format", "table"],
            "zone  fare  payment\n----  ----  -------\nb     10.5  Cash\n",
        ),
    ],
)
def test_query(command, trips, options, expected):
    assert command("query", trips, *options).stdout == expected


def test_a_file_is_listed_described_and_checked(command, trips):
    with pytest.importorskip("h5py").File(trips, "a") as file:
        file.create_dataset("images", shape=(3, 4), dtype="f4")
    listing = list(csv.DictReader(io.StringIO(command("ls", trips).stdout)))
    assert [(row["path"], row["shape"]) for row in listing] == [
        ("/images", "3 x 4"),
        ("/table", "4 x 3"),
    ]
    info = json.loads(command("info", trips, "--format", "json").stdout)
    assert (info["rows"], [column["column"] for column in info["columns"]]) == (
        4,
        ["zone", "fare", "payment"],
    )
    assert "payment" in command("info", trips).stdout
    assert "valid" in command("validate", trips, "--deep").stdout


def test_indexes_presets_and_compaction_preserve_rows(command, trips):
    command("index", trips, "fare", "--kind", "sorted_rows")
    assert (
        "sorted_rows" in command("query", trips, "--where", "fare = 3", "--explain").stdout.lower()
    )
    command("recode", trips, "--codec", "packed")
    assert "packed" in command("info", trips).stdout
    command("compact", trips)
    assert command("query", trips).stdout == TRIPS


def test_import_appends_replaces_or_fails(command, trips):
    more = "payment;fare;zone\nCash;1,5;007\n"
    assert "--append" in command("import", "-", trips, input=more, fails=True).stderr
    command("import", "-", trips, "--append", input=more)
    assert command("query", trips).stdout == TRIPS + "007,1.5,Cash\n"
    command("import", "-", trips, "--overwrite", input="x\n1\n")
    command("import", trips, trips, "--table", "copies/one")
    assert "--table" in command("query", trips, fails=True).stderr
    assert command("query", trips, "--table", "copies/one").stdout == "x\n1\n"


def test_inferred_options_are_reported_and_overridable(command, path):
    text = "Report\n\nday,n\n01/02/2024,5\n"
    error_output = command("import", "-", path, input=text, fails=True).stderr
    assert '"day"' in error_output and "--date-order" in error_output and not path.exists()
    warnings = command(
        "import", "-", path, "--date-order", "dmy", "--type", "n=int8", input=text
    ).stderr
    assert "Report" in warnings
    assert command("query", path).stdout == "day,n\n2024-02-01,5\n"
    assert h5table.open(path).to_arrow().schema.field("n").type == pa.int8()


def test_extension_selects_export_format(command, trips, tmp_path):
    readers = {
        "parquet": pq.read_table,
        "arrow": pyarrow.feather.read_table,
        "jsonl": pyarrow.json.read_json,
        "json": lambda out: pa.Table.from_pylist(json.loads(out.read_text())),
        "h5": lambda out: h5table.open(out).to_arrow(),
    }
    for extension, read in readers.items():
        command("query", trips, "-o", tmp_path / f"out.{extension}")
        assert (
            read(tmp_path / f"out.{extension}").to_pylist()
            == h5table.open(trips).to_arrow().to_pylist()
        )
    command("query", trips, "-o", tmp_path / "out.csv.gz")
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode() == TRIPS


def test_text_is_escaped_for_spreadsheets_and_terminals(command, path):
    h5table.write(path, {"t": ["=1+1", "\x1b[2J"], "n": [-1, 2]})
    escaped = command("query", path)
    assert escaped.stdout.startswith('t,n\n"\'=1+1",-1\n')
    assert "--verbatim" in escaped.stderr
    assert command("query", path, "--verbatim", "--bom").stdout.startswith("\ufefft,n\n=1+1,-1\n")
    assert "\x1b" not in command("query", path, "--format", "table").stdout


def test_spreadsheet_escaping_round_trips(command, path, tmp_path):
    texts = ["=A1", "'=A1", "''@x", "'quoted'", "-", "-1.5", "-inf", "+49 151", "\t=A1"]
    h5table.write(path, {"=name": texts, "n": range(len(texts))})
    command("query", path, "-o", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        unescaped = [row[0] for row in csv.reader(file) if not row[0].startswith("'")]
    assert unescaped == ["-", "-1.5"]
    assert "--verbatim" in command("import", tmp_path / "out.csv", tmp_path / "back.h5").stderr
    assert h5table.open(tmp_path / "back.h5").to_arrow()["=name"].to_pylist() == texts


def test_errors_name_their_cause_and_change_nothing(command, trips, tmp_path):
    late = tmp_path / "late.csv"
    late.write_text(TRIPS + f"{'z' * 100},1.0,Cash\n" * 30_000 + "a,1.0\n")
    text, verbatim = tmp_path / "notes.h5", tmp_path / "kept.csv"
    text.write_text("not HDF5")
    verbatim.write_text("kept")
    cases = [
        (["query", tmp_path / "absent.h5"], "absent.h5"),
        (["import", tmp_path / "absent.csv", trips, "--overwrite"], "absent.csv"),
        (["query", text], "not an HDF5 file"),
        (["import", tmp_path / "trips.csv", text], "not an HDF5 file"),
        (["import", late, tmp_path / "trips.csv"], "the last argument"),
        (["query", trips, "--where", "fair > 1", "-o", verbatim], "fair"),
        (["query", trips, "--select", "tip"], "tip"),
        (["query", trips, "--where", "fare >", "-o", verbatim], "fare >"),
        (["query", trips, "--format", "csv", "-o", trips], "HDF5"),
        (["query", trips, "-o", tmp_path / "out.xyz"], ".parquet"),
        (["import", late, trips, "--append"], "line 30006"),
        (["import", late, trips, "--overwrite"], "line 30006"),
        (["import", late, tmp_path / "new.h5"], "line 30006"),
    ]
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for arguments, cause in cases:
        result = command(*arguments, fails=True)
        assert cause in result.stderr and result.stderr.count("\n") == 1, result.stderr
        assert result.stdout == ""
        assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before, arguments


def test_terminal_output_is_aligned(trips):
    actual, expected = pty.openpty()
    subprocess.run([*COMMAND, "query", trips], stdout=expected, check=True)
    os.close(expected)
    assert os.read(actual, 4096).startswith(b"zone   fare  payment")
    os.close(actual)


def test_a_closed_pipe_is_not_an_error(path):
    h5table.write(path, {"n": pa.array(range(100_000))})
    with subprocess.Popen(
        [*COMMAND, "query", path], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as query:
        assert query.stdout.readline() == b"n\n"
        query.stdout.close()
        assert query.stderr.read() == b""
    assert query.returncode in (0, -signal.SIGPIPE)


def test_sigint_leaves_no_partial_files(path, tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [*COMMAND, "import", "-", path], stdin=subprocess.PIPE, env=environment
    ) as process:
        deadline = time.monotonic() + 30
        while not any(tmp_path.iterdir()) and time.monotonic() < deadline:
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert list(tmp_path.iterdir()) == []


def test_completions_list_subcommands(command):
    assert "recode" in command("completions", "bash").stdout


def test_the_command_starts_without_numpy(trips):
    arguments = [sys.executable, "-X", "importtime", "-m", "h5table", "query", trips]
    imports = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert "h5table._core" in imports
    assert "numpy" not in imports
