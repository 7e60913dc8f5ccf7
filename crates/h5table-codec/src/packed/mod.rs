//! The packed codec, and queries on the encoded form. `docs/packed.md` specifies the format.
//!
//! Every number maps losslessly to a *key*: an `i64` with the same sort order. A chunk's keys are
//! stored as a small tree of encodings whose leaves are bit-packed blocks. Most encodings preserve
//! order, so a range of values maps to a range of packed codes.
//!
//! Elements are little-endian. Bit `i` of a mask is bit `i % 64` of word `i / 64`, and corresponds
//! to element `i` of the chunk.

mod bits;
mod blocks;
mod chunk;
mod decimal;
mod decode;
mod encode;
mod mask;
mod node;
mod numeric;
mod positions;
mod query;
mod strings;
mod wire;

pub use chunk::{Chunk, Sum, ValueRange, VerifiedChunk};

use crate::stage::{Stage, slice_output};
use crate::{ElementType, Result, bitstream};

/// The maximum number of elements in a chunk.
pub const MAX_ELEMENTS: usize = 1 << 25;
/// The maximum size of a decoded chunk in bytes.
pub const MAX_BYTES: usize = 1 << 30;

/// The number of elements that share a bit width and a frame of reference.
const BLOCK_LEN: usize = 256;

/// The packed filter. Its parameters affect encoding only: stored chunks are self-describing.
pub(crate) struct Packed {
    element_type: ElementType,
    fill: Option<[u8; 8]>,
}

impl Packed {
    /// Builds the filter parameters: the type code, the element size and, for numbers, the low and
    /// high 32 bits of the fill value.
    pub fn build_params(element_type: ElementType, fill: Option<&[u8]>) -> Vec<u32> {
        let mut params =
            vec![wire::encode_type_code(element_type).into(), element_type.bytes() as u32];
        if let Some(fill) =
            fill.filter(|fill| fill.len() == element_type.bytes() && fill.len() <= 8)
        {
            let bits = bitstream::load_word(fill, 0);
            params.extend([bits as u32, (bits >> 32) as u32]);
        }
        params
    }

    pub fn new(params: &[u32], element_bytes: usize) -> Self {
        let declared = match *params {
            [type_code, bytes, ..] => wire::decode_element_type(type_code, bytes as usize),
            _ => None,
        };
        let fill = match *params {
            [_, _, low, high] => Some((u64::from(high) << 32 | u64::from(low)).to_le_bytes()),
            _ => None,
        };
        Self {
            element_type: declared.unwrap_or(ElementType::Bytes { bytes: element_bytes.max(1) }),
            fill,
        }
    }
}

impl Stage for Packed {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        let (header, body) = wire::read_header(input)?;
        let out = slice_output(out, header.decoded_len())?;
        Chunk::from_parts(header, body)?.decode(0..header.len, out)?;
        Ok(header.decoded_len())
    }

    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        // The output of a previous filter may not be a multiple of the element size.
        let is_aligned = input.len().is_multiple_of(self.element_type.bytes());
        let element_type =
            if is_aligned { self.element_type } else { ElementType::Bytes { bytes: 1 } };
        encode::encode_chunk(element_type, self.fill, input, out)?;
        Ok(true)
    }

    fn decoded_len(&self, input: &[u8]) -> Option<usize> {
        wire::read_header(input).ok().map(|(header, _)| header.decoded_len())
    }
}
