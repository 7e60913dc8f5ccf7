//! Builds Arrow schemas from Python's description of them, without pyarrow.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use h5table::Result;
use h5table::expr::parse_type;
use h5table::schema::Checker;
use pyo3::prelude::*;

use crate::error::OrRaise;
use crate::rows::Schema;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(build_schema, module)?)?;
    module.add_function(wrap_pyfunction!(column_kinds, module)?)
}

/// A field's name, type, nullability, metadata and children.
#[derive(FromPyObject)]
struct FieldDeclaration(String, String, bool, HashMap<String, String>, Vec<FieldDeclaration>);

impl FieldDeclaration {
    fn into_field(self) -> Result<Field> {
        let Self(name, type_name, nullable, metadata, children) = self;
        let children: Vec<_> = children.into_iter().map(Self::into_field).collect::<Result<_>>()?;
        let data_type = match (type_name.as_str(), children.as_slice()) {
            ("list", [item]) => DataType::List(Arc::new(item.clone())),
            ("struct", _) => DataType::Struct(children.into()),
            _ => parse_type(&type_name)?,
        };
        Ok(Field::new(name, data_type, nullable).with_metadata(metadata))
    }
}

/// Fails if a rule is invalid for its column's type.
#[pyfunction]
fn build_schema(columns: Vec<FieldDeclaration>) -> PyResult<Schema> {
    let field = |column: FieldDeclaration| {
        let field = column.into_field()?;
        Checker::new(&field).map(|_| field)
    };
    let fields = columns.into_iter().map(field).collect::<Result<Vec<_>>>().or_raise()?;
    Ok(Schema(Arc::new(arrow::datatypes::Schema::new(fields))))
}

/// For each column that compares with constants, its type name and whether it is categorical.
#[pyfunction]
fn column_kinds(schema: &Schema) -> HashMap<String, (&'static str, bool)> {
    use DataType::*;
    let kind = |field: &Arc<Field>| {
        let (values, is_categorical) = match field.data_type() {
            Dictionary(_, labels) => (labels.as_ref(), true),
            other => (other, false),
        };
        let kind = match values {
            Boolean => "bool",
            other if other.is_integer() => "int",
            Float16 => "float16",
            Float32 => "float32",
            Float64 => "float64",
            Decimal128(..) => "decimal",
            Utf8 | LargeUtf8 | Utf8View => "text",
            Binary | LargeBinary | BinaryView => "bytes",
            Date32 => "date",
            Timestamp(_, None) => "timestamp",
            Timestamp(_, Some(_)) => "instant",
            _ => return None,
        };
        Some((field.name().clone(), (kind, is_categorical)))
    };
    schema.0.fields().iter().filter_map(kind).collect()
}
