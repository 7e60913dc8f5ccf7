//! Expressions: build or parse one, bind it to a table's columns, evaluate it on batches.
//!
//! Logic is three-valued, comparisons are exact, and arithmetic never wraps.

mod arithmetic;
mod ast;
mod bind;
mod columns;
mod compare;
mod constants;
mod display;
mod functions;
mod node;
mod parse;
mod predicate;
mod range_filter;
mod tokens;
mod value_set;

pub use ast::{Comparison, Expr, MAX_DEPTH, Operator, field, lit};
pub use bind::Bound;
pub use columns::{Columns, make_unknown_column_error};
pub use functions::Function;
pub use predicate::{ColumnPredicate, Predicate};
pub use value_set::{ByteRange, ValueSet};

use crate::types::time;
pub use crate::types::{Literal, parse_type, type_name};
