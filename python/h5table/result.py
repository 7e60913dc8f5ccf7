"""In-memory tabular results, and the conversions and previews that tables share with them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from . import _core
from ._arrays import to_numpy
from ._optional import require

Names = Iterable[str] | str | None

PREVIEW_ROWS = 10
PREVIEW_COLUMNS = 20


def name_list(columns: Names) -> list[str] | None:
    """One name or several, as a list. None stays None."""
    if columns is None:
        return None
    return [columns] if isinstance(columns, str) else list(columns)


def arrow_table(rows: _core.Rows) -> Any:
    """``rows`` as a ``pyarrow.Table``, without a copy."""
    return require("pyarrow").RecordBatchReader.from_stream(rows).read_all()


def arrow_schema(schema: _core.Schema) -> Any:
    """``schema`` as a ``pyarrow.Schema``. Without pyarrow, it is returned unchanged."""
    try:
        return require("pyarrow").schema(schema)
    except ModuleNotFoundError:
        return schema


def preview_html(rows: _core.Rows, caption: str) -> str:
    """The first rows and columns as an HTML table."""
    from html import escape

    header, *body = rows.cells(PREVIEW_ROWS, PREVIEW_COLUMNS)
    lines = ["".join(f"<th>{escape(field)}</th>" for field in header)]
    lines += ["".join(f"<td>{escape(field)}</td>" for field in row) for row in body]
    content = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<table><caption>{escape(caption)}</caption>{content}</table>"


def preview_text(rows: _core.Rows, caption: str) -> str:
    """The first rows and columns, aligned."""
    fields = rows.cells(PREVIEW_ROWS, PREVIEW_COLUMNS)
    widths = [max(map(len, column)) for column in zip(*fields, strict=True)]
    lines = ("  ".join(map(str.rjust, row, widths)) for row in fields)
    return "\n".join([caption, *lines])


class Result:
    """Rows in memory: the result of a group-by, a summary or a probe."""

    def __init__(self, rows: _core.Rows) -> None:
        self._rows = rows

    @property
    def column_names(self) -> list[str]:
        """The names of the columns, in order."""
        return self._rows.schema.names

    @property
    def nrows(self) -> int:
        """The number of rows."""
        return len(self._rows)

    @property
    def schema(self) -> Any:
        """The Arrow schema."""
        return arrow_schema(self._rows.schema)

    def to_arrow(self, columns: Names = None) -> Any:
        """A ``pyarrow.Table``."""
        return arrow_table(self._rows.select(name_list(columns)))

    def to_pandas(self, columns: Names = None) -> Any:
        """A ``pandas.DataFrame``."""
        return self.to_arrow(columns).to_pandas()

    def to_polars(self, columns: Names = None) -> Any:
        """A ``polars.DataFrame``."""
        return require("polars").DataFrame(self._rows.select(name_list(columns)))

    def read(self, columns: Names = None, *, masked: bool = True) -> dict[str, Any]:
        """A NumPy array for each column, masked where values are missing."""
        rows = self._rows.select(name_list(columns))
        return {name: to_numpy(parts, masked=masked) for name, parts in rows.take_parts()}

    def __getitem__(self, column: str) -> Any:
        return self.read(column)[column]

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Any:
        return iter(self.column_names)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.__arrow_c_stream__(requested_schema)

    def _caption(self) -> str:
        return f"<h5table.Result nrows={self.nrows} columns={len(self.column_names)}>"

    def __repr__(self) -> str:
        return preview_text(self._rows, self._caption())

    def _repr_html_(self) -> str:
        return preview_html(self._rows, self._caption())
