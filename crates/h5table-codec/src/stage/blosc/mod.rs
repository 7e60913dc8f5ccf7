//! Blosc and Blosc2. Blosc stores a single chunk; Blosc2 wraps its chunks in a frame.
//!
//! Implemented here because Blosc2 needs the same chunk code, so bindings to c-blosc would add C
//! libraries and remove almost nothing.

mod chunk;
mod compressor;
mod frame;

use super::Stage;
use crate::{Error, Result};
use compressor::Compressor;

const NAME: &str = "Blosc";

const SHUFFLE: u8 = 1;
const BITSHUFFLE: u8 = 2;
const DELTA: u8 = 3;
const TRUNCATE_PRECISION: u8 = 4;

/// The settings apply to encoding only: stored chunks are self-describing.
pub struct Blosc {
    is_blosc2: bool,
    element_bytes: usize,
    level: u32,
    filter: u32,
    compressor: u32,
}

fn make_unsupported_error(feature: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("Blosc data with {feature} is not supported"))
}

impl Blosc {
    /// In both versions, `params[2]` is the element size and `params[4..7]` are the level, the
    /// filter and the compressor.
    pub fn new(is_blosc2: bool, params: &[u32], default_element_bytes: usize) -> Self {
        let param = |i, default| params.get(i).copied().unwrap_or(default);
        let element_bytes =
            params.get(2).map_or(default_element_bytes, |&element_bytes| element_bytes as usize);
        let element_bytes = if (1..=255).contains(&element_bytes) { element_bytes } else { 1 };
        Self {
            is_blosc2,
            element_bytes,
            level: param(4, 5),
            filter: param(5, 1),
            compressor: param(6, 0),
        }
    }
}

impl Stage for Blosc {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        if self.is_blosc2 { frame::decode(input, out) } else { chunk::decode(input, out) }
    }

    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        if input.len() > chunk::MAX_BYTES {
            return Ok(false);
        }
        let compressor = Compressor::from_filter_param(self.compressor);
        if self.is_blosc2 {
            frame::encode(self, compressor, input, out)?;
        } else {
            chunk::encode(self, compressor, input, out)?;
        }
        Ok(true)
    }

    fn decoded_len(&self, input: &[u8]) -> Option<usize> {
        if self.is_blosc2 { frame::read_decoded_len(input) } else { chunk::read_decoded_len(input) }
            .ok()
    }
}
