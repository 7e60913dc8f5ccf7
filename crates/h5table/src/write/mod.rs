//! Changes to a table: create, append, delete, update, compact, and changes of schema.
//!
//! Each change runs in one transaction. If the container has no transactions, as with h5py, writes
//! follow H5Col's order: data, then the row count, then the indexes.

mod alter;
mod append;
mod category_order;
mod column_writer;
mod conform;
mod create;
mod editor;
mod indexes;
mod inherit;
mod labels;
mod new_table;
mod node_writer;
mod remove;
mod rewrite;
mod storage_inference;
mod update;
mod verify;

pub(crate) use category_order::has_ordered_categories;
pub(crate) use conform::BatchConformer;
pub(crate) use editor::TableEditor;
pub use indexes::IndexOptions;
pub use new_table::WriteOptions;
pub(crate) use new_table::check_outside_tables;
