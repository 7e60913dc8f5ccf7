use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Int16Type, UInt64Type};
use h5table::Batches;
use h5table::compute::{SORT_MEMORY, SortKey, sort};
use xxhash_rust::xxh3::xxh3_64_with_seed;

struct Row {
    wide: Option<i64>,
    float: Option<f64>,
    text: Option<String>,
}

fn make_rows(count: u64) -> Vec<Row> {
    let row = |number: u64| {
        let random = |seed| xxh3_64_with_seed(&number.to_le_bytes(), seed);
        let random_below = |seed, choices: u64| (random(seed) % choices) as usize;
        Row {
            wide: [
                None,
                Some(i64::MIN),
                Some(i64::MAX),
                Some(random(1) as i64),
                Some(random_below(1, 999) as i64),
            ][random_below(2, 5)],
            float: [
                None,
                Some(f64::NAN),
                Some(-0.0),
                Some(0.0),
                Some(random_below(3, 999) as f64 / 100.0 - 5.0),
            ][random_below(4, 5)],
            text: (random_below(5, 9) > 0)
                .then(|| format!("a long shared prefix {}", random_below(6, 40))),
        }
    };
    (0..count).map(row).collect()
}

/// Each batch has a dictionary of its own.
fn make_batches(rows: &[Row], batch_rows: usize) -> Batches {
    let batch = |(part, first): (&[Row], u64)| {
        let texts = || part.iter().map(|row| row.text.as_deref());
        let columns: [(&str, ArrayRef, bool); 5] = [
            (
                "row",
                Arc::new(UInt64Array::from_iter_values(first..first + part.len() as u64)),
                true,
            ),
            ("wide", Arc::new(Int64Array::from_iter(part.iter().map(|row| row.wide))), true),
            ("float", Arc::new(Float64Array::from_iter(part.iter().map(|row| row.float))), true),
            ("text", Arc::new(StringArray::from_iter(texts())), true),
            ("label", Arc::new(DictionaryArray::<Int16Type>::from_iter(texts())), true),
        ];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    let batches: Vec<_> =
        rows.chunks(batch_rows).zip((0..).step_by(batch_rows)).map(batch).collect();
    Batches::from_vec(batches[0].schema(), batches)
}

fn compare<T: PartialOrd>(a: &Option<T>, b: &Option<T>, descending: bool) -> Ordering {
    let class = |value: &Option<T>| {
        value.as_ref().map_or(2, |value| u8::from(value.partial_cmp(value).is_none()))
    };
    let values = if descending { b.partial_cmp(a) } else { a.partial_cmp(b) };
    class(a).cmp(&class(b)).then(values.unwrap_or(Ordering::Equal))
}

fn assert_sort_matches_model(
    rows: &[Row],
    keys: &[SortKey],
    limit: Option<usize>,
    memory_limit: usize,
) {
    let mut expected: Vec<u64> = (0..rows.len() as u64).collect();
    expected.sort_by(|&a, &b| {
        let (a, b) = (&rows[a as usize], &rows[b as usize]);
        let by = |key: &SortKey| match key.column.as_str() {
            "wide" => compare(&a.wide, &b.wide, key.descending),
            "float" => compare(&a.float, &b.float, key.descending),
            _ => compare(&a.text, &b.text, key.descending),
        };
        keys.iter().map(by).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    });
    expected.truncate(limit.unwrap_or(usize::MAX));
    let sorted =
        sort(make_batches(rows, 3000), keys, limit, memory_limit).unwrap().concat().unwrap();
    assert!(
        sorted["row"].as_primitive::<UInt64Type>().values() == &expected,
        "{keys:?} {limit:?} {memory_limit}"
    );
    let labels = arrow::compute::cast(&sorted["label"], sorted["text"].data_type()).unwrap();
    assert!(labels.as_ref() == sorted["text"].as_ref());
}

#[test]
fn in_memory_external_and_top_k_sorts_are_stable() {
    let rows = make_rows(10_000);
    let (ascending, descending) = (SortKey::ascending, SortKey::descending);
    for keys in [
        vec![ascending("wide")],
        vec![descending("float")],
        vec![descending("label"), ascending("float")],
        vec![ascending("text"), descending("wide"), descending("float")],
    ] {
        for (limit, memory_limit) in [
            (None, SORT_MEMORY),
            (Some(7), SORT_MEMORY),
            (Some(0), SORT_MEMORY),
            (None, 1 << 20),
            (Some(3000), 1 << 19),
        ] {
            assert_sort_matches_model(&rows, &keys, limit, memory_limit);
        }
    }
}

#[test]
fn runs_above_the_fan_in_merge_in_multiple_passes() {
    assert_sort_matches_model(&make_rows(3000), &[SortKey::ascending("float")], None, 8000);
}

#[test]
fn parallel_sort_matches_model() {
    assert_sort_matches_model(
        &make_rows(140_000),
        &[SortKey::descending("wide"), SortKey::ascending("float")],
        None,
        SORT_MEMORY,
    );
}
