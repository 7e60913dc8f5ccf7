"""Shared benchmark helpers: argument parsing, timing, result checks and table output."""

import argparse
import gc
import importlib.util
import math
import shutil
import statistics
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

ROOT = Path(__file__).resolve().parent.parent

# A workload stops repeating once its total time exceeds this.
TIME_BUDGET_SECONDS = 4


def create_parser(description, rows):
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    result.add_argument("--rows", type=lambda text: int(float(text)), default=rows)
    result.add_argument("--repeats", type=int, default=9, help="the most runs to take a median of")
    result.add_argument(
        "--directory", type=Path, default=ROOT / "target" / "bench", help="the output directory"
    )
    return result


def add_choice(arguments, option, names):
    """An option that selects a subset of `names`, and by default all."""
    arguments.add_argument(option, nargs="+", choices=list(names), default=list(names))


def is_installed(module):
    return importlib.util.find_spec(module) is not None


def remove_path(path):
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def measure_median_ms(operation, repeats, prepare=lambda: None):
    """The median milliseconds of `operation`, and its last result. `prepare` is not timed."""
    times = []
    while len(times) < repeats and sum(times) < TIME_BUDGET_SECONDS:
        result = None
        prepare()
        gc.collect()
        start = time.perf_counter()
        result = operation()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times), result


def matches_expected(actual, expected):
    """Whether `actual` is the expected number, or has the expected table's columns and values."""
    if not isinstance(expected, pa.Table):
        return math.isclose(actual, expected, rel_tol=1e-9 if isinstance(expected, float) else 0)
    actual = pa.table(actual)
    return actual.num_rows == expected.num_rows and all(
        _columns_match(actual[name], expected[name]) for name in expected.column_names
    )


def _columns_match(actual, expected):
    if pa.types.is_dictionary(expected.type):
        expected = expected.cast(expected.type.value_type)
    if pa.types.is_dictionary(actual.type):
        decoded = [c.dictionary.cast(expected.type).take(c.indices) for c in actual.chunks]
        actual = pa.chunked_array(decoded, expected.type)
    actual = actual.cast(expected.type)
    if actual.equals(expected):
        return True
    # Means differ in their last digits with the order of addition.
    return pa.types.is_floating(expected.type) and np.allclose(
        actual.to_numpy(), expected.to_numpy(), rtol=1e-11, atol=0, equal_nan=True
    )


def format_number(value):
    """A number to about three digits, a remark, or nothing."""
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_speedup(ratio, target):
    return f"{format_number(ratio)}x ({'meets' if ratio >= target else 'MISSES'} {target:g}x)"


def print_table(header, rows):
    """Prints Markdown that is readable as plain text."""
    lines = [header, *([format_number(field) for field in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print()
    for line in lines:
        first, *others = zip(line, widths, strict=True)
        fields = [first[0].ljust(first[1]), *(field.rjust(width) for field, width in others)]
        print("| " + " | ".join(fields) + " |", flush=True)
