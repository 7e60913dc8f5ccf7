//! Creates the empty datasets and groups of a column.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use h5table_codec::{Filter, Preset};
use h5table_store::{Attribute, Datatype, join};

use super::editor::TableEditor;
use super::labels::LabelEncoder;
use super::storage_inference::{
    infer_chunking, infer_offset_chunking, make_text_type, to_numeric_type,
};
use crate::format::element_writer::{ElementWriter, create_extendible_dataset};
use crate::format::encode::{FillPolicy, encode_elements};
use crate::format::key::ElementKey;
use crate::format::{Categories, Chunking, ElementStorage, Leaf, Node, Storage, names};
use crate::schema::MAX_DEPTH;
use crate::{Result, bail, error};

/// The chunk size of declared datasets that specify neither a length nor a size.
pub(crate) const DEFAULT_CHUNK_BYTES: usize = 256 << 10;

/// The source of the settings that a [`Storage`] leaves unspecified.
#[derive(Clone, Copy)]
pub(super) enum StorageOrigin {
    /// Declared by the user. Chunks default to this many bytes, and a dataset without filters gets
    /// a checksum.
    Declared(usize),
    /// Inferred from the values, with filters from this preset.
    Inferred(Preset),
}

/// The minimum number of labels per chunk, so that more can be appended.
const MIN_LABELS_PER_CHUNK: u64 = 64;
/// Labels that need more chunks than this are rewritten as a new dataset.
const MAX_LABEL_CHUNKS: u64 = 16;

impl TableEditor {
    /// Creates an empty column at `path` with the types, chunks and filters of `template`.
    pub(super) fn create_node_like(&self, path: &str, template: &Node) -> Result<()> {
        let create_leaf = |path: &str, leaf: &Leaf| {
            let mut chunking = leaf.chunking();
            chunking
                .rows
                .get_or_insert((DEFAULT_CHUNK_BYTES / leaf.datatype.size().max(1)).max(1) as u64);
            let fill = leaf.dataset.info().fill.as_deref();
            create_extendible_dataset(
                self.container().as_ref(),
                path,
                &leaf.datatype,
                fill,
                &chunking,
            )
        };
        let (level, class) = match template {
            Node::Leaf(leaf) => return create_leaf(path, leaf),
            Node::List(level, _) => (level, names::LIST_COLUMN),
            Node::Strings(level, _) => (level, names::STRING_VALUES),
        };
        self.create_level(path, class, |path| create_leaf(path, &level.offsets))?;
        level.mask.iter().try_for_each(|mask| create_leaf(&join(path, names::MASK), mask))?;
        match template {
            Node::List(_, values) => self.create_node_like(&join(path, names::VALUES), values),
            Node::Strings(_, chars) => create_leaf(&join(path, names::CHARS), chars),
            Node::Leaf(_) => Ok(()),
        }
    }

    /// Creates the group of a list or of strings, with its first offset.
    fn create_level(
        &self,
        path: &str,
        class: &str,
        create_offsets: impl FnOnce(&str) -> Result<()>,
    ) -> Result<()> {
        let (container, offsets) = (self.container(), join(path, names::OFFSETS));
        container.create_group(path)?;
        container.set_attribute(path, names::CLASS, &Attribute::token(class))?;
        if class == names::LIST_COLUMN {
            container.set_attribute(path, names::KIND, &Attribute::token(names::OFFSETS))?;
        }
        create_offsets(&offsets)?;
        let mut writer = ElementWriter::open(container, &offsets, 0)?;
        writer.push(vec![0u64].into());
        writer.flush(true)
    }

    /// Creates `storage` at `path`, with no rows.
    pub(super) fn create_node(
        &self,
        path: &str,
        storage: &Storage,
        origin: StorageOrigin,
        depth: usize,
    ) -> Result<()> {
        let (class, nullable, offsets) = match (storage, origin) {
            (Storage::Elements(storage), _) => {
                return self.create_element_dataset(path, storage, origin, depth);
            }
            _ if depth > MAX_DEPTH + 1 => {
                bail!(Unsupported, "lists nest deeper than {MAX_DEPTH} levels")
            }
            (Storage::Strings { .. }, _) if depth == 0 => {
                bail!(Schema, "variable-length strings must be inside a list")
            }
            (Storage::List { nullable, chunking, .. }, _) => {
                (names::LIST_COLUMN, nullable, chunking.clone())
            }
            (Storage::Strings { nullable, .. }, StorageOrigin::Inferred(preset)) => {
                (names::STRING_VALUES, nullable, infer_offset_chunking(preset))
            }
            (Storage::Strings { nullable, .. }, StorageOrigin::Declared(_)) => {
                (names::STRING_VALUES, nullable, Chunking::default())
            }
        };
        let create_member = |name, datatype, chunking| {
            self.create_element_dataset(
                &join(path, name),
                &ElementStorage::new(datatype, None, chunking),
                origin,
                depth,
            )
        };
        self.create_level(path, class, |_| {
            create_member(names::OFFSETS, Datatype::int(8, false), offsets)
        })?;
        if *nullable {
            let mask = match origin {
                StorageOrigin::Inferred(preset) => {
                    infer_chunking(preset, &Datatype::boolean(), None, &[])
                }
                StorageOrigin::Declared(_) => Chunking::default(),
            };
            create_member(names::MASK, Datatype::boolean(), mask)?;
        }
        match storage {
            Storage::List { values, .. } => {
                self.create_node(&join(path, names::VALUES), values, origin, depth + 1)
            }
            Storage::Strings { chunking, .. } => {
                create_member(names::CHARS, Datatype::int(1, false), chunking.clone())
            }
            Storage::Elements(_) => Ok(()),
        }
    }

    fn create_element_dataset(
        &self,
        path: &str,
        storage: &ElementStorage,
        origin: StorageOrigin,
        depth: usize,
    ) -> Result<()> {
        let ElementStorage { datatype, fill, .. } = storage;
        if depth > 0 && (datatype.is_variable() || storage.categories.is_some()) {
            bail!(Schema, "the values of a list cannot be categories, nor of variable length");
        }
        let bytes =
            if let StorageOrigin::Declared(bytes) = origin { bytes } else { DEFAULT_CHUNK_BYTES };
        let rows = storage.chunking.rows.unwrap_or((bytes / datatype.size().max(1)).max(1) as u64);
        if rows == 0 {
            bail!(Schema, "a chunk must contain at least one row");
        }
        let mut chunking = Chunking { rows: Some(rows), ..storage.chunking.clone() };
        // In shared memory, declared chunks stay raw, so that other processes can edit them in place.
        let is_mappable = storage.chunking.rows.is_some() && self.container().is_in_shared_memory();
        // HDF5 has no filters for variable-length data.
        if chunking.filters.is_empty() && !datatype.is_variable() && !is_mappable {
            chunking.filters.push(Filter::fletcher32());
        }
        create_extendible_dataset(
            self.container().as_ref(),
            path,
            datatype,
            fill.as_deref(),
            &chunking,
        )?;
        self.set_attributes(path, &storage.attributes)?;
        let Some(categories) = &storage.categories else { return Ok(()) };
        if LabelEncoder::new(&categories.labels, false)?.has_duplicates() {
            bail!(Schema, "the categories must be distinct, and not null");
        }
        let category_count = categories.labels.len() as i128;
        match (datatype, fill.as_deref().map(|fill| ElementKey::from_element(datatype, fill))) {
            (Datatype::Int { .. }, Some(ElementKey::Int(fill)))
                if (0..category_count).contains(&fill) =>
            {
                bail!(Schema, "the fill value {fill} is the code of a category")
            }
            (&Datatype::Int { bytes: bytes @ ..=8, signed, .. }, _)
                if category_count <= 1 << (8 * bytes - usize::from(signed)) =>
            {
                self.create_categories(path, categories).map(drop)
            }
            _ => bail!(
                Schema,
                "{datatype} cannot represent the codes of {category_count} categories"
            ),
        }
    }

    /// Stores `categories`, which must start with the existing labels of the column at `column`.
    pub(super) fn extend_categories(&self, column: &str, categories: &Categories) -> Result<()> {
        let Some(path) = self.table.find_categories_path(column)? else {
            return self.create_categories(column, categories).map(drop);
        };
        let (stored, labels) = (Leaf::open(self.container(), &path)?, &categories.labels);
        let added = labels.slice(stored.extent() as usize, labels.len() - stored.extent() as usize);
        if stored.dataset.info().max_shape == [None]
            && labels.len() as u64 <= MAX_LABEL_CHUNKS * stored.chunk_len()
            && let Ok(added) = encode_elements(&added, &stored.datatype, FillPolicy::default())
        {
            let mut writer = ElementWriter::open(self.container(), &path, stored.extent())?;
            writer.push(added);
            return writer.flush(true);
        }
        self.replace_categories(column, &path, &self.create_categories(column, categories)?)
    }

    /// Stores the labels of the column at `column`, makes it refer to them, and returns their path.
    fn create_categories(&self, column: &str, categories: &Categories) -> Result<String> {
        let container = self.container();
        let group = self.table.build_child_path(names::CATEGORIES);
        self.ensure_group(&group)?;
        let path =
            self.find_unused_path(&group, &names::build_auxiliary_name(column, names::CATEGORIES))?;
        let labels = LabelEncoder::new(&categories.labels, false)?.to_array()?;
        let datatype = infer_label_type(&labels)?;
        let rows = (labels.len() as u64)
            .max(MIN_LABELS_PER_CHUNK)
            .min(((256 << 10) / datatype.size() as u64).max(1));
        create_extendible_dataset(
            container.as_ref(),
            &path,
            &datatype,
            None,
            &Chunking { rows: Some(rows), filters: vec![Filter::deflate(1)] },
        )?;
        let mut writer = ElementWriter::open(container, &path, 0)?;
        writer.push(encode_elements(&labels, &datatype, FillPolicy::default())?);
        writer.flush(true)?;
        if let Some(ordered) = categories.ordered {
            container.set_attribute(&path, names::ORDERED, &Attribute::bool(ordered))?;
        }
        self.set_references(column, names::CATEGORIES, std::slice::from_ref(&path), true)?;
        Ok(path)
    }
}

fn infer_label_type(labels: &ArrayRef) -> Result<Datatype> {
    match labels.data_type() {
        DataType::LargeUtf8 => {
            Ok(make_text_type(labels.as_string::<i64>().offsets().lengths().max().unwrap_or(1)))
        }
        &DataType::FixedSizeBinary(bytes @ 1..) => {
            Ok(Datatype::Opaque { bytes: bytes as usize, tag: String::new() })
        }
        other => to_numeric_type(other)
            .ok_or_else(|| error!(Schema, "values of type {other} cannot be categories")),
    }
}
