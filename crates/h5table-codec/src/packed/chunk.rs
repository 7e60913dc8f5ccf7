//! A stored chunk, and the queries that run on it without a full decode.

use std::borrow::Cow;
use std::ops::Range;

use super::node::Node;
use super::numeric::{self, NumericType, search_first_true};
use super::strings::StringArray;
use super::wire::{self, ChunkHeader, FieldReader};
use super::{decode, mask};
use crate::{ElementType, Error, Result};

/// A set of values to search for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ValueRange {
    /// An inclusive range of integers.
    Int(i128, i128),
    /// An inclusive range of floats. Narrower floats are widened, `-0.0` equals `0.0`, and NaN
    /// never matches.
    Float(f64, f64),
    /// Every NaN.
    Nan,
}

/// The sum of the selected elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sum {
    /// The exact sum of integers.
    Int(i128),
    /// The sum of floats. Decimal-encoded values are added as integers, and rounded once.
    Float(f64),
}

/// The owned bytes of a stored chunk with a verified checksum, suitable for caching.
pub struct VerifiedChunk(Vec<u8>);

impl VerifiedChunk {
    /// Verifies the checksum.
    pub fn new(stored: Vec<u8>) -> Result<Self> {
        wire::verify_checksum(&stored).map(|()| Self(stored))
    }

    /// Parses the encoding tree.
    pub fn parse(&self) -> Result<Chunk<'_>> {
        let (header, reader) = wire::read_verified_header(&self.0)?;
        Chunk::from_parts(header, reader)
    }
}

enum ChunkBody<'a> {
    Numbers(NumericType, Node<'a>),
    Strings(StringArray<'a>),
}

/// A stored chunk whose checksum has been verified.
///
/// A mask may be longer or shorter than the chunk: bits past the end of either are ignored.
pub struct Chunk<'a> {
    header: ChunkHeader,
    body: ChunkBody<'a>,
}

impl<'a> Chunk<'a> {
    /// Verifies the checksum, and parses the encoding tree.
    pub fn parse(stored: &'a [u8]) -> Result<Self> {
        let (header, reader) = wire::read_header(stored)?;
        Self::from_parts(header, reader)
    }

    pub(super) fn from_parts(header: ChunkHeader, mut reader: FieldReader<'a>) -> Result<Self> {
        let body = match NumericType::from_element_type(header.element_type) {
            Some(numeric_type) => ChunkBody::Numbers(
                numeric_type,
                Node::parse(&mut reader, header.len, numeric_type)?,
            ),
            None => ChunkBody::Strings(StringArray::parse(
                &mut reader,
                header.len,
                header.element_type.bytes(),
            )?),
        };
        reader.finish()?;
        Ok(Self { header, body })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.header.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The element type that the chunk was encoded with.
    pub fn element_type(&self) -> ElementType {
        self.header.element_type
    }

    /// Decodes the elements in `range` to the start of `out`.
    pub fn decode(&self, range: Range<usize>, out: &mut [u8]) -> Result<()> {
        if range.start > range.end || range.end > self.len() {
            let len = self.len();
            return Err(Error::Invalid(format!(
                "element range {range:?} is out of bounds for a chunk of {len} elements"
            )));
        }
        let out = self.slice_output(range.len(), out)?;
        match &self.body {
            ChunkBody::Strings(strings) => strings.decode(range, out),
            ChunkBody::Numbers(numeric_type, node) => {
                decode::decode_node(node, *numeric_type, range.start, out)
            }
        }
        Ok(())
    }

    /// Decodes the elements selected by `mask` contiguously to the start of `out`.
    pub fn select(&self, mask: &[u64], out: &mut [u8]) -> Result<()> {
        let mask = self.resize_mask(mask);
        let out = self.slice_output(mask::count_ones(&mask), out)?;
        match &self.body {
            ChunkBody::Strings(strings) => strings.select(self.len(), &mask, out),
            ChunkBody::Numbers(numeric_type, node) => {
                let mut offset = 0;
                node.select(self.len(), &mask, &mut |keys| {
                    numeric::store_keys(*numeric_type, keys, &mut out[offset..]);
                    offset += keys.len() * numeric_type.bytes();
                });
            }
        }
        Ok(())
    }

    /// Sets the `mask` bits of the elements in `range`. The fill value is not treated specially.
    ///
    /// Elements whose bits are clear in `candidates` may be skipped.
    pub fn mark_matches(
        &self,
        range: ValueRange,
        candidates: Option<&[u64]>,
        mask: &mut [u64],
    ) -> Result<()> {
        let (_, node) = self.get_numeric_root()?;
        let word_count = mask::word_count(self.len());
        if mask.len() < word_count {
            let mut padded = self.resize_mask(mask).into_owned();
            self.mark_matches(range, candidates, &mut padded)?;
            mask.copy_from_slice(&padded[..mask.len()]);
            return Ok(());
        }
        let Some(&last) = mask[..word_count].last() else { return Ok(()) };
        for (low, high) in self.to_key_ranges(range)?.into_iter().flatten() {
            node.mark_range(self.len(), low, high, candidates, &mut mask[..word_count]);
        }
        let tail = mask::tail_mask(self.len());
        mask[word_count - 1] = mask[word_count - 1] & tail | last & !tail;
        Ok(())
    }

    /// False only if no element is in `range`. Checks only bounds, so it is cheap.
    pub fn may_contain(&self, range: ValueRange) -> Result<bool> {
        let (_, node) = self.get_numeric_root()?;
        Ok(self
            .to_key_ranges(range)?
            .into_iter()
            .flatten()
            .any(|(low, high)| node.may_contain(low, high)))
    }

    /// Converts `range` to at most two inclusive key ranges.
    fn to_key_ranges(&self, range: ValueRange) -> Result<[Option<(i64, i64)>; 2]> {
        let (numeric_type, _) = self.get_numeric_root()?;
        Ok(match (range, numeric_type.is_float()) {
            (ValueRange::Int(low, high), false) => {
                let low = low.saturating_sub(numeric_type.bias()).max(i64::MIN.into());
                let high = high.saturating_sub(numeric_type.bias()).min(i64::MAX.into());
                [(low <= high).then_some((low as i64, high as i64)), None]
            }
            (ValueRange::Nan, false) => [None, None],
            (ValueRange::Nan, true) => [
                Some((numeric_type.infinity_key() + 1, i64::MAX)),
                Some((i64::MIN, !numeric_type.infinity_key() - 1)),
            ],
            (ValueRange::Float(low, high), true) => {
                let find_first = |estimate, predicate: &dyn Fn(f64) -> bool| {
                    let (end, guess) =
                        (numeric_type.infinity_key(), numeric_type.float_to_key(estimate));
                    search_first_true(!end, end, guess, |key| {
                        predicate(numeric_type.key_to_float(key))
                    })
                };
                let keys = || {
                    (
                        find_first(low, &|value| value >= low),
                        find_first(high, &|value| value > high) - 1,
                    )
                };
                [(low <= high).then(keys), None]
            }
            _ => {
                return Err(Error::Invalid(format!(
                    "cannot compare {range:?} with elements of type {:?}",
                    self.element_type()
                )));
            }
        })
    }

    /// Sums the elements selected by `mask`.
    pub fn sum(&self, mask: &[u64]) -> Result<Sum> {
        let (numeric_type, node) = self.get_numeric_root()?;
        let mask = self.resize_mask(mask);
        Ok(if numeric_type.is_float() {
            Sum::Float(node.sum_floats(numeric_type, self.len(), &mask))
        } else {
            let bias = numeric_type.bias() * mask::count_ones(&mask) as i128;
            Sum::Int(node.sum(self.len(), &mask).wrapping_add(bias))
        })
    }

    fn get_numeric_root(&self) -> Result<(NumericType, &Node<'a>)> {
        match &self.body {
            ChunkBody::Numbers(numeric_type, node) => Ok((*numeric_type, node)),
            ChunkBody::Strings(_) => {
                Err(Error::Invalid("the chunk's element type is not numeric".into()))
            }
        }
    }

    fn slice_output<'o>(&self, element_count: usize, out: &'o mut [u8]) -> Result<&'o mut [u8]> {
        let (expected, actual) = (out.len(), element_count * self.element_type().bytes());
        out.get_mut(..actual).ok_or(Error::SizeMismatch { expected, actual })
    }

    /// Pads or truncates `mask` to exactly one bit per element.
    fn resize_mask<'m>(&self, mask: &'m [u64]) -> Cow<'m, [u64]> {
        let (word_count, tail) = (mask::word_count(self.len()), mask::tail_mask(self.len()));
        let mut mask = Cow::from(&mask[..word_count.min(mask.len())]);
        if mask.len() < word_count {
            mask.to_mut().resize(word_count, 0);
        }
        if mask.last().is_some_and(|last| last & !tail != 0) {
            mask.to_mut()[word_count - 1] &= tail;
        }
        mask
    }
}
