//! Statistics along axes, in one pass and bounded memory.
//!
//! The result is split into tiles at chunk boundaries. The input chunks of a tile are folded in
//! segments, which merge in order. Neither split depends on the thread count, so sums are
//! deterministic.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use half::f16;

use super::accumulate::{Accumulators, Sample};
use super::blocks::{BlockReader, Scratch};
use super::grid::{self, AxisSlice, AxisSlicer};
use super::{ArrayView, AxisSelection, DType, NdArray, buffer, keys, read};
use crate::{Error, Result, bail, error, parallel};

/// The maximum that one task decodes, which bounds interrupt latency.
const SEGMENT_BYTES: u64 = 24 << 20;
const SEGMENT_CHUNKS: u64 = 4096;
/// Tiles are split into segments until there are this many tasks.
const MIN_TASK_COUNT: u64 = 16;
/// The memory budget for folded segments that are not yet merged.
const MAX_PENDING_BYTES: u64 = 12 << 20;
/// The maximum number of segments per thread in one round.
const MAX_TASKS_PER_THREAD: u64 = 8;

/// What a reduction computes from the finite samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statistic {
    /// The largest sample, or NaN if there is none.
    Max,
    /// The smallest sample, or NaN if there is none.
    Min,
    /// The arithmetic mean, or NaN if there is no sample.
    Mean,
    /// The sum, accumulated in float64.
    Sum,
    /// The standard deviation; see [`ReduceOptions::ddof`].
    Std,
    /// The number of finite samples.
    Count,
    /// The first source index of the largest sample, or -1 if there is none.
    ArgMax,
    /// The first source index of the smallest sample, or -1 if there is none.
    ArgMin,
}

impl Statistic {
    /// Every statistic.
    pub const ALL: [Self; 8] = {
        use Statistic::*;
        [Max, Min, Mean, Sum, Std, Count, ArgMax, ArgMin]
    };

    fn is_integer(self) -> bool {
        matches!(self, Self::Count | Self::ArgMax | Self::ArgMin)
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for Statistic {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|statistic| statistic.to_string() == name).ok_or_else(|| {
            let names = Self::ALL.map(|statistic| statistic.to_string()).join(", ");
            error!(Invalid, "unknown reduction {name:?}; choose from {names}")
        })
    }
}

/// Options for [`ArrayView::reduce`]. The default reduces the first axis.
#[derive(Clone, Debug)]
pub struct ReduceOptions {
    /// The axes to reduce. With several, `argmax` and `argmin` are row-major indexes over them.
    pub axes: Vec<usize>,
    /// The type of floating-point results. By default, float32 for float16 and float32 input, and
    /// float64 otherwise.
    pub dtype: Option<DType>,
    /// Delta degrees of freedom: `std` divides by the count minus `ddof`.
    pub ddof: u32,
}

impl Default for ReduceOptions {
    fn default() -> Self {
        Self { axes: vec![0], dtype: None, ddof: 0 }
    }
}

impl ReduceOptions {
    /// Sets [`Self::axes`].
    pub fn with_axes(self, axes: impl Into<Vec<usize>>) -> Self {
        Self { axes: axes.into(), ..self }
    }

    /// Sets [`Self::dtype`].
    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Sets [`Self::ddof`].
    pub fn with_ddof(self, ddof: u32) -> Self {
        Self { ddof, ..self }
    }
}

impl ArrayView {
    /// Computes one array per statistic in a single pass, skipping NaN and infinite samples.
    ///
    /// ```
    /// # use h5table::array::{ArrayOptions, ArraySlice, write_array};
    /// use h5table::array::{ReduceOptions, Statistic};
    ///
    /// # let directory = tempfile::tempdir()?;
    /// # let location = directory.path().join("run.h5");
    /// let array = ArraySlice::new(&[2, 2], &[1.0, 4.0, 3.0, f32::NAN]);
    /// let view = write_array(&location, "depth", array, &ArrayOptions::default())?;
    ///
    /// let options = ReduceOptions::default().with_axes([1]);
    /// let results = view.reduce(&[Statistic::Max, Statistic::Count], &options)?;
    /// assert_eq!(results[0].values::<f32>()?, [4.0, 3.0]);
    /// assert_eq!(results[1].values::<i64>()?, [2, 1]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reduce(
        &self,
        statistics: &[Statistic],
        options: &ReduceOptions,
    ) -> Result<Vec<NdArray>> {
        let mut results = self
            .allocate_results(statistics, options)
            .map_err(|error| self.add_error_context(error))?;
        let selections = read::list_selections(&self.frame);
        self.with_block_reader(|block_reader| {
            let plan = ReductionPlan::new(
                block_reader,
                &selections,
                &self.source_shape(),
                statistics,
                options,
            );
            match block_reader.dtype {
                DType::F32 => plan.run::<f32>(&mut results),
                DType::I64 => plan.run::<i64>(&mut results),
                DType::U64 => plan.run::<u64>(&mut results),
                _ => plan.run::<f64>(&mut results),
            }
        })?;
        Ok(results)
    }

    fn allocate_results(
        &self,
        statistics: &[Statistic],
        options: &ReduceOptions,
    ) -> Result<Vec<NdArray>> {
        let (axes, rank) = (&options.axes, self.frame.axes.len());
        if (0..rank).filter(|axis| axes.contains(axis)).count() != axes.len() {
            bail!(OutOfRange, "cannot reduce along axes {axes:?} of an array of rank {rank}");
        }
        if statistics.is_empty() {
            bail!(Invalid, "at least one reduction is required");
        }
        let float_dtype = match (options.dtype, self.dtype()) {
            (_, source) if source.data_type().is_err() => {
                bail!(Unsupported, "{source} values cannot be reduced")
            }
            (Some(requested), _) if requested.is_float() => requested,
            (Some(requested), _) => {
                bail!(Invalid, "a reduction's type must be floating point, not {requested}")
            }
            (None, DType::F16 | DType::F32) => DType::F32,
            (None, _) => DType::F64,
        };
        let allocate_result = |statistic: &Statistic| {
            let mut frame = self.frame.clone();
            frame.name = format!("{statistic}_{}", frame.name);
            let retained =
                frame.axes.into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
            frame.axes = retained.map(|(_, axis)| axis).collect();
            frame.metadata.insert(keys::KIND.into(), "reduction".into());
            frame.metadata.insert(keys::REDUCTION.into(), statistic.to_string());
            if statistic.is_integer() {
                frame.metadata.remove(keys::UNITS);
            }
            NdArray::zeroed(frame, if statistic.is_integer() { DType::I64 } else { float_dtype })
        };
        statistics.iter().map(allocate_result).collect()
    }
}

/// The tiling of a reduction. Shapes have an entry for every axis, which is 1 where the axis does
/// not apply.
struct ReductionPlan<'a> {
    block_reader: &'a BlockReader,
    statistics: &'a [Statistic],
    ddof: u32,
    slicers: Vec<AxisSlicer<'a>>,
    is_reduced: Vec<bool>,
    /// The number of tiles along each retained axis.
    tile_grid: Vec<u64>,
    /// The number of input chunks per tile along each reduced axis.
    chunk_grid: Vec<u64>,
    result_strides: Vec<u64>,
    position_strides: Vec<u64>,
    /// The number of samples per output element, including non-finite ones.
    sample_count: u64,
}

/// A range of the input chunks of one tile.
#[derive(Clone)]
struct Segment {
    tile: u64,
    chunks: Range<u64>,
}

impl<'a> ReductionPlan<'a> {
    fn new(
        block_reader: &'a BlockReader,
        selections: &'a [AxisSelection],
        source_shape: &[u64],
        statistics: &'a [Statistic],
        options: &ReduceOptions,
    ) -> Self {
        let slicers = block_reader.create_slicers(selections);
        let is_reduced: Vec<_> =
            (0..selections.len()).map(|axis| options.axes.contains(&axis)).collect();
        let build_shape = |for_reduced: bool, len: &dyn Fn(usize) -> u64| -> Vec<u64> {
            (0..selections.len())
                .map(|axis| if is_reduced[axis] == for_reduced { len(axis) } else { 1 })
                .collect()
        };
        Self {
            block_reader,
            statistics,
            ddof: options.ddof,
            tile_grid: build_shape(false, &|axis| slicers[axis].count()),
            chunk_grid: build_shape(true, &|axis| slicers[axis].count()),
            result_strides: grid::compute_strides(&build_shape(false, &|axis| {
                selections[axis].len()
            })),
            position_strides: grid::compute_strides(&build_shape(true, &|axis| source_shape[axis])),
            sample_count: build_shape(true, &|axis| selections[axis].len()).iter().product(),
            slicers,
            is_reduced,
        }
    }

    fn run<T: Sample>(&self, results: &mut [NdArray]) -> Result<()> {
        let [tile_count, chunks_per_tile] =
            [&self.tile_grid, &self.chunk_grid].map(|counts| counts.iter().product::<u64>());
        if tile_count == 0 {
            return Ok(());
        }
        let max_segment_len = (SEGMENT_BYTES / self.block_reader.chunk_bytes()).min(SEGMENT_CHUNKS);
        let segment_len = chunks_per_tile
            .div_ceil(MIN_TASK_COUNT.div_ceil(tile_count))
            .min(max_segment_len)
            .max(1);
        let mut segments = (0..tile_count).flat_map(|tile| {
            let starts = (0..chunks_per_tile.max(1)).step_by(segment_len as usize);
            starts.map(move |start| Segment {
                tile,
                chunks: start..chunks_per_tile.min(start + segment_len),
            })
        });
        let thread_count = parallel::get_thread_count() as u64;
        let tile_len: u64 = self.tile_slices(0).iter().map(|slice| slice.selection.len()).product();
        let state_bytes =
            tile_len * self.statistics.len() as u64 * Accumulators::<T>::MAX_STATE_BYTES;
        let round_len = thread_count
            * (MAX_PENDING_BYTES / state_bytes / thread_count).clamp(1, MAX_TASKS_PER_THREAD);
        let round_len = round_len.min(self.block_reader.prefetch_limit() / segment_len).max(1);
        let mut pending: Option<Accumulators<T>> = None;
        loop {
            parallel::check_interrupt()?;
            let round: Vec<_> = segments.by_ref().take(round_len as usize).collect();
            if round.is_empty() {
                return Ok(());
            }
            self.block_reader
                .prefetch(round.iter().flat_map(|segment| self.iter_blocks(segment)))?;
            let folded = parallel::map(round.clone(), |segment| self.fold_segment::<T>(&segment))?;
            for (segment, state) in round.into_iter().zip(folded) {
                match &mut pending {
                    Some(merged) => merged.merge(state),
                    None => pending = Some(state),
                }
                if let Some(state) = pending.take_if(|_| segment.chunks.end == chunks_per_tile) {
                    self.write_tile(segment.tile, &state, results)?;
                }
            }
        }
    }

    /// The slices of `tile` in the result, with length one along each reduced axis.
    fn tile_slices(&self, tile: u64) -> Vec<AxisSlice> {
        let get_slice = |(axis, index): (usize, u64)| match self.is_reduced[axis] {
            true => AxisSlice { chunk: 0, offset: 0, selection: (0..1).into() },
            false => self.slicers[axis].get_slice(index),
        };
        grid::unravel_index(tile, &self.tile_grid).into_iter().enumerate().map(get_slice).collect()
    }

    fn iter_blocks(&self, segment: &Segment) -> impl Iterator<Item = Vec<AxisSlice>> {
        let tile = grid::unravel_index(segment.tile, &self.tile_grid);
        segment.chunks.clone().map(move |chunk| {
            let indexes = grid::unravel_index(chunk, &self.chunk_grid).into_iter().zip(&tile);
            self.slicers
                .iter()
                .zip(indexes)
                .map(|(slicer, (chunk_index, tile_index))| {
                    slicer.get_slice(chunk_index + tile_index)
                })
                .collect()
        })
    }

    fn fold_segment<T: Sample>(&self, segment: &Segment) -> Result<Accumulators<T>> {
        let shape: Vec<_> =
            self.tile_slices(segment.tile).iter().map(|slice| slice.selection.len()).collect();
        let strides = grid::compute_strides(&shape);
        let mut state = Accumulators::new(self.statistics, shape.iter().product::<u64>() as usize);
        let (mut scratch, mut widened) = (Scratch::default(), Vec::new());
        let dtype = self.block_reader.dtype;
        let is_sample_type = matches!(dtype, DType::F32 | DType::F64 | DType::I64 | DType::U64);
        for slices in self.iter_blocks(segment) {
            let (outer, last) = grid::split_last(&slices);
            let offsets =
                grid::compute_run_offsets(outer, |axis, _, position| match self.is_reduced[axis] {
                    true => 0,
                    false => position * strides[axis],
                });
            let positions = grid::compute_run_offsets(outer, |axis, slice, position| {
                match self.is_reduced[axis] {
                    true => slice.selection.get(position) * self.position_strides[axis],
                    false => 0,
                }
            });
            self.block_reader.visit_runs(&slices, &mut scratch, &mut |run_index, elements| {
                let elements = if is_sample_type {
                    elements
                } else {
                    dtype.widen_to_f64(elements, &mut widened)?;
                    bytemuck::cast_slice(&widened)
                };
                let (run, index, position) = (
                    buffer::cast_elements(elements),
                    offsets[run_index] as usize,
                    positions[run_index],
                );
                match self.is_reduced[outer.len()] {
                    true => state.add_reduced(index, run, &|n| {
                        (position + last.selection.get(n as u64)) as i64
                    }),
                    false => state.add_elementwise(index, run, position as i64),
                }
                Ok(())
            })?;
        }
        Ok(state)
    }

    /// Writes the statistics of `tile` to their offsets in `results`.
    fn write_tile<T: Sample>(
        &self,
        tile: u64,
        state: &Accumulators<T>,
        results: &mut [NdArray],
    ) -> Result<()> {
        let to_offset = |axis: usize, slice: &AxisSlice, position| {
            (slice.offset + position) * self.result_strides[axis]
        };
        let offsets = grid::compute_run_offsets(&self.tile_slices(tile), to_offset);
        for (&statistic, result) in self.statistics.iter().zip(results) {
            let dtype = result.dtype;
            for (index, &offset) in offsets.iter().enumerate() {
                let out = &mut result.elements[offset as usize * dtype.size()..][..dtype.size()];
                if statistic.is_integer() {
                    out.copy_from_slice(
                        &state.compute_integer(statistic, index, self.sample_count).to_ne_bytes(),
                    );
                    continue;
                }
                let value = state.compute_float(statistic, index, self.sample_count, self.ddof);
                if store_float(value, dtype, out).is_infinite() {
                    bail!(Overflow, "the {statistic} is {value:e}, too large for {dtype}");
                }
            }
        }
        Ok(())
    }
}

/// Rounds `value` to `dtype`, stores it in `out`, and returns the rounded value.
fn store_float(value: f64, dtype: DType, out: &mut [u8]) -> f64 {
    match dtype {
        DType::F16 => {
            out.copy_from_slice(&f16::from_f64(value).to_ne_bytes());
            f16::from_f64(value).into()
        }
        DType::F32 => {
            out.copy_from_slice(&(value as f32).to_ne_bytes());
            (value as f32).into()
        }
        _ => {
            out.copy_from_slice(&value.to_ne_bytes());
            value
        }
    }
}
