//! HDF5 filter pipelines and the packed codec.
//!
//! A [`Pipeline`] encodes and decodes one chunk. The crate starts no threads and does no I/O.
//! Damaged input returns an [`Error`] and never panics.

#![deny(missing_docs)]

mod bitstream;
mod element_type;
mod error;
mod filter;
pub mod hdf5;
pub mod packed;
mod pipeline;
mod preset;
mod stage;

pub use element_type::{ElementType, trim_trailing_zeros};
pub use error::{Error, Result};
pub use filter::{Filter, complete_params, id};
pub use pipeline::Pipeline;
pub use preset::Preset;
