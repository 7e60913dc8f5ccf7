//! The virtual file driver, which gives libhdf5 an [`Image`] for a file.
//!
//! It has no `lock` callback: we lock in Rust, and libhdf5 then leaves the superblock's status flags
//! alone, so that a killed writer's file reopens.
//!
//! A panic in a callback aborts the process: a failure status would be reported as a damaged file.

use std::cell::RefCell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_ulong, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{ptr, slice};

use hdf5_metno_sys::h5fd::H5FDregister;
use hdf5_metno_sys::h5i::hid_t;

use super::external::ExternalFilePolicy;
use super::library::{Guard, call};
use crate::disk::{Image, LocalDisk};
use crate::{Error, Result};

const METADATA: c_int = 1;
const RAW: c_int = 3;
/// `H5FD_FEAT_AGGREGATE_METADATA` and `H5FD_FEAT_AGGREGATE_SMALLDATA`. Without the features that
/// buffer data, every write reaches the image immediately.
const FEATURES: c_ulong = 0x01 | 0x10;

/// What the callbacks share with the libhdf5 call that is in progress on this thread.
#[derive(Default)]
pub struct Context {
    /// The file that the call opens. Any other that it requests is external.
    pub image_to_open: Option<Arc<Image>>,
    pub external_policy: Option<Arc<ExternalFilePolicy>>,
    /// The end-of-allocation address that libhdf5 last set.
    pub end: u64,
    pub growth: FileGrowth,
    /// While set, a read of raw data is not done, and its range is stored here.
    pub skipped_read: Option<Range<u64>>,
    /// A callback's error, which libhdf5 cannot propagate.
    pub failure: Option<Error>,
}

/// Which types of allocation have extended the file.
#[derive(Clone, Copy, Default)]
pub struct FileGrowth {
    pub data: bool,
    pub metadata: bool,
}

thread_local! {
    pub static CONTEXT: RefCell<Context> = RefCell::default();
}

/// `H5FD_t`, followed by our own fields. The bindings declare it, and the class, wrongly.
#[repr(C)]
struct DriverFile {
    public: [u64; 10],
    image: Arc<Image>,
    end: u64,
}

/// `H5FD_class_t`. Runs of callbacks that we leave null are arrays.
#[repr(C)]
struct Class {
    version: c_uint,
    value: c_int,
    name: *const c_char,
    max_address: u64,
    close_degree: c_int,
    terminate_to_dxpl_free: [usize; 11],
    open: unsafe extern "C" fn(*const c_char, c_uint, hid_t, u64) -> *mut DriverFile,
    close: unsafe extern "C" fn(*mut DriverFile) -> c_int,
    compare: usize,
    query: extern "C" fn(*const DriverFile, &mut c_ulong) -> c_int,
    type_map_to_free: [usize; 3],
    get_eoa: extern "C" fn(&DriverFile, c_int) -> u64,
    set_eoa: extern "C" fn(&mut DriverFile, c_int, u64) -> c_int,
    get_eof: extern "C" fn(&DriverFile, c_int) -> u64,
    get_handle: usize,
    read: unsafe extern "C" fn(&DriverFile, c_int, hid_t, u64, usize, *mut c_void) -> c_int,
    write: unsafe extern "C" fn(&DriverFile, c_int, hid_t, u64, usize, *const c_void) -> c_int,
    vectors_to_flush: [usize; 5],
    truncate: extern "C" fn(&DriverFile, hid_t, bool) -> c_int,
    lock_to_ctl: [usize; 4],
    free_list_map: [c_int; 7],
}

const _: () = assert!(size_of::<Class>() == 336 && std::mem::offset_of!(DriverFile, image) == 80);

/// The driver's identifier.
pub fn get_driver_id(guard: &Guard) -> Result<hid_t> {
    static ID: OnceLock<Result<hid_t>> = OnceLock::new();
    let class = Class {
        version: 1,
        value: 0x4835,
        name: c"h5table".as_ptr(),
        max_address: 1 << 61,
        close_degree: 1,
        terminate_to_dxpl_free: [0; 11],
        open,
        close,
        compare: 0,
        query,
        type_map_to_free: [0; 3],
        get_eoa,
        set_eoa,
        get_eof,
        get_handle: 0,
        read,
        write,
        vectors_to_flush: [0; 5],
        truncate,
        lock_to_ctl: [0; 4],
        // As in the default driver, so that both read the free-space records alike.
        free_list_map: [METADATA, METADATA, METADATA, RAW, RAW, METADATA, METADATA],
    };
    ID.get_or_init(|| call!(guard, H5FDregister((&raw const class).cast()))).clone()
}

fn open_external(path: &Path, external_policy: Option<&ExternalFilePolicy>) -> Result<Arc<Image>> {
    let path =
        external_policy.unwrap_or(&ExternalFilePolicy::default()).resolve_allowed_path(path)?;
    Ok(Arc::new(Image::for_reading(Arc::new(LocalDisk::open(&path, false)?))?))
}

unsafe extern "C" fn open(
    name: *const c_char,
    _flags: c_uint,
    _access: hid_t,
    _max: u64,
) -> *mut DriverFile {
    // SAFETY: the name ends in NUL.
    let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()));
    CONTEXT.with_borrow_mut(|context| {
        match context
            .image_to_open
            .take()
            .map_or_else(|| open_external(path, context.external_policy.as_deref()), Ok)
        {
            Ok(image) => Box::into_raw(Box::new(DriverFile { public: [0; 10], image, end: 0 })),
            Err(error) => {
                // libhdf5 tries several paths. A policy error is more informative than `NotFound`.
                if context
                    .failure
                    .as_ref()
                    .is_none_or(|earlier| *earlier.kind() == crate::ErrorKind::NotFound)
                {
                    context.failure = Some(error);
                }
                ptr::null_mut()
            }
        }
    })
}

unsafe extern "C" fn close(file: *mut DriverFile) -> c_int {
    // SAFETY: `open` made the box, and libhdf5 closes each file once.
    drop(unsafe { Box::from_raw(file) });
    0
}

extern "C" fn query(_file: *const DriverFile, features: &mut c_ulong) -> c_int {
    *features = FEATURES;
    0
}

extern "C" fn get_eoa(file: &DriverFile, _memory_type: c_int) -> u64 {
    file.end
}

extern "C" fn set_eoa(file: &mut DriverFile, memory_type: c_int, end: u64) -> c_int {
    let has_grown = end > std::mem::replace(&mut file.end, end);
    let _ = CONTEXT.try_with(|context| {
        let mut context = context.borrow_mut();
        context.end = end;
        context.growth.data |= has_grown && memory_type == RAW;
        context.growth.metadata |= has_grown && memory_type != RAW;
    });
    0
}

extern "C" fn get_eof(file: &DriverFile, _memory_type: c_int) -> u64 {
    file.image.size()
}

unsafe extern "C" fn read(
    file: &DriverFile,
    memory_type: c_int,
    _: hid_t,
    offset: u64,
    len: usize,
    out: *mut c_void,
) -> c_int {
    let skip_read = |context: &RefCell<Context>| {
        context.borrow_mut().skipped_read.as_mut().map(|range| *range = offset..offset + len as u64)
    };
    if memory_type == RAW && CONTEXT.try_with(skip_read).is_ok_and(|range| range.is_some()) {
        return 0;
    }
    // SAFETY: libhdf5 passes a buffer of `len` bytes. It may be uninitialised, so it is zeroed
    // before a `Disk` sees it.
    let out = unsafe {
        out.cast::<u8>().write_bytes(0, len);
        slice::from_raw_parts_mut(out.cast(), len)
    };
    let Err(error) = file.image.read(offset, out, memory_type != RAW) else { return 0 };
    let _ = CONTEXT.try_with(|context| context.borrow_mut().failure = Some(error));
    -1
}

unsafe extern "C" fn write(
    file: &DriverFile,
    _: c_int,
    _: hid_t,
    offset: u64,
    len: usize,
    bytes: *const c_void,
) -> c_int {
    // SAFETY: libhdf5 passes `len` bytes.
    file.image.write(offset, unsafe { slice::from_raw_parts(bytes.cast(), len) });
    0
}

extern "C" fn truncate(file: &DriverFile, _: hid_t, _closing: bool) -> c_int {
    file.image.set_size(file.end);
    0
}
