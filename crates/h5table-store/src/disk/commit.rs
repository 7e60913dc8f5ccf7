//! Moves an image's changes to the disk atomically, or discards them.

use std::ops::Range;

use super::image::State;
use super::journal::{Journal, get_page_len};
use super::tail::Tail;
use super::{Disk, Image, PAGE_BYTES, Seal, Superblock, iterate_pages};
use crate::Result;

/// The remaining work of a commit whose journal is durable.
#[derive(Default)]
pub(crate) struct PreparedCommit {
    /// The start of each page to write.
    changed_pages: Vec<u64>,
    /// The other committed bytes that change: the mark, and those that are erased or truncated.
    other_ranges: Vec<Range<u64>>,
}

impl PreparedCommit {
    /// The start of every committed page that the commit changes. Some may repeat.
    pub fn iterate_pages(&self) -> impl Iterator<Item = u64> {
        let other_pages = self.other_ranges.iter().cloned().flat_map(iterate_pages);
        self.changed_pages.iter().copied().chain(other_pages)
    }
}

impl State {
    fn list_freed_ranges(&self) -> Vec<Range<u64>> {
        let ranges = self.freed.iter().map(|range| range.start..range.end.min(self.size));
        ranges.filter(|range| !range.is_empty()).collect()
    }

    /// Erases the freed bytes, writes the seal and sets the file size. Neither needs a journal: no commit uses them.
    fn finish_file(&mut self, disk: &dyn Disk, sync: bool) -> Result<()> {
        let freed_ranges = self.list_freed_ranges();
        self.freed.clear();
        self.committed_seal = self.seal;
        Seal::end_file(self.seal, disk, self.size)?;
        freed_ranges.into_iter().try_for_each(|range| disk.erase(range))?;
        if std::mem::take(&mut self.must_sync_erasure) && sync { disk.sync() } else { Ok(()) }
    }
}

impl Image {
    fn sync(&self) -> Result<()> {
        if self.sync { self.disk.sync() } else { Ok(()) }
    }

    /// The first step of a commit, which no reader waits for: makes the new data and a journal
    /// durable. A file that is being created is complete after it.
    pub fn prepare(&self) -> Result<PreparedCommit> {
        self.check_failure()?;
        let mut state = self.state.write();
        state.tail.flush(&*self.disk)?;
        state.early_sync.finish()?;
        let Some(superblock) = &self.superblock else {
            state.finish_file(&*self.disk, false)?;
            return Ok(PreparedCommit::default());
        };
        // libhdf5 rewrites much that it has not changed.
        let (mut changed_pages, mut old, mut new) = (Vec::new(), [0; PAGE_BYTES], [0; PAGE_BYTES]);
        for start in state.overlay.iterate_page_starts() {
            let len = get_page_len(start, state.committed_size);
            self.disk.read_at(start, &mut old[..len])?;
            state.overlay.patch(start, &mut new[..len])?;
            if old[..len] != new[..len] {
                changed_pages.push(start);
            }
        }
        let end = state.tail.end().max(state.size);
        let mut other_ranges = state.list_freed_ranges();
        other_ranges.push(state.size..end);
        for range in &mut other_ranges {
            state.save_old_pages(&*self.disk, range.clone())?;
            range.end = range.end.min(state.committed_size);
        }
        other_ranges.push(superblock.mark_offset()..superblock.mark_offset() + 1);
        // From here the disk may be longer than `committed`, which a rollback must know.
        state.tail = Tail::new(end + 1);
        Journal::write(&*self.disk, state.committed_size, &changed_pages, end)?;
        self.sync()?;
        Ok(PreparedCommit { changed_pages, other_ranges })
    }

    /// The rest of a commit, under the exclusive lock. After a failure the file contains the old state,
    /// or is marked and has its journal.
    pub fn apply(&self, commit: &PreparedCommit) -> Result<()> {
        let Some(superblock) = &self.superblock else { return Ok(()) };
        let mut state = self.state.write();
        if let Err(error) = self.write_pages(&state, superblock, &commit.changed_pages) {
            // Whether or not this works, a rollback must not truncate the journal.
            state.is_stale = true;
            let _ = Journal::read(&*self.disk)
                .and_then(|journal| journal.restore(&*self.disk, superblock));
            return Err(error);
        }
        let size = state.size;
        state.overlay.clear();
        state.set_committed(size);
        // The commit has succeeded either way, but the next journal must end the file.
        state.failure = state.finish_file(&*self.disk, self.sync).err();
        Ok(())
    }

    fn write_pages(&self, state: &State, superblock: &Superblock, starts: &[u64]) -> Result<()> {
        superblock.write_mark(&*self.disk, true)?;
        self.sync()?;
        let mut bytes = Vec::new();
        let runs = starts.chunk_by(|&start, &next| start + PAGE_BYTES as u64 == next);
        for run in runs.flat_map(|run| run.chunks(256)) {
            bytes.resize(
                run.iter().map(|&start| get_page_len(start, state.committed_size)).sum(),
                0,
            );
            state.overlay.patch(run[0], &mut bytes)?;
            superblock.set_mark_in_buffer(run[0], &mut bytes);
            self.disk.write_at(run[0], &bytes)?;
        }
        self.sync()?;
        superblock.write_mark(&*self.disk, false)?;
        self.sync()
    }

    /// Removes what a transaction added to the disk. Should that fail, the next writer does it.
    pub fn roll_back(&self) {
        self.take_savepoints().iter().for_each(|savepoint| savepoint.set_base(None));
        let mut state = self.state.write();
        if !state.is_stale && (state.tail.end() > state.committed_size || state.failure.is_some()) {
            let _ = Seal::end_file(state.committed_seal, &*self.disk, state.committed_size);
            state.tail = Tail::new(state.committed_size);
        }
    }
}
