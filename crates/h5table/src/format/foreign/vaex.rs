//! The tables of vaex: a group for each column, with text as bytes and offsets.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, UInt8Type};
use h5table_store::{Container, ObjectKind, join};

use super::series::{Series, take_checked};
use super::{ForeignTable, elements};
use crate::format::decode::validate_utf8;
use crate::format::node::read_text_attribute;
use crate::format::{ChunkCache, Leaf, RowSet};
use crate::{Result, bail};

const ORDER: &str = "column_order";

pub(super) fn is_table(container: &dyn Container, group: &str) -> Result<bool> {
    let columns = join(group, "columns");
    Ok(container.kind(&columns)? == Some(ObjectKind::Group)
        && read_text_attribute(container, &columns, ORDER)?.is_some())
}

pub(super) fn open(container: &Arc<dyn Container>, table: &str) -> Result<ForeignTable> {
    let group = join(table, "columns");
    let mut columns = Vec::new();
    for name in
        read_text_attribute(container.as_ref(), &group, ORDER)?.unwrap_or_default().split(',')
    {
        let path = join(&group, name);
        let alias = read_text_attribute(container.as_ref(), &path, "alias")?;
        columns.push((alias.unwrap_or_else(|| name.to_owned()), open_column(container, &path)));
    }
    let nrows = columns.iter().find_map(|(_, series)| series.as_ref().ok()).map_or(0, Series::len);
    ForeignTable::new("vaex", nrows, Vec::new(), columns)
}

fn open_column(container: &Arc<dyn Container>, group: &str) -> Result<Series> {
    let parts: Vec<_> = container.children(group)?.into_iter().map(|(name, _)| name).collect();
    if let Some(part) = parts
        .iter()
        .find(|part| !["data", "indices", "mask", "null_bitmap"].contains(&part.as_str()))
    {
        bail!(Unsupported, "vaex columns with {part:?} cannot be read");
    }
    let has_part = |part: &str| parts.iter().any(|name| name == part);
    let part = |name| {
        Leaf::open(container, &join(group, name)).map(|mut leaf| {
            leaf.fill = None;
            leaf
        })
    };
    let data = join(group, "data");
    let dtype = read_text_attribute(container.as_ref(), &data, "dtype")?.unwrap_or_default();
    let mut series = if has_part("indices") {
        open_strings(part("data")?, part("indices")?)?
    } else if let Some(unit) = dtype.strip_prefix("datetime64") {
        elements::open_dataset(container, &data)?
            .into_temporal(DataType::Timestamp(elements::parse_time_unit(unit)?, None))?
    } else if let Some(unit) = dtype.strip_prefix("timedelta64") {
        elements::open_dataset(container, &data)?
            .into_temporal(DataType::Duration(elements::parse_time_unit(unit)?))?
    } else if dtype.is_empty() {
        elements::open_dataset(container, &data)?
    } else {
        bail!(Unsupported, "vaex columns of type {dtype:?} cannot be read");
    };
    if has_part("mask") {
        series = series.with_null_mask(Series::from_leaf(part("mask")?)?)?;
    }
    if has_part("null_bitmap") {
        let missing = open_null_bitmap(part("null_bitmap")?, series.len())?;
        series = series.with_null_mask(missing)?;
    }
    Ok(series)
}

fn open_strings(bytes: Leaf, offsets: Leaf) -> Result<Series> {
    if bytes.datatype.size() != 1 || offsets.extent() == 0 || !offsets.data_type()?.is_integer() {
        bail!(Conformance, "the text column is not stored as bytes and offsets");
    }
    Ok(Series::from_reader(DataType::LargeUtf8, offsets.extent() - 1, move |rows| {
        let cache = ChunkCache::default();
        let read = |shift: u64| -> Result<ArrayRef> {
            let rows =
                RowSet::from_ranges(rows.ranges().map(|run| run.start + shift..run.end + shift));
            Ok(cast(&offsets.read_stored(&rows, &cache)?, &DataType::Int64)?)
        };
        let (starts, ends) = (read(0)?, read(1)?);
        let (starts, ends) = (
            starts.as_primitive::<Int64Type>().values(),
            ends.as_primitive::<Int64Type>().values(),
        );
        let spans = || starts.iter().zip(ends).map(|(&start, &end)| start as u64..end as u64);
        if !spans().flat_map(|span| [span.start, span.end]).chain([bytes.extent()]).is_sorted() {
            bail!(Conformance, "the offsets decrease, or exceed the stored text");
        }
        let lengths =
            OffsetBuffer::from_lengths(spans().map(|span| (span.end - span.start) as usize));
        validate_utf8(LargeBinaryArray::try_new(
            lengths,
            bytes.read_elements(&RowSet::from_ranges(spans()), &cache)?,
            None,
        )?)
    }))
}

/// True for the rows whose bit is not set.
fn open_null_bitmap(bitmap: Leaf, len: u64) -> Result<Series> {
    if bitmap.data_type()? != DataType::UInt8 || bitmap.extent() < len.div_ceil(8) {
        bail!(Conformance, "null_bitmap must be uint8 and cover {len} rows");
    }
    Ok(Series::from_reader(DataType::Boolean, len, move |rows| {
        let rows = rows.positions();
        let (first, end) =
            (rows.first().map_or(0, |row| row / 8), rows.last().map_or(0, |row| row / 8 + 1));
        let bytes = bitmap.read_stored(&(first..end).into(), &ChunkCache::default())?;
        let bytes = take_checked(
            &bytes,
            &UInt64Array::from_iter_values(rows.iter().map(|row| row / 8 - first)),
        )?;
        let bits = bytes.as_primitive::<UInt8Type>().values().iter().zip(&rows);
        Ok(Arc::new(
            bits.map(|(byte, row)| Some(byte >> (row % 8) & 1 == 0)).collect::<BooleanArray>(),
        ) as Arc<dyn Array>)
    }))
}
