//! NumPy's and PyTables' element conventions: booleans as bit fields, and their time types.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, FixedSizeListArray, StructArray, new_empty_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, TimeUnit};
use h5table_store::{Container, Dataset, Datatype, Member};

use super::series::Series;
use crate::format::Leaf;
use crate::{Result, bail};

/// Opens a one-dimensional dataset. Its fill value does not mean null.
pub(super) fn open_dataset(container: &Arc<dyn Container>, path: &str) -> Result<Series> {
    let Leaf { dataset, datatype, .. } = Leaf::open(container, path)?;
    open_member(&dataset, 0, &datatype)
}

/// The elements at `offset` bytes in each row of a dataset.
pub(super) fn open_member(
    dataset: &Arc<Dataset>,
    offset: usize,
    datatype: &Datatype,
) -> Result<Series> {
    let open = |datatype| Series::from_leaf(Leaf::from_member(dataset.clone(), offset, datatype)?);
    if let Datatype::Opaque { bytes: 8, tag } = datatype
        && let Some((type_code @ ("M8" | "m8"), unit)) =
            tag.strip_prefix("NUMPY:<").and_then(|code| code.split_at_checked(2))
    {
        let ticks = open(Datatype::int(8, true))?;
        return match (type_code, unit) {
            ("M8", "[D]") => {
                let days = ticks.into_temporal(DataType::Int64)?;
                Ok(days.map(DataType::Date32, |days| {
                    Ok(cast(
                        &crate::compute::cast_exact(&days, &DataType::Int32)?,
                        &DataType::Date32,
                    )?)
                }))
            }
            ("M8", _) => ticks.into_temporal(DataType::Timestamp(parse_time_unit(unit)?, None)),
            _ => ticks.into_temporal(DataType::Duration(parse_time_unit(unit)?)),
        };
    }
    let stored = open(convert_bitfields(datatype))?;
    let empty = new_empty_array(stored.data_type());
    let data_type = convert_times(datatype, empty)?.data_type().clone();
    if data_type == *stored.data_type() {
        return Ok(stored);
    }
    let datatype = datatype.clone();
    Ok(stored.map(data_type, move |array| convert_times(&datatype, array)))
}

/// The unit in NumPy's brackets. Without them, pandas means nanoseconds.
pub(super) fn parse_time_unit(unit_suffix: &str) -> Result<TimeUnit> {
    Ok(match unit_suffix.trim_start_matches('[').split([',', ']']).next() {
        Some("s") => TimeUnit::Second,
        Some("ms") => TimeUnit::Millisecond,
        Some("us") => TimeUnit::Microsecond,
        Some("ns" | "") => TimeUnit::Nanosecond,
        _ => bail!(Unsupported, "NumPy times in the unit {unit_suffix} cannot be read"),
    })
}

fn convert_bitfields(datatype: &Datatype) -> Datatype {
    match datatype {
        Datatype::Bitfield { bytes: 1, .. } => Datatype::boolean(),
        Datatype::Array { shape, base } => {
            Datatype::Array { shape: shape.clone(), base: convert_bitfields(base).into() }
        }
        Datatype::Compound { bytes, members } => {
            let members = members.iter().map(|member| Member {
                datatype: convert_bitfields(&member.datatype),
                ..member.clone()
            });
            Datatype::Compound { bytes: *bytes, members: members.collect() }
        }
        other => other.clone(),
    }
}

/// Converts PyTables' 64-bit times (seconds in the high word, microseconds in the low) to float
/// seconds.
fn convert_times(datatype: &Datatype, array: ArrayRef) -> Result<ArrayRef> {
    let retype_field = |field: &Field, values: &ArrayRef| {
        Arc::new(field.clone().with_data_type(values.data_type().clone()))
    };
    Ok(match (datatype, array.data_type()) {
        (Datatype::Time { bytes: 8, .. }, DataType::Int64) => {
            let seconds = |time: i64| (time >> 32) as f64 + 1e-6 * f64::from(time as i32);
            Arc::new(array.as_primitive::<Int64Type>().unary::<_, Float64Type>(seconds))
        }
        (Datatype::Array { base, .. }, DataType::FixedSizeList(..)) => {
            let (item, size, values, nulls) = array.as_fixed_size_list().clone().into_parts();
            let has_more_axes = matches!(values.data_type(), DataType::FixedSizeList(..))
                && !matches!(**base, Datatype::Array { .. });
            let values = convert_times(if has_more_axes { datatype } else { base }, values)?;
            Arc::new(FixedSizeListArray::try_new(
                retype_field(&item, &values),
                size,
                values,
                nulls,
            )?)
        }
        (Datatype::Compound { members, .. }, DataType::Struct(_)) if !members.is_empty() => {
            let (fields, columns, nulls) = array.as_struct().clone().into_parts();
            let columns = members
                .iter()
                .zip(columns)
                .map(|(member, values)| convert_times(&member.datatype, values));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            let fields = fields
                .iter()
                .zip(&columns)
                .map(|(field, values)| retype_field(field, values))
                .collect();
            Arc::new(StructArray::try_new(fields, columns, nulls)?)
        }
        _ => array,
    })
}
