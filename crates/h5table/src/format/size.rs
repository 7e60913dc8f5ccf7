//! Measures the bytes that rows decode to, so that blocks stay small however long or uneven rows
//! are.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;

use super::node::ListLevel;
use super::rows::split_by_chunk;
use super::{ChunkCache, Column, Leaf, Node, RowSet};
use crate::Result;

/// The assumed size of a variable-length element whose size cannot be read.
const ASSUMED_VARIABLE_BYTES: u64 = 256;

impl Leaf {
    /// The size of each of the increasing `ranges` of elements.
    fn measure_bytes(&self, ranges: &[Range<u64>]) -> Result<Vec<u64>> {
        let get_len = |range: &Range<u64>| range.end - range.start;
        if !self.datatype.is_variable() {
            let element_bytes = self.datatype.size() as u64;
            return Ok(ranges
                .iter()
                .map(|range| get_len(range).saturating_mul(element_bytes))
                .collect());
        }
        let mut loaded: Option<(u64, Option<Vec<u64>>)> = None;
        let mut measure_range = |range: &Range<u64>| {
            let mut bytes = 0;
            for (chunk, within) in split_by_chunk(range.clone(), self.chunk_len()) {
                loaded.take_if(|(loaded_chunk, _)| *loaded_chunk != chunk);
                let (_, sizes) = match &loaded {
                    Some(loaded) => loaded,
                    None => loaded.insert((chunk, self.dataset.read_variable_sizes(chunk)?)),
                };
                bytes += match sizes {
                    Some(sizes) => sizes[within].iter().sum(),
                    None => within.len() as u64 * ASSUMED_VARIABLE_BYTES,
                };
            }
            Ok(bytes)
        };
        ranges.iter().map(&mut measure_range).collect()
    }
}

impl ListLevel {
    /// The elements of each of the increasing `ranges` of entries, among `element_count`.
    fn find_elements(&self, ranges: &[Range<u64>], element_count: u64) -> Result<Vec<Range<u64>>> {
        let mut boundaries: Vec<_> =
            ranges.iter().flat_map(|range| [range.start, range.end]).collect();
        boundaries.dedup();
        let offsets = self
            .offsets
            .read_stored(&RowSet::from_positions(&boundaries), &ChunkCache::default())?;
        let offsets = offsets.as_primitive::<UInt64Type>().values();
        // Reading the rows reports offsets that decrease or overrun. Here they are only clamped.
        let mut min_offset = 0;
        let mut get_offset = |entry: u64| {
            min_offset = offsets[boundaries.partition_point(|&boundary| boundary < entry)]
                .clamp(min_offset, element_count);
            min_offset
        };
        Ok(ranges.iter().map(|range| get_offset(range.start)..get_offset(range.end)).collect())
    }
}

impl Node {
    fn measure_bytes(&self, ranges: &[Range<u64>]) -> Result<Vec<u64>> {
        let inner_sizes = match self {
            Self::Leaf(leaf) => return leaf.measure_bytes(ranges),
            Self::List(level, values) => {
                values.measure_bytes(&level.find_elements(ranges, values.extent())?)
            }
            Self::Strings(level, chars) => {
                chars.measure_bytes(&level.find_elements(ranges, chars.extent())?)
            }
        }?;
        let add_offsets = |(bytes, range): (u64, &Range<u64>)| {
            bytes.saturating_add(8 * (range.end - range.start))
        };
        Ok(inner_sizes.into_iter().zip(ranges).map(add_offsets).collect())
    }

    /// Whether any dataset contains more than the first `len` entries need, as after a truncation.
    pub(crate) fn has_reserved_elements(&self, len: u64) -> Result<bool> {
        Ok(self.extent() > len
            || match self {
                Self::Leaf(_) => false,
                Self::List(level, values) => {
                    values.has_reserved_elements(level.read_offset(len)?)?
                }
                Self::Strings(level, chars) => chars.extent() > level.read_offset(len)?,
            })
    }
}

/// Measures the variable-size nodes of a set of columns.
#[derive(Clone)]
pub(crate) struct RowSizeEstimator {
    nodes: Vec<Node>,
    /// The size of all of their rows, if that is known without reading.
    total_bytes: Option<u64>,
}

impl RowSizeEstimator {
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Self {
        let is_fixed =
            |node: &&Node| matches!(node, Node::Leaf(leaf) if !leaf.datatype.is_variable());
        let nodes =
            columns.into_iter().flat_map(|column| &column.nodes).filter(|node| !is_fixed(node));
        let nodes: Vec<_> = nodes.cloned().collect();
        let total_bytes = nodes.iter().flat_map(Node::leaves).try_fold(0u64, |total, leaf| {
            let bytes = leaf.extent().saturating_mul(leaf.datatype.size() as u64);
            (!leaf.datatype.is_variable()).then(|| total.saturating_add(bytes))
        });
        Self { nodes, total_bytes }
    }

    fn is_within(&self, max_bytes: u64) -> bool {
        self.total_bytes.is_some_and(|total| total <= max_bytes)
    }

    fn measure_bytes(&self, ranges: &[Range<u64>]) -> Result<Vec<u64>> {
        let mut totals = vec![0u64; ranges.len()];
        for node in &self.nodes {
            let sizes = totals.iter_mut().zip(node.measure_bytes(ranges)?);
            sizes.for_each(|(total, bytes)| *total = total.saturating_add(bytes));
        }
        Ok(totals)
    }

    /// Splits each of `blocks` until its parts take at most `max_bytes`, or have one row. Parts for
    /// which `is_needed` is false are left out.
    pub fn split_blocks(
        self,
        mut blocks: impl Iterator<Item = Range<u64>> + Send,
        max_bytes: u64,
        is_needed: impl Fn(&Range<u64>) -> bool + Send,
    ) -> impl Iterator<Item = Result<Range<u64>>> + Send {
        let mut pending = Vec::new();
        std::iter::from_fn(move || {
            loop {
                let block = pending.pop().or_else(|| blocks.next())?;
                if !is_needed(&block) {
                    continue;
                }
                if self.is_within(max_bytes) || block.end - block.start <= 1 {
                    return Some(Ok(block));
                }
                let part_count = match self.measure_bytes(std::slice::from_ref(&block)) {
                    Ok(sizes) if sizes[0] <= max_bytes => return Some(Ok(block)),
                    Ok(sizes) => sizes[0].div_ceil(max_bytes).min(1024),
                    Err(error) => return Some(Err(error)),
                };
                let step = (block.end - block.start).div_ceil(part_count);
                let starts = (0..part_count).rev().map(|part| block.start + part * step);
                let starts = starts.filter(|&start| start < block.end);
                pending.extend(starts.map(|start| start..block.end.min(start + step)));
            }
        })
    }

    /// Splits `rows`, which may repeat and be in any order, into runs that take at most
    /// `max_bytes`.
    pub fn split_row_list(&self, rows: &[u64], max_bytes: u64) -> Result<Vec<Range<usize>>> {
        let mut distinct = if self.nodes.is_empty() { Vec::new() } else { rows.to_vec() };
        distinct.sort_unstable();
        distinct.dedup();
        if self.nodes.is_empty() || distinct.len() == rows.len() && self.is_within(max_bytes) {
            return Ok(std::iter::once(0..rows.len()).collect());
        }
        let sizes =
            self.measure_bytes(&distinct.iter().map(|&row| row..row + 1).collect::<Vec<_>>())?;
        let (mut runs, mut start, mut run_bytes) = (Vec::new(), 0, 0u64);
        for (index, row) in rows.iter().enumerate() {
            let bytes = sizes[distinct.partition_point(|other| other < row)];
            if index > start && run_bytes.saturating_add(bytes) > max_bytes {
                runs.push(start..index);
                (start, run_bytes) = (index, 0);
            }
            run_bytes = run_bytes.saturating_add(bytes);
        }
        runs.push(start..rows.len());
        Ok(runs)
    }
}
