//! `CHUNK_BLOOM`: for each chunk, a filter that rules out most values it does not contain.

use h5table_store::{Attribute, Dataset, Datatype, Values};

use super::target::build_portable_filters;
use super::{IndexTarget, map_element_blocks};
use crate::format::Leaf;
use crate::format::key::ElementKey;
use crate::format::node::read_text_attribute;
use crate::format::rows::split_into_blocks;
use crate::{Result, bail};

const HASH_FAMILY: &str = "murmur3_x64_128_double";
/// With at least eight bits per row, the false positive rate is at most one chunk in forty.
const HASH_COUNT: u16 = 6;
const BITS_PER_ROW: u64 = 8;
const MAX_BITS: u64 = 1 << 30;

/// How values are mapped to bits.
#[derive(Clone, Copy)]
struct HashScheme {
    hash_count: u64,
    /// A power of two: H5Col does not say whether the hash wraps, and then it does not matter.
    bit_count: u64,
    seed: u32,
}

impl HashScheme {
    /// The byte and the bit of each probe for `key`, in a column of `width` bytes.
    fn compute_probes(
        self,
        key: ElementKey,
        width: usize,
    ) -> Result<impl Iterator<Item = (usize, u8)> + use<>> {
        let hash =
            murmur3::murmur3_x64_128(&mut key.into_canonical_bytes(width).as_ref(), self.seed)?;
        let (low, high) = (hash as u64, (hash >> 64) as u64);
        let bits = (0..self.hash_count)
            .map(move |probe| low.wrapping_add(probe.wrapping_mul(high)) & (self.bit_count - 1));
        Ok(bits.map(|bit| ((bit / 8) as usize, 1 << (bit % 8))))
    }

    fn build_filter(self, leaf: &Leaf, elements: &[u8]) -> Result<Vec<u8>> {
        let (width, fill) = (leaf.datatype.size(), leaf.fill_key());
        let mut filter = vec![0; self.bit_count as usize / 8];
        for key in elements
            .chunks_exact(width)
            .map(|element| ElementKey::from_element(&leaf.datatype, element))
        {
            if !key.is_nan() && Some(&key) != fill.as_ref() {
                self.compute_probes(key, width)?.for_each(|(byte, bit)| filter[byte] |= bit);
            }
        }
        Ok(filter)
    }
}

pub(super) fn build(leaf: &Leaf, target: &IndexTarget) -> Result<()> {
    let nrows = target.tokens.nrows;
    let chunk_len = leaf.indexed_chunk_len(nrows);
    let bits = (chunk_len.min(nrows) * BITS_PER_ROW).clamp(64, MAX_BITS).next_power_of_two();
    let scheme = HashScheme { hash_count: HASH_COUNT.into(), bit_count: bits, seed: 0 };
    let shape = [nrows.div_ceil(chunk_len), bits / 8];
    let dataset: Dataset = target.prepare_dataset(
        &target.path,
        &Datatype::int(1, false),
        &shape,
        &[1, bits / 8],
        build_portable_filters(false),
    )?;
    let encode = |start, elements: arrow::buffer::Buffer| {
        dataset.encode(start / chunk_len, &scheme.build_filter(leaf, &elements)?)
    };
    for filter in map_element_blocks(leaf, nrows, chunk_len, encode) {
        dataset.write(filter?)?;
    }
    target.set_attribute(
        "k",
        Attribute::scalar(Datatype::int(2, false), HASH_COUNT.to_le_bytes().into()),
    )?;
    target.set_attribute("m_bits", Attribute::u64(bits))?;
    target.set_attribute("hash_family", Attribute::token(HASH_FAMILY))?;
    target.set_attribute(
        "seed",
        Attribute::scalar(Datatype::int(4, false), scheme.seed.to_le_bytes().into()),
    )
}

pub(super) fn matches_column(path: &str, leaf: &Leaf, nrows: u64) -> Result<bool> {
    let Some(index) = BloomIndex::open(path, leaf, nrows)? else { return Ok(true) };
    let mut chunks = map_element_blocks(leaf, nrows, index.chunk_len, |start, elements| {
        let chunk = start / index.chunk_len;
        let stored = index.read_filters(chunk..chunk + 1)?;
        Ok(index
            .scheme
            .build_filter(leaf, &elements)?
            .iter()
            .zip(stored)
            .all(|(expected, stored)| expected & !stored == 0))
    });
    chunks.try_fold(true, |all, covers| Ok(all && covers?))
}

/// An open index.
pub(crate) struct BloomIndex<'a> {
    path: &'a str,
    column: &'a Leaf,
    scheme: HashScheme,
    chunk_count: u64,
    pub chunk_len: u64,
}

impl<'a> BloomIndex<'a> {
    /// Returns `None` if the hash family is unknown, or the filter size makes the hash ambiguous.
    pub fn open(path: &'a str, column: &'a Leaf, nrows: u64) -> Result<Option<Self>> {
        let container = column.dataset.container();
        let read_integer = |name| {
            Ok::<_, crate::Error>(
                container
                    .attribute(path, name)?
                    .and_then(|value| u64::try_from(value.as_integer()?).ok()),
            )
        };
        let (Some(hashes), Some(bits), Some(Ok(seed))) =
            (read_integer("k")?, read_integer("m_bits")?, read_integer("seed")?.map(u32::try_from))
        else {
            bail!(Conformance, "{path} lacks one of the attributes k, m_bits and seed");
        };
        let chunk_len = column.indexed_chunk_len(nrows);
        let (chunks, info) = (nrows.div_ceil(chunk_len), container.dataset(path)?);
        if info.datatype.size() != 1
            || !matches!(info.shape[..], [rows, bytes] if rows >= chunks && bytes.checked_mul(8) == Some(bits))
        {
            bail!(Conformance, "{path} does not contain {bits} bits for each of {chunks} chunks");
        }
        let is_known = read_text_attribute(container.as_ref(), path, "hash_family")?.as_deref()
            == Some(HASH_FAMILY);
        let is_usable = is_known && bits.is_power_of_two() && bits <= MAX_BITS && hashes <= 64;
        Ok(is_usable.then_some(Self {
            path,
            column,
            scheme: HashScheme { hash_count: hashes, bit_count: bits, seed },
            chunk_count: chunks,
            chunk_len,
        }))
    }

    fn read_filters(&self, chunks: std::ops::Range<u64>) -> Result<Vec<u8>> {
        let count = [chunks.end - chunks.start, self.scheme.bit_count / 8];
        match self.column.dataset.container().read(self.path, &[chunks.start, 0], &count)? {
            Values::Fixed(bytes) => Ok(bytes),
            _ => bail!(Conformance, "{} must have 1-byte elements", self.path),
        }
    }

    /// For each chunk, whether it may contain one of `values`.
    pub fn find_candidate_chunks(&self, values: Vec<ElementKey>) -> Result<Vec<bool>> {
        let width = self.column.datatype.size();
        let probes = values
            .into_iter()
            .map(|key| Ok(self.scheme.compute_probes(key, width)?.collect::<Vec<_>>()));
        let probes = probes.collect::<Result<Vec<_>>>()?;
        let bytes = self.scheme.bit_count / 8;
        let mut candidates = Vec::new();
        for chunks in split_into_blocks(self.chunk_count, ((4 << 20) / bytes).max(1)) {
            let may_contain = |filter: &[u8]| {
                probes.iter().any(|value| value.iter().all(|&(byte, bit)| filter[byte] & bit != 0))
            };
            candidates
                .extend(self.read_filters(chunks)?.chunks_exact(bytes as usize).map(may_contain));
        }
        Ok(candidates)
    }
}
