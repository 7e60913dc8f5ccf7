"""Fixed-width strings, described with the dtype metadata that h5py uses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .exceptions import OversizedStringError, SchemaError


@dataclass(frozen=True)
class FixedString:
    """Text of at most ``nbytes`` bytes. Longer text is rejected, never truncated."""

    nbytes: int
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        is_integer = isinstance(self.nbytes, int | np.integer) and not isinstance(self.nbytes, bool)
        if not is_integer or self.nbytes < 1:
            raise SchemaError(f"nbytes must be a positive integer, not {self.nbytes!r}")
        if self.encoding not in ("utf-8", "ascii"):
            raise SchemaError(f"encoding must be 'utf-8' or 'ascii', not {self.encoding!r}")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype, which h5py stores as a fixed-length string."""
        return np.dtype(f"S{self.nbytes}", metadata={"h5py_encoding": self.encoding})

    @staticmethod
    def is_fixed_string(dtype: Any) -> bool:
        """Whether ``dtype`` is a fixed-length byte string."""
        return bool(np.dtype(dtype).kind == "S")

    @classmethod
    def from_dtype(cls, dtype: Any) -> FixedString:
        """The width and encoding of a fixed-length string dtype."""
        dtype = np.dtype(dtype)
        if not cls.is_fixed_string(dtype):
            raise SchemaError(f"{dtype} is not a fixed-length string")
        return cls(dtype.itemsize, (dtype.metadata or {}).get("h5py_encoding", "ascii"))

    def encode_scalar(self, value: str | bytes, *, index: int | None = None) -> bytes:
        """The bytes of one value. ``index`` is its position, for the error."""
        if not isinstance(value, str | bytes):
            raise SchemaError(f"{value!r} is not text")
        encoded = value.encode(self.encoding) if isinstance(value, str) else bytes(value)
        if len(encoded) > self.nbytes:
            raise OversizedStringError(value, self.nbytes, len(encoded), index=index)
        return encoded

    def encode(self, values: Iterable[str | bytes]) -> NDArray[Any]:
        """An array of `dtype`."""
        encoded = [self.encode_scalar(value, index=row) for row, value in enumerate(values)]
        return np.array(encoded, self.dtype)

    def decode_scalar(self, raw: bytes) -> str:
        """The text of one stored value."""
        return bytes(raw).rstrip(b"\0").decode(self.encoding)

    def decode(self, values: Any) -> NDArray[Any]:
        """Stored values as an array of NumPy's ``StringDType``."""
        return np.asarray(values, "S").astype("T")


def ascii_token_dtype(value: str) -> np.dtype[Any]:
    """The dtype of an H5Col token such as ``COLUMN_TABLE``: ASCII, plus a NUL terminator."""
    return FixedString(len(value.encode("ascii")) + 1, "ascii").dtype
