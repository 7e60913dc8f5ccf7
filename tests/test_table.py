"""Reading tables from Python: views, columns, aggregates and results."""

import concurrent.futures
import os
import pickle
import signal
import subprocess
import sys
import threading

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import h5table
from h5table import field

DATA = {
    "id": [0, 1, 2, 3, 4, 5],
    "zone": ["b", "a", None, "b", "a", "b"],
    "fare": [5.0, 20.0, 7.5, None, 20.0, 1.0],
    "paid": [True, True, False, None, True, False],
    "stops": [[1], [], None, [2, 3], [4], []],
}


@pytest.fixture
def table(path):
    h5table.write(path, DATA, sync=False)
    return h5table.open(path)


def read_ids(view):
    return view["id"].to_list()


def test_table_metadata(table, path):
    assert (table.nrows, len(table), table.path) == (6, 6, "/table")
    assert list(table) == table.column_names == table.schema.names == list(DATA)
    assert "fare" in table
    assert h5table.tables(path) == ["/table"]
    assert table["stops"].is_list
    assert table[3] == {name: values[3] for name, values in DATA.items()}
    assert repr(table) == "<h5table.Table '/table' nrows=6>"
    assert str(table).splitlines()[1].split() == list(DATA)
    assert table.info()["nrows"] == 6


def test_html_preview_escapes_text():
    html = h5table.memory({"<b>": ["<script>"]})._repr_html_()
    assert "<th>&lt;b&gt;</th>" in html
    assert "<td>&lt;script&gt;</td>" in html


@pytest.mark.parametrize(
    "where",
    [
        (field("fare") > 6) & (field("zone") == "a"),
        "fare > 6 and zone = 'a'",
        [("fare", ">", 6), ("zone", "==", "a")],
        ("zone", "==", "a"),
        np.array([0, 1, 0, 0, 1, 0], bool),
        pl.Series([False, True, False, False, True, False]),
    ],
    ids=lambda where: type(where).__name__,
)
def test_each_form_of_predicate_selects_the_same_rows(table, where):
    assert table.count(where) == table.where(where).count == len(table.select(where)) == 2
    assert table.where(where).row_positions.tolist() == [1, 4]
    assert table.read("id", where=where)["id"].tolist() == [1, 4]


def test_views_chain(table):
    assert table.select(["zone", "id"]).column_names == table.select("zone", "id").column_names
    assert table[["id"]].column_names == table.select("id").column_names == ["id"]
    assert read_ids(table[table["fare"] * 2 > 12].where("id > 1")) == [2, 4]
    assert read_ids(table.take([5, -6, 5])) == [5, 0, 5]
    assert read_ids(table[1:5][::-2]) == [4, 2]
    assert read_ids(table.sort_by("fare", ascending=False)) == [1, 4, 2, 0, 5, 3]
    assert read_ids(table.sort_by(["zone", "id"], [True, False]).head(4).tail(3)) == [1, 5, 3]
    assert read_ids(table.dropna(["zone", "fare"])) == [0, 1, 4, 5]
    assert len(set(read_ids(table.sample(4, seed=1)))) == 4
    assert table.sort_by("fare").where("id > 3").row_positions.tolist() == [5, 4]


def test_aggregates_skip_missing_rows(table):
    fare, present = table["fare"], [5.0, 20.0, 7.5, 20.0, 1.0]
    assert (fare.sum(), fare.min(), fare.max(), fare.count(), fare.null_count()) == (
        53.5,
        1,
        20,
        5,
        1,
    )
    assert (fare.argmin(), fare.argmax(), fare.nunique()) == (5, 1, 4)
    assert fare.mean() == pytest.approx(np.mean(present))
    assert fare.std() == pytest.approx(np.std(present))
    assert fare.var(ddof=1) == pytest.approx(np.var(present, ddof=1))
    assert fare.sum(where="zone = 'b'") == table.where("zone = 'b'")["fare"].sum() == 6
    assert (table["paid"].any(), table["paid"].all(), table["paid"].sum()) == (True, False, 3)
    assert table["zone"].unique().tolist() == ["a", "b"]
    assert list(table["zone"].value_counts().items()) == [("b", 3), ("a", 2)]
    assert fare.fillna(0).tolist() == [5, 20, 7.5, 0, 20, 1]
    empty = table.head(0)["fare"]
    assert (empty.sum(), empty.mean(), empty.max()) == (0, None, None)
    assert h5table.memory({"n": np.array([100, 100], "i1")})["n"].sum() == 200


def test_group_by_accepts_every_aggregate_form(table):
    groups = table.group_by("zone")
    expected = {"zone": ["a", "b", None], "fare_mean": [20, 3, 7.5], "fare_max": [20, 5, 7.5]}
    assert groups.agg({"fare": ["mean", "max"]}).to_arrow().to_pydict() == expected
    assert groups.agg("mean(fare)", "max(fare)").to_polars().to_dict(as_series=False) == expected
    assert groups.agg(top=("fare", "max")).to_pandas()["top"].tolist() == [20, 5, 7.5]
    assert groups.size()["size"].tolist() == [2, 3, 1]
    assert table.group_by(late=field("id") > 3).sum("id").read()["id_sum"].tolist() == [6, 9]
    assert table.agg(n="count(fare)")["n"].tolist() == [5]
    assert len(table.select("id", "fare").describe()) > 0


def test_other_libraries_read_tables_views_and_columns(table, tmp_path):
    view = table.where("id >= 4").select("id", "zone")
    assert pa.table(table).to_pydict() == DATA
    assert pl.DataFrame(view).rows() == view.to_polars().rows() == [(4, "a"), (5, "b")]
    assert duckdb.sql("select sum(id) from view").fetchall() == [(9,)]
    assert pa.array(table["zone"]).to_pylist() == DATA["zone"]
    assert [len(batch) for batch in table.iter_batches("id", batch_size=4)] == [4, 2]
    view.export(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id,zone\n4,a\n5,b\n"


def test_explain_reports_used_and_stale_indexes():
    table = h5table.memory({"key": np.random.default_rng(0).permutation(300_000)})
    index = table.build_index("key", "FULL")
    assert isinstance(index, h5table.SortedRowsIndex)
    plan = table.where(field("key") == 7).explain()
    assert (plan.matched, plan.nrows, plan.terms[0].leaves[0].method) == (1, 300_000, "sorted_rows")
    assert table.where("key = 7").use_indexes(False).explain().chunks_read > 0
    table.append({"key": [7]})
    plan = table.explain("key = 7")
    assert plan.matched == 2
    assert index.name in plan.terms[0].leaves[0].note
    assert table.refresh_indexes() == 1
    bloom = table.build_index("key", "BUCKET")
    assert bloom.n_chunks - 1 in bloom.prune("==", 7)
    table.drop_index(index)
    assert index.name not in table.search_indexes


def test_errors_are_also_built_in_exceptions(table, path, tmp_path):
    (tmp_path / "text.h5").write_text("not HDF5")
    cases = [
        (FileNotFoundError, "absent.h5", lambda: h5table.open(tmp_path / "absent.h5")),
        (OSError, "text.h5", lambda: h5table.open(tmp_path / "text.h5")),
        (KeyError, "fair", lambda: table["fair"]),
        (KeyError, "fair", lambda: table.count("fair > 1")),
        (KeyError, "fare", lambda: table.select("id")["fare"]),
        (KeyError, "other", lambda: h5table.open(path, "other")),
        (ValueError, "fare >", lambda: table.count("fare >")),
        (IndexError, "6", lambda: table.take([6]).to_arrow()),
        (PermissionError, "read", lambda: table.append({"id": [6]})),
        (ValueError, "mode", lambda: h5table.open(path, mode="w")),
        (Exception, "overwrite", lambda: h5table.write(path, DATA)),
    ]
    for kind, message, call in cases:
        with pytest.raises(kind, match=message):
            call()
    with table:
        assert table.nrows == 6
    with pytest.raises(ValueError, match="closed"):
        table.to_arrow()


def test_a_table_pickles_by_its_path(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    h5table.write(path.name, DATA, table="runs/one")
    table = h5table.open(path.name)
    monkeypatch.chdir("/")
    assert pickle.loads(pickle.dumps(table["id"])).sum() == table["id"].sum() == 15
    with pytest.raises(TypeError, match="path"):
        pickle.dumps(h5table.memory(DATA))
    error = pickle.loads(pickle.dumps(h5table.OversizedStringError("abc", 2, 3, index=1)))
    assert (error.value, error.index) == ("abc", 1)


def test_threads_share_a_table(table):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        actual = pool.map(lambda row: read_ids(table.take([row % 6])), range(60))
        assert list(actual) == [[row % 6] for row in range(60)]


def test_sigint_interrupts_long_call_without_partial_write(table, path):
    batch = pa.record_batch({"id": np.arange(100_000)})
    infinite_batches = pa.Table.from_batches([batch] * 100_000)
    writer = h5table.open(path, mode="a")
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        writer.append(infinite_batches)
    assert table.to_arrow().to_pydict() == DATA


def test_the_package_runs_the_command(table, path):
    command = [sys.executable, "-m", "h5table", "query", path, "--count", "--where"]
    assert subprocess.run([*command, "id > 3"], capture_output=True).stdout == b"2\n"
    failed = subprocess.run([*command, "nope > 3"], capture_output=True)
    assert (failed.returncode != 0, b"nope" in failed.stderr) == (True, True)


def test_keyboard_interrupt_in_batch_generator_propagates(table, path):
    def generate_batches():
        yield pa.record_batch({"id": [6]})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        h5table.open(path, mode="a").append(generate_batches())
    assert table.nrows == 6
