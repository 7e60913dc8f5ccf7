//! The pages that commits have overwritten since one reader's snapshot began.
//!
//! An undo file has a header, an entry for each page of the snapshot, and then the saved pages.
//! A writer stores a page before its entry, and both before it overwrites the original. So a reader
//! that looks at the entries after it has read the original misses no change. Nothing is synced:
//! the file is of no use after a crash.

use std::sync::Arc;

use super::journal::get_page_len;
use super::{Disk, PAGE_BYTES};
use crate::Result;

const HEADER_BYTES: u64 = 32;
const ENTRY_BYTES: u64 = 8;

/// How far an undo file describes the history of its HDF5 file. Tokens identify states of that file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct UndoHeader {
    /// The state that the first recorded transaction began with.
    pub first_token: u64,
    /// The state that the last one left, or the token of the commit in progress.
    pub last_token: u64,
    /// The size of the HDF5 file when the undo file was created. Later pages are not saved.
    file_size: u64,
    saved_page_count: u64,
}

#[derive(Clone)]
pub(crate) struct UndoFile {
    disk: Arc<dyn Disk>,
    pub header: UndoHeader,
}

impl UndoFile {
    /// Initialises an empty `disk` for an HDF5 file of `file_size` bytes in the state `token`.
    pub fn create(disk: Arc<dyn Disk>, file_size: u64, token: u64) -> Result<Self> {
        let header =
            UndoHeader { first_token: token, last_token: token, file_size, saved_page_count: 0 };
        let mut undo = Self { disk, header };
        undo.disk.resize(undo.get_slot_offset(0))?;
        undo.write_last_token(token)?;
        Ok(undo)
    }

    /// Reads the header. Returns `None` while a writer has yet to write it.
    pub fn open(disk: Arc<dyn Disk>) -> Option<Self> {
        let mut words = [[0; 8]; 4];
        disk.read_at(0, words.as_flattened_mut()).ok()?;
        let [first_token, last_token, file_size, saved_page_count] = words.map(u64::from_le_bytes);
        let header = UndoHeader { first_token, last_token, file_size, saved_page_count };
        ((1..1 << 61).contains(&file_size) && saved_page_count < u32::MAX.into())
            .then_some(Self { disk, header })
    }

    /// The same file, with its header as it is now.
    pub fn reopen(&self) -> Option<Self> {
        Self::open(self.disk.clone())
    }

    pub fn write_last_token(&mut self, token: u64) -> Result<()> {
        self.header.last_token = token;
        let UndoHeader { first_token, last_token, file_size, saved_page_count } = self.header;
        let words = [first_token, last_token, file_size, saved_page_count];
        self.disk.write_at(0, words.map(u64::to_le_bytes).as_flattened())
    }

    fn get_entry_offset(page_start: u64) -> u64 {
        HEADER_BYTES + page_start / PAGE_BYTES as u64 * ENTRY_BYTES
    }

    fn get_slot_offset(&self, slot: u64) -> u64 {
        let entries_end = Self::get_entry_offset(self.header.file_size) + ENTRY_BYTES;
        entries_end.next_multiple_of(PAGE_BYTES as u64) + slot * PAGE_BYTES as u64
    }

    /// An entry is a slot and its complement, so that an absent or half-written one is invalid.
    fn decode_entry(entry: [u8; 8]) -> Option<u64> {
        let entry = u64::from_le_bytes(entry);
        (entry as u32 == !(entry >> 32) as u32).then_some(entry >> 32)
    }

    /// Copies the pages at `page_starts` from `source`, except those that are saved already.
    pub fn save_pages(
        &mut self,
        source: &dyn Disk,
        page_starts: impl Iterator<Item = u64>,
    ) -> Result<()> {
        let (source_size, file_size) = (source.size()?, self.header.file_size);
        for start in page_starts.filter(|&start| start < file_size) {
            let mut entry = [0; 8];
            self.disk.read_at(Self::get_entry_offset(start), &mut entry)?;
            if Self::decode_entry(entry).is_none() {
                let (slot, mut page) = (self.header.saved_page_count, [0; PAGE_BYTES]);
                source.read_at(start, &mut page[..get_page_len(start, source_size)])?;
                self.disk.write_at(self.get_slot_offset(slot), &page)?;
                let entry = slot << 32 | u64::from(!(slot as u32));
                self.disk.write_at(Self::get_entry_offset(start), &entry.to_le_bytes())?;
                self.header.saved_page_count += 1;
            }
        }
        Ok(())
    }

    /// Replaces the bytes of `out`, read at `offset`, that are saved. Returns whether there were any.
    pub fn patch(&self, offset: u64, out: &mut [u8]) -> Result<bool> {
        let end = self.header.file_size.min(offset + out.len() as u64);
        let mut entries = vec![[0; 8]; super::iterate_pages(offset..end).count()];
        self.disk.read_at(Self::get_entry_offset(offset.min(end)), entries.as_flattened_mut())?;
        let mut is_patched = false;
        for (start, entry) in super::iterate_pages(offset..end).zip(entries) {
            if let Some(slot) = Self::decode_entry(entry) {
                let (from, to) = (start.max(offset), end.min(start + PAGE_BYTES as u64));
                let out = &mut out[(from - offset) as usize..(to - offset) as usize];
                self.disk.read_at(self.get_slot_offset(slot) + from - start, out)?;
                is_patched = true;
            }
        }
        Ok(is_patched)
    }
}
