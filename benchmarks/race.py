"""Compares h5table's two presets with the installed peers on a table of taxi trips.

Every result is checked against pyarrow's. Times are medians in milliseconds, with a warm page
cache. The peers' files are kept between runs, and are written again only to time the writing.
`by-path` and `by-h5py` are h5table on the file that h5col wrote; they run only when named.
"""

import json
import os
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

import data
from common import (
    add_choice,
    create_parser,
    format_number,
    format_speedup,
    is_installed,
    matches_expected,
    measure_median_ms,
    print_table,
    remove_path,
)
from engines import H5TABLE_ENGINES, ON_H5COL_FILES, PEERS, QueryParameters, Reference

ENGINES = H5TABLE_ENGINES | PEERS | ON_H5COL_FILES
QUERIES = ["scan", "window", "needle", "half", "lookup", "take", "sum", "group", "top"]
MISMATCH = "wrong answer"

# The h5table engine, the peers whose best result is the baseline, and the target ratio.
TARGETS = [
    ("portable", ["h5col", "CTable"], {"each": 1.5, "mean": 6, "write": 1, "size": 1.25}),
    ("portable", ["DuckDB", "Polars"], {"each": 0.9, "mean": 2, "write": 1.2}),
    ("packed", list(PEERS), {"each": 2, "mean": 5, "write": 3, "size": 1}),
    ("portable", ["h5col"], {"index": 4}),
    ("by-h5py", ["h5col"], {"mean": 3}),
]


def get_size_mb(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file()) / 1e6


def run_engine(name, table, reference, options):
    """One engine's measurement for each workload that it has."""
    engine_class, requested, measurements = ENGINES[name], options.workloads, {}
    path = options.directory / f"{name}-{options.taxi.stem}-{len(table)}{engine_class.suffix}"
    indexed = path.with_stem(path.stem + "-indexed")
    engine, with_index = (
        engine_class(path, reference.parameters),
        engine_class(indexed, reference.parameters),
    )
    slow_repeats = min(options.repeats, 3)

    def remove_and_sync():
        remove_path(path)
        # A commit waits for the disk, and must not pay for what was written before it.
        os.sync()

    if "write" in requested or not path.exists() or (name in H5TABLE_ENGINES and not options.reuse):
        repeats = slow_repeats if "write" in requested else 1
        measurements["write"], _ = measure_median_ms(
            lambda: engine.write(table), repeats, remove_and_sync
        )
        remove_path(indexed)
    measurements["size"] = get_size_mb(path)

    def copy_and_sync():
        remove_path(indexed)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, indexed)
        os.sync()

    has_index = hasattr(engine, "index")
    if has_index and ("index" in requested or ("lookup" in requested and not indexed.exists())):
        measurements["index"], _ = measure_median_ms(with_index.index, slow_repeats, copy_and_sync)

    for query in QUERIES:
        operation = getattr(with_index if has_index and query == "lookup" else engine, query, None)
        if operation and query in requested:
            operation()
            milliseconds, result = measure_median_ms(operation, options.repeats)
            is_correct = matches_expected(result, getattr(reference, query)())
            measurements[query] = milliseconds if is_correct else MISMATCH
    return {workload: measurements[workload] for workload in requested if workload in measurements}


def compute_speedup(results, engine_name, peers, workload):
    """The ratio of the best peer's measurement to h5table's, if both exist."""
    own_value, *others = (results.get(name, {}).get(workload) for name in [engine_name, *peers])
    others = [other for other in others if isinstance(other, float)]
    return min(others) / own_value if others and isinstance(own_value, float) else None


def print_speedups(results):
    workloads = ["size", "write", "index", *QUERIES, "mean"]
    header, columns = ["times better"], []
    for engine_name, peers, targets in TARGETS:
        present = [peer for peer in peers if peer in results]
        ratios = {
            workload: compute_speedup(results, engine_name, present, workload)
            for workload in workloads
        }
        of_queries = [ratios[query] for query in QUERIES if ratios[query]]
        ratios["mean"] = statistics.geometric_mean(of_queries) if of_queries else None
        targets = dict.fromkeys(QUERIES, targets.get("each")) | targets
        column = [
            format_speedup(ratios[name], targets[name])
            if ratios[name] and targets.get(name)
            else None
            for name in workloads
        ]
        if any(column):
            header.append(f"{engine_name} against {', '.join(present)}")
            columns.append(column)
    if columns:
        labels = [*workloads[:-1], "geometric mean"]
        print_table(header, [row for row in zip(labels, *columns, strict=True) if any(row[1:])])


def draw_chart(results, rows, path):
    """A small bar chart for each query."""
    from matplotlib.figure import Figure

    chart = Figure(figsize=(10, 6.5), layout="constrained")
    chart.suptitle(f"Milliseconds on {rows:,} rows: shorter is better")
    for axes, query in zip(chart.subplots(3, 3, sharey=True).flat, QUERIES, strict=True):
        measurements = [results[name].get(query) for name in results]
        bars = axes.barh(
            [f"h5table {name}" if name not in PEERS else name for name in results],
            [value if isinstance(value, float) else 0 for value in measurements],
            color=["#b0b7bf" if name in PEERS else "#1f6fb5" for name in results],
        )
        axes.bar_label(
            bars, [format_number(value) or "n/a" for value in measurements], padding=3, fontsize=8
        )
        axes.set(title=query, xticks=[], ylim=(len(results) - 0.4, -0.6))
        axes.margins(x=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(path)


def main():
    arguments = create_parser(__doc__, rows=10_000_000)
    add_choice(arguments, "--workloads", ["size", "write", "index", *QUERIES])
    add_choice(arguments, "--engines", ENGINES)
    arguments.set_defaults(engines=[*H5TABLE_ENGINES, *PEERS])
    option = partial(arguments.add_argument, type=Path, metavar="FILE")
    option("--taxi", default=data.TAXI, help="yellow-taxi Parquet records to draw trips from")
    option("--chart", help="draw the times; the extension selects the format")
    option("--save", help="write the figures as JSON")
    option("--earlier", help="saved figures, to stand in for the engines that do not run now")
    arguments.add_argument("--reuse", action="store_true", help="keep h5table's files too")
    options = arguments.parse_args()

    options.directory.mkdir(parents=True, exist_ok=True)
    if not options.taxi.exists():
        print(f"{options.taxi} is absent, so the trips are synthetic.")
        options.taxi = options.directory / "made-up"
    table = data.generate_trips(options.rows, options.taxi)
    reference = Reference(table, QueryParameters.from_table(table))
    results = json.loads(options.earlier.read_text()) if options.earlier else {}
    for name in options.engines:
        if is_installed(ENGINES[name].module):
            print(f"Running {name}", file=sys.stderr)
            results[name] = run_engine(name, table, reference, options)
        else:
            print(f"{name} is not installed.")
    results = {name: results[name] for name in ENGINES if name in results}

    rows = [
        ["size, MB" if workload == "size" else workload]
        + [measurements.get(workload) for measurements in results.values()]
        for workload in options.workloads
    ]
    print_table([f"ms, {options.rows:,} rows", *results], rows)
    print_speedups(results)
    if options.save:
        options.save.write_text(json.dumps(results, indent=1))
    if options.chart:
        draw_chart(results, options.rows, options.chart)
    if any(MISMATCH in results[name].values() for name in results if name not in PEERS):
        sys.exit("h5table returned an incorrect result")


if __name__ == "__main__":
    main()
