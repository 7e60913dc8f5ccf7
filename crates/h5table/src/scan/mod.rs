//! Plans and runs queries: prune with indexes, filter, then fetch the other columns for the
//! matching rows. The work is split into cache-sized blocks of rows.

mod aggregate;
mod check;
mod explain;
mod filter;
mod packed_sum;
mod partition;
mod plan;
mod projection;
mod run;
mod selection;
mod top;

pub use explain::{LeafPlan, QueryPlan};
pub(crate) use partition::Window;
pub(crate) use projection::{evaluate, evaluate_rows, split_for_expression};
pub(crate) use run::split_columns;
pub(crate) use selection::{Query, Step, resolve_slice};
