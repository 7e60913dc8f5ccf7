//! A lazy view of a table.

use std::num::NonZeroI64;
use std::path::PathBuf;

use arrow::array::{Array, RecordBatch};
use h5table::compute::{self, SortKey};
use h5table::expr::make_unknown_column_error;
use h5table::io::{ExportOptions, export_to_path};
use h5table::{Batches, error};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;

use super::handle::Table;
use super::set::Partition;
use crate::call::{defer_exception, run};
use crate::error::{OrRaise, to_exception};
use crate::expression::{PyAggregate, PyExpr};
use crate::provenance::RowSource;
use crate::rows::{Rows, Schema, Stream};
use crate::transaction::{Access, resolve_table};

type LeafParts = (String, String, bool, &'static str, String);

/// Row positions as NumPy's index type.
pub fn to_position_array(py: Python<'_>, rows: Vec<u64>) -> Bound<'_, PyArray1<i64>> {
    PyArray1::from_vec(py, rows.into_iter().map(u64::cast_signed).collect())
}

/// The library's view, outside any transaction.
#[pyclass(frozen, module = "h5table._core")]
pub struct View {
    pub inner: h5table::View,
    /// The projected columns, if `select` was called.
    projection: Option<Vec<String>>,
}

impl From<h5table::View> for View {
    fn from(inner: h5table::View) -> Self {
        Self { inner, projection: None }
    }
}

impl View {
    fn with_inner(&self, inner: h5table::View) -> Self {
        Self { inner, projection: self.projection.clone() }
    }

    pub fn to_row_source(&self) -> RowSource {
        RowSource::View(self.inner.clone())
    }

    /// Runs `operation` on the view as the current context sees it.
    fn read<T: Send>(
        &self,
        py: Python<'_>,
        operation: impl FnOnce(&h5table::View) -> h5table::Result<T> + Send,
    ) -> PyResult<T> {
        let table = resolve_table(py, self.inner.table(), Access::Read)?;
        run(py, || operation(&self.inner.with_table(table)?))
    }
}

#[pymethods]
impl View {
    #[getter]
    fn column_names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.read(py, |view| view.column_names())
    }

    #[getter]
    fn schema(&self, py: Python<'_>) -> PyResult<Schema> {
        self.read(py, |view| view.schema()).map(Schema)
    }

    fn bind(&self, py: Python<'_>) -> PyResult<Self> {
        let bound = self.read(py, |view| view.bind()?.with_table(self.inner.table().clone()))?;
        Ok(self.with_inner(bound))
    }

    /// Whether `expression` may be evaluated on this view's rows.
    fn accepts(&self, expression: &PyExpr) -> bool {
        expression.1.check(&[self.to_row_source()]).is_ok()
    }

    /// The column `name`, as an expression that only this view's rows may be used with.
    fn column_expr(&self, name: String) -> PyExpr {
        PyExpr::from_column(name, self.to_row_source())
    }

    fn filter(&self, predicate: &PyExpr) -> PyResult<Self> {
        predicate.1.check(&[self.to_row_source()])?;
        Ok(self.with_inner(self.inner.filter(predicate.0.clone())))
    }

    fn mask(&self, mask: &Bound<'_, PyArray1<bool>>) -> PyResult<Self> {
        Ok(self.with_inner(self.inner.mask(mask.try_readonly()?.as_slice()?.into())))
    }

    fn slice_by(&self, start: Option<i64>, stop: Option<i64>, step: NonZeroI64) -> Self {
        self.with_inner(self.inner.slice_by(start, stop, step))
    }

    fn select(&self, names: Vec<String>) -> PyResult<Self> {
        if let Some(projection) = &self.projection
            && let Some(name) = names.iter().find(|name| !projection.contains(name))
        {
            return Err(to_exception(make_unknown_column_error(
                name,
                projection.iter().map(String::as_str),
            )));
        }
        Ok(Self { inner: self.inner.select(&names), projection: Some(names) })
    }

    fn take(&self, positions: &Bound<'_, PyArray1<i64>>) -> PyResult<Self> {
        Ok(self.with_inner(self.inner.take(positions.try_readonly()?.as_slice()?)))
    }

    fn slice(&self, offset: u64, length: u64) -> Self {
        self.with_inner(self.inner.slice(offset, length))
    }

    fn tail(&self, rows: u64) -> Self {
        self.with_inner(self.inner.tail(rows))
    }

    fn sort_by(&self, keys: Vec<(String, bool)>) -> Self {
        let keys = keys.into_iter().map(|(column, descending)| SortKey { column, descending });
        self.with_inner(self.inner.sort_by(&keys.collect::<Vec<_>>()))
    }

    fn use_indexes(&self, enabled: bool) -> Self {
        self.with_inner(self.inner.use_indexes(enabled))
    }

    fn freeze(&self, py: Python<'_>) -> PyResult<()> {
        self.read(py, |view| view.freeze())
    }

    fn count(&self, py: Python<'_>) -> PyResult<u64> {
        self.read(py, |view| view.count())
    }

    fn positions<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<i64>>> {
        Ok(to_position_array(py, self.read(py, |view| view.positions())?))
    }

    /// Whether each row lacks a value in the first column.
    fn missing<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<bool>>> {
        let missing = self.read(py, |view| {
            let mut missing = Vec::new();
            for batch in view.batches()? {
                let batch = batch?;
                match batch.columns().first().and_then(Array::logical_nulls) {
                    Some(nulls) => missing.extend(nulls.iter().map(|valid| !valid)),
                    None => missing.resize(missing.len() + batch.num_rows(), false),
                }
            }
            Ok(missing)
        })?;
        Ok(PyArray1::from_vec(py, missing))
    }

    #[expect(clippy::type_complexity, reason = "the fields of `QueryPlan`, in order")]
    fn explain(
        &self,
        py: Python<'_>,
    ) -> PyResult<(u64, Vec<Vec<LeafParts>>, u64, u64, u64, String)> {
        let plan = self.read(py, |view| view.explain())?;
        let text = plan.to_string();
        let parts =
            |leaf: h5table::LeafPlan| (leaf.column, leaf.op, leaf.negated, leaf.method, leaf.note);
        let terms = plan.terms.into_iter().map(|term| term.into_iter().map(parts).collect());
        Ok((plan.nrows, terms.collect(), plan.matched, plan.chunks_read, plan.chunks, text))
    }

    fn collect(&self, py: Python<'_>) -> PyResult<Rows> {
        let batches = self.read(py, |view| view.collect())?;
        Ok(Rows::new(batches[0].schema(), batches))
    }

    fn stream(&self, py: Python<'_>) -> PyResult<Stream> {
        let batches = self.read(py, |view| view.batches())?;
        if self.inner.table().file().is_atomic() {
            return Ok(batches.into());
        }
        Ok(Batches::new(batches.schema(), H5pyStream(Some(batches))).into())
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
        self.read(py, |view| view.aggregate(&keys, &aggregates)).map(Rows::from)
    }

    fn unique(&self, py: Python<'_>, name: &str) -> PyResult<Rows> {
        let values = self.read(py, |view| {
            compute::unique(name, &|keys, aggregates| view.aggregate(keys, aggregates))
        })?;
        RecordBatch::try_from_iter([(name, values)]).map(Rows::from).or_raise()
    }

    fn value_counts(&self, py: Python<'_>, name: &str) -> PyResult<Rows> {
        let count = |view: &h5table::View| {
            compute::value_counts(name, &|keys, aggregates| view.aggregate(keys, aggregates))
        };
        self.read(py, count).map(Rows::from)
    }

    fn describe(&self, py: Python<'_>) -> PyResult<Rows> {
        self.read(py, |view| view.describe()).map(Rows::from)
    }

    /// Returns the number of fields that were marked as text.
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
        Ok(self.read(py, |view| export_to_path(view.batches()?, &path, options))?.escaped_count)
    }

    fn partitions(&self, py: Python<'_>, rows: u64) -> PyResult<Vec<Partition>> {
        Ok(self.read(py, |view| view.partitions(rows))?.into_iter().map(Partition).collect())
    }

    fn copy(&self, py: Python<'_>) -> PyResult<Table> {
        self.read(py, |view| view.copy()).map(Table::from)
    }
}

/// A stream whose workers need the interpreter lock, which its consumer may be holding.
struct H5pyStream(Option<Batches>);

impl Iterator for H5pyStream {
    type Item = h5table::Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batches = self.0.as_mut()?;
        Python::attach(|py| run(py, || Ok::<_, h5table::Error>(batches.next()))).unwrap_or_else(
            |raised| {
                defer_exception(raised);
                Some(Err(error!(Interrupted, "interrupted")))
            },
        )
    }
}

impl Drop for H5pyStream {
    fn drop(&mut self) {
        let batches = self.0.take();
        Python::try_attach(|py| py.detach(|| drop(batches)));
    }
}
