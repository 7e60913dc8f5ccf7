//! Evaluates one leaf of a predicate on stored data.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::buffer::{BooleanBuffer, Buffer};
use h5table_codec::packed::ValueRange;
use h5table_store::Datatype;

use super::projection::Computation;
use crate::Result;
use crate::expr::ValueSet;
use crate::format::key::get_base_type;
use crate::format::rows::{split_by_chunk, to_mask_words};
use crate::format::{ChunkCache, Column, Leaf, RowSet};

/// Above this many spans, decoding a packed chunk once is cheaper than one search per span.
const MAX_SPANS: usize = 6;

/// A set membership test or a null test. A null matches neither a set nor its negation.
#[derive(Clone)]
pub(super) struct Condition {
    /// `None` tests for missing values.
    pub set: Option<ValueSet>,
    pub negated: bool,
}

impl Condition {
    fn evaluate(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let validity = values.logical_nulls().map(|nulls| nulls.into_inner());
        let Some(set) = &self.set else {
            let validity = validity.unwrap_or_else(|| BooleanBuffer::new_set(values.len()));
            return Ok(if self.negated { validity } else { !&validity });
        };
        let in_set = set.matches(values)?;
        let matches = if self.negated { !&in_set } else { in_set };
        Ok(validity.map_or_else(|| matches.clone(), |validity| &matches & &validity))
    }

    /// The matching stored values of a packed `leaf`; if `negated`, the non-matching ones.
    fn compute_spans(&self, leaf: &Leaf) -> Option<Vec<ValueRange>> {
        let is_number = matches!(
            get_base_type(&leaf.datatype),
            Datatype::Int { .. } | Datatype::Float { bytes: 4 | 8, .. }
        );
        if !is_number || !leaf.is_packed() {
            return None;
        }
        let fill = leaf.fill_span();
        let spans: Vec<_> = match &self.set {
            None => return Some(fill.into_iter().collect()),
            Some(ValueSet::Integers(ranges)) => {
                ranges.iter().map(|&(low, high)| ValueRange::Int(low, high)).collect()
            }
            Some(ValueSet::Floats(ranges)) => {
                ranges.iter().map(|&(low, high)| ValueRange::Float(low, high)).collect()
            }
            Some(ValueSet::Bytes(_)) => return None,
        };
        let spans: Vec<_> = match self.negated {
            true => spans.into_iter().chain(fill).collect(),
            false => {
                spans.into_iter().flat_map(|span| exclude_fill(span, fill)).flatten().collect()
            }
        };
        (spans.len() <= MAX_SPANS).then_some(spans)
    }
}

/// The parts of `span` below and above the fill.
fn exclude_fill(span: ValueRange, fill: Option<ValueRange>) -> [Option<ValueRange>; 2] {
    match (span, fill) {
        (ValueRange::Int(low, high), Some(ValueRange::Int(fill, _)))
            if (low..=high).contains(&fill) =>
        {
            [
                (low < fill).then(|| ValueRange::Int(low, fill - 1)),
                (fill < high).then(|| ValueRange::Int(fill + 1, high)),
            ]
        }
        (ValueRange::Float(low, high), Some(ValueRange::Float(fill, _)))
            if (low..=high).contains(&fill) =>
        {
            [
                (low < fill).then(|| ValueRange::Float(low, fill.next_down())),
                (fill < high).then(|| ValueRange::Float(fill.next_up(), high)),
            ]
        }
        _ => [Some(span), None],
    }
}

pub(super) enum LeafEvaluator {
    /// A condition on stored elements. It needs no conversion, and for packed chunks no decoding.
    Elements {
        leaf: Leaf,
        condition: Condition,
        spans: Option<Vec<ValueRange>>,
        /// The projection also reads this column, so its chunks are cached.
        is_fetched: bool,
    },
    /// A condition on a column's values.
    Values {
        column: Column,
        condition: Condition,
    },
    General(Computation),
}

impl LeafEvaluator {
    pub fn for_elements(leaf: &Leaf, condition: Condition, is_fetched: bool) -> Self {
        Self::Elements {
            leaf: leaf.clone(),
            spans: condition.compute_spans(leaf),
            condition,
            is_fetched,
        }
    }

    /// The input datasets that have one element per row.
    pub fn leaves(&self) -> Vec<&Leaf> {
        match self {
            Self::Elements { leaf, .. } => vec![leaf],
            Self::Values { column, .. } => column.row_leaves().collect(),
            Self::General(computation) => {
                computation.inputs.iter().flat_map(Column::row_leaves).collect()
            }
        }
    }

    /// The columns that it decodes.
    pub fn list_columns(&self) -> &[Column] {
        match self {
            Self::Elements { .. } => &[],
            Self::Values { column, .. } => std::slice::from_ref(column),
            Self::General(computation) => &computation.inputs,
        }
    }

    /// Returns the mask of the `candidates` in `block` that match.
    pub fn run(
        &self,
        block: &Range<u64>,
        candidates: &BooleanBuffer,
        cache: &ChunkCache,
    ) -> Result<BooleanBuffer> {
        let rows = || RowSet::from_mask(block.start, candidates.clone());
        let matches = match self {
            Self::Elements { leaf, condition, spans, is_fetched } => {
                let mut bits = BooleanBufferBuilder::new(candidates.len());
                for (chunk, offsets) in split_by_chunk(block.clone(), leaf.chunk_len()) {
                    let requested = candidates.slice(bits.len(), offsets.len());
                    if requested.set_indices().next().is_none() {
                        bits.append_n(offsets.len(), false);
                        continue;
                    }
                    let span_matches = spans.as_ref().map(|spans| {
                        if *is_fetched {
                            leaf.cache_packed_chunk(chunk, cache)?;
                        }
                        match_packed_spans(leaf, spans, chunk, &requested, offsets.start, cache)
                    });
                    bits.append_buffer(&match span_matches.transpose()?.flatten() {
                        Some(span_matches) if condition.negated => !&span_matches,
                        Some(span_matches) => span_matches,
                        None => condition.evaluate(&leaf.read_and_cache(chunk, offsets, cache)?)?,
                    });
                }
                return Ok(&bits.finish() & candidates);
            }
            Self::Values { column, condition } => {
                condition.evaluate(&column.read_dictionary_encoded(&rows(), cache)?)?
            }
            Self::General(computation) => {
                let result = computation.evaluate(&rows(), cache)?;
                let result = crate::schema::cast(&result, &arrow::datatypes::DataType::Boolean)?;
                let result = result.as_boolean();
                result.nulls().map_or_else(
                    || result.values().clone(),
                    |nulls| result.values() & nulls.inner(),
                )
            }
        };
        Ok(scatter_bits(matches, candidates))
    }
}

/// Returns the mask of the `requested` elements, from offset `start`, that lie in `compute_spans`, or
/// `None` if the chunk is not packed.
fn match_packed_spans(
    leaf: &Leaf,
    spans: &[ValueRange],
    chunk: u64,
    requested: &BooleanBuffer,
    start: usize,
    cache: &ChunkCache,
) -> Result<Option<BooleanBuffer>> {
    let len = leaf.chunk_len() as usize;
    // After a selective predicate, most blocks of the chunk have no candidates.
    let is_sparse = requested.bit_chunks().iter().take(4).any(|word| word == 0);
    let candidate_words = is_sparse.then(|| to_mask_words(requested, start, len));
    leaf.with_packed(chunk, cache, |packed| {
        let mut span_matches = vec![0u64; len.div_ceil(64)];
        spans.iter().try_for_each(|&span| {
            packed.mark_matches(span, candidate_words.as_deref(), &mut span_matches)
        })?;
        Ok(BooleanBuffer::new(Buffer::from_vec(span_matches), start, requested.len()))
    })
}

/// Scatters `dense`, which has one bit per candidate, to the candidates' row offsets.
fn scatter_bits(dense: BooleanBuffer, candidates: &BooleanBuffer) -> BooleanBuffer {
    if dense.len() == candidates.len() {
        return dense;
    }
    let mut bits = BooleanBufferBuilder::new(candidates.len());
    bits.append_n(candidates.len(), false);
    candidates
        .set_indices()
        .zip(dense.iter())
        .for_each(|(row, is_match)| bits.set_bit(row, is_match));
    bits.finish()
}
