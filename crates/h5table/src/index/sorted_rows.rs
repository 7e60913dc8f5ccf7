//! `SORTED_ROWS`: the rows in the order of their values, then the missing ones, then NaN.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::buffer::{BooleanBuffer, Buffer, ScalarBuffer};
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use h5table_codec::Preset;
use h5table_store::{Attribute, Datatype};

use super::intervals::Intervals;
use super::{IndexTarget, compute_block_rows, map_element_blocks};
use crate::compute::{self, SortKey};
use crate::expr::ValueSet;
use crate::format::element_writer::ElementWriter;
use crate::format::key::ElementKey;
use crate::format::rows::split_into_blocks;
use crate::format::{ChunkCache, Leaf, RowSet, names, to_arrow_type};
use crate::{Batches, Result, bail, memory, parallel, schema};

const FILL_TAIL: &str = "fill_tail_length";
const NAN_TAIL: &str = "nan_tail_length";

/// Which of the elements are missing but not NaN, and which are NaN.
fn compute_tail_masks(
    leaf: &Leaf,
    elements: &Buffer,
    values: &dyn Array,
) -> Result<[BooleanBuffer; 2]> {
    let missing = values
        .nulls()
        .map_or_else(|| BooleanBuffer::new_unset(values.len()), |nulls| !nulls.inner());
    if !values.data_type().is_floating() {
        return Ok([missing, BooleanBuffer::new_unset(values.len())]);
    }
    let unmasked = crate::format::decode_elements(&leaf.datatype, elements.clone(), None)?;
    let numbers = ValueSet::Floats(vec![(f64::NEG_INFINITY, f64::INFINITY)]).matches(&unmasked)?;
    Ok([&missing & &numbers, !&numbers])
}

/// The rows that are neither missing nor NaN, in the order of their values, as a stream's last
/// column.
fn sort_rows_external(leaf: &Leaf, nrows: u64) -> Result<Batches> {
    let fields = vec![
        Field::new("key", to_arrow_type(&leaf.datatype)?, true),
        Field::new("row", DataType::UInt64, false),
    ];
    let schema = Arc::new(Schema::new(fields));
    let (source, batch_schema) = (leaf.clone(), schema.clone());
    let body =
        parallel::stream(split_into_blocks(nrows, compute_block_rows(leaf)), 4, move |rows| {
            let elements = source.read_elements(&rows.clone().into(), &ChunkCache::default())?;
            let keys = source.decode(elements.clone())?;
            let [missing, nan] = compute_tail_masks(&source, &elements, &keys)?;
            let batch = RecordBatch::try_new(
                batch_schema.clone(),
                vec![keys, Arc::new(UInt64Array::from_iter_values(rows))],
            )?;
            Ok(arrow::compute::filter_record_batch(
                &batch,
                &BooleanArray::new(!&(&missing | &nan), None),
            )?)
        });
    compute::sort(
        Batches::new(schema, body),
        &[SortKey::ascending("key")],
        None,
        compute::SORT_MEMORY,
    )
}

/// Like [`sort_rows_external`], for a column that fits in memory: the sort indices are the row
/// numbers.
fn sort_rows_in_memory(leaf: &Leaf, nrows: u64) -> Result<Batches> {
    let width = leaf.datatype.size();
    let mut elements = memory::allocate_zeroed(nrows as usize * width);
    let parts = elements
        .chunks_mut(compute_block_rows(leaf) as usize * width)
        .zip(split_into_blocks(nrows, compute_block_rows(leaf)));
    parallel::map(parts.collect(), |(out, rows)| {
        leaf.read_elements_into(&rows.into(), &ChunkCache::default(), out)
    })?;
    let elements = Buffer::from(elements);
    let keys = leaf.decode(elements.clone())?;
    let tail_row_count: usize =
        compute_tail_masks(leaf, &elements, &keys)?.iter().map(BooleanBuffer::count_set_bits).sum();
    let rows = compute::sort_indices(
        &RecordBatch::try_from_iter([("key", keys)])?,
        &[SortKey::ascending("key")],
    )?;
    let body: ArrayRef = Arc::new(rows.slice(0, nrows as usize - tail_row_count));
    Ok(RecordBatch::try_from_iter([("row", body)])?.into())
}

/// Passes the permutation to `sink` in batches, and returns the lengths of its two tails.
fn stream_permutation(
    leaf: &Leaf,
    nrows: u64,
    mut sink: impl FnMut(ScalarBuffer<u64>) -> Result<()>,
) -> Result<[u64; 2]> {
    let sorting_bytes = nrows.saturating_mul(2 * leaf.datatype.size() as u64 + 32);
    let fits_in_memory = sorting_bytes <= compute::SORT_MEMORY as u64;
    let mut emitted_count = 0;
    for batch in if fits_in_memory {
        sort_rows_in_memory(leaf, nrows)
    } else {
        sort_rows_external(leaf, nrows)
    }? {
        let batch = batch?;
        emitted_count += batch.num_rows() as u64;
        sink(batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>().values().clone())?;
    }
    // Each tail takes a separate pass, so that neither is buffered in memory.
    let mut lengths = [0; 2];
    for (tail, length) in lengths.iter_mut().enumerate() {
        if emitted_count == nrows {
            break;
        }
        let rows = map_element_blocks(leaf, nrows, compute_block_rows(leaf), |start, elements| {
            let bits =
                compute_tail_masks(leaf, &elements, &leaf.decode(elements.clone())?)?[tail].clone();
            Ok(RowSet::Mask { start, bits }.positions())
        });
        for rows in rows {
            let rows = rows?;
            *length += rows.len() as u64;
            sink(rows.into())?;
        }
        emitted_count += *length;
    }
    Ok(lengths)
}

pub(super) fn build(leaf: &Leaf, target: &IndexTarget) -> Result<()> {
    let (datatype, nrows) = (Datatype::int(8, false), target.tokens.nrows);
    let filters = match target.preset {
        Preset::Portable => super::target::build_portable_filters(true),
        packed => packed.choose_filters(datatype.element_type(), None, &[]),
    };
    target.prepare_dataset(&target.path, &datatype, &[nrows], &[8192], filters)?;
    let mut writer = ElementWriter::open(&target.container, &target.path, 0)?;
    let [missing, nan] = stream_permutation(leaf, nrows, |rows| {
        writer.push(rows.into_inner());
        writer.flush(false)
    })?;
    writer.flush(true)?;
    target.set_attribute(FILL_TAIL, Attribute::u64(missing))?;
    target.set_attribute(NAN_TAIL, Attribute::u64(nan))?;
    target.set_attribute(names::ORDERED, Attribute::bool(true))
}

pub(super) fn matches_column(path: &str, leaf: &Leaf, nrows: u64) -> Result<bool> {
    let index = SortedRowsIndex::open(path, leaf, nrows)?;
    let (mut rank, mut is_equal) = (0, true);
    let lengths = stream_permutation(leaf, nrows, |rows| {
        is_equal &= index.read_rows(rank..rank + rows.len() as u64)? == *rows;
        rank += rows.len() as u64;
        Ok(())
    })?;
    Ok(is_equal && lengths == index.tail_lengths)
}

/// An open index, with the chunks that its searches have read.
pub(crate) struct SortedRowsIndex<'a> {
    permutation: Leaf,
    column: &'a Leaf,
    nrows: u64,
    tail_lengths: [u64; 2],
    pub cache: ChunkCache,
}

impl<'a> SortedRowsIndex<'a> {
    pub fn open(path: &str, column: &'a Leaf, nrows: u64) -> Result<Self> {
        let container = column.dataset.container();
        let mut permutation = Leaf::open(container, path)?;
        permutation.fill = None;
        if permutation.extent() < nrows || !permutation.data_type()?.is_unsigned_integer() {
            bail!(Conformance, "{path} does not contain a row number for each of {nrows} rows");
        }
        if container.attribute(path, names::ORDERED)?.and_then(|flag| flag.as_bool()) != Some(true)
        {
            bail!(Conformance, "{path} is not marked as ordered");
        }
        let length = |name| {
            Ok::<_, crate::Error>(
                container.attribute(path, name)?.and_then(|length| length.as_u64()),
            )
        };
        match (length(FILL_TAIL)?, length(NAN_TAIL)?) {
            (Some(missing), Some(nan)) if missing.saturating_add(nan) <= nrows => Ok(Self {
                permutation,
                column,
                nrows,
                tail_lengths: [missing, nan],
                cache: ChunkCache::default(),
            }),
            _ => bail!(Conformance, "{path} has no usable {FILL_TAIL} and {NAN_TAIL}"),
        }
    }

    /// The rows at `ranks`.
    pub fn read_rows(&self, ranks: Range<u64>) -> Result<Vec<u64>> {
        let stored =
            match crate::format::rows::split_by_chunk(ranks.clone(), self.permutation.chunk_len())
                .next()
            {
                // A binary search reads the same chunk several times.
                Some((chunk, within)) if within.len() as u64 == ranks.end - ranks.start => {
                    self.permutation.read_and_cache(chunk, within, &self.cache)?
                }
                _ => self.permutation.read_stored(&ranks.into(), &self.cache)?,
            };
        let rows = schema::cast(&stored, &DataType::UInt64)?
            .as_primitive::<UInt64Type>()
            .values()
            .to_vec();
        if let Some(row) = rows.iter().find(|&&row| row >= self.nrows) {
            bail!(
                Conformance,
                "{} refers to row {row}, but the table has {} rows",
                self.permutation.path(),
                self.nrows
            );
        }
        Ok(rows)
    }

    /// The ranks whose values are in `set`.
    pub fn search_ranks(&self, set: &Intervals) -> Result<Vec<Range<u64>>> {
        let end = self.nrows - self.tail_lengths[0] - self.tail_lengths[1];
        let mut ranks = Vec::new();
        let mut search_start = 0;
        for interval in &set.0 {
            let start =
                self.find_partition_point(search_start..end, |key| interval.is_above(key))?;
            // Most matching ranges are short, so probe the next ranks before a full binary search.
            let probe_rank = end.min(start + 1);
            search_start = match self
                .find_partition_point(start..probe_rank, |key| !interval.is_below(key))?
            {
                stop if stop < probe_rank => stop,
                _ if probe_rank < end
                    && self.evaluate_at_rank(probe_rank, |key| interval.is_below(key))? =>
                {
                    probe_rank
                }
                _ => self.find_partition_point(probe_rank..end, |key| !interval.is_below(key))?,
            };
            ranks.push(start..search_start);
        }
        Ok(ranks)
    }

    fn evaluate_at_rank(&self, rank: u64, predicate: impl Fn(&ElementKey) -> bool) -> Result<bool> {
        let row = self.read_rows(rank..rank + 1)?[0];
        let element = self.column.read_elements(&(row..row + 1).into(), &self.cache)?;
        Ok(predicate(&ElementKey::from_element(&self.column.datatype, &element)))
    }

    /// The first of `ranks` whose value does not satisfy `is_before`.
    fn find_partition_point(
        &self,
        mut ranks: Range<u64>,
        is_before: impl Fn(&ElementKey) -> bool,
    ) -> Result<u64> {
        while !ranks.is_empty() {
            let middle = ranks.start + (ranks.end - ranks.start) / 2;
            match self.evaluate_at_rank(middle, &is_before)? {
                true => ranks.start = middle + 1,
                false => ranks.end = middle,
            }
        }
        Ok(ranks.start)
    }
}
