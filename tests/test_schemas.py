"""Dataclass schemas, and the constraints that they declare."""

import dataclasses
import datetime as dt
import enum
from decimal import Decimal
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pytest

import h5table
from h5table import ConstraintError, SchemaError


class Payment(enum.Enum):
    CASH = "cash"
    CARD = "card (any)"


@dataclasses.dataclass
class Point:
    x: Annotated[float, h5table.float32(ge=-180, le=180)]
    label: str | None = None


@dataclasses.dataclass
class Trip:
    id: Annotated[int, h5table.uint16(gt=0)]
    fare: Annotated[float | None, h5table.float64(ge=0)] = None
    code: Annotated[str, h5table.string(max_length=3, pattern="^[A-Z]+$")] = "NYC"
    riders: Annotated[int, h5table.int8(ge=0, null_value=-1)] = -1
    toll: Annotated[Decimal, h5table.decimal(5, 2)] = Decimal("0.50")
    day: Annotated[dt.date, h5table.date(ge=dt.date(2020, 1, 1))] = dt.date(2024, 1, 1)
    wait: dt.timedelta = dt.timedelta(minutes=-1)
    payment: Payment = Payment.CARD
    size: Literal["S", "L"] = "S"
    stops: Annotated[list[Point], h5table.list(max_length=2)] = dataclasses.field(
        default_factory=list
    )
    signal: complex = 1j
    raw: bytes = b"\x00\xff"
    notes: Any = None


DEFAULTS = {
    "fare": None,
    "code": "NYC",
    "riders": None,
    "toll": Decimal("0.50"),
    "day": dt.date(2024, 1, 1),
    "wait": dt.timedelta(minutes=-1),
    "payment": "card (any)",
    "size": "S",
    "stops": [],
    "signal": {"r": 0.0, "i": 1.0},
    "raw": b"\x00\xff",
    "notes": None,
}

VIOLATIONS = [
    ("id", 0, "0 breaks gt=0"),
    ("id", None, "null breaks nullable=False"),
    ("fare", float("nan"), "NaN breaks ge=0"),
    ("code", "ABCD", '"ABCD" breaks max_length=3'),
    ("code", "ab", '"ab" breaks pattern'),
    ("riders", -2, "-2 breaks ge=0"),
    ("day", dt.date(2019, 12, 31), "2019-12-31 breaks ge"),
    ("size", "M", '"M" breaks pattern'),
    ("stops", [{"x": 0.0}] * 3, "breaks max_length=2"),
    ("stops", [{"x": 181.0}], r"stops\[\]\.x', row \d: 181.0 breaks le=180"),
]


def test_annotations_become_arrow_types():
    schema = pa.schema(h5table.schema_of(Trip))
    point = pa.struct([pa.field("x", pa.float32(), False), ("label", pa.string())])
    assert schema.field("id").type == pa.uint16()
    assert schema.field("toll").type == pa.decimal128(5, 2)
    assert schema.field("stops").type.value_type == point
    assert schema.field("notes").type == pa.json_()
    assert [column.name for column in schema if column.nullable] == ["fare", "riders", "notes"]


def test_omitted_columns_use_defaults():
    table = h5table.memory(Trip)
    table.append({"id": [1]})
    table.append_row({"id": 2})
    table.append_row(Trip(3))
    assert table.to_arrow().to_pylist() == [{"id": id, **DEFAULTS} for id in (1, 2, 3)]
    with pytest.raises(ValueError, match="'id'"):
        table.append({"fare": [1.0]})


def test_objects_and_complex_numbers_round_trip():
    notes = {"a": [1, None, "é"]}
    table = h5table.memory(Trip, [Trip(1, notes=notes, signal=2 - 3j, stops=[Point(1.5)])])
    row = table[0]
    assert (row["notes"], row["signal"]) == (notes, 2 - 3j)
    assert row["stops"] == [{"x": 1.5, "label": None}]


@pytest.mark.parametrize(("column", "value", "message"), VIOLATIONS)
def test_every_write_path_enforces_the_stored_rules(path, column, value, message):
    h5table.write(path, [Trip(1)]).close()
    with h5table.open(path, mode="a") as table:
        before = table.to_arrow()
        invalid = {"id": 2, column: value}
        for write in (
            lambda: table.append([{**before.select(list(invalid)).to_pylist()[0]}, invalid]),
            lambda: table.append_row(invalid),
            lambda: table.update([0], {column: [value]}),
        ):
            with pytest.raises(ConstraintError, match=message):
                write()
            assert table.to_arrow() == before


@pytest.mark.parametrize(
    ("annotation", "default", "message"),
    [
        (Annotated[int, h5table.int8(ge=0)], -1, "-1 breaks ge=0"),
        (np.int8, 300, "300 does not fit"),
        (Annotated[int, h5table.int8(ge="a")], 0, "cannot compare"),
        (Annotated[str, h5table.string(pattern="(")], "", "regex"),
        (Annotated[dt.datetime, h5table.timestamp(timezone="Mars/Base")], None, "Mars/Base"),
        (list, None, "type of its items"),
        (Decimal, None, "does not say how to store it"),
        (int | str, None, "not a type that a column can have"),
    ],
)
def test_invalid_schema_is_rejected(annotation, default, message):
    row = dataclasses.make_dataclass("Row", [("c", annotation, default)])
    with pytest.raises(SchemaError, match=message):
        h5table.schema_of(row)


@dataclasses.dataclass
class Tree:
    children: list["Tree"]


def test_recursive_types_and_unknown_rules_are_rejected():
    with pytest.raises(SchemaError, match="levels deep"):
        h5table.schema_of(Tree)
    with pytest.raises(TypeError, match="'maxlength'"):
        h5table.string(maxlength=3)
