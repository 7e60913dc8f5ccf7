//! Variables that HEC-RAS stores only on request, computed from those that it always stores.

use std::collections::HashMap;
use std::sync::Arc;

use h5table::Result;
use h5table::array::{ArrayView, AxisSelection, Derivation};

use crate::hdf::Hdf;
use crate::layout::{
    DEPTH, FACE_FLOW, FACE_STAGE, FACE_VELOCITY, Location, SPEED, STAGE, VELOCITY_X, VELOCITY_Y,
};
use crate::mesh::RaggedArray;
use crate::series::find_stored_path;
use crate::{Mesh, Plan, boundary};

const NORMALS: &str = "Faces NormalUnitVector and Length";

/// How to compute a variable.
pub struct Formula {
    pub inputs: Vec<ArrayView>,
    pub derivation: Arc<dyn Derivation>,
    pub location: Location,
    /// The suffix that turns the length unit into the variable's unit, such as `/s`.
    pub unit_suffix: &'static str,
}

/// Computes each element from its row index, its column index and the input rows.
struct ElementwiseDerivation<F> {
    width: u64,
    value: F,
}

impl<F: Fn(usize, usize, &[&[f64]]) -> f64 + Send + Sync> Derivation for ElementwiseDerivation<F> {
    fn width(&self) -> u64 {
        self.width
    }

    fn compute(&self, row: u64, inputs: &[&[f64]], columns: &AxisSelection, out: &mut Vec<f32>) {
        out.extend(
            columns.iter().map(|column| (self.value)(row as usize, column as usize, inputs) as f32),
        );
    }
}

fn make_elementwise(
    width: usize,
    value: impl Fn(usize, usize, &[&[f64]]) -> f64 + Send + Sync + 'static,
) -> Arc<dyn Derivation> {
    Arc::new(ElementwiseDerivation { width: width as u64, value })
}

fn count_columns(view: &ArrayView) -> usize {
    view.shape()[1] as usize
}

/// The formula for `variable`, a canonical name, or `None` if it cannot be derived.
pub fn find_formula(
    plan: &Plan,
    hdf: &Hdf,
    mesh: &Mesh,
    variable: &str,
) -> Result<Option<Formula>> {
    let open_stored = |name| plan.open_stored_series(hdf, mesh, name);
    let (inputs, derivation, location, unit_suffix) = match variable {
        DEPTH => {
            let stage = open_stored(STAGE)?;
            let beds = mesh.bed_elevations()?.to_vec();
            let derivation = make_elementwise(count_columns(&stage), move |_, cell, rows| {
                beds.get(cell).map_or(f64::NAN, |&bed| compute_depth(rows[0][cell], bed))
            });
            (vec![stage], derivation, Location::Cells, "")
        }
        SPEED if find_stored_path(hdf, mesh, VELOCITY_X)?.is_some() => {
            let components = vec![open_stored(VELOCITY_X)?, open_stored(VELOCITY_Y)?];
            let cell_count = count_columns(&components[0]).min(count_columns(&components[1]));
            (
                components,
                make_elementwise(cell_count, |_, cell, rows| rows[0][cell].hypot(rows[1][cell])),
                Location::Cells,
                "/s",
            )
        }
        SPEED | VELOCITY_X | VELOCITY_Y => {
            let normal_velocity = open_stored(FACE_VELOCITY)?;
            let fits = fit_velocity_weights(mesh, count_columns(&normal_velocity))?;
            let component = [VELOCITY_X, VELOCITY_Y].iter().position(|name| *name == variable);
            let derivation = make_elementwise(fits.len(), move |_, cell, rows| {
                let Some(fit) = &fits[cell] else { return f64::NAN };
                let compute_component = |axis: usize| {
                    fit.iter().map(|(face, weights)| rows[0][*face] * weights[axis]).sum::<f64>()
                };
                component.map_or_else(
                    || compute_component(0).hypot(compute_component(1)),
                    compute_component,
                )
            });
            (vec![normal_velocity], derivation, Location::Cells, "/s")
        }
        FACE_FLOW => {
            let has_face_stage = find_stored_path(hdf, mesh, FACE_STAGE)?.is_some();
            let inputs = vec![
                open_stored(FACE_VELOCITY)?,
                open_stored(if has_face_stage { FACE_STAGE } else { STAGE })?,
            ];
            let flow = FaceFlow::new(plan, hdf, mesh, &inputs)?;
            let derivation = make_elementwise(count_columns(&inputs[0]), move |row, face, rows| {
                flow.compute_flow(row, face, rows)
            });
            (inputs, derivation, Location::Faces, "^3/s")
        }
        _ => return Ok(None),
    };
    Ok(Some(Formula { inputs, derivation, location, unit_suffix }))
}

/// Never negative, and NaN if either argument is.
pub fn compute_depth(stage: f64, bed: f64) -> f64 {
    if stage < bed { 0.0 } else { stage - bed }
}

/// A cell's faces, each with its weights in the x and y velocity.
type FaceWeights = Vec<(usize, [f64; 2])>;

/// For each cell, the least-squares fit of one vector to its faces' normal velocities.
/// Ghost cells, and cells whose faces are all parallel, have none.
fn fit_velocity_weights(mesh: &Mesh, face_count: usize) -> Result<Vec<Option<FaceWeights>>> {
    let normals = mesh.read_table::<3>(NORMALS, face_count)?;
    let cell_faces =
        mesh.read_ragged_array::<1>("Cells Face and Orientation", mesh.require_cell_count()?)?;
    let fit = |cell| {
        let face_ids: Vec<_> = cell_faces.get(cell).iter().map(|[face]| *face as usize).collect();
        if face_ids.iter().any(|&face| face >= face_count) {
            return Err(mesh.make_inconsistency_error("Cells Face and Orientation Values"));
        }
        let terms = face_ids
            .iter()
            .map(|&face| (face, normals[face]))
            .map(|(face, [x, y, length])| (face, x, y, length.max(1.0)));
        let [xx, xy, yy] = terms.clone().fold([0.0; 3], |[xx, xy, yy], (_, x, y, weight)| {
            [xx + weight * x * x, xy + weight * x * y, yy + weight * y * y]
        });
        let determinant = xx * yy - xy * xy;
        let weights = terms.map(|(face, x, y, weight)| {
            (face, [yy * x - xy * y, xx * y - xy * x].map(|term| weight * term / determinant))
        });
        Ok((determinant > 1e-12 * (xx + yy).powi(2)).then(|| weights.collect()))
    };
    (0..cell_faces.len()).map(fit).collect()
}

/// Discharge as velocity times the wetted area at the face's stage, or else at the upwind cell's.
struct FaceFlow {
    /// Rows of elevation and area.
    areas: RaggedArray<[f64; 2]>,
    normals: Vec<[f64; 3]>,
    /// The cells whose stage a positive and a negative velocity use, unless faces have their own.
    upwind: Option<Vec<[usize; 2]>>,
    /// Velocities at boundary conditions are often zero while water passes, so these take precedence.
    boundary_outflows: HashMap<usize, Vec<f64>>,
}

impl FaceFlow {
    fn new(plan: &Plan, hdf: &Hdf, mesh: &Mesh, inputs: &[ArrayView]) -> Result<Self> {
        let has_face_stage = find_stored_path(hdf, mesh, FACE_STAGE)?.is_some();
        let (face_count, cell_count) = (count_columns(&inputs[0]), mesh.require_cell_count()?);
        let cell_pairs = mesh.face_cells()?;
        if cell_pairs.len() != face_count
            || count_columns(&inputs[1]) < if has_face_stage { face_count } else { cell_count }
        {
            return Err(mesh.make_inconsistency_error("Faces Cell Indexes"));
        }
        let replace_ghost = |&[from_cell, to_cell]: &[usize; 2]| {
            [from_cell, if to_cell < cell_count { to_cell } else { from_cell }]
        };
        Ok(Self {
            areas: mesh.read_ragged_array("Faces Area Elevation", face_count)?,
            normals: mesh.read_table(NORMALS, face_count)?,
            upwind: (!has_face_stage).then(|| cell_pairs.iter().map(replace_ghost).collect()),
            boundary_outflows: boundary::read_outflows(plan, hdf, mesh)?,
        })
    }

    fn compute_flow(&self, row: usize, face: usize, rows: &[&[f64]]) -> f64 {
        if let Some(outflows) = self.boundary_outflows.get(&face) {
            return outflows.get(row).copied().unwrap_or(f64::NAN);
        }
        let velocity = rows[0][face];
        let stage = rows[1][self
            .upwind
            .as_ref()
            .map_or(face, |upwind_cells| upwind_cells[face][usize::from(velocity < 0.0)])];
        if velocity == 0.0 { 0.0 } else { velocity * self.interpolate_area(face, stage) }
    }

    fn interpolate_area(&self, face: usize, stage: f64) -> f64 {
        let table = self.areas.get(face);
        let upper_index = table.partition_point(|&[elevation, _]| elevation <= stage);
        match (table[..upper_index].last(), table.get(upper_index)) {
            _ if stage.is_nan() => f64::NAN,
            (None, _) => 0.0,
            (Some([top_elevation, area]), None) => {
                area + (stage - top_elevation) * self.normals[face][2]
            }
            (Some([lower_elevation, area]), Some([upper_elevation, upper_area])) => {
                area + (upper_area - area) * (stage - lower_elevation)
                    / (upper_elevation - lower_elevation)
            }
        }
    }
}
