"""Faults that users of other HDF5 tools report: full disks, sharing, growth and damage."""

import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import h5table
from h5table import field

LONG = bool(os.environ.get("H5TABLE_LONG"))


def start_process(script, *arguments):
    """Runs Python code in another process, with `path` set to the first argument."""
    prelude = "import os, sys, numpy as np, h5table\npath = sys.argv[1]\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(script), *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def read_column(path, name="x"):
    with h5table.open(path) as table:
        return table.to_arrow()[name].to_numpy()


def test_kill_during_batch_preserves_earlier_batches(path):
    h5table.write(path, {"x": np.arange(500)})
    script = """
        table = h5table.open(path, mode="a")
        table.append({"x": np.arange(500, 1000)})
        table.append({"x": np.arange(1000, 1500)})
        with table.transaction():
            table.append({"x": np.arange(1500, 200_000)})
            os.kill(os.getpid(), 9)
    """
    with start_process(script, path) as writer:
        assert writer.wait() == -9
    with h5py.File(path) as file:
        assert file["table"].attrs["NROWS"] == 1500
    h5table.open(path, mode="a").append({"x": np.arange(1500, 2000)})
    np.testing.assert_array_equal(read_column(path), np.arange(2000))


def test_full_disk_is_reported_and_retry_succeeds(path):
    values = np.random.default_rng(1).random(101_000)
    h5table.write(path, {"x": values[:1000]})
    script = """
        import resource
        values = np.random.default_rng(1).random(101_000)
        table, before = h5table.open(path, mode="a"), open(path, "rb").read()
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 4096, -1))
        try:
            table.append({"x": values[1000:]})
        except OSError as error:
            print(error)
        assert table.nrows == 1000 and open(path, "rb").read() == before
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        table.append({"x": values[1000:]})
    """
    with start_process(script, path) as writer:
        assert "File too large" in writer.stdout.read()
    np.testing.assert_array_equal(read_column(path), values)


def test_a_reader_sees_whole_batches_while_two_processes_append(path):
    h5table.write(path, {"x": np.arange(10)})
    script = """
        table = h5table.open(path, mode="a", sync=False)
        for _ in range(40):
            with table.transaction():
                table.append({"x": np.arange(10) + table.nrows})
    """
    with (
        h5table.open(path) as table,
        start_process(script, path) as first_writer,
        start_process(script, path) as second_writer,
    ):
        while first_writer.poll() is None or second_writer.poll() is None:
            values = table.to_arrow()["x"].to_numpy()
            assert len(values) % 10 == 0
            np.testing.assert_array_equal(values, np.arange(len(values)))
        assert (first_writer.returncode, second_writer.returncode, table.nrows) == (0, 0, 810)


def test_second_writer_times_out_with_cause(path):
    h5table.write(path, {"x": [1]})
    script = """
        table = h5table.open(path, mode="a")
        with table.transaction():
            table.append({"x": [2]})
            print(flush=True)
            sys.stdin.read()
    """
    with start_process(script, path) as writer:
        writer.stdout.readline()
        table = h5table.open(path, mode="a", timeout=0.05)
        assert table.nrows == 1
        with pytest.raises(TimeoutError, match="locked by another writer"):
            table.append({"x": [3]})
        with pytest.raises(BlockingIOError):
            h5py.File(path, "a")
    table.append({"x": [3]})
    assert read_column(path).tolist() == [1, 2, 3]


def test_h5py_locks_are_respected_and_changes_are_detected(path):
    h5table.write(path, {"x": [1, 2]})
    table = h5table.open(path, mode="a", timeout=0.05)
    for value in (3, 4, 5):
        table.append({"x": [value]})
    with h5py.File(path, "r"), pytest.raises(TimeoutError, match="another program"):
        table.append({"x": [6]})
    with h5py.File(path, "a") as file:
        file["table/x"][0] = 100
        file["more"] = np.arange(5000)
        with pytest.raises(TimeoutError, match="open for writing"):
            table.count()
    table.append({"x": [6]})
    assert table.count(field("x") > 50) == 1
    assert read_column(path).tolist() == [100, 2, 3, 4, 5, 6]
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["more"], np.arange(5000))


@pytest.mark.parametrize("then", ["nothing", "append", "compact", "save", "restore the time"])
def test_index_never_hides_external_edit(path, tmp_path, then):
    h5table.write(path, {"x": np.arange(50_000) % 100}).close()
    before = path.stat()
    with h5py.File(path, "a") as file:
        file["table/x"][7] = 999
    table = h5table.open(path, mode="a")
    if then == "append":
        table.append({"x": [1]})
    elif then == "compact":
        table.compact()
    elif then == "save":
        table.save(path := tmp_path / "saved.h5")
    elif then == "restore the time":
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert h5table.open(path).where(field("x") > 100).row_positions.tolist() == [7]


def test_repeated_table_replacement_reuses_space(path):
    data = {"x": np.random.default_rng(1).random(131_072)}
    h5table.write(path, data).close()
    fresh = path.stat().st_size
    for _ in range(50 if LONG else 12):
        h5table.write(path, data, overwrite=True, sync=False).close()
        assert path.stat().st_size <= 3 * fresh
    h5table.open(path, mode="a").compact()
    assert path.stat().st_size <= 1.05 * fresh


def test_one_append_per_open_reuses_space(path, tmp_path):
    values = np.random.default_rng(1).random(2000 if LONG else 200)
    h5table.write(path, {"x": values[:1]}).close()
    for value in values[1:]:
        with h5table.open(path, mode="a", sync=False) as table:
            table.append({"x": [value]})
    h5table.write(tmp_path / "fresh.h5", {"x": values}).close()
    assert path.stat().st_size <= 3 * (tmp_path / "fresh.h5").stat().st_size
    np.testing.assert_array_equal(read_column(path), values)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("in_memory", [False, True])
def test_forks_and_threads_share_a_table(path, in_memory):
    data = {"x": np.arange(100_000)}
    table = h5table.memory(data) if in_memory else h5table.write(path, data, sync=False)
    table.to_arrow()

    def run_worker(seed):
        for _ in range(5):
            rows = np.random.default_rng(seed).integers(0, 100_000, 50)
            np.testing.assert_array_equal(table.take(rows).to_arrow()["x"], rows)
        table.append({"x": [-1]})

    # A child that is forked during a lazy import would wait for Python's import lock.
    np.testing.assert_array_equal(table.head(1).to_arrow()["x"], np.random.default_rng().choice(1))
    with ThreadPoolExecutor(4) as threads:
        busy = threads.map(run_worker, range(4))
        # A file's children are forked while other threads are inside the library.
        busy = list(busy) if in_memory else busy
        fork = multiprocessing.get_context("fork")
        children = [fork.Process(target=run_worker, args=(seed,), daemon=True) for seed in range(4)]
        for child in children:
            child.start()
        list(busy)
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * 4
    assert table.count(field("x") == -1) == (4 if in_memory else 8)


@pytest.mark.parametrize("codec", ["portable", "packed"])
def test_corrupt_chunk_error_names_column_and_chunk(path, codec):
    h5table.write(path, {"fare": np.random.default_rng(1).random(50_000)}, codec=codec).close()
    with h5py.File(path) as file:
        chunk = file["table/fare"].id.get_chunk_info(1)
    original = path.read_bytes()
    for position in (0, chunk.size // 2, chunk.size - 1):
        damaged = bytearray(original)
        damaged[chunk.byte_offset + position] ^= 0x10
        path.write_bytes(damaged)
        with pytest.raises(OSError, match="fare: chunk 1: "):
            read_column(path, "fare")


def test_positions_above_32_bits_are_correct(path):
    nrows = 2**32 + 1000
    spec = h5table.ColumnSpec(name="x", dtype="int8", chunks=2**22)
    with h5py.File(path, "w") as file:
        h5table.Table.create(file.create_group("table"), [spec])
        # Chunks that were never written take no space, and read as missing.
        file["table/x"].resize((nrows,))
        file["table"].attrs.modify("NROWS", np.uint64(nrows))
    with h5table.open(path, mode="a") as table:
        table.append({"x": [7, 8, 9]})
        assert table.nrows == nrows + 3
        assert table.take([nrows + 1, 2**32]).to_arrow()["x"].to_pylist() == [8, None]
        assert table.tail(2000).where(field("x") > 7).row_positions.tolist() == [
            nrows + 1,
            nrows + 2,
        ]
        if LONG:
            table.build_index("x", "CHUNK_MINMAX")
            assert table.where(field("x") == 9).row_positions.tolist() == [nrows + 2]
            assert table.count(field("x").is_null()) == nrows


def test_sigint_interrupts_lock_wait(path):
    h5table.write(path, {"x": [1]}).close()
    with h5py.File(path, "a"), pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        h5table.open(path, timeout=3600)


def test_storage_without_filters_has_checksum(path):
    h5table.Table.from_arrays(path, {"x": np.arange(5000)}).close()
    with h5py.File(path) as file:
        offset = file["table/x"].id.get_chunk_info(0).byte_offset
    flip_bit(path, offset + 10)
    with pytest.raises(OSError, match="x: chunk 0: "):
        read_column(path)


def flip_bit(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))


@pytest.mark.parametrize("part", ["header", "chunk index", "chunk", "list member"])
def test_a_damaged_column_affects_only_its_readers_and_can_be_dropped(part, path):
    values = np.random.default_rng(1).random(50_000)
    first = values.reshape(-1, 1).tolist() if part == "list member" else values
    h5table.write(path, {"a": first, "b": np.arange(50_000)}).delete(0)
    with h5py.File(path) as file:
        dataset = file["table/a/VALUES" if part == "list member" else "table/a"]
        offset = h5py.h5o.get_info(dataset.id).addr + 30
        if part.startswith("chunk"):
            offset = dataset.id.get_chunk_info(1).byte_offset
        if part == "chunk index":
            offset = path.read_bytes().index(offset.to_bytes(8, "little"))
    flip_bit(path, offset)
    table = h5table.open(path, "table", mode="a")
    assert table["b"].sum() == sum(range(50_000))
    with pytest.raises(OSError, match="/a"):
        table.to_arrow()

    table.drop_column("a")
    table.append({"b": [50_000]})
    table.compact()
    table.validate(deep=True)
    np.testing.assert_array_equal(read_column(path, "b"), np.arange(1, 50_001))
