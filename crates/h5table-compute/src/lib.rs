//! Computation over Arrow, with no knowledge of storage.
//!
//! [`types`] has exact casts and constants, [`expr`] builds on that, and [`operators`] on both.

#![deny(missing_docs)]

mod batches;
pub mod expr;
pub mod memory;
pub mod operators;
pub mod parallel;
pub mod types;

pub use batches::{Batches, build_batch};
use h5table_base::{Error, ErrorKind, Result, bail, error};
