//! The packed codec as a standard HDF5 filter plugin.
//!
//! It is a separate library because programs such as `h5dump` cannot load the Python extension. It
//! does not link libhdf5, so it works with any copy that loads it.

use std::ffi::c_int;

use h5table_codec::hdf5::{FilterClass, PACKED};

const H5PL_TYPE_FILTER: c_int = 0;

static CLASS: FilterClass = PACKED;

/// Returns the plugin type: a filter.
#[unsafe(no_mangle)]
pub extern "C" fn H5PLget_plugin_type() -> c_int {
    H5PL_TYPE_FILTER
}

/// Returns the filter class.
#[unsafe(no_mangle)]
pub extern "C" fn H5PLget_plugin_info() -> &'static FilterClass {
    &CLASS
}
