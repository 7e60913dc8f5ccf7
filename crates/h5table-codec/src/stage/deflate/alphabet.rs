//! Constants of the deflate format (RFC 1951), and the tighter limits of our encoder.

pub const WINDOW_BYTES: usize = 32_768;
pub const MAX_MATCH: usize = 258;
pub const END_OF_BLOCK: usize = 256;
pub const FIRST_LENGTH_SYMBOL: usize = 257;
/// Literals, the end of a block, and lengths. The last two occur in the fixed code only.
pub const SYMBOL_COUNT: usize = 288;
pub const DISTANCE_COUNT: usize = 32;

pub const STORED: u64 = 0;
pub const FIXED: u64 = 1;
pub const DYNAMIC: u64 = 2;

/// The order of the code-length code's lengths in a dynamic block header.
pub const HEADER_ORDER: [usize; 19] =
    [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];
pub const HEADER_CODE_BITS: u8 = 7;

/// Maximum code lengths. The format allows 15 bits; with these limits, one table lookup decodes a
/// length and its distance.
pub const SYMBOL_BITS: u8 = 11;
pub const DISTANCE_BITS: u8 = 8;

/// Identifies our streams: the zlib header followed by an empty fixed block, which other encoders
/// rarely emit.
pub const SIGNATURE: u64 = 0x0178 | FIXED << 17;
pub const SIGNATURE_BITS: u32 = 26;

pub const FIXED_DISTANCE_LENGTHS: [u8; DISTANCE_COUNT] = [5; DISTANCE_COUNT];

pub fn build_fixed_symbol_lengths() -> [u8; SYMBOL_COUNT] {
    std::array::from_fn(|symbol| match symbol {
        144..256 => 9,
        256..280 => 7,
        _ => 8,
    })
}

/// A length or distance, encoded as a symbol and extra bits.
#[derive(Clone, Copy)]
pub struct SymbolSplit {
    pub symbol: usize,
    pub extra_bits: u32,
    pub extra: u32,
}

/// Encodes the leading `symbol_bits` bits of `value` as a symbol, and the others as extra bits.
#[inline(always)]
fn split_value(value: u32, symbol_bits: u32) -> SymbolSplit {
    let extra_bits = (value | 1 << (symbol_bits - 1)).ilog2() + 1 - symbol_bits;
    let symbol = (value >> extra_bits) + (extra_bits << (symbol_bits - 1));
    SymbolSplit { symbol: symbol as usize, extra_bits, extra: value & !(u32::MAX << extra_bits) }
}

/// Returns the base value of `symbol` and its extra bit count. The inverse of [`split_value`].
#[inline(always)]
fn decode_symbol(symbol: usize, symbol_bits: u32) -> (usize, u32) {
    let extra_bits = (symbol >> (symbol_bits - 1)).saturating_sub(1);
    ((symbol - (extra_bits << (symbol_bits - 1))) << extra_bits, extra_bits as u32)
}

#[inline(always)]
pub fn split_length(length: usize) -> SymbolSplit {
    if length == MAX_MATCH {
        return SymbolSplit { symbol: 285, extra_bits: 0, extra: 0 };
    }
    let split = split_value(length as u32 - 3, 3);
    SymbolSplit { symbol: FIRST_LENGTH_SYMBOL + split.symbol, ..split }
}

#[inline(always)]
pub fn split_distance(distance: usize) -> SymbolSplit {
    split_value(distance as u32 - 1, 2)
}

/// Returns the base length of `symbol` and its extra bit count.
#[inline(always)]
pub fn decode_length_symbol(symbol: usize) -> (usize, u32) {
    let (base, extra_bits) = decode_symbol(symbol - FIRST_LENGTH_SYMBOL, 3);
    if symbol == 285 { (MAX_MATCH, 0) } else { (base + 3, extra_bits) }
}

/// Returns the base distance of `symbol` and its extra bit count.
#[inline(always)]
pub fn decode_distance_symbol(symbol: usize) -> (usize, u32) {
    let (base, extra_bits) = decode_symbol(symbol, 2);
    (base + 1, extra_bits)
}
