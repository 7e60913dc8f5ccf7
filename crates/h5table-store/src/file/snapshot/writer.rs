//! The writer's half of the snapshots.

use std::sync::Arc;

use super::{SnapshotHost, compute_token, generate_marker_value};
use crate::Result;
use crate::disk::{Disk, Marker, PreparedCommit, UndoFile};

/// Preserves the readers' snapshots through one transaction.
///
/// A failure to write an undo file fails that reader, never the commit.
pub struct SnapshotWriter {
    disk: Arc<dyn Disk>,
    host: Arc<dyn SnapshotHost>,
    /// The token in the transaction's marker.
    token: u64,
}

impl SnapshotWriter {
    /// Registers a transaction. The caller's locks must exclude every other writer.
    pub fn begin(disk: Arc<dyn Disk>, host: Arc<dyn SnapshotHost>) -> Result<Self> {
        let token = compute_token(host.read_stat()?);
        host.set_marker(Marker::Transaction, token)?;
        Ok(Self { disk, host, token })
    }

    /// Makes new readers wait until [`end_commit`](Self::end_commit).
    pub fn block_new_readers(&self) -> Result<()> {
        Ok(self.host.set_marker(Marker::Commit, 0)?)
    }

    /// Blocks new readers, and saves the pages that `commit` changes for the others.
    pub fn begin_commit(&mut self, commit: &PreparedCommit) -> Result<()> {
        self.block_new_readers()?;
        // A reader that cannot see its undo file does not know this token, and so fails.
        self.advance_token(generate_marker_value(), commit)?;
        self.host.touch();
        Ok(())
    }

    /// Records the state that the file has now, and admits new readers.
    pub fn end_commit(&mut self) {
        if let Ok(token) = self.host.read_stat().map(compute_token)
            && token != self.token
        {
            let _ = self.advance_token(token, &PreparedCommit::default());
            self.remove_unused_undo_files();
        }
        self.host.clear_marker(Marker::Commit, 0);
    }

    fn advance_token(&mut self, token: u64, commit: &PreparedCommit) -> Result<()> {
        let snapshot_ids = self.host.list_markers(Marker::Snapshot)?;
        self.host.set_marker(Marker::Transaction, token)?;
        for id in snapshot_ids {
            let _ = self.update_undo_file(id, token, commit);
        }
        self.host.clear_marker(Marker::Transaction, std::mem::replace(&mut self.token, token));
        Ok(())
    }

    fn update_undo_file(&self, id: u64, token: u64, commit: &PreparedCommit) -> Result<()> {
        let undo = match self.host.open_undo_file(id, true) {
            Some(disk) => UndoFile::open(disk),
            None => {
                let (disk, file_size) = (self.host.create_undo_file(id)?, self.disk.size()?);
                Some(UndoFile::create(disk, file_size, self.token)?)
            }
        };
        // With another token, the snapshot has missed a change and is invalid.
        let Some(mut undo) = undo.filter(|undo| undo.header.last_token == self.token) else {
            return Ok(());
        };
        undo.save_pages(&*self.disk, commit.iterate_pages())?;
        undo.write_last_token(token)
    }

    /// Removes the files of readers that were killed, or that could not remove their own.
    fn remove_unused_undo_files(&self) {
        let mut ids = self.host.list_undo_files();
        if !ids.is_empty()
            && let Ok(snapshot_ids) = self.host.list_markers(Marker::Snapshot)
        {
            ids.retain(|id| !snapshot_ids.contains(id));
            ids.into_iter().for_each(|id| self.host.remove_undo_file(id));
        }
    }

    /// Whether any reader depends on an undo file.
    pub fn has_undo_files(&self) -> bool {
        self.remove_unused_undo_files();
        !self.host.list_undo_files().is_empty()
    }

    /// Ends the transaction without recording the file's state, which another program has changed.
    pub fn abandon(self) {
        self.host.clear_marker(Marker::Commit, 0);
        self.host.clear_marker(Marker::Transaction, self.token);
    }

    /// Ends the transaction, after its commit or its rollback.
    pub fn finish(mut self) {
        self.end_commit();
        self.abandon();
    }
}
