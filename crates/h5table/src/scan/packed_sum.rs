//! Sums and means of packed columns, taken from the encoded chunks.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use h5table_codec::packed::Sum;

use super::run::ScanDomain;
use super::selection::{BLOCK_ROWS, BaseRows, Query};
use crate::compute::{Aggregate, Reduction, cast_exact};
use crate::expr::Expr;
use crate::format::rows::{RowSelection, count_bits, set_bits};
use crate::format::{ChunkCache, Leaf, RowSet, to_arrow_type};
use crate::{Result, error};

/// A sum, in the field for its type, and the number of values in it.
#[derive(Clone, Copy, Default)]
struct PartialSum {
    integers: i128,
    floats: f64,
    count: u64,
}

impl PartialSum {
    fn add(self, other: Self) -> Self {
        Self {
            integers: self.integers + other.integers,
            floats: self.floats + other.floats,
            count: self.count + other.count,
        }
    }
}

/// Sums the non-null values at `rows`. Returns `None` if one of their chunks is not packed.
fn sum_rows(leaf: &Leaf, rows: &RowSet, cache: &ChunkCache) -> Result<Option<PartialSum>> {
    let word_count = leaf.chunk_len().div_ceil(64) as usize;
    let mut total = PartialSum::default();
    for slice in rows.slice_by_chunk(leaf.chunk_len()) {
        let mut selected = match slice.selection {
            RowSelection::Mask(mask) => mask,
            RowSelection::Range(range) => {
                let mut mask = vec![0; word_count];
                set_bits(&mut mask, range);
                mask
            }
        };
        let sum = leaf.with_packed(slice.chunk, cache, |packed| {
            if let Some(fill) = leaf.fill_span()
                && packed.may_contain(fill)?
            {
                let mut null_mask = vec![0; word_count];
                packed.mark_matches(fill, None, &mut null_mask)?;
                selected
                    .iter_mut()
                    .zip(null_mask)
                    .for_each(|(selected, null_mask)| *selected &= !null_mask);
            }
            packed.sum(&selected)
        })?;
        let counted = PartialSum { count: count_bits(&selected) as u64, ..PartialSum::default() };
        total = total.add(match sum {
            Some(Sum::Int(integers)) => PartialSum { integers, ..counted },
            Some(Sum::Float(floats)) => PartialSum { floats, ..counted },
            None => return Ok(None),
        });
    }
    Ok(Some(total))
}

impl Query {
    /// The packed dataset whose elements `aggregate` can sum without conversion, if any.
    fn find_summable_leaf(&self, aggregate: &Aggregate) -> Result<Option<&Leaf>> {
        let (Expr::Column(name), Reduction::Sum | Reduction::Mean) =
            (&aggregate.input, aggregate.reduction)
        else {
            return Ok(None);
        };
        if self.table.get_definition(name)?.is_some() {
            return Ok(None);
        }
        let column = self.table.column(name)?;
        let data_type = column.field.data_type();
        let is_number = data_type.is_integer()
            || data_type.is_floating() && data_type.primitive_width() > Some(2);
        Ok(column.as_leaf().filter(|leaf| {
            is_number
                && leaf.is_packed()
                && leaf.categories.is_none()
                && to_arrow_type(&leaf.datatype).is_ok_and(|stored| stored == *data_type)
        }))
    }

    /// The one row of `aggregates`, if they are all sums or means of packed columns.
    pub(super) fn compute_packed_sums(
        &self,
        aggregates: &[Aggregate],
        schema: SchemaRef,
    ) -> Result<Option<RecordBatch>> {
        let leaves = aggregates
            .iter()
            .map(|aggregate| self.find_summable_leaf(aggregate))
            .collect::<Result<Option<Vec<_>>>>()?;
        let (Some(leaves), BaseRows::Range(range)) = (leaves, &self.base) else { return Ok(None) };
        // The projection only aligns blocks to these columns' chunks and prefetches them.
        let columns: Vec<_> =
            aggregates.iter().flat_map(|aggregate| aggregate.input.columns()).collect();
        let scan = self.scan(ScanDomain::Range(range.clone()), &columns, true, false)?;
        let mut totals = vec![PartialSum::default(); leaves.len()];
        let sum_block = |_: &_, rows: &RowSet, cache: &ChunkCache| {
            leaves
                .iter()
                .map(|leaf| sum_rows(leaf, rows, cache))
                .collect::<Result<Option<Vec<_>>>>()
        };
        for block in scan.run(2 * BLOCK_ROWS, 256, sum_block) {
            let Some(block) = block? else { return Ok(None) };
            totals.iter_mut().zip(block).for_each(|(total, next)| *total = total.add(next));
        }
        let values = aggregates.iter().zip(totals).zip(schema.fields()).map(
            |((aggregate, total), field)| {
                let value: ArrayRef = match aggregate.reduction {
                    Reduction::Mean => {
                        let mean = (total.integers as f64 + total.floats) / total.count as f64;
                        Arc::new(Float64Array::from(vec![(total.count > 0).then_some(mean)]))
                    }
                    _ if field.data_type().is_floating() => {
                        Arc::new(Float64Array::from(vec![total.floats]))
                    }
                    _ => Arc::new(
                        Decimal128Array::from(vec![total.integers])
                            .with_precision_and_scale(38, 0)?,
                    ),
                };
                let make_overflow_error = |_| {
                    error!(
                        Overflow,
                        "the sum of {}, {}, does not fit {}",
                        aggregate.input,
                        total.integers,
                        field.data_type()
                    )
                };
                cast_exact(&value, field.data_type()).map_err(make_overflow_error)
            },
        );
        h5table_compute::build_batch(schema.clone(), values.collect::<Result<_>>()?, 1).map(Some)
    }
}
