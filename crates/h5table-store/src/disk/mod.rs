//! The storage layer beneath libhdf5: backends and atomic commits.

mod commit;
mod early_sync;
mod image;
pub mod journal;
mod local;
mod memory;
mod overlay;
pub(crate) mod platform;
mod savepoint;
mod seal;
mod staging;
mod superblock;
mod tail;
mod undo;

use std::io;
use std::ops::Range;

pub(crate) use commit::PreparedCommit;
pub(crate) use image::Image;
pub(crate) use local::{FileStat, LocalDisk, resolve_path};
pub use memory::MemoryDisk;
pub(crate) use overlay::{PAGE_BYTES, iterate_pages};
pub(crate) use platform::FileSystem;
pub(crate) use savepoint::Savepoint;
pub use seal::Seal;
pub use staging::StagingFile;
pub(crate) use superblock::Superblock;
pub(crate) use undo::UndoFile;

use crate::Result;

/// The locks on a file. Each belongs to one open [`Disk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// `flock`, shared: no program changes the committed bytes.
    Shared,
    /// `flock`, exclusive. It replaces `Shared`, and failing to take it may release that.
    Exclusive,
    /// Held through a transaction.
    Writer,
    /// Held by the writer that is next, so that the last one cannot overtake it.
    Queue,
    /// Held briefly by a writer that waits for `Exclusive`, so that new readers cannot starve it.
    Pending,
}

/// The type of a marker. A marker is a shared lock that blocks nobody, and carries a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Marker {
    /// A reader's snapshot, by its id.
    Snapshot,
    /// A transaction, by the token of the state that it builds on.
    Transaction,
    /// A writer is overwriting committed pages.
    Commit,
}

/// The number that a marker carries is below this.
pub(crate) const MARKER_LIMIT: u64 = 1 << 56;

/// One open file. After a power loss, only what preceded a [`sync`](Disk::sync) is durable.
pub trait Disk: Send + Sync {
    /// The length in bytes.
    fn size(&self) -> Result<u64>;

    /// Fills `out`, or fails.
    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()>;

    /// Writes all of `bytes`, growing the file if need be.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()>;

    /// Truncates the file, or extends it with zeros.
    fn resize(&self, size: u64) -> Result<()>;

    /// Returns once every earlier write and resize is durable.
    fn sync(&self) -> Result<()>;

    /// Sets the bytes of `range`, which lies inside the file, to zero.
    fn erase(&self, range: Range<u64>) -> Result<()> {
        write_zeros(self, range)
    }

    /// Like [`read_at`](Disk::read_at), for small structures whose neighbours will be read too.
    fn read_metadata(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.read_at(offset, out)
    }

    /// Hints that `ranges` will be read.
    fn prefetch(&self, _ranges: &[Range<u64>]) -> Result<()> {
        Ok(())
    }

    /// Whether reads cross a network.
    fn is_remote(&self) -> bool {
        false
    }

    /// Takes a lock if it is free. A file system without locks gives [`io::ErrorKind::Unsupported`].
    fn try_lock(&self, _lock: Lock) -> io::Result<bool> {
        Ok(true)
    }

    /// Releases a lock, if it is held.
    fn unlock(&self, _lock: Lock) {}
}

fn write_zeros(disk: &(impl Disk + ?Sized), range: Range<u64>) -> Result<()> {
    static ZEROS: [u8; 64 << 10] = [0; _];
    range.clone().step_by(ZEROS.len()).try_for_each(|offset| {
        disk.write_at(offset, &ZEROS[..ZEROS.len().min((range.end - offset) as usize)])
    })
}
