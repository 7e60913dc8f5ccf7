//! The block kernels for AVX2, eight codes at a time.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{BLOCK_LEN, BlockMask, OVERRUN_BYTES, packed_len};

/// A wider code can span five bytes, which exceeds a 32-bit lane.
const MAX_WIDTH: usize = 25;

/// For each width: the byte shuffle that loads each lane, and the shift that left-aligns its code.
static LAYOUTS: [([u8; 32], [u32; 8]); MAX_WIDTH + 1] = {
    let mut layouts = [([0; 32], [0; 8]); MAX_WIDTH + 1];
    let mut i = 0;
    while i < layouts.len() * 32 {
        let (width, lane, byte) = (i / 32, i % 32 / 4, i % 4);
        // The upper four lanes are loaded from the byte in which the fifth code starts.
        let bit = lane * width - lane / 4 * (width / 2 * 8);
        layouts[width].0[i % 32] = (bit / 8 + byte) as u8;
        layouts[width].1[lane] = (32 - width - bit % 8) as u32;
        i += 1;
    }
    layouts
};

/// A block that these kernels can read. It can be constructed only if the CPU has AVX2.
#[derive(Clone, Copy)]
pub struct Avx2Block<'a> {
    data: &'a [u8],
    width: usize,
}

impl<'a> Avx2Block<'a> {
    #[inline]
    pub fn new(data: &'a [u8], width: u32) -> Option<Self> {
        let usable = (1..=MAX_WIDTH as u32).contains(&width)
            && data.len() >= packed_len(BLOCK_LEN, width) + OVERRUN_BYTES
            && is_x86_feature_detected!("avx2");
        usable.then_some(Self { data, width: width as usize })
    }

    #[inline]
    pub fn unpack(self, base: i64, out: &mut [i64; BLOCK_LEN]) {
        // SAFETY: `new` detected AVX2.
        unsafe { unpack(self, base, out) }
    }

    #[inline]
    pub fn unpack_narrow(self, out: &mut [u32; BLOCK_LEN]) {
        // SAFETY: `new` detected AVX2.
        unsafe { unpack_narrow(self, out) }
    }

    #[inline(always)]
    pub fn mask_in_range(self, low: u32, high: u32) -> BlockMask {
        // SAFETY: `new` detected AVX2.
        unsafe { mask_in_range(self, low, high) }
    }

    #[inline(always)]
    pub fn sum(self, selection: BlockMask) -> u64 {
        // SAFETY: `new` detected AVX2.
        unsafe { sum(self, selection) }
    }

    /// Loads eight codes, each left-aligned in its lane. The low bits are unspecified.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn load_left_aligned(self, group: usize) -> __m256i {
        let (bytes, shifts) = LAYOUTS[self.width];
        let start = group % (BLOCK_LEN / 8) * self.width;
        // SAFETY: both loads start inside the block, and `new` checked for 16 more bytes after its
        // end.
        let loaded = unsafe {
            let start = self.data.as_ptr().add(start);
            _mm256_loadu2_m128i(start.add(self.width / 2).cast(), start.cast())
        };
        _mm256_sllv_epi32(_mm256_shuffle_epi8(loaded, cast(bytes)), cast(shifts))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn load_group(self, group: usize) -> __m256i {
        _mm256_srlv_epi32(self.load_left_aligned(group), _mm256_set1_epi32(32 - self.width as i32))
    }
}

#[target_feature(enable = "avx2")]
fn unpack(codes: Avx2Block, base: i64, out: &mut [i64; BLOCK_LEN]) {
    let widen = |half| _mm256_add_epi64(_mm256_cvtepu32_epi64(half), _mm256_set1_epi64x(base));
    for (i, out) in out.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let group = codes.load_group(i);
        let halves = [_mm256_castsi256_si128(group), _mm256_extracti128_si256::<1>(group)];
        *out = cast([widen(halves[0]), widen(halves[1])]);
    }
}

#[target_feature(enable = "avx2")]
fn unpack_narrow(codes: Avx2Block, out: &mut [u32; BLOCK_LEN]) {
    for (i, out) in out.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        *out = cast(codes.load_group(i));
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn mask_in_range(codes: Avx2Block, low: u32, high: u32) -> BlockMask {
    let padding_bits = 32 - codes.width;
    // Flipping the sign bits makes the signed comparison an unsigned one.
    let start = _mm256_set1_epi32((low << padding_bits) as i32 ^ i32::MIN);
    let max_offset = _mm256_set1_epi32(
        ((high - low) << padding_bits | ((1 << padding_bits) - 1)) as i32 ^ i32::MIN,
    );
    let outside = |group| {
        _mm256_cmpgt_epi32(_mm256_sub_epi32(codes.load_left_aligned(group), start), max_offset)
    };
    let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    let outside_32 = |group| {
        let first = _mm256_packs_epi32(outside(group), outside(group + 1));
        let second = _mm256_packs_epi32(outside(group + 2), outside(group + 3));
        let bytes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(first, second), order);
        u64::from(_mm256_movemask_epi8(bytes) as u32)
    };
    let mut mask = [0; BLOCK_LEN / 64];
    for (i, word) in mask.iter_mut().enumerate() {
        *word = !(outside_32(8 * i) | outside_32(8 * i + 4) << 32);
    }
    mask
}

#[inline]
#[target_feature(enable = "avx2")]
fn sum(codes: Avx2Block, selection: BlockMask) -> u64 {
    let mut totals = _mm256_setzero_si256();
    for (i, bits) in cast::<_, [i32; BLOCK_LEN / 32]>(selection).into_iter().enumerate() {
        for j in 0..4 {
            let shifts = _mm256_sub_epi32(
                _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24),
                _mm256_set1_epi32(8 * j as i32),
            );
            let lane_mask =
                _mm256_srai_epi32::<31>(_mm256_sllv_epi32(_mm256_set1_epi32(bits), shifts));
            // A lane adds 32 codes of at most 25 bits, so it cannot overflow.
            totals =
                _mm256_add_epi32(totals, _mm256_and_si256(codes.load_group(4 * i + j), lane_mask));
        }
    }
    cast::<_, [u32; 8]>(totals).into_iter().map(u64::from).sum()
}
