//! The property lists for opening and creating files and objects.

use hdf5_metno_sys::h5f::{H5F_fspace_strategy_t, H5F_libver_t};
use hdf5_metno_sys::h5p::*;
use hdf5_metno_sys::h5t::{H5T_CSET_ASCII, H5T_CSET_UTF8};

use super::library::{Guard, Id, call, open, to_c_string};
use super::{driver, values};
use crate::bail;
use crate::{DatasetInfo, Datatype, Result, Values};

/// An object stores up to this many attributes or links in its header, where they are quickest to read.
const MAX_COMPACT: u32 = 32;
const MIN_DENSE: u32 = 24;

/// New objects get the 1.10 format in a file that has it, and otherwise that of 1.8, the first with
/// checksums and large attributes.
pub fn create_file_access_list(guard: &Guard, superblock_version: u8) -> Result<Id> {
    let (list, driver) =
        (open!(guard, H5Pcreate(*H5P_CLS_FILE_ACCESS))?, driver::get_driver_id(guard)?);
    call!(guard, H5Pset_driver(list.0, driver, std::ptr::null()))?;
    let min_version = if superblock_version >= 3 {
        H5F_libver_t::H5F_LIBVER_V110
    } else {
        H5F_libver_t::H5F_LIBVER_V18
    };
    call!(guard, H5Pset_libver_bounds(list.0, min_version, H5F_libver_t::H5F_LIBVER_V200))?;
    // No chunk cache: we move whole chunks, and read by position what libhdf5 wrote.
    call!(guard, H5Pset_cache(list.0, 0, 0, 0, 0.0))?;
    Ok(list)
}

/// Without times, equal content gives equal files, and a change dirties fewer pages.
fn create_object_creation_list(guard: &Guard, class: i64) -> Result<Id> {
    let list = open!(guard, H5Pcreate(class))?;
    call!(guard, H5Pset_obj_track_times(list.0, 0))?;
    call!(guard, H5Pset_attr_phase_change(list.0, MAX_COMPACT, MIN_DENSE))?;
    Ok(list)
}

pub fn create_file_creation_list(guard: &Guard, user_block: u64) -> Result<Id> {
    let list = create_object_creation_list(guard, *H5P_CLS_FILE_CREATE)?;
    call!(
        guard,
        H5Pset_file_space_strategy(
            list.0,
            H5F_fspace_strategy_t::H5F_FSPACE_STRATEGY_FSM_AGGR,
            1,
            1
        )
    )?;
    call!(guard, H5Pset_userblock(list.0, user_block))?;
    Ok(list)
}

pub fn create_group_creation_list(guard: &Guard) -> Result<Id> {
    let list = create_object_creation_list(guard, *H5P_CLS_GROUP_CREATE)?;
    call!(guard, H5Pset_link_phase_change(list.0, MAX_COMPACT, MIN_DENSE))?;
    Ok(list)
}

pub fn create_dataset_creation_list(guard: &Guard, info: &DatasetInfo, type_id: &Id) -> Result<Id> {
    let list = create_object_creation_list(guard, *H5P_CLS_DATASET_CREATE)?;
    if let Some(chunk_shape) = info.layout.get_chunk_shape() {
        call!(guard, H5Pset_chunk(list.0, chunk_shape.len() as _, chunk_shape.as_ptr()))?;
        for filter in &info.filters {
            let params =
                h5table_codec::complete_params(filter, info.datatype.element_type(), chunk_shape);
            call!(
                guard,
                H5Pset_filter(
                    list.0,
                    filter.id.into(),
                    filter.optional.into(),
                    params.len(),
                    params.as_ptr()
                )
            )?;
        }
    } else if !info.filters.is_empty() {
        bail!(Unsupported, "only a chunked dataset can have filters");
    }
    if let Some(fill) = info.fill.clone() {
        let is_text = matches!(info.datatype, Datatype::VarText { .. });
        let fill = if is_text { Values::Variable(vec![fill]) } else { Values::Fixed(fill) };
        values::write(&info.datatype, 1, &fill, |element| {
            call!(guard, H5Pset_fill_value(list.0, type_id.0, element))
        })?;
    }
    Ok(list)
}

/// Makes libhdf5 look for external storage beside the file, not in the working directory.
pub fn create_external_storage_access_list(guard: &Guard) -> Result<Id> {
    let (list, prefix) =
        (open!(guard, H5Pcreate(*H5P_CLS_DATASET_ACCESS))?, to_c_string("${ORIGIN}")?);
    call!(guard, H5Pset_efile_prefix(list.0, prefix.as_ptr()))?;
    Ok(list)
}

pub fn create_link_creation_list(guard: &Guard) -> Result<Id> {
    let list = open!(guard, H5Pcreate(*H5P_CLS_LINK_CREATE))?;
    call!(guard, H5Pset_char_encoding(list.0, H5T_CSET_UTF8))?;
    Ok(list)
}

pub fn create_attribute_creation_list(guard: &Guard, name: &str) -> Result<Id> {
    let list = open!(guard, H5Pcreate(*H5P_CLS_ATTRIBUTE_CREATE))?;
    let is_utf8 = !name.is_ascii() && str::from_utf8(&crate::encode_name(name)).is_ok();
    call!(
        guard,
        H5Pset_char_encoding(list.0, if is_utf8 { H5T_CSET_UTF8 } else { H5T_CSET_ASCII })
    )?;
    Ok(list)
}
