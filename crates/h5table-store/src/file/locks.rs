//! The locks of readers and writers, and waiting for them.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::location::OpenedLocation;
use super::snapshot::SnapshotWriter;
use crate::bail;
use crate::disk::{Disk, Lock};
use crate::process::ForkGeneration;
use crate::{ErrorKind, Result};

/// How long a waiting writer prevents new readers from taking [`Lock::Shared`].
const MAX_PENDING_DURATION: Duration = Duration::from_millis(250);

/// A limit on all the waits of one step.
#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn new(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout }
    }

    /// Repeats `attempt` until it returns a value. Blocking lock calls have no timeout.
    pub fn wait_for<T>(
        self,
        holder: &str,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        let mut backoff = Duration::from_micros(50);
        loop {
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            if self.start.elapsed() >= self.timeout {
                bail!(Busy, "the file is locked by {holder}; gave up after {:?}", self.timeout);
            }
            crate::process::check_interrupt()?;
            thread::sleep(backoff);
            backoff = (backoff * 3 / 2).min(Duration::from_millis(2));
        }
    }

    pub fn wait_until(self, holder: &str, mut attempt: impl FnMut() -> Result<bool>) -> Result<()> {
        self.wait_for(holder, || Ok(attempt()?.then_some(())))
    }
}

/// [`Lock::Shared`], which prevents every program from committing.
pub struct ReadLock(Arc<dyn Disk>, ForkGeneration);

impl ReadLock {
    /// No other lock may be held on `disk`.
    pub fn try_acquire(disk: &Arc<dyn Disk>) -> Result<Option<Self>> {
        match disk.try_lock(Lock::Shared) {
            Ok(false) => Ok(None),
            // Our writers reject a file system without locks, so reading there is safe from them.
            Err(error) if error.kind() != io::ErrorKind::Unsupported => Err(error.into()),
            _ => Ok(Some(Self(disk.clone(), ForkGeneration::now()))),
        }
    }
}

impl Drop for ReadLock {
    fn drop(&mut self) {
        if !self.1.is_inherited() {
            self.0.unlock(Lock::Shared);
        }
    }
}

/// A transaction's locks, which are all released on drop.
pub struct WriteLock {
    pub opened: OpenedLocation,
    /// Absent where readers take locks in place of snapshots.
    pub snapshots: Option<SnapshotWriter>,
    fork_generation: ForkGeneration,
}

impl WriteLock {
    /// Takes the writer lock, and the shared one, which prevents other programs from writing.
    pub fn acquire(opened: OpenedLocation, deadline: Deadline) -> Result<Self> {
        let mut lock = Self { opened, snapshots: None, fork_generation: ForkGeneration::now() };
        deadline.wait_until("another writer", || lock.try_acquire(Lock::Queue))?;
        deadline.wait_until("another writer", || lock.try_acquire(Lock::Writer))?;
        lock.opened.disk.unlock(Lock::Queue);
        lock.acquire_shared(deadline)?;
        if let Some(host) = lock.opened.snapshot_host.clone() {
            lock.snapshots = Some(SnapshotWriter::begin(lock.opened.disk.clone(), host)?);
        }
        Ok(lock)
    }

    fn try_acquire(&self, lock: Lock) -> Result<bool> {
        match self.opened.disk.try_lock(lock) {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                let prefix = "the file system has no locks, so the file cannot be changed safely";
                Err(crate::Error::wrap(ErrorKind::Unsupported, prefix, error.into()))
            }
            acquired => Ok(acquired?),
        }
    }

    /// Takes [`Lock::Shared`], also in place of [`Lock::Exclusive`].
    pub fn acquire_shared(&self, deadline: Deadline) -> Result<()> {
        deadline.wait_until("another program that has it open for writing", || {
            self.try_acquire(Lock::Shared)
        })
    }

    /// Waits for everyone who holds [`Lock::Shared`]. A failed attempt briefly releases our own, so
    /// after each, `check_unchanged` must show that no other program wrote.
    pub fn acquire_exclusive(
        &self,
        deadline: Deadline,
        check_unchanged: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let (disk, start) = (&self.opened.disk, Instant::now());
        let _pending = std::mem::DropGuard::new(disk, |disk| disk.unlock(Lock::Pending));
        deadline.wait_until("a reader, or another program that has it open", || {
            if self.try_acquire(Lock::Exclusive)? {
                return Ok(true);
            }
            if !self.try_acquire(Lock::Shared)? {
                bail!(
                    Changed,
                    "another program opened the file for writing during the transaction"
                );
            }
            if start.elapsed() < MAX_PENDING_DURATION {
                self.try_acquire(Lock::Pending)?;
            } else {
                disk.unlock(Lock::Pending);
            }
            check_unchanged().map(|()| false)
        })
    }
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        if !self.fork_generation.is_inherited() {
            if let Some(snapshots) = self.snapshots.take() {
                snapshots.finish();
            }
            for lock in [Lock::Shared, Lock::Writer, Lock::Queue] {
                self.opened.disk.unlock(lock);
            }
        }
    }
}
