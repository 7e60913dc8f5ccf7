"""Array views, against h5py and NumPy."""

import os
import pickle
import shutil
import subprocess
import sys
import warnings

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import pyarrow as pa
import pytest

import h5table

OPS = ["max", "min", "mean", "sum", "std", "count", "argmax", "argmin"]


def write_and_open_array(path, data, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("a", data=data, **options)
    return h5table.array(path, "a")


def compute_expected_reduction(data, indexes, op, axes):
    """The expected result of `reduce` for ``data`` at ``indexes``, in float64."""
    values = data[np.ix_(*indexes)].astype(float)
    values[~np.isfinite(values)] = np.nan
    retained = [axis for axis in range(data.ndim) if axis not in axes]
    shape = [values.shape[axis] for axis in retained]
    samples = int(np.prod([values.shape[axis] for axis in axes]))
    values = values.transpose(*axes, *retained).reshape(samples, *shape)
    count = np.isfinite(values).sum(0)
    if op == "count":
        return count
    if op == "sum":
        return np.nansum(values, 0)
    if samples == 0:
        return np.full(shape, -1 if op.startswith("arg") else np.nan)
    if op.startswith("arg"):
        grid = np.meshgrid(*(indexes[axis] for axis in axes), indexing="ij")
        positions = np.ravel_multi_index(grid, [data.shape[axis] for axis in axes]).ravel()
        nan_substitute = -np.inf if op == "argmax" else np.inf
        return np.where(
            count, positions[getattr(np, op)(np.nan_to_num(values, nan=nan_substitute), 0)], -1
        )
    with warnings.catch_warnings(action="ignore"):
        return getattr(np, f"nan{op}")(values, 0)


def generate_subscript(rng, length):
    kind = rng.integers(5)
    if kind == 0:
        return int(rng.integers(-length, length))
    if kind == 1:
        return sorted(rng.integers(0, length, rng.integers(1, 6)).tolist())
    if kind == 2:
        return slice(None)
    start, stop = sorted(rng.integers(-2, length + 3, 2).tolist())
    return slice(start, stop + 1, int(rng.integers(1, 5)))


@pytest.mark.parametrize("seed", range(150))
def test_views_agree_with_numpy_over_shapes_chunks_and_selections(path, seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(1, 5))
    shape = rng.integers(1, [300, 40, 14, 8][rank - 1], rank)
    dtype = np.dtype(
        rng.choice(["<f4", ">f4", "<f8", ">f8", "<f2", "i1", ">i2", "<u4", "<i8", "?"])
    )
    data = rng.integers(0, 9, shape).astype(dtype)
    if dtype.kind == "f":
        with_nans = rng.random(shape) < rng.choice([0, 0.2, 0.9])
        data[with_nans] = rng.choice([np.nan, np.inf, -np.inf], with_nans.sum())
    chunks = tuple(rng.integers(1, shape + 1).tolist())
    layout = seed % 5
    if layout == 0:
        view = h5table.write_array(path, "a", data, codec="packed", chunks=chunks)
    elif layout == 1:
        view = write_and_open_array(path, data)
    else:
        view = write_and_open_array(
            path, data, chunks=chunks, compression=[None, "gzip", "lzf"][layout - 2]
        )

    indexes = [np.arange(length) for length in shape]
    for _ in range(rng.integers(3)):
        if all(map(len, indexes)):
            keys = [generate_subscript(rng, len(index)) for index in indexes]
            view = view[tuple(keys)]
            indexes = [np.atleast_1d(index[key]) for index, key in zip(indexes, keys, strict=True)]
    expected = data[np.ix_(*indexes)]
    assert (view.shape, view.dtype) == (expected.shape, dtype.newbyteorder("="))
    np.testing.assert_array_equal(view.to_numpy(), expected)
    batches = list(view.iter_batches(int(rng.integers(1, 7))))
    np.testing.assert_array_equal(np.concatenate(batches or [expected]), expected)

    subset = sorted(rng.choice(rank, rng.integers(1, rank + 1), replace=False).tolist())
    for axes in [[0], [rank - 1], subset]:
        combined = view.reduce(OPS, axes, dtype=float)
        for op in OPS:
            requested = compute_expected_reduction(data, indexes, op, axes)
            np.testing.assert_allclose(combined[op], requested, atol=1e-12, err_msg=f"{op} {axes}")
        individual = OPS[seed % len(OPS)]
        np.testing.assert_array_equal(
            view.reduce(individual, axes, dtype=float), combined[individual]
        )


def list_numeric_datasets(file):
    matches = []

    def visit(name, item):
        try:
            if isinstance(item, h5py.Dataset) and item.dtype.kind in "biufc":
                matches.append((name, item[()]))
        except (TypeError, ValueError, OSError):
            pass  # h5py cannot read it, so there is nothing to compare with.

    file.visititems(visit)
    return matches


def test_views_agree_with_h5py_on_files_from_other_programs(shared_data):
    compared, invalid_keys = 0, set()
    for path in sorted((shared_data / "hdf5").glob("*/*")):
        if not h5py.is_hdf5(path):
            continue
        with h5py.File(path) as file:
            datasets = list_numeric_datasets(file)
        for name, expected in datasets:
            try:
                matches = h5table.array(path, name).to_numpy()
            except (h5table.FilterError, h5table.UnsupportedError):
                invalid_keys.add(path.name)
                continue
            if isinstance(expected, h5py.Empty):
                expected = np.empty(0, expected.dtype)
            assert matches.dtype == expected.dtype.newbyteorder("="), (path, name)
            np.testing.assert_array_equal(matches, expected, f"{path} {name}")
            compared += 1
    assert compared > 1300
    assert invalid_keys <= {"zfp_054.h5"}


def test_reduction_result_dtypes(path):
    floats = write_and_open_array(path, np.array([[1, np.nan], [3, np.inf]], "f4"))
    assert [floats.reduce(op).dtype for op in OPS] == ["f4"] * 5 + ["i8"] * 3
    assert floats.reduce("argmax").values.tolist() == [1, -1]
    assert float(floats.reduce("std", None, ddof=1)) == pytest.approx(2**0.5)
    with pytest.raises(ValueError, match="floating point, not int32"):
        floats.reduce("max", dtype="i4")
    with pytest.raises(ValueError, match="choose from max, min"):
        floats.reduce("median")
    with pytest.raises(IndexError, match="no axis 2"):
        floats.reduce("max", 2)

    integers = write_and_open_array(path, np.array([2**62, 2**62 + 1, 0]))
    assert integers.reduce("max").dtype == "f8"
    assert int(integers.reduce("argmax")) == 1
    with pytest.raises(OverflowError, match="too large for float32"):
        write_and_open_array(path, np.full(4, 3e38, "f4")).reduce("sum")


def test_std_is_stable_with_large_mean(path):
    data = 1e9 + np.random.default_rng(0).normal(size=(500, 9))
    view = write_and_open_array(path, data, chunks=(7, 4))
    for axis in (0, 1, None):
        np.testing.assert_allclose(view.reduce("std", axis), data.std(axis), rtol=1e-6)


def test_sums_do_not_depend_on_the_number_of_threads(path):
    write_and_open_array(path, np.random.default_rng(0).normal(size=(300, 5)), chunks=(1, 5))
    code = (
        "import h5table, sys; print(h5table.array(sys.argv[1], 'a').reduce('sum').values.tolist())"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code, path], env={**os.environ, "RAYON_NUM_THREADS": threads}
        )
        for threads in "15"
    }
    assert len(outputs) == 1


def test_invalid_subscripts_are_rejected(path):
    view = write_and_open_array(path, np.zeros((4, 3)))
    cases = [
        (4, IndexError),
        ((0, 0, 0), IndexError),
        (slice(None, None, -1), ValueError),
        ([2, 1], ValueError),
        (np.array([True, False, True, True]), TypeError),
        ([False, True], TypeError),
        (1.5, TypeError),
    ]
    for key, error in cases:
        with pytest.raises(error):
            view[key]
    assert view[..., 1].shape == (4, 1)
    assert view[1:].select(dim_0=0).coords["dim_0"].tolist() == [0]


def test_non_array_error_names_the_object(path):
    with h5py.File(path, "w") as file:
        file["text"] = ["a"]
        file.create_dataset("huge", (2**30, 2**25), "f8", chunks=(1, 1024), fillvalue=7)
    with pytest.raises(ValueError, match="/text: an array holds numbers"):
        h5table.array(path, "text")
    with pytest.raises(KeyError, match="absent"):
        h5table.array(path, "absent")
    huge = h5table.array(path, "huge")
    with pytest.raises(ValueError, match="does not fit in memory"):
        huge.to_numpy()
    assert huge[-1, -2:].to_numpy().tolist() == [[7, 7]]
    assert int(huge[-1].select(dim_1=slice(5, 9)).reduce("argmax", None)) == (2**30 - 1) * 2**25 + 5


def test_batch_size_follows_byte_limit(path):
    view = write_and_open_array(path, np.zeros((10, 100), "f4"), chunks=(3, 100))
    assert [len(batch) for batch in view.iter_batches(max_chunk_bytes=1700)] == [4, 4, 2]
    assert [len(batch) for batch in view[:2].iter_batches(max_chunk_bytes=1)] == [1, 1]
    assert [batch.coords["dim_0"][0] for batch in view[1::2].iter_batches(2)] == [1, 5, 9]
    with pytest.raises(ValueError, match="positive"):
        view.iter_batches(0)


def replace_file(path):
    shutil.copy2(path, path.with_suffix(".new"))
    os.replace(path.with_suffix(".new"), path)


def edit_file(path):
    with h5py.File(path, "r+") as file:
        file["a"][-1] = 9


@pytest.mark.parametrize("change", [replace_file, edit_file, os.remove])
@pytest.mark.parametrize("shape", [(6, 2), (3, 2**21 + 1)])
def test_source_change_raises_during_iteration(path, change, shape):
    write_and_open_array(path, np.zeros(shape, "f4"))
    os.utime(path, (1, 1))
    view = h5table.array(path, "a")
    batches, stream = view.iter_batches(1), pa.RecordBatchReader.from_stream(view)
    next(batches)
    change(path)
    for operation in (lambda: next(batches), view.to_numpy, lambda: view.reduce("max")):
        with pytest.raises((h5table.ChangedError, FileNotFoundError), match=path.name):
            operation()
    with pytest.raises((pa.ArrowException, OSError), match=path.name):
        stream.read_all()


def test_view_has_no_open_handle_and_survives_pickle_and_chdir(path, monkeypatch):
    data = np.arange(24).reshape(6, 4)
    write_and_open_array(path, data)
    monkeypatch.chdir(path.parent)
    view = h5table.array(path.name, "/a")[1::2, 2]
    view.to_numpy()
    monkeypatch.chdir("/")
    if sys.platform == "linux":
        open_files = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
        assert str(path) not in open_files
    view, total = pickle.loads(pickle.dumps((view, view.reduce("sum"))))
    np.testing.assert_array_equal(view, data[1::2, 2:3])
    assert (total.name, total[0]) == ("sum_a", 42)


def test_conversions_preserve_source_indexes(path):
    data = np.arange(24, dtype="i2").reshape(2, 3, 4)
    view = write_and_open_array(path, data)[1, :, 1::2]
    table = view.to_arrow()
    assert table.to_pydict() == {
        "dim_0": [1] * 6,
        "dim_1": [0, 0, 1, 1, 2, 2],
        "dim_2": [1, 3] * 3,
        "a": data[1, :, 1::2].ravel().tolist(),
    }
    assert table.schema.metadata[b"dataset"] == b"/a"
    assert pa.table(view).equals(table, check_metadata=True)
    assert pa.table(view[0:0]).schema == table.schema
    assert view.to_pandas()[1, 2, 3] == view.to_xarray().sel(dim_0=1, dim_1=2, dim_2=3) == 23
    assert view.reduce("max").to_pandas().loc[2, 3] == 23
    assert view.reduce(["max", "count"], [0, 1]).to_arrow().to_pydict() == {
        "dim_2": [1, 3],
        "max_a": [21, 23],
        "count_a": [3, 3],
    }
    assert (view.reduce("max", None) + 1) == 24
    with pytest.raises(TypeError):
        view.reduce("mean").to_numpy(int)


@pytest.mark.parametrize("codec", ["portable", "packed"])
def test_written_arrays_round_trip_bit_exact(path, codec):
    rng = np.random.default_rng(1)
    arrays = {
        "bits": rng.integers(0, 2**32, (300, 700), "u4").view("f4"),
        "deep/cube": rng.integers(0, 99, (40, 50, 60), "i2").T,
        "complex": rng.normal(size=9) + 1j,
        "scalar": np.array(2.5),
        "empty": np.zeros((0, 3), "u1"),
    }
    for name, data in arrays.items():
        view = h5table.write_array(path, name, data, codec=codec)
        assert (view.shape, view.to_numpy().tobytes()) == (data.shape, data.tobytes())
    if codec == "portable":
        with h5py.File(path) as file:
            assert all(file[name][()].tobytes() == data.tobytes() for name, data in arrays.items())
    with pytest.raises(ValueError, match="exists"):
        h5table.write_array(path, "scalar", [1])
    with pytest.raises(ValueError, match="other than a dataset"):
        h5table.write_array(path, "deep", [1], overwrite=True)
    assert h5table.write_array(path, "scalar", [1], overwrite=True).shape == (1,)


def test_optimized_copy_matches_and_tracks_source(path, tmp_path):
    data = np.random.default_rng(2).normal(size=(90, 6000)).astype("f4")
    view = write_and_open_array(path, data, chunks=(1, 6000), compression="gzip")[10:, ::3]
    before, cache = path.read_bytes(), tmp_path / "cache.h5"
    optimized = view.optimize(cache)
    assert optimized.chunks[0] > 1 and optimized.chunks[1] < 6000
    np.testing.assert_array_equal(optimized, view)
    np.testing.assert_array_equal(optimized.reduce("argmax"), view.reduce("argmax"))
    with h5py.File(cache) as file:
        assert file["a"].attrs["source_fingerprint"].decode() == view.metadata["source_fingerprint"]
    written = cache.stat().st_mtime_ns
    view.optimize(cache)
    assert cache.stat().st_mtime_ns == written

    other = shutil.copy(path, tmp_path / "other.h5")
    for destination in (path, other):
        with pytest.raises(ValueError, match=r"never written to|will not change it"):
            view.optimize(destination)
    assert path.read_bytes() == other.read_bytes() == before

    edit_file(path)
    with pytest.raises(h5table.ChangedError):
        optimized.to_numpy()
    assert h5table.array(path, "a").optimize(cache)[-1, 0].to_numpy() == 9


def test_dask_blocks_end_on_chunk_boundaries(path):
    pytest.importorskip("dask")
    data = np.arange(600.0).reshape(30, 20)
    view = write_and_open_array(path, data, chunks=(4, 10))[2:]
    lazy = view.to_dask(partition_bytes=8 * 20 * 8)
    assert lazy.chunks == ((6, 8, 8, 6), (20,))
    assert len(pickle.dumps(lazy)) < data.nbytes
    np.testing.assert_array_equal(lazy.sum(0).compute(), data[2:].sum(0))
    np.testing.assert_array_equal(lazy[::-3, 4].compute(), data[2:][::-3, 4])
    np.testing.assert_array_equal(lazy[None, 5, [3, 1]].compute(), data[2:][None, 5, [3, 1]])


@pytest.mark.parametrize("dtype", ["f4", "u8"])
def test_argmin_and_argmax_return_first_tie_in_wide_rows(path, dtype):
    data = np.random.default_rng(3).integers(0, 3, (6, 40, 300)).astype(dtype)
    data[..., 128:256] = 0
    view = write_and_open_array(path, data, chunks=(3, 2, 300))
    for op in ("argmax", "argmin"):
        np.testing.assert_array_equal(view.reduce(op), getattr(data, op)(0))
        np.testing.assert_array_equal(
            view.reduce(op, [0, 1]), getattr(data.reshape(240, -1), op)(0)
        )


def test_duckdb_and_polars_read_a_view(path):
    duckdb, polars = pytest.importorskip("duckdb"), pytest.importorskip("polars")
    images = write_and_open_array(path, np.arange(12).reshape(3, 4))
    assert duckdb.sql("select sum(a) from images where dim_1 = 1").fetchall() == [(15,)]
    assert polars.DataFrame(images).shape == (12, 3)
