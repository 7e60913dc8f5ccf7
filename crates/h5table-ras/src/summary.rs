//! The summaries that HEC-RAS computes as it runs.
//!
//! They cover every computation step, so they are not reductions of the stored series.

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, TimestampMillisecondArray};
use arrow::datatypes::Field;
use h5table::array::{ArrayView, Subscript};
use h5table::{Result, bail, error};

use crate::geo::{self, Geometry};
use crate::hdf::{self, Hdf};
use crate::layout::{Location, MESH_SUMMARIES, MISSING};
use crate::plan::ResultKind;
use crate::table::TableBuilder;
use crate::{Mesh, Plan, time, units};

/// Days are stored as float32, which cannot hold a finer time.
const TIME_PRECISION: i64 = 100;

/// The geometry type of each cell. Faces are always lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellGeometry {
    /// The cell's centre point.
    Centres,
    /// The cell's outline.
    Polygons,
}

/// Options for [`Plan::summary`].
#[derive(Clone, Debug, Default)]
pub struct SummaryOptions {
    /// The mesh to read, or `None` for all meshes.
    pub mesh: Option<String>,
    /// Includes the ghost cells outside the boundary, and adds an `is_ghost_cell` column.
    pub include_ghost_cells: bool,
    /// Adds a `geometry` column.
    pub geometry: Option<CellGeometry>,
}

/// The summary of one mesh.
struct MeshSummary<'a> {
    mesh: &'a Mesh,
    location: Location,
    units: Option<String>,
    /// The stored rows, each with a value for every element.
    rows: Vec<ArrayView>,
}

impl Plan {
    /// A native summary, with a row for each cell or face of each mesh.
    ///
    /// The columns are `mesh_name`, the id, the value under the summary's name in snake case and,
    /// for extremes, its time. Extremes of face velocity are by magnitude, and keep their sign.
    pub fn summary(&self, variable: &str, options: &SummaryOptions) -> Result<RecordBatch> {
        self.with_container(|hdf| {
            let meshes = self.select_meshes(options.mesh.as_deref())?;
            let mut summaries = Vec::new();
            for mesh in meshes {
                summaries.extend(self.open_mesh_summary(hdf, mesh, variable, options)?);
            }
            let Some(first) = summaries.first() else {
                let available = meshes[0].list_results(hdf, MESH_SUMMARIES)?;
                bail!(NotFound, "summary {variable:?} not found; available: {available:?}");
            };
            if summaries.iter().any(|summary| {
                (summary.location, summary.rows.len()) != (first.location, first.rows.len())
            }) {
                bail!(
                    Invalid,
                    "the layout of {variable:?} differs between meshes; select one mesh"
                );
            }
            let count_elements =
                |summary: &MeshSummary| summary.rows[0].shape().iter().product::<u64>() as usize;
            let elements = summaries
                .iter()
                .flat_map(|summary| (0..count_elements(summary)).map(|id| (summary.mesh, id)));
            let mut builder = TableBuilder::default()
                .with_strings("mesh_name", elements.clone().map(|(mesh, _)| Some(mesh.name())))
                .with_integers(
                    first.location.id_column(),
                    elements.clone().map(|(_, id)| Some(id)),
                );
            let name = variable.to_lowercase().replace(' ', "_");
            for row in 0..first.rows.len() {
                let views = summaries.iter().map(|summary| &summary.rows[row]);
                builder = match (row, first.rows.len()) {
                    (1, 2) => builder.with_array(
                        &format!("{name}_time"),
                        convert_days_to_timestamps(hdf, views)?,
                    ),
                    (_, rows) => {
                        let values = concat_views(views)?;
                        let name = if rows > 2 { format!("{name}_{row}") } else { name.clone() };
                        builder
                            .with_field(Field::new(name, values.data_type().clone(), true), values)
                    }
                };
            }
            if options.include_ghost_cells && first.location == Location::Cells {
                let is_ghost = |(mesh, id): (&Mesh, usize)| Some(id as u64 >= mesh.cell_count()?);
                builder = builder.with_array(
                    "is_ghost_cell",
                    elements.clone().map(is_ghost).collect::<BooleanArray>(),
                );
            }
            let metadata = self.build_metadata(
                ResultKind::NativeSummary,
                meshes,
                Some(variable),
                first.units.clone(),
            );
            let Some(geometry) = options.geometry else { return builder.finish(metadata) };
            let geometry = elements
                .map(|(mesh, id)| Geometry::from_element(mesh, first.location, id, geometry));
            geo::finish_with_geometry(builder, geometry, self.projection()?, metadata)
        })
    }

    fn open_mesh_summary<'a>(
        &self,
        hdf: &Hdf,
        mesh: &'a Mesh,
        variable: &str,
        options: &SummaryOptions,
    ) -> Result<Option<MeshSummary<'a>>> {
        let path = format!("{MESH_SUMMARIES}/{}/{variable}", mesh.name());
        if variable.is_empty() || !hdf::object_exists(hdf, &path)? {
            return Ok(None);
        }
        let view = ArrayView::open_in(self.source(), &path)?.with_missing(MISSING);
        let shape = view.shape();
        let location = mesh
            .infer_location(hdf, &path, &shape)?
            .filter(|_| matches!(shape[..], [_] | [1..=8, _]));
        let location = location
            .ok_or_else(|| error!(Invalid, "{variable:?} is not indexed by cell or face"))?;
        let real_count = mesh
            .cell_count()
            .filter(|_| location == Location::Cells && !options.include_ghost_cells);
        let elements = Subscript::Slice {
            start: None,
            stop: real_count.map(|real_count| real_count as i64),
            step: 1,
        };
        let rows = match shape[..] {
            [rows, _] => (0..rows as i64)
                .map(|row| view.slice(&[row.into(), elements.clone()]))
                .collect::<Result<_>>()?,
            _ => vec![view.slice(&[elements])?],
        };
        Ok(Some(MeshSummary { mesh, location, units: units::read_units(hdf, &path)?, rows }))
    }
}

fn concat_views<'a>(views: impl Iterator<Item = &'a ArrayView>) -> Result<ArrayRef> {
    let arrays = views.map(|view| view.read()?.into_arrow()).collect::<Result<Vec<_>>>()?;
    Ok(arrow::compute::concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

fn convert_days_to_timestamps<'a>(
    hdf: &Hdf,
    days: impl Iterator<Item = &'a ArrayView>,
) -> Result<TimestampMillisecondArray> {
    let start = time::read_start_time(hdf)?;
    let mut times = Vec::new();
    for view in days {
        times.extend(
            view.read()?
                .to_f64()?
                .into_iter()
                .map(|days| time::add_days(start?, days, TIME_PRECISION)),
        );
    }
    Ok(times.into())
}
