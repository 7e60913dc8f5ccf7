//! A logical column: a field, and the H5Col columns that store its values.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::util::display::array_value_to_string;
use h5table_store::Container;

use super::cache::ChunkCache;
use super::decode::decode_values;
use super::leaf::Leaf;
use super::manifest::ColumnEntry;
use super::names;
use super::node::Node;
use super::rows::RowSet;
use super::storage::Categories;
use crate::{Result, error, schema};

/// Builds a column's array from the arrays that its nodes return for the selected rows.
pub type AssembleFn = Arc<dyn Fn(Vec<ArrayRef>, &RowSet) -> Result<ArrayRef> + Send + Sync>;

/// An open, stored column.
#[derive(Clone)]
pub struct Column {
    pub field: FieldRef,
    pub nodes: Vec<Node>,
    /// Set for foreign layouts. If `None`, the nodes follow h5table's own mapping of the field.
    pub assemble: Option<AssembleFn>,
}

impl Column {
    /// Makes the column that `entry` describes from its nodes.
    pub(crate) fn from_entry(
        container: &dyn Container,
        entry: &ColumnEntry,
        nodes: Vec<Node>,
    ) -> Result<Self> {
        let field = match (&entry.field, nodes.as_slice()) {
            (Some(record), _) => widen_dictionary_keys(record.to_field(&entry.name)?, &nodes),
            (None, [node]) => read_declared_field(container, &entry.name, node)?,
            _ => return Err(error!(Conformance, "column {:?} has no type", entry.name)),
        };
        Ok(Self { field: Arc::new(field), nodes, assemble: None })
    }

    /// The one dataset whose elements are the column's values, if there is one.
    pub fn as_leaf(&self) -> Option<&Leaf> {
        match self.nodes.as_slice() {
            [Node::Leaf(leaf)]
                if self.assemble.is_none() && schema::is_scalar(self.field.data_type()) =>
            {
                Some(leaf)
            }
            _ => None,
        }
    }

    /// The dataset of a text column that is stored as categories.
    fn get_categorical_text_leaf(&self) -> Option<&Leaf> {
        self.as_leaf()
            .filter(|leaf| leaf.categories.is_some() && self.field.data_type().is_string())
    }

    /// The field of the array that [`Column::read_dictionary_encoded`] returns.
    pub(crate) fn get_dictionary_encoded_field(&self) -> Result<FieldRef> {
        let Some(leaf) = self.get_categorical_text_leaf() else { return Ok(self.field.clone()) };
        Ok(Arc::new(self.field.as_ref().clone().with_data_type(leaf.data_type()?)))
    }

    /// Like [`Column::read`], but returns text that is stored as categories as a dictionary array.
    pub(crate) fn read_dictionary_encoded(
        &self,
        rows: &RowSet,
        cache: &ChunkCache,
    ) -> Result<ArrayRef> {
        self.get_categorical_text_leaf()
            .map_or_else(|| self.read(rows, cache), |leaf| leaf.read(rows, cache))
    }

    /// For each node, the dataset that has an element for each row.
    pub(crate) fn row_leaves(&self) -> impl Iterator<Item = &Leaf> {
        self.nodes.iter().map(|node| match node {
            Node::Leaf(leaf) => leaf,
            Node::List(level, _) | Node::Strings(level, _) => &level.offsets,
        })
    }

    /// Reads `rows` as the field's type.
    pub fn read(&self, rows: &RowSet, cache: &ChunkCache) -> Result<ArrayRef> {
        let parts =
            self.nodes.iter().map(|node| node.read(rows, cache)).collect::<Result<Vec<_>>>()?;
        let array = match &self.assemble {
            Some(assemble) => assemble(parts, rows),
            None => schema::assemble_array(&self.field, parts),
        };
        array.map_err(|error| error.in_object(format_args!("column {:?}", self.field.name())))
    }

    /// The longest chunk among the datasets that have an element for each row.
    pub(crate) fn chunk_len(&self) -> u64 {
        self.row_leaves().map(Leaf::chunk_len).max().unwrap_or(1)
    }

    /// The estimated memory size of one row, in bytes.
    pub(crate) fn estimate_row_bytes(&self) -> u64 {
        let node_bytes = |node: &Node| {
            let sizes = node.leaves().into_iter().map(|leaf| {
                let labels = leaf.categories.as_ref().map(|categories| &categories.labels);
                // Any row may have the longest label.
                let label = labels.map_or(0, |labels| match labels.as_string_opt::<i32>() {
                    Some(text) => text.offsets().lengths().take(1 << 15).max().unwrap_or(0),
                    None => labels.get_buffer_memory_size() / labels.len().max(1),
                });
                (leaf.datatype.size() + label.min(1024)) as f64 * leaf.extent() as f64
            });
            sizes.sum::<f64>() / node.extent().max(1) as f64
        };
        self.nodes.iter().map(node_bytes).sum::<f64>().ceil() as u64
    }
}

/// Loads the category labels from the dataset at `path` into `leaf`.
pub(crate) fn attach_categories(leaf: &mut Leaf, path: &str) -> Result<()> {
    let container = leaf.dataset.container().clone();
    let mut dataset = Leaf::open(&container, path)?;
    dataset.fill = None;
    let mut labels = dataset.read_stored(&(0..dataset.extent()).into(), &ChunkCache::default())?;
    if labels.data_type() == &DataType::LargeUtf8 {
        labels = arrow::compute::cast(&labels, &DataType::Utf8)?;
    }
    let ordered = container.attribute(path, names::ORDERED)?.and_then(|flag| flag.as_bool());
    leaf.categories = Some(Categories { labels, ordered });
    Ok(())
}

/// Widens dictionary key types that later batches have outgrown.
fn widen_dictionary_keys(field: Field, nodes: &[Node]) -> Field {
    let labels = nodes.iter().filter_map(|node| match node {
        Node::Leaf(leaf) => Some(leaf.categories.as_ref()?.labels.len()),
        _ => None,
    });
    match labels.max() {
        Some(count) if count > i8::MAX as usize => schema::widen_keys(&field, count),
        _ => field,
    }
}

/// The field of a column that only H5Col describes, with its attributes as metadata.
fn read_declared_field(container: &dyn Container, name: &str, node: &Node) -> Result<Field> {
    let path = node.path();
    let ordered = if let Node::Leaf(leaf) = node {
        leaf.categories.as_ref().and_then(|categories| categories.ordered)
    } else {
        None
    };
    let data_type = node.data_type().map_err(|error| error.in_object(path))?;
    let mut metadata = HashMap::new();
    let mut insert_metadata =
        |key: &str, text| metadata.insert(format!("{}{key}", names::METADATA_PREFIX), text);
    let mirrored_attributes = [
        names::UNITS,
        names::UNITS_VOCABULARY,
        names::DESCRIPTION,
        names::VALID_MIN,
        names::VALID_MAX,
    ];
    for key in container
        .attribute_names(path)?
        .iter()
        .filter(|key| mirrored_attributes.contains(&key.as_str()))
    {
        if let Some(attribute) = container.attribute(path, key)?
            && let Ok(value) = decode_values(&attribute.datatype, &attribute.values, None)
            && value.len() == 1
        {
            insert_metadata(key, array_value_to_string(&value, 0)?);
        }
    }
    if let Some(ordered) = ordered {
        insert_metadata(names::ORDERED, ordered.to_string());
    }
    Ok(Field::new(name, data_type, true)
        .with_dict_is_ordered(ordered == Some(true))
        .with_metadata(metadata))
}
