//! File locations, and how each is opened.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::snapshot::{LocalHost, PrivateHost, SnapshotHost};
use crate::disk::{Disk, FileStat, FileSystem, LocalDisk, Marker, resolve_path};
use crate::remote::{Remote, Version};
use crate::{Error, Result};

/// Identifies one state of a file, on every machine that sees it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fingerprint(pub(super) String);

impl Fingerprint {
    /// The fingerprint of whatever is at a path or URL now, which is neither locked nor read as HDF5.
    pub fn of(location: &str) -> Result<Self> {
        let (name, location) = Location::parse(location)?;
        location.fingerprint().map_err(|error| error.in_file(name))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub enum Location {
    /// An absolute path.
    Local(PathBuf),
    Remote(Arc<Remote>),
    /// A disk that only this `File` and its clones use.
    Private {
        disk: Arc<dyn Disk>,
        host: Arc<PrivateHost>,
    },
}

/// A location, opened.
#[derive(Clone)]
pub struct OpenedLocation {
    pub disk: Arc<dyn Disk>,
    pub local: Option<Arc<LocalDisk>>,
    /// Absent where `stat` cannot be relied on to show a change at once.
    pub snapshot_host: Option<Arc<dyn SnapshotHost>>,
    pub file_system: FileSystem,
    pub identity: (u64, u64),
}

/// Each version of a remote file counts as another file.
fn compute_identity(version: &Version) -> (u64, u64) {
    (u64::MAX, xxhash_rust::xxh3::xxh3_64_with_seed(version.tag.as_bytes(), version.size))
}

impl OpenedLocation {
    /// Makes the file's [`FileStat`] differ from every earlier one.
    pub fn touch(&self) {
        match (&self.snapshot_host, &self.local) {
            (Some(host), _) => host.touch(),
            (None, Some(local)) => local.touch(),
            (None, None) => {}
        }
    }
}

impl Location {
    /// Reads a path or a URL. Also returns its name for messages.
    pub fn parse(text: &str) -> Result<(String, Self)> {
        if let Some(remote) = Remote::parse(text)? {
            return Ok((remote.name(), Self::Remote(remote)));
        }
        let path = std::path::absolute(text).map_err(|error| Error::from(error).in_file(text))?;
        Ok((text.into(), Self::Local(path)))
    }

    pub fn private(disk: Arc<dyn Disk>) -> Self {
        Self::Private { disk, host: Arc::new(PrivateHost::new()) }
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Local(path) => Some(path),
            _ => None,
        }
    }

    pub fn directory(&self) -> Option<PathBuf> {
        self.path()?.parent().map(Path::to_owned)
    }

    pub fn open(&self, write: bool) -> Result<OpenedLocation> {
        Ok(match self {
            Self::Local(path) => {
                let local = Arc::new(LocalDisk::open(path, write)?);
                let file_system = local.get_file_system();
                let has_snapshots = file_system != FileSystem::Network
                    && local.list_markers(Marker::Commit).is_ok();
                OpenedLocation {
                    disk: local.clone(),
                    identity: local.read_stat()?.identity,
                    snapshot_host: has_snapshots
                        .then(|| Arc::new(LocalHost::new(local.clone(), path)) as _),
                    local: Some(local),
                    file_system,
                }
            }
            Self::Remote(remote) => {
                let (version, disk) = remote.open()?;
                OpenedLocation {
                    identity: compute_identity(&version),
                    disk,
                    local: None,
                    snapshot_host: None,
                    file_system: FileSystem::Network,
                }
            }
            Self::Private { disk, host } => OpenedLocation {
                disk: disk.clone(),
                identity: host.read_stat()?.identity,
                local: None,
                snapshot_host: Some(host.clone()),
                file_system: FileSystem::Local,
            },
        })
    }

    /// The state of whichever file is at the location now.
    pub fn read_stat(&self) -> Result<FileStat> {
        match self {
            Self::Local(path) => Ok(path.metadata()?.into()),
            Self::Remote(remote) => {
                let identity = compute_identity(&remote.get_recent_version()?);
                Ok(FileStat { identity, ..FileStat::default() })
            }
            Self::Private { host, .. } => host.read_stat(),
        }
    }

    /// Whether both name one local file, which need not exist yet.
    pub fn is_same_local_file(&self, other: &Self) -> bool {
        let (Some(path), Some(other_path)) = (self.path(), other.path()) else { return false };
        path == other_path
            || match (self.read_stat(), other.read_stat()) {
                (Ok(stat), Ok(other_stat)) => stat.identity == other_stat.identity,
                _ => resolve_path(path) == resolve_path(other_path),
            }
    }

    pub fn fingerprint(&self) -> Result<Fingerprint> {
        if let Self::Remote(remote) = self {
            let Version { size, tag } = remote.fetch_version()?;
            return Ok(Fingerprint(format!("size {size}, version {tag}")));
        }
        // The device is left out, since each machine numbers a shared file system in its own way.
        let FileStat { identity: (_, inode), size, modified: (seconds, nanos), .. } =
            self.read_stat()?;
        Ok(Fingerprint(format!("size {size}, modified {seconds}.{nanos:09}, inode {inode}")))
    }
}
