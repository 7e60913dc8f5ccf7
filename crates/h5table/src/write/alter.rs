//! Adds, drops and renames columns, stored or computed.

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Field;

use super::conform::InputColumn;
use super::editor::{TableEditor, generate_token};
use super::new_table::{build_declared_entry, build_inferred_entry};
use super::rewrite::{ColumnRewrite, ValueSource, read_stored_values};
use crate::expr::{Columns, Expr, field};
use crate::format::manifest::ColumnEntry;
use crate::format::rows::split_into_blocks;
use crate::format::{ColumnSpec, Storage, names};
use crate::schema::{self, FieldRecord};
use crate::{Result, bail, parallel, scan};

const BLOCK_ROWS: u64 = 1 << 16;

/// For each stored row, its index among the `value_count` values of live rows. A deleted row
/// repeats a live value, which is known to satisfy the constraints.
fn index_live_rows(is_live: &BooleanBuffer, first_index: u64, value_count: usize) -> UInt64Array {
    let mut next_index = first_index;
    let indexes = is_live.iter().map(|is_live| {
        next_index += u64::from(is_live);
        (value_count > 0).then(|| next_index.saturating_sub(1))
    });
    indexes.collect()
}

impl TableEditor {
    fn check_name_available(&self, name: &str) -> Result<()> {
        if self.table.has_column(name) {
            bail!(Schema, "column {name:?} already exists");
        }
        Ok(())
    }

    /// Sets the schema entry at `position` to `entry`, and writes `values`, replacing any existing
    /// column.
    fn write_column(
        &mut self,
        position: usize,
        entry: &ColumnEntry,
        values: ValueSource,
    ) -> Result<()> {
        let (table, extent) = (self.table.clone(), self.read_extent()?);
        let old = table.manifest.columns.get(position).filter(|old| !old.stored.is_empty());
        let old =
            old.map(|old| Ok::<_, crate::Error>((old, table.column(&old.name)?))).transpose()?;
        match self.manifest.columns.get_mut(position) {
            Some(slot) => *slot = entry.clone(),
            None => self.manifest.columns.push(entry.clone()),
        }
        let jobs = self
            .rewrite_column(ColumnRewrite { old, ..ColumnRewrite::new(entry, None, values) })?
            .finish(self, extent)?;
        self.save_schema()?;
        // Columns with a field record need the counters, to detect writes by other programs.
        if entry.field.is_some() && self.state.edit_token == 0 {
            self.state.edit_token = generate_token();
        }
        self.save_state()?;
        self.run_zone_map_jobs(jobs.into_iter())?;
        self.reload()
    }

    /// Adds a column whose storage is declared. The existing rows are missing in it.
    pub fn add_column(&mut self, spec: &ColumnSpec, chunk_bytes: Option<usize>) -> Result<()> {
        self.check_name_available(&spec.name)?;
        let entry = build_declared_entry(spec)?;
        let path = self.table.build_child_path(&spec.name);
        if self.container().kind(&path)?.is_some() {
            bail!(Schema, "{path} already exists");
        }
        let can_be_missing = match &spec.storage {
            Storage::Elements(element_storage) => element_storage.fill.is_some(),
            Storage::List { nullable, .. } | Storage::Strings { nullable, .. } => *nullable,
        };
        if self.nrows > 0 && !can_be_missing {
            bail!(Schema, "column {:?} cannot mark the existing rows as missing", spec.name);
        }
        self.create_declared_column(spec, chunk_bytes)
            .inspect_err(|_| _ = self.remove_node(&path, false))?;
        let data_type = self.table.open_column(&entry, 0)?.field.data_type().clone();
        // Unwritten elements read as the fill value.
        let row_count = if matches!(spec.storage, Storage::Elements(_)) { 0 } else { self.nrows };
        let make_nulls = |block: std::ops::Range<u64>| {
            Ok(arrow::array::new_null_array(&data_type, (block.end - block.start) as usize))
        };
        self.write_column(self.manifest.columns.len(), &entry, &|| {
            Box::new(split_into_blocks(row_count, BLOCK_ROWS).map(make_nulls))
        })
    }

    /// Adds a column with one value for each live row, or else with its default.
    pub fn add_field(&mut self, field: &Field, values: Option<&ArrayRef>) -> Result<()> {
        self.check_name_available(field.name())?;
        let table = self.table.clone();
        let live_row_count = table.count_live_rows_before(table.nrows)?;
        if let Some(values) = values.filter(|values| values.len() as u64 != live_row_count) {
            bail!(
                Schema,
                "column {:?} has {} values for {live_row_count} rows",
                field.name(),
                values.len()
            );
        }
        let entry = build_inferred_entry(field, &mut self.collect_links())?;
        let input_column = InputColumn::new(&table, &entry)?;
        let values =
            values.map(|values| input_column.conform(Some(values), values.len(), 0)).transpose()?;
        let deleted = table.get_deletion_mask()?;
        let read_block = |block: std::ops::Range<u64>| match (&values, deleted) {
            (None, _) => {
                input_column.conform(None, (block.end - block.start) as usize, block.start)
            }
            (Some(values), None) => {
                Ok(values.slice(block.start as usize, (block.end - block.start) as usize))
            }
            (Some(values), Some(deleted)) => {
                let first_index = deleted.to_live_position(block.start);
                schema::expand_codes(
                    &index_live_rows(&deleted.slice_live_mask(&block), first_index, values.len()),
                    values,
                )
            }
        };
        self.write_column(self.manifest.columns.len(), &entry, &|| {
            Box::new(split_into_blocks(table.nrows, BLOCK_ROWS).map(read_block))
        })
    }

    /// Adds a column that is evaluated whenever it is read.
    pub fn add_computed_column(&mut self, name: &str, expression: &Expr) -> Result<()> {
        self.check_name_available(name)?;
        let definition = self.table.substitute_definitions(expression, |_| true)?;
        let data_type = definition.bind(self.table.as_ref() as &dyn Columns)?.data_type().clone();
        let record = FieldRecord::from_field(&Field::new(name, data_type, true))?;
        // What is stored must parse again, which a very deep expression would not.
        let text = definition.to_string();
        Expr::parse(&text)?;
        self.manifest.columns.push(ColumnEntry {
            name: name.to_owned(),
            field: Some(record),
            expression: Some(text),
            ..ColumnEntry::default()
        });
        self.save_schema()?;
        self.reload()
    }

    /// Stores the values of a computed column. They stay current through appends and updates.
    pub fn materialize_column(&mut self, name: &str) -> Result<()> {
        let table = self.table.clone();
        let old = table.get_entry(name)?;
        let Some(definition) = old.expression.as_deref().map(Expr::parse).transpose()? else {
            bail!(Schema, "column {name:?} is not computed");
        };
        let entry = match old.stored.is_empty() {
            true => ColumnEntry {
                expression: old.expression.clone(),
                ..build_inferred_entry(table.field(name)?.as_ref(), &mut self.collect_links())?
            },
            false => old.clone(),
        };
        self.write_evaluated_column(table.get_column_index(name)?, &entry, &definition)
    }

    /// Adds a stored column with the current values of `expression`. Without a `field`, it has the
    /// expression's type.
    pub fn add_evaluated_column(
        &mut self,
        name: &str,
        field: Option<&Field>,
        expression: &Expr,
    ) -> Result<()> {
        self.check_name_available(name)?;
        let expression = self.table.resolve_expression(expression)?;
        let data_type = expression.bind(self.table.as_ref() as &dyn Columns)?.data_type().clone();
        let inferred = Field::new(name, data_type, true);
        let entry = build_inferred_entry(field.unwrap_or(&inferred), &mut self.collect_links())?;
        self.write_evaluated_column(self.manifest.columns.len(), &entry, &expression)
    }

    /// Like [`Self::write_column`], with the values of `expression`, a block at a time.
    fn write_evaluated_column(
        &mut self,
        position: usize,
        entry: &ColumnEntry,
        expression: &Expr,
    ) -> Result<()> {
        let table = self.table.clone();
        let (input_column, deleted) =
            (InputColumn::new(&table, entry)?, table.get_deletion_mask()?);
        let evaluate_block = |block: Result<std::ops::Range<u64>>| {
            let block = block?;
            // Deleted rows are skipped, since the expression may fail on them.
            let values =
                scan::evaluate(&table, expression, &table.select_live_rows(block.clone())?)?;
            let values = input_column
                .conform_computed(&values, table.count_live_rows_before(block.start)?)?;
            let Some(deleted) = deleted else { return Ok(values) };
            schema::expand_codes(
                &index_live_rows(&deleted.slice_live_mask(&block), 0, values.len()),
                &values,
            )
        };
        self.write_column(position, entry, &|| match scan::split_for_expression(&table, expression)
        {
            Ok(blocks) => Box::new(parallel::stream(blocks, 1, evaluate_block)),
            Err(error) => Box::new(std::iter::once(Err(error))),
        })
    }

    /// Rewrites the column `old` with the type of `field`, casting its values exactly.
    pub(super) fn retype_column(&mut self, old: &ColumnEntry, field: &Field) -> Result<()> {
        let table = self.table.clone();
        let mut links = self.collect_links();
        links.retain(|link| !old.stored.contains(link));
        let entry = ColumnEntry {
            expression: old.expression.clone(),
            ..build_inferred_entry(field, &mut links)?
        };
        let column = table.column(&old.name)?;
        let cast =
            |values: Result<ArrayRef>| crate::compute::cast_exact(&values?, field.data_type());
        self.write_column(table.get_column_index(&old.name)?, &entry, &|| {
            Box::new(read_stored_values(column, table.nrows).map(cast))
        })
    }

    pub fn drop_column(&mut self, name: &str) -> Result<()> {
        for other in &self.manifest.columns {
            if self.table.is_computed_from(other, &[name])? {
                bail!(Schema, "column {:?} is computed from {name:?}; drop it first", other.name);
            }
        }
        let row_labels = self.table.row_labels()?;
        let entry = self.manifest.columns.remove(self.table.get_column_index(name)?);
        self.save_schema()?;
        self.retain_row_labels(row_labels)?;
        entry.stored.iter().try_for_each(|link| {
            self.remove_node(&self.table.build_child_path(link), entry.field.is_none())
        })?;
        // Another column may reuse the name.
        self.state.edit_token = generate_token();
        self.save_state()
    }

    pub fn rename_column(&mut self, old: &str, new: &str) -> Result<()> {
        self.check_name_available(new)?;
        let table = self.table.clone();
        let row_labels: Vec<_> = table
            .row_labels()?
            .iter()
            .map(|name| if name == old { new.to_owned() } else { name.clone() })
            .collect();
        let mut links = self.collect_links();
        for entry in &mut self.manifest.columns {
            if let Some(text) = &mut entry.expression {
                *text = Expr::parse(text)?
                    .substitute(&|name| (name == old).then(|| field(new)))
                    .to_string();
            }
        }
        let entry = &mut self.manifest.columns[table.get_column_index(old)?];
        entry.name = new.to_owned();
        for link in &mut entry.stored {
            let member =
                link.strip_prefix(old).filter(|member| member.starts_with('.')).unwrap_or_default();
            let renamed = names::make_unique_link_name(&format!("{new}{member}"), |link| {
                links.contains(link)
            });
            table
                .container
                .rename(&table.build_child_path(link), &table.build_child_path(&renamed))?;
            links.insert(renamed.clone());
            *link = renamed;
        }
        self.save_schema()?;
        self.retain_row_labels(&row_labels)?;
        self.state.edit_token = generate_token();
        self.save_state()
    }
}
