//! Infers storage that can represent every value of a column, from a profile of those values.

use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use arrow::datatypes::DataType;
use h5table_codec::Preset;
use h5table_store::{Attribute, Datatype, Padding};

use super::labels::LabelEncoder;
use crate::format::encode::{
    FillPolicy, encode_elements, find_fill_collision, get_fixed_width_bytes,
};
use crate::format::{Categories, Chunking, ElementStorage, Leaf, Storage, names};
use crate::{Result, error, schema};

/// Longer text is never stored at a fixed width, nor as a label.
const MAX_TEXT_WIDTH: usize = 1024;
/// Text with more distinct values is not stored as categories.
const MAX_TEXT_LABELS: usize = i16::MAX as usize;
/// The fill value of text columns that contain the empty string. Unicode reserves it for internal
/// use.
const NONCHARACTER: &str = "\u{FFFF}";
const FLOAT_FILL: f64 = 9.969_209_968_386_869e36;
const SAMPLE_ROWS: usize = 16_384;

/// The chunk length and filters for elements like `sample`.
pub(super) fn infer_chunking(
    preset: Preset,
    datatype: &Datatype,
    fill: Option<&[u8]>,
    sample: &[u8],
) -> Chunking {
    // A deflated chunk is decoded whole, so small ones make selective reads cheap.
    let (bytes, max_rows) = match preset {
        Preset::Portable => (64 << 10, 16_384),
        Preset::Packed => (256 << 10, 16_384),
    };
    let rows = 1 << (bytes / datatype.size().max(1)).clamp(64, max_rows).ilog2();
    Chunking {
        rows: Some(rows),
        filters: preset.choose_filters(datatype.element_type(), fill, sample),
    }
}

/// The HDF5 type of a number or a boolean.
pub(super) fn to_numeric_type(data_type: &DataType) -> Option<Datatype> {
    match data_type {
        DataType::Boolean => Some(Datatype::boolean()),
        _ if data_type.is_floating() => Some(Datatype::float(data_type.primitive_width()?)),
        _ if data_type.is_integer() => {
            Some(Datatype::int(data_type.primitive_width()?, data_type.is_signed_integer()))
        }
        _ => None,
    }
}

pub(super) fn make_text_type(bytes: usize) -> Datatype {
    Datatype::Text { bytes: bytes.max(1), padding: Padding::Null, utf8: true }
}

/// Whether every value can be a label. Fixed-width elements would truncate or pad the others too
/// much.
pub(super) fn can_be_labels(values: &ArrayRef) -> bool {
    let is_valid_label = |text: &str| text.len() <= MAX_TEXT_WIDTH && !text.ends_with('\0');
    values.as_string_opt::<i64>().is_none_or(|text| text.iter().flatten().all(is_valid_label))
}

/// For a numeric type: H5Col's recommended fill value, an alternative, and the minimum and maximum
/// that exclude the alternative.
fn list_numeric_fills(datatype: &Datatype) -> [Vec<u8>; 4] {
    match *datatype {
        Datatype::Float { bytes: 4, .. } => {
            [FLOAT_FILL as f32, f32::NEG_INFINITY, f32::MIN, f32::INFINITY]
                .map(|element| element.to_le_bytes().into())
        }
        Datatype::Float { .. } => [FLOAT_FILL, f64::NEG_INFINITY, f64::MIN, f64::INFINITY]
            .map(|element| element.to_le_bytes().into()),
        _ => {
            let bytes = datatype.size();
            let value_count = 1i128 << (8 * bytes);
            let fills = match datatype {
                Datatype::Int { signed: true, .. } => [
                    1 - value_count / 2,
                    value_count / 2 - 1,
                    -value_count / 2,
                    value_count / 2 - 2,
                ],
                _ => [value_count - 1, 0, 1, value_count - 1],
            };
            fills.map(|element| element.to_le_bytes()[..bytes].into())
        }
    }
}

/// Whether `bound`, the attribute `name` of `leaf`, exists only to exclude the alternative fill
/// value.
pub(super) fn is_inferred_bound(leaf: &Leaf, name: &str, bound: &Attribute) -> bool {
    if !matches!(
        leaf.datatype,
        Datatype::Int { bytes: 8, .. } | Datatype::Float { bytes: 4 | 8, .. }
    ) {
        return false;
    }
    let [_, alternative, min, max] = list_numeric_fills(&leaf.datatype);
    let expected = if name == names::VALID_MIN { min } else { max };
    leaf.fill == Some(alternative) && *bound == Attribute::scalar(leaf.datatype.clone(), expected)
}

/// H5Col's recommended fill value for opaque elements.
fn make_opaque_fill(bytes: usize) -> Vec<u8> {
    b"FILL".iter().copied().chain((1..).map(|byte: usize| byte as u8)).take(bytes).collect()
}

fn make_opaque_type(bytes: usize) -> Datatype {
    Datatype::Opaque { bytes, tag: String::new() }
}

/// Statistics of the observed values of one part of a column.
pub(super) struct ValueProfile {
    sample: ArrayRef,
    has_nulls: bool,
    /// Whether the values contain the default fill value, and the alternative.
    contains_fill: [bool; 2],
    string_count: usize,
    text_bytes: usize,
    max_text_len: usize,
    /// Whether no string exceeds `MAX_TEXT_WIDTH` or ends in NUL, the padding byte.
    fits_fixed_width: bool,
    /// The distinct values, while they could be categories.
    labels: Option<LabelEncoder>,
    items: Option<Box<ValueProfile>>,
    /// Each observed dictionary contains all previous labels, in order.
    is_ordered: bool,
    /// Text is stored as categories wherever it can be.
    prefers_categories: bool,
}

impl ValueProfile {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let label_type = match data_type {
            DataType::Dictionary(_, label) => Some(label.as_ref()),
            DataType::LargeUtf8 => Some(data_type),
            _ => None,
        };
        let items = match data_type {
            DataType::LargeList(item) => {
                Some(Box::new(Self { labels: None, ..Self::new(item.data_type())? }))
            }
            _ => None,
        };
        Ok(Self {
            sample: new_empty_array(data_type),
            has_nulls: false,
            contains_fill: [false; 2],
            string_count: 0,
            text_bytes: 0,
            max_text_len: 0,
            fits_fixed_width: true,
            labels: label_type
                .map(|data_type| LabelEncoder::new(&new_empty_array(data_type), true))
                .transpose()?,
            items,
            is_ordered: false,
            prefers_categories: false,
        })
    }

    pub fn with_categories(self, is_ordered: bool, prefers_categories: bool) -> Self {
        Self { is_ordered, prefers_categories, ..self }
    }

    pub fn observe(&mut self, array: &ArrayRef) -> Result<()> {
        if self.sample.len() < array.len().min(SAMPLE_ROWS) {
            self.sample = array.slice(0, array.len().min(SAMPLE_ROWS));
        }
        self.has_nulls |= array.logical_null_count() > 0;
        if let Some(items) = &mut self.items {
            return items.observe(&schema::flatten_lists(array.as_list())?.1);
        }
        let dictionary = array.as_any_dictionary_opt();
        let values = dictionary.map_or(array, |dictionary| dictionary.values());
        if let Some(text) = values.as_string_opt::<i64>() {
            self.fits_fixed_width &= can_be_labels(values);
            for string in text.iter().flatten() {
                self.string_count += 1;
                self.text_bytes += string.len();
                self.max_text_len = self.max_text_len.max(string.len());
                self.contains_fill[0] |= string.is_empty();
                self.contains_fill[1] |= string == NONCHARACTER;
            }
        } else if let Some((elements, width)) = get_fixed_width_bytes(array) {
            let datatype = to_numeric_type(array.data_type());
            let fills = datatype.as_ref().map_or_else(
                || vec![make_opaque_fill(width)],
                |number| list_numeric_fills(number).into(),
            );
            let datatype = datatype.unwrap_or_else(|| make_opaque_type(width));
            for (is_contained, fill) in self.contains_fill.iter_mut().zip(fills) {
                *is_contained |=
                    find_fill_collision(&datatype, &elements, &fill, array.nulls()).is_some();
            }
        }
        if let Some(labels) = self.labels.as_mut().filter(|_| self.fits_fixed_width) {
            if self.is_ordered && values.len() >= labels.len() {
                *labels = LabelEncoder::new(&values.slice(0, 0), true)?;
            }
            labels.encode(values)?;
        }
        self.labels.take_if(|labels| {
            !self.fits_fixed_width || dictionary.is_none() && labels.len() > MAX_TEXT_LABELS
        });
        Ok(())
    }

    /// Infers the storage of a column. With `reserve_width`, text is 25% wider than needed, so that
    /// rewrites are rare.
    pub fn infer_storage(
        &self,
        preset: Preset,
        ordered: Option<bool>,
        reserve_width: bool,
    ) -> Result<Storage> {
        let is_dictionary = matches!(self.sample.data_type(), DataType::Dictionary(..));
        if let Some(labels) = self.labels.as_ref().filter(|labels| {
            is_dictionary
                || self.prefers_categories
                || self.string_count >= 64 && labels.len() * 4 <= self.string_count
        }) {
            let mut labels = labels.to_array()?;
            if !is_dictionary {
                // With sorted labels, codes compare like the text, also for other readers.
                labels = arrow::compute::sort(&labels, None)?;
            }
            let bytes = [1, 2, 4]
                .into_iter()
                .find(|bytes| labels.len() < 1 << (8 * bytes - 1))
                .unwrap_or(8);
            let codes = LabelEncoder::new(&labels, false)?.encode(&self.sample)?;
            let storage = self.build_element_storage(
                preset,
                &codes,
                Datatype::int(bytes, true),
                Some(vec![0xFF; bytes]),
            )?;
            return Ok(Storage::Elements(ElementStorage {
                categories: Some(Categories { labels, ordered }),
                ..storage
            }));
        }
        if !is_dictionary && self.sample.data_type() != &DataType::LargeUtf8 {
            return self.infer_item_storage(preset, true);
        }
        let wastes_space = self.max_text_len > 64
            && 2 * self.max_text_len * self.string_count > 3 * self.text_bytes;
        if !self.fits_fixed_width || wastes_space || self.contains_fill == [true; 2] {
            return Ok(build_list_storage(preset, self.build_string_storage(preset, false)));
        }
        let fill = if self.contains_fill[0] { NONCHARACTER } else { "" };
        let width = (self.max_text_len + if reserve_width { self.max_text_len / 4 } else { 0 })
            .clamp(fill.len().max(1), MAX_TEXT_WIDTH);
        let mut fill = fill.as_bytes().to_vec();
        fill.resize(width, 0);
        Ok(Storage::Elements(self.build_element_storage(
            preset,
            &self.sample,
            make_text_type(width),
            Some(fill),
        )?))
    }

    /// Infers the storage of list items, and of top-level columns other than text and dictionaries.
    fn infer_item_storage(&self, preset: Preset, nullable: bool) -> Result<Storage> {
        let make_storage = |datatype, fill| {
            self.build_element_storage(preset, &self.sample, datatype, fill).map(Storage::Elements)
        };
        let make_byte_storage = || {
            let datatype = Datatype::int(1, false);
            let chunking =
                Chunking { rows: Some(64 << 10), ..infer_chunking(preset, &datatype, None, &[]) };
            Storage::Elements(ElementStorage::new(datatype, None, chunking))
        };
        match (self.sample.data_type(), &self.items) {
            (DataType::LargeList(item), Some(items)) => Ok(build_list_storage(
                preset,
                items.infer_item_storage(preset, item.is_nullable())?,
            )),
            (DataType::LargeUtf8, _) => Ok(self.build_string_storage(preset, true)),
            (DataType::UInt8, _) if !nullable => Ok(make_byte_storage()),
            (DataType::Boolean, _) if self.has_nulls => {
                let members = [("FALSE", 0), ("TRUE", 1), ("MISSING", 2)]
                    .map(|(name, code)| (name.to_owned(), code));
                make_storage(
                    Datatype::Enum { base: Datatype::int(1, true).into(), members: members.into() },
                    Some(vec![2]),
                )
            }
            (DataType::Boolean, _) => make_storage(Datatype::boolean(), None),
            (&DataType::FixedSizeBinary(width), _)
                if self.contains_fill[0] || width as usize > MAX_TEXT_WIDTH =>
            {
                Ok(build_list_storage(preset, make_byte_storage()))
            }
            (&DataType::FixedSizeBinary(width), _) => make_storage(
                make_opaque_type(width as usize),
                Some(make_opaque_fill(width as usize)),
            ),
            (data_type, _) => self.infer_numeric_storage(
                preset,
                to_numeric_type(data_type)
                    .ok_or_else(|| error!(Unsupported, "the type {data_type} cannot be stored"))?,
            ),
        }
    }

    /// If a value equals the fill value, widens the type or, if that is impossible, uses another
    /// fill value.
    fn infer_numeric_storage(&self, preset: Preset, datatype: Datatype) -> Result<Storage> {
        let make_storage =
            |datatype, fill| self.build_element_storage(preset, &self.sample, datatype, Some(fill));
        let [default_fill, alternative, min, max] = list_numeric_fills(&datatype);
        Ok(Storage::Elements(match (self.contains_fill, &datatype) {
            ([false, _], _) => make_storage(datatype, default_fill)?,
            (_, &Datatype::Int { bytes: bytes @ ..8, signed, .. }) => {
                let wider = Datatype::int(2 * bytes, signed);
                let [fill, ..] = list_numeric_fills(&wider);
                make_storage(wider, fill)?
            }
            ([_, false], _) => {
                let range = [(names::VALID_MIN, min), (names::VALID_MAX, max)];
                let attributes = range
                    .map(|(name, element)| {
                        (name.to_owned(), Attribute::scalar(datatype.clone(), element))
                    })
                    .into();
                ElementStorage { attributes, ..make_storage(datatype, alternative)? }
            }
            _ => make_storage(
                make_opaque_type(datatype.size() + 1),
                make_opaque_fill(datatype.size() + 1),
            )?,
        }))
    }

    fn build_element_storage(
        &self,
        preset: Preset,
        sample: &ArrayRef,
        datatype: Datatype,
        fill: Option<Vec<u8>>,
    ) -> Result<ElementStorage> {
        let sample = encode_elements(
            sample,
            &datatype,
            FillPolicy { element: fill.as_deref(), rejects_collisions: false },
        )?;
        let chunking = infer_chunking(preset, &datatype, fill.as_deref(), &sample);
        Ok(ElementStorage::new(datatype, fill, chunking))
    }

    fn build_string_storage(&self, preset: Preset, nullable: bool) -> Storage {
        let sample = self.sample.as_string_opt::<i64>().map_or(&[][..], |text| text.value_data());
        let chunking = infer_chunking(
            preset,
            &Datatype::int(1, false),
            None,
            &sample[..sample.len().min(64 << 10)],
        );
        Storage::Strings { nullable, chunking: Chunking { rows: Some(64 << 10), ..chunking } }
    }
}

/// The chunking of a list's offsets.
pub(super) fn infer_offset_chunking(preset: Preset) -> Chunking {
    let sample_offsets: Vec<u64> = (0..1024).map(|entry| entry * 13 + entry * entry % 7).collect();
    infer_chunking(preset, &Datatype::int(8, false), None, bytemuck::cast_slice(&sample_offsets))
}

fn build_list_storage(preset: Preset, values: Storage) -> Storage {
    Storage::List {
        nullable: true,
        chunking: infer_offset_chunking(preset),
        values: Box::new(values),
    }
}
