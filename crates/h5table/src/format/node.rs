//! The tree of datasets that stores one H5Col column, and its row reader.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, LargeListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, UInt64Type};
use h5table_store::{Container, ObjectKind, join};

use super::cache::ChunkCache;
use super::decode::validate_utf8;
use super::leaf::Leaf;
use super::names;
use super::rows::RowSet;
use super::storage::Storage;
use crate::schema::MAX_DEPTH;
use crate::{Result, bail, error};

/// An open column, or the elements of a list.
#[derive(Clone)]
pub(crate) enum Node {
    Leaf(Leaf),
    List(Box<ListLevel>, Box<Node>),
    /// Strings, with their characters.
    Strings(Box<ListLevel>, Leaf),
}

/// One level of a list: where each entry starts, and which entries are present.
#[derive(Clone)]
pub(crate) struct ListLevel {
    pub path: String,
    pub offsets: Leaf,
    pub mask: Option<Leaf>,
}

/// The text of an attribute that contains one of H5Col's tokens.
pub(crate) fn read_text_attribute(
    container: &dyn Container,
    path: &str,
    name: &str,
) -> Result<Option<String>> {
    Ok(container.attribute(path, name)?.and_then(|attribute| attribute.as_text()))
}

impl Node {
    /// Opens the dataset or list group at `path`.
    pub fn open(container: &Arc<dyn Container>, path: &str) -> Result<Self> {
        Self::open_nested(container, path, 0).map_err(|error| error.in_object(path))
    }

    fn open_nested(container: &Arc<dyn Container>, path: &str, depth: usize) -> Result<Self> {
        match container.kind(path)? {
            Some(ObjectKind::Dataset) => return Ok(Self::Leaf(Leaf::open(container, path)?)),
            Some(ObjectKind::Group) if depth <= MAX_DEPTH + 1 => {}
            Some(ObjectKind::Group) => {
                bail!(Unsupported, "lists nest deeper than {MAX_DEPTH} levels")
            }
            _ => bail!(Conformance, "{path} is missing"),
        }
        match read_text_attribute(container.as_ref(), path, names::CLASS)?.as_deref() {
            Some(names::LIST_COLUMN) => {
                let kind = read_text_attribute(container.as_ref(), path, names::KIND)?;
                if kind.as_deref() != Some(names::OFFSETS) {
                    bail!(
                        Conformance,
                        "lists of kind {:?} cannot be decoded",
                        kind.unwrap_or_default()
                    );
                }
                let values = Self::open_nested(container, &join(path, names::VALUES), depth + 1)?;
                Ok(Self::List(ListLevel::open(container, path)?, Box::new(values)))
            }
            Some(names::STRING_VALUES) => {
                let chars = open_list_member(container, path, names::CHARS, DataType::UInt8)?;
                Ok(Self::Strings(ListLevel::open(container, path)?, chars))
            }
            _ => bail!(Conformance, "the group {path} is not a list"),
        }
    }

    pub fn path(&self) -> &str {
        match self {
            Self::Leaf(leaf) => leaf.path(),
            Self::List(level, _) | Self::Strings(level, _) => &level.path,
        }
    }

    /// The allocated number of entries.
    pub fn extent(&self) -> u64 {
        match self {
            Self::Leaf(leaf) => leaf.extent(),
            Self::List(level, _) | Self::Strings(level, _) => {
                let mask_extent = level.mask.as_ref().map_or(u64::MAX, Leaf::extent);
                level.offsets.extent().saturating_sub(1).min(mask_extent)
            }
        }
    }

    /// The datasets, outermost first.
    pub fn leaves(&self) -> Vec<&Leaf> {
        let (level, inner) = match self {
            Self::Leaf(leaf) => return vec![leaf],
            Self::List(level, values) => (level, values.leaves()),
            Self::Strings(level, chars) => (level, vec![chars]),
        };
        [&level.offsets].into_iter().chain(&level.mask).chain(inner).collect()
    }

    /// The type that [`Node::read`] returns.
    pub fn data_type(&self) -> Result<DataType> {
        match self {
            Self::Leaf(leaf) => leaf.data_type(),
            Self::List(_, values) => Ok(DataType::new_large_list(values.data_type()?, true)),
            Self::Strings(..) => Ok(DataType::LargeUtf8),
        }
    }

    /// Describes the storage, without attributes.
    pub fn describe_storage(&self) -> Storage {
        match self {
            Self::Leaf(leaf) => Storage::Elements(leaf.describe_storage()),
            Self::List(level, values) => Storage::List {
                nullable: level.mask.is_some(),
                chunking: level.offsets.chunking(),
                values: Box::new(values.describe_storage()),
            },
            Self::Strings(level, chars) => {
                Storage::Strings { nullable: level.mask.is_some(), chunking: chars.chunking() }
            }
        }
    }

    /// Reads `rows`, which must lie within the extent.
    pub fn read(&self, rows: &RowSet, cache: &ChunkCache) -> Result<ArrayRef> {
        match self {
            Self::Leaf(leaf) => leaf.read(rows, cache),
            Self::List(level, values) => {
                let (offsets, nulls, elements) = level.read(rows, values.extent(), cache)?;
                let values = values.read(&elements, cache)?;
                let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
                Ok(Arc::new(LargeListArray::try_new(item, offsets, values, nulls)?))
            }
            Self::Strings(level, chars) => {
                let (offsets, nulls, bytes) = level.read(rows, chars.extent(), cache)?;
                let bytes =
                    LargeBinaryArray::try_new(offsets, chars.read_elements(&bytes, cache)?, nulls)?;
                validate_utf8(bytes).map_err(|error| error.in_object(&level.path))
            }
        }
    }
}

/// Opens a list member whose type H5Col prescribes. Its fill value is ignored.
fn open_list_member(
    container: &Arc<dyn Container>,
    group: &str,
    name: &str,
    expected: DataType,
) -> Result<Leaf> {
    let path = join(group, name);
    if container.kind(&path)? != Some(ObjectKind::Dataset) {
        bail!(Conformance, "{path} is missing");
    }
    let mut leaf = Leaf::open(container, &path)?;
    leaf.fill = None;
    if leaf.data_type()? != expected {
        bail!(Conformance, "{path} has datatype {}, expected {expected}", leaf.datatype);
    }
    Ok(leaf)
}

impl ListLevel {
    fn open(container: &Arc<dyn Container>, path: &str) -> Result<Box<Self>> {
        let has_mask = container.kind(&join(path, names::MASK))?.is_some();
        Ok(Box::new(Self {
            path: path.to_owned(),
            offsets: open_list_member(container, path, names::OFFSETS, DataType::UInt64)?,
            mask: has_mask
                .then(|| open_list_member(container, path, names::MASK, DataType::Boolean))
                .transpose()?,
        }))
    }

    /// The offset of the first element of `entry`.
    pub(crate) fn read_offset(&self, entry: u64) -> Result<u64> {
        let offsets =
            self.offsets.read_stored(&(entry..entry + 1).into(), &ChunkCache::default())?;
        Ok(offsets.as_primitive::<UInt64Type>().value(0))
    }

    /// Reads the offsets and nulls of the selected entries, and returns the selection of their
    /// elements.
    fn read(
        &self,
        rows: &RowSet,
        elements: u64,
        cache: &ChunkCache,
    ) -> Result<(OffsetBuffer<i64>, Option<NullBuffer>, RowSet)> {
        let runs: Vec<_> = rows.ranges().collect();
        let boundaries = RowSet::from_ranges(runs.iter().map(|run| run.start..run.end + 1));
        let stored = self.offsets.read_stored(&boundaries, cache)?;
        let mut stored: &[u64] = stored.as_primitive::<UInt64Type>().values();
        if !stored.is_sorted()
            || stored.last().is_some_and(|&end| end > elements.min(i64::MAX as u64))
        {
            let cause =
                error!(Conformance, "offsets decrease, or exceed the {elements} stored elements");
            return Err(cause.in_object(self.offsets.path()));
        }
        if runs.first().is_some_and(|run| run.start == 0) && stored[0] != 0 {
            return Err(
                error!(Conformance, "offsets do not start with 0").in_object(self.offsets.path())
            );
        }
        let mut offsets = Vec::with_capacity(stored.len() + 1);
        offsets.push(0);
        let mut spans = Vec::with_capacity(runs.len());
        for run in runs {
            let (boundaries, rest) = stored.split_at((run.end - run.start) as usize + 1);
            let shift = offsets[offsets.len() - 1] - boundaries[0] as i64;
            offsets.extend(boundaries[1..].iter().map(|&boundary| boundary as i64 + shift));
            spans.push(boundaries[0]..boundaries[boundaries.len() - 1]);
            stored = rest;
        }
        let mask = self.mask.as_ref().map(|mask| mask.read_stored(rows, cache)).transpose()?;
        let nulls = mask.map(|mask| NullBuffer::new(mask.as_boolean().values().clone()));
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        Ok((OffsetBuffer::new(offsets.into()), nulls, RowSet::from_ranges(spans)))
    }
}
