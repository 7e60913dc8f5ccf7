"""An infinite, deterministic sequence of changes to one table, and the expected rows after each.

Run as a script, it serves the kill tests: for each step number on its input, it forks a writer that
continues from there, and prints the writer's process id and then each step that was acknowledged.
"""

import os
import sys

import pyarrow as pa

import h5table
from h5table import field

ROWS_PER_STEP = 20
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "step": pa.int64(),
        "text": pa.string(),
        "kind": pa.dictionary(pa.int32(), pa.string()),
        "list": pa.list_(pa.float64()),
    }
)


def make_row(number):
    step = number // ROWS_PER_STEP
    return {
        "id": number,
        "step": step,
        "text": None if number % 11 == 0 else f"{number}" + "香" * (step % 37),
        "kind": f"kind {step % 150}",
        "list": None if number % 5 == 0 else [number / 2] * (number % 4),
    }


def make_batch(step):
    numbers = range(step * ROWS_PER_STEP, (step + 1) * ROWS_PER_STEP)
    return pa.Table.from_pylist([make_row(number) for number in numbers], SCHEMA)


def get_first_retained_id(step):
    """Every fourth step deletes all but the rows of the last ten."""
    return max(0, step - step % 4 - 10) * ROWS_PER_STEP


def get_expected_rows(step):
    return [
        make_row(number)
        for number in range(get_first_retained_id(step), (step + 1) * ROWS_PER_STEP)
    ]


def commit_step(table, step):
    with table.transaction():
        table.append(make_batch(step), maintain_indexes=step % 2 == 0)
        if step % 4 == 0:
            table.delete(field("id") < get_first_retained_id(step))


def run_maintenance(table, step):
    """Changes that do not change the rows."""
    if step % 6 == 0:
        table.compact()
    if step % 5 == 0:
        table.refresh_indexes()


def create(path, codec="portable"):
    with h5table.write(path, make_batch(0), codec=codec) as table:
        table.build_index("id", "SORTED_ROWS")
        table.build_index("kind", "BITMAP")
        table.build_index("step", "CHUNK_BLOOM")


def write_forever(path, step):
    table = h5table.open(path, mode="a")
    os.write(1, b"%d\n" % os.getpid())
    while True:
        commit_step(table, step)
        os.write(1, b"%d\n" % step)
        run_maintenance(table, step)
        step += 1


if __name__ == "__main__":
    make_batch(0)
    for line in sys.stdin:
        if os.fork() == 0:
            write_forever(sys.argv[1], int(line))
        print("ended by", -os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
