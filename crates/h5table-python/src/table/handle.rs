//! A table.

use arrow::datatypes::DataType;
use h5table::{
    EditOptions, ErrorKind, IndexLookupResult, IndexOptions, Mode, Options, ValidateOptions,
    WriteOptions, error,
};
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::describe::{self, ColumnInfo, IndexInfo};
use super::file::{File, parse_preset, parse_write_options};
use super::storage::ColumnSpec;
use super::view::{View, to_position_array};
use super::{dtype, source};
use crate::call::run;
use crate::convert;
use crate::error::{OrRaise, to_exception};
use crate::expression::PyExpr;
use crate::provenance::RowSource;
use crate::rows::Schema;
use crate::transaction::{Access, Transaction, resolve_file, resolve_table};

/// The library's table, outside any transaction.
#[pyclass(frozen, module = "h5table._core")]
pub struct Table(h5table::Table);

impl From<h5table::Table> for Table {
    fn from(table: h5table::Table) -> Self {
        Self(table.leave_transaction())
    }
}

impl Table {
    /// Runs `operation` on the table as the current context sees it.
    fn read<T: Send>(
        &self,
        py: Python<'_>,
        operation: impl FnOnce(&h5table::Table) -> h5table::Result<T> + Send,
    ) -> PyResult<T> {
        let table = resolve_table(py, &self.0, Access::Read)?;
        run(py, || operation(&table))
    }

    /// Runs `operation`, which changes the table, in the current context's transaction if that has one.
    fn write<T: Send>(
        &self,
        py: Python<'_>,
        operation: impl FnOnce(&h5table::Table) -> h5table::Result<T> + Send,
    ) -> PyResult<T> {
        let table = resolve_table(py, &self.0, Access::Write)?;
        run(py, || operation(&table))
    }

    /// Fails if `value` is an expression over the columns of another table or of a view.
    fn check_own_columns(&self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        value
            .cast::<PyExpr>()
            .map_or(Ok(()), |value| value.get().1.check(&[RowSource::View(self.0.live_view())]))
    }
}

#[pymethods]
impl Table {
    #[staticmethod]
    fn memory(
        data: &Bound<'_, PyAny>,
        options: &Bound<'_, PyDict>,
        read_options: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        let options = parse_write_options(options)?;
        let write = |batches| h5table::Table::memory(batches, &options);
        source::consume_rows(data, Some(read_options), || Ok(options.schema.clone()), write)
            .map(Self)
    }

    #[getter]
    fn file(&self) -> File {
        File(self.0.file().clone())
    }

    #[getter]
    fn path(&self) -> &str {
        self.0.path()
    }

    #[getter]
    fn nrows(&self, py: Python<'_>) -> PyResult<u64> {
        self.read(py, |table| table.nrows())
    }

    #[getter]
    fn index_columns(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        Ok(self.read(py, |table| table.info())?.index_columns)
    }

    #[getter]
    fn schema(&self, py: Python<'_>) -> PyResult<Schema> {
        self.read(py, |table| table.schema()).map(Schema)
    }

    #[getter]
    fn input_schema(&self, py: Python<'_>) -> PyResult<Schema> {
        self.read(py, |table| table.input_schema()).map(Schema)
    }

    #[getter]
    fn chunks_read(&self) -> u64 {
        self.0.chunks_read()
    }

    fn live_view(&self, use_indexes: bool) -> View {
        self.0.live_view().use_indexes(use_indexes).into()
    }

    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        describe::build_summary(py, &resolve_table(py, &self.0, Access::Read)?)
    }

    /// False for a column that cannot be decoded, so that its metadata stays accessible.
    fn is_list(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        use DataType::{LargeList, LargeListView, List, ListView};
        self.read(py, |table| match table.field(name) {
            Ok(field) => Ok(matches!(
                field.data_type(),
                List(_) | LargeList(_) | ListView(_) | LargeListView(_)
            )),
            Err(error) if *error.kind() == ErrorKind::NotFound => Err(error),
            Err(_) => table.nrows().map(|_| false),
        })
    }

    fn column(&self, py: Python<'_>, name: &str) -> PyResult<ColumnInfo> {
        self.read(py, |table| table.column_info(name)).map(ColumnInfo)
    }

    fn cells<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let info = self.column(py, name)?;
        let make_error = || to_exception(error!(Schema, "column {name:?} is not one dataset"));
        let datatype = &info.get_element_storage().ok_or_else(make_error)?.datatype;
        dtype::to_numpy_array(
            py,
            datatype,
            &self.read(py, |table| table.read_elements(name, None))?,
        )
    }

    fn validate(&self, py: Python<'_>, deep: bool) -> PyResult<()> {
        let options = ValidateOptions::default().with_deep(deep);
        self.read(py, |table| table.validate_with(&options))
    }

    fn load(&self, py: Python<'_>) -> PyResult<Self> {
        self.read(py, |table| table.load()).map(Self)
    }

    fn save(&self, py: Python<'_>, location: &str, table: String, overwrite: bool) -> PyResult<()> {
        let options = WriteOptions { table, overwrite, ..WriteOptions::default() };
        let target = run(py, || {
            h5table::File::open(location, Options { mode: Mode::Create, ..Options::default() })
        })?;
        let target = resolve_file(py, &target, Access::Write)?;
        self.read(py, |table| table.save_in(target, &options).map(drop))
    }

    fn transaction(&self, py: Python<'_>) -> PyResult<Transaction> {
        Transaction::begin(py, self.0.file())
    }

    #[pyo3(signature = (data, maintain_indexes, read_options=None))]
    fn append(
        &self,
        data: &Bound<'_, PyAny>,
        maintain_indexes: bool,
        read_options: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let table = resolve_table(data.py(), &self.0, Access::Write)?;
        let options = EditOptions::default().with_maintain_indexes(maintain_indexes);
        let append = |batches| table.append_with(batches, &options);
        source::consume_rows(data, read_options, || table.input_schema().map(Some), append)
    }

    fn append_row(&self, row: Bound<'_, PyAny>) -> PyResult<()> {
        let py = row.py();
        let table = resolve_table(py, &self.0, Access::Write)?;
        let (transaction, table, schema) = run(py, || {
            // Reading the schema inside the row's own transaction saves opening the file for reading.
            let file = table.file();
            let needs_transaction =
                !file.is_in_memory() && file.is_atomic() && !file.is_in_transaction();
            let transaction = needs_transaction.then(|| table.transaction()).transpose()?;
            let table = transaction.as_ref().map_or(Ok(table.clone()), |open| open.join(&table))?;
            table.input_schema().map(|schema| (transaction, table, schema))
        })?;
        let row = convert::from_rows(&[row], Some(&schema))?;
        run(py, || {
            table.append_row(row)?;
            transaction.map_or(Ok(()), h5table::Transaction::commit)
        })
    }

    fn delete(&self, py: Python<'_>, rows: &View) -> PyResult<u64> {
        self.write(py, |table| table.delete(&rows.inner))
    }

    /// An expression may be over the columns of `rows`, or of `receiver`, from which they were chosen.
    fn update(&self, rows: &View, values: &Bound<'_, PyDict>, receiver: &View) -> PyResult<u64> {
        let py = values.py();
        let changes = values.iter().map(|(name, value)| {
            let name: String = name.extract()?;
            if let Ok(value) = value.cast::<PyExpr>() {
                value.get().1.check(&[rows.to_row_source(), receiver.to_row_source()])?;
            }
            let field = self.read(py, |table| table.field(&name))?;
            let value = source::convert_new_value(&name, &value, Some(&field))?;
            Ok((name, value))
        });
        let changes = changes.collect::<PyResult<Vec<_>>>()?;
        self.write(py, |table| table.update(&rows.inner, &changes))
    }

    fn truncate(&self, py: Python<'_>, nrows: u64, maintain_indexes: bool) -> PyResult<()> {
        let options = EditOptions::default().with_maintain_indexes(maintain_indexes);
        self.write(py, |table| table.truncate_with(nrows, &options))
    }

    fn compact(&self, py: Python<'_>) -> PyResult<()> {
        self.write(py, |table| table.compact())
    }

    fn recode(&self, py: Python<'_>, codec: &str) -> PyResult<()> {
        let preset = parse_preset(codec)?;
        self.write(py, |table| table.recode(preset))
    }

    fn add_column(
        &self,
        py: Python<'_>,
        spec: &ColumnSpec,
        chunk_bytes: Option<usize>,
    ) -> PyResult<()> {
        self.write(py, |table| table.add_column(&spec.0, chunk_bytes))
    }

    fn add_field(
        &self,
        name: &str,
        declared: Option<&Schema>,
        values: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let py = values.py();
        let declared = declared.and_then(|schema| schema.0.fields().first()).map(AsRef::as_ref);
        if let Some(field) = declared.filter(|_| values.is_none()) {
            return self.write(py, |table| table.add_field(field, None));
        }
        if !source::is_scalar(values)? {
            let (inferred, values) = convert::from_column(name, values, declared)?;
            return self
                .write(py, |table| table.add_field(declared.unwrap_or(&inferred), Some(&values)));
        }
        self.check_own_columns(values)?;
        let value = source::convert_new_value(name, values, declared)?;
        self.write(py, |table| table.add_filled_column(name, declared, &value))
    }

    fn add_computed_column(&self, py: Python<'_>, name: &str, expression: &PyExpr) -> PyResult<()> {
        expression.1.check(&[RowSource::View(self.0.live_view())])?;
        self.write(py, |table| table.add_computed_column(name, &expression.0))
    }

    fn materialize_column(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.write(py, |table| table.materialize_column(name))
    }

    fn drop_column(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.write(py, |table| table.drop_column(name))
    }

    fn rename_column(&self, py: Python<'_>, old: &str, new: &str) -> PyResult<()> {
        self.write(py, |table| table.rename_column(old, new))
    }

    fn build_index(
        &self,
        py: Python<'_>,
        column: &str,
        kind: Option<&str>,
        name: Option<String>,
        description: Option<String>,
    ) -> PyResult<IndexInfo> {
        let kind = kind.map(str::parse).transpose().or_raise()?;
        self.write(py, |table| table.build_index(column, kind, &IndexOptions { name, description }))
            .map(Into::into)
    }

    fn indexes(&self, py: Python<'_>) -> PyResult<Vec<IndexInfo>> {
        Ok(self.read(py, |table| table.indexes())?.into_iter().map(Into::into).collect())
    }

    fn index_lookup<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        predicate: &PyExpr,
    ) -> PyResult<Option<Bound<'py, PyArray1<i64>>>> {
        Ok(match self.read(py, |table| table.index_lookup(name, &predicate.0))? {
            IndexLookupResult::Chunks(indices) | IndexLookupResult::Rows(indices) => {
                Some(to_position_array(py, indices))
            }
            IndexLookupResult::Unknown => None,
        })
    }

    fn drop_index(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        self.write(py, |table| table.drop_index(name))
    }

    fn refresh_indexes(&self, py: Python<'_>) -> PyResult<usize> {
        self.write(py, |table| table.refresh_indexes())
    }
}
