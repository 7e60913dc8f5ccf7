//! An open dataset: how it is stored, its chunks and its elements.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut};

use h5table_codec::Filter;
use hdf5_metno_sys::h5d::*;
use hdf5_metno_sys::h5p::*;
use hdf5_metno_sys::h5s::{H5S_SELECT_SET, H5Sselect_hyperslab};

use super::driver::CONTEXT;
use super::external::ExternalFilePolicy;
use super::library::{Guard, Id, call, open};
use super::{types, values};
use crate::bail;
use crate::{
    ChunkAddress, Coordinates, DatasetInfo, Datatype, Layout, MAX_CHUNK_BYTES, Result, Values,
};

/// `H5D_CHUNK_IDX_EARRAY`.
const EXTENSIBLE_ARRAY: c_uint = 4;
/// The most parameters that `H5Pget_filter2` returns.
const MAX_FILTER_PARAMS: usize = 256;

/// The immutable properties of a dataset.
pub struct DatasetStorage {
    pub type_id: Id,
    pub datatype: Datatype,
    layout: Layout,
    filters: Vec<Filter>,
    fill: Option<Vec<u8>>,
    /// The elements are in other files, or other datasets.
    pub is_virtual_or_external: bool,
    pub has_external_storage: bool,
    /// No chunk from this row on has been written.
    first_unwritten_row: u64,
}

fn read_filters(guard: &Guard, creation: &Id) -> Result<Vec<Filter>> {
    let filter = |index| {
        let (mut flags, mut params, mut name) = (0, [0; MAX_FILTER_PARAMS], [0u8; 128]);
        let (mut count, values, capacity, out) =
            (params.len(), params.as_mut_ptr(), name.len(), name.as_mut_ptr().cast());
        let id = call!(
            guard,
            H5Pget_filter2(
                creation.0,
                index,
                &mut flags,
                &mut count,
                values,
                capacity,
                out,
                null_mut()
            )
        )?;
        let name =
            CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let params = params[..count.min(MAX_FILTER_PARAMS)].into();
        Ok(Filter { id: id as u16, optional: flags & 1 != 0, params, name })
    };
    (0..call!(guard, H5Pget_nfilters(creation.0))? as c_uint).map(filter).collect()
}

fn read_fill_value(
    guard: &Guard,
    dataset: &Id,
    creation: &Id,
    type_id: &Id,
    datatype: &Datatype,
) -> Result<Option<Vec<u8>>> {
    let mut status = H5D_FILL_VALUE_UNDEFINED;
    call!(guard, H5Pfill_value_defined(creation.0, &mut status))?;
    if status != H5D_FILL_VALUE_USER_DEFINED
        || datatype.is_variable() && !matches!(datatype, Datatype::VarText { .. })
    {
        return Ok(None);
    }
    Ok(
        match values::read(guard, dataset, (type_id, datatype), 1, |out| {
            call!(guard, H5Pget_fill_value(creation.0, type_id.0, out))
        })? {
            Values::Fixed(element) => Some(element),
            Values::Variable(mut texts) => texts.pop(),
            _ => None,
        },
    )
}

impl DatasetStorage {
    /// Describes `dataset`, whose addresses are valid only if it is `in_own_file`.
    pub fn new(
        guard: &Guard,
        dataset: &Id,
        in_own_file: bool,
        external_policy: &ExternalFilePolicy,
    ) -> Result<Self> {
        let (creation, type_id) =
            (open!(guard, H5Dget_create_plist(dataset.0))?, open!(guard, H5Dget_type(dataset.0))?);
        let wide_type = types::widen_type(guard, &type_id)?;
        let (is_converted, type_id) = (wide_type.is_some(), wide_type.unwrap_or(type_id));
        let (datatype, filters) =
            (types::describe(guard, &type_id)?, read_filters(guard, &creation)?);
        if datatype.size() > MAX_CHUNK_BYTES {
            bail!(Unsupported, "an element has more than {MAX_CHUNK_BYTES} bytes");
        }
        let class = call!(guard, H5Pget_layout(creation.0))?;
        let has_external_storage = call!(guard, H5Pget_external_count(creation.0))? > 0;
        let layout = match class {
            H5D_VIRTUAL => {
                external_policy.check_sources(guard, dataset, &creation).map(|()| Layout::Other)?
            }
            _ if has_external_storage => {
                external_policy.check_storage(guard, dataset, &creation).map(|()| Layout::Other)?
            }
            H5D_CHUNKED => {
                let (mut shape, mut options) = ([0; 32], 0);
                let rank =
                    call!(guard, H5Pget_chunk(creation.0, shape.len() as _, shape.as_mut_ptr()))?
                        as usize;
                let shape = &shape[..rank.min(32)];
                if values::count_elements(shape).saturating_mul(datatype.size() as u64)
                    > MAX_CHUNK_BYTES as u64
                {
                    bail!(
                        Unsupported,
                        "a chunk of shape {shape:?} has more than {MAX_CHUNK_BYTES} bytes"
                    );
                }
                call!(guard, H5Pget_chunk_opts(creation.0, &mut options))?;
                // With this option, nothing but its position shows that a chunk skipped the filters.
                if options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS == 0 && !is_converted {
                    Layout::Chunked(shape.into())
                } else {
                    Layout::ChunkedIndirect(shape.into())
                }
            }
            H5D_CONTIGUOUS if !is_converted => {
                let mut status = H5D_SPACE_STATUS_NOT_ALLOCATED;
                call!(guard, H5Dget_space_status(dataset.0, &mut status))?;
                let readable = in_own_file && status == H5D_SPACE_STATUS_ALLOCATED;
                Layout::Contiguous {
                    offset: readable.then(|| call!(guard, H5Dget_offset(dataset.0)).ok()).flatten(),
                }
            }
            _ => Layout::Other,
        };
        let (shape, _) = values::describe_space(guard, &open!(guard, H5Dget_space(dataset.0))?)?;
        if layout
            .get_chunk_shape()
            .is_some_and(|chunk| chunk.len() != shape.len() || chunk.contains(&0))
        {
            bail!(Damaged, "the chunk shape is invalid for a dataset of shape {shape:?}");
        }
        Ok(Self {
            fill: read_fill_value(guard, dataset, &creation, &type_id, &datatype)?,
            is_virtual_or_external: has_external_storage || class == H5D_VIRTUAL,
            first_unwritten_row: shape.first().copied().unwrap_or(0),
            type_id,
            datatype,
            layout,
            filters,
            has_external_storage,
        })
    }
}

/// A dataset, borrowed for one call.
pub struct OpenDataset<'a> {
    pub guard: &'a Guard,
    pub id: &'a Id,
    pub storage: &'a mut DatasetStorage,
}

impl OpenDataset<'_> {
    pub fn read_extent(&self) -> Result<(Vec<u64>, Vec<Option<u64>>)> {
        values::describe_space(self.guard, &open!(self.guard, H5Dget_space(self.id.0))?)
    }

    pub fn read_info(&self) -> Result<DatasetInfo> {
        let (DatasetStorage { datatype, layout, filters, fill, .. }, (shape, max_shape)) =
            (&*self.storage, self.read_extent()?);
        let (datatype, layout, filters, fill) =
            (datatype.clone(), layout.clone(), filters.clone(), fill.clone());
        Ok(DatasetInfo { datatype, shape, max_shape, layout, filters, fill })
    }

    /// Lists the chunks of a dataset in a file of `file_size` bytes.
    pub fn list_chunks(&self, file_size: u64) -> Result<Option<Vec<ChunkAddress>>> {
        struct ChunkCollector {
            rank: usize,
            chunks: Vec<ChunkAddress>,
            /// Chunks do not overlap, so a damaged index is detected when this reaches 0.
            remaining_bytes: u64,
        }
        unsafe extern "C" fn push(
            start: *const u64,
            filter_mask: c_uint,
            offset: u64,
            bytes: u64,
            out: *mut c_void,
        ) -> c_int {
            // SAFETY: `out` is the listing below, and libhdf5 passes a coordinate for each axis.
            let (collector, start) = unsafe {
                let collector = &mut *out.cast::<ChunkCollector>();
                let start = std::slice::from_raw_parts(start, collector.rank);
                (collector, Coordinates::from(start))
            };
            collector.chunks.push(ChunkAddress { start, offset, bytes, filter_mask });
            collector.remaining_bytes = collector.remaining_bytes.saturating_sub(bytes.max(1));
            (collector.remaining_bytes == 0).into()
        }
        let Layout::Chunked(chunk_shape) = &self.storage.layout else { return Ok(None) };
        if chunk_shape.len() > 1 {
            let mut index = 0;
            call!(self.guard, H5Dget_chunk_index_type(self.id.0, &mut index))?;
            // libhdf5 lists wrong coordinates when the one unlimited axis is not the first.
            if index == EXTENSIBLE_ARRAY && self.read_extent()?.1[0].is_some() {
                return Ok(None);
            }
        }
        let mut collector = ChunkCollector {
            rank: chunk_shape.len(),
            chunks: Vec::new(),
            remaining_bytes: file_size,
        };
        call!(
            self.guard,
            H5Dchunk_iter(self.id.0, H5P_DEFAULT, Some(push), (&raw mut collector).cast())
        )?;
        if collector.remaining_bytes == 0 {
            bail!(
                Damaged,
                "the total size of the chunks exceeds the file size of {file_size} bytes"
            );
        }
        Ok(Some(collector.chunks))
    }

    /// Reads a chunk into `out` if it fits. Returns its filter mask and its size, unless it is unallocated.
    fn try_read_chunk(&self, start: &[u64], out: &mut [u8]) -> Result<Option<(u32, usize)>> {
        if !matches!(&self.storage.layout, Layout::Chunked(shape) if shape.len() == start.len()) {
            bail!(Unsupported, "the dataset has no chunk at {start:?}");
        }
        let (mut filter_mask, mut len) = (0, out.len());
        let out = if out.is_empty() { null_mut() } else { out.as_mut_ptr().cast() };
        match call!(
            self.guard,
            H5Dread_chunk2(self.id.0, H5P_DEFAULT, start.as_ptr(), &mut filter_mask, out, &mut len)
        ) {
            Ok(_) => Ok(Some((filter_mask, len))),
            // The calls that test for an unallocated chunk directly take linear time.
            Err(error)
                if ["chunk address isn't defined", "storage is not initialized"]
                    .contains(&error.cause().to_string().as_str()) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn check_stored_size(&self, len: usize) -> Result<()> {
        let shape = self.storage.layout.get_chunk_shape().unwrap_or_default();
        // A stored element of a variable type has 16 bytes at most, twice the least that `size` gives.
        let chunk_bytes = values::count_elements(shape) as usize * self.storage.datatype.size();
        crate::dataset::check_stored_size(len as u64, chunk_bytes)
    }

    pub fn read_chunk(&self, start: &[u64], out: &mut Vec<u8>) -> Result<Option<u32>> {
        let Some((filter_mask, len)) = self.try_read_chunk(start, out)? else { return Ok(None) };
        let is_complete = len <= out.len();
        self.check_stored_size(len)?;
        out.resize(len, 0);
        if !is_complete {
            self.try_read_chunk(start, out)?;
        }
        Ok(Some(filter_mask))
    }

    /// The filter mask and the byte range of the chunk that a write at `start` replaces.
    ///
    /// libhdf5's lookups by coordinate take linear time, so this has the driver observe a read.
    pub fn find_replaced_chunk(
        &self,
        start: &[u64],
        filter_mask: u32,
    ) -> Result<Option<(u32, Range<u64>)>> {
        if start.first().is_some_and(|&row| row >= self.storage.first_unwritten_row)
            && filter_mask == 0
        {
            return Ok(None);
        }
        let Some((old_filter_mask, len)) = self.try_read_chunk(start, &mut [])? else {
            return Ok(None);
        };
        self.check_stored_size(len)?;
        CONTEXT.with_borrow_mut(|context| context.skipped_read = Some(0..0));
        let read = self.try_read_chunk(start, &mut vec![0; len]);
        let range = CONTEXT.with_borrow_mut(|context| context.skipped_read.take());
        read.map(|_| range.map(|range| (old_filter_mask, range)))
    }

    /// Returns true if the dataset must be reopened, because libhdf5 caches the chunk's old filter mask.
    pub fn write_chunk(
        &mut self,
        start: &[u64],
        bytes: &[u8],
        filter_mask: u32,
        replaced: Option<(u32, Range<u64>)>,
    ) -> Result<bool> {
        let Layout::Chunked(shape) = &self.storage.layout else {
            bail!(Unsupported, "the dataset is not chunked")
        };
        let chunk_bytes = values::count_elements(shape) as usize * self.storage.datatype.size();
        if shape.len() != start.len()
            || self.storage.filters.is_empty() && bytes.len() != chunk_bytes
        {
            bail!(
                Unsupported,
                "{} bytes at {start:?} are not a chunk of shape {shape:?}",
                bytes.len()
            );
        }
        let write = |bytes: &[u8]| {
            call!(
                self.guard,
                H5Dwrite_chunk(
                    self.id.0,
                    H5P_DEFAULT,
                    filter_mask,
                    start.as_ptr(),
                    bytes.len(),
                    bytes.as_ptr().cast()
                )
            )
        };
        let (old_filter_mask, old_range) = replaced.unwrap_or((0, 0..0));
        if old_filter_mask != filter_mask && old_range.end - old_range.start == bytes.len() as u64 {
            // libhdf5 retains the old mask unless the size changes.
            write(&[bytes, &[0]].concat())?;
        }
        write(bytes)?;
        self.storage.first_unwritten_row = self.storage.first_unwritten_row.max(start[0] + 1);
        Ok(old_filter_mask != filter_mask)
    }

    pub fn resize(&self, shape: &[u64]) -> Result<()> {
        let (old, max_shape) = self.read_extent()?;
        if shape == old {
            return Ok(());
        }
        let fits = shape.len() == old.len()
            && shape.iter().zip(max_shape).all(|(&len, max)| max.is_none_or(|max| len <= max));
        if !fits || matches!(self.storage.layout, Layout::Contiguous { .. }) {
            bail!(Unsupported, "the dataset cannot be resized from {old:?} to {shape:?}");
        }
        call!(self.guard, H5Dset_extent(self.id.0, shape.as_ptr())).map(drop)
    }

    /// The dataspaces of a hyperslab, in memory and in the file.
    pub fn select(&self, start: &[u64], count: &[u64]) -> Result<(Id, Id)> {
        let space = open!(self.guard, H5Dget_space(self.id.0))?;
        let (shape, _) = values::describe_space(self.guard, &space)?;
        let is_in_bounds = |axis: usize| {
            start[axis].checked_add(count[axis]).is_some_and(|end| end <= shape[axis])
        };
        if start.len() != shape.len()
            || count.len() != shape.len()
            || !(0..shape.len()).all(is_in_bounds)
        {
            bail!(Damaged, "{count:?} elements at {start:?} lie outside the shape {shape:?}");
        }
        if count != shape {
            call!(
                self.guard,
                H5Sselect_hyperslab(
                    space.0,
                    H5S_SELECT_SET,
                    start.as_ptr(),
                    null(),
                    count.as_ptr(),
                    null()
                )
            )?;
        }
        Ok((values::create_space(self.guard, count, None)?, space))
    }

    pub fn read(&self, start: &[u64], count: &[u64]) -> Result<Values> {
        let ((memory, file), DatasetStorage { type_id, datatype, .. }) =
            (self.select(start, count)?, &*self.storage);
        let fill = |out| {
            call!(self.guard, H5Dread(self.id.0, type_id.0, memory.0, file.0, H5P_DEFAULT, out))
        };
        values::read(self.guard, self.id, (type_id, datatype), values::count_elements(count), fill)
    }

    pub fn write(&mut self, start: &[u64], count: &[u64], new: &Values) -> Result<()> {
        self.storage.first_unwritten_row = u64::MAX;
        let ((memory, file), DatasetStorage { type_id, datatype, .. }) =
            (self.select(start, count)?, &*self.storage);
        let store = |elements| {
            call!(
                self.guard,
                H5Dwrite(self.id.0, type_id.0, memory.0, file.0, H5P_DEFAULT, elements)
            )
        };
        values::write(datatype, values::count_elements(count), new, store)
    }
}
