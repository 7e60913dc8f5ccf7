//! Restricts external links, external storage and virtual datasets to the file's own directory.
//!
//! Otherwise an untrusted file could expose, as its data, any file that the user can read.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use h5table_base::Message;
use hdf5_metno_sys::h5d::{H5D_layout_t, H5Dget_create_plist, H5Dopen2};
use hdf5_metno_sys::h5f::{H5F_ACC_RDONLY, H5Fget_access_plist, H5Fget_name, H5Fopen};
use hdf5_metno_sys::h5i::H5Iget_file_id;
use hdf5_metno_sys::h5p::*;
use parking_lot::Mutex;

use super::library::{Guard, Id, call, open, read_name, to_c_string};
use crate::bail;
use crate::disk::FileStat;
use crate::disk::platform::MAX_PATH_BYTES;
use crate::{Error, ErrorKind, Result, process};

/// Which other files a file may refer to.
#[derive(Default)]
pub(crate) struct ExternalFilePolicy {
    /// The directory of the file; remote and in-memory files have none.
    directory: Option<PathBuf>,
    allow_external: bool,
    /// Each path that was requested, with the state of its file at that time.
    requested_files: Mutex<BTreeMap<PathBuf, RequestedFile>>,
}

struct RequestedFile {
    /// `None` if it was absent.
    stat: Option<FileStat>,
    is_mtime_reliable: bool,
}

fn read_stat(path: &Path) -> Option<FileStat> {
    path.metadata().ok().map(FileStat::from)
}

impl ExternalFilePolicy {
    pub fn new(directory: Option<PathBuf>, allow_external: bool) -> Self {
        Self { directory, allow_external, requested_files: Mutex::default() }
    }

    /// The requested files that existed.
    pub fn list_files(&self) -> Vec<PathBuf> {
        let _guard = process::lock();
        let files = self.requested_files.lock();
        files.iter().filter(|(_, file)| file.stat.is_some()).map(|(path, _)| path.clone()).collect()
    }

    /// Whether each requested file is as it was, or still absent.
    pub fn are_files_unchanged(&self) -> bool {
        let _guard = process::lock();
        let files = self.requested_files.lock();
        files.iter().all(|(path, file)| file.is_mtime_reliable && read_stat(path) == file.stat)
    }

    /// The canonical form of `path`, if it is a regular file that the policy allows.
    pub fn resolve_allowed_path(&self, path: &Path) -> Result<PathBuf> {
        self.requested_files.lock().entry(path.into()).or_insert_with(|| {
            let stat = read_stat(path);
            RequestedFile {
                stat,
                is_mtime_reliable: stat.is_none_or(|stat| stat.is_mtime_reliable()),
            }
        });
        let display_path = path.display();
        let Ok(canonical_path) = path.canonicalize() else {
            bail!(NotFound, "it refers to the missing file {display_path}")
        };
        let is_inside = |directory: &PathBuf| {
            directory.canonicalize().is_ok_and(|directory| canonical_path.starts_with(directory))
        };
        if !self.allow_external && !self.directory.as_ref().is_some_and(is_inside) {
            let message = Message::new(format_args!(
                "it refers to {display_path}, outside the file's directory; set "
            ))
            .with_option("allow_external")
            .with_text(" to read it");
            return Err(Error::from_message(ErrorKind::Unsupported, message));
        }
        if !canonical_path.is_file() {
            bail!(Unsupported, "it refers to {display_path}, which is not a regular file");
        }
        Ok(canonical_path)
    }

    /// Validates the files that contain a dataset's external storage, which libhdf5 opens without our driver.
    pub(super) fn check_storage(&self, guard: &Guard, dataset: &Id, creation: &Id) -> Result<()> {
        let directory = get_directory(guard, dataset)?;
        for index in 0..call!(guard, H5Pget_external_count(creation.0))? {
            let mut name = vec![0u8; MAX_PATH_BYTES + 1];
            let (capacity, out) = (name.len() - 1, name.as_mut_ptr().cast());
            call!(
                guard,
                H5Pget_external(creation.0, index as _, capacity, out, null_mut(), null_mut())
            )?;
            name.retain(|&byte| byte != 0);
            self.resolve_allowed_path(&directory.join(OsString::from_vec(name)))?;
        }
        Ok(())
    }

    /// Validates the sources of a virtual dataset. libhdf5 would read a rejected one as fill values, and
    /// would recurse infinitely through one that is virtual itself.
    pub(super) fn check_sources(&self, guard: &Guard, dataset: &Id, creation: &Id) -> Result<()> {
        let (directory, own_file) =
            (get_directory(guard, dataset)?, open!(guard, H5Iget_file_id(dataset.0))?);
        let access = open!(guard, H5Fget_access_plist(own_file.0))?;
        let mut count = 0;
        call!(guard, H5Pget_virtual_count(creation.0, &mut count))?;
        for index in 0..count {
            let file = read_name(|out, capacity| {
                call!(guard, H5Pget_virtual_filename(creation.0, index, out, capacity))
            })?;
            let name = read_name(|out, capacity| {
                call!(guard, H5Pget_virtual_dsetname(creation.0, index, out, capacity))
            })?;
            if file.contains(&b'%') || name.contains(&b'%') {
                bail!(
                    Unsupported,
                    "a virtual dataset whose sources are named by a pattern is not supported"
                );
            }
            let other_file = match &file[..] {
                b"." => None,
                _ => {
                    let path = self.locate(&directory, Path::new(&OsString::from_vec(file)))?;
                    let path = to_c_string(path.into_os_string().into_vec())?;
                    Some(open!(guard, H5Fopen(path.as_ptr(), H5F_ACC_RDONLY, access.0))?)
                }
            };
            let (file, name) = (other_file.as_ref().unwrap_or(&own_file), to_c_string(name)?);
            let source =
                open!(guard, H5Dopen2(file.0, name.as_ptr(), H5P_DEFAULT)).map_err(|error| {
                    Error::wrap(ErrorKind::Damaged, format_args!("source dataset {name:?}"), error)
                })?;
            let source = open!(guard, H5Dget_create_plist(source.0))?;
            if call!(guard, H5Pget_layout(source.0))? == H5D_layout_t::H5D_VIRTUAL
                || call!(guard, H5Pget_external_count(source.0))? > 0
            {
                bail!(
                    Unsupported,
                    "source dataset {name:?} is itself virtual or stored externally"
                );
            }
        }
        Ok(())
    }

    /// Finds a source as libhdf5 does: by its name, or beside the file if an absolute name fails.
    fn locate(&self, directory: &Path, name: &Path) -> Result<PathBuf> {
        self.resolve_allowed_path(&directory.join(name)).or_else(|error| match name.file_name() {
            Some(last) if name.is_absolute() => {
                self.resolve_allowed_path(&directory.join(last)).map_err(|_| error)
            }
            _ => Err(error),
        })
    }
}

/// The directory of the file that contains `object`.
fn get_directory(guard: &Guard, object: &Id) -> Result<PathBuf> {
    let mut path = PathBuf::from(OsString::from_vec(read_name(|out, capacity| {
        call!(guard, H5Fget_name(object.0, out, capacity))
    })?));
    path.pop();
    Ok(path)
}
