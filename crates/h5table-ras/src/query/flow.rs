//! Discharge across a line.
//!
//! A face is included when the line separates the centres of its two cells. These faces form a cut
//! of the cell graph, so the sum conserves mass for any polyline.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use h5table::array::{BatchSize, Subscript};
use h5table::{Result, bail};

use super::probe::sort_unique;
use super::{Query, When};
use crate::layout::{FACE_FLOW, FACE_VELOCITY};
use crate::plan::ResultKind;
use crate::plane::{self, Point};
use crate::series::find_stored_path;
use crate::table::TableBuilder;
use crate::{Mesh, Plan, SeriesOptions};

/// The relative extension of a path past a boundary face, so a line on the boundary crosses it.
const OVERSHOOT: f64 = 1e-3;

impl Plan {
    /// The signed discharge across a polyline, as columns `time` and `flow`.
    ///
    /// As for a HEC-RAS cross section, flow is positive when the line runs from the left bank to the
    /// right, looking downstream. Stored face flows are used where they exist.
    pub fn flow_across(&self, line: &[Point], query: &Query) -> Result<RecordBatch> {
        plane::compute_checked_length(line)?;
        self.with_container(|hdf| {
            if query.time == When::Max {
                bail!(
                    Invalid,
                    "time \"max\" is unsupported for flow: faces peak at different steps; \
                     query all steps and take the maximum"
                );
            }
            let meshes = self.select_meshes(query.mesh.as_deref())?;
            let crossed_faces = meshes
                .iter()
                .map(|mesh| find_crossed_faces(mesh, line))
                .collect::<Result<Vec<_>>>()?;
            if crossed_faces.iter().all(BTreeMap::is_empty) {
                bail!(Invalid, "the line separates no adjacent cells; it must lie inside the mesh");
            }
            let is_stored = find_stored_path(hdf, &meshes[0], FACE_FLOW)?.is_some();
            let times = self.select_timestamps(
                hdf,
                meshes,
                if is_stored { FACE_FLOW } else { FACE_VELOCITY },
                query.time,
            )?;
            let mut flows = vec![0.0; times.as_ref().map_or(0, Vec::len)];
            for (mesh, face_signs) in
                meshes.iter().zip(&crossed_faces).filter(|(_, face_signs)| !face_signs.is_empty())
            {
                let faces = Subscript::List(face_signs.keys().map(|&face| face as i64).collect());
                let view =
                    self.timeseries(Some(mesh.name()), FACE_FLOW, SeriesOptions::default())?;
                let mut totals = flows.iter_mut();
                for batch in
                    view.slice(&[query.time.to_subscript(), faces])?.batches(BatchSize::default())?
                {
                    for (row, total) in batch?.to_f64()?.chunks(face_signs.len()).zip(&mut totals) {
                        *total += row
                            .iter()
                            .zip(face_signs.values())
                            .map(|(flow, &sign)| flow * f64::from(sign))
                            .sum::<f64>();
                    }
                }
            }
            let kind = if is_stored { ResultKind::Series } else { ResultKind::Derived };
            let mut metadata = self.build_metadata(
                kind,
                meshes,
                Some("flow"),
                self.format_length_unit(hdf, "^3/s")?,
            );
            metadata.insert(
                "faces".into(),
                crossed_faces.iter().map(BTreeMap::len).sum::<usize>().to_string(),
            );
            TableBuilder::from_times(times.as_deref(), 1)
                .with_floats("flow", flows)
                .finish(metadata)
        })
    }
}

/// The faces that `line` crosses, each with the sign that orients its normal to the line's left.
fn find_crossed_faces(mesh: &Mesh, line: &[Point]) -> Result<BTreeMap<usize, i32>> {
    let (outlines, centres, cell_pairs, real_count) =
        (mesh.outlines()?, mesh.centres()?, mesh.face_cells()?, mesh.require_cell_count()?);
    let [min, max] = plane::compute_bounds(centres[..real_count].iter().copied());
    let margin = OVERSHOOT * plane::compute_distance(min, max);
    let mut signs = BTreeMap::new();
    for segment in plane::iter_edges(line) {
        let candidates = mesh.find_nearby_cells(&segment, margin)?;
        for face in
            sort_unique(candidates.into_iter().flat_map(|cell| outlines.iter_cell_faces(cell)))
        {
            let points = outlines.build_face_line(face);
            let midpoint = plane::interpolate_point(
                points[(points.len() - 1) / 2],
                points[points.len() / 2],
                0.5,
            );
            let [from_cell, to_cell] = cell_pairs[face];
            let end = match to_cell < real_count {
                true => centres[to_cell],
                false => plane::interpolate_point(centres[from_cell], midpoint, 1.0 + OVERSHOOT),
            };
            let sign: i32 = plane::iter_edges(&[centres[from_cell], midpoint, end])
                .map(|path_segment| plane::compute_crossing_sign(segment, path_segment))
                .sum();
            if sign != 0 {
                *signs.entry(face).or_default() += sign;
            }
        }
    }
    Ok(signs)
}
