//! Decodes a block, the selected elements of one chunk, into runs along the last axis.
//!
//! Reads and reductions both use it, so neither distinguishes stored from derived values.

use std::ops::Range;
use std::sync::Arc;

use h5table_store::{Container, Dataset};
use multiversion::multiversion;

use super::grid::{self, AxisSlice, AxisSlicer};
use super::view::DatasetInput;
use super::{ArrayView, AxisSelection, DType, buffer, read};
use crate::{Result, bail};

/// The number of remote bytes guaranteed to stay cached between fetching and decoding.
const PREFETCH_BYTES: u64 = 48 << 20;

/// Computes each row of a matrix from the same row of stored matrices.
pub trait Derivation: Send + Sync {
    /// The number of columns.
    fn width(&self) -> u64;

    /// Appends the values of row `row` at `columns` to `out`, given that whole row of each input.
    fn compute(&self, row: u64, inputs: &[&[f64]], columns: &AxisSelection, out: &mut Vec<f32>);
}

/// Buffers that one thread reuses across chunks.
#[derive(Default)]
pub(super) struct Scratch {
    chunk: Vec<u64>,
    run: Vec<u64>,
    /// For derived values: the rows of each input, and the buffers for reading them.
    inputs: Vec<(Vec<u64>, Scratch)>,
}

/// Receives the index and the bytes of each run of a block.
pub(super) type RunVisitor<'a> = &'a mut dyn FnMut(usize, &[u8]) -> Result<()>;

/// Reads the blocks of a view. There is always at least one axis.
pub(super) struct BlockReader {
    pub dtype: DType,
    chunk_shape: Vec<u64>,
    source: BlockSource,
}

enum BlockSource {
    Stored(Box<StoredDataset>),
    Derived { inputs: Vec<(BlockReader, AxisSelection)>, derivation: Arc<dyn Derivation> },
}

struct StoredDataset {
    dataset: Dataset,
    grid_strides: Vec<u64>,
    needs_byte_swap: bool,
    missing: Option<f64>,
}

fn ensure_nonzero_rank(shape: &[u64]) -> Vec<u64> {
    if shape.is_empty() { vec![1] } else { shape.into() }
}

impl BlockReader {
    pub fn open(view: &ArrayView, container: &Arc<dyn Container>) -> Result<Self> {
        let open_input = |input| Self::open_stored(input, view.missing, container);
        let Some(derivation) = view.derivation.clone() else { return open_input(&view.inputs[0]) };
        let inputs =
            view.inputs.iter().map(|input| Ok((open_input(input)?, (0..input.shape[1]).into())));
        let source = BlockSource::Derived { inputs: inputs.collect::<Result<_>>()?, derivation };
        Ok(Self { dtype: view.dtype(), chunk_shape: view.chunk_shape(), source })
    }

    fn open_stored(
        input: &DatasetInput,
        missing: Option<f64>,
        container: &Arc<dyn Container>,
    ) -> Result<Self> {
        let (current, dataset) = DatasetInput::open(container, &input.path)?;
        if current != *input {
            bail!(Changed, "the dataset's shape or type has changed since it was opened");
        }
        let (shape, chunk_shape) =
            (ensure_nonzero_rank(&input.shape), ensure_nonzero_rank(&input.chunk_shape));
        let grid: Vec<_> = shape
            .iter()
            .zip(&chunk_shape)
            .map(|(len, &chunk_len)| len.div_ceil(chunk_len))
            .collect();
        let needs_byte_swap = input.big_endian != cfg!(target_endian = "big");
        let stored = StoredDataset {
            dataset,
            grid_strides: grid::compute_strides(&grid),
            needs_byte_swap,
            missing,
        };
        Ok(Self { dtype: input.dtype, chunk_shape, source: BlockSource::Stored(Box::new(stored)) })
    }

    pub fn create_slicers<'a>(&self, selections: &'a [AxisSelection]) -> Vec<AxisSlicer<'a>> {
        selections
            .iter()
            .zip(&self.chunk_shape)
            .map(|(selection, &len)| AxisSlicer::new(selection, len))
            .collect()
    }

    /// The decoded size of one chunk.
    pub fn chunk_bytes(&self) -> u64 {
        self.chunk_shape.iter().product::<u64>().saturating_mul(self.dtype.size() as u64)
    }

    /// The maximum number of blocks per call of [`Self::prefetch`].
    pub fn prefetch_limit(&self) -> u64 {
        let bytes = match &self.source {
            _ if !self.container().is_remote() => return u64::MAX,
            BlockSource::Stored(_) => self.chunk_bytes(),
            BlockSource::Derived { inputs, .. } => {
                inputs.iter().map(|input| input.0.chunk_bytes()).sum()
            }
        };
        (PREFETCH_BYTES / bytes).max(1)
    }

    /// Fetches the chunks of many blocks at once, if the file is remote.
    pub fn prefetch(&self, blocks: impl Iterator<Item = Vec<AxisSlice>>) -> Result<()> {
        let container = self.container();
        if container.is_remote() {
            container.prefetch(&self.collect_byte_ranges(blocks.collect())?)?;
        }
        Ok(())
    }

    fn container(&self) -> &Arc<dyn Container> {
        match &self.source {
            BlockSource::Stored(stored) => stored.dataset.container(),
            BlockSource::Derived { inputs, .. } => inputs[0].0.container(),
        }
    }

    fn collect_byte_ranges(&self, blocks: Vec<Vec<AxisSlice>>) -> Result<Vec<Range<u64>>> {
        match &self.source {
            BlockSource::Stored(stored) => {
                let chunks: Vec<_> =
                    blocks.iter().map(|slices| stored.chunk_index(slices)).collect();
                Ok(stored.dataset.list_prefetch_ranges(&chunks)?)
            }
            BlockSource::Derived { inputs, .. } => {
                let rows = AxisSelection::List(
                    blocks.iter().flat_map(|block| block[0].selection.iter()).collect(),
                );
                let mut ranges = Vec::new();
                for (input, columns) in inputs {
                    let selections = [rows.clone(), columns.clone()];
                    let copier = read::BlockCopier::new(input, &selections);
                    let blocks = (0..copier.block_count()).map(|index| copier.block_slices(index));
                    ranges.extend(input.collect_byte_ranges(blocks.collect())?);
                }
                Ok(ranges)
            }
        }
    }

    /// The dataset, if `slices` select an entire stored chunk.
    fn match_full_chunk(&self, slices: &[AxisSlice]) -> Option<&StoredDataset> {
        let BlockSource::Stored(stored) = &self.source else { return None };
        let is_full = |(slice, &len): (&AxisSlice, &u64)| {
            slice.selection.as_range().is_some() && slice.selection.len() == len
        };
        slices.iter().zip(&self.chunk_shape).all(is_full).then_some(stored)
    }

    /// Decodes the block directly into `out` if it is an entire stored chunk. Returns whether it
    /// was.
    pub fn decode_full_chunk(&self, slices: &[AxisSlice], out: &mut [u8]) -> Result<bool> {
        let Some(stored) = self.match_full_chunk(slices) else { return Ok(false) };
        stored.dataset.read_chunk(stored.chunk_index(slices), out)?;
        stored.normalize(self.dtype, out);
        Ok(true)
    }

    /// Visits the runs of the block that `block_slices` select, in row-major order.
    pub fn visit_runs(
        &self,
        slices: &[AxisSlice],
        scratch: &mut Scratch,
        visit: RunVisitor,
    ) -> Result<()> {
        match &self.source {
            BlockSource::Stored(stored) => self.visit_stored_runs(stored, slices, scratch, visit),
            BlockSource::Derived { inputs, derivation } => {
                visit_derived_runs(inputs, derivation.as_ref(), slices, scratch, visit)
            }
        }
    }

    fn visit_stored_runs(
        &self,
        stored: &StoredDataset,
        slices: &[AxisSlice],
        scratch: &mut Scratch,
        visit: RunVisitor,
    ) -> Result<()> {
        let element_size = self.dtype.size();
        let strides = grid::compute_strides(&self.chunk_shape);
        let offset_in_chunk = |axis: usize, slice: &AxisSlice, position| {
            (slice.selection.get(position) - slice.chunk * self.chunk_shape[axis]) * strides[axis]
        };
        let (outer, last) = grid::split_last(slices);
        let starts = grid::compute_run_offsets(outer, offset_in_chunk);
        let len = last.selection.len();
        let (run_start, run_end) = (
            offset_in_chunk(outer.len(), last, 0),
            offset_in_chunk(outer.len(), last, len - 1) + 1,
        );
        let span = (starts[0] + run_start) as usize..(starts[starts.len() - 1] + run_end) as usize;
        let elements =
            stored.decode(stored.chunk_index(slices), span, element_size, &mut scratch.chunk)?;
        stored.normalize(self.dtype, elements);
        for (index, start) in starts.iter().enumerate() {
            let row = &elements[(start - starts[0]) as usize * element_size..]
                [..(run_end - run_start) as usize * element_size];
            if last.selection.as_range().is_some() {
                visit(index, row)?;
            } else {
                let run = reserve_scratch(&mut scratch.run, len as usize * element_size);
                gather(row, &last.selection, element_size, run);
                visit(index, run)?;
            }
        }
        Ok(())
    }
}

impl StoredDataset {
    fn chunk_index(&self, slices: &[AxisSlice]) -> u64 {
        slices.iter().zip(&self.grid_strides).map(|(slice, stride)| slice.chunk * stride).sum()
    }

    /// Decodes the elements in `span`. The rest of the chunk is decoded only if its filters require
    /// it.
    fn decode<'a>(
        &self,
        chunk: u64,
        span: Range<usize>,
        element_size: usize,
        scratch: &'a mut Vec<u64>,
    ) -> Result<&'a mut [u8]> {
        let bytes = span.start * element_size..span.end * element_size;
        let span_buffer = reserve_scratch(scratch, bytes.len());
        if self.dataset.read_unfiltered(chunk, bytes.start, span_buffer)?
            || self.dataset.with_packed(chunk, |packed| packed.decode(span, span_buffer))?.is_some()
        {
            return Ok(reserve_scratch(scratch, bytes.len()));
        }
        let full_chunk = reserve_scratch(scratch, self.dataset.chunk_bytes());
        self.dataset.read_chunk(chunk, full_chunk)?;
        Ok(&mut full_chunk[bytes])
    }

    /// Converts `elements` to native byte order, and replaces the missing value with NaN.
    fn normalize(&self, dtype: DType, elements: &mut [u8]) {
        if self.needs_byte_swap {
            dtype.swap_bytes(elements);
        }
        match (self.missing, dtype) {
            (Some(missing), DType::F32) => {
                replace_value(bytemuck::cast_slice_mut(elements), missing as f32, f32::NAN);
            }
            (Some(missing), DType::F64) => {
                replace_value(bytemuck::cast_slice_mut(elements), missing, f64::NAN)
            }
            _ => {}
        }
    }
}

fn visit_derived_runs(
    inputs: &[(BlockReader, AxisSelection)],
    derivation: &dyn Derivation,
    slices: &[AxisSlice],
    scratch: &mut Scratch,
    visit: RunVisitor,
) -> Result<()> {
    let (rows, columns) = (&slices[0].selection, &slices[1].selection);
    let row_bytes = |(input, columns): &(BlockReader, AxisSelection)| {
        columns.len() as usize * input.dtype.size()
    };
    scratch.inputs.resize_with(inputs.len(), Default::default);
    for (input, (elements, scratch)) in inputs.iter().zip(&mut scratch.inputs) {
        let out = reserve_scratch(elements, rows.len() as usize * row_bytes(input));
        read::BlockCopier::new(&input.0, &[rows.clone(), input.1.clone()])
            .copy_sequential(scratch, out)?;
    }
    let mut widened = vec![Vec::new(); inputs.len()];
    let mut run = Vec::with_capacity(columns.len() as usize);
    for (index, row) in rows.iter().enumerate() {
        for ((input, (elements, _)), out) in inputs.iter().zip(&scratch.inputs).zip(&mut widened) {
            let elements: &[u8] = bytemuck::cast_slice(elements);
            input
                .0
                .dtype
                .widen_to_f64(&elements[index * row_bytes(input)..][..row_bytes(input)], out)?;
        }
        run.clear();
        derivation.compute(
            row,
            &widened.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            columns,
            &mut run,
        );
        visit(index, bytemuck::cast_slice(&run))?;
    }
    Ok(())
}

/// The first `bytes` bytes of `scratch`, which grows as needed and is aligned for any element type.
fn reserve_scratch(scratch: &mut Vec<u64>, bytes: usize) -> &mut [u8] {
    if scratch.len() * 8 < bytes {
        *scratch = vec![0; bytes.div_ceil(8)];
    }
    &mut bytemuck::cast_slice_mut(scratch)[..bytes]
}

/// Copies the selected elements from `row`, which starts at the first of them.
fn gather(row: &[u8], selection: &AxisSelection, element_size: usize, out: &mut [u8]) {
    fn gather_typed<T: bytemuck::Pod>(row: &[u8], selection: &AxisSelection, out: &mut [u8]) {
        let (row, first) = (buffer::cast_elements::<T>(row), selection.get(0));
        for (element, index) in bytemuck::cast_slice_mut(out).iter_mut().zip(selection.iter()) {
            *element = row[(index - first) as usize];
        }
    }
    match element_size {
        1 => gather_typed::<u8>(row, selection, out),
        2 => gather_typed::<u16>(row, selection, out),
        4 => gather_typed::<u32>(row, selection, out),
        8 => gather_typed::<u64>(row, selection, out),
        _ => gather_typed::<[u64; 2]>(row, selection, out),
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn replace_value<T: Copy + PartialEq>(values: &mut [T], old: T, new: T) {
    // Scanning is cheaper than storing, and `old` is nearly always absent.
    if values.iter().fold(false, |has_match, &value| has_match | (value == old)) {
        values.iter_mut().filter(|value| **value == old).for_each(|value| *value = new);
    }
}
