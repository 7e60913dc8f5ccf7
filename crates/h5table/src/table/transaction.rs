//! Transactions: several changes to a file, in one commit.

use std::sync::Arc;

use h5table_store as store;

use super::row_buffer::{RowBuffer, WriterGuard};
use super::{File, Table};
use crate::{Result, bail, error};

/// Changes to the tables of one file that take effect together. Dropping it rolls them back.
///
/// Writes go through the handles that it returns. Every other handle sees the last commit, and its
/// writes wait. A call that fails undoes its own changes, and leaves the transaction usable.
///
/// ```
/// use h5table::arrow::array::record_batch;
/// use h5table::{Table, WriteOptions};
///
/// let rows = record_batch!(("fare", Float64, [9.5]))?;
/// let table = Table::memory(rows.clone(), &WriteOptions::default())?;
///
/// let transaction = table.transaction()?;
/// let joined = transaction.join(&table)?;
/// joined.append(rows)?;
/// assert_eq!((joined.nrows()?, table.nrows()?), (2, 1));
/// transaction.commit()?;
/// assert_eq!(table.nrows()?, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a transaction rolls back unless it is committed"]
pub struct Transaction {
    file: File,
    row_buffer: ClosingRowBuffer,
    inner: store::Transaction,
    /// Dropped last: the enclosing buffer must accept no rows until this transaction has ended.
    _guard: Option<WriterGuard>,
}

/// Discards its rows on drop.
struct ClosingRowBuffer(Arc<RowBuffer>);

impl Drop for ClosingRowBuffer {
    fn drop(&mut self) {
        let _ = self.0.close(None);
    }
}

impl Transaction {
    /// The file, as this transaction sees and changes it.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// A handle like `file` that goes through this transaction, unless `file` is another file.
    #[doc(hidden)]
    pub fn try_join_file(&self, file: &File) -> Option<File> {
        let store = self.inner.join(&file.store)?;
        Some(file.with_store(store, Some(self.row_buffer.0.clone())))
    }

    /// A handle of `table` that goes through this transaction. It fails once that has ended.
    pub fn join(&self, table: &Table) -> Result<Table> {
        let file = self.try_join_file(table.file()).ok_or_else(|| {
            table.add_error_context(error!(
                Invalid,
                "the transaction is on another file, {}",
                self.file.name()
            ))
        })?;
        Ok(table.with_file(file))
    }

    /// Makes the changes durable. A nested transaction leaves that to the outermost.
    pub fn commit(self) -> Result<()> {
        let flushed = self.row_buffer.0.close(Some(self.inner.container()));
        flushed.map_err(|error| error.in_file(self.file.name()))?;
        self.inner.commit()
    }
}

impl File {
    /// Begins a transaction. On a handle that belongs to one, the new one is nested in it.
    pub fn transaction(&self) -> Result<Transaction> {
        if !self.is_atomic() {
            bail!(
                Unsupported,
                "h5py cannot undo writes; for a transaction, open the file by its path"
            );
        }
        let (inner, _guard) = self.begin_write()?;
        let store = inner.join(&self.store).expect("a transaction is on the file that began it");
        let row_buffer = Arc::new(RowBuffer::new(store.clone()));
        let file = self.with_store(store, Some(row_buffer.clone()));
        Ok(Transaction { file, row_buffer: ClosingRowBuffer(row_buffer), inner, _guard })
    }
}

impl Table {
    /// Begins a transaction on the table's file. Write through [`Transaction::join`].
    pub fn transaction(&self) -> Result<Transaction> {
        self.file().transaction().map_err(|error| self.add_error_context(error))
    }
}
