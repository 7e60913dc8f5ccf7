//! Schemas, rows and streams as Python objects with Arrow's capsule interface.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::SchemaRef;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use h5table::{Batches, error};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::call::run;
use crate::convert;
use crate::error::{OrRaise, to_exception};

/// The maximum number of characters of a value in a preview.
const PREVIEW_WIDTH: usize = 40;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Schema>()?;
    module.add_class::<Rows>()?;
    module.add_class::<Stream>()
}

/// An Arrow schema.
#[pyclass(frozen, module = "h5table._core")]
pub struct Schema(pub SchemaRef);

#[pymethods]
impl Schema {
    #[new]
    fn new(source: pyo3_arrow::PySchema) -> Self {
        Self(source.into_inner())
    }

    #[getter]
    fn names(&self) -> Vec<&String> {
        self.0.fields().iter().map(|field| field.name()).collect()
    }

    #[getter]
    fn metadata(&self) -> HashMap<&String, &String> {
        self.0.metadata().iter().collect()
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        Ok(pyo3_arrow::ffi::to_schema_pycapsule(py, self.0.as_ref())?)
    }

    fn __repr__(&self) -> String {
        let fields = self.0.fields().iter();
        let lines = fields.map(|field| format!("{}: {}", field.name(), field.data_type()));
        lines.collect::<Vec<_>>().join("\n")
    }
}

/// Record batches in memory.
#[pyclass(module = "h5table._core")]
pub struct Rows {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl Rows {
    /// Wraps `batches`, which must all have `schema`.
    pub fn new(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, batches }
    }

    /// A stream of the same rows.
    pub fn batches(&self) -> Batches {
        Batches::from_vec(self.schema.clone(), self.batches.clone())
    }
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), vec![batch])
    }
}

#[pymethods]
impl Rows {
    #[staticmethod]
    #[pyo3(signature = (columns, target=None))]
    fn from_columns(columns: &Bound<'_, PyDict>, target: Option<&Schema>) -> PyResult<Self> {
        Ok(convert::from_columns(columns, target.map(|schema| schema.0.as_ref()))?.into())
    }

    #[staticmethod]
    #[pyo3(signature = (rows, target=None))]
    fn from_rows(rows: Vec<Bound<'_, PyAny>>, target: Option<&Schema>) -> PyResult<Self> {
        Ok(convert::from_rows(&rows, target.map(|schema| schema.0.as_ref()))?.into())
    }

    #[getter]
    fn schema(&self) -> Schema {
        Schema(self.schema.clone())
    }

    fn select(&self, names: Option<Vec<String>>) -> PyResult<Self> {
        let Some(names) = names else {
            return Ok(Self::new(self.schema.clone(), self.batches.clone()));
        };
        let position = |name: &String| {
            self.schema.index_of(name).map_err(|_| error!(NotFound, "no column {name:?}"))
        };
        let positions = names.iter().map(position).collect::<Result<Vec<_>, _>>().or_raise()?;
        let batches = self.batches.iter().map(|batch| batch.project(&positions));
        let batches = batches.collect::<Result<_, _>>().or_raise()?;
        Ok(Self::new(Arc::new(self.schema.project(&positions).or_raise()?), batches))
    }

    /// Consumes the batches, so that NumPy can take ownership of their buffers.
    fn take_parts<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<(String, convert::Parts<'py>)>> {
        let mut columns = vec![Vec::new(); self.schema.fields().len()];
        for batch in std::mem::take(&mut self.batches) {
            columns.iter_mut().zip(batch.columns()).for_each(|(to, from)| to.push(from.clone()));
        }
        let parts = self.schema.fields().iter().zip(columns).map(|(field, mut chunks)| {
            let array = match chunks.len() {
                0 => new_empty_array(field.data_type()),
                1 => chunks.remove(0),
                _ => run(py, move || concat_arrays(&chunks))?,
            };
            Ok((field.name().clone(), convert::to_parts(py, field, array)?))
        });
        parts.collect()
    }

    /// The first column, as the capsules of Arrow's array interface.
    fn column_capsules<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let chunks: Vec<_> = self.batches.iter().map(|batch| batch.column(0).clone()).collect();
        let (field, array) = (self.schema.fields()[0].clone(), run(py, || concat_arrays(&chunks))?);
        Ok(pyo3_arrow::ffi::to_array_pycapsules(py, field, &array, None)?)
    }

    /// The header and the first rows as truncated strings.
    fn cells(&self, rows: usize, columns: usize) -> PyResult<Vec<Vec<String>>> {
        let options = FormatOptions::new().with_null("null").with_display_error(true);
        let truncate = |text: &str| {
            let visible = text.chars().take(PREVIEW_WIDTH);
            let visible =
                visible.map(|character| if character.is_control() { ' ' } else { character });
            visible.chain(text.chars().nth(PREVIEW_WIDTH).map(|_| '…')).collect::<String>()
        };
        let header = self.schema.fields().iter().take(columns).map(|field| truncate(field.name()));
        let mut lines = vec![header.collect()];
        for batch in &self.batches {
            let visible = batch.columns().iter().take(columns);
            let formatters = visible.map(|array| ArrayFormatter::try_new(array, &options));
            let formatters = formatters.collect::<Result<Vec<_>, _>>().or_raise()?;
            for row in 0..batch.num_rows().min(rows + 1 - lines.len()) {
                let fields =
                    formatters.iter().map(|column| truncate(&column.value(row).to_string()));
                lines.push(fields.collect());
            }
        }
        Ok(lines)
    }

    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        export_stream_capsule(py, self.batches(), requested_schema)
    }
}

/// Concatenates arrays of one type.
pub fn concat_arrays(chunks: &[ArrayRef]) -> h5table::Result<ArrayRef> {
    let chunks: Vec<&dyn Array> = chunks.iter().map(AsRef::as_ref).collect();
    Ok(arrow::compute::concat(&chunks)?)
}

/// Batches that are produced on demand, and can be read once.
#[pyclass(frozen, module = "h5table._core")]
pub struct Stream(Mutex<Option<Batches>>);

impl Stream {
    /// Takes the batches that have not been read yet.
    pub fn take(&self) -> PyResult<Batches> {
        let batches = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        batches.ok_or_else(|| to_exception(error!(Invalid, "the stream has been read already")))
    }
}

impl From<Batches> for Stream {
    fn from(batches: Batches) -> Self {
        Self(Mutex::new(Some(batches)))
    }
}

#[pymethods]
impl Stream {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Rows>> {
        run(py, || {
            let mut batches = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let next = batches.as_mut().and_then(Iterator::next);
            if !matches!(next, Some(Ok(_))) {
                // A finished stream must not keep its lock on the file.
                *batches = None;
            }
            next.map(|batch| batch.map(Rows::from)).transpose()
        })
    }

    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        export_stream_capsule(py, self.take()?, requested_schema)
    }
}

/// The protocol lets a producer ignore the requested schema; the consumer then casts.
fn export_stream_capsule<'py>(
    py: Python<'py>,
    batches: Batches,
    _requested_schema: Option<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyCapsule>> {
    let stream = FFI_ArrowArrayStream::new(batches.into_reader());
    PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
}
