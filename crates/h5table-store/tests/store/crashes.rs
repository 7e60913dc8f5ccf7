//! After any disk fault, the file contains a complete commit that includes every acknowledged one.

use std::fs;
use std::sync::{Arc, Mutex};

use h5table_store::disk::{Disk, MemoryDisk};
use h5table_store::{File, Mode, Result, copy_object};

use crate::simulated::Workload;
use crate::support::*;

fn run_step(file: &File, step: usize) -> Result<()> {
    if step == 5 {
        return file.rebuild(|old, new| {
            copy_object(old, "/a", new, "/a").and_then(|()| extend_column(new, "/a", 555))
        });
    }
    let transaction = file.write()?;
    let container = transaction.container();
    extend_column(container, "/a", 100 * (step + 1))?;
    match step % 3 {
        0 => extend_column(container, "/g/b", 500 - 30 * step)?,
        1 => container.rename("/g/b", "/c")?,
        _ => container.delete("/c")?,
    }
    transaction.commit()
}

const WORKLOAD: Workload<[usize; 3]> = Workload {
    steps: 14,
    step: &|file, number| run_step(file, number).map_err(|error| error.to_string()),
    observe: &|file| ["/a", "/g/b", "/c"].map(|path| count_rows(file, path)),
};

#[test]
fn a_power_loss_at_any_point_leaves_a_commit() {
    assert!(WORKLOAD.check_power_losses(1, &[0.5, 0.9, 1.0]) > 300);
}

#[test]
fn a_failure_of_any_write_or_sync_leaves_a_commit() {
    assert!(WORKLOAD.check_io_failures(1) > 200);
}

/// Records a copy of its content at each sync.
#[derive(Default)]
struct SyncRecordingDisk(MemoryDisk, Mutex<Vec<Vec<u8>>>);

impl Disk for SyncRecordingDisk {
    fn size(&self) -> Result<u64> {
        self.0.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.0.read_at(offset, out)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.0.write_at(offset, bytes)
    }

    fn resize(&self, size: u64) -> Result<()> {
        self.0.resize(size)
    }

    fn sync(&self) -> Result<()> {
        self.1.lock().unwrap().push(self.0.to_vec());
        Ok(())
    }
}

/// A file of 100 rows, and the same half-way through a commit that adds more.
fn create_interrupted_commit() -> (Vec<u8>, Vec<u8>) {
    let disk = Arc::new(SyncRecordingDisk::default());
    let file = File::on_disk(
        "disk",
        disk.clone(),
        h5table_store::Options { sync: true, ..create_options(Mode::Create) },
    )
    .unwrap();
    commit_rows(&file, "/a", 100).unwrap();
    let before = disk.0.to_vec();
    commit_rows(&file, "/a", 200).unwrap();
    let marked = disk.1.lock().unwrap().iter().rfind(|copy| copy[8] & 0x80 != 0).unwrap().clone();
    (before, marked)
}

#[test]
fn a_reader_repairs_a_copy_of_an_interrupted_file() {
    let ((_directory, path), (before, marked)) =
        (create_temporary_path(), create_interrupted_commit());
    fs::write(&path, marked).unwrap();
    assert_eq!(count_rows(&open(&path, Mode::Read), "/a"), 100);
    // The journal has overwritten the 32 bytes of the seal.
    assert!(fs::read(&path).unwrap() == before[..before.len() - 32]);
}

#[test]
fn a_reader_that_cannot_repair_the_file_sees_the_last_commit() {
    let ((_directory, path), (_, marked)) = (create_temporary_path(), create_interrupted_commit());
    fs::write(&path, &marked).unwrap();
    let other_program = fs::File::open(&path).unwrap();
    other_program.lock_shared().unwrap();
    assert_eq!(count_rows(&open(&path, Mode::Read), "/a"), 100);
    assert!(fs::read(&path).unwrap() == marked);
}

#[test]
fn marked_file_with_damaged_journal_is_rejected_and_unchanged() {
    let ((_directory, path), (_, marked)) = (create_temporary_path(), create_interrupted_commit());
    let mut flipped = marked.clone();
    flipped[marked.len() - 100] ^= 1;
    for damaged in [&flipped, &marked[..marked.len() - 1]] {
        fs::write(&path, damaged).unwrap();
        let error = File::open(path.to_str().unwrap(), create_options(Mode::Write)).unwrap_err();
        assert!(error.to_string().contains("journal is missing or damaged"), "{error}");
        assert!(fs::read(&path).unwrap() == damaged);
    }
}
