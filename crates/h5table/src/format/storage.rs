//! Storage descriptions of columns: declared by the user, inferred, or read from a file.

use arrow::array::ArrayRef;
use h5table_codec::Filter;
use h5table_store::{Attribute, Datatype};

/// The HDF5 objects that store a column, or the elements of a list.
#[derive(Debug, Clone)]
pub enum Storage {
    /// One dataset.
    Elements(ElementStorage),
    /// A list group.
    List {
        /// Whether the group has a `MASK` dataset.
        nullable: bool,
        /// The chunking of the `OFFSETS` dataset.
        chunking: Chunking,
        /// The storage of the list's elements.
        values: Box<Storage>,
    },
    /// A group of variable-length strings, inside a list.
    Strings {
        /// Whether the group has a `MASK` dataset.
        nullable: bool,
        /// The chunking of the `CHARS` dataset.
        chunking: Chunking,
    },
}

/// The chunk length and filters of a dataset.
#[derive(Debug, Clone, Default)]
pub struct Chunking {
    /// Elements per chunk. `None` selects the table's default, or describes a contiguous dataset.
    pub rows: Option<u64>,
    /// The filter pipeline, in encoding order.
    pub filters: Vec<Filter>,
}

/// A one-dimensional dataset of values or of category codes.
#[derive(Debug, Clone)]
pub struct ElementStorage {
    /// The HDF5 datatype of the elements.
    pub datatype: Datatype,
    /// The element that marks a missing value.
    pub fill: Option<Vec<u8>>,
    /// The chunk length and filters.
    pub chunking: Chunking,
    /// The labels, if the elements are category codes.
    pub categories: Option<Categories>,
    /// Attributes of the dataset, such as `valid_min` and `units`.
    pub attributes: Vec<(String, Attribute)>,
}

impl ElementStorage {
    /// Creates a description without categories or attributes.
    pub fn new(datatype: Datatype, fill: Option<Vec<u8>>, chunking: Chunking) -> Self {
        Self { datatype, fill, chunking, categories: None, attributes: Vec::new() }
    }
}

/// The labels of a categorical column.
#[derive(Debug, Clone)]
pub struct Categories {
    /// The label of each code, indexed by code.
    pub labels: ArrayRef,
    /// The `ordered` attribute: whether the order of the labels is meaningful.
    pub ordered: Option<bool>,
}

/// A column whose storage the user declares.
#[derive(Debug, Clone)]
pub struct ColumnSpec {
    /// The column name, which is also its link name.
    pub name: String,
    /// The datasets that store the column.
    pub storage: Storage,
    /// Attributes of the dataset or the list group.
    pub attributes: Vec<(String, Attribute)>,
    /// Whether to reject values that equal the fill value. Set if the user did not specify one.
    pub refuse_fill: bool,
}

/// An empty table whose storage the user declares.
#[derive(Debug, Clone, Default)]
pub struct TableSpec {
    /// The columns, in order.
    pub columns: Vec<ColumnSpec>,
    /// The columns that label the rows, outermost first.
    pub index_columns: Vec<String>,
    /// Attributes of the table's group, such as `TITLE`.
    pub attributes: Vec<(String, Attribute)>,
    /// The chunk size in bytes, for datasets that specify no chunk length.
    pub chunk_bytes: Option<usize>,
    /// Write `H5T_STD_REF`, which H5Col demands and h5py cannot read.
    pub standard_references: bool,
}
