//! Appends arrays to the datasets of one H5Col column.
//!
//! Staging only encodes, and fails if a value does not fit. Flushing only writes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Int64Type};
use h5table_store::Datatype;

use super::labels::LabelEncoder;
use super::storage_inference::can_be_labels;
use crate::compute::cast_exact;
use crate::format::decode::swap_byte_order;
use crate::format::element_writer::ElementWriter;
use crate::format::encode::{FillPolicy, encode_elements};
use crate::format::node::ListLevel;
use crate::format::valid_range::ValidRange;
use crate::format::{Categories, Leaf, Node};
use crate::{Result, bail, schema};

/// How to handle a value that the storage cannot represent.
#[derive(Clone, Copy)]
pub(super) struct WritePolicy {
    pub reject_fill: bool,
    pub add_labels: bool,
}

pub(super) enum NodeWriter {
    Leaf(Box<LeafWriter>),
    List(Box<LevelWriter>, Box<NodeWriter>),
    Strings(Box<LevelWriter>, Box<ElementWriter>),
}

pub(super) struct LeafWriter {
    pub leaf: Leaf,
    pub element_writer: ElementWriter,
    labels: Option<LabelEncoder>,
    reject_fill: bool,
    range: Option<ValidRange>,
    strings: Vec<Vec<u8>>,
}

pub(super) struct LevelWriter {
    offsets: ElementWriter,
    mask: Option<ElementWriter>,
    /// The number of elements in all entries so far.
    end: u64,
}

fn open_element_writer(leaf: &Leaf, len: u64) -> Result<ElementWriter> {
    if leaf.extent() < len {
        bail!(
            Conformance,
            "{} has {} elements, expected at least {len}",
            leaf.path(),
            leaf.extent()
        );
    }
    ElementWriter::open(leaf.dataset.container(), leaf.path(), len)
}

impl NodeWriter {
    /// Prepares to write after the first `len` entries.
    pub fn open(node: &Node, len: u64, policy: WritePolicy) -> Result<Self> {
        Ok(match node {
            Node::Leaf(leaf) => Self::Leaf(Box::new(LeafWriter {
                element_writer: open_element_writer(leaf, len)?,
                labels: leaf
                    .categories
                    .as_ref()
                    .map(|categories| LabelEncoder::new(&categories.labels, policy.add_labels))
                    .transpose()?,
                reject_fill: policy.reject_fill,
                // The valid range of inferred storage excludes only the fill value.
                range: if policy.add_labels { None } else { ValidRange::read(leaf)? },
                strings: Vec::new(),
                leaf: leaf.clone(),
            })),
            Node::List(level, values) => {
                let level = LevelWriter::open(level, len)?;
                let values = Self::open(values, level.end, policy)?;
                Self::List(level, Box::new(values))
            }
            Node::Strings(level, chars) => {
                let level = LevelWriter::open(level, len)?;
                let chars = open_element_writer(chars, level.end)?;
                Self::Strings(level, Box::new(chars))
            }
        })
    }

    pub fn stage(&mut self, array: &ArrayRef) -> Result<()> {
        match self {
            Self::Leaf(writer) => writer.stage(array),
            Self::List(level, values) => {
                let lists = convert_to_lists(array)?;
                let (offsets, items) = schema::flatten_lists(lists.as_list())?;
                level.stage(&offsets, lists.nulls())?;
                values.stage(&items)
            }
            Self::Strings(level, chars) => {
                let lists = schema::to_byte_lists(array)?;
                let (offsets, bytes) = schema::flatten_lists(lists.as_list())?;
                level.stage(&offsets, lists.nulls())?;
                chars.push(encode_elements(
                    &bytes,
                    &Datatype::int(1, false),
                    FillPolicy::default(),
                )?);
                Ok(())
            }
        }
    }

    /// Writes the staged data, innermost dataset first as H5Col requires. Partial chunks are
    /// written only if `is_final`.
    pub fn flush(&mut self, is_final: bool) -> Result<()> {
        let level = match self {
            Self::Leaf(writer) if writer.strings.is_empty() => {
                return writer.element_writer.flush(is_final);
            }
            Self::Leaf(writer) => {
                return writer.element_writer.write_variable(std::mem::take(&mut writer.strings));
            }
            Self::List(level, values) => values.flush(is_final).map(|()| level),
            Self::Strings(level, chars) => chars.flush(is_final).map(|()| level),
        }?;
        level
            .mask
            .iter_mut()
            .chain([&mut level.offsets])
            .try_for_each(|writer| writer.flush(is_final))
    }
}

/// Converts text to lists of one string, and binary to lists of bytes. Lists are unchanged.
fn convert_to_lists(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::LargeList(_) => Ok(array.clone()),
        DataType::FixedSizeBinary(_) => schema::to_byte_lists(array),
        _ => {
            let text = schema::cast(array, &DataType::LargeUtf8)?;
            let offsets = OffsetBuffer::from_repeated_length(1, text.len());
            schema::build_list_array(offsets, text.clone(), text.nulls().cloned(), true)
        }
    }
}

impl LeafWriter {
    fn stage(&mut self, array: &ArrayRef) -> Result<()> {
        match self.leaf.datatype {
            Datatype::VarText { .. } => self.stage_strings(array),
            _ => self.encode(array).map(|elements| self.element_writer.push(elements)),
        }
    }

    pub fn encode(&mut self, array: &ArrayRef) -> Result<Buffer> {
        let fill = FillPolicy {
            element: self.leaf.fill.as_deref(),
            rejects_collisions: self.reject_fill && self.labels.is_none(),
        };
        let Some(labels) = &mut self.labels else {
            let elements = encode_elements(array, &self.leaf.datatype, fill)?;
            return self.check_range(array, &elements).map(|()| elements);
        };
        let (previous_batch_count, previous_label_count) =
            (labels.added_labels().len(), labels.len());
        let codes = labels.encode(array)?;
        let is_ordered = self.leaf.categories.as_ref().is_some_and(|old| old.ordered == Some(true));
        // Inserting a label anywhere but at the end changes the codes of other labels.
        let is_in_order = match array
            .as_any_dictionary_opt()
            .filter(|_| is_ordered && labels.len() > previous_label_count)
        {
            Some(dictionary) => labels
                .look_up(dictionary.values())?
                .as_primitive::<Int64Type>()
                .iter()
                .flatten()
                .is_sorted(),
            None => true,
        };
        // Even labels that no row uses yet need a code.
        let codes_fit = labels.len() == previous_label_count
            || (labels.len() as u128) < 1 << (8 * self.leaf.datatype.size() - 1);
        if !codes_fit
            || !is_in_order
            || !labels.added_labels()[previous_batch_count..].iter().all(can_be_labels)
        {
            labels.truncate_added(previous_batch_count);
            bail!(Schema, "the new labels do not fit the column's categories");
        }
        encode_elements(&codes, &self.leaf.datatype, fill)
    }

    fn check_range(&self, array: &ArrayRef, elements: &[u8]) -> Result<()> {
        let Some(range) = &self.range else { return Ok(()) };
        let mut elements = elements.chunks_exact(self.leaf.datatype.size());
        match elements.position(|element| !range.allows(&self.leaf, element)) {
            Some(row) => {
                let value = arrow::util::display::array_value_to_string(array, row)?;
                bail!(Constraint, "row {row} contains {value}, which is outside the valid range")
            }
            None => Ok(()),
        }
    }

    fn stage_strings(&mut self, array: &ArrayRef) -> Result<()> {
        for (row, text) in
            cast_exact(array, &DataType::LargeUtf8)?.as_string::<i64>().iter().enumerate()
        {
            let fill = self.leaf.fill.as_deref();
            self.strings.push(match (text.map(str::as_bytes), fill) {
                (Some(text), _) if text.contains(&0) => {
                    bail!(Schema, "row {row} contains a NUL, at which HDF5 would truncate it")
                }
                (Some(text), _) if self.reject_fill && Some(text) == fill => {
                    bail!(FillValue, "row {row} equals the fill value")
                }
                (Some(text), _) | (None, Some(text)) => text.to_vec(),
                (None, None) => bail!(
                    Schema,
                    "row {row} is null, and the column has no fill value to store for it"
                ),
            });
        }
        Ok(())
    }

    /// All the labels, if some were added.
    pub fn build_extended_categories(&self) -> Result<Option<Categories>> {
        let Some(labels) = self.labels.as_ref().filter(|labels| !labels.added_labels().is_empty())
        else {
            return Ok(None);
        };
        let ordered = self.leaf.categories.as_ref().and_then(|old| old.ordered);
        Ok(Some(Categories { labels: labels.to_array()?, ordered }))
    }
}

impl LevelWriter {
    fn open(level: &ListLevel, len: u64) -> Result<Box<Self>> {
        Ok(Box::new(Self {
            offsets: open_element_writer(&level.offsets, len + 1)?,
            mask: level.mask.as_ref().map(|mask| open_element_writer(mask, len)).transpose()?,
            end: level.read_offset(len)?,
        }))
    }

    fn stage(&mut self, offsets: &OffsetBuffer<i64>, nulls: Option<&NullBuffer>) -> Result<()> {
        let entry_count = offsets.len() - 1;
        if let Some(mask) = &mut self.mask {
            let validity =
                nulls.cloned().unwrap_or_else(|| NullBuffer::new_valid(entry_count)).into_inner();
            let validity: ArrayRef = Arc::new(BooleanArray::new(validity, None));
            mask.push(encode_elements(&validity, &Datatype::boolean(), FillPolicy::default())?);
        } else if let Some(row) = nulls.and_then(|nulls| nulls.iter().position(|valid| !valid)) {
            bail!(Schema, "entry {row} is null, and the list is not nullable");
        }
        let shifted: Vec<u64> =
            offsets[1..].iter().map(|&offset| self.end + offset as u64).collect();
        self.end += offsets[entry_count] as u64;
        self.offsets.push(swap_byte_order(&self.offsets.dataset().info().datatype, shifted.into()));
        Ok(())
    }
}
