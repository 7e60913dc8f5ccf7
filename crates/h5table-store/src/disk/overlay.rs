//! Pages that override those of a file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Disk, LocalDisk};
use crate::Result;

pub const PAGE_BYTES: usize = 4096;
/// Past 32 MiB, new pages go to a temporary file.
const MAX_PAGES_IN_MEMORY: usize = 8192;

enum Page {
    Memory(Box<[u8; PAGE_BYTES]>),
    /// At this position of the backing disk.
    Stored(u64),
}

#[derive(Default)]
pub struct Overlay {
    /// By their position in the file.
    pages: BTreeMap<u64, Page>,
    backing: Option<Arc<dyn Disk>>,
    backing_size: u64,
    spill_directory: Option<PathBuf>,
}

/// The start of the page that contains `offset`.
pub fn get_page_start(offset: u64) -> u64 {
    offset - offset % PAGE_BYTES as u64
}

/// The start of each page that overlaps `bytes`.
pub fn iterate_pages(bytes: Range<u64>) -> impl Iterator<Item = u64> {
    (if bytes.is_empty() { bytes.end } else { get_page_start(bytes.start) }..bytes.end)
        .step_by(PAGE_BYTES)
}

impl Overlay {
    /// An empty overlay, which may spill into `directory`.
    pub fn new(spill_directory: Option<PathBuf>) -> Self {
        Self { spill_directory, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    pub fn contains(&self, start: u64) -> bool {
        self.pages.contains_key(&start)
    }

    pub fn iterate_page_starts(&self) -> impl Iterator<Item = u64> {
        self.pages.keys().copied()
    }

    pub fn get_spill_directory(&self) -> Option<PathBuf> {
        self.spill_directory.clone()
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.spill_directory.take());
    }

    /// Stores all later pages in memory, where writing cannot fail.
    pub fn stop_spilling(&mut self) {
        self.spill_directory = None;
    }

    /// Replaces those bytes of `out`, read at `offset`, that the overlay has.
    pub fn patch(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let end = offset + out.len() as u64;
        for (&start, page) in self.pages.range(get_page_start(offset)..end) {
            let (from, to) = (start.max(offset), end.min(start + PAGE_BYTES as u64));
            let (out, page_offset) =
                (&mut out[(from - offset) as usize..(to - offset) as usize], from - start);
            match (page, &self.backing) {
                (Page::Memory(bytes), _) => {
                    out.copy_from_slice(&bytes[page_offset as usize..][..out.len()])
                }
                (Page::Stored(position), Some(backing)) => {
                    backing.read_at(position + page_offset, out)?
                }
                (Page::Stored(_), None) => unreachable!("stored pages have a backing disk"),
            }
        }
        Ok(())
    }

    /// Adds the page that begins at `start`.
    pub fn insert(&mut self, start: u64, bytes: Box<[u8; PAGE_BYTES]>) -> Result<()> {
        let page = match &self.spill_directory {
            Some(directory) if self.pages.len() >= MAX_PAGES_IN_MEMORY => {
                let backing = match &self.backing {
                    Some(backing) => backing,
                    None => self.backing.insert(Arc::new(LocalDisk::create_temporary(directory)?)),
                };
                backing.write_at(self.backing_size, &*bytes)?;
                self.backing_size += PAGE_BYTES as u64;
                Page::Stored(self.backing_size - PAGE_BYTES as u64)
            }
            _ => Page::Memory(bytes),
        };
        self.pages.insert(start, page);
        Ok(())
    }

    /// Changes bytes within one page. Returns false if the overlay lacks that page.
    pub fn update(&mut self, offset: u64, new: &[u8]) -> Result<bool> {
        let page_offset = offset % PAGE_BYTES as u64;
        match (self.pages.get_mut(&get_page_start(offset)), &self.backing) {
            (Some(Page::Memory(bytes)), _) => {
                bytes[page_offset as usize..][..new.len()].copy_from_slice(new)
            }
            (Some(Page::Stored(position)), Some(backing)) => {
                backing.write_at(*position + page_offset, new)?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
