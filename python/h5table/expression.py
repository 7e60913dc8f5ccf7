"""Expressions over a table's columns, and the other forms that a filter can take."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np

from . import _core
from .exceptions import SchemaError


def _make_binary_operator(
    symbol: str, *, reflected: bool = False
) -> Callable[[Expression, Any], Expression]:
    def method(self: Expression, other: Any) -> Expression:
        left, right = self._expr, as_value(other)
        return Expression(right.binary(symbol, left) if reflected else left.binary(symbol, right))

    return method


def _make_method(function: str, doc: str) -> Callable[..., Expression]:
    def method(self: Expression, *arguments: Any) -> Expression:
        return call(function, self, *arguments)

    method.__doc__ = doc
    return method


class Expression:
    """A computation over the columns of each row. Start one with `field`, or from text.

    Combine conditions with ``&``, ``|`` and ``~``. Nulls propagate, as in SQL. NumPy's
    functions, such as ``numpy.sqrt``, return expressions too.
    """

    __slots__ = ("_expr",)

    def __init__(self, node: _core.Expr | str) -> None:
        self._expr = _core.Expr(node) if isinstance(node, str) else node

    __eq__ = _make_binary_operator("==")  # type: ignore[assignment]
    __ne__ = _make_binary_operator("!=")  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = (
        _make_binary_operator("<"),
        _make_binary_operator("<="),
        _make_binary_operator(">"),
        _make_binary_operator(">="),
    )
    __add__, __radd__ = _make_binary_operator("+"), _make_binary_operator("+", reflected=True)
    __sub__, __rsub__ = _make_binary_operator("-"), _make_binary_operator("-", reflected=True)
    __mul__, __rmul__ = _make_binary_operator("*"), _make_binary_operator("*", reflected=True)
    __truediv__, __rtruediv__ = (
        _make_binary_operator("/"),
        _make_binary_operator("/", reflected=True),
    )
    __floordiv__, __rfloordiv__ = (
        _make_binary_operator("//"),
        _make_binary_operator("//", reflected=True),
    )
    __mod__, __rmod__ = _make_binary_operator("%"), _make_binary_operator("%", reflected=True)

    def __and__(self, other: Any) -> Expression:
        return Expression(self._expr.binary("&", _as_condition(other)))

    def __rand__(self, other: Any) -> Expression:
        return Expression(_as_condition(other).binary("&", self._expr))

    def __or__(self, other: Any) -> Expression:
        return Expression(self._expr.binary("|", _as_condition(other)))

    def __ror__(self, other: Any) -> Expression:
        return Expression(_as_condition(other).binary("|", self._expr))

    def __invert__(self) -> Expression:
        return Expression(self._expr.negated())

    def __neg__(self) -> Expression:
        return call("negate", self)

    def __pos__(self) -> Expression:
        return self

    def __pow__(self, exponent: Any) -> Expression:
        return call("pow", self, exponent)

    def __rpow__(self, base: Any) -> Expression:
        return call("pow", base, self)

    def __getitem__(self, member: str) -> Expression:
        """A member of a struct."""
        if not isinstance(member, str):
            raise TypeError("an expression takes the name of a struct's member as its subscript")
        return call("member", self, member)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an expression has no truth value: write (a > 1) & (b < 2), with parentheses, "
            "instead of `and`, `or`, `not`, `in` and chained comparisons"
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        if ufunc.__name__ in _UFUNC_OPERATORS:
            return _UFUNC_OPERATORS[ufunc.__name__](*map(lit, inputs))
        return call(ufunc.__name__, *inputs)

    def isin(self, values: Iterable[Any]) -> Expression:
        """True where the value is one of ``values``."""
        if isinstance(values, str | bytes):
            raise TypeError(f"isin takes a collection of values, such as [{values!r}]")
        is_plain_array = type(values) is np.ndarray and values.dtype.kind in "biufUT"
        return Expression(
            self._expr.is_in(np.asarray(values).tolist() if is_plain_array else values)
        )

    def between(self, low: Any, high: Any) -> Expression:
        """True from ``low`` to ``high``, both included."""
        return Expression(_join_terms("&", [self >= low, self <= high]))

    def is_null(self) -> Expression:
        """True where the value is missing."""
        return Expression(self._expr.is_null())

    def is_valid(self) -> Expression:
        """True where the value is present."""
        return ~self.is_null()

    def cast(self, to: Any) -> Expression:
        """Converts to a type, given by name, as a Python type or as a NumPy dtype."""
        name = to if isinstance(to, str) else "text" if to is str else np.dtype(to).name
        return Expression(self._expr.cast(name))

    def overlaps(self, values: Iterable[Any]) -> Expression:
        """True where the list contains any of ``values``."""
        if isinstance(values, str | bytes):
            raise TypeError(f"overlaps takes a collection of values, such as [{values!r}]")
        return call("overlaps", self, *values)

    def date_trunc(self, unit: str) -> Expression:
        """The start of the second, minute, hour, day, week, month, quarter or year."""
        return call("date_trunc", unit, self)

    abs = __abs__ = _make_method("abs", "The absolute value.")
    round = __round__ = _make_method("round", "Rounds to some digits; a half goes away from zero.")
    floor = __floor__ = _make_method("floor", "Rounds down.")
    ceil = __ceil__ = _make_method("ceil", "Rounds up.")
    sqrt = _make_method("sqrt", "The square root.")
    exp = _make_method("exp", "The exponential.")
    log = _make_method("ln", "The natural logarithm.")
    log10 = _make_method("log10", "The logarithm to base 10.")
    is_nan = _make_method("is_nan", "True where the value is NaN.")
    is_finite = _make_method("is_finite", "True where the value is neither NaN nor infinite.")
    fill_null = _make_method("coalesce", "The first of this and the arguments that is not null.")
    lower = _make_method("lower", "The text in lower case.")
    upper = _make_method("upper", "The text in upper case.")
    strip = _make_method("trim", "The text without white space at its ends.")
    substr = _make_method("substr", "The text from a position, counted from 1, up to a length.")
    replace = _make_method(
        "replace", "The text with each occurrence of one text replaced by another."
    )
    startswith = _make_method("starts_with", "True where the text has that prefix.")
    endswith = _make_method("ends_with", "True where the text has that suffix.")
    like = _make_method("like", "SQL's LIKE: ``%`` is any text, and ``_`` any character.")
    ilike = _make_method("ilike", "`like`, ignoring case.")
    matches = _make_method("matches", "True where a regular expression matches somewhere.")
    length = _make_method("length", "The number of characters, bytes or items.")
    contains = _make_method(
        "contains", "True where the text contains a substring, or the list an item."
    )
    year = _make_method("year", "The year.")
    quarter = _make_method("quarter", "The quarter, from 1.")
    month = _make_method("month", "The month, from 1.")
    week = _make_method("week", "The ISO week.")
    day = _make_method("day", "The day of the month.")
    isoweekday = _make_method("isoweekday", "The day of the week: Monday is 1 and Sunday is 7.")
    day_of_year = _make_method("day_of_year", "The day of the year, from 1.")
    hour = _make_method("hour", "The hour.")
    minute = _make_method("minute", "The minute.")
    second = _make_method("second", "The whole second.")
    date = _make_method("date", "The date of a timestamp, in its time zone.")
    total_seconds = _make_method("epoch", "The seconds in a duration, or since 1970.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (str(self),)

    def __str__(self) -> str:
        return str(self._expr)

    def __repr__(self) -> str:
        return f"Expression({str(self)!r})"


class Field(Expression):
    """A reference to a column."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise SchemaError(f"name must be a str, not {name!r}")
        super().__init__(_core.column_expr(name))
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return Field, (self.name,)

    def __repr__(self) -> str:
        return f"field({self.name!r})"


def field(name: str) -> Field:
    """Refers to a column, by its exact name."""
    return Field(name)


def lit(value: Any) -> Expression:
    """A constant."""
    return Expression(as_value(value))


def call(function: str, *arguments: Any) -> Expression:
    """Applies a built-in function, by the name that it has in text."""
    return Expression(_core.Expr.call(function, [as_value(value) for value in arguments]))


def if_else(condition: Any, then: Any, otherwise: Any = None) -> Expression:
    """``then`` where the condition is true, and ``otherwise`` where it is false or null."""
    return call("if_else", Expression(_as_condition(condition)), then, otherwise)


def as_value(value: Any) -> _core.Expr:
    """An expression as it is, and anything else, text too, as a constant."""
    return value._expr if isinstance(value, Expression) else _core.Expr.literal(value)


def as_expr(source: Any) -> _core.Expr:
    """Reads an expression, text, a tuple, a list of tuples (and) or a list of those lists (or)."""
    match source:
        case Expression():
            return source._expr
        case str():
            return _core.Expr(source)
        case tuple([str(name), str(symbol), value]):
            if symbol not in _TUPLE_OPERATORS:
                supported = ", ".join(_TUPLE_OPERATORS)
                raise SchemaError(f"unknown tuple operator {symbol!r}; expected one of {supported}")
            return _TUPLE_OPERATORS[symbol](field(name), value)._expr
        case list([_, *_]) if all(isinstance(term, tuple | Expression) for term in source):
            return _join_terms("&", source)
        case list([_, *_]) if all(_is_conjunction(term) for term in source):
            return _join_terms("|", source)
    raise SchemaError(
        f"cannot interpret where={source!r:.200}: expected an expression, text, "
        "a (column, operator, value) tuple, a list of tuples or a list of such lists"
    )


def as_predicate(where: Any) -> _core.Expr | None:
    """`as_expr` for a filter. None and ``[]``, which select every row, give None."""
    if where is None or (isinstance(where, list) and not where):
        return None
    if isinstance(where, Field):
        raise SchemaError(f"a bare field is not a condition; compare it, as in {where!r} == True")
    return as_expr(where)


def _is_conjunction(term: object) -> bool:
    return isinstance(term, list) and all(isinstance(part, tuple | Expression) for part in term)


def _join_terms(symbol: str, terms: list[Any]) -> _core.Expr:
    return functools.reduce(lambda left, right: left.binary(symbol, right), map(as_expr, terms))


def _as_condition(value: Any) -> _core.Expr:
    if isinstance(value, bool | np.bool_):
        return as_value(value)
    if isinstance(value, Expression | tuple | list):
        return as_expr(value)
    raise SchemaError(
        f"{value!r} is not a condition; & and | need parentheses, as in (a > 1) & (b < 2)"
    )


_TUPLE_OPERATORS: dict[str, Callable[[Expression, Any], Expression]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": Expression.isin,
    "not in": lambda column, values: ~column.isin(values),
}

_UFUNC_OPERATORS: dict[str, Callable[..., Any]] = {
    "absolute": operator.abs,
    "add": operator.add,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "divide": operator.truediv,
    "equal": operator.eq,
    "floor_divide": operator.floordiv,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "logical_and": operator.and_,
    "logical_not": operator.invert,
    "logical_or": operator.or_,
    "multiply": operator.mul,
    "negative": operator.neg,
    "not_equal": operator.ne,
    "remainder": operator.mod,
    "subtract": operator.sub,
}
