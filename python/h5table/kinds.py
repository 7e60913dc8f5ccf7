"""Column types with constraints, for ``Annotated`` in a dataclass."""

from __future__ import annotations

import builtins
import dataclasses
import json
from collections.abc import Mapping
from typing import Any, TypedDict, Unpack

from .exceptions import SchemaError


@dataclasses.dataclass(frozen=True, eq=False)
class Kind:
    """A column's type and rules. The functions of this module create them."""

    type: str
    rules: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    nullable: builtins.bool = False
    # A list's item, or a struct's members: each a Kind or an annotation.
    children: Mapping[str, Any] | None = None


class Nulls(TypedDict, total=False):
    """``nullable`` allows None. So does ``null_value``, which is also stored as null."""

    nullable: builtins.bool
    null_value: Any


class Bounds(Nulls, total=False):
    """Values must be at least ``ge``, above ``gt``, at most ``le`` and below ``lt``."""

    ge: Any
    gt: Any
    le: Any
    lt: Any


class Lengths(Nulls, total=False):
    """Lengths count characters, bytes or items."""

    min_length: int
    max_length: int


class TextRules(Lengths, total=False):
    """``pattern`` is a regular expression that must match somewhere in the text."""

    pattern: str


def _make_kind(
    name: str, keywords: Mapping[str, Any], allowed: Any, children: Mapping[str, Any] | None = None
) -> Kind:
    supported = sorted(allowed.__optional_keys__)
    for keyword in keywords:
        if keyword not in supported:
            raise TypeError(
                f"unexpected keyword {keyword!r}; expected one of {', '.join(supported)}"
            )
    rules = {rule: value for rule, value in keywords.items() if value is not None}
    nullable = rules.pop("nullable", False) or "null_value" in rules
    return Kind(name, rules, nullable, children)


class _OrderedTypeFactory:
    """Creates the `Kind` of one type that takes bounds."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, **rules: Unpack[Bounds]) -> Kind:
        return _make_kind(self._name, rules, Bounds)

    def __repr__(self) -> str:
        return f"h5table.{self._name}"


int8, int16, int32, int64 = map(_OrderedTypeFactory, ["int8", "int16", "int32", "int64"])
uint8, uint16, uint32, uint64 = map(_OrderedTypeFactory, ["uint8", "uint16", "uint32", "uint64"])
float16, float32, float64 = map(_OrderedTypeFactory, ["float16", "float32", "float64"])
date, time = map(_OrderedTypeFactory, ["date", "time"])


def _validate_unit(unit: str) -> str:
    if unit not in ("s", "ms", "us", "ns"):
        raise SchemaError(f"unit must be 's', 'ms', 'us' or 'ns', not {unit!r}")
    return unit


def timestamp(unit: str = "us", timezone: str | None = None, **rules: Unpack[Bounds]) -> Kind:
    """Instants in a time zone or, without one, wall-clock times."""
    zone = "" if timezone is None else f", {json.dumps(timezone)}"
    return _make_kind(f"Timestamp({_validate_unit(unit)}{zone})", rules, Bounds)


def duration(unit: str = "us", **rules: Unpack[Bounds]) -> Kind:
    """Time intervals."""
    return _make_kind(f"Duration({_validate_unit(unit)})", rules, Bounds)


def decimal(precision: int, scale: int, **rules: Unpack[Bounds]) -> Kind:
    """Exact numbers of up to 38 digits, ``scale`` of them after the point."""
    return _make_kind(f"decimal({precision}, {scale})", rules, Bounds)


def bool(**rules: Unpack[Nulls]) -> Kind:
    """True or False."""
    return _make_kind("bool", rules, Nulls)


def string(**rules: Unpack[TextRules]) -> Kind:
    """Text of any length, unless ``max_length`` limits it."""
    return _make_kind("text", rules, TextRules)


def dictionary(**rules: Unpack[TextRules]) -> Kind:
    """Text that reads back as categories."""
    return _make_kind("Dictionary(Int32, Utf8)", rules, TextRules)


def bytes(**rules: Unpack[Lengths]) -> Kind:
    """Byte strings."""
    return _make_kind("bytes", rules, Lengths)


def list(item: Any = None, **rules: Unpack[Lengths]) -> Kind:
    """Lists of ``item``, a kind or a type. Without it, the annotation ``list[T]`` decides."""
    return _make_kind("list", rules, Lengths, None if item is None else {"item": item})


def struct(members: Mapping[str, Any], *, nullable: builtins.bool = False) -> Kind:
    """Records whose members have these kinds or types. They read back as dicts."""
    return Kind("struct", {}, nullable, dict(members))


def complex64(*, nullable: builtins.bool = False) -> Kind:
    """Complex numbers of two float32."""
    return struct(dict.fromkeys("ri", float32(nullable=True)), nullable=nullable)


def complex128(*, nullable: builtins.bool = False) -> Kind:
    """Complex numbers of two float64."""
    return struct(dict.fromkeys("ri", float64(nullable=True)), nullable=nullable)


def object(*, nullable: builtins.bool = False) -> Kind:
    """Any JSON-serializable value."""
    return Kind("json", {}, nullable)
