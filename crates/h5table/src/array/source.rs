//! A file's location and fingerprint, for detecting changes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use h5table_store::{Container, File, Fingerprint, Options, Reader};
use serde::{Deserialize, Serialize};

use crate::location::to_absolute_location;
use crate::{Result, bail, error};

/// A file's location and fingerprint. Reads through it fail once the file has changed.
///
/// A local file is open only during a read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    /// An absolute path, or a URL without its credentials.
    name: String,
    fingerprint: Fingerprint,
    /// The targets of external links, external storage and virtual datasets.
    #[serde(default)]
    external_files: BTreeMap<String, Fingerprint>,
    /// A remote file stays open, with its credentials and its cache of metadata.
    #[serde(skip)]
    remote: Arc<OnceLock<File>>,
    /// The transaction in which the source was opened, through which it is read until that ends.
    #[serde(skip)]
    transaction: Option<File>,
}

/// A read in progress. Nested reads share its reader and its fingerprint checks.
struct ActiveRead {
    source: Source,
    reader: Reader,
}

thread_local! {
    static ACTIVE_READ: RefCell<Option<Arc<ActiveRead>>> = const { RefCell::new(None) };
}

/// Restores the previous `ACTIVE_READ` on drop, including after a panic.
struct ActiveReadGuard(Option<Arc<ActiveRead>>);

impl Drop for ActiveReadGuard {
    fn drop(&mut self) {
        ACTIVE_READ.set(self.0.take());
    }
}

/// Converts a path or URL to text, since a [`Source`] is serialised with its location.
pub(super) fn location_to_str(location: &Path) -> Result<&str> {
    location.to_str().ok_or_else(|| error!(Invalid, "path {location:?} is not valid UTF-8"))
}

impl Source {
    /// Records the fingerprint of the file at a path or URL, and runs `operation` as [`Self::read`]
    /// does.
    #[doc(hidden)]
    pub fn open<T>(
        location: impl AsRef<Path>,
        operation: impl FnOnce(&Self, &Arc<dyn Container>) -> Result<T>,
    ) -> Result<T> {
        let location = location_to_str(location.as_ref())?;
        Self::open_file(&crate::File::open(location, Options::default())?, operation)
    }

    /// Like [`Self::open`], for a `file` opened by path or URL, possibly in a transaction.
    pub(super) fn open_file<T>(
        file: &crate::File,
        operation: impl FnOnce(&Self, &Arc<dyn Container>) -> Result<T>,
    ) -> Result<T> {
        let (file, name) = (file.flush_to_store()?, to_absolute_location(&file.name())?);
        let source = Self {
            name,
            fingerprint: file.fingerprint()?,
            external_files: BTreeMap::new(),
            remote: Arc::default(),
            transaction: file.is_in_transaction().then(|| file.clone()),
        };
        source.read_checked(file, |reader| operation(&source, reader.container()))
    }

    /// A copy that also depends on the external files that `container` has opened.
    pub(super) fn with_external_files(&self, container: &dyn Container) -> Result<Self> {
        let mut source = self.clone();
        for path in container.list_external_files() {
            let path = path.to_string_lossy().into_owned();
            source.external_files.entry(path.clone()).or_insert(Fingerprint::of(&path)?);
        }
        Ok(source)
    }

    /// Adds the external files of `other`, which must be a source for the same file.
    pub(super) fn add_external_files(&mut self, other: &Self) {
        self.external_files.extend(other.external_files.clone());
    }

    /// The file's path or URL, without credentials.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The recorded fingerprint of the file, followed by those of its external files.
    pub fn fingerprint(&self) -> String {
        let external = self
            .external_files
            .iter()
            .map(|(path, fingerprint)| format!("; {path}: {fingerprint}"));
        std::iter::once(self.fingerprint.to_string()).chain(external).collect()
    }

    /// Runs `operation` on the file, checking its fingerprint before and after.
    #[doc(hidden)]
    pub fn read<T>(&self, operation: impl FnOnce(&Arc<dyn Container>) -> Result<T>) -> Result<T> {
        self.read_with_cached_file(&mut None, |reader| operation(reader.container()))
    }

    /// Like [`Self::read`], but leaves the file open in `cached_file` for the next call.
    pub(super) fn read_with_cached_file<T>(
        &self,
        cached_file: &mut Option<File>,
        operation: impl FnOnce(&Reader) -> Result<T>,
    ) -> Result<T> {
        if let Some(active_read) = self.find_active_read() {
            return operation(&active_read.reader);
        }
        self.check_unchanged()?;
        let transaction = self.transaction.clone().filter(File::is_in_transaction);
        let cached = cached_file.take().filter(|_| self.transaction.is_none());
        let file = transaction.or(cached).or_else(|| self.remote.get().cloned());
        let file = file.map_or_else(|| File::open(&self.name, Options::default()), Ok)?;
        self.read_checked(cached_file.insert(file), operation)
    }

    fn read_checked<T>(
        &self,
        file: &File,
        operation: impl FnOnce(&Reader) -> Result<T>,
    ) -> Result<T> {
        let result = file.read_snapshot().and_then(|reader| {
            if reader.container().is_remote() {
                self.remote.get_or_init(|| file.clone());
            }
            let active_read = Arc::new(ActiveRead { source: self.clone(), reader });
            let _guard = ActiveReadGuard(ACTIVE_READ.replace(Some(active_read.clone())));
            operation(&active_read.reader)
        });
        // A change explains any other failure, so it is reported first.
        self.check_unchanged()?;
        result.map_err(|error| error.in_file(&self.name))
    }

    fn find_active_read(&self) -> Option<Arc<ActiveRead>> {
        let is_same_source =
            |active_read: &Arc<ActiveRead>| Arc::ptr_eq(&active_read.source.remote, &self.remote);
        ACTIVE_READ.with_borrow(Clone::clone).filter(is_same_source)
    }

    pub(super) fn check_unchanged(&self) -> Result<()> {
        let current =
            self.remote.get().map_or_else(|| Fingerprint::of(&self.name), File::fingerprint)?;
        let is_changed =
            |(path, recorded): (&String, _)| Fingerprint::of(path).ok().as_ref() != Some(recorded);
        if current != self.fingerprint || self.external_files.iter().any(is_changed) {
            let cause = error!(Changed, "the file has changed since it was opened; open it again");
            return Err(cause.in_file(&self.name));
        }
        Ok(())
    }

    /// Fails if `destination` resolves to the source file.
    pub fn check_distinct_destination(&self, destination: &Path) -> Result<()> {
        let resolve = |path: &Path| path.canonicalize().ok();
        if resolve(destination).is_some_and(|path| Some(path) == resolve(self.name.as_ref())) {
            bail!(
                Invalid,
                "{} is the source itself, which is never written to",
                destination.display()
            );
        }
        Ok(())
    }
}
