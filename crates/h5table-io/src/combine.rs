//! Unifies the schemas of several sources, and casts their batches to the result.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::ReadOptions;
use super::import::OpenSource;
use crate::{Message, Result, bail, error};
use h5table_compute::types::cast_exact;

/// Returns the columns of all sources in order of appearance, and a warning for each column that a
/// source lacks.
pub(super) fn unify_schemas(
    readers: &[OpenSource],
    options: &ReadOptions,
) -> Result<(SchemaRef, Vec<Message>)> {
    let first = readers[0].reader.schema();
    let mut fields: Vec<Field> = first.fields().iter().map(|field| (**field).clone()).collect();
    let mut column_indices: HashMap<String, usize> =
        fields.iter().enumerate().map(|(index, field)| (field.name().clone(), index)).collect();
    let all_inferred = readers.iter().all(|source| source.reader.infers_types());
    for source in &readers[1..] {
        let schema = source.reader.schema();
        if !schema.fields().iter().any(|field| column_indices.contains_key(field.name())) {
            let error =
                error!(Schema, "the source has no column in common with {}", readers[0].name);
            return Err(error.in_file(&source.name));
        }
        for field in schema.fields() {
            let index = *column_indices.entry(field.name().clone()).or_insert(fields.len());
            let Some(unified) = fields.get_mut(index) else {
                fields.push((**field).clone());
                continue;
            };
            let (name, previous_type, current_type) =
                (field.name(), unified.data_type(), field.data_type());
            let widened = options
                .explicit_type(name)
                .cloned()
                .or_else(|| find_supertype(previous_type, current_type));
            let Some(widened) = widened.or(all_inferred.then_some(DataType::Utf8)) else {
                let error = error!(
                    Schema,
                    "column {name:?} is {current_type} here, but {previous_type} in earlier sources"
                );
                return Err(error.in_file(&source.name));
            };
            unified.set_data_type(widened);
            unified.set_nullable(unified.is_nullable() || field.is_nullable());
        }
    }
    let mut warnings = Vec::new();
    for source in readers.iter().filter(|_| readers.len() > 1) {
        let schema = source.reader.schema();
        for field in fields.iter_mut().filter(|field| schema.fields.find(field.name()).is_none()) {
            field.set_nullable(true);
            warnings.push(Message::new(format_args!(
                "{}: no column {:?}, so it is null there",
                source.name,
                field.name()
            )));
        }
    }
    for (name, data_type) in &options.types {
        match column_indices.get(name) {
            Some(&index) => fields[index].set_data_type(data_type.clone()),
            None => bail!(NotFound, "a type is given for {name:?}, but no column has that name"),
        }
    }
    // An all-null column of a text file becomes a string column, which accepts any later append.
    for field in fields.iter_mut().filter(|field| all_inferred && field.data_type().is_null()) {
        field.set_data_type(DataType::Utf8);
    }
    let mut metadata = first.metadata().clone();
    if readers.len() > 1 {
        // It describes the first file's row labels, which may be a range of that file's length.
        metadata.remove("pandas");
    }
    Ok((Arc::new(Schema::new_with_metadata(fields, metadata)), warnings))
}

/// A common supertype of `a` and `b`. The cast to it is still checked.
fn find_supertype(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(_, a), Dictionary(_, b)) => {
            Dictionary(Int32.into(), find_supertype(a, b)?.into())
        }
        (Dictionary(_, value_type), other) | (other, Dictionary(_, value_type)) => {
            find_supertype(value_type, other)?
        }
        _ if a.is_integer() && b.is_integer() => {
            if a.is_signed_integer() != b.is_signed_integer() {
                Int64
            } else {
                std::cmp::max_by_key(a, b, |integer| integer.primitive_width()).clone()
            }
        }
        _ if [a, b].iter().all(|t| t.is_integer() || t.is_floating()) => Float64,
        _ if a.is_string() && b.is_string() => LargeUtf8,
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => LargeBinary,
        (Decimal128(_, a), Decimal128(_, b)) => Decimal128(38, *a.max(b)),
        (Timestamp(a, zone), Timestamp(b, other)) if zone.is_some() == other.is_some() => {
            Timestamp(*a.max(b), zone.clone())
        }
        (Date32, timestamp @ Timestamp(_, None)) | (timestamp @ Timestamp(_, None), Date32) => {
            timestamp.clone()
        }
        (Duration(a), Duration(b)) => Duration(*a.max(b)),
        (List(a), List(b)) => List(unify_fields(a, b)?.into()),
        (LargeList(a) | List(a), LargeList(b) | List(b)) => LargeList(unify_fields(a, b)?.into()),
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let members = a.iter().map(|member| unify_fields(member, b.find(member.name())?.1));
            Struct(members.collect::<Option<Vec<_>>>()?.into())
        }
        _ => return None,
    })
}

fn unify_fields(a: &Field, b: &Field) -> Option<Field> {
    let widened = a.clone().with_data_type(find_supertype(a.data_type(), b.data_type())?);
    Some(widened.with_nullable(a.is_nullable() || b.is_nullable()))
}

/// Selects and casts the columns of `batch` to match `schema`.
pub(super) fn conform_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let conform_column = |(index, field): (usize, &Arc<Field>)| -> Result<ArrayRef> {
        let is_same_index =
            batch.schema_ref().fields.get(index).is_some_and(|f| f.name() == field.name());
        let matching_column = if is_same_index {
            Some(batch.column(index))
        } else {
            batch.column_by_name(field.name())
        };
        match matching_column {
            Some(array) if array.data_type() == field.data_type() => Ok(array.clone()),
            Some(array) if !array.data_type().is_null() => cast_exact(array, field.data_type())
                .map_err(|error| error.in_object(format_args!("column {:?}", field.name()))),
            _ => Ok(new_null_array(field.data_type(), batch.num_rows())),
        }
    };
    let columns = schema.fields().iter().enumerate().map(conform_column).collect::<Result<_>>()?;
    build_batch(schema, columns, batch.num_rows())
}

/// Builds a batch with an explicit `row_count`, which a batch without columns needs.
pub(super) fn build_batch(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    row_count: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
