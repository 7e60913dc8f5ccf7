//! Files of the local file system.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Disk, FileSystem, Lock, Marker, platform, write_zeros};
use crate::bail;
use crate::{Error, ErrorKind, Result};

/// A shorter range is quicker to overwrite than to have the file system zero.
const MIN_ZERO_RANGE_BYTES: u64 = 1 << 20;

/// The fields of `stat` that detect a change to a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FileStat {
    /// The device and the inode.
    pub identity: (u64, u64),
    pub size: u64,
    /// `mtime`, in seconds and nanoseconds.
    pub modified: (i64, i64),
    /// `ctime`.
    pub changed: (i64, i64),
}

impl From<Metadata> for FileStat {
    fn from(metadata: Metadata) -> Self {
        Self {
            identity: (metadata.dev(), metadata.ino()),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

impl FileStat {
    /// Whether any later write must change this value, although file times advance in ticks.
    pub fn is_mtime_reliable(&self) -> bool {
        let (seconds, nanos) = self.changed;
        // A write makes both times equal, so it shows at once after `LocalDisk::touch`.
        if self.modified != self.changed && nanos != 0 {
            return true;
        }
        let two_ticks = Duration::from_millis(if nanos == 0 { 4000 } else { 20 });
        let changed = UNIX_EPOCH + Duration::new(seconds.max(0) as u64, nanos as u32);
        changed.elapsed().is_ok_and(|age| age > two_ticks)
    }
}

/// The file that `path` names, so that replacing it does not replace a symbolic link.
pub(crate) fn resolve_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| {
        let target = path
            .read_link()
            .map_or_else(|_| path.into(), |link| path.with_file_name("").join(link));
        let directory = target.parent().and_then(|directory| directory.canonicalize().ok());
        directory
            .zip(target.file_name())
            .map_or_else(|| target.clone(), |(directory, name)| directory.join(name))
    })
}

pub(crate) struct LocalDisk(pub File);

impl LocalDisk {
    pub fn open(path: &Path, write: bool) -> Result<Self> {
        let file = platform::create_open_options(write, true).open(path)?;
        let file_type = file.metadata()?.file_type();
        if file_type.is_dir() {
            return Err(io::Error::from(io::ErrorKind::IsADirectory).into());
        }
        if !file_type.is_file() {
            bail!(Unsupported, "not a regular file");
        }
        Ok(Self(file))
    }

    /// A temporary file without a name: in `directory` if possible, since the system's may be in memory.
    pub fn create_temporary(directory: &Path) -> Result<Self> {
        Ok(Self(tempfile::tempfile_in(directory).or_else(|_| tempfile::tempfile())?))
    }

    pub fn read_stat(&self) -> Result<FileStat> {
        Ok(self.0.metadata()?.into())
    }

    pub fn get_file_system(&self) -> FileSystem {
        platform::get_file_system(&self.0)
    }

    /// Gives the file a modification time that is finer than the kernel's tick.
    pub fn touch(&self) {
        // Only the owner may. For others, `mtime` becomes reliable with time.
        let _ = self.0.set_modified(SystemTime::now());
    }

    /// Copies the owner, the mode and the access control list of the file or directory at `template`.
    pub fn inherit_access(&self, template: &Path) -> Result<()> {
        let metadata = fs::metadata(template)?;
        // Only the superuser may change the owner; the group can often still be retained.
        let _ = fchown(&self.0, Some(metadata.uid()), Some(metadata.gid()))
            .or_else(|_| fchown(&self.0, None, Some(metadata.gid())));
        platform::copy_extended_attributes(template, &self.0)?;
        let mut mode = metadata.mode();
        if self.0.metadata()?.gid() != metadata.gid() {
            // The members of another group get no more than everyone else.
            mode &= !0o070 | mode << 3;
        }
        Ok(self.0.set_permissions(Permissions::from_mode(mode))?)
    }

    /// Whether another open file holds [`Lock::Pending`].
    pub fn has_pending_writer(&self) -> bool {
        platform::has_pending_writer(&self.0)
    }

    pub fn set_marker(&self, marker: Marker, value: u64) -> io::Result<()> {
        platform::set_marker(&self.0, marker, value)
    }

    pub fn clear_marker(&self, marker: Marker, value: u64) {
        platform::clear_marker(&self.0, marker, value);
    }

    pub fn list_markers(&self, marker: Marker) -> io::Result<Vec<u64>> {
        platform::list_markers(&self.0, marker)
    }
}

impl Disk for LocalDisk {
    fn size(&self) -> Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.0.read_exact_at(out, offset).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Error::new(ErrorKind::Damaged, "the file is truncated"),
            _ => error.into(),
        })
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.0.write_all_at(bytes, offset)?)
    }

    fn resize(&self, size: u64) -> Result<()> {
        Ok(self.0.set_len(size)?)
    }

    fn sync(&self) -> Result<()> {
        Ok(self.0.sync_data()?)
    }

    fn erase(&self, range: Range<u64>) -> Result<()> {
        let is_zeroed = range.end - range.start >= MIN_ZERO_RANGE_BYTES
            && platform::zero_range(&self.0, &range).is_ok();
        if is_zeroed { Ok(()) } else { write_zeros(self, range) }
    }

    fn try_lock(&self, lock: Lock) -> io::Result<bool> {
        platform::try_lock(&self.0, lock)
    }

    fn unlock(&self, lock: Lock) {
        platform::unlock(&self.0, lock);
    }
}
