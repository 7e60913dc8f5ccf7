//! Spatial queries on points, lines and areas.
//!
//! A point outside the meshes has no value, and a dry cell has no water surface.

mod cells;
mod flood;
mod flow;
mod probe;
mod transect;

use std::str::FromStr;

use h5table::{Error, Result, error};

/// The time selection of a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// An output step. Negative numbers count from the end.
    Step(i64),
    /// Each cell's own peak. Stage and depth come from the native summary where there is one.
    Max,
    /// Every output step.
    All,
}

impl FromStr for When {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "max" => Ok(Self::Max),
            "all" => Ok(Self::All),
            _ => text.parse().map(Self::Step).map_err(|_| {
                error!(Invalid, "time must be a step index, \"max\" or \"all\", got {text:?}")
            }),
        }
    }
}

/// Options common to all spatial queries. The default is the last step, on every mesh.
#[derive(Clone, Debug)]
pub struct Query {
    /// The steps to read.
    pub time: When,
    /// The mesh to query, or `None` for all meshes.
    pub mesh: Option<String>,
    /// A cell is wet where it is deeper than this, in model units. The default is a millimetre.
    pub wet_depth: Option<f64>,
    /// Interpolates between the containing cell and its connected wet neighbours.
    pub interpolate: bool,
}

impl Default for Query {
    fn default() -> Self {
        Self { time: When::Step(-1), mesh: None, wet_depth: None, interpolate: false }
    }
}

/// The sample positions of a profile. Both end points are always included.
#[derive(Clone, Copy, Debug, Default)]
pub enum Sampling {
    /// Evenly spaced samples: two per cell edge that the line crosses, and at least 100.
    #[default]
    Automatic,
    /// This number of evenly spaced samples.
    Points(usize),
    /// Samples at this interval, in model units.
    Spacing(f64),
}

impl Sampling {
    /// Selects by `point_count` or by `spacing`. Fails if both are set.
    pub fn new(point_count: Option<usize>, spacing: Option<f64>) -> Result<Self> {
        match (point_count, spacing) {
            (Some(count), Some(spacing)) => Err(error!(
                Invalid,
                "point count ({count}) and spacing ({spacing}) are mutually exclusive"
            )),
            _ => {
                Ok(point_count.map(Self::Points).or(spacing.map(Self::Spacing)).unwrap_or_default())
            }
        }
    }
}
