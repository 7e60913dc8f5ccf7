//! Reading one committed state.

use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::location::OpenedLocation;
use super::locks::{Deadline, ReadLock, WriteLock};
use super::snapshot::{SnapshotDisk, SnapshotPin};
use crate::disk::{Disk, FileStat, FileSystem, Image, MemoryDisk};
use crate::hdf5::{Access, Hdf5};
use crate::{Container, Result, process};

/// The isolation that a reader requires; see the methods of [`File`](super::File) that begin one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadMode {
    Query,
    Snapshot,
    Locked,
}

/// One state of a file.
pub struct Reader {
    container: Arc<dyn Container>,
    version: u64,
    isolation: Isolation,
}

/// The mechanism that isolates a reader from writes.
pub(super) enum Isolation {
    /// The state never changes.
    Immutable,
    /// Nothing: the container is a transaction's, or the caller's.
    Unprotected,
    Snapshot(SnapshotPin),
    /// The lock is held until the reader is dropped.
    Locked(#[expect(dead_code)] ReadLock),
}

impl Reader {
    pub(super) fn for_borrowed(container: Arc<dyn Container>) -> Self {
        Self { container, version: process::generate_id(), isolation: Isolation::Unprotected }
    }

    pub(super) fn new(container: Arc<Hdf5>, isolation: Isolation) -> Self {
        Self { version: container.version(), container, isolation }
    }

    /// The file's objects.
    pub fn container(&self) -> &Arc<dyn Container> {
        &self.container
    }

    /// Equal versions mean the same container with the same content, so cached results are still valid.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Whether writes neither wait for this reader nor change what it sees.
    pub fn is_snapshot(&self) -> bool {
        matches!(self.isolation, Isolation::Immutable | Isolation::Snapshot(_))
    }

    /// Whether a write has invalidated the reader, so that its results and errors must be discarded.
    pub fn is_invalidated(&self) -> bool {
        match &self.isolation {
            Isolation::Snapshot(pin) => pin.0.is_invalidated(),
            // A caller's container has no version.
            Isolation::Unprotected => ![0, self.version].contains(&self.container.version()),
            Isolation::Immutable | Isolation::Locked(_) => false,
        }
    }
}

/// State that is cached between queries.
#[derive(Clone, Default)]
pub struct Cache {
    opened: Option<OpenedLocation>,
    container: Option<CachedContainer>,
}

/// A container that is valid while the file has the state `stat`.
#[derive(Clone)]
struct CachedContainer {
    container: Arc<Hdf5>,
    stat: FileStat,
    snapshot: Option<Arc<SnapshotDisk>>,
}

impl Shared {
    pub(super) fn read(&self, mode: ReadMode) -> Result<Reader> {
        self.read_container(mode).map(|(container, isolation)| Reader::new(container, isolation))
    }

    pub(super) fn read_container(&self, mode: ReadMode) -> Result<(Arc<Hdf5>, Isolation)> {
        if self.is_pending_creation() {
            let disk = Arc::new(MemoryDisk::default());
            self.write_empty_file(disk.clone())?;
            let image = Image::for_reading(disk)?;
            let container = self.open_container(image, Access::Read, FileSystem::Local)?;
            return Ok((container, Isolation::Immutable));
        }
        let mut may_recover = true;
        let holder = "a writer, or another program that has it open for writing";
        Deadline::new(self.options.timeout)
            .wait_for(holder, || self.try_read(mode, &mut may_recover))
    }

    fn try_read(
        &self,
        mode: ReadMode,
        may_recover: &mut bool,
    ) -> Result<Option<(Arc<Hdf5>, Isolation)>> {
        let Cache { opened, container: cached } = self.with_state(|state| state.reading.clone());
        let opened = opened.map_or_else(|| self.location.open(false), Ok)?;
        let needs_lock =
            opened.local.is_some() && (mode == ReadMode::Locked || opened.snapshot_host.is_none());
        let mut lock = None;
        if needs_lock {
            let Some(acquired) = self.try_lock_for_reading(true)? else { return Ok(None) };
            lock = Some(acquired);
        }
        let stat = self.location.read_stat()?;
        if stat.identity != opened.identity
            || lock.as_ref().is_some_and(|(_, identity)| *identity != stat.identity)
        {
            // Another file has replaced it.
            self.with_state(|state| state.reading = Cache::default());
            drop(lock);
            return self.try_read(mode, may_recover);
        }
        let mut isolation = lock.map_or(Isolation::Immutable, |(lock, _)| Isolation::Locked(lock));
        let host = opened.snapshot_host.clone().filter(|_| !needs_lock);
        let is_current = |cached: &CachedContainer| {
            cached.stat == stat
                && cached.snapshot.is_some() == host.is_some()
                && cached.container.are_external_files_unchanged()
        };
        if let Some(CachedContainer { container, snapshot, .. }) = cached.filter(is_current) {
            let Some(snapshot) = snapshot else { return Ok(Some((container, isolation))) };
            if let Some(pin) = snapshot.try_pin()? {
                return Ok(Some((container, Isolation::Snapshot(pin))));
            }
        }
        let mut snapshot = None;
        if let Some(host) = host {
            let Some(pin) = SnapshotDisk::try_create(opened.disk.clone(), host)? else {
                return Ok(None);
            };
            (snapshot, isolation) = (Some(pin.0.clone()), Isolation::Snapshot(pin));
        }
        let stat = snapshot.as_ref().map_or(stat, |snapshot| snapshot.stat);
        let is_cacheable = stat.is_mtime_reliable();
        let Some(container) = self.try_open_container(&opened, snapshot.as_ref())? else {
            return Ok(None);
        };
        if container.image.superblock.is_some_and(|superblock| superblock.is_marked)
            && std::mem::take(may_recover)
        {
            drop((container, isolation));
            self.try_recover();
            return self.try_read(mode, may_recover);
        }
        let cached = CachedContainer { container: container.clone(), stat, snapshot };
        let cache = Cache { opened: Some(opened), container: is_cacheable.then_some(cached) };
        self.with_state(|state| state.reading = cache);
        Ok(Some((container, isolation)))
    }

    /// Takes the shared lock on a descriptor of its own, and also returns the identity of its file.
    fn try_lock_for_reading(
        &self,
        yields_to_writer: bool,
    ) -> Result<Option<(ReadLock, (u64, u64))>> {
        let OpenedLocation { disk, local, identity, .. } = self.location.open(false)?;
        if yields_to_writer && local.is_some_and(|local| local.has_pending_writer()) {
            return Ok(None);
        }
        Ok(ReadLock::try_acquire(&disk)?.map(|lock| (lock, identity)))
    }

    /// Returns `None` if another program is writing, or if a concurrent write interfered.
    fn try_open_container(
        &self,
        opened: &OpenedLocation,
        snapshot: Option<&Arc<SnapshotDisk>>,
    ) -> Result<Option<Arc<Hdf5>>> {
        let open = |image| self.open_container(image, Access::Read, opened.file_system);
        let Some(snapshot) = snapshot else {
            return open(Image::for_reading(opened.disk.clone())?).map(Some);
        };
        let image = Image::for_reading(snapshot.clone() as Arc<dyn Disk>);
        // Even a brief lock would block commits if this process were suspended while holding it.
        let needs_probe = opened.local.is_some()
            && !snapshot.began_during_transaction()
            && !image.as_ref().is_ok_and(|image| matches!(image.get_seal(), Ok(Some(_))));
        if needs_probe && self.try_lock_for_reading(false)?.is_none() {
            return Ok(None);
        }
        let container = image.and_then(open);
        // A journal lies outside the snapshot, where a recovery may overwrite it.
        let is_from_snapshot = container.as_ref().is_ok_and(|container| {
            container.image.superblock.is_some_and(|superblock| !superblock.is_marked)
        });
        if !is_from_snapshot && self.location.read_stat()? != snapshot.stat {
            return Ok(None);
        }
        container.map(Some)
    }

    /// Other programs reject a marked file until it is repaired. We can read it even if this fails.
    fn try_recover(&self) {
        let deadline = Deadline::new(Duration::ZERO);
        if self.location.path().is_some() {
            let lock =
                self.location.open(true).and_then(|opened| WriteLock::acquire(opened, deadline));
            let _ = lock.and_then(|mut lock| lock.recover(deadline));
        }
    }
}
