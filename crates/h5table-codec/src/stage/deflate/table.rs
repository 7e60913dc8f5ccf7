//! The inflater's lookup table. One entry contains several literals, or a length and its distance.

use super::alphabet::*;
use super::huffman::{self, HuffmanCode};

pub const ENTRY_COUNT: usize = 1 << SYMBOL_BITS;
/// The maximum match length that is copied as one word.
pub const MAX_SHORT_MATCH: usize = 8;

/// The decoded form of one bit pattern.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub struct TableEntry {
    /// The literal bytes, the base distance of a match, or a symbol for the slow path.
    pub value: u32,
    /// The bits to consume, including a distance's extra bits.
    pub total_bits: u8,
    /// `total_bits` without the extra bits.
    pub code_bits: u8,
    /// The output length in bytes. Zero for a slow-path symbol.
    pub len: u8,
    pub is_match: bool,
}

pub struct DecodeTable {
    pub entries: [TableEntry; ENTRY_COUNT],
    /// Selects the bits that index `entries`.
    pub mask: usize,
    pub distances: SymbolTable<{ 1 << DISTANCE_BITS }>,
}

/// A lookup table of `(symbol, code length)` pairs.
pub struct SymbolTable<const SIZE: usize>(pub [(u8, u8); SIZE]);

/// Whether the lengths make a complete code within the limit. Then every table entry is defined.
fn is_complete(lengths: &[u8], limit: u32) -> bool {
    let code_space = |&len: &u8| if len == 0 { 0 } else { 1u32 << 15 >> len };
    lengths.iter().all(|&len| u32::from(len) <= limit)
        && lengths.iter().map(code_space).sum::<u32>() == 1 << 15
}

impl<const SIZE: usize> SymbolTable<SIZE> {
    pub fn new<const N: usize>(lengths: &[u8; N]) -> Option<Self> {
        is_complete(lengths, SIZE.ilog2()).then(|| {
            let mut table = [(0, 0); SIZE];
            for (symbol, code) in iter_used_codes(&huffman::build_codes(lengths)) {
                let slots = table[code.bits.into()..].iter_mut().step_by(1 << code.len);
                slots.for_each(|slot| *slot = (symbol as u8, code.len));
            }
            Self(table)
        })
    }
}

fn iter_used_codes(codes: &[HuffmanCode]) -> impl Iterator<Item = (usize, HuffmanCode)> {
    codes.iter().copied().enumerate().filter(|(_, code)| code.len > 0)
}

/// Builds decode tables, reusing its allocations.
#[derive(Default)]
pub struct TableBuilder {
    /// `(code, entry)` pairs, indexed by code length.
    literals: [Vec<(u16, TableEntry)>; SYMBOL_BITS as usize + 1],
    non_literals: [Vec<(u16, TableEntry)>; SYMBOL_BITS as usize + 1],
}

impl DecodeTable {
    pub fn new_boxed() -> Box<Self> {
        Box::new(Self {
            entries: [TableEntry::default(); ENTRY_COUNT],
            mask: 0,
            distances: SymbolTable([(0, 0); _]),
        })
    }
}

impl TableBuilder {
    /// Fills `table`. `None` if a code is incomplete, or exceeds [`SYMBOL_BITS`] or
    /// [`DISTANCE_BITS`].
    pub fn build(
        &mut self,
        symbols: &[u8; SYMBOL_COUNT],
        distances: &[u8; DISTANCE_COUNT],
        table: &mut DecodeTable,
    ) -> Option<()> {
        table.distances =
            SymbolTable::new(distances).filter(|_| is_complete(symbols, SYMBOL_BITS.into()))?;
        let distances = huffman::build_codes(distances);
        let has_short_matches =
            symbols[FIRST_LENGTH_SYMBOL..][..MAX_SHORT_MATCH - 2].iter().any(|&len| len > 0);
        let width = if has_short_matches { SYMBOL_BITS } else { *symbols.iter().max()?.max(&9) };
        self.literals.iter_mut().chain(&mut self.non_literals).for_each(Vec::clear);

        for (symbol, code) in iter_used_codes(&huffman::build_codes(symbols)) {
            let is_literal = symbol < END_OF_BLOCK;
            let entry = TableEntry {
                total_bits: code.len,
                code_bits: code.len,
                len: is_literal.into(),
                is_match: false,
                value: symbol as u32,
            };
            let lists = if is_literal { &mut self.literals } else { &mut self.non_literals };
            lists[usize::from(code.len)].push((code.bits, entry));
            if (FIRST_LENGTH_SYMBOL..FIRST_LENGTH_SYMBOL + MAX_SHORT_MATCH - 2).contains(&symbol) {
                self.add_matches(decode_length_symbol(symbol).0, code, &distances[..30], width);
            }
        }

        // The table for `bits` bits starts as two copies of the table for `bits - 1`.
        let single_counts = self.literals.each_ref().map(Vec::len);
        for bits in 1..=usize::from(width) {
            table.entries.copy_within(..1 << (bits - 1), 1 << (bits - 1));
            self.add_sequences(bits, &single_counts);
            for &(code, entry) in self.literals[bits].iter().chain(&self.non_literals[bits]) {
                table.entries[usize::from(code) % ENTRY_COUNT] = entry;
            }
        }
        table.mask = (1 << width) - 1;
        Some(())
    }

    fn add_matches(
        &mut self,
        len: usize,
        length: HuffmanCode,
        distances: &[HuffmanCode],
        width: u8,
    ) {
        for (symbol, code) in
            iter_used_codes(distances).filter(|(_, code)| length.len + code.len <= width)
        {
            let (code_bits, (base, extra_bits)) =
                (length.len + code.len, decode_distance_symbol(symbol));
            let total_bits = code_bits + extra_bits as u8;
            let entry = TableEntry {
                total_bits,
                code_bits,
                len: len as u8,
                is_match: true,
                value: base as u32,
            };
            self.non_literals[usize::from(code_bits)]
                .push((length.bits | code.bits << length.len, entry));
        }
    }

    /// Adds the sequences of up to four literals whose codes take exactly `bits`.
    fn add_sequences(&mut self, bits: usize, single_counts: &[usize]) {
        let (shorter, [sequences, ..]) = self.literals.split_at_mut(bits) else { return };
        for last_bits in (1..bits).filter(|&last_bits| single_counts[last_bits] > 0) {
            for &(code, first) in
                shorter[bits - last_bits].iter().filter(|(_, first)| first.len < 4)
            {
                let extended = shorter[last_bits][..single_counts[last_bits]].iter().map(
                    |&(last_code, last)| {
                        let value = first.value | last.value << (8 * first.len);
                        let entry = TableEntry {
                            total_bits: bits as u8,
                            code_bits: bits as u8,
                            len: first.len + 1,
                            value,
                            ..first
                        };
                        (code | last_code << first.code_bits, entry)
                    },
                );
                sequences.extend(extended);
            }
        }
    }
}
