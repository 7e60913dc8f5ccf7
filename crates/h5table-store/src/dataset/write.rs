//! Writes chunks in two steps: encoding, on any thread, and then storing.

use h5table_codec::Pipeline;

use super::{Dataset, Grid};
use crate::bail;
use crate::{Attribute, Datatype, Result, Values};

/// A chunk that is ready for [`Dataset::write`].
pub struct EncodedChunk {
    chunk: u64,
    bytes: Vec<u8>,
    /// The filter mask; `None` if it is still raw, for HDF5 to store.
    filter_mask: Option<u32>,
    digest: u64,
}

impl EncodedChunk {
    /// What [`Dataset::chunk_digest`] will give once this is written.
    pub fn digest(&self) -> u64 {
        self.digest
    }
}

impl Dataset {
    pub(super) fn encoder(&self) -> Option<&Pipeline> {
        self.chunk_pipeline().filter(|pipeline| pipeline.can_encode())
    }

    /// Grows or shrinks the dataset. One that cannot gives [`crate::ErrorKind::Unsupported`].
    pub fn resize(&mut self, shape: &[u64]) -> Result<()> {
        if shape != self.info.shape {
            self.container.resize(&self.path, shape)?;
            self.info.shape = shape.into();
            self.grid = Grid::new(&self.info)?;
            self.listing.take();
        }
        Ok(())
    }

    /// Encodes one whole chunk, without touching the file.
    pub fn encode(&self, chunk: u64, raw: &[u8]) -> Result<EncodedChunk> {
        self.with_chunk_context(chunk, || {
            self.check_whole_chunk(raw)?;
            let Some(pipeline) = self.encoder() else {
                return Ok(EncodedChunk {
                    chunk,
                    bytes: raw.into(),
                    filter_mask: None,
                    digest: self.compute_element_digest(chunk, raw),
                });
            };
            let (bytes, filter_mask) = pipeline.encode(raw)?;
            Ok(EncodedChunk {
                chunk,
                digest: self.compute_stored_digest(chunk, &bytes, filter_mask),
                bytes,
                filter_mask: Some(filter_mask),
            })
        })
    }

    /// Stores a chunk, which must lie within the dataset's shape by now.
    pub fn write(
        &self,
        EncodedChunk { chunk, bytes, filter_mask, .. }: EncodedChunk,
    ) -> Result<()> {
        let start = self.grid.get_chunk_start(chunk);
        match filter_mask {
            Some(filter_mask) => {
                self.container.write_chunk(&self.path, &start, &bytes, filter_mask)
            }
            None => self.with_chunk_context(chunk, || {
                self.write_elements(&start, self.grid.crop(chunk, &bytes))
            }),
        }
    }

    /// Writes a chunk through HDF5's own pipeline. The n-bit and scale-offset filters change a value
    /// that does not fit without an error, so the chunk is read back.
    fn write_elements(&self, start: &[u64], elements: Vec<u8>) -> Result<()> {
        let (container, extent) = (&self.container, self.grid.get_chunk_extent(start));
        let read = || container.read(&self.path, start, &extent);
        let (old, new) =
            (self.may_alter_elements().then(read).transpose()?, Values::Fixed(elements));
        container.write(&self.path, start, &extent, &new)?;
        if let (Some(old), Values::Fixed(expected)) = (old, &new)
            && let Values::Fixed(actual) = read()?
        {
            let size = self.info.datatype.size();
            let mut pairs = expected.chunks(size).zip(actual.chunks(size));
            if !pairs.all(|(expected, actual)| self.is_value_preserved(expected, actual)) {
                // Not every container can roll back.
                container.write(&self.path, start, &extent, &old)?;
                bail!(Unsupported, "a value does not fit the precision that the dataset declares");
            }
        }
        Ok(())
    }

    /// A float may be rounded, as its dataset declares, but not to or from the fill, NaN or infinity.
    fn is_value_preserved(&self, expected: &[u8], actual: &[u8]) -> bool {
        let classify = |element: &[u8]| {
            let value = Attribute::scalar(self.info.datatype.clone(), element.into()).as_f64();
            (
                self.info.fill.as_deref() == Some(element),
                value.map(|value| (value.is_nan(), value.is_infinite())),
            )
        };
        expected == actual
            || matches!(self.info.datatype, Datatype::Float { .. })
                && classify(expected) == classify(actual)
    }

    /// Copies the elements into a dataset of the same description, with stored chunks unchanged.
    pub(crate) fn copy_into(&self, container: &dyn crate::Container, path: &str) -> Result<()> {
        let is_raw_copy = matches!(self.info.layout, crate::Layout::Chunked(_))
            && !self.info.datatype.is_variable();
        let (mut buffer, mut chunks) = (Vec::new(), 0..self.grid.chunk_count);
        let copy = |chunk| {
            let start = self.grid.get_chunk_start(chunk);
            if !is_raw_copy {
                let extent = self.grid.get_chunk_extent(&start);
                return container.write(
                    path,
                    &start,
                    &extent,
                    &self.container.read(&self.path, &start, &extent)?,
                );
            }
            let stored = self.with_chunk_context(chunk, || self.read_stored(chunk, &mut buffer))?;
            stored.map_or(Ok(()), |(bytes, filter_mask)| {
                container.write_chunk(path, &start, bytes, filter_mask)
            })
        };
        match self.container.chunks(&self.path)?.filter(|_| is_raw_copy) {
            // The grid of a sparse dataset can be very large.
            Some(stored) => stored
                .iter()
                .filter_map(|address| self.grid.get_chunk_index(&address.start))
                .try_for_each(copy),
            None => chunks.try_for_each(copy),
        }
    }
}
