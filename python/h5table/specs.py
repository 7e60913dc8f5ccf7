"""Specs: they declare exactly how a table's columns are stored."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .booleans import bool_dtype, is_bool_dtype
from .exceptions import NotFoundError, SchemaError
from .filters import FilterPipeline
from .strings import FixedString


class _Spec:
    __slots__ = ()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy, with the fields in ``update`` replaced."""
        source: Any = copy.deepcopy(self) if deep else self
        duplicate: Self = replace(source, **(update or {}))
        return duplicate


@dataclass(kw_only=True, slots=True)
class _Chunked(_Spec):
    #: Rows in a chunk.
    chunks: int | tuple[int] | None = None
    filters: FilterPipeline | Sequence[Any] | None = None


@dataclass(kw_only=True, slots=True)
class _Annotated(_Chunked):
    units: str | None = None
    units_vocabulary: str | None = None
    description: str | None = None


@dataclass(kw_only=True, slots=True)
class LeafValuesSpec(_Annotated):
    """List items of a fixed size."""

    dtype: Any
    fill_value: Any = None
    valid_min: Any = None
    valid_max: Any = None

    def resolved_dtype(self) -> np.dtype[Any]:
        """The stored dtype."""
        return _resolve_dtype(self.dtype)

    @property
    def is_boolean(self) -> bool:
        """Whether the items are booleans."""
        return is_bool_dtype(self.resolved_dtype())


@dataclass(kw_only=True, slots=True)
class StringValuesSpec(_Chunked):
    """List items that are text of any length."""

    nullable: bool = False


@dataclass(kw_only=True, slots=True)
class NestedListSpec(_Chunked):
    """List items that are lists."""

    values: LeafValuesSpec | StringValuesSpec | NestedListSpec
    nullable: bool = False


@dataclass(kw_only=True, slots=True)
class ListColumnSpec(_Annotated):
    """A column with a list in each row."""

    name: str
    values: LeafValuesSpec | StringValuesSpec | NestedListSpec
    nullable: bool = False
    attributes: Mapping[str, Any] | None = None


@dataclass(kw_only=True, slots=True)
class ColumnSpec(_Annotated):
    """A column with one value in each row. It needs a dtype, categories, or both."""

    name: str
    dtype: Any = None
    #: The value that marks a missing row. Without one, the recommended value is rejected as data.
    fill_value: Any = None
    valid_min: Any = None
    valid_max: Any = None
    categories: Sequence[Any] | None = None
    ordered: bool | None = None
    attributes: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.categories is not None:
            self.categories = list(self.categories)
        self.resolved_dtype()

    def resolved_dtype(self) -> np.dtype[Any]:
        """The stored dtype; for a categorical column, that of the codes."""
        if self.dtype is None:
            if self.categories is None:
                raise SchemaError(f"column {self.name!r} needs a dtype or categories")
            count = len(self.categories)
            return np.dtype("i1" if count < 2**7 else "i2" if count < 2**15 else "i4")
        dtype = _resolve_dtype(self.dtype)
        if self.is_categorical and (dtype.kind not in "iu" or is_bool_dtype(dtype)):
            raise SchemaError(f"column {self.name!r}: category codes must be integers, not {dtype}")
        return dtype

    @property
    def is_boolean(self) -> bool:
        """Whether the column stores booleans."""
        return is_bool_dtype(self.resolved_dtype())

    @property
    def is_categorical(self) -> bool:
        """Whether the column stores codes of categories."""
        return self.categories is not None


@dataclass(kw_only=True, slots=True)
class TableSpec(_Spec):
    """A table's columns and its attributes."""

    columns: Sequence[ColumnSpec | ListColumnSpec]
    title: str | None = None
    description: str | None = None
    #: The columns that label the rows, outermost first.
    index_columns: Sequence[str] = field(default_factory=list)
    column_order: Sequence[str] | None = None
    units_vocabulary: str | None = None
    encoding_type: str | None = None
    encoding_version: str | None = None

    def __post_init__(self) -> None:
        self.columns = list(self.columns)
        for column in self.columns:
            if not isinstance(column, ColumnSpec | ListColumnSpec):
                raise SchemaError(f"{column!r} is neither a ColumnSpec nor a ListColumnSpec")
        names = Counter(column.name for column in self.columns)
        if duplicates := [name for name, count in names.items() if count > 1]:
            raise SchemaError(f"duplicate column names: {duplicates}")
        if self.column_order is not None and Counter(self.column_order) != names:
            raise SchemaError("column_order must name each column once")
        for name in self.index_columns:
            if name not in names or not isinstance(self.column(name), ColumnSpec):
                raise SchemaError(f"the index column {name!r} is not one of the scalar columns")

    @property
    def ordered_names(self) -> list[str]:
        """The names of the columns, in the table's order."""
        return list(self.column_order or (column.name for column in self.columns))

    def column(self, name: str) -> ColumnSpec | ListColumnSpec:
        """The spec of one column."""
        for column in self.columns:
            if column.name == name:
                return column
        raise NotFoundError(f"no column {name!r}")


def _resolve_dtype(dtype: Any) -> np.dtype[Any]:
    resolved: np.dtype[Any] = dtype.dtype if isinstance(dtype, FixedString) else np.dtype(dtype)
    return bool_dtype() if is_bool_dtype(resolved) else resolved
