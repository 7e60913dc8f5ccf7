//! Plans a predicate: probes the indexes of each leaf, where that is cheaper than a scan.

use super::check::{Condition, LeafEvaluator};
use super::explain::LeafPlan;
use super::filter::{Filter, FilterLeaf, IndexSelection};
use super::projection::Computation;
use crate::Result;
use crate::expr::Predicate;
use crate::format::{Leaf, Snapshot};
use crate::index::bitmap::BitmapIndex;
use crate::index::bloom::BloomIndex;
use crate::index::intervals::{Intervals, to_stored_value_set};
use crate::index::sorted_rows::SortedRowsIndex;
use crate::index::zone_map::PruneResult;
use crate::index::{IndexKind, SearchIndex};

/// Reading more bitmaps than this costs more than reading the column.
const MAX_BITMAPS: usize = 16;
/// One search of a sorted index reads about this many chunks.
const CHUNKS_PER_SEARCH: u64 = 48;

pub(super) struct Planner<'a> {
    pub table: &'a Snapshot,
    /// The columns that the scan fetches for the rows that pass.
    pub fetched: &'a [String],
    pub use_indexes: bool,
    /// Also probes indexes that prune too little to use, so that `explain` can report them.
    pub is_explaining: bool,
}

impl Planner<'_> {
    pub fn plan(&self, predicate: &Predicate) -> Result<Filter> {
        let make_leaf_plan = |column: &str, op: &str, negated| LeafPlan {
            column: column.to_owned(),
            op: op.to_owned(),
            negated,
            method: "scan",
            note: String::new(),
        };
        match predicate {
            Predicate::Any(parts) => {
                Ok(Filter::Any(parts.iter().map(|part| self.plan(part)).collect::<Result<_>>()?))
            }
            Predicate::General(bound) => {
                let plans = vec![make_leaf_plan(&bound.columns().join(", "), "expression", false)];
                let evaluator =
                    LeafEvaluator::General(Computation::new(self.table, bound.clone())?);
                Ok(Filter::Leaf(Box::new(FilterLeaf {
                    selection: IndexSelection::Unknown,
                    evaluator,
                    plans,
                })))
            }
            Predicate::Null { column, negated } => {
                let plan =
                    LeafPlan { method: "presence", ..make_leaf_plan(column, "is_null", *negated) };
                self.plan_leaf(column, Condition { set: None, negated: *negated }, vec![plan])
            }
            Predicate::Test(test) => {
                let condition = Condition { set: Some(test.set.clone()), negated: test.negated };
                self.plan_leaf(
                    &test.column,
                    condition,
                    vec![make_leaf_plan(&test.column, test.op, test.negated)],
                )
            }
            Predicate::All(_) => {
                // Tests of one column become one, so that a range costs one pass and one search.
                let mut merged: Vec<(Condition, Vec<LeafPlan>)> = Vec::new();
                let mut others = Vec::new();
                for part in flatten_conjuncts(predicate) {
                    let test = match part {
                        Predicate::Test(test) if !test.negated => test,
                        other => {
                            others.push(self.plan(other)?);
                            continue;
                        }
                    };
                    let plan = make_leaf_plan(&test.column, test.op, false);
                    let existing =
                        merged.iter_mut().find(|(_, plans)| plans[0].column == test.column);
                    match existing.and_then(|existing| {
                        Some((existing.0.set.as_ref()?.intersect(&test.set)?, existing))
                    }) {
                        Some((intersection, existing)) => {
                            existing.0.set = Some(intersection);
                            existing.1.push(plan);
                        }
                        None => merged.push((
                            Condition { set: Some(test.set.clone()), negated: false },
                            vec![plan],
                        )),
                    }
                }
                let leaves = merged.into_iter().map(|(condition, plans)| {
                    self.plan_leaf(&plans[0].column.clone(), condition, plans)
                });
                let mut parts = leaves.collect::<Result<Vec<_>>>()?;
                parts.extend(others);
                parts.sort_by(|a, b| a.estimate_cost().total_cmp(&b.estimate_cost()));
                Ok(Filter::All(parts))
            }
        }
    }

    fn plan_leaf(
        &self,
        name: &str,
        condition: Condition,
        mut plans: Vec<LeafPlan>,
    ) -> Result<Filter> {
        let column = self.table.column(name)?;
        let stored = match (column.as_leaf(), &condition.set) {
            (Some(leaf), Some(set)) => to_stored_value_set(column, leaf, set)?
                .map(|set| (leaf, Condition { set: Some(set), ..condition })),
            (Some(leaf), None) => Some((leaf, condition.clone())),
            (None, _) => None,
        };
        let Some((leaf, condition)) = stored else {
            let evaluator = LeafEvaluator::Values { column: column.clone(), condition };
            return Ok(Filter::Leaf(Box::new(FilterLeaf {
                selection: IndexSelection::Unknown,
                evaluator,
                plans,
            })));
        };
        let mut evaluation =
            IndexEvaluation { selection: IndexSelection::Unknown, method: None, notes: Vec::new() };
        if condition.set.as_ref().is_some_and(|set| set.is_empty()) && !condition.negated {
            evaluation.selection = IndexSelection::Rows(Vec::new());
            evaluation.method =
                Some(if leaf.categories.is_some() { "categorical-empty" } else { "empty" });
        } else if self.use_indexes {
            self.probe_indexes(leaf, &condition, &mut evaluation)?;
        }
        for plan in &mut plans {
            plan.method =
                evaluation.method.filter(|_| condition.set.is_some()).unwrap_or(plan.method);
            plan.note = evaluation.notes.join("; ");
        }
        Ok(Filter::Leaf(Box::new(FilterLeaf {
            selection: evaluation.selection,
            evaluator: LeafEvaluator::for_elements(
                leaf,
                condition,
                self.fetched.iter().any(|other| other == name),
            ),
            plans,
        })))
    }

    /// Probes the column's indexes, exact ones first.
    fn probe_indexes(
        &self,
        leaf: &Leaf,
        condition: &Condition,
        evaluation: &mut IndexEvaluation,
    ) -> Result<()> {
        let indexes = SearchIndex::list_for_column(self.table, leaf.path())?;
        let set = condition.set.as_ref().map(Intervals::from_value_set);
        let is_list = set.as_ref().is_some_and(|set| set.0.len() > 1);
        let exact = if is_list {
            [IndexKind::Bitmap, IndexKind::SortedRows]
        } else {
            [IndexKind::SortedRows, IndexKind::Bitmap]
        };
        for kind in exact.into_iter().chain([IndexKind::ChunkMinMax, IndexKind::ChunkBloom]) {
            for index in indexes.iter().filter(|index| index.kind() == Some(kind)) {
                if !index.is_valid(self.table) {
                    evaluation.notes.push(format!("{} is stale", index.name));
                    continue;
                }
                let selection =
                    match self.probe_index(index, kind, leaf, set.as_ref(), condition.negated) {
                        Ok(Some(selection)) => selection,
                        Ok(None) => continue,
                        // A scan gives the same result, so a corrupt index is only reported.
                        Err(error) if !error.is_transient() => {
                            evaluation.notes.push(format!(
                                "{} is unusable: {}",
                                index.name,
                                error.cause()
                            ));
                            continue;
                        }
                        Err(error) => return Err(error),
                    };
                // Verifying the digest reads the column, so skip an index that prunes little.
                if !self.is_explaining && !is_selective(&selection) {
                    continue;
                }
                if !index.is_trusted(self.table, leaf)? {
                    evaluation
                        .notes
                        .push(format!("{} is stale: the column was edited", index.name));
                } else if evaluation.merge(kind, selection) {
                    return Ok(());
                }
            }
        }
        if let IndexSelection::Chunks { prune_results, .. } = &evaluation.selection {
            let candidates =
                prune_results.iter().filter(|&&result| result != PruneResult::NoRows).count();
            evaluation.notes.insert(0, format!("{candidates} candidate chunks"));
        }
        Ok(())
    }

    fn probe_index(
        &self,
        index: &SearchIndex,
        kind: IndexKind,
        leaf: &Leaf,
        set: Option<&Intervals>,
        negated: bool,
    ) -> Result<Option<IndexSelection>> {
        let nrows = self.table.nrows;
        // On object storage, many sequential small reads are slower than a few large ones.
        let is_local = !self.table.container.is_remote();
        Ok(match (kind, set) {
            (IndexKind::ChunkMinMax, _) if crate::format::key::is_orderable(&leaf.datatype) => {
                let map = index.load_zone_map(self.table, leaf)?;
                let prune_results = map.zones().map(|zone| {
                    set.map_or_else(
                        || zone.evaluate_is_null(negated),
                        |set| zone.evaluate_membership(set, negated),
                    )
                });
                Some(IndexSelection::Chunks {
                    chunk_len: map.chunk_len,
                    prune_results: prune_results.collect(),
                })
            }
            (_, None) => None,
            _ if negated => None,
            (IndexKind::SortedRows, Some(set))
                if is_local
                    && set.0.len() as u64 * CHUNKS_PER_SEARCH
                        <= (nrows / leaf.chunk_len()).max(4 * CHUNKS_PER_SEARCH) =>
            {
                // A binary search would decode large chunks repeatedly.
                if !leaf.dataset.info().filters.is_empty()
                    && nrows > 1 << 20
                    && nrows / leaf.chunk_len() < CHUNKS_PER_SEARCH / 2
                {
                    return Ok(None);
                }
                let sorted = SortedRowsIndex::open(&index.path, leaf, nrows)?;
                let ranks = sorted.search_ranks(set)?;
                if ranks.iter().map(|ranks| ranks.end - ranks.start).sum::<u64>()
                    > (nrows / 64).max(4096)
                {
                    return Ok(None);
                }
                let mut rows = ranks
                    .into_iter()
                    .map(|ranks| sorted.read_rows(ranks))
                    .collect::<Result<Vec<_>>>()?
                    .concat();
                rows.sort_unstable();
                Some(IndexSelection::Rows(rows))
            }
            (IndexKind::Bitmap, Some(set)) if is_local => {
                let bitmap = BitmapIndex::open(&index.path, leaf, nrows)?;
                let values = bitmap.find_values(set).filter(|values| values.len() <= MAX_BITMAPS);
                values
                    .map(|values| bitmap.read_row_mask(&values))
                    .transpose()?
                    .map(IndexSelection::Bits)
            }
            (IndexKind::ChunkBloom, Some(set)) if is_local => {
                match (set.to_points(), BloomIndex::open(&index.path, leaf, nrows)?) {
                    (Some(values), Some(bloom)) => {
                        let prune_results =
                            bloom.find_candidate_chunks(values)?.into_iter().map(|may_match| {
                                if may_match { PruneResult::Unknown } else { PruneResult::NoRows }
                            });
                        Some(IndexSelection::Chunks {
                            chunk_len: bloom.chunk_len,
                            prune_results: prune_results.collect(),
                        })
                    }
                    _ => None,
                }
            }
            _ => None,
        })
    }
}

/// The combined index results for one leaf.
struct IndexEvaluation {
    selection: IndexSelection,
    method: Option<&'static str>,
    notes: Vec<String>,
}

impl IndexEvaluation {
    /// Merges one index's result. Returns true if the selection is now exact.
    fn merge(&mut self, kind: IndexKind, selection: IndexSelection) -> bool {
        self.method = Some(match (kind, self.method) {
            (IndexKind::SortedRows, _) => "sorted_rows",
            (IndexKind::Bitmap, _) => "bitmap",
            (IndexKind::ChunkMinMax, _) => "chunk_minmax+verify",
            (IndexKind::ChunkBloom, Some("chunk_minmax+verify")) => {
                "chunk_minmax+chunk_bloom+verify"
            }
            (IndexKind::ChunkBloom, _) => "chunk_bloom+verify",
        });
        match (&mut self.selection, selection) {
            (
                IndexSelection::Chunks { prune_results, .. },
                IndexSelection::Chunks { prune_results: other, .. },
            ) => {
                prune_results
                    .iter_mut()
                    .zip(other)
                    .filter(|(result, _)| **result == PruneResult::Unknown)
                    .for_each(|(result, other)| *result = other);
            }
            (slot, selection) => *slot = selection,
        }
        !matches!(self.selection, IndexSelection::Chunks { .. })
    }
}

fn is_selective(selection: &IndexSelection) -> bool {
    let IndexSelection::Chunks { prune_results, .. } = selection else { return true };
    prune_results.iter().filter(|&&result| result != PruneResult::Unknown).count() * 16
        > prune_results.len()
}

/// The parts of a conjunction, through any nesting.
fn flatten_conjuncts(predicate: &Predicate) -> Vec<&Predicate> {
    match predicate {
        Predicate::All(parts) => parts.iter().flat_map(flatten_conjuncts).collect(),
        other => vec![other],
    }
}
