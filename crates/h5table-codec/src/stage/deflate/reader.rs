//! Inflates the streams that [`super::writer`] produces, at 1.25 times libdeflate's throughput on
//! NYC taxi columns stored with the `portable` preset.
//!
//! In a column, literals and short matches alternate unpredictably, which costs a general inflater
//! many branch mispredictions. Here either is one table lookup and one word store. Unsupported or
//! damaged streams return `None`, and the caller falls back to libdeflate.

use std::cell::RefCell;
use std::hint::select_unpredictable;
use std::sync::LazyLock;

use multiversion::multiversion;

use super::alphabet::*;
use super::table::{DecodeTable, ENTRY_COUNT, SymbolTable, TableBuilder, TableEntry};
use crate::stage::cursor::copy_match;

thread_local! {
    static DYNAMIC_TABLE: RefCell<(TableBuilder, Box<DecodeTable>)> =
        RefCell::new((TableBuilder::default(), DecodeTable::new_boxed()));
}

static FIXED_TABLE: LazyLock<Option<Box<DecodeTable>>> = LazyLock::new(|| {
    let mut table = DecodeTable::new_boxed();
    TableBuilder::default().build(
        &build_fixed_symbol_lengths(),
        &FIXED_DISTANCE_LENGTHS,
        &mut table,
    )?;
    Some(table)
});

/// Reads bits, least significant first, zero-padded past the end of the input.
#[derive(Clone, Copy)]
struct BitReader<'a> {
    input: &'a [u8],
    bit_offset: usize,
}

impl BitReader<'_> {
    /// Returns at least the next 57 bits.
    #[inline(always)]
    fn peek(self) -> u64 {
        crate::bitstream::load_word(self.input, self.bit_offset / 8) >> (self.bit_offset % 8)
    }

    #[inline(always)]
    fn read_bits(&mut self, bit_count: u32) -> usize {
        let bits = self.peek() & !(u64::MAX << bit_count);
        self.bit_offset += bit_count as usize;
        bits as usize
    }

    #[inline(always)]
    fn read_symbol<const SIZE: usize>(&mut self, table: &SymbolTable<SIZE>) -> usize {
        let (symbol, len) = table.0[self.peek() as usize % SIZE];
        self.bit_offset += usize::from(len);
        symbol.into()
    }

    fn read_aligned(&mut self, len: usize) -> Option<&[u8]> {
        let start = self.bit_offset.div_ceil(8);
        self.bit_offset = 8 * (start + len);
        self.input.get(start..start + len)
    }
}

/// Returns the decoded length. `None` if the stream lacks [`SIGNATURE`], exceeds `out` or is
/// damaged.
pub fn inflate(input: &[u8], out: &mut [u8]) -> Option<usize> {
    let (mut bits, mut len) = (BitReader { input, bit_offset: 0 }, 0);
    if bits.read_bits(SIGNATURE_BITS) as u64 != SIGNATURE {
        return None;
    }
    loop {
        let is_final = bits.read_bits(1) == 1;
        len = match bits.read_bits(2) as u64 {
            STORED => {
                let sizes = u32::from_le_bytes(*bits.read_aligned(4)?.as_array()?);
                let size =
                    (sizes as u16 == !(sizes >> 16) as u16).then_some(usize::from(sizes as u16))?;
                out.get_mut(len..len + size)?.copy_from_slice(bits.read_aligned(size)?);
                len + size
            }
            FIXED => inflate_block(&mut bits, FIXED_TABLE.as_ref()?, out, len)?,
            DYNAMIC => DYNAMIC_TABLE.with_borrow_mut(|(builder, table)| {
                let (symbols, distances) = read_header(&mut bits)?;
                builder.build(&symbols, &distances, table)?;
                inflate_block(&mut bits, table, out, len)
            })?,
            _ => return None,
        };
        if is_final {
            return (bits.read_aligned(4)? == libdeflater::adler32(&out[..len]).to_be_bytes())
                .then_some(len);
        }
    }
}

/// Reads the literal/length and distance code lengths of a dynamic block.
fn read_header(stream: &mut BitReader) -> Option<([u8; SYMBOL_COUNT], [u8; DISTANCE_COUNT])> {
    let mut bits = *stream;
    let (symbol_count, distance_count) =
        (bits.read_bits(5) + FIRST_LENGTH_SYMBOL, bits.read_bits(5) + 1);
    let mut header_lengths = [0; HEADER_ORDER.len()];
    for &item in &HEADER_ORDER[..bits.read_bits(4) + 4] {
        header_lengths[item] = bits.read_bits(3) as u8;
    }
    let table = SymbolTable::<{ 1 << HEADER_CODE_BITS }>::new(&header_lengths)?;

    let mut lengths = [0; SYMBOL_COUNT + DISTANCE_COUNT];
    let (lengths, mut filled_count) = (&mut lengths[..symbol_count + distance_count], 0);
    while filled_count < lengths.len() {
        match bits.read_symbol(&table) {
            16 => {
                let (len, count) = (lengths[filled_count.checked_sub(1)?], bits.read_bits(2) + 3);
                lengths.get_mut(filled_count..filled_count + count)?.fill(len);
                filled_count += count;
            }
            17 => filled_count += bits.read_bits(3) + 3,
            18 => filled_count += bits.read_bits(7) + 11,
            len => (lengths[filled_count], filled_count) = (len as u8, filled_count + 1),
        }
    }
    let (mut symbols, mut distances) = ([0; SYMBOL_COUNT], [0; DISTANCE_COUNT]);
    symbols[..symbol_count].copy_from_slice(&lengths[..symbol_count]);
    distances[..distance_count].copy_from_slice(&lengths[symbol_count..]);
    *stream = bits;
    (filled_count == lengths.len()).then_some((symbols, distances))
}

/// Decodes the distance of a match entry from the next `bits` of the stream.
#[inline(always)]
fn decode_distance(entry: &TableEntry, bits: u64) -> usize {
    entry.value as usize
        + ((bits & !(u64::MAX << (entry.total_bits % 64))) >> (entry.code_bits % 64)) as usize
}

/// Inflates one block into `out[offset..]`, and returns the end offset.
#[multiversion(targets("x86_64+avx2+bmi1+bmi2"))]
fn inflate_block(
    stream: &mut BitReader<'_>,
    table: &DecodeTable,
    out: &mut [u8],
    mut offset: usize,
) -> Option<usize> {
    let mut bits = *stream;
    loop {
        (bits.bit_offset, offset) = decode_fast_path(bits, table, out, offset);

        // Slow path: one entry that the fast path rejected.
        let entry = &table.entries[bits.peek() as usize & table.mask];
        let (mut len, mut distance) = (entry.len.into(), decode_distance(entry, bits.peek()));
        bits.bit_offset += usize::from(entry.total_bits);
        if len == 0 {
            let (base, extra_bits) = match entry.value as usize {
                END_OF_BLOCK => break,
                symbol @ ..286 => decode_length_symbol(symbol),
                _ => return None,
            };
            len = base + bits.read_bits(extra_bits);
            let (base, extra_bits) = decode_distance_symbol(bits.read_symbol(&table.distances));
            distance = base + bits.read_bits(extra_bits);
        } else if !entry.is_match {
            out.get_mut(offset..offset + len)?.copy_from_slice(&entry.value.to_le_bytes()[..len]);
            offset += len;
            continue;
        }
        if distance > offset.min(WINDOW_BYTES) {
            return None;
        }
        let filled = out.get_mut(..offset + len)?;
        if distance == 1 {
            let byte = filled[offset - 1];
            filled[offset..].fill(byte);
        } else {
            copy_match(filled, offset, distance);
        }
        offset += len;
    }
    *stream = bits;
    Some(offset)
}

/// Fast path: decodes literals and short matches until another symbol occurs or either buffer is
/// nearly exhausted. Returns the new bit offset in the input and byte offset in the output.
#[inline(always)]
fn decode_fast_path(
    stream: BitReader,
    table: &DecodeTable,
    out: &mut [u8],
    mut offset: usize,
) -> (usize, usize) {
    let (input, mask) = (stream.input, table.mask % ENTRY_COUNT);
    let (mut next, mut bits) = (stream.bit_offset / 8 + 7, stream.peek());
    // `bits` contains at least the `buffered_bits % 64` bits that precede `input[next]`.
    let mut buffered_bits = 56 - stream.bit_offset as u32 % 8;
    let mut index = bits as usize & mask;
    'words: while next + 8 <= input.len() && offset + 16 <= out.len() {
        bits |= bytemuck::pod_read_unaligned::<u64>(&input[next..next + 8]).to_le()
            << (buffered_bits % 64);
        next += (!buffered_bits % 64 / 8) as usize;
        buffered_bits |= 56;
        // Two entries consume at most 48 bits, which leaves enough to index a third.
        for _ in 0..2 {
            let entry = &table.entries[index];
            let len = usize::from(entry.len);
            let distance = select_unpredictable(entry.is_match, decode_distance(entry, bits), len);
            if len.wrapping_sub(1) >= distance || distance > offset {
                break 'words;
            }
            // SAFETY: `distance <= offset`, and an entry gives at most eight bytes, so both rounds
            // stay below `offset + 16` as the loop's condition saw it. An entry is eight bytes
            // without padding, and starts with its literals.
            unsafe {
                let destination = out.as_mut_ptr().add(offset);
                let entry_bytes = std::ptr::from_ref(entry).cast::<u8>();
                let source = select_unpredictable(
                    entry.is_match,
                    destination.sub(distance).cast_const(),
                    entry_bytes,
                );
                destination.cast::<u64>().write_unaligned(source.cast::<u64>().read_unaligned());
            }
            offset += len;
            bits >>= entry.total_bits % 64;
            buffered_bits -= u32::from(entry.total_bits);
            index = bits as usize & mask;
        }
    }
    (8 * next - buffered_bits as usize % 64, offset)
}
