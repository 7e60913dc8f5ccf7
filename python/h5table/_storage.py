"""Converts specs to the library's storage descriptions."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from . import _core
from .exceptions import FillValueError, ReservedNameError, SchemaError
from .filters import FilterPipeline
from .missing import recommended_fill, validate_fill_outside_range
from .specs import (
    ColumnSpec,
    LeafValuesSpec,
    ListColumnSpec,
    NestedListSpec,
    StringValuesSpec,
    TableSpec,
)
from .strings import FixedString

ANNOTATION_ATTRIBUTES = ("units", "units_vocabulary", "description")

AnySpec = ColumnSpec | ListColumnSpec | LeafValuesSpec | StringValuesSpec | NestedListSpec


def check_attribute_name(name: str) -> None:
    """Rejects the names of attributes that H5Col or a spec's own fields write."""
    if name in ANNOTATION_ATTRIBUTES or name == "ordered" or name.startswith("h5table."):
        raise ReservedNameError(f"the attribute name {name!r} is reserved")
    _core.check_name(name.replace("/", "_"))


def build_table_attributes(spec: TableSpec) -> dict[str, Any]:
    """The attributes of the table's group."""
    attributes = {
        "TITLE": spec.title,
        "description": spec.description,
        "units_vocabulary": spec.units_vocabulary,
        "encoding-type": spec.encoding_type,
        "encoding-version": spec.encoding_version,
    }
    return {name: value for name, value in attributes.items() if value is not None}


def get_leaf_spec(spec: AnySpec) -> ColumnSpec | LeafValuesSpec | StringValuesSpec:
    """The spec of a column's values, below any levels of lists."""
    while isinstance(spec, ListColumnSpec | NestedListSpec):
        spec = spec.values
    return spec


def build_column_spec(spec: ColumnSpec | ListColumnSpec) -> _core.ColumnSpec:
    """The library's form of a column's spec."""
    attributes = dict(spec.attributes or {})
    for name in attributes:
        check_attribute_name(name)
    if isinstance(spec, ListColumnSpec):
        attributes |= _get_annotations(spec)
    try:
        storage = _build_storage(spec)
    except (SchemaError, FillValueError) as error:
        raise type(error)(f"column {spec.name!r}: {error}") from None
    has_explicit_fill = getattr(get_leaf_spec(spec), "fill_value", None) is not None
    return _core.ColumnSpec(spec.name, storage, attributes, not has_explicit_fill)


def _get_annotations(spec: AnySpec) -> dict[str, Any]:
    return {
        name: value for name in ANNOTATION_ATTRIBUTES if (value := getattr(spec, name)) is not None
    }


def _build_storage(spec: AnySpec) -> _core.Storage:
    if not isinstance(spec, AnySpec):
        raise SchemaError(f"{spec!r} is not a spec")
    chunk_rows = spec.chunks[0] if isinstance(spec.chunks, tuple | list) else spec.chunks
    if chunk_rows is not None and operator.index(chunk_rows) < 1:
        raise SchemaError(f"chunks must be at least one row, not {chunk_rows}")
    filters = FilterPipeline(spec.filters or ())
    chunking = chunk_rows, [(f.plugin_id, f.optional, f.cd_values, f.name) for f in filters]
    if isinstance(spec, StringValuesSpec):
        return _core.Storage.strings(spec.nullable, chunking)
    if isinstance(spec, ListColumnSpec | NestedListSpec):
        return _core.Storage.list(spec.nullable, chunking, _build_storage(spec.values))
    dtype = spec.resolved_dtype()
    if isinstance(spec, LeafValuesSpec) and dtype.hasobject:
        raise SchemaError("list items cannot have a variable length; use StringValuesSpec")
    fill, bounds = _encode_fill_and_bounds(spec, dtype)
    categories = None
    if isinstance(spec, ColumnSpec) and spec.categories is not None:
        categories = list(spec.categories), spec.ordered
    return _core.Storage.cells(dtype, fill, chunking, categories, _get_annotations(spec) | bounds)


def _encode_fill_and_bounds(
    spec: ColumnSpec | LeafValuesSpec, dtype: np.dtype[Any]
) -> tuple[bytes | None, dict[str, Any]]:
    bounds = {"valid_min": spec.valid_min, "valid_max": spec.valid_max}
    bounds = {name: bound for name, bound in bounds.items() if bound is not None}
    fill = spec.fill_value
    if spec.is_boolean:
        if fill is not None or bounds:
            raise SchemaError("a boolean column cannot have fill_value, valid_min or valid_max")
        return None, {}
    if fill is None:
        has_signed_codes = (
            isinstance(spec, ColumnSpec) and spec.is_categorical and dtype.kind == "i"
        )
        fill = -1 if has_signed_codes else recommended_fill(dtype)
    if dtype.hasobject:
        return fill.encode() if isinstance(fill, str) else bytes(fill), {}
    element = _to_element(fill, dtype)
    bounds = {name: _to_element(bound, dtype) for name, bound in bounds.items()}
    validate_fill_outside_range(element, **bounds)
    return element.tobytes(), bounds


def _to_element(value: Any, dtype: np.dtype[Any]) -> Any:
    """``value`` as one element of ``dtype``. Only a float may be rounded."""
    if dtype.kind == "S":
        return np.array(FixedString.from_dtype(dtype).encode_scalar(value), dtype)
    type_error = SchemaError(f"{value!r} is not a value of type {dtype}")
    try:
        with np.errstate(over="raise", invalid="raise"):
            element = np.empty(1, dtype)
            element[0] = value
    except (ValueError, TypeError, ArithmeticError) as error:
        raise type_error from error
    if dtype.kind in "iu" and element.item() != value:
        raise type_error
    if isinstance(value, bytes) and len(value) != dtype.itemsize:
        raise type_error
    return element.reshape(element.shape[1:])
