//! The filter implementations, one per module.

mod bitshuffle;
mod blosc;
mod bzip2;
mod cursor;
mod deflate;
pub mod fletcher32;
mod lz4;
mod lzf;
mod lzo;
mod shuffle;
mod szip;
pub mod zstd;

use crate::packed::Packed;
use crate::{Error, Filter, Result, id};

/// One filter with its parameters.
pub trait Stage: Send + Sync {
    /// Decodes into the start of `out`, and returns the decoded length.
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize>;

    /// Encodes into the empty `out`. Returns false if the filter cannot encode `input`, as with LZF
    /// on incompressible data.
    fn encode(&self, _input: &[u8], _out: &mut Vec<u8>) -> Result<bool> {
        Ok(false)
    }

    /// The decoded length, if `input` or the parameters record it.
    fn decoded_len(&self, _input: &[u8]) -> Option<usize> {
        None
    }

    fn can_encode(&self) -> bool {
        true
    }
}

/// The layout of a filter's input.
#[derive(Clone, Copy)]
pub struct InputLayout {
    /// The element size in bytes.
    pub element_bytes: usize,
    /// Whether the previous filter was the shuffle.
    pub shuffled: bool,
}

pub fn create_stage(filter: &Filter, layout: InputLayout) -> Result<Box<dyn Stage>> {
    let element_bytes = layout.element_bytes;
    let param = |i: usize| filter.params.get(i).copied();
    Ok(match filter.id {
        id::DEFLATE => Box::new(deflate::Deflate { level: param(0).unwrap_or(6), layout }),
        id::SHUFFLE => Box::new(shuffle::Shuffle(param(0).map_or(element_bytes, |n| n as usize))),
        id::FLETCHER32 => Box::new(fletcher32::Fletcher32),
        id::SZIP => Box::new(szip::Szip::new(&filter.params)?),
        id::LZO => Box::new(lzo::Lzo),
        id::BZIP2 => Box::new(bzip2::Bzip2 { level: param(0).unwrap_or(9) }),
        id::LZF => Box::new(lzf::Lzf),
        id::BLOSC => Box::new(blosc::Blosc::new(false, &filter.params, element_bytes)),
        id::BLOSC2 => Box::new(blosc::Blosc::new(true, &filter.params, element_bytes)),
        id::LZ4 => Box::new(lz4::Lz4 { block_bytes: param(0).unwrap_or(0) as usize }),
        id::BITSHUFFLE => Box::new(bitshuffle::Bitshuffle::new(&filter.params, element_bytes)?),
        id::ZSTD => Box::new(zstd::Zstd { level: param(0).map_or(3, |level| level as i32) }),
        id::PACKED => Box::new(Packed::new(&filter.params, element_bytes)),
        id => {
            let name = if filter.name.is_empty() { "unnamed" } else { &filter.name };
            return Err(Error::Unsupported { id, name: name.into() });
        }
    })
}

/// Returns the first `len` bytes of `out`, or [`Error::TooLong`] if it is shorter.
pub fn slice_output(out: &mut [u8], len: usize) -> Result<&mut [u8]> {
    let limit = out.len();
    out.get_mut(..len).ok_or(Error::TooLong { limit })
}

/// Copies uncompressed `input` to the start of `out`, and returns its length.
pub fn copy_uncompressed(input: &[u8], out: &mut [u8]) -> Result<usize> {
    slice_output(out, input.len())?.copy_from_slice(input);
    Ok(input.len())
}
