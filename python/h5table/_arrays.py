"""Assembles NumPy arrays and Python lists from the parts of an Arrow array."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, time, tzinfo
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from ._core import Parts


def to_numpy(parts: Parts, *, masked: bool = True, fill: Any = None) -> Any:
    """A column as an array, with ``fill`` in its missing rows. Nested values come as a list."""
    kind, mask, _ = parts
    if kind in ("list", "map", "struct", "json"):
        return to_list(parts)
    values = _assemble_values(parts)
    if mask is not None:
        if fill is None:
            fill = _get_default_fill(values.dtype)
        values[mask] = fill
    if not masked:
        return values
    if mask is None:
        return np.ma.MaskedArray(values, np.zeros(values.shape, bool))
    if values.ndim > 1:
        mask = np.broadcast_to(mask.reshape(-1, *[1] * (values.ndim - 1)), values.shape).copy()
    array = np.ma.MaskedArray(values, mask)
    # The public setter interprets None as NumPy's default, such as "N/A".
    array._fill_value = np.array(fill, values.dtype)  # type: ignore[attr-defined]
    return array


def _to_numpy_scalars(parts: Parts) -> list[Any]:
    return list(_assemble_values(parts))


@contextlib.contextmanager
def _disable_gc() -> Iterator[None]:
    """Suspends the cycle collector, which otherwise dominates the time to allocate many lists."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def to_list(
    parts: Parts, convert_leaf: Callable[[Parts], list[Any]] = _to_numpy_scalars
) -> list[Any]:
    """A column as one Python value a row, with None where it is missing."""
    kind, mask, data = parts
    rows: list[Any]
    if kind in ("list", "map"):
        offsets, items = data[0].tolist(), to_list(data[1], convert_leaf)
        with _disable_gc():
            rows = [items[start:stop] for start, stop in pairwise(offsets)]
        if kind == "map":
            rows = [dict(entry.values() for entry in row) for row in rows]
    elif kind == "struct":
        length, members = data
        columns = {name: to_list(member, convert_leaf) for name, member in members}
        rows = [{name: column[row] for name, column in columns.items()} for row in range(length)]
    elif kind == "json":
        import json

        rows = [json.loads(text or "null") for text in data.tolist()]
    else:
        rows = convert_leaf(parts)
    if mask is not None:
        for row in np.flatnonzero(mask).tolist():
            rows[row] = None
    return rows


def to_scalars(parts: Parts) -> list[Any]:
    """Like `to_list`, with Python numbers, dates and times instead of NumPy scalars."""
    return to_list(parts, _to_python_scalars)


def _to_python_scalars(parts: Parts) -> list[Any]:
    kind, mask, data = parts
    values = _assemble_values(parts)
    if values.dtype.kind not in "mM":
        return list(values.tolist())
    if mask is not None:
        values[mask] = 0
    truncated = (
        values.astype(f"{values.dtype.kind}8[us]") if values.dtype.str[-4:] == "[ns]" else values
    )
    items = truncated.tolist()
    # Return NumPy scalars if Python's types lack the precision or the range.
    if np.any(truncated != values) or any(isinstance(item, int) for item in items):
        return list(values)
    if kind == "time":
        return [(datetime.min + item).time() for item in items]
    if kind == "zoned":
        zone = _parse_timezone(data[1])
        return [item.replace(tzinfo=UTC).astimezone(zone) for item in items]
    return list(items)


def _parse_timezone(name: str) -> tzinfo | None:
    if name.startswith(("+", "-")):
        return time.fromisoformat(f"00:00{name}").tzinfo
    from zoneinfo import ZoneInfo

    return UTC if name == "UTC" else ZoneInfo(name)


def _assemble_values(parts: Parts) -> NDArray[Any]:
    kind, _, data = parts
    values: NDArray[Any]
    if kind in ("plain", "time"):
        values = data
    elif kind == "zoned":
        values = data[0]
    elif kind == "objects":
        values = _to_object_array(data)
    elif kind == "decimal":
        from decimal import Decimal

        values = _to_object_array([Decimal(text or 0) for text in data.tolist()])
    elif kind == "complex":
        real, imaginary = data
        values = real.astype(np.result_type(real, np.complex64))
        values.imag = imaginary
    elif kind == "dictionary":
        values = _decode_dictionary(*data)
    elif kind == "fixed_list":
        length, size, items = data
        values = _assemble_values(items)
        values = values.reshape(length, size, *values.shape[1:])
    else:
        values = _to_object_array(to_list(parts))
    return values


def _decode_dictionary(codes: NDArray[np.int64], labels: Parts) -> NDArray[Any]:
    # The extra label is the clip target for the codes of missing rows, which are arbitrary.
    names = to_scalars(labels)
    values = _to_object_array([*names, None])
    if labels[0] != "plain" or labels[2].dtype.kind != "T":
        return values.take(codes, mode="clip")
    text = np.dtypes.StringDType(na_object=None)
    # NumPy takes a lock for each string in `take`, but casts fixed-width strings in bulk.
    if all(name is not None and len(name) <= 32 and name[-1:] != "\0" for name in names):
        fixed_width = np.array([name.encode() for name in [*names, ""]])
        return fixed_width.take(codes, mode="clip").astype(text)
    return values.astype(text).take(codes, mode="clip")


def _to_object_array(items: list[Any]) -> NDArray[Any]:
    return np.fromiter(items, object, len(items))


def _get_default_fill(dtype: np.dtype[Any]) -> Any:
    """The value of a missing row if the column has no fill value of ``dtype``."""
    if dtype.kind == "O" or hasattr(dtype, "na_object"):
        return None
    if dtype.kind in "fc":
        return np.nan
    if dtype.kind in "mM":
        return np.array("NaT", dtype)
    return np.zeros((), dtype)


def to_records(parts: Parts, dtype: np.dtype[Any], masked: bool) -> Any:
    """A column of compound elements as a structured array."""
    _, mask, (length, members) = parts
    records = np.zeros(length, dtype)
    for name, member in members:
        is_nested = member[0] == "struct"
        values = to_records(member, dtype[name], False) if is_nested else _assemble_values(member)
        records[name] = np.strings.encode(values) if values.dtype.kind == "T" else values
    if not masked:
        return records
    array = np.ma.MaskedArray(records)
    if mask is not None:
        array[mask] = np.ma.masked
    return array
