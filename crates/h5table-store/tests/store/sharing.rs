//! Locking between readers, writers and other programs.

use std::io;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use h5table_store::disk::{Disk, Lock, MemoryDisk};
use h5table_store::{ErrorKind, File, Fingerprint, Mode, Options, Result};

use crate::support::*;

fn open_with_short_timeout(path: &std::path::Path) -> File {
    File::open(
        path.to_str().unwrap(),
        Options { timeout: Duration::from_millis(20), ..create_options(Mode::Create) },
    )
    .unwrap()
}

fn run_on_thread<T: Send>(operation: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(operation).join().unwrap())
}

#[test]
fn readers_see_whole_commits_while_two_writers_append() {
    let (_directory, path) = create_temporary_path();
    let shared = open(&path, Mode::Create);
    commit_rows(&shared, "/a", 10).unwrap();
    let memory = File::memory().unwrap();
    for files in [
        [shared.clone(), shared, open(&path, Mode::Write)],
        [memory.clone(), memory.clone(), memory],
    ] {
        let expected_rows = count_rows(&files[0], "/a") + 1000;
        thread::scope(|scope| {
            for file in &files[1..] {
                scope.spawn(move || {
                    for _ in 0..50 {
                        let transaction = file.write().unwrap();
                        let rows = verify_column(transaction.container(), "/a").unwrap();
                        extend_column(transaction.container(), "/a", rows + 10).unwrap();
                        transaction.commit().unwrap();
                    }
                });
            }
            scope.spawn(|| (0..200).for_each(|_| assert_eq!(count_rows(&files[0], "/a") % 10, 0)));
        });
        assert_eq!(count_rows(&files[0], "/a"), expected_rows);
    }
}

#[test]
fn other_threads_see_no_uncommitted_change_and_cannot_write() {
    let (_directory, path) = create_temporary_path();
    let file = open_with_short_timeout(&path);
    commit_rows(&file, "/a", 10).unwrap();
    let transaction = file.write().unwrap();
    extend_column(transaction.container(), "/a", 500).unwrap();
    for other in [file.clone(), open_with_short_timeout(&path)] {
        assert_eq!(run_on_thread(|| count_rows(&other, "/a")), 10);
        let error = run_on_thread(|| commit_rows(&other, "/b", 1)).unwrap_err();
        assert!(
            error.to_string().ends_with("locked by another writer; gave up after 20ms"),
            "{error}"
        );
    }
    transaction.commit().unwrap();
    assert_eq!(run_on_thread(|| count_rows(&file, "/a")), 500);
}

#[test]
fn the_locks_of_other_programs_are_respected() {
    let (_directory, path) = create_temporary_path();
    let file = open_with_short_timeout(&path);
    commit_rows(&file, "/a", 10).unwrap();
    let (other_program, before) = (fs::File::open(&path).unwrap(), fs::read(&path).unwrap());

    other_program.try_lock().expect("an idle file holds no lock");
    assert_eq!(file.read_locked().err().unwrap().kind(), &ErrorKind::Busy);
    assert_eq!(commit_rows(&file, "/a", 20).unwrap_err().kind(), &ErrorKind::Busy);

    other_program.lock_shared().unwrap();
    assert_eq!(commit_rows(&file, "/a", 20).unwrap_err().kind(), &ErrorKind::Busy);
    assert!(count_rows(&file, "/a") == 10 && fs::read(&path).unwrap() == before);

    other_program.unlock().unwrap();
    let transaction = file.write().unwrap();
    assert!(other_program.try_lock().is_err());
    drop(transaction);
}

#[test]
fn the_version_changes_with_the_content() {
    let (_directory, path) = create_temporary_path();
    let file = open(&path, Mode::Create);
    let state = || (file.read().unwrap().version(), file.fingerprint().unwrap());
    commit_rows(&file, "/a", 10).unwrap();
    let first = state();
    commit_rows(&open(&path, Mode::Write), "/a", 11).unwrap();
    let second = state();
    assert!(first.0 != second.0 && first.1 != second.1);
    assert_eq!(Fingerprint::of(path.to_str().unwrap()).unwrap(), second.1);
}

struct LocklessDisk(MemoryDisk);

impl Disk for LocklessDisk {
    fn size(&self) -> Result<u64> {
        self.0.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.0.read_at(offset, out)
    }

    fn write_at(&self, _offset: u64, _bytes: &[u8]) -> Result<()> {
        panic!("written without a lock")
    }

    fn resize(&self, _size: u64) -> Result<()> {
        panic!("resized without a lock")
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn try_lock(&self, _lock: Lock) -> io::Result<bool> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[test]
fn a_file_system_without_locks_is_read_but_never_changed() {
    let (_directory, path) = create_temporary_path();
    commit_rows(&open(&path, Mode::Create), "/a", 10).unwrap();
    let file = File::on_disk(
        "nfs",
        Arc::new(LocklessDisk(fs::read(&path).unwrap().into())),
        create_options(Mode::Write),
    )
    .unwrap();
    assert_eq!(count_rows(&file, "/a"), 10);
    assert!(commit_rows(&file, "/a", 20).unwrap_err().to_string().contains("has no locks"));
}

#[test]
fn seal_is_valid_until_another_program_writes() {
    let ((_directory, path), (_other_directory, copy)) =
        (create_temporary_path(), create_temporary_path());
    let read_seal = |file: &File| file.read().unwrap().container().get_seal().unwrap();
    let file = open(&path, Mode::Create);
    commit_rows(&file, "/a", 10).unwrap();
    let seal = read_seal(&file).unwrap();

    (2..6).for_each(|step| commit_rows(&file, "/a", step * 10).unwrap());
    extend_column(file.write().unwrap().container(), "/a", 5000).unwrap();
    file.rebuild(|old, new| h5table_store::copy_object(old, "/", new, "/")).unwrap();
    fs::copy(&path, &copy).unwrap();
    assert_eq!([read_seal(&file), read_seal(&open(&copy, Mode::Read))], [Some(seal); 2]);

    // libhdf5 truncates a file to its last address when it closes it.
    let other_program = fs::File::options().write(true).open(&path).unwrap();
    other_program.set_len(path.metadata().unwrap().len() - 32).unwrap();
    assert_eq!(read_seal(&file), None);
    commit_rows(&file, "/a", 100).unwrap();
    let next_seal = read_seal(&file).unwrap();
    assert!(seal.is_pristine && !next_seal.is_pristine && next_seal.epoch != seal.epoch);
}
