"""Transactions belong to the context that opened them, and readers never block a writer."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pyarrow as pa
import pytest

import h5table
from h5table import field

ROW_COUNT = 1_000_000


@pytest.fixture(params=["memory", "file"])
def handles(request, path):
    """Two handles of a table whose column `x` is [0]."""
    if request.param == "memory":
        return [h5table.memory({"x": [0]})] * 2
    return [h5table.write(path, {"x": [0]}, sync=False), h5table.open(path, mode="a", sync=False)]


def test_another_task_never_joins_a_transaction(handles):
    first, second = handles

    async def write_from_other_task():
        assert second.nrows == 1
        for write in (lambda: second.append({"x": [9]}), lambda: second.append_row(x=9)):
            with pytest.raises(h5table.BusyError, match="task"):
                write()

    async def run_transaction():
        other_task = asyncio.create_task(write_from_other_task())
        with first.transaction():
            first.append_row(x=1)
            await other_task
            await asyncio.create_task(write_from_other_task())
            second.append_row(x=2)

    asyncio.run(run_transaction())
    assert first["x"].to_list() == [0, 1, 2]


def test_every_handle_sees_buffered_rows_in_order(handles):
    first, second = handles
    with first.transaction():
        first.append_row(x=1)
        second.append_row(x=2)
        first.append_row(x=3)
        assert second.delete("x = 1") == 1
        first.append_row(x=4)
        second.append({"x": [5]})
    assert first["x"].to_list() == [0, 2, 3, 4, 5]


def test_buffered_rows_are_discarded_when_table_is_replaced(path):
    table = h5table.write(path, {"x": [0]})
    with table.transaction():
        table.append_row(x=7)
        h5table.write(path, {"x": [100]}, overwrite=True)
    assert table["x"].to_list() == [100]


def test_failed_call_rolls_back_only_its_own_changes(handles):
    table, _ = handles

    def generate_batches():
        yield from [pa.record_batch({"x": np.arange(ROW_COUNT)})] * 3
        raise RuntimeError("the source failed")

    with table.transaction():
        table.append_row(x=1)
        with pytest.raises(Exception, match="the source failed"):
            table.append(pa.RecordBatchReader.from_batches(table.schema, generate_batches()))
        table.append_row(x=2)
        with pytest.raises(h5table.SchemaError):
            table.append_row(x="text")
        with contextlib.suppress(ZeroDivisionError), table.transaction():
            table.append_row(x=9)
            table.delete([0])
            table.append_row(x=1 // 0)
    assert table["x"].to_list() == [0, 1, 2]


def test_rollback_preserves_rows_of_other_threads(handles):
    first, second = handles
    stop = threading.Event()

    def roll_back_until_stopped():
        while not stop.wait(0.001):
            with contextlib.suppress(ZeroDivisionError), first.transaction():
                first.append_row(x=-1)
                first.append_row(x=1 // 0)

    with ThreadPoolExecutor(1) as executor:
        rollbacks = executor.submit(roll_back_until_stopped)
        try:
            for value in range(1, 500):
                second.append_row(x=value)
        finally:
            stop.set()
        rollbacks.result()
    assert first["x"].to_list() == list(range(500))


def test_calls_on_a_table_run_on_one_snapshot(handles):
    first, second = handles
    first.append({"x": [1]})
    first.add_column("n", values=[0, 0])

    def increment(table, x):
        for _ in range(100):
            assert table.update(field("x") == x, {"n": field("n") + 1}) == 1
            assert table.count(field("x") == x) == 1
            assert table["x"].sum(where="n >= 0") == 1

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(increment, [first, second], [0, 1]))
    assert first["n"].to_list() == [100, 100]


def change_every_row(table):
    table.append({"x": np.arange(ROW_COUNT)})
    table.update(slice(None), {"x": -1})
    table.delete(slice(1, None))
    table.compact()


@pytest.mark.parametrize("in_memory", [False, True])
def test_paused_stream_retains_snapshot_and_blocks_no_write(in_memory, path):
    data = {"x": np.arange(ROW_COUNT)}
    table = h5table.memory(data) if in_memory else h5table.write(path, data)
    writer = table if in_memory else h5table.open(path, mode="a", timeout=0)
    stream = table.iter_batches()
    batches = [next(stream)]
    change_every_row(writer)
    np.testing.assert_array_equal(pa.Table.from_batches([*batches, *stream])["x"], data["x"])
    assert table["x"].to_list() == [-1]
    assert list(path.parent.iterdir()) == ([] if in_memory else [path])


@pytest.mark.parametrize("next_signal", [signal.SIGCONT, signal.SIGKILL])
def test_stopped_process_retains_snapshot_and_blocks_no_write(next_signal, path):
    h5table.write(path, {"x": np.arange(ROW_COUNT)}).close()
    table = h5table.open(path, mode="a", timeout=0)
    command = [sys.executable, "-m", "h5table", "query", path, "--format", "csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as reader:
        assert reader.stdout.readline() == "x\n"
        reader.send_signal(signal.SIGSTOP)
        try:
            change_every_row(table)
        finally:
            reader.send_signal(next_signal)
        lines = reader.stdout.read().split()
    if next_signal == signal.SIGCONT:
        assert list(map(int, lines)) == list(range(ROW_COUNT))
    else:
        table.append({"x": [0]})
    assert list(path.parent.iterdir()) == [path]


def test_a_stream_fails_after_a_write_by_h5py(path):
    stream = h5table.write(path, {"x": np.arange(8 * ROW_COUNT)}).iter_batches()
    next(stream)
    with h5py.File(path, "a") as file:
        file["table/x"][-1] = -1
    with pytest.raises(h5table.ChangedError, match="another program"):
        list(stream)


def test_writer_waiting_for_h5py_does_not_block_readers(path):
    table = h5table.write(path, {"x": [0]})
    with ThreadPoolExecutor(1) as executor:
        with h5py.File(path):
            append = executor.submit(h5table.open(path, mode="a", timeout=60).append, {"x": [1]})
            for _ in range(300):
                assert h5table.open(path, timeout=1).nrows == 1
            assert not append.done()
        append.result()
    assert table.nrows == 2
