"""Tables in files that the caller has open in h5py, and tables that move to and from h5col."""

import io
import os
import subprocess
import sys

import h5py
import numpy as np
import pyarrow as pa
import pytest

import h5table
import h5table.plugin
from h5table import ColumnSpec, FixedString, LeafValuesSpec, ListColumnSpec, Table, field

ROWS = {
    "id": list(range(200)),
    "x": [None if row % 7 == 0 else row / 4 for row in range(200)],
    "name": [f"n{row % 13}" for row in range(200)],
    "kind": [["a", "b", None][row % 3] for row in range(200)],
    "flag": [row % 5 == 0 for row in range(200)],
    "items": [[row] * (row % 3) for row in range(200)],
}


def build_specs(module):
    packed = module.FilterPipeline([module.Shuffle(), module.Deflate(1), module.Fletcher32()])
    return [
        module.ColumnSpec(name="id", dtype="i8", chunks=16, filters=packed),
        module.ColumnSpec(name="x", dtype=">f8", chunks=30, units="m"),
        module.ColumnSpec(name="name", dtype=module.FixedString(4), chunks=50),
        module.ColumnSpec(name="kind", categories=["a", "b"], chunks=64),
        module.ColumnSpec(name="flag", dtype="bool", chunks=64),
        module.ListColumnSpec(name="items", values=module.LeafValuesSpec(dtype="i4", chunks=9)),
    ]


@pytest.fixture
def group(path):
    with h5py.File(path, "w") as file:
        yield file.create_group("t")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"libver": "latest"},
        {"userblock_size": 1024},
        {"driver": "core", "backing_store": False},
        {"driver": "stdio"},
        {"driver": "split"},
        {"driver": "fileobj"},
    ],
    ids=str,
)
def test_every_driver_supports_tables(path, options):
    target = io.BytesIO() if options.get("driver") == "fileobj" else str(path)
    with h5py.File(target, "w", **options) as file:
        table = Table.create(file.create_group("t"), build_specs(h5table), default_chunk_bytes=512)
        table.append({name: values[:77] for name, values in ROWS.items()})
        table.append({name: values[77:] for name, values in ROWS.items()})
        table.build_index("id", "SORTED_ROWS")
        table.build_index("kind")
        assert table.to_arrow().to_pydict() == ROWS
        assert table.count((field("id") < 30) & (field("kind") == "a")) == 10
        assert file["t/id"][:].tolist() == ROWS["id"]
        table.validate(deep=True)


def test_h5py_edits_are_visible_to_next_call(group):
    table = Table.from_arrays(group, {"x": np.arange(100)})
    table.build_index("x")
    assert table.count(field("x") > 100) == 0
    cached = group["x"]
    cached[5] = 999
    assert table.where(field("x") > 100).row_positions.tolist() == [5]


def test_query_in_h5py_callback_does_not_deadlock(path):
    h5table.write(path, {"x": np.arange(500_000)})
    program = (
        "import h5py, h5table, sys\n"
        "file = h5py.File(sys.argv[1], driver='core')\n"
        "print(file.visititems(lambda name, item: h5table.Table.open(item)['x'].sum()))\n"
        "import polars; print(len(polars.DataFrame(h5table.open(file))))"
    )
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, timeout=60)
    assert result.stdout.split() == [b"124999750000", b"500000"], result.stderr


def test_closing_h5py_file_releases_it(path):
    with h5py.File(path, "w") as file:
        table = Table.from_arrays(file.create_group("t"), {"x": [1, 2]})
    with pytest.raises(OSError, match="closed"):
        table.read()
    h5table.open(path, mode="a", timeout=1).append({"x": [3]})
    with h5py.File(path) as file:
        table = Table.open(file["t"])
        assert table["x"].to_list() == [1, 2, 3]
        with pytest.raises(h5table.ReadOnlyError):
            table.append({"x": [4]})


def test_standard_references_are_read_through_h5py(path):
    created = Table.create(
        path, build_specs(h5table), index_columns=["id"], standard_references=True
    )
    created.append(ROWS)
    with h5py.File(path) as file:
        table = Table.open(file["table"])
        assert table.index_columns == ["id"]
        assert table.to_arrow().to_pydict() == ROWS
    with h5py.File(path, "a") as file:
        assert list(file) == ["table"]


@pytest.mark.parametrize("codec", ["portable", "packed"])
def test_write_and_edit_under_an_h5py_file(group, codec):
    if codec == "packed" and not os.path.isdir(h5table.plugin.directory()):
        pytest.skip("the filter plugin is not built")
    data = pa.table({"when": pa.array([1, None, 3], pa.timestamp("s")), "s": ["", None, "a"]})
    table = h5table.write(group.file, data, table="a/b", codec=codec)
    table.append({"s": ["much longer text"]})
    table.delete([0])
    table.compact()
    assert table.group == group.file["a/b"]
    assert h5table.tables(group.file) == ["/a/b"]
    assert table["s"].to_list() == [None, "a", "much longer text"]
    assert table.schema.field("when").type == pa.timestamp("s")


def test_a_failed_import_leaves_the_group_empty(group):
    with pytest.raises(h5table.SchemaError, match="300"):
        Table.from_arrow(group, pa.table({"x": [300]}), specs=[ColumnSpec(name="x", dtype="i1")])
    assert (list(group), list(group.attrs)) == ([], [])


def test_from_arrow_and_from_arrays_store_types_without_specs(group):
    data = pa.table({"when": pa.array([1, 2], pa.timestamp("ms")), "ok": [True, None]})
    table = Table.from_arrow(group, data, title="Run")
    assert (table.to_arrow(), table.title) == (data, "Run")
    arrays = {"level": np.array([0, 255], "u1"), "text": ["", None]}
    table = Table.from_arrays(group.file.create_group("u"), arrays)
    assert table.to_arrow().to_pydict() == {"level": [0, 255], "text": ["", None]}
    assert Table.from_arrays(group.file.create_group("v"), {"ok": [None, True]})[0] == {"ok": None}


@pytest.mark.parametrize("open_method", ["path", "h5py"])
def test_h5col_validates_queries_and_extends_h5table_tables(path, open_method):
    h5col = pytest.importorskip("h5col")
    with h5py.File(path, "w") if open_method == "h5py" else io.BytesIO() as file:
        target = file.create_group("table") if open_method == "h5py" else path
        table = Table.create(
            target, build_specs(h5table), index_columns=["id"], default_chunk_bytes=512
        )
        table.append(ROWS)
        for column, kind in [("id", "SORTED_ROWS"), ("x", "CHUNK_MINMAX"), ("kind", "BITMAP")]:
            table.build_index(column, kind)
    queries = [
        (("id", "<", 3), "sorted_rows", [0, 1, 2]),
        (("x", ">", 49.5), "chunk_minmax+verify", [199]),
        (("kind", "==", "b"), "bitmap", list(range(1, 200, 3))),
    ]
    with h5py.File(path, "a") as file:
        expected = h5col.Table.open(file["table"])
        expected.validate(deep=True)
        assert expected.to_arrow().to_pydict() == ROWS
        for where, method, rows in queries:
            assert expected.select(where).row_positions.tolist() == rows
            assert expected.select(where).explain().terms[0].leaves[0].method == method
        expected.append(ROWS, maintain_indexes=True)
    actual = h5table.open(path)
    actual.validate(deep=True)
    assert actual.where(("id", "<", 2)).row_positions.tolist() == [0, 1, 200, 201]


def test_reads_match_h5col(group):
    h5col = pytest.importorskip("h5col")
    expected = h5col.Table.create(group, build_specs(h5col), default_chunk_bytes=512)
    expected.append(ROWS)
    actual = Table.open(group)
    assert actual.to_arrow().equals(expected.to_arrow(), check_metadata=True)
    for name in ["id", "x", "name", "kind", "flag"]:
        assert actual[name].dtype == expected[name].dtype
        assert actual[name].fill_value == expected[name].fill_value
        assert actual[name].read().tolist() == expected[name].read().tolist()
        assert (
            actual[name].read(masked=False).tolist() == expected[name].read(masked=False).tolist()
        )
    assert actual["items"].read() == expected["items"].read()


def test_compound_elements_read_as_records(group):
    pair = np.dtype([("a", "i4"), ("b", "f8"), ("c", "S2")])
    table = Table.create(group, [ColumnSpec(name="p", dtype=pair, fill_value=(-1, -1.0, b""))])
    table.append({"p": np.array([(1, 2.0, b"x")], pair)})
    table.append({"p": [None, (3, 4.0, "y")]})
    assert table["p"].read().tolist() == [(1, 2.0, b"x"), (None, None, None), (3, 4.0, b"y")]


REJECTED_INPUTS = {
    "a fraction into an integer": ("i", [1.9]),
    "a NumPy integer that would wrap": ("i", np.array([300])),
    "a Python integer that would wrap": ("i", [300]),
    "NaN into an integer": ("i", [float("nan")]),
    "the recommended fill": ("u", [255]),
    "the empty string, which is the fill": ("s", [""]),
    "a value outside the valid range": ("bounded", [11]),
    "text as a list": ("tags", ["abc"]),
    "a number as text": ("s", [5]),
}


@pytest.fixture
def strict_table(group):
    columns = [
        ColumnSpec(name="i", dtype="i1"),
        ColumnSpec(name="u", dtype="u1"),
        ColumnSpec(name="s", dtype=FixedString(4)),
        ColumnSpec(name="bounded", dtype="i4", valid_min=0, valid_max=10),
        ListColumnSpec(name="tags", values=h5table.StringValuesSpec(), nullable=True),
    ]
    return Table.create(group, columns, default_chunk_bytes=256)


@pytest.mark.parametrize("case", REJECTED_INPUTS)
def test_lossy_values_are_rejected(strict_table, case):
    name, values = REJECTED_INPUTS[case]
    with pytest.raises(ValueError, match=f'"{name}"'):
        strict_table.append({name: values})
    assert strict_table.nrows == 0


def test_nulls_of_pandas_and_arrow_are_missing(strict_table):
    pd = pytest.importorskip("pandas")
    strict_table.append({"s": pd.Series(["a", None], dtype="string")})
    strict_table.append({"s": pd.Series(["b", np.nan])})
    strict_table.append({"s": pa.array(["c", None])})
    strict_table.append({"s": ["d", pd.NA]})
    assert strict_table["s"].to_list() == ["a", None, "b", None, "c", None, "d", None]


def test_truncated_values_do_not_reappear(strict_table):
    strict_table.append({"i": [1, 2, 3], "u": [1, 2, 3], "tags": [["a"]] * 3})
    strict_table.truncate(1)
    strict_table.append({"i": [8, 9]})
    assert strict_table["u"].to_list() == [1, None, None]
    assert strict_table["tags"].read() == [["a"], None, None]


def test_specs_preserve_attributes_and_reject_unknown_keywords(group):
    with pytest.raises(TypeError, match="fillvalue"):
        ColumnSpec(name="x", dtype="i4", fillvalue=3)
    annotations = {"source": "probe", "gain": 2.5}
    items = LeafValuesSpec(dtype="i4")
    columns = [
        ColumnSpec(name="c", categories=["a"], attributes=annotations),
        ListColumnSpec(name="l", values=items, attributes=annotations),
    ]
    table = Table.create(group, columns)
    for name in "cl":
        assert (group[name].attrs["source"], group[name].attrs["gain"]) == (b"probe", 2.5)
        assert annotations.items() <= table[name].attributes.items()


def test_from_arrow_preserves_categorical_fill(group):
    data = pa.table({"c": pa.array(["a", None]).dictionary_encode()})
    spec = ColumnSpec(name="c", categories=["a"], fill_value=99)
    assert Table.from_arrow(group, data, specs=[spec])["c"].codes.tolist() == [0, 99]


def test_undecodable_column_does_not_affect_other_columns(group):
    table = Table.from_arrays(group, {"x": [1, 2]})
    group.create_dataset("links", shape=(2,), dtype=h5py.regionref_dtype)
    assert (table.column_names, table.schema.names) == (["x", "links"], ["x"])
    assert "cannot be decoded" in repr(table["links"])
    assert table.info()["columns"]["links"]["error"]
    assert str(table).split()[-3:] == ["x", "1", "2"]
    with pytest.raises(h5table.UnsupportedError, match="links"):
        table.to_arrow()
