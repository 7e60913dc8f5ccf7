//! The sizes of variable-length elements, which their dataset stores apart from their content.

use h5table_codec::Pipeline;

use super::{Dataset, with_buffer};
use crate::{Datatype, Layout, Result};

/// A stored element is a `u32` length, and the position of its content in a heap.
const STORED_ELEMENT_BYTES: usize = 16;

impl Dataset {
    /// The size of each string or sequence in a chunk of a one-dimensional dataset, without reading
    /// any. `None` if only HDF5's own pipeline can reach the chunk.
    pub fn read_variable_sizes(&self, chunk: u64) -> Result<Option<Vec<u64>>> {
        let (item_bytes, &[chunk_len]) = (
            match &self.info.datatype {
                Datatype::VarText { .. } => 1,
                Datatype::VarLen(base) => base.size() as u64,
                _ => return Ok(None),
            },
            self.chunk_shape(),
        ) else {
            return Ok(None);
        };
        let mut elements = vec![[0; STORED_ELEMENT_BYTES]; chunk_len as usize];
        let is_read =
            match (&self.info.layout, Pipeline::new(&self.info.filters, STORED_ELEMENT_BYTES)) {
                (Layout::Chunked(_), Ok(pipeline)) => with_buffer(|buffer| {
                    let stored = self.read_stored(chunk, buffer)?;
                    Ok::<_, crate::Error>(stored.is_none_or(|(bytes, filter_mask)| {
                        pipeline.decode(bytes, filter_mask, elements.as_flattened_mut()).is_ok()
                    }))
                })?,
                (&Layout::Contiguous { offset: Some(offset) }, _) => {
                    let start = chunk * chunk_len;
                    let count = self.info.shape[0].saturating_sub(start).min(chunk_len) as usize;
                    let offset =
                        offset.saturating_add(start.saturating_mul(STORED_ELEMENT_BYTES as u64));
                    self.read_at(offset, elements[..count].as_flattened_mut())?
                }
                _ => false,
            };
        let get_size = |&[a, b, c, d, ..]: &[u8; STORED_ELEMENT_BYTES]| {
            u64::from(u32::from_le_bytes([a, b, c, d])) * item_bytes
        };
        Ok(is_read.then(|| elements.iter().map(get_size).collect()))
    }
}
