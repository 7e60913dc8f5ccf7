//! Aggregates a query, from zone maps alone where possible.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Schema};

use super::run::ScanDomain;
use super::selection::{BLOCK_ROWS, BaseRows, Query};
use crate::compute::{Aggregate, Grouping, Reduction};
use crate::expr::{Expr, ValueSet};
use crate::format::key::is_orderable;
use crate::format::{Column, Leaf};
use crate::index::intervals::to_stored_value_set;
use crate::index::zone_map::ZoneMap;
use crate::index::{IndexKind, SearchIndex};
use crate::{Result, schema};

/// A column and its dataset, with their zone map's index and content.
pub(super) type ColumnZoneMap<'a> = (&'a Column, &'a Leaf, SearchIndex, Arc<ZoneMap>);

impl Query {
    /// One row for each group of `keys`, or one row if there are no keys.
    pub fn aggregate(
        &self,
        keys: &[(String, Expr)],
        aggregates: &[Aggregate],
    ) -> Result<RecordBatch> {
        let grouping = Grouping::new(keys, aggregates, self.table.as_ref())?;
        let mut total = grouping.create_empty();
        if keys.is_empty()
            && let Some(values) = aggregates
                .iter()
                .map(|aggregate| self.aggregate_from_zone_map(aggregate).transpose())
                .collect::<Option<Result<Vec<_>>>>()
        {
            let schema = grouping.schema();
            let values = values?
                .into_iter()
                .zip(schema.fields())
                .map(|(value, field)| schema::cast(&value, field.data_type()));
            return h5table_compute::build_batch(schema.clone(), values.collect::<Result<_>>()?, 1);
        }
        if keys.is_empty()
            && let Some(sums) = self.compute_packed_sums(aggregates, grouping.schema())?
        {
            return Ok(sums);
        }
        let columns = grouping.columns();
        let needs_order = aggregates
            .iter()
            .any(|aggregate| matches!(aggregate.reduction, Reduction::ArgMin | Reduction::ArgMax));
        let partials: Box<dyn Iterator<Item = _>> = match &self.base {
            BaseRows::Range(range) if self.sort.is_empty() || !needs_order => {
                let scan = self.scan(ScanDomain::Range(range.clone()), &columns, true, false)?;
                let blocks_per_thread = if keys.is_empty() { 128 } else { 16 };
                Box::new(scan.run(BLOCK_ROWS, blocks_per_thread, |scan, rows, cache| {
                    grouping.reduce_batch(&scan.projection.fetch(rows, cache)?)
                }))
            }
            _ => Box::new(self.batches(&columns)?.map(|batch| grouping.reduce_batch(&batch?))),
        };
        for partial in partials {
            grouping.merge(&mut total, partial?)?;
        }
        grouping.finish(total)
    }

    /// The valid zone map of a column whose stored order is that of its values.
    pub(super) fn find_zone_map(&self, name: &str) -> Result<Option<ColumnZoneMap<'_>>> {
        if !self.use_indexes || self.table.get_definition(name)?.is_some() {
            return Ok(None);
        }
        let column = self.table.column(name)?;
        let data_type = column.field.data_type();
        let probe = if data_type.is_floating() {
            ValueSet::Floats(Vec::new())
        } else {
            ValueSet::Integers(Vec::new())
        };
        let Some(leaf) = column.as_leaf().filter(|leaf| {
            data_type.is_primitive() && leaf.categories.is_none() && is_orderable(&leaf.datatype)
        }) else {
            return Ok(None);
        };
        let indexes = SearchIndex::list_for_column(&self.table, leaf.path())?;
        let index = indexes.into_iter().find(|index| {
            index.kind() == Some(IndexKind::ChunkMinMax) && index.is_valid(&self.table)
        });
        Ok(match (index, to_stored_value_set(column, leaf, &probe)?) {
            (Some(index), Some(_)) => {
                index.load_zone_map(&self.table, leaf).ok().map(|map| (column, leaf, index, map))
            }
            _ => None,
        })
    }

    /// The value of an aggregate over the whole table, if a zone map determines it.
    fn aggregate_from_zone_map(&self, aggregate: &Aggregate) -> Result<Option<ArrayRef>> {
        let is_whole =
            self.get_plain_range() == Some(0..self.table.nrows) && !self.table.has_deleted_rows;
        let is_summary = matches!(
            aggregate.reduction,
            Reduction::Count | Reduction::NullCount | Reduction::Min | Reduction::Max
        );
        let (Expr::Column(name), true) = (&aggregate.input, is_whole && is_summary) else {
            return Ok(None);
        };
        let Some((column, leaf, index, map)) = self.find_zone_map(name)? else { return Ok(None) };
        if !index.is_trusted(&self.table, leaf)? {
            return Ok(None);
        }
        let null_count: u64 = map.zones().map(|zone| zone.missing_count).sum();
        let count = |rows: u64| Ok(Some(Arc::new(Int64Array::from(vec![rows as i64])) as ArrayRef));
        match aggregate.reduction {
            Reduction::Count => return count(self.table.nrows - null_count),
            Reduction::NullCount => return count(null_count),
            // Zone map bounds exclude NaN, which can affect the minimum and maximum.
            _ if map
                .zones()
                .any(|zone| zone.comparable_count + zone.missing_count < zone.row_count) =>
            {
                return Ok(None);
            }
            _ => {}
        }
        let data_type: &DataType = column.field.data_type();
        let extremes = schema::restore_logical_type(
            map.collect_bounds(aggregate.reduction == Reduction::Max)?,
            data_type,
        )?;
        let extremes = RecordBatch::try_new(
            Arc::new(Schema::new(vec![column.field.clone()])),
            vec![extremes],
        )?;
        let grouping = Grouping::new(&[], std::slice::from_ref(aggregate), self.table.as_ref())?;
        let mut total = grouping.create_empty();
        grouping.merge(&mut total, grouping.reduce_batch(&extremes)?)?;
        Ok(Some(grouping.finish(total)?.column(0).clone()))
    }
}
