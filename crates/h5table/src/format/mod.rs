//! H5Col on disk: names, columns, lists and categories, and the tables of other programs.

mod cache;
pub(crate) mod column;
pub(crate) mod decode;
pub(crate) mod deleted;
pub(crate) mod directory;
pub(crate) mod element_writer;
pub(crate) mod encode;
pub(crate) mod foreign;
pub(crate) mod kernels;
pub(crate) mod key;
mod lazy;
pub(crate) mod leaf;
pub(crate) mod manifest;
pub mod names;
pub(crate) mod node;
mod part_attributes;
mod replacer;
pub(crate) mod rows;
mod size;
pub(crate) mod snapshot;
mod storage;
pub(crate) mod valid_range;

pub(crate) use cache::ChunkCache;
pub(crate) use column::Column;
pub(crate) use decode::{decode_elements, decode_values, to_arrow_type};
pub(crate) use leaf::Leaf;
pub use leaf::read_dataset;

pub(crate) use node::Node;
pub(crate) use replacer::ObjectReplacer;
pub(crate) use rows::RowSet;
pub(crate) use size::RowSizeEstimator;
pub(crate) use snapshot::Snapshot;
pub use snapshot::is_table_group;
pub use storage::{Categories, Chunking, ColumnSpec, ElementStorage, Storage, TableSpec};
