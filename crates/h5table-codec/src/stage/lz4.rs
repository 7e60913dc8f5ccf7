//! LZ4 in the HDF Group's framing: the total and block sizes, then blocks with their sizes.

use super::cursor::{ByteReader, check_decoded_len};
use super::{Stage, slice_output};
use crate::{Error, Result};

const DEFAULT_BLOCK_BYTES: usize = 1 << 30;

pub struct Lz4 {
    /// Zero selects the default.
    pub block_bytes: usize,
}

/// Replaces the content of `out` with one raw LZ4 block.
pub fn compress(input: &[u8], out: &mut Vec<u8>) -> Result<()> {
    out.resize(lz4_flex::block::get_maximum_output_size(input.len()), 0);
    let len = lz4_flex::block::compress_into(input, out);
    out.truncate(len.map_err(|error| Error::Invalid(error.to_string()))?);
    Ok(())
}

pub fn decompress(input: &[u8], out: &mut [u8]) -> Result<usize> {
    lz4_flex::block::decompress_into(input, out).map_err(|error| Error::damaged("LZ4", error))
}

impl Stage for Lz4 {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        let mut reader = ByteReader::new("LZ4", input);
        let out = slice_output(out, reader.read_be(8)?)?;
        for block in out.chunks_mut(reader.read_be(4)?.max(1)) {
            let stored_len = reader.read_be(4)?;
            let stored = reader.read_bytes(stored_len)?;
            if stored.len() == block.len() {
                block.copy_from_slice(stored);
            } else {
                check_decoded_len("LZ4", decompress(stored, block), block.len())?;
            }
        }
        Ok(out.len())
    }

    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let requested = if self.block_bytes == 0 { DEFAULT_BLOCK_BYTES } else { self.block_bytes };
        let block_bytes = requested.min(input.len()).max(1);
        out.extend((input.len() as u64).to_be_bytes());
        out.extend((block_bytes as u32).to_be_bytes());
        let mut compressed = Vec::new();
        for block in input.chunks(block_bytes) {
            compress(block, &mut compressed)?;
            let stored = if compressed.len() < block.len() { &compressed } else { block };
            out.extend((stored.len() as u32).to_be_bytes());
            out.extend_from_slice(stored);
        }
        Ok(true)
    }

    fn decoded_len(&self, input: &[u8]) -> Option<usize> {
        ByteReader::new("LZ4", input).read_be(8).ok()
    }
}
