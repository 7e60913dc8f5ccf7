//! Sets of files and partitions. A set has a view's methods, so Python treats the two alike.

use std::num::NonZeroI64;
use std::path::PathBuf;

use h5table::compute::{self, SortKey};
use h5table::io::{ExportOptions, export_to_path};
use h5table::{Options, WriteOptions, error};
use numpy::PyArray1;
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;

use super::handle::Table;
use super::view::to_position_array;
use crate::call::run;
use crate::error::{OrRaise, to_exception};
use crate::expression::{PyAggregate, PyExpr};
use crate::provenance::RowSource;
use crate::rows::{Rows, Schema, Stream};

/// The library's set of tables.
#[pyclass(frozen, module = "h5table._core")]
pub struct TableSet(h5table::TableSet);

impl TableSet {
    fn to_row_source(&self) -> RowSource {
        RowSource::Set(self.0.clone())
    }
}

#[pymethods]
impl TableSet {
    #[new]
    fn new(py: Python<'_>, patterns: Vec<String>, table: Option<&str>) -> PyResult<Self> {
        run(py, || h5table::TableSet::open(&patterns, table, Options::default())).map(Self)
    }

    #[getter]
    fn locations(&self) -> Vec<String> {
        self.0.locations().to_vec()
    }

    #[getter]
    fn chunks_read(&self) -> u64 {
        self.0.chunks_read()
    }

    #[getter]
    fn column_names(&self) -> PyResult<Vec<String>> {
        Ok(self.0.schema().or_raise()?.fields().iter().map(|field| field.name().clone()).collect())
    }

    #[getter]
    fn schema(&self) -> PyResult<Schema> {
        self.0.schema().map(Schema).or_raise()
    }

    fn filter(&self, predicate: &PyExpr) -> PyResult<Self> {
        predicate.1.check(&[self.to_row_source()])?;
        Ok(Self(self.0.filter(predicate.0.clone())))
    }

    fn accepts(&self, expression: &PyExpr) -> bool {
        expression.1.check(&[self.to_row_source()]).is_ok()
    }

    fn column_expr(&self, name: String) -> PyExpr {
        PyExpr::from_column(name, self.to_row_source())
    }

    fn slice_by(
        &self,
        py: Python<'_>,
        start: Option<i64>,
        stop: Option<i64>,
        step: NonZeroI64,
    ) -> PyResult<Self> {
        run(py, || self.0.slice_by(start, stop, step)).map(Self)
    }

    fn select(&self, names: Vec<String>) -> Self {
        Self(self.0.select(names))
    }

    fn slice(&self, offset: u64, length: u64) -> Self {
        Self(self.0.slice(offset, length))
    }

    fn sort_by(&self, keys: Vec<(String, bool)>) -> Self {
        let keys = keys.into_iter().map(|(column, descending)| SortKey { column, descending });
        Self(self.0.sort_by(&keys.collect::<Vec<_>>()))
    }

    fn use_indexes(&self, enabled: bool) -> Self {
        Self(self.0.use_indexes(enabled))
    }

    fn count(&self, py: Python<'_>) -> PyResult<u64> {
        run(py, || self.0.count())
    }

    fn collect(&self, py: Python<'_>) -> PyResult<Rows> {
        run(py, || -> h5table::Result<_> {
            let batches = self.0.batches()?;
            Ok(Rows::new(batches.schema(), batches.collect::<Result<_, _>>()?))
        })
    }

    /// A set never holds a lock between batches.
    #[pyo3(signature = (_unlocked=false))]
    fn stream(&self, py: Python<'_>, _unlocked: bool) -> PyResult<Stream> {
        run(py, || self.0.batches()).map(Stream::from)
    }

    fn aggregate(
        &self,
        py: Python<'_>,
        keys: Vec<(String, PyRef<'_, PyExpr>)>,
        aggregates: Vec<PyRef<'_, PyAggregate>>,
    ) -> PyResult<Rows> {
        keys.iter().try_for_each(|(_, key)| key.1.check(&[self.to_row_source()]))?;
        aggregates.iter().try_for_each(|aggregate| aggregate.1.check(&[self.to_row_source()]))?;
        let keys: Vec<_> = keys.into_iter().map(|(name, key)| (name, key.0.clone())).collect();
        let aggregates: Vec<_> = aggregates.iter().map(|aggregate| aggregate.0.clone()).collect();
        run(py, || self.0.aggregate(&keys, &aggregates)).map(Rows::from)
    }

    fn unique(&self, py: Python<'_>, name: &str) -> PyResult<Rows> {
        let values = run(py, || {
            compute::unique(name, &|keys, aggregates| self.0.aggregate(keys, aggregates))
        })?;
        arrow::array::RecordBatch::try_from_iter([(name, values)]).map(Rows::from).or_raise()
    }

    fn value_counts(&self, py: Python<'_>, name: &str) -> PyResult<Rows> {
        run(py, || {
            compute::value_counts(name, &|keys, aggregates| self.0.aggregate(keys, aggregates))
        })
        .map(Rows::from)
    }

    fn describe(&self, py: Python<'_>) -> PyResult<Rows> {
        run(py, || {
            compute::describe(&*self.0.schema()?, &|keys, aggregates| {
                self.0.aggregate(keys, aggregates)
            })
        })
        .map(Rows::from)
    }

    fn export(
        &self,
        py: Python<'_>,
        path: PathBuf,
        format: Option<&str>,
        bom: bool,
        verbatim: bool,
    ) -> PyResult<u64> {
        let options =
            ExportOptions { format: format.map(str::parse).transpose().or_raise()?, bom, verbatim };
        Ok(run(py, || export_to_path(self.0.batches()?, &path, options))?.escaped_count)
    }

    fn copy(&self, py: Python<'_>) -> PyResult<Table> {
        run(py, || h5table::Table::memory(self.0.batches()?, &WriteOptions::default()))
            .map(Table::from)
    }

    fn partitions(&self, py: Python<'_>, rows: u64) -> PyResult<Vec<Partition>> {
        Ok(run(py, || self.0.partitions(rows))?.into_iter().map(Partition).collect())
    }

    /// The remaining methods of a view are positional, which a set does not support.
    fn __getattr__(&self, name: &str) -> PyResult<()> {
        Err(match name.starts_with('_') {
            true => PyAttributeError::new_err(name.to_owned()),
            false => to_exception(error!(
                Unsupported,
                "a set of files does not support {name}; open one file, or copy() the set"
            )),
        })
    }
}

/// The library's partition. It pickles as JSON.
#[pyclass(frozen, module = "h5table._core")]
pub struct Partition(pub h5table::Partition);

#[pymethods]
impl Partition {
    #[new]
    fn new(json: &str) -> PyResult<Self> {
        serde_json::from_str(json)
            .map(Self)
            .map_err(|cause| to_exception(error!(Invalid, "{cause}")))
    }

    fn __getnewargs__(&self) -> PyResult<(String,)> {
        Ok((serde_json::to_string(&self.0)
            .map_err(|cause| to_exception(error!(Invalid, "{cause}")))?,))
    }

    #[getter]
    fn location(&self) -> &str {
        &self.0.location
    }

    /// The rows, and their positions in the table.
    fn read<'py>(
        &self,
        py: Python<'py>,
        predicate: Option<&PyExpr>,
        columns: Option<Vec<String>>,
    ) -> PyResult<(Rows, Bound<'py, PyArray1<i64>>)> {
        let read = |view: h5table::View| {
            let view =
                predicate.iter().fold(view, |view, predicate| view.filter(predicate.0.clone()));
            let view = columns.iter().fold(view, |view, columns| view.select(columns));
            Ok((view.collect()?, view.positions()?))
        };
        let (batches, rows) = run(py, || self.0.read(read))?;
        Ok((Rows::new(batches[0].schema(), batches), to_position_array(py, rows)))
    }
}
