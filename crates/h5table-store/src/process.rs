//! Process-wide state: the global libhdf5 lock and the fork count.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::SystemTime;

use crate::disk::platform::register_fork_handlers;

// The standard mutex keeps no queue of waiters in user space, so a forked child can unlock it.
static MUTEX: Mutex<()> = Mutex::new(());
static FORK_COUNT: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static LOCK_DEPTH: Cell<usize> = const { Cell::new(0) };
    // Without a destructor, so that it still works while other thread-locals are dropped.
    static MUTEX_GUARD: std::mem::ManuallyDrop<RefCell<Option<MutexGuard<'static, ()>>>> =
        const { std::mem::ManuallyDrop::new(RefCell::new(None)) };
}

/// Holds the lock. It is reentrant, and `fork` waits for it, so a child inherits consistent state.
pub(crate) struct Guard(PhantomData<*const ()>);

pub(crate) fn lock() -> Guard {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers only take and release the lock, on the forking thread.
        unsafe { register_fork_handlers(acquire, release, release_in_child) };
    });
    acquire();
    Guard(PhantomData)
}

/// Fails if the caller has interrupted the call.
pub(crate) fn check_interrupt() -> crate::Result<()> {
    // The hook may wait for a thread that in turn waits for the process's lock.
    if LOCK_DEPTH.get() > 0 {
        h5table_base::interrupt::check_without_hook()
    } else {
        h5table_base::interrupt::check()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        release();
    }
}

extern "C" fn acquire() {
    if LOCK_DEPTH.replace(LOCK_DEPTH.get() + 1) == 0 {
        let guard = MUTEX.lock().unwrap_or_else(PoisonError::into_inner);
        MUTEX_GUARD.with(|held| held.replace(Some(guard)));
    }
}

extern "C" fn release() {
    if LOCK_DEPTH.replace(LOCK_DEPTH.get() - 1) == 1 {
        MUTEX_GUARD.with(|held| held.take());
    }
}

extern "C" fn release_in_child() {
    FORK_COUNT.fetch_add(1, Ordering::Relaxed);
    release();
}

/// The fork count when a value was created, which identifies its process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ForkGeneration(u64);

impl ForkGeneration {
    pub fn now() -> Self {
        Self(FORK_COUNT.load(Ordering::Relaxed))
    }

    /// Whether this is a forked child, which must not use or release the parent's locks and handles.
    pub fn is_inherited(self) -> bool {
        self != Self::now()
    }
}

/// A number that no earlier call returned.
pub(crate) fn generate_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A number that no other process is likely to generate, not even a forked child.
pub(crate) fn generate_random() -> u64 {
    RandomState::new().hash_one((std::process::id(), SystemTime::now()))
}
