//! Declared storage, as `h5table._storage` builds it from specs.

use arrow::datatypes::DataType;
use h5table::compute::cast_exact;
use h5table::format::{self, Categories, Chunking, ElementStorage, names};
use h5table_store::Attribute;
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::dtype;
use super::h5py::{FilterParts, build_filter};
use crate::convert;
use crate::error::OrRaise;

type ChunkingParts = (Option<u64>, Vec<FilterParts>);

fn build_chunking((rows, filters): ChunkingParts) -> Chunking {
    Chunking { rows, filters: filters.into_iter().map(build_filter).collect() }
}

/// HDF5 attributes from a dict.
pub fn extract_attributes(dict: &Bound<'_, PyDict>) -> PyResult<Vec<(String, Attribute)>> {
    dict.iter()
        .map(|(name, value)| Ok((name.extract()?, dtype::to_hdf5_attribute(&value)?)))
        .collect()
}

/// Fails unless `name` can be the link name of a column.
#[pyfunction]
pub fn check_name(name: &str) -> PyResult<()> {
    names::validate_link_name(name).or_raise()
}

/// How a column, or a level of a list, is stored.
#[pyclass(frozen, module = "h5table._core")]
pub struct Storage(format::Storage);

#[pymethods]
impl Storage {
    #[staticmethod]
    fn cells(
        dtype: &Bound<'_, PyArrayDescr>,
        fill: Option<Vec<u8>>,
        chunking: ChunkingParts,
        categories: Option<(Bound<'_, PyAny>, Option<bool>)>,
        attributes: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        let categories = categories.map(|(labels, ordered)| {
            let (_, labels) = convert::from_column("categories", &labels, None)?;
            // As in h5col, bytes are text; and without labels there is no type to go by.
            let is_text = matches!(labels.data_type(), DataType::Binary | DataType::Null);
            let labels =
                if is_text { cast_exact(&labels, &DataType::Utf8).or_raise()? } else { labels };
            PyResult::Ok(Categories { labels, ordered })
        });
        Ok(Self(format::Storage::Elements(ElementStorage {
            categories: categories.transpose()?,
            attributes: self::extract_attributes(attributes)?,
            ..ElementStorage::new(
                dtype::to_hdf5_datatype(dtype)?,
                fill,
                self::build_chunking(chunking),
            )
        })))
    }

    #[staticmethod]
    fn list(nullable: bool, chunking: ChunkingParts, values: &Self) -> Self {
        let values = Box::new(values.0.clone());
        Self(format::Storage::List { nullable, chunking: self::build_chunking(chunking), values })
    }

    #[staticmethod]
    fn strings(nullable: bool, chunking: ChunkingParts) -> Self {
        Self(format::Storage::Strings { nullable, chunking: self::build_chunking(chunking) })
    }
}

/// A column with declared storage.
#[pyclass(frozen, module = "h5table._core")]
pub struct ColumnSpec(pub format::ColumnSpec);

#[pymethods]
impl ColumnSpec {
    #[new]
    fn new(
        name: String,
        storage: &Storage,
        attributes: &Bound<'_, PyDict>,
        refuse_fill: bool,
    ) -> PyResult<Self> {
        let (storage, attributes) = (storage.0.clone(), self::extract_attributes(attributes)?);
        Ok(Self(format::ColumnSpec { name, storage, attributes, refuse_fill }))
    }
}
