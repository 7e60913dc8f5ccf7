//! Little-endian bit streams, shared by deflate and the packed codec.

/// Loads the little-endian `u64` at `offset`, zero-padded past the end of `data`.
#[inline]
pub fn load_word(data: &[u8], offset: usize) -> u64 {
    let rest = data.get(offset..).unwrap_or_default();
    match rest.first_chunk() {
        Some(&word) => u64::from_le_bytes(word),
        None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Writes bits, least significant first. The buffer needs eight bytes of spare capacity.
#[derive(Default)]
pub struct BitWriter<'a> {
    out: &'a mut [u8],
    offset: usize,
    pending: u64,
    pending_bits: u32,
}

impl<'a> BitWriter<'a> {
    #[inline(always)]
    pub fn new(out: &'a mut [u8]) -> Self {
        Self { out, ..Self::default() }
    }

    /// Appends the low `bit_count` bits of `bits`, at most 56.
    #[inline(always)]
    pub fn push(&mut self, bits: u64, bit_count: u32) {
        self.pending |= bits << self.pending_bits;
        self.pending_bits += bit_count;
        self.out[self.offset..self.offset + 8].copy_from_slice(&self.pending.to_le_bytes());
        self.offset += self.pending_bits as usize / 8;
        self.pending >>= self.pending_bits & 56;
        self.pending_bits %= 8;
    }

    /// Pads to a byte boundary and appends `bytes`. Returns the total bytes written.
    pub fn push_aligned(&mut self, bytes: &[u8]) -> usize {
        self.push(0, self.pending_bits.wrapping_neg() % 8);
        self.out[self.offset..][..bytes.len()].copy_from_slice(bytes);
        self.offset += bytes.len();
        self.offset
    }
}
