"""Changing tables from Python, in memory, in a file and through h5py."""

import dataclasses
from typing import Annotated

import h5py
import numpy as np
import pytest

import h5table
from h5table import field

DATA = {"n": [0, 1, 2, 3, 4], "s": ["a", "b", None, "d", "e"]}


@pytest.fixture(params=["memory", "file", "h5py"])
def table(request, path):
    if request.param == "h5py":
        with h5py.File(path, "w") as file:
            yield h5table.write(file, DATA)
    else:
        yield (
            h5table.memory(DATA)
            if request.param == "memory"
            else h5table.write(path, DATA, sync=False)
        )


@pytest.mark.parametrize(
    ("rows", "remaining"),
    [
        (field("n") > 2, [0, 1, 2]),
        ("s is null", [0, 1, 3, 4]),
        ([("n", "<", 2)], [2, 3, 4]),
        (-1, [0, 1, 2, 3]),
        ([3, 0, 3], [1, 2, 4]),
        (slice(None, None, 2), [1, 3]),
        (np.array([1, 0, 0, 0, 1], bool), [1, 2, 3]),
        ([], [0, 1, 2, 3, 4]),
    ],
    ids=str,
)
def test_delete_takes_predicates_and_positions(table, rows, remaining):
    assert table.delete(rows) == 5 - len(remaining)
    assert table["n"].to_list() == remaining
    table.validate(deep=True)
    table.compact()
    assert (table["n"].to_list(), table.nrows) == (remaining, len(remaining))


def test_delete_requires_rows(table):
    for rows in (None, [9], [0.5], h5table.memory(DATA).head(1)):
        with pytest.raises((ValueError, IndexError, TypeError)):
            table.delete(rows)
    assert table.nrows == 5


def test_values_can_be_assigned(table):
    assert table.update(field("s").is_null(), {"s": "n + 1", "n": field("n") * 10}) == 1
    table["n"][0] = None
    table["n"][[4, 3]] = np.array([44, 33])
    table["s"][:2] = "a much longer text"
    table.where("n > 30")["s"][-1] = ""
    table["n"][field("n") == 1] = -1
    assert table.to_arrow().to_pydict() == {
        "n": [None, -1, 20, 33, 44],
        "s": ["a much longer text"] * 2 + ["n + 1", "d", ""],
    }
    table.tail(2)["n"] = [8, 9]
    assert table["n"].to_list() == [None, -1, 20, 8, 9]


def test_rejected_update_changes_nothing(table):
    for values in ({"s": "x", "n": 1.5}, {"n": [1, 2]}, {"nope": 1}, {"n": "text"}):
        with pytest.raises((ValueError, KeyError)):
            table.update(slice(None), values)
    assert table.to_arrow().to_pydict() == DATA


def test_list_element_accepts_a_list():
    table = h5table.memory({"items": [[1], [2], [3]]})
    table["items"][1] = [7, 8]
    table.update(2, {"items": []})
    assert table["items"].to_list() == [[1], [7, 8], []]


def test_add_rename_and_drop_columns(table):
    table.add_column("weight", h5table.float32(ge=0), default=1.5)
    table.add_column("rank", values=[5, 4, 3, 2, 1])
    table["twice"] = field("n") * 2
    table["one"] = 1
    table.add_computed_column("sum", "n + rank")
    table.rename_column("s", "km/h")
    del table["twice"]
    table.materialize_column("sum")
    table.append_row(n=10, rank=1)
    assert table[-1] == {"n": 10, "km/h": None, "weight": 1.5, "rank": 1, "one": None, "sum": 11}
    assert table["sum"].to_list() == [5, 5, 5, 5, 5, 11]
    table.validate(deep=True)


@dataclasses.dataclass
class Trip:
    fare: Annotated[float | None, h5table.float64(ge=0)]
    zone: Annotated[str, h5table.string(max_length=2)] = "?"
    seats: int = 4


WRITES = {
    "append": lambda table: table.append({"fare": [1.0, -1.0]}),
    "append_row": lambda table: table.append_row(Trip(-1.0)),
    "update": lambda table: table.update("fare > 0", {"fare": field("fare") - 5}),
    "one element": lambda table: table["fare"].__setitem__(0, float("nan")),
}


@pytest.mark.parametrize("write", WRITES)
def test_constraints_are_enforced_on_every_write_path(write):
    table = h5table.memory(Trip, [Trip(2.0)])
    with pytest.raises(h5table.ConstraintError, match="fare"):
        WRITES[write](table)
    assert list(table.iter_rows()) == [{"fare": 2.0, "zone": "?", "seats": 4}]


def test_omitted_values_use_defaults_per_row():
    table = h5table.memory(Trip)
    table.append([{"fare": 1, "seats": 2}, {"fare": None, "zone": "A"}])
    assert table.select("zone", "seats").to_arrow().to_pydict() == {
        "zone": ["?", "A"],
        "seats": [2, 4],
    }


@pytest.mark.parametrize("in_memory", [True, False])
def test_transaction_is_atomic(in_memory, path):
    table = h5table.memory(DATA) if in_memory else h5table.write(path, DATA)
    with pytest.raises(ZeroDivisionError), table.transaction():
        table.append_row(n=5)
        table.delete([0])
        assert table["n"].to_list() == [1, 2, 3, 4, 5]
        table.append_row(n=1 // 0)
    assert table.to_arrow().to_pydict() == DATA
    with table.transaction():
        table.append(table.where("n > 2"))
        table.append_row(n=9)
    reread = table if in_memory else h5table.open(path)
    assert reread["n"].to_list() == [0, 1, 2, 3, 4, 3, 4, 9]


def test_h5py_has_no_transactions(path):
    with h5py.File(path, "w") as file:
        table = h5table.write(file, DATA)
        with pytest.raises(h5table.UnsupportedError, match="h5py"), table.transaction():
            pass


def test_view_never_returns_other_rows(table):
    view = table.take([3])
    table.append({"n": [5]})
    assert view["n"].to_list() == [3]
    table.delete([0])
    table.compact()
    with pytest.raises(h5table.ChangedError):
        view.to_arrow()


def test_copies_are_independent_and_retain_indexes(table, tmp_path):
    table.build_index("n", "SORTED_ROWS")
    table.save(tmp_path / "copy.h5")
    loaded, part = h5table.load(tmp_path / "copy.h5"), table.where("n > 2").copy()
    assert loaded.search_indexes["n__sorted_rows"].is_valid
    loaded.delete([0])
    part.append_row(n=7)
    assert part["n"].to_list() == [3, 4, 7]
    assert h5table.open(tmp_path / "copy.h5").to_arrow() == table.to_arrow()
    loaded.save(tmp_path / "copy.h5", overwrite=True)
    assert h5table.open(tmp_path / "copy.h5").nrows == 4


def test_rows_that_another_program_appended_can_be_deleted(path):
    table = h5table.write(path, {"x": [1, 2]})
    table.add_computed_column("double", "x * 2")
    table.materialize_column("double")
    with h5py.File(path, "r+") as file:
        group = file["table"]
        for name in ("x", "double"):
            group[name].resize((4,))
        group["x"][2:] = [3, 4]
        group.attrs.modify("GENERATION", group.attrs["GENERATION"] + 1)
        group.attrs.modify("NROWS", 4)
    assert table.delete("double = 6") == 1
    assert table["double"].to_list() == [2, 4, 8]
