//! Output buffers, which several threads fill concurrently.

use std::marker::PhantomData;

use arrow::buffer::MutableBuffer;
use bytemuck::Pod;

use crate::{Result, error, memory};

/// Allocates a zeroed buffer for an array. Fails if it would exceed physical memory.
pub(super) fn allocate(shape: &[u64], element_size: usize) -> Result<MutableBuffer> {
    let bytes = shape.iter().try_fold(element_size as u64, |bytes, &len| bytes.checked_mul(len));
    let bytes = bytes.filter(|&bytes| bytes <= get_physical_memory_bytes()).ok_or_else(|| {
        error!(
            Invalid,
            "an array of shape {shape:?} does not fit in memory; select less, or read it in batches"
        )
    })?;
    Ok(memory::allocate_zeroed(bytes as usize))
}

fn get_physical_memory_bytes() -> u64 {
    // SAFETY: `sysconf` takes no pointers and has no side effects.
    let (pages, page_bytes) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    (pages as u64).saturating_mul(page_bytes as u64)
}

/// Reinterprets `bytes` as `T`. They must be aligned for `T`, unless they are empty.
pub(super) fn cast_elements<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
}

/// A buffer whose disjoint ranges are written by different threads.
pub(super) struct SharedBuffer<'a> {
    start: *mut u8,
    len: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: the bytes are accessed only through `slice_mut`, whose callers use disjoint ranges.
unsafe impl Sync for SharedBuffer<'_> {}

impl<'a> SharedBuffer<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len(), borrow: PhantomData }
    }

    /// The `len` bytes at `offset`.
    ///
    /// # Safety
    /// No other live slice from this buffer may overlap them.
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn slice_mut(&self, offset: usize, len: usize) -> &mut [u8] {
        assert!(offset <= self.len && len <= self.len - offset);
        // SAFETY: the range is inside the borrowed buffer, and the caller has exclusive access to
        // it.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(offset), len) }
    }
}
