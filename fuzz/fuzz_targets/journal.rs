//! A malformed journal must be rejected, or name only pages that lie inside the file.

#![no_main]

use h5table::store::disk::MemoryDisk;
use h5table::store::disk::journal::{Journal, compute_checksum};

libfuzzer_sys::fuzz_target!(|input: (bool, u16, u64, Vec<u64>, &[u8])| {
    let (has_valid_trailer, padding, old_size, mut starts, data) = input;
    let mut bytes = vec![0; padding.into()];
    if has_valid_trailer {
        // A valid checksum and magic, so that the fuzzer reaches the offset checks.
        starts.truncate(300);
        let record = |start: &u64| [&start.to_le_bytes()[..], &[0; 4096]].concat();
        let mut journal: Vec<u8> = starts.iter().flat_map(record).collect();
        journal.extend(data);
        journal.extend([old_size, journal.len() as u64].map(u64::to_le_bytes).as_flattened());
        bytes.extend(&journal);
        bytes.extend(compute_checksum(&journal).to_le_bytes());
        bytes.extend(b"H5TJRNL1");
    } else {
        bytes.extend(data);
    }
    let size = bytes.len() as u64;
    if let Ok(journal) = Journal::read(&MemoryDisk::from(bytes)) {
        assert!(journal.old_size <= size);
        for (start, position) in journal.pages {
            assert!(start < journal.old_size && position >= journal.old_size);
            assert!(position + 4096 <= size);
        }
    }
});
