//! HEC-RAS results: time series, summaries and spatial queries, for versions 5.0.0 to 6.5.
//!
//! A [`Plan`] represents one result file, which it opens read-only. Time series are
//! [`ArrayView`](h5table::array::ArrayView)s. Other results are Arrow record batches with
//! provenance in their schema metadata.

#![deny(missing_docs)]

mod boundary;
mod derive;
mod geo;
mod hdf;
mod layout;
mod mesh;
mod plan;
mod plane;
mod plot;
mod query;
mod save;
mod sections;
mod series;
mod summary;
mod table;
mod time;
mod units;

pub use mesh::Mesh;
pub use plan::Plan;
pub use plane::Point;
pub use plot::Figure;
pub use query::{Query, Sampling, When};
pub use save::{is_geojson_path, is_image_path, save_result};
pub use series::{SeriesOptions, view_from_json};
pub use summary::{CellGeometry, SummaryOptions};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/hec-ras.md")]
struct ManualExamples;
