//! Maps Arrow types that Parquet lacks as pyarrow does, where the `parquet` crate differs.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use parquet::arrow::{ArrowSchemaConverter, parquet_to_arrow_schema};
use parquet::file::metadata::FileMetaData;

/// The schema that pyarrow returns for a file that the `parquet` crate reads as `read`.
pub(super) fn to_pyarrow_schema(read: &SchemaRef, file: &FileMetaData) -> SchemaRef {
    let written = read_writer_schema(read, file).map_or_else(|| read.clone(), Arc::new);
    let fields = read.fields().iter().zip(written.fields());
    let fields: Vec<_> =
        fields.map(|(read, written)| map_leaf_types(read, written, &restore_type)).collect();
    Arc::new(Schema::new_with_metadata(fields, read.metadata().clone()))
}

/// The schema with the timestamp types from the file's Arrow metadata. The `parquet` crate applies
/// that metadata to plain integers, but not to seconds stored as milliseconds.
fn read_writer_schema(read: &Schema, file: &FileMetaData) -> Option<Schema> {
    let erase_timestamp = |leaf_type: &DataType, _: &DataType| match leaf_type {
        DataType::Timestamp(..) => DataType::Int64,
        other => other.clone(),
    };
    let fields: Vec<_> =
        read.fields().iter().map(|field| map_leaf_types(field, field, &erase_timestamp)).collect();
    let stored = ArrowSchemaConverter::new().convert(&Schema::new(fields)).ok()?;
    parquet_to_arrow_schema(&stored, file.key_value_metadata()).ok()
}

fn restore_type(read: &DataType, written: &DataType) -> DataType {
    use DataType::*;
    match (read, written) {
        (Timestamp(unit, Some(_)), Timestamp(_, zone @ Some(_))) => Timestamp(*unit, zone.clone()),
        (Dictionary(_, value_type), _) if value_type.is_primitive() => value_type.as_ref().clone(),
        (Date64, _) => Date32,
        _ => read.clone(),
    }
}

/// Parquet has no times in seconds and no 64-bit dates; other readers would see bare integers.
pub(super) fn to_storable_type(data_type: &DataType, _: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Timestamp(TimeUnit::Second, zone) => Timestamp(TimeUnit::Millisecond, zone.clone()),
        Time32(TimeUnit::Second) => Time32(TimeUnit::Millisecond),
        Date64 => Date32,
        other => other.clone(),
    }
}

/// Replaces each leaf type of `field` with `map_type` of it and the corresponding type in
/// `reference`.
pub(super) fn map_leaf_types(
    field: &FieldRef,
    reference: &FieldRef,
    map_type: &dyn Fn(&DataType, &DataType) -> DataType,
) -> FieldRef {
    use DataType::*;
    let data_type = match (field.data_type(), reference.data_type()) {
        (List(item), List(reference)) => List(map_leaf_types(item, reference, map_type)),
        (LargeList(item), LargeList(reference)) => {
            LargeList(map_leaf_types(item, reference, map_type))
        }
        (FixedSizeList(item, size), FixedSizeList(reference, _)) => {
            FixedSizeList(map_leaf_types(item, reference, map_type), *size)
        }
        (Map(entries, sorted), Map(reference, _)) => {
            Map(map_leaf_types(entries, reference, map_type), *sorted)
        }
        (Struct(members), Struct(references)) if members.len() == references.len() => Struct(
            members
                .iter()
                .zip(references)
                .map(|(member, reference)| map_leaf_types(member, reference, map_type))
                .collect(),
        ),
        (leaf_type, reference) => map_type(leaf_type, reference),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
