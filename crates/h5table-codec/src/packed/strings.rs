//! Non-numeric elements, mainly fixed-length strings.
//!
//! Elements are stripped of trailing zero bytes and concatenated. If values repeat, they are
//! dictionary-encoded.

use std::borrow::Cow;
use std::ops::Range;

use super::mask;
use super::node::{BATCH_LEN, Node};
use super::numeric::NumericType;
use super::wire::{FieldReader, damaged};
use crate::Result;

pub struct StringArray<'a> {
    element_bytes: usize,
    /// The offset of each entry in `data`, followed by the end offset.
    offsets: Vec<usize>,
    data: Cow<'a, [u8]>,
    /// Dictionary codes. If `None`, entry `i` is element `i`.
    codes: Option<Node<'a>>,
}

impl<'a> StringArray<'a> {
    pub fn parse(reader: &mut FieldReader<'a>, len: usize, element_bytes: usize) -> Result<Self> {
        let entry_count = reader.read_count(len)?;
        if entry_count == 0 && len > 0 {
            return Err(damaged("a dictionary is empty"));
        }
        let lengths = Node::parse(reader, entry_count, NumericType::U32)?;
        let mut keys = vec![0; entry_count + 1];
        lengths.read(0, &mut keys[1..]);
        if keys.iter().any(|&length| length as u64 > element_bytes as u64) {
            return Err(damaged(format!(
                "a string exceeds the element size of {element_bytes} bytes"
            )));
        }
        let mut end = 0;
        let advance = |length: i64| {
            end += length as usize;
            end
        };
        let offsets = keys.into_iter().map(advance).collect();
        let data = reader.read_blob(end)?;
        let codes =
            (entry_count < len).then(|| Node::parse(reader, len, NumericType::U32)).transpose()?;
        Ok(Self { element_bytes, offsets, data, codes })
    }

    /// Copies the entries with the given indices to consecutive elements.
    fn copy_entries<'c>(
        &self,
        entries: impl Iterator<Item = usize>,
        elements: impl Iterator<Item = &'c mut [u8]>,
    ) {
        for (entry, element) in entries.zip(elements) {
            let entry = entry.min(self.offsets.len() - 2);
            let text = &self.data[self.offsets[entry]..self.offsets[entry + 1]];
            element[..text.len()].copy_from_slice(text);
        }
    }

    pub fn decode(&self, range: Range<usize>, out: &mut [u8]) {
        out.fill(0);
        let mut elements = out.chunks_exact_mut(self.element_bytes);
        let Some(codes) = &self.codes else {
            return self.copy_entries(range, elements);
        };
        let mut batch = [0; BATCH_LEN];
        for start in range.clone().step_by(BATCH_LEN) {
            let batch = &mut batch[..BATCH_LEN.min(range.end - start)];
            codes.read(start, batch);
            self.copy_entries(batch.iter().map(|&code| code as usize), &mut elements);
        }
    }

    pub fn select(&self, len: usize, mask: &[u64], out: &mut [u8]) {
        out.fill(0);
        let mut elements = out.chunks_exact_mut(self.element_bytes);
        match &self.codes {
            None => self.copy_entries(mask::iter_ones(mask), elements),
            Some(codes) => codes.select(len, mask, &mut |codes| {
                self.copy_entries(codes.iter().map(|&code| code as usize), &mut elements);
            }),
        }
    }
}
