//! Numbers the rows of a batch so that rows with equal keys share a number.

use std::hash::Hash;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, UInt32Array, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::take;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashMap;
use multiversion::multiversion;

use super::ranks::{compute_ranks, from_ranks, has_ranks};
use crate::Result;
use crate::types::{cast, decode_dictionary, view_values};

/// Each row's slot, and each slot's keys. A slot may be unused, and two may have the same keys.
pub(super) struct Codes {
    pub slots: Vec<u32>,
    /// For each key, its value in each slot.
    pub labels: Vec<ArrayRef>,
}

/// Up to this many slots are cheaper than hashing `rows` keys.
fn get_direct_slot_limit(rows: usize) -> usize {
    (rows + 256).min(1 << 20)
}

impl Codes {
    /// The number of slots.
    pub fn len(&self) -> usize {
        self.labels[0].len()
    }

    pub fn from_key(key: &ArrayRef) -> Result<Self> {
        if let Some(dictionary) = key.as_any_dictionary_opt() {
            let labels = dictionary.values();
            if labels.data_type().is_floating() {
                return Self::from_key(&decode_dictionary(key)?);
            }
            let codes = Self::from_key(&make_array(dictionary.keys().to_data()))?;
            return Ok(Self { labels: vec![take(labels, &codes.labels[0], None)?], ..codes });
        }
        if let Some(flags) = key.as_boolean_opt() {
            let codes = Self::from_key(&cast(flags, &arrow::datatypes::DataType::Int8)?)?;
            return Ok(Self { labels: vec![cast(&codes.labels[0], key.data_type())?], ..codes });
        }
        if !has_ranks(key.data_type()) {
            let converter = RowConverter::new(vec![SortField::new(key.data_type().clone())])?;
            let (slots, first_rows) = enumerate_distinct(
                converter.convert_columns(std::slice::from_ref(key))?.iter().map(|row| row.data()),
            );
            return Ok(Self { slots, labels: vec![take(key, &first_rows, None)?] });
        }
        if !key.data_type().is_floating()
            && let Some(codes) = encode_by_offset(key)?
        {
            return Ok(codes);
        }
        let ranks = compute_ranks(key)?;
        let (slots, first_rows) = match key.nulls() {
            Some(nulls) => enumerate_distinct(
                ranks.iter().zip(nulls).map(|(&rank, valid)| valid.then_some(rank)),
            ),
            None => enumerate_distinct(ranks.iter().copied()),
        };
        let nulls = key.nulls().map(|nulls| {
            first_rows.values().iter().map(|&row| nulls.is_valid(row as usize)).collect()
        });
        let distinct = first_rows.values().iter().map(|&row| ranks[row as usize]).collect();
        Ok(Self { slots, labels: vec![from_ranks(distinct, nulls, key.data_type())?] })
    }

    /// The codes of this key and `next` together.
    pub fn combine_with(&self, next: &Self) -> Result<Self> {
        let pairs = self.slots.iter().zip(&next.slots);
        let product = self.len().saturating_mul(next.len());
        let (slots, own_slots, next_slots): (_, Vec<u32>, Vec<u32>) = if product
            <= get_direct_slot_limit(self.slots.len())
        {
            let width = next.len() as u32;
            let (own_slots, next_slots) =
                (0..product as u32).map(|slot| (slot / width, slot % width)).unzip();
            (pairs.map(|(first, second)| first * width + second).collect(), own_slots, next_slots)
        } else {
            let (slots, first_rows) = enumerate_distinct(
                pairs.map(|(&first, &second)| u64::from(first) << 32 | u64::from(second)),
            );
            let at = |&row: &u32| (self.slots[row as usize], next.slots[row as usize]);
            let (own_slots, next_slots) = first_rows.values().iter().map(at).unzip();
            (slots, own_slots, next_slots)
        };
        let mut labels = self.take_labels(own_slots)?;
        labels.extend(next.take_labels(next_slots)?);
        Ok(Self { slots, labels })
    }

    pub fn take_labels(&self, slots: Vec<u32>) -> Result<Vec<ArrayRef>> {
        let slots = UInt32Array::from(slots);
        self.labels.iter().map(|labels| Ok(take(labels, &slots, None)?)).collect()
    }

    /// Gives each of a few keys several slots, so that adding a row does not depend on the previous addition.
    pub fn spread_over_lanes(mut self) -> Result<Self> {
        const LANES: u32 = 4;
        if self.len() <= 32 && self.slots.len() >= 4096 {
            for (row, slot) in self.slots.iter_mut().enumerate() {
                *slot = *slot * LANES + row as u32 % LANES;
            }
            self.labels = self
                .take_labels((0..self.len() as u32 * LANES).map(|slot| slot / LANES).collect())?;
        }
        Ok(self)
    }
}

/// Numbers the distinct keys as they appear. Also gives the first row of each.
fn enumerate_distinct<K: Hash + Eq>(keys: impl Iterator<Item = K>) -> (Vec<u32>, UInt32Array) {
    let mut known = HashMap::with_capacity(keys.size_hint().0.min(4096));
    let mut first_rows = Vec::new();
    let slots = keys.enumerate().map(|(row, key)| {
        *known.entry(key).or_insert_with(|| {
            first_rows.push(row as u32);
            first_rows.len() as u32 - 1
        })
    });
    (slots.collect(), first_rows.into())
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn find_min_max<T: Copy + Ord>(values: &[T], start: T) -> (T, T) {
    let (mut least, mut greatest) = (start, start);
    for &value in values {
        least = least.min(value);
        greatest = greatest.max(value);
    }
    (least, greatest)
}

#[multiversion(targets("x86_64+avx2"))]
fn subtract_minimum<T: Copy + Into<i64>>(values: &[T], least: i64) -> Vec<u32> {
    let mut slots = vec![0; values.len()];
    for (slot, &value) in slots.iter_mut().zip(values) {
        *slot = (value.into() as u32).wrapping_sub(least as u32);
    }
    slots
}

/// Integers that lie close together are their own slots, less the least of them. Null comes last.
fn encode_by_offset(key: &ArrayRef) -> Result<Option<Codes>> {
    let null_rows: Vec<usize> =
        key.nulls().map_or(Vec::new(), |nulls| (!nulls.inner()).set_indices().collect());
    let Some(valid_row) = (0..key.len()).find(|&row| key.is_valid(row)) else { return Ok(None) };
    macro_rules! slots_and_labels {
        ($native:ty) => {{
            let mut values = view_values::<$native>(key);
            if !null_rows.is_empty() {
                let mut patched = values.to_vec();
                null_rows.iter().for_each(|&row| patched[row] = values[valid_row]);
                values = patched.into();
            }
            let (least, greatest) = find_min_max(&values, values[0]);
            if greatest.abs_diff(least) as u64 >= get_direct_slot_limit(key.len()) as u64 {
                return Ok(None);
            }
            let labels: Vec<$native> = (least..=greatest).chain([least]).collect();
            (subtract_minimum(&values, least.into()), labels.len(), Buffer::from_vec(labels))
        }};
    }
    let (mut slots, count, labels) = match key.data_type().primitive_width() {
        Some(1) => slots_and_labels!(i8),
        Some(2) => slots_and_labels!(i16),
        Some(4) => slots_and_labels!(i32),
        _ => slots_and_labels!(i64),
    };
    null_rows.iter().for_each(|&row| slots[row] = count as u32 - 1);
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(count, |slot| slot + 1 < count));
    let labels = ArrayData::builder(key.data_type().clone())
        .len(count)
        .add_buffer(labels)
        .nulls(Some(nulls));
    Ok(Some(Codes { slots, labels: vec![make_array(labels.build()?)] }))
}
