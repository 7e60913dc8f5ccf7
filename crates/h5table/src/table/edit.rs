//! The methods that modify a table. Each is atomic, and durable when it returns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::Field;
use h5table_codec::Preset;
use h5table_store::Container;

use super::{EditOptions, Table, View};
use crate::expr::Expr;
use crate::format::{ColumnSpec, Snapshot};
use crate::write::{TableEditor, has_ordered_categories};
use crate::{Batches, Result, bail, parallel, scan, schema};

/// What [`Table::update`] sets a column to.
#[derive(Debug, Clone)]
pub enum NewValue {
    /// Evaluated on each row's old values.
    Expr(Expr),
    /// One value for each row of the view, in its order, or one value for all.
    Values(ArrayRef),
}

impl Table {
    /// Runs `operation` as one transaction.
    pub(super) fn run_transaction<T>(
        &self,
        operation: impl FnOnce(&Arc<dyn Container>) -> Result<T>,
    ) -> Result<T> {
        self.file().write(operation).map_err(|error| self.add_error_context(error))
    }

    /// Makes one change to the table, as one transaction.
    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut TableEditor) -> Result<T>) -> Result<T> {
        self.run_transaction(|container| {
            change(&mut TableEditor::open(Snapshot::open(container, self.path())?.into())?)
        })
    }

    /// Appends a small batch. In memory and in a transaction, it is validated now and buffered.
    pub fn append_row(&self, row: RecordBatch) -> Result<()> {
        let file = self.file();
        file.store.check_writable()?;
        // New labels of an ordered dictionary depend on the order that it declares.
        let declares_order =
            row.schema_ref().fields().iter().any(|field| has_ordered_categories(field));
        let is_buffered = match file.row_buffer.as_ref().filter(|_| !declares_order) {
            Some(buffer) => {
                buffer.try_push(self.path(), &row).map_err(|error| self.add_error_context(error))?
            }
            None => false,
        };
        if is_buffered { Ok(()) } else { self.append(row) }
    }

    /// Appends rows, matching columns by name. An omitted column takes its default, or null.
    ///
    /// Automatic zone maps stay current. User-built indexes become stale.
    pub fn append(&self, rows: impl Into<Batches>) -> Result<()> {
        self.append_with(rows, &EditOptions::default())
    }

    /// Like [`Table::append`], with `options`.
    pub fn append_with(&self, rows: impl Into<Batches>, options: &EditOptions) -> Result<()> {
        self.edit(|editor| editor.append(rows.into(), options.maintain_indexes))
    }

    /// Removes every row after the first `nrows`.
    pub fn truncate(&self, nrows: u64) -> Result<()> {
        self.truncate_with(nrows, &EditOptions::default())
    }

    /// Like [`Table::truncate`], with `options`.
    pub fn truncate_with(&self, nrows: u64, options: &EditOptions) -> Result<()> {
        self.edit(|editor| editor.truncate(nrows, options.maintain_indexes))
    }

    /// Deletes the rows of `view`, and returns their count. [`Table::compact`] frees their space.
    pub fn delete(&self, view: &View) -> Result<u64> {
        self.edit_rows(view, |editor, mut rows| {
            rows.sort_unstable();
            rows.dedup();
            editor.delete(&rows).map(|()| rows.len() as u64)
        })
    }

    /// Applies `changes` to the rows of `view`, and returns the number of rows updated.
    ///
    /// `view` still selects those rows afterwards, even if they no longer match its filters.
    pub fn update(&self, view: &View, changes: &[(String, NewValue)]) -> Result<u64> {
        let (selected_rows, row_count) = self.edit_rows(view, |editor, selected_rows| {
            let table = editor.table.clone();
            // If a row is selected more than once, its last value is stored.
            let mut order: Vec<_> = (0..selected_rows.len() as u64).rev().collect();
            order.sort_by_key(|&index| selected_rows[index as usize]);
            order.dedup_by_key(|index| selected_rows[*index as usize]);
            let rows: Vec<_> = order.iter().map(|&index| selected_rows[index as usize]).collect();
            let order = UInt64Array::from(order);
            let values = changes.iter().map(|(name, value)| {
                let values = match value {
                    NewValue::Expr(expression) => {
                        scan::evaluate_rows(&table, &table.resolve_expression(expression)?, &rows)?
                    }
                    NewValue::Values(values) if values.len() == selected_rows.len() => {
                        schema::expand_codes(&order, values)?
                    }
                    NewValue::Values(value) if value.len() == 1 => {
                        schema::expand_codes(&UInt64Array::from_value(0, rows.len()), value)?
                    }
                    NewValue::Values(values) => bail!(
                        Schema,
                        "column {name:?} has {} values for {} rows",
                        values.len(),
                        selected_rows.len()
                    ),
                };
                Ok((name.clone(), values))
            });
            editor.update(&rows, values.collect::<Result<_>>()?)?;
            Ok((selected_rows, rows.len() as u64))
        })?;
        view.pin_rows(selected_rows);
        Ok(row_count)
    }

    /// Applies `change` to the stored rows that `view` selects.
    fn edit_rows<T>(
        &self,
        view: &View,
        change: impl FnOnce(&mut TableEditor, Vec<u64>) -> Result<T>,
    ) -> Result<T> {
        if !view.table().is_same_table(self) {
            return Err(self.add_error_context(crate::error!(
                Invalid,
                "the view belongs to another table, {:?}",
                view.table()
            )));
        }
        self.run_transaction(|container| {
            let table = Arc::new(Snapshot::open(container, self.path())?);
            // Resolve the rows first: opening an editor reconciles external writes, which
            // invalidates every view.
            let rows = view.build_query(&table)?.collect_stored_rows()?;
            change(&mut TableEditor::open(table)?, rows)
        })
    }

    /// Removes deleted rows permanently. A file that contains only tables shrinks; in other files,
    /// the space is erased and reused.
    pub fn compact(&self) -> Result<()> {
        self.edit(|editor| editor.compact(None))?;
        self.repack().map_err(|error| self.add_error_context(error))
    }

    /// Rewrites the table in another preset, and compacts it.
    pub fn recode(&self, preset: Preset) -> Result<()> {
        self.edit(|editor| editor.compact(Some(preset)))?;
        self.repack().map_err(|error| self.add_error_context(error))
    }

    /// Adds a column whose storage `spec` declares. The existing rows are missing in it.
    pub fn add_column(&self, spec: &ColumnSpec, chunk_bytes: Option<usize>) -> Result<()> {
        self.edit(|editor| editor.add_column(spec, chunk_bytes))
    }

    /// Adds a column with one of `values` for each row, or else with the field's default or null.
    pub fn add_field(&self, field: &Field, values: Option<&ArrayRef>) -> Result<()> {
        self.edit(|editor| editor.add_field(field, values))
    }

    /// Adds a column with the value of an expression in each row, or with one value in all. Without a
    /// `field`, it takes the type of the values.
    pub fn add_filled_column(
        &self,
        name: &str,
        field: Option<&Field>,
        value: &NewValue,
    ) -> Result<()> {
        self.edit(|editor| match value {
            NewValue::Expr(expression) => editor.add_evaluated_column(name, field, expression),
            NewValue::Values(value) => {
                let row_count = editor.table.count_live_rows_before(editor.table.nrows)?;
                let values =
                    schema::expand_codes(&UInt64Array::from_value(0, row_count as usize), value)?;
                let inferred = Field::new(name, values.data_type().clone(), true);
                editor.add_field(field.unwrap_or(&inferred), Some(&values))
            }
        })
    }

    /// The value of `expression` in each row.
    pub fn evaluate(&self, expression: &Expr) -> Result<ArrayRef> {
        self.read(|table| evaluate_live_rows(table, expression))
    }

    /// Adds a column that is never stored, but evaluated whenever it is read.
    pub fn add_computed_column(&self, name: &str, expression: &Expr) -> Result<()> {
        self.edit(|editor| editor.add_computed_column(name, expression))
    }

    /// Stores the values of a computed column. They stay current through appends and updates.
    pub fn materialize_column(&self, name: &str) -> Result<()> {
        self.edit(|editor| editor.materialize_column(name))
    }

    /// Removes a column and its indexes. It fails if another column is computed from it.
    pub fn drop_column(&self, name: &str) -> Result<()> {
        self.edit(|editor| editor.drop_column(name))
    }

    /// Renames column `old` to `new`.
    pub fn rename_column(&self, old: &str, new: &str) -> Result<()> {
        self.edit(|editor| editor.rename_column(old, new))
    }
}

fn evaluate_live_rows(table: &Snapshot, expression: &Expr) -> Result<ArrayRef> {
    let expression = table.resolve_expression(expression)?;
    let blocks = scan::split_for_expression(table, &expression)?.chain([Ok(0..0)]);
    let parts = parallel::map(blocks.collect::<Result<_>>()?, |block| {
        scan::evaluate(table, &expression, &table.select_live_rows(block)?)
    })?;
    schema::concat_arrays(&parts)
}
