"""Many files as one table."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, cast

from . import _core, files
from .exceptions import ReadOnlyError
from .table import Table
from .view import Tabular

Pattern = str | os.PathLike[str]


def open_many(
    sources: Pattern | Iterable[Pattern], table: str | None = None, *, use_indexes: bool = True
) -> TableSet:
    """Opens the files that a glob matches, by name, or those in a list, as one table.

    ``table`` is its path in each file; None finds the only one. The files must have the same
    columns.
    """
    patterns = [sources] if isinstance(sources, str | os.PathLike) else sources
    members = _core.TableSet([os.fspath(pattern) for pattern in patterns], table)
    return TableSet(members.use_indexes(use_indexes), files.open(members.locations[0], table))


class TableSet(Tabular):
    """The rows of several files, one file after another. It is read like a view, and is lazy."""

    def __init__(self, members: _core.TableSet, first: Table) -> None:
        # Column attributes are read from the first file.
        self._members, self._table = members, first

    @property
    def _view(self) -> _core.View:
        return cast("_core.View", self._members)

    def _derive(self, view: Any) -> Any:
        return TableSet(view, self._table)

    def _update(self, view: _core.View, values: Mapping[str, Any]) -> int:
        raise ReadOnlyError("a set of files is read-only; open one of them with mode='a'")

    @property
    def files(self) -> list[str]:
        """The files, in the order of their rows."""
        return self._members.locations

    @property
    def chunks_read(self) -> int:
        """How many chunks of columns the queries on this set have read."""
        return self._members.chunks_read

    def count(self, where: Any = None) -> int:
        """The number of rows that match a predicate."""
        return self.where(where).nrows

    def candidate_files(self) -> list[str]:
        """The files that their indexes do not prune for this set's filters."""
        return list(
            dict.fromkeys(partition.location for partition in self._members.partitions(1 << 40))
        )

    def _caption(self) -> str:
        return f"<h5table.TableSet of {len(self.files)} files>"
