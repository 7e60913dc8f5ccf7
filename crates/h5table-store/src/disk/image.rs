//! The file as one libhdf5 handle sees it: the committed bytes, and its own changes on top.
//!
//! Writes past the committed length go to the disk, beyond what readers access. Other writes go to an
//! overlay. So the committed bytes change only in [`Image::apply`], behind a journal.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::RwLock;
use rangemap::RangeSet;

use super::early_sync::EarlySync;
use super::journal::Journal;
use super::overlay::{Overlay, PAGE_BYTES, get_page_start};
use super::tail::Tail;
use super::{Disk, Savepoint, Seal, Superblock};
use crate::bail;
use crate::{Error, Result};

pub(crate) struct Image {
    pub disk: Arc<dyn Disk>,
    /// Absent from a file that is being created.
    pub superblock: Option<Superblock>,
    pub(super) sync: bool,
    /// A reader's seal, which is read on first use: on object storage it costs a request.
    read_seal: Option<OnceLock<Option<Seal>>>,
    pub(super) state: RwLock<State>,
}

pub(super) struct State {
    pub committed_size: u64,
    /// The length that libhdf5 sees.
    pub size: u64,
    /// The end of the content.
    pub tail: Tail,
    pub early_sync: EarlySync,
    pub overlay: Overlay,
    /// Bytes that held data and are now unused. The commit erases them.
    pub freed: RangeSet<u64>,
    /// Whether the commit also waits for that to be durable.
    pub must_sync_erasure: bool,
    pub savepoints: Vec<Weak<Savepoint>>,
    /// The seal that a commit writes, and the one that a rollback restores.
    pub seal: Option<Seal>,
    pub committed_seal: Option<Seal>,
    /// Writes stay in memory, and will be lost.
    is_detached: bool,
    /// The disk no longer contains this image's base state.
    pub is_stale: bool,
    /// The first write that failed. It is hidden from libhdf5, which could otherwise never close the file.
    pub failure: Option<Error>,
}

impl Image {
    fn new(disk: Arc<dyn Disk>, superblock: Option<Superblock>, state: State, sync: bool) -> Self {
        Self { disk, superblock, sync, read_seal: None, state: RwLock::new(state) }
    }

    /// The last committed state. An unfinished commit is undone in this image only.
    pub fn for_reading(disk: Arc<dyn Disk>) -> Result<Self> {
        let size = disk.size()?;
        let superblock = Superblock::find(&*disk, size)?;
        let mut state = State::new(size, None);
        if superblock.is_marked {
            // The pages are copied, because a recovery removes the journal.
            let journal = Journal::read(&*disk)?;
            state = State::new(journal.old_size, Some(std::env::temp_dir()));
            for (start, position) in journal.pages {
                let mut page = Box::new([0; PAGE_BYTES]);
                disk.read_at(position, &mut *page)?;
                state.overlay.insert(start, page)?;
            }
        }
        state.detach();
        if superblock.is_marked {
            state.write(&*disk, superblock.mark_offset(), &[superblock.version])?;
        }
        let image = Self::new(disk, Some(superblock), state, false);
        Ok(Self { read_seal: Some(OnceLock::new()), ..image })
    }

    /// The state of `savepoint`, for reading.
    pub fn for_savepoint(savepoint: Arc<Savepoint>) -> Result<Self> {
        let read_seal = Some(savepoint.seal.into());
        Ok(Self { read_seal, ..Self::for_reading(savepoint)? })
    }

    /// An unmarked file, whose writer lock the caller holds.
    pub fn for_writing(
        disk: Arc<dyn Disk>,
        superblock: Superblock,
        spill_directory: Option<PathBuf>,
        sync: bool,
    ) -> Result<Self> {
        let (size, can_seal) = (disk.size()?, Seal::is_supported(&superblock));
        let committed_seal = if can_seal { Seal::read(&*disk, size)? } else { None };
        let size = if committed_seal.is_some() { size - Seal::BYTES } else { size };
        let seal = committed_seal.or_else(|| can_seal.then(|| Seal::generate(false)));
        let state = State { seal, committed_seal, ..State::new(size, spill_directory) };
        Ok(Self::new(disk, Some(superblock), state, sync))
    }

    /// An empty, unpublished disk, which needs no journal.
    pub fn for_creating(disk: Arc<dyn Disk>, sync: bool) -> Self {
        let state = State { seal: Some(Seal::generate(true)), ..State::new(0, None) };
        Self::new(disk, None, state, sync)
    }

    /// The seal that a reader's file has, or that a writer's commit will give it.
    pub fn get_seal(&self) -> Result<Option<Seal>> {
        let Some(read_seal) = &self.read_seal else { return Ok(self.state.read().seal) };
        if let Some(seal) = read_seal.get() {
            return Ok(*seal);
        }
        let size = self.state.read().committed_size;
        let can_seal = self.superblock.as_ref().is_some_and(Seal::is_supported);
        let seal = if can_seal { Seal::read(&*self.disk, size)? } else { None };
        Ok(*read_seal.get_or_init(|| seal))
    }

    pub fn set_seal(&self, seal: Option<Seal>) {
        self.state.write().seal = seal;
    }

    /// Makes the commit erase `bytes`, except for those that are written again before it.
    pub fn mark_freed(&self, bytes: Range<u64>) {
        if !bytes.is_empty() {
            self.state.write().freed.insert(bytes);
        }
    }

    /// Undoes [`mark_freed`](Self::mark_freed), where libhdf5 failed to free the bytes.
    pub fn unmark_freed(&self, bytes: Range<u64>) {
        self.state.write().unmark_freed(bytes);
    }

    /// Makes the commit wait until the freed bytes are erased on the disk.
    pub fn require_durable_erasure(&self) {
        self.state.write().must_sync_erasure = true;
    }

    /// Makes all later use fail with `error`.
    pub fn set_failure(&self, error: Error) {
        self.state.write().set_failure(error);
    }

    pub fn size(&self) -> u64 {
        self.state.read().size
    }

    pub fn set_size(&self, size: u64) {
        self.state.write().size = size;
    }

    /// Whether a commit would change anything.
    pub fn is_dirty(&self) -> bool {
        let state = self.state.read();
        !state.overlay.is_empty()
            || state.tail.end() != state.committed_size
            || state.size != state.committed_size
    }

    /// Returns the error of the first failed write, if any.
    pub fn check_failure(&self) -> Result<()> {
        self.state.read().failure.clone().map_or(Ok(()), Err)
    }

    /// Redirects all later writes to memory.
    pub fn detach(&self) {
        self.state.write().detach();
    }

    /// Detaches, and rejects reads too, since libhdf5's cache no longer matches the disk.
    pub fn expire(&self) {
        let mut state = self.state.write();
        state.detach();
        state.is_stale = true;
    }

    /// Reads chunk data, which must lie inside the file.
    pub fn read_data(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let state = self.state.read();
        if offset.saturating_add(out.len() as u64) > state.size.max(state.tail.end()) {
            bail!(Damaged, "{} bytes at {offset} reach past the end of the file", out.len());
        }
        state.read(offset, out, |offset, out| self.disk.read_at(offset, out))
    }

    /// Reads for libhdf5, which expects zeros past the end.
    pub fn read(&self, offset: u64, out: &mut [u8], metadata: bool) -> Result<()> {
        let read = if metadata { Disk::read_metadata } else { Disk::read_at };
        self.state.read().read(offset, out, |offset, out| read(&*self.disk, offset, out))
    }

    /// Writes; an error is stored for [`check`](Self::check).
    pub fn write(&self, offset: u64, bytes: &[u8]) {
        let mut state = self.state.write();
        let before = state.tail.end();
        state.size = state.size.max(offset + bytes.len() as u64);
        let range = offset..offset + bytes.len() as u64;
        state.unmark_freed(range.clone());
        let saved = state.save_old_pages(&*self.disk, range);
        if let Err(error) = saved.and_then(|()| state.write(&*self.disk, offset, bytes)) {
            state.set_failure(error);
            // libhdf5 may read this back while it closes the file.
            let _ = state.write(&*self.disk, offset, bytes);
        }
        let appended_bytes = state.tail.end().saturating_sub(before);
        if self.sync
            && let Err(error) = state.early_sync.advance(&self.disk, appended_bytes)
        {
            state.set_failure(error);
        }
    }

    /// Removes what an interrupted writer left past `end`, where the HDF5 file ends.
    pub fn truncate_uncommitted_bytes(&self, end: u64) -> Result<()> {
        let mut state = self.state.write();
        if end < state.committed_size {
            // These bytes may be the journal of a commit whose end is not yet durable.
            self.disk.sync()?;
            self.disk.resize(end)?;
            state.set_committed(end);
            state.committed_seal = None;
        }
        Ok(())
    }
}

impl State {
    fn new(size: u64, spill_directory: Option<PathBuf>) -> Self {
        Self {
            committed_size: size,
            size,
            tail: Tail::new(size),
            early_sync: EarlySync::default(),
            overlay: Overlay::new(spill_directory),
            freed: RangeSet::new(),
            must_sync_erasure: false,
            savepoints: Vec::new(),
            seal: None,
            committed_seal: None,
            is_detached: false,
            is_stale: false,
            failure: None,
        }
    }

    fn set_failure(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.detach();
    }

    fn unmark_freed(&mut self, bytes: Range<u64>) {
        if !bytes.is_empty() {
            self.freed.remove(bytes);
        }
    }

    pub fn set_committed(&mut self, size: u64) {
        (self.committed_size, self.size, self.tail) = (size, size, Tail::new(size));
    }

    fn detach(&mut self) {
        self.is_detached = true;
        self.overlay.stop_spilling();
    }

    pub fn read(
        &self,
        offset: u64,
        out: &mut [u8],
        read: impl FnOnce(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        if self.is_stale {
            bail!(Changed, "another writer changed the file");
        }
        self.tail.read(offset, out, read)?;
        let buffered = self.count_overlay_bytes(offset, out.len());
        self.overlay.patch(offset, &mut out[..buffered])
    }

    /// How many of `len` bytes at `offset` belong to the overlay.
    fn count_overlay_bytes(&self, offset: u64, len: usize) -> usize {
        if self.is_detached {
            len
        } else {
            self.committed_size.saturating_sub(offset).min(len as u64) as usize
        }
    }

    fn write(&mut self, disk: &dyn Disk, mut offset: u64, bytes: &[u8]) -> Result<()> {
        let (mut buffered, direct) = bytes.split_at(self.count_overlay_bytes(offset, bytes.len()));
        while !buffered.is_empty() {
            let (start, page_offset) = (get_page_start(offset), offset as usize % PAGE_BYTES);
            let (part, rest) = buffered.split_at(buffered.len().min(PAGE_BYTES - page_offset));
            if !self.overlay.update(offset, part)? {
                let mut page = Box::new([0; PAGE_BYTES]);
                if part.len() < PAGE_BYTES && !self.is_stale {
                    self.tail.read(start, &mut *page, |offset, out| disk.read_at(offset, out))?;
                }
                page[page_offset..][..part.len()].copy_from_slice(part);
                self.overlay.insert(start, page)?;
            }
            (offset, buffered) = (offset + part.len() as u64, rest);
        }
        if !direct.is_empty() {
            self.tail.write(disk, offset, direct)?;
            // The last committed page reaches into this range, and must stay current for `detach`.
            self.overlay.update(
                offset,
                &direct[..direct.len().min(PAGE_BYTES - offset as usize % PAGE_BYTES)],
            )?;
        }
        Ok(())
    }
}
