//! The discharge that HEC-RAS records for each face of a boundary condition line.

use std::collections::HashMap;

use h5table::Result;
use h5table_store::ObjectKind;

use crate::hdf::{self, Hdf};
use crate::layout::{BOUNDARY_CONDITIONS, MESH_SERIES};
use crate::{Mesh, Plan};

const SUFFIXES: [&str; 3] = [" - Flow per Face", " - Flow per Cell", " - Flow"];

/// For each face on a boundary condition line, the discharge out of the mesh at each step.
pub fn read_outflows(plan: &Plan, hdf: &Hdf, mesh: &Mesh) -> Result<HashMap<usize, Vec<f64>>> {
    let group = format!("{MESH_SERIES}/{}/Boundary Conditions", mesh.name());
    let mut outflows = HashMap::new();
    for name in hdf::list_children(hdf, &group, ObjectKind::Dataset)? {
        let Some(line) = SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)) else {
            continue;
        };
        let Some(sign) = find_outward_sign(hdf, mesh, line)? else { continue };
        let path = format!("{group}/{name}");
        let flows = plan.open_matrix(&path)?.read()?;
        let (column_count, flows) = (flows.shape()[1] as usize, flows.to_f64()?);
        for (column, face) in
            read_column_faces(hdf, mesh, &path)?.into_iter().take(column_count).enumerate()
        {
            let series = flows.iter().skip(column).step_by(column_count).map(|flow| sign * flow);
            outflows.extend(face.map(|face| (face, series.collect())));
        }
    }
    Ok(outflows)
}

/// A flow hydrograph counts inflow as positive; every other kind of condition counts outflow.
fn find_outward_sign(hdf: &Hdf, mesh: &Mesh, line: &str) -> Result<Option<f64>> {
    let suffix = format!(": {} BCLine: {line}", mesh.name());
    for condition_type in hdf::list_children(hdf, BOUNDARY_CONDITIONS, ObjectKind::Group)? {
        let conditions = hdf.children(&format!("{BOUNDARY_CONDITIONS}/{condition_type}"))?;
        if conditions.iter().any(|(name, _)| name.ends_with(&suffix)) {
            return Ok(Some(if condition_type == "Flow Hydrographs" { -1.0 } else { 1.0 }));
        }
    }
    Ok(None)
}

/// The face of each column. Older files store the adjacent ghost cell instead.
fn read_column_faces(hdf: &Hdf, mesh: &Mesh, path: &str) -> Result<Vec<Option<usize>>> {
    let cell_pairs = mesh.face_cells()?;
    let find_face =
        |ghost: i32| cell_pairs.iter().position(|[_, to_cell]| Ok(*to_cell) == ghost.try_into());
    let faces = hdf::read_i32_attribute(hdf, path, "Faces")?;
    Ok(match faces.is_empty() {
        true => hdf::read_i32_attribute(hdf, path, "Cells")?.into_iter().map(find_face).collect(),
        false => faces.into_iter().map(|face| face.try_into().ok()).collect(),
    })
}
