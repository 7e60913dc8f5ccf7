//! The description of an array: its name, axes, labels and metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
    UInt64Array,
};
use arrow::datatypes::{Field, Schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{AxisSelection, Subscript, grid};
use crate::{Result, error};

/// Key-value pairs that describe an array. They are copied to its Arrow schema.
pub type Metadata = BTreeMap<String, String>;

/// The keys of [`Metadata`] that every view sets or understands.
pub mod keys {
    /// The file's path or URL.
    pub const SOURCE: &str = "source";
    /// The file's size, modification time and identity when it was read.
    pub const FINGERPRINT: &str = "source_fingerprint";
    /// The dataset's path.
    pub const DATASET: &str = "dataset";
    /// The unit of the values.
    pub const UNITS: &str = "units";
    /// How the values were produced, such as `reduction`.
    pub const KIND: &str = "kind";
    /// The statistics of a reduction.
    pub const REDUCTION: &str = "reduction";
}

/// A label for every index of an axis in the source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Labels {
    /// Milliseconds since 1970, without a zone.
    Times(Vec<i64>),
    /// One string per index.
    Texts(Vec<String>),
    /// Booleans that are true at and above this index.
    From(u64),
}

impl Labels {
    fn take(&self, selection: &AxisSelection) -> ArrayRef {
        match self {
            Self::Times(times) => {
                let times = selection.iter().map(|index| times.get(index as usize).copied());
                Arc::new(TimestampMillisecondArray::from_iter(times))
            }
            Self::Texts(texts) => Arc::new(StringArray::from_iter(
                selection.iter().map(|index| texts.get(index as usize)),
            )),
            Self::From(first) => Arc::new(BooleanArray::from_iter(
                selection.iter().map(|index| Some(index >= *first)),
            )),
        }
    }
}

type NamedLabels = Arc<Vec<(String, Labels)>>;

/// One dimension of an array.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Axis {
    name: String,
    /// The exclusive upper bound of the selectable indexes.
    extent: u64,
    #[serde(rename = "picks")]
    pub(super) selection: AxisSelection,
    #[serde(serialize_with = "serialize_labels", deserialize_with = "deserialize_labels")]
    labels: NamedLabels,
}

fn serialize_labels<S: Serializer>(labels: &NamedLabels, serializer: S) -> Result<S::Ok, S::Error> {
    labels.as_slice().serialize(serializer)
}

fn deserialize_labels<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NamedLabels, D::Error> {
    Vec::deserialize(deserializer).map(Arc::new)
}

impl Axis {
    /// An axis of the indexes below `extent`, all selected.
    pub fn new(name: impl Into<String>, extent: u64) -> Self {
        Self { name: name.into(), extent, selection: (0..extent).into(), labels: Arc::default() }
    }

    /// Adds labels. If `name` is the axis name, they replace its indexes as coordinates.
    pub fn with_labels(mut self, name: impl Into<String>, labels: Labels) -> Self {
        Arc::make_mut(&mut self.labels).push((name.into(), labels));
        self
    }

    /// The name of the dimension.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The selected indexes of the source.
    pub fn selection(&self) -> &AxisSelection {
        &self.selection
    }

    /// The indexes and labels of the selection, by name. The first is named like the axis.
    pub fn coordinates(&self) -> Vec<(String, ArrayRef)> {
        let labels =
            self.labels.iter().map(|(name, labels)| (name.clone(), labels.take(&self.selection)));
        let (mut primary, secondary): (Vec<_>, Vec<_>) =
            labels.partition(|(name, _)| *name == self.name);
        if primary.is_empty() {
            let indexes =
                Int64Array::from_iter_values(self.selection.iter().map(|index| index as i64));
            primary.push((self.name.clone(), Arc::new(indexes)));
        }
        primary.into_iter().chain(secondary).collect()
    }

    pub(super) fn extent(&self) -> u64 {
        self.extent
    }

    pub(super) fn select(&mut self, subscript: &Subscript) -> Result<()> {
        self.selection = self.selection.select(subscript).map_err(|cause| {
            crate::Error::new(cause.kind().clone(), format!("{}: {}", self.name, cause.cause()))
        })?;
        Ok(())
    }
}

/// The name, axes and metadata of an array, without its values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    /// The name of the values.
    pub name: String,
    /// One axis per dimension, outermost first.
    pub axes: Vec<Axis>,
    /// The provenance and units of the values; see [`keys`].
    pub metadata: Metadata,
}

impl Frame {
    /// Axes `dim_0`, `dim_1` and so on, without labels.
    pub fn from_shape(name: impl Into<String>, shape: &[u64]) -> Self {
        let axes = shape.iter().enumerate().map(|(n, &len)| Axis::new(format!("dim_{n}"), len));
        Self { name: name.into(), axes: axes.collect(), metadata: Metadata::new() }
    }

    /// The selected length of each axis.
    pub fn shape(&self) -> Vec<u64> {
        self.axes.iter().map(|axis| axis.selection.len()).collect()
    }

    /// The index of `axis`, which is a name or an integer. A negative integer counts from the end.
    pub fn find_axis_index(&self, axis: &str) -> Result<usize> {
        let rank = self.axes.len() as i64;
        let index = axis.parse().ok().filter(|index| (-rank..rank).contains(index));
        let index_by_name = self.axes.iter().position(|other| other.name == axis);
        index_by_name.or(index.map(|index: i64| index.rem_euclid(rank) as usize)).ok_or_else(|| {
            let names: Vec<_> = self.axes.iter().map(Axis::name).collect();
            error!(OutOfRange, "there is no axis {axis}; the axes are {names:?}")
        })
    }

    /// One row for each element: its coordinates, then the `values`, which are in row-major order.
    pub(super) fn build_long_form(&self, values: Vec<(String, ArrayRef)>) -> Result<RecordBatch> {
        let shape = self.shape();
        let row_count: u64 = shape.iter().product();
        let mut columns = Vec::new();
        for (axis, repeats) in self.axes.iter().zip(grid::compute_strides(&shape)) {
            if row_count == 0 {
                columns.extend(Axis { selection: (0..0).into(), ..axis.clone() }.coordinates());
                continue;
            }
            let len = axis.selection.len();
            let mut positions = Vec::with_capacity(row_count as usize);
            for _ in 0..row_count / (len * repeats) {
                (0..len).for_each(|position| {
                    positions.extend(std::iter::repeat_n(position, repeats as usize))
                });
            }
            let positions = UInt64Array::from(positions);
            for (name, labels) in axis.coordinates() {
                columns.push((name, arrow::compute::take(&labels, &positions, None)?));
            }
        }
        for (mut name, array) in values {
            while columns.iter().any(|(existing, _)| *existing == name) {
                name.push_str("_value");
            }
            columns.push((name, array));
        }
        let make_field =
            |(name, array): &(String, ArrayRef)| Field::new(name, array.data_type().clone(), true);
        let fields: Vec<_> = columns.iter().map(make_field).collect();
        let schema = Schema::new_with_metadata(fields, self.metadata.clone());
        let arrays = columns.into_iter().map(|(_, array)| array).collect();
        Ok(RecordBatch::try_new(Arc::new(schema), arrays)?)
    }
}
