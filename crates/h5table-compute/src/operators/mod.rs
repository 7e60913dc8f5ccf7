//! Aggregates, groups and sorts, over streams of batches.

mod aggregate;
mod codes;
mod group;
mod labels;
mod ranks;
mod sort;
mod summary;

pub use aggregate::{Aggregate, Reduction};
pub use group::{Grouping, PartialGroups};
pub use sort::{SORT_MEMORY, SortKey, sort, sort_batch, sort_indices};
pub use summary::{Aggregator, describe, unique, value_counts};
