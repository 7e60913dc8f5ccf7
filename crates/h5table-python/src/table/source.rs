//! Converts Python arguments to the rows and values of a write.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::{Field, SchemaRef};
use h5table::io::{self, Event, ReadOptions, Source};
use h5table::{Batches, NewValue};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyList, PyString};

use crate::call::run;
use crate::convert;
use crate::error::{OrRaise, render_message};
use crate::expression::PyExpr;

/// Runs `write` on the rows of an Arrow stream, or of a list of files parsed with `target_schema`.
pub fn consume_rows<T: Send>(
    data: &Bound<'_, PyAny>,
    keywords: Option<&Bound<'_, PyDict>>,
    target_schema: impl FnOnce() -> h5table::Result<Option<SchemaRef>> + Send,
    mut write: impl FnMut(Batches) -> h5table::Result<T> + Send,
) -> PyResult<T> {
    let py = data.py();
    let Ok(paths) = data.cast::<PyList>() else {
        if let Some((keyword, _)) = keywords.and_then(|keywords| keywords.iter().next()) {
            return Err(PyTypeError::new_err(format!("unexpected keyword argument {keyword:?}")));
        }
        let batches = convert::from_stream(data)?;
        return run(py, || write(batches));
    };
    let sources: Vec<_> = paths.extract::<Vec<PathBuf>>()?.into_iter().map(Source::from).collect();
    let mut options = keywords.map(parse_read_options).transpose()?.unwrap_or_default();
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let observer_warnings = warnings.clone();
    options.observer = Some(Arc::new(move |event| {
        if let Event::Warning(warning) = event {
            observer_warnings.lock().unwrap_or_else(PoisonError::into_inner).push(warning);
        }
    }));
    let written = run(py, || {
        io::import(&sources, &ReadOptions { schema: target_schema()?, ..options }, write)
    })?;
    for warning in std::mem::take(&mut *warnings.lock().unwrap_or_else(PoisonError::into_inner)) {
        py.import("warnings")?.call_method1("warn", (render_message(&warning), py.None(), 2))?;
    }
    Ok(written)
}

fn parse_read_options(keywords: &Bound<'_, PyDict>) -> PyResult<ReadOptions> {
    let mut options = ReadOptions::default();
    let csv = &mut options.csv;
    for (keyword, value) in keywords.iter().filter(|(_, value)| !value.is_none()) {
        let text = || value.extract::<String>();
        match keyword.extract::<&str>()? {
            "format" => options.format = Some(text()?.parse().or_raise()?),
            "encoding" => options.encoding = Some(text()?),
            "types" => {
                for (name, type_name) in value.cast::<PyDict>()? {
                    options
                        .types
                        .push((name.extract()?, io::parse_type(type_name.extract()?).or_raise()?));
                }
            }
            "delimiter" => csv.delimiter = Some(text()?.parse().or_raise()?),
            "quote" if text()?.is_empty() => csv.quote = Some(None),
            "quote" => csv.quote = Some(Some(u32::from(value.extract::<char>()?).try_into()?)),
            "decimal" => csv.decimal = Some(text()?.parse().or_raise()?),
            "date_order" => csv.date_order = Some(text()?.parse().or_raise()?),
            "skip_rows" => csv.skip_rows = value.extract()?,
            "header_rows" => csv.header_rows = value.extract()?,
            "skip_footer" => csv.skip_footer = value.extract()?,
            "comment" => csv.comment = value.extract()?,
            "null_values" => csv.null_values = value.extract()?,
            "keep_spaces" => csv.keep_spaces = value.extract()?,
            "verbatim" => csv.verbatim = value.extract()?,
            "keep_blank_rows" => csv.keep_blank_rows = value.extract()?,
            "pad_short_rows" => csv.pad_short_rows = value.extract()?,
            _ => {
                return Err(PyTypeError::new_err(format!(
                    "unexpected keyword argument {keyword:?}"
                )));
            }
        }
    }
    Ok(options)
}

/// Marks an object as a single element, even if it is a sequence.
#[pyclass(frozen, module = "h5table._core")]
pub struct Cell(Py<PyAny>);

#[pymethods]
impl Cell {
    #[new]
    fn new(value: Py<PyAny>) -> Self {
        Self(value)
    }
}

/// Converts the new value of column `name`: an expression, a scalar, or one value per row.
pub fn convert_new_value(
    name: &str,
    value: &Bound<'_, PyAny>,
    target: Option<&Field>,
) -> PyResult<NewValue> {
    if let Ok(expression) = value.cast::<PyExpr>() {
        return Ok(NewValue::Expr(expression.get().0.clone()));
    }
    let py = value.py();
    let values = match value.cast::<Cell>() {
        Ok(wrapper) => PyList::new(py, [&wrapper.get().0])?.into_any(),
        Err(_) if is_scalar(value)? => PyList::new(py, [value])?.into_any(),
        Err(_) => value.clone(),
    };
    Ok(NewValue::Values(convert::from_column(name, &values, target)?.1))
}

/// Whether `value` is a scalar to broadcast to every row.
pub fn is_scalar(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    if let Ok(array) = value.cast::<PyUntypedArray>() {
        return Ok(array.ndim() == 0);
    }
    Ok(value.is_instance_of::<PyString>()
        || value.is_instance_of::<PyBytes>()
        || value.is_instance_of::<PyByteArray>()
        || value.is_instance_of::<PyDict>()
        || !value.hasattr("__iter__")?)
}
