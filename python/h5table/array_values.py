"""Labelled arrays in memory: batches and reductions of a view."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._optional import require
from .result import arrow_table


def xarray_coordinates(frame: _core.Frame) -> dict[str, tuple[str, NDArray[Any]]]:
    """The frame's coordinates, in types that every xarray and pandas can index by."""
    return {
        name: (dim, values.astype(object) if values.dtype.kind == "T" else values)
        for name, dim, values in frame.coordinates()
    }


class Labelled:
    """The base class of in-memory arrays and of lazy array views."""

    _frame: _core.Frame

    @property
    def name(self) -> str:
        """The name of the values."""
        return self._frame.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self._frame.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dims(self) -> tuple[str, ...]:
        """The name of each axis."""
        return tuple(self._frame.dims)

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        """The source indexes or labels along the axes, by name."""
        return {name: values for name, _, values in self._frame.coordinates()}

    @property
    def metadata(self) -> dict[str, str]:
        """The provenance of the values, such as the source and its fingerprint."""
        return self._frame.metadata

    @property
    def units(self) -> str | None:
        """The unit, as stored in the file."""
        return self.metadata.get("units")

    def to_numpy(self, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """The values, in their own type unless ``dtype`` names another of the same kind."""
        values = self._values()
        return values if dtype is None else values.astype(dtype, casting="same_kind", copy=False)

    def to_xarray(self, dtype: DTypeLike | None = None) -> Any:
        """An ``xarray.DataArray``, with the coordinates, and the metadata as attributes."""
        return require("xarray").DataArray(
            self.to_numpy(dtype),
            coords=xarray_coordinates(self._frame),
            dims=self.dims,
            name=self.name,
            attrs=self.metadata,
        )

    def to_pandas(self, dtype: DTypeLike | None = None) -> Any:
        """A ``DataFrame`` for two axes. Otherwise a ``Series``, with an index level for each."""
        pandas = require("pandas")
        coordinates = xarray_coordinates(self._frame)
        axes = [pandas.Index(coordinates[dim][1], name=dim) for dim in self.dims]
        values = self.to_numpy(dtype)
        if len(axes) == 2:
            return pandas.DataFrame(values, *axes, copy=False)
        index = pandas.MultiIndex.from_product(axes) if len(axes) > 2 else next(iter(axes), None)
        return pandas.Series(values.ravel(), index, name=self.name, copy=False)

    def to_arrow(self) -> Any:
        """A ``pyarrow.Table`` in long form: a row for each value, with its coordinates."""
        return arrow_table(self._long_form())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._long_form().__arrow_c_stream__(requested_schema)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._values(), dtype, copy=copy)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def _values(self) -> NDArray[Any]:
        raise NotImplementedError

    def _long_form(self) -> _core.Rows:
        raise NotImplementedError

    def _format_summary(self, dtype: np.dtype[Any]) -> str:
        axes = ", ".join(f"{dim}: {n}" for dim, n in zip(self.dims, self.shape, strict=True))
        units = f" {self.units}" if self.units else ""
        return f"<h5table.{type(self).__name__} {self.name!r} ({axes}) {dtype}{units}>"


class Array(Labelled, NDArrayOperatorsMixin):
    """A NumPy array with its labels. Subscripts and arithmetic give plain NumPy results."""

    def __init__(self, values: NDArray[Any], frame: _core.Frame) -> None:
        self.values = values
        self._frame = frame

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.values.dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        def unwrap_arrays(items: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(item.values if isinstance(item, Array) else item for item in items)

        if "out" in options:
            options["out"] = unwrap_arrays(options["out"])
        return getattr(ufunc, method)(*unwrap_arrays(inputs), **options)

    def __getitem__(self, key: Any) -> Any:
        return self.values[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __bool__(self) -> bool:
        return bool(self.values)

    def __float__(self) -> float:
        return float(self.values)

    def __int__(self) -> int:
        return int(self.values)

    def __repr__(self) -> str:
        return f"{self._format_summary(self.dtype)}\n{self.values}"

    def _values(self) -> NDArray[Any]:
        return self.values

    def _long_form(self) -> _core.Rows:
        return _core.Frame.long_form([(self.values, self._frame)])


class Reductions(dict[str, Array]):
    """The results of several reductions, by name."""

    def to_xarray(self) -> Any:
        """An ``xarray.Dataset``."""
        return require("xarray").Dataset({array.name: array.to_xarray() for array in self.values()})

    def to_arrow(self) -> Any:
        """A ``pyarrow.Table`` with the coordinates, and a column for each reduction."""
        return arrow_table(self._long_form())

    def to_pandas(self) -> Any:
        """The same table as a ``pandas.DataFrame``."""
        return self.to_arrow().to_pandas()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._long_form().__arrow_c_stream__(requested_schema)

    def _long_form(self) -> _core.Rows:
        return _core.Frame.long_form([(array.values, array._frame) for array in self.values()])
