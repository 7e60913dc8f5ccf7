//! Prefetches batches on a background thread, so that reading overlaps with consuming.

use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use super::import::BatchStream;
use crate::{Result, error, parallel};

const PREFETCH_BATCH_COUNT: usize = 5;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Runs `stream` on a dedicated thread, which exits when the returned stream is dropped.
pub(super) fn read_ahead(stream: BatchStream) -> Result<BatchStream> {
    let (sender, receiver) = sync_channel(PREFETCH_BATCH_COUNT);
    let reader = std::thread::Builder::new().name("h5table-read".into()).spawn(move || {
        for batch in stream {
            let failed = batch.is_err();
            if sender.send(batch).is_err() || failed {
                break;
            }
        }
    })?;
    let mut reader = Some(reader);
    Ok(Box::new(std::iter::from_fn(move || {
        loop {
            match receiver.recv_timeout(POLL_INTERVAL) {
                Ok(batch) => return Some(batch),
                Err(RecvTimeoutError::Timeout) => {
                    // A consumer on the thread pool may occupy the worker that the reader is
                    // waiting for.
                    rayon::yield_now();
                    if let Err(error) = parallel::check_interrupt() {
                        return Some(Err(error));
                    }
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let panicked = reader.take()?.join().is_err();
                    return panicked.then(|| Err(error!(Invalid, "the file is damaged")));
                }
            }
        }
    })))
}
