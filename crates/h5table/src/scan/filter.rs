//! A planned predicate: the expression tree, with index results at its leaves.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer};

use super::check::LeafEvaluator;
use super::explain::LeafPlan;
use crate::Result;
use crate::format::rows::{set_bits, split_by_chunk};
use crate::format::{ChunkCache, Leaf, RowSet};
use crate::index::zone_map::PruneResult;

pub(super) enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Leaf(Box<FilterLeaf>),
}

pub(super) struct FilterLeaf {
    pub selection: IndexSelection,
    pub evaluator: LeafEvaluator,
    /// One for each comparison that was merged into this leaf.
    pub plans: Vec<LeafPlan>,
}

/// The rows that indexes select for a leaf.
pub(super) enum IndexSelection {
    Unknown,
    Chunks {
        chunk_len: u64,
        prune_results: Vec<PruneResult>,
    },
    /// Exactly these rows pass.
    Rows(Vec<u64>),
    /// Exactly the rows whose bits are set pass.
    Bits(BooleanBuffer),
}

/// The part of the sorted `rows` that lies in `block`.
pub(super) fn slice_to_block<'a>(rows: &'a [u64], block: &Range<u64>) -> &'a [u64] {
    &rows[rows.partition_point(|&row| row < block.start)
        ..rows.partition_point(|&row| row < block.end)]
}

/// A mask over `block` in which `ranges` are set.
pub(super) fn build_mask(
    block: &Range<u64>,
    ranges: impl Iterator<Item = Range<u64>>,
) -> BooleanBuffer {
    let len = (block.end - block.start) as usize;
    let mut words = vec![0u64; len.div_ceil(64)];
    ranges.for_each(|rows| {
        set_bits(&mut words, (rows.start - block.start) as usize..(rows.end - block.start) as usize)
    });
    BooleanBuffer::new(Buffer::from_vec(words), 0, len)
}

fn is_all_unset(bits: &BooleanBuffer) -> bool {
    bits.bit_chunks().iter_padded().all(|word| word == 0)
}

impl IndexSelection {
    /// Returns two masks over `block`: definite matches, and rows that must be evaluated.
    fn split(&self, block: &Range<u64>) -> [BooleanBuffer; 2] {
        let len = (block.end - block.start) as usize;
        match self {
            Self::Unknown => [BooleanBuffer::new_unset(len), BooleanBuffer::new_set(len)],
            Self::Rows(rows) => [
                build_mask(block, slice_to_block(rows, block).iter().map(|&row| row..row + 1)),
                BooleanBuffer::new_unset(len),
            ],
            Self::Bits(bits) => {
                [bits.slice(block.start as usize, len), BooleanBuffer::new_unset(len)]
            }
            Self::Chunks { chunk_len, prune_results } => {
                [PruneResult::AllRows, PruneResult::Unknown].map(|expected| {
                    let chunks = split_by_chunk(block.clone(), *chunk_len)
                        .filter(|(chunk, _)| prune_results[*chunk as usize] == expected);
                    build_mask(
                        block,
                        chunks.map(|(chunk, rows)| {
                            chunk * chunk_len + rows.start as u64
                                ..chunk * chunk_len + rows.end as u64
                        }),
                    )
                })
            }
        }
    }
}

impl Filter {
    /// False only if no row of `block` passes. It reads nothing.
    pub fn may_match(&self, block: &Range<u64>) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.may_match(block)),
            Self::Any(parts) => parts.iter().any(|part| part.may_match(block)),
            Self::Leaf(leaf) => match &leaf.selection {
                IndexSelection::Unknown | IndexSelection::Bits(_) => true,
                IndexSelection::Rows(rows) => !slice_to_block(rows, block).is_empty(),
                IndexSelection::Chunks { chunk_len, prune_results } => {
                    split_by_chunk(block.clone(), *chunk_len)
                        .any(|(chunk, _)| prune_results[chunk as usize] != PruneResult::NoRows)
                }
            },
        }
    }

    /// The `candidates` that the indexes do not rule out.
    pub fn prune_candidates(&self, block: &Range<u64>, candidates: BooleanBuffer) -> BooleanBuffer {
        match self {
            Self::All(parts) => parts
                .iter()
                .fold(candidates, |remaining, part| part.prune_candidates(block, remaining)),
            Self::Any(parts) => {
                parts.iter().fold(BooleanBuffer::new_unset(candidates.len()), |any, part| {
                    &any | &part.prune_candidates(block, candidates.clone())
                })
            }
            Self::Leaf(leaf) if matches!(leaf.selection, IndexSelection::Unknown) => candidates,
            Self::Leaf(leaf) => {
                let [matches, unknown] = leaf.selection.split(block);
                &(&matches | &unknown) & &candidates
            }
        }
    }

    /// The `candidates` of `block` for which the predicate is true.
    pub fn evaluate(
        &self,
        block: &Range<u64>,
        candidates: BooleanBuffer,
        cache: &ChunkCache,
    ) -> Result<BooleanBuffer> {
        if is_all_unset(&candidates) {
            return Ok(candidates);
        }
        match self {
            Self::All(parts) => parts
                .iter()
                .try_fold(self.prune_candidates(block, candidates), |remaining, part| {
                    part.evaluate(block, remaining, cache)
                }),
            Self::Any(parts) => parts.iter().try_fold(
                BooleanBuffer::new_unset(candidates.len()),
                |matches, part| {
                    Ok(&matches | &part.evaluate(block, &candidates & &!&matches, cache)?)
                },
            ),
            Self::Leaf(leaf) if matches!(leaf.selection, IndexSelection::Unknown) => {
                leaf.evaluator.run(block, &candidates, cache)
            }
            Self::Leaf(leaf) => {
                let [matches, unknown] =
                    leaf.selection.split(block).map(|bits| &bits & &candidates);
                Ok(if is_all_unset(&unknown) {
                    matches
                } else {
                    &matches | &leaf.evaluator.run(block, &unknown, cache)?
                })
            }
        }
    }

    pub fn leaves(&self) -> Vec<&FilterLeaf> {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::leaves).collect(),
            Self::Leaf(leaf) => vec![leaf],
        }
    }

    /// The datasets, and their rows, that evaluating `candidates` may read.
    pub fn list_reads(
        &self,
        block: &Range<u64>,
        candidates: &BooleanBuffer,
    ) -> Vec<(&Leaf, RowSet)> {
        let possible = self.prune_candidates(block, candidates.clone());
        let get_undecided_rows = |leaf: &FilterLeaf| {
            RowSet::from_mask(block.start, &leaf.selection.split(block)[1] & &possible)
        };
        let leaves = self.leaves().into_iter();
        leaves
            .flat_map(|leaf| {
                leaf.evaluator
                    .leaves()
                    .into_iter()
                    .map(|dataset| (dataset, get_undecided_rows(leaf)))
                    .collect::<Vec<_>>()
            })
            .collect()
    }

    /// Estimates the fraction of the table that evaluation reads.
    pub fn estimate_cost(&self) -> f64 {
        let estimate_leaf_cost = |leaf: &&FilterLeaf| match (&leaf.selection, &leaf.evaluator) {
            (IndexSelection::Rows(_) | IndexSelection::Bits(_), _) => 0.0,
            (IndexSelection::Chunks { prune_results, .. }, _) => {
                prune_results.iter().filter(|&&result| result == PruneResult::Unknown).count()
                    as f64
                    / prune_results.len().max(1) as f64
            }
            // A computation may fail on rows that the conditions before it would have excluded.
            (_, LeafEvaluator::General(_)) => f64::INFINITY,
            _ => 1.0,
        };
        self.leaves().iter().map(estimate_leaf_cost).sum()
    }
}
