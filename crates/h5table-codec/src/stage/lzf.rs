//! LZF in h5py's format: a raw stream. The filter is skipped for incompressible chunks.

use lzf::LzfError;

use super::{Stage, copy_uncompressed};
use crate::{Error, Result};

pub struct Lzf;

impl Stage for Lzf {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        match lzf::decompress(input, out.len()) {
            Ok(decoded) => copy_uncompressed(&decoded, out),
            Err(LzfError::BufferTooSmall) => Err(Error::TooLong { limit: out.len() }),
            Err(error) => Err(Error::damaged("LZF", error)),
        }
    }

    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        Ok(lzf::compress(input).map(|compressed| *out = compressed).is_ok())
    }
}
