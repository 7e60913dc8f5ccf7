//! Metadata of a table, its columns and its indexes.

use arrow::array::RecordBatch;
use h5table::format::{ElementStorage, Storage};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use super::dtype;
use crate::call::run;
use crate::error::OrRaise;
use crate::rows::Rows;

/// The table's summary, with an entry for each column.
pub fn build_summary<'py>(py: Python<'py>, table: &h5table::Table) -> PyResult<Bound<'py, PyDict>> {
    let info = run(py, || table.info())?;
    let columns = PyDict::new(py);
    for name in &info.columns {
        let (column, bytes) = run(py, || {
            table.column_info(name).map(|column| (column, table.stored_bytes(name).ok()))
        })?;
        let entry = PyDict::new(py);
        entry.set_item(
            "type",
            column.field.as_ref().ok().map(|field| field.data_type().to_string()),
        )?;
        entry.set_item("error", column.field.as_ref().err().map(ToString::to_string))?;
        entry.set_item("expression", column.expression)?;
        entry.set_item("paths", column.paths)?;
        entry.set_item("stored_bytes", bytes)?;
        columns.set_item(name, entry)?;
    }
    let summary = PyDict::new(py);
    summary.set_item("layout", info.layout)?;
    summary.set_item("nrows", info.nrows)?;
    summary.set_item("deleted_rows", info.deleted_rows)?;
    summary.set_item("codec", info.codec.to_string())?;
    summary.set_item("columns", columns)?;
    Ok(summary)
}

/// How a column is stored.
#[pyclass(frozen, module = "h5table._core")]
pub struct ColumnInfo(pub h5table::ColumnInfo);

impl ColumnInfo {
    /// The one dataset of a scalar column.
    pub fn get_element_storage(&self) -> Option<&ElementStorage> {
        if let [Storage::Elements(cells)] = &self.0.storage[..] { Some(cells) } else { None }
    }
}

#[pymethods]
impl ColumnInfo {
    /// Why the column cannot be decoded, if it cannot.
    #[getter]
    fn error(&self) -> Option<String> {
        self.0.field.as_ref().err().map(|error| error.cause().to_string())
    }

    #[getter]
    fn path(&self) -> Option<&String> {
        if let [only] = &self.0.paths[..] { Some(only) } else { None }
    }

    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        self.get_element_storage()
            .map(|cells| dtype::to_numpy_dtype(py, &cells.datatype))
            .transpose()
    }

    #[getter]
    fn fill<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(ElementStorage { datatype, fill: Some(fill), .. }) = self.get_element_storage()
        else {
            return Ok(None);
        };
        if datatype.is_variable() {
            return Ok(Some(PyBytes::new(py, fill).into_any()));
        }
        dtype::to_numpy_array(py, datatype, fill)?.get_item(0).map(Some)
    }

    #[getter]
    fn nullable(&self) -> PyResult<bool> {
        match &self.0.storage[..] {
            [Storage::List { nullable, .. }] if !self.0.is_storage_inferred => Ok(*nullable),
            _ => Ok(self.0.field.clone().or_raise()?.is_nullable()),
        }
    }

    #[getter]
    fn chunk_rows(&self) -> Option<u64> {
        self.get_element_storage()?.chunking.rows
    }

    #[getter]
    fn categories(&self) -> PyResult<Option<Rows>> {
        let categories = self.get_element_storage().and_then(|cells| cells.categories.as_ref());
        let batch =
            categories.map(|stored| RecordBatch::try_from_iter([("label", stored.labels.clone())]));
        Ok(batch.transpose().or_raise()?.map(Rows::from))
    }

    #[getter]
    fn ordered(&self) -> Option<bool> {
        self.get_element_storage()?.categories.as_ref()?.ordered
    }

    #[getter]
    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        dtype::convert_attributes(py, &self.0.attributes)
    }
}

/// One search index.
#[pyclass(frozen, get_all, module = "h5table._core")]
pub struct IndexInfo {
    name: String,
    kind: Option<String>,
    columns: Vec<String>,
    valid: bool,
}

impl From<h5table::IndexInfo> for IndexInfo {
    fn from(info: h5table::IndexInfo) -> Self {
        Self { name: info.name, kind: info.token, columns: info.columns, valid: info.is_valid }
    }
}
