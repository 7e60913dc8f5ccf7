//! The attributes that describe a stored part of a column to other readers.

use arrow::datatypes::{DataType, TimeUnit};
use h5table_store::{Attribute, Datatype};

use super::names;
use crate::schema::{ColumnPart, is_narrow_decimal};

impl ColumnPart {
    /// Builds the attributes that describe the stored values to other readers.
    pub fn build_attributes(&self) -> Vec<(String, Attribute)> {
        let unit = |unit: &TimeUnit| match unit {
            TimeUnit::Second => "seconds",
            TimeUnit::Millisecond => "milliseconds",
            TimeUnit::Microsecond => "microseconds",
            TimeUnit::Nanosecond => "nanoseconds",
        };
        let mut attributes = Vec::new();
        let units = match self.source.data_type() {
            DataType::Timestamp(time_unit, None) => {
                Some(format!("{} since 1970-01-01 00:00:00", unit(time_unit)))
            }
            DataType::Timestamp(time_unit, Some(_)) => {
                Some(format!("{} since 1970-01-01 00:00:00 +00:00", unit(time_unit)))
            }
            DataType::Date32 => Some("days since 1970-01-01".to_owned()),
            DataType::Date64 => Some("milliseconds since 1970-01-01".to_owned()),
            DataType::Time32(time_unit)
            | DataType::Time64(time_unit)
            | DataType::Duration(time_unit) => Some(unit(time_unit).to_owned()),
            data_type @ (DataType::Decimal32(_, scale)
            | DataType::Decimal64(_, scale)
            | DataType::Decimal128(_, scale)
            | DataType::Decimal256(_, scale))
                if is_narrow_decimal(data_type) =>
            {
                let factor = 10f64.powi(-i32::from(*scale)).to_le_bytes().to_vec();
                attributes.push((
                    "scale_factor".to_owned(),
                    Attribute::scalar(Datatype::float(8), factor),
                ));
                None
            }
            _ => None,
        };
        let get_metadata = |key: &str| {
            self.source.metadata().get(&format!("{}{key}", names::METADATA_PREFIX)).cloned()
        };
        let text_attributes = [
            (names::UNITS, units.or_else(|| get_metadata(names::UNITS))),
            (names::UNITS_VOCABULARY, get_metadata(names::UNITS_VOCABULARY)),
            (names::DESCRIPTION, get_metadata(names::DESCRIPTION)),
        ];
        attributes.extend(
            text_attributes
                .into_iter()
                .filter_map(|(key, text)| Some((key.to_owned(), Attribute::text(&text?)))),
        );
        attributes
    }
}
