//! Big tables next to big arrays in ordinary HDF5 files.
//!
//! ```
//! use h5table::arrow::array::record_batch;
//! use h5table::expr::field;
//! use h5table::{Table, WriteOptions};
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("run.h5");
//! # let path = path.as_path();
//! let trips = record_batch!(("zone", Int32, [4, 7, 4]), ("fare", Float64, [9.5, 160.0, 12.0]))?;
//! h5table::write(path, trips, &WriteOptions::default())?;
//!
//! let expensive = Table::open(path)?.view()?.filter(field("fare").gt(150));
//! assert_eq!(expensive.positions()?, [1]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The default Cargo features `parquet` and `remote` add Parquet files and object storage.

#![deny(missing_docs)]

pub mod array;
pub mod format;
mod index;
pub mod io;
mod location;
mod scan;
pub mod schema;
mod table;
mod validate;
mod write;

pub use arrow;
use h5table_base::ignore_permanent;
pub use h5table_base::{Error, ErrorKind, Message, OptionHint, Result, interrupt};
#[doc(hidden)]
pub use h5table_base::{bail, error};
pub use h5table_codec::Preset;
pub use h5table_compute::{Batches, expr};
#[doc(hidden)]
pub use h5table_compute::{memory, parallel};
/// The low-level HDF5 layer. Reading and writing tables does not require it.
pub use h5table_store as store;
pub use h5table_store::{Attribute, Datatype, Member, Mode, Options, Padding, Values};
pub use index::IndexKind;
pub use scan::{LeafPlan, QueryPlan};
pub use table::*;
pub use write::{IndexOptions, WriteOptions};

/// Casts, aggregates, groups and sorts, over streams of batches.
pub mod compute {
    pub use h5table_compute::operators::*;
    pub(crate) use h5table_compute::types;
    pub use h5table_compute::types::{cast_exact, cast_exact_from, cast_explicit};
}
