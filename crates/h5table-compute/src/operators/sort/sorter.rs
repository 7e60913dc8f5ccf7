//! Buffers one stream's rows in a sortable form, and sorts them.
//!
//! Dictionary columns are buffered as codes into one dictionary each, so that batches can be
//! joined and spilled without changing a label's code.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::SortKey;
use super::order::{KeyValues, compute_order};
use super::rows::{BatchLimit, concat_batches, gather_rows, split_order};
use crate::expr::{Columns, Expr, Literal, field, lit};
use crate::operators::labels::Labels;
use crate::types::get_label_type;
use crate::{Batches, Result, build_batch, parallel};

/// A sort key, resolved.
pub(super) struct KeyColumn {
    pub column: usize,
    pub descending: bool,
    pub by_code: bool,
}

pub(super) fn resolve_keys(schema: &Schema, keys: &[SortKey]) -> Result<Vec<KeyColumn>> {
    let resolve = |key: &SortKey| {
        let by_code = Columns::field(schema, &key.column)?.dict_is_ordered() == Some(true);
        Ok(KeyColumn { column: schema.index_of(&key.column)?, descending: key.descending, by_code })
    };
    keys.iter().map(resolve).collect()
}

pub(super) struct BatchSorter {
    /// The schema of the stream.
    pub schema: SchemaRef,
    /// The schema of buffered rows.
    pub buffered_schema: SchemaRef,
    pub keys: Vec<KeyColumn>,
    labels: Vec<Option<Labels>>,
}

impl BatchSorter {
    pub fn new(schema: SchemaRef, keys: &[SortKey]) -> Result<Self> {
        let (mut fields, mut labels) = (Vec::new(), Vec::new());
        for field in schema.fields() {
            let is_dictionary = matches!(field.data_type(), DataType::Dictionary(..));
            labels.push(is_dictionary.then(|| Labels::new(field.data_type())).transpose()?);
            fields.push(if is_dictionary {
                Field::new(field.name(), DataType::UInt32, true).into()
            } else {
                field.clone()
            });
        }
        Ok(Self {
            keys: resolve_keys(&schema, keys)?,
            schema,
            buffered_schema: Arc::new(Schema::new(fields)),
            labels,
        })
    }

    /// Gives a batch of the stream its buffered form.
    pub fn encode_batch(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns =
            batch.columns().iter().zip(&mut self.labels).map(|(column, labels)| match labels {
                Some(labels) => labels.encode(column),
                None => Ok(column.clone()),
            });
        build_batch(self.buffered_schema.clone(), columns.collect::<Result<_>>()?, batch.num_rows())
    }

    /// The reverse of `encode_batch`.
    pub fn decode_batch(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.schema.fields().iter().zip(batch.columns()).zip(&self.labels);
        let columns = columns.map(|((field, column), labels)| match labels {
            Some(labels) => labels.decode(column, field.data_type()),
            None => Ok(column.clone()),
        });
        build_batch(self.schema.clone(), columns.collect::<Result<_>>()?, batch.num_rows())
    }

    fn extract_key(&self, key: &KeyColumn, batch: &RecordBatch) -> Result<KeyValues> {
        let column = batch.column(key.column);
        match &self.labels[key.column] {
            Some(labels) if !key.by_code => {
                let data_type = DataType::Dictionary(
                    DataType::UInt32.into(),
                    labels.values().data_type().clone().into(),
                );
                KeyValues::new(&labels.decode(column, &data_type)?, key.descending, false)
            }
            _ => KeyValues::new(column, key.descending, false),
        }
    }

    /// Compares a row of one buffered batch with a row of another.
    pub fn compare(&self, a: (&RecordBatch, usize), b: (&RecordBatch, usize)) -> Result<Ordering> {
        let (a, b) = (a.0.slice(a.1, 1), b.0.slice(b.1, 1));
        for key in &self.keys {
            let ordering = self.extract_key(key, &a)?.compare_first(&self.extract_key(key, &b)?)?;
            if ordering.is_ne() {
                return Ok(ordering);
            }
        }
        Ok(Ordering::Equal)
    }

    /// Sorts buffered rows. The first `limit` come out in batches within `batch_limit`, made on demand.
    pub fn sort(
        &self,
        batches: Vec<RecordBatch>,
        limit: usize,
        batch_limit: BatchLimit,
    ) -> Result<Batches> {
        let batch = concat_batches(&self.buffered_schema, batches)?;
        let keys: Vec<_> =
            self.keys.iter().map(|key| self.extract_key(key, &batch)).collect::<Result<_>>()?;
        let rows = compute_order(&keys, batch.num_rows())?;
        let slices = split_order(&batch, &rows.slice(0, rows.len().min(limit)), batch_limit);
        let rounds: Vec<_> =
            slices.chunks(2 * parallel::get_thread_count()).map(<[_]>::to_vec).collect();
        let gathered = rounds.into_iter().flat_map(move |round| {
            match parallel::check_interrupt()
                .and_then(|()| parallel::map(round, |rows| gather_rows(&batch, &rows)))
            {
                Ok(batches) => batches.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        });
        Ok(Batches::new(self.buffered_schema.clone(), gathered))
    }

    /// A condition that later rows must meet to sort before the last row of `best`.
    pub fn build_cutoff(&self, best: &RecordBatch) -> Option<Expr> {
        let key = self.keys.first().filter(|key| !key.by_code)?;
        let column = self.schema.field(key.column);
        if get_label_type(column.data_type()) == &DataType::Date64 {
            return None;
        }
        let last = self.decode_batch(&best.slice(best.num_rows() - 1, 1)).ok()?;
        let threshold = Literal::from_array(last.column(key.column), 0)
            .ok()
            .filter(|threshold| *threshold != Literal::Null)?;
        let (value, threshold) = (field(column.name()), lit(threshold));
        Some(match (key.descending, self.keys.len() == 1) {
            (true, true) => value.gt(threshold),
            (true, false) => value.ge(threshold),
            (false, true) => value.lt(threshold),
            (false, false) => value.le(threshold),
        })
    }
}
