//! A foreign column under construction: stored elements, and the conversions to apply to them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::compute::{TakeOptions, nullif, take};
use arrow::datatypes::{DataType, Field};
use h5table_store::Datatype;

use crate::format::column::AssembleFn;
use crate::format::{Categories, ChunkCache, Column, Leaf, Node, RowSet};
use crate::{Result, bail, schema};

/// The values of one column, without a name.
#[derive(Clone)]
pub(super) struct Series {
    data_type: DataType,
    len: u64,
    nodes: Vec<Node>,
    /// If `None`, there is exactly one leaf, and the scan's fast paths apply.
    assemble: Option<AssembleFn>,
}

impl Series {
    /// Wraps `leaf` without conversion, except that text becomes `Utf8`.
    pub fn from_leaf(leaf: Leaf) -> Result<Self> {
        let data_type = match leaf.data_type()? {
            DataType::LargeUtf8 => DataType::Utf8,
            other => other,
        };
        let is_nested_value = data_type.is_nested() && leaf.categories.is_none();
        let assemble =
            is_nested_value.then(|| -> AssembleFn { Arc::new(|mut parts, _| Ok(parts.remove(0))) });
        Ok(Self { data_type, len: leaf.extent(), nodes: vec![Node::Leaf(leaf)], assemble })
    }

    /// A series whose values the callback `read` supplies.
    pub fn from_reader(
        data_type: DataType,
        len: u64,
        read: impl Fn(&RowSet) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self {
            data_type,
            len,
            nodes: Vec::new(),
            assemble: Some(Arc::new(move |_, rows| read(rows))),
        }
    }

    /// A series that is fully loaded in memory.
    pub fn from_array(values: ArrayRef) -> Self {
        Self::from_reader(values.data_type().clone(), values.len() as u64, move |rows| {
            take_checked(&values, &UInt64Array::from(rows.positions()))
        })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    fn as_leaf_mut(&mut self) -> Option<&mut Leaf> {
        match self.nodes.as_mut_slice() {
            [Node::Leaf(leaf)] if self.assemble.is_none() => Some(leaf),
            _ => None,
        }
    }

    fn get_assembler(&self) -> AssembleFn {
        let field = Arc::new(Field::new("", self.data_type.clone(), true));
        self.assemble
            .clone()
            .unwrap_or_else(|| Arc::new(move |parts, _| schema::assemble_array(&field, parts)))
    }

    /// Applies `transform` to the values after each read.
    pub fn map(
        self,
        data_type: DataType,
        transform: impl Fn(ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let assemble_input = self.get_assembler();
        Self {
            data_type,
            assemble: Some(Arc::new(move |parts, rows| transform(assemble_input(parts, rows)?))),
            ..self
        }
    }

    /// Makes the values null where `mask` is true.
    pub fn with_null_mask(mut self, mask: Self) -> Result<Self> {
        if mask.data_type != DataType::Boolean || mask.len != self.len {
            bail!(Conformance, "the mask must have one boolean for each value");
        }
        let (values, missing, value_node_count) =
            (self.get_assembler(), mask.get_assembler(), self.nodes.len());
        self.nodes.extend(mask.nodes);
        self.assemble = Some(Arc::new(move |mut parts, rows| {
            let missing = missing(parts.split_off(value_node_count), rows)?;
            Ok(nullif(&values(parts, rows)?, missing.as_boolean())?)
        }));
        Ok(self)
    }

    /// Reads NaN as null, as pandas does.
    pub fn with_nan_as_null(mut self) -> Self {
        if let Some(leaf) = self.as_leaf_mut()
            && let Datatype::Float { bytes, .. } = leaf.datatype
        {
            leaf.fill = Some(vec![0xFF; bytes]);
        }
        self
    }

    /// Reads the string `missing` as null.
    pub fn with_null_string(mut self, missing: &str) -> Self {
        if let Some(leaf) = self.as_leaf_mut()
            && let Datatype::Text { bytes, .. } = leaf.datatype
            && missing.len() <= bytes
        {
            leaf.fill = Some(missing.bytes().chain(std::iter::repeat(0)).take(bytes).collect());
        }
        self
    }

    /// Reads 64-bit integers as NumPy time values, where `i64::MIN` (NaT) is null.
    pub fn into_temporal(mut self, data_type: DataType) -> Result<Self> {
        match self.as_leaf_mut() {
            Some(Leaf {
                datatype: Datatype::Int { bytes: 8, signed: true, big_endian },
                fill,
                ..
            }) => {
                *fill = Some(
                    if *big_endian { i64::MIN.to_be_bytes() } else { i64::MIN.to_le_bytes() }
                        .into(),
                );
            }
            _ => bail!(Unsupported, "times that are stored as {} cannot be read", self.data_type),
        }
        Ok(Self { data_type, ..self })
    }

    /// Reads signed integers as codes for `labels`, with -1 for a missing value.
    pub fn into_categorical(mut self, labels: ArrayRef, ordered: bool) -> Result<Self> {
        let is_signed = self.data_type.is_signed_integer();
        let Some(leaf) = self.as_leaf_mut().filter(|_| is_signed) else {
            bail!(Conformance, "the category codes are not signed integers");
        };
        leaf.fill = Some(vec![0xFF; leaf.datatype.size()]);
        leaf.categories = Some(Categories { labels, ordered: Some(ordered) });
        Self::from_leaf(leaf.clone())
    }

    /// Reads all values, as for labels.
    pub fn load(&self) -> Result<ArrayRef> {
        self.clone().into_column("").read(&(0..self.len).into(), &ChunkCache::default())
    }

    pub fn into_column(mut self, name: &str) -> Column {
        let ordered = self.as_leaf_mut().and_then(|leaf| leaf.categories.as_ref()?.ordered);
        let field =
            Field::new(name, self.data_type, true).with_dict_is_ordered(ordered == Some(true));
        Column { field: field.into(), nodes: self.nodes, assemble: self.assemble }
    }
}

/// Takes the values at `indices`, which come from the file and may be out of range.
pub(super) fn take_checked(values: &dyn Array, indices: &dyn Array) -> Result<ArrayRef> {
    Ok(take(values, indices, Some(TakeOptions { check_bounds: true }))?)
}
