//! Bitmasks with one bit per element.

use multiversion::multiversion;

/// The number of words in a mask of `len` bits.
pub fn word_count(len: usize) -> usize {
    len.div_ceil(64)
}

/// The bits of the last word that a mask of `len` bits uses.
pub fn tail_mask(len: usize) -> u64 {
    u64::MAX >> (len.wrapping_neg() % 64)
}

#[multiversion(targets("x86_64+avx2+popcnt"))]
pub fn count_ones(mask: &[u64]) -> usize {
    mask.iter().map(|word| word.count_ones() as usize).sum()
}

/// The positions of the set bits of a word, ascending.
#[inline(always)]
pub fn iter_word_ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

/// The positions of the set bits, ascending.
#[inline(always)]
pub fn iter_ones(mask: &[u64]) -> impl Iterator<Item = usize> {
    mask.iter().enumerate().flat_map(|(i, &word)| iter_word_ones(word).map(move |bit| i * 64 + bit))
}

/// Builds a mask word from `predicate` applied to at most 64 items.
#[inline(always)]
pub fn build_word<T>(items: impl IntoIterator<Item = T>, predicate: impl Fn(T) -> bool) -> u64 {
    items.into_iter().enumerate().fold(0, |word, (i, item)| word | u64::from(predicate(item)) << i)
}

/// Deposits the low bits of `bits` at the set bits of `mask`, like `pdep`.
#[inline(always)]
pub fn deposit_bits(bits: u64, mask: u64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("bmi2") {
        // SAFETY: BMI2 was detected.
        return unsafe { std::arch::x86_64::_pdep_u64(bits, mask) };
    }
    iter_word_ones(mask)
        .enumerate()
        .fold(0, |word, (source_bit, target_bit)| word | (bits >> source_bit & 1) << target_bit)
}

/// Extracts the bits of `bits` selected by `mask` into the low bits, like `pext`.
#[inline(always)]
pub fn extract_bits(bits: u64, mask: u64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("bmi2") {
        // SAFETY: BMI2 was detected.
        return unsafe { std::arch::x86_64::_pext_u64(bits, mask) };
    }
    iter_word_ones(mask)
        .enumerate()
        .fold(0, |word, (target_bit, source_bit)| word | (bits >> source_bit & 1) << target_bit)
}

/// Moves the selected keys to the front.
pub fn compact_keys(mask: &[u64], keys: &mut [i64]) {
    let mut selected_count = 0;
    for (start, &word) in (0..).step_by(64).zip(mask) {
        #[cfg(target_arch = "x86_64")]
        if word.count_ones() > 16 && start + 64 <= keys.len() && is_x86_feature_detected!("avx2") {
            // SAFETY: AVX2 was detected.
            selected_count += unsafe { compact_word(word, &mut keys[selected_count..start + 64]) };
            continue;
        }
        for bit in iter_word_ones(word) {
            keys[selected_count] = keys[start + bit];
            selected_count += 1;
        }
    }
}

/// Moves the keys that `word` selects among the last 64 to the front, four at a time. Returns their
/// count.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn compact_word(word: u64, keys: &mut [i64]) -> usize {
    use bytemuck::{cast, cast_slice, pod_read_unaligned};

    /// For each 4-bit mask: the 32-bit lane permutation that compacts its keys, and their count.
    static PERMUTATIONS: [([u32; 8], usize); 16] = {
        let (mut permutations, mut i) = ([([0; 8], 0); 16], 0);
        while i < 64 {
            let (key, (lanes, count)) = (i as u32 % 4, &mut permutations[i / 4]);
            (lanes[2 * *count], lanes[2 * *count + 1]) = (2 * key, 2 * key + 1);
            *count += (i / 4) >> key & 1;
            i += 1;
        }
        permutations
    };
    let (start, mut selected_count) = (keys.len() - 64, 0);
    for bit in (0..64).step_by(4) {
        let (lanes, count) = PERMUTATIONS[(word >> bit) as usize % 16];
        let group = pod_read_unaligned(cast_slice(&keys[start + bit..][..4]));
        let permuted = std::arch::x86_64::_mm256_permutevar8x32_epi32(group, cast(lanes));
        keys[selected_count..selected_count + 4].copy_from_slice(&cast::<_, [i64; 4]>(permuted));
        selected_count += count;
    }
    selected_count
}
