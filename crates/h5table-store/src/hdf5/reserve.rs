//! Keeps a large file's metadata in a few regions, so that a remote reader needs few requests.
//!
//! libhdf5 puts new metadata into free metadata space, and else at the end of the file, between chunks.
//! So when it runs out, we create anonymous datasets there, and delete them once a chunk follows them.
//! That leaves a free region in proportion to the file, which later transactions fill.

use hdf5_metno_sys::h5d::{H5D_layout_t, H5Dcreate_anon};
use hdf5_metno_sys::h5f::{H5F_fspace_strategy_t, H5Fget_create_plist};
use hdf5_metno_sys::h5p::*;
use hdf5_metno_sys::h5t::H5T_STD_U8LE;

use super::driver::{CONTEXT, FileGrowth};
use super::library::{Guard, Id, call, open};
use super::values;
use crate::Result;

/// A compact dataset is stored in its object header, which is limited to 64 KiB.
const PLACEHOLDER_BYTES: u64 = 32 << 10;
/// A region is a sixteenth of the file, so a file under 512 KiB has none.
const FILE_BYTES_PER_PLACEHOLDER: u64 = 16 * PLACEHOLDER_BYTES;
const MAX_PLACEHOLDERS: u64 = 16;

#[derive(Default)]
pub struct MetadataReservation {
    placeholders: Vec<Id>,
}

/// Other files would lose the region when they are closed.
fn has_persistent_free_space(guard: &Guard, file: &Id) -> Result<bool> {
    let creation = open!(guard, H5Fget_create_plist(file.0))?;
    let (mut strategy, mut persist) = (H5F_fspace_strategy_t::default(), 0);
    call!(
        guard,
        H5Pget_file_space_strategy(creation.0, &mut strategy, &mut persist, std::ptr::null_mut())
    )?;
    Ok(persist != 0 && strategy == H5F_fspace_strategy_t::H5F_FSPACE_STRATEGY_FSM_AGGR)
}

impl MetadataReservation {
    /// Call this after each chunk is written, within the same call into the library.
    pub fn update_reservation(&mut self, guard: &Guard, file: &Id) -> Result<()> {
        let (FileGrowth { data, metadata }, end) =
            CONTEXT.with_borrow(|context| (context.growth, context.end));
        if !self.placeholders.is_empty() {
            if data {
                self.release();
            }
            return Ok(());
        }
        let count = (end / FILE_BYTES_PER_PLACEHOLDER).min(MAX_PLACEHOLDERS);
        if metadata && count > 0 && has_persistent_free_space(guard, file)? {
            let (space, creation) = (
                values::create_space(guard, &[PLACEHOLDER_BYTES], None)?,
                open!(guard, H5Pcreate(*H5P_CLS_DATASET_CREATE))?,
            );
            call!(guard, H5Pset_layout(creation.0, H5D_layout_t::H5D_COMPACT))?;
            for _ in 0..count {
                self.placeholders.push(open!(
                    guard,
                    H5Dcreate_anon(file.0, *H5T_STD_U8LE, space.0, creation.0, H5P_DEFAULT)
                )?);
            }
        }
        Ok(())
    }

    /// Frees the region. If it is at the end of the file, the file shrinks.
    pub fn release(&mut self) {
        self.placeholders.clear();
    }
}
