//! Values at points, and along a line.

use arrow::array::RecordBatch;
use h5table::{Result, bail, parallel};

use super::cells::{CellSelection, check_value_count};
use super::{Query, Sampling};
use crate::hdf::Hdf;
use crate::layout::STAGE;
use crate::plane::{self, Point};
use crate::table::TableBuilder;
use crate::{Mesh, Plan};

const MAX_SAMPLES: usize = 1_000_000;

/// A cell id, with the index of its mesh among the query's meshes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct CellRef {
    pub mesh: usize,
    pub cell: usize,
}

pub(super) fn locate_point(meshes: &[Mesh], point: Point) -> Result<Option<CellRef>> {
    for (mesh, candidate) in meshes.iter().enumerate() {
        if let Some(cell) = candidate.find_containing_cell(point)? {
            return Ok(Some(CellRef { mesh, cell }));
        }
    }
    Ok(None)
}

/// The sorted fractions of `line` at which it intersects cell outlines.
pub(super) fn find_intersections(meshes: &[Mesh], line: [Point; 2]) -> Result<Vec<f64>> {
    let mut fractions = Vec::new();
    for mesh in meshes {
        let outlines = mesh.outlines()?;
        for cell in mesh.find_nearby_cells(&line, 0.0)? {
            fractions.extend(
                plane::iter_edges(&outlines.build_cell_ring(cell))
                    .filter_map(|edge| plane::intersect_segments(line, edge)),
            );
        }
    }
    fractions.sort_by(f64::total_cmp);
    fractions.dedup_by(|a, b| (*a - *b).abs() < 1e-9);
    Ok(fractions)
}

/// A cell that may contribute to the value at a point.
struct InterpolationNeighbor {
    cell: usize,
    weight: f64,
    /// The lowest elevation of the face between it and the containing cell.
    face_elevation: f64,
}

/// The containing cell and then its neighbours, weighted by inverse squared distance.
fn find_neighbors(
    mesh: &Mesh,
    face_elevations: Option<&[[f64; 1]]>,
    point: Point,
    cell: usize,
) -> Result<Vec<InterpolationNeighbor>> {
    let Some(face_elevations) = face_elevations else {
        return Ok(vec![InterpolationNeighbor { cell, weight: 1.0, face_elevation: f64::NAN }]);
    };
    let (centres, cell_pairs, real_count) =
        (mesh.centres()?, mesh.face_cells()?, mesh.require_cell_count()?);
    let neighbor = |(cell, face_elevation): (usize, f64)| InterpolationNeighbor {
        cell,
        face_elevation,
        weight: plane::compute_distance(point, centres[cell]).max(1e-9).powi(-2),
    };
    let adjacent = mesh.outlines()?.iter_cell_faces(cell).filter_map(|face| {
        let other =
            cell_pairs[face].into_iter().find(|&other| other != cell && other < real_count)?;
        Some((other, face_elevations[face][0]))
    });
    Ok([(cell, f64::NAN)].into_iter().chain(adjacent).map(neighbor).collect())
}

/// Interpolates only across faces that are submerged on both sides, so never over a levee or bank.
fn interpolate_value(
    cells: &CellSelection,
    values: &[f64],
    step: usize,
    neighbors: &[InterpolationNeighbor],
) -> f64 {
    let own_index = cells.get_index(step, neighbors[0].cell);
    let (mut weighted_difference, mut total_weight) = (0.0, neighbors[0].weight);
    for neighbor in neighbors[1..].iter().filter(|_| cells.is_wet(own_index)) {
        let other = cells.get_index(step, neighbor.cell);
        if cells.is_wet(other)
            && cells.get_stage(own_index).min(cells.get_stage(other)) > neighbor.face_elevation
            && values[other].is_finite()
        {
            weighted_difference += neighbor.weight * (values[other] - values[own_index]);
            total_weight += neighbor.weight;
        }
    }
    values[own_index] + weighted_difference / total_weight
}

impl Plan {
    /// A cell variable at points: `time`, `point`, `x`, `y`, `value`, `cell_id`, `mesh_name`.
    ///
    /// The variable is `wse`, `depth`, `velocity`, `velocity_x`, `velocity_y`, or a stored name.
    pub fn probe(&self, points: &[Point], variable: &str, query: &Query) -> Result<RecordBatch> {
        plane::check_points(points)?;
        self.with_container(|hdf| {
            self.sample_points(hdf, points, variable, query, |builder, row_count| {
                builder.with_integers("point", (0..points.len()).cycle().take(row_count).map(Some))
            })
        })
    }

    /// As [`Self::probe`] along a polyline, with `station`, the distance along it, for `point`.
    pub fn profile(
        &self,
        line: &[Point],
        variable: &str,
        sampling: Sampling,
        query: &Query,
    ) -> Result<RecordBatch> {
        self.with_container(|hdf| {
            let stations =
                compute_stations(self.select_meshes(query.mesh.as_deref())?, line, sampling)?;
            self.sample_points(
                hdf,
                &locate_stations(line, &stations),
                variable,
                query,
                |builder, row_count| {
                    builder.with_floats("station", stations.iter().copied().cycle().take(row_count))
                },
            )
        })
    }

    fn sample_points(
        &self,
        hdf: &Hdf,
        points: &[Point],
        variable: &str,
        query: &Query,
        add_position_column: impl FnOnce(TableBuilder, usize) -> TableBuilder,
    ) -> Result<RecordBatch> {
        let meshes = self.select_meshes(query.mesh.as_deref())?;
        let cell_refs =
            points.iter().map(|&point| locate_point(meshes, point)).collect::<Result<Vec<_>>>()?;
        let times = self.select_timestamps(hdf, meshes, STAGE, query.time)?;
        let step_count = times.as_ref().map_or(1, Vec::len);
        check_value_count(step_count, points.len())?;
        let mut sampled = vec![f64::NAN; step_count * points.len()];
        for (index, mesh) in meshes.iter().enumerate() {
            parallel::check_interrupt()?;
            // Always read the first mesh, so that an invalid `variable` is reported.
            if index > 0 && !cell_refs.iter().flatten().any(|cell_ref| cell_ref.mesh == index) {
                continue;
            }
            let face_elevations = query
                .interpolate
                .then(|| mesh.read_table("Faces Minimum Elevation", mesh.outlines()?.face_count()))
                .transpose()?;
            let mut stencils = Vec::new();
            for (point, cell_ref) in cell_refs.iter().enumerate() {
                if let Some(cell_ref) = cell_ref.filter(|cell_ref| cell_ref.mesh == index) {
                    stencils.push((
                        point,
                        find_neighbors(
                            mesh,
                            face_elevations.as_deref(),
                            points[point],
                            cell_ref.cell,
                        )?,
                    ));
                }
            }
            let ids = sort_unique(
                stencils.iter().flat_map(|(_, neighbors)| neighbors).map(|neighbor| neighbor.cell),
            );
            let cells = CellSelection::new(self, hdf, mesh, ids, query)?;
            let values = cells.read_values(variable)?;
            for (step, row) in sampled.chunks_mut(points.len().max(1)).enumerate() {
                stencils.iter().for_each(|(point, neighbors)| {
                    row[*point] = interpolate_value(&cells, &values, step, neighbors)
                });
            }
        }
        let row_count = sampled.len();
        let (repeated_points, cell_refs) =
            (points.iter().cycle().take(row_count), cell_refs.iter().cycle().take(row_count));
        add_position_column(TableBuilder::from_times(times.as_deref(), points.len()), row_count)
            .with_floats("x", repeated_points.clone().map(|point| point[0]))
            .with_floats("y", repeated_points.map(|point| point[1]))
            .with_floats("value", sampled)
            .with_integers(
                "cell_id",
                cell_refs.clone().map(|cell_ref| cell_ref.map(|cell_ref| cell_ref.cell)),
            )
            .with_strings(
                "mesh_name",
                cell_refs.map(|cell_ref| cell_ref.map(|cell_ref| meshes[cell_ref.mesh].name())),
            )
            .finish(self.build_query_metadata(hdf, meshes, variable, query.time)?)
    }
}

/// Sorts and deduplicates `ids`.
pub(super) fn sort_unique(ids: impl Iterator<Item = usize>) -> Vec<usize> {
    ids.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn compute_stations(meshes: &[Mesh], line: &[Point], sampling: Sampling) -> Result<Vec<f64>> {
    let length = plane::compute_checked_length(line)?;
    let (count, spacing) = match sampling {
        Sampling::Automatic => {
            let intersection_count = plane::iter_edges(line)
                .map(|segment| Ok(find_intersections(meshes, segment)?.len()))
                .sum::<Result<usize>>()?;
            ((2 * intersection_count).clamp(100, MAX_SAMPLES), None)
        }
        Sampling::Points(count) => (count, None),
        Sampling::Spacing(spacing) if spacing > 0.0 && spacing.is_finite() => {
            (((length / spacing - 1e-9).ceil().max(1.0) as usize).saturating_add(1), Some(spacing))
        }
        Sampling::Spacing(spacing) => {
            bail!(Invalid, "spacing must be positive and finite, got {spacing}")
        }
    };
    if !(2..=MAX_SAMPLES).contains(&count) {
        bail!(Invalid, "a profile requires 2 to {MAX_SAMPLES} samples, got {count}");
    }
    let spacing = spacing.unwrap_or(length / (count - 1) as f64);
    Ok((0..count - 1).map(|index| index as f64 * spacing).chain([length]).collect())
}

/// The points at ascending distances along a line.
fn locate_stations(line: &[Point], stations: &[f64]) -> Vec<Point> {
    let (mut segment, mut start) = (0, 0.0);
    let length = |segment: usize| plane::compute_distance(line[segment], line[segment + 1]);
    let point = |&station: &f64| {
        while segment + 2 < line.len() && station > start + length(segment) {
            start += length(segment);
            segment += 1;
        }
        let fraction =
            if station > start { ((station - start) / length(segment)).min(1.0) } else { 0.0 };
        plane::interpolate_point(line[segment], line[segment + 1], fraction)
    };
    stations.iter().map(point).collect()
}
