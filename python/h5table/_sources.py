"""Converts the ``data`` argument to a source that the library can read."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from . import _core
from ._optional import require
from .exceptions import SchemaError


def is_instance(value: object, module: str, name: str) -> bool:
    """``isinstance`` for a class of an optional package, without importing it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_source(data: Any, target: _core.Schema | None = None) -> Any:
    """An object with Arrow's stream interface, or a list of paths.

    ``target`` is the schema of the destination table, if it exists.
    """
    if isinstance(data, dict):
        return _core.Rows.from_columns(data, target)
    if isinstance(data, str | os.PathLike):
        return [os.fspath(data)]
    if is_instance(data, "h5table.view", "Tabular"):
        return data._stream()
    if is_instance(data, "pandas", "DataFrame"):
        return _from_pandas(data, target)
    if is_instance(data, "polars", "LazyFrame"):
        return data.collect()
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        return data
    if isinstance(data, np.ndarray) and data.dtype.names:
        records = np.atleast_1d(data)
        return _core.Rows.from_columns({name: records[name] for name in data.dtype.names}, target)
    if isinstance(data, Mapping):
        return _core.Rows.from_columns(dict(data), target)
    if not isinstance(data, Iterable) or isinstance(data, bytes):
        raise SchemaError(f"{type(data).__name__} is not tabular data")
    return _from_iterable(data, target)


def _from_iterable(data: Iterable[Any], target: _core.Schema | None) -> Any:
    iterator = iter(data)
    first: Any = next(iterator, iterator)
    if first is iterator:
        return _core.Rows.from_rows([], target)
    items: Iterable[Any] = chain([first], iterator)
    if isinstance(first, str | os.PathLike):
        return [os.fspath(path) for path in items]
    if is_instance(first, "pyarrow", "RecordBatch"):
        return require("pyarrow").RecordBatchReader.from_batches(first.schema, items)
    return _core.Rows.from_rows(list(items), target)


def from_series(series: Any) -> Any:
    """A column of pandas, in which NaN is missing, as Arrow data or as a list."""
    if getattr(series, "ndim", 0) != 1:
        raise SchemaError(f"a pandas {type(series).__name__} is not a column of values")
    if series.dtype != object:
        return require("pyarrow").array(series, from_pandas=True)
    return [
        None if is_missing else value
        for value, is_missing in zip(series, series.isna(), strict=True)
    ]


def _from_pandas(frame: Any, target: _core.Schema | None) -> Any:
    """Stores the index if ``target`` has its columns or, for a new table, if it is not default."""
    pyarrow = require("pyarrow")
    if target is None:
        index = frame.index
        is_default = is_instance(index, "pandas", "RangeIndex") and (
            (index.start, index.step, index.name) == (0, 1, None)
        )
        return pyarrow.Table.from_pandas(frame, preserve_index=not is_default)
    levels = enumerate(frame.index.names)
    labels = {f"__index_level_{level}__" if name is None else str(name) for level, name in levels}
    preserve_index = any(name in labels and name not in frame.columns for name in target.names)
    return pyarrow.Table.from_pandas(frame, preserve_index=preserve_index)
