//! Logical types, constraints, and how each type is stored.

mod assemble;
mod checker;
mod common;
mod expand;
mod record;
mod rules;
mod shred;
mod types;

pub(crate) use assemble::{assemble_array, restore_logical_type};
pub use checker::Checker;
pub(crate) use common::unify_schemas;
pub(crate) use expand::expand_codes;
pub(crate) use record::MAX_DEPTH;
pub(crate) use record::{FieldRecord, is_default};
pub use rules::Rules;
pub(crate) use shred::{ColumnPart, build_list_array, flatten_lists, shred_array, to_byte_lists};
pub(crate) use types::*;
