//! Lazy views of a table.
//!
//! A view never returns rows other than those it selected. It ignores rows appended later, and
//! fails once rows have been removed, or the values that it filters or sorts by have changed.

use std::num::NonZeroI64;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;

use super::Table;
use super::query::{LazyQuery, extends_with_filters};
use crate::compute::{self, Aggregate, SortKey};
use crate::expr::Expr;
use crate::format::Snapshot;
use crate::scan::{Query, QueryPlan, Step};
use crate::{Result, WriteOptions, bail};

/// The state of the table that a view was made from.
#[derive(Clone, Copy)]
struct ViewOrigin {
    nrows: u64,
    edits: u64,
    moves: u64,
    /// After an external write, the table's generation.
    external_generation: Option<Option<u64>>,
}

impl ViewOrigin {
    fn from_snapshot(table: &Snapshot) -> Self {
        Self {
            nrows: table.nrows,
            edits: table.state.edit_token,
            moves: table.state.move_token,
            external_generation: table.is_externally_modified.then_some(table.generation),
        }
    }
}

/// A lazy query on a table. Nothing is read until a result is requested.
///
/// ```
/// use h5table::arrow::array::record_batch;
/// use h5table::compute::SortKey;
/// use h5table::expr::field;
/// use h5table::{Table, WriteOptions};
///
/// let rows = record_batch!(("fare", Float64, [9.5, 160.0, 12.0]))?;
/// let table = Table::memory(rows, &WriteOptions::default())?;
/// let view = table.view()?.filter(field("fare").gt(10)).sort_by(&[SortKey::ascending("fare")]);
/// assert_eq!(view.positions()?, [2, 1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct View {
    table: Table,
    /// `None` for a live view, which reads the table's current rows.
    origin: Option<ViewOrigin>,
    pub(super) query: LazyQuery,
}

impl Table {
    /// A view of the rows that the table has now.
    pub fn view(&self) -> Result<View> {
        self.live_view().bind()
    }

    /// A view of whichever rows the table has when a result is requested. No change makes it fail.
    pub fn live_view(&self) -> View {
        View { table: self.clone(), origin: None, query: LazyQuery::new() }
    }
}

impl View {
    fn with_query(&self, query: LazyQuery) -> Self {
        Self { table: self.table.clone(), origin: self.origin, query }
    }

    fn with_step(&self, step: Step) -> Self {
        self.with_query(self.query.with_step(step))
    }

    pub(super) fn with_steps(&self, steps: Vec<Step>) -> Self {
        self.with_query(self.query.with_steps(steps))
    }

    /// Binds a [live view](Table::live_view) to the table's current rows.
    pub fn bind(&self) -> Result<Self> {
        match self.origin {
            Some(_) => Ok(self.clone()),
            None => self.table.read(|table| Ok(self.bind_to(table))),
        }
    }

    pub(super) fn bind_to(&self, table: &Snapshot) -> Self {
        Self {
            origin: Some(self.origin.unwrap_or_else(|| ViewOrigin::from_snapshot(table))),
            ..self.clone()
        }
    }

    /// The same view, read through `table`: another handle of its table, such as a transaction's.
    #[doc(hidden)]
    pub fn with_table(&self, table: Table) -> Result<Self> {
        if !table.is_same_table(&self.table) {
            return Err(table.add_error_context(crate::error!(
                Invalid,
                "the view belongs to another table, {:?}",
                self.table
            )));
        }
        Ok(Self { table, ..self.clone() })
    }

    /// Whether this view is `source`, or is made from it by filters. A column of `source` then has
    /// the same values as this view's column of that name, in the same order.
    #[doc(hidden)]
    pub fn is_filtered_from(&self, source: &Self) -> bool {
        self.table.is_same_table(&source.table)
            && extends_with_filters(&self.query.to_steps(), &source.query.to_steps())
    }

    pub(super) fn pin_rows(&self, rows: Vec<u64>) {
        if self.origin.is_some() {
            self.query.pin_rows(rows);
        }
    }

    /// Runs the view's filters and sorts now, so that it keeps its rows when their values change.
    pub fn freeze(&self) -> Result<()> {
        if self.query.reads_values() {
            self.pin_rows(self.run(|query, _| query.collect_stored_rows())?);
        }
        Ok(())
    }

    /// The table that the view reads.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The rows for which `predicate` is true. Chained filters run as one.
    pub fn filter(&self, predicate: Expr) -> Self {
        self.with_step(Step::Filter(predicate))
    }

    /// These columns, in this order.
    pub fn select(&self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with_query(self.query.with_columns(columns))
    }

    /// The rows at `positions`, in that order. Negative ones count from the end.
    pub fn take(&self, positions: &[i64]) -> Self {
        self.with_step(Step::Take(positions.into()))
    }

    /// At most `len` rows, after the first `offset`.
    pub fn slice(&self, offset: u64, len: u64) -> Self {
        self.with_step(Step::Slice { offset, len })
    }

    /// The rows that the Python slice `start:stop:step` selects.
    pub fn slice_by(&self, start: Option<i64>, stop: Option<i64>, step: NonZeroI64) -> Self {
        match (
            u64::try_from(start.unwrap_or(0)),
            u64::try_from(stop.unwrap_or(i64::MAX)),
            step.get(),
        ) {
            (Ok(start), Ok(stop), 1) => self.slice(start, stop.saturating_sub(start)),
            _ => self.with_step(Step::Stride { start, stop, step }),
        }
    }

    /// The rows whose entries of `mask` are set. It must have one for each row.
    pub fn mask(&self, mask: BooleanBuffer) -> Self {
        self.with_step(Step::Mask(mask))
    }

    /// The first `len` rows, or all if there are fewer.
    pub fn head(&self, len: u64) -> Self {
        self.slice(0, len)
    }

    /// The last `len` rows, or all if there are fewer.
    pub fn tail(&self, len: u64) -> Self {
        self.with_step(Step::Tail(len))
    }

    /// The rows in a stable order, with NaN and then null last.
    pub fn sort_by(&self, keys: &[SortKey]) -> Self {
        self.with_step(Step::Sort(keys.to_vec()))
    }

    /// With `false`, ignores every index, for files that are not trusted.
    pub fn use_indexes(&self, use_indexes: bool) -> Self {
        self.with_query(self.query.with_indexes(use_indexes))
    }

    pub(super) fn build_query(&self, table: &Arc<Snapshot>) -> Result<Query> {
        let (current, steps) = (ViewOrigin::from_snapshot(table), self.query.to_steps());
        let origin = self.origin.unwrap_or(current);
        if current.nrows < origin.nrows
            || (current.moves, current.external_generation)
                != (origin.moves, origin.external_generation)
        {
            bail!(
                Changed,
                "rows have been removed or rewritten since the view was created; create a new view"
            );
        }
        if current.edits != origin.edits && steps.iter().any(Step::reads_values) {
            bail!(Changed, "values have changed since the view was created; create a new view");
        }
        Query::new(
            table.clone(),
            origin.nrows,
            &steps,
            self.query.use_indexes,
            self.table.shared.reads.clone(),
        )
    }

    pub(super) fn resolve_column_names(&self, table: &Snapshot) -> Result<Vec<String>> {
        match &self.query.columns {
            Some(names) => names
                .iter()
                .map(|name| table.get_column_index(name).map(|_| name.clone()))
                .collect(),
            // Omitting a column would lose data silently, so one that cannot be decoded is an
            // error.
            None => Ok(table.column_names()),
        }
    }

    fn run<T>(&self, operation: impl Fn(&Query, &Snapshot) -> Result<T>) -> Result<T> {
        self.table.read(|table| operation(&self.build_query(table)?, table))
    }

    /// The names of the selected columns.
    pub fn column_names(&self) -> Result<Vec<String>> {
        self.table.read(|table| self.resolve_column_names(table))
    }

    /// The schema of the selected columns.
    pub fn schema(&self) -> Result<SchemaRef> {
        self.table.read(|table| table.schema(&self.resolve_column_names(table)?))
    }

    /// Counts the rows, reading only the columns that the filters require.
    pub fn count(&self) -> Result<u64> {
        self.run(|query, _| query.count())
    }

    /// The position of each row in the table.
    pub fn positions(&self) -> Result<Vec<u64>> {
        self.run(|query, _| query.positions())
    }

    /// Runs the filters, and returns the execution report.
    pub fn explain(&self) -> Result<QueryPlan> {
        let mut steps = self.query.to_steps();
        let step_count = steps
            .iter()
            .rposition(|step| matches!(step, Step::Filter(_)))
            .map_or(0, |last| last + 1);
        steps.truncate(step_count);
        self.with_steps(steps).run(|query, _| query.explain())
    }

    /// Reads the rows into a few large batches, and at least one.
    pub fn collect(&self) -> Result<Vec<RecordBatch>> {
        self.run(|query, table| query.collect(&self.resolve_column_names(table)?))
    }

    /// One row for each group of the named `keys`, or one row if there are no keys.
    pub fn aggregate(
        &self,
        keys: &[(String, Expr)],
        aggregates: &[Aggregate],
    ) -> Result<RecordBatch> {
        self.run(|query, _| query.aggregate(keys, aggregates))
    }

    /// A row of statistics for each column.
    pub fn describe(&self) -> Result<RecordBatch> {
        self.run(|query, table| {
            compute::describe(
                table.schema(&self.resolve_column_names(table)?)?.as_ref(),
                &|keys, aggregates| query.aggregate(keys, aggregates),
            )
        })
    }

    /// An independent table in memory with the view's rows. Computed columns become stored ones.
    pub fn copy(&self) -> Result<Table> {
        let (codec, mut index_columns) =
            self.table.read(|table| Ok((table.manifest.preset(), table.row_labels()?.clone())))?;
        let batches = self.batches()?;
        index_columns.retain(|name| batches.schema().field_with_name(name).is_ok());
        Table::memory(batches, &WriteOptions { codec, index_columns, ..WriteOptions::default() })
    }
}
