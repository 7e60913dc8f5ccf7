//! Queries on whole meshes: flooded area, velocity vectors and cell geometry.

use arrow::array::RecordBatch;
use h5table::array::{BatchSize, keys};
use h5table::{Result, bail};

use super::cells::CellSelection;
use super::{Query, When};
use crate::geo::{self, Geometry};
use crate::hdf::Hdf;
use crate::layout::{DEPTH, Location, SPEED, STAGE};
use crate::plan::ResultKind;
use crate::table::TableBuilder;
use crate::{CellGeometry, Mesh, Plan, SeriesOptions};

const AREAS: &str = "Cells Surface Area";

fn check_single_step(query: &Query) -> Result<()> {
    if query.time == When::All {
        bail!(Invalid, "time must be one step or \"max\" for a map, got \"all\"");
    }
    Ok(())
}

impl Plan {
    /// The total plan area of the wet cells, as columns `time`, `area` and `wet_cells`.
    pub fn flooded_area(&self, query: &Query) -> Result<RecordBatch> {
        self.with_container(|hdf| {
            let meshes = self.select_meshes(query.mesh.as_deref())?;
            let areas = meshes
                .iter()
                .map(|mesh| mesh.read_table::<1>(AREAS, mesh.require_cell_count()?))
                .collect::<Result<Vec<_>>>()?;
            let times = self.select_timestamps(hdf, meshes, STAGE, query.time)?;
            let mut totals = vec![(0.0, 0); times.as_ref().map_or(1, Vec::len)];
            for (mesh, areas) in meshes.iter().zip(areas) {
                self.for_each_wet_cell(hdf, mesh, query, |step, cell| {
                    totals[step].0 += areas[cell][0];
                    totals[step].1 += 1;
                })?;
            }
            let mut metadata = self.build_query_metadata(hdf, meshes, DEPTH, query.time)?;
            metadata.insert("variable".into(), "flooded area".into());
            metadata.entry(keys::UNITS.into()).and_modify(|units| units.push_str("^2"));
            TableBuilder::from_times(times.as_deref(), 1)
                .with_floats("area", totals.iter().map(|total| total.0))
                .with_integers("wet_cells", totals.iter().map(|total| Some(total.1)))
                .finish(metadata)
        })
    }

    fn for_each_wet_cell(
        &self,
        hdf: &Hdf,
        mesh: &Mesh,
        query: &Query,
        mut visit: impl FnMut(usize, usize),
    ) -> Result<()> {
        if query.time != When::All {
            let cells = CellSelection::from_mesh(self, hdf, mesh, query)?;
            (0..mesh.require_cell_count()?)
                .filter(|&cell| cells.is_wet(cell))
                .for_each(|cell| visit(0, cell));
            return Ok(());
        }
        let (beds, wet_depth, cell_count) = (
            mesh.bed_elevations()?,
            self.resolve_wet_depth(hdf, query)?,
            mesh.require_cell_count()?,
        );
        let mut steps = 0..;
        for batch in self
            .timeseries(Some(mesh.name()), STAGE, SeriesOptions::default())?
            .batches(BatchSize::default())?
        {
            for (stages, step) in batch?.to_f64()?.chunks_exact(cell_count.max(1)).zip(&mut steps) {
                (0..cell_count)
                    .filter(|&cell| stages[cell] - beds[cell] > wet_depth)
                    .for_each(|cell| visit(step, cell));
            }
        }
        Ok(())
    }

    /// The velocity at the centre of each wet cell: `mesh_name`, `cell_id`, `x`, `y`, `velocity`,
    /// `velocity_x` and `velocity_y`.
    pub fn velocity_vectors(&self, query: &Query) -> Result<RecordBatch> {
        check_single_step(query)?;
        self.with_container(|hdf| {
            let meshes = self.select_meshes(query.mesh.as_deref())?;
            let mut rows = Vec::new();
            for mesh in meshes {
                let cells = CellSelection::from_mesh(self, hdf, mesh, query)?;
                let vectors = mesh.centres()?.iter().zip(cells.read_velocities()?).enumerate();
                let wet_vectors = vectors.filter(|(cell, _)| cells.is_wet(*cell));
                rows.extend(
                    wet_vectors.map(|(cell, (centre, vector))| (mesh.name(), cell, centre, vector)),
                );
            }
            TableBuilder::default()
                .with_strings("mesh_name", rows.iter().map(|row| Some(row.0)))
                .with_integers("cell_id", rows.iter().map(|row| Some(row.1)))
                .with_floats("x", rows.iter().map(|row| row.2[0]))
                .with_floats("y", rows.iter().map(|row| row.2[1]))
                .with_velocities(rows.iter().map(|row| row.3))
                .finish(self.build_query_metadata(hdf, meshes, SPEED, query.time)?)
        })
    }

    /// The centres of the real cells: `mesh_name`, `cell_id`, `x` and `y`.
    pub fn cell_centres(&self, mesh: Option<&str>) -> Result<RecordBatch> {
        self.with_container(|hdf| {
            let meshes = self.select_meshes(mesh)?;
            let mut rows = Vec::new();
            for mesh in meshes {
                rows.extend(
                    mesh.centres()?
                        .iter()
                        .zip(0..mesh.require_cell_count()?)
                        .map(|(centre, cell)| (mesh.name(), cell, centre)),
                );
            }
            TableBuilder::default()
                .with_strings("mesh_name", rows.iter().map(|row| Some(row.0)))
                .with_integers("cell_id", rows.iter().map(|row| Some(row.1)))
                .with_floats("x", rows.iter().map(|row| row.2[0]))
                .with_floats("y", rows.iter().map(|row| row.2[1]))
                .finish(self.build_metadata(
                    ResultKind::Geometry,
                    meshes,
                    None,
                    self.format_length_unit(hdf, "")?,
                ))
        })
    }

    /// The real cells as polygons: `mesh_name`, `cell_id`, a column for each of the cell
    /// `variables` at the query's time, and `geometry`.
    pub fn cell_polygons(&self, variables: &[&str], query: &Query) -> Result<RecordBatch> {
        self.with_container(|hdf| {
            let meshes = self.select_meshes(query.mesh.as_deref())?;
            let mut elements = Vec::new();
            for mesh in meshes {
                mesh.outlines()?;
                elements.extend((0..mesh.require_cell_count()?).map(|cell| (mesh, cell)));
            }
            let mut builder = TableBuilder::default()
                .with_strings("mesh_name", elements.iter().map(|(mesh, _)| Some(mesh.name())))
                .with_integers("cell_id", elements.iter().map(|(_, cell)| Some(*cell)));
            let mut metadata = self.build_metadata(ResultKind::Geometry, meshes, None, None);
            for (index, variable) in variables.iter().enumerate() {
                let values = self.read_snapshot(hdf, meshes, variable, query)?;
                builder = builder.with_floats(variable, values.into_iter().map(|(value, _)| value));
                let variable_metadata =
                    self.build_query_metadata(hdf, meshes, variable, query.time)?;
                for key in ["variable", keys::UNITS, keys::KIND] {
                    let prefix = metadata
                        .get(key)
                        .filter(|_| index > 0)
                        .map_or(String::new(), |list| format!("{list},"));
                    metadata.insert(
                        key.into(),
                        prefix + variable_metadata.get(key).map_or("", String::as_str),
                    );
                }
            }
            let geometries = elements.iter().map(|&(mesh, cell)| {
                Geometry::from_element(mesh, Location::Cells, cell, CellGeometry::Polygons)
            });
            geo::finish_with_geometry(builder, geometries, self.projection()?, metadata)
        })
    }

    /// The value and the wet flag of each real cell of each mesh, at one step or at the maximum.
    pub(crate) fn read_snapshot(
        &self,
        hdf: &Hdf,
        meshes: &[Mesh],
        variable: &str,
        query: &Query,
    ) -> Result<Vec<(f64, bool)>> {
        check_single_step(query)?;
        let mut snapshot = Vec::new();
        for mesh in meshes {
            let cells = CellSelection::from_mesh(self, hdf, mesh, query)?;
            snapshot.extend(
                cells
                    .read_values(variable)?
                    .into_iter()
                    .enumerate()
                    .map(|(cell, value)| (value, cells.is_wet(cell))),
            );
        }
        Ok(snapshot)
    }
}
