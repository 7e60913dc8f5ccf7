//! Syncs a growing file while it is still being written, which keeps the commit's own sync short.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use super::Disk;
use crate::{Error, ErrorKind, Result};

/// The minimum number of bytes written between two syncs.
const SYNC_INTERVAL_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct EarlySync {
    unsynced_bytes: u64,
    sync_thread: Option<JoinHandle<Result<()>>>,
}

impl EarlySync {
    /// Records that `bytes` were written, and starts a sync if one is due.
    pub fn advance(&mut self, disk: &Arc<dyn Disk>, bytes: u64) -> Result<()> {
        self.unsynced_bytes += bytes;
        if self.unsynced_bytes >= SYNC_INTERVAL_BYTES
            && self.sync_thread.as_ref().is_none_or(JoinHandle::is_finished)
        {
            self.finish()?;
            let disk = disk.clone();
            // Without a thread, the commit does all the work.
            self.sync_thread = thread::Builder::new().spawn(move || disk.sync()).ok();
        }
        Ok(())
    }

    /// Waits for the sync. The system reports a failure only once, so a commit must check this result.
    pub fn finish(&mut self) -> Result<()> {
        self.unsynced_bytes = 0;
        let on_panic = |_| {
            Error::new(
                ErrorKind::Io(std::io::ErrorKind::Other),
                "the background sync thread panicked",
            )
        };
        self.sync_thread
            .take()
            .map_or(Ok(()), |sync_thread| sync_thread.join().map_err(on_panic)?)
    }
}
