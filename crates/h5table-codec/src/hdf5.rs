//! The filter classes for `H5Zregister` and HDF5's plugin loader.
//!
//! Nothing here calls libhdf5, so the classes work in any copy of it. They have no `set_local`:
//! declare filters with [`crate::complete_params`].

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::panic::{self, UnwindSafe};
use std::{ptr, slice};

use crate::{Error, Filter, Result, id, stage};

/// `H5Z_FLAG_OPTIONAL`: if encoding fails, libhdf5 skips the filter and reports no error.
const OPTIONAL: c_uint = 0x1;
/// `H5Z_FLAG_REVERSE`: the chunk is being read.
const REVERSE: c_uint = 0x100;
/// The largest chunk that the HDF5 1.10 format allows.
const MAX_CHUNK_BYTES: usize = u32::MAX as usize;

thread_local! {
    /// A panic cannot unwind through libhdf5, so it is stored here until the libhdf5 call returns.
    static PENDING_PANIC: RefCell<Option<Box<dyn Any + Send>>> = const { RefCell::new(None) };
}

/// Resumes the panic, if any, that a filter raised in this thread's last libhdf5 call.
///
/// Call it when libhdf5 reports an error, so that a bug is not mistaken for a damaged chunk.
pub fn resume_filter_panic() {
    if let Some(payload) = PENDING_PANIC.take() {
        panic::resume_unwind(payload);
    }
}

/// Runs `filter`, and stores a panic for [`resume_filter_panic`] if the libhdf5 call will fail.
fn catch_filter_panic<T>(flags: c_uint, filter: impl FnOnce() -> T + UnwindSafe) -> Option<T> {
    let fails_call = flags & REVERSE != 0 || flags & OPTIONAL == 0;
    let store_panic = |payload| {
        if fails_call {
            PENDING_PANIC.set(Some(payload));
        }
    };
    panic::catch_unwind(filter).map_err(store_panic).ok()
}

type FilterCallback = unsafe extern "C" fn(
    c_uint,
    usize,
    *const c_uint,
    usize,
    *mut usize,
    *mut *mut c_void,
) -> usize;

/// libhdf5's `H5Z_class2_t`.
#[repr(C)]
pub struct FilterClass {
    version: c_int,
    /// The filter's id.
    pub id: c_int,
    encoder_present: c_uint,
    decoder_present: c_uint,
    name: *const c_char,
    can_apply: *const c_void,
    set_local: *const c_void,
    filter: FilterCallback,
}

// SAFETY: the pointers are null, or point to constant strings.
unsafe impl Sync for FilterClass {}

impl FilterClass {
    const fn new<const ID: u16>(name: &'static CStr) -> Self {
        Self {
            version: 1,
            id: ID as c_int,
            encoder_present: 1,
            decoder_present: 1,
            name: name.as_ptr(),
            can_apply: ptr::null(),
            set_local: ptr::null(),
            filter: filter_callback::<ID>,
        }
    }
}

/// The filters that are missing from a libhdf5 built without compression libraries.
pub static CLASSES: &[FilterClass] = &[
    FilterClass::new::<{ id::DEFLATE }>(c"deflate"),
    FilterClass { encoder_present: 0, ..FilterClass::new::<{ id::SZIP }>(c"szip") },
    FilterClass { encoder_present: 0, ..FilterClass::new::<{ id::LZO }>(c"lzo") },
    FilterClass::new::<{ id::BZIP2 }>(c"bzip2"),
    FilterClass::new::<{ id::LZF }>(c"lzf"),
    FilterClass::new::<{ id::BLOSC }>(c"blosc"),
    FilterClass::new::<{ id::LZ4 }>(c"lz4"),
    FilterClass::new::<{ id::BITSHUFFLE }>(c"bitshuffle"),
    FilterClass::new::<{ id::ZSTD }>(c"zstd"),
    FilterClass::new::<{ id::BLOSC2 }>(c"blosc2"),
    PACKED,
];

/// The packed codec.
pub const PACKED: FilterClass = FilterClass::new::<{ id::PACKED }>(c"h5table packed");

/// Replaces `*buffer` with its filtered form, and returns the new length, or 0 on failure.
unsafe extern "C" fn filter_callback<const ID: u16>(
    flags: c_uint,
    param_count: usize,
    params: *const c_uint,
    len: usize,
    capacity: *mut usize,
    buffer: *mut *mut c_void,
) -> usize {
    // SAFETY: libhdf5 passes `param_count` parameters, and a buffer that contains `len` bytes.
    let (params, input) = unsafe {
        let params =
            if param_count == 0 { &[] } else { slice::from_raw_parts(params, param_count) };
        (params, slice::from_raw_parts((*buffer).cast::<u8>(), len))
    };
    let result =
        catch_filter_panic(flags, || apply_filter(ID, params, flags & REVERSE != 0, input));
    let Some(Ok(output)) = result else { return 0 };
    if output.is_empty() {
        return 0;
    }
    // SAFETY: libhdf5 allocates and frees chunk buffers with the C allocator. The new one is as
    // long as `output`, and `input` is not used again.
    unsafe {
        let replacement = libc::malloc(output.len());
        if replacement.is_null() {
            return 0;
        }
        ptr::copy_nonoverlapping(output.as_ptr(), replacement.cast(), output.len());
        libc::free(buffer.replace(replacement));
        *capacity = output.len();
    }
    output.len()
}

/// Applies one filter. Returns an empty buffer if it cannot encode `input`. libhdf5 does not pass
/// the decoded size, so the output buffer is doubled until it is large enough.
fn apply_filter(id: u16, params: &[u32], reverse: bool, input: &[u8]) -> Result<Vec<u8>> {
    let filter = Filter { id, optional: false, params: params.to_vec(), name: String::new() };
    let stage =
        stage::create_stage(&filter, stage::InputLayout { element_bytes: 1, shuffled: false })?;
    let mut out = Vec::new();
    if !reverse {
        return Ok(if stage.encode(input, &mut out)? { out } else { Vec::new() });
    }
    let mut len = stage.decoded_len(input).unwrap_or(input.len() * 4).max(1);
    loop {
        out = vec![0; len.min(MAX_CHUNK_BYTES)];
        match stage.decode(input, &mut out) {
            Err(Error::TooLong { .. }) if len < MAX_CHUNK_BYTES => len *= 2,
            result => {
                out.truncate(result?);
                return Ok(out);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filter_panic_is_resumed_once_if_the_call_fails() {
        for (flags, expected) in [(0, true), (REVERSE | OPTIONAL, true), (OPTIONAL, false)] {
            assert_eq!(catch_filter_panic::<()>(flags, || panic!("filter bug")), None);
            assert_eq!(panic::catch_unwind(resume_filter_panic).is_err(), expected, "{flags:#x}");
            resume_filter_panic();
        }
    }
}
