"""Groups of rows, and their aggregates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from . import _core
from .exceptions import SchemaError
from .expression import as_expr
from .result import Names, Result, name_list


def resolve_operand(view: _core.View, value: Any) -> _core.Expr:
    """A column by its name, whatever characters that has, or else any expression."""
    if isinstance(value, str) and value in view.column_names:
        return _core.column_expr(value)
    return as_expr(value)


class GroupBy:
    """Rows grouped by keys. Groups are sorted by key, and null is a group of its own."""

    def __init__(self, view: _core.View, keys: Iterable[tuple[str, Any]]) -> None:
        self._view = view
        self._keys = [(name, resolve_operand(view, key)) for name, key in keys]

    def agg(self, *aggregates: str | Iterable[str] | Mapping[str, Names], **named: Any) -> Result:
        """One row for each group: its keys, then the aggregates.

        ``{"total": ["mean", "max"]}`` and ``"mean(total)"`` give columns such as ``total_mean``.
        ``top=("total", "max")`` and ``top="max(total)"`` choose the name.
        """
        requested: list[_core.Aggregate] = []
        for entry in aggregates:
            if isinstance(entry, Mapping):
                pairs = [
                    (key, reduction) for key in entry for reduction in name_list(entry[key]) or ()
                ]
                requested += [self._parse_aggregate(pair, None) for pair in pairs]
            else:
                requested += [self._parse_aggregate(text, None) for text in name_list(entry) or ()]
        requested += [self._parse_aggregate(entry, name) for name, entry in named.items()]
        return Result(self._view.aggregate(self._keys, requested))

    def _parse_aggregate(self, entry: Any, name: str | None) -> _core.Aggregate:
        match entry:
            case str():
                return _core.Aggregate.parse(entry, name)
            case (value, str(reduction)):
                return _core.Aggregate(resolve_operand(self._view, value), reduction, name)
        raise SchemaError(f"{entry!r} is neither 'mean(column)' nor ('column', 'mean')")

    def _reduce(self, reduction: str, columns: Names) -> Result:
        keys = {name for name, _ in self._keys}
        value_columns = [name for name in self._view.column_names if name not in keys]
        return self.agg(dict.fromkeys(name_list(columns) or value_columns, reduction))

    def size(self) -> Result:
        """The number of rows in each group, in the column ``size``."""
        return self.agg("size")

    def count(self, columns: Names = None) -> Result:
        """The number of values that are not missing. The default is every column but the keys."""
        return self._reduce("count", columns)

    def sum(self, columns: Names = None) -> Result:
        """The sum of each column."""
        return self._reduce("sum", columns)

    def mean(self, columns: Names = None) -> Result:
        """The mean of each column."""
        return self._reduce("mean", columns)

    def std(self, columns: Names = None) -> Result:
        """The population standard deviation of each column."""
        return self._reduce("std", columns)

    def var(self, columns: Names = None) -> Result:
        """The population variance of each column."""
        return self._reduce("var", columns)

    def min(self, columns: Names = None) -> Result:
        """The minimum of each column."""
        return self._reduce("min", columns)

    def max(self, columns: Names = None) -> Result:
        """The maximum of each column."""
        return self._reduce("max", columns)

    def argmin(self, columns: Names = None) -> Result:
        """The position of the first row with the minimum."""
        return self._reduce("argmin", columns)

    def argmax(self, columns: Names = None) -> Result:
        """The position of the first row with the maximum."""
        return self._reduce("argmax", columns)

    def __repr__(self) -> str:
        return f"<h5table.GroupBy {[name for name, _ in self._keys]}>"
