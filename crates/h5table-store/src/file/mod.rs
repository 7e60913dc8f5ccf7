//! A file that threads and processes share: any number of readers, and one transaction at a time.

mod location;
mod locks;
mod reader;
mod snapshot;
mod transaction;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub use self::location::Fingerprint;
use self::location::Location;
use self::reader::ReadMode;
pub use self::reader::Reader;
use self::transaction::Scope;
pub use self::transaction::Transaction;
use crate::disk::{Disk, FileSystem, Image, MemoryDisk};
use crate::hdf5::{Access, ExternalFilePolicy, Hdf5};
use crate::process::{self, ForkGeneration};
use crate::{Container, Error, ErrorKind, Result};

/// The access mode of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Read an existing file.
    #[default]
    Read,
    /// Read and change an existing file.
    Write,
    /// Like `Write`. An absent or empty file reads as having no objects, and is made by the first commit.
    Create,
}

/// How a file is opened.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The access mode.
    pub mode: Mode,
    /// Whether a commit waits for the disk. Without that it survives a kill, but not a power loss.
    pub sync: bool,
    /// How long to wait for another reader or writer.
    pub timeout: Duration,
    /// Whether links and datasets may refer to files outside this one's directory.
    pub allow_external: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mode: Mode::Read,
            sync: true,
            timeout: Duration::from_secs(10),
            allow_external: false,
        }
    }
}

/// An HDF5 file. Clones share it, and it holds no lock while it is idle.
#[derive(Clone)]
pub struct File(Backend);

#[derive(Clone)]
enum Backend {
    /// With a scope, reads and writes go through that transaction.
    Owned(Arc<Shared>, Option<Arc<Scope>>),
    /// A file that the caller opened, and may change between any two calls.
    Borrowed(Arc<dyn Container>),
}

struct Shared {
    name: String,
    location: Location,
    options: Options,
    state: Mutex<(ForkGeneration, State)>,
}

#[derive(Default)]
struct State {
    reading: reader::Cache,
    writing: transaction::WriterQueue,
}

impl File {
    /// Opens a path, or an `http://`, `https://` or `s3://` URL.
    pub fn open(location: &str, options: Options) -> Result<Self> {
        let (name, location) = Location::parse(location)?;
        if matches!(location, Location::Remote(_)) && options.mode != Mode::Read {
            return Err(
                Error::new(ErrorKind::ReadOnly, "a remote file can only be read").in_file(name)
            );
        }
        Self::new(&name, location, options).check_readable()
    }

    /// A new, empty file in memory.
    pub fn memory() -> Result<Self> {
        let options = Options { mode: Mode::Create, sync: false, ..Options::default() };
        Self::on_disk("memory", Arc::new(MemoryDisk::default()), options)
    }

    /// Opens the file on a disk that nothing else uses.
    pub fn on_disk(name: &str, disk: Arc<dyn Disk>, options: Options) -> Result<Self> {
        let file = Self::new(name, Location::private(disk.clone()), options);
        if let Backend::Owned(shared, _) = &file.0
            && options.mode == Mode::Create
            && disk.size()? == 0
        {
            shared.write_empty_file(disk)?;
        }
        file.check_readable()
    }

    /// Uses a file that the caller holds open. It is not locked, and changes cannot be rolled back.
    pub fn from_container(container: Arc<dyn Container>) -> Self {
        Self(Backend::Borrowed(container))
    }

    fn new(name: &str, location: Location, options: Options) -> Self {
        let _guard = process::lock();
        let state = Mutex::new((ForkGeneration::now(), State::default()));
        Self(Backend::Owned(Arc::new(Shared { name: name.into(), location, options, state }), None))
    }

    /// Fails now if the file is missing or is not HDF5.
    fn check_readable(self) -> Result<Self> {
        self.read()?;
        Ok(self)
    }

    /// The name for messages. It never contains credentials.
    pub fn name(&self) -> String {
        match &self.0 {
            Backend::Owned(shared, _) => shared.name.clone(),
            Backend::Borrowed(container) => container.name(),
        }
    }

    /// Whether transactions are atomic.
    pub fn is_atomic(&self) -> bool {
        matches!(self.0, Backend::Owned(..))
    }

    /// Whether links and datasets may refer to files outside this one's directory.
    pub fn allows_external(&self) -> bool {
        matches!(&self.0, Backend::Owned(shared, _) if shared.options.allow_external)
    }

    /// Whether this handle came from [`Transaction::join`], and that transaction is still open.
    pub fn is_in_transaction(&self) -> bool {
        matches!(&self.0, Backend::Owned(_, Some(scope)) if scope.is_open())
    }

    /// The same file, outside any transaction.
    pub fn leave_transaction(&self) -> Self {
        match &self.0 {
            Backend::Owned(shared, _) => Self(Backend::Owned(shared.clone(), None)),
            Backend::Borrowed(_) => self.clone(),
        }
    }

    /// Whether both handles are of one file, under any of its names.
    pub fn is_same_file(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Backend::Owned(shared, _), Backend::Owned(other, _)) => {
                Arc::ptr_eq(shared, other) || shared.location.is_same_local_file(&other.location)
            }
            (Backend::Borrowed(container), Backend::Borrowed(other)) => {
                container.name() == other.name()
            }
            _ => false,
        }
    }

    /// Fails if the file was opened for reading.
    pub fn check_writable(&self) -> Result<()> {
        match &self.0 {
            Backend::Owned(shared, _) if shared.options.mode == Mode::Read => {
                let error = Error::new(ErrorKind::ReadOnly, "the file is open for reading only");
                Err(error.in_file(&shared.name))
            }
            _ => Ok(()),
        }
    }

    /// Identifies the file's current content.
    pub fn fingerprint(&self) -> Result<Fingerprint> {
        let fingerprint = match &self.0 {
            Backend::Owned(shared, _) => shared.location.fingerprint(),
            Backend::Borrowed(_) => {
                Err(Error::new(ErrorKind::Unsupported, "the file was opened by the caller"))
            }
        };
        fingerprint.map_err(|error| error.in_file(self.name()))
    }

    /// Starts to read the last commit or, in a transaction, its state so far.
    ///
    /// This is the cheapest reader. If it reports [`Reader::is_invalidated`], repeat the work with
    /// [`read_locked`](Self::read_locked).
    pub fn read(&self) -> Result<Reader> {
        self.begin_read(ReadMode::Query)
    }

    /// Like [`read`](Self::read), for a reader that may pause while this process goes on writing.
    pub fn read_snapshot(&self) -> Result<Reader> {
        self.begin_read(ReadMode::Snapshot)
    }

    /// Like [`read`](Self::read), but no write can invalidate the reader. Commits may wait for it.
    pub fn read_locked(&self) -> Result<Reader> {
        self.begin_read(ReadMode::Locked)
    }

    fn begin_read(&self, mode: ReadMode) -> Result<Reader> {
        let reader = match &self.0 {
            Backend::Owned(shared, None) => shared.read(mode),
            Backend::Owned(_, Some(scope)) => scope.read(mode),
            Backend::Borrowed(container) => Ok(Reader::for_borrowed(container.clone())),
        };
        reader.map_err(|error| error.in_file(self.name()))
    }

    /// Starts a transaction. Through a handle that has joined one, it is nested in that.
    pub fn write(&self) -> Result<Transaction> {
        self.check_writable()?;
        let transaction = match &self.0 {
            Backend::Owned(shared, None) => shared.begin_transaction(),
            Backend::Owned(shared, Some(scope)) => scope.begin_nested(shared.options.timeout),
            Backend::Borrowed(container) => Ok(Transaction::for_borrowed(container.clone())),
        };
        transaction.map_err(|error| error.in_file(self.name()))
    }

    /// Atomically replaces the whole file with what `fill` copies from the old one into a new, empty one.
    /// This cannot be part of a transaction.
    pub fn rebuild(
        &self,
        fill: impl FnOnce(&Arc<dyn Container>, &Arc<dyn Container>) -> Result<()>,
    ) -> Result<()> {
        self.check_writable()?;
        let rebuilt = match &self.0 {
            Backend::Owned(shared, None) => shared.rebuild(fill),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                "a file cannot be rebuilt in a transaction, nor if the caller opened it",
            )),
        };
        rebuilt.map_err(|error| error.in_file(self.name()))
    }
}

impl std::fmt::Debug for File {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("File").field(&self.name()).finish()
    }
}

impl Shared {
    /// Runs `operation`, which must not wait, on the state. A forked child starts with a fresh one.
    fn with_state<T>(&self, operation: impl FnOnce(&mut State) -> T) -> T {
        let _guard = process::lock();
        let mut slot = self.state.lock();
        if slot.0.is_inherited() {
            *slot = (ForkGeneration::now(), State::default());
        }
        operation(&mut slot.1)
    }

    fn open_container(
        &self,
        image: Image,
        access: Access,
        file_system: FileSystem,
    ) -> Result<Arc<Hdf5>> {
        let external_policy =
            ExternalFilePolicy::new(self.location.directory(), self.options.allow_external);
        let mut container =
            Hdf5::open(&self.name, self.location.path(), image, access, external_policy)?;
        container.is_in_shared_memory = file_system == FileSystem::Memory;
        Ok(Arc::new(container))
    }

    fn write_empty_file(&self, disk: Arc<dyn Disk>) -> Result<()> {
        let (image, access) = (Image::for_creating(disk, false), Access::Create { user_block: 0 });
        let container = self.open_container(image, access, FileSystem::Local)?;
        container.close()?;
        container.image.prepare().map(drop)
    }

    /// Whether the first commit has yet to make the file.
    fn is_pending_creation(&self) -> bool {
        let is_empty = |path: &std::path::Path| match path.metadata() {
            Ok(metadata) => metadata.is_file() && metadata.len() == 0,
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        };
        self.options.mode == Mode::Create && self.location.path().is_some_and(is_empty)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // A failure only leaves some free space unrecorded.
        let _ = self.close_idle_writer();
    }
}
