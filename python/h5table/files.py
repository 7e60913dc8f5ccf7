"""The functions that open, list and create tables."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from . import _core
from ._declared import TableTarget
from ._location import DEFAULT_TABLE, open_file
from ._sources import as_source
from .result import name_list
from .schema import schema_of
from .specs import ColumnSpec, ListColumnSpec, TableSpec
from .table import Table


def open(
    source: Any,
    table: str | None = None,
    mode: str = "r",
    *,
    use_indexes: bool = True,
    **options: Any,
) -> Table:
    """Opens a table in a file, at a URL or under an h5py object.

    ``table`` is its path in the file; None finds the only one. ``mode="a"`` allows writes.
    ``use_indexes=False`` ignores all indexes, for files that are not trusted. The options are
    ``sync``, ``timeout`` (seconds to wait for a lock) and ``allow_external``.
    """
    file, path, group, location = open_file(source, table, mode, options)
    return Table._from_core(file.open(path), group, location, use_indexes)


def tables(source: Any, **options: Any) -> list[str]:
    """The paths of the tables in a file."""
    file, group_path, _, _ = open_file(source, None, "r", options)
    return [
        path
        for path in file.tables()
        if group_path is None or f"{path}/".startswith(f"{group_path}/")
    ]


def write(
    destination: Any,
    data: Any,
    table: str = DEFAULT_TABLE,
    codec: str = "portable",
    overwrite: bool = False,
    *,
    schema: Any = None,
    index_columns: Sequence[str] | None = None,
    title: str | None = None,
    description: str | None = None,
    standard_references: bool = False,
    sync: bool = True,
    **read_options: Any,
) -> Table:
    """Adds a table to a new or an existing file, and returns it open for writing.

    ``data`` is Arrow data, a dict of columns, a structured array, a list of rows or the path of a
    file, for which ``read_options`` override inference. ``schema`` is a dataclass or an Arrow
    schema that the data must fit; either can also be passed as ``data``, for an empty table.
    ``overwrite`` replaces a table of that name, and preserves the rest of the file.
    """
    file, path, group, location = open_file(destination, table, "create", {"sync": sync})
    rows, declared_schema = _resolve_source_and_schema(data, schema)
    attributes = {"TITLE": title, "description": description}
    options = {
        "codec": codec,
        "overwrite": overwrite,
        "standard_references": standard_references,
        "index_columns": name_list(index_columns),
        "schema": declared_schema,
        "attributes": {name: text for name, text in attributes.items() if text is not None},
    }
    core = file.write(path or DEFAULT_TABLE, rows, options, read_options)
    return Table._from_core(core, group, location)


def memory(source: Any, data: Any = None, *, codec: str = "portable", **read_options: Any) -> Table:
    """A compressed table in memory: from data, or from a schema and optionally its first rows.

    A schema is a dataclass, an Arrow schema, or specs.
    """
    is_spec_list = isinstance(source, list) and any(
        isinstance(entry, ColumnSpec | ListColumnSpec) for entry in source[:1]
    )
    if is_spec_list or isinstance(source, TableSpec):
        created = TableTarget(_core.File.memory(), DEFAULT_TABLE, None).create(source, None)
        table = Table._from_core(created.load())
        if data is not None:
            table.append(data, **read_options)
        return table
    rows, schema = (
        _resolve_source_and_schema(source, None)
        if data is None
        else _resolve_source_and_schema(data, source)
    )
    return Table._from_core(
        _core.Table.memory(rows, {"codec": codec, "schema": schema}, read_options)
    )


def load(source: str | os.PathLike[str], table: str | None = None, **options: Any) -> Table:
    """An independent copy in memory of a stored table, with its indexes."""
    return Table._from_core(open(source, table, **options)._engine.load())


def _resolve_source_and_schema(data: Any, schema: Any) -> tuple[Any, _core.Schema | None]:
    """The source of a new table's rows, and its schema if that is not the source's own."""
    if schema is None and _is_schema(data):
        schema, data = data, {}
    elif schema is None and isinstance(data, list) and data and dataclasses.is_dataclass(data[0]):
        schema = type(data[0])
    if schema is None:
        return as_source(data), None
    declared_schema = _core.Schema(schema_of(schema) if isinstance(schema, type) else schema)
    return as_source(data, declared_schema), declared_schema


def _is_schema(value: Any) -> bool:
    if isinstance(value, type):
        return dataclasses.is_dataclass(value)
    has_rows = hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
    return hasattr(value, "__arrow_c_schema__") and not has_rows
