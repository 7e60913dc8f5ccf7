//! One state of a table. Opening reads the group's attributes; each column opens on first use.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use h5table_store::{Attribute, Container, ObjectId, ObjectKind, join};

use super::column::{Column, attach_categories};
use super::deleted::DeletionMask;
use super::directory::{LinkNameCache, list_names_by_id};
use super::lazy::Lazy;
use super::manifest::{ColumnEntry, CommitState, Manifest};
use super::node::{Node, read_text_attribute};
use super::{Leaf, RowSet, foreign, names};
use crate::expr::{Columns, Expr};
use crate::ignore_permanent;
use crate::{Result, bail, error, schema};

/// The state of a table that one read or one transaction sees.
pub(crate) struct Snapshot {
    pub container: Arc<dyn Container>,
    pub path: String,
    /// The stored rows, deleted ones included.
    pub nrows: u64,
    pub generation: Option<u64>,
    /// Has an entry for every column, also for those that another program added.
    pub manifest: Manifest,
    pub state: CommitState,
    /// Another program has modified the rows since h5table's last commit.
    pub is_externally_modified: bool,
    /// The name of the layout, if it is not H5Col.
    pub foreign_layout: Option<&'static str>,
    pub has_deleted_rows: bool,
    /// Owned by the `index` module, which defines its concrete type.
    pub index_cache: std::sync::OnceLock<Box<dyn std::any::Any + Send + Sync>>,
    column_indices: HashMap<String, usize>,
    columns: Vec<Lazy<Column>>,
    deleted: Lazy<DeletionMask>,
    categories: LinkNameCache,
    row_labels: Lazy<Vec<String>>,
    is_verified: Lazy<bool>,
}

/// Whether `path` is an H5Col table, with or without deleted rows.
pub fn is_table_group(container: &dyn Container, path: &str) -> Result<bool> {
    Ok(container.kind(path)? == Some(ObjectKind::Group)
        && matches!(
            read_text_attribute(container, path, names::CLASS)?.as_deref(),
            Some(names::COLUMN_TABLE | names::TABLE_WITH_DELETED_ROWS)
        ))
}

impl Snapshot {
    pub fn open(container: &Arc<dyn Container>, path: &str) -> Result<Self> {
        let opened = match is_table_group(container.as_ref(), path)? {
            true => Self::open_h5col(container, path),
            false => Self::open_foreign(container, path),
        };
        opened.map_err(|error| error.in_object(path).in_file(container.name()))
    }

    /// A table with these columns, none of which is opened yet.
    pub fn new(container: &Arc<dyn Container>, path: &str, nrows: u64, manifest: Manifest) -> Self {
        let names = manifest.columns.iter().map(|entry| entry.name.clone());
        Self {
            container: container.clone(),
            path: path.to_owned(),
            nrows,
            generation: None,
            state: CommitState::default(),
            is_externally_modified: false,
            foreign_layout: None,
            has_deleted_rows: false,
            index_cache: Default::default(),
            column_indices: names.zip(0..).collect(),
            columns: manifest.columns.iter().map(|_| Lazy::new()).collect(),
            deleted: Lazy::new(),
            categories: LinkNameCache::default(),
            row_labels: Lazy::new(),
            is_verified: Lazy::new(),
            manifest,
        }
    }

    fn open_h5col(container: &Arc<dyn Container>, path: &str) -> Result<Self> {
        let store = container.as_ref();
        check_version(read_text_attribute(store, path, names::VERSION)?)?;
        let nrows = store.attribute(path, names::NROWS)?.and_then(|nrows| nrows.as_integer());
        let Some(nrows) =
            nrows.and_then(|nrows| u64::try_from(nrows).ok()).filter(|&rows| rows < 1 << 62)
        else {
            bail!(Conformance, "{} is missing, or is not a row count", names::NROWS);
        };
        let generation = store.attribute(path, names::GENERATION)?.and_then(|token| token.as_u64());
        let state = CommitState::read(store, path)?;
        let mut manifest = Manifest::read(store, path)?.unwrap_or_default();
        let outdated = state.is_some_and(|recorded| {
            (recorded.generation, recorded.nrows) != (generation.unwrap_or(0), nrows)
        });
        manifest.unchecked_rows |= outdated;
        reconcile_entries(&mut manifest.columns, list_stored_columns(store, path)?);
        let class = read_text_attribute(store, path, names::CLASS)?;
        Ok(Self {
            generation,
            state: state.unwrap_or_default(),
            is_externally_modified: outdated,
            has_deleted_rows: class.as_deref() == Some(names::TABLE_WITH_DELETED_ROWS),
            ..Self::new(container, path, nrows, manifest)
        })
    }

    fn open_foreign(container: &Arc<dyn Container>, path: &str) -> Result<Self> {
        if container.kind(path)?.is_none() {
            bail!(NotFound, "there is no such table");
        }
        let Some(table) = foreign::open(container, path)? else {
            bail!(Conformance, "is not a table");
        };
        let errors = table.columns.iter().filter_map(|(_, column)| column.as_ref().err());
        if let Some(error) = errors.into_iter().find(|error| error.is_transient()) {
            return Err(error.clone());
        }
        let columns =
            table.columns.iter().map(|(name, _)| ColumnEntry::from_link_name(name)).collect();
        let manifest = Manifest { columns, metadata: table.metadata, ..Manifest::default() };
        Ok(Self {
            foreign_layout: Some(table.layout),
            columns: table
                .columns
                .into_iter()
                .map(|(_, column)| Lazy::from_result(column))
                .collect(),
            row_labels: Lazy::from_result(Ok(table.index_columns)),
            ..Self::new(container, path, table.nrows, manifest)
        })
    }

    /// The path of an object in the table's group.
    pub fn build_child_path(&self, name: &str) -> String {
        join(&self.path, name)
    }

    pub fn column_names(&self) -> Vec<String> {
        self.manifest.columns.iter().map(|entry| entry.name.clone()).collect()
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.column_indices.contains_key(name)
    }

    pub fn get_column_index(&self, name: &str) -> Result<usize> {
        let names = self.manifest.columns.iter().map(|entry| entry.name.as_str());
        self.column_indices
            .get(name)
            .copied()
            .ok_or_else(|| crate::expr::make_unknown_column_error(name, names))
    }

    pub fn get_entry(&self, name: &str) -> Result<&ColumnEntry> {
        Ok(&self.manifest.columns[self.get_column_index(name)?])
    }

    /// The stored column `name`.
    pub fn column(&self, name: &str) -> Result<&Column> {
        let position = self.get_column_index(name)?;
        self.columns[position]
            .get_or_load(|| self.open_column(&self.manifest.columns[position], self.nrows))
    }

    /// Opens a column without the cache, and checks that it has at least `nrows` rows.
    pub fn open_column(&self, entry: &ColumnEntry, nrows: u64) -> Result<Column> {
        if entry.stored.is_empty() {
            bail!(Schema, "column {:?} is computed, not stored", entry.name);
        }
        let nodes = entry.stored.iter().map(|name| {
            let path = self.build_child_path(name);
            let mut node = Node::open(&self.container, &path)?;
            if node.extent() < nrows {
                return Err(error!(
                    Conformance,
                    "holds {} of the table's {nrows} rows",
                    node.extent()
                )
                .in_object(path));
            }
            if let Node::Leaf(leaf) = &mut node
                && let Some(labels) = self.find_categories_path(&path)?
            {
                attach_categories(leaf, &labels)?;
            }
            Ok(node)
        });
        let mut column =
            Column::from_entry(self.container.as_ref(), entry, nodes.collect::<Result<_>>()?)?;
        if self.manifest.unchecked_rows {
            column.field = Arc::new(schema::make_nullable(&column.field));
        }
        Ok(column)
    }

    /// The path of the labels of the dataset at `column`, if it is categorical.
    pub fn find_categories_path(&self, column: &str) -> Result<Option<String>> {
        let container = self.container.as_ref();
        let Some(reference) = container.attribute(column, names::CATEGORIES)? else {
            return Ok(None);
        };
        let group = self.build_child_path(names::CATEGORIES);
        let name = match reference.as_references() {
            Some([Some(id)]) => self.categories.find_name(
                container,
                &group,
                *id,
                &names::build_auxiliary_name(column, names::CATEGORIES),
            )?,
            _ => None,
        };
        let make_reference_error =
            || error!(Reference, "its categories are not in {group}").in_object(column);
        Ok(Some(join(&group, &name.ok_or_else(make_reference_error)?)))
    }

    /// Whether the indexes and the materialised columns were current when h5table last wrote the
    /// table, and no other HDF5 program has written to the file since.
    pub fn is_verified(&self) -> Result<bool> {
        let load = || {
            let epoch = self
                .container
                .attribute(&self.path, names::EPOCH)?
                .and_then(|epoch| epoch.as_u64());
            Ok(epoch.is_some() && epoch == self.container.get_seal()?.map(|seal| seal.epoch))
        };
        self.is_verified.get_or_load(load).copied()
    }

    /// Marks the derived data as current for subsequently opened snapshots.
    pub fn record_epoch(&self) -> Result<()> {
        let Some(seal) = self.container.get_seal()? else { return Ok(()) };
        self.container.set_attribute(&self.path, names::EPOCH, &Attribute::u64(seal.epoch))
    }

    /// Whether `leaf` is guaranteed to be unmodified since h5table's last commit. The seal covers
    /// neither external files nor unfiltered chunks, which a program can edit without libhdf5.
    pub fn is_unmodified(&self, leaf: &Leaf) -> Result<bool> {
        Ok(!leaf.dataset.info().filters.is_empty()
            && self.is_verified()?
            && !self.container.id(leaf.path())?.is_external())
    }

    /// Whether `entry` is computed, or is materialised from values that may have changed since.
    fn needs_evaluation(&self, entry: &ColumnEntry) -> Result<bool> {
        let Some(text) = &entry.expression else { return Ok(false) };
        if entry.stored.is_empty() || self.is_externally_modified {
            return Ok(true);
        }
        for name in Expr::parse(text)?.bind(self)?.columns() {
            for leaf in self.column(name)?.nodes.iter().flat_map(Node::leaves) {
                if !self.is_unmodified(leaf)? {
                    return Ok(true);
                }
            }
        }
        Ok(!self.is_verified()?)
    }

    /// The expression to evaluate instead of reading column `name`.
    pub fn get_definition(&self, name: &str) -> Result<Option<Expr>> {
        let entry = self.get_entry(name)?;
        let is_evaluated = self.needs_evaluation(entry)?;
        entry.expression.as_deref().filter(|_| is_evaluated).map(Expr::parse).transpose()
    }

    /// Rewrites `expr` to refer to stored columns only.
    pub fn resolve_expression(&self, expr: &Expr) -> Result<Expr> {
        self.substitute_definitions(expr, |entry| self.needs_evaluation(entry).unwrap_or(true))
    }

    /// Replaces each computed or materialised column that `is_selected` accepts with its
    /// definition.
    pub fn substitute_definitions(
        &self,
        expr: &Expr,
        is_selected: impl Fn(&ColumnEntry) -> bool,
    ) -> Result<Expr> {
        let mut definitions = HashMap::new();
        for entry in &self.manifest.columns {
            if let Some(text) = entry.expression.as_deref().filter(|_| is_selected(entry)) {
                definitions.insert(entry.name.as_str(), Expr::parse(text)?);
            }
        }
        Ok(expr.substitute(&|name| definitions.get(name).cloned()))
    }

    /// Whether `entry` is computed from any of the columns `inputs`.
    pub fn is_computed_from(&self, entry: &ColumnEntry, inputs: &[&str]) -> Result<bool> {
        let Some(text) = &entry.expression else { return Ok(false) };
        Ok(Expr::parse(text)?
            .bind(self)?
            .columns()
            .iter()
            .any(|input| inputs.contains(&input.as_str())))
    }

    /// The names of the columns, without those that are corrupt or whose type h5table cannot
    /// decode.
    pub fn list_readable_columns(&self) -> Vec<String> {
        let mut names = self.column_names();
        names.retain(|name| !self.field(name).is_err_and(|error| !error.is_transient()));
        names
    }

    /// The schema of the input to an append: all readable columns without an expression.
    pub fn input_schema(&self) -> Result<SchemaRef> {
        let mut names = self.list_readable_columns();
        names.retain(|name| self.get_entry(name).is_ok_and(|entry| entry.expression.is_none()));
        self.schema(&names)
    }

    pub fn schema(&self, names: &[String]) -> Result<SchemaRef> {
        Ok(self.build_schema(names.iter().map(|name| self.field(name)).collect::<Result<_>>()?))
    }

    /// `fields`, with the table's metadata.
    pub fn build_schema(&self, fields: Vec<FieldRef>) -> SchemaRef {
        let metadata: HashMap<_, _> = self.manifest.metadata.clone().into_iter().collect();
        Arc::new(Schema::new_with_metadata(fields, metadata))
    }

    pub fn get_deletion_mask(&self) -> Result<Option<&DeletionMask>> {
        let read = || {
            // A corrupt row count must not determine the mask's allocation. Opening any column
            // validates it.
            let stored = self.manifest.columns.iter().filter(|entry| !entry.stored.is_empty());
            let mut results = stored.map(|entry| self.column(&entry.name));
            if let Some(Err(error)) = results.next()
                && !results.any(|column| column.is_ok())
                && error.kind() != &crate::ErrorKind::Unsupported
            {
                return Err(error);
            }
            DeletionMask::read(&self.container, &self.path, self.nrows)
        };
        self.has_deleted_rows.then(|| self.deleted.get_or_load(read)).transpose()
    }

    /// The rows of `block` that are not deleted.
    pub fn select_live_rows(&self, block: Range<u64>) -> Result<RowSet> {
        Ok(match self.get_deletion_mask()? {
            Some(deleted) => RowSet::from_mask(block.start, deleted.slice_live_mask(&block)),
            None => block.into(),
        })
    }

    /// The number of live rows before stored row `row`.
    pub fn count_live_rows_before(&self, row: u64) -> Result<u64> {
        Ok(self.get_deletion_mask()?.map_or(row, |deleted| deleted.to_live_position(row)))
    }

    /// The columns that label the rows, outermost first.
    pub fn row_labels(&self) -> Result<&Vec<String>> {
        self.row_labels.get_or_load(|| {
            let Some(attribute) = self.container.attribute(&self.path, names::INDEX_COLUMNS)?
            else {
                return Ok(Vec::new());
            };
            let stored = list_names_by_id(self.container.as_ref(), &self.path)?;
            let find_column_name = |id: &Option<ObjectId>| {
                let link = stored.get(id.as_ref()?)?;
                Some(
                    self.manifest
                        .columns
                        .iter()
                        .find(|entry| entry.stored.contains(link))?
                        .name
                        .clone(),
                )
            };
            let labels = attribute
                .as_references()
                .and_then(|ids| ids.iter().map(find_column_name).collect());
            labels.ok_or_else(|| {
                error!(Reference, "{} does not refer to columns", names::INDEX_COLUMNS)
            })
        })
    }
}

impl Columns for Snapshot {
    fn field(&self, name: &str) -> Result<FieldRef> {
        let entry = self.get_entry(name)?;
        match &entry.field {
            // Only a dictionary's type depends on what is stored.
            Some(record) if entry.stored.is_empty() || !record.contains_type("dictionary") => {
                let field = record.to_field(name)?;
                Ok(Arc::new(if self.manifest.unchecked_rows {
                    schema::make_nullable(&field)
                } else {
                    field
                }))
            }
            _ => Ok(self.column(name)?.field.clone()),
        }
    }

    fn categories(&self, name: &str) -> Result<Option<ArrayRef>> {
        let field = self.field(name)?;
        let DataType::Dictionary(_, label_type) = field.data_type() else { return Ok(None) };
        if self.get_entry(name)?.stored.is_empty() {
            return Ok(None);
        }
        let categories = self.column(name)?.as_leaf().and_then(|leaf| leaf.categories.as_ref());
        categories
            .map(|categories| schema::restore_logical_type(categories.labels.clone(), label_type))
            .transpose()
    }
}

fn check_version(version: Option<String>) -> Result<()> {
    let major = version
        .as_deref()
        .and_then(|version| version.split('.').next()?.trim().parse::<u32>().ok());
    match major {
        None => bail!(Conformance, "{} is missing, or is not a version", names::VERSION),
        Some(major @ 2..) => {
            bail!(Version, "H5Col version {major} is newer than this release reads")
        }
        Some(_) => Ok(()),
    }
}

/// The link names of the H5Col columns, in their order.
fn list_stored_columns(container: &dyn Container, table: &str) -> Result<Vec<String>> {
    let order = container.attribute(table, names::COLUMN_ORDER)?.and_then(|order| order.as_names());
    let mut children: Vec<_> =
        container.children(table)?.into_iter().map(|(name, _)| name).collect();
    children.retain(|name| {
        ![names::CATEGORIES, names::SEARCH_INDEXES, names::DELETED].contains(&name.as_str())
    });
    let mut unlisted: HashSet<_> = children.iter().collect();
    let mut stored = order.unwrap_or_default();
    stored.retain(|name| unlisted.remove(name));
    for name in children.iter().filter(|name| unlisted.contains(name)) {
        let path = join(table, name);
        // An object that cannot be opened counts as a column, so that it is reported and can be
        // dropped.
        let is_column = ignore_permanent(is_column(container, &path))?.unwrap_or(true);
        stored.extend(is_column.then(|| name.clone()));
    }
    Ok(stored)
}

fn is_column(container: &dyn Container, path: &str) -> Result<bool> {
    Ok(match container.kind(path)? {
        Some(ObjectKind::Dataset) => container.dataset(path)?.shape.len() == 1,
        Some(ObjectKind::Group) => matches!(
            read_text_attribute(container, path, names::CLASS)?.as_deref(),
            Some(names::LIST_COLUMN | names::STRING_VALUES)
        ),
        _ => false,
    })
}

/// Applies another program's changes: removes the entries of deleted columns, and adds entries for
/// new ones.
fn reconcile_entries(entries: &mut Vec<ColumnEntry>, stored: Vec<String>) {
    let mut unassigned: HashSet<_> = stored.iter().collect();
    entries.retain(|entry| {
        let is_complete = entry.stored.iter().all(|link| unassigned.contains(link));
        is_complete && entry.stored.iter().all(|link| unassigned.remove(link))
    });
    for link in stored.iter().filter(|link| unassigned.contains(link)) {
        entries.push(ColumnEntry::from_link_name(link));
    }
    let mut seen = HashSet::new();
    for entry in entries {
        while !seen.insert(entry.name.clone()) {
            entry.name.push('_');
        }
    }
}
