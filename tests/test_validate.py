"""Each of H5Col's consistency rules, violated with plain h5py."""

import h5py
import numpy as np
import pytest

import h5table
from h5table import ColumnSpec, LeafValuesSpec, ListColumnSpec, StringValuesSpec, Table

INDEXES = "SEARCH_INDEXES"


@pytest.fixture
def group(path):
    columns = [
        ColumnSpec(name="x", dtype="i4", valid_min=0, valid_max=99),
        ColumnSpec(name="kind", categories=["a", "b"]),
        ColumnSpec(name="flag", dtype="bool"),
        ListColumnSpec(name="items", values=LeafValuesSpec(dtype="i4"), nullable=True),
        ListColumnSpec(name="tags", values=StringValuesSpec()),
    ]
    table = Table.create(path, columns, index_columns=["x"], default_chunk_bytes=16)
    table.append(
        {
            "x": list(range(10)),
            "kind": ["a", "b"] * 5,
            "flag": [True, False] * 5,
            "items": [[1], None] * 5,
            "tags": [["é"]] * 10,
        }
    )
    for kind in ["CHUNK_MINMAX", "SORTED_ROWS", "BITMAP", "CHUNK_BLOOM"]:
        table.build_index("x", kind, name=kind.lower())
    table.validate(deep=True)
    with h5py.File(path, "a") as file:
        yield file["table"]


def set_element(name, where, value):
    def edit(group):
        dataset = group[name]
        elements = np.full(1, value, f"u{dataset.dtype.itemsize}").view(
            f"V{dataset.dtype.itemsize}"
        )
        space = dataset.id.get_space()
        space.select_elements([np.atleast_1d(where)])
        dataset.id.write(h5py.h5s.create_simple((1,)), space, elements, dataset.id.get_type())

    return edit


def set_attribute(name, key, value):
    def edit(group):
        group[name].attrs[key] = value(group) if callable(value) else value

    return edit


def make_references(*names):
    return lambda group: np.array([group[name].ref for name in names], h5py.ref_dtype)


def replace_dataset(name, **options):
    def edit(group):
        attributes = dict(group[name].attrs)
        del group[name]
        group.create_dataset(name, **options).attrs.update(attributes)

    return edit


def widen_zone_map_entry(group):
    zone = group[f"{INDEXES}/chunk_minmax"][0]
    zone["max"] = 1
    group[f"{INDEXES}/chunk_minmax"][0] = zone


def swap_two_rows(group):
    group[f"{INDEXES}/sorted_rows"][:2] = [1, 0]


STRUCTURAL = {
    "NROWS is signed": (1, set_attribute(".", "NROWS", np.int64(10))),
    "extents differ": (2, lambda group: group["kind"].resize((11,))),
    "a column is short": (2, lambda group: group["flag"].resize((9,))),
    "a stray dataset": (3, lambda group: group.create_dataset(f"{INDEXES}/stray", data=[1])),
    "a column as an index": (4, set_attribute("x", "SEARCH_INDEX_LIST", make_references("flag"))),
    "a column as categories": (
        5,
        set_attribute("kind", "CATEGORIES", lambda group: group["x"].ref),
    ),
    "unused categories": (5, lambda group: group.create_dataset("CATEGORIES/more", data=[1])),
    "a column is not listed": (6, set_attribute(".", "column-order", np.array([b"x", b"kind"]))),
    "a list labels the rows": (7, set_attribute(".", "INDEX_COLUMNS", make_references("items"))),
    "_index disagrees": (7, set_attribute(".", "_index", np.bytes_(b"kind"))),
    "the fill is a code": (8, replace_dataset("kind", shape=(10,), dtype="i1", fillvalue=1)),
    "a row is sorted twice": (9, set_element(f"{INDEXES}/sorted_rows", 0, 1)),
    "bits past the last row": (9, set_element(f"{INDEXES}/bitmap", (0, 1), 128)),
    "a wrong m_bits": (9, set_attribute(f"{INDEXES}/chunk_bloom", "m_bits", np.uint64(24))),
    "offsets start at 1": (10, set_element("items/OFFSETS", 0, 1)),
    "offsets decrease": (10, set_element("tags/VALUES/OFFSETS", 3, 0)),
    "a null has items": (10, set_element("items/MASK", 0, 0)),
    "too few values": (10, lambda group: group["items/VALUES"].resize((2,))),
    "variable-length values": (
        11,
        replace_dataset("items/VALUES", shape=(5,), dtype=h5py.string_dtype()),
    ),
    "no GENERATION": (12, lambda group: group.attrs.pop("GENERATION")),
    "a boolean is 2": (13, set_element("flag", 4, 2)),
    "a boolean has a fill": (13, replace_dataset("flag", shape=(10,), dtype="?", fillvalue=True)),
}

DEEP = {
    "a code without a category": ("rule 5", set_element("kind", 3, 7)),
    "a zone is too narrow": ("rule 9", widen_zone_map_entry),
    "rows are out of order": ("rule 9", swap_two_rows),
    "a bit is missing": ("rule 9", set_element(f"{INDEXES}/bitmap", (0, 0), 0)),
    "a filter is empty": (
        "rule 9",
        lambda group: group[f"{INDEXES}/chunk_bloom"].__setitem__(0, 0),
    ),
    "a value is out of range": ("valid range", set_element("x", 9, 100)),
    "text is not UTF-8": ("UTF-8", set_element("tags/VALUES/CHARS", 0, 255)),
}


@pytest.mark.parametrize("case", STRUCTURAL)
def test_error_names_violated_rule(group, case):
    rule, edit = STRUCTURAL[case]
    edit(group)
    with pytest.raises(h5table.ConformanceError, match=rf"test\.h5: /table.*rule {rule}\)"):
        Table.open(group).validate()


@pytest.mark.parametrize("case", DEEP)
def test_invalid_content_requires_deep_validation(group, case):
    message, edit = DEEP[case]
    edit(group)
    Table.open(group).validate()
    with pytest.raises(h5table.ConformanceError, match=message):
        Table.open(group).validate(deep=True)


def test_stale_index_content_is_not_validated(group):
    swap_two_rows(group)
    group.attrs["GENERATION"] += np.uint64(1)
    assert Table.open(group).validate(deep=True) is None


def test_a_deep_check_finds_a_damaged_chunk(path):
    table = h5table.write(path, {"x": np.random.default_rng(0).random(5000)})
    with h5py.File(path) as file:
        offset = file["table/x"].id.get_chunk_info(0).byte_offset
    content = bytearray(path.read_bytes())
    content[offset + 100] ^= 1
    path.write_bytes(content)
    with pytest.raises(h5table.StorageError, match=r"/table/x.*chunk"):
        table.validate(deep=True)


def test_a_malformed_list_of_indexes_is_reported(group):
    group["x"].attrs["SEARCH_INDEX_LIST"] = 5
    with pytest.raises(h5table.ConformanceError, match="SEARCH_INDEX_LIST"):
        _ = Table.open(group)["x"].search_indexes
