"""Tables that other programs store in HDF5 match what those programs read."""

import datetime
import pickle

import numpy as np
import pyarrow as pa
import pytest

import h5table

h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def hdf5(shared_data):
    return shared_data / "hdf5"


def read_table(path, table=None):
    with h5table.open(path, table) as opened:
        return opened.to_arrow()


def to_python_value(value):
    """A NumPy record as the values that Arrow returns."""
    if isinstance(value, np.void) and value.dtype.names:
        return {name: to_python_value(value[name]) for name in value.dtype.names}
    if isinstance(value, np.ndarray):
        return [to_python_value(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value.item()


def assert_same_frame(actual, frame):
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    expected = [*levels, *(frame[label] for label in frame)]
    assert actual.column_names[len(levels) :] == [str(label) for label in frame]
    for name, column, values in zip(actual.column_names, actual.columns, expected, strict=True):
        values = pa.array(values, from_pandas=True)
        assert (column.type, column.to_pylist()) == (values.type, values.to_pylist()), name


@pytest.mark.parametrize(
    "name",
    [
        "ex-noattr",
        "indexes_2_1",
        "nested-type-with-gaps",
        "python3",
        "smpl_compound_chunked",
        "times-nested-be",
    ],
)
def test_pytables(hdf5, name):
    tables = pytest.importorskip("tables")
    path = hdf5 / "pytables" / f"{name}.h5"
    with tables.open_file(path) as file:
        expected = {
            table._v_pathname: to_python_value(table.read())
            for table in file.walk_nodes("/", "Table")
        }
    assert expected and set(expected) <= set(h5table.tables(path))
    assert not any("_i_" in table for table in h5table.tables(path))
    for table, rows in expected.items():
        assert read_table(path, table).to_pylist() == rows, table


@pytest.mark.parametrize("storage", ["chunked", "contiguous"])
@pytest.mark.parametrize("kind", ["", "nested_", "vlen_"])
def test_compound_datasets(hdf5, kind, storage):
    path, name = hdf5 / "jhdf" / "compound_datasets_earliest.hdf5", f"{kind}{storage}_compound"
    with h5py.File(path) as file:
        assert read_table(path, name).to_pylist() == to_python_value(file[name][:])


def test_queries_run_on_a_pytables_table_and_import_converts_it(command, path, tmp_path):
    tables = pytest.importorskip("tables")
    rows = np.zeros(20_000, [("id", "i8"), ("x", "f4"), ("ok", "?"), ("tag", "S3")])
    rows["id"], rows["x"], rows["ok"] = (
        np.arange(len(rows)),
        np.arange(len(rows)) % 97,
        np.arange(len(rows)) % 3 == 0,
    )
    rows["tag"][::2] = "abc"
    with tables.open_file(path, "w") as file:
        table = file.create_table("/", "events", rows, filters=tables.Filters(5, "blosc"))
        expected = table.read_where("(x > 90) & ok & (tag == b'abc')")["id"].tolist()
    before = path.read_bytes()
    assert (
        h5table.open(path).where("x > 90 and ok and tag = 'abc'").to_arrow()["id"].to_pylist()
        == expected
    )
    assert "/events,table,20000 x 4,PyTables" in command("ls", path).stdout
    assert "read-only" in command("index", path, "x", fails=True).stderr
    command("import", path, tmp_path / "ours.h5")
    assert read_table(tmp_path / "ours.h5").equals(read_table(path)) and path.read_bytes() == before


@pytest.mark.parametrize("name", ["example", "v0.7.0_adata", "v0.11.4_adata"])
def test_anndata(hdf5, name):
    anndata = pytest.importorskip("anndata")
    path = hdf5 / "anndata" / f"{name}.h5ad"
    actual, data = h5table.tables(path), anndata.read_h5ad(path)
    assert {"/obs", "/var"} <= set(actual) and "/X" not in actual
    assert_same_frame(read_table(path, "obs"), data.obs)
    assert_same_frame(read_table(path, "var"), data.var)


def test_pandas_files_from_old_versions(hdf5):
    pd = pytest.importorskip("pandas")
    pytest.importorskip("tables")
    for name, key in [
        ("nilmtk/energy.h5", "/building1/elec/meter1"),
        ("pandas/datetimetz_object.h5", "/df"),
    ]:
        assert_same_frame(read_table(hdf5 / name, key), pd.read_hdf(hdf5 / name, key))
    periods = hdf5 / "pandas" / "periodindex_0.20.1_x86_64_darwin_2.7.13.h5"
    assert read_table(periods)["index"].to_pylist() == [
        datetime.date(2015, 1, day) for day in (1, 2, 5)
    ]


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_pandas_stores(path, layout):
    pd = pytest.importorskip("pandas")
    pytest.importorskip("tables")
    times = pd.to_datetime(["2020-01-01 10:00", None, "1960-06-01 00:00"])
    frame = pd.DataFrame(
        {
            "i": [1, 2, 3],
            "x": [0.5, np.nan, 2],
            "j": [7, 8, 9],
            "é s": ["香", None, ""],
            "t": ["a", "b", "c"],
            "ok": [True, False, True],
            "naive": times.as_unit("ms"),
            "paris": times.tz_localize("Europe/Paris"),
            "east": times.tz_localize("+05:30"),
            "wait": pd.to_timedelta([1, None, 3], "s"),
        }
    )
    if layout == "table":
        frame["grade"] = pd.Categorical(["b", None, "a"], ["b", "z", "a"], ordered=True)
    else:
        frame["day"] = [datetime.date(2020, 1, 2), None, datetime.date(1900, 1, 1)]
        frame["maybe"] = [True, None, False]
    frames = {
        "plain": frame,
        "dated": frame.set_index(pd.date_range("2020", periods=3, tz="UTC", name="when")),
        "named": frame.set_index("t"),
        "levels": frame.set_index(["t", "i"]),
        "numbered": pd.DataFrame(np.eye(2, 3)),
        "wide": pd.DataFrame(
            np.eye(2), columns=pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")])
        ),
    }
    for key, stored in frames.items():
        stored.to_hdf(path, key=key, format=layout, data_columns=["x"] if key == "plain" else None)
    frame["x"].to_hdf(path, key="series", format=layout)
    frame[["i"]].set_index(pd.period_range("1969Q4", periods=3, freq="Q")).to_hdf(
        path, key="quarters", format=layout
    )
    assert set(h5table.tables(path)) == {f"/{key}" for key in [*frames, "series", "quarters"]}
    for key, stored in {**frames, "series": frame[["x"]]}.items():
        assert_same_frame(read_table(path, key), stored)
    assert [str(day) for day in read_table(path, "quarters")["index"]] == [
        "1969-10-01",
        "1970-01-01",
        "1970-04-01",
    ]
    assert h5table.open(path, "plain").where("x > 1").to_arrow(["t"])["t"].to_pylist() == ["c"]
    assert h5table.open(path, "levels").to_pandas().index.names == ["t", "i"]


def test_pickles_are_never_loaded(path, tmp_path):
    pd = pytest.importorskip("pandas")
    pytest.importorskip("tables")

    class DirectoryCreatingPickle:
        def __reduce__(self):
            return (__import__("os").mkdir, (str(tmp_path / "ran"),))

    pd.DataFrame({"n": [1], "object": [DirectoryCreatingPickle()]}).to_hdf(path, key="frame")
    with h5py.File(path, "a") as file:
        file["frame"].attrs["encoding"] = np.bytes_(pickle.dumps(DirectoryCreatingPickle(), 0))
    assert h5table.open(path).to_arrow(["n"])["n"].to_pylist() == [1]
    with pytest.raises(Exception, match=r'"object".*pickled'):
        read_table(path)
    assert not (tmp_path / "ran").exists()


def test_vaex(hdf5):
    path = hdf5 / "vaex" / "titanic.hdf5"
    actual = read_table(path)
    with h5py.File(path) as file:
        cabin = file["table/columns/cabin"]
        text, ends = cabin["data"][:].tobytes(), cabin["indices"][:]
        present = np.unpackbits(cabin["null_bitmap"][:], bitorder="little")
        cabins = [
            text[a:b].decode() if bit else None
            for a, b, bit in zip(ends, ends[1:], present, strict=False)
        ]
        np.testing.assert_array_equal(actual["fare"], file["table/columns/fare/data"])
    assert actual["cabin"].to_pylist() == cabins
    assert h5table.open(path).take([3, 900, 1308]).to_arrow()["cabin"].to_pylist() == [
        cabins[3],
        cabins[900],
        cabins[1308],
    ]
    assert read_table(hdf5 / "vaex" / "with_alias.hdf5").column_names == ["X-1", "#"]


def test_a_plain_group_has_no_missing_values(path):
    days = np.array(["2020-01-01", "NaT"], "datetime64[s]")
    with h5py.File(path, "w") as file:
        file.create_dataset("run/n", data=[0, 5], fillvalue=5)
        file["run/name"] = ["", "é"]
        file["run/time"] = days.astype(h5py.opaque_dtype(days.dtype))
        file["uneven/a"], file["uneven/b"] = [1], [1, 2]
    assert read_table(path).to_pydict() == {"n": [0, 5], "name": ["", "é"], "time": days.tolist()}


@pytest.mark.parametrize(
    ("name", "table", "cause"),
    [
        ("pandas/legacy_table.h5", "df1", "legacy pandas"),
        ("pandas/legacy_table.h5", "wp1", "wide_table"),
        ("anndata/example.h5ad", "X", "_matrix"),
        ("jhdf/compound_datasets_earliest.hdf5", "2d_chunked_compound", "2 dimensions"),
        ("pytables/indexes_2_1.h5", "_i_table1", "TINDEX"),
    ],
)
def test_unsupported_layout_error_names_the_layout(hdf5, name, table, cause):
    with pytest.raises(Exception, match=cause):
        read_table(hdf5 / name, table)


def test_every_shared_table_is_read_or_rejected(hdf5):
    rejected = set()
    for path in sorted(hdf5.glob("*/*")):
        for table in h5table.tables(path):
            try:
                assert len(read_table(path, table)) == h5table.open(path, table).nrows
            except (NotImplementedError, h5table.FilterError):
                rejected.add(path.name)
    assert rejected == {"compound_datasets_earliest.hdf5", "legacy_table.h5", "zfp_054.h5"}
