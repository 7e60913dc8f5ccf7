//! Builds, refreshes and drops a table's search indexes.

use h5table_store::{Attribute, join};

use super::column_writer::{ZoneMapAction, ZoneMapJob};
use super::editor::TableEditor;
use crate::format::{Leaf, Node, names};
use crate::index::{IndexKind, IndexTarget, SearchIndex, ValidityTokens, bitmap, zone_map};
use crate::{ErrorKind, Result, bail, error};

/// The name and description of a new index.
///
/// ```
/// let options = h5table::IndexOptions::default().with_name("by_zone");
/// assert_eq!(options.name.as_deref(), Some("by_zone"));
/// ```
#[derive(Debug, Clone, Default)]
pub struct IndexOptions {
    /// The name of the index. By default, `<column>__<kind>`.
    pub name: Option<String>,
    /// Free text, stored as an attribute of the index.
    pub description: Option<String>,
}

impl IndexOptions {
    /// Sets [`Self::name`].
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets [`Self::description`].
    pub fn with_description(self, description: impl Into<String>) -> Self {
        Self { description: Some(description.into()), ..self }
    }
}

impl TableEditor {
    fn build_index_target(&mut self, path: &str) -> Result<IndexTarget> {
        Ok(IndexTarget {
            tokens: ValidityTokens { generation: self.ensure_generation()?, nrows: self.nrows },
            container: self.container().clone(),
            replacer: self.replacer.clone(),
            path: path.to_owned(),
            preset: self.manifest.preset(),
            standard_references: self.manifest.standard_references,
        })
    }

    /// Runs `write`, which may create or replace the index at `path`, and makes `column` refer to it.
    fn write_index(
        &mut self,
        column: &str,
        path: &str,
        write: impl FnOnce(&IndexTarget) -> Result<()>,
    ) -> Result<()> {
        let mut linked: Vec<_> = SearchIndex::list_for_column(&self.table, column)?
            .into_iter()
            .map(|index| index.path)
            .collect();
        write(&self.build_index_target(path)?)?;
        if !linked.iter().any(|other| other == path) {
            linked.push(path.to_owned());
        }
        self.set_references(column, names::SEARCH_INDEX_LIST, &linked, false)
    }

    /// Updates the automatically maintained zone maps to cover the published rows.
    pub(super) fn run_zone_map_jobs(
        &mut self,
        jobs: impl Iterator<Item = ZoneMapJob>,
    ) -> Result<()> {
        let group = self.table.build_child_path(names::SEARCH_INDEXES);
        for ZoneMapJob { column, datatype, action, changes } in jobs {
            match action {
                ZoneMapAction::Update(path, digest)
                    if zone_map::update(
                        &self.build_index_target(&path)?,
                        &datatype,
                        digest,
                        &changes,
                    )? => {}
                ZoneMapAction::Update(path, _) | ZoneMapAction::Rebuild(path) => {
                    let leaf = Leaf::open(self.container(), &column)?;
                    self.write_index(&column, &path, |target| {
                        IndexKind::ChunkMinMax.build(&leaf, target)
                    })?;
                }
                ZoneMapAction::Create(path) => {
                    self.ensure_group(&group)?;
                    let path = path.map_or_else(
                        || {
                            self.find_unused_path(
                                &group,
                                &IndexKind::ChunkMinMax.build_default_name(&column),
                            )
                        },
                        Ok,
                    )?;
                    self.write_index(&column, &path, |target| {
                        zone_map::create(target, &datatype, changes)
                    })?;
                }
            }
        }
        self.container().barrier()
    }

    /// Builds an index over `column`, and returns its name.
    pub fn build_index(
        &mut self,
        column: &str,
        kind: Option<IndexKind>,
        options: &IndexOptions,
    ) -> Result<String> {
        let table = self.table.clone();
        let leaf = table
            .column(column)?
            .as_leaf()
            .filter(|leaf| crate::format::key::is_orderable(&leaf.datatype));
        let leaf = leaf.ok_or_else(|| {
            error!(
                Schema,
                "column {column:?} cannot be indexed: it is not stored as orderable scalar values"
            )
        })?;
        let has_low_cardinality =
            leaf.categories.is_some() || crate::format::decode::is_boolean_enum(&leaf.datatype);
        let kind = kind.unwrap_or(if has_low_cardinality {
            IndexKind::Bitmap
        } else {
            IndexKind::ChunkMinMax
        });
        let is_automatic = kind == IndexKind::ChunkMinMax
            && table.get_entry(column)?.field.is_some()
            && options.name.is_none();
        let automatic_index = SearchIndex::list_for_column(&table, leaf.path())?
            .into_iter()
            .find(|index| is_automatic && index.kind() == Some(kind));
        let name = match &automatic_index {
            Some(index) => index.name.clone(),
            None => options.name.clone().unwrap_or_else(|| kind.build_default_name(leaf.path())),
        };
        names::validate_link_name(&name)?;
        let group = table.build_child_path(names::SEARCH_INDEXES);
        let (container, path) = (&table.container, join(&group, &name));
        self.ensure_group(&group)?;
        if automatic_index.is_none() && container.kind(&path)?.is_some() {
            bail!(Schema, "{path} already exists; refresh or drop it");
        }
        if !automatic_index.as_ref().map_or(Ok(false), |index| index.is_trusted(&table, leaf))? {
            let existing = container.children(&group)?;
            let built = self.write_index(leaf.path(), &path, |target| kind.build(leaf, target));
            // Without a rollback, a half-written index would stay.
            built.inspect_err(|_| {
                let children = container.children(&group).unwrap_or_default().into_iter();
                let created =
                    children.filter(|(name, _)| existing.iter().all(|(old, _)| old != name));
                created.for_each(|(name, _)| _ = container.delete(&join(&group, &name)))
            })?;
        }
        if let Some(description) = &options.description {
            container.set_attribute(&path, names::DESCRIPTION, &Attribute::text(description))?;
        }
        container.barrier()?;
        Ok(name)
    }

    /// Like [`Self::refresh_indexes`], but first detects edits by other programs.
    pub fn refresh_derived_data(&mut self) -> Result<usize> {
        self.verify_derived_data()?;
        Ok(self.refresh_indexes()? + self.repaired_index_count)
    }

    /// Rebuilds the stale indexes, and returns their number.
    pub fn refresh_indexes(&mut self) -> Result<usize> {
        self.rebuild_stale_indexes(false)
    }

    /// Like [`Self::refresh_indexes`]. `only_automatic` restricts it to the automatically
    /// maintained zone maps.
    pub(super) fn rebuild_stale_indexes(&mut self, only_automatic: bool) -> Result<usize> {
        let table = self.table.clone();
        let mut stale = Vec::new();
        for entry in self
            .list_stored_entries()
            .iter()
            .filter(|entry| !only_automatic || entry.field.is_some())
        {
            // A column that cannot be decoded keeps its stale indexes.
            for node in table.column(&entry.name).iter().flat_map(|column| &column.nodes) {
                let Node::Leaf(leaf) = node else { continue };
                for index in SearchIndex::list_for_column(&table, leaf.path())? {
                    let Some(kind) = index
                        .kind()
                        .filter(|&kind| !only_automatic || kind == IndexKind::ChunkMinMax)
                    else {
                        continue;
                    };
                    let is_complete = kind != IndexKind::Bitmap
                        || bitmap::find_values_path(table.container.as_ref(), &index.path)?
                            .is_some();
                    if is_complete && !index.is_trusted(&table, leaf)? {
                        stale.push((leaf, kind, index.path));
                    }
                }
            }
        }
        let mut refreshed_count = 0;
        for (leaf, kind, path) in stale {
            match self.write_index(leaf.path(), &path, |target| kind.build(leaf, target)) {
                Ok(()) => refreshed_count += 1,
                // The column exceeds the limits of this index kind, so the index stays stale.
                Err(error) if error.kind() == &ErrorKind::Schema => {}
                Err(error) => return Err(error),
            }
        }
        self.container().barrier()?;
        Ok(refreshed_count)
    }

    pub fn drop_index(&mut self, name: &str) -> Result<()> {
        let table = &self.table;
        let index = SearchIndex::list_all(table)?.into_iter().find(|index| index.name == name);
        let index = index.ok_or_else(|| error!(NotFound, "there is no index {name:?}"))?;
        for column in self.collect_links().iter().map(|link| table.build_child_path(link)) {
            let (dropped, retained): (Vec<_>, Vec<_>) =
                crate::ignore_permanent(SearchIndex::list_for_column(table, &column))?
                    .unwrap_or_default()
                    .into_iter()
                    .map(|other| other.path)
                    .partition(|path| *path == index.path);
            match (dropped.is_empty(), retained.is_empty()) {
                (true, _) => {}
                (false, true) => {
                    table.container.delete_attribute(&column, names::SEARCH_INDEX_LIST)?
                }
                (false, false) => {
                    self.set_references(&column, names::SEARCH_INDEX_LIST, &retained, false)?
                }
            }
        }
        self.remove_index(&index)
    }

    /// Deletes the datasets of an index.
    pub(super) fn remove_index(&self, index: &SearchIndex) -> Result<()> {
        let container = self.container();
        let values = bitmap::find_unshared_values(container.as_ref(), &index.path)?;
        [&index.path].into_iter().chain(&values).try_for_each(|path| self.replacer.delete(path))
    }
}
