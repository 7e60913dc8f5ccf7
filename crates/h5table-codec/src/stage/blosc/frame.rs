//! A Blosc2 frame: a MessagePack header at fixed offsets, chunks, their offsets, and a trailer.
//!
//! With a `b2nd` metalayer in the header, the chunks contain an N-dimensional array in padded
//! blocks.

use super::compressor::Compressor;
use super::{Blosc, NAME, chunk};
use crate::stage::cursor::{ByteReader, check_decoded_len};
use crate::stage::slice_output;
use crate::{Error, Result};

const MAGIC: &[u8] = b"\x9e\xa8b2frame\0";
/// The offset of the metalayer count in the header.
const METALAYER_COUNT_OFFSET: usize = 92;
/// The end of a header without metalayers.
const EMPTY_METALAYERS: &[u8] = b"\x93\xcd\0\x07\xde\0\0\xdc\0\0";
const BASE_HEADER_BYTES: usize = 97;
/// A trailer without metalayers, up to its empty fingerprint.
const TRAILER: &[u8] = b"\x94\x01\x93\xcd\0\x06\xde\0\0\xdc\0\0\xce\0\0\0\x23\xd8\0";
const FINGERPRINT_BYTES: usize = 16;

struct Frame<'a> {
    chunks: ByteReader<'a>,
    offsets: ByteReader<'a>,
    element_bytes: usize,
    /// Includes the block padding of an N-dimensional array.
    total_bytes: usize,
    chunk_bytes: usize,
    axes: Option<Vec<AxisLengths>>,
}

/// The lengths along one axis of the array, its chunks and their blocks.
struct AxisLengths {
    array: usize,
    chunk: usize,
    block: usize,
}

impl<'a> Frame<'a> {
    fn parse(input: &'a [u8]) -> Result<Self> {
        let base_reader = ByteReader::new(NAME, input);
        if !input.starts_with(MAGIC) {
            return Err(base_reader.damaged("the frame magic number is missing"));
        }
        let read_field = |offset, bytes| base_reader.at_offset(offset)?.read_be(bytes);
        let chunks = base_reader.at_offset(read_field(11, 4)?)?;
        let (mut metalayers, mut axes) = (base_reader.at_offset(METALAYER_COUNT_OFFSET)?, None);
        for _ in 0..metalayers.read_be(2)? {
            let name_len = metalayers.read_byte()? & 31;
            let (name, offset) =
                (metalayers.read_bytes(name_len)?, metalayers.read_be(5)? as u32 as usize);
            if name == b"b2nd" || name == b"caterva" {
                axes = Some(parse_axes(base_reader.at_offset(offset)?)?);
            }
        }
        let (total_bytes, element_bytes, chunk_bytes) =
            (read_field(30, 8)?, read_field(48, 4)?, read_field(58, 4)?);
        Ok(Self {
            chunks,
            offsets: chunks.at_offset(read_field(39, 8)?)?,
            element_bytes,
            total_bytes,
            chunk_bytes,
            axes,
        })
    }

    fn decoded_len(&self) -> Result<usize> {
        let Some(axes) = &self.axes else { return Ok(self.total_bytes) };
        let len = axes.iter().try_fold(self.element_bytes, |len, axis| len.checked_mul(axis.array));
        len.ok_or_else(|| self.chunks.damaged("the array size overflows"))
    }

    /// Decodes all chunks consecutively into `out`, which is `total_bytes` long.
    fn decode_chunks(&self, out: &mut [u8]) -> Result<()> {
        let chunks = out.chunks_mut(self.chunk_bytes.max(1));
        let mut offsets = vec![0; chunks.len() * 8];
        check_decoded_len(NAME, chunk::decode(self.offsets.rest, &mut offsets), offsets.len())?;
        for (out, &offset) in chunks.zip(offsets.as_chunks().0) {
            match usize::try_from(i64::from_le_bytes(offset)) {
                Ok(start) => check_decoded_len(
                    NAME,
                    chunk::decode(self.chunks.at_offset(start)?.rest, out),
                    out.len(),
                )?,
                Err(_) => chunk::fill_special(offset[7] & 7, self.element_bytes, out),
            }
        }
        Ok(())
    }
}

fn parse_axes(metalayer: ByteReader) -> Result<Vec<AxisLengths>> {
    // The rank follows the metalayer's length, an array marker and a version.
    let rank = metalayer.at_offset(7)?.read_byte()?;
    let chunk_shape_offset = 9 + 9 * rank + 1;
    let parse_axis = |i| {
        let array = metalayer.at_offset(10 + 9 * i)?.read_be(8)?;
        let chunk = metalayer.at_offset(chunk_shape_offset + 1 + 5 * i)?.read_be(4)?;
        let block = metalayer.at_offset(chunk_shape_offset + 2 + 5 * (rank + i))?.read_be(4)?;
        if array == 0 || chunk == 0 || block == 0 {
            return Err(metalayer.damaged("an array, chunk or block dimension is zero"));
        }
        Ok(AxisLengths { array, chunk, block })
    };
    (0..rank).map(parse_axis).collect()
}

/// Copies an array from chunks of padded blocks into row-major order.
fn gather_blocks(
    axes: &[AxisLengths],
    element_bytes: usize,
    padded: &[u8],
    out: &mut [u8],
) -> Option<()> {
    // An element's offset is a sum of one term per axis, so the terms are precomputed for each
    // axis.
    let product = |get_len: fn(&AxisLengths) -> usize, initial| {
        axes.iter().map(get_len).try_fold(initial, usize::checked_mul)
    };
    let mut element_stride = element_bytes;
    let mut block_stride = product(|axis| axis.block, element_bytes)?;
    let mut chunk_stride = product(|axis| axis.chunk.div_ceil(axis.block), block_stride)?;
    if product(|axis| axis.array.div_ceil(axis.chunk), chunk_stride)? != padded.len() {
        return None;
    }
    let mut terms: Vec<Vec<usize>> = Vec::new();
    for &AxisLengths { array, chunk, block } in axes.iter().rev() {
        let term = |i| {
            i / chunk * chunk_stride
                + i % chunk / block * block_stride
                + i % chunk % block * element_stride
        };
        terms.push((0..array).map(term).collect());
        element_stride *= block;
        block_stride *= chunk.div_ceil(block);
        chunk_stride *= array.div_ceil(chunk);
    }
    let Some((last, (columns, outer_terms))) = axes.last().zip(terms.split_first()) else {
        out.copy_from_slice(padded);
        return Some(());
    };
    for (mut row_index, row) in out.chunks_mut(last.array * element_bytes).enumerate() {
        let mut start = 0;
        for terms in outer_terms {
            start += terms[row_index % terms.len()];
            row_index /= terms.len();
        }
        for (part, columns) in
            row.chunks_mut(last.chunk * element_bytes).zip(columns.chunks(last.chunk))
        {
            let starts = columns.iter().step_by(last.block);
            for (run, column) in part.chunks_mut(last.block * element_bytes).zip(starts) {
                run.copy_from_slice(&padded[start + column..][..run.len()]);
            }
        }
    }
    Some(())
}

pub fn read_decoded_len(input: &[u8]) -> Result<usize> {
    Frame::parse(input)?.decoded_len()
}

pub fn decode(input: &[u8], out: &mut [u8]) -> Result<usize> {
    let frame = Frame::parse(input)?;
    let out = slice_output(out, frame.decoded_len()?)?;
    match &frame.axes {
        _ if out.is_empty() => {}
        None => frame.decode_chunks(out)?,
        Some(axes) => {
            let make_shape_error =
                || Error::damaged(NAME, "the block layout does not match the array shape");
            // Bounds the allocation. Padding can almost double each axis, but real files stay far
            // below this limit.
            if frame.total_bytes > 16 * out.len() + (1 << 20) {
                return Err(make_shape_error());
            }
            let mut padded = vec![0; frame.total_bytes];
            frame.decode_chunks(&mut padded)?;
            gather_blocks(axes, frame.element_bytes, &padded, out).ok_or_else(make_shape_error)?;
        }
    }
    Ok(out.len())
}

/// Writes a single-chunk frame, which readers accept for an array of any rank.
pub fn encode(
    settings: &Blosc,
    compressor: Compressor,
    input: &[u8],
    out: &mut Vec<u8>,
) -> Result<()> {
    out.resize(BASE_HEADER_BYTES, 0);
    chunk::encode(settings, compressor, input, out)?;
    let stored_bytes = out.len() - BASE_HEADER_BYTES;
    chunk::encode(&Blosc { element_bytes: 8, level: 0, ..*settings }, compressor, &[0; 8], out)?;
    out.extend_from_slice(TRAILER);
    out.extend([0; FINGERPRINT_BYTES]);

    let codec = settings.level.min(9) as usize * 16 + usize::from(compressor.to_filter_param());
    let block_bytes = ByteReader::new(NAME, out).at_offset(BASE_HEADER_BYTES + 8)?.read_le(4)?;
    // Each field is a MessagePack marker, a size and a number.
    let fields = [
        (0xd2, 4, BASE_HEADER_BYTES),
        (0xcf, 8, out.len()),
        // Version 2 with 64-bit offsets; contiguous; the codec; never split.
        (0xa4, 4, 0x1200_0001 | codec << 8),
        (0xd3, 8, input.len()),
        (0xd3, 8, stored_bytes),
        (0xd2, 4, settings.element_bytes),
        (0xd2, 4, block_bytes),
        (0xd2, 4, input.len()),
        // Threads for compression and decompression, then "no metalayers in the trailer".
        (0xd1, 2, 0),
        (0xd1, 2, 1),
        (0xc2, 0, 0),
    ];
    let mut header = MAGIC.to_vec();
    for (marker, bytes, value) in fields {
        header.push(marker);
        header.extend(&(value as u64).to_be_bytes()[8 - bytes..]);
    }
    header.extend([
        0xd8,
        6,
        0,
        0,
        0,
        0,
        0,
        chunk::select_filter(settings),
        compressor.to_filter_param(),
    ]);
    header.extend([0; 9]);
    header.extend(EMPTY_METALAYERS);
    out[..BASE_HEADER_BYTES].copy_from_slice(&header);
    Ok(())
}
