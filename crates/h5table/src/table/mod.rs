//! Tables and their views: the public table API.

mod edit;
mod file;
mod files;
mod handle;
mod import;
mod indexes;
mod info;
mod listing;
mod options;
mod partition;
mod query;
mod row_buffer;
mod set;
mod stream;
mod transaction;
mod view;

pub use edit::NewValue;
pub use file::File;
pub use files::{list_h5col_tables, list_tables, write};
pub use handle::Table;
pub use import::{ImportOptions, import};
pub use indexes::{IndexInfo, IndexLookupResult};
pub use info::{ColumnInfo, TableInfo};
pub use listing::{ObjectInfo, list_objects};
pub use options::{EditOptions, ValidateOptions};
pub use partition::Partition;
pub use set::TableSet;
pub use transaction::Transaction;
pub use view::View;
