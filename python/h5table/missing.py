"""Fill values, with which H5Col marks missing rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .booleans import enum_members
from .exceptions import FillValueError

_FLOAT_FILL = 9.969209968386869e36


def is_opaque_dtype(dtype: Any) -> bool:
    """Whether ``dtype`` is plain bytes, ``V<n>``."""
    dtype = np.dtype(dtype)
    return bool(dtype.kind == "V" and dtype.names is None and dtype.subdtype is None)


def opaque_fill_bytes(nbytes: int) -> bytes:
    """The recommended fill of an opaque column: ``FILL``, then the bytes 1, 2, 3 and so on."""
    return (b"FILL" + bytes(count % 256 for count in range(1, nbytes - 3)))[:nbytes]


def recommended_fill(dtype: Any) -> Any:
    """The fill value that HEP001 recommends for ``dtype``."""
    dtype = np.dtype(dtype)
    members = enum_members(dtype)
    if members is not None:
        if "MISSING" in members:
            return dtype.type(members["MISSING"])
    elif dtype.kind == "i":
        return dtype.type(np.iinfo(dtype).min + 1)
    elif dtype.kind == "u":
        return dtype.type(np.iinfo(dtype).max)
    elif dtype.kind == "f" and dtype.itemsize in (4, 8):
        return dtype.type(_FLOAT_FILL)
    elif dtype.kind == "S" or (dtype.metadata or {}).get("vlen") in (str, bytes):
        return b""
    elif is_opaque_dtype(dtype):
        return np.void(opaque_fill_bytes(dtype.itemsize))
    raise FillValueError(f"{dtype} has no recommended fill value; set fill_value")


def is_missing(values: Any, fill_value: Any) -> NDArray[np.bool_]:
    """Where ``values`` equal the fill. A NaN fill matches every NaN."""
    fill = np.asarray(fill_value)
    is_nan = fill.dtype.kind == "f" and np.isnan(fill)
    return np.asarray(np.isnan(values) if is_nan else np.asarray(values) == fill_value)


def validate_fill_outside_range(fill: Any, valid_min: Any = None, valid_max: Any = None) -> None:
    """Raises `FillValueError` if the fill lies within the bounds, which are inclusive."""
    if valid_min is None and valid_max is None:
        return
    if (valid_min is None or valid_min <= fill) and (valid_max is None or fill <= valid_max):
        raise FillValueError(
            f"the fill value {fill} lies in the valid range, from {valid_min} to {valid_max}"
        )
