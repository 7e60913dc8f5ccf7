"""Chunks round-trip between h5table's filters and those of h5py and hdf5plugin."""

import h5py
import hdf5plugin
import numpy as np
import pytest

import h5table

WRITABLE = {
    "deflate-1": {"compression": "gzip", "compression_opts": 1},
    "shuffle-deflate-1": {"compression": "gzip", "compression_opts": 1, "shuffle": True},
    "fletcher32": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf"},
    "lz4": hdf5plugin.LZ4(),
    "lz4-blocks": hdf5plugin.LZ4(nbytes=1000),
    "zstd": hdf5plugin.Zstd(),
    "bzip2": hdf5plugin.BZip2(),
    "blosc-level-0": hdf5plugin.Blosc(clevel=0),
    "blosc2-level-0": hdf5plugin.Blosc2(clevel=0),
    **{f"bitshuffle-{c}": hdf5plugin.Bitshuffle(cname=c) for c in ["none", "lz4", "zstd"]},
    **{
        f"blosc-{name}": hdf5plugin.Blosc(cname=name, shuffle=i % 3)
        for i, name in enumerate(["lz4", "blosclz", "lz4hc", "snappy", "zlib", "zstd"])
    },
    **{
        f"blosc2-{name}": hdf5plugin.Blosc2(cname=name, filters=i)
        for i, name in enumerate(["zlib", "blosclz", "zstd", "lz4"])
    },
}
READ_ONLY = {
    "szip": {"compression": "szip"},
    "szip-entropy": {"compression": "szip", "compression_opts": ("ec", 10)},
}

RANDOM = np.random.default_rng(0)
ROWS = 20_011
COLUMNS = {
    "rising": np.arange(ROWS) * 3,
    "small": RANDOM.integers(0, 9, ROWS, "i2"),
    "rare": (RANDOM.random(ROWS) < 0.02).astype("u1"),
    "zeros": np.zeros(ROWS, "f4"),
    "noise": RANDOM.random(ROWS),
    "prices": RANDOM.integers(0, 500, ROWS) / 100,
    "swapped": np.cumsum(RANDOM.integers(-2, 3, ROWS)).astype(">i4"),
}


def make_table(path, options):
    """A table whose columns h5py wrote with these filters."""
    with h5py.File(path, "w") as file:
        specs = [h5table.ColumnSpec(name=name, dtype=c.dtype) for name, c in COLUMNS.items()]
        group = file.create_group("table")
        h5table.Table.create(group, specs).append(COLUMNS)
        for name, values in COLUMNS.items():
            fill = group[name].fillvalue
            del group[name]
            group.create_dataset(
                name, data=values, chunks=(9001,), maxshape=(None,), fillvalue=fill, **options
            )


@pytest.mark.parametrize("name", WRITABLE | READ_ONLY)
def test_reads_chunks_written_by_h5py(path, name):
    make_table(path, (WRITABLE | READ_ONLY)[name])
    with h5table.open(path) as table:
        for column, values in table.read().items():
            np.testing.assert_array_equal(values, COLUMNS[column], column)


@pytest.mark.parametrize("name", WRITABLE)
def test_h5py_reads_appended_chunks(path, name):
    make_table(path, WRITABLE[name])
    with h5table.open(path, mode="a") as table:
        table.append(COLUMNS)
    with h5py.File(path) as file:
        for column, values in COLUMNS.items():
            np.testing.assert_array_equal(file["table"][column][: 2 * ROWS], np.tile(values, 2))


@pytest.mark.parametrize("chunks", [(33, 70, 41), (10, 64, 7)])
def test_reads_blosc2_arrays_with_padded_blocks(path, chunks):
    values = RANDOM.integers(0, 1000, (33, 70, 41))
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, chunks=chunks, **hdf5plugin.Blosc2())
    np.testing.assert_array_equal(h5table.array(path, "x").to_numpy(), values)


def test_reads_scale_offset_and_n_bit(path):
    values = COLUMNS["small"] - 4
    with h5py.File(path, "w", libver="v110") as file:
        file.create_dataset("scaled", data=values, scaleoffset=0, compression="gzip")
        options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options.set_chunk((1000,))
        options.set_filter(h5py.h5z.FILTER_NBIT)
        narrow = h5py.h5t.STD_I16LE.copy()
        narrow.set_precision(5)
        space = h5py.h5s.create_simple(values.shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"narrow", narrow, space, options))[:] = values
    for name in ["scaled", "narrow"]:
        np.testing.assert_array_equal(h5table.array(path, name).to_numpy(), values)


def test_reads_lzo_from_pytables(shared_data):
    with h5table.open(shared_data / "hdf5/pytables/Tables_lzo2_shuffle.h5", "/tuple0") as table:
        columns = table.read()
    np.testing.assert_array_equal(columns["var2"], np.arange(100))
    np.testing.assert_array_equal(columns["var3"], 100 - np.arange(100))


def test_error_names_unknown_filter(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=COLUMNS["noise"], **hdf5plugin.Zfp(reversible=True))
    with pytest.raises(h5table.FilterError, match=r"32013 \(.*ZFP"):
        h5table.array(path, "x").to_numpy()
