//! Shares memory between NumPy and Arrow.

use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::buffer::{Buffer, MutableBuffer};
use numpy::ndarray::ArrayView1;
use numpy::{PyArray1, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;

/// Keeps the memory of a NumPy array alive.
#[pyclass(frozen, module = "h5table._core")]
struct BufferOwner(MutableBuffer);

/// A writable array of `dtype` over `buffer`, which is copied only if something else shares it.
pub fn into_numpy<'py>(
    py: Python<'py>,
    buffer: Buffer,
    dtype: &str,
) -> PyResult<Bound<'py, PyAny>> {
    let unshared = if buffer.ptr_offset() == 0 { buffer.into_mutable() } else { Err(buffer) };
    let memory = unshared.unwrap_or_else(|shared| {
        let mut copy = h5table::memory::allocate_zeroed(shared.len());
        copy.copy_from_slice(&shared);
        copy
    });
    let owner = Bound::new(py, BufferOwner(memory))?;
    let view = ArrayView1::from(owner.get().0.as_slice());
    // SAFETY: `owner` becomes the array's base, and Rust never accesses or moves its bytes again.
    let bytes = unsafe { PyArray1::borrow_from_array(&view, owner.clone().into_any()) };
    bytes.call_method1(intern!(py, "view"), (dtype,))
}

/// The elements of `array` in C order and native byte order. Copies only if they are not.
pub fn from_numpy(array: &Bound<'_, PyAny>) -> PyResult<Buffer> {
    let py = array.py();
    let native = array.getattr(intern!(py, "dtype"))?.call_method1("newbyteorder", ("=",))?;
    let contiguous = py.import("numpy")?.call_method1("require", (array, native, "CAE"))?;
    let bytes = contiguous.call_method1("reshape", (-1,))?.call_method1("view", ("u1",))?;
    let bytes = bytes.cast_into::<PyArray1<u8>>()?;
    let length = bytes.len();
    let Some(start) = NonNull::new(bytes.data()).filter(|_| length > 0) else {
        return Ok(MutableBuffer::new(0).into());
    };
    let owner = Arc::new(AssertUnwindSafe(bytes.unbind()));
    // SAFETY: `bytes` is contiguous and `length` long, and NumPy neither frees nor resizes an
    // array while `owner` refers to it.
    Ok(unsafe { Buffer::from_custom_allocation(start, length, owner) })
}
