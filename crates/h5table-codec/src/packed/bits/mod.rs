//! Fixed-width bit packing, little-endian, one block at a time.
//!
//! Eight codes of `w` bits fill `w` bytes, so one byte shuffle and one shift unpack any width up to
//! 25 bits. Wider codes, and CPUs without AVX2, use one unaligned load per code.

#[cfg(target_arch = "x86_64")]
mod avx2;

use super::BLOCK_LEN;
use crate::bitstream::{BitWriter, load_word};

/// One block of a mask.
pub type BlockMask = [u64; BLOCK_LEN / 64];

/// The number of bytes that kernels may read past a block's codes.
const OVERRUN_BYTES: usize = 16;

/// The bits needed for codes from 0 to `max`.
#[inline]
pub fn bit_width(max: u64) -> u32 {
    64 - max.leading_zeros()
}

/// The largest code of a width.
#[inline]
pub fn max_code(width: u32) -> u64 {
    u64::MAX.checked_shr(64 - width).unwrap_or(0)
}

/// The packed size of `count` codes in bytes.
#[inline]
pub fn packed_len(count: usize, width: u32) -> usize {
    (count as u64 * u64::from(width)).div_ceil(8) as usize
}

/// Reads the code at `index`.
#[inline]
pub fn get_code(data: &[u8], width: u32, index: usize) -> u64 {
    let bit = index * width as usize;
    let mut code = load_word(data, bit / 8) >> (bit % 8);
    if width > 57 {
        code |= load_word(data, bit / 8 + 8) << 1 << (63 - bit % 8);
    }
    code & max_code(width)
}

/// Appends `key - base` for each key. Every difference must fit the width.
#[inline(always)]
pub fn pack(keys: &[i64], base: i64, width: u32, out: &mut Vec<u8>) {
    let start = out.len();
    let end = start + packed_len(keys.len(), width);
    out.resize(end + 8, 0);
    let (groups, rest) = if width <= 32 { keys.as_chunks::<8>() } else { (&[][..], keys) };
    macro_rules! dispatch_width {
        ($($width:literal)+) => {
            match width {
                $($width => pack_groups::<$width>(groups, base, &mut out[start..]),)+
                _ => {}
            }
        };
    }
    dispatch_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
    let mut writer = BitWriter::new(&mut out[start + groups.len() * width as usize..]);
    for code in rest.iter().map(|key| key.wrapping_sub(base) as u64) {
        if width <= 56 {
            writer.push(code, width);
        } else {
            writer.push(code & max_code(32), 32);
            writer.push(code >> 32, width - 32);
        }
    }
    out.truncate(end);
}

/// A constant `WIDTH` makes every shift a constant, and removes the dependency between groups.
fn pack_groups<const WIDTH: usize>(groups: &[[i64; 8]], base: i64, out: &mut [u8]) {
    for (group_index, group) in groups.iter().enumerate() {
        let mut words = [0u64; 5];
        for (i, key) in group.iter().enumerate() {
            let (code, word, bit) = (key.wrapping_sub(base) as u64, i * WIDTH / 64, i * WIDTH % 64);
            words[word] |= code << bit;
            if bit + WIDTH > 64 {
                words[word + 1] |= code >> (64 - bit);
            }
        }
        let out = out[group_index * WIDTH..][..WIDTH.next_multiple_of(8)].as_chunks_mut().0;
        out.iter_mut().zip(words).for_each(|(out, word)| *out = word.to_le_bytes());
    }
}

/// Runs `kernel` on a full block plus [`OVERRUN_BYTES`], zero-padding `data` if it is shorter.
#[inline(always)]
fn with_padding<T>(data: &[u8], width: u32, kernel: impl FnOnce(&[u8]) -> T) -> T {
    let mut copy;
    kernel(if data.len() >= packed_len(BLOCK_LEN, width) + OVERRUN_BYTES {
        data
    } else {
        copy = [0; BLOCK_LEN * 8 + OVERRUN_BYTES];
        copy[..data.len()].copy_from_slice(data);
        &copy
    })
}

/// Writes `base + code` for each code of a block.
#[inline]
pub fn unpack(data: &[u8], width: u32, base: i64, out: &mut [i64; BLOCK_LEN]) {
    with_padding(data, width, |data| {
        #[cfg(target_arch = "x86_64")]
        if let Some(codes) = avx2::Avx2Block::new(data, width) {
            return codes.unpack(base, out);
        }
        if width > 57 {
            let keys = out.iter_mut().enumerate();
            return keys
                .for_each(|(i, key)| *key = base.wrapping_add(get_code(data, width, i) as i64));
        }
        for (i, key) in out.iter_mut().enumerate() {
            *key = base.wrapping_add(get_padded(data, width, i) as i64);
        }
    })
}

/// Reads a code of at most 57 bits. `data` must extend eight bytes past it.
#[inline(always)]
fn get_padded(data: &[u8], width: u32, index: usize) -> u64 {
    let bit = index * width as usize;
    bytemuck::pod_read_unaligned::<u64>(&data[bit / 8..][..8]).to_le() >> (bit % 8)
        & max_code(width)
}

/// Unpacks a block whose width is at most 32.
#[inline]
pub fn unpack_narrow(data: &[u8], width: u32, out: &mut [u32; BLOCK_LEN]) {
    if width == 0 {
        return out.fill(0);
    }
    with_padding(data, width, |data| {
        #[cfg(target_arch = "x86_64")]
        if let Some(codes) = avx2::Avx2Block::new(data, width) {
            return codes.unpack_narrow(out);
        }
        out.iter_mut().enumerate().for_each(|(i, code)| *code = get_padded(data, width, i) as u32);
    })
}

/// Returns the mask of the codes in `low..=high`. Requires `low <= high <= max_code(width)`.
#[inline(always)]
pub fn mask_in_range(data: &[u8], width: u32, low: u64, high: u64) -> BlockMask {
    with_padding(
        data,
        width,
        #[inline(always)]
        |data| {
            #[cfg(target_arch = "x86_64")]
            if let Some(codes) = avx2::Avx2Block::new(data, width) {
                return codes.mask_in_range(low as u32, high as u32);
            }
            let is_in_range = |i| get_code(data, width, i).wrapping_sub(low) <= high - low;
            std::array::from_fn(|word| {
                (0..64).fold(0, |bits, bit| bits | u64::from(is_in_range(word * 64 + bit)) << bit)
            })
        },
    )
}

/// The sum of a block's selected codes.
#[inline(always)]
pub fn sum(data: &[u8], width: u32, selection: BlockMask) -> u128 {
    with_padding(
        data,
        width,
        #[inline(always)]
        |data| {
            #[cfg(target_arch = "x86_64")]
            if let Some(codes) = avx2::Avx2Block::new(data, width) {
                return codes.sum(selection).into();
            }
            super::mask::iter_ones(&selection).map(|i| u128::from(get_code(data, width, i))).sum()
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_match_scalar_reference_at_every_width() {
        for width in 0..=64 {
            let code = |i: usize| (i as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(9);
            let codes: [u64; BLOCK_LEN] = std::array::from_fn(|i| code(i) & max_code(width));
            let keys = codes.map(|code| (code as i64).wrapping_sub(7));
            let mut data = Vec::new();
            pack(&keys, -7, width, &mut data);
            assert_eq!(data.len(), BLOCK_LEN * width as usize / 8);

            let mut unpacked = [0; BLOCK_LEN];
            unpack(&data, width, -7, &mut unpacked);
            assert_eq!(unpacked, keys, "width {width}");

            if width <= 32 {
                let mut narrow = [0; BLOCK_LEN];
                unpack_narrow(&data, width, &mut narrow);
                assert_eq!(narrow.map(u64::from), codes, "width {width}");
            }

            let (low, high) = (codes[3].min(codes[9]), codes[3].max(codes[9]));
            let selection = mask_in_range(&data, width, low, high);
            let expected: Vec<_> =
                (0..BLOCK_LEN).filter(|&i| (low..=high).contains(&codes[i])).collect();
            assert_eq!(crate::packed::mask::iter_ones(&selection).collect::<Vec<_>>(), expected);
            let total: u128 = expected.iter().map(|&i| u128::from(get_code(&data, width, i))).sum();
            assert_eq!(sum(&data, width, selection), total, "width {width}");
        }
    }
}
