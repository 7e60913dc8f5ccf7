//! A reader sees one commit however long it pauses, and no commit waits for it.

use std::fs;
use std::os::unix::fs::FileExt;

use h5table_store::{ErrorKind, File, Mode, Reader, copy_object};

use crate::simulated::Random;
use crate::support::*;

const PATHS: [&str; 4] = ["/t/0", "/t/1", "/t/2", "/t/3"];

fn read_row_counts(reader: &Reader) -> [usize; 4] {
    PATHS.map(|path| verify_column(reader.container(), path).unwrap())
}

#[test]
fn snapshots_are_isolated_from_appends_deletes_and_rebuilds() {
    let ((directory, path), mut random) = (create_temporary_path(), Random::default());
    let memory = File::memory().unwrap();
    for files in [[open(&path, Mode::Create), open(&path, Mode::Create)], [memory.clone(), memory]]
    {
        let (mut model, mut readers) = ([0; 4], Vec::new());
        for step in 0..400 {
            let (file, column) =
                (&files[random.generate_below(2)], random.generate_below(PATHS.len()));
            match random.generate_below(10) {
                0 if step > 20 => file.rebuild(|old, new| copy_object(old, "/", new, "/")).unwrap(),
                1 => extend_column(file.write().unwrap().container(), "/rolled back", 900).unwrap(),
                2 | 3 if model[column] > 0 => {
                    let transaction = file.write().unwrap();
                    transaction.container().delete(PATHS[column]).unwrap();
                    transaction.commit().unwrap();
                    model[column] = 0;
                }
                _ => {
                    model[column] += 1 + random.generate_below(900);
                    commit_rows(file, PATHS[column], model[column]).unwrap();
                }
            }
            if random.generate_below(2) == 0 {
                readers.push((files[random.generate_below(2)].read_snapshot().unwrap(), model));
            }
            if readers.len() > 6 {
                let (reader, expected) = readers.swap_remove(random.generate_below(readers.len()));
                assert_eq!(read_row_counts(&reader), expected, "step {step}");
            }
        }
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1, "an undo file was left");
}

#[test]
fn a_reader_that_began_in_a_transaction_outlives_its_commit_but_not_its_rollback() {
    let (_directory, path) = create_temporary_path();
    let file = open(&path, Mode::Create);
    commit_rows(&file, "/a", 10).unwrap();
    let begin_reader = |row_count| {
        let transaction = file.write().unwrap();
        let joined = transaction.join(&file).unwrap();
        commit_rows(&joined, "/a", row_count).unwrap();
        let reader = joined.read_snapshot().unwrap();
        commit_rows(&joined, "/a", row_count + 1000).unwrap();
        (transaction, reader)
    };
    let (transaction, reader) = begin_reader(500);
    transaction.commit().unwrap();
    commit_rows(&file, "/a", 2000).unwrap();
    assert_eq!(verify_column(reader.container(), "/a").unwrap(), 500);

    let (transaction, reader) = begin_reader(3000);
    drop(transaction);
    assert_eq!(verify_column(reader.container(), "/a").unwrap_err().kind(), &ErrorKind::Changed);
}

#[test]
fn a_write_by_another_program_invalidates_the_reader() {
    for commits_afterwards in [false, true] {
        let (_directory, path) = create_temporary_path();
        let file = open(&path, Mode::Create);
        commit_rows(&file, "/a", 5000).unwrap();
        let reader = file.read_snapshot().unwrap();
        fs::File::options().write(true).open(&path).unwrap().write_all_at(b"\x89", 0).unwrap();
        if commits_afterwards {
            commit_rows(&file, "/a", 6000).unwrap();
        }
        assert_eq!(
            verify_column(reader.container(), "/a").unwrap_err().kind(),
            &ErrorKind::Changed
        );
        assert!(reader.is_invalidated());
    }
}
