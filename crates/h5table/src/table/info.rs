//! Describes a table and its columns, without reading their rows.

use arrow::array::ArrayRef;
use arrow::buffer::Buffer;
use arrow::datatypes::FieldRef;
use h5table_codec::Preset;
use h5table_store::Attribute;

use super::Table;
use crate::expr::Columns;
use crate::format::node::read_text_attribute;
use crate::format::{ChunkCache, Node, RowSet, Storage, names};
use crate::{Result, bail, error};

/// A table's metadata.
#[derive(Debug, Clone)]
pub struct TableInfo {
    /// "H5Col", or the layout of another program.
    pub layout: &'static str,
    /// The number of live rows.
    pub nrows: u64,
    /// The number of rows that are deleted but still stored.
    pub deleted_rows: u64,
    /// The column names, in table order.
    pub columns: Vec<String>,
    /// The columns that label the rows, outermost first.
    pub index_columns: Vec<String>,
    /// The `VERSION` attribute.
    pub version: Option<String>,
    /// The `TITLE` attribute.
    pub title: Option<String>,
    /// The description attribute.
    pub description: Option<String>,
    /// The modification counter that index validity is checked against.
    pub generation: Option<u64>,
    /// The preset of the columns whose storage h5table chooses.
    pub codec: Preset,
}

/// How one column is typed and stored.
#[derive(Debug, Clone)]
pub struct ColumnInfo {
    /// The column name.
    pub name: String,
    /// The Arrow field, or the error that prevents decoding the column.
    pub field: Result<FieldRef>,
    /// The paths of the H5Col columns that store it. Empty for a computed column.
    pub paths: Vec<String>,
    /// The storage of each of `paths`.
    pub storage: Vec<Storage>,
    /// The attributes of the first of `paths`.
    pub attributes: Vec<(String, Attribute)>,
    /// The definition of a computed or materialised column.
    pub expression: Option<String>,
    /// Whether h5table chose the storage, and changes it when a value needs that.
    pub is_storage_inferred: bool,
}

impl Table {
    /// Reads the table's metadata.
    pub fn info(&self) -> Result<TableInfo> {
        self.read(|table| {
            let text = |name| read_text_attribute(table.container.as_ref(), &table.path, name);
            let nrows = table.count_live_rows_before(table.nrows)?;
            Ok(TableInfo {
                layout: table.foreign_layout.unwrap_or("H5Col"),
                nrows,
                deleted_rows: table.nrows - nrows,
                columns: table.column_names(),
                index_columns: table.row_labels()?.clone(),
                version: text(names::VERSION)?,
                title: text(names::TITLE)?,
                description: text(names::DESCRIPTION)?,
                generation: table.generation,
                codec: table.manifest.preset(),
            })
        })
    }

    /// Reads the metadata of column `name`.
    pub fn column_info(&self, name: &str) -> Result<ColumnInfo> {
        self.read(|table| {
            let entry = table.get_entry(name)?;
            let nodes = table.column(name).map_or(&[][..], |column| &column.nodes);
            let paths: Vec<_> = match table.foreign_layout {
                Some(_) => nodes.iter().map(|node| node.path().to_owned()).collect(),
                None => entry.stored.iter().map(|link| table.build_child_path(link)).collect(),
            };
            let mut attributes = Vec::new();
            if let Some(path) = paths.first() {
                let keys = crate::ignore_permanent(table.container.attribute_names(path))?;
                for key in keys.unwrap_or_default() {
                    // An attribute of a type that cannot be read is left out.
                    attributes.extend(
                        table
                            .container
                            .attribute(path, &key)
                            .ok()
                            .flatten()
                            .map(|value| (key, value)),
                    );
                }
            }
            Ok(ColumnInfo {
                name: name.to_owned(),
                field: table.field(name),
                storage: nodes.iter().map(Node::describe_storage).collect(),
                paths,
                attributes,
                expression: entry.expression.clone(),
                is_storage_inferred: entry.field.is_some(),
            })
        })
    }

    /// The bytes that a column takes in the file, without its indexes.
    pub fn stored_bytes(&self, name: &str) -> Result<u64> {
        self.read(|table| {
            if table.get_entry(name)?.stored.is_empty() {
                return Ok(0);
            }
            let leaves = table.column(name)?.nodes.iter().flat_map(Node::leaves);
            leaves.map(|leaf| leaf.dataset.stored_bytes()).sum()
        })
    }

    /// The labels of a dictionary column, in the order of their codes.
    pub fn categories(&self, name: &str) -> Result<Option<ArrayRef>> {
        self.read(|table| table.categories(name))
    }

    /// The stored elements of a single-dataset column, for all rows or at increasing `positions`.
    #[doc(hidden)]
    pub fn read_elements(&self, name: &str, positions: Option<&[u64]>) -> Result<Buffer> {
        self.read(|table| {
            let leaf = match table.column(name)?.nodes.as_slice() {
                [Node::Leaf(leaf)] if !leaf.datatype.is_variable() => leaf,
                _ => bail!(
                    Schema,
                    "column {name:?} is not stored as one dataset of fixed-size elements"
                ),
            };
            let (deleted, nrows) =
                (table.get_deletion_mask()?, table.count_live_rows_before(table.nrows)?);
            let rows = match (positions, deleted) {
                (None, None) => RowSet::from(0..nrows),
                (None, Some(deleted)) => {
                    RowSet::from_mask(0, deleted.slice_live_mask(&(0..table.nrows)))
                }
                (Some(positions), _)
                    if !positions.is_sorted_by(|a, b| a < b)
                        || positions.last() >= Some(&nrows) =>
                {
                    return Err(error!(
                        OutOfRange,
                        "positions must be strictly increasing and less than the row count {nrows}"
                    ));
                }
                (Some(positions), None) => RowSet::from_positions(positions),
                (Some(positions), Some(deleted)) => RowSet::from_positions(
                    &positions
                        .iter()
                        .map(|&position| deleted.to_stored_row(position))
                        .collect::<Vec<_>>(),
                ),
            };
            leaf.read_elements(&rows, &ChunkCache::default())
        })
    }
}
