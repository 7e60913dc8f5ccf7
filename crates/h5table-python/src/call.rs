//! Calls the library with the interpreter released, and stops it on Ctrl-C.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::error::to_exception;

/// A signal check acquires the GIL, which another thread may be slow to release.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// h5py's global lock, once a table has been opened through h5py.
static H5PY_LOCK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

thread_local! {
    /// The time of the next signal check. `None` outside `run`.
    static NEXT_SIGNAL_CHECK: Cell<Option<Instant>> = const { Cell::new(None) };
    /// An exception from a Python callback, which the library's error type cannot carry.
    static PENDING_EXCEPTION: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs `operation` without the interpreter lock, and raises its error.
pub fn run<T: Send, E: Into<h5table::Error>>(
    py: Python<'_>,
    operation: impl FnOnce() -> Result<T, E> + Send,
) -> PyResult<T> {
    let released_locks = release_h5py_lock(py)?;
    let outer_deadline = NEXT_SIGNAL_CHECK.replace(Some(Instant::now() + SIGNAL_CHECK_INTERVAL));
    let result = py.detach(|| operation().map_err(Into::into));
    NEXT_SIGNAL_CHECK.set(outer_deadline);
    for lock in released_locks {
        lock.call_method0(py, "acquire")?;
    }
    match PENDING_EXCEPTION.take() {
        Some(raised) => Err(raised),
        None => result.map_err(to_exception),
    }
}

/// Registers h5py's global lock, which `run` releases during each call.
pub fn register_h5py_lock(lock: Bound<'_, PyAny>) {
    H5PY_LOCK.get_or_init(lock.py(), || lock.clone().unbind());
}

/// h5py holds its lock around callbacks, as in `visititems`, and worker threads would deadlock
/// on it. Returns one entry for each recursive acquisition.
fn release_h5py_lock(py: Python<'_>) -> PyResult<Vec<&'static Py<PyAny>>> {
    let mut released_locks = Vec::new();
    while let Some(lock) = H5PY_LOCK.get(py)
        && lock.call_method0(py, intern!(py, "_is_owned"))?.is_truthy(py)?
    {
        lock.call_method0(py, "release")?;
        released_locks.push(lock);
    }
    Ok(released_locks)
}

/// Makes the current `run` on this thread raise `error` instead of its own result.
pub fn defer_exception(error: PyErr) {
    if NEXT_SIGNAL_CHECK.get().is_some() {
        PENDING_EXCEPTION.set(Some(error));
    }
}

/// Whether a signal handler raised, as Python's own does after Ctrl-C.
pub fn is_interrupted() -> bool {
    let now = Instant::now();
    if NEXT_SIGNAL_CHECK.get().is_none_or(|next| now < next) {
        return false;
    }
    NEXT_SIGNAL_CHECK.set(Some(now + SIGNAL_CHECK_INTERVAL));
    Python::attach(|py| py.check_signals()).map_err(defer_exception).is_err()
}
