"""Lazy views of numeric datasets."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _core
from ._optional import require
from .array_values import Array, Labelled, Reductions

Location = str | os.PathLike[str]
Axes = int | str | Sequence[int | str] | None

BATCH_BYTES = 16 * 2**20


def array(location: Location, dataset: str) -> ArrayView:
    """A lazy view of a numeric dataset, in the file at a path or URL."""
    return ArrayView(_core.ArrayView.open(os.fspath(location), dataset))


def write_array(
    location: Location,
    dataset: str,
    data: ArrayLike,
    *,
    codec: str = "portable",
    chunks: Sequence[int] | None = None,
    overwrite: bool = False,
) -> ArrayView:
    """Adds an array to a new or existing file, in one commit, and returns a view of it."""
    if np.ma.is_masked(data):
        raise ValueError("an array cannot store a mask; choose a value with data.filled(...)")
    view = _core.ArrayView.write(
        os.fspath(location), dataset, np.asarray(data), codec, chunks, overwrite
    )
    return ArrayView(view)


class ArrayView(Labelled):
    """A selection from a dataset. It holds no open file, and can be pickled.

    Every operation raises `ChangedError` if the file has changed since the view was created.
    """

    def __init__(self, view: _core.ArrayView) -> None:
        self._view = view

    @cached_property
    def _frame(self) -> _core.Frame:  # type: ignore[override]
        return self._view.frame

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values, in the machine's byte order."""
        return np.dtype(self._view.dtype)

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of the blocks that are decoded at once."""
        return tuple(self._view.chunks)

    def __getitem__(self, key: Any) -> Self:
        """Narrows the view by integers, forward slices or ascending lists. No axis is dropped."""
        keys = list(key) if isinstance(key, tuple) else [key]
        for index, part in enumerate(keys):
            if part is Ellipsis:
                keys[index : index + 1] = [slice(None)] * (self.ndim - len(keys) + 1)
                break
        return self._with(self._view.slice(keys))

    def select(self, **subscripts: Any) -> Self:
        """Replaces the selection along named axes. Subscripts index the source dataset."""
        return self._with(self._selected(self._view, subscripts))

    def iter_batches(
        self, batch_size: int | None = None, max_chunk_bytes: int = BATCH_BYTES
    ) -> Iterator[Array]:
        """Batches of ``batch_size`` rows, or else of as many as fit in ``max_chunk_bytes``."""
        return (Array(*batch) for batch in self._view.batches(batch_size, max_chunk_bytes))

    @overload
    def reduce(  # type: ignore[overload-overlap]
        self, op: str, axis: Axes = 0, *, dtype: DTypeLike | None = None, ddof: int = 0
    ) -> Array: ...

    @overload
    def reduce(
        self, op: Sequence[str], axis: Axes = 0, *, dtype: DTypeLike | None = None, ddof: int = 0
    ) -> Reductions: ...

    def reduce(
        self,
        op: str | Sequence[str],
        axis: Axes = 0,
        *,
        dtype: DTypeLike | None = None,
        ddof: int = 0,
    ) -> Array | Reductions:
        """Reduces along an axis, several, or all of them (None), skipping NaN and infinities.

        ``op`` is max, min, mean, sum, std, count, argmax or argmin. A list of them takes one pass.
        Positions are indexes in the source.
        """
        ops = [op] if isinstance(op, str) else list(op)
        if axis is None:
            axis = range(self.ndim)
        axes = axis if isinstance(axis, list | tuple | range) else [axis]
        axis_numbers = [self._frame.axis_number(str(axis_key)) for axis_key in axes]
        float_type = None if dtype is None else np.dtype(dtype).name
        results = [
            Array(*result) for result in self._view.reduce(ops, axis_numbers, float_type, ddof)
        ]
        return results[0] if isinstance(op, str) else Reductions(zip(ops, results, strict=True))

    def optimize(self, destination: Location, *, codec: str = "packed") -> Self:
        """The same view on a copy of the dataset that is laid out for repeated queries.

        A copy that is already in ``destination`` is reused, unless its source has changed.
        """
        return self._with(self._view.optimize(os.fspath(destination), codec))

    def to_dask(self, partition_bytes: int = 128 * 2**20) -> Any:
        """A Dask array whose blocks end on chunk boundaries. Its tasks contain no data."""
        return require("dask.array").from_array(
            NumpyIndexer(self),
            chunks=tuple(map(tuple, self._view.partitions(partition_bytes))),
            name="h5table-"
            + require("dask.base").tokenize(self._view.__getnewargs__(), partition_bytes),
            meta=np.empty((0,) * self.ndim, self.dtype),
            fancy=False,
        )

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._view.long_form().__arrow_c_stream__(requested_schema)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_frame"}

    def __repr__(self) -> str:
        return self._format_summary(self.dtype)

    def _with(self, view: _core.ArrayView) -> Self:
        other = copy.copy(self)
        other._view = view
        return other

    def _selected(self, view: _core.ArrayView, subscripts: dict[str, Any]) -> _core.ArrayView:
        for axis, key in subscripts.items():
            if key is not None:
                view = view.select(self._frame.axis_number(axis), key)
        return view

    def _values(self) -> NDArray[Any]:
        return self._view.read()[0]

    def _long_form(self) -> _core.Rows:
        return self._view.long_form_rows()


class NumpyIndexer:
    """Reads from a view as Dask and xarray expect: eagerly, and integers drop their axis."""

    def __init__(self, view: ArrayView) -> None:
        self._view = view
        self.shape, self.dtype, self.ndim = view.shape, view.dtype, view.ndim

    def __getitem__(self, key: Any) -> NDArray[Any]:
        keys = key if isinstance(key, tuple) else (key,)
        forward_key, result_key = [], []
        for part, length in zip(keys, self.shape, strict=False):
            is_reversed = isinstance(part, slice) and (part.step or 1) < 0
            if is_reversed:
                indices = range(length)[part][::-1]
                part = slice(indices.start, indices.stop, indices.step)
            forward_key.append(part)
            is_index = isinstance(part, int | np.integer)
            result_key.append(0 if is_index else slice(None, None, -1 if is_reversed else 1))
        return np.asarray(self._view[tuple(forward_key)].to_numpy()[tuple(result_key)])
