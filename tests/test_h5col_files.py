"""H5Col files that other programs wrote match their recorded results, however they are opened."""

import contextlib
import io
import json
import shutil

import h5py
import pytest

import h5table

FILES = [
    "reference-filters",
    "reference-indexed",
    "reference-lists",
    "reference-scalars",
    "reference-stale",
    "reference-truncated",
    "spec-bloom",
    "spec-lenient",
]
OPEN_METHODS = ["path", "no-indexes", "h5py", "h5py-core", "h5py-bytes"]


@contextlib.contextmanager
def open_table(path, open_method):
    if not open_method.startswith("h5py"):
        yield h5table.open(path, use_indexes=open_method == "path")
        return
    source = io.BytesIO(path.read_bytes()) if open_method == "h5py-bytes" else path
    with h5py.File(source, "r", driver="core" if open_method == "h5py-core" else None) as file:
        yield h5table.Table.open(file["t"])


@pytest.fixture(params=FILES)
def case(request, shared_data):
    path = shared_data / "h5col" / f"{request.param}.h5"
    return path, json.loads(path.with_suffix(".json").read_text())


@pytest.mark.parametrize("open_method", OPEN_METHODS)
def test_values_and_query_results(case, open_method):
    path, expected = case
    with open_table(path, open_method) as table:
        assert sorted(table.column_names) == sorted(expected["columns"])
        arrow = table.to_arrow()
        for name, values in expected["columns"].items():
            assert arrow[name].to_pylist() == values, name
            assert table[name].to_list() == values, name
        for query in expected["queries"]:
            where = [[tuple(test) for test in term] for term in query["where"]]
            assert table.select(where).row_positions.tolist() == query["rows"], where
            assert table.count(where) == len(query["rows"]), where


@pytest.mark.parametrize("open_method", ["path", "h5py"])
def test_files_are_valid(case, open_method):
    with open_table(case[0], open_method) as table:
        assert table.validate(deep=True) is None


@pytest.mark.parametrize("open_method", ["path", "h5py"])
def test_h5col_validates_its_tables_after_append(case, open_method, path):
    h5col = pytest.importorskip("h5col")
    source, expected = case
    if source.name.startswith("spec"):
        pytest.skip("h5col did not write this file")
    shutil.copyfile(source, path)
    with contextlib.ExitStack() as stack:
        target = path if open_method == "path" else stack.enter_context(h5py.File(path, "a"))
        table = h5table.open(target, mode="a")
        table.append(table.head(40), maintain_indexes=True)
    with h5py.File(path) as file:
        reference = h5col.Table.open(file["t"])
        reference.validate(deep=True)
        arrow = reference.to_arrow()
    for name, values in expected["columns"].items():
        assert arrow[name].to_pylist() == values + values[:40], name
