"""Adapters through which other engines read h5table tables. Each imports its engine on use."""

from __future__ import annotations

from typing import Any

from .._optional import require


def to_dataset(source: Any) -> Any:
    """A ``pyarrow.dataset.Dataset`` over a table, a view or a set of files."""
    require("pyarrow")
    from .dataset import Dataset

    return Dataset(source)


def to_polars_lazy(source: Any) -> Any:
    """A ``polars.LazyFrame`` over a table, a view or a set of files."""
    require("polars")
    from .polars_scan import scan

    return scan(source)


def to_dask(source: Any, **options: Any) -> Any:
    """A ``dask.dataframe.DataFrame`` over a table, a view or a set of files."""
    require("dask")
    from .dask_frame import read

    return read(source, **options)


def write_dask(frame: Any, folder: Any, **options: Any) -> list[str]:
    """Writes a Dask frame as one file for each partition, and returns their paths in order.

    The options are those of `h5table.write`. Existing partition files are an error, unless
    ``overwrite`` is set.
    """
    require("dask")
    from .dask_frame import write

    return write(frame, folder, **options)
