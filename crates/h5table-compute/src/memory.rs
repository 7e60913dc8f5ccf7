//! Buffers for large results.

use arrow::buffer::MutableBuffer;

/// Allocates a zeroed buffer, aligned for any numeric type. A large buffer requests huge pages,
/// which makes its page faults several times cheaper.
pub fn allocate_zeroed(byte_count: usize) -> MutableBuffer {
    // `vec!` gets untouched zero pages from the allocator, which Arrow's wider alignment forbids.
    let mut buffer = MutableBuffer::from(vec![0u128; byte_count.div_ceil(16)]);
    buffer.truncate(byte_count);
    advise_huge_pages(&mut buffer);
    buffer
}

/// Allocates `byte_count` bytes without zeroing them, and passes them to `initialize`.
///
/// The buffer is returned only if `initialize` succeeds. After an error or a panic it is freed
/// without being read.
///
/// # Safety
///
/// `initialize` must not read a byte before writing it, and must write every byte before it
/// returns `Ok`.
pub unsafe fn try_allocate_with<E>(
    byte_count: usize,
    initialize: impl FnOnce(&mut [u8]) -> Result<(), E>,
) -> Result<MutableBuffer, E> {
    let mut buffer = MutableBuffer::with_capacity(byte_count);
    // SAFETY: the capacity is at least `byte_count`, and the caller guarantees that each byte is
    // written before it is read.
    unsafe { buffer.set_len(byte_count) };
    advise_huge_pages(&mut buffer);
    initialize(&mut buffer)?;
    Ok(buffer)
}

#[cfg(target_os = "linux")]
fn advise_huge_pages(buffer: &mut MutableBuffer) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    if buffer.len() >= 2 * HUGE_PAGE_BYTES {
        let alignment_offset = buffer.as_ptr().align_offset(HUGE_PAGE_BYTES);
        let pages = &mut buffer.as_slice_mut()[alignment_offset..];
        let length = pages.len() / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
        // SAFETY: the range lies inside `buffer`, and this advice changes no content.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), length, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(_: &mut MutableBuffer) {}

/// Copies `bytes` into a buffer that is aligned for any numeric type.
pub fn copy_aligned(bytes: &[u8]) -> MutableBuffer {
    let mut buffer = MutableBuffer::with_capacity(bytes.len());
    buffer.extend_from_slice(bytes);
    buffer
}
