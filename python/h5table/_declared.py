"""Creates tables from specs, in an h5py group or in a file that the library opens."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from . import _core
from ._optional import require
from ._storage import build_column_spec, build_table_attributes, get_leaf_spec
from .exceptions import FillValueError, SchemaError, UnsupportedError
from .infer import spec_from_array, specs_from_arrow
from .specs import ColumnSpec, ListColumnSpec, NestedListSpec, StringValuesSpec, TableSpec

Specs = Sequence[ColumnSpec | ListColumnSpec]


def get_default_chunk_bytes(group: Any) -> int | None:
    """h5col's chunk size for an h5py ``group``; otherwise None, for the library's default."""
    if group is None:
        return None
    from . import _h5py

    return _h5py.default_chunk_bytes(group)


class TableTarget:
    """The file, path and optional h5py group in which to create a table."""

    def __init__(self, file: _core.File, path: str, group: Any) -> None:
        self.file, self.path, self.group = file, path, group

    @contextlib.contextmanager
    def _rollback_on_error(self) -> Iterator[None]:
        if self.group is None:
            with self.file.transaction():
                yield
            return
        links, attributes = set(self.group), set(self.group.attrs)
        try:
            yield
        except BaseException:
            for name in set(self.group.attrs) - attributes:
                del self.group.attrs[name]
            for name in set(self.group) - links:
                del self.group[name]
            raise

    def create(
        self, columns: Specs | TableSpec, chunk_bytes: int | None, **table_options: Any
    ) -> _core.Table:
        """Creates an empty table."""
        spec = (
            columns if isinstance(columns, TableSpec) else build_table_spec(columns, table_options)
        )
        by_name = {column.name: column for column in spec.columns}
        return self.file.create(
            self.path,
            [build_column_spec(by_name[name]) for name in spec.ordered_names],
            spec.index_columns,
            build_table_attributes(spec),
            chunk_bytes or get_default_chunk_bytes(self.group),
            table_options.get("standard_references", False),
        )

    def create_and_append(
        self, specs: Specs, data: Any, keywords: Mapping[str, Any]
    ) -> _core.Table:
        """Creates a table from ``specs`` and appends ``data``, atomically."""
        table_options = dict(keywords)
        with self._rollback_on_error():
            table = self.create(
                specs, table_options.pop("default_chunk_bytes", None), **table_options
            )
            table.append(data, False)
        return table

    def write(self, data: Any, keywords: Mapping[str, Any]) -> _core.Table:
        """Writes ``data`` with storage that the library infers, which can represent any value."""
        table_options = {
            key: value for key, value in keywords.items() if key != "default_chunk_bytes"
        }
        index_columns, column_order = (
            table_options.pop("index_columns", None),
            table_options.pop("column_order", None),
        )
        options = {
            "index_columns": list(index_columns or ()),
            "attributes": build_table_attributes(build_table_spec([], table_options)),
            "standard_references": table_options.get("standard_references", False),
        }
        with self._rollback_on_error():
            return self.file.write(
                self.path, data.select(column_order) if column_order else data, options
            )

    def from_arrays(
        self, arrays: Mapping[str, Any], specs: Specs | None, keywords: Mapping[str, Any]
    ) -> _core.Table:
        """See `Table.from_arrays`."""
        rows = _core.Rows.from_columns(dict(arrays))
        if specs is not None:
            return self.create_and_append(specs, rows, keywords)
        try:
            inferred = [spec_from_array(name, values) for name, values in arrays.items()]
            return self.create_and_append(inferred, rows, keywords)
        except (UnsupportedError, FillValueError):
            return self.write(rows, keywords)

    def from_arrow(
        self, data: Any, specs: Specs | None, keywords: Mapping[str, Any]
    ) -> _core.Table:
        """See `Table.from_arrow`."""
        table = require("pyarrow").table(data)
        if specs is None:
            try:
                specs = specs_from_arrow(table)
            except UnsupportedError:
                return self.write(table, keywords)
            if any(_has_null_booleans(spec, table[spec.name]) for spec in specs):
                return self.write(table, keywords)
        by_name = {spec.name: spec for spec in specs}
        if sorted(spec.name for spec in specs) != sorted(table.column_names):
            raise SchemaError(
                f"specs name the columns {list(by_name)}, but the data has {table.column_names}"
            )
        for name, spec in by_name.items():
            _check_fill_collision(spec, table[name])
        try:
            return self.create_and_append(
                [by_name[name] for name in table.column_names], table, keywords
            )
        except FillValueError as error:
            raise FillCollisionError(*error.args) from None


class FillCollisionError(SchemaError, FillValueError):
    """Imported data contains its column's fill value."""


def build_table_spec(columns: Specs, table_options: Mapping[str, Any]) -> TableSpec:
    """A spec from the keywords of `Table.create`."""
    spec_fields = {
        k: v for k, v in table_options.items() if v is not None and k != "standard_references"
    }
    return TableSpec(columns=columns, **spec_fields)


def _flatten_lists(spec: ColumnSpec | ListColumnSpec | NestedListSpec, values: Any) -> Any:
    """The leaf values, with every list level flattened."""
    level: Any = spec
    while isinstance(level, ListColumnSpec | NestedListSpec):
        level, values = level.values, require("pyarrow.compute").list_flatten(values)
    return values


def _has_null_booleans(spec: ColumnSpec | ListColumnSpec, values: Any) -> bool:
    items = _flatten_lists(spec, values)
    return bool(items.type == "bool" and items.null_count)


def _check_fill_collision(spec: ColumnSpec | ListColumnSpec, values: Any) -> None:
    """Arrow has explicit nulls, so a value that equals the fill is data, and would be lost."""
    leaf = get_leaf_spec(spec)
    if isinstance(leaf, StringValuesSpec) or getattr(leaf, "is_categorical", False):
        return
    if leaf.fill_value is None or leaf.resolved_dtype().kind not in "iufSV":
        return
    items, dtype = _flatten_lists(spec, values).drop_null(), leaf.resolved_dtype()
    if dtype.kind in "SV":
        fill = leaf.fill_value
        fill = fill.encode() if isinstance(fill, str) else bytes(fill)
        contains_fill = (
            require("pyarrow.compute").index(items.cast("large_binary"), fill).as_py() >= 0
        )
    else:
        contains_fill = bool(np.any(items.to_numpy() == dtype.type(leaf.fill_value)))
    if contains_fill:
        raise FillCollisionError(
            f"column {spec.name!r} contains its fill value, {leaf.fill_value!r}"
        )
