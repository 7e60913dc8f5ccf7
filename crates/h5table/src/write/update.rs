//! Replaces the values of selected rows, in place if rows have a fixed size.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::Buffer;

use super::column_writer::{ColumnWriter, ZoneMapJob};
use super::conform::InputColumn;
use super::editor::{TableEditor, generate_token};
use super::rewrite::{ColumnRewrite, map_blocks};
use crate::expr::Expr;
use crate::format::ChunkCache;
use crate::format::manifest::ColumnEntry;
use crate::index::{SearchIndex, ValidityTokens};
use crate::{Result, bail, scan, schema};

impl TableEditor {
    /// Sets columns at the stored `rows`, in ascending order. Each array has one value per row.
    pub fn update(&mut self, rows: &[u64], changes: Vec<(String, ArrayRef)>) -> Result<()> {
        let fields = changes.iter().map(|(name, values)| {
            arrow::datatypes::Field::new(name, values.data_type().clone(), true)
        });
        self.resolve_null_types(&arrow::datatypes::Schema::new(fields.collect::<Vec<_>>()))?;
        let mut conformed = Vec::new();
        for (name, values) in &changes {
            let entry = self.table.get_entry(name)?;
            if entry.expression.is_some() {
                bail!(Schema, "column {name:?} is computed, and cannot be set");
            }
            if conformed.iter().any(|(other, _)| other == entry) {
                bail!(Schema, "column {name:?} is set twice");
            }
            conformed.push((
                entry.clone(),
                InputColumn::new(&self.table, entry)?.conform(Some(values), rows.len(), 0)?,
            ));
        }
        if rows.is_empty() || conformed.is_empty() {
            return Ok(());
        }
        self.replace_values(rows, conformed)?;

        let changed: Vec<_> = changes.iter().map(|(name, _)| name.as_str()).collect();
        let mut recomputed = Vec::new();
        self.reload()?;
        for entry in self.list_stored_entries() {
            let Some(definition) = entry.expression.as_deref().map(Expr::parse).transpose()? else {
                continue;
            };
            if self.table.is_computed_from(&entry, &changed)? {
                let values = scan::evaluate_rows(&self.table, &definition, rows)?;
                let values = InputColumn::new(&self.table, &entry)?.conform_computed(&values, 0)?;
                recomputed.push((entry, values));
            }
        }
        if recomputed.is_empty() { Ok(()) } else { self.replace_values(rows, recomputed) }
    }

    fn replace_values(
        &mut self,
        rows: &[u64],
        changes: Vec<(ColumnEntry, ArrayRef)>,
    ) -> Result<()> {
        // Declared storage may reject a value, and must do so before anything is written.
        let mut prepared = Vec::new();
        for (entry, values) in &changes {
            let mut writer = ColumnWriter::open(self, entry)?;
            let elements = writer.encode_in_place(values);
            if entry.field.is_none() && elements.clone()?.is_none() {
                ColumnWriter::open(self, entry)?.stage(values)?;
            }
            prepared.push((writer, elements));
        }
        let mut unaffected = Vec::new();
        for entry in self
            .list_stored_entries()
            .iter()
            .filter(|entry| changes.iter().all(|(changed, _)| changed != *entry))
        {
            for link in &entry.stored {
                unaffected.extend(
                    crate::ignore_permanent(SearchIndex::list_for_column(
                        &self.table,
                        &self.table.build_child_path(link),
                    ))?
                    .unwrap_or_default()
                    .into_iter()
                    .filter(|index| index.is_valid(&self.table)),
                );
            }
        }
        let extent = self.read_extent()?;
        self.state.edit_token = generate_token();
        self.publish(self.nrows)?;
        let mut jobs = Vec::new();
        for ((writer, elements), (entry, values)) in prepared.into_iter().zip(&changes) {
            jobs.extend(self.replace_in_column(entry, writer, elements, rows, values, extent)?);
        }
        if let Some(generation) = self.generation {
            let tokens = ValidityTokens { generation, nrows: self.nrows };
            unaffected
                .iter()
                .try_for_each(|index| tokens.write(self.container().as_ref(), &index.path))?;
        }
        self.run_zone_map_jobs(jobs.into_iter())
    }

    fn replace_in_column(
        &self,
        entry: &ColumnEntry,
        mut writer: ColumnWriter,
        elements: Result<Option<Vec<Buffer>>>,
        rows: &[u64],
        values: &ArrayRef,
        extent: u64,
    ) -> Result<Vec<ZoneMapJob>> {
        let elements = match elements {
            Ok(elements) => elements,
            Err(_) => {
                writer = self.rewrite_to_fit(
                    entry,
                    Some(writer),
                    self.nrows,
                    std::slice::from_ref(values),
                    None,
                )?;
                writer.encode_in_place(values)?
            }
        };
        if let Some(elements) = elements {
            writer.leaves().zip(elements).try_for_each(|(leaf, elements)| {
                leaf.element_writer.overwrite_elements(rows, &elements)
            })?;
            return writer.finish(self, extent);
        }
        let old = self.table.open_column(entry, self.nrows)?;
        let merged = || {
            map_blocks(&old, self.nrows, |block| {
                let stored = schema::cast(
                    &old.read(&block.clone().into(), &ChunkCache::default())?,
                    values.data_type(),
                )?;
                let changed = rows.partition_point(|&row| row < block.start)
                    ..rows.partition_point(|&row| row < block.end);
                if changed.is_empty() {
                    return Ok(stored);
                }
                let mut interleave_indexes: Vec<_> =
                    (0..stored.len()).map(|row| (0, row)).collect();
                changed.for_each(|change| {
                    interleave_indexes[(rows[change] - block.start) as usize] = (1, change)
                });
                Ok(arrow::compute::interleave(&[&stored, values], &interleave_indexes)?)
            })
        };
        self.rewrite_column(ColumnRewrite::new(entry, Some(&old), &merged))?.finish(self, extent)
    }
}
