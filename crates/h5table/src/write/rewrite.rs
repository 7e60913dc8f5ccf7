//! Writes a whole column: when it is new, when its storage cannot represent a value, or to drop
//! rows.

use arrow::array::{Array, ArrayRef, new_empty_array};
use h5table_store::Attribute;

use super::column_writer::{ColumnWriter, ZoneMapAction, has_zone_map};
use super::create::StorageOrigin;
use super::editor::TableEditor;
use super::storage_inference::{ValueProfile, infer_chunking};
use crate::format::manifest::ColumnEntry;
use crate::format::{ChunkCache, Column, Node, RowSet, Storage, names};
use crate::{Result, parallel, schema};

/// Yields the values of a column in blocks. It is called once to infer storage, and once to write.
pub(super) type ValueSource<'a, 'v> =
    &'a (dyn Fn() -> Box<dyn Iterator<Item = Result<ArrayRef>> + 'v> + Sync);

/// The storage and the attributes of one part of a column.
pub(super) type InferredStorage = (Storage, Vec<(String, Attribute)>);

/// The parameters of a column rewrite.
pub(super) struct ColumnRewrite<'a, 'v> {
    pub entry: &'a ColumnEntry,
    /// The column to replace, and its entry.
    pub old: Option<(&'a ColumnEntry, &'a Column)>,
    pub values: ValueSource<'a, 'v>,
    /// Values that are written later, and that the storage must be able to represent.
    pub upcoming: &'a [ArrayRef],
    /// The storage, if it is already inferred.
    pub inferred: Option<&'a [InferredStorage]>,
    /// Whether to replace the filters of declared storage with the table's preset.
    pub recode: bool,
}

impl<'a, 'v> ColumnRewrite<'a, 'v> {
    pub fn new(
        entry: &'a ColumnEntry,
        old: Option<&'a Column>,
        values: ValueSource<'a, 'v>,
    ) -> Self {
        Self {
            entry,
            old: old.map(|column| (entry, column)),
            values,
            upcoming: &[],
            inferred: None,
            recode: false,
        }
    }
}

/// Applies `read` to blocks of the first `row_count` rows, sized for `column`.
pub(super) fn map_blocks<'a>(
    column: &Column,
    row_count: u64,
    read: impl Fn(std::ops::Range<u64>) -> Result<ArrayRef> + Send + Sync + 'a,
) -> Box<dyn Iterator<Item = Result<ArrayRef>> + 'a> {
    let blocks = crate::scan::split_columns(&[column], row_count, 1 << 17);
    Box::new(parallel::stream(blocks, 1, move |block| read(block?)))
}

/// The first `row_count` stored rows of `column`.
pub(super) fn read_stored_values(
    column: &Column,
    row_count: u64,
) -> Box<dyn Iterator<Item = Result<ArrayRef>> + '_> {
    map_blocks(column, row_count, move |block| {
        column.read(&RowSet::from(block), &ChunkCache::default())
    })
}

impl TableEditor {
    /// Runs `job`, and returns a writer positioned at the end of the new column.
    pub(super) fn rewrite_column(&self, job: ColumnRewrite) -> Result<ColumnWriter> {
        let (entry, container) = (job.entry, self.container());
        let staged = match job.old {
            Some(_) => ColumnEntry {
                stored: entry
                    .stored
                    .iter()
                    .map(|link| format!("{}{link}", names::STAGING_PREFIX))
                    .collect(),
                ..entry.clone()
            },
            None => entry.clone(),
        };
        let written = self.write_staged_column(&job, &staged);
        if written.is_err() {
            // Without a rollback, the partially written datasets would be read as columns.
            staged.stored.iter().for_each(|link| {
                _ = self.remove_node(&self.table.build_child_path(link), entry.field.is_none())
            });
        }
        let (mut writer, row_count) = written?;
        let Some((old_entry, old)) = job.old else { return Ok(writer) };

        let row_labels = self.table.row_labels()?;
        let mut actions = writer.zone_map_actions.clone();
        for (link, node) in old_entry.stored.iter().zip(&old.nodes) {
            match entry.stored.iter().position(|new| new == link) {
                Some(part) => {
                    let replacement = self.table.build_child_path(&staged.stored[part]);
                    self.replace_node(
                        node,
                        &replacement,
                        entry.field.is_none(),
                        &mut actions[part],
                    )?
                }
                None => self.remove_node(node.path(), entry.field.is_none())?,
            }
        }
        for (from, to) in staged.stored.iter().zip(&entry.stored) {
            if !old_entry.stored.contains(to) {
                container
                    .rename(&self.table.build_child_path(from), &self.table.build_child_path(to))?;
            }
        }
        if row_labels.contains(&entry.name) {
            self.retain_row_labels(row_labels)?;
        }
        let mut renamed = ColumnWriter::new(
            entry,
            &self.table.open_column(entry, row_count)?,
            row_count,
            actions,
        )?;
        for (renamed, staged) in renamed.leaves().zip(writer.leaves()) {
            renamed.element_writer.changes = staged.element_writer.changes.take();
        }
        Ok(renamed)
    }

    /// Infers storage for `values` and `upcoming`. It does no I/O, so columns can run in parallel.
    pub(super) fn infer_storage(
        &self,
        entry: &ColumnEntry,
        values: impl Iterator<Item = Result<ArrayRef>>,
        upcoming: &[ArrayRef],
        retains_categories: bool,
    ) -> Result<Vec<InferredStorage>> {
        let Some(record) = &entry.field else { return Ok(Vec::new()) };
        let field = record.to_field(&entry.name)?;
        let parts = schema::shred_array(&field, &new_empty_array(field.data_type()))?;
        let profiles = parts.iter().map(|part| {
            let is_ordered = part.source.dict_is_ordered() == Some(true);
            Ok(ValueProfile::new(part.values.data_type())?
                .with_categories(is_ordered, retains_categories))
        });
        let mut profiles = profiles.collect::<Result<Vec<_>>>()?;
        for values in values.chain(upcoming.iter().cloned().map(Ok)) {
            for (profile, part) in profiles.iter_mut().zip(schema::shred_array(&field, &values?)?) {
                profile.observe(&part.values)?;
            }
        }
        let (preset, reserve_width) =
            (self.manifest.preset(), self.nrows > 0 && !upcoming.is_empty());
        let inferred = parts.iter().zip(&profiles).map(|(part, profile)| {
            Ok((
                profile.infer_storage(preset, part.source.dict_is_ordered(), reserve_width)?,
                part.build_attributes(),
            ))
        });
        inferred.collect()
    }

    /// Creates the datasets that `staged` names, and writes the values to them.
    fn write_staged_column(
        &self,
        job: &ColumnRewrite,
        staged: &ColumnEntry,
    ) -> Result<(ColumnWriter, u64)> {
        let preset = self.manifest.preset();
        match (&staged.field, job.old) {
            (Some(_), _) => {
                let inferred = match job.inferred {
                    Some(inferred) => inferred.to_vec(),
                    None => {
                        let old = job
                            .old
                            .filter(|(old, _)| old.field == staged.field)
                            .map(|(_, old)| old);
                        let mut retains_categories = false;
                        for node in old.iter().flat_map(|old| &old.nodes) {
                            retains_categories |= self.has_annotated_categories(node)?;
                        }
                        // A dictionary has its labels even if it has no rows.
                        let labels =
                            old.map(|old| old.read(&(0..0).into(), &ChunkCache::default()));
                        let values = labels.into_iter().chain((job.values)());
                        self.infer_storage(staged, values, job.upcoming, retains_categories)?
                    }
                };
                for (link, (storage, attributes)) in staged.stored.iter().zip(inferred) {
                    let path = self.table.build_child_path(link);
                    self.create_node(&path, &storage, StorageOrigin::Inferred(preset), 0)?;
                    self.set_attributes(&path, &attributes)?;
                }
            }
            (None, Some((_, old))) => {
                let (old, path) = (&old.nodes[0], self.table.build_child_path(&staged.stored[0]));
                if job.recode {
                    let mut storage = old.describe_storage();
                    self.apply_preset(&mut storage, old)?;
                    self.create_node(&path, &storage, StorageOrigin::Inferred(preset), 0)?;
                } else {
                    self.create_node_like(&path, old)?;
                }
                // The codes are unchanged, and other columns may share the labels.
                self.container().copy_attribute(old.path(), &path, names::CATEGORIES)?;
            }
            // Its storage has been declared and created already.
            (None, None) => {}
        }
        let column = self.table.open_column(staged, 0)?;
        let actions = column.nodes.iter().map(|node| {
            (staged.field.is_some() && has_zone_map(node)).then_some(ZoneMapAction::Create(None))
        });
        let mut writer = ColumnWriter::new(staged, &column, 0, actions.collect())?;
        let mut row_count = 0;
        for values in (job.values)() {
            let values = values?;
            row_count += values.len() as u64;
            writer.stage(&values)?;
            writer.flush(false)?;
        }
        writer.flush(true)?;
        Ok((writer, row_count))
    }

    fn apply_preset(&self, storage: &mut Storage, node: &Node) -> Result<()> {
        let preset = self.manifest.preset();
        let infer_leaf_chunking = |leaf: &crate::format::Leaf| {
            let sample =
                leaf.read_elements(&(0..leaf.extent().min(8192)).into(), &ChunkCache::default())?;
            Ok::<_, crate::Error>(infer_chunking(
                preset,
                &leaf.datatype,
                leaf.fill.as_deref(),
                &sample,
            ))
        };
        match (storage, node) {
            (Storage::Elements(element_storage), Node::Leaf(leaf))
                if !leaf.datatype.is_variable() =>
            {
                (element_storage.chunking, element_storage.categories) =
                    (infer_leaf_chunking(leaf)?, None)
            }
            (Storage::Strings { chunking, .. }, Node::Strings(_, chars)) => {
                *chunking = infer_leaf_chunking(chars)?
            }
            (Storage::List { chunking, values, .. }, Node::List(level, inner)) => {
                *chunking = infer_leaf_chunking(&level.offsets)?;
                self.apply_preset(values, inner)?;
            }
            _ => {}
        }
        Ok(())
    }
}
