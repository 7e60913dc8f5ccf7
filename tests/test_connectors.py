"""DuckDB, pyarrow, Polars and Dask over h5table tables, against the same engines over Parquet."""

import datetime as dt
import os
import pickle
import signal
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import h5table
from h5table import ChangedError, SchemaError, UnsupportedError, field

ROWS, FILES = 120_000, 4
NOON = dt.datetime(1970, 1, 1, 12, tzinfo=dt.UTC)


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(1)
    n = np.arange(ROWS)

    def add_nulls(values, arrow_type=None):
        return pa.array(values, arrow_type, mask=random.random(ROWS) < 0.02)

    return pa.table(
        {
            "n": n,
            # Ascending, so that zone maps would prune the chunks that contain the NaNs.
            "x": add_nulls(np.where((n < 5000) & (n % 100 == 0), np.nan, n / 10)),
            "f": add_nulls(random.integers(0, 5, ROWS) / 10, pa.float32()),
            "i": add_nulls(random.integers(-3, 4, ROWS), pa.int8()),
            "s": add_nulls(random.choice(["", "a", "b"], ROWS)),
            "c": add_nulls(random.choice(["z", "y", "x"], ROWS)).dictionary_encode(),
            "ok": add_nulls(n % 3 == 0),
            "at": pa.array(n * 1000, pa.timestamp("ms", "UTC")),
        }
    )


@pytest.fixture(scope="module")
def directory(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("connectors")
    pq.write_table(data, directory / "all.parquet")
    h5table.write(directory / "all.h5", data, codec="packed").close()
    for number in range(FILES):
        part = data.slice(number * ROWS // FILES, ROWS // FILES)
        h5table.write(directory / f"part-{number}.h5", part, codec="packed").close()
    return directory


@pytest.fixture(params=["one file", "many files"])
def source(request, directory):
    is_single = request.param == "one file"
    return (
        h5table.open(directory / "all.h5")
        if is_single
        else h5table.open_many(directory / "part-*.h5")
    )


def count_chunks_read(source, query):
    before = source.chunks_read
    query()
    return source.chunks_read - before


@pytest.fixture
def dd():
    with pytest.importorskip("dask").config.set(scheduler="synchronous"):
        yield pytest.importorskip("dask.dataframe")


@pytest.mark.parametrize(
    "condition",
    [
        "x > 11000",
        "x < 100 and i is not null",
        "not x <= 11000",
        "f = 0.1",
        "i in (1, 3) or i is null",
        "i not in (1, 3)",
        "c > 'x' and s <> ''",
        "c = 'y' and not ok",
        "\"at\" between '1970-01-01 12:00:00.0005Z' and '1970-01-01 12:01:00Z'",
    ],
)
def test_duckdb_results_match_parquet(source, directory, condition):
    connection = duckdb.connect()
    connection.register("t", source.to_dataset())
    # Parquet statistics omit NaN, so with them Parquet is not a valid oracle.
    connection.execute(f"create table p as from '{directory / 'all.parquet'}'")
    query = f"select n, i, s, c::text from {{}} where {condition} order by n"
    actual, expected = (connection.sql(query.format(name)).to_arrow_table() for name in "tp")
    assert len(expected) > 0
    assert actual == expected


def test_duckdb_pushes_columns_and_filters_down_and_joins(source):
    connection = duckdb.connect()
    connection.register("t", source.to_dataset())

    def count_query_chunks(query):
        return count_chunks_read(source, lambda: connection.sql(query).fetchall())

    assert count_query_chunks("select sum(x) from t where n < 100") * 3 <= count_query_chunks(
        "select sum(x + n) from t"
    )
    assert count_query_chunks("select sum(x) from t") * 3 <= count_query_chunks(
        "select max(columns(*)) from t"
    )
    join = "select count(*) from t a join t b on a.n = b.n + 1 where b.n < 100"
    assert connection.sql(join).fetchall() == [(100,)]


@pytest.mark.parametrize(
    "condition",
    [
        ~(ds.field("x") < 11000),
        ~ds.field("i").isin([1, 2]),
        ds.field("i").isin([1, None]),
        ds.field("x").is_null(nan_is_null=True),
        (ds.field("f") > 0.1) & (ds.field("n") * 2 < 99),
        ds.field("ok") | (ds.field("at") < NOON),
    ],
    ids=str,
)
def test_pyarrow_filters_preserve_their_semantics(source, data, condition):
    dataset, expected = source.to_dataset(), data.filter(condition)
    assert dataset.to_table(columns=["n"], filter=condition) == expected.select(["n"])
    assert dataset.filter(condition).count_rows() == len(expected)


def test_dataset_never_accesses_uninitialized_base(directory):
    dataset = pickle.loads(pickle.dumps(h5table.open(directory / "all.h5").to_dataset()))
    assert dataset.head(2)["n"].to_pylist() == [0, 1]
    assert dataset.take([7], columns={"m": ds.field("n") + 1})["m"].to_pylist() == [8]
    assert dataset.partition_expression.equals(ds.scalar(True))
    for name in ("get_fragments", "sort_by", "join", "join_asof", "replace_schema"):
        with pytest.raises(UnsupportedError):
            getattr(dataset, name)("n")


@pytest.mark.parametrize(
    "condition",
    [
        pl.col("x") > 11000,
        ~(pl.col("x") < 11000),
        pl.col("x").is_between(11000, float("nan")),
        pl.col("f") == 0.1,
        pl.col("f").is_between(0.1, 0.3, closed="left"),
        pl.col("i").is_in([1, 3]) | pl.col("s").is_null(),
        ~pl.col("i").is_in([1, 3]) & pl.col("f").is_not_null(),
        (pl.col("c") > "x") & pl.col("s").str.contains("a"),
        (pl.col("c") == "y") & ~pl.col("ok"),
        pl.col("at") < NOON,
    ],
    ids=str,
)
def test_polars_results_match_parquet(source, directory, condition):
    actual = source.to_polars(lazy=True)
    expected = pl.scan_parquet(directory / "all.parquet", use_statistics=False)
    for query in (
        lambda frame: frame.filter(condition).select("n", pl.col("c").cast(str)),
        lambda frame: frame.head(40_000).filter(condition).select("n"),
        lambda frame: frame.filter(condition).head(3).select("n"),
        lambda frame: frame.filter(condition).select(pl.len()),
    ):
        assert query(actual).collect().equals(query(expected).collect())


def test_polars_pushes_columns_filters_and_limits_down(source):
    frame = source.to_polars(lazy=True)
    total_chunks = count_chunks_read(source, frame.collect)
    narrow = count_chunks_read(source, frame.select("x", "n").collect)
    assert narrow * 2 <= total_chunks
    assert (
        count_chunks_read(source, frame.filter(pl.col("n") < 9).select("x").collect) * 3 <= narrow
    )
    assert count_chunks_read(source, frame.head(9).collect) * 2 <= total_chunks


@pytest.mark.parametrize(
    "condition",
    [
        lambda d: d.x > 11000,
        lambda d: ~(d.x < 11000),
        lambda d: d.x.isna(),
        lambda d: d.f == 0.1,
        lambda d: (d.f != 0.0) & d.s.notnull(),
        lambda d: ~d.i.isin([1, 3]) | (d.c == "y"),
        lambda d: (d.c != "y") & (d["at"] < pd.Timestamp(NOON)),
        lambda d: (d.n > 100_000) & (d.n > d.n.mean() * 1.9),
    ],
)
def test_dask_results_match_parquet(source, directory, dd, condition):
    frames = source.to_dask(partition_rows=40_000), dd.read_parquet(directory / "all.parquet")
    actual, expected = (frame[condition(frame)].n.compute().tolist() for frame in frames)
    assert actual == expected != []


def test_dask_pushes_columns_and_filters_into_small_tasks(source, dd, monkeypatch):
    from h5table.connectors import dask_frame

    read, convert = [], dask_frame._to_pandas
    frame = source.to_dask(partition_rows=40_000)
    assert frame.npartitions > source.to_dask(where="n < 9", partition_rows=40_000).npartitions == 1
    assert len(pickle.dumps(frame.expr)) < 20_000
    monkeypatch.setattr(dask_frame, "_to_pandas", lambda rows: read.append(rows) or convert(rows))
    assert frame[frame.n.isin([5, 7]) & (frame.n < 9)].x.sum().compute() == pytest.approx(1.2)
    assert sum(map(len, read)) == 2
    assert read[0].column_names == ["n", "x"]
    assert (frame[frame.n < 9].n.sum() + frame.n.count()).compute() == 36 + ROWS
    assert len(source.to_dask(where="n < 0").compute()) == 0


def test_filter_pushdown_preserves_row_labels(path, dd):
    frame = h5table.write(path, {"n": [5, 6, 7]}).to_dask()
    aligned = frame.assign(big=frame[frame.n > 5].n)
    assert aligned.big.fillna(0).compute().to_dict() == {0: 0, 1: 6, 2: 7}


def test_dask_rejects_sources_that_workers_cannot_reopen(path, dd):
    table = h5table.write(path, {"n": np.arange(10)})
    table.delete([0, 5])
    frame = table.where("n < 8").to_dask()
    assert frame.n.compute().tolist() == [1, 2, 3, 4, 6, 7]
    table.append({"n": [3]})
    with pytest.raises(ChangedError):
        frame.compute()
    for view in (table.sort_by("n"), table.copy()):
        with pytest.raises(UnsupportedError):
            view.to_dask()


def test_a_dask_frame_is_written_as_one_file_for_each_partition(directory, data, tmp_path, dd):
    frame = h5table.open_many(directory / "part-*.h5").to_dask(
        columns=["n", "i", "c"], where="i > 2"
    )
    paths = h5table.write_dask(frame, tmp_path, codec="packed")
    written = h5table.open_many(tmp_path / "*.h5")
    expected = data.filter(ds.field("i") > 2).select(["n", "i", "c"])
    assert (written.files, written.to_arrow().to_pylist()) == (paths, expected.to_pylist())
    with pytest.raises(SchemaError, match="overwrite"):
        h5table.write_dask(frame, tmp_path)
    paths = h5table.write_dask(
        written.to_dask().repartition(npartitions=2), tmp_path, overwrite=True
    )
    assert sorted(map(str, tmp_path.iterdir())) == paths
    assert h5table.open_many(paths).nrows == len(expected)


def test_cluster_result_is_correct_after_worker_is_killed(directory, data, tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = tmp_path / "killed"

    def kill_worker_once(partition):
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return partition
        os.kill(os.getpid(), signal.SIGKILL)

    frame = h5table.open_many(directory / "part-*.h5").to_dask(columns=["n", "s"])
    images = np.arange(40_000.0).reshape(200, 200)
    array = h5table.write_array(tmp_path / "array.h5", "images", images, chunks=(20, 200))
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path,
        ) as cluster,
        distributed.Client(cluster),
    ):
        sums = (
            frame.map_partitions(kill_worker_once, meta=frame._meta).groupby("s").n.sum().compute()
        )
        assert array.to_dask(64_000).sum().compute() == images.sum()
    assert marker.exists()
    assert sums.to_dict() == data.to_pandas().groupby("s").n.sum().to_dict()


def test_a_query_that_stops_early_blocks_neither_writers_nor_the_exit(path):
    h5table.write(path, {"n": np.arange(3_000_000)}, codec="packed").close()
    script = """
import sys, duckdb, h5table, polars
table = h5table.open(sys.argv[1], mode="a", timeout=5)
table.to_polars(lazy=True).filter(polars.col("n") % 2 == 1).head(1).collect()
table.append({"n": [0]})
dataset = table.to_dataset()
print(duckdb.sql("from dataset limit 1").fetchall())
"""
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"[(0,)]\n", b"")


def test_table_set_matches_single_table(directory):
    single_table, table_set = (
        h5table.open(directory / "all.h5"),
        h5table.open_many(directory / "part-*.h5"),
    )
    for query in (
        lambda t: t.where("i = 2 and s = 'a'").select(["c", "n"]),
        lambda t: t.sort_by(["c", "x"], [True, False]).head(50).where("i > 0").select(["n"]),
        lambda t: t[29_990:30_010].select(["n", "s"]),
        lambda t: t.group_by("c", "ok").agg("count(*)", "sum(i)", "argmax(x)", "min(s)"),
    ):
        assert query(table_set).to_arrow().to_pylist() == query(single_table).to_arrow().to_pylist()
    assert (len(table_set), table_set.count("i = 2"), table_set["i"].sum()) == (
        ROWS,
        single_table.count("i = 2"),
        single_table["i"].sum(),
    )
    with pytest.raises(h5table.ReadOnlyError):
        table_set["i"] = 0
    with pytest.raises(UnsupportedError, match="set of files"):
        table_set.take([1]).to_arrow()


def test_whole_files_are_pruned_by_their_zone_maps(directory):
    table_set = h5table.open_many(directory / "part-*.h5")
    view = table_set.where(field("n").between(30_000, 30_005), columns=["x"])
    assert view.candidate_files() == [str(directory / "part-1.h5")]
    assert count_chunks_read(table_set, view.to_arrow) == 2


def test_files_may_differ_in_width_and_order_but_not_in_columns(tmp_path):
    tables = {
        "a": {"n": np.int8([1]), "v": pa.array(["p"]).dictionary_encode()},
        "b": {"v": ["q"], "n": [2.5]},
        "c": {"n": ["3"], "v": ["r"]},
        "d": {"n": [4]},
    }
    for name, columns in tables.items():
        h5table.write(tmp_path / f"{name}.h5", pa.table(columns)).close()
    both = h5table.open_many(tmp_path / "[ab].h5")
    assert both.to_arrow().to_pydict() == {"n": [1.0, 2.5], "v": ["p", "q"]}
    with pytest.raises(SchemaError, match=r"c\.h5.*column 'n' is Utf8"):
        h5table.open_many(tmp_path / "[ac].h5")
    with pytest.raises(SchemaError, match=r"d\.h5.*lacks the column 'v'"):
        h5table.open_many([tmp_path / "a.h5", tmp_path / "d.h5"])
    with pytest.raises(FileNotFoundError, match="no file matches"):
        h5table.open_many(tmp_path / "*.hdf")


def test_the_sql_command_joins_the_tables_of_a_file(path):
    h5table.write(path, {"zone": [1, 1, 2], "fare": [2.0, 4.0, 9.0]}, "trips").close()
    h5table.write(path, {"zone": [1, 2], "name": ["Bay, East", "Hill"]}, "lookup/zones").close()

    def run_sql(query):
        command = [sys.executable, "-m", "h5table", "sql", path, query]
        return subprocess.run(command, capture_output=True, text=True)

    result = run_sql(
        "select name, sum(fare) total from trips join zones using (zone) group by 1 order by 1"
    )
    assert (result.returncode, result.stdout) == (0, 'name,total\n"Bay, East",6.0\nHill,9.0\n')
    failed = run_sql("select fair from trips")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "fair" in failed.stderr
    assert "Traceback" not in failed.stderr
