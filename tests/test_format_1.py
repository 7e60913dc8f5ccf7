"""Files of table format 1, packed codec 1 and the first commit journal open in every release."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import h5table
from h5table import field

FIXTURES = Path(__file__).parent / "fixtures" / "format-1"
NAMES = ["constraints", "interrupted", "packed", "portable"]


def copy_fixture(name, path):
    """Copies the HDF5 file to `path`, and returns its expected rows."""
    shutil.copyfile(FIXTURES / f"{name}.h5", path)
    return pa.ipc.open_file(FIXTURES / f"{name}.arrow").read_all()


def assert_rows_equal(table, expected):
    actual = table.to_arrow()
    assert actual.schema.types == expected.schema.types
    # The text form makes NaN equal to NaN.
    assert repr(actual.to_pydict()) == repr(expected.to_pydict())


@pytest.mark.parametrize("name", NAMES)
def test_fixture_supports_read_append_and_compact(name, path):
    expected = copy_fixture(name, path)
    table = h5table.open(path, "table", mode="a")
    assert_rows_equal(table, expected)
    table.validate(deep=True)

    computed = [name for name, info in table.info()["columns"].items() if info["expression"]]
    table.append(expected.slice(0, 2).drop_columns(computed))
    expected = pa.concat_tables([expected, expected.slice(0, 2)])
    assert_rows_equal(h5table.open(path, "table"), expected)
    table.compact()
    assert_rows_equal(h5table.open(path, "table"), expected)
    table.validate(deep=True)


@pytest.mark.parametrize("name", ["packed", "portable"])
def test_the_indexes_and_the_array_of_a_fixture_are_usable(name, path):
    expected = copy_fixture(name, path)
    table = h5table.open(path, "table")
    assert table.search_indexes
    for index in table.search_indexes.values():
        assert index.is_valid
    for column in ("id", "byte", "price", "category", "repeated", "key", "next"):
        value = expected[column].drop_null()[7].as_py()
        assert table.count(field(column) == value) == len(
            expected.filter(pc.field(column) == value)
        )
    cube = h5table.array(path, "/cube").to_numpy()
    np.testing.assert_array_equal(cube, np.arange(24_000).reshape(40, 20, 30))


def test_an_interrupted_commit_is_recovered_for_other_programs(path):
    expected = copy_fixture("interrupted", path)
    with pytest.raises(OSError, match="superblock"):
        h5py.File(path)
    assert_rows_equal(h5table.open(path), expected)
    with h5py.File(path) as file:
        assert file["table"].attrs["NROWS"] == len(expected)
