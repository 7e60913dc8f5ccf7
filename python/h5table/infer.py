"""Infers specs from data, with the storage that h5col chooses for it."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from . import _core
from ._optional import require
from ._storage import ANNOTATION_ATTRIBUTES, check_attribute_name
from .booleans import bool_dtype
from .exceptions import SchemaError, UnsupportedError
from .specs import ColumnSpec, LeafValuesSpec, ListColumnSpec, NestedListSpec, StringValuesSpec
from .strings import FixedString

_PREFIX = "h5col."
# Metadata that describes a field's type or rules, and is not an attribute of the column.
_TYPE_KEYS = ("ARROW:", "PARQUET:", "h5table.")


def spec_from_array(name: str, values: Any) -> ColumnSpec:
    """Text gets the width of its longest value. Anything else keeps its dtype."""
    ((_, (kind, mask, array)),) = _core.Rows.from_columns({name: values}).take_parts()
    if kind == "objects" and (mask is None or not mask.all()):
        array = np.array(array, "S")
    elif kind != "plain" or array.dtype.kind in ("mM" if mask is None else "mMb"):
        raise UnsupportedError(f"column {name!r} has a type that no spec describes")
    if array.dtype.kind == "T":
        array = np.strings.encode(array, "utf-8")
    if array.dtype.kind == "S":
        return ColumnSpec(name=name, dtype=FixedString(max(array.dtype.itemsize, 1)))
    is_number = isinstance(values, np.ndarray) and values.dtype.kind in "iuf"
    return ColumnSpec(name=name, dtype=values.dtype if is_number else array.dtype)


def specs_from_arrow(table: Any) -> list[ColumnSpec | ListColumnSpec]:
    """A spec for each column of Arrow data, to adjust and pass to `Table.from_arrow`.

    Types that H5Col lacks, such as timestamps, have no spec; `h5table.write` stores those.
    """
    table = require("pyarrow").table(table)
    if duplicates := [name for name, count in Counter(table.column_names).items() if count > 1]:
        raise SchemaError(f"duplicate column names: {duplicates}")
    specs = []
    for field, column in zip(table.schema, table.columns, strict=True):
        _core.check_name(field.name)
        spec = _infer_column_spec(field.name, column)
        _apply_metadata(spec, field.metadata or {})
        specs.append(spec)
    return specs


def _infer_column_spec(name: str, column: Any) -> ColumnSpec | ListColumnSpec:
    compute, types = require("pyarrow.compute"), require("pyarrow.types")
    if types.is_dictionary(column.type):
        chunks = column.unify_dictionaries().chunks
        index_type = column.type.index_type
        return ColumnSpec(
            name=name,
            dtype=_to_numpy_dtype(name, index_type)
            if types.is_signed_integer(index_type)
            else None,
            categories=chunks[0].dictionary.to_pylist() if chunks else [],
            ordered=column.type.ordered or None,
        )
    values = _infer_values_spec(name, column)
    if isinstance(values, NestedListSpec):
        return ListColumnSpec(name=name, values=values.values, nullable=values.nullable)
    if isinstance(values, LeafValuesSpec):
        return ColumnSpec(name=name, dtype=values.dtype)
    max_length = compute.max(compute.binary_length(column.cast("large_string"))).as_py()
    return ColumnSpec(name=name, dtype=FixedString(max_length or 1))


def _infer_values_spec(
    name: str, values: Any
) -> LeafValuesSpec | StringValuesSpec | NestedListSpec:
    types = require("pyarrow.types")
    arrow_type, nullable = values.type, values.null_count > 0
    if types.is_list(arrow_type) or types.is_large_list(arrow_type):
        items = require("pyarrow.compute").list_flatten(values)
        return NestedListSpec(values=_infer_values_spec(name, items), nullable=nullable)
    if arrow_type in ("string", "large_string", "string_view"):
        return StringValuesSpec(nullable=nullable)
    return LeafValuesSpec(dtype=_to_numpy_dtype(name, arrow_type))


def _to_numpy_dtype(name: str, arrow_type: Any) -> np.dtype[Any]:
    types = require("pyarrow.types")
    if types.is_boolean(arrow_type):
        return bool_dtype()
    if types.is_fixed_size_binary(arrow_type):
        return np.dtype(f"V{arrow_type.byte_width}")
    if types.is_integer(arrow_type):
        return np.dtype(str(arrow_type))
    if types.is_float32(arrow_type) or types.is_float64(arrow_type):
        return np.dtype(f"f{arrow_type.byte_width}")
    raise UnsupportedError(
        f"column {name!r}: no spec describes {arrow_type}; h5table.write stores it"
    )


def _apply_metadata(spec: ColumnSpec | ListColumnSpec, metadata: dict[bytes, bytes]) -> None:
    attributes = {}
    for raw_key, raw_value in metadata.items():
        key, value = raw_key.decode(), raw_value.decode()
        annotation = key.removeprefix(_PREFIX)
        if key.startswith(_TYPE_KEYS):
            continue
        if annotation == key:
            check_attribute_name(key)
            attributes[key] = value
        elif annotation in ANNOTATION_ATTRIBUTES:
            setattr(spec, annotation, value)
        else:
            setattr(spec, annotation, _parse_annotation(spec, annotation, value))
    spec.attributes = attributes or None


def _parse_annotation(spec: ColumnSpec | ListColumnSpec, annotation: str, value: str) -> Any:
    schema_error = SchemaError(f"column {spec.name!r} cannot have {_PREFIX}{annotation}={value!r}")
    if not isinstance(spec, ColumnSpec):
        raise schema_error
    if annotation == "ordered" and spec.is_categorical and value in ("true", "false"):
        return value == "true"
    if annotation not in ("valid_min", "valid_max") or spec.is_categorical or spec.is_boolean:
        raise schema_error
    try:
        return spec.resolved_dtype().type(value)
    except (ValueError, OverflowError, TypeError) as error:
        raise schema_error from error
