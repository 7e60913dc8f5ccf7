"""A damaged or hostile file yields an error or correct values, in bounded time and memory.

``H5TABLE_LONG=1`` tries 1,000 damaged copies.
"""

import os
import random
import resource
import signal
import subprocess
import sys
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import workload

import h5table
from h5table import field

COPIES = 1000 if os.environ.get("H5TABLE_LONG") else 100


def corrupt_bytes(original, rng):
    copy, at = bytearray(original), rng.randrange(len(original))
    span = slice(at, min(len(copy), at + rng.choice([4, 8, 64, 512, 4096])))
    match rng.randrange(6):
        case 0:
            del copy[at:]
        case 1:
            copy[span] = rng.choice([b"\0", b"\xff"]) * len(copy[span])
        case 2:
            copy[span] = rng.randbytes(len(copy[span]))
        case _:
            copy[at] ^= 1 << rng.randrange(8)
    return copy


def run_queries(path):
    with h5table.open(path) as table:
        queries = [
            field("id") == 70,
            field("kind") == "kind 2",
            field("step") == 3,
            field("id") > 99,
        ]
        actual = [table.where(query).row_positions.tolist() for query in queries]
        return table.to_arrow().to_pylist(), actual


def read_damaged_copies(path, copies):
    """Runs in a subprocess, which SIGALRM or the memory limit terminates."""
    original, expected, rejected_count = path.read_bytes(), run_queries(path), 0
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + 2**29, -1))
    for seed in range(copies):
        signal.alarm(20)
        path.write_bytes(corrupt_bytes(original, random.Random(seed)))
        try:
            assert run_queries(path) == expected, f"copy {seed} gives wrong values"
        except (h5table.H5ColError, OSError):
            rejected_count += 1
    print(rejected_count)


@pytest.mark.parametrize("codec", ["portable", "packed"])
def test_random_corruption_yields_error_or_correct_values(path, codec):
    workload.create(path, codec)
    with h5table.open(path, mode="a") as table:
        for step in range(1, 14):
            workload.commit_step(table, step)
        table.compact()
        table.delete([3])
        table.refresh_indexes()
    command = [sys.executable, __file__, path, str(COPIES // 2)]
    rejected_count = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    print(f"{rejected_count} of {COPIES // 2} copies were rejected")
    assert rejected_count > COPIES // 10


def test_corrupt_nrows_does_not_size_deletion_mask(path):
    h5table.write(path, {"id": range(10)}).delete([3])
    with h5py.File(path, "a") as file:
        rewrite_nrows(file["table"])
    with pytest.raises(h5table.ConformanceError, match="holds 10 of"):
        len(h5table.open(path))


def rewrite_nrows(table):
    table.attrs.modify("NROWS", np.uint64(2**50))


def write_oversized_chunk(table):
    table["id"].id.write_direct_chunk((0,), zlib.compress(bytes(2**24)))


def write_invalid_code(table):
    table["kind"][3] = 100


def write_invalid_offset(table):
    table["list/OFFSETS"][5] = 2**40


def create_soft_link_cycle(table):
    del table["id"]
    table["id"] = h5py.SoftLink("/table/id")


def create_list_cycle(table):
    del table["list/VALUES"]
    table["list/VALUES"] = table["list"]


@pytest.mark.parametrize(
    "corrupt",
    [
        rewrite_nrows,
        write_oversized_chunk,
        write_invalid_code,
        write_invalid_offset,
        create_soft_link_cycle,
        create_list_cycle,
    ],
)
def test_an_inconsistent_table_is_an_error(path, corrupt):
    h5table.write(path, workload.make_batch(0)).close()
    with h5py.File(path, "a") as file:
        corrupt(file["table"])
    with pytest.raises(h5table.H5ColError, match=path.name):
        h5table.open(path).to_arrow()


def test_group_cycle_is_traversed_once(path):
    h5table.write(path, {"x": [1]}, table="a/t").close()
    with h5py.File(path, "a") as file:
        file["a/up"] = file["/"]
    assert h5table.tables(path) == ["/a/t"]


def add_external_link(file, source):
    file["table/x"] = h5py.ExternalLink(f"{source}.h5", "/x")


def add_external_storage(file, source):
    file["table"].create_dataset("x", (3,), "<i8", external=[(f"{source}.bin", 0, 24)])


def add_virtual_dataset(file, source):
    layout = h5py.VirtualLayout((3,), "<i8")
    layout[:] = h5py.VirtualSource(f"{source}.h5", "/x", (3,))
    file["table"].create_virtual_dataset("x", layout)


def create_referring_table(path, add_reference, source):
    h5table.write(path, {"x": [0, 0, 0]}).close()
    with h5py.File(path, "a") as file:
        del file["table/x"]
        add_reference(file, source)


def write_sources(stem):
    stem.with_suffix(".bin").write_bytes(np.array([4, 5, 6], "<i8").tobytes())
    with h5py.File(stem.with_suffix(".h5"), "w") as file:
        file["x"] = np.array([4, 5, 6], "<i8")


def read_values(path, **options):
    return h5table.open(path, **options).to_arrow()["x"].to_pylist()


@pytest.mark.parametrize(
    "add_reference", [add_external_link, add_external_storage, add_virtual_dataset]
)
@pytest.mark.parametrize("route", ["relative", "absolute", "symbolic"])
def test_external_files_are_read_only_within_the_directory(tmp_path, add_reference, route):
    directory = tmp_path / "directory"
    directory.mkdir()
    write_sources(tmp_path / "outside")
    write_sources(directory / "inside")
    (directory / "up").symlink_to(tmp_path)

    create_referring_table(directory / "near.h5", add_reference, "inside")
    assert read_values(directory / "near.h5") == [4, 5, 6]

    start = {"relative": "..", "absolute": tmp_path, "symbolic": "up"}[route]
    create_referring_table(directory / "far.h5", add_reference, f"{start}/outside")
    with pytest.raises(h5table.H5ColError, match="outside the file's directory"):
        read_values(directory / "far.h5")
    assert read_values(directory / "far.h5", allow_external=True) == [4, 5, 6]


@pytest.mark.parametrize(
    "add_reference", [add_external_link, add_external_storage, add_virtual_dataset]
)
def test_external_files_are_never_written(path, tmp_path, add_reference):
    write_sources(tmp_path / "source")
    create_referring_table(path, add_reference, "source")
    before = [source.read_bytes() for source in sorted(tmp_path.glob("source.*"))]
    with pytest.raises(h5table.H5ColError):
        h5table.open(path, mode="a").update([0], {"x": 9})
    assert [source.read_bytes() for source in sorted(tmp_path.glob("source.*"))] == before


def test_self_referencing_virtual_dataset_is_an_error(path):
    def add_self_reference(file, _):
        layout = h5py.VirtualLayout((3,), "<i8")
        layout[:] = h5py.VirtualSource(".", "/table/x", (3,))
        file["table"].create_virtual_dataset("x", layout)

    create_referring_table(path, add_self_reference, None)
    with pytest.raises(h5table.H5ColError, match="itself virtual"):
        read_values(path)


if __name__ == "__main__":
    read_damaged_copies(Path(sys.argv[1]), int(sys.argv[2]))
