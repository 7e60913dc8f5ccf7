//! Updates a table's derived data after writes by other programs.
//!
//! The table then records the epoch of the file's seal. While that epoch is unchanged, queries use
//! indexes and materialised columns without checking them.

use super::editor::TableEditor;
use crate::expr::Expr;
use crate::format::manifest::ColumnEntry;
use crate::format::{ChunkCache, Leaf, Node};
use crate::index::{Digest, SearchIndex, ValidityTokens};
use crate::{Result, parallel, scan, schema};

/// Verifying reads the whole table, so an ordinary change does it only up to this many values.
const MAX_AUTO_VERIFY_VALUES: u64 = 1 << 21;

impl TableEditor {
    /// Makes a change safe after other programs' writes, and verifies the table if that is cheap.
    pub(super) fn adopt_external_writes(&mut self) -> Result<()> {
        if self.table.is_verified()? && !self.table.is_externally_modified {
            return Ok(());
        }
        self.revoke_future_tokens()?;
        if self.table.is_externally_modified {
            self.adopt_external_rows()?;
        }
        let value_count = self.nrows.saturating_mul(self.manifest.columns.len() as u64);
        if value_count <= MAX_AUTO_VERIFY_VALUES { self.verify_derived_data() } else { Ok(()) }
    }

    /// An interrupted append leaves indexes with the tokens of a state that was never committed. A
    /// later change could reach that state with different rows.
    fn revoke_future_tokens(&self) -> Result<()> {
        let Some(generation) = self.generation else { return Ok(()) };
        let mut indexes = SearchIndex::list_all(&self.table)?;
        indexes.retain(|index| index.source_generation > Some(generation) && !index.is_revoked());
        indexes
            .iter()
            .try_for_each(|index| ValidityTokens::revoke(self.container().as_ref(), &index.path))
    }

    /// Recomputes the materialised columns and the zone maps after another program has changed the rows.
    fn adopt_external_rows(&mut self) -> Result<()> {
        self.state.move_token = super::editor::generate_token();
        self.save_schema()?;
        for entry in self.list_stored_entries().iter().filter(|entry| entry.expression.is_some()) {
            self.materialize_column(&entry.name)?;
        }
        self.save_state()?;
        self.reload()?;
        self.repaired_index_count += self.rebuild_stale_indexes(true)?;
        self.reload()
    }

    /// Detects edits that did not change the validity tokens. An unreadable column is skipped, and
    /// the table then stays unverified.
    pub fn verify_derived_data(&mut self) -> Result<()> {
        if self.table.is_verified()? {
            return Ok(());
        }
        // Without a seal every query checks the digests anyway.
        let has_seal = self.container().get_seal()?.is_some();
        let (mut is_complete, mut has_revoked) = (true, false);
        for entry in self.list_stored_entries() {
            let mut verify = || -> Result<()> {
                if !self.is_materialized_column_current(&entry)? {
                    self.materialize_column(&entry.name)?;
                }
                for node in self.table.column(&entry.name)?.nodes.iter().filter(|_| has_seal) {
                    // Another table could share the dataset, and change it within the epoch.
                    is_complete &= self.container().count_links(node.path())? == Some(1);
                    if let Node::Leaf(leaf) = node {
                        has_revoked |= self.revoke_edited_indexes(leaf)?;
                    }
                }
                Ok(())
            };
            let verified = verify();
            is_complete &= crate::ignore_permanent(verified)?.is_some();
        }
        if has_revoked {
            self.repaired_index_count += self.rebuild_stale_indexes(true)?;
        }
        if is_complete {
            self.table.record_epoch()?;
        }
        self.reload()
    }

    /// Revokes the indexes of `leaf` whose data has changed, and returns whether there were any.
    /// The others get a digest in the current scheme.
    fn revoke_edited_indexes(&self, leaf: &Leaf) -> Result<bool> {
        let (table, mut has_revoked) = (&self.table, false);
        for index in SearchIndex::list_for_column(table, leaf.path())?
            .iter()
            .filter(|index| index.is_valid(table))
        {
            if !index.is_trusted(table, leaf)? {
                ValidityTokens::revoke(table.container.as_ref(), &index.path)?;
                has_revoked = true;
            } else if let Some(Digest::Scheme1(_)) = index.read_digest(table)? {
                Digest::compute(leaf, table.nrows)?.write(table.container.as_ref(), &index.path)?;
            }
        }
        Ok(has_revoked)
    }

    /// Whether the stored values of `entry` are those of its definition, if it has one.
    fn is_materialized_column_current(&self, entry: &ColumnEntry) -> Result<bool> {
        let Some(definition) = entry.expression.as_deref().map(Expr::parse).transpose()? else {
            return Ok(true);
        };
        let table = &self.table;
        let column = table.column(&entry.name)?;
        let compare = |block: Result<std::ops::Range<u64>>| {
            let rows = table.select_live_rows(block?)?;
            let stored = column.read(&rows, &ChunkCache::default())?;
            Ok(schema::cast(&scan::evaluate(table, &definition, &rows)?, stored.data_type())?
                == stored)
        };
        let blocks = scan::split_for_expression(table, &definition)?;
        parallel::stream(blocks, 1, compare)
            .find(|is_equal| !matches!(is_equal, Ok(true)))
            .unwrap_or(Ok(true))
    }
}
