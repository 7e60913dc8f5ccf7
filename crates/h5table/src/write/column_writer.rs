//! Writes one logical column, which is stored as one or more H5Col columns.

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use arrow::datatypes::FieldRef;
use h5table_store::Datatype;

use super::editor::TableEditor;
use super::node_writer::{LeafWriter, NodeWriter, WritePolicy};
use crate::format::element_writer::ChunkChanges;
use crate::format::key::is_orderable;
use crate::format::manifest::ColumnEntry;
use crate::format::{Column, Node};
use crate::index::{Digest, IndexKind, SearchIndex, zone_map};
use crate::{Result, schema};

/// How to update a dataset's zone map after its rows are published.
#[derive(Clone)]
pub(super) enum ZoneMapAction {
    /// Every chunk passes through the writer. The path is that of an old index to overwrite.
    Create(Option<String>),
    /// The index was current, with this digest.
    Update(String, u64),
    /// The index was stale already.
    Rebuild(String),
}

/// A pending update of the zone map of the dataset at `column`.
pub(super) struct ZoneMapJob {
    pub column: String,
    pub datatype: Datatype,
    pub action: ZoneMapAction,
    pub changes: ChunkChanges,
}

pub(super) struct ColumnWriter {
    pub entry: ColumnEntry,
    field: FieldRef,
    pub nodes: Vec<NodeWriter>,
    pub zone_map_actions: Vec<Option<ZoneMapAction>>,
}

/// Whether h5table maintains a zone map for `node`, if its storage is inferred.
pub(super) fn has_zone_map(node: &Node) -> bool {
    matches!(node, Node::Leaf(leaf) if is_orderable(&leaf.datatype))
}

/// Splits `array` into one array per H5Col column of `entry`.
pub(super) fn split_into_parts(
    entry: &ColumnEntry,
    field: &FieldRef,
    array: &ArrayRef,
) -> Result<Vec<ArrayRef>> {
    match entry.field {
        Some(_) => {
            Ok(schema::shred_array(field, array)?.into_iter().map(|part| part.values).collect())
        }
        None => Ok(vec![array.clone()]),
    }
}

impl ColumnWriter {
    /// Prepares to write after the first `row_count` rows, with one zone map action per node.
    pub fn new(
        entry: &ColumnEntry,
        column: &Column,
        row_count: u64,
        zone_map_actions: Vec<Option<ZoneMapAction>>,
    ) -> Result<Self> {
        let is_inferred = entry.field.is_some();
        let policy =
            WritePolicy { reject_fill: is_inferred || entry.refuse_fill, add_labels: is_inferred };
        let nodes = column.nodes.iter().zip(&zone_map_actions).map(|(node, action)| {
            let mut writer = NodeWriter::open(node, row_count, policy)?;
            if let (NodeWriter::Leaf(leaf), Some(_)) = (&mut writer, action) {
                leaf.element_writer.track_changes(zone_map::summarise_chunk);
            }
            Ok(writer)
        });
        Ok(Self {
            entry: entry.clone(),
            field: column.field.clone(),
            nodes: nodes.collect::<Result<_>>()?,
            zone_map_actions,
        })
    }

    /// Opens the column `entry` of the editor's current snapshot.
    pub fn open(editor: &TableEditor, entry: &ColumnEntry) -> Result<Self> {
        let table = &editor.table;
        let column = table.column(&entry.name)?;
        let zone_map_actions = column.nodes.iter().zip(&entry.stored).map(|(node, link)| {
            if entry.field.is_none() || !has_zone_map(node) {
                return Ok(None);
            }
            let indexes = SearchIndex::list_for_column(table, &table.build_child_path(link))?;
            let Some(index) =
                indexes.into_iter().find(|index| index.kind() == Some(IndexKind::ChunkMinMax))
            else {
                return Ok(None);
            };
            Ok(Some(match index.read_digest(table)?.filter(|_| index.is_valid(table)) {
                Some(Digest::Current(digest)) => ZoneMapAction::Update(index.path, digest),
                _ => ZoneMapAction::Rebuild(index.path),
            }))
        });
        Self::new(entry, column, table.nrows, zone_map_actions.collect::<Result<_>>()?)
    }

    fn add_column_context<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.in_object(format_args!("column {:?}", self.entry.name)))
    }

    /// Encodes rows without writing them. After a failure, only previously staged rows are valid.
    pub fn stage(&mut self, array: &ArrayRef) -> Result<()> {
        let parts = split_into_parts(&self.entry, &self.field, array);
        let staged = parts.and_then(|parts| {
            self.nodes.iter_mut().zip(&parts).try_for_each(|(node, part)| node.stage(part))
        });
        self.add_column_context(staged)
    }

    pub fn flush(&mut self, is_final: bool) -> Result<()> {
        self.nodes.iter_mut().try_for_each(|node| node.flush(is_final))
    }

    /// The writers of the top-level datasets, excluding those inside lists.
    pub fn leaves(&mut self) -> impl Iterator<Item = &mut LeafWriter> {
        self.nodes.iter_mut().filter_map(|node| {
            if let NodeWriter::Leaf(leaf) = node { Some(leaf.as_mut()) } else { None }
        })
    }

    /// Encodes `array` as the replacement elements of each dataset. Returns `None` if rows vary in
    /// size.
    pub fn encode_in_place(&mut self, array: &ArrayRef) -> Result<Option<Vec<Buffer>>> {
        if self.leaves().filter(|writer| !writer.leaf.datatype.is_variable()).count()
            < self.nodes.len()
        {
            return Ok(None);
        }
        let parts = split_into_parts(&self.entry, &self.field, array);
        let elements = parts.and_then(|parts| {
            self.leaves().zip(&parts).map(|(leaf, part)| leaf.encode(part)).collect()
        });
        self.add_column_context(elements).map(Some)
    }

    /// The largest extent among the column's own datasets.
    pub fn extent(&mut self) -> u64 {
        self.leaves()
            .map(|writer| writer.element_writer.dataset().info().shape[0])
            .max()
            .unwrap_or(0)
    }

    /// Stores new labels, and grows the datasets to `extent`. All rows must be flushed.
    pub fn finish(mut self, editor: &TableEditor, extent: u64) -> Result<Vec<ZoneMapJob>> {
        let mut jobs = Vec::new();
        for (node, action) in self.nodes.iter_mut().zip(self.zone_map_actions) {
            let NodeWriter::Leaf(writer) = node else { continue };
            let column = writer.leaf.path().to_owned();
            writer.element_writer.reserve(extent)?;
            if let Some(categories) = writer.build_extended_categories()? {
                editor.extend_categories(&column, &categories)?;
            }
            if let (Some(action), Some(changes)) = (action, writer.element_writer.changes.take()) {
                jobs.push(ZoneMapJob {
                    column,
                    datatype: writer.leaf.datatype.clone(),
                    action,
                    changes,
                });
            }
        }
        Ok(jobs)
    }
}
