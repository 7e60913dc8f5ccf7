//! Builds, lists and probes a table's search indexes.

use std::collections::HashMap;

use super::Table;
use crate::expr::{Expr, Predicate, ValueSet};
use crate::format::{RowSet, Snapshot};
use crate::index::bitmap::BitmapIndex;
use crate::index::bloom::BloomIndex;
use crate::index::intervals::{Intervals, to_stored_value_set};
use crate::index::sorted_rows::SortedRowsIndex;
use crate::index::zone_map::PruneResult;
use crate::index::{IndexKind, SearchIndex};
use crate::write::IndexOptions;
use crate::{Result, bail, error};

/// One search index.
#[derive(Debug, Clone)]
pub struct IndexInfo {
    /// The name of the index's dataset.
    pub name: String,
    /// Its absolute HDF5 path.
    pub path: String,
    /// The `KIND` attribute.
    pub token: Option<String>,
    /// The parsed `token`, or `None` if it is not recognized.
    pub kind: Option<IndexKind>,
    /// The columns that refer to it. In a conformant table there is at most one.
    pub columns: Vec<String>,
    /// The table's generation when the index was last updated.
    pub source_generation: Option<u64>,
    /// The table's stored row count when the index was last updated.
    pub source_nrows: Option<u64>,
    /// Whether its validity tokens match the table.
    pub is_valid: bool,
    /// The description attribute.
    pub description: Option<String>,
}

/// The result of [`Table::index_lookup`].
#[derive(Debug, Clone, PartialEq)]
pub enum IndexLookupResult {
    /// The chunks that may contain matching rows.
    Chunks(Vec<u64>),
    /// The matching rows: in value order from `SORTED_ROWS`, and otherwise in row order.
    Rows(Vec<u64>),
    /// The index does not support the predicate.
    Unknown,
}

impl Table {
    /// Builds an index over `column`: by default a bitmap for booleans and categories, and else a zone map.
    pub fn build_index(
        &self,
        column: &str,
        kind: Option<IndexKind>,
        options: &IndexOptions,
    ) -> Result<IndexInfo> {
        self.edit(|editor| {
            let name = editor.build_index(column, kind, options)?;
            let table = Snapshot::open(&editor.table.container, self.path())?;
            describe_index(&table, SearchIndex::open(&table, &name)?, vec![column.to_owned()])
        })
    }

    /// Rebuilds the stale indexes, and returns their count. It also reconciles external writes, so
    /// that queries no longer need to verify indexes and materialised columns.
    pub fn refresh_indexes(&self) -> Result<usize> {
        self.edit(|editor| editor.refresh_derived_data())
    }

    /// Removes the index `name`.
    pub fn drop_index(&self, name: &str) -> Result<()> {
        self.edit(|editor| editor.drop_index(name))
    }

    /// Every index, sorted by name.
    pub fn indexes(&self) -> Result<Vec<IndexInfo>> {
        self.read(|table| {
            if table.foreign_layout.is_some() {
                return Ok(Vec::new());
            }
            let mut columns: HashMap<String, Vec<String>> = HashMap::new();
            for (entry, link) in table
                .manifest
                .columns
                .iter()
                .flat_map(|entry| entry.stored.iter().map(move |link| (entry, link)))
            {
                let indexes = crate::ignore_permanent(SearchIndex::list_for_column(
                    table,
                    &table.build_child_path(link),
                ))?;
                for index in indexes.unwrap_or_default() {
                    columns.entry(index.name).or_default().push(entry.name.clone());
                }
            }
            let indexes = SearchIndex::list_all(table)?.into_iter();
            indexes
                .map(|index| {
                    describe_index(
                        table,
                        index.clone(),
                        columns.remove(&index.name).unwrap_or_default(),
                    )
                })
                .collect()
        })
    }

    /// Evaluates `predicate` on index `name`. It must compare the index's column with literals.
    pub fn index_lookup(&self, name: &str, predicate: &Expr) -> Result<IndexLookupResult> {
        self.read(|table| {
            let (column, set) = extract_comparison(predicate.bind_predicate(table.as_ref())?)?;
            let column = table.column(&column)?;
            let leaf = column
                .as_leaf()
                .ok_or_else(|| error!(Schema, "column {:?} has no indexes", column.field.name()))?;
            let index = SearchIndex::list_for_column(table, leaf.path())?
                .into_iter()
                .find(|index| index.name == name);
            let index = index.ok_or_else(|| {
                error!(NotFound, "column {:?} has no index {name:?}", column.field.name())
            })?;
            if !index.is_trusted(table, leaf)? {
                bail!(StaleIndex, "the index {name:?} is stale; refresh it");
            }
            let Some(set) =
                to_stored_value_set(column, leaf, &set)?.as_ref().map(Intervals::from_value_set)
            else {
                return Ok(IndexLookupResult::Unknown);
            };
            let to_chunk_list = |may_match: Vec<bool>| {
                IndexLookupResult::Chunks(
                    (0..)
                        .zip(may_match)
                        .filter_map(|(chunk, is_candidate)| is_candidate.then_some(chunk))
                        .collect(),
                )
            };
            let rows = match index.kind() {
                Some(IndexKind::ChunkMinMax) => {
                    return Ok(to_chunk_list(
                        index
                            .load_zone_map(table, leaf)?
                            .zones()
                            .map(|zone| {
                                zone.evaluate_membership(&set, false) != PruneResult::NoRows
                            })
                            .collect(),
                    ));
                }
                Some(IndexKind::ChunkBloom) => {
                    let probe =
                        BloomIndex::open(&index.path, leaf, table.nrows)?.zip(set.to_points());
                    return probe.map_or(Ok(IndexLookupResult::Unknown), |(bloom, values)| {
                        bloom.find_candidate_chunks(values).map(to_chunk_list)
                    });
                }
                Some(IndexKind::SortedRows) => {
                    let sorted = SortedRowsIndex::open(&index.path, leaf, table.nrows)?;
                    sorted
                        .search_ranks(&set)?
                        .into_iter()
                        .map(|ranks| sorted.read_rows(ranks))
                        .collect::<Result<Vec<_>>>()?
                        .concat()
                }
                Some(IndexKind::Bitmap) => {
                    let bitmap = BitmapIndex::open(&index.path, leaf, table.nrows)?;
                    let Some(values) = bitmap.find_values(&set) else {
                        return Ok(IndexLookupResult::Unknown);
                    };
                    RowSet::Mask { start: 0, bits: bitmap.read_row_mask(&values)? }.positions()
                }
                None => return Ok(IndexLookupResult::Unknown),
            };
            let Some(deleted) = table.get_deletion_mask()? else {
                return Ok(IndexLookupResult::Rows(rows));
            };
            let live =
                rows.into_iter().filter(|&row| deleted.slice_live_mask(&(row..row + 1)).value(0));
            Ok(IndexLookupResult::Rows(live.map(|row| deleted.to_live_position(row)).collect()))
        })
    }
}

fn describe_index(table: &Snapshot, index: SearchIndex, columns: Vec<String>) -> Result<IndexInfo> {
    let description = crate::format::node::read_text_attribute(
        table.container.as_ref(),
        &index.path,
        crate::format::names::DESCRIPTION,
    )?;
    let (kind, is_valid) = (index.kind(), index.is_valid(table));
    let SearchIndex { name, path, token, source_generation, source_nrows } = index;
    Ok(IndexInfo {
        name,
        path,
        token,
        kind,
        columns,
        source_generation,
        source_nrows,
        is_valid,
        description,
    })
}

/// The column and value set of a comparison, or of a conjunction of comparisons on one column.
fn extract_comparison(predicate: Predicate) -> Result<(String, ValueSet)> {
    let comparison = match predicate {
        Predicate::Test(comparison) if !comparison.negated => {
            Some((comparison.column, comparison.set))
        }
        Predicate::All(parts) => {
            let mut comparisons =
                parts.into_iter().map(extract_comparison).collect::<Result<Vec<_>>>()?.into_iter();
            comparisons.next().and_then(|first| {
                comparisons.try_fold(first, |(column, set), next| {
                    (next.0 == column).then_some((column, set.intersect(&next.1)?))
                })
            })
        }
        _ => None,
    };
    comparison.ok_or_else(|| {
        error!(
            Schema,
            "an index lookup requires a predicate that compares the index's column with literals"
        )
    })
}
