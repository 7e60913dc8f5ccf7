//! A single change to a table, and the steps that all changes share.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use h5table_store::{Attribute, Container, ObjectKind, join};

use crate::format::manifest::{ColumnEntry, CommitState, Manifest};
use crate::format::{ObjectReplacer, Snapshot, names};
use crate::index::SearchIndex;
use crate::{Result, bail};

pub(crate) struct TableEditor {
    /// The snapshot from the start of the change, or from the last [`Self::reload`].
    pub table: Arc<Snapshot>,
    pub(super) replacer: Arc<ObjectReplacer>,
    pub(super) manifest: Manifest,
    pub(super) state: CommitState,
    pub(super) nrows: u64,
    pub(super) generation: Option<u64>,
    /// The number of zone maps rebuilt because another program had edited their columns.
    pub(super) repaired_index_count: usize,
}

/// A random token that differs from those of all earlier table states, including rolled-back ones.
pub(super) fn generate_token() -> u64 {
    RandomState::new().hash_one(std::time::SystemTime::now())
}

impl TableEditor {
    pub(super) fn new(table: Arc<Snapshot>) -> Self {
        let Snapshot { nrows, generation, state, .. } = *table;
        let replacer = Arc::new(ObjectReplacer::new(&table.container));
        Self {
            manifest: table.manifest.clone(),
            table,
            replacer,
            state,
            nrows,
            generation,
            repaired_index_count: 0,
        }
    }

    /// Begins a change to `table`, which must have been opened in the transaction.
    pub fn open(table: Arc<Snapshot>) -> Result<Self> {
        let mut editor = Self::new(table);
        if let Some(layout) = editor.table.foreign_layout {
            bail!(
                Unsupported,
                "a table in the {layout} layout is read-only; import it to change it"
            );
        }
        editor.adopt_external_writes()?;
        Ok(editor)
    }

    pub(super) fn container(&self) -> &Arc<dyn Container> {
        &self.table.container
    }

    pub(super) fn reload(&mut self) -> Result<()> {
        let table = Arc::new(Snapshot::open(self.container(), &self.table.path)?);
        *self = Self {
            replacer: self.replacer.clone(),
            repaired_index_count: self.repaired_index_count,
            ..Self::new(table)
        };
        Ok(())
    }

    pub(super) fn list_stored_entries(&self) -> Vec<ColumnEntry> {
        self.manifest.columns.iter().filter(|entry| !entry.stored.is_empty()).cloned().collect()
    }

    /// The link names in use.
    pub(super) fn collect_links(&self) -> HashSet<String> {
        self.manifest.columns.iter().flat_map(|entry| entry.stored.iter().cloned()).collect()
    }

    /// The extent that all column datasets share.
    pub(super) fn read_extent(&self) -> Result<u64> {
        for link in self.table.manifest.columns.iter().flat_map(|entry| &entry.stored) {
            let path = self.table.build_child_path(link);
            // Skip lists, which are groups, and damaged columns.
            if crate::ignore_permanent(self.container().kind(&path))?
                == Some(Some(ObjectKind::Dataset))
                && let Some(info) = crate::ignore_permanent(self.container().dataset(&path))?
            {
                return Ok(info.shape.first().map_or(0, |&rows| rows).max(self.nrows));
            }
        }
        Ok(self.nrows)
    }

    /// Writes the column order, and the manifest unless the column order implies it.
    pub(super) fn save_schema(&self) -> Result<()> {
        let (container, path) = (self.container().as_ref(), &self.table.path);
        let order: Vec<_> = self.manifest.columns.iter().flat_map(|entry| &entry.stored).collect();
        container.set_attribute(path, names::COLUMN_ORDER, &Attribute::from_names(&order))?;
        let plain = Manifest {
            columns: order.iter().map(|link| ColumnEntry::from_link_name(link)).collect(),
            version: self.manifest.version,
            ..Manifest::default()
        };
        match self.manifest == plain {
            true => Ok(container.delete_attribute(path, names::MANIFEST)?),
            false => self.manifest.write(container, path),
        }
    }

    /// A generation at which no existing index is valid.
    fn find_unused_generation(&self) -> Result<u64> {
        let sources = SearchIndex::list_all(&self.table)?
            .into_iter()
            .filter_map(|index| index.source_generation);
        Ok(sources.max().map_or(0, |last| last.wrapping_add(1)))
    }

    fn set_generation(&mut self, generation: u64) -> Result<u64> {
        self.generation = Some(generation);
        self.container().set_attribute(
            &self.table.path,
            names::GENERATION,
            &Attribute::u64(generation),
        )?;
        Ok(generation)
    }

    /// Returns the current generation, creating it for a table's first index.
    pub(super) fn ensure_generation(&mut self) -> Result<u64> {
        if let Some(generation) = self.generation {
            return Ok(generation);
        }
        let generation = self.set_generation(self.find_unused_generation()?)?;
        self.save_state()?;
        Ok(generation)
    }

    /// Sets the row count to `nrows`, and makes every index stale.
    pub(super) fn publish(&mut self, nrows: u64) -> Result<()> {
        let (container, path) = (self.container().clone(), self.table.path.clone());
        container.barrier()?;
        match self.generation {
            Some(generation) => _ = self.set_generation(generation.wrapping_add(1))?,
            None if container.attribute(&path, names::GENERATION)?.is_some()
                || !SearchIndex::list_all(&self.table)?.is_empty() =>
            {
                self.set_generation(self.find_unused_generation()?)?;
            }
            None => {}
        }
        self.nrows = nrows;
        self.save_state()?;
        container.set_attribute(&path, names::NROWS, &Attribute::u64(nrows))?;
        container.barrier()
    }

    /// Writes the edit and move counters, unless both are zero.
    pub(super) fn save_state(&mut self) -> Result<()> {
        if (self.state.edit_token, self.state.move_token) == (0, 0) {
            return Ok(());
        }
        self.state = CommitState {
            generation: self.generation.unwrap_or(0),
            nrows: self.nrows,
            ..self.state
        };
        self.state.write(self.container().as_ref(), &self.table.path)
    }

    pub(super) fn set_attributes(
        &self,
        path: &str,
        attributes: &[(String, Attribute)],
    ) -> Result<()> {
        attributes
            .iter()
            .try_for_each(|(name, value)| self.container().set_attribute(path, name, value))
    }

    pub(super) fn set_references(
        &self,
        path: &str,
        name: &str,
        targets: &[String],
        scalar: bool,
    ) -> Result<()> {
        self.container().set_references(
            path,
            name,
            targets,
            scalar,
            self.manifest.standard_references,
        )
    }

    /// Declares the columns that label the rows.
    pub(super) fn set_row_labels(&self, columns: &[String]) -> Result<()> {
        let (container, table) = (self.container(), &self.table.path);
        let mut paths = Vec::new();
        for name in columns {
            let entry = self.manifest.columns.iter().find(|entry| entry.name == *name);
            match entry.map(|entry| entry.stored.as_slice()) {
                Some([link])
                    if container.kind(&self.table.build_child_path(link))?
                        == Some(ObjectKind::Dataset) =>
                {
                    if paths.is_empty() {
                        container.set_attribute(
                            table,
                            names::PRIMARY_INDEX,
                            &Attribute::text(link),
                        )?;
                    }
                    paths.push(self.table.build_child_path(link));
                }
                _ => {
                    bail!(Schema, "{name:?} cannot label the rows, since it is not a scalar column")
                }
            }
        }
        if paths.is_empty() {
            container.delete_attribute(table, names::PRIMARY_INDEX)?;
            return container.delete_attribute(table, names::INDEX_COLUMNS);
        }
        self.set_references(table, names::INDEX_COLUMNS, &paths, false)
    }

    /// Like [`Self::set_row_labels`], but skips columns that were dropped or have become lists.
    pub(super) fn retain_row_labels(&self, columns: &[String]) -> Result<()> {
        let mut retained = Vec::new();
        for entry in columns
            .iter()
            .filter_map(|name| self.manifest.columns.iter().find(|entry| entry.name == *name))
        {
            if let [link] = entry.stored.as_slice()
                && self.container().kind(&self.table.build_child_path(link))?
                    == Some(ObjectKind::Dataset)
            {
                retained.push(entry.name.clone());
            }
        }
        self.set_row_labels(&retained)
    }

    pub(super) fn ensure_group(&self, path: &str) -> Result<()> {
        match self.container().kind(path)? {
            Some(ObjectKind::Group) => Ok(()),
            None => Ok(self.container().create_group(path)?),
            Some(_) => bail!(Conformance, "{path} is not a group"),
        }
    }

    /// An unused path in `group`: `preferred_name`, with underscores appended as needed.
    pub(super) fn find_unused_path(&self, group: &str, preferred_name: &str) -> Result<String> {
        let mut path = join(group, preferred_name);
        while self.container().kind(&path)?.is_some() {
            path.push('_');
        }
        Ok(path)
    }
}
