"""Lazy views, and the reading that views and tables share."""

from __future__ import annotations

import abc
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import to_scalars
from ._optional import require
from ._rows import apply_subscript, is_position, select_rows
from .column import Column, ListColumn, decode, open_column
from .exceptions import H5ColError, NotFoundError, SchemaError
from .expression import Expression, as_expr, as_predicate, as_value
from .grouping import GroupBy
from .query import LeafPlan, QueryPlan, TermPlan
from .result import (
    PREVIEW_COLUMNS,
    PREVIEW_ROWS,
    Names,
    Result,
    arrow_schema,
    arrow_table,
    name_list,
    preview_html,
    preview_text,
)

if TYPE_CHECKING:
    from .table import Table


def apply_filter(view: _core.View, where: Any) -> _core.View:
    """The rows that match a predicate in any form, or a boolean mask."""
    if where is None:
        return view
    if isinstance(where, Column):
        if view.accepts(flag := where._expression._expr):
            return view.filter(flag)
        where = where.read()
    is_boolean_list = isinstance(where, list) and where and isinstance(where[0], bool | np.bool_)
    if is_boolean_list or hasattr(where, "__array__"):
        if np.asarray(where).dtype.kind != "b":
            raise SchemaError("a mask must contain only booleans; for row positions, use take")
        return select_rows(view, where)
    predicate = as_predicate(where)
    return view if predicate is None else view.filter(predicate)


def explain_view(view: _core.View) -> QueryPlan:
    """Runs the view's filters, and returns the query plan."""
    nrows, terms, matched, chunks_read, chunks, text = view.explain()
    plans = [TermPlan([LeafPlan(*leaf) for leaf in term]) for term in terms]
    return QueryPlan(nrows, plans, matched, chunks_read, chunks, text)


def _is_name_list(key: object) -> bool:
    return isinstance(key, list | tuple) and bool(key) and all(isinstance(k, str) for k in key)


class Tabular(abc.ABC):
    """Rows of a table. Nothing is read until a result is requested."""

    _table: Table

    @property
    @abc.abstractmethod
    def _view(self) -> _core.View: ...

    @abc.abstractmethod
    def _caption(self) -> str: ...

    def _derive(self, view: _core.View) -> View:
        return View._from_core(self._table, view)

    def _filter_and_project(self, columns: Names, where: Any = None) -> _core.View:
        view, names = apply_filter(self._view, where), name_list(columns)
        return view if names is None else view.select(names)

    def _stream(self) -> _core.Stream:
        return self._view.stream()

    @property
    def _schema(self) -> _core.Schema:
        return self._view.schema

    @property
    def nrows(self) -> int:
        """The number of rows."""
        return self._view.count()

    @property
    def column_names(self) -> list[str]:
        """The names of the columns, in order."""
        return self._view.column_names

    @property
    def columns(self) -> dict[str, Column | ListColumn]:
        """The columns by name, in order."""
        return {name: open_column(self, name) for name in self.column_names}

    @property
    def schema(self) -> Any:
        """The Arrow schema. That of a table omits any column that cannot be decoded."""
        return arrow_schema(self._schema)

    def where(self, predicate: Any, *, columns: Names = None) -> View:
        """The rows for which the predicate is true: an expression, text, tuples or a mask."""
        return self._derive(self._filter_and_project(columns, predicate))

    def select(self, where: Any = None, *more: str) -> View:
        """Given column names, just those columns. Given a predicate, the rows that match it."""
        if more:
            return self._derive(self._view.select([where, *more]))
        is_name = isinstance(where, str) and where in self
        # A tuple of three strings may be a comparison, such as ("kind", "==", "cash").
        is_comparison = isinstance(where, tuple) and len(where) == 3 and where[1] not in self
        if is_name or (_is_name_list(where) and not is_comparison):
            return self._derive(self._filter_and_project(where))
        return self.where(where)

    def take(self, rows: Any) -> View:
        """The rows at those positions, in that order. Negative positions count from the end."""
        return self._derive(select_rows(self._view, rows))

    def head(self, rows: int = 5) -> View:
        """The first rows."""
        return self._derive(self._view.slice(0, _validate_row_count(rows)))

    def tail(self, rows: int = 5) -> View:
        """The last rows."""
        return self._derive(self._view.tail(_validate_row_count(rows)))

    def sample(self, rows: int, *, seed: int | None = None) -> View:
        """A random sample of at most ``rows`` rows, without replacement, in their current order."""
        view = self._view.bind()
        count = view.count()
        positions = np.random.default_rng(seed).choice(
            count, min(_validate_row_count(rows), count), False
        )
        return self._derive(select_rows(view, np.sort(positions)))

    def dropna(self, columns: Names = None) -> View:
        """The rows that have a value in each of the columns."""
        view = self._view
        for name in name_list(columns) or self.column_names:
            view = view.filter(_core.column_expr(name).is_null().negated())
        return self._derive(view)

    def sort_by(
        self, columns: str | Iterable[str], ascending: bool | Sequence[bool] = True
    ) -> View:
        """The rows in order. Ties keep their order; NaN, then null, come last either way."""
        names = name_list(columns) or []
        directions = ascending if isinstance(ascending, Sequence) else [ascending] * len(names)
        if len(directions) != len(names):
            raise SchemaError(f"{len(directions)} directions for {len(names)} sort keys")
        keys = [
            (name, not is_ascending) for name, is_ascending in zip(names, directions, strict=True)
        ]
        return self._derive(self._view.sort_by(keys))

    def group_by(self, *keys: Any, **computed: Any) -> GroupBy:
        """Groups the rows by columns or expressions. A keyword, or a dict, names its key."""
        named: list[tuple[str, Any]] = []
        for key in (*keys, computed):
            if isinstance(key, Mapping):
                named += key.items()
            else:
                parts = key if isinstance(key, list | tuple) else [key]
                named += [(_get_key_name(part), part) for part in parts]
        if not named:
            raise SchemaError("group_by needs a key; agg works on all rows")
        return GroupBy(self._view, named)

    def agg(self, *aggregates: str | Iterable[str] | Mapping[str, Names], **named: Any) -> Result:
        """One row of aggregates over all rows, in one pass. The arguments are `GroupBy.agg`'s."""
        return GroupBy(self._view, []).agg(*aggregates, **named)

    def describe(self) -> Result:
        """A row of statistics for each column."""
        return Result(self._view.describe())

    def to_arrow(self, columns: Names = None, *, where: Any = None) -> Any:
        """A ``pyarrow.Table``."""
        return arrow_table(self._filter_and_project(columns, where).collect())

    def to_pandas(self, columns: Names = None, *, where: Any = None) -> Any:
        """A ``pandas.DataFrame``. Row labels become its index, if they are among the columns."""
        table = self.to_arrow(columns, where=where)
        frame, labels = table.to_pandas(), self._table.index_columns
        has_index_columns = labels and all(name in frame.columns for name in labels)
        return frame.set_index(labels) if has_index_columns else frame

    def to_polars(self, columns: Names = None, *, where: Any = None, lazy: bool = False) -> Any:
        """A ``polars.DataFrame``, or a ``LazyFrame`` whose filters and projections run here."""
        if not lazy:
            return Result(self._filter_and_project(columns, where).collect()).to_polars()
        from .connectors import to_polars_lazy

        return to_polars_lazy(self.where(where, columns=columns))

    def to_dataset(self) -> Any:
        """A ``pyarrow.dataset.Dataset``, through which DuckDB pushes filters down."""
        from .connectors import to_dataset

        return to_dataset(self)

    def to_dask(self, **options: Any) -> Any:
        """A ``dask.dataframe.DataFrame``."""
        from .connectors import to_dask

        return to_dask(self, **options)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        bom: bool = False,
        verbatim: bool = False,
    ) -> None:
        """Streams the rows to a CSV, JSON Lines, Parquet or Arrow file, by its extension.

        In CSV, text that a spreadsheet would evaluate gets a leading apostrophe, unless
        ``verbatim`` is set. ``bom`` adds the byte-order mark by which Excel detects UTF-8.
        """
        if escaped_count := self._view.export(os.fspath(path), format, bom, verbatim):
            message = "put an apostrophe before fields that a spreadsheet would evaluate"
            warnings.warn(f"{message}: {escaped_count}; verbatim=True omits it", stacklevel=2)

    def read(
        self,
        columns: Names = None,
        *,
        where: Any = None,
        explain: bool = False,
        masked: bool = True,
    ) -> Any:
        """A NumPy array for each column, masked where values are missing; lists come as lists.

        With ``explain``, the result is a pair of that and the `QueryPlan`.
        """
        view = self._filter_and_project(columns, where)
        arrays = {
            name: decode(self._table, name, parts, masked)
            for name, parts in view.collect().take_parts()
        }
        return (arrays, explain_view(view)) if explain else arrays

    def iter_batches(
        self, columns: Names = None, *, where: Any = None, batch_size: int | None = None
    ) -> Iterator[Any]:
        """Streams ``pyarrow.RecordBatch``es of at most ``batch_size`` rows, in bounded memory."""
        if batch_size is not None and batch_size < 1:
            raise SchemaError(f"batch_size must be at least one row, not {batch_size}")
        require("pyarrow")
        return (
            batch
            for rows in self._filter_and_project(columns, where).stream()
            for batch in arrow_table(rows).to_batches(batch_size)
            if batch.num_rows
        )

    def iter_rows(self, columns: Names = None, *, where: Any = None) -> Iterator[dict[str, Any]]:
        """Streams the rows as dicts of Python values."""
        for rows in self._filter_and_project(columns, where).stream():
            yield from _as_dicts(rows)

    def copy(self) -> Table:
        """An independent table in memory, with these rows and columns."""
        return type(self._table)._from_core(self._view.copy())

    def _update(self, view: _core.View, values: Mapping[str, Any]) -> int:
        new_values = {name: convert_value(value) for name, value in values.items()}
        return self._table._engine.update(view, new_values, self._view)

    @overload
    def __getitem__(self, key: str) -> Column | ListColumn: ...
    @overload
    def __getitem__(self, key: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, key: slice | Expression | list[Any] | NDArray[Any]) -> View: ...
    def __getitem__(self, key: Any) -> Any:
        """A column by name, a row by position, or a view by names, predicate or positions."""
        if isinstance(key, str):
            return open_column(self, key)
        if isinstance(key, Expression | Column):
            return self.where(key)
        if isinstance(key, list) and _is_name_list(key):
            return self.select(key)
        view = apply_subscript(self._view, key)
        return next(_as_dicts(view.collect())) if is_position(key) else self._derive(view)

    def __setitem__(self, column: str, values: Any) -> None:
        """Sets a column in all of these rows: to one value, one for each row, or an expression."""
        if column not in self:
            raise NotFoundError(f"no column {column!r}")
        self._update(self._view, {column: values})

    def __len__(self) -> int:
        return self.nrows

    def __iter__(self) -> Iterator[str]:
        return iter(self.column_names)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.column_names

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._stream().__arrow_c_stream__(requested_schema)

    def _preview(self) -> _core.Rows:
        return (
            self._view.select(self._schema.names[:PREVIEW_COLUMNS]).slice(0, PREVIEW_ROWS).collect()
        )

    def __repr__(self) -> str:
        try:
            return self._caption()
        except (H5ColError, OSError, ValueError):
            return f"<h5table.{type(self).__name__} (closed or invalid)>"

    def __str__(self) -> str:
        """The first rows."""
        try:
            return preview_text(self._preview(), repr(self))
        except (H5ColError, OSError, ValueError):
            return repr(self)

    def _repr_html_(self) -> str | None:
        try:
            return preview_html(self._preview(), repr(self))
        except (H5ColError, OSError, ValueError):
            return None


class View(Tabular):
    """Some rows and columns of a table, in some order. Its values can be set; its shape cannot."""

    def __init__(self, table: Table, where: Any = None) -> None:
        self._table = table
        self._selected = apply_filter(table._view, where).bind()

    @classmethod
    def _from_core(cls, table: Table, view: _core.View) -> View:
        instance = cls.__new__(cls)
        instance._table, instance._selected = table, view.bind()
        return instance

    @property
    def _view(self) -> _core.View:
        return self._selected

    @property
    def count(self) -> int:
        """The number of rows."""
        return self._view.count()

    @property
    def row_positions(self) -> NDArray[np.int64]:
        """Where the rows are in the table."""
        return self._view.positions()

    def explain(self) -> QueryPlan:
        """Runs the filter, and reports which indexes it used and how much it read."""
        return explain_view(self._view)

    def use_indexes(self, enabled: bool) -> View:
        """The same view, with the table's indexes used or ignored."""
        return self._derive(self._view.use_indexes(enabled))

    def update(self, values: Mapping[str, Any]) -> int:
        """Sets columns in these rows of the table, and returns the number of rows."""
        return self._update(self._view, values)

    def _caption(self) -> str:
        # Counting would run the query.
        return (
            f"<h5table.View of {self._table.path!r} columns={self.column_names[:PREVIEW_COLUMNS]}>"
        )


Selection = View


def convert_value(value: Any) -> Any:
    """An expression, or a value as the library converts it."""
    return as_value(value) if isinstance(value, Expression) else value


def _get_key_name(key: Any) -> str:
    if isinstance(key, str):
        return key
    return _core.expr_name(as_expr(key))


def _validate_row_count(rows: int) -> int:
    if rows < 0:
        raise SchemaError(f"rows must not be negative, got {rows}")
    return rows


def _as_dicts(rows: _core.Rows) -> Iterator[dict[str, Any]]:
    columns = {name: to_scalars(parts) for name, parts in rows.take_parts()}
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
