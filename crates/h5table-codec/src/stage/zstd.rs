//! Zstandard. Frames record their content size, which hdf5plugin requires.

use std::cell::RefCell;

use zstd::zstd_safe::{self, CCtx, DCtx};

use super::Stage;
use crate::{Error, Result};

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub struct Zstd {
    pub level: i32,
}

/// Replaces the content of `out` with one frame.
pub fn compress(input: &[u8], level: i32, out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    out.reserve(zstd_safe::compress_bound(input.len()));
    let written = COMPRESSOR.with_borrow_mut(|context| context.compress(out, input, level));
    written.map(drop).map_err(|code| Error::Invalid(zstd_safe::get_error_name(code).into()))
}

pub fn decompress(input: &[u8], out: &mut [u8]) -> Result<usize> {
    let limit = out.len();
    DECOMPRESSOR.with_borrow_mut(|context| context.decompress(out, input)).map_err(|code| {
        let too_small = zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize;
        if code.wrapping_neg() == too_small {
            Error::TooLong { limit }
        } else {
            Error::damaged("Zstandard", zstd_safe::get_error_name(code))
        }
    })
}

pub fn read_content_size(input: &[u8]) -> Option<usize> {
    zstd_safe::get_frame_content_size(input).ok()??.try_into().ok()
}

impl Stage for Zstd {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        decompress(input, out)
    }

    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        compress(input, self.level, out).map(|()| true)
    }

    fn decoded_len(&self, input: &[u8]) -> Option<usize> {
        read_content_size(input)
    }
}
