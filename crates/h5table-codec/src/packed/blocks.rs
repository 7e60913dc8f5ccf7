//! The leaf of the tree: blocks of bit-packed codes, each with its own base and width.
//!
//! A block's base and width bound its keys, so a search can skip or accept many blocks without
//! unpacking them.

use multiversion::multiversion;

use super::BLOCK_LEN;
use super::bits::{self, BlockMask};
use super::wire::{FieldReader, damaged, write_key};
use crate::Result;

/// A frame of reference: the minimum and maximum key of a block.
#[derive(Clone, Copy)]
pub struct MinMax {
    pub min: i64,
    pub max: i64,
}

impl MinMax {
    #[inline(always)]
    pub fn from_keys(keys: &[i64]) -> Self {
        let empty = Self { min: i64::MAX, max: i64::MIN };
        keys.iter().fold(empty, |f, &key| Self { min: f.min.min(key), max: f.max.max(key) })
    }

    pub fn merge_all(frames: &[Self]) -> Self {
        let merge = |a: Self, b: &Self| Self { min: a.min.min(b.min), max: a.max.max(b.max) };
        frames.iter().fold(Self::from_keys(&[]), merge)
    }

    #[inline(always)]
    pub fn range(self) -> u64 {
        self.max.wrapping_sub(self.min) as u64
    }

    #[inline(always)]
    pub fn width(self) -> u32 {
        bits::bit_width(self.range())
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub fn compute_frames(keys: &[i64]) -> Vec<MinMax> {
    let mut frames = Vec::with_capacity(keys.len().div_ceil(BLOCK_LEN));
    for block in keys.chunks(BLOCK_LEN) {
        frames.push(MinMax::from_keys(block));
    }
    frames
}

/// Writes `keys` as blocks. `frames[i]` must bound the keys of block `i`.
#[multiversion(targets("x86_64+avx2+bmi2"))]
pub fn write_blocks(keys: &[i64], frames: &[MinMax], out: &mut Vec<u8>) {
    let bases: Vec<_> = frames.iter().map(|frame| frame.min).collect();
    let all_bases = MinMax::from_keys(&bases);
    write_key(all_bases.min, out);
    out.push(all_bases.width() as u8);
    bits::pack(&bases, all_bases.min, all_bases.width(), out);
    out.extend(frames.iter().map(|frame| frame.width() as u8));
    for (block, frame) in keys.chunks(BLOCK_LEN).zip(frames) {
        bits::pack(block, frame.min, frame.width(), out);
    }
}

#[derive(Clone, Copy)]
struct Block<'a> {
    base: i64,
    width: u32,
    codes: &'a [u8],
}

pub struct Blocks<'a> {
    origin: i64,
    base_width: u32,
    bases: &'a [u8],
    widths: &'a [u8],
    max_width: u32,
    /// The byte offset of each block in `codes`.
    offsets: Vec<u32>,
    codes: &'a [u8],
}

impl<'a> Blocks<'a> {
    pub fn parse(reader: &mut FieldReader<'a>, len: usize) -> Result<Self> {
        let block_count = len.div_ceil(BLOCK_LEN);
        let (origin, base_width) = (reader.read_key()?, reader.read_byte(64)?.into());
        let bases = reader.skip(bits::packed_len(block_count, base_width))?;
        let widths = reader.read_bytes(block_count)?;
        let max_width = widths.iter().fold(0, |max_width, &width| width.max(max_width)).into();
        if max_width > 64 {
            return Err(damaged(format!("block width {max_width} exceeds 64 bits")));
        }
        let (mut offsets, mut next) = (vec![0; block_count], 0);
        for (offset, &width) in offsets.iter_mut().zip(widths) {
            *offset = next;
            next += u32::from(width) * (BLOCK_LEN as u32 / 8);
        }
        let end = offsets.last().zip(widths.last()).map_or(0, |(&offset, &width)| {
            offset as usize + bits::packed_len(len - (block_count - 1) * BLOCK_LEN, width.into())
        });
        Ok(Self { origin, base_width, bases, widths, max_width, offsets, codes: reader.skip(end)? })
    }

    #[inline(always)]
    fn get_block(&self, block_index: usize) -> Block<'a> {
        Block {
            base: self
                .origin
                .wrapping_add(bits::get_code(self.bases, self.base_width, block_index) as i64),
            width: self.widths[block_index].into(),
            codes: &self.codes[self.offsets[block_index] as usize..],
        }
    }

    #[inline]
    pub fn get(&self, position: usize) -> i64 {
        let Block { base, width, codes } = self.get_block(position / BLOCK_LEN);
        base.wrapping_add(bits::get_code(codes, width, position % BLOCK_LEN) as i64)
    }

    /// Whether every code fits an `i32`.
    pub fn is_narrow(&self) -> bool {
        self.max_width < 32
    }

    /// Unpacks block `block_index`, and returns its base. Requires [`Self::is_narrow`].
    #[inline]
    pub fn read_codes(&self, block_index: usize, out: &mut [u32; BLOCK_LEN]) -> i64 {
        let Block { base, width, codes } = self.get_block(block_index);
        bits::unpack_narrow(codes, width, out);
        base
    }

    pub fn read(&self, mut start: usize, mut out: &mut [i64]) {
        while !out.is_empty() {
            let (Block { base, width, codes }, skipped) =
                (self.get_block(start / BLOCK_LEN), start % BLOCK_LEN);
            let (part, rest) = out.split_at_mut(out.len().min(BLOCK_LEN - skipped));
            if width == 0 {
                part.fill(base);
            } else if let Ok(full_block) = part.try_into() {
                bits::unpack(codes, width, base, full_block);
            } else {
                let mut buffer = [0; BLOCK_LEN];
                bits::unpack(codes, width, base, &mut buffer);
                part.copy_from_slice(&buffer[skipped..][..part.len()]);
            }
            start += part.len();
            out = rest;
        }
    }

    /// False only if no key is in `low..=high`.
    pub fn may_contain(&self, low: i64, high: i64) -> bool {
        let max_offset =
            bits::max_code(self.base_width).saturating_add(bits::max_code(self.max_width));
        self.origin <= high && low <= self.origin.saturating_add_unsigned(max_offset)
    }

    pub fn mark_range(&self, low: i64, high: i64, candidates: Option<&[u64]>, mask: &mut [u64]) {
        if self.may_contain(low, high) {
            mark_blocks(self, low, high, candidates, mask);
        }
    }

    pub fn sum(&self, mask: &[u64]) -> i128 {
        sum_blocks(self, mask)
    }
}

#[multiversion(targets("x86_64+avx2+bmi2"))]
fn mark_blocks(
    blocks: &Blocks<'_>,
    low: i64,
    high: i64,
    candidates: Option<&[u64]>,
    mask: &mut [u64],
) {
    let candidates = candidates.unwrap_or_default().as_chunks::<{ BLOCK_LEN / 64 }>().0;
    for (block_index, mask) in (0..blocks.widths.len()).zip(mask.chunks_mut(BLOCK_LEN / 64)) {
        if candidates.get(block_index) == Some(&[0; _]) {
            continue;
        }
        let Block { base, width, codes } = blocks.get_block(block_index);
        let (first, max_code) = (low.max(base).abs_diff(base), bits::max_code(width));
        if high < base || first > max_code {
            continue;
        }
        let last = high.abs_diff(base).min(max_code);
        let matches = if last - first == max_code {
            [u64::MAX; _]
        } else {
            bits::mask_in_range(codes, width, first, last)
        };
        mask.iter_mut().zip(matches).for_each(|(word, matches)| *word |= matches);
    }
}

#[multiversion(targets("x86_64+avx2+bmi2+popcnt"))]
fn sum_blocks(blocks: &Blocks<'_>, mask: &[u64]) -> i128 {
    let mut total = 0;
    for (block_index, mask) in (0..blocks.widths.len()).zip(mask.chunks(BLOCK_LEN / 64)) {
        let selection: BlockMask = std::array::from_fn(|i| mask.get(i).copied().unwrap_or(0));
        let count: u32 = selection.iter().map(|word| word.count_ones()).sum();
        let Block { base, width, codes } = blocks.get_block(block_index);
        total += i128::from(base) * i128::from(count);
        if count > 0 && width > 0 {
            total += bits::sum(codes, width, selection) as i128;
        }
    }
    total
}
