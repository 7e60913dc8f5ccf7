//! Asserts chunk read counts, which detects slowdowns without timing.

use h5table::compute::{Aggregate, SortKey};
use h5table::{IndexKind, IndexOptions, Preset, Table, View};

use crate::fixtures::{
    PRESETS, collect_batch, make_int64_array, make_record_batch, make_write_options, parse_expr,
};

const ROWS: i64 = 1 << 18;

/// `time` increases, `id` is a permutation of it, and `kind` cycles. Also returns the chunk count
/// of a column.
fn make_table(preset: Preset) -> (Table, u64) {
    let columns = vec![
        ("time", make_int64_array(0..ROWS)),
        ("id", make_int64_array((0..ROWS).map(|row| row * 40_503 % ROWS))),
        ("kind", make_int64_array((0..ROWS).map(|row| row % 5))),
    ];
    let table = Table::memory(make_record_batch(columns), &make_write_options(preset)).unwrap();
    let chunks = table.view().unwrap().filter(parse_expr("id > 0")).explain().unwrap().chunks;
    assert!(chunks >= 8);
    (table, chunks)
}

fn count_reads<T>(table: &Table, query: impl FnOnce(View) -> T) -> u64 {
    let before = table.chunks_read();
    query(table.view().unwrap());
    table.chunks_read() - before
}

#[test]
fn a_query_reads_only_the_chunks_that_it_needs() {
    for preset in PRESETS {
        let (table, chunks) = make_table(preset);
        let window = |view: View| {
            collect_batch(&view.filter(parse_expr("time between 100 and 200")).select(["id"]))
        };
        assert_eq!(count_reads(&table, window), 2, "a window");
        assert_eq!(
            count_reads(&table, |view| view.filter(parse_expr("time >= 0")).count()),
            0,
            "a filter that all rows pass"
        );
        assert_eq!(
            count_reads(&table, |view| collect_batch(&view.take(&[5, -1, 6]))),
            6,
            "a gather"
        );
        assert_eq!(count_reads(&table, |view| collect_batch(&view.head(10))), 3, "the head");
        let extremes =
            ["min(id)", "max(id)", "count(kind)"].map(|text| Aggregate::parse(text).unwrap());
        assert_eq!(count_reads(&table, |view| view.aggregate(&[], &extremes)), 0, "extremes");
        let latest = |view: View| view.sort_by(&[SortKey::descending("time")]).head(2).positions();
        assert!(count_reads(&table, latest) <= 4, "the top rows");
        let chained = |view: View| {
            view.filter(parse_expr("kind > 0"))
                .filter(parse_expr("kind < 3"))
                .filter(parse_expr("kind < 4"))
                .count()
        };
        assert_eq!(count_reads(&table, chained), chunks, "chained filters");
    }
}

#[test]
fn each_index_reduces_reads_until_stale() {
    let cases = [
        (IndexKind::SortedRows, "id", "id = 777", "sorted_rows"),
        (IndexKind::ChunkBloom, "id", "id = 777", "chunk_minmax+chunk_bloom+verify"),
        (IndexKind::Bitmap, "kind", "kind in (1, 3)", "bitmap"),
    ];
    for (kind, column, predicate, method) in cases {
        let (table, chunks) = make_table(Preset::Portable);
        let explain = || table.view().unwrap().filter(parse_expr(predicate)).explain().unwrap();
        let scanned = explain();
        table.build_index(column, Some(kind), &IndexOptions::default()).unwrap();
        let indexed = explain();
        assert_eq!((indexed.terms[0][0].method, indexed.matched), (method, scanned.matched));
        assert!(indexed.chunks_read <= chunks / 8, "{indexed}");

        table.append(make_record_batch(vec![("time", make_int64_array([ROWS]))])).unwrap();
        assert!(explain().terms[0][0].note.contains("is stale"), "{}", explain());
        assert_eq!(table.refresh_indexes().unwrap(), 1, "the zone maps stayed current");
        assert_eq!(explain().terms[0][0].method, method);
    }
}

#[test]
fn top_k_resolves_ties_by_row_order() {
    let values = (0..ROWS).map(|row| if row == ROWS - 9 { 7 } else { row % 5 });
    let table = Table::memory(
        make_record_batch(vec![("x", make_int64_array(values))]),
        &make_write_options(Preset::Portable),
    );
    let table = table.unwrap();
    let cases = [
        (SortKey::descending("x"), [ROWS as u64 - 9, 4, 9]),
        (SortKey::ascending("x"), [0, 5, 10]),
    ];
    for (key, expected) in cases {
        let check =
            |view: View| assert_eq!(view.sort_by(&[key]).head(3).positions().unwrap(), expected);
        assert!(count_reads(&table, check) <= 17, "of 32 chunks");
    }
}
