"""Every input type of `write` and `append` round-trips unchanged."""

import collections
import dataclasses
import datetime as dt
import decimal
import subprocess
import sys
import zoneinfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import h5table

COLUMNS = {"n": [1, 2], "x": [0.5, 1.5], "s": ["a", "é"]}
ROWS = [{"n": 1, "x": 0.5, "s": "a"}, {"n": 2, "x": 1.5, "s": "é"}]
RECORDS = np.array([(1, 0.5, "a"), (2, 1.5, "é")], [("n", "i8"), ("x", ">f8"), ("s", "U3")])
Pair = collections.namedtuple("Pair", ["n", "x", "s"])


@dataclasses.dataclass
class Row:
    n: int
    x: float
    s: str


def write_parquet(directory):
    pq.write_table(pa.table(COLUMNS), directory / "in.parquet")
    return directory / "in.parquet"


def write_csv(directory):
    (directory / "in.csv").write_text("n,x,s\n1,0.5,a\n2,1.5,é\n", encoding="utf-8")
    return str(directory / "in.csv")


SOURCES = {
    "lists": lambda _: COLUMNS,
    "arrays": lambda _: {name: np.array(values) for name, values in COLUMNS.items()},
    "mixed columns": lambda _: {
        "n": range(1, 3),
        "x": pd.Series([0.5, 1.5]),
        "s": pl.Series(["a", "é"]),
    },
    "records": lambda _: RECORDS,
    "dicts": lambda _: ROWS,
    "a generator": lambda _: (row for row in ROWS),
    "dataclasses": lambda _: [Row(**row) for row in ROWS],
    "named tuples": lambda _: [Pair(**row) for row in ROWS],
    "pyarrow": lambda _: pa.table(COLUMNS),
    "a batch": lambda _: pa.record_batch(COLUMNS),
    "batches": lambda _: pa.table(COLUMNS).to_batches(1),
    "a reader": lambda _: pa.table(COLUMNS).to_reader(1),
    "pandas": lambda _: pd.DataFrame(COLUMNS),
    "polars": lambda _: pl.DataFrame(COLUMNS),
    "lazy polars": lambda _: pl.LazyFrame(COLUMNS),
    "duckdb": lambda _: duckdb.from_arrow(pa.table(COLUMNS)),
    "a table": lambda _: h5table.memory(COLUMNS),
    "a view": lambda _: h5table.memory(ROWS * 2).tail(2),
    "parquet": write_parquet,
    "csv": write_csv,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_can_be_written_and_appended(kind, path, tmp_path):
    table = h5table.write(path, SOURCES[kind](tmp_path), sync=False)
    table.append(SOURCES[kind](tmp_path))
    assert list(h5table.open(path).iter_rows()) == ROWS * 2


@pytest.mark.parametrize(
    "row", [ROWS[0], Row(**ROWS[0]), Pair(**ROWS[0]), (1, 0.5, "a"), [1, 0.5, "a"], RECORDS[0]]
)
def test_every_row_type_can_be_appended(row):
    table = h5table.memory(COLUMNS)
    table.append_row(row)
    table.append([row])
    table.append_row(s="z")
    assert list(table.iter_rows())[2:] == [ROWS[0], ROWS[0], {"n": None, "x": None, "s": "z"}]


VALUES = [
    [True, None],
    [-(2**63), 2**63 - 1, None],
    [0, 2**64 - 1],
    [float("inf"), -0.0, None],
    ["", None, "nan", "a\0", "香" * 500],
    [b"", None, b"\xff\0"],
    [dt.date(1, 1, 1), dt.date(2024, 2, 29), None],
    [dt.datetime(1969, 12, 31, 23, 59, 59, 999_999), None],
    [dt.datetime(2024, 7, 1, 12, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))],
    [dt.time(23, 59, 59, 5), None],
    [dt.timedelta(days=-1, microseconds=3), None],
    [decimal.Decimal("1.25"), decimal.Decimal("-3E+2"), None],
    [[1, None], [], None],
    [[["a"], None], [[]]],
    [{"a": 1, "b": ["x"]}, None, {"a": None, "b": []}],
    [None, None],
]


@pytest.mark.parametrize("values", VALUES, ids=lambda values: repr(values)[:40])
def test_python_values_round_trip(values):
    table = h5table.memory({"v": values})
    for value in values:
        table.append_row({"v": value})
    assert table.to_arrow()["v"].to_pylist() == values * 2
    assert table["v"].to_list() == values * 2


ARRAYS = [
    np.arange(10, dtype="u1")[::-2],
    np.array([1.5, np.nan], ">f4"),
    np.array([1.5], "f2"),
    np.array([1 + 2j], "c8"),
    np.array([True, False]),
    np.array(["2024-01-01", "NaT"], "M8[D]"),
    np.array(["2024-01-01T01:02:03.123456789"], "M8[ns]"),
    np.array([5, -7], "m8[s]"),
    np.array(["a", "", "香\0"], "T"),
    np.array([b"\x01\x00", b"\0\0"], "V2"),
    np.arange(12.0).reshape(2, 3, 2),
    np.zeros(0, "i2"),
]


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: f"{array.dtype}{array.shape}")
def test_numpy_arrays_round_trip(array):
    actual = h5table.memory({"v": array}).read(masked=False)["v"]
    assert actual.dtype == (array.dtype if array.dtype.isnative else array.dtype.newbyteorder())
    assert actual.flags.writeable
    np.testing.assert_array_equal(actual, array)


def test_masked_values_are_missing_and_asarray_exposes_no_fill():
    numbers = np.ma.array([1, 2, 3], mask=[0, 1, 0])
    table = h5table.memory(
        {"n": numbers, "x": numbers / 2, "s": np.ma.array(list("abc"), mask=[1, 0, 0])}
    )
    assert table.read()["n"].tolist() == [1, None, 3]
    assert np.asarray(table["n"]).tolist() == [1, None, 3]
    assert np.asarray(table["s"]).tolist() == [None, "b", "c"]
    np.testing.assert_array_equal(np.asarray(table["x"]), [0.5, np.nan, 1.5])
    assert list(table["n"])[1] is np.ma.masked


@pytest.mark.parametrize(
    "index",
    [
        None,
        pd.RangeIndex(5, 8),
        pd.Index([9, 3, 3]),
        pd.Index(["a", "b", "c"], name="key"),
        pd.date_range("2024", periods=3, tz="UTC", name="time"),
        pd.MultiIndex.from_arrays([[1, 1, 2], ["x", "y", "x"]], names=["outer", "inner"]),
    ],
    ids=lambda index: type(index).__name__,
)
def test_pandas_index_round_trips_as_index_columns(index, path):
    frame = pd.DataFrame({"v": [1.0, 2.0, 3.0]}, index)
    table = h5table.write(path, frame)
    assert len(table.index_columns) == (0 if index is None else index.nlevels)
    pd.testing.assert_frame_equal(table.to_pandas(), frame, check_freq=False)
    table.append(frame.iloc[[2, 0]])
    combined = pd.concat([frame, frame.iloc[[2, 0]]], ignore_index=index is None)
    pd.testing.assert_frame_equal(table.to_pandas(), combined)


def build_nested_list(depth):
    return [build_nested_list(depth - 1)] if depth else 1


INVALID_INPUTS = [
    ({"n": [1, "a"]}, 'column "n".*row 0'),
    ({"n": [2**60 + 1, 0.5]}, "row 0"),
    ({"n": [1], "x": [1.0, 2.0]}, "2 rows"),
    ({"n": 5}, "sequence"),
    ({"s": "abc"}, "sequence"),
    ({"n": [object()]}, "object"),
    ({"n": [build_nested_list(100)]}, "deeper"),
    ({"n": [1.5]}, "1.5"),
    ({"typo": [1]}, "typo"),
    ({3: [1]}, "not text"),
    ([(1, 2.0)], "2 values for 3 columns"),
    ([5], "a row is"),
    (5, "not tabular"),
]


@pytest.mark.parametrize(
    ("data", "message"), INVALID_INPUTS, ids=[message for _, message in INVALID_INPUTS]
)
def test_invalid_data_is_rejected_atomically(data, message):
    table = h5table.memory(COLUMNS)
    with pytest.raises(h5table.SchemaError, match=message):
        table.append(data)
    assert table.to_arrow().to_pydict() == COLUMNS


def test_numpy_is_the_only_required_dependency(path):
    program = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['pyarrow', 'pandas', 'polars', 'h5py', 'pydantic']))\n"
        "import h5table\n"
        "table = h5table.write(sys.argv[1], {'n': [1, 2, None], 's': ['a', 'b', 'a']})\n"
        "print(table.where('n > 1').read()['s'].tolist(), table['n'].sum(), table.schema.names)\n"
        "print(table.group_by('s').size()['size'].tolist())\n"
        "table.to_arrow()"
    )
    result = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert result.stdout == "['b'] 3 ['n', 's']\n[2, 1]\n", result.stderr
    assert "pip install pyarrow" in result.stderr


def test_a_ctable_can_be_written(path):
    blosc2 = pytest.importorskip("blosc2")
    source = blosc2.CTable(Row, new_data=[tuple(row.values()) for row in ROWS])
    assert list(h5table.write(path, source).iter_rows()) == ROWS
