"""Times row-by-row appends, and CTable's own cases in memory: a validated bulk load and filters.

Times are medians. Every count is checked.
"""

from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Annotated

import numpy as np
from common import (
    create_parser,
    format_speedup,
    is_installed,
    measure_median_ms,
    print_table,
    remove_path,
)

import h5table

DTYPE = [("id", "i8"), ("value", "f8"), ("score", "f8"), ("active", "?")]
ROW = {"id": 1, "value": 2.5, "score": 50.0, "active": True}


@dataclass
class Reading:
    id: Annotated[int, h5table.int64(ge=0)]
    value: float
    score: Annotated[float, h5table.float64(ge=0, le=100)]
    active: bool


def build_five_conditions(column, rows):
    return [
        column("id") >= rows // 10,
        column("id") < rows - rows // 10,
        column("score") > 10,
        column("score") < 90,
        column("value") > -1,
    ]


def measure_in_memory(new_table, append_row, get_column, records, repeats, appends):
    """One engine's milliseconds for each case, and its microseconds for an append."""
    rows = len(records)

    def load():
        table = new_table()
        table.extend(records)
        return table

    def append():
        table = new_table()
        for _ in range(appends):
            append_row(table, ROW)
        return len(table)

    def select_half(column):
        return (column("id") >= rows // 4) & (column("id") < 3 * rows // 4)

    def count_chained():
        view = table
        for condition in build_five_conditions(get_column(table), rows):
            view = view.where(condition)
        return len(view)

    def count_combined():
        return len(table.where(reduce(and_, build_five_conditions(get_column(table), rows))))

    table = load()
    passing = reduce(and_, build_five_conditions(records.__getitem__, rows)).sum()
    cases = {
        "bulk load, ms": (lambda: len(load()), rows),
        "50% range filter, ms": (
            lambda: len(table.where(select_half(get_column(table)))),
            select_half(records.__getitem__).sum(),
        ),
        "five chained filters, ms": (count_chained, passing),
        "one combined filter, ms": (count_combined, passing),
        "append a row in memory, us": (append, appends),
    }
    times = {
        name: measure_and_check(operation, expected, repeats)
        for name, (operation, expected) in cases.items()
    }
    times["append a row in memory, us"] *= 1000 / appends
    return times


def measure_and_check(operation, expected, repeats, prepare=lambda: None):
    milliseconds, count = measure_median_ms(operation, repeats, prepare)
    if count != expected:
        raise SystemExit(f"counted {count} rows, not {expected}")
    return milliseconds


def measure_ctable(records, repeats):
    import blosc2

    @dataclass
    class Row:
        id: int = blosc2.field(blosc2.int64(ge=0))
        value: float = blosc2.field(blosc2.float64())
        score: float = blosc2.field(blosc2.float64(ge=0, le=100))
        active: bool = blosc2.field(blosc2.bool())

    def new_table():
        return blosc2.CTable(Row, expected_size=len(records))

    return measure_in_memory(
        new_table, blosc2.CTable.append, lambda table: table.__getitem__, records, repeats, 200
    )


def measure_on_disk(path, records, repeats):
    """Microseconds for a row: inside one transaction, and each with a commit of its own."""

    def create():
        remove_path(path)
        h5table.write(path, records[:1])

    def append_in_one_transaction():
        with h5table.open(path, mode="a") as table:
            with table.transaction():
                for _ in range(20_000):
                    table.append_row(ROW)
            return len(table)

    def append_with_commits():
        with h5table.open(path, mode="a") as table:
            for _ in range(200):
                table.append_row(ROW)
            return len(table)

    together = measure_and_check(append_in_one_transaction, 20_001, repeats, create) * 1000 / 20_000
    return together, measure_and_check(append_with_commits, 201, repeats, create) * 1000 / 200


def measure_h5col_appends(path, records, repeats):
    """Microseconds for a row, which h5col flushes but does not sync."""
    import h5col
    import h5py

    first = {name: records[name][:1] for name in records.dtype.names}

    def create():
        with h5py.File(path, "w") as file:
            h5col.Table.from_arrays(file.create_group("table"), first)

    def append():
        with h5py.File(path, "a") as file:
            table = h5col.Table.open(file["table"])
            for _ in range(200):
                table.append(first)
            return table.nrows

    return measure_and_check(append, 201, repeats, create) * 1000 / 200


def main():
    options = create_parser(__doc__, rows=1_000_000).parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    path, repeats, random = options.directory / "rows.h5", options.repeats, np.random.default_rng(8)
    records = np.zeros(options.rows, DTYPE)
    records["id"] = np.arange(options.rows)
    records["value"] = random.normal(size=options.rows)
    records["score"] = random.uniform(0, 100, options.rows).round(2)
    records["active"] = random.random(options.rows) < 0.5

    h5table_times = measure_in_memory(
        lambda: h5table.memory(Reading),
        h5table.Table.append_row,
        lambda table: h5table.field,
        records,
        repeats,
        20_000,
    )
    peer_times = measure_ctable(records, repeats) if is_installed("blosc2") else {}
    lines = [
        (case, h5table_times[case], "CTable", peer_times.get(case), 100 if "append" in case else 3)
        for case in h5table_times
    ]
    together, durable = measure_on_disk(path, records, repeats)
    flushed = measure_h5col_appends(path, records, repeats) if is_installed("h5col") else None
    peer_append = peer_times.get("append a row in memory, us")
    lines.append(("append a row in a transaction, us", together, "CTable", peer_append, 100))
    lines.append(("append a durable row, us", durable, "h5col", flushed, 1))
    remove_path(path)
    print_table(
        [f"{options.rows:,} rows", "h5table", "peer", "its time", "times better"],
        [[*line, line[3] and format_speedup(line[3] / line[1], target)] for *line, target in lines],
    )


if __name__ == "__main__":
    main()
