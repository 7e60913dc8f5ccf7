"""Times result arrays beside h5py and ras-commander, checks every result, and measures memory.

The file is a synthetic HEC-RAS plan with one time step in each chunk. Every query reopens it.
"""

import logging
import multiprocessing
import os
import re
from pathlib import Path

import h5py
import numpy as np
from common import (
    create_parser,
    format_speedup,
    is_installed,
    measure_median_ms,
    print_table,
    remove_path,
)

import h5table
import h5table.ras

CELLS = 89_879
MESH, VARIABLE = "Mesh", "Water Surface"
SERIES = "/Results/Unsteady/Output/Output Blocks/Base Output/Unsteady Time Series"
DATASET = f"{SERIES}/2D Flow Areas/{MESH}/{VARIABLE}"
FOUR_REDUCTIONS = ["max", "min", "mean", "argmax"]
OPTIMISED_TARGET = 10
MEMORY_LIMIT_MIB = 32


def make_plan(path, steps):
    """A flood wave down a valley. Dry cells are at bed elevation, and pools are level."""
    rng = np.random.default_rng(0)
    across, along = np.arange(CELLS) % 300 / 300, np.arange(CELLS) / CELLS
    floor = 640 - 100 * along
    bed = np.round((floor + 90 * np.abs(across - 0.5) ** 1.5 + rng.normal(0, 0.6, CELLS)) * 32) / 32
    with h5py.File(path, "w") as file:
        file.attrs["File Type"] = np.bytes_("HEC-RAS Results")
        file.attrs["File Version"] = np.bytes_("HEC-RAS 6.5 February 2024")
        meshes = np.array([(MESH, CELLS)], [("Name", "S16"), ("Cell Count", "<i4")])
        file["/Geometry/2D Flow Areas/Attributes"] = meshes
        file[f"/Geometry/2D Flow Areas/{MESH}/Cells Center Coordinate"] = np.c_[across, along]
        plan = file.create_group("/Plan Data/Plan Information")
        plan.attrs["Simulation Start Time"] = np.bytes_("01Jan1999 12:00:00")
        times = np.datetime64("1999-01-01T12:00") + np.arange(steps) * np.timedelta64(5, "m")
        timestamps = [time.strftime("%d%b%Y %H:%M:%S:000").upper() for time in times.tolist()]
        file[f"{SERIES}/Time Date Stamp (ms)"] = np.array(timestamps, "S22")
        file[f"{SERIES}/Time"] = np.arange(steps) * 5 / 1440
        stage = file.create_dataset(
            DATASET, (steps, CELLS), "f4", maxshape=(None, CELLS), chunks=(1, CELLS), compression=1
        )
        stage.attrs["Units"], stage.attrs["Location"] = np.bytes_("ft"), np.bytes_("Cells")
        for step in range(steps):
            wave = 14 * np.exp(-(((step / steps - 0.25 - 0.4 * along) / 0.2) ** 2))
            stage[step] = np.maximum(bed, floor + 2 + wave + 0.03 * np.sin(9 * across + step / 40))


def build_workloads(steps):
    """Each workload's selection, reductions, and target against ras-commander."""
    return {
        "one time step": ({"time": steps // 2}, [], 4),
        "one cell's series": ({"spatial": CELLS // 2}, [], 2.5),
        "the whole array": ({}, [], 1.7),
        "max over time": ({}, ["max"], 1.7),
        "mean": ({}, ["mean"], 2),
        "argmax": ({}, ["argmax"], 2),
        "max, min, mean and argmax": ({}, FOUR_REDUCTIONS, 6),
    }


def query_h5py(path, selection, ops):
    key = tuple(selection.get(axis, slice(None)) for axis in ("time", "spatial"))
    with h5py.File(path) as file:
        values = file[DATASET][key]
    options = {"mean": {"dtype": float}}
    return [getattr(values, op)(0, **options.get(op, {})) for op in ops] or [values]


def query_ras_commander(path, selection, ops):
    from ras_commander import HdfResultsMesh

    view = HdfResultsMesh.get_mesh_timeseries(path, MESH, VARIABLE, False, return_type="view")
    return [view.reduce(op) for op in ops] or [view.select(**selection).to_numpy()]


def query_h5table(path, selection, ops, copy=None):
    series = h5table.ras.open(path).timeseries(MESH, VARIABLE)
    if copy:
        series = series.optimize(copy)
    return list(series.reduce(ops).values()) if ops else [series.select(**selection).to_numpy()]


def check_results(name, results, expected, ops):
    for result, expected_values, op in zip(results, expected, ops or [None], strict=True):
        actual = np.asarray(result).reshape(expected_values.shape)
        if not (
            np.allclose(actual, expected_values, 1e-7, 0)
            if op == "mean"
            else (actual == expected_values).all()
        ):
            raise SystemExit(f"{name}: incorrect result")


def read_resident_mib(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_added_mib(path, ops, copy):
    """How far a reduction raises the peak resident memory of this process."""
    Path("/proc/self/clear_refs").write_text("5")
    before = read_resident_mib("VmRSS")
    query_h5table(path, {}, ops, copy)
    return read_resident_mib("VmHWM") - before


def print_memory(path, copy):
    rows = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        for ops in (["max"], ["mean"], ["argmax"], FOUR_REDUCTIONS):
            added = [fresh.apply(measure_added_mib, (path, ops, source)) for source in (None, copy)]
            outcome = "meets" if max(added) <= MEMORY_LIMIT_MIB else "MISSES"
            rows.append([", ".join(ops), *added, f"{outcome} {MEMORY_LIMIT_MIB}"])
    print_table(["Memory added, MiB", "h5table", "optimised", "target"], rows)


def main():
    arguments = create_parser(__doc__, rows=865).parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    path = arguments.directory / f"flood-{arguments.rows}.p01.hdf"
    copy = path.with_suffix(".optimised.h5")
    if not path.exists():
        make_plan(path.with_suffix(".part"), arguments.rows)
        os.replace(path.with_suffix(".part"), path)
    logging.disable(logging.INFO)
    series = h5table.ras.open(path).timeseries(MESH, VARIABLE)
    copying, _ = measure_median_ms(
        lambda: series.optimize(copy), 1, prepare=lambda: remove_path(copy)
    )
    raw, stored, copied = (
        arguments.rows * CELLS * 4e-6,
        *(p.stat().st_size / 1e6 for p in (path, copy)),
    )
    print(f"{arguments.rows} x {CELLS} float32: {raw:.0f} MB, stored in {stored:.0f} MB.")
    print(f"The optimised copy takes {copied:.0f} MB and {copying:.0f} ms to make.")

    engines = {"h5py": query_h5py, "ras-commander": query_ras_commander, "h5table": query_h5table}
    engines["optimised"] = lambda *query: query_h5table(*query, copy)
    if not is_installed("ras_commander"):
        del engines["ras-commander"]
    rows = []
    for name, (selection, ops, target) in build_workloads(arguments.rows).items():
        times, expected = {}, None
        for engine, run in engines.items():
            query = (path, selection, ops)
            times[engine], results = measure_median_ms(
                lambda r=run, q=query: r(*q), arguments.repeats
            )
            expected = expected or results
            check_results(f"{name}, {engine}", results, expected, ops)
        speedups = [None, None]
        if peer := times.get("ras-commander"):
            speedups[0] = format_speedup(peer / times["h5table"], target)
            if ops or "spatial" in selection:
                speedups[1] = format_speedup(peer / times["optimised"], OPTIMISED_TARGET)
        rows.append([name, *times.values(), *speedups])
    print_table(["Workload, ms", *engines, "against ras-commander", "optimised against it"], rows)
    if Path("/proc/self/clear_refs").exists():
        print_memory(path, copy)


if __name__ == "__main__":
    main()
