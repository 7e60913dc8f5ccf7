//! The reader's half of a snapshot.

use std::sync::Arc;

use parking_lot::RwLock;

use super::{SnapshotHost, compute_token, generate_marker_value};
use crate::Result;
use crate::bail;
use crate::disk::{Disk, FileStat, Marker, PAGE_BYTES, UndoFile, iterate_pages};
use crate::process::ForkGeneration;

/// A disk as it was at one commit. It stays readable while a [`SnapshotPin`] of it lives.
pub struct SnapshotDisk {
    disk: Arc<dyn Disk>,
    host: Arc<dyn SnapshotHost>,
    /// The state of the file when the snapshot was taken.
    pub stat: FileStat,
    size: u64,
    fork_generation: ForkGeneration,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    pin_count: usize,
    id: u64,
    /// The token of the transaction that was open when the snapshot was pinned.
    transaction_token: Option<u64>,
    /// While the file has this state, `undo` needs no update.
    validated_stat: Option<FileStat>,
    undo: Option<UndoFile>,
    is_invalidated: bool,
}

/// Makes writers preserve a snapshot until it is dropped.
pub struct SnapshotPin(pub Arc<SnapshotDisk>);

impl State {
    /// Registers a snapshot. Returns `None` while a commit is in progress, since it may have missed that.
    fn register(host: &dyn SnapshotHost) -> Result<Option<(Self, FileStat)>> {
        let id = generate_marker_value();
        host.set_marker(Marker::Snapshot, id)?;
        let observe = || {
            if !host.list_markers(Marker::Commit)?.is_empty() {
                return Ok(None);
            }
            let transaction_token = host.list_markers(Marker::Transaction)?.pop();
            let stat = host.read_stat()?;
            let validated_stat = stat.is_mtime_reliable().then_some(stat);
            let state =
                Self { pin_count: 1, id, transaction_token, validated_stat, ..Self::default() };
            Ok(Some((state, stat)))
        };
        let observed = observe();
        if !matches!(observed, Ok(Some(_))) {
            unregister_snapshot(host, id, None);
        }
        observed
    }
}

/// Ends snapshot `id`. It has no undo file if the file still has the state `stat`.
fn unregister_snapshot(host: &dyn SnapshotHost, id: u64, stat: Option<FileStat>) {
    host.clear_marker(Marker::Snapshot, id);
    if stat.is_none() || host.read_stat().ok() != stat {
        host.remove_undo_file(id);
    }
}

impl SnapshotDisk {
    /// Takes a snapshot of the last commit. Returns `None` while a commit is in progress.
    pub fn try_create(
        disk: Arc<dyn Disk>,
        host: Arc<dyn SnapshotHost>,
    ) -> Result<Option<SnapshotPin>> {
        let Some((state, stat)) = State::register(&*host)? else { return Ok(None) };
        let (id, size, fork_generation) = (state.id, disk.size(), ForkGeneration::now());
        let size = size.inspect_err(|_| unregister_snapshot(&*host, id, None))?;
        let snapshot = Self { disk, host, stat, size, fork_generation, state: state.into() };
        let pin = SnapshotPin(Arc::new(snapshot));
        // A whole commit may have run since the marker was set, and have saved an older state.
        Ok(pin.0.host.open_undo_file(id, false).is_none().then_some(pin))
    }

    /// Pins the snapshot again, if it is still the last commit.
    pub fn try_pin(self: &Arc<Self>) -> Result<Option<SnapshotPin>> {
        let mut state = self.state.write();
        if state.pin_count > 0 {
            let is_current = !state.is_invalidated && self.host.read_stat()? == self.stat;
            state.pin_count += usize::from(is_current);
            return Ok(is_current.then(|| SnapshotPin(self.clone())));
        }
        let Some((registered, stat)) = State::register(&*self.host)? else { return Ok(None) };
        if stat != self.stat {
            unregister_snapshot(&*self.host, registered.id, None);
            return Ok(None);
        }
        *state = registered;
        Ok(Some(SnapshotPin(self.clone())))
    }

    /// Whether one of our transactions was open, which excludes other programs' writes.
    pub fn began_during_transaction(&self) -> bool {
        self.state.read().transaction_token.is_some()
    }

    /// Whether a read has failed because the file changed without preserving the snapshot.
    pub fn is_invalidated(&self) -> bool {
        self.state.read().is_invalidated
    }

    /// Checks that every change so far is accounted for, and returns the undo file that has them.
    fn validate(&self) -> Result<Option<UndoFile>> {
        let stat = self.host.read_stat()?;
        if let State { validated_stat: Some(validated_stat), undo, .. } = &*self.state.read()
            && *validated_stat == stat
        {
            return Ok(undo.clone());
        }
        let mut state = self.state.write();
        let own_tokens = [Some(compute_token(self.stat)), state.transaction_token];
        let mut last_observation = None;
        // A writer may advance between the three reads, so only a repeated mismatch is final.
        while !state.is_invalidated {
            let stat = self.host.read_stat()?;
            let mut current_tokens = self.host.list_markers(Marker::Transaction)?;
            current_tokens.push(compute_token(stat));
            let undo = match &state.undo {
                Some(undo) => undo.reopen(),
                None => self.host.open_undo_file(state.id, false).and_then(UndoFile::open),
            };
            let header = undo.as_ref().map(|undo| undo.header);
            let is_consistent = match header {
                Some(header) => {
                    own_tokens.contains(&Some(header.first_token))
                        && current_tokens.contains(&header.last_token)
                }
                None => current_tokens.iter().any(|token| own_tokens.contains(&Some(*token))),
            };
            if is_consistent {
                (state.validated_stat, state.undo) =
                    (stat.is_mtime_reliable().then_some(stat), undo.clone());
                return Ok(undo);
            }
            let observation = Some((current_tokens, header));
            state.is_invalidated = observation == last_observation;
            last_observation = observation;
        }
        state.validated_stat = None;
        bail!(
            Changed,
            "the file changed while it was being read, by another program or by a writer that \
             could not save the old pages beside it"
        );
    }
}

impl Drop for SnapshotPin {
    fn drop(&mut self) {
        let snapshot = &self.0;
        if snapshot.fork_generation.is_inherited() {
            return;
        }
        let mut state = snapshot.state.write();
        state.pin_count -= 1;
        if state.pin_count == 0 {
            let stat = snapshot.stat.is_mtime_reliable().then_some(snapshot.stat);
            unregister_snapshot(&*snapshot.host, state.id, stat);
            (state.validated_stat, state.undo) = (None, None);
        }
    }
}

impl Disk for SnapshotDisk {
    fn size(&self) -> Result<u64> {
        Ok(self.size)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let read = self.disk.read_at(offset, out);
        let Some(undo) = self.validate()? else { return read };
        let end = offset + out.len() as u64;
        if read.is_ok() || iterate_pages(offset..end).count() == 1 {
            return if undo.patch(offset, out)? { Ok(()) } else { read };
        }
        // A commit has truncated the file, so some of the pages are only in the undo file.
        iterate_pages(offset..end).try_for_each(|start| {
            let (from, to) = (start.max(offset), end.min(start + PAGE_BYTES as u64));
            self.read_at(from, &mut out[(from - offset) as usize..(to - offset) as usize])
        })
    }

    fn write_at(&self, _offset: u64, _bytes: &[u8]) -> Result<()> {
        self.sync()
    }

    fn resize(&self, _size: u64) -> Result<()> {
        self.sync()
    }

    fn sync(&self) -> Result<()> {
        bail!(ReadOnly, "a snapshot can only be read");
    }
}
