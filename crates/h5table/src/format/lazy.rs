//! A value that is loaded on first use.

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::Result;

/// Loaded once, by one thread. A failure is not cached, since the next try may succeed.
pub(crate) struct Lazy<T> {
    value: OnceLock<Result<T>>,
    load_lock: Mutex<()>,
}

impl<T> Lazy<T> {
    pub fn new() -> Self {
        Self { value: OnceLock::new(), load_lock: Mutex::new(()) }
    }

    /// Wraps a value that is already loaded, or a permanent error.
    pub fn from_result(result: Result<T>) -> Self {
        Self { value: result.into(), load_lock: Mutex::new(()) }
    }

    pub fn get_or_load(&self, load: impl FnOnce() -> Result<T>) -> Result<&T> {
        let value = match self.value.get() {
            Some(value) => value,
            None => {
                let _guard = self.load_lock.lock();
                match self.value.get() {
                    Some(value) => value,
                    None => load().map(|loaded| self.value.get_or_init(|| Ok(loaded)))?,
                }
            }
        };
        value.as_ref().map_err(Clone::clone)
    }
}
