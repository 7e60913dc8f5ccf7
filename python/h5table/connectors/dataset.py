"""A pyarrow Dataset: the only source type to which DuckDB pushes projections and filters."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.dataset as ds

from .. import _core
from ..exceptions import SchemaError, UnsupportedError
from ..expression import Expression
from .pushdown import MIRRORED, Instant, PredicateBuilder, combine_predicates, stream_batches

_SYMBOLS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}


class Dataset(ds.Dataset):  # type: ignore[misc]
    """Scans a table on demand. The C++ base object is uninitialized and must not be accessed."""

    def __init__(self, source: Any, condition: Any = None) -> None:
        self._source, self._condition, self._schema = source, condition, source.schema

    @property
    def schema(self) -> Any:
        """The Arrow schema."""
        return self._schema

    @property
    def partition_expression(self) -> Any:
        """True: there are no partitions."""
        return ds.scalar(True)

    def filter(self, expression: Any) -> Dataset:
        """The rows that match a pyarrow expression."""
        return Dataset(self._source, self._conjoin_filter(expression))

    def scanner(self, columns: Any = None, filter: Any = None, **options: Any) -> Any:
        """A scanner that reads only the needed columns, and the chunks that the filter allows."""
        condition = self._conjoin_filter(filter)
        computed = list(columns.values()) if isinstance(columns, dict) else []
        trees = [
            _ExpressionNode.from_expression(part)
            for part in (condition, *computed)
            if part is not None
        ]
        names = self._schema.names
        if columns is not None and None not in trees:
            used = {name for tree in trees if tree for name in tree.iter_column_names()}
            used |= set() if computed else {*columns, *(name.split(".")[0] for name in columns)}
            names = [name for name in names if name in used] or names[:1]
        pushed = None
        if condition is not None and trees[0] is not None:
            pushed = _translate_predicate(
                trees[0], False, PredicateBuilder(_core.column_kinds(self._source._view.schema))
            )

        # pyarrow reads ahead on its own threads, and would hang at exit in a Python iterator.
        reader = pa.RecordBatchReader.from_stream(stream_batches(self._source, names, pushed))
        return ds.Scanner.from_batches(reader, columns=columns, filter=condition, **options)

    def count_rows(self, filter: Any = None, **options: Any) -> int:
        """The number of rows that match the filter."""
        if self._conjoin_filter(filter) is None:
            return int(self._source.nrows)
        return int(self.scanner([], filter, **options).count_rows())

    def _conjoin_filter(self, condition: Any) -> Any:
        if condition is None or self._condition is None:
            return self._condition if condition is None else condition
        return self._condition & condition

    def _raise_unsupported(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UnsupportedError("this dataset can only be scanned; call to_table() first")

    get_fragments = _get_fragments = _with_filter_attached = _scanner_options = _raise_unsupported
    replace_schema = sort_by = join = join_asof = _raise_unsupported

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._source, self._condition)


class _ExpressionNode(NamedTuple):
    """A pyarrow expression: a ``call``, a ``field_ref``, a ``literal`` and so on."""

    kind: str
    value: Any
    children: list[_ExpressionNode]

    @staticmethod
    def from_expression(expression: Any) -> _ExpressionNode | None:
        """Parses the expression's pickle, an Arrow IPC file: pyarrow has no API for its nodes."""
        try:
            file = expression.__reduce__()[1][0].to_pybytes()
            constants = pa.ipc.open_file(file).get_batch(0)
        except (pa.ArrowException, AttributeError, IndexError):
            return None
        stack = [_ExpressionNode("root", None, [])]
        for kind, value in _core.ipc_metadata(file) or []:
            if kind == "end":
                stack.pop()
                continue
            is_constant = kind in ("literal", "options")
            node = _ExpressionNode(
                kind, constants.column(int(value))[0] if is_constant else value, []
            )
            stack[-1].children.append(node)
            if kind == "call":
                stack.append(node)
        return stack[0]

    def iter_column_names(self) -> Iterator[str]:
        if self.kind == "field_ref":
            yield self.value
        for child in self.children:
            yield from child.iter_column_names()


def _translate_predicate(
    tree: _ExpressionNode, negated: bool, builder: PredicateBuilder
) -> Expression | None:
    match tree.value if tree.kind == "call" else tree.kind, tree.children:
        case "root", [inner]:
            return _translate_predicate(inner, negated, builder)
        case "invert", [inner]:
            return _translate_predicate(inner, not negated, builder)
        case ("and" | "and_kleene" | "or" | "or_kleene") as name, [_, _]:
            parts = (_translate_predicate(child, negated, builder) for child in tree.children)
            return combine_predicates(parts, is_conjunction=name.startswith("and") != negated)
        # DuckDB's IN.
        case "if_else", [_, inner, _ExpressionNode("literal", other, _)] if not other.is_valid:
            return _translate_predicate(inner, negated, builder)
        case "field_ref", _:
            return builder.compare(tree.value, "==", True, negated)
        case name, [
            _ExpressionNode("field_ref", column, _),
            _ExpressionNode("literal", value, _),
        ] if name in _SYMBOLS:
            return builder.compare(column, _SYMBOLS[name], _convert_constant(value), negated)
        case name, [
            _ExpressionNode("literal", value, _),
            _ExpressionNode("field_ref", column, _),
        ] if name in _SYMBOLS:
            return builder.compare(
                column, MIRRORED[_SYMBOLS[name]], _convert_constant(value), negated
            )
        case "is_in", [
            _ExpressionNode("field_ref", column, _),
            _ExpressionNode("options", options, _),
        ]:
            values = [_convert_constant(value) for value in options["value_set"].values]
            # pyarrow distinguishes -0 from 0 here.
            has_zero = any(isinstance(value, float) and value == 0 for value in values)
            return None if negated and has_zero else builder.is_in(column, values, negated)
        case "is_valid", [_ExpressionNode("field_ref", column, _)]:
            return builder.is_null(column, not negated)
        case "is_null", [
            _ExpressionNode("field_ref", column, _),
            _ExpressionNode("options", options, _),
        ]:
            return None if options["nan_is_null"].as_py() else builder.is_null(column, negated)
    return None


def _convert_constant(scalar: Any) -> Any:
    try:
        if scalar.is_valid and pa.types.is_timestamp(scalar.type):
            return Instant(scalar.value, scalar.type.unit, scalar.type.tz is not None)
        return scalar.as_py()
    except (SchemaError, OverflowError, ValueError):
        return None
