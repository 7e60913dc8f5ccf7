//! Many files, read as one table.
//!
//! Files are opened one at a time, when a query reaches them. Each applies the filters itself,
//! so one whose zone maps rule out every row has none of its data read.

use std::num::NonZeroI64;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use h5table_store::Options;

use super::file::path_to_str;
use super::query::{LazyQuery, are_all_sorts, extends_with_filters};
use super::{File, Partition, Table, View};
use crate::compute::{self, Aggregate, Grouping, SORT_MEMORY, SortKey, cast_exact};
use crate::expr::{Columns, Expr};
use crate::location::{is_url, to_absolute_location};
use crate::scan::Step;
use crate::schema::unify_schemas;
use crate::{Batches, Error, ErrorKind, Result, bail, error, parallel};

struct SourceFiles {
    locations: Vec<String>,
    table: Option<String>,
    options: Options,
    /// The common columns, with types widened to fit every file.
    schema: SchemaRef,
    column_names: Vec<String>,
    chunks_read: AtomicU64,
}

/// A lazy, read-only view of the rows of several files, one file after another.
///
/// ```
/// use h5table::arrow::array::record_batch;
/// use h5table::expr::field;
/// use h5table::{Options, TableSet, WriteOptions};
///
/// # let directory = tempfile::tempdir()?;
/// let rows = record_batch!(("fare", Float64, [9.5, 160.0, 12.0]))?;
/// for name in ["january.h5", "february.h5"] {
///     h5table::write(directory.path().join(name), rows.clone(), &WriteOptions::default())?;
/// }
/// let trips = TableSet::open(&[directory.path().join("*.h5")], None, Options::default())?;
/// assert_eq!(trips.filter(field("fare").gt(150)).count()?, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct TableSet {
    files: Arc<SourceFiles>,
    query: LazyQuery,
}

/// A view of one file. On drop, its chunk reads are added to the set's counter.
struct FileView(View, Arc<SourceFiles>);

impl Drop for FileView {
    fn drop(&mut self) {
        self.1.chunks_read.fetch_add(self.0.table().chunks_read(), Ordering::Relaxed);
    }
}

/// Expands a glob, in name order. A URL or an existing file is not treated as a pattern.
fn expand_pattern(pattern: &str) -> Result<Vec<String>> {
    if is_url(pattern) || Path::new(pattern).is_file() {
        return Ok(vec![to_absolute_location(pattern)?]);
    }
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
    let paths = glob::glob_with(pattern, options)
        .map_err(|cause| error!(Invalid, "{cause}").in_file(pattern))?;
    let paths = paths
        .map(|path| to_absolute_location(&path.map_err(std::io::Error::from)?.to_string_lossy()));
    match paths.collect::<Result<Vec<_>>>()? {
        paths if paths.is_empty() => {
            Err(Error::new(ErrorKind::Io(std::io::ErrorKind::NotFound), "no file matches")
                .in_file(pattern))
        }
        paths => Ok(paths),
    }
}

impl TableSet {
    /// Opens the table at `table`, or the only one, in each of some paths, globs or URLs.
    ///
    /// The files must have the same columns, in any order. Their types may differ in width.
    pub fn open(
        patterns: &[impl AsRef<Path>],
        table: Option<&str>,
        options: Options,
    ) -> Result<Self> {
        let locations = patterns
            .iter()
            .map(|pattern| expand_pattern(path_to_str(pattern.as_ref())?))
            .collect::<Result<Vec<_>>>()?
            .concat();
        let mut schema: Option<SchemaRef> = None;
        for location in &locations {
            parallel::check_interrupt()?;
            let table = Table::open_in(File::open(location, options)?, table)?;
            let next = table.live_view().schema()?;
            schema = Some(match schema {
                Some(common) => unify_schemas(&common, &next)
                    .map_err(|error| table.add_error_context(error))?
                    .into(),
                None => next,
            });
        }
        let Some(schema) = schema else {
            bail!(Invalid, "a set of tables needs at least one file")
        };
        let column_names = schema.fields().iter().map(|field| field.name().clone()).collect();
        let files = SourceFiles {
            locations,
            table: table.map(Into::into),
            options,
            schema,
            column_names,
            chunks_read: 0.into(),
        };
        Ok(Self { files: files.into(), query: LazyQuery::new() })
    }

    /// The files, in the order of their rows.
    pub fn locations(&self) -> &[String] {
        &self.files.locations
    }

    /// The number of column chunks that queries on this set have read.
    pub fn chunks_read(&self) -> u64 {
        self.files.chunks_read.load(Ordering::Relaxed)
    }

    /// The rows for which `predicate` is true.
    pub fn filter(&self, predicate: Expr) -> Self {
        self.with_step(Step::Filter(predicate))
    }

    /// These columns, in this order.
    pub fn select(&self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with_query(self.query.with_columns(columns))
    }

    /// The rows in a stable order, with NaN and then null last.
    pub fn sort_by(&self, keys: &[SortKey]) -> Self {
        self.with_step(Step::Sort(keys.to_vec()))
    }

    /// At most `len` rows, after the first `offset`.
    pub fn slice(&self, offset: u64, len: u64) -> Self {
        self.with_step(Step::Slice { offset, len })
    }

    /// The rows that the Python slice `start:stop:step` selects. The step must be 1.
    pub fn slice_by(
        &self,
        start: Option<i64>,
        stop: Option<i64>,
        step: NonZeroI64,
    ) -> Result<Self> {
        if step.get() != 1 {
            bail!(Unsupported, "a set of files cannot be sliced with the step {step}");
        }
        let (start, len) = crate::scan::resolve_slice(start, stop, 1, self.count()?);
        Ok(self.slice(start as u64, len))
    }

    /// As [`View::is_filtered_from`].
    #[doc(hidden)]
    pub fn is_filtered_from(&self, source: &Self) -> bool {
        let (filters, steps) = self.query.split_pushdown_filters();
        let (source_filters, source_steps) = source.query.split_pushdown_filters();
        self.locations() == source.locations()
            && self.files.table == source.files.table
            && filters.starts_with(&source_filters)
            && extends_with_filters(&steps, &source_steps)
    }

    /// With `false`, ignores every index, for files that are not trusted.
    pub fn use_indexes(&self, use_indexes: bool) -> Self {
        self.with_query(self.query.with_indexes(use_indexes))
    }

    fn with_query(&self, query: LazyQuery) -> Self {
        Self { files: self.files.clone(), query }
    }

    fn with_step(&self, step: Step) -> Self {
        self.with_query(self.query.with_step(step))
    }

    fn get_columns(&self) -> &[String] {
        self.query.columns.as_deref().unwrap_or(&self.files.column_names)
    }

    /// The schema of the selected columns.
    pub fn schema(&self) -> Result<SchemaRef> {
        self.project_schema(self.get_columns())
    }

    fn project_schema(&self, names: &[String]) -> Result<SchemaRef> {
        let fields = names.iter().map(|name| Columns::field(&*self.files.schema, name));
        Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
    }

    fn open_file_view(&self, location: &str) -> Result<FileView> {
        parallel::check_interrupt()?;
        let table =
            Table::open_in(File::open(location, self.files.options)?, self.files.table.as_deref())?;
        let (filters, _) = self.query.split_pushdown_filters();
        let view = table.live_view().use_indexes(self.query.use_indexes);
        let view = filters.into_iter().fold(view, |view, filter| view.filter(filter));
        Ok(FileView(view, self.files.clone()))
    }

    /// The number of rows.
    pub fn count(&self) -> Result<u64> {
        let (_, steps) = self.query.split_pushdown_filters();
        if are_all_sorts(&steps) {
            return self
                .locations()
                .iter()
                .map(|location| self.open_file_view(location)?.0.count())
                .sum();
        }
        self.select(self.get_columns().first())
            .batches()?
            .map(|batch| Ok(batch?.num_rows() as u64))
            .sum()
    }

    /// Splits each file as [`View::partitions`] does. A file that is ruled out has no partition.
    pub fn partitions(&self, rows: u64) -> Result<Vec<Partition>> {
        let (_, steps) = self.query.split_pushdown_filters();
        if !steps.is_empty() {
            bail!(
                Unsupported,
                "cannot partition a sorted or sliced set of files; apply those steps after partitioning"
            );
        }
        let split = |location: &String| {
            self.open_file_view(location)?.0.select(self.get_columns()).partitions(rows)
        };
        Ok(self.locations().iter().map(split).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Streams the rows in bounded memory.
    pub fn batches(&self) -> Result<Batches> {
        let (filters, steps) = self.query.split_pushdown_filters();
        let mut input_columns = self.get_columns().to_vec();
        for step in &steps {
            match step {
                Step::Filter(predicate) => {
                    input_columns.extend_from_slice(predicate.bind(&*self.files.schema)?.columns())
                }
                Step::Sort(keys) => input_columns.extend(keys.iter().map(|key| key.column.clone())),
                _ => {}
            }
        }
        input_columns.sort();
        input_columns.dedup();
        let mut batches = self.concat_files(input_columns, &filters)?;
        for (index, step) in steps.iter().enumerate() {
            batches = match (step, steps.get(index + 1)) {
                (Step::Filter(predicate), _) => filter_batches(batches, predicate)?,
                (Step::Sort(keys), Some(Step::Slice { offset, len })) => compute::sort(
                    batches,
                    keys,
                    offset.saturating_add(*len).try_into().ok(),
                    SORT_MEMORY,
                )?,
                (Step::Sort(keys), _) => compute::sort(batches, keys, None, SORT_MEMORY)?,
                (Step::Slice { offset, len }, _) => slice_batches(batches, *offset, *len),
                (step, _) => bail!(Unsupported, "a set of files does not support {step:?}"),
            };
        }
        let schema = self.schema()?;
        Ok(Batches::new(schema.clone(), batches.map(move |batch| conform_batch(&batch?, &schema))))
    }

    fn concat_files(&self, columns: Vec<String>, filters: &[Expr]) -> Result<Batches> {
        let schema = self.project_schema(&columns)?;
        // Report an invalid filter now, not when the stream is first read.
        for filter in filters {
            filter.bind_predicate(&*self.files.schema)?;
        }
        let (set, target) = (self.clone(), schema.clone());
        let read = move |location: String| -> Box<dyn Iterator<Item = Result<RecordBatch>> + Send> {
            let target = target.clone();
            match set
                .open_file_view(&location)
                .and_then(|file_view| Ok((file_view.0.select(&columns).batches()?, file_view)))
            {
                Ok((batches, file_view)) => Box::new(batches.map(move |batch| {
                    let file_view = &file_view;
                    conform_batch(&batch?, &target)
                        .map_err(|error| file_view.0.table().add_error_context(error))
                })),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        };
        Ok(Batches::new(schema, self.files.locations.clone().into_iter().flat_map(read)))
    }

    /// One row for each group of the named `keys`, or one row if there are no keys.
    pub fn aggregate(
        &self,
        keys: &[(String, Expr)],
        aggregates: &[Aggregate],
    ) -> Result<RecordBatch> {
        let grouping = Grouping::new(keys, aggregates, &*self.files.schema)?;
        let mut columns = grouping.columns();
        if columns.is_empty() {
            columns.extend(self.get_columns().first().cloned());
        }
        let mut batches = self.select(columns).batches()?;
        let mut total = grouping.create_empty();
        loop {
            let round: Vec<_> =
                batches.by_ref().take(4 * parallel::get_thread_count()).collect::<Result<_>>()?;
            if round.is_empty() {
                return grouping.finish(total);
            }
            for partial in parallel::map(round, |batch| grouping.reduce_batch(&batch))? {
                grouping.merge(&mut total, partial)?;
            }
        }
    }
}

/// Projects and casts `batch` to `schema`.
fn conform_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = schema.fields().iter().map(|field| {
        let column = batch.column(batch.schema_ref().index_of(field.name())?);
        cast_exact(column, field.data_type())
            .map_err(|error| error!(Schema, "column '{}', {}", field.name(), error.cause()))
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.collect::<Result<_>>()?,
        &options,
    )?)
}

fn filter_batches(batches: Batches, predicate: &Expr) -> Result<Batches> {
    let schema = batches.schema();
    let condition = Expr::And(vec![predicate.clone()]).bind(&*schema)?;
    let filter_batch = move |batch: RecordBatch| {
        Ok(filter_record_batch(&batch, condition.evaluate(&batch)?.as_boolean())?)
    };
    Ok(Batches::new(schema, batches.map(move |batch| filter_batch(batch?))))
}

fn slice_batches(mut batches: Batches, mut offset: u64, mut len: u64) -> Batches {
    let schema = batches.schema();
    let next = move || {
        let batch = (len > 0).then(|| batches.next())??;
        Some(batch.map(|batch| {
            let skipped_count = offset.min(batch.num_rows() as u64);
            let retained_count = len.min(batch.num_rows() as u64 - skipped_count);
            (offset, len) = (offset - skipped_count, len - retained_count);
            batch.slice(skipped_count as usize, retained_count as usize)
        }))
    };
    Batches::new(schema, std::iter::from_fn(next))
}
