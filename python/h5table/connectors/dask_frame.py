"""Dask frames over tables, and tables from Dask frames."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from dask.dataframe.dask_expr import _expr as plan
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr.io.io import FromMapProjectable

from .. import _core, files
from ..exceptions import SchemaError
from ..expression import Expression, as_predicate
from ..result import Names, arrow_table
from .pushdown import Instant, PredicateBuilder, combine_predicates

PARTITION_ROWS = 1 << 21

# With NumPy's types, a partition that contains a null would have another dtype than the others.
_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    **{
        pa.type_for_alias(f"{sign}int{bits}"): pd.api.types.pandas_dtype(f"{sign.upper()}Int{bits}")
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    },
}


def read(
    source: Any, *, columns: Names = None, where: Any = None, partition_rows: int = PARTITION_ROWS
) -> Any:
    """A frame whose partitions end on chunk boundaries. Its tasks contain paths, not data."""
    source = source.where(where, columns=columns)
    if partition_rows < 1:
        raise SchemaError(f"partition_rows must be at least one row, not {partition_rows}")
    # A frame needs a partition, even if the indexes prune every row.
    partitions = source._view.partitions(partition_rows) or [None]
    meta = dd.utils.clear_known_categories(_to_pandas(source.schema.empty_table()))
    column_types = _core.column_kinds(source._view.schema)
    options = {"schema": source.schema, "filters": (), "kinds": column_types}
    return new_collection(
        _Scan(_read_partition, [partitions], None, [], options, False, meta, False, None, "h5table")
    )


def _to_pandas(table: Any) -> Any:
    return table.to_pandas(types_mapper=_NULLABLE.get, ignore_metadata=True)


def _read_partition(
    partition: _core.Partition | None, schema: Any, filters: Any, columns: Any = None, **_: Any
) -> Any:
    if columns is not None:
        schema = pa.schema(schema.field(name) for name in columns)
    if partition is None:
        return _to_pandas(schema.empty_table())
    where = as_predicate([Expression(text) for text in filters])
    rows, positions = partition.read(where, columns)
    # In a set, one file's types may be narrower than the frame's.
    frame = _to_pandas(arrow_table(rows).cast(schema))
    # pandas aligns rows by label, so a row's label must not depend on what was pushed down.
    frame.index = pd.Index(positions)
    return frame


class _Scan(FromMapProjectable):  # type: ignore[misc]
    """A scan that accepts projection pushdown, and pushdown of the supported predicates."""

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        pushed = self._get_pushable_filter(parent)
        if pushed is None:
            return super()._simplify_up(parent, dependents)
        options = self.operand("kwargs")
        parameters = {"kwargs": {**options, "filters": (*options["filters"], pushed)}}
        return parent.substitute(self, self.substitute_parameters(parameters))

    def _filter_passthrough_available(self, parent: Any, dependents: Any) -> bool:
        """While this is true, Dask moves no projection between the filter and the scan."""
        return self._get_pushable_filter(parent) is not None

    def _get_pushable_filter(self, parent: Any) -> str | None:
        if not isinstance(parent, plan.Filter) or parent.frame._name != self._name:
            return None
        # A predicate such as `x > x.mean()` must still see every row.
        if not self._is_row_wise(parent.predicate):
            return None
        options = self.operand("kwargs")
        pushed = _translate_predicate(
            parent.predicate, False, PredicateBuilder(options["kinds"], nulls_match=True)
        )
        return None if pushed is None or str(pushed) in options["filters"] else str(pushed)

    def _is_row_wise(self, node: Any) -> bool:
        if node._name == self._name:
            return True
        if isinstance(node, plan.Isin):
            return _get_isin_values(node) is not None and self._is_row_wise(node.frame)
        row_wise_types = plan.Binop | plan.Projection | plan.Invert | plan.IsNa | plan.NotNull
        return isinstance(node, row_wise_types) and all(map(self._is_row_wise, node.dependencies()))


def _get_column_name(node: Any) -> str | None:
    is_column = isinstance(node, plan.Projection) and isinstance(node.frame, _Scan)
    return node.columns[0] if is_column and node.ndim == 1 else None


def _get_isin_values(node: Any) -> list[Any] | None:
    """The constants of an ``isin``, which Dask wraps in a delayed object."""
    delayed = getattr(node.operand("values"), "obj", None)
    values = None if delayed is None else getattr(delayed.dask[delayed.key], "value", None)
    is_primitive = isinstance(values, np.ndarray) and values.dtype.kind in "biufU"
    return np.asarray(values).tolist() if is_primitive else None


def _translate_predicate(node: Any, negated: bool, builder: PredicateBuilder) -> Expression | None:
    if isinstance(node, plan.Invert):
        return _translate_predicate(node.frame, not negated, builder)
    if isinstance(node, plan.And | plan.Or) and len(node.dependencies()) == 2:
        parts = (_translate_predicate(side, negated, builder) for side in node.dependencies())
        return combine_predicates(parts, is_conjunction=isinstance(node, plan.And) != negated)
    if isinstance(node, plan.EQ | plan.NE | plan.LT | plan.LE | plan.GT | plan.GE):
        if (column := _get_column_name(node.left)) is not None:
            return builder.compare(
                column, node._operator_repr, _convert_constant(node.right), negated
            )
    elif isinstance(node, plan.Isin) and (column := _get_column_name(node.frame)) is not None:
        return builder.is_in(column, _get_isin_values(node) or [], negated)
    elif (
        isinstance(node, plan.IsNa | plan.NotNull)
        and (column := _get_column_name(node.frame)) is not None
    ):
        is_present = negated != isinstance(node, plan.NotNull)
        # To pandas, NaN is missing too.
        if is_present or not (builder.get_column_type(column) or "").startswith("float"):
            return builder.is_null(column, is_present)
    return None


def _convert_constant(value: Any) -> Any:
    if isinstance(value, pd.Timestamp):
        return Instant(int(value.asm8.view("i8")), value.unit, value.tz is not None)
    return value.item() if isinstance(value, np.integer | np.floating | np.bool_) else value


def write(frame: Any, output_directory: str | os.PathLike[str], **options: Any) -> list[str]:
    """See `h5table.write_dask`."""
    output_directory = Path(output_directory).absolute()
    existing_paths = sorted(output_directory.glob("part-*.h5"))
    if existing_paths and not options.pop("overwrite", False):
        raise SchemaError(f"{existing_paths[0]} exists; pass overwrite=True to replace it")
    options.pop("overwrite", None)
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = [output_directory / f"part-{number:06}.h5" for number in range(frame.npartitions)]
    # The frame may be reading the existing files, so none is replaced until all are written.
    tasks = zip(frame.to_delayed(), paths, strict=True)
    try:
        staging_paths = dask.compute(
            *(dask.delayed(_write_partition)(*task, options) for task in tasks)
        )
        for staging_path, path in zip(staging_paths, paths, strict=True):
            os.replace(staging_path, path)
    finally:
        for staging_path in output_directory.glob(".part-*.h5.*"):
            staging_path.unlink(missing_ok=True)
    for path in set(existing_paths) - set(paths):
        path.unlink()
    return [str(path) for path in paths]


def _write_partition(partition: Any, path: Path, options: dict[str, Any]) -> Path:
    """Writes to a unique staging file, since Dask may run a task twice."""
    staging_path = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
    has_named_index = any(name is not None for name in partition.index.names)
    files.write(
        staging_path, partition if has_named_index else partition.reset_index(drop=True), **options
    ).close()
    return staging_path
