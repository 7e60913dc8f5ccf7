//! Group-by. Batches are reduced independently, on any thread, and merged in row order, so that the
//! result does not depend on the number of threads.

mod kernels;
mod keys;
mod reducer;
mod state;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};

use self::kernels::{Sizes, Slots};
use self::keys::KeyTable;
use self::reducer::Reducer;
use self::state::AggregateState;
use super::codes::Codes;
use super::labels::Labels;
use super::{Aggregate, SortKey, sort_batch};
use crate::expr::{Bound, Columns, Expr};
use crate::types::{cast, get_label_type};
use crate::{Result, bail};

/// The most rows that are reduced in one call, which keeps slots and sums within their types.
const MAX_ROWS: usize = 1 << 20;

/// A key, or the input of an aggregate.
struct Operand {
    bound: Bound,
    field: Field,
    categories: Option<ArrayRef>,
}

impl Operand {
    fn new(name: &str, expr: &Expr, columns: &dyn Columns) -> Result<Self> {
        let bound = expr.bind(columns)?;
        let (field, categories) = match expr {
            Expr::Column(column) => {
                let field = columns.field(column)?;
                let is_categorical = matches!(field.data_type(), DataType::Dictionary(..));
                let categories = if is_categorical { columns.categories(column)? } else { None };
                (field.as_ref().clone().with_name(name).with_nullable(true), categories)
            }
            _ => (Field::new(name, bound.data_type().clone(), true), None),
        };
        Ok(Self { bound, field, categories })
    }

    /// Whether its values order by their codes.
    fn is_ordered(&self) -> bool {
        self.categories.is_some() && self.field.dict_is_ordered() == Some(true)
    }

    /// A dictionary that starts with its categories.
    fn build_labels(&self) -> Result<Labels> {
        let mut labels = Labels::new(self.field.data_type())?;
        if let Some(categories) = &self.categories {
            labels.encode(categories)?;
        }
        Ok(labels)
    }

    /// Casts `values`, in any encoding, to the operand's label type.
    fn cast_to_labels(&self, values: &ArrayRef) -> Result<ArrayRef> {
        cast(values, get_label_type(self.field.data_type()))
    }
}

fn list_used_slots(sizes: &[u64]) -> Vec<u32> {
    (0..).zip(sizes).filter(|(_, size)| **size > 0).map(|(slot, _)| slot).collect()
}

/// A group-by, bound to a table's columns. With no keys it gives exactly one row.
///
/// Null is a group of its own, as is NaN. Groups come out sorted by their keys, null last.
pub struct Grouping {
    keys: Vec<Operand>,
    reducers: Vec<Reducer>,
    converter: RowConverter,
    schema: SchemaRef,
}

/// The groups of some consecutive rows.
pub struct PartialGroups {
    rows: u64,
    keys: KeyTable,
    /// The slot of each key, unless they are numbered alike.
    slots: Option<Vec<u32>>,
    sizes: Vec<u64>,
    states: Vec<AggregateState>,
}

impl Grouping {
    /// Binds named keys and aggregates.
    pub fn new(
        keys: &[(String, Expr)],
        aggregates: &[Aggregate],
        columns: &dyn Columns,
    ) -> Result<Self> {
        let keys: Vec<_> = keys
            .iter()
            .map(|(name, expr)| Operand::new(name, expr, columns))
            .collect::<Result<_>>()?;
        let reducers: Vec<_> = aggregates
            .iter()
            .map(|aggregate| Reducer::new(aggregate, columns))
            .collect::<Result<_>>()?;
        let key_fields = keys.iter().map(|key| Arc::new(key.field.clone()));
        let fields: Vec<_> =
            key_fields.chain(reducers.iter().map(|reducer| reducer.field.clone())).collect();
        for (position, field) in fields.iter().enumerate() {
            if fields[..position].iter().any(|earlier| earlier.name() == field.name()) {
                bail!(Schema, "the result would have two columns named '{}'", field.name());
            }
        }
        let key_types =
            keys.iter().map(|key| SortField::new(get_label_type(key.field.data_type()).clone()));
        let converter = RowConverter::new(key_types.collect())?;
        Ok(Self { keys, reducers, converter, schema: Arc::new(Schema::new(fields)) })
    }

    /// The columns that it reads, each once.
    pub fn columns(&self) -> Vec<String> {
        let mut names = Vec::new();
        let operands = self.keys.iter().chain(self.reducers.iter().map(|reducer| &reducer.input));
        for name in operands.flat_map(|operand| operand.bound.columns()) {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        names
    }

    /// The columns of the result: the keys, then the aggregates.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// The groups of no rows.
    pub fn create_empty(&self) -> PartialGroups {
        let states = self.reducers.iter().map(Reducer::create_empty_state).collect();
        PartialGroups { rows: 0, keys: KeyTable::default(), slots: None, sizes: Vec::new(), states }
    }

    /// Reduces one batch. A text column may be a dictionary, whatever its field says.
    pub fn reduce_batch(&self, batch: &RecordBatch) -> Result<PartialGroups> {
        let rows = batch.num_rows();
        if rows == 0 || rows > MAX_ROWS {
            let mut whole = self.create_empty();
            for start in (0..rows).step_by(MAX_ROWS) {
                self.merge(
                    &mut whole,
                    self.reduce_batch(&batch.slice(start, MAX_ROWS.min(rows - start)))?,
                )?;
            }
            return Ok(whole);
        }
        let mut codes: Option<Codes> = None;
        for key in &self.keys {
            let next = Codes::from_key(&key.bound.evaluate_encoded(batch)?)?;
            codes = Some(match codes {
                Some(earlier) => earlier.combine_with(&next)?,
                None => next,
            });
        }
        let codes = codes.map(Codes::spread_over_lanes).transpose()?;
        let (slots, sizes) = (codes.as_ref().map_or(Slots::ONE, Slots::from_codes), Sizes::new());
        let states = self
            .reducers
            .iter()
            .map(|reducer| reducer.reduce_batch(batch, slots, &sizes))
            .collect::<Result<_>>()?;
        let sizes = sizes.into_inner().unwrap_or_else(|| slots.count_rows(rows));
        let used = list_used_slots(&sizes);
        let mut keys = KeyTable::default();
        match &codes {
            Some(codes) => {
                let labels = codes.take_labels(used.clone())?;
                let labels =
                    self.keys.iter().zip(&labels).map(|(key, labels)| key.cast_to_labels(labels));
                let encoded =
                    self.converter.convert_columns(&labels.collect::<Result<Vec<_>>>()?)?;
                encoded.iter().for_each(|row| keys.push(&[row.data()]));
            }
            None => keys.push(&[]),
        }
        Ok(PartialGroups { rows: rows as u64, keys, slots: Some(used), sizes, states })
    }

    /// Adds the rows that come next. It takes time in proportion to the groups of `next`.
    pub fn merge(&self, into: &mut PartialGroups, next: PartialGroups) -> Result<()> {
        if !into.keys.is_indexed() {
            let first = std::mem::replace(into, self.create_empty());
            self.merge(into, first)?;
        }
        let slot =
            |number: usize| next.slots.as_ref().map_or(number, |slots| slots[number] as usize);
        let moves: Vec<_> =
            (0..next.keys.len()).map(slot).zip(into.keys.intern(&next.keys)?).collect();
        let groups = into.keys.len();
        into.sizes.resize(groups, 0);
        moves.iter().for_each(|&(slot, group)| into.sizes[group] += next.sizes[slot]);
        for (state, more) in into.states.iter_mut().zip(next.states) {
            state.resize(groups);
            state.merge(more, &moves, into.rows)?;
        }
        into.rows += next.rows;
        Ok(())
    }

    /// One row for each group.
    pub fn finish(&self, mut partial: PartialGroups) -> Result<RecordBatch> {
        self.merge(&mut partial, self.create_empty())?;
        let mut columns = Vec::new();
        if self.keys.is_empty() {
            partial.sizes.resize(1, 0);
        } else {
            let parser = self.converter.parser();
            let values =
                self.converter.convert_rows(partial.keys.iter().map(|key| parser.parse(key)))?;
            for (key, mut values) in self.keys.iter().zip(values) {
                if matches!(key.field.data_type(), DataType::Dictionary(..)) {
                    let mut labels = key.build_labels()?;
                    let codes = labels.encode(&values)?;
                    values = labels.decode(&codes, key.field.data_type())?;
                }
                columns.push(values);
            }
        }
        drop(partial.keys);
        let groups = partial.sizes.len();
        for (reducer, mut state) in self.reducers.iter().zip(partial.states) {
            state.resize(groups);
            columns.push(reducer.finish(state, &partial.sizes)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(groups));
        let result = RecordBatch::try_new_with_options(self.schema(), columns, &options)?;
        let order: Vec<_> =
            self.keys.iter().map(|key| SortKey::ascending(key.field.name())).collect();
        sort_batch(&result, &order, None)
    }
}
