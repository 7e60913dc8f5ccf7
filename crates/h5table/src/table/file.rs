//! The handle of a file, through which every read and every write of a table goes.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use h5table_store as store;
use h5table_store::{Container, Options, Reader};

use super::row_buffer::{RowBuffer, WriterGuard};
use crate::{ErrorKind, Result, error};

/// An HDF5 file: on a disk, at a URL, in memory, or open in another library. Clones share it.
///
/// A handle from a [`Transaction`](super::Transaction) reads and writes through that transaction.
///
/// ```
/// use h5table::arrow::array::record_batch;
/// use h5table::{File, Mode, Options, Table, WriteOptions};
///
/// # let directory = tempfile::tempdir()?;
/// let rows = record_batch!(("fare", Float64, [9.5, 160.0, 12.0]))?;
/// let path = directory.path().join("trips.h5");
/// let file = File::open(path, Options { mode: Mode::Create, ..Options::default() })?;
/// let options = WriteOptions { table: "trips".into(), ..WriteOptions::default() };
/// Table::write_in(file.clone(), rows, &options)?;
/// assert_eq!(Table::open_in(file, Some("/trips"))?.nrows()?, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct File {
    pub(super) store: store::File,
    /// Set in memory and in a transaction, where single rows are written in batches.
    pub(super) row_buffer: Option<Arc<RowBuffer>>,
    /// The buffer of a file in memory, which applies outside its transactions.
    memory_row_buffer: Option<Arc<RowBuffer>>,
}

impl From<store::File> for File {
    fn from(store: store::File) -> Self {
        Self { store, row_buffer: None, memory_row_buffer: None }
    }
}

impl File {
    /// Opens a path, or an `http://`, `https://` or `s3://` URL.
    ///
    /// Fails if `location` is not valid UTF-8.
    pub fn open(location: impl AsRef<Path>, options: Options) -> Result<Self> {
        Ok(store::File::open(path_to_str(location.as_ref())?, options)?.into())
    }

    /// A new, empty file in memory.
    pub fn memory() -> Result<Self> {
        let store = store::File::memory()?;
        let row_buffer = Some(Arc::new(RowBuffer::new(store.clone())));
        Ok(Self { store, memory_row_buffer: row_buffer.clone(), row_buffer })
    }

    /// The path or URL for messages, without credentials.
    pub fn name(&self) -> String {
        self.store.name()
    }

    /// Whether the file was created by [`File::memory`].
    pub fn is_in_memory(&self) -> bool {
        self.memory_row_buffer.is_some()
    }

    /// Whether transactions are atomic. False for a file that another library has open.
    pub fn is_atomic(&self) -> bool {
        self.store.is_atomic()
    }

    /// Whether this handle belongs to a transaction that is still open.
    pub fn is_in_transaction(&self) -> bool {
        self.store.is_in_transaction()
    }

    /// Whether both handles refer to the same file, under any of its names.
    pub fn is_same_file(&self, other: &Self) -> bool {
        self.store.is_same_file(&other.store)
    }

    /// The same file, outside any transaction.
    #[doc(hidden)]
    pub fn leave_transaction(&self) -> Self {
        self.with_store(self.store.leave_transaction(), self.memory_row_buffer.clone())
    }

    pub(super) fn with_store(
        &self,
        store: store::File,
        row_buffer: Option<Arc<RowBuffer>>,
    ) -> Self {
        Self { store, row_buffer, memory_row_buffer: self.memory_row_buffer.clone() }
    }

    /// Flushes buffered rows, and returns the store's handle.
    pub(crate) fn flush_to_store(&self) -> Result<&store::File> {
        self.row_buffer.as_ref().map_or(Ok(()), |buffer| buffer.flush())?;
        Ok(&self.store)
    }

    /// Runs `operation` on a consistent snapshot of the file's objects.
    #[doc(hidden)]
    pub fn read<T>(&self, operation: impl Fn(&Arc<dyn Container>) -> Result<T>) -> Result<T> {
        self.run_reader(|reader| operation(reader.container()))
    }

    /// Runs `operation` on a snapshot, and retries if an external write invalidates it.
    pub(super) fn run_reader<T>(&self, operation: impl Fn(&Reader) -> Result<T>) -> Result<T> {
        let store = self.flush_to_store()?;
        let reader = store.read()?;
        let result = operation(&reader);
        let is_changed_on_server = reader.container().is_remote()
            && result.as_ref().is_err_and(|error| *error.kind() == ErrorKind::Changed);
        if !reader.is_invalidated() && !is_changed_on_server {
            return result;
        }
        drop((reader, result));
        operation(&store.read_locked()?)
    }

    /// Flushes buffered rows, and begins a write.
    pub(super) fn begin_write(&self) -> Result<(store::Transaction, Option<WriterGuard>)> {
        self.store.check_writable()?;
        let guard = self.row_buffer.as_ref().map(RowBuffer::register_writer).transpose()?;
        Ok((self.store.write()?, guard))
    }

    /// Atomically replaces the file with what `fill` copies from it into an empty one.
    pub(super) fn rebuild(
        &self,
        fill: impl FnOnce(&Arc<dyn Container>, &Arc<dyn Container>) -> store::Result<()>,
    ) -> Result<()> {
        let _guard = self.row_buffer.as_ref().map(RowBuffer::register_writer).transpose()?;
        self.store.rebuild(fill)
    }

    /// Runs `operation` as one transaction. If it fails, nothing has changed.
    pub(crate) fn write<T>(
        &self,
        operation: impl FnOnce(&Arc<dyn Container>) -> Result<T>,
    ) -> Result<T> {
        let write = self.begin_write()?;
        let result = operation(write.0.container())?;
        write.0.commit()?;
        Ok(result)
    }
}

/// Locations are stored as text, since they may be URLs and are serialized in partitions.
pub(super) fn path_to_str(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| error!(Invalid, "the path is not valid UTF-8").in_file(path.display()))
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}
