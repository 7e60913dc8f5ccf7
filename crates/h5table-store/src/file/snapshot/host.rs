//! Storage for a file's markers and undo files.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::disk::{Disk, FileStat, LocalDisk, Marker, MemoryDisk, platform, resolve_path};
use crate::{Result, process};

/// The state shared by the readers and the writers of one file.
pub trait SnapshotHost: Send + Sync {
    fn read_stat(&self) -> Result<FileStat>;

    /// Makes the result of `read_stat` differ from every earlier one.
    fn touch(&self);

    fn set_marker(&self, marker: Marker, value: u64) -> io::Result<()>;

    fn clear_marker(&self, marker: Marker, value: u64);

    /// The values that others have set under `marker`.
    fn list_markers(&self, marker: Marker) -> io::Result<Vec<u64>>;

    /// The undo file of snapshot `id`, if it has one that may be used.
    fn open_undo_file(&self, id: u64, write: bool) -> Option<Arc<dyn Disk>>;

    fn create_undo_file(&self, id: u64) -> Result<Arc<dyn Disk>>;

    /// The ids of the snapshots that have an undo file.
    fn list_undo_files(&self) -> Vec<u64>;

    fn remove_undo_file(&self, id: u64);
}

/// A local file. Its undo files are in a hidden directory beside it, which exists only while they do.
pub struct LocalHost {
    disk: Arc<LocalDisk>,
    path: PathBuf,
    /// The file's real path, and that of the hidden directory.
    resolved_paths: OnceLock<(PathBuf, PathBuf)>,
}

impl LocalHost {
    pub fn new(disk: Arc<LocalDisk>, path: &Path) -> Self {
        Self { disk, path: path.into(), resolved_paths: OnceLock::new() }
    }

    fn get_paths(&self) -> &(PathBuf, PathBuf) {
        self.resolved_paths.get_or_init(|| {
            let path = resolve_path(&self.path);
            // A hash, because the name itself may have the greatest allowed length.
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            let hash = xxhash_rust::xxh3::xxh3_64(name);
            let directory = path.with_file_name(format!(".h5table-undo-{hash:016x}"));
            (path, directory)
        })
    }

    fn get_undo_path(&self, id: u64) -> PathBuf {
        self.get_paths().1.join(id.to_string())
    }

    /// In a sticky directory such as `/tmp`, a user who cannot replace the file could still create an undo file.
    fn is_trusted(&self, undo_metadata: &fs::Metadata) -> io::Result<bool> {
        const STICKY: u32 = 0o1000;
        let (parent, file) = (self.get_paths().0.with_file_name(""), self.disk.0.metadata()?);
        let is_writer = [0, file.uid()].contains(&undo_metadata.uid())
            || file.mode() & 0o020 != 0 && file.gid() == undo_metadata.gid()
            || file.mode() & 0o002 != 0;
        Ok(undo_metadata.is_file() && (is_writer || parent.metadata()?.mode() & STICKY == 0))
    }

    fn open_options(write: bool) -> fs::OpenOptions {
        platform::create_open_options(write, false)
    }

    fn try_create_undo_file(&self, id: u64) -> Result<LocalDisk> {
        let (path, directory) = self.get_paths();
        if fs::DirBuilder::new().mode(0o700).create(directory).is_ok() {
            LocalDisk(Self::open_options(false).open(directory)?)
                .inherit_access(&path.with_file_name(""))?;
        }
        let mut options = Self::open_options(true);
        let undo = LocalDisk(options.create_new(true).mode(0o600).open(self.get_undo_path(id))?);
        undo.inherit_access(path).map(|()| undo)
    }
}

impl SnapshotHost for LocalHost {
    fn read_stat(&self) -> Result<FileStat> {
        self.disk.read_stat()
    }

    fn touch(&self) {
        self.disk.touch();
    }

    fn set_marker(&self, marker: Marker, value: u64) -> io::Result<()> {
        self.disk.set_marker(marker, value)
    }

    fn clear_marker(&self, marker: Marker, value: u64) {
        self.disk.clear_marker(marker, value);
    }

    fn list_markers(&self, marker: Marker) -> io::Result<Vec<u64>> {
        self.disk.list_markers(marker)
    }

    fn open_undo_file(&self, id: u64, write: bool) -> Option<Arc<dyn Disk>> {
        let file = Self::open_options(write).open(self.get_undo_path(id)).ok()?;
        let is_trusted = self.is_trusted(&file.metadata().ok()?).ok()?;
        is_trusted.then(|| Arc::new(LocalDisk(file)) as _)
    }

    fn create_undo_file(&self, id: u64) -> Result<Arc<dyn Disk>> {
        // A reader that ends may remove the empty directory between the two steps.
        let mut created = self.try_create_undo_file(id);
        for _ in 0..4 {
            created = created.or_else(|_| self.try_create_undo_file(id));
        }
        Ok(Arc::new(created?))
    }

    fn list_undo_files(&self) -> Vec<u64> {
        let entries = fs::read_dir(&self.get_paths().1).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    fn remove_undo_file(&self, id: u64) {
        // A reader may lack the permission. The next writer then removes the file.
        if fs::remove_file(self.get_undo_path(id)).is_ok() {
            let _ = fs::remove_dir(&self.get_paths().1);
        }
    }
}

/// A disk that only one process uses.
pub struct PrivateHost {
    id: u64,
    touch_count: AtomicI64,
    markers: Mutex<BTreeSet<(Marker, u64)>>,
    undo_files: Mutex<HashMap<u64, Arc<dyn Disk>>>,
}

impl PrivateHost {
    pub fn new() -> Self {
        Self {
            id: process::generate_id(),
            touch_count: AtomicI64::new(0),
            markers: Mutex::default(),
            undo_files: Mutex::default(),
        }
    }
}

impl SnapshotHost for PrivateHost {
    fn read_stat(&self) -> Result<FileStat> {
        let modified = (self.touch_count.load(Ordering::SeqCst), 0);
        Ok(FileStat { identity: (0, self.id), size: 0, modified, changed: (0, 1) })
    }

    fn touch(&self) {
        self.touch_count.fetch_add(1, Ordering::SeqCst);
    }

    fn set_marker(&self, marker: Marker, value: u64) -> io::Result<()> {
        self.markers.lock().insert((marker, value));
        Ok(())
    }

    fn clear_marker(&self, marker: Marker, value: u64) {
        self.markers.lock().remove(&(marker, value));
    }

    fn list_markers(&self, marker: Marker) -> io::Result<Vec<u64>> {
        let markers = self.markers.lock();
        Ok(markers.range((marker, 0)..(marker, u64::MAX)).map(|&(_, value)| value).collect())
    }

    fn open_undo_file(&self, id: u64, _write: bool) -> Option<Arc<dyn Disk>> {
        self.undo_files.lock().get(&id).cloned()
    }

    fn create_undo_file(&self, id: u64) -> Result<Arc<dyn Disk>> {
        let undo = Arc::new(MemoryDisk::default());
        self.undo_files.lock().insert(id, undo.clone());
        Ok(undo)
    }

    fn list_undo_files(&self) -> Vec<u64> {
        self.undo_files.lock().keys().copied().collect()
    }

    fn remove_undo_file(&self, id: u64) {
        self.undo_files.lock().remove(&id);
    }
}
