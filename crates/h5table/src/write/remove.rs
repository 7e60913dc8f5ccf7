//! Removes rows from a table: by marking them as deleted, by truncation, or by compaction.

use h5table_codec::{Filter, Preset};
use h5table_store::{Attribute, Datatype};

use super::editor::{TableEditor, generate_token};
use super::rewrite::{ColumnRewrite, map_blocks};
use crate::format::element_writer::{ElementWriter, create_extendible_dataset};
use crate::format::{ChunkCache, Chunking, Leaf, RowSet, names};
use crate::{Result, bail};

impl TableEditor {
    /// Marks the stored `rows`, in ascending order, as deleted. No data moves, and indexes stay
    /// valid.
    pub fn delete(&mut self, rows: &[u64]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (container, path) =
            (self.container().clone(), self.table.build_child_path(names::DELETED));
        // The class changes first, so that other readers never interpret the mask as a column.
        container.set_attribute(
            &self.table.path,
            names::CLASS,
            &Attribute::token(names::TABLE_WITH_DELETED_ROWS),
        )?;
        if !self.table.has_deleted_rows {
            let chunking = Chunking { rows: Some(16 << 10), filters: vec![Filter::deflate(1)] };
            create_extendible_dataset(
                container.as_ref(),
                &path,
                &Datatype::int(1, false),
                None,
                &chunking,
            )?;
        }
        let bytes = self.nrows.div_ceil(8);
        let mut writer = ElementWriter::open(&container, &path, bytes)?;
        writer.reserve(bytes)?;
        let groups = rows.chunk_by(|a, b| a / 8 == b / 8);
        let positions: Vec<_> = groups.clone().map(|group| group[0] / 8).collect();
        let old = Leaf::open(&container, &path)?
            .read_elements(&RowSet::from_positions(&positions), &ChunkCache::default())?;
        let marked = groups
            .zip(old.iter())
            .map(|(group, &old)| group.iter().fold(old, |bits, row| bits | 1 << (row % 8)));
        writer.overwrite_elements(&positions, &marked.collect::<Vec<_>>())?;
        self.state.move_token = generate_token();
        self.save_state()?;
        container.barrier()
    }

    /// Retains the first `nrows` live rows.
    pub fn truncate(&mut self, nrows: u64, maintain_indexes: bool) -> Result<()> {
        let live_row_count = self.table.count_live_rows_before(self.nrows)?;
        if nrows > live_row_count {
            bail!(Schema, "cannot truncate {live_row_count} rows to {nrows}");
        }
        if nrows == live_row_count {
            return Ok(());
        }
        if self.table.has_deleted_rows {
            self.rewrite_live_rows(None)?;
        }
        self.state.move_token = generate_token();
        self.publish(nrows)?;
        self.reload()?;
        self.rebuild_stale_indexes(!maintain_indexes).map(drop)
    }

    /// Rewrites the columns without deleted or reserved rows, using `preset` if given. Afterwards
    /// no removed value remains in the file.
    pub fn compact(&mut self, preset: Option<Preset>) -> Result<()> {
        self.verify_derived_data()?;
        if preset.is_some() || self.table.has_deleted_rows || self.has_reserved_rows()? {
            self.rewrite_live_rows(preset)?;
        }
        self.container().erase_free_space()
    }

    fn has_reserved_rows(&self) -> Result<bool> {
        for entry in self.list_stored_entries() {
            let column = crate::ignore_permanent(self.table.column(&entry.name))?;
            for node in column.iter().flat_map(|column| &column.nodes) {
                if node.has_reserved_elements(self.nrows)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn rewrite_live_rows(&mut self, preset: Option<Preset>) -> Result<()> {
        let table = self.table.clone();
        if let Some(preset) = preset {
            self.manifest.packed = preset == Preset::Packed;
            self.save_schema()?;
        }
        let live_row_count = table.count_live_rows_before(table.nrows)?;
        let mut jobs = Vec::new();
        // Open all columns first, so that an unreadable one fails before any other is rewritten.
        let entries = self.list_stored_entries();
        let columns =
            entries.iter().map(|entry| table.column(&entry.name)).collect::<Result<Vec<_>>>()?;
        for (entry, old) in entries.iter().zip(columns) {
            let values = || {
                map_blocks(old, table.nrows, |block| {
                    old.read(&table.select_live_rows(block)?, &ChunkCache::default())
                })
            };
            let job = ColumnRewrite {
                recode: preset.is_some(),
                ..ColumnRewrite::new(entry, Some(old), &values)
            };
            jobs.extend(self.rewrite_column(job)?.finish(self, live_row_count)?);
        }
        if table.has_deleted_rows {
            self.container().delete(&table.build_child_path(names::DELETED))?;
            self.container().set_attribute(
                &table.path,
                names::CLASS,
                &Attribute::token(names::COLUMN_TABLE),
            )?;
            self.state.move_token = generate_token();
        }
        self.publish(live_row_count)?;
        self.run_zone_map_jobs(jobs.into_iter())?;
        self.reload()?;
        self.refresh_indexes()?;
        self.reload()
    }
}
