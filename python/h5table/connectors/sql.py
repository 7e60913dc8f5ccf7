"""SQL over a file's tables, run by DuckDB."""

from __future__ import annotations

import posixpath
from collections import Counter
from typing import Any

from .. import files
from .._optional import require


def run(file: str, query: str) -> Any:
    """The result of ``h5table sql``, as a stream, or None if the statement has no rows.

    A table is registered under its path, as in ``"/runs/a/trips"``; under its base name, if that
    is unique; and as ``t`` if it is the only one.
    """
    connection = require("duckdb").connect(config={"python_enable_replacements": False})
    paths = files.tables(file)
    name_counts = Counter(posixpath.basename(path).lower() for path in paths)
    for path in paths:
        name = posixpath.basename(path)
        aliases = {path, *([name] if name and name_counts[name.lower()] == 1 else [])}
        dataset = files.open(file, path).to_dataset()
        for alias in aliases | ({"t"} if len(paths) == 1 else set()):
            connection.register(alias, dataset)
    result = connection.sql(query)
    return None if result is None else result.to_arrow_reader()
