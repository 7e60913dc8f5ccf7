//! A profile across the flow.

use arrow::array::RecordBatch;
use h5table::{Result, bail};

use super::cells::CellSelection;
use super::probe::{find_intersections, locate_point, sort_unique};
use super::{Query, When};
use crate::Plan;
use crate::layout::{DEPTH, SPEED, STAGE};
use crate::plane::{self, Point};
use crate::table::TableBuilder;

impl Plan {
    /// The cells on the straight line through `seed` at right angles to its velocity, from the left
    /// bank to the right, looking downstream. It ends where cells are dry or slower than `min_speed`.
    ///
    /// The columns are `station`, `offset` (from the seed, negative to the left), `side`, `width`,
    /// `x`, `y`, `wse`, `depth`, `velocity`, `velocity_x`, `velocity_y`, `cell_id` and `mesh_name`.
    pub fn profile_across_flow(
        &self,
        seed: Point,
        min_speed: f64,
        query: &Query,
    ) -> Result<RecordBatch> {
        plane::check_points(&[seed])?;
        self.with_container(|hdf| {
            let [x, y] = seed;
            if query.time == When::All {
                bail!(
                    Invalid,
                    "time must be one step or \"max\" for a profile across the flow, got \"all\""
                );
            }
            let meshes = self.select_meshes(query.mesh.as_deref())?;
            let Some(cell_ref) = locate_point(meshes, seed)? else {
                bail!(Invalid, "({x}, {y}) is outside the mesh")
            };
            let (meshes, mesh) = (&meshes[cell_ref.mesh..=cell_ref.mesh], &meshes[cell_ref.mesh]);
            let [east, north] = CellSelection::new(self, hdf, mesh, vec![cell_ref.cell], query)?
                .read_velocities()?[0];
            let speed = east.hypot(north);
            if !speed.is_normal() {
                bail!(Invalid, "flow direction at ({x}, {y}) is undefined: speed is {speed}");
            }
            let [min, max] = plane::compute_bounds(
                mesh.centres()?[..mesh.require_cell_count()?]
                    .iter()
                    .copied()
                    .chain(mesh.outlines()?.build_cell_ring(cell_ref.cell)),
            );
            let half_length = 2.0 * plane::compute_distance(min, max);
            let point_at = |offset: f64| [x + offset * north / speed, y - offset * east / speed];
            let fractions =
                find_intersections(meshes, [point_at(-half_length), point_at(half_length)])?;
            let edges: Vec<_> =
                fractions.iter().map(|fraction| (2.0 * fraction - 1.0) * half_length).collect();
            let midpoint = |segment: usize| (edges[segment] + edges[segment + 1]) / 2.0;
            let crossed_cells = (1..edges.len())
                .map(|end| mesh.find_containing_cell(point_at(midpoint(end - 1))))
                .collect::<Result<Vec<_>>>()?;

            let cells = CellSelection::new(
                self,
                hdf,
                mesh,
                sort_unique(crossed_cells.iter().flatten().copied()),
                query,
            )?;
            let (depths, vectors) = (cells.read_values(DEPTH)?, cells.read_velocities()?);
            let value_index =
                |segment: usize| crossed_cells[segment].map(|cell| cells.get_index(0, cell));
            let is_flowing = |segment: &usize| {
                value_index(*segment).is_some_and(|index| {
                    cells.is_wet(index) && vectors[index][0].hypot(vectors[index][1]) >= min_speed
                })
            };
            let seed_segments = (0..crossed_cells.len())
                .filter(|&segment| crossed_cells[segment] == Some(cell_ref.cell));
            let Some(seed_segment) =
                seed_segments.min_by(|&a, &b| midpoint(a).abs().total_cmp(&midpoint(b).abs()))
            else {
                bail!(Invalid, "the line across the flow is tangent to the cell at ({x}, {y})");
            };
            let first =
                (0..seed_segment).rev().take_while(is_flowing).last().unwrap_or(seed_segment);
            let segments = first
                ..=(seed_segment + 1..crossed_cells.len())
                    .take_while(is_flowing)
                    .last()
                    .unwrap_or(seed_segment);
            let value_indices = segments.clone().filter_map(value_index);
            let side = |segment: usize| {
                Some(["left", "seed", "right"][(segment.cmp(&seed_segment) as i8 + 1) as usize])
            };
            TableBuilder::from_times(
                self.select_timestamps(hdf, meshes, STAGE, query.time)?.as_deref(),
                segments.clone().count(),
            )
            .with_floats(
                "station",
                segments.clone().map(|segment| midpoint(segment) - edges[first]),
            )
            .with_floats("offset", segments.clone().map(midpoint))
            .with_strings("side", segments.clone().map(side))
            .with_floats(
                "width",
                segments.clone().map(|segment| edges[segment + 1] - edges[segment]),
            )
            .with_floats("x", segments.clone().map(|segment| point_at(midpoint(segment))[0]))
            .with_floats("y", segments.clone().map(|segment| point_at(midpoint(segment))[1]))
            .with_floats("wse", value_indices.clone().map(|index| cells.get_stage(index)))
            .with_floats("depth", value_indices.clone().map(|index| depths[index]))
            .with_velocities(value_indices.map(|index| vectors[index]))
            .with_integers("cell_id", segments.clone().map(|segment| crossed_cells[segment]))
            .with_strings("mesh_name", segments.map(|_| Some(mesh.name())))
            .finish(self.build_query_metadata(hdf, meshes, SPEED, query.time)?)
        })
    }
}
