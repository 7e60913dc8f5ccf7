//! The steps of a transaction on the disk: locking, recovery, commit and rollback.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::location::OpenedLocation;
use super::locks::{Deadline, WriteLock};
use super::reader::ReadMode;
use crate::bail;
use crate::disk::journal::Journal;
use crate::disk::{
    Disk, FileStat, FileSystem, Image, LocalDisk, MemoryDisk, StagingFile, Superblock,
};
use crate::hdf5::{Access, Hdf5};
use crate::process::ForkGeneration;
use crate::{Container, ErrorKind, Result};

/// State that is cached from one commit for the next transaction.
///
/// libhdf5 records free space only when it closes a file, but reopening costs time and space. So a
/// commit closes the file, unless the one before was ours too: then more are likely to follow.
pub struct IdleWriter {
    opened: OpenedLocation,
    stat: FileStat,
    container: Option<CachedContainer>,
}

/// A container between transactions. Any other writer makes it stale.
struct CachedContainer(Option<Arc<Hdf5>>, ForkGeneration);

impl Drop for CachedContainer {
    fn drop(&mut self) {
        if let Some(container) = self.0.take().filter(|_| !self.1.is_inherited()) {
            container.image.expire();
            container.discard();
        }
    }
}

/// An open transaction, which rolls back on drop.
pub struct Writer {
    pub container: Arc<Hdf5>,
    version_at_start: u64,
    /// Where the file is being created.
    staging: Option<StagingFile>,
    /// The last commit was ours.
    is_consecutive_commit: bool,
    /// The container has passed to [`IdleWriter`], or its file has been published.
    is_released: bool,
    fork_generation: ForkGeneration,
    lock: Option<WriteLock>,
}

fn copy_bytes(source: &dyn Disk, len: u64, target: &Image) -> Result<()> {
    let mut block = vec![0; len.min(1 << 20) as usize];
    for offset in (0..len).step_by(1 << 20) {
        block.truncate((len - offset) as usize);
        source.read_at(offset, &mut block)?;
        target.write(offset, &block);
    }
    Ok(())
}

impl Writer {
    fn new(container: Arc<Hdf5>, lock: Option<WriteLock>, is_consecutive_commit: bool) -> Self {
        container.set_writable(true);
        Self {
            version_at_start: container.version(),
            container,
            staging: None,
            is_consecutive_commit,
            is_released: false,
            fork_generation: ForkGeneration::now(),
            lock,
        }
    }

    /// Starts a new file, which replaces the one under `lock` if there is one.
    fn create(
        shared: &Shared,
        path: &Path,
        lock: Option<WriteLock>,
        user_block: u64,
    ) -> Result<Self> {
        let staging = match lock {
            Some(_) => StagingFile::create_replacement(path),
            None => StagingFile::create_new(path),
        }?;
        let image = Image::for_creating(staging.disk.clone(), shared.options.sync);
        let file_system = staging.disk.get_file_system();
        let container = shared.open_container(image, Access::Create { user_block }, file_system)?;
        let mut writer = Self::new(container, lock, false);
        writer.staging = Some(staging);
        Ok(writer)
    }

    pub fn begin(shared: &Shared, deadline: Deadline) -> Result<Self> {
        let mut idle = shared.with_state(|state| state.writing.idle.take());
        let get_pending_path = || shared.location.path().filter(|_| shared.is_pending_creation());
        if let Some(path) = get_pending_path().filter(|path| !path.exists()) {
            return Self::create(shared, path, None, 0);
        }
        let (mut lock, stat) = deadline.wait_for("another writer", || {
            let opened = idle
                .as_ref()
                .map_or_else(|| shared.location.open(true), |idle| Ok(idle.opened.clone()))?;
            let lock = WriteLock::acquire(opened, deadline)?;
            let stat = shared.location.read_stat()?;
            // Another file may have replaced it while we waited.
            let is_same_file = stat.identity == lock.opened.identity;
            idle.take_if(|idle| !is_same_file || idle.stat != stat);
            Ok(is_same_file.then_some((lock, stat)))
        })?;
        if let Some(path) = (stat.size == 0).then(get_pending_path).flatten() {
            return Self::create(shared, path, Some(lock), 0);
        }
        let is_consecutive_commit = idle.is_some();
        if let Some(container) = idle.and_then(|idle| idle.container?.0.take())
            && container.are_external_files_unchanged()
        {
            return Ok(Self::new(container, Some(lock), true));
        }
        let superblock = lock.recover(deadline)?;
        if superblock.is_in_use {
            bail!(
                Busy,
                "another program has the file open for writing, or died while it had; h5clear -s resets that"
            );
        }
        let (disk, directory) = (lock.opened.disk.clone(), shared.location.directory());
        let image = Image::for_writing(disk, superblock, directory, shared.options.sync)?;
        let container = shared.open_container(image, Access::Write, lock.opened.file_system)?;
        Ok(Self::new(container, Some(lock), is_consecutive_commit))
    }

    /// The version that the container has until it changes, if readers can take a snapshot of that state.
    pub fn get_committed_version(&self) -> Option<u64> {
        let has_snapshots = self.lock.as_ref().is_some_and(|lock| lock.snapshots.is_some());
        (has_snapshots && self.staging.is_none()).then_some(self.version_at_start)
    }

    pub fn commit(mut self, shared: &Shared) -> Result<()> {
        self.container.set_writable(false);
        if let Some(staging) = self.staging.take() {
            self.container.close()?;
            self.container.image.prepare()?;
            self.container.image.take_savepoints().iter().for_each(|view| view.set_base(None));
            // From here on the file may have a name, and must not be truncated.
            self.is_released = true;
            return staging.publish(shared.options.sync);
        }
        let has_changes = self.container.version() != self.version_at_start;
        if has_changes {
            match self.is_consecutive_commit {
                true => self.container.flush(),
                false => self.container.close(),
            }?;
            self.apply(shared)?;
        }
        self.rebase_savepoints(shared);
        if has_changes || self.is_consecutive_commit && !self.container.image.is_dirty() {
            self.become_idle(shared);
        }
        Ok(())
    }

    /// Lets the streams that began inside the transaction continue, over a snapshot of its commit.
    fn rebase_savepoints(&self, shared: &Shared) {
        for savepoint in self.container.image.take_savepoints() {
            let snapshot = self
                .get_committed_version()
                .and_then(|_| shared.read_container(ReadMode::Snapshot).ok());
            savepoint.set_base(
                snapshot.map(|(container, pin)| (container.image.clone(), Arc::new(pin) as _)),
            );
        }
    }

    fn become_idle(&mut self, shared: &Shared) {
        if let Some(lock) = &self.lock
            && let Ok(stat) = shared.location.read_stat()
            && stat.identity == lock.opened.identity
            && self.container.image.check_failure().is_ok()
        {
            self.is_released = self.is_consecutive_commit && stat.is_mtime_reliable();
            let container = self
                .is_released
                .then(|| CachedContainer(Some(self.container.clone()), self.fork_generation));
            let idle = IdleWriter { opened: lock.opened.clone(), stat, container };
            shared.with_state(|state| state.writing.idle = Some(idle));
        }
    }

    /// Commits the image's changes.
    fn apply(&mut self, shared: &Shared) -> Result<()> {
        let (image, Some(lock)) = (&self.container.image, &mut self.lock) else { return Ok(()) };
        let commit = image.prepare()?;
        if lock.opened.local.is_some() {
            lock.opened.touch();
        }
        let (stat, identity) = (shared.location.read_stat()?, lock.opened.identity);
        let check_unchanged = || match shared.location.read_stat()? {
            now if now == stat && now.identity == identity => Ok(()),
            _ => bail!(Changed, "another program changed the file during the transaction"),
        };
        let acquired =
            lock.acquire_exclusive(Deadline::new(shared.options.timeout), check_unchanged);
        if let Err(error) = acquired.and_then(|()| check_unchanged()) {
            if *error.kind() == ErrorKind::Changed {
                // What lies past our committed length may now be the other program's.
                image.expire();
                lock.snapshots.take().into_iter().for_each(|snapshots| snapshots.abandon());
            }
            return Err(error);
        }
        lock.snapshots.iter_mut().try_for_each(|snapshots| snapshots.begin_commit(&commit))?;
        let applied = image.apply(&commit);
        lock.opened.touch();
        lock.snapshots.iter_mut().for_each(|snapshots| snapshots.end_commit());
        applied
    }

    pub fn rebuild(
        mut self,
        shared: &Shared,
        fill: impl FnOnce(&Arc<dyn Container>, &Arc<dyn Container>) -> Result<()>,
    ) -> Result<()> {
        self.container.set_writable(false);
        let old = self.container.clone();
        let (Some(lock), Some(superblock)) = (&self.lock, old.image.superblock) else {
            bail!(Unsupported, "the file does not exist yet");
        };
        let user_block = superblock.offset;
        // Undo files are located by the file's name, so its inode must stay while a reader depends on one.
        let has_undo_files = lock.snapshots.as_ref().is_some_and(|writer| writer.has_undo_files());
        let new = match shared.location.path() {
            Some(path) if !has_undo_files => {
                Self::create(shared, path, self.lock.take(), user_block)?
            }
            _ => {
                let disk: Arc<dyn Disk> = match shared.location.directory() {
                    Some(directory) => Arc::new(LocalDisk::create_temporary(&directory)?),
                    None => Arc::new(MemoryDisk::default()),
                };
                let (image, access) =
                    (Image::for_creating(disk, false), Access::Create { user_block });
                Self::new(shared.open_container(image, access, FileSystem::Local)?, None, false)
            }
        };
        let (image, seal) = (new.container.image.clone(), old.image.get_seal()?);
        image.set_seal(seal);
        let filled = fill(&(old.clone() as _), &(new.container.clone() as _));
        // While the lock is still held.
        old.discard();
        filled?;
        copy_bytes(&*old.image.disk, user_block, &image)?;
        let Some(lock) = &self.lock else {
            new.commit(shared)?;
            // The old file's space is only freed once nothing has it open.
            shared.with_state(|state| state.reading = Default::default());
            return Ok(());
        };
        new.container.close()?;
        image.prepare()?;
        if Superblock::find(&*image.disk, image.size())?.version != superblock.version {
            bail!(Unsupported, "only a file of the current format can be rebuilt in place");
        }
        let (disk, directory) = (lock.opened.disk.clone(), shared.location.directory());
        let target = Image::for_writing(disk, superblock, directory, shared.options.sync)?;
        target.set_seal(seal);
        self.container = shared.open_container(target, Access::Read, lock.opened.file_system)?;
        copy_bytes(&*image.disk, image.size(), &self.container.image)?;
        self.container.image.set_size(image.size());
        self.apply(shared)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.fork_generation.is_inherited() {
            // Its temporary name is the parent's to remove.
            std::mem::forget(self.staging.take());
        } else if !self.is_released {
            self.container.discard();
            self.container.image.roll_back();
        }
    }
}

impl WriteLock {
    /// Undoes an unfinished commit, if the file shows one.
    pub(super) fn recover(&mut self, deadline: Deadline) -> Result<Superblock> {
        let disk = self.opened.disk.clone();
        let superblock = Superblock::find(&*disk, disk.size()?)?;
        if superblock.is_marked {
            let journal = Journal::read(&*disk)?;
            // Other programs reject a marked file, so none can have changed it.
            self.acquire_exclusive(deadline, || Ok(()))?;
            // The readers so far have the old pages from the journal.
            self.snapshots.iter().try_for_each(|snapshots| snapshots.block_new_readers())?;
            let restored = journal.restore(&*disk, &superblock);
            self.opened.touch();
            self.snapshots.iter_mut().for_each(|snapshots| snapshots.end_commit());
            restored?;
            self.acquire_shared(deadline)?;
        }
        Ok(Superblock { is_marked: false, ..superblock })
    }
}

impl Shared {
    /// Closes the container that a series of commits left open, and commits its record of free space.
    pub(super) fn close_idle_writer(&mut self) -> Result<()> {
        let is_open = self.with_state(|state| {
            state.writing.idle.as_ref().is_some_and(|idle| idle.container.is_some())
        });
        if !is_open || self.location.path().is_none() {
            return Ok(());
        }
        self.options.mode = super::Mode::Write;
        self.options.timeout = self.options.timeout.min(Duration::from_millis(50));
        let mut writer = Writer::begin(self, Deadline::new(self.options.timeout))?;
        if writer.is_consecutive_commit {
            writer.container.close()?;
            writer.apply(self)?;
        }
        Ok(())
    }
}
