"""Times whole processes: start-up, imports, and queries through the command, with peak memory.

Imports are compared with DuckDB converting the same file to Parquet. The sources are streamed to
disk, so `--rows 1e8` works in little memory.
"""

import subprocess
import sys
from pathlib import Path

import data
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from common import (
    add_choice,
    create_parser,
    format_speedup,
    is_installed,
    measure_median_ms,
    print_table,
    remove_path,
)

MEMORY_TARGET_MB = 256

# A child's peak memory starts at its parent's, so a small process starts it and reports the peak.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
DUCKDB = """
import duckdb, sys
read = duckdb.read_csv if sys.argv[1].endswith("csv") else duckdb.read_parquet
read(sys.argv[1]).write_parquet(sys.argv[2], compression="zstd")
"""


def measure_process(arguments, repeats, prepare=lambda: None):
    """A process's median milliseconds, its peak megabytes and its lines of output."""
    runs = []

    def run():
        command = [sys.executable, "-S", "-c", LAUNCHER, *map(str, arguments)]
        *lines, usage = subprocess.check_output(command, text=True).splitlines()
        runs.append((*map(float, usage.split()), lines))

    measure_median_ms(run, repeats, prepare)
    seconds, peak, lines = sorted(runs)[len(runs) // 2]
    return 1000 * seconds, peak / (1e6 if sys.platform == "darwin" else 1e3), lines


def write_source(path, rows):
    if not path.exists():
        batches = (
            b.cast(decode_dictionary_schema(b.schema)) for b in data.generate_trip_batches(rows)
        )
        first, partial = next(batches), path.with_suffix(".partial")
        kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter
        with kind(partial, first.schema) as writer:
            writer.write_batch(first)
            for batch in batches:
                writer.write_batch(batch)
        partial.rename(path)
    return path


def decode_dictionary_schema(schema):
    return schema.set(schema.get_field_index("payment"), pa.field("payment", pa.string()))


def count_half(rows):
    distances = (batch["distance"] for batch in data.generate_trip_batches(rows))
    inside = (pc.and_(pc.greater_equal(d, 1), pc.less_equal(d, 3)) for d in distances)
    return sum(mask.true_count for mask in inside)


def run_workloads(options):
    """Rows of: a label, milliseconds, megabytes, and a remark."""
    python, directory, rows, repeats = (
        sys.executable,
        options.directory,
        options.rows,
        options.repeats,
    )
    command = [options.command] if options.command else [python, "-m", "h5table"]
    stored, exported = directory / "command.h5", directory / "exported.parquet"

    def run(label, arguments, expected=None, prepare=lambda: None):
        milliseconds, peak, lines = measure_process(arguments, repeats, prepare)
        if expected and not expected(lines):
            raise SystemExit(f"{label} returned an incorrect result: {lines[:3]}")
        return [label, milliseconds, peak, "" if peak < MEMORY_TARGET_MB else "OVER 256 MB"]

    yield run("python, doing nothing", [python, "-c", ""])
    yield run("import numpy", [python, "-c", "import numpy"])
    yield run("import h5table, to use it", [python, "-c", "from h5table import Table"])
    yield run("h5table --version", [*command, "--version"])

    half = count_half(rows)
    sources = [write_source(directory / f"source-{rows}.{kind}", rows) for kind in options.sources]
    baselines = {
        source: measure_process([python, "-c", DUCKDB, source, exported], repeats)[0]
        for source in sources
        if is_installed("duckdb")
    }
    for codec in options.codecs:
        query = [*command, "query", stored]
        for source in sources:
            arguments = [*command, "import", source, stored, "--codec", codec]
            label = f"{codec}: import {source.suffix[1:]}"
            line = run(label, arguments, prepare=lambda: remove_path(stored))
            if source in baselines:
                line[3] += f" DuckDB: {format_speedup(baselines[source] / line[1], 1)}"
            yield line
        yield run(
            f"{codec}: count half",
            [*query, "--where", "distance between 1 and 3", "--count"],
            lambda lines: lines == [str(half)],
        )
        yield run(
            f"{codec}: group",
            [*query, "--group-by", "payment", "--agg", "count(total)"],
            lambda lines: sum(int(line.split(",")[1]) for line in lines[1:]) == rows,
        )
        yield run(
            f"{codec}: export Parquet",
            [*query, "-o", exported],
            lambda _: pq.read_metadata(exported).num_rows == rows,
            lambda: remove_path(exported),
        )
        stream = "import h5table, sys; t = h5table.open(sys.argv[1]); "
        stream += "print(sum(map(len, t.iter_batches())))"
        yield run(
            f"{codec}: stream in Python",
            [python, "-c", stream, stored],
            lambda lines: lines == [str(rows)],
        )
    remove_path(stored)
    remove_path(exported)


def main():
    arguments = create_parser(__doc__, rows=10_000_000)
    add_choice(arguments, "--sources", ["parquet", "csv"])
    add_choice(arguments, "--codecs", ["portable", "packed"])
    arguments.add_argument("--command", type=Path, help="a compiled h5table, instead of Python's")
    options = arguments.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    print_table([f"{options.rows:,} rows", "ms", "peak MB", ""], list(run_workloads(options)))


if __name__ == "__main__":
    main()
