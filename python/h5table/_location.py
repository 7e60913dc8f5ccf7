"""Opens the file that a path, a URL or an h5py object refers to."""

from __future__ import annotations

import os
import posixpath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from . import _core
from ._sources import is_instance
from .exceptions import SchemaError

DEFAULT_TABLE = "table"

# The mode in which to reopen, by original mode; "create" is internal to table creation.
_REOPEN_MODES = {"r": "r", "a": "a", "r+": "a", "create": "a"}


class Location(NamedTuple):
    """The arguments that reopen a file."""

    name: str
    mode: str
    options: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        if "://" in self.name and ((url := urlsplit(self.name)).query or "@" in url.netloc):
            raise TypeError("cannot pickle a URL with credentials or a query: it may be secret")
        return Location, tuple(self)


def is_group(value: object) -> bool:
    """Whether ``value`` is an ``h5py.Group`` or an ``h5py.File``."""
    return is_instance(value, "h5py", "Group")


def open_file(
    source: Any, table: str | None, mode: str, options: dict[str, Any]
) -> tuple[_core.File, str | None, Any, Location | None]:
    """The file, the table's path in it, and either the h5py object or the location."""
    if mode not in _REOPEN_MODES:
        raise SchemaError(f"mode must be 'r' or 'a', not {mode!r}")
    if is_instance(source, "h5py", "HLObject"):
        is_whole_file = table is None and source.name == "/"
        path = (
            None if is_whole_file else posixpath.normpath(posixpath.join(source.name, table or ""))
        )
        return _core.File.from_h5py(source), path, source.file, None
    name = os.fsdecode(source)
    file = _core.File(name, mode != "r", mode == "create", **options)
    absolute = name if "://" in name else os.path.join(os.getcwd(), name)
    return file, table, None, Location(absolute, _REOPEN_MODES[mode], options)
