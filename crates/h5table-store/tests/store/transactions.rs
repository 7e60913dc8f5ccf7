//! Transactions are atomic, however they nest and however large they are.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use h5table_store::{Dataset, Error, ErrorKind, File, Mode, copy_object};

use crate::simulated::Random;
use crate::support::*;

#[test]
fn a_new_file_appears_only_at_its_first_commit() {
    let (directory, path) = create_temporary_path();
    let entries = || fs::read_dir(directory.path()).unwrap().count();
    let file = open(&path, Mode::Create);
    let transaction = file.write().unwrap();
    extend_column(transaction.container(), "/a", 100).unwrap();
    let joined = transaction.join(&file).unwrap();
    assert_eq!(
        (count_rows(&joined, "/a"), count_rows(&file, "/a"), path.exists()),
        (100, 0, false)
    );
    drop(transaction);
    assert_eq!((count_rows(&file, "/a"), entries()), (0, 0));
    commit_rows(&file, "/a", 10).unwrap();
    assert_eq!((count_rows(&file, "/a"), entries()), (10, 1));
}

#[test]
fn create_replaces_empty_file_and_rejects_non_hdf5_file() {
    let (_directory, path) = create_temporary_path();
    fs::write(&path, "").unwrap();
    commit_rows(&open(&path, Mode::Create), "/a", 10).unwrap();
    assert_eq!(count_rows(&open(&path, Mode::Read), "/a"), 10);

    fs::write(&path, "a,b\n1,2\n").unwrap();
    let error = File::open(path.to_str().unwrap(), create_options(Mode::Create)).unwrap_err();
    assert_eq!(error.to_string(), format!("{}: not an HDF5 file", path.display()));
}

#[test]
fn second_concurrent_creator_fails_without_side_effects() {
    let (_directory, path) = create_temporary_path();
    let slow = open(&path, Mode::Create).write().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| commit_rows(&open(&path, Mode::Create), "/a", 10)).join().unwrap()
    })
    .unwrap();
    assert_eq!(slow.commit().unwrap_err().kind(), &ErrorKind::Busy);
    assert_eq!(count_rows(&open(&path, Mode::Read), "/a"), 10);
}

#[test]
fn a_rollback_restores_every_byte() {
    let (_directory, path) = create_temporary_path();
    let file = open(&path, Mode::Create);
    for stored in [100, 200, 300, 400] {
        commit_rows(&file, "/a", stored).unwrap();
    }
    let before = fs::read(&path).unwrap();
    let transaction = file.write().unwrap();
    extend_column(transaction.container(), "/a", 5000).unwrap();
    let container = transaction.container().clone();
    drop(transaction);
    assert!(fs::read(&path).unwrap() == before);
    assert_eq!(container.kind("/a").unwrap_err().kind(), &ErrorKind::Changed);
    commit_rows(&file, "/a", 500).unwrap();
    assert_eq!(count_rows(&file, "/a"), 500);
}

#[test]
fn a_nested_transaction_rolls_back_its_own_changes_only() {
    let (_directory, path) = create_temporary_path();
    let (file, other) = (open(&path, Mode::Create), open(&path, Mode::Create));
    for row_count in [10, 3000] {
        let outer = file.write().unwrap();
        let joined = outer.join(&other).unwrap();
        commit_rows(&joined, "/a", row_count).unwrap();

        let nested = joined.write().unwrap();
        extend_column(nested.container(), "/a", 5000).unwrap();
        extend_column(nested.container(), "/b", 5000).unwrap();
        assert_eq!(count_rows(&joined, "/a"), row_count);
        drop(nested);

        commit_rows(&joined, "/c", row_count).unwrap();
        outer.commit().unwrap();
        assert_eq!(
            ["/a", "/b", "/c"].map(|path| count_rows(&file, path)),
            [row_count, 0, row_count]
        );
        assert_eq!(commit_rows(&joined, "/a", 9000).unwrap_err().kind(), &ErrorKind::Changed);
    }
}

#[test]
fn a_transaction_joins_no_other_file() {
    let transaction = File::memory().unwrap().write().unwrap();
    assert!(transaction.join(&File::memory().unwrap()).is_none());
}

#[test]
fn a_deleted_dataset_leaves_none_of_its_values_in_the_file() {
    let (_directory, path) = create_temporary_path();
    let file = open(&path, Mode::Create);
    let count_values = || {
        let bytes = fs::read(&path).unwrap();
        let is_stored =
            |row| bytes.array_windows().any(|word| *word == compute_value(row).to_le_bytes());
        (100..500).filter(|&row| is_stored(row)).count()
    };
    let transaction = file.write().unwrap();
    transaction
        .container()
        .create_dataset("/deleted", &create_column_info(CHUNK_ROWS, vec![]))
        .unwrap();
    extend_column(transaction.container(), "/deleted", 500).unwrap();
    transaction.commit().unwrap();
    commit_rows(&file, "/kept", 100).unwrap();
    assert_eq!(count_values(), 400);

    let transaction = file.write().unwrap();
    transaction.container().delete("/deleted").unwrap();
    transaction.commit().unwrap();
    assert_eq!((count_values(), count_rows(&file, "/kept")), (0, 100));
}

#[test]
fn a_dataset_that_is_being_read_survives_writes_that_move_its_chunks() {
    let file = File::memory().unwrap();
    commit_rows(&file, "/a", 10).unwrap();
    let transaction = file.write().unwrap();
    let column = Dataset::open(transaction.container().clone(), "/a").unwrap();
    column.chunk_digest(0).unwrap();
    extend_column(transaction.container(), "/a", 1000).unwrap();
    extend_column(transaction.container(), "/b", 5).unwrap();
    let mut elements = [[0; 8]; CHUNK_ROWS];
    column.read_chunk(0, elements.as_flattened_mut()).unwrap();
    assert_eq!(elements[9], compute_value(9).to_le_bytes());

    transaction.container().delete("/a").unwrap();
    transaction.container().create_dataset("/a", &create_column_info(CHUNK_ROWS, vec![])).unwrap();
    extend_column(transaction.container(), "/a", 10).unwrap();
    assert_eq!(
        column.read_chunk(0, elements.as_flattened_mut()).unwrap_err().kind(),
        &ErrorKind::Changed
    );
}

#[test]
fn large_transaction_spills_overlay_to_disk() {
    const ROWS: u64 = 6 << 20;
    let (_directory, path) = create_temporary_path();
    let file = open(&path, Mode::Create);
    let overwrite = |byte: u8| {
        let transaction = file.write().unwrap();
        let container = transaction.container();
        if container.kind("/a").unwrap().is_none() {
            container.create_dataset("/a", &create_column_info(1 << 20, vec![])).unwrap();
            container.resize("/a", &[ROWS]).unwrap();
        }
        (0..6).for_each(|chunk| {
            container.write_chunk("/a", &[chunk << 20], &vec![byte; 8 << 20], 0).unwrap()
        });
        transaction
    };
    let is_filled_with = |file: &File, byte: u8| {
        let actual = file.read().unwrap().container().read("/a", &[0], &[ROWS]).unwrap();
        actual == h5table_store::Values::Fixed(vec![byte; 8 * ROWS as usize])
    };
    overwrite(1).commit().unwrap();
    let transaction = overwrite(2);
    assert!(is_filled_with(&transaction.join(&file).unwrap(), 2) && is_filled_with(&file, 1));
    drop(transaction);
    assert!(is_filled_with(&file, 1));
    overwrite(3).commit().unwrap();
    assert!(is_filled_with(&file, 3));
}

#[test]
fn rebuild_shrinks_file_and_preserves_permissions_and_links() {
    let (directory, path) = create_temporary_path();
    let link = directory.path().join("link.h5");
    symlink("test.h5", &link).unwrap();
    let file = open(&link, Mode::Create);
    commit_rows(&file, "/large", 10_000).unwrap();
    commit_rows(&file, "/small", 10).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    let (other, before) = (open(&path, Mode::Write), fs::read(&path).unwrap());

    file.rebuild(|_, _| Err(Error::new(ErrorKind::Unsupported, "no"))).unwrap_err();
    assert!(fs::read(&path).unwrap() == before);
    file.rebuild(|old, new| copy_object(old, "/small", new, "/small")).unwrap();

    let after = path.metadata().unwrap();
    assert!(after.len() < before.len() as u64 / 10 && link.is_symlink());
    assert_eq!(
        (after.permissions().mode() & 0o777, fs::read_dir(directory.path()).unwrap().count()),
        (0o640, 2)
    );
    commit_rows(&other, "/small", 20).unwrap();
    assert_eq!([count_rows(&other, "/large"), count_rows(&file, "/small")], [0, 20]);
}

#[test]
fn freed_space_is_reused_across_reopenings() {
    let ((_directory, path), (_other, fresh)) = (create_temporary_path(), create_temporary_path());
    commit_rows(&open(&fresh, Mode::Create), "/a", 2000).unwrap();
    for cycle in 0..400 {
        // One commit closes the file itself; several leave that to the drop.
        let file = open(&path, Mode::Create);
        (1..=5)
            .skip(cycle % 5)
            .for_each(|rows| commit_rows(&file, "/a", cycle * 5 + rows).unwrap());
    }
    assert_eq!(count_rows(&open(&path, Mode::Read), "/a"), 2000);
    let (size, fresh) = (path.metadata().unwrap().len(), fresh.metadata().unwrap().len());
    assert!(size < 2 * fresh, "{size} against {fresh}");
}

/// Each run leaves libhdf5 with a file that it flushed and never closed, and then makes that stale.
#[test]
fn alternating_writers_never_allocate_the_same_space_twice() {
    let ((_directory, path), mut random) = (create_temporary_path(), Random::default());
    let (files, mut model) = ([open(&path, Mode::Create), open(&path, Mode::Create)], [0; 12]);
    for run in 0..300 {
        for _ in 0..=random.generate_below(5) {
            let (transaction, column) =
                (files[run % 2].write().unwrap(), random.generate_below(model.len()));
            let (container, name) = (transaction.container(), format!("/t/{column}"));
            if model[column] > 0 && random.generate_below(3) == 0 {
                model[column] = 0;
                container.delete(&name).unwrap();
            } else {
                model[column] += 1 + random.generate_below(400);
                extend_column(container, &name, model[column]).unwrap();
            }
            transaction.commit().unwrap();
        }
        assert_eq!(
            std::array::from_fn(|column| count_rows(&files[0], &format!("/t/{column}"))),
            model
        );
    }
    let size = path.metadata().unwrap().len();
    assert!(size < 400_000, "{size}");
}
