"""Random changes from several handles, threads and tasks leave a table equal to a list of rows.

The file also contains references, scales, links and attributes, which h5py checks after each step.
"""

import asyncio
import contextlib
import os
import random
from concurrent.futures import ThreadPoolExecutor

import h5py
import pyarrow as pa
import pytest
from referrers import add_referrers, describe_referrers

import h5table
from h5table import field

SEED_COUNT = 100 if os.environ.get("H5TABLE_LONG") else 6
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "small": pa.int8(),
        "text": pa.string(),
        "kind": pa.dictionary(pa.int32(), pa.string()),
    }
)


class RollbackError(Exception):
    pass


class Model:
    """The expected rows, and random changes that apply to both them and the table."""

    def __init__(self, path, seed):
        self.path, self.random, self.next_id = path, random.Random(seed), 0
        self.rows = self.generate_rows(5, is_plain=True)
        h5table.write(path, pa.Table.from_pylist(self.rows, SCHEMA), sync=False).close()
        with h5py.File(path, "a") as file:
            self.referrers = add_referrers(file, SCHEMA.names)
        self.handles = [h5table.open(path, "table", mode="a", sync=False) for _ in range(3)]
        self.streams = []

    def choose_handle(self):
        return self.random.choice(self.handles)

    def generate_rows(self, count, is_plain=False):
        """Unless `is_plain`, some values force another storage."""
        choose, self.next_id = self.random.choice, self.next_id + count
        scale = 1 if is_plain else choose([1, 1, 9])
        return [
            {
                "id": row_id,
                "small": choose([None, 1, 2, 1 if scale == 1 else -127]),
                "text": choose([None, f"{row_id}" * scale]),
                "kind": choose(["a", "b" * scale, f"{row_id % (20 * scale)}"]),
            }
            for row_id in range(self.next_id - count, self.next_id)
        ]

    def append(self):
        rows = self.generate_rows(self.random.choice([1, 30, 2500]))
        self.choose_handle().append(pa.Table.from_pylist(rows, SCHEMA))
        self.rows = self.rows + rows

    def append_rows(self):
        for row in self.generate_rows(3):
            self.choose_handle().append_row(row)
            self.rows = [*self.rows, row]

    def delete(self):
        row_id = self.random.choice(self.rows)["id"]
        self.choose_handle().delete(field("id").between(row_id + 1, row_id + 40))
        self.rows = [row for row in self.rows if not row_id < row["id"] <= row_id + 40]

    def update(self):
        index, [row] = self.random.randrange(len(self.rows)), self.generate_rows(1)
        self.choose_handle().update(index, row)
        self.rows = [*self.rows[:index], row, *self.rows[index + 1 :]]

    def compact(self):
        self.choose_handle().compact()

    def recode(self):
        self.choose_handle().recode("portable")

    def attempt_invalid_write(self):
        with pytest.raises(h5table.SchemaError):
            self.choose_handle().append({"id": [1, 2], "small": [1, 1000]})

    def apply_change(self):
        changes = [self.append, self.append_rows, self.delete, self.update, self.compact]
        self.random.choice([*changes, self.recode, self.attempt_invalid_write])()

    async def run_transaction(self, committed_rows, depth=0):
        rows_before = self.rows
        try:
            with self.choose_handle().transaction():
                for _ in range(self.random.randrange(4)):
                    self.apply_change()
                await asyncio.create_task(self.check_other_task(committed_rows))
                assert await asyncio.to_thread(self.read_rows) == committed_rows
                if depth < 2 and self.random.random() < 0.4:
                    await self.run_transaction(committed_rows, depth + 1)
                assert self.read_rows() == self.rows
                if self.random.random() < 0.4:
                    raise RollbackError
        except RollbackError:
            self.rows = rows_before

    async def check_other_task(self, committed_rows):
        assert self.read_rows() == committed_rows
        with pytest.raises(h5table.BusyError):
            self.choose_handle().append_row(id=-1)

    def append_from_threads(self):
        """Each thread's rows keep their order, and a rollback removes no other thread's."""
        batches = [self.generate_rows(5) for _ in self.handles]

        def append_batch(table, rows):
            for row in rows:
                table.append_row(row)
                with contextlib.suppress(RollbackError), table.transaction():
                    table.append_row(id=-1)
                    raise RollbackError

        with ThreadPoolExecutor(len(batches)) as executor:
            list(executor.map(append_batch, [self.choose_handle() for _ in batches], batches))
        appended = self.read_rows()[len(self.rows) :]
        assert len(appended) == 15
        assert [[row for row in appended if row in rows] for rows in batches] == batches
        self.rows = self.rows + appended

    def rotate_streams(self):
        self.streams.append((pa.RecordBatchReader.from_stream(self.choose_handle()), self.rows))
        if len(self.streams) > 2:
            stream, expected = self.streams.pop(0)
            assert stream.read_all().to_pylist() == expected

    def read_rows(self):
        return self.choose_handle().to_arrow().to_pylist()

    def check_state(self):
        assert self.read_rows() == self.rows
        assert self.choose_handle().count("small < 2") == sum(
            row["small"] is not None and row["small"] < 2 for row in self.rows
        )
        with h5py.File(self.path) as file:
            assert describe_referrers(file, SCHEMA.names) == self.referrers
            table = file["table"]
            if table.attrs["CLASS"] == b"COLUMN_TABLE":
                ids = file["user/hard"][: table.attrs["NROWS"]].tolist()
                assert ids == [row["id"] for row in self.rows]


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_a_shared_table_agrees_with_a_list_of_rows(seed, path):
    model = Model(path, seed)
    steps = [
        model.apply_change,
        model.apply_change,
        model.append_from_threads,
        model.rotate_streams,
        lambda: asyncio.run(model.run_transaction(model.rows)),
    ]
    for _ in range(30):
        model.random.choice(steps)()
        model.check_state()
    model.choose_handle().validate(deep=True)
