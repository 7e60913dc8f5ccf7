//! Lazy views of N-dimensional numeric datasets.
//!
//! A view describes a selection and holds no open file. Each operation opens the source, checks its
//! fingerprint, processes chunks on all cores, and checks the fingerprint again.
//!
//! Start with [`ArrayView::open`] to read a dataset, or [`write_array`] to create one.

mod accumulate;
mod batches;
mod blocks;
mod buffer;
mod dtype;
mod frame;
mod grid;
mod ndarray;
mod optimize;
mod read;
mod reduce;
mod selection;
mod source;
mod view;
mod write;

pub use batches::{ArrayBatches, BatchSize};
pub use blocks::Derivation;
pub use dtype::{DType, NativeType};
pub use frame::{Axis, Frame, Labels, Metadata, keys};
pub use ndarray::NdArray;
pub use reduce::{ReduceOptions, Statistic};
pub use selection::{AxisSelection, Subscript};
pub use source::Source;
pub use view::ArrayView;
pub use write::{ArrayOptions, ArraySlice, write_array, write_array_in};

#[cfg(doctest)]
#[doc = include_str!("../../../../docs/arrays.md")]
struct ManualExamples;
