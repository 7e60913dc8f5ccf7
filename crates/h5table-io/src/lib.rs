//! Tables in other formats: CSV, JSON, Parquet and Arrow IPC, in and out, as streams.
//!
//! Parquet requires the Cargo feature `parquet`, which is enabled by default.

#![deny(missing_docs)]

mod combine;
mod csv;
mod export;
mod formula;
mod import;
mod ipc;
mod json;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
#[cfg(feature = "parquet")]
mod parquet_types;
mod read_ahead;
mod source;
mod text;

pub use export::{ExportOptions, ExportSummary, export, export_compressed};
use h5table_base::{Error, ErrorKind, Message, Result, bail, error};
pub use h5table_compute::types::parse_type;
use h5table_compute::{Batches, parallel};
pub use import::import;
pub use options::{
    CsvOptions, DateOrder, DecimalMark, Delimiter, Event, Format, Observer, ReadOptions,
};
pub use source::{Source, has_hdf5_signature};
