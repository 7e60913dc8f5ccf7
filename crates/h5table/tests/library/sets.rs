use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use h5table::compute::SortKey;
use h5table::expr::field;
use h5table::{ErrorKind, Options, TableSet, WriteOptions};

fn make_batch(range: std::ops::Range<i64>) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(range)) as ArrayRef)])
        .unwrap()
}

#[test]
fn a_set_reads_and_splits_only_the_files_that_may_match() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    let write = |name, rows| {
        h5table::write(path(name), make_batch(rows), &WriteOptions::default()).unwrap()
    };
    write("a.h5", 0..100);
    let second = write("b.h5", 100..200);
    let set = TableSet::open(&[path("*.h5")], None, Options::default()).unwrap();

    let top =
        set.sort_by(&[SortKey::descending("n")]).slice(99, 2).batches().unwrap().concat().unwrap();
    assert_eq!(top["n"].as_primitive::<Int64Type>().values(), &[100, 99]);

    let partitions = set.filter(field("n").ge(190)).partitions(1 << 20).unwrap();
    let [partition] = &partitions[..] else { panic!("{partitions:?}") };
    assert_eq!(
        partition.read(|view| view.collect()).unwrap()[0]["n"].as_ref(),
        make_batch(190..200)["n"].as_ref()
    );
    second.append(make_batch(0..1)).unwrap();
    assert_eq!(*partition.read(|view| view.collect()).unwrap_err().kind(), ErrorKind::Changed);
}

#[cfg(unix)]
#[test]
fn non_utf8_path_is_rejected() {
    use std::os::unix::ffi::OsStrExt;

    let path = std::ffi::OsStr::from_bytes(b"\xff.h5");
    let errors =
        [h5table::Table::open(path).err(), TableSet::open(&[path], None, Options::default()).err()];
    for error in errors.map(Option::unwrap) {
        assert_eq!(*error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains("not valid UTF-8"), "{error}");
    }
}
