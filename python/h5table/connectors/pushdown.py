"""Translates another engine's filter to a predicate that selects a superset of its rows.

The engine's own filter always runs afterwards. A false positive only costs time, but a false
negative drops a row, so a condition whose semantics differ between engines translates to None.
"""

from __future__ import annotations

import datetime
import decimal
import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import _core
from ..expression import Expression, field

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

_MAX_EXACT_FLOAT_INTEGER = 2**53


def stream_batches(source: Any, columns: list[str], pushed: Expression | None) -> _core.Stream:
    """The batches of one scan."""
    view: _core.View = source._filter_and_project(columns, pushed)
    return view.stream()


def combine_predicates(
    parts: Iterable[Expression | None], *, is_conjunction: bool
) -> Expression | None:
    """The conjunction or disjunction of ``parts``, where None is an untranslated condition."""
    parts = list(parts)
    translated = [part for part in parts if part is not None]
    if not translated or (not is_conjunction and len(translated) < len(parts)):
        return None
    return functools.reduce(operator.and_ if is_conjunction else operator.or_, translated)


class Instant(Expression):
    """A timestamp constant, from its count of ``unit`` since 1970."""

    __slots__ = ("zoned",)

    def __init__(self, count: int, unit: Any, zoned: bool) -> None:
        time = np.datetime_as_string(np.datetime64(count, unit), "ns" if unit == "ns" else "us")
        super().__init__(f"timestamp '{time}{'Z' if zoned else ''}'")
        self.zoned = zoned


class PredicateBuilder:
    """Builds the leaves of a filter, given each column's type and whether it is categorical.

    With ``nulls_match``, a negated condition is true for missing values, as it does in pandas.
    """

    def __init__(
        self, column_types: dict[str, tuple[str, bool]], *, nulls_match: bool = False
    ) -> None:
        self._column_types = column_types
        self._nulls_match = nulls_match

    def get_column_type(self, column: str) -> str | None:
        """``int``, ``float32``, ``float64``, ``text`` and so on."""
        return self._column_types[column][0] if column in self._column_types else None

    def compare(self, column: str, symbol: str, value: Any, negated: bool) -> Expression | None:
        """Compares ``column`` with the constant ``value``."""
        if symbol == "!=":
            symbol, negated = "==", not negated
        # Other engines order categories by label, and h5table by code.
        if not self._is_exactly_comparable(column, value) or (
            symbol != "==" and self._column_types[column][1]
        ):
            return None
        if (
            not negated
            and symbol in (">", ">=")
            and self.get_column_type(column) in ("float32", "float64")
        ):
            # To DuckDB and Polars, NaN is greater than every number. Here it matches a negation.
            complement: Expression = COMPARISONS["<=" if symbol == ">" else "<"](
                field(column), value
            )
            return ~complement
        return self._apply_negation(column, COMPARISONS[symbol](field(column), value), negated)

    def is_in(self, column: str, values: list[Any], negated: bool) -> Expression | None:
        """Tests whether ``column`` is in ``values``."""
        if column not in self._column_types or not all(
            self._is_exactly_comparable(column, value) for value in values
        ):
            return None
        if not values or any(isinstance(value, Instant) for value in values):
            return None
        membership = field(column).isin(values)
        return ~membership | field(column).is_null() if negated else membership

    def is_null(self, column: str, negated: bool) -> Expression | None:
        """Tests whether ``column`` is null."""
        if column not in self._column_types:
            return None
        return field(column).is_valid() if negated else field(column).is_null()

    def _apply_negation(self, column: str, condition: Expression, negated: bool) -> Expression:
        if not negated:
            return condition
        return ~condition | field(column).is_null() if self._nulls_match else ~condition

    def _is_exactly_comparable(self, column: str, value: Any) -> bool:
        """Whether every engine compares this column with this constant exactly."""
        match self.get_column_type(column), value:
            case ("bool", bool()) | ("int", int()) | ("text", str()) | ("bytes", bytes()):
                return True
            case ("int" | "float64", int() | float()) if abs(value) < _MAX_EXACT_FLOAT_INTEGER:
                return True
            case "float64", float():
                return not math.isnan(value)
            case "float32", int() | float():
                return abs(value) < _MAX_EXACT_FLOAT_INTEGER and float(np.float32(value)) == value
            case "decimal", decimal.Decimal():
                return value.is_finite()
            case "date", datetime.date():
                return not isinstance(value, datetime.datetime)
            case ("timestamp" | "instant") as kind, Instant():
                return value.zoned == (kind == "instant")
        return False
