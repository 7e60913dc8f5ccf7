//! Routes each call to the transaction of the `with` block that it runs in.
//!
//! A block belongs to one `contextvars.Context`. An asyncio task or a thread has a context of its own,
//! even if that is a copy of the block's, and so never joins.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use h5table::{Error, ErrorKind, File, Table};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::call::run;
use crate::error::to_exception;

/// The access that a call needs to a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

struct Block {
    transaction: Mutex<Option<h5table::Transaction>>,
    /// The token of a `ContextVar.set` in the block's context.
    context_token: Mutex<Py<PyAny>>,
    thread: ThreadId,
}

/// Outermost first. Locked only while the interpreter is attached, and never across a call into it.
static OPEN_BLOCKS: Mutex<Vec<Arc<Block>>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn get_context_variable(py: Python<'_>) -> PyResult<&Bound<'_, PyAny>> {
    static VARIABLE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let create = || {
        py.import("contextvars")?
            .call_method1("ContextVar", ("h5table.transaction",))
            .map(Bound::unbind)
    };
    Ok(VARIABLE.get_or_try_init(py, create)?.bind(py))
}

fn create_context_token(py: Python<'_>) -> PyResult<Py<PyAny>> {
    Ok(get_context_variable(py)?.call_method1(intern!(py, "set"), (py.None(),))?.unbind())
}

impl Block {
    /// Python offers one test of a context's identity: only the one that created a token can reset it.
    fn is_in_current_context(&self, py: Python<'_>) -> PyResult<bool> {
        let token = lock(&self.context_token).clone_ref(py);
        let is_current =
            get_context_variable(py)?.call_method1(intern!(py, "reset"), (token,)).is_ok();
        if is_current {
            let token = create_context_token(py)?;
            *lock(&self.context_token) = token;
        }
        Ok(is_current)
    }

    /// A forked child inherits its parent's blocks, whose transactions are not open to it.
    fn with_open_transaction<T>(
        &self,
        operation: impl FnOnce(&h5table::Transaction) -> Option<T>,
    ) -> Option<T> {
        lock(&self.transaction)
            .as_ref()
            .filter(|open| open.file().is_in_transaction())
            .and_then(operation)
    }
}

/// The result of `join` for the innermost block of this context on a file, if there is one.
fn find_in_blocks<T>(
    py: Python<'_>,
    access: Access,
    file: &File,
    join: impl Fn(&h5table::Transaction) -> Option<T>,
) -> PyResult<Option<T>> {
    let blocks = lock(&OPEN_BLOCKS).clone();
    for block in blocks.iter().rev() {
        let Some(joined) = block.with_open_transaction(&join) else { continue };
        if block.is_in_current_context(py)? {
            return Ok(Some(joined));
        }
        // Waiting would deadlock: the block's task runs on this thread.
        if access == Access::Write && block.thread == thread::current().id() {
            let kind = ErrorKind::Busy;
            let cause = "another task of this thread has a transaction open on the file";
            return Err(to_exception(Error::new(kind, cause).in_file(file.name())));
        }
    }
    Ok(None)
}

/// The handle of `file` that a call from the current context uses.
pub fn resolve_file(py: Python<'_>, file: &File, access: Access) -> PyResult<File> {
    let joined = find_in_blocks(py, access, file, |transaction| transaction.try_join_file(file))?;
    Ok(joined.unwrap_or_else(|| file.clone()))
}

/// The handle of `table` that a call from the current context uses.
pub fn resolve_table(py: Python<'_>, table: &Table, access: Access) -> PyResult<Table> {
    let joined =
        find_in_blocks(py, access, table.file(), |transaction| transaction.join(table).ok())?;
    Ok(joined.unwrap_or_else(|| table.clone()))
}

/// An open transaction, as a context manager. It rolls back if it is dropped.
#[pyclass(frozen, module = "h5table._core")]
pub struct Transaction(Arc<Block>);

impl Transaction {
    /// Begins a transaction on `file`, nested in the current context's if that has one.
    pub fn begin(py: Python<'_>, file: &File) -> PyResult<Self> {
        let (file, context_token) =
            (resolve_file(py, file, Access::Write)?, create_context_token(py)?);
        let block = Arc::new(Block {
            transaction: Mutex::new(Some(run(py, || file.transaction())?)),
            context_token: context_token.into(),
            thread: thread::current().id(),
        });
        lock(&OPEN_BLOCKS).push(block.clone());
        Ok(Self(block))
    }

    fn take_transaction(&self) -> Option<h5table::Transaction> {
        lock(&OPEN_BLOCKS).retain(|block| !Arc::ptr_eq(block, &self.0));
        lock(&self.0.transaction).take()
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        self.take_transaction();
    }
}

#[pymethods]
impl Transaction {
    fn __enter__(&self) {}

    fn __exit__(
        &self,
        error_type: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let (transaction, has_succeeded) = (self.take_transaction(), error_type.is_none());
        run(error_type.py(), move || {
            transaction.filter(|_| has_succeeded).map_or(Ok(()), h5table::Transaction::commit)
        })
    }
}
