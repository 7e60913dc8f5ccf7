//! Turns one column of a block into an Arrow array.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, NullArray, NullBufferBuilder, PrimitiveArray, StringArray, make_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal256Type, Float64Type, Int32Type, Int64Type,
    UInt64Type,
};

use super::column_format::{self, ColumnFormat};
use super::number::{self, NumberStyle};
use super::rows::ColumnFields;
use super::temporal;
use crate::{CsvOptions, formula};
use h5table_compute::types::cast_exact;

/// Converts the fields of one column in one pass.
pub(super) struct ColumnConverter<'a> {
    pub format: ColumnFormat,
    pub declared: Option<&'a DataType>,
    pub options: &'a CsvOptions,
    /// A bitmask of the standard null markers that also apply to text columns.
    pub markers_in_text: u8,
    /// Whether quoting distinguishes `""` and `"NA"` from null.
    pub quotes_are_significant: bool,
}

/// A column's array, and a bitmask of the standard null markers in its fields.
pub(super) type ConvertedColumn = (ArrayRef, u8);

/// Set in the marker bitmask if a formula escape was removed from a field.
pub(super) const UNESCAPED_BIT: u8 = 1 << 7;

impl ColumnConverter<'_> {
    /// Converts `fields`, or returns the index of the first row that does not parse.
    pub fn convert(&self, fields: ColumnFields) -> Result<ConvertedColumn, usize> {
        let (array, null_markers) = self.parse(fields)?;
        let Some(declared) = self.declared else { return Ok((array, null_markers)) };
        let cast = |array: &ArrayRef| match (array.data_type(), declared) {
            // A time without an offset is a time in the column's zone.
            (DataType::Timestamp(_, None), DataType::Timestamp(_, Some(_))) => {
                let strict = CastOptions { safe: false, ..CastOptions::default() };
                cast_with_options(array, declared, &strict).ok()
            }
            _ => cast_exact(array, declared).ok(),
        };
        match cast(&array) {
            Some(array) => Ok((array, null_markers)),
            None => {
                Err((0..array.len()).find(|&row| cast(&array.slice(row, 1)).is_none()).unwrap_or(0))
            }
        }
    }

    fn parse(&self, fields: ColumnFields) -> Result<ConvertedColumn, usize> {
        let declared = self.declared.is_some();
        let parsed_type = self.format.data_type();
        match self.format {
            ColumnFormat::Int(style) | ColumnFormat::Float(style) => {
                self.parse_numbers(fields, style)
            }
            ColumnFormat::Text => self.parse_strings(fields),
            ColumnFormat::Empty => {
                let is_empty = |field: &[u8]| {
                    let is_explicit_null = self.options.null_values.is_some()
                        && column_format::is_missing(field, self.options);
                    field.is_empty()
                        || is_explicit_null
                        || column_format::find_marker_bit(field) != 0
                };
                self.parse_values(fields, |_| None::<bool>)?;
                match (0..fields.len()).find(|&row| !declared && !is_empty(fields.trimmed(row))) {
                    Some(row) => Err(row),
                    None => Ok((Arc::new(NullArray::new(fields.len())), 0)),
                }
            }
            ColumnFormat::Bool => {
                let (values, nulls, null_markers) = self
                    .parse_values(fields, |field| column_format::parse_boolean(field, declared))?;
                Ok((Arc::new(BooleanArray::new(values.into(), nulls)), null_markers))
            }
            ColumnFormat::Date(order) => {
                self.parse_primitive::<Date32Type>(fields, parsed_type, |field| {
                    temporal::parse_date(field, order)
                })
            }
            ColumnFormat::Timestamp { order, zoned, unit } => {
                let parse =
                    |field: &[u8]| column_format::parse_timestamp(field, order, zoned, unit);
                self.parse_primitive::<Int64Type>(fields, parsed_type, parse)
            }
            ColumnFormat::Time(unit) if matches!(parsed_type, DataType::Time32(_)) => {
                let parse = |field: &[u8]| column_format::parse_time(field, unit)?.try_into().ok();
                self.parse_primitive::<Int32Type>(fields, parsed_type, parse)
            }
            ColumnFormat::Time(unit) => {
                self.parse_primitive::<Int64Type>(fields, parsed_type, |field| {
                    column_format::parse_time(field, unit)
                })
            }
        }
    }

    fn parse_numbers(
        &self,
        fields: ColumnFields,
        style: NumberStyle,
    ) -> Result<ConvertedColumn, usize> {
        let declared = self.declared.is_some();
        match self.declared.cloned().unwrap_or(self.format.data_type()) {
            DataType::UInt64 => {
                self.parse_primitive::<UInt64Type>(fields, DataType::UInt64, |field| {
                    let plain = number::to_plain(field, style)?;
                    lexical_core::parse(number::trim_trailing_zeros(&plain)).ok()
                })
            }
            DataType::Decimal32(digits, scale)
            | DataType::Decimal64(digits, scale)
            | DataType::Decimal128(digits, scale)
            | DataType::Decimal256(digits, scale) => self.parse_primitive::<Decimal256Type>(
                fields,
                DataType::Decimal256(digits, scale),
                |field| {
                    let plain = number::to_plain(field, style)?;
                    let plain = str::from_utf8(number::trim_trailing_zeros(&plain)).ok()?;
                    let decimals = plain.split_once('.').map_or(0, |(_, fraction)| fraction.len());
                    let exact = decimals as i64 <= scale.into() && !plain.contains(['e', 'E']);
                    parse_decimal::<Decimal256Type>(plain, digits, scale).ok().filter(|_| exact)
                },
            ),
            integer if integer.is_integer() => {
                let parse = |field: &[u8]| number::parse_integer(field, style, declared);
                self.parse_primitive::<Int64Type>(fields, DataType::Int64, parse)
            }
            _ => {
                let parse = |field: &[u8]| number::parse_float(field, style, declared);
                self.parse_primitive::<Float64Type>(fields, DataType::Float64, parse)
            }
        }
    }

    /// An array of `data_type`, which has the layout of `T`.
    fn parse_primitive<T: ArrowPrimitiveType>(
        &self,
        fields: ColumnFields,
        data_type: DataType,
        parse: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> Result<ConvertedColumn, usize> {
        let (values, nulls, null_markers) = self.parse_values(fields, parse)?;
        let data = arrow::array::ArrayData::from(PrimitiveArray::<T>::new(values.into(), nulls));
        let data = data.into_builder().data_type(data_type).build().map_err(|_| 0usize)?;
        Ok((make_array(data), null_markers))
    }

    fn parse_values<T: Default>(
        &self,
        fields: ColumnFields,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<(Vec<T>, Option<NullBuffer>, u8), usize> {
        let mut values = Vec::with_capacity(fields.len());
        let (mut nulls, mut null_markers) = (NullBufferBuilder::new(fields.len()), 0);
        // The user's markers may be numbers, such as -999.
        let markers_first = self.options.null_values.is_some();
        for row in 0..fields.len() {
            let field = fields.trimmed(row);
            let value = if markers_first && column_format::is_missing(field, self.options) {
                None
            } else {
                parse(field)
            };
            if value.is_none() {
                if !column_format::is_missing(field, self.options) {
                    return Err(row);
                }
                null_markers |= column_format::find_marker_bit(field);
                nulls.append_n_non_nulls(row - nulls.len());
                nulls.append_null();
            }
            values.push(value.unwrap_or_default());
        }
        nulls.append_n_non_nulls(fields.len() - nulls.len());
        Ok((values, nulls.finish(), null_markers))
    }

    fn parse_strings(&self, fields: ColumnFields) -> Result<ConvertedColumn, usize> {
        let (mut bytes, mut offsets) = (Vec::new(), Vec::with_capacity(fields.len() + 1));
        let (mut nulls, mut null_markers) = (NullBufferBuilder::new(fields.len()), 0);
        offsets.push(0);
        for row in 0..fields.len() {
            let (field, quoted) = fields.raw(row);
            let field = if quoted || self.options.keep_spaces { field } else { field.trim_ascii() };
            let missing = if quoted && self.quotes_are_significant {
                false
            } else if self.options.null_values.is_some() {
                column_format::is_missing(field, self.options)
            } else {
                let marker = column_format::find_marker_bit(field);
                null_markers |= marker;
                field.is_empty() || marker & self.markers_in_text != 0
            };
            let unescaped = formula::unescape(field).filter(|_| quoted && !self.options.verbatim);
            null_markers |= unescaped.map_or(0, |_| UNESCAPED_BIT);
            if !missing {
                bytes.extend_from_slice(unescaped.unwrap_or(field));
            }
            nulls.append(!missing);
            offsets.push(bytes.len() as i32);
        }
        let array =
            StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls.finish());
        Ok((Arc::new(array.map_err(|_| 0usize)?), null_markers))
    }
}
