//! Streams a view along its first axis.

use std::ops::Range;

use h5table_store::File;

use super::blocks::BlockReader;
use super::{ArrayView, Frame, NdArray, read};
use crate::{Batches, Result, bail};

/// The default size of a batch's values.
const DEFAULT_BATCH_BYTES: u64 = 16 << 20;

/// The minimum size of a read, so that few chunks are decoded twice when batches are small.
const MIN_READ_BYTES: u64 = 1 << 20;

/// Long form adds eight bytes per element for each axis, so its batches have fewer elements.
const LONG_FORM_BATCH_ROWS: u64 = 1 << 19;

/// The size of a batch along the first axis.
#[derive(Clone, Copy, Debug)]
pub enum BatchSize {
    /// This many rows, except in the last batch.
    Rows(u64),
    /// As many rows as fit in this many bytes, and at least one.
    Bytes(u64),
}

impl Default for BatchSize {
    fn default() -> Self {
        Self::Bytes(DEFAULT_BATCH_BYTES)
    }
}

/// An iterator over consecutive batches of a view. It holds no lock between batches, and checks for
/// each that the source is unchanged.
pub struct ArrayBatches {
    view: ArrayView,
    rows_per_batch: u64,
    /// Small batches are sliced from larger reads, which use all cores and decode each chunk once.
    rows_per_read: u64,
    remaining: Range<u64>,
    read_ahead: Option<(Range<u64>, NdArray)>,
    /// Cached between reads, so that chunks are listed once per version of the container.
    file: Option<File>,
    block_reader: Option<(u64, BlockReader)>,
}

impl ArrayView {
    /// Reads the view in batches along its first axis.
    ///
    /// ```
    /// # use h5table::array::{ArrayOptions, ArraySlice, write_array};
    /// use h5table::array::BatchSize;
    ///
    /// # let directory = tempfile::tempdir()?;
    /// # let location = directory.path().join("run.h5");
    /// let array = ArraySlice::new(&[5], &[1, 2, 3, 4, 5_i64]);
    /// let view = write_array(&location, "counts", array, &ArrayOptions::default())?;
    ///
    /// let mut sums = Vec::new();
    /// for batch in view.batches(BatchSize::Rows(2))? {
    ///     sums.push(batch?.values::<i64>()?.iter().sum::<i64>());
    /// }
    /// assert_eq!(sums, [3, 7, 5]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn batches(&self, size: BatchSize) -> Result<ArrayBatches> {
        let Some(&rows) = self.shape().first() else {
            bail!(Invalid, "cannot split a scalar into batches: it has no axes");
        };
        let count_rows_in = |bytes| bytes / self.row_bytes().max(1);
        let (rows_per_batch, read_bytes) = match size {
            BatchSize::Rows(0) | BatchSize::Bytes(0) => {
                bail!(Invalid, "a batch size must be positive")
            }
            BatchSize::Rows(rows) => (rows, DEFAULT_BATCH_BYTES),
            BatchSize::Bytes(bytes) => (count_rows_in(bytes).max(1), bytes.max(MIN_READ_BYTES)),
        };
        let rows_per_read = (count_rows_in(read_bytes) / rows_per_batch).max(1) * rows_per_batch;
        let view = self.clone();
        Ok(ArrayBatches {
            view,
            rows_per_batch,
            rows_per_read,
            remaining: 0..rows,
            read_ahead: None,
            file: None,
            block_reader: None,
        })
    }

    /// Streams the view in long form: a row for each value, with its coordinates.
    pub fn to_long_form(&self) -> Result<Batches> {
        if self.frame.axes.is_empty() {
            return Ok(NdArray::build_long_form(vec![self.read()?])?.into());
        }
        let schema =
            NdArray::build_long_form(vec![NdArray::zeroed(self.slice_rows(0..0), self.dtype())?])?
                .schema();
        let size = BatchSize::Rows(
            (LONG_FORM_BATCH_ROWS * self.dtype().size() as u64 / self.row_bytes().max(1)).max(1),
        );
        Ok(Batches::new(
            schema,
            self.batches(size)?.map(|batch| NdArray::build_long_form(vec![batch?])),
        ))
    }

    /// Removes the leading and trailing all-zero rows. A view with only zeros is returned
    /// unchanged.
    pub fn trim_zeros(&self) -> Result<Self> {
        let Some(&rows) = self.shape().first() else { return Ok(self.clone()) };
        let max_rows = (DEFAULT_BATCH_BYTES / self.row_bytes().max(1)).max(1);
        let retained_rows = self.with_block_reader(|block_reader| {
            // Counts zero rows from one end. The read size doubles, since there are usually few.
            let count_zero_rows = |from_end: bool| -> Result<u64> {
                let mut zero_count = 0;
                while zero_count < rows {
                    let len = zero_count.clamp(1, max_rows).min(rows - zero_count);
                    let start = if from_end { rows - zero_count - len } else { zero_count };
                    let values =
                        read::read_selection(block_reader, self.slice_rows(start..start + len))?
                            .to_f64()?;
                    let mut value_iter = values.iter();
                    let first_nonzero = match from_end {
                        true => value_iter.rev().position(|&value| value != 0.0),
                        false => value_iter.position(|&value| value != 0.0),
                    };
                    match first_nonzero {
                        Some(position) => {
                            return Ok(zero_count + position as u64 / (values.len() as u64 / len));
                        }
                        None => zero_count += len,
                    }
                }
                Ok(rows)
            };
            let leading = count_zero_rows(false)?;
            Ok(if leading == rows { 0..rows } else { leading..rows - count_zero_rows(true)? })
        })?;
        Ok(Self { frame: self.slice_rows(retained_rows), ..self.clone() })
    }

    fn row_bytes(&self) -> u64 {
        self.shape()[1..].iter().product::<u64>().saturating_mul(self.dtype().size() as u64)
    }

    /// The frame of the range `slice_rows` of the first axis.
    pub(super) fn slice_rows(&self, rows: Range<u64>) -> Frame {
        let mut frame = self.frame.clone();
        frame.axes[0].selection = frame.axes[0].selection.slice(rows);
        frame
    }
}

impl ArrayBatches {
    fn peek_rows(&self, max_rows: u64) -> Range<u64> {
        self.remaining.start..self.remaining.end.min(self.remaining.start.saturating_add(max_rows))
    }

    fn read_batch(&mut self, rows: Range<u64>) -> Result<NdArray> {
        self.view.check_original()?;
        if let Some((buffered_rows, read_ahead)) = &self.read_ahead
            && rows.end <= buffered_rows.end
        {
            self.view.source.check_unchanged()?;
            return read_ahead
                .slice_rows(rows.start - buffered_rows.start..rows.end - buffered_rows.start);
        }
        self.read_ahead = None;
        let buffered_rows = self.peek_rows(self.rows_per_read);
        let array = self.read_rows(buffered_rows.clone())?;
        if buffered_rows == rows {
            return Ok(array);
        }
        self.read_ahead.insert((buffered_rows, array)).1.slice_rows(0..rows.end - rows.start)
    }

    fn read_rows(&mut self, rows: Range<u64>) -> Result<NdArray> {
        let Self { view, file, block_reader, .. } = self;
        view.source.read_with_cached_file(file, |reader| {
            let current = match block_reader.take() {
                Some((version, block_reader)) if version == reader.version() => block_reader,
                _ => BlockReader::open(view, reader.container())?,
            };
            read::read_selection(
                &block_reader.insert((reader.version(), current)).1,
                view.slice_rows(rows),
            )
        })
    }
}

impl Iterator for ArrayBatches {
    type Item = Result<NdArray>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.remaining.is_empty() {
            return None;
        }
        let rows = self.peek_rows(self.rows_per_batch);
        let batch =
            self.read_batch(rows.clone()).map_err(|error| self.view.add_error_context(error));
        self.remaining.start = if batch.is_ok() { rows.end } else { self.remaining.end };
        if self.remaining.is_empty() {
            (self.read_ahead, self.block_reader, self.file) = (None, None, None);
        }
        Some(batch)
    }
}
