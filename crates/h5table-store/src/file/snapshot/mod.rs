//! Snapshots: readers that see one commit for their whole lifetime, and that no writer waits for.
//!
//! A reader registers its snapshot with a marker. Before a commit overwrites pages, the writer copies
//! them to an undo file for each registered snapshot. After every read, the reader checks whether the
//! file has changed, and if so takes those pages from its undo file.
//!
//! Other programs write no undo files, so a reader must distinguish their changes from ours. Each state of
//! the file has a token. A transaction shows the token that it began with in a marker, and records
//! the one that it ends with in the undo files. A reader whose chain of tokens breaks fails.

mod host;
mod reader;
mod writer;

pub use self::host::{LocalHost, PrivateHost, SnapshotHost};
pub use self::reader::{SnapshotDisk, SnapshotPin};
pub use self::writer::SnapshotWriter;
use crate::disk::{FileStat, MARKER_LIMIT};
use crate::process;

/// `ctime` is left out, since `chmod` and `rename` change it too.
fn compute_token(FileStat { identity, size, modified, .. }: FileStat) -> u64 {
    let fields = [identity.1, size, modified.0 as u64, modified.1 as u64];
    xxhash_rust::xxh3::xxh3_64(fields.map(u64::to_le_bytes).as_flattened()) % MARKER_LIMIT
}

fn generate_marker_value() -> u64 {
    process::generate_random() % MARKER_LIMIT
}
