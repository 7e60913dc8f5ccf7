//! HEC-RAS plans, their queries and their figures.

use std::path::PathBuf;

use h5table::array::Source;
use h5table_ras::{CellGeometry, Point, Query, Sampling, SeriesOptions, SummaryOptions};
use pyo3::prelude::*;

use crate::array::ArrayView;
use crate::call::run;
use crate::error::OrRaise;
use crate::rows::Rows;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Plan>()?;
    module.add_class::<Picture>()?;
    module.add_function(wrap_pyfunction!(save_ras_result, module)?)
}

/// The `time` as a string, then `mesh`, `wet_depth` and `interpolate`.
#[derive(FromPyObject)]
struct QueryArguments(String, Option<String>, Option<f64>, bool);

impl QueryArguments {
    fn into_query(self) -> h5table::Result<Query> {
        Ok(Query { time: self.0.parse()?, mesh: self.1, wet_depth: self.2, interpolate: self.3 })
    }
}

/// One HEC-RAS file.
#[pyclass(frozen, module = "h5table._core")]
struct Plan(h5table_ras::Plan);

#[pymethods]
impl Plan {
    #[new]
    fn new(py: Python<'_>, json: &str) -> PyResult<Self> {
        let source: Source = serde_json::from_str(json).map_err(std::io::Error::from).or_raise()?;
        run(py, || h5table_ras::Plan::from_source(&source).map(Self))
    }

    fn __getnewargs__(&self) -> PyResult<(String,)> {
        serde_json::to_string(self.0.source())
            .map(|json| (json,))
            .map_err(std::io::Error::from)
            .or_raise()
    }

    #[staticmethod]
    fn open(py: Python<'_>, location: &str) -> PyResult<Self> {
        run(py, || h5table_ras::Plan::open(location).map(Self))
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    #[getter]
    fn cell_counts(&self) -> Vec<(&str, Option<u64>)> {
        self.0.meshes().iter().map(|mesh| (mesh.name(), mesh.cell_count())).collect()
    }

    fn version(&self, py: Python<'_>) -> PyResult<Option<String>> {
        run(py, || self.0.version())
    }

    fn projection(&self, py: Python<'_>) -> PyResult<Option<String>> {
        run(py, || self.0.projection())
    }

    fn length_unit(&self, py: Python<'_>) -> PyResult<Option<String>> {
        run(py, || self.0.length_unit())
    }

    fn unit_conflicts(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        run(py, || self.0.unit_conflicts())
    }

    fn timestamps(&self, py: Python<'_>) -> PyResult<Vec<i64>> {
        run(py, || self.0.timestamps())
    }

    fn variables(&self, py: Python<'_>, mesh: Option<&str>) -> PyResult<Vec<String>> {
        run(py, || self.0.variables(mesh))
    }

    fn summaries(&self, py: Python<'_>, mesh: Option<&str>) -> PyResult<Vec<String>> {
        run(py, || self.0.summaries(mesh))
    }

    fn catalog(&self, py: Python<'_>) -> PyResult<Rows> {
        run(py, || self.0.catalog().map(Rows::from))
    }

    fn timeseries(
        &self,
        py: Python<'_>,
        mesh: Option<&str>,
        variable: &str,
        ghosts: bool,
    ) -> PyResult<ArrayView> {
        let options = SeriesOptions { include_ghost_cells: ghosts, ..SeriesOptions::default() };
        run(py, || self.0.timeseries(mesh, variable, options).map(ArrayView))
    }

    fn reference_lines(&self, py: Python<'_>, variable: &str) -> PyResult<ArrayView> {
        run(py, || self.0.reference_lines(variable).map(ArrayView))
    }

    fn reference_points(&self, py: Python<'_>, variable: &str) -> PyResult<ArrayView> {
        run(py, || self.0.reference_points(variable).map(ArrayView))
    }

    fn cross_sections(&self, py: Python<'_>, variable: &str) -> PyResult<ArrayView> {
        run(py, || self.0.cross_sections(variable).map(ArrayView))
    }

    /// Without `polygons`, there is no geometry.
    fn summary(
        &self,
        py: Python<'_>,
        variable: &str,
        mesh: Option<String>,
        include_ghost_cells: bool,
        polygons: Option<bool>,
    ) -> PyResult<Rows> {
        let geometry = polygons
            .map(|polygons| if polygons { CellGeometry::Polygons } else { CellGeometry::Centres });
        let options = SummaryOptions { mesh, include_ghost_cells, geometry };
        run(py, || self.0.summary(variable, &options).map(Rows::from))
    }

    fn probe(
        &self,
        py: Python<'_>,
        points: Vec<Point>,
        variable: &str,
        settings: QueryArguments,
    ) -> PyResult<Rows> {
        run(py, || self.0.probe(&points, variable, &settings.into_query()?).map(Rows::from))
    }

    fn profile(
        &self,
        py: Python<'_>,
        line: Vec<Point>,
        variable: &str,
        n_points: Option<usize>,
        spacing: Option<f64>,
        settings: QueryArguments,
    ) -> PyResult<Rows> {
        run(py, || {
            let sampling = Sampling::new(n_points, spacing)?;
            self.0.profile(&line, variable, sampling, &settings.into_query()?).map(Rows::from)
        })
    }

    fn profile_across_flow(
        &self,
        py: Python<'_>,
        seed: Point,
        min_speed: f64,
        settings: QueryArguments,
    ) -> PyResult<Rows> {
        run(py, || {
            self.0.profile_across_flow(seed, min_speed, &settings.into_query()?).map(Rows::from)
        })
    }

    fn flow_across(
        &self,
        py: Python<'_>,
        line: Vec<Point>,
        settings: QueryArguments,
    ) -> PyResult<Rows> {
        run(py, || self.0.flow_across(&line, &settings.into_query()?).map(Rows::from))
    }

    fn flooded_area(&self, py: Python<'_>, settings: QueryArguments) -> PyResult<Rows> {
        run(py, || self.0.flooded_area(&settings.into_query()?).map(Rows::from))
    }

    fn velocity_vectors(&self, py: Python<'_>, settings: QueryArguments) -> PyResult<Rows> {
        run(py, || self.0.velocity_vectors(&settings.into_query()?).map(Rows::from))
    }

    fn cell_centres(&self, py: Python<'_>, mesh: Option<&str>) -> PyResult<Rows> {
        run(py, || self.0.cell_centres(mesh).map(Rows::from))
    }

    fn cell_polygons(
        &self,
        py: Python<'_>,
        variables: Vec<String>,
        settings: QueryArguments,
    ) -> PyResult<Rows> {
        let variables: Vec<_> = variables.iter().map(String::as_str).collect();
        run(py, || self.0.cell_polygons(&variables, &settings.into_query()?).map(Rows::from))
    }

    fn flood_map(
        &self,
        py: Python<'_>,
        variable: &str,
        settings: QueryArguments,
    ) -> PyResult<Picture> {
        run(py, || self.0.flood_map(variable, &settings.into_query()?).map(Picture))
    }
}

/// A map or a chart. Notebooks display it inline.
#[pyclass(frozen, module = "h5table._core")]
struct Picture(h5table_ras::Figure);

#[pymethods]
impl Picture {
    #[staticmethod]
    fn hydrograph(py: Python<'_>, rows: &Rows) -> PyResult<Self> {
        run(py, || h5table_ras::Figure::hydrograph(&rows.batches().concat()?).map(Self))
    }

    /// Writes the figure as SVG or PNG, by the path's extension.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        run(py, || self.0.save(&path))
    }

    /// Renders the figure as an SVG document.
    fn to_svg(&self) -> String {
        self.0.to_svg()
    }

    /// Encodes the figure as PNG.
    fn to_png(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        run(py, || self.0.to_png())
    }

    fn _repr_png_(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        self.to_png(py)
    }
}

#[pyfunction]
fn save_ras_result(py: Python<'_>, rows: &Rows, path: PathBuf) -> PyResult<()> {
    run(py, || h5table_ras::save_result(rows.batches(), &path))
}
