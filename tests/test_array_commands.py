"""`h5table reduce` and `h5table ras`."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

import h5table


def run_command(*arguments):
    command = [sys.executable, "-m", "h5table", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def read_output_rows(*arguments):
    result = run_command(*arguments)
    assert result.returncode == 0, result.stderr
    return list(csv.DictReader(result.stdout.splitlines()))


@pytest.fixture
def channel(shared_data):
    return shared_data / "ras" / "cw_10x5.p01.hdf"


def test_reduce_prints_a_row_for_each_result(path):
    h5table.write_array(path, "a", np.arange(12).reshape(3, 4))
    assert read_output_rows("reduce", path, "a", "--op", "argmax,count", "--slice", "-2:,::3") == [
        {"dim_1": "0", "argmax_a": "2", "count_a": "2"},
        {"dim_1": "3", "argmax_a": "2", "count_a": "2"},
    ]
    assert (
        float(read_output_rows("reduce", path, "a", "--op", "sum", "--axis", "all")[0]["sum_a"])
        == 66
    )
    failed = run_command("reduce", path, "a", "--op", "max", "--axis", "5")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert f"{path}: a: there is no axis 5" in failed.stderr


def test_info_lists_results_and_reports_unit_conflicts(shared_data):
    result = run_command("ras", "info", shared_data / "ras" / "cw_box.p02.hdf")
    assert "series,Box,Water Surface,m,11,21" in result.stdout
    assert "unit conflict: the projection says ft" in result.stderr


def test_series_and_summaries(channel, shared_data):
    (last,) = read_output_rows("ras", "series", channel, "--time", "-1", "--spatial", "7")
    assert (last["time"], last["cell_id"]) == ("2023-01-01T15:00:00", "7")
    peaks = read_output_rows("ras", "series", channel, "depth", "--time", ":50", "--op", "max")
    assert (len(peaks), list(peaks[0])) == (50, ["cell_id", "max_depth"])
    assert len(read_output_rows("ras", "summary", channel, "--include-ghost-cells")) == 80
    steady = shared_data / "ras" / "baxter_steady.p01.hdf"
    assert (
        read_output_rows("ras", "series", steady, "Flow", "--at", "cross-sections")[0]["station"]
        == "84816."
    )


def test_spatial_queries(channel):
    inside, outside = read_output_rows("ras", "probe", channel, "--", "500005.5,102.5", "-1,0")
    assert (float(inside["value"]), outside["value"]) == (pytest.approx(21, abs=0.01), "")
    line = ["500005.1,106", "500005.1,99"]
    assert len(read_output_rows("ras", "profile", channel, *line, "--spacing", "1")) == 8
    assert len(read_output_rows("ras", "profile", channel, "500005.5,102.5", "--across-flow")) == 5
    (flow,) = read_output_rows("ras", "flow", channel, *line, "--time", "-1")
    assert float(flow["flow"]) == pytest.approx(0.5, abs=5e-4)
    assert float(
        read_output_rows("ras", "area", channel, "--time", "max")[0]["area"]
    ) == pytest.approx(50)


def test_map_and_hydrograph_format_follows_extension(channel, tmp_path):
    for name in ("map.png", "map.geojson", "map.parquet"):
        read_output_rows("ras", "map", channel, "-o", tmp_path / name)
    read_output_rows(
        "ras", "probe", channel, "500005.5,102.5", "--time", "all", "-o", tmp_path / "chart.svg"
    )
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert len(json.loads((tmp_path / "map.geojson").read_text())["features"]) == 50
    assert b"geo" in pq.read_metadata(tmp_path / "map.parquet").metadata
    assert "Water Surface (m)" in (tmp_path / "chart.svg").read_text()


def test_output_cannot_overwrite_result_file(channel, tmp_path):
    plan = shutil.copyfile(channel, tmp_path / "plan.h5")
    assert "never written to" in run_command("ras", "summary", plan, "-o", plan).stderr
    assert plan.read_bytes() == channel.read_bytes()
