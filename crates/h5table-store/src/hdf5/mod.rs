//! The [`Container`] that our own copy of libhdf5 provides. All calls into that library are below here.

mod driver;
mod erase;
mod external;
mod handle;
mod library;
mod object;
mod properties;
mod references;
mod reserve;
mod stored;
mod types;
mod values;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use self::driver::{CONTEXT, Context};
pub(crate) use self::external::ExternalFilePolicy;
use self::handle::Handle;
use self::library::Guard;
use crate::bail;
use crate::disk::{Image, Savepoint, Seal};
use crate::process::{self, ForkGeneration};
use crate::{
    Attribute, ChunkAddress, Container, DatasetInfo, Error, ErrorKind, ObjectId, ObjectKind,
    Result, Values,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    Create { user_block: u64 },
}

pub(crate) struct Hdf5 {
    name: String,
    pub image: Arc<Image>,
    external_policy: Arc<ExternalFilePolicy>,
    /// Locked only under the library's lock. Empty once the file is closed.
    handle: Mutex<Option<Handle>>,
    closed: AtomicBool,
    /// Set while a transaction is open.
    writable: AtomicBool,
    pub is_in_shared_memory: bool,
    version: AtomicU64,
    /// The last version that was flushed to the image.
    flushed_version: AtomicU64,
    fork_generation: ForkGeneration,
}

/// Runs libhdf5 calls, and reports the driver's error in preference to libhdf5's.
fn with_library<T>(
    external_policy: &Arc<ExternalFilePolicy>,
    operation: impl FnOnce(&Guard) -> Result<T>,
) -> Result<T> {
    let guard = library::acquire_lock()?;
    CONTEXT.set(Context { external_policy: Some(external_policy.clone()), ..Context::default() });
    let result = operation(&guard);
    let failure = CONTEXT.take().failure;
    result.map_err(|error| failure.unwrap_or(error))
}

/// Reclassifies a libhdf5 failure during a read as a damaged file.
fn convert_to_damaged(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Hdf5 => Error::wrap(ErrorKind::Damaged, "damaged HDF5 structure", error),
        _ => error,
    }
}

impl Hdf5 {
    /// Opens `image`. External files are resolved relative to `path`.
    pub fn open(
        name: &str,
        path: Option<&Path>,
        image: Image,
        access: Access,
        external_policy: ExternalFilePolicy,
    ) -> Result<Self> {
        let (image, external_policy) = (Arc::new(image), Arc::new(external_policy));
        let path = path.map_or(&b"h5table"[..], |path| path.as_os_str().as_encoded_bytes());
        let (handle, end) = with_library(&external_policy, |guard| {
            let handle = Handle::open(guard, path, &image, access, external_policy.clone())
                .map_err(convert_to_damaged)?;
            Ok((handle, CONTEXT.with_borrow(|context| context.end)))
        })?;
        let version = process::generate_id();
        let opened = Self {
            name: name.into(),
            image,
            external_policy,
            handle: Mutex::new(Some(handle)),
            closed: AtomicBool::new(false),
            writable: AtomicBool::new(false),
            is_in_shared_memory: false,
            version: AtomicU64::new(version),
            flushed_version: AtomicU64::new(if access == Access::Write { version } else { 0 }),
            fork_generation: ForkGeneration::now(),
        };
        if access == Access::Write {
            opened.image.truncate_uncommitted_bytes(end)?;
        }
        Ok(opened)
    }

    pub fn set_writable(&self, writable: bool) {
        self.writable.store(writable, Ordering::SeqCst);
    }

    /// Whether data that was read from external files is still valid.
    pub fn are_external_files_unchanged(&self) -> bool {
        self.external_policy.are_files_unchanged()
    }

    pub fn create_savepoint(&self) -> Result<Arc<Savepoint>> {
        self.flush().map(|()| self.image.create_savepoint())
    }

    /// Undoes the changes since `savepoint`. If that fails, so does all later use.
    pub fn restore_savepoint(&self, savepoint: &Savepoint) {
        let _ = self.run_write("/", |handle, guard| {
            handle.reopen(guard, |image| image.restore_savepoint(savepoint))
        });
    }

    /// Flushes libhdf5's caches to the image.
    pub fn flush(&self) -> Result<()> {
        self.with_handle(|handle, guard| {
            if self.flushed_version.load(Ordering::SeqCst) != self.version() {
                handle.flush(guard)?;
                self.flushed_version.store(self.version(), Ordering::SeqCst);
            }
            Ok(())
        })
    }

    /// Flushes, records the file's free space, and ends all use of the container.
    pub fn close(&self) -> Result<()> {
        self.closed.store(true, Ordering::SeqCst);
        let closed = with_library(&self.external_policy, |guard| {
            self.handle.lock().take().map_or(Ok(()), |handle| handle.close(guard))
        });
        self.image.check_failure().and(closed)
    }

    /// Closes without changing the disk.
    pub fn discard(&self) {
        self.closed.store(true, Ordering::SeqCst);
        let _guard = process::lock();
        let handle = self.handle.lock().take();
        if self.fork_generation.is_inherited() {
            // Another thread of the parent may have held the image's lock.
            std::mem::forget(handle);
        } else {
            self.image.detach();
        }
    }

    fn check_usable(&self) -> Result<()> {
        if self.fork_generation.is_inherited() {
            bail!(
                Changed,
                "a stream or transaction from before a fork cannot be used in the child"
            );
        }
        if self.closed.load(Ordering::SeqCst) {
            bail!(Changed, "the transaction has ended");
        }
        Ok(())
    }

    fn with_handle<T>(
        &self,
        operation: impl FnOnce(&mut Handle, &Guard) -> Result<T>,
    ) -> Result<T> {
        self.check_usable()?;
        self.image.check_failure()?;
        let result = with_library(&self.external_policy, |guard| match &mut *self.handle.lock() {
            Some(handle) => operation(handle, guard),
            None => bail!(Changed, "the transaction has ended"),
        });
        self.image.check_failure().and(result)
    }

    fn run_read<T>(
        &self,
        path: &str,
        operation: impl FnOnce(&mut Handle, &Guard) -> Result<T>,
    ) -> Result<T> {
        self.with_handle(operation)
            .map_err(|error| convert_to_damaged(error).in_object(path).in_file(&self.name))
    }

    fn run_write(
        &self,
        path: &str,
        operation: impl FnOnce(&mut Handle, &Guard) -> Result<()>,
    ) -> Result<()> {
        let changed = self.with_handle(|handle, guard| {
            if !self.writable.load(Ordering::SeqCst) {
                bail!(ReadOnly, "cannot write outside a transaction");
            }
            self.version.store(process::generate_id(), Ordering::SeqCst);
            operation(handle, guard)
        });
        changed.map_err(|error| error.in_object(path).in_file(&self.name))
    }
}

impl Drop for Hdf5 {
    fn drop(&mut self) {
        self.discard();
    }
}

impl Container for Hdf5 {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn kind(&self, path: &str) -> Result<Option<ObjectKind>> {
        match self.run_read(path, |handle, guard| Ok(handle.get_object(guard, path)?.identity.kind))
        {
            Err(error) if *error.kind() == ErrorKind::NotFound => Ok(None),
            kind => kind.map(Some),
        }
    }

    fn id(&self, path: &str) -> Result<ObjectId> {
        self.run_read(path, |handle, guard| {
            let (own_file_number, identity) =
                (handle.file_number, handle.get_identity(guard, path)?);
            Ok(ObjectId::new(identity.address, identity.file_number != own_file_number))
        })
    }

    fn count_links(&self, path: &str) -> Result<Option<u32>> {
        self.run_read(path, |handle, guard| Ok(Some(handle.read_identity(guard, path)?.link_count)))
    }

    fn children(&self, path: &str) -> Result<Vec<(String, Option<ObjectId>)>> {
        self.run_read(path, |handle, guard| handle.get_object(guard, path)?.list_children(guard))
    }

    fn attribute_names(&self, path: &str) -> Result<Vec<String>> {
        self.run_read(path, |handle, guard| {
            handle.get_object(guard, path)?.list_attribute_names(guard)
        })
    }

    fn attribute(&self, path: &str, name: &str) -> Result<Option<Attribute>> {
        self.run_read(path, |handle, guard| {
            handle.get_object(guard, path)?.read_attribute(guard, name)
        })
    }

    fn dataset(&self, path: &str) -> Result<DatasetInfo> {
        self.run_read(path, |handle, guard| handle.get_dataset(guard, path)?.read_info())
    }

    fn chunks(&self, path: &str) -> Result<Option<Vec<ChunkAddress>>> {
        self.run_read(path, |handle, guard| {
            match handle.get_object(guard, path)?.identity.file_number == handle.file_number {
                true => handle.get_dataset(guard, path)?.list_chunks(self.image.size()),
                false => Ok(None),
            }
        })
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let read = self.check_usable().and_then(|()| self.image.read_data(offset, out));
        read.map_err(|error| error.in_file(&self.name))
    }

    fn prefetch(&self, ranges: &[Range<u64>]) -> Result<()> {
        let fetched = self.check_usable().and_then(|()| self.image.disk.prefetch(ranges));
        fetched.map_err(|error| error.in_file(&self.name))
    }

    fn is_remote(&self) -> bool {
        self.image.disk.is_remote()
    }

    fn is_in_shared_memory(&self) -> bool {
        self.is_in_shared_memory
    }

    fn get_seal(&self) -> Result<Option<Seal>> {
        self.image.get_seal().map_err(|error| error.in_file(&self.name))
    }

    fn clear_pristine_flag(&self) {
        if let Ok(Some(seal)) = self.image.get_seal() {
            self.image.set_seal(Some(Seal { is_pristine: false, ..seal }));
        }
    }

    fn list_external_files(&self) -> Vec<PathBuf> {
        self.external_policy.list_files()
    }

    fn version(&self) -> u64 {
        self.version.load(Ordering::SeqCst)
    }

    fn read_chunk(&self, path: &str, start: &[u64], out: &mut Vec<u8>) -> Result<Option<u32>> {
        self.run_read(path, |handle, guard| handle.get_dataset(guard, path)?.read_chunk(start, out))
    }

    fn read(&self, path: &str, start: &[u64], count: &[u64]) -> Result<Values> {
        self.run_read(path, |handle, guard| handle.get_dataset(guard, path)?.read(start, count))
    }

    fn create_group(&self, path: &str) -> Result<()> {
        self.run_write(path, |handle, guard| handle.create_group(guard, path))
    }

    fn create_dataset(&self, path: &str, info: &DatasetInfo) -> Result<()> {
        self.run_write(path, |handle, guard| handle.create_dataset(guard, path, info))
    }

    fn resize(&self, path: &str, shape: &[u64]) -> Result<()> {
        self.run_write(path, |handle, guard| handle.resize(guard, path, shape))
    }

    fn write_chunk(
        &self,
        path: &str,
        start: &[u64],
        stored: &[u8],
        filter_mask: u32,
    ) -> Result<()> {
        self.run_write(path, |handle, guard| {
            handle.write_chunk(guard, path, start, stored, filter_mask)
        })
    }

    fn write(&self, path: &str, start: &[u64], count: &[u64], values: &Values) -> Result<()> {
        self.run_write(path, |handle, guard| {
            handle.get_writable_dataset(guard, path)?.write(start, count, values)
        })
    }

    fn set_attribute(&self, path: &str, name: &str, value: &Attribute) -> Result<()> {
        self.run_write(path, |handle, guard| {
            handle.get_writable_object(guard, path)?.set_attribute(guard, name, value)
        })
    }

    fn set_references(
        &self,
        path: &str,
        name: &str,
        targets: &[String],
        scalar: bool,
        standard: bool,
    ) -> Result<()> {
        self.run_write(path, |handle, guard| {
            handle
                .get_writable_object(guard, path)?
                .set_references(guard, name, targets, scalar, standard)
        })
    }

    fn copy_attribute(&self, source: &str, target: &str, name: &str) -> Result<()> {
        self.run_write(source, |handle, guard| handle.copy_attribute(guard, source, target, name))
    }

    fn list_reference_targets(&self, path: &str) -> Result<Vec<ObjectId>> {
        self.run_read(path, |handle, guard| handle.list_reference_targets(guard, path))
    }

    fn redirect_references(&self, path: &str, old: ObjectId, new_path: Option<&str>) -> Result<()> {
        self.run_write(path, |handle, guard| handle.redirect_references(guard, path, old, new_path))
    }

    fn create_link(&self, path: &str, target: &str) -> Result<()> {
        self.run_write(path, |handle, guard| handle.create_link(guard, path, target))
    }

    fn erase_free_space(&self) -> Result<()> {
        self.run_write("/", Handle::erase_free_space)
    }

    fn delete_attribute(&self, path: &str, name: &str) -> Result<()> {
        self.run_write(path, |handle, guard| {
            handle.get_writable_object(guard, path)?.delete_attribute(guard, name)
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.run_write(path, |handle, guard| handle.delete(guard, path))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.run_write(from, |handle, guard| handle.rename(guard, from, to))
    }

    fn barrier(&self) -> Result<()> {
        Ok(())
    }
}
