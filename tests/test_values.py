"""Every value round-trips, whichever storage was inferred from the first batch."""

import datetime
import os
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import h5table

SCHEMAS = int(os.environ.get("H5TABLE_RANDOM_SCHEMAS", "60"))


def write_and_append(path, first, *later):
    h5table.write(path, first)
    with h5table.open(path, mode="a") as table:
        for batch in later:
            table.append(batch)
    with h5table.open(path) as table:
        return table.to_arrow()


def test_the_first_batch_does_not_fix_the_width(path):
    later = ["", "香香香", "x" * 1000]
    assert write_and_append(path, {"t": ["a"]}, {"t": later})["t"].to_pylist() == ["a", *later]


def test_null_is_not_confused_with_a_value(path):
    texts = ["nan", None, "", "kai"]
    assert write_and_append(path, {"t": texts})["t"].to_pylist() == texts


def test_later_batch_adds_new_category(path):
    first, second = (
        pa.table({"c": pa.array(labels).dictionary_encode()}) for labels in (["a", "b"], ["c", "a"])
    )
    assert write_and_append(path, first, second)["c"].to_pylist() == ["a", "b", "c", "a"]


@pytest.mark.parametrize(
    "arrow_type", [None, "CHUNK_MINMAX", "SORTED_ROWS", "BITMAP", "CHUNK_BLOOM"]
)
def test_nan_does_not_corrupt_index(path, arrow_type):
    h5table.write(path, {"x": np.array([np.nan, 1, 2, 3, 4])})
    with h5table.open(path, mode="a") as table:
        if arrow_type:
            table.build_index("x", arrow_type)
        assert list(table.where("x >= 0").row_positions) == [1, 2, 3, 4]


def test_time_units_are_preserved(path):
    day = [datetime.datetime(2022, 1, 1)]
    times = pa.table({unit: pa.array(day, pa.timestamp(unit)) for unit in ("s", "us", "ns")})
    assert write_and_append(path, times).equals(times)


def test_ten_thousand_columns_preserve_order(path):
    names = [f"{number * 7919 % 10_000:x>50}" for number in range(10_000)]
    wide = pa.table({name: [number] for number, name in enumerate(names)})
    assert write_and_append(path, wide).equals(wide)


def test_special_column_names_are_preserved(path):
    names = ["CD4+/CD8-", "/", ".", "km/h", "VALUES", "CATEGORIES", ""]
    table = pa.table({name: [number] for number, name in enumerate(names)})
    assert write_and_append(path, table, table).to_pylist() == table.to_pylist() * 2


def test_query_finds_element_edited_by_another_program(path):
    h5py = pytest.importorskip("h5py")
    h5table.write(path, {"x": np.arange(100_000) % 100})
    with h5py.File(path, "a") as file:
        file["table/x"][70_000] = 999
    assert h5table.open(path).count("x > 100") == 1


def test_truncated_values_do_not_reappear(path):
    h5table.write(path, {"a": [1, 2, 3], "b": [4, 5, 6]})
    with h5table.open(path, mode="a") as table:
        table.truncate(1)
        table.append({"a": [7, 8]})
        assert table.to_arrow().to_pydict() == {"a": [1, 7, 8], "b": [4, None, None]}


def test_one_huge_value_does_not_widen_other_rows(path):
    texts = pa.table({"t": [*(f"row {row}" for row in range(200_000)), "x" * 1_000_000]})
    assert write_and_append(path, texts).equals(texts)
    assert path.stat().st_size < texts.nbytes


def get_integer_cases(bits, signed=True):
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    return [0, 1, 5], [low, low + 1, high - 1, high]


FLOATS = [0.5, 1.0], [float("nan"), float("inf"), -0.0, 9.969209968386869e36, 2.0**-149]
TEXTS = ["a", "bc"], ["", " ", "a\0", "\uffff", "香" * 40, "x" * 3000, "nan"]
BYTES = [b"a", b"bc"], [b"", b"\0", b"\xff\0", b"\xef\xbf\xbf", b"x" * 3000]
# Each type with the values of a first batch, and values that its inferred storage cannot represent.
SCALARS = {
    **{getattr(pa, f"int{bits}")(): get_integer_cases(bits) for bits in (8, 16, 32, 64)},
    **{getattr(pa, f"uint{bits}")(): get_integer_cases(bits, False) for bits in (8, 16, 32, 64)},
    **dict.fromkeys([pa.float32(), pa.float64()], FLOATS),
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], TEXTS),
    **dict.fromkeys([pa.binary(), pa.large_binary(), pa.binary_view()], BYTES),
    **dict.fromkeys(
        [pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo"), pa.duration("ms")],
        get_integer_cases(64),
    ),
    pa.float16(): ([np.float16(0.5)], [np.float16("nan"), np.float16(65504), np.float16(-0.0)]),
    pa.bool_(): ([True], [False]),
    pa.null(): ([None], [None]),
    pa.binary(2): ([b"ab"], [b"\0\0", b"\xff\xff", b"a\0"]),
    pa.date32(): get_integer_cases(32),
    pa.date64(): ([0], [-86_400_000]),
    pa.time32("s"): ([0], [86_399]),
    pa.time64("ns"): ([0], [86_399_999_999_999]),
    pa.decimal128(9, 2): ([Decimal("1.50")], [Decimal("-9999999.99")]),
    pa.decimal128(38, 0): ([Decimal(1)], [Decimal(10**38 - 1), Decimal(-(2**63) + 1)]),
    pa.decimal256(60, 3): ([Decimal(1)], [Decimal(-(10**56))]),
    pa.dictionary(pa.int8(), pa.string()): TEXTS,
    pa.dictionary(pa.int32(), pa.int64()): get_integer_cases(64),
}


def generate_type(rng, depth=0):
    shape = rng.randrange(9 + 6 * depth) if depth < 3 else None
    if shape == 0:
        return rng.choice([pa.list_, pa.large_list])(generate_type(rng, depth + 1))
    if shape == 1:
        return pa.list_(generate_type(rng, depth + 1), 2)
    if shape == 2:
        return pa.struct(
            {name: generate_type(rng, depth + 1) for name in ["a", "b/c"][: rng.randint(1, 2)]}
        )
    if shape == 3:
        return pa.map_(rng.choice([pa.string(), pa.int16()]), generate_type(rng, depth + 1))
    return rng.choice(list(SCALARS))


def generate_value(rng, arrow_type, use_extremes, nullable=True):
    if use_extremes and nullable and rng.random() < 0.2:
        return None
    if arrow_type in SCALARS:
        ordinary, extreme = SCALARS[arrow_type]
        return rng.choice(ordinary + extreme if use_extremes else ordinary)
    if pa.types.is_struct(arrow_type):
        return {field.name: generate_value(rng, field.type, use_extremes) for field in arrow_type}
    items = range(
        arrow_type.list_size if pa.types.is_fixed_size_list(arrow_type) else rng.randrange(4)
    )
    if pa.types.is_map(arrow_type):
        return [
            (
                generate_value(rng, arrow_type.key_type, use_extremes, False),
                generate_value(rng, arrow_type.item_type, use_extremes),
            )
            for _ in items
        ]
    return [generate_value(rng, arrow_type.value_type, use_extremes) for _ in items]


def to_comparable(scalar):
    """Plain values in which NaN equals itself and times may lie beyond Python's range."""
    if not scalar.is_valid:
        return None
    if pa.types.is_struct(scalar.type):
        return [to_comparable(member) for member in scalar.values()]
    if pa.types.is_nested(scalar.type):
        return [to_comparable(item) for item in scalar.values]
    return scalar.value if pa.types.is_temporal(scalar.type) else repr(scalar.as_py())


@pytest.mark.parametrize("seed", range(SCHEMAS))
def test_random_schemas_round_trip(path, seed):
    rng = random.Random(seed)
    schema = pa.schema(
        [pa.field(f"c{n}", generate_type(rng), metadata={"n": str(n)}) for n in range(5)],
        {"seed": str(seed)},
    )
    batches = []
    for use_extremes in (seed % 4 == 0, True, rng.random() < 0.5, True):
        rows = range(rng.choice([0, 1, 7, 40]) + 1)
        columns = [
            pa.array([generate_value(rng, field.type, use_extremes) for _ in rows], field.type)
            for field in schema
        ]
        batches.append(pa.table(columns, schema=schema).slice(1))
    h5table.write(path, batches[0], codec="packed" if seed % 3 == 1 else "portable")
    with h5table.open(path, mode="a") as table:
        for batch in batches[1:]:
            table.append(batch.select(rng.sample(schema.names, len(schema))))
    with h5table.open(path) as table:
        table.validate(deep=True)
        actual = table.to_arrow()
    assert actual.schema.equals(schema, check_metadata=True)
    for name in schema.names:
        expected = [to_comparable(value) for batch in batches for value in batch[name]]
        assert [to_comparable(value) for value in actual[name]] == expected, schema.field(name)
    if seed % 3 != 1:
        h5col, h5py = pytest.importorskip("h5col"), pytest.importorskip("h5py")
        with h5py.File(path) as file:
            h5col.Table.open(file["table"]).validate(deep=True)
