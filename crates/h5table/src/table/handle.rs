//! The handle of a table: opening it, and reading one state of it at a time.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::{FieldRef, SchemaRef};
use h5table_store::{Options, Reader};
use parking_lot::Mutex;

use super::{File, ValidateOptions};
use crate::expr::Columns;
use crate::format::Snapshot;
use crate::location::normalize_path;
use crate::{Error, Result, bail};

/// A table in an HDF5 file.
///
/// An idle handle holds no lock. Each query sees one committed state, and each change is one
/// transaction. Clones share cached metadata.
///
/// ```
/// use h5table::arrow::array::record_batch;
/// use h5table::{Table, WriteOptions};
///
/// # let directory = tempfile::tempdir()?;
/// let rows = record_batch!(("fare", Float64, [9.5, 160.0, 12.0]))?;
/// let path = directory.path().join("trips.h5");
/// let table = h5table::write(&path, rows.clone(), &WriteOptions::default())?;
/// table.append(rows)?;
/// table.truncate(5)?;
/// assert_eq!(Table::open(&path)?.nrows()?, 5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Table {
    file: File,
    pub(super) shared: Arc<TableState>,
}

pub(super) struct TableState {
    path: String,
    /// The file version and the snapshot that were last read.
    snapshot: Mutex<Option<(u64, Arc<Snapshot>)>>,
    pub reads: Arc<AtomicU64>,
}

impl Table {
    /// Opens the only table in a file or at a URL, for reading.
    pub fn open(location: impl AsRef<Path>) -> Result<Self> {
        Self::open_in(File::open(location, Options::default())?, None)
    }

    /// Opens the table at `path` in `file`, or its only table.
    pub fn open_in(file: File, path: Option<&str>) -> Result<Self> {
        let path = match path {
            Some(path) => normalize_path(path),
            None => find_only_table(&file).map_err(|error| error.in_file(file.name()))?,
        };
        let table = Self::from_parts(file, path);
        table.read(|_| Ok(()))?;
        Ok(table)
    }

    pub(super) fn from_parts(file: File, path: String) -> Self {
        let shared =
            Arc::new(TableState { path, snapshot: Mutex::default(), reads: Arc::default() });
        Self { file, shared }
    }

    /// The same table through `file`, which is another handle of its file.
    pub(super) fn with_file(&self, file: File) -> Self {
        Self { file, shared: self.shared.clone() }
    }

    /// The same table, outside any transaction.
    #[doc(hidden)]
    pub fn leave_transaction(&self) -> Self {
        self.with_file(self.file.leave_transaction())
    }

    /// The file that contains the table.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The path of the table in its file.
    pub fn path(&self) -> &str {
        &self.shared.path
    }

    /// Whether the table is in an in-memory file.
    pub fn is_in_memory(&self) -> bool {
        self.file.is_in_memory()
    }

    /// Whether both handles refer to the same table.
    pub(crate) fn is_same_table(&self, other: &Self) -> bool {
        self.path() == other.path() && self.file.is_same_file(&other.file)
    }

    /// The number of column chunks that queries on this handle have read.
    pub fn chunks_read(&self) -> u64 {
        self.shared.reads.load(Ordering::Relaxed)
    }

    /// Adds the file name and the table path to `error`.
    pub(crate) fn add_error_context(&self, error: Error) -> Error {
        error.in_object(self.path()).in_file(self.file().name())
    }

    /// Returns the snapshot for the version of `reader`, from the cache if possible.
    pub(super) fn open_snapshot(&self, reader: &Reader) -> Result<Arc<Snapshot>> {
        // Never wait: in a forked child, the lock may belong to a thread that no longer exists.
        let cached = self.shared.snapshot.try_lock().and_then(|cache| cache.clone());
        if let Some((_, snapshot)) = cached.filter(|(version, _)| *version == reader.version()) {
            return Ok(snapshot);
        }
        let snapshot = Arc::new(Snapshot::open(reader.container(), self.path())?);
        let entry = (reader.version(), snapshot.clone());
        let old = self.shared.snapshot.try_lock().map(|mut cache| cache.replace(entry));
        drop(old);
        Ok(snapshot)
    }

    /// Runs `operation` on a consistent snapshot of the table.
    pub(crate) fn read<T>(&self, operation: impl Fn(&Arc<Snapshot>) -> Result<T>) -> Result<T> {
        let result = self.file.run_reader(|reader| operation(&self.open_snapshot(reader)?));
        result.map_err(|error| self.add_error_context(error))
    }

    /// The number of rows, not counting deleted ones.
    pub fn nrows(&self) -> Result<u64> {
        self.read(|table| table.count_live_rows_before(table.nrows))
    }

    /// The names of all columns, in table order.
    pub fn column_names(&self) -> Result<Vec<String>> {
        self.read(|table| Ok(table.column_names()))
    }

    /// The fields of the columns that can be decoded.
    pub fn schema(&self) -> Result<SchemaRef> {
        self.read(|table| table.schema(&table.list_readable_columns()))
    }

    /// The schema of rows to append: every column that is not computed.
    pub fn input_schema(&self) -> Result<SchemaRef> {
        let buffered =
            self.file.row_buffer.as_ref().and_then(|buffer| buffer.get_input_schema(self.path()));
        buffered.map_or_else(|| self.read(|table| table.input_schema()), Ok)
    }

    /// The field of one column.
    pub fn field(&self, name: &str) -> Result<FieldRef> {
        self.read(|table| table.field(name))
    }

    /// Checks the consistency rules of H5Col, and returns the first violation as an error.
    pub fn validate(&self) -> Result<()> {
        self.validate_with(&ValidateOptions::default())
    }

    /// Like [`Table::validate`], with `options`.
    pub fn validate_with(&self, options: &ValidateOptions) -> Result<()> {
        self.read(|table| crate::validate::validate_table(table, options.deep))
    }
}

fn find_only_table(file: &File) -> Result<String> {
    let mut paths = super::files::find_tables(file, false)?;
    if paths.is_empty() {
        paths = super::files::find_tables(file, true)?;
    }
    match paths.as_slice() {
        [only] => Ok(only.clone()),
        [] => bail!(NotFound, "the file contains no table"),
        paths => bail!(
            Invalid,
            "the file contains {} tables; specify one of {}",
            paths.len(),
            paths[..paths.len().min(20)].join(", ")
        ),
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({}:{})", self.file().name(), self.path())
    }
}
