"""HEC-RAS results, against real files read with h5py."""

import json
import math
import os
import pickle
import shutil
from datetime import datetime
from xml.etree import ElementTree

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import servers

import h5table
import h5table.ras

OUTPUT = "/Results/Unsteady/Output/Output Blocks/Base Output"
SERIES = f"{OUTPUT}/Unsteady Time Series"
GEOMETRY = "/Geometry/2D Flow Areas"
PLAN = "/Plan Data/Plan Information"

CHANNEL = "cw_10x5.p01.hdf"
BOX = "cw_box.p02.hdf"
MUNCIE = "muncie_si_61.p01.hdf"
MUNCIE_5 = "muncie_si_5.p01.hdf"
TWO_AREAS = "mdal_2areas.p01.hdf"
SMALL = "mdal_505.p01.hdf"


class Model:
    """A file opened as a plan, with h5py readers for its first mesh."""

    def __init__(self, path):
        self.path = path
        self.plan = h5table.ras.open(path)
        self.mesh = self.plan.meshes[0]
        self.cell_count = self.plan.cell_counts[self.mesh]

    def read_dataset(self, name):
        with h5py.File(self.path) as file:
            return file[name][()]

    def read_series(self, name):
        return self.read_dataset(f"{SERIES}/2D Flow Areas/{self.mesh}/{name}")

    def read_geometry(self, name):
        return self.read_dataset(f"{GEOMETRY}/{self.mesh}/{name}")

    @property
    def centres(self):
        return self.read_geometry("Cells Center Coordinate")[: self.cell_count]

    @property
    def depths(self):
        beds = self.read_geometry("Cells Minimum Elevation")
        return (self.read_series("Water Surface") - beds)[:, : self.cell_count]


@pytest.fixture
def model(shared_data, tmp_path):
    """Opens a real file or, given ``edit``, a copy modified by that callback."""

    def load_model(name, edit=None):
        path = shared_data / "ras" / name
        if edit:
            path = shutil.copyfile(path, tmp_path / name)
            with h5py.File(path, "r+") as file:
                edit(file)
        return Model(path)

    return load_model


def get_column(result, name="value"):
    return result.to_arrow()[name].to_numpy()


def test_series_match_expected_values(shared_data):
    files = json.loads((shared_data / "ras" / "expected.json").read_text())["files"]
    assert len(files) == 8
    for name, metadata in files.items():
        plan = h5table.ras.open(shared_data / "ras" / name)
        assert (plan.version, sorted(plan.meshes)) == (
            metadata["version"],
            sorted(metadata["meshes"]),
        )
        for mesh, variables in metadata["meshes"].items():
            for variable, expected in variables.items():
                for ghosts, key in [(True, "all"), (False, "physical")]:
                    series = plan.timeseries(mesh, variable, include_ghost_cells=ghosts)
                    sums = expected.get(key, expected["all"])
                    assert series.shape == (expected["shape"][0], sums["elements"])
                    for op, values in series.reduce(
                        ["max", "min", "mean", "argmax"], dtype=float
                    ).items():
                        assert math.fsum(values) == pytest.approx(sums[f"sum_{op}"], rel=1e-9)
                times = series.coords["time"][[0, -1]].astype("M8[s]").astype(str).tolist()
                assert times == [expected["first_time"], expected["last_time"]]
                assert (series.units, series.metadata["dataset"]) == (
                    expected["units"],
                    expected["dataset"],
                )


def test_every_catalog_entry_is_readable(shared_data):
    entry_count = 0
    for path in sorted((shared_data / "ras").glob("*.hdf")):
        plan = h5table.ras.open(path)
        for entry in plan.catalog().to_arrow().to_pylist():
            kind, mesh, variable = entry["kind"], entry["mesh_name"], entry["variable"]
            if kind == "series":
                series = plan.timeseries(mesh, variable, include_ghost_cells=True)
                assert series[-1].to_numpy().shape == (1, entry["columns"])
            elif kind == "native_summary":
                summary = plan.summary_values(variable, mesh=mesh, include_ghost_cells=True)
                assert len(summary) == entry["columns"]
            else:
                assert (
                    len(getattr(plan, kind)(variable).to_arrow())
                    == entry["rows"] * entry["columns"]
                )
            entry_count += 1
    assert entry_count > 150


def test_errors_describe_invalid_arguments(model, path):
    plan = model(TWO_AREAS).plan
    cases = [
        (lambda: plan.timeseries("Lower", "Depth"), KeyError, "lower"),
        (lambda: plan.timeseries(None, "Depth"), ValueError, "upper"),
        (lambda: plan.timeseries("lower", "Stage"), KeyError, "Water Surface"),
        (lambda: plan.summary_values("Peak"), KeyError, "Maximum Water Surface"),
        (lambda: plan.probe([(0, 0)], "Face Velocity"), ValueError, "not a variable of cells"),
        (lambda: plan.probe([(0, 0)], time=7), IndexError, "7"),
        (lambda: plan.probe([(0, math.nan)]), ValueError, "not a point"),
        (lambda: plan.profile([(0, 0), (0, 0)]), ValueError, "two different points"),
        (lambda: plan.profile([(0, 0), (1, 0)], spacing=1e-300), ValueError, "samples"),
        (lambda: plan.flow_across([(0, 0), (1, 0)]), ValueError, "inside the mesh"),
    ]
    for call, error, text in cases:
        with pytest.raises(error, match=text):
            call()
    h5py.File(path, "w").close()
    with pytest.raises(ValueError, match="not a HEC-RAS file"):
        h5table.ras.open(path)


def test_ghost_cells_are_excluded_by_default(model):
    two_areas = model(TWO_AREAS)
    stage = two_areas.plan.timeseries("lower", "Water Surface")
    assert stage.select(spatial=3).select(spatial=slice(None)).shape == (7, 394)
    assert stage.select(spatial=-1).coords["cell_id"].tolist() == [393]
    with pytest.raises(IndexError, match="cell_id"):
        stage.select(spatial=394)
    ghosts = two_areas.plan.timeseries(
        "lower", "Water Surface", include_ghost_cells=True
    ).to_xarray()
    assert (ghosts.dims, int(ghosts.is_ghost_cell.sum())) == (("time", "cell_id"), 67)
    minima = two_areas.plan.summary_values("Minimum Water Surface")
    assert len(minima) == 394 + 223
    assert get_column(minima, "minimum_water_surface").min() > 500


def test_truncation_is_opt_in_and_depends_on_selection(model):
    two_areas = model(TWO_AREAS)
    velocity = two_areas.read_series("Face Velocity")
    assert not velocity[0].any()
    assert len(two_areas.plan.timeseries("lower", "Face Velocity")) == 7
    truncated = two_areas.plan.timeseries("lower", "Face Velocity", truncate=True)
    np.testing.assert_array_equal(truncated, velocity[1:])
    for face in range(0, 914, 9):
        active = np.trim_zeros(velocity[:, face])
        expected = active if len(active) else velocity[:, face]
        np.testing.assert_array_equal(truncated.select(spatial=face).to_numpy()[:, 0], expected)


def test_version_5_variables_have_units_and_inferred_axis(model):
    plan = model(MUNCIE_5).plan
    for name, axis, units in [
        ("Face Q", "face_id", "m3/s"),
        ("Face Flow", "face_id", "m3/s"),
        ("Face WSEL", "face_id", "Meters"),
        ("Q Net", "cell_id", "m3/s"),
        ("Node X Vel", "node_id", "m/s"),
    ]:
        series = plan.timeseries(None, name)
        assert (series.dims[1], series.units, series.metadata["kind"]) == (axis, units, "series")
    assert plan.summary_values("Maximum Water Surface").units == "Meters"


def drop_timestamps(file):
    for name in list(file[SERIES]):
        if name.startswith("Time Date Stamp"):
            del file[SERIES][name]


@pytest.mark.parametrize(
    ("attribute", "text"),
    [
        ("Simulation Start Time", "31Dec2017 2400"),
        ("Simulation Start Time", "31DEC2017 24:00:00"),
        ("Time Window", "31Dec2017 24:00:00 to 01Jan2018 01:00:00"),
    ],
)
def test_timestamps_from_day_offsets_and_start_at_hour_24(model, attribute, text):
    def edit_file(file):
        drop_timestamps(file)
        del file[PLAN].attrs["Time Window"]
        file[PLAN].attrs[attribute] = np.bytes_(text)

    expected = np.datetime64("2018-01-01") + np.arange(61).astype("m8[m]")
    np.testing.assert_array_equal(model(SMALL, edit_file).plan.timestamps, expected)


def test_timestamps_use_simulation_time(model):
    plan = model(MUNCIE).plan
    assert str(plan.timestamps[0]) == "1900-01-02T00:00:00.000"
    peaks = get_column(plan.summary_values("Maximum Water Surface"), "maximum_water_surface_time")
    assert plan.timestamps[0] <= peaks.min() < peaks.max() <= plan.timestamps[-1]


def test_minus_9999_is_missing(model):
    def edit_file(file):
        file[f"{SERIES}/2D Flow Areas/flowarea/Water Surface"][3, 5] = -9999
        file[f"{OUTPUT}/Summary Output/2D Flow Areas/flowarea/Maximum Water Surface"][0, 5] = -9999

    small = model(SMALL, edit_file)
    stage = small.plan.timeseries(None, "Water Surface", spatial=5)
    assert np.isnan(stage[3].to_numpy()).all()
    assert (stage.reduce("count")[0], stage.reduce("min")[0] > 0) == (60, True)
    assert small.plan.probe(small.centres[5], "depth", 3).to_arrow()["value"].null_count == 1
    assert np.isnan(
        get_column(small.plan.summary_values("Maximum Water Surface"), "maximum_water_surface")[5]
    )


def test_pruned_file_reads_series_and_reports_missing_geometry(model):
    plan = model("bald_series.p18.hdf").plan
    assert plan.timeseries("BaldEagleCr", "Water Surface").shape == (37, 3359)
    line = [(0, 0), (1, 1)]
    for query in (plan.probe, plan.profile, plan.flow_across):
        with pytest.raises(KeyError, match=r"needs the geometry.*has no /Geometry/2D Flow Areas"):
            query(line)


def test_metadata_distinguishes_summaries_from_reductions(model):
    muncie = model(MUNCIE)
    stored = muncie.read_dataset(
        f"{OUTPUT}/Summary Output/2D Flow Areas/Muncie2D/Maximum Water Surface"
    )
    native = muncie.plan.summary_values("Maximum Water Surface").to_arrow()
    reduced = muncie.plan.timeseries("Muncie2D", "Water Surface").reduce("max").to_arrow()
    assert native.column_names == [
        "mesh_name",
        "cell_id",
        "maximum_water_surface",
        "maximum_water_surface_time",
    ]
    np.testing.assert_array_equal(native["maximum_water_surface"], stored[0, :2972])
    for table, kind in [(native, b"native_summary"), (reduced, b"reduction")]:
        metadata = table.schema.metadata
        assert [metadata[key] for key in (b"kind", b"plan", b"mesh", b"units")] == [
            kind,
            b"2D Area Only",
            b"Muncie2D",
            b"m",
        ]
        assert str(os.path.getsize(muncie.path)).encode() in metadata[b"source_fingerprint"]


def test_summaries_of_pruned_file_have_geometry(model):
    pytest.importorskip("geopandas")
    plan = model("bald_summary.p18.hdf").plan
    centres = plan.summary("Maximum Water Surface").to_geopandas()
    cells = plan.summary("Maximum Water Surface", polygons=True).to_geopandas()
    assert len(cells) == 3359 + 1066
    assert cells.contains(centres).mean() > 0.999
    assert set(plan.summary("Maximum Face Velocity").to_geopandas().geom_type) == {"LineString"}


def test_reference_lines_and_steady_sections_are_labelled(model, shared_data):
    lines = model("bald_reflines.p18.hdf")
    flow = lines.plan.reference_lines("Flow").to_xarray()
    np.testing.assert_array_equal(
        flow.sel(line="Reference Line 2"),
        lines.read_dataset(f"{SERIES}/Reference Lines/Flow")[:, 1],
    )
    assert (flow.units, flow.mesh_name[0]) == ("cfs", "BaldEagleCr")
    steady = h5table.ras.open(shared_data / "ras" / "baxter_steady.p01.hdf")
    first = steady.cross_sections("Top Width Total").to_arrow().to_pylist()[0]
    assert list(first.values())[:5] == ["Big", 0, "Baxter River", "Upper Reach", "84816."]
    assert steady.cross_sections().units == "ft"


def test_derived_depth_matches_stored_depth_after_pickle_and_optimize(model, tmp_path):
    stored = model(MUNCIE_5).plan.timeseries(None, "Depth")
    plan = model(MUNCIE_5, lambda file: file.pop(f"{SERIES}/2D Flow Areas/Muncie2D/Depth")).plan
    derived = pickle.loads(pickle.dumps(plan.timeseries(None, "Depth")))
    assert (derived.metadata["kind"], derived.units) == ("derived", "m")
    for view in (derived, derived.optimize(tmp_path / "cache.h5")):
        np.testing.assert_allclose(view[2:, 5::7], stored[2:, 5::7], atol=1e-4)
        np.testing.assert_allclose(view.reduce("max"), stored.reduce("max"), atol=1e-4)


def test_velocity_vectors_are_derived_from_the_face_normals(model):
    small = model(SMALL)
    normals = small.read_geometry("Faces NormalUnitVector and Length").astype(float)
    cell_faces, velocity = (
        small.read_geometry("Cells Face and Orientation Values"),
        small.read_series("Face Velocity")[-1],
    )
    vectors = small.plan.velocity_vectors().to_arrow().to_pylist()
    assert [row["cell_id"] for row in vectors] == np.flatnonzero(small.depths[-1] > 1e-3).tolist()
    for row in vectors:
        start, count = small.read_geometry("Cells Face and Orientation Info")[row["cell_id"]]
        faces = cell_faces[start : start + count, 0]
        weights = np.sqrt(np.maximum(normals[faces, 2], 1))
        fit = np.linalg.lstsq(normals[faces, :2] * weights[:, None], velocity[faces] * weights)[0]
        np.testing.assert_allclose([row["velocity_x"], row["velocity_y"]], fit, atol=1e-6)


def test_stored_velocity_is_preferred(model):
    box = model(BOX)
    speed = np.hypot(*(box.read_series(f"Cell Velocity - Velocity {axis}")[:, :9] for axis in "XY"))
    np.testing.assert_allclose(box.plan.timeseries("Box", "velocity"), speed, rtol=1e-6)
    np.testing.assert_allclose(
        get_column(box.plan.probe(box.centres, "velocity")), speed[-1], rtol=1e-6
    )


def test_peak_speed_is_maximum_over_steps(model):
    muncie = model(MUNCIE)
    peaks = get_column(muncie.plan.probe(muncie.centres, "velocity", "max"))
    steps = get_column(muncie.plan.probe(muncie.centres, "velocity", None)).reshape(49, -1)
    assert peaks.min() == 0
    assert peaks.max() == pytest.approx(1.48, abs=0.01)
    assert (peaks >= steps.max(0) - 1e-6).all()


def test_probe_returns_containing_cell_and_null_if_outside_or_dry(model):
    muncie = model(MUNCIE)
    table = muncie.plan.probe([*muncie.centres, (123176, 548595), (0, 0)]).to_arrow()
    assert table["cell_id"].to_pylist() == [*range(2972), None, None]
    expected = np.where(
        muncie.depths[-1] > 1e-3, muncie.read_series("Water Surface")[-1, :2972], np.nan
    )
    np.testing.assert_array_equal(table["value"], [*expected, np.nan, np.nan])
    assert table["value"].null_count > 2000

    hydrograph = muncie.plan.probe(muncie.centres[[7, 900]], "depth", None)
    np.testing.assert_allclose(
        get_column(hydrograph).reshape(49, 2), muncie.depths[:, [7, 900]], atol=1e-6
    )
    assert hydrograph.to_arrow()["time"][2].as_py() == datetime(1900, 1, 2, 0, 5)


def test_probes_agree_with_shapely_across_two_meshes(model):
    geopandas = pytest.importorskip("geopandas")
    plan = model(TWO_AREAS).plan
    cells = plan.cell_polygons().to_geopandas()
    points = np.random.default_rng(0).uniform(
        cells.total_bounds[:2], cells.total_bounds[2:], (2000, 2)
    )
    actual = plan.probe(points).to_pandas()
    expected = geopandas.GeoDataFrame(
        geometry=geopandas.points_from_xy(*points.T), crs=cells.crs
    ).sjoin(cells, "left")
    np.testing.assert_array_equal(actual.cell_id, expected.cell_id)
    assert actual.mesh_name.dropna().tolist() == expected.mesh_name.dropna().tolist()


def test_interpolation_excludes_dry_cells(model):
    muncie = model(MUNCIE)
    points = muncie.centres + 6.0
    nearest = get_column(muncie.plan.probe(points))
    interpolated = get_column(muncie.plan.probe(points, interpolate=True))
    np.testing.assert_array_equal(np.isnan(interpolated), np.isnan(nearest))
    assert 0 < np.nanmax(np.abs(interpolated - nearest)) < 0.2


def test_self_intersecting_outline_does_not_affect_other_cells(model):
    def edit_file(file):
        # Extends one boundary face of a corner cell across its neighbours.
        mesh = file[f"{GEOMETRY}/TestArea"]
        cell = np.argmin(mesh["Cells Center Coordinate"][:50].sum(1))
        face = next(
            n
            for n, (from_cell, to_cell) in enumerate(mesh["Faces Cell Indexes"])
            if from_cell == cell and to_cell >= 50
        )
        del mesh["Faces Perimeter Values"]
        mesh["Faces Perimeter Values"] = [[500004.0, 101.0], [500004.0, 104.0]]
        mesh["Faces Perimeter Info"][face] = [0, 2]

    original, modified = model(CHANNEL), model(CHANNEL, edit_file)
    others = np.delete(np.arange(50), np.argmin(original.centres.sum(1)))
    assert (
        get_column(modified.plan.probe(original.centres[others]), "cell_id").tolist()
        == others.tolist()
    )
    assert len(modified.plan.cell_polygons()) == 50
    assert get_column(
        modified.plan.flow_across([(500007, 106), (500007, 99)], -1), "flow"
    ) == pytest.approx(0.5, abs=1e-3)


def test_profile_samples_polyline_including_end_points(model):
    plan = model(CHANNEL).plan
    line = [(499999, 100.5), (500002, 100.5), (500002, 100.5), (500002, 105)]
    rows = plan.profile(line, spacing=2).to_arrow().to_pydict()
    assert rows["station"] == [0, 2, 4, 6, 7.5]
    assert list(zip(rows["x"], rows["y"], strict=True))[1:3] == [(500001, 100.5), (500002, 101.5)]
    assert rows["value"] == [None, *[pytest.approx(21, abs=0.01)] * 4]
    assert len(plan.profile(line)) == 100


def test_profile_across_flow_starts_at_left_bank(model):
    rows = model(CHANNEL).plan.profile_across_flow((500005.5, 102.5)).to_pandas()
    assert (rows.velocity_x > 0).all()
    assert rows.side.tolist() == ["left", "left", "seed", "right", "right"]
    np.testing.assert_allclose(rows.y, [104.5, 103.5, 102.5, 101.5, 100.5], atol=1e-3)
    assert (rows.depth * rows.velocity_x * rows.width).sum() == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize(
    "line",
    [
        [(500005.1, 106), (500005.1, 99)],
        [(500005.1, 105), (500005.1, 100)],
        [(500005.5, 105), (500005.5, 102.5), (500005.5, 100)],
        [(500000, 105), (500000, 100)],
        [(500010, 105), (500010, 100)],
        [(500001, 106), (500009, 103.2), (500002, 103.9), (500004, 101), (500008, 99)],
    ],
)
def test_flow_across_any_line_equals_signed_discharge(model, line):
    plan = model(CHANNEL).plan
    forward, backward = (plan.flow_across(points, -1) for points in (line, line[::-1]))
    assert (forward.column_names, forward.units) == (["time", "flow"], "m^3/s")
    assert get_column(forward, "flow") == pytest.approx(0.5, abs=5e-4)
    assert get_column(backward, "flow") == -get_column(forward, "flow")


def test_derived_flow_matches_stored_flow_boundaries_included(model):
    def make_dataset_remover(*names):
        return lambda file: [file.pop(f"{SERIES}/2D Flow Areas/Muncie2D/{name}") for name in names]

    stored = model(MUNCIE_5).plan
    from_face_stage = model(MUNCIE_5, make_dataset_remover("Face Q")).plan.timeseries(
        None, "Face Flow"
    )
    np.testing.assert_allclose(
        from_face_stage[1:], stored.timeseries(None, "Face Q")[1:], atol=2e-3
    )
    derived = model(MUNCIE_5, make_dataset_remover("Face Q", "Face WSEL")).plan
    line = [(125000, 548000), (125000, 552000)]
    flows = [plan.flow_across(line) for plan in (stored, derived)]
    assert [flow.metadata["kind"] for flow in flows] == ["series", "derived"]
    assert get_column(flows[0], "flow")[-1] == pytest.approx(28, rel=0.01)
    np.testing.assert_allclose(*(get_column(flow, "flow")[1:] for flow in flows), rtol=0.01)


@pytest.mark.parametrize(
    ("name", "units", "wet_depth"), [(MUNCIE, "m^2", 1e-3), (TWO_AREAS, "ft^2", 1e-3 / 0.3048)]
)
def test_flooded_area_uses_model_units(model, name, units, wet_depth):
    loaded = model(name)
    expected = (loaded.depths > wet_depth) @ loaded.read_geometry("Cells Surface Area")[
        : loaded.cell_count
    ].astype(float)
    area = loaded.plan.flooded_area(mesh=loaded.mesh)
    assert area.units == units
    np.testing.assert_allclose(get_column(area, "area"), expected)
    assert get_column(loaded.plan.flooded_area(3, mesh=loaded.mesh), "area") == pytest.approx(
        expected[3]
    )
    assert get_column(loaded.plan.flooded_area("max"), "area") >= expected.max() * 0.999


def test_unit_flags_that_contradict_the_labels_are_reported(model):
    plan = model(BOX).plan
    assert plan.length_unit == "m"
    assert "the projection says ft, but results are in m" in plan.unit_conflicts
    assert model(TWO_AREAS).plan.unit_conflicts == []


@pytest.mark.parametrize("name", [SMALL, TWO_AREAS, MUNCIE_5, MUNCIE, "muncie_geom.g05.hdf"])
def test_polygon_area_and_projection_round_trip_in_every_format(model, tmp_path, name):
    geopandas = pytest.importorskip("geopandas")
    loaded = model(name)
    cells = loaded.plan.cell_polygons(mesh=loaded.mesh)
    for suffix in ("geojson", "parquet"):
        cells.save(tmp_path / f"cells.{suffix}")
    direct = cells.to_geopandas()
    frames = [
        direct,
        geopandas.read_parquet(tmp_path / "cells.parquet"),
        geopandas.read_file(tmp_path / "cells.geojson"),
    ]
    for frame in frames:
        assert frame.cell_id.tolist() == list(range(loaded.cell_count))
        np.testing.assert_allclose(
            [shape.area for shape in frame.geometry],
            loaded.read_geometry("Cells Surface Area")[: loaded.cell_count],
            rtol=1e-4,
        )
        if loaded.plan.projection:
            np.testing.assert_allclose(
                frame[:1].to_crs(4326).total_bounds,
                direct[:1].to_crs(4326).total_bounds,
                rtol=0,
                atol=1e-8,
            )
    crs = json.loads(pq.read_metadata(tmp_path / "cells.parquet").metadata[b"geo"])["columns"][
        "geometry"
    ]["crs"]
    assert type(crs) is {SMALL: str, MUNCIE: type(None)}.get(name, dict)


def test_figures_render_wet_cells_and_escape_text(model, tmp_path):
    image = pytest.importorskip("PIL.Image")
    name = "</text><script>a & b"
    muncie = model(MUNCIE, lambda file: file[PLAN].attrs.create("Plan Name", np.bytes_(name)))
    flood = muncie.plan.flood_map("depth", -1)
    chart = muncie.plan.probe(
        muncie.centres[np.argsort(muncie.depths[-1])[-2:]], "wse", None
    ).plot()
    for figure in (flood, chart):
        svg = ElementTree.fromstring(figure.to_svg())
        assert name in [text.text for text in svg.iterfind("{*}text")]
        figure.save(tmp_path / "picture.png")
        pixels = np.asarray(image.open(tmp_path / "picture.png")).astype(int)
        assert (pixels[..., 2] - pixels[..., 0] > 50).sum() > 500
    fills = [
        shape.get("fill") for shape in ElementTree.fromstring(flood.to_svg()).iterfind("{*}polygon")
    ]
    assert [fill != "#e9e5dd" for fill in fills[:2972]] == (muncie.depths[-1] > 1e-3).tolist()


def test_unpickled_plan_detects_file_modification(model):
    small = model(SMALL, lambda file: None)
    plan = pickle.loads(pickle.dumps(small.plan))
    assert len(plan.cell_polygons()) == 46
    os.utime(small.path, (1, 1))
    with pytest.raises(h5table.ChangedError):
        plan.cell_polygons()


def test_xarray_opens_results_lazily_with_coordinates_and_units(model):
    xarray = pytest.importorskip("xarray")
    from h5table.ras.xarray_backend import RasBackend

    muncie = model(MUNCIE_5, lambda file: None)
    dataset = xarray.open_dataset(muncie.path, engine=RasBackend, drop_variables="Q Net")
    assert RasBackend().guess_can_open(muncie.path)
    assert dict(dataset.sizes) == {"time": 7, "cell_id": 2459, "face_id": 5088, "node_id": 2630}
    assert ("Q Net" in dataset, dataset["Depth"].units) == (False, "Meters")
    np.testing.assert_array_equal(dataset.x, muncie.centres[:, 0])
    stage = muncie.read_series("Water Surface")[:, :2459]
    selected = dataset["Water Surface"].sel(time="1900-01-02T01:00", cell_id=[9, 2, 9])
    np.testing.assert_array_equal(selected, stage[2, [9, 2, 9]])
    np.testing.assert_array_equal(muncie.plan.to_xarray()["Water Surface"][::-2, 4], stage[::-2, 4])
    os.utime(muncie.path, (1, 1))
    with pytest.raises(h5table.ChangedError):
        dataset["Depth"].load()


def test_remote_plan_matches_local_plan(model, tmp_path):
    if shutil.which("nginx") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("nginx is not installed")
    local = model(MUNCIE)
    line = [(125000, 548000), (125000, 552000)]
    with servers.nginx(local.path.parent, tmp_path) as (port, _):
        remote = h5table.ras.open(f"http://{servers.HOST}:{port}/{MUNCIE}")
        peaks = [plan.timeseries(None, "depth").reduce("max") for plan in (remote, local.plan)]
        flows = [get_column(plan.flow_across(line), "flow") for plan in (remote, local.plan)]
    np.testing.assert_array_equal(*peaks)
    np.testing.assert_array_equal(*flows)
