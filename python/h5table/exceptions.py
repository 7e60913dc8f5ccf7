"""The package's exceptions. They share one root, and most are also built-in exceptions.

Failures of the operating system are plain ``OSError``s, such as ``FileNotFoundError``.
"""

from functools import partial
from typing import Any


class H5ColError(Exception):
    """The root of this package's exceptions."""


class SchemaError(H5ColError, ValueError):
    """An argument, a schema, an expression or a batch is invalid."""


class ReservedNameError(SchemaError):
    """H5Col reserves that name."""


class ConstraintError(SchemaError):
    """A value violates one of the table's constraints."""


class RangeError(SchemaError, OverflowError):
    """A result does not fit its type."""


class UnsupportedError(SchemaError, NotImplementedError):
    """The data or the request is valid, but h5table does not support it."""


class FillValueError(H5ColError, ValueError):
    """A fill value is unusable, or the data contains it."""


class OversizedStringError(H5ColError, ValueError):
    """Text is longer than its column's declared width."""

    def __init__(
        self, value: str | bytes, max_bytes: int, actual_bytes: int, *, index: int | None = None
    ) -> None:
        location = "" if index is None else f" at index {index}"
        super().__init__(
            f"{value[:80]!r}{location} is {actual_bytes} bytes; the limit is {max_bytes}"
        )
        self.value = value
        self.max_bytes = max_bytes
        self.actual_bytes = actual_bytes
        self.index = index

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = partial(type(self), index=self.index)
        return rebuild, (self.value, self.max_bytes, self.actual_bytes), {"args": self.args}


class NotFoundError(H5ColError, KeyError):
    """No column, table, dataset or index has that name."""

    def __str__(self) -> str:
        # KeyError would quote the whole message.
        return Exception.__str__(self)


class OutOfRangeError(H5ColError, IndexError):
    """A row position or a subscript is outside the data."""


class ConformanceError(H5ColError):
    """The file violates a rule of H5Col."""


class FilterError(H5ColError):
    """A filter is unknown, has invalid parameters, or failed."""


class ObjectReferenceError(H5ColError):
    """An object reference is dangling."""


class StaleIndexError(H5ColError):
    """The index is out of date with its column."""


class VersionError(H5ColError):
    """The table is of a newer format than this release reads."""


class ChangedError(H5ColError, RuntimeError):
    """The table was modified while a view or a stream was open."""


class StorageError(H5ColError, OSError):
    """The file is not HDF5, is corrupt, or an HDF5 call failed."""


class BusyError(H5ColError, TimeoutError):
    """The timeout expired while another reader or writer held the file lock."""


class ReadOnlyError(H5ColError, PermissionError, ValueError):
    """The table was opened for reading only."""
