//! Validates the input of every write: matches columns by name, casts them exactly, and checks
//! constraints.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};

use super::category_order::{CategoryOrder, has_ordered_categories};
use crate::compute::cast_exact_from;
use crate::expr::{Bound, Columns, Expr};
use crate::format::manifest::ColumnEntry;
use crate::format::{ChunkCache, Snapshot};
use crate::schema::{Checker, Rules};
use crate::{Result, bail, parallel};

/// The type, default and constraints that a stored column applies to its input.
pub(super) struct InputColumn {
    pub entry: ColumnEntry,
    /// The column's field, except that dictionary keys are widened to int32.
    pub field: FieldRef,
    rules: Rules,
    checker: Option<Checker>,
    category_order: Option<CategoryOrder>,
}

impl InputColumn {
    pub fn new(table: &Snapshot, entry: &ColumnEntry) -> Result<Self> {
        let field = match &entry.field {
            Some(record) => record.to_field(&entry.name)?,
            None => table.column(&entry.name)?.field.as_ref().clone(),
        };
        let (rules, checker) = (Rules::from_field(&field)?, Checker::new(&field)?);
        let mut category_order = None;
        // Declared storage accepts no new labels.
        if entry.field.is_some() && has_ordered_categories(&field) {
            let is_created = table.has_column(&entry.name)
                && entry
                    .stored
                    .iter()
                    .all(|link| table.container.id(&table.build_child_path(link)).is_ok());
            let stored = match is_created {
                true => table.column(&entry.name)?.read(&(0..0).into(), &ChunkCache::default())?,
                false => arrow::array::new_empty_array(field.data_type()),
            };
            category_order = CategoryOrder::new(&field, &stored);
        }
        let field = match field.data_type().clone() {
            DataType::Dictionary(_, label) => {
                field.with_data_type(DataType::Dictionary(DataType::Int32.into(), label))
            }
            _ => field,
        };
        Ok(Self { entry: entry.clone(), field: Arc::new(field), rules, checker, category_order })
    }

    /// Casts and validates `input` or, without it, returns `row_count` default values.
    pub fn conform(
        &self,
        input: Option<&ArrayRef>,
        row_count: usize,
        first_row: u64,
    ) -> Result<ArrayRef> {
        self.conform_with_field(input, None, row_count, first_row)
    }

    /// Like [`InputColumn::conform_column`], for the result of the column's own definition.
    pub fn conform_computed(&self, values: &ArrayRef, first_row: u64) -> Result<ArrayRef> {
        let field = values.as_any_dictionary_opt().map(|_| self.field.as_ref());
        self.conform_with_field(Some(values), field, values.len(), first_row)
    }

    /// `input_field` specifies whether the labels of `input` are ordered.
    fn conform_with_field(
        &self,
        input: Option<&ArrayRef>,
        input_field: Option<&Field>,
        row_count: usize,
        first_row: u64,
    ) -> Result<ArrayRef> {
        let cast = || {
            let values = match input {
                Some(input) => self.rules.replace_null_sentinels(&cast_exact_from(
                    input,
                    self.field.data_type(),
                    first_row,
                )?),
                None => Rules::build_default_array(&self.field, row_count),
            }?;
            self.category_order
                .as_ref()
                .map_or(Ok(values.clone()), |order| order.apply(&values, input_field))
        };
        let values = cast()
            .map_err(|error| error.in_object(format_args!("column {:?}", self.entry.name)))?;
        self.checker.as_ref().map_or(Ok(()), |checker| checker.check(&values, first_row))?;
        Ok(values)
    }
}

/// Converts batches to a table's schema, and validates them.
pub(crate) struct BatchConformer {
    /// One for each stored column, in order.
    pub(super) input_columns: Vec<InputColumn>,
    /// The definition of each materialised column, by its position among the stored ones.
    materialized: Vec<(usize, Bound)>,
    /// The position of each column by name; `None` for a computed column, whose input is ignored.
    positions: HashMap<String, Option<usize>, foldhash::fast::RandomState>,
}

impl BatchConformer {
    pub fn new(table: &Snapshot) -> Result<Self> {
        let mut conformer = Self {
            input_columns: Vec::new(),
            materialized: Vec::new(),
            positions: HashMap::default(),
        };
        for entry in &table.manifest.columns {
            let position = conformer.input_columns.len();
            conformer
                .positions
                .insert(entry.name.clone(), entry.expression.is_none().then_some(position));
            if entry.stored.is_empty() {
                continue;
            }
            conformer.input_columns.push(InputColumn::new(table, entry)?);
            if let Some(expression) = &entry.expression {
                conformer
                    .materialized
                    .push((position, Expr::parse(expression)?.bind(table as &dyn Columns)?));
            }
        }
        Ok(conformer)
    }

    /// Whether storage never rejects a batch that [`Self::conform`] accepts.
    pub fn can_defer_write(&self) -> bool {
        self.input_columns.iter().all(|input_column| {
            input_column.entry.field.as_ref().is_some_and(|field| !field.contains_type("null"))
                && !input_column.category_order.as_ref().is_some_and(CategoryOrder::is_undefined)
        })
    }

    /// One array for each stored column. Errors count rows from `first_row`.
    pub fn conform(&self, batch: &RecordBatch, first_row: u64) -> Result<Vec<ArrayRef>> {
        let row_count = batch.num_rows();
        let mut input = vec![None; self.input_columns.len()];
        for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            match self.positions.get(field.name()) {
                Some(Some(position)) if input[*position].replace((field, values)).is_some() => {
                    bail!(Schema, "column {:?} is given twice", field.name())
                }
                Some(_) => {}
                None => bail!(
                    Schema,
                    "{}",
                    crate::expr::make_unknown_column_error(
                        field.name(),
                        self.positions.keys().map(String::as_str)
                    )
                    .cause()
                ),
            }
        }
        let conform_column =
            |(input_column, input): (&InputColumn, Option<(&FieldRef, &ArrayRef)>)| {
                match input_column.entry.expression {
                    Some(_) => Ok(arrow::array::new_null_array(&DataType::Null, row_count)),
                    None => {
                        let (field, values) = input.unzip();
                        input_column.conform_with_field(
                            values,
                            field.map(AsRef::as_ref),
                            row_count,
                            first_row,
                        )
                    }
                }
            };
        let mut columns = parallel::map_unless(
            row_count < 4096,
            self.input_columns.iter().zip(input),
            conform_column,
        )?;
        if !self.materialized.is_empty() {
            let inputs = self.to_batch(columns.clone(), row_count)?;
            for (position, definition) in &self.materialized {
                columns[*position] = self.input_columns[*position]
                    .conform_computed(&definition.evaluate(&inputs)?, first_row)?;
            }
        }
        Ok(columns)
    }

    /// Builds a batch from the arrays that [`Self::conform`] returned.
    pub fn to_batch(&self, columns: Vec<ArrayRef>, row_count: usize) -> Result<RecordBatch> {
        let fields = self.input_columns.iter().zip(&columns);
        let fields: Vec<_> = fields
            .map(|(input_column, values)| {
                Field::new(&input_column.entry.name, values.data_type().clone(), true)
            })
            .collect();
        let options = RecordBatchOptions::new().with_row_count(Some(row_count));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
    }
}
