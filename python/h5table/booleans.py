"""H5Col's boolean: a one-byte enumeration of ``FALSE`` and ``TRUE``."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .exceptions import ConformanceError, H5ColError, SchemaError

_MEMBERS = {"FALSE": 0, "TRUE": 1}


def enum_members(dtype: Any) -> dict[str, int] | None:
    """The members of an enumeration in h5py's notation, or None for any other dtype."""
    members: dict[str, int] | None = (np.dtype(dtype).metadata or {}).get("enum")
    return members


def bool_dtype() -> np.dtype[Any]:
    """The dtype of a boolean column."""
    return np.dtype("i1", metadata={"enum": dict(_MEMBERS)})


def is_bool_dtype(dtype: Any) -> bool:
    """Whether ``dtype`` is NumPy's boolean or H5Col's."""
    dtype = np.dtype(dtype)
    return bool(dtype.kind == "b" or (dtype.itemsize == 1 and enum_members(dtype) == _MEMBERS))


def encode_bool(values: Any) -> NDArray[np.int8]:
    """Booleans, or numbers that are 0 or 1, as ``int8``."""
    return _validate_booleans(values, SchemaError).astype(np.int8)


def decode_bool(values: Any) -> NDArray[np.bool_]:
    """Stored zeros and ones as booleans."""
    return _validate_booleans(values, ConformanceError).astype(np.bool_)


def _validate_booleans(values: Any, error_type: type[H5ColError]) -> NDArray[Any]:
    array = np.asarray(values)
    invalid = array[(array != 0) & (array != 1)]
    if invalid.size:
        raise error_type(f"a boolean must be 0 or 1, not {invalid[0]}")
    return array
