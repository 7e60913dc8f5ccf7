"""Expressions as Python builds them."""

import datetime as dt
import operator
import pickle
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

import h5table
from h5table import Expression, SchemaError, field

NEW_YORK = ZoneInfo("America/New_York")
x = field("x")


@pytest.fixture(scope="module")
def table():
    hours = [dt.datetime(2024, 3, 10, hour, tzinfo=NEW_YORK) for hour in (0, 1, 3, 4)]
    return h5table.memory(
        pa.table(
            {
                "x": pa.array([1, 2, None, 127], pa.int8()),
                "f": pa.array([0.1, float("nan"), None, -2.5], pa.float32()),
                "s": ["Ann", "bo", None, ""],
                "at": pa.array(hours, pa.timestamp("s", "America/New_York")),
                "price": [Decimal("1.10"), Decimal("2.25"), None, Decimal("0.00")],
                "tags": [["a"], [], None, ["b", "a"]],
                "point": [{"u": 1}, {"u": 2}, None, {"u": None}],
            }
        )
    )


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        (x > np.int64(1), [1, 3]),
        (np.float32(1.5) < x, [1, 3]),
        (x < 10**400, [0, 1, 3]),
        (x != 2**200, [0, 1, 3]),
        (x.isin(np.array([2, 300])), [1]),
        (~x.isin(range(2)), [1, 3]),
        (x.between(1, 2) | x.is_null(), [0, 1, 2]),
        (x * 2 == 254, [3]),
        (np.sqrt(x) > 11, [3]),
        (field("f") == 0.1, []),
        (field("f") == np.float32(0.1), [0]),
        (~(field("f") > 0), [1, 3]),
        (field("s").lower().startswith("a") | (field("s").length() == 0), [0, 3]),
        (field("s") >= b"b", [1]),
        (field("at") > dt.datetime(2024, 3, 10, 1), [2, 3]),
        (field("at") == dt.datetime(2024, 3, 10, 7, tzinfo=dt.UTC), [2]),
        (field("at") <= np.datetime64("2024-03-10"), [0]),
        ((field("at") + dt.timedelta(hours=1)).hour() == 3, [1]),
        (field("price") == Decimal("1.1"), [0]),
        (field("tags").contains("a") & (field("tags").length() > 1), [3]),
        (field("tags").overlaps({"b", "c"}), [3]),
        (field("point")["u"].is_null(), [2, 3]),
        (h5table.if_else(x > 1, field("s"), "none") == "none", [0, 2]),
        (x.cast(str).like("12%"), [3]),
        ("x > 1 and s <> ''", [1]),
        (("x", "not in", {1, 2}), [3]),
        ([("x", ">", 1), ("s", "=", "bo")], [1]),
        ([[("x", "==", 1)], [("x", ">", 1), ("s", "!=", "bo")]], [0, 3]),
    ],
    ids=str,
)
def test_filters_select_expected_rows_before_and_after_pickling(table, where, rows):
    assert table.where(where).row_positions.tolist() == rows
    assert table.where(pickle.loads(pickle.dumps(where))).row_positions.tolist() == rows


@pytest.mark.parametrize(
    ("build_invalid", "error", "message"),
    [
        (lambda: (x > 1) and (x < 5), TypeError, "no truth value"),
        (lambda: 1 < x < 5, TypeError, "chained"),
        (lambda: x > 1 & x < 5, SchemaError, "need parentheses"),
        (lambda: x.isin("abc"), TypeError, "collection"),
        (lambda: x.isin(5), TypeError, "not iterable"),
        (lambda: x == [1, 2], SchemaError, "a list cannot be a constant"),
        (lambda: x.cast("integr"), SchemaError, "unknown type"),
        (lambda: sum([x] * 1000), SchemaError, "128 levels"),
        (lambda: Expression("x >"), SchemaError, "cannot read"),
    ],
)
def test_invalid_expressions_fail_on_construction(build_invalid, error, message):
    with pytest.raises(error, match=message):
        build_invalid()


@pytest.mark.parametrize("where", [[[]], [["x", ">", 1]], ("x", "~", 1), 42, x, x + 1, "s > 1"])
def test_non_conditions_are_rejected(table, where):
    with pytest.raises(SchemaError):
        table.count(where)


@pytest.mark.parametrize("name", ["lt", "le", "eq", "ne", "ge", "gt"])
def test_comparisons_match_python_exactly(name):
    compare = getattr(operator, name)
    boundary_values = [
        -(2**63),
        -(2**53) - 1,
        -1,
        0,
        1,
        2**53,
        2**53 + 1,
        2**63 - 2,
        2**63,
        2**64 - 2,
    ]
    values = {
        "int64": [value for value in boundary_values if value < 2**63],
        "uint64": [value for value in boundary_values if value >= 0],
        "float64": [*map(float, boundary_values), 0.5, -0.0, float("inf"), float("nan")],
    }
    for left_type, lefts in values.items():
        for right_type, rights in values.items():
            pairs = [(left, right) for left in lefts for right in rights]
            a, b = zip(*pairs, strict=True)
            table = h5table.memory({"a": np.array(a, left_type), "b": np.array(b, right_type)})
            actual = table.where(compare(field("a"), field("b"))).row_positions.tolist()
            assert actual == [row for row, pair in enumerate(pairs) if compare(*pair)]
        for constant in [*boundary_values, *values["float64"][:-1]]:
            expected = sum(compare(left, constant) for left in a)
            assert table.count(compare(field("a"), constant)) == expected, (left_type, constant)
