//! Writes deflate blocks.

use multiversion::multiversion;

use super::alphabet::*;
use super::huffman::{self, HuffmanCode};
use super::matches::Match;
use crate::bitstream::BitWriter;

/// Below this symbol count, a dynamic code does not offset the cost of its header and decode table.
const MIN_DYNAMIC_SYMBOLS: u32 = 96;
const MAX_STORED_BYTES: usize = 0xffff;

/// Writes one zlib stream.
pub struct ZlibWriter<'a>(BitWriter<'a>);

impl<'a> ZlibWriter<'a> {
    /// An upper bound on the encoded size of `len` bytes in `block_count` blocks.
    pub fn max_encoded_len(len: usize, block_count: usize) -> usize {
        len + 6 * (len / MAX_STORED_BYTES + block_count) + 32
    }

    pub fn new(out: &'a mut [u8]) -> Self {
        let mut writer = BitWriter::new(out);
        writer.push(SIGNATURE, SIGNATURE_BITS);
        Self(writer)
    }

    /// Ends the stream, and returns its length.
    pub fn finish(mut self, adler32: u32) -> usize {
        self.0.push_aligned(&adler32.to_be_bytes())
    }

    pub fn write_stored(&mut self, data: &[u8], is_final: bool) {
        let mut blocks = data.chunks(MAX_STORED_BYTES);
        while let Some(block) = blocks.next() {
            self.0.push(u64::from(is_final && blocks.len() == 0) | STORED << 1, 3);
            let len = block.len() as u32;
            self.0.push_aligned(&(len | !len << 16).to_le_bytes());
            self.0.push_aligned(block);
        }
    }

    /// Writes `data` as a Huffman block, or as stored blocks if that would exceed `max_bytes`.
    pub fn write_block(
        &mut self,
        data: &[u8],
        matches: &[Match],
        max_bytes: usize,
        is_final: bool,
    ) {
        let counts = count_symbols(data, matches);
        let (symbols, distances, header) =
            if counts.symbols.iter().sum::<u32>() < MIN_DYNAMIC_SYMBOLS {
                (build_fixed_symbol_lengths(), FIXED_DISTANCE_LENGTHS, None)
            } else {
                let symbols = huffman::compute_lengths(&counts.symbols, SYMBOL_BITS);
                let distances = huffman::compute_lengths(&counts.distances, DISTANCE_BITS);
                (symbols, distances, Some(build_header(&symbols, &distances)))
            };
        let encoded_bits = |counts: &[u32], lengths: &[u8]| -> usize {
            counts.iter().zip(lengths).map(|(&count, &len)| count as usize * usize::from(len)).sum()
        };
        let bits = header.iter().flatten().map(|code| usize::from(code.len)).sum::<usize>()
            + encoded_bits(&counts.symbols, &symbols)
            + encoded_bits(&counts.distances, &distances)
            + counts.extra_bits;
        if bits / 8 > max_bytes.min(data.len()) {
            return self.write_stored(data, is_final);
        }
        self.0.push(u64::from(is_final) | if header.is_some() { DYNAMIC } else { FIXED } << 1, 3);
        header
            .into_iter()
            .flatten()
            .for_each(|code| self.0.push(code.bits.into(), code.len.into()));
        write_symbols(
            &mut self.0,
            data,
            matches,
            &huffman::build_codes(&symbols),
            &huffman::build_codes(&distances),
        );
    }
}

struct SymbolCounts {
    symbols: [u32; SYMBOL_COUNT],
    distances: [u32; DISTANCE_COUNT],
    extra_bits: usize,
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt"))]
fn count_symbols(data: &[u8], matches: &[Match]) -> SymbolCounts {
    let mut counts =
        SymbolCounts { symbols: [0; SYMBOL_COUNT], distances: [0; DISTANCE_COUNT], extra_bits: 0 };
    // Four histograms avoid a store-to-load dependency on frequent bytes.
    let mut histograms = [[0u32; 256]; 4];
    let mut count_literals = |literals: &[u8]| {
        let (groups, rest) = literals.as_chunks::<4>();
        for group in groups {
            histograms
                .iter_mut()
                .zip(group)
                .for_each(|(histogram, &byte)| histogram[usize::from(byte)] += 1);
        }
        histograms
            .iter_mut()
            .zip(rest)
            .for_each(|(histogram, &byte)| histogram[usize::from(byte)] += 1);
    };
    let mut offset = 0;
    for lz_match in matches {
        if offset < lz_match.start as usize {
            count_literals(&data[offset..lz_match.start as usize]);
        }
        let (length, distance) =
            (split_length(lz_match.len.into()), split_distance(lz_match.distance.into()));
        counts.symbols[length.symbol] += 1;
        counts.distances[distance.symbol] += 1;
        counts.extra_bits += (length.extra_bits + distance.extra_bits) as usize;
        offset = lz_match.start as usize + usize::from(lz_match.len);
    }
    count_literals(&data[offset..]);
    for histogram in histograms {
        counts.symbols.iter_mut().zip(histogram).for_each(|(count, increment)| *count += increment);
    }
    counts.symbols[END_OF_BLOCK] = 1;
    counts
}

#[multiversion(targets("x86_64+avx2+bmi1+bmi2+lzcnt"))]
fn write_symbols(
    writer: &mut BitWriter<'_>,
    data: &[u8],
    matches: &[Match],
    symbols: &[HuffmanCode; SYMBOL_COUNT],
    distances: &[HuffmanCode; DISTANCE_COUNT],
) {
    #[inline(always)]
    fn write_literals(
        writer: &mut BitWriter,
        literals: &[u8],
        symbols: &[HuffmanCode; SYMBOL_COUNT],
    ) {
        let mut write = |group: &[u8]| {
            let codes = group.iter().map(|&byte| symbols[usize::from(byte)]);
            let (bits, len) = codes.fold((0, 0), |(bits, len), code| {
                (bits | u64::from(code.bits) << len, len + u32::from(code.len))
            });
            writer.push(bits, len);
        };
        let (groups, rest) = literals.as_chunks::<4>();
        groups.iter().for_each(|group| write(group));
        write(rest);
    }
    let append_extra_bits = |code: HuffmanCode, split: SymbolSplit| {
        (
            u64::from(code.bits) | u64::from(split.extra) << code.len,
            u32::from(code.len) + split.extra_bits,
        )
    };
    // A local copy stays in registers.
    let mut local = std::mem::take(writer);
    let mut offset = 0;
    for lz_match in matches {
        if offset < lz_match.start as usize {
            write_literals(&mut local, &data[offset..lz_match.start as usize], symbols);
        }
        let (length, distance) =
            (split_length(lz_match.len.into()), split_distance(lz_match.distance.into()));
        let length = append_extra_bits(symbols[length.symbol], length);
        let distance = append_extra_bits(distances[distance.symbol], distance);
        local.push(length.0 | distance.0 << length.1, length.1 + distance.1);
        offset = lz_match.start as usize + usize::from(lz_match.len);
    }
    write_literals(&mut local, &data[offset..], symbols);
    local.push(symbols[END_OF_BLOCK].bits.into(), symbols[END_OF_BLOCK].len.into());
    *writer = local;
}

/// Builds the fields of a dynamic block header.
fn build_header(symbols: &[u8], distances: &[u8]) -> Vec<HuffmanCode> {
    let used_len =
        |lengths: &[u8]| lengths.iter().rposition(|&len| len > 0).map_or(0, |last| last + 1);
    let (symbols, distances) = (&symbols[..used_len(symbols)], &distances[..used_len(distances)]);
    let field = |value: usize, len| HuffmanCode { bits: value as u16, len };

    // Each item is a length, or a repeat with its extra bits.
    let (mut items, mut counts) = (Vec::with_capacity(SYMBOL_COUNT), [0; HEADER_ORDER.len()]);
    for run in [symbols, distances].concat().chunk_by(|a, b| a == b) {
        let mut remaining = run.len();
        while remaining > 0 {
            let (item, consumed, extra) = match (run[0], remaining) {
                (0, 11..) => (18, remaining.min(138), field(remaining.min(138) - 11, 7)),
                (0, 3..) => (17, remaining, field(remaining - 3, 3)),
                (_, 3..) if remaining < run.len() => {
                    (16, remaining.min(6), field(remaining.min(6) - 3, 2))
                }
                (len, _) => (usize::from(len), 1, HuffmanCode::default()),
            };
            items.push((item, extra));
            counts[item] += 1;
            remaining -= consumed;
        }
    }
    let lengths = huffman::compute_lengths(&counts, HEADER_CODE_BITS);
    let (codes, ordered) = (huffman::build_codes(&lengths), HEADER_ORDER.map(|item| lengths[item]));
    let ordered = &ordered[..used_len(&ordered).max(4)];

    let mut fields = vec![
        field(symbols.len() - FIRST_LENGTH_SYMBOL, 5),
        field(distances.len() - 1, 5),
        field(ordered.len() - 4, 4),
    ];
    fields.extend(ordered.iter().map(|&len| field(len.into(), 3)));
    fields.extend(items.into_iter().map(|(item, extra)| HuffmanCode {
        bits: codes[item].bits | extra.bits << codes[item].len,
        len: codes[item].len + extra.len,
    }));
    fields
}
