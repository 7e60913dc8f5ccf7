//! Float encodings: scaled decimals, and the exponent/mantissa split for other floats.

use super::dictionary;
use super::node_encoder::{EncodingPass, NodeEncoder, overwrite_patched, sample_keys};
use crate::packed::blocks::MinMax;
use crate::packed::decimal::{self, Decimal, MAX_EXPONENT};
use crate::packed::numeric::NumericType;
use crate::packed::wire::tag;
use crate::packed::{bits, mask, positions};

/// The typical width of the dictionary code for a sign and an exponent.
const SPLIT_HIGH_BITS: u32 = 6;

/// Chooses the decimal exponent that minimises the encoded size of a sample. `None` if no exponent
/// is smaller than the unscaled mantissas.
pub fn choose_exponent(numeric_type: NumericType, keys: &[i64]) -> Option<u8> {
    let mantissa_bits =
        numeric_type.mantissa_bits().filter(|_| numeric_type != NumericType::F16)?;
    let (sampled, element_bits) = (sample_keys(keys), 8 * numeric_type.bytes());
    let (mut best, mut min_size) = (None, sampled.len() * mantissa_bits as usize);
    for exponent in 0..=MAX_EXPONENT {
        let decimal = Decimal::new(numeric_type, exponent);
        let (mut exceptions, mut max_magnitude) = (0, 0);
        for key in sampled.clone() {
            let integer = decimal.to_integer(key);
            if decimal.is_exact(integer, key) {
                max_magnitude = max_magnitude.max(integer.unsigned_abs());
            } else {
                exceptions += 1;
            }
        }
        let integer_bits = sampled.len() * bits::bit_width(max_magnitude) as usize;
        // A small sample can underestimate the exception rate, so exceptions count double.
        let size = integer_bits + exceptions * 2 * element_bits;
        if size < min_size {
            (best, min_size) = (Some(exponent), size);
        }
        if exceptions == 0 || integer_bits >= min_size {
            break;
        }
    }
    best
}

/// Writes `keys` as decimals, with patches for the keys that do not round-trip.
pub fn write_decimal(numeric_type: NumericType, mut exponent: u8, keys: &[i64], out: &mut Vec<u8>) {
    let (mut integers, mut exceptions) =
        (vec![0; keys.len()], vec![0; mask::word_count(keys.len())]);
    let mut patches;
    loop {
        decimal::to_integers(
            Decimal::new(numeric_type, exponent),
            keys,
            &mut integers,
            &mut exceptions,
        );
        patches = mask::iter_ones(&exceptions).map(|i| keys[i]).collect::<Vec<_>>();
        // The sample may have missed the values with more digits. One more digit costs 3.3 bits per
        // element, and a patch costs about twelve times that.
        match choose_exponent(numeric_type, &patches) {
            Some(larger_exponent)
                if larger_exponent > exponent
                    && patches.len() * 12
                        > keys.len() * usize::from(larger_exponent - exponent) =>
            {
                exponent = larger_exponent;
            }
            _ => break,
        }
    }
    if !patches.is_empty() {
        out.push(tag::PATCHED);
        positions::write_positions(&exceptions, keys.len(), out);
        overwrite_patched(&exceptions, &mut integers);
    }
    out.extend([tag::DECIMAL, exponent]);
    NodeEncoder::for_child(EncodingPass::Linear).write(&mut integers, out);
    if !patches.is_empty() {
        NodeEncoder::new(numeric_type, None)
            .starting_at(EncodingPass::Transform)
            .write(&mut patches, out);
    }
}

/// Estimates the bits per key of a split node. `None` if all keys have the same sign, where a frame
/// of reference is as compact.
pub fn estimate_split_bits(numeric_type: NumericType, bounds: MinMax) -> Option<u32> {
    numeric_type
        .mantissa_bits()
        .filter(|_| bounds.min < 0 && bounds.max >= 0)
        .map(|low| low + SPLIT_HIGH_BITS)
}

/// Writes signs and exponents dictionary-encoded, and mantissas bit-packed.
pub fn write_split(numeric_type: NumericType, keys: &mut [i64], out: &mut Vec<u8>) {
    let low_bits = numeric_type.mantissa_bits().unwrap_or(0);
    let mut highs: Vec<_> = keys.iter().map(|key| key >> low_bits).collect();
    out.extend([tag::SPLIT, low_bits as u8]);
    match dictionary::build_dictionary(&highs, MinMax::from_keys(&highs), highs.len()) {
        Some(dictionary) => dictionary.write(&mut highs, out),
        None => NodeEncoder::for_child(EncodingPass::Blocks).write(&mut highs, out),
    }
    keys.iter_mut().for_each(|key| *key &= bits::max_code(low_bits) as i64);
    NodeEncoder::for_child(EncodingPass::Blocks).write(keys, out);
}
