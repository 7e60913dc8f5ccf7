"""The table: one class for files that the library opens, for memory and for h5py groups."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from . import _core
from ._declared import Specs, TableTarget, get_default_chunk_bytes
from ._location import DEFAULT_TABLE, Location, is_group, open_file
from ._optional import require
from ._rows import is_position, select_rows
from ._sources import as_source, is_instance
from ._storage import build_column_spec
from .column import Column, ListColumn
from .exceptions import ConformanceError, NotFoundError, SchemaError
from .expression import Expression, as_expr
from .indexes import SearchIndex, wrap_index
from .query import QueryPlan
from .schema import build_field_schema
from .specs import ColumnSpec, ListColumnSpec, TableSpec
from .view import Tabular, apply_filter, convert_value, explain_view

_NO_DEFAULT: Any = object()


class Table(Tabular):
    """A table in an HDF5 file. Each call reads one committed state, or makes one commit."""

    def __init__(self, group: Any) -> None:
        """The table in an ``h5py.Group``; see `open`."""
        self._attach(Table.open(group)._engine, group if is_group(group) else None)

    def _attach(self, core: _core.Table, group: Any, use_indexes: bool = True) -> None:
        self._handle: _core.Table | None = core
        self._group = group
        self._use_indexes = use_indexes
        self._location: Location | None = None

    @classmethod
    def _from_core(
        cls,
        core: _core.Table,
        group: Any = None,
        location: Location | None = None,
        use_indexes: bool = True,
    ) -> Self:
        table = cls.__new__(cls)
        table._attach(core, group, use_indexes)
        table._location = location
        return table

    @property
    def _engine(self) -> _core.Table:
        if self._handle is None:
            raise ValueError("the table is closed")
        return self._handle

    @property
    def _table(self) -> Table:  # type: ignore[override]
        return self

    @property
    def _view(self) -> _core.View:
        return self._engine.live_view(self._use_indexes)

    @property
    def _schema(self) -> _core.Schema:
        return self._engine.schema

    # Opening and creating

    @staticmethod
    def is_table_group(group: Any) -> bool:
        """Whether an h5py object is the group of an H5Col table."""
        return is_group(group) and _core.File.from_h5py(group).is_table(group.name)

    @classmethod
    def open(
        cls,
        group: Any,
        table: str | None = None,
        mode: str = "r",
        *,
        use_indexes: bool = True,
        **options: Any,
    ) -> Self:
        """The H5Col table in an ``h5py.Group``. Given a path, this is `h5table.open`."""
        if is_group(group) and table is None:
            file, name = _core.File.from_h5py(group), group.name
            if not file.is_table(name):
                raise ConformanceError(f"{name} is not an H5Col table")
            return cls._from_core(file.open(name), group, use_indexes=use_indexes)
        file, path, root, location = open_file(group, table, mode, options)
        return cls._from_core(file.open(path), root, location, use_indexes)

    @classmethod
    def _create_at(cls, target: Any, table: str | None, create_table: Any) -> Self:
        if is_group(target) and table is None:
            return cls._from_core(
                create_table(TableTarget(_core.File.from_h5py(target), target.name, target)), target
            )
        file, path, root, location = open_file(target, table or DEFAULT_TABLE, "create", {})
        group = None if root is None else root.require_group(path)
        return cls._from_core(
            create_table(TableTarget(file, path or DEFAULT_TABLE, group)), group, location
        )

    @classmethod
    def create(
        cls,
        group: Any,
        columns: Specs | TableSpec,
        *,
        title: str | None = None,
        description: str | None = None,
        index_columns: list[str] | None = None,
        column_order: list[str] | None = None,
        units_vocabulary: str | None = None,
        encoding_type: str | None = None,
        encoding_version: str | None = None,
        default_chunk_bytes: int | None = None,
        standard_references: bool = False,
        table: str | None = None,
    ) -> Self:
        """An empty table, stored exactly as the specs say.

        ``group`` is an ``h5py.Group``, or the path of a file, in which ``table`` names the group.
        """
        table_options = {
            "title": title,
            "description": description,
            "index_columns": index_columns,
            "column_order": column_order,
            "units_vocabulary": units_vocabulary,
            "encoding_type": encoding_type,
            "encoding_version": encoding_version,
            "standard_references": standard_references,
        }
        return cls._create_at(
            group,
            table,
            lambda target: target.create(columns, default_chunk_bytes, **table_options),
        )

    @classmethod
    def from_arrays(
        cls,
        group: Any,
        arrays: Mapping[str, Any],
        *,
        specs: Specs | None = None,
        table: str | None = None,
        **table_kwargs: Any,
    ) -> Self:
        """`create`, then `append`. Without specs, text is as wide as its longest value.

        Data that such specs cannot represent is stored as `h5table.write` stores it.
        """
        return cls._create_at(
            group, table, lambda target: target.from_arrays(arrays, specs, table_kwargs)
        )

    @classmethod
    def from_arrow(
        cls, group: Any, table: Any, *, specs: Specs | None = None, **table_kwargs: Any
    ) -> Self:
        """`create` from `specs_from_arrow`, then `append`. Data must not contain a fill value.

        Types that have no spec are stored as `h5table.write` stores them.
        """
        return cls._create_at(
            group, None, lambda target: target.from_arrow(table, specs, table_kwargs)
        )

    def close(self) -> None:
        """Releases the file. Every write is committed already; an h5py file stays open."""
        self._handle = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._location is None:
            raise TypeError("a table pickles as its path, or as a URL that has no credentials")
        return _reopen, (self._location, self.path, self._use_indexes)

    # Description

    @property
    def path(self) -> str:
        """The path of the table's group in its file."""
        return self._engine.path

    @property
    def group(self) -> Any:
        """The ``h5py.Group``, if the table was opened through h5py."""
        if self._group is None:
            raise AttributeError("only a table that was opened through h5py has h5py objects")
        from ._h5py import load_plugins

        load_plugins()
        return self._group if self._group.name == self.path else self._group[self.path]

    @property
    def nrows(self) -> int:
        """The number of rows. Deleted rows do not count."""
        return self._engine.nrows

    @property
    def attributes(self) -> dict[str, Any]:
        """The HDF5 attributes of the table's group."""
        return self._engine.file.attributes(self.path)

    @property
    def version(self) -> Any:
        """The table's revision of H5Col, or None."""
        return self.attributes.get("VERSION")

    @property
    def title(self) -> Any:
        """The title, or None."""
        return self.attributes.get("TITLE")

    @property
    def description(self) -> Any:
        """The description, or None."""
        return self.attributes.get("description")

    @property
    def generation(self) -> int | None:
        """The token that indexes are checked against, or None if there never was an index."""
        token = self.attributes.get("GENERATION")
        return int(token) if isinstance(token, np.uint64) else None

    @property
    def index_columns(self) -> list[str]:
        """The columns that label the rows, outermost first."""
        return self._engine.index_columns

    def info(self) -> dict[str, Any]:
        """The table's size, and how each column is stored."""
        return self._engine.info()

    @property
    def chunks_read(self) -> int:
        """How many chunks of columns this table's queries have read so far."""
        return self._engine.chunks_read

    def count(self, where: Any = None) -> int:
        """The number of rows that match the predicate."""
        return apply_filter(self._view, where).count()

    def explain(self, where: Any = None) -> QueryPlan:
        """``where(...).explain()``."""
        return explain_view(apply_filter(self._view, where))

    def validate(self, *, deep: bool = False) -> None:
        """Raises `ConformanceError` at the first violation of H5Col.

        ``deep`` also decodes every value, and compares each valid index with its column.
        """
        self._engine.validate(deep)

    def _caption(self) -> str:
        return f"<h5table.Table {self.path!r} nrows={self.nrows}>"

    # Rows

    def append(self, data: Any, *, maintain_indexes: bool = False, **options: Any) -> None:
        """Adds a batch of rows: all of them, or on an error none. Columns match by name.

        An omitted column takes its default, or is missing. Indexes that were built on request go
        stale, unless ``maintain_indexes`` is set. ``options`` are for reading a file.
        """
        core = self._engine
        core.append(as_source(data, core.input_schema), maintain_indexes, options)

    extend = append

    def append_row(self, row: Any = None, /, **values: Any) -> None:
        """Adds one row: a dict, a dataclass instance, a tuple in column order, or keywords."""
        if row is not None and values:
            raise TypeError("pass the row as one object or as keywords, not both")
        self._engine.append_row(values if row is None else row)

    def _resolve_rows(self, rows: Any) -> _core.View:
        # As a predicate, None or an empty list would select every row.
        match rows:
            case None:
                raise SchemaError("rows cannot be None; pass slice(None) to select all rows")
            case Tabular():
                return rows._view
            case str() | Expression() | [str() | list() | tuple() | Expression(), *_]:
                return apply_filter(self._view, rows)
        return select_rows(self._view, rows)

    def delete(self, rows: Any) -> int:
        """Deletes the rows of a predicate, a view, positions, a slice or a mask; returns how many.

        No data moves. Until `compact`, other H5Col readers reject the table.
        """
        return self._engine.delete(self._resolve_rows(rows))

    def update(self, rows: Any, values: Mapping[str, Any]) -> int:
        """Sets columns in the rows, selected as for `delete`, and returns the number of rows.

        Each value is one for all rows, one for each row, or an expression over the old values.
        """
        if is_position(rows):
            values = {
                k: v if isinstance(v, Expression) else _core.Cell(v) for k, v in values.items()
            }
        return self._update(self._resolve_rows(rows), values)

    def truncate(self, nrows: int, *, maintain_indexes: bool = False) -> None:
        """Keeps only the first ``nrows`` rows."""
        if nrows < 0:
            raise SchemaError(f"nrows must not be negative, got {nrows}")
        self._engine.truncate(nrows, maintain_indexes)

    def compact(self) -> None:
        """Removes deleted rows permanently, and frees their space."""
        self._engine.compact()

    def recode(self, codec: str) -> None:
        """Rewrites the table with the ``"portable"`` or the ``"packed"`` codec."""
        self._engine.recode(codec)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Self]:
        """Makes the block's writes to this file one commit. An exception rolls them back.

        Other threads and other asyncio tasks never join it, even those that the block starts.
        """
        with self._engine.transaction():
            yield self

    def save(
        self, path: str | os.PathLike[str], table: str = DEFAULT_TABLE, *, overwrite: bool = False
    ) -> None:
        """Copies the table, with its indexes, into a new or an existing file."""
        self._engine.save(os.fspath(path), table, overwrite)

    # Columns

    def add_column(
        self,
        spec: ColumnSpec | ListColumnSpec | str,
        kind: Any = None,
        values: Any = None,
        *,
        default: Any = _NO_DEFAULT,
        default_chunk_bytes: int | None = None,
    ) -> Column | ListColumn:
        """Adds a column, from a spec or from a name.

        ``kind`` is a type such as ``h5table.float64(ge=0)``, ``int | None`` or an Arrow type;
        without it the type is inferred. Existing rows take ``values``, or else ``default``, or
        else are missing.
        """
        if not isinstance(spec, str):
            chunk_bytes = default_chunk_bytes or get_default_chunk_bytes(self._group)
            self._engine.add_column(build_column_spec(spec), chunk_bytes)
            return self[spec.name]
        if isinstance(kind, list | np.ndarray | range) and values is None:
            kind, values = None, kind
        declared_schema = None
        if is_instance(kind, "pyarrow", "DataType") and default is _NO_DEFAULT:
            declared_schema = _core.Schema(require("pyarrow").schema([(spec, kind)]))
        elif kind is not None or default is not _NO_DEFAULT:
            kind = type(default) | None if kind is None else kind
            declared_schema = build_field_schema(
                spec, kind, *([] if default is _NO_DEFAULT else [default])
            )
        elif values is None:
            raise SchemaError(f"column {spec!r} needs a type, values or a default")
        self._engine.add_field(spec, declared_schema, convert_value(values))
        return self[spec]

    def add_computed_column(self, name: str, expression: Expression | str) -> None:
        """Adds a column that is evaluated when it is read, and never stored."""
        self._engine.add_computed_column(name, as_expr(expression))

    def materialize_column(self, name: str) -> None:
        """Stores a computed column's values. Appends and updates keep them current."""
        self._engine.materialize_column(name)

    def drop_column(self, name: str) -> None:
        """Removes a column and its indexes."""
        self._engine.drop_column(name)

    def rename_column(self, old: str, new: str) -> None:
        """Renames a column."""
        self._engine.rename_column(old, new)

    def __setitem__(self, column: str, values: Any) -> None:
        """Replaces a column's values, or adds the column."""
        if column in self:
            super().__setitem__(column, values)
        else:
            self._engine.add_field(column, None, convert_value(values))

    def __delitem__(self, column: str) -> None:
        self.drop_column(column)

    # Indexes

    def build_index(
        self,
        column: str,
        kind: str | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
    ) -> SearchIndex:
        """Builds a ``CHUNK_MINMAX``, ``SORTED_ROWS``, ``BITMAP`` or ``CHUNK_BLOOM`` index.

        The default is a bitmap for booleans and categories, and otherwise a zone map.
        """
        return wrap_index(self, self._engine.build_index(column, kind, name, description), column)

    add_search_index = build_index

    @property
    def search_indexes(self) -> dict[str, SearchIndex]:
        """The indexes by name."""
        return {info.name: wrap_index(self, info) for info in self._engine.indexes()}

    def _list_column_indexes(self, column: str) -> list[SearchIndex]:
        matches = (info for info in self._engine.indexes() if column in info.columns)
        return [wrap_index(self, info, column) for info in matches]

    def index_is_valid(self, index: Any) -> bool:
        """Whether an index, given as a `SearchIndex`, a name or a dataset, is current."""
        try:
            return SearchIndex(index, self).is_valid
        except NotFoundError:
            return False

    def drop_index(self, index: SearchIndex | str) -> None:
        """Removes an index."""
        self._engine.drop_index(index if isinstance(index, str) else index.name)

    def refresh_indexes(self) -> int:
        """Rebuilds the stale indexes, and returns their number."""
        return self._engine.refresh_indexes()


def _reopen(location: Location, path: str, use_indexes: bool) -> Table:
    return Table.open(
        location.name, path, location.mode, use_indexes=use_indexes, **location.options
    )
