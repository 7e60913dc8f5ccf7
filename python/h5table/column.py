"""One column of a table or of a view."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import to_list, to_numpy, to_records, to_scalars
from ._rows import apply_subscript, is_position, select_rows
from .booleans import is_bool_dtype
from .exceptions import ConformanceError, H5ColError, NotFoundError, SchemaError
from .expression import Expression
from .result import arrow_table

if TYPE_CHECKING:
    from .indexes import SearchIndex
    from .table import Table
    from .view import Tabular


def open_column(rows: Tabular, name: str) -> Column | ListColumn:
    """The column of that name, as the class for its type."""
    if rows is not rows._table and name not in rows:
        raise NotFoundError(f"the view has no column {name!r}")
    return (ListColumn if rows._table._engine.is_list(name) else Column)(name, rows)


def decode(table: Table, name: str, parts: _core.Parts, masked: bool) -> Any:
    """A column's values for NumPy, with its own fill value in missing rows."""
    kind, mask, values = parts
    if kind != "struct" and (kind != "plain" or mask is None):
        return to_numpy(parts, masked=masked)
    info = table._engine.column(name)
    if kind == "struct":
        if info.dtype is None or info.dtype.names is None or info.dtype.hasobject:
            return to_list(parts)
        return to_records(parts, info.dtype, masked)
    fill = info.fill if info.categories is None else None
    if values.dtype.kind == "T":
        fill = fill.decode(errors="replace") if isinstance(fill, bytes) else None
    elif not isinstance(fill, np.generic) or fill.dtype != values.dtype:
        fill = None
    return to_numpy(parts, masked=masked, fill=fill)


def _make_operator(
    apply: Callable[..., Any], *, reflected: bool = False
) -> Callable[..., Expression]:
    """An operator that treats columns as expressions."""

    def method(*operands: Any) -> Expression:
        fields = [x._expression if isinstance(x, _AnyColumn) else x for x in operands]
        expression: Expression = apply(*(fields[::-1] if reflected else fields))
        return expression

    return method


class _AnyColumn:
    is_list: bool

    def __init__(self, source: Any, table: Tabular) -> None:
        """``source`` is the column's name, or its h5py object."""
        self._name: str = source if isinstance(source, str) else source.name.rpartition("/")[2]
        self._rows = table
        self._table = table._table

    @property
    def _info(self) -> _core.ColumnInfo:
        return self._table._engine.column(self._name)

    @property
    def _view(self) -> _core.View:
        return self._rows._view.select([self._name])

    @property
    def _expression(self) -> Expression:
        return Expression(self._rows._view.column_expr(self._name))

    def _get_attribute(self, name: str) -> Any:
        return self._info.attributes.get(name)

    def _get_h5py_object(self) -> Any:
        path = self._info.path
        if path is None:
            raise SchemaError(f"column {self._name!r} is not stored as one HDF5 object")
        return self._table.group[path]

    @property
    def name(self) -> str:
        """The column's name."""
        return self._name

    @property
    def attributes(self) -> dict[str, Any]:
        """The HDF5 attributes of the column."""
        return self._info.attributes

    @property
    def units(self) -> Any:
        """The ``units`` attribute, or None."""
        return self._get_attribute("units")

    @property
    def units_vocabulary(self) -> Any:
        """The ``units_vocabulary`` attribute, or None."""
        return self._get_attribute("units_vocabulary")

    @property
    def description(self) -> Any:
        """The ``description`` attribute, or None."""
        return self._get_attribute("description")

    def _read(self, view: _core.View, masked: bool = True) -> Any:
        return decode(self._table, self._name, _take_single_column(view.collect()), masked)

    def read(self, *, masked: bool = True) -> Any:
        """All values. Without ``masked``, a missing row has the fill value."""
        return self._read(self._view, masked)

    def read_rows(self, rows: Any, *, masked: bool = True) -> Any:
        """The values at positions, in a slice or under a mask. Only their chunks are read."""
        return self._read(select_rows(self._view, rows), masked)

    def to_arrow(self, rows: Any = None) -> Any:
        """A ``pyarrow.Array`` of all values, or of some rows."""
        view = self._view if rows is None else select_rows(self._view, rows)
        values = arrow_table(view.collect()).column(0)
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()

    def to_list(self) -> list[Any]:
        """All values as Python objects, with None where they are missing."""
        return to_scalars(_take_single_column(self._view.collect()))

    def is_missing(self) -> NDArray[np.bool_]:
        """Whether each row is missing."""
        return self._view.missing()

    is_null = is_missing

    def notnull(self) -> NDArray[np.bool_]:
        """Whether each row has a value."""
        return ~self.is_missing()

    def _aggregate(self, reduction: str, where: Any = None, ddof: int = 0) -> Any:
        view = self._rows._filter_and_project(None, where)
        aggregate = _core.Aggregate(_core.column_expr(self._name), reduction, None, ddof)
        return to_scalars(_take_single_column(view.aggregate([], [aggregate])))[0]

    def count(self, *, where: Any = None) -> int:
        """The number of rows that have a value."""
        return int(self._aggregate("count", where))

    def null_count(self, *, where: Any = None) -> int:
        """The number of missing rows."""
        return int(self._aggregate("null_count", where))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Expression):
            return self._read(self._rows._filter_and_project(self._name, key))
        values = self._read(apply_subscript(self._view, key))
        return values[0] if is_position(key) else values

    def __setitem__(self, key: Any, values: Any) -> None:
        """Sets the rows at positions, in a slice, under a mask, or that match a predicate."""
        rows = self._rows
        # Freeze the row selection: updated rows may no longer match the view's filters.
        rows._view.freeze()
        view = (
            rows._filter_and_project(None, key)
            if isinstance(key, Expression)
            else apply_subscript(rows._view, key)
        )
        is_scalar = is_position(key) and not isinstance(values, Expression)
        rows._update(view, {self._name: _core.Cell(values) if is_scalar else values})

    def __len__(self) -> int:
        return self._rows.nrows

    def __iter__(self) -> Iterator[Any]:
        yield from self.read()

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._view.collect().column_capsules()

    def _format_details(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        try:
            error = self._info.error
            kind = self._format_details() if error is None else f"({error})"
            details = f"{self._name!r} {kind} nrows={len(self)}"
        except (H5ColError, OSError, ValueError):
            details = "(closed or invalid)"
        return f"<h5table.{type(self).__name__} {details}>"


class ListColumn(_AnyColumn):
    """A column with a list in each row. It reads as Python lists, with None for missing."""

    is_list = True

    @property
    def group(self) -> Any:
        """The ``h5py.Group``, if the table was opened through h5py."""
        return self._get_h5py_object()

    @property
    def nullable(self) -> bool:
        """Whether a row's list can be missing."""
        return self._info.nullable

    def _format_details(self) -> str:
        return f"nullable={self.nullable}"


class Column(_AnyColumn):
    """A column with one value in each row.

    Aggregates skip missing rows. Over no values, ``sum`` returns 0 and the others return None.
    Operators return expressions, as on ``field(name)``, that apply only to the column's own rows.
    """

    is_list = False

    @property
    def dataset(self) -> Any:
        """The ``h5py.Dataset``, if the table was opened through h5py."""
        return self._get_h5py_object()

    @property
    def dtype(self) -> np.dtype[Any]:
        """The stored dtype: for categories, that of the codes. If not stored, that of `read`."""
        stored = self._info.dtype
        return np.asarray(self._read(self._view.slice(0, 0))).dtype if stored is None else stored

    @property
    def is_boolean(self) -> bool:
        """Whether the column is stored as H5Col's boolean."""
        return is_bool_dtype(self.dtype)

    @property
    def is_string(self) -> bool:
        """Whether the column is stored as text of a fixed width."""
        return self.dtype.kind == "S"

    @property
    def is_categorical(self) -> bool:
        """Whether the column is stored as codes of categories."""
        return self._info.categories is not None

    @property
    def categories(self) -> NDArray[Any] | None:
        """The labels, in the order of their codes, or None."""
        labels = self._info.categories
        if labels is None:
            return None
        array: NDArray[Any] = to_numpy(_take_single_column(labels), masked=False)
        return array if array.dtype.kind == "T" else array.astype(object)

    @property
    def ordered(self) -> bool | None:
        """Whether the categories are ordered, or None if the file does not specify it."""
        return self._info.ordered

    @property
    def codes(self) -> NDArray[Any]:
        """The stored code of each row's category."""
        if not self.is_categorical:
            raise SchemaError(f"column {self._name!r} is not categorical")
        codes = self._table._engine.cells(self._name)
        return codes if self._rows is self._table else codes[self._view.positions()]

    @property
    def fill_value(self) -> Any:
        """The stored value that marks a missing row, or None."""
        return self._info.fill

    @property
    def valid_min(self) -> Any:
        """The ``valid_min`` attribute, or None."""
        return self._get_attribute("valid_min")

    @property
    def valid_max(self) -> Any:
        """The ``valid_max`` attribute, or None."""
        return self._get_attribute("valid_max")

    @property
    def search_indexes(self) -> list[SearchIndex]:
        """The column's indexes."""
        # Of all attributes, only references read as None.
        if self._get_attribute("SEARCH_INDEX_LIST") is not None:
            raise ConformanceError(
                f"column {self._name!r}: SEARCH_INDEX_LIST is not a reference list"
            )
        return self._table._list_column_indexes(self._name)

    def build_index(
        self, kind: str | None = None, *, name: str | None = None, description: str | None = None
    ) -> SearchIndex:
        """`Table.build_index`, on this column."""
        return self._table.build_index(self._name, kind, name=name, description=description)

    add_search_index = build_index

    def sum(self, *, where: Any = None) -> Any:
        """The sum. Integers never wrap."""
        return self._aggregate("sum", where)

    def mean(self, *, where: Any = None) -> Any:
        """The arithmetic mean."""
        return self._aggregate("mean", where)

    def std(self, ddof: int = 0, *, where: Any = None) -> Any:
        """The standard deviation; of the population, unless ``ddof`` is 1."""
        return self._aggregate("std", where, ddof)

    def var(self, ddof: int = 0, *, where: Any = None) -> Any:
        """The variance; of the population, unless ``ddof`` is 1."""
        return self._aggregate("var", where, ddof)

    def min(self, *, where: Any = None) -> Any:
        """The minimum."""
        return self._aggregate("min", where)

    def max(self, *, where: Any = None) -> Any:
        """The maximum."""
        return self._aggregate("max", where)

    def argmin(self) -> Any:
        """The position in this column of the first minimum."""
        return self._aggregate("argmin")

    def argmax(self) -> Any:
        """The position in this column of the first maximum."""
        return self._aggregate("argmax")

    def any(self, *, where: Any = None) -> bool:
        """Whether any value is true."""
        return bool(self._aggregate("any", where))

    def all(self, *, where: Any = None) -> bool:
        """Whether no value is false."""
        return bool(self._aggregate("all", where))

    def nunique(self, *, where: Any = None) -> int:
        """The number of distinct values."""
        return int(self._aggregate("count_distinct", where))

    def unique(self) -> NDArray[Any]:
        """The distinct values, sorted, excluding missing rows."""
        values: NDArray[Any] = to_numpy(
            _take_single_column(self._view.unique(self._name)), masked=False
        )
        return values

    def value_counts(self) -> dict[Any, int]:
        """How often each value occurs, most frequent first, excluding missing rows."""
        columns = self._view.value_counts(self._name).take_parts()
        values, counts = (to_scalars(parts) for _, parts in columns)
        return dict(zip(values, counts, strict=True))

    def fillna(self, value: Any) -> NDArray[Any]:
        """All values as a plain array, with ``value`` in the missing rows."""
        values = self.read()
        return np.asarray(np.where(values.mask, value, values.data))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Missing rows become NaN, NaT or None, and never a value that could be data."""
        values = to_numpy(_take_single_column(self._view.collect()))
        if isinstance(values, list):
            return np.fromiter(values, dtype or object, len(values))
        if values.mask.any() and values.dtype.kind not in "fcmMO":
            return np.asarray(np.where(values.mask, None, values.data.astype(object)), dtype)
        return np.asarray(values.data, dtype)

    def _format_details(self) -> str:
        labels = self._info.categories
        return f"dtype={self.dtype}" + ("" if labels is None else f" categories={len(labels)}")

    __eq__ = _make_operator(operator.eq)  # type: ignore[assignment]
    __ne__ = _make_operator(operator.ne)  # type: ignore[assignment]
    __hash__ = object.__hash__
    __lt__, __le__ = _make_operator(operator.lt), _make_operator(operator.le)
    __gt__, __ge__ = _make_operator(operator.gt), _make_operator(operator.ge)
    __add__, __radd__ = _make_operator(operator.add), _make_operator(operator.add, reflected=True)
    __sub__, __rsub__ = _make_operator(operator.sub), _make_operator(operator.sub, reflected=True)
    __mul__, __rmul__ = _make_operator(operator.mul), _make_operator(operator.mul, reflected=True)
    __truediv__ = _make_operator(operator.truediv)
    __rtruediv__ = _make_operator(operator.truediv, reflected=True)
    __neg__ = _make_operator(operator.neg)

    def isin(self, values: Any) -> Expression:
        """The predicate that the value is one of ``values``."""
        return self._expression.isin(values)


def _take_single_column(rows: _core.Rows) -> _core.Parts:
    ((_, parts),) = rows.take_parts()
    return parts
