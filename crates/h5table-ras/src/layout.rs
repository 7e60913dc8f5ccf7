//! The paths and variable names in HEC-RAS files.

macro_rules! base_output {
    ($run:literal, $rest:literal) => {
        concat!("/Results/", $run, "/Output/Output Blocks/Base Output/", $rest)
    };
}

pub const PLAN_INFORMATION: &str = "/Plan Data/Plan Information";
pub const MESHES: &str = "/Geometry/2D Flow Areas";
pub const SERIES: &str = base_output!("Unsteady", "Unsteady Time Series");
pub const MESH_SERIES: &str = base_output!("Unsteady", "Unsteady Time Series/2D Flow Areas");
pub const MESH_SUMMARIES: &str = base_output!("Unsteady", "Summary Output/2D Flow Areas");
pub const STEADY_PROFILES: &str = base_output!("Steady", "Steady Profiles");
pub const STEADY_SECTIONS: &str = "/Results/Steady/Output/Geometry Info/Cross Section Attributes";
pub const BOUNDARY_CONDITIONS: &str = "/Event Conditions/Unsteady/Boundary Conditions";

pub const STAGE: &str = "Water Surface";
pub const PEAK_STAGE: &str = "Maximum Water Surface";
pub const DEPTH: &str = "Depth";
pub const SPEED: &str = "Cell Velocity";
pub const VELOCITY_X: &str = "Cell Velocity - Velocity X";
pub const VELOCITY_Y: &str = "Cell Velocity - Velocity Y";
pub const FACE_VELOCITY: &str = "Face Velocity";
pub const FACE_FLOW: &str = "Face Flow";
pub const FACE_STAGE: &str = "Face Water Surface";

/// HEC's sentinel for a missing value.
pub const MISSING: f64 = -9999.0;

/// Each variable's canonical name, followed by version-specific names and short aliases.
const SYNONYMS: [&[&str]; 9] = [
    &[STAGE, "wse"],
    &[DEPTH, "Cell Invert Depth", "depth"],
    &[SPEED, "velocity"],
    &[VELOCITY_X, "velocity_x"],
    &[VELOCITY_Y, "velocity_y"],
    &[FACE_FLOW, "Face Q"],
    &[FACE_STAGE, "Face WSEL"],
    &["Node Velocity - Velocity X", "Node X Vel"],
    &["Node Velocity - Velocity Y", "Node Y Vel"],
];

/// All names of `variable`, starting with the canonical one.
pub fn list_synonyms(variable: &str) -> Vec<&str> {
    SYNONYMS
        .iter()
        .find(|names| names.contains(&variable))
        .map_or(vec![variable], |names| names.to_vec())
}

/// The canonical name of `variable`.
pub fn get_canonical_name(variable: &str) -> &str {
    list_synonyms(variable)[0]
}

/// The mesh element type that indexes the columns of a 2D result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Location {
    Cells,
    Faces,
    Nodes,
}

impl Location {
    pub const ALL: [Self; 3] = [Self::Cells, Self::Faces, Self::Nodes];

    /// The keyword in HEC-RAS's variable names.
    pub fn keyword(self) -> &'static str {
        ["Cell", "Face", "Node"][self as usize]
    }

    pub fn id_column(self) -> &'static str {
        ["cell_id", "face_id", "node_id"][self as usize]
    }

    /// A geometry dataset with one row per element.
    pub fn geometry_dataset(self) -> &'static str {
        ["Cells Face and Orientation Info", "Faces FacePoint Indexes", "FacePoints Coordinate"]
            [self as usize]
    }
}
