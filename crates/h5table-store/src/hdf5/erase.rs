//! Finds the bytes that a change frees, so that the commit can erase the old values in them.

use std::ops::Range;

use hdf5_metno_sys::h5f::{H5F_mem_t, H5F_sect_info_t, H5Fget_free_sections};
use hdf5_metno_sys::h5l::{H5L_info2_t, H5Lget_info2};
use hdf5_metno_sys::h5p::H5P_DEFAULT;

use super::driver::CONTEXT;
use super::handle::Handle;
use super::library::{Guard, call, to_c_name};
use super::object::get_hard_link_address;
use crate::{Datatype, ErrorKind, Layout, ObjectKind, Result, Values, join};

/// Variable-length elements are cleared this many at a time.
const ELEMENTS_PER_WRITE: u64 = 1 << 16;

/// A version 1 object header of a named datatype, which libhdf5 can delete. No header is smaller.
const STUB_OBJECT_HEADER: [[u8; 8]; 5] = [
    // One message, one link, and 24 bytes of messages.
    [1, 0, 1, 0, 1, 0, 0, 0],
    [24, 0, 0, 0, 0, 0, 0, 0],
    // A datatype message of 16 bytes: an integer of one byte and 8 bits.
    [3, 0, 16, 0, 0, 0, 0, 0],
    [0x10, 0, 0, 0, 1, 0, 0, 0],
    [0, 0, 8, 0, 0, 0, 0, 0],
];

impl Handle {
    /// Runs `operation`, which frees `ranges`. They are marked first, since it may also reuse them.
    pub fn free_ranges<T>(
        &mut self,
        ranges: Vec<Range<u64>>,
        operation: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        ranges.iter().for_each(|range| self.image.mark_freed(range.clone()));
        operation(self)
            .inspect_err(|_| ranges.into_iter().for_each(|range| self.image.unmark_freed(range)))
    }

    /// The stored bytes of a dataset, without those of the chunks that start inside `retained_shape`.
    pub fn list_stored_ranges(
        &mut self,
        guard: &Guard,
        path: &str,
        retained_shape: Option<&[u64]>,
    ) -> Result<Vec<Range<u64>>> {
        let file_size = self.image.size();
        let dataset = self.get_dataset(guard, path)?;
        let info = dataset.read_info()?;
        if let (Layout::Contiguous { offset: Some(offset) }, None) = (&info.layout, retained_shape)
            && !info.datatype.is_variable()
        {
            let bytes = super::values::count_elements(&info.shape) * info.datatype.size() as u64;
            return Ok(Vec::from_iter(Some(*offset..offset.saturating_add(bytes))));
        }
        let mut chunks = dataset.list_chunks(file_size)?.unwrap_or_default();
        if let Some(shape) = retained_shape {
            chunks.retain(|chunk| chunk.start.iter().zip(shape).any(|(start, len)| start >= len));
        }
        Ok(chunks
            .iter()
            .map(|chunk| chunk.offset..chunk.offset.saturating_add(chunk.bytes))
            .collect())
    }

    /// Prepares to delete the objects that are reachable only through `path`, and returns the
    /// ranges of their stored elements.
    pub fn prepare_removal(&mut self, guard: &Guard, path: &str) -> Result<Vec<Range<u64>>> {
        // SAFETY: all zeros is a valid value of this C struct.
        let mut link: H5L_info2_t = unsafe { std::mem::zeroed() };
        call!(guard, H5Lget_info2(self.file.0, to_c_name(path)?.as_ptr(), &mut link, H5P_DEFAULT))?;
        let (mut freed, mut damaged_addresses) = (Vec::new(), Vec::new());
        let root = get_hard_link_address(&link).map(|address| (path.to_owned(), address));
        let mut pending = Vec::from_iter(root);
        while let Some((path, address)) = pending.pop() {
            match self.prepare_object_removal(guard, &path, &mut freed) {
                Ok(children) => pending.extend(children),
                // The driver failed, so the object may be intact.
                Err(error) if CONTEXT.with_borrow(|context| context.failure.is_some()) => {
                    return Err(error);
                }
                Err(error) if matches!(error.kind(), ErrorKind::Hdf5 | ErrorKind::Damaged) => {
                    damaged_addresses.push(address)
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::NotFound) => {}
                Err(error) => return Err(error),
            }
        }
        self.replace_damaged_headers(guard, &damaged_addresses)?;
        Ok(freed)
    }

    /// Returns the path and the address of each child that is deleted with this object.
    fn prepare_object_removal(
        &mut self,
        guard: &Guard,
        path: &str,
        freed: &mut Vec<Range<u64>>,
    ) -> Result<Vec<(String, u64)>> {
        let identity = self.read_identity(guard, path)?;
        match identity.kind {
            _ if identity.link_count != 1 => {}
            ObjectKind::Group => {
                let children = self.get_object(guard, path)?.list_children(guard)?.into_iter();
                return Ok(children
                    .filter_map(|(name, id)| Some((join(path, &name), id?.0)))
                    .collect());
            }
            ObjectKind::Dataset => {
                self.clear_variable_elements(guard, path)?;
                freed.extend(self.list_stored_ranges(guard, path, None)?);
            }
            ObjectKind::Other => {}
        }
        Ok(Vec::new())
    }

    /// libhdf5 frees the heap space of a column's strings when they are overwritten, but not when
    /// their dataset is deleted.
    fn clear_variable_elements(&mut self, guard: &Guard, path: &str) -> Result<()> {
        let mut dataset = self.get_dataset(guard, path)?;
        let info = dataset.read_info()?;
        if let (Datatype::VarText { .. }, &[len], false) =
            (&info.datatype, &info.shape[..], dataset.storage.is_virtual_or_external)
        {
            for start in (0..len).step_by(ELEMENTS_PER_WRITE as usize) {
                let count = ELEMENTS_PER_WRITE.min(len - start);
                dataset.write(
                    &[start],
                    &[count],
                    &Values::Variable(vec![Vec::new(); count as usize]),
                )?;
            }
        }
        Ok(())
    }

    /// Turns damaged objects into empty ones. Their file space is leaked.
    fn replace_damaged_headers(&mut self, guard: &Guard, addresses: &[u64]) -> Result<()> {
        if addresses.is_empty() {
            return Ok(());
        }
        let superblock = self.image.superblock;
        let base = superblock.map_or(0, |superblock| superblock.offset);
        self.reopen(guard, |image| {
            for offset in addresses.iter().map(|address| address.saturating_add(base)) {
                let mut start = [0; 4];
                image.read(offset, &mut start, true)?;
                // In the oldest format links have no checksum, so the address itself may be wrong.
                let is_header = superblock.is_none_or(|superblock| superblock.version >= 2)
                    || start == *b"OHDR"
                    || start[..2] == [1, 0];
                if is_header {
                    image.write(offset, STUB_OBJECT_HEADER.as_flattened());
                }
            }
            Ok(())
        })
    }

    /// Makes the commit erase all space that the file records as free.
    pub fn erase_free_space(&mut self, guard: &Guard) -> Result<()> {
        self.flush(guard)?;
        let list = |count, out| {
            call!(guard, H5Fget_free_sections(self.file.0, H5F_mem_t::H5FD_MEM_DEFAULT, count, out))
        };
        let mut sections =
            vec![H5F_sect_info_t::default(); list(0, std::ptr::null_mut())? as usize];
        if !sections.is_empty() {
            list(sections.len(), sections.as_mut_ptr())?;
        }
        let base = self.image.superblock.map_or(0, |superblock| superblock.offset);
        for H5F_sect_info_t { addr, size } in sections {
            self.image.mark_freed(base + addr..base + addr + size);
        }
        self.image.require_durable_erasure();
        Ok(())
    }
}
