"""Converts dataclasses and annotations to Arrow schemas."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import json
import math
import re
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from . import _core, kinds
from .exceptions import SchemaError
from .kinds import Kind

MAX_DEPTH = 16

_PLAIN_TYPES: dict[Any, Kind] = {
    bool: kinds.bool(),
    int: kinds.int64(),
    float: kinds.float64(),
    complex: kinds.complex128(),
    str: kinds.string(),
    bytes: kinds.bytes(),
    datetime.datetime: kinds.timestamp(),
    datetime.date: kinds.date(),
    datetime.time: kinds.time(),
    datetime.timedelta: kinds.duration(),
    np.complex64: kinds.complex64(),
    np.complex128: kinds.complex128(),
    np.str_: kinds.string(),
    dict: kinds.object(),
    Mapping: kinds.object(),
    object: kinds.object(nullable=True),
    Any: kinds.object(nullable=True),
}


def schema_of(row_type: type) -> _core.Schema:
    """The Arrow schema of a dataclass, with its constraints and defaults."""
    if not dataclasses.is_dataclass(row_type):
        raise SchemaError(f"{row_type!r} is not a dataclass")
    annotations = _get_member_types(row_type)
    columns = [
        _declare_field(member.name, annotations[member.name], _get_default(member))
        for member in dataclasses.fields(row_type)
    ]
    return _core.build_schema(columns)


def build_field_schema(name: str, kind: Any, default: Any = dataclasses.MISSING) -> _core.Schema:
    """A schema of one column, from a `Kind` or an annotation."""
    return _core.build_schema([_declare_field(name, kind, default)])


def _get_member_types(row_type: Any) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(row_type, include_extras=True)
    except NameError as error:
        raise SchemaError(f"cannot read the annotations of {row_type.__name__}: {error}") from None
    return {member.name: hints[member.name] for member in dataclasses.fields(row_type)}


def _get_default(member: dataclasses.Field[Any]) -> Any:
    """A factory may return a new value each time, so only an empty container is a default."""
    factory: Any = member.default_factory
    return factory() if factory in (list, dict, tuple) else member.default


def _declare_field(name: str, annotation: Any, default: Any, depth: int = 0) -> _core.Declared:
    if depth > MAX_DEPTH:
        raise SchemaError(f"{name!r} nests more than {MAX_DEPTH} levels deep")
    kind = _resolve_kind(name, annotation)
    if depth and "null_value" in kind.rules:
        raise SchemaError(f"{name!r}: null_value applies to a column, not to its items or members")
    rules = {rule: _to_json(value) for rule, value in kind.rules.items()}
    is_json = kind.type == "json"
    if default is not None and default is not dataclasses.MISSING:
        rules["default"] = json.dumps(default, allow_nan=False) if is_json else _to_json(default)
    metadata = {"h5table.rules": json.dumps(rules)} if rules else {}
    if is_json:
        metadata["ARROW:extension:name"] = "arrow.json"
    children = [
        _declare_field(child, inner, dataclasses.MISSING, depth + 1)
        for child, inner in (kind.children or {}).items()
    ]
    if kind.type in ("list", "struct") and not children:
        raise SchemaError(f"{name!r} needs the type of its items or members, as in list[int]")
    nullable = kind.nullable or default is None
    return name, "text" if is_json else kind.type, nullable, metadata, children


def _resolve_kind(name: str, annotation: Any) -> Kind:
    if _is_kind_factory(annotation):
        annotation = annotation()
    if isinstance(annotation, Kind):
        return annotation
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _resolve_annotated(name, arguments[0], arguments[1:])
    if origin in (typing.Union, types.UnionType):
        non_null_types = [option for option in arguments if option is not type(None)]
        if len(non_null_types) == 1:
            return dataclasses.replace(_resolve_kind(name, non_null_types[0]), nullable=True)
    elif origin in (list, Sequence) or (origin is tuple and arguments[1:] == (...,)):
        return kinds.list(*arguments[:1])
    elif origin is typing.Literal and all(isinstance(option, str) for option in arguments):
        return _make_enum_kind(arguments)
    elif isinstance(annotation, np.dtype):
        return _resolve_kind(name, annotation.type)
    elif isinstance(annotation, str):
        return Kind(annotation)
    elif isinstance(origin or annotation, type):
        return _resolve_class_kind(name, origin or annotation)
    raise SchemaError(f"{name!r}: {annotation!r} is not a type that a column can have")


def _resolve_class_kind(name: str, cls: type) -> Kind:
    if cls in _PLAIN_TYPES:
        return _PLAIN_TYPES[cls]
    if dataclasses.is_dataclass(cls):
        return kinds.struct(_get_member_types(cls))
    if issubclass(cls, np.bool_ | np.integer | np.floating) and not issubclass(cls, np.timedelta64):
        return Kind(np.dtype(cls).name)
    if issubclass(cls, enum.Enum) and all(isinstance(member.value, str) for member in cls):
        return _make_enum_kind([member.value for member in cls])
    if cls is list:
        return kinds.list()
    raise SchemaError(
        f"{name!r}: {cls.__name__} does not say how to store it; "
        "annotate it with a kind such as h5table.decimal(9, 2) or h5table.object()"
    )


def _is_kind_factory(value: Any) -> bool:
    """``h5table.int8`` without its parentheses."""
    return callable(value) and getattr(value, "__module__", None) == kinds.__name__


def _resolve_annotated(name: str, base: Any, extras: Sequence[Any]) -> Kind:
    declared = [extra for extra in extras if isinstance(extra, Kind) or _is_kind_factory(extra)]
    if not declared:
        return _resolve_kind(name, base)
    kind = _resolve_kind(name, declared[-1])
    children = kind.children
    if kind.type == "list" and children is None:
        children = _resolve_kind(name, base).children
    is_union = typing.get_origin(base) in (typing.Union, types.UnionType)
    nullable = kind.nullable or (is_union and type(None) in typing.get_args(base))
    return dataclasses.replace(kind, nullable=nullable, children=children)


def _make_enum_kind(labels: Sequence[str]) -> Kind:
    escaped = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", label) for label in labels)
    return kinds.string(pattern=f"^(?:{'|'.join(escaped)})$")


def _to_json(value: Any) -> Any:
    """A bound, a default or a sentinel, as the library reads it."""
    match value:
        case enum.Enum():
            return _to_json(value.value)
        case np.datetime64():
            return str(value)
        case np.generic() | np.ndarray():
            return _to_json(value.tolist())
        case float() if not math.isfinite(value):
            return str(value)
        case None | bool() | int() | float() | str():
            return value
        case complex():
            return _to_json({"r": value.real, "i": value.imag})
        case bytes():
            return value.hex()
        case decimal.Decimal():
            return format(value, "f")
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
        case re.Pattern() if value.flags == re.UNICODE:
            return value.pattern
        case Mapping():
            return {key: _to_json(member) for key, member in value.items()}
        case list() | tuple():
            return [_to_json(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _to_json(dataclasses.asdict(value))
    raise SchemaError(f"{value!r} cannot be a bound or a default")
