//! Converts data between Python and Arrow, without pyarrow.
//!
//! Input values retain their inferred type. The library casts them to the column's type.

pub mod buffers;
mod build;
mod from_numpy;
mod tabular;
mod to_numpy;
mod value;

pub use tabular::{from_column, from_columns, from_rows, from_stream};
pub use to_numpy::{Parts, to_numpy, to_parts};
pub use value::Value;

use arrow::datatypes::{DataType, Field, Fields};

/// Whether the column stores arbitrary objects as JSON text.
fn is_json(field: &Field) -> bool {
    field.extension_type_name() == Some("arrow.json")
}

/// A complex number is a struct with the member names that h5py uses.
fn build_complex_fields(part: DataType) -> Fields {
    ["r", "i"].map(|name| Field::new(name, part.clone(), true)).into_iter().collect()
}
