//! The shuffle for AVX2, 32 elements at a time.
//!
//! Treat a byte's index in `N` 16-byte registers as a binary number. Interleaving the first half of
//! the registers with the second rotates that index left by one bit. A transpose is such a
//! rotation: by `log2(N)` bits to unshuffle, and by four bits to shuffle. Each 128-bit lane
//! processes 16 elements independently.

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned};

/// Shuffles a prefix of the `count` elements, and returns its length.
pub fn shuffle(element_bytes: usize, element_count: usize, input: &[u8], out: &mut [u8]) -> usize {
    let kernel = match element_bytes {
        _ if !is_x86_feature_detected!("avx2") => return 0,
        2 => split_planes::<2>,
        4 => split_planes::<4>,
        8 => split_planes::<8>,
        _ => return 0,
    };
    // SAFETY: AVX2 was detected.
    unsafe { kernel(element_count, input, out) };
    element_count / 32 * 32
}

/// Unshuffles a prefix of the `count` elements, and returns its length.
pub fn unshuffle(
    element_bytes: usize,
    element_count: usize,
    input: &[u8],
    out: &mut [u8],
) -> usize {
    let kernel = match element_bytes {
        _ if !is_x86_feature_detected!("avx2") => return 0,
        2 => join_planes::<2>,
        4 => join_planes::<4>,
        8 => join_planes::<8>,
        _ => return 0,
    };
    // SAFETY: AVX2 was detected.
    unsafe { kernel(element_count, input, out) };
    element_count / 32 * 32
}

#[inline]
#[target_feature(enable = "avx2")]
fn rotate_indices<const N: usize>(mut registers: [__m256i; N], bits: u32) -> [__m256i; N] {
    for _ in 0..bits {
        let previous = registers;
        for i in 0..N / 2 {
            registers[2 * i] = _mm256_unpacklo_epi8(previous[i], previous[i + N / 2]);
            registers[2 * i + 1] = _mm256_unpackhi_epi8(previous[i], previous[i + N / 2]);
        }
    }
    registers
}

#[target_feature(enable = "avx2")]
fn split_planes<const N: usize>(element_count: usize, input: &[u8], out: &mut [u8]) {
    for (group, elements) in input.chunks_exact(32 * N).enumerate() {
        let lanes = elements.as_chunks::<16>().0;
        let mut registers = [_mm256_setzero_si256(); N];
        for (i, register) in registers.iter_mut().enumerate() {
            *register = _mm256_set_m128i(cast(lanes[N + i]), cast(lanes[i]));
        }
        for (plane, bytes) in rotate_indices(registers, 4).into_iter().enumerate() {
            out[plane * element_count + group * 32..][..32]
                .copy_from_slice(&cast::<_, [u8; 32]>(bytes));
        }
    }
}

#[target_feature(enable = "avx2")]
fn join_planes<const N: usize>(element_count: usize, input: &[u8], out: &mut [u8]) {
    for (group, elements) in out.chunks_exact_mut(32 * N).enumerate() {
        let mut registers = [_mm256_setzero_si256(); N];
        for (plane, register) in registers.iter_mut().enumerate() {
            *register = pod_read_unaligned(&input[plane * element_count + group * 32..][..32]);
        }
        let lanes = elements.as_chunks_mut::<16>().0;
        for (i, bytes) in rotate_indices(registers, N.ilog2()).into_iter().enumerate() {
            [lanes[i], lanes[N + i]] = cast(bytes);
        }
    }
}
