"""Converts subscripts to views."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from . import _core
from .exceptions import OutOfRangeError


def is_position(key: object) -> bool:
    """Whether ``key`` names a single row."""
    if isinstance(key, np.ndarray):
        return key.ndim == 0 and key.dtype.kind in "iu"
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def _clamp_bound(bound: Any) -> int | None:
    return None if bound is None else max(-(2**62), min(operator.index(bound), 2**62))


def apply_subscript(view: _core.View, key: Any) -> _core.View:
    """The rows that NumPy would select for ``key``."""
    if isinstance(key, tuple):
        raise OutOfRangeError("rows have one axis; pass several positions as a list")
    return select_rows(view, key)


def select_rows(view: _core.View, rows: Any) -> _core.View:
    """The rows at a position, at several, in a slice, or where a boolean mask is true."""
    if isinstance(rows, slice):
        if rows.step == 0:
            raise ValueError("slice step cannot be zero")
        start, stop, step = (_clamp_bound(bound) for bound in (rows.start, rows.stop, rows.step))
        return view.slice_by(start, stop, step or 1)
    positions = np.asarray([operator.index(rows)] if is_position(rows) else rows)
    if positions.ndim == 0:
        raise TypeError(f"{rows!r} is not a row position, a slice, positions or a mask")
    if positions.ndim > 1:
        raise ValueError(f"row positions must have one axis, not {positions.ndim}")
    if positions.dtype.kind == "b":
        if len(positions) != (count := view.count()):
            raise OutOfRangeError(f"the mask has {len(positions)} entries for {count} rows")
        # As in a predicate, a masked entry does not select its row.
        return view.mask(np.ascontiguousarray(np.ma.filled(rows, False)))
    if positions.dtype.kind not in "iu" and positions.size:
        raise TypeError(f"row positions must be 64-bit integers, not {positions.dtype}")
    if np.ma.is_masked(rows):
        raise TypeError("a row position is missing")
    if positions.dtype == np.uint64 and positions.max(initial=0) >= 2**63:
        raise OutOfRangeError(f"row position {positions.max()} is out of range")
    return view.take(np.ascontiguousarray(positions, np.int64))
