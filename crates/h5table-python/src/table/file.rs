//! An HDF5 file: lists, opens and creates its tables.

use std::sync::Arc;
use std::time::Duration;

use h5table::format::{TableSpec, is_table_group, read_dataset};
use h5table::{WriteOptions, error};
use h5table_store::{Container, Mode, Options};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::handle::Table;
use super::storage::{ColumnSpec, extract_attributes};
use super::{dtype, h5py, source};
use crate::call::run;
use crate::error::{OrRaise, to_exception};
use crate::rows::Schema;
use crate::transaction::{Access, Transaction, resolve_file};

/// A file on disk, at a URL, or open in h5py.
#[pyclass(frozen, module = "h5table._core")]
pub struct File(pub h5table::File);

impl File {
    /// Runs `operation` on the file as the current context sees it.
    fn read_objects<T: Send>(
        &self,
        py: Python<'_>,
        operation: impl Fn(&Arc<dyn Container>) -> h5table::Result<T> + Send,
    ) -> PyResult<T> {
        let file = resolve_file(py, &self.0, Access::Read)?;
        run(py, move || file.read(operation))
    }
}

#[pymethods]
impl File {
    #[new]
    #[pyo3(signature = (location, writable, create, *, sync=true, timeout=None, allow_external=false))]
    fn new(
        py: Python<'_>,
        location: &str,
        writable: bool,
        create: bool,
        sync: bool,
        timeout: Option<f64>,
        allow_external: bool,
    ) -> PyResult<Self> {
        let mode = if create {
            Mode::Create
        } else if writable {
            Mode::Write
        } else {
            Mode::Read
        };
        let mut options = Options { mode, sync, allow_external, ..Options::default() };
        if let Some(seconds) = timeout {
            let make_error = |_| {
                to_exception(error!(
                    Invalid,
                    "timeout must be a finite, non-negative number of seconds, got {seconds}"
                ))
            };
            options.timeout = Duration::try_from_secs_f64(seconds).map_err(make_error)?;
        }
        run(py, || h5table::File::open(location, options)).map(Self)
    }

    #[staticmethod]
    fn memory(py: Python<'_>) -> PyResult<Self> {
        run(py, h5table::File::memory).map(Self)
    }

    #[staticmethod]
    fn from_h5py(group: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(h5table_store::File::from_container(Arc::new(h5py::H5py::new(group)?)).into()))
    }

    #[getter]
    fn name(&self) -> String {
        self.0.name()
    }

    fn tables(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        let file = resolve_file(py, &self.0, Access::Read)?;
        run(py, || h5table::list_tables(&file))
    }

    fn is_table(&self, py: Python<'_>, path: &str) -> PyResult<bool> {
        self.read_objects(py, |container| is_table_group(container.as_ref(), path))
    }

    fn open(&self, py: Python<'_>, path: Option<&str>) -> PyResult<Table> {
        let file = resolve_file(py, &self.0, Access::Read)?;
        run(py, || h5table::Table::open_in(file, path)).map(Table::from)
    }

    fn create(
        &self,
        path: &str,
        columns: Vec<PyRef<'_, ColumnSpec>>,
        index_columns: Vec<String>,
        attributes: &Bound<'_, PyDict>,
        chunk_bytes: Option<usize>,
        standard_references: bool,
    ) -> PyResult<Table> {
        let py = attributes.py();
        let columns = columns.iter().map(|column| column.0.clone()).collect();
        let attributes = self::extract_attributes(attributes)?;
        let spec =
            TableSpec { columns, index_columns, attributes, chunk_bytes, standard_references };
        let file = resolve_file(py, &self.0, Access::Write)?;
        run(py, || h5table::Table::create(file, path, &spec)).map(Table::from)
    }

    #[pyo3(signature = (path, data, options, read_options=None))]
    fn write(
        &self,
        path: String,
        data: &Bound<'_, PyAny>,
        options: &Bound<'_, PyDict>,
        read_options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Table> {
        let options = WriteOptions { table: path, ..parse_write_options(options)? };
        let file = resolve_file(data.py(), &self.0, Access::Write)?;
        let write = |batches| h5table::Table::write_in(file.clone(), batches, &options);
        source::consume_rows(data, read_options, || Ok(options.schema.clone()), write)
            .map(Table::from)
    }

    fn transaction(&self, py: Python<'_>) -> PyResult<Transaction> {
        Transaction::begin(py, &self.0)
    }

    /// An object's attributes, without those that cannot be read.
    fn attributes<'py>(&self, py: Python<'py>, path: &str) -> PyResult<Bound<'py, PyDict>> {
        let attributes = self.read_objects(py, |container| {
            let names = container.attribute_names(path)?.into_iter();
            let read = |name: String| Some((container.attribute(path, &name).ok()??, name));
            Ok(names.filter_map(read).map(|(value, name)| (name, value)).collect::<Vec<_>>())
        })?;
        dtype::convert_attributes(py, &attributes)
    }

    /// The path of the sibling of `path` that its attribute `reference` refers to.
    fn sibling(&self, py: Python<'_>, path: &str, reference: &str) -> PyResult<Option<String>> {
        self.read_objects(py, |container| {
            let parent = path.rsplit_once('/').map_or("/", |split| split.0);
            let attribute = container.attribute(path, reference)?;
            let Some(&[target @ Some(_)]) =
                attribute.as_ref().and_then(|value| value.as_references())
            else {
                return Ok(None);
            };
            let sibling = container.children(parent)?.into_iter().find(|(_, id)| *id == target);
            Ok(sibling.map(|(name, _)| h5table_store::join(parent, &name)))
        })
    }

    /// The stored elements of a one-dimensional dataset.
    fn read<'py>(&self, py: Python<'py>, path: &str) -> PyResult<Bound<'py, PyAny>> {
        let (datatype, elements) =
            self.read_objects(py, |container| read_dataset(container, path))?;
        dtype::to_numpy_array(py, &datatype, &elements)
    }
}

/// The options of a write, from the keys that `h5table.write` passes.
pub fn parse_write_options(keywords: &Bound<'_, PyDict>) -> PyResult<WriteOptions> {
    let mut options = WriteOptions::default();
    for (keyword, value) in keywords.iter().filter(|(_, value)| !value.is_none()) {
        match keyword.extract::<&str>()? {
            "codec" => options.codec = parse_preset(value.extract()?)?,
            "overwrite" => options.overwrite = value.is_truthy()?,
            "standard_references" => options.standard_references = value.is_truthy()?,
            "index_columns" => options.index_columns = value.extract()?,
            "attributes" => options.attributes = extract_attributes(value.cast()?)?,
            "schema" => options.schema = Some(value.cast::<Schema>()?.get().0.clone()),
            other => return Err(to_exception(error!(Invalid, "unknown option {other:?}"))),
        }
    }
    Ok(options)
}

/// Parses a preset name.
pub fn parse_preset(name: &str) -> PyResult<h5table::Preset> {
    name.parse().map_err(|cause| error!(Invalid, "{cause}")).or_raise()
}
