//! Starts libhdf5, owns its identifiers, and turns its error stack into an [`Error`].

use std::cell::Cell;
use std::ffi::{CStr, CString, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;

use h5table_codec::hdf5::{CLASSES, FilterClass};
use hdf5_metno_sys::h5::{H5dont_atexit, H5open, herr_t};
use hdf5_metno_sys::h5e::*;
use hdf5_metno_sys::h5i::{H5Idec_ref, hid_t};
use hdf5_metno_sys::h5z::H5Z_class2_t;

use crate::{Error, ErrorKind, Result, process};

/// Calls a libhdf5 function that signals failure with a negative result.
///
/// `$guard` is a `&`[`Guard`]. Each pointer must refer to as much memory as the function uses.
macro_rules! call {
    ($guard:expr, $call:expr) => {{
        let guard: &$crate::hdf5::library::Guard = $guard;
        // SAFETY: `guard` serialises calls, libhdf5 checks identifiers, and the caller passes valid pointers.
        let status = unsafe { $call };
        if (status as i64) < 0 { Err($crate::hdf5::library::get_last_error(guard)) } else { Ok(status) }
    }};
}

/// Like [`call`], for a function that returns a new identifier.
macro_rules! open {
    ($guard:expr, $call:expr) => {
        $crate::hdf5::library::call!($guard, $call).map($crate::hdf5::library::Id)
    };
}
pub(super) use {call, open};

/// Proof that this thread holds the lock around libhdf5. Every call into the library requires it.
pub struct Guard {
    _lock: process::Guard,
}

/// An identifier, which is closed on drop.
pub struct Id(pub hid_t);

impl Drop for Id {
    fn drop(&mut self) {
        let guard = Guard { _lock: process::lock() };
        // Closing a file whose image has expired may fail, and nothing can be done about it.
        let _ = call!(&guard, H5Idec_ref(self.0));
    }
}

/// `H5Z_class3_t`.
#[repr(C)]
struct FilterClass3 {
    class: H5Z_class2_t,
    feature_flags: u64,
}

unsafe extern "C" {
    // The bindings declare this one wrongly.
    fn H5PLset_loading_state(mask: c_uint) -> herr_t;
    // `H5Zregister` rejects the ids of deflate and SZIP, which our libhdf5 is built without.
    fn H5Z_register(class: *const FilterClass3) -> herr_t;
}

/// Takes the lock that every libhdf5 call needs, and initialises the library on first use.
pub fn acquire_lock() -> Result<Guard> {
    static INITIALIZED: OnceLock<Result<()>> = OnceLock::new();
    thread_local! {
        static IS_ERROR_PRINTING_DISABLED: Cell<bool> = const { Cell::new(false) };
    }
    let guard = Guard { _lock: process::lock() };
    INITIALIZED.get_or_init(|| initialize_library(&guard)).clone()?;
    // Each thread has its own error stack, which would be printed.
    if !IS_ERROR_PRINTING_DISABLED.replace(true) {
        call!(&guard, H5Eset_auto2(H5E_DEFAULT, None, ptr::null_mut()))?;
    }
    Ok(guard)
}

fn initialize_library(guard: &Guard) -> Result<()> {
    const { assert!(size_of::<FilterClass>() == size_of::<H5Z_class2_t>()) };
    // At exit, libhdf5 would flush open files while other threads still use them.
    call!(guard, H5dont_atexit())?;
    call!(guard, H5open())?;

    call!(guard, H5PLset_loading_state(0))?;
    for class in CLASSES {
        // SAFETY: `FilterClass` is laid out as `H5Z_class2_t`.
        let class = unsafe { ptr::from_ref(class).cast::<H5Z_class2_t>().read() };
        call!(
            guard,
            H5Z_register(&FilterClass3 {
                class: H5Z_class2_t { version: 3, ..class },
                feature_flags: 0
            })
        )?;
    }
    Ok(())
}

/// The innermost entry of the error stack, after a failed call.
#[cold]
pub fn get_last_error(_guard: &Guard) -> Error {
    unsafe extern "C" fn store_error(
        _depth: c_uint,
        entry: *const H5E_error2_t,
        out: *mut c_void,
    ) -> c_int {
        // SAFETY: libhdf5 passes a live entry, and `out` is the error below.
        let (entry, out) = unsafe { (&*entry, &mut *out.cast::<Error>()) };
        if entry.desc.is_null() {
            return 0;
        }
        // SAFETY: the description ends in NUL.
        let cause = unsafe { CStr::from_ptr(entry.desc) }.to_string_lossy();
        let is_not_found = [*H5E_NOTFOUND, *H5E_NLINKS].contains(&entry.min_num);
        *out = Error::new(if is_not_found { ErrorKind::NotFound } else { ErrorKind::Hdf5 }, cause);
        1
    }
    h5table_codec::hdf5::resume_filter_panic();
    let mut error = Error::new(ErrorKind::Hdf5, "libhdf5 failed");
    // SAFETY: `_guard` holds the lock, and `error` outlives the walk.
    unsafe {
        H5Ewalk2(
            H5E_DEFAULT,
            H5E_direction_t::H5E_WALK_UPWARD,
            Some(store_error),
            (&raw mut error).cast(),
        )
    };
    error
}

pub fn to_c_string(name: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(name).map_err(|error| {
        Error::new(
            ErrorKind::Unsupported,
            format_args!("HDF5 cannot store a NUL in this text (at byte {})", error.nul_position()),
        )
    })
}

/// A path, or an attribute's or a member's name, with its original bytes.
pub fn to_c_name(name: &str) -> Result<CString> {
    to_c_string(crate::encode_name(name))
}

/// The string that `get` copies into a buffer of the given size, returning its full length.
pub fn read_name(get: impl Fn(*mut std::ffi::c_char, usize) -> Result<isize>) -> Result<Vec<u8>> {
    let mut name = vec![0u8; get(ptr::null_mut(), 0)? as usize + 1];
    get(name.as_mut_ptr().cast(), name.len())?;
    name.pop();
    Ok(name)
}

/// A buffer of `count` zeroed elements, or an error if the allocation fails.
pub fn allocate_zeroed(count: u64, element_bytes: usize) -> Result<Vec<u8>> {
    let (mut buffer, bytes) = (Vec::new(), (count as usize).saturating_mul(element_bytes));
    if buffer.try_reserve_exact(bytes).is_err() {
        crate::bail!(Unsupported, "{count} elements of {element_bytes} bytes do not fit in memory");
    }
    buffer.resize(bytes, 0);
    Ok(buffer)
}
