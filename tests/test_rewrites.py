"""A rewrite of a column or of a file changes only the requested data."""

import contextlib
import ctypes
import os
import struct

import h5py
import numpy as np
import pyarrow as pa
import pytest
from referrers import add_referrers, describe_referrers

import h5table

ACL_ATTRIBUTE = "system.posix_acl_access"
H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS = 2


@pytest.fixture(params=["path", "h5py"])
def open_table(request, path):
    """A context manager function that opens `/table` for writing, by path or through h5py."""

    def open_through_h5py():
        with h5py.File(path, "a") as file:
            yield h5table.open(file["table"])

    if request.param == "h5py":
        return contextlib.contextmanager(open_through_h5py)
    return lambda: h5table.open(path, "table", mode="a")


def compact(table):
    table.delete([0])
    table.compact()


REWRITES = {
    "compact": compact,
    "widen": lambda table: table.append({"x": [-127], "y": [0], "kind": ["a longer label"]}),
    "grow": lambda table: table.append({"x": [1] * 5000, "y": [2] * 5000, "kind": ["b"] * 5000}),
    "update": lambda table: table.update(1, {"x": -127, "kind": "a longer label"}),
    "recode": lambda table: table.recode("portable"),
}


@pytest.mark.parametrize("rewrite", REWRITES)
def test_references_links_and_attributes_survive(rewrite, path, open_table):
    kinds = pa.array(["a", "b"] * 5).dictionary_encode()
    h5table.write(path, {"x": np.arange(10, dtype="i1"), "y": np.arange(10), "kind": kinds}).close()
    with h5py.File(path, "a") as file:
        expected = add_referrers(file, ["x", "y", "kind"])
    with open_table() as table:
        REWRITES[rewrite](table)
        table.validate(deep=True)
    with h5py.File(path) as file:
        assert describe_referrers(file, ["x", "y", "kind"]) == expected


def test_reference_to_dropped_column_resolves_to_no_other(path, open_table):
    h5table.write(path, {"x": [1], "y": [2]}).close()
    with h5py.File(path, "a") as file:
        file.attrs["target"] = file["table/x"].ref
    with open_table() as table:
        table.drop_column("x")
        table.add_column("z", values=[3])
    with h5py.File(path) as file:
        assert not file.attrs["target"]


def test_compaction_preserves_non_utf8_name(path):
    h5table.write(path, {"x": np.arange(1000)}).close()
    with h5py.File(path, "a") as file:
        file.attrs[b"temp\xe9rature"] = 21
        file.create_group(b"r\xe9sultats")
    compact(h5table.open(path, mode="a"))
    with h5py.File(path) as file:
        assert file.attrs[b"temp\xe9rature"] == 21
        assert b"r\xe9sultats" in list(file)


def test_replaced_file_preserves_acl(path):
    no_id = 0xFFFFFFFF
    entries = [(1, 6, no_id), (2, 6, 1234), (4, 0, no_id), (16, 6, no_id), (32, 0, no_id)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    table, csv_path = h5table.write(path, {"x": [1, 2, 3]}), path.with_suffix(".csv")
    table.export(csv_path)
    for target in (path, csv_path):
        os.setxattr(target, ACL_ATTRIBUTE, acl)
    compact(table)
    table.export(csv_path)
    assert [os.getxattr(target, ACL_ATTRIBUTE) for target in (path, csv_path)] == [acl, acl]


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_export_never_replaces_its_source(link, path):
    table, csv_path = h5table.write(path, {"x": [1]}), path.with_suffix(".csv")
    link(path, csv_path)
    for target in (path, csv_path):
        with pytest.raises(h5table.SchemaError, match="HDF5"):
            table.export(target, format="csv")
    assert h5table.open(csv_path)["x"].to_list() == [1]


@pytest.mark.parametrize("repeat_count", [1, 100])
def test_compaction_erases_deleted_values(repeat_count, path, open_table):
    generator = np.random.default_rng(0)
    tokens = [generator.bytes(16).hex() for _ in range(100)]
    specs = [
        h5table.ColumnSpec(name="fixed", dtype=h5table.FixedString(32), chunks=16),
        h5table.ListColumnSpec(name="list", values=h5table.LeafValuesSpec(dtype="u1")),
    ]
    with h5py.File(path, "w") as file:
        file["images"] = np.zeros((2, 2))
    with h5table.Table.create(path, specs) as table:
        for token in tokens:
            table.append({"fixed": [token], "list": [list(token.encode()) * repeat_count]})
    assert tokens[7].encode() in path.read_bytes()
    with open_table() as table:
        table.delete([7, 99])
        table.compact()
    content = path.read_bytes()
    assert [token for token in tokens if token.encode() not in content] == [tokens[7], tokens[99]]


@pytest.mark.parametrize("layout", ["n-bit", "scale-offset", "unfiltered edge"])
def test_writes_store_their_rows_on_every_layout(layout, path, open_table):
    properties, datatype = h5py.h5p.create(h5py.h5p.DATASET_CREATE), h5py.h5t.STD_I32LE.copy()
    properties.set_chunk((4,))
    properties.set_fill_value(np.array(-99, "i4"))
    if layout == "n-bit":
        datatype.set_precision(20)
        properties.set_filter(h5py.h5z.FILTER_NBIT)
    elif layout == "scale-offset":
        properties.set_scaleoffset(h5py.h5z.SO_INT, h5py.h5z.SO_INT_MINBITS_DEFAULT)
    else:
        # h5py has no binding for H5Pset_chunk_opts, but its extension links to libhdf5.
        set_options = ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts
        assert set_options(ctypes.c_int64(properties.id), H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) == 0
        properties.set_shuffle()
    with h5py.File(path, "w", libver="latest") as file:
        group = file.create_group("table")
        group.attrs.update(
            CLASS=np.bytes_("COLUMN_TABLE"), VERSION=np.bytes_("1.0"), NROWS=np.uint64(6)
        )
        space = h5py.h5s.create_simple((6,), (h5py.h5s.UNLIMITED,))
        h5py.Dataset(h5py.h5d.create(group.id, b"x", datatype, space, properties))[:] = range(6)

    with open_table() as table:
        for rows in ([6], [7, 8, 9], range(10, 23)):
            table.append({"x": list(rows)})
        table.update(22, {"x": -5})
        if layout == "n-bit":
            with pytest.raises(h5table.H5ColError, match="x"):
                table.append({"x": [2**25]})
        compact(table)
        table.validate(deep=True)
    with h5py.File(path) as file:
        assert file["table/x"][: file["table"].attrs["NROWS"]].tolist() == [*range(1, 22), -5]
