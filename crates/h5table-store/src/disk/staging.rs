//! New files that are published atomically.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempPath;

use super::{LocalDisk, platform, resolve_path};
use crate::Result;
use crate::bail;

/// A new file that is invisible until [`publish`](Self::publish) gives it its name.
pub struct StagingFile {
    pub(crate) disk: Arc<LocalDisk>,
    path: PathBuf,
    is_replacement: bool,
    /// Set where the file system cannot make a file without a name.
    temporary_name: Option<TempPath>,
}

fn create_name_builder() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".h5table-");
    builder
}

fn get_parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl StagingFile {
    /// Starts a file for `path`, which must still be free when it is published.
    pub(crate) fn create_new(path: &Path) -> Result<Self> {
        let path = resolve_path(&std::path::absolute(path)?);
        let directory = get_parent(&path);
        let (file, temporary_name) = match platform::create_unnamed(directory) {
            Ok(file) => (file, None),
            Err(_) => {
                fs::metadata(directory)?;
                let named = create_name_builder()
                    .permissions(Permissions::from_mode(0o666))
                    .tempfile_in(directory)?;
                let (file, name) = named.into_parts();
                (file, Some(name))
            }
        };
        Ok(Self { disk: Arc::new(LocalDisk(file)), path, is_replacement: false, temporary_name })
    }

    /// Starts a file that replaces any at `path`, with its owner, mode and access control list.
    pub fn create_replacement(path: &Path) -> Result<Self> {
        let mut staging = Self::create_new(path)?;
        staging.is_replacement = true;
        if staging.path.exists() {
            staging.disk.inherit_access(&staging.path)?;
        }
        Ok(staging)
    }

    /// The file to write to.
    pub fn as_file(&self) -> &File {
        &self.disk.0
    }

    /// Names the file. With `sync`, its content and its name are durable on return.
    pub fn publish(self, sync: bool) -> Result<()> {
        let (file, path, directory) = (&self.disk.0, &self.path, get_parent(&self.path));
        self.disk.touch();
        if sync {
            file.sync_all()?;
        }
        let named = match (self.temporary_name, self.is_replacement) {
            (None, false) => platform::link_unnamed(file, path),
            (Some(name), false) => name.persist_noclobber(path).map_err(|failed| failed.error),
            (Some(name), true) => name.persist(path).map_err(|failed| failed.error),
            (None, true) => create_name_builder()
                .make_in(directory, |name| platform::link_unnamed(file, name))?
                .persist(path)
                .map_err(|failed| failed.error),
        };
        if named.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists) {
            bail!(Busy, "another writer created the file first; nothing was written");
        }
        named?;
        if sync {
            File::open(directory)?.sync_all()?;
        }
        Ok(())
    }
}
