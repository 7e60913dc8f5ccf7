//! The undo journal, which ends the file while a commit is in progress.
//!
//! It is a sequence of records, each a page's position and its 4,096 old bytes, and then a trailer: the
//! file's old length, the records' length, an XXH3 checksum of all that, and a magic. Numbers are
//! little-endian `u64`. A journal is ignored unless the superblock is marked.

use xxhash_rust::xxh3::Xxh3;

use super::overlay::PAGE_BYTES;
use super::{Disk, Superblock};
use crate::Result;
use crate::bail;

const MAGIC: [u8; 8] = *b"H5TJRNL1";
const RECORD_BYTES: usize = 8 + PAGE_BYTES;
const TRAILER_BYTES: u64 = 32;
/// Records are read and written this many bytes at a time.
const BATCH_BYTES: usize = 256 * RECORD_BYTES;

/// The bytes of the page at `start` that lie within a file of `size` bytes.
pub(super) fn get_page_len(start: u64, size: u64) -> usize {
    size.saturating_sub(start).min(PAGE_BYTES as u64) as usize
}

/// The checksum that a trailer gives for the bytes before it.
pub fn compute_checksum(journal: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(journal)
}

/// A journal whose checksum and offsets are valid.
#[derive(Debug)]
pub struct Journal {
    /// The length of the file before the commit.
    pub old_size: u64,
    /// For each page, its original offset and the offset of its copy in the journal.
    pub pages: Vec<(u64, u64)>,
}

impl Journal {
    /// Copies the pages at `starts` into a journal at `offset`, which must not precede the disk's end.
    pub(super) fn write(
        disk: &dyn Disk,
        old_size: u64,
        starts: &[u64],
        mut offset: u64,
    ) -> Result<()> {
        let mut checksum = Xxh3::new();
        let mut batch = Vec::with_capacity(
            BATCH_BYTES.min(starts.len() * RECORD_BYTES) + TRAILER_BYTES as usize,
        );
        for &start in starts {
            if batch.len() == BATCH_BYTES {
                checksum.update(&batch);
                disk.write_at(offset, &batch)?;
                offset += BATCH_BYTES as u64;
                batch.clear();
            }
            batch.extend(start.to_le_bytes());
            let page = batch.len();
            batch.resize(page + PAGE_BYTES, 0);
            disk.read_at(start, &mut batch[page..][..get_page_len(start, old_size)])?;
        }
        batch.extend(old_size.to_le_bytes());
        batch.extend(((starts.len() * RECORD_BYTES) as u64).to_le_bytes());
        checksum.update(&batch);
        batch.extend(checksum.digest().to_le_bytes());
        batch.extend(MAGIC);
        disk.write_at(offset, &batch)
    }

    /// Reads and verifies the journal at the end of a marked file.
    pub fn read(disk: &dyn Disk) -> Result<Self> {
        let Some(journal) = Self::parse(disk)? else {
            bail!(
                Damaged,
                "the superblock shows an unfinished commit, but its journal is missing or damaged"
            );
        };
        Ok(journal)
    }

    fn parse(disk: &dyn Disk) -> Result<Option<Self>> {
        let Some(end) = disk.size()?.checked_sub(TRAILER_BYTES) else { return Ok(None) };
        let mut trailer = [[0; 8]; 4];
        disk.read_at(end, trailer.as_flattened_mut())?;
        let [old_size, length, expected, _] = trailer.map(u64::from_le_bytes);
        let first = end.checked_sub(length).filter(|&first| first >= old_size);
        let Some(first) =
            first.filter(|_| trailer[3] == MAGIC && length % RECORD_BYTES as u64 == 0)
        else {
            return Ok(None);
        };
        let (mut checksum, mut pages, mut batch) = (Xxh3::new(), Vec::new(), Vec::new());
        for offset in (first..end).step_by(BATCH_BYTES) {
            batch.resize((end - offset).min(BATCH_BYTES as u64) as usize, 0);
            disk.read_at(offset, &mut batch)?;
            checksum.update(&batch);
            let starts = batch
                .chunks(RECORD_BYTES)
                .filter_map(<[u8]>::first_chunk)
                .copied()
                .map(u64::from_le_bytes);
            pages.extend(starts.zip((offset + 8..).step_by(RECORD_BYTES)));
        }
        checksum.update(trailer[..2].as_flattened());
        let are_offsets_valid =
            pages.iter().all(|&(start, _)| start % PAGE_BYTES as u64 == 0 && start < old_size);
        Ok((are_offsets_valid && checksum.digest() == expected).then_some(Self { old_size, pages }))
    }

    /// Undoes the unfinished commit. A crash at any point leaves the file recoverable.
    pub(crate) fn restore(&self, disk: &dyn Disk, superblock: &Superblock) -> Result<()> {
        // The writer may have died before its mark was durable.
        superblock.write_mark(disk, true)?;
        disk.sync()?;
        let mut page = [0; PAGE_BYTES];
        for &(start, position) in &self.pages {
            let page = &mut page[..get_page_len(start, self.old_size)];
            disk.read_at(position, page)?;
            superblock.set_mark_in_buffer(start, page);
            disk.write_at(start, page)?;
        }
        disk.sync()?;
        superblock.write_mark(disk, false)?;
        disk.sync()?;
        disk.resize(self.old_size)
    }
}
