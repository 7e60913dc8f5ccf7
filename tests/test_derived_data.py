"""Indexes, materialised columns, optimised copies and caches are invalidated with their source."""

import os
import time

import h5py
import numpy as np
import pytest

import h5table


def create_indexed_table(path, filters=None):
    spec = h5table.ColumnSpec(name="x", dtype="i4", chunks=1024, filters=filters)
    with h5table.Table.create(path, [spec]) as table:
        table.append({"x": np.arange(4096) % 50})
        table.build_index("x", "CHUNK_MINMAX")


def test_edit_with_same_fletcher32_checksum_is_detected(path):
    create_indexed_table(path, [h5table.Fletcher32()])
    with h5py.File(path, "a") as file:
        file["table/x"][0] = -1
    table = h5table.open(path)
    assert (table.count("x < 0"), table["x"].min()) == (1, -1)


def test_edit_through_memory_map_is_detected(path):
    with h5py.File(path, "w", libver="latest") as file:
        spec = h5table.ColumnSpec(name="x", dtype="i8", chunks=1024)
        h5table.Table.create(file.create_group("table"), [spec])
        del file["table/x"]
        file["table"].create_dataset("x", (0,), "i8", maxshape=(None,), chunks=1024, fillvalue=-1)
    with h5table.open(path, mode="a") as table:
        table.append({"x": np.arange(4096)})
        table.build_index("x", "CHUNK_MINMAX")
    with h5py.File(path) as file:
        offset = file["table/x"].id.get_chunk_info(0).byte_offset
    before = path.stat()
    np.memmap(path, "i8", "r+", offset, (1,))[0] = 10**6
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert h5table.open(path).count("x > 100000") == 1


def test_the_tokens_of_an_interrupted_append_never_become_valid(path):
    create_indexed_table(path)
    with h5py.File(path, "a") as file:
        group = file["table"]
        [index] = group["SEARCH_INDEXES"].values()
        del index.attrs["h5table.digest"]
        # The state after step 4 of HEP001's append protocol.
        index.attrs.modify("SOURCE_GENERATION", group.attrs["GENERATION"] + np.uint64(1))
        index.attrs.modify("SOURCE_NROWS", np.uint64(4097))
    table = h5table.open(path, mode="a")
    table.append({"x": [400]})
    assert (table.count("x >= 100"), table["x"].max()) == (1, 400)


def test_bitmaps_with_shared_values_remain_correct(path):
    with h5table.write(path, {"a": [1, 2, 3], "b": [3, 2, 1]}) as table:
        names = [table.build_index(column, "BITMAP").name for column in "ab"]
    with h5py.File(path, "a") as file:
        first, second = (file["table/SEARCH_INDEXES"][name] for name in names)
        del file[file[second.attrs["VALUES"]].name]
        second.attrs.modify("VALUES", first.attrs["VALUES"])
    table = h5table.open(path, mode="a")
    table.drop_index(names[0])
    table.update(0, {"a": 0})
    table.build_index("a", "BITMAP")
    assert table.where("b = 3").row_positions.tolist() == [0]
    assert table.where("a = 0").row_positions.tolist() == [0]
    table.validate(deep=True)


@pytest.mark.parametrize("row_count", [3, 50_000])
def test_a_materialised_column_follows_an_edit_by_h5py(row_count, path):
    table = h5table.write(path, {"a": np.arange(row_count)})
    table.add_computed_column("b", "a + 1")
    table.materialize_column("b")
    with h5py.File(path, "a") as file:
        file["table/a"][1] = -50
    assert (table["b"][1], table.count("b < 0"), table["b"].min()) == (-49, 1, -49)
    table.append({"a": [4]})
    table.validate(deep=True)
    with h5py.File(path) as file:
        assert file["table/b"][1] == -49


def test_change_in_external_link_or_virtual_source_is_detected(path, tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["data"] = np.ones((4, 4))
        file.create_dataset("rows", data=np.array([(1,), (2,)], [("x", "i8")]), maxshape=(None,))
    with h5py.File(path, "w") as file:
        file["link"] = h5py.ExternalLink("part.h5", "/data")
        file["rows"] = h5py.ExternalLink("part.h5", "/rows")
        layout = h5py.VirtualLayout((4, 4), "f8")
        layout[:] = h5py.VirtualSource("part.h5", "data", (4, 4))
        file.create_virtual_dataset("virtual", layout)
    # A file is cached only once its timestamps are older than their granularity.
    time.sleep(0.1)
    table = h5table.open(path, "rows")

    def read_state():
        copies = [h5table.array(path, n).optimize(tmp_path / n) for n in ("link", "virtual")]
        return table["x"].to_list(), [copy.to_numpy().max() for copy in copies]

    assert read_state() == ([1, 2], [1, 1])
    with h5py.File(tmp_path / "part.h5", "a") as file:
        file["data"][:] = 9
        file["rows"].resize((3,))
        file["rows"][2] = (3,)
    assert read_state() == ([1, 2, 3], [9, 9])
