"""A table's search indexes. Queries use them automatically; these classes inspect them."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from .column import Column
from .exceptions import ConformanceError, H5ColError, NotFoundError, OutOfRangeError, SchemaError
from .expression import as_expr, field

if TYPE_CHECKING:
    from .table import Table

_COMPARISONS = ("<", "<=", ">", ">=", "==")


class SearchIndex:
    """One index. Every property shows the file as it is now."""

    def __init__(self, dataset: Any, table: Table, column_ds: Any = None) -> None:
        """``dataset`` and ``column_ds`` are names, or objects that have one."""
        self._name = _get_name(dataset)
        self._table = table
        self._column_name = None if column_ds is None else _get_name(column_ds)

    @property
    def _info(self) -> _core.IndexInfo:
        for info in self._table._engine.indexes():
            if info.name == self._name:
                return info
        raise NotFoundError(f"no index {self._name!r}")

    @property
    def _path(self) -> str:
        return posixpath.join(self._table.path, "SEARCH_INDEXES", self._name)

    def _get_attribute(self, name: str, expected_type: type) -> Any:
        """The attribute as a Python value, or None if it is absent or of another type."""
        value = self._table._engine.file.attributes(self._path).get(name)
        if not isinstance(value, expected_type):
            return None
        return value.item() if isinstance(value, np.generic) else value

    def _require_column(self) -> Column:
        column = self.column
        if column is None:
            raise SchemaError(f"no column lists the index {self._name!r}")
        return column

    def _look_up_predicate(self, predicate: Any) -> NDArray[np.int64] | None:
        return self._table._engine.index_lookup(self._name, as_expr(predicate))

    def _compare(self, op: str, value: Any) -> NDArray[np.int64]:
        name = self._require_column().name
        if op == "between":
            low, high = value
            matches = self._look_up_predicate([(name, ">=", low), (name, "<=", high)])
        elif op in _COMPARISONS:
            matches = self._look_up_predicate([(name, op, self._resolve_label(value))])
        else:
            raise SchemaError(f"op must be 'between' or one of {_COMPARISONS}, not {op!r}")
        if matches is None:
            raise SchemaError(f"the index {self._name!r} cannot evaluate op={op!r}")
        return matches

    def _resolve_label(self, value: Any) -> Any:
        """An index stores the codes of categories, so an integer is a code."""
        labels = self._require_column().categories
        is_code = labels is not None and isinstance(value, int | np.integer)
        return (
            labels[value] if labels is not None and is_code and 0 <= value < len(labels) else value
        )

    @property
    def name(self) -> str:
        """The index's name."""
        return self._name

    @property
    def dataset(self) -> Any:
        """The ``h5py.Dataset``, if the table was opened through h5py."""
        return self._table.group[self._path]

    @property
    def kind(self) -> Any:
        """The ``KIND`` attribute, or None."""
        return self._get_attribute("KIND", str)

    @property
    def description(self) -> Any:
        """The description, or None."""
        return self._get_attribute("description", str)

    @property
    def source_generation(self) -> Any:
        """The table's generation when the index was last current, or None."""
        return self._get_attribute("SOURCE_GENERATION", np.uint64)

    @property
    def source_nrows(self) -> Any:
        """The table's row count when the index was last current, or None."""
        return self._get_attribute("SOURCE_NROWS", np.uint64)

    @property
    def is_valid(self) -> bool:
        """Whether the index passes H5Col's validity check. Queries ignore it otherwise."""
        return self._info.valid

    @property
    def column(self) -> Column | None:
        """The column that the index is for, or None if no column lists it."""
        names = self._info.columns if self._column_name is None else [self._column_name]
        if len(names) > 1:
            raise ConformanceError(f"several columns list the index {self._name!r}: {names}")
        return Column(names[0], self._table) if names else None

    def _format_details(self) -> str:
        return ""

    def __repr__(self) -> str:
        try:
            column = "" if self._column_name is None else f" column={self._column_name!r}"
            details = f"{self._name!r}{column} kind={self.kind!r}{self._format_details()}"
            details += f" valid={self.is_valid}"
        except (H5ColError, OSError, ValueError):
            details = "(closed or invalid)"
        return f"<h5table.{type(self).__name__} {details}>"


class _ChunkIndex(SearchIndex):
    @property
    def chunk_len(self) -> int:
        """The rows in a chunk of the column."""
        return self._require_column()._info.chunk_rows or max(self._stored_rows, 1)

    @property
    def _stored_rows(self) -> int:
        return int(self._table.attributes["NROWS"])

    @property
    def n_chunks(self) -> int:
        """The number of the column's chunks that contain rows."""
        return -(-self._stored_rows // self.chunk_len)

    def chunk_row_range(self, chunk_id: int) -> tuple[int, int]:
        """The first row of a chunk, and the one after its last."""
        if not 0 <= chunk_id < self.n_chunks:
            raise OutOfRangeError(f"chunk_id {chunk_id} is out of range for {self.n_chunks} chunks")
        start = chunk_id * self.chunk_len
        return start, min(start + self.chunk_len, self._stored_rows)

    def prune(self, op: str, value: Any) -> NDArray[np.int64]:
        """The chunks that may contain a matching value. ``between`` takes an inclusive pair."""
        return self._compare(op, value)


class ChunkMinMaxIndex(_ChunkIndex):
    """A zone map: the minimum and the maximum of each chunk."""

    def entries(self) -> NDArray[Any]:
        """``min``, ``max``, ``nan_count``, ``fill_count`` and ``n`` for each chunk."""
        return self._table._engine.file.read(self._path)[: self.n_chunks]


class ChunkBloomIndex(_ChunkIndex):
    """A Bloom filter for each chunk. It answers ``==``."""


class SortedRowsIndex(SearchIndex):
    """The rows in the order of their values."""

    @property
    def nan_tail_length(self) -> Any:
        """The number of NaN rows, which come last."""
        return self._get_attribute("nan_tail_length", np.uint64)

    @property
    def fill_tail_length(self) -> Any:
        """The number of missing rows, which come before the NaN rows."""
        return self._get_attribute("fill_tail_length", np.uint64)

    @property
    def ordered(self) -> Any:
        """The ``ordered`` flag, or None."""
        return self._get_attribute("ordered", np.bool_)

    def permutation(self) -> NDArray[Any]:
        """All rows, in order."""
        return self._table._engine.file.read(self._path)[: int(self._table.attributes["NROWS"])]

    def rows(self, op: str, value: Any) -> NDArray[np.int64]:
        """The matching rows, in the order of their values. ``between`` takes an inclusive pair."""
        return self._compare(op, value)


class BitmapIndex(SearchIndex):
    """One bit a row for each distinct value."""

    @property
    def _values_path(self) -> str | None:
        return self._table._engine.file.sibling(self._path, "VALUES")

    @property
    def values_dataset(self) -> Any:
        """The ``h5py.Dataset`` of the values, or None if it is missing."""
        path = self._values_path
        return None if path is None else self._table.group[path]

    @property
    def ordered(self) -> Any:
        """Whether the values are ordered, or None."""
        return self._get_attribute("ordered", np.bool_)

    @property
    def exhaustive(self) -> bool:
        """Whether every value of the column is among `values`."""
        return bool(self._get_attribute("exhaustive", np.bool_))

    def values(self) -> NDArray[Any]:
        """The values that have a bitmap, as they are stored."""
        path = self._values_path
        if path is None:
            raise ConformanceError(f"the bitmap {self._name!r} has no values")
        return self._table._engine.file.read(path)

    def rows(self, value: Any) -> NDArray[np.int64] | None:
        """The rows that equal ``value``, or None if the index is inconclusive."""
        return self._look_up_predicate(
            [(self._require_column().name, "==", self._resolve_label(value))]
        )

    def isin(self, values: Iterable[Any]) -> NDArray[np.int64] | None:
        """The rows that equal any of the values, or None if the index is inconclusive."""
        return self._look_up_predicate(
            field(self._require_column().name).isin([self._resolve_label(v) for v in values])
        )

    def _format_details(self) -> str:
        return f" nvalues={len(self.values())} exhaustive={self.exhaustive}"


_CLASSES: dict[str | None, type[SearchIndex]] = {
    "CHUNK_MINMAX": ChunkMinMaxIndex,
    "CHUNK_BLOOM": ChunkBloomIndex,
    "SORTED_ROWS": SortedRowsIndex,
    "BITMAP": BitmapIndex,
}


def wrap_index(table: Table, info: _core.IndexInfo, column: str | None = None) -> SearchIndex:
    """The index in the class of its kind."""
    return _CLASSES.get(info.kind, SearchIndex)(info.name, table, column)


def _get_name(source: Any) -> str:
    if isinstance(source, str):
        return source
    name: str = source.name
    return name if isinstance(source, SearchIndex | Column) else name.rpartition("/")[2]
