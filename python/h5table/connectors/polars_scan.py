"""A lazy source for Polars."""

from __future__ import annotations

import datetime
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from .. import _core
from ..exceptions import SchemaError
from ..expression import Expression
from .pushdown import MIRRORED, Instant, PredicateBuilder, combine_predicates, stream_batches

_SYMBOLS = {"Eq": "==", "NotEq": "!=", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
_UNITS = {"Milliseconds": "ms", "Microseconds": "us", "Nanoseconds": "ns"}


def scan(source: Any) -> Any:
    """A ``LazyFrame`` that reads only the columns and chunks that its query needs."""

    def iter_frames(
        columns: list[str] | None, predicate: Any, row_limit: int | None, batch_size: int | None
    ) -> Iterator[Any]:
        # The limit counts rows before the predicate.
        view = source if row_limit is None else source.head(row_limit)
        output_columns = source.column_names if columns is None else columns
        required_columns, pushed = set(output_columns), None
        if predicate is not None:
            required_columns.update(predicate.meta.root_names())
            pushed = _translate_predicate(
                _serialize_predicate(predicate),
                False,
                PredicateBuilder(_core.column_kinds(source._view.schema)),
            )
        names = [name for name in source.column_names if name in required_columns]
        for batch in stream_batches(view, names or source.column_names[:1], pushed):
            frame = pl.DataFrame(batch)
            yield (frame if predicate is None else frame.filter(predicate)).select(output_columns)

    return register_io_source(iter_frames, schema=source.head(0).to_polars().schema)


def _serialize_predicate(predicate: Any) -> Any:
    try:
        return json.loads(predicate.meta.serialize(format="json"))
    except (pl.exceptions.PolarsError, RecursionError):
        return None


def _translate_predicate(tree: Any, negated: bool, builder: PredicateBuilder) -> Expression | None:
    match tree:
        case {"Column": column}:
            return builder.compare(column, "==", True, negated)
        case {"BinaryExpr": {"left": left, "op": op, "right": right}}:
            if op in ("And", "LogicalAnd", "Or", "LogicalOr"):
                parts = (_translate_predicate(side, negated, builder) for side in (left, right))
                return combine_predicates(parts, is_conjunction=op.endswith("And") != negated)
            if op in _SYMBOLS and "Column" in left:
                return builder.compare(
                    left["Column"], _SYMBOLS[op], _convert_constant(right), negated
                )
            if op in _SYMBOLS and "Column" in right:
                symbol = MIRRORED[_SYMBOLS[op]]
                return builder.compare(right["Column"], symbol, _convert_constant(left), negated)
        case {"Function": {"function": {"Boolean": "Not"}, "input": [inner]}}:
            return _translate_predicate(inner, not negated, builder)
        case {
            "Function": {"function": {"Boolean": function}, "input": [{"Column": column}, *rest]}
        }:
            return _translate_function(
                column, function, [_convert_constant(value) for value in rest], negated, builder
            )
    return None


def _translate_function(
    column: str, function: Any, constants: list[Any], negated: bool, builder: PredicateBuilder
) -> Expression | None:
    match function, constants:
        case "IsNull" | "IsNotNull", []:
            return builder.is_null(column, negated != (function == "IsNotNull"))
        case {"IsIn": _}, [list(values)]:
            return builder.is_in(column, values, negated)
        case {"IsBetween": {"closed": closed}}, [low, high]:
            lower_symbol = ">=" if closed in ("Both", "Left") else ">"
            upper_symbol = "<=" if closed in ("Both", "Right") else "<"
            bounds = [(lower_symbol, low), (upper_symbol, high)]
            parts = (builder.compare(column, symbol, bound, negated) for symbol, bound in bounds)
            return combine_predicates(parts, is_conjunction=not negated)
    return None


def _convert_constant(tree: Any) -> Any:
    """The value of a supported literal, or None."""
    try:
        match tree.get("Literal", {}).get("Scalar") if isinstance(tree, dict) else None:
            case {"String": value} | {"Boolean": value} | {"Float64": value}:
                return value
            case {"Float32": float(value)}:
                return float(np.float32(value))
            case {"Date": int(days)}:
                return datetime.date(1970, 1, 1) + datetime.timedelta(days)
            case {"Datetime": [int(count), unit, zone]}:
                return Instant(count, _UNITS[unit], zone is not None)
            case {"List": list(ipc_bytes)}:
                items = pl.read_ipc_stream(bytes(ipc_bytes)).to_series()
                return None if items.dtype.is_temporal() else items.to_list()
            case dict(scalar) if all(kind.startswith(("Int", "UInt")) for kind in scalar):
                return next(iter(scalar.values()), None)
    except (SchemaError, OverflowError, pl.exceptions.PolarsError):
        pass
    return None
