"""A value or an expression is converted without loss, or is rejected."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pytest

import h5table

ZONED_TIME = dt.datetime(2020, 1, 1, 12, tzinfo=dt.timezone(dt.timedelta(hours=9)))
WRITES = {
    "append": lambda table, value: table.append({"x": [value]}),
    "append_row": lambda table, value: table.append_row(x=value),
    "update": lambda table, value: table.update(0, {"x": value}),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize(
    ("arrow_type", "value"),
    [
        (pa.timestamp("us"), ZONED_TIME),
        (pa.date32(), ZONED_TIME),
        (pa.int64(), np.timedelta64(5, "s")),
        (pa.int64(), dt.date(2020, 1, 1)),
        (pa.float64(), dt.timedelta(days=1)),
        (pa.duration("us"), dt.datetime(2020, 1, 1)),
    ],
    ids=str,
)
def test_a_unit_or_a_zone_is_never_dropped(write, arrow_type, value):
    table = h5table.memory(pa.table({"x": pa.nulls(1, arrow_type)}))
    with pytest.raises(h5table.SchemaError, match="x"):
        WRITES[write](table, value)
    assert table["x"].to_list() == [None]


def test_a_column_of_another_table_or_view_is_not_resolved_by_name():
    table, other = h5table.memory({"x": [1, 2, 3]}), h5table.memory({"x": [10, 20, 30]})
    for column in (other["x"], table.sort_by("x", ascending=False)["x"]):
        for use in (table.count, table.delete, table.where, lambda e: table.update(0, {"x": e})):
            with pytest.raises(h5table.SchemaError, match="another"):
                use(table["x"] > column)
    assert table.count(table["x"] > 1) == table.where("x > 0").where(table["x"] > 1).count == 2


def create_levels(labels, is_nested):
    levels = pa.DictionaryArray.from_arrays(
        pa.array(range(len(labels)), "i1"), labels, ordered=True
    )
    return pa.table({"x": pa.StructArray.from_arrays([levels], ["level"]) if is_nested else levels})


@pytest.mark.parametrize("is_nested", [False, True])
def test_ordered_categories_preserve_order(is_nested):
    table = h5table.memory(create_levels(["low", "high"], is_nested))
    table.append(create_levels(["none", "low", "mid", "high"], is_nested))
    with pytest.raises(h5table.SchemaError, match="order"):
        table.append(create_levels(["high", "low"], is_nested))
    levels = table.to_arrow().flatten().column(0).combine_chunks()
    assert levels.dictionary.to_pylist() == ["none", "low", "mid", "high"]
    assert levels.to_pylist() == ["low", "high", "none", "low", "mid", "high"]
    if not is_nested:
        assert (table["x"].max(), table.count("x < 'high'")) == ("high", 4)
