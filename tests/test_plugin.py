"""Other programs read and write packed datasets through the plugin."""

import os
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

import h5table
import h5table.plugin

PRICES = np.arange(40_000) / 100


@pytest.fixture
def packed(path):
    h5table.write(path, {"price": PRICES, "shop": ["north", "south"] * 20_000}, codec="packed")
    return path


def test_h5py_reads_packed_after_register(packed):
    script = """
import sys, h5py, pytest, h5table.plugin
with h5py.File(sys.argv[1]) as file:
    pytest.raises(OSError, lambda: file["table/price"][:5])
    h5table.plugin.register()
    print(file["table/price"][12_345])
"""
    assert subprocess.check_output([sys.executable, "-c", script, packed], text=True) == "123.45\n"


def test_h5dump_finds_the_plugin_through_the_environment(packed):
    if not shutil.which("h5dump") and not os.environ.get("CI"):
        pytest.skip("h5dump is not installed")
    directory = subprocess.check_output([sys.executable, "-m", "h5table.plugin"], text=True).strip()
    command = ["h5dump", "-d", "/table/price", "-s", "12345", "-c", "2", packed]
    dump = subprocess.check_output(
        command, env=os.environ | {"HDF5_PLUGIN_PATH": directory}, text=True
    )
    assert "123.45, 123.46" in dump


@pytest.mark.parametrize("dtype", ["i1", "u8", "f2", "f4", "f8", ">i4", "?", "S7", "c16", "i2,f8"])
def test_h5py_writes_packed_datasets_of_any_type(path, dtype):
    values = (np.arange(3000) % 100).reshape(60, 50).astype(dtype)
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, chunks=(32, 50), **h5table.plugin.options(dtype))
    with h5py.File(path) as file:
        assert file["x"].id.get_storage_size() < values.nbytes
        np.testing.assert_array_equal(file["x"], values)


def test_query_finds_element_changed_by_h5py(packed):
    h5table.plugin.register()
    with h5py.File(packed, "a") as file:
        file["table/price"][7] = 1e6
    with h5table.open(packed) as table:
        assert list(table.where("price > 1000").row_positions) == [7]


def test_h5py_reports_a_damaged_chunk(packed):
    h5table.plugin.register()
    with h5py.File(packed, "a") as file:
        dataset = file["table/price"].id
        _, stored = dataset.read_direct_chunk((0,))
        dataset.write_direct_chunk((0,), stored[:20] + bytes([stored[20] ^ 1]) + stored[21:])
    with h5py.File(packed) as file, pytest.raises(OSError):
        file["table/price"][0]


def test_h5col_appends_to_a_packed_table(packed):
    h5col = pytest.importorskip("h5col")
    h5table.plugin.register()
    with h5py.File(packed, "a") as file:
        table = h5col.Table.open(file["table"])
        table.append({"price": [1e6], "shop": ["north"]})
        table.validate(deep=True)
    with h5table.open(packed) as table:
        np.testing.assert_array_equal(table.read()["price"], [*PRICES, 1e6])


@pytest.mark.parametrize("params", [(), (1, 8)], ids=["no element type", "integers"])
def test_filter_with_mismatched_element_type_returns_same_results(packed, params):
    h5table.plugin.register()
    with h5py.File(packed, "a") as file:
        old = file["table/price"]
        options = {"chunks": old.chunks, "maxshape": (None,), "fillvalue": old.fillvalue}
        options |= {"compression": h5table.plugin.FILTER_ID, "compression_opts": params}
        file.create_dataset("price", data=-PRICES, **options)
        del file["table/price"]
        file.move("price", "table/price")
    with h5table.open(packed) as table:
        assert table.count("price > -1") == 100
