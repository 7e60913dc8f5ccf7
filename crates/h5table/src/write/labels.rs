//! Encodes labels as category codes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt64Array};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use hashbrown::HashMap;

use crate::format::encode::get_fixed_width_bytes;
use crate::{Result, bail, schema};

/// The labels of a categorical column, in the order of their codes.
#[derive(Clone)]
pub(super) struct LabelEncoder {
    codes: CodeMap,
    /// The initial labels, followed by the new labels of each batch that added any.
    parts: Vec<ArrayRef>,
    len: usize,
    can_grow: bool,
    /// The most recent dictionary and its codes. Batches from one source usually share a
    /// dictionary.
    cached_dictionary: Option<(ArrayRef, ArrayRef)>,
}

/// The code of each label. Short labels use an integer key, which avoids a call to `memcmp`.
#[derive(Clone, Default)]
struct CodeMap {
    short: HashMap<u128, i64>,
    long: HashMap<Box<[u8]>, i64>,
}

impl CodeMap {
    /// Packs the bytes and the length of `label` into an integer, if it has at most 15 bytes.
    #[inline]
    fn pack_short_key(label: &[u8]) -> Option<u128> {
        let fold = |bytes: &[u8]| bytes.iter().fold(1, |key, &byte| key << 8 | u64::from(byte));
        match label.split_first_chunk() {
            None => Some(fold(label).into()),
            Some((&head, tail)) => (tail.len() < 8)
                .then(|| u128::from(fold(tail)) << 64 | u128::from(u64::from_le_bytes(head))),
        }
    }

    #[inline]
    fn get(&self, label: &[u8]) -> Option<i64> {
        Self::pack_short_key(label)
            .map_or_else(|| self.long.get(label), |key| self.short.get(&key))
            .copied()
    }

    /// Adds a label, unless it has a code already.
    fn insert(&mut self, label: &[u8], code: i64) {
        match Self::pack_short_key(label) {
            Some(key) => self.short.entry(key).or_insert(code),
            None => self.long.entry(label.into()).or_insert(code),
        };
    }
}

/// Calls `visit` with the row and the bytes of each value that is not null.
fn for_each_value(array: &ArrayRef, mut visit: impl FnMut(usize, &[u8])) -> Result<()> {
    let nulls = array.nulls();
    let valid = (0..array.len()).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row)));
    if let Some(text) = array.as_string_opt::<i64>() {
        valid.for_each(|row| visit(row, text.value(row).as_bytes()));
    } else if let Some(flags) = array.as_boolean_opt() {
        valid.for_each(|row| visit(row, &[flags.value(row).into()]));
    } else if let Some((bytes, width)) = get_fixed_width_bytes(array) {
        valid.for_each(|row| visit(row, &bytes[row * width..][..width]));
    } else {
        bail!(Unsupported, "values of type {} cannot be categories", array.data_type());
    }
    Ok(())
}

impl LabelEncoder {
    pub fn new(labels: &ArrayRef, can_grow: bool) -> Result<Self> {
        let labels = match labels.data_type() {
            DataType::Utf8 | DataType::Utf8View => schema::cast(labels, &DataType::LargeUtf8)?,
            _ => labels.clone(),
        };
        let mut codes = CodeMap::default();
        for_each_value(&labels, |code, label| codes.insert(label, code as i64))?;
        Ok(Self {
            codes,
            len: labels.len(),
            parts: vec![labels],
            can_grow,
            cached_dictionary: None,
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn has_duplicates(&self) -> bool {
        self.codes.short.len() + self.codes.long.len() < self.len
    }

    /// The labels added since construction, one array per batch.
    pub fn added_labels(&self) -> &[ArrayRef] {
        &self.parts[1..]
    }

    /// Retains only the first `batch_count` arrays of [`Self::added_labels`].
    pub fn truncate_added(&mut self, batch_count: usize) {
        self.parts.truncate(1 + batch_count);
        self.len = self.parts.iter().map(|part| part.len()).sum();
        self.codes.short.retain(|_, code| (*code as usize) < self.len);
        self.codes.long.retain(|_, code| (*code as usize) < self.len);
        self.cached_dictionary = None;
    }

    pub fn to_array(&self) -> Result<ArrayRef> {
        schema::concat_arrays(&self.parts)
    }

    /// The code of each value. All labels of a dictionary are retained, including unused ones.
    pub fn encode(&mut self, array: &ArrayRef) -> Result<ArrayRef> {
        let codes = match array.as_any_dictionary_opt() {
            Some(dictionary) => {
                let labels = dictionary.values();
                let codes = match self.cached_dictionary.take() {
                    Some((cached_dictionary, codes))
                        if cached_dictionary.to_data().ptr_eq(&labels.to_data()) =>
                    {
                        codes
                    }
                    _ => self.look_up(labels)?,
                };
                self.cached_dictionary = Some((labels.clone(), codes.clone()));
                schema::expand_codes(dictionary.keys(), &codes)?
            }
            None => self.look_up(array)?,
        };
        if codes.null_count() > array.logical_null_count() {
            let input_nulls = array.logical_nulls();
            let is_unknown = |&row: &usize| {
                codes.is_null(row) && input_nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
            };
            let row = (0..array.len()).find(is_unknown).unwrap_or_default();
            bail!(
                Schema,
                "row {row}: {:?} is not one of the column's categories",
                array_value_to_string(array, row)?
            );
        }
        Ok(codes)
    }

    /// The code of each value, or null for one that is unknown and cannot be added.
    pub fn look_up(&mut self, values: &ArrayRef) -> Result<ArrayRef> {
        let values = schema::cast(values, self.parts[0].data_type())?;
        let mut codes = vec![-1; values.len()];
        let mut new_rows = Vec::new();
        for_each_value(&values, |row, label| match self.codes.get(label) {
            Some(code) => codes[row] = code,
            None if self.can_grow => {
                codes[row] = (self.len + new_rows.len()) as i64;
                self.codes.insert(label, codes[row]);
                new_rows.push(row as u64);
            }
            None => {}
        })?;
        if !new_rows.is_empty() {
            self.len += new_rows.len();
            self.parts.push(arrow::compute::take(&values, &UInt64Array::from(new_rows), None)?);
        }
        let nulls = crate::format::kernels::compute_fill_validity(&codes, -1);
        Ok(Arc::new(Int64Array::new(codes.into(), nulls)))
    }
}
