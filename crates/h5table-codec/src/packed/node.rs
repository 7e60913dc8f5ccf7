//! The tree of encodings: parsing it, and reading keys from it.
//!
//! Parsing determines every node's length, so reads stay in bounds for any input. Arithmetic wraps:
//! a crafted chunk yields arbitrary keys, not a panic.

use std::borrow::Cow;
use std::sync::OnceLock;

use multiversion::multiversion;

use super::blocks::Blocks;
use super::decimal::{self, Decimal};
use super::numeric::{self, NumericType};
use super::positions::PositionSet;
use super::wire::{FieldReader, damaged, tag};
use super::{BLOCK_LEN, bits, mask};
use crate::Result;

/// The number of keys decoded per batch, small enough for the L1 cache.
pub const BATCH_LEN: usize = 4 * BLOCK_LEN;

type Child<'a> = Box<Node<'a>>;

/// A sequence of keys.
pub enum Node<'a> {
    Constant(i64),
    Blocks(Blocks<'a>),
    /// `origin + step * count`.
    Linear {
        origin: i64,
        step: u64,
        counts: Child<'a>,
    },
    /// Each block is its anchor followed by the prefix sums of `differences`.
    Delta {
        anchors: Child<'a>,
        differences: Child<'a>,
    },
    Dictionary {
        entries: DictionaryEntries<'a>,
        codes: Child<'a>,
    },
    Runs {
        starts: PositionSet,
        values: Child<'a>,
    },
    /// `values` at the `present` positions, and `common` elsewhere.
    Sparse {
        common: i64,
        present: PositionSet,
        values: Child<'a>,
    },
    /// `patches` at `positions`, and `base` elsewhere.
    Patched {
        positions: PositionSet,
        base: Child<'a>,
        patches: Child<'a>,
    },
    Decimal {
        decimal: Decimal,
        integers: Child<'a>,
    },
    /// `high << low_bits | low`.
    Split {
        low_bits: u32,
        high: Child<'a>,
        low: Child<'a>,
    },
    /// Unencoded elements, stored with Zstandard.
    General {
        numeric_type: NumericType,
        elements: Cow<'a, [u8]>,
    },
}

/// A dictionary's keys in ascending order. The full list is decoded lazily.
pub struct DictionaryEntries<'a> {
    pub len: usize,
    pub node: Child<'a>,
    decoded: OnceLock<Vec<i64>>,
}

impl DictionaryEntries<'_> {
    pub fn decode_all(&self) -> &[i64] {
        self.decoded.get_or_init(|| {
            let mut keys = vec![0; self.len];
            self.node.read(0, &mut keys);
            keys
        })
    }
}

impl<'a> Node<'a> {
    /// Parses a node of `len` keys in a chunk of `numeric_type`.
    pub fn parse(
        reader: &mut FieldReader<'a>,
        len: usize,
        numeric_type: NumericType,
    ) -> Result<Self> {
        let parse_child = |reader: &mut FieldReader<'a>, len| {
            Self::parse(reader, len, numeric_type).map(Box::new)
        };
        Ok(match reader.read_tag()? {
            tag::CONSTANT => Self::Constant(reader.read_key()?),
            tag::BLOCKS => Self::Blocks(Blocks::parse(reader, len)?),
            tag::LINEAR => {
                let (origin, step) = (reader.read_key()?, reader.read_key()? as u64);
                if step == 0 {
                    return Err(damaged("a linear node has step 0"));
                }
                Self::Linear { origin, step, counts: parse_child(reader, len)? }
            }
            tag::DELTA => {
                let anchors = parse_child(reader, len.div_ceil(BLOCK_LEN))?;
                Self::Delta { anchors, differences: parse_child(reader, len)? }
            }
            tag::DICTIONARY => {
                let count = reader.read_count(len)?;
                if count == 0 {
                    return Err(damaged("a dictionary is empty"));
                }
                let entries = DictionaryEntries {
                    len: count,
                    node: parse_child(reader, count)?,
                    decoded: OnceLock::new(),
                };
                Self::Dictionary { entries, codes: parse_child(reader, len)? }
            }
            tag::RUNS => {
                let starts = PositionSet::parse(reader, len)?;
                if !starts.contains(0) {
                    return Err(damaged("the first run does not start at position 0"));
                }
                Self::Runs { values: parse_child(reader, starts.count())?, starts }
            }
            tag::SPARSE => {
                let (common, present) = (reader.read_key()?, PositionSet::parse(reader, len)?);
                Self::Sparse { common, values: parse_child(reader, present.count())?, present }
            }
            tag::PATCHED => {
                let positions = PositionSet::parse(reader, len)?;
                let base = parse_child(reader, len)?;
                Self::Patched { base, patches: parse_child(reader, positions.count())?, positions }
            }
            tag::DECIMAL if matches!(numeric_type, NumericType::F32 | NumericType::F64) => {
                let decimal = Decimal::new(numeric_type, reader.read_byte(decimal::MAX_EXPONENT)?);
                Self::Decimal { decimal, integers: parse_child(reader, len)? }
            }
            tag::SPLIT => {
                let low_bits = reader.read_byte(63)?.into();
                Self::Split {
                    low_bits,
                    high: parse_child(reader, len)?,
                    low: parse_child(reader, len)?,
                }
            }
            tag::GENERAL => Self::General {
                numeric_type,
                elements: reader.read_blob(len * numeric_type.bytes())?,
            },
            other => return Err(damaged(format!("unknown node tag {other}"))),
        })
    }

    /// Returns one key. Only a delta node decodes other keys to do so.
    pub fn get(&self, position: usize) -> i64 {
        match self {
            Self::Constant(key) => *key,
            Self::Blocks(blocks) => blocks.get(position),
            Self::Linear { origin, step, counts } => {
                origin.wrapping_add(counts.get(position).wrapping_mul(*step as i64))
            }
            Self::Dictionary { entries, codes } => {
                entries.node.get((codes.get(position) as usize).min(entries.len - 1))
            }
            Self::Runs { starts, values } => values.get(starts.rank(position + 1) - 1),
            Self::Sparse { present, values, .. } if present.contains(position) => {
                values.get(present.rank(position))
            }
            Self::Sparse { common, .. } => *common,
            Self::Patched { positions, patches, .. } if positions.contains(position) => {
                patches.get(positions.rank(position))
            }
            Self::Patched { base, .. } => base.get(position),
            Self::Decimal { decimal, integers } => decimal.to_key(integers.get(position)),
            Self::Split { low_bits, high, low } => {
                high.get(position) << low_bits | low.get(position)
            }
            Self::Delta { .. } | Self::General { .. } => {
                let mut key = [0];
                self.read(position, &mut key);
                key[0]
            }
        }
    }

    /// Whether [`Self::get`] has to decode a block.
    pub fn is_sequential(&self) -> bool {
        match self {
            Self::Constant(_) | Self::Blocks(_) | Self::General { .. } => false,
            Self::Delta { .. } => true,
            Self::Linear { counts: child, .. }
            | Self::Dictionary { codes: child, .. }
            | Self::Runs { values: child, .. }
            | Self::Sparse { values: child, .. }
            | Self::Patched { base: child, .. }
            | Self::Decimal { integers: child, .. }
            | Self::Split { low: child, .. } => child.is_sequential(),
        }
    }

    /// Fills `out` with the keys from index `start`.
    pub fn read(&self, start: usize, out: &mut [i64]) {
        if out.is_empty() {
            return;
        }
        let end = start + out.len();
        match self {
            Self::Constant(key) => out.fill(*key),
            Self::Blocks(blocks) => blocks.read(start, out),
            Self::Linear { origin, step, counts } => {
                counts.read(start, out);
                apply_linear(*origin, *step, out);
            }
            Self::Delta { anchors, differences } => decode_deltas(anchors, differences, start, out),
            Self::Dictionary { entries, codes } => {
                codes.read(start, out);
                let entries = entries.decode_all();
                let last = entries.len() - 1;
                out.iter_mut().for_each(|key| *key = entries[(*key as usize).min(last)]);
            }
            Self::Runs { starts, values } => {
                let first = starts.rank(start + 1) - 1;
                let values_start = out.len() - (starts.rank(end) - first);
                values.read(first, &mut out[values_start..]);
                expand_runs(starts, start, values_start, out);
            }
            Self::Sparse { common, present, values } => {
                let first = present.rank(start);
                let values_start = out.len() - (present.rank(end) - first);
                values.read(first, &mut out[values_start..]);
                expand_sparse(*common, present, start, values_start, out);
            }
            Self::Patched { positions, base, patches } => {
                base.read(start, out);
                let first = positions.rank(start);
                let mut keys = vec![0; positions.rank(end) - first];
                patches.read(first, &mut keys);
                let words = (0..out.len())
                    .step_by(64)
                    .map(|offset| (offset, positions.get_word_at(start + offset)));
                let targets = words
                    .flat_map(|(offset, word)| mask::iter_word_ones(word).map(move |i| offset + i));
                keys.into_iter().zip(targets).for_each(|(key, target)| out[target] = key);
            }
            Self::Decimal { decimal, integers } => {
                integers.read(start, out);
                decimal::to_keys(*decimal, out);
            }
            Self::Split { low_bits, high, low } => {
                let mut highs = vec![0; out.len()];
                high.read(start, &mut highs);
                low.read(start, out);
                out.iter_mut().zip(highs).for_each(|(key, high)| *key |= high << low_bits);
            }
            Self::General { numeric_type, elements } => {
                numeric::load_keys(*numeric_type, &elements[start * numeric_type.bytes()..], out);
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub fn apply_linear(origin: i64, step: u64, counts: &mut [i64]) {
    for count in counts {
        *count = origin.wrapping_add(count.wrapping_mul(step as i64));
    }
}

fn decode_deltas(anchors: &Node, differences: &Node, start: usize, out: &mut [i64]) {
    let skipped = start % BLOCK_LEN;
    if skipped > 0 {
        let mut buffer = vec![0; skipped + out.len()];
        decode_deltas(anchors, differences, start - skipped, &mut buffer);
        return out.copy_from_slice(&buffer[skipped..]);
    }
    differences.read(start, out);
    for (i, block) in out.chunks_mut(BLOCK_LEN).enumerate() {
        let mut key = anchors.get(start / BLOCK_LEN + i).wrapping_sub(block[0]);
        for slot in block {
            key = key.wrapping_add(*slot);
            *slot = key;
        }
    }
}

/// Expands the run values in `out[next..]` in place over all of `out`. The write index never passes
/// the read index.
fn expand_runs(starts: &PositionSet, start: usize, mut next: usize, out: &mut [i64]) {
    // Treat `start` as a run start, even if the run began earlier.
    let (mut key, mut forced_start) = (0, 1);
    for offset in (0..out.len()).step_by(64) {
        let len = (out.len() - offset).min(64);
        let mut filled_end = offset;
        for bit in mask::iter_word_ones(
            (starts.get_word_at(start + offset) | forced_start) & bits::max_code(len as u32),
        ) {
            out[filled_end..offset + bit].fill(key);
            (key, next, filled_end) = (out[next], next + 1, offset + bit);
        }
        out[filled_end..offset + len].fill(key);
        forced_start = 0;
    }
}

/// Moves the keys in `out[next..]` to their positions in place, and fills the gaps with `common`.
fn expand_sparse(
    common: i64,
    present: &PositionSet,
    start: usize,
    mut next: usize,
    out: &mut [i64],
) {
    for offset in (0..out.len()).step_by(64) {
        let len = (out.len() - offset).min(64);
        let word = present.get_word_at(start + offset) & bits::max_code(len as u32);
        let count = word.count_ones() as usize;
        if count == len {
            out.copy_within(next..next + len, offset);
        } else {
            let mut keys = [common; 64];
            for (bit, &key) in mask::iter_word_ones(word).zip(&out[next..]) {
                keys[bit % 64] = key;
            }
            out[offset..offset + len].copy_from_slice(&keys[..len]);
        }
        next += count;
    }
}
