"""The plans that `explain` returns. As in h5col, it also exports the expression builders."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from .expression import Expression as Expression
from .expression import Field as Field
from .expression import field as field


@dataclass
class LeafPlan:
    """How one condition of a predicate was evaluated."""

    column: str
    op: str
    negated: bool
    #: The index that evaluated it, or ``scan``.
    method: str
    #: How many chunks were candidates, and which indexes were stale.
    note: str = ""


@dataclass
class TermPlan:
    """A conjunction of conditions, in evaluation order."""

    leaves: list[LeafPlan] = dataclasses.field(default_factory=list)


@dataclass
class QueryPlan:
    """How a query ran. A row matches if it satisfies any of the terms."""

    nrows: int
    terms: list[TermPlan] = dataclasses.field(default_factory=list)
    matched: int = -1
    #: The chunks of the predicate's columns that were read, and their total.
    chunks_read: int = 0
    chunks: int = 0
    _text: str = dataclasses.field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._text or repr(self)
