//! A state inside a transaction, which can be read while the transaction goes on, or restored.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use rangemap::RangeSet;

use super::image::State;
use super::journal::get_page_len;
use super::overlay::Overlay;
use super::{Disk, Image, PAGE_BYTES, Seal, iterate_pages};
use crate::Result;
use crate::bail;

/// An image, and the guard that pins its snapshot.
type GuardedImage = (Arc<Image>, Arc<dyn Send + Sync>);

/// An image as it was, made of the image as it is and the pages that have changed since.
pub(crate) struct Savepoint {
    size: u64,
    freed: RangeSet<u64>,
    pub seal: Option<Seal>,
    old_pages: Mutex<Overlay>,
    /// `None` after a rollback.
    base: Mutex<Option<GuardedImage>>,
}

impl Savepoint {
    /// Reads the unchanged pages from `base` from now on.
    pub fn set_base(&self, base: Option<GuardedImage>) {
        let _old_base = std::mem::replace(&mut *self.base.lock(), base);
    }
}

impl Disk for Savepoint {
    fn size(&self) -> Result<u64> {
        Ok(self.size)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let Some((image, _guard)) = self.base.lock().clone() else {
            bail!(Changed, "the transaction that was being read has been rolled back");
        };
        image.read(offset, out, false)?;
        self.old_pages.lock().patch(offset, out)
    }

    fn write_at(&self, _offset: u64, _bytes: &[u8]) -> Result<()> {
        self.sync()
    }

    fn resize(&self, _size: u64) -> Result<()> {
        self.sync()
    }

    fn sync(&self) -> Result<()> {
        bail!(ReadOnly, "a savepoint can only be read");
    }
}

impl State {
    /// Gives each savepoint the pages of `bytes`, which are about to change.
    pub(super) fn save_old_pages(&self, disk: &dyn Disk, bytes: Range<u64>) -> Result<()> {
        for savepoint in self.savepoints.iter().filter_map(|savepoint| savepoint.upgrade()) {
            let mut old_pages = savepoint.old_pages.lock();
            for start in iterate_pages(bytes.start..bytes.end.min(savepoint.size)) {
                if !old_pages.contains(start) {
                    let mut page = Box::new([0; PAGE_BYTES]);
                    self.read(start, &mut *page, |offset, out| disk.read_at(offset, out))?;
                    old_pages.insert(start, page)?;
                }
            }
        }
        Ok(())
    }
}

impl Image {
    /// Records the present state. libhdf5 must have flushed.
    pub fn create_savepoint(self: &Arc<Self>) -> Arc<Savepoint> {
        let mut state = self.state.write();
        let savepoint = Arc::new(Savepoint {
            size: state.size,
            freed: state.freed.clone(),
            seal: state.seal,
            old_pages: Mutex::new(Overlay::new(state.overlay.get_spill_directory())),
            base: Mutex::new(Some((self.clone(), Arc::new(())))),
        });
        state.savepoints.retain(|savepoint| savepoint.strong_count() > 0);
        state.savepoints.push(Arc::downgrade(&savepoint));
        savepoint
    }

    /// Returns to `savepoint`. libhdf5 must have closed the file.
    pub fn restore_savepoint(&self, savepoint: &Savepoint) -> Result<()> {
        let starts: Vec<_> = savepoint.old_pages.lock().iterate_page_starts().collect();
        let mut page = [0; PAGE_BYTES];
        for start in starts {
            let page = &mut page[..get_page_len(start, savepoint.size)];
            savepoint.old_pages.lock().patch(start, page)?;
            self.write(start, page);
        }
        let end = self.state.read().tail.end();
        {
            let mut state = self.state.write();
            (state.size, state.freed) = (savepoint.size, savepoint.freed.clone());
            state.seal = savepoint.seal;
        }
        self.mark_freed(savepoint.size..end);
        self.check_failure()
    }

    /// The savepoints that are still being read. Later writes no longer update them.
    pub fn take_savepoints(&self) -> Vec<Arc<Savepoint>> {
        let savepoints = std::mem::take(&mut self.state.write().savepoints);
        savepoints.iter().filter_map(|savepoint| savepoint.upgrade()).collect()
    }
}
