//! The fast paths for packed chunks must give the same results as a portable table.

use std::sync::Arc;

use h5table::arrow::array::{
    Array, AsArray, Float32Array, Float64Array, Int16Array, StringArray, UInt64Array,
};
use h5table::arrow::datatypes::Float64Type;
use h5table::compute::{Aggregate, SortKey};
use h5table::expr::field;
use h5table::{ErrorKind, Preset, Table};
use proptest::prelude::*;
use proptest::sample;

use crate::fixtures::{
    PRESETS, collect_batch, make_int64_array, make_proptest_config, make_record_batch,
    make_write_options, parse_expr,
};

/// Columns that take different encodings, with a null in one row of `sparse`.
fn make_table(rows: u64, seed: u64, sparse: u64, preset: Preset) -> Table {
    let random = |row: u64| (row ^ seed).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40;
    let samples = || (0..rows).map(|row| (random(row) % sparse != 0).then_some(random(row + rows)));
    let columns = vec![
        ("rising", make_int64_array((0..rows as i64).map(|row| row * 1000 - 7))),
        (
            "small",
            Arc::new(
                samples()
                    .map(|sample| sample.map(|n| (n % 300) as i16 - 20))
                    .collect::<Int16Array>(),
            ) as _,
        ),
        (
            "large",
            Arc::new(samples().map(|sample| sample.map(|n| n << 20)).collect::<UInt64Array>()) as _,
        ),
        (
            "cents",
            Arc::new(
                samples()
                    .map(|sample| sample.map(|n| (n % 9000) as f64 / 100.0))
                    .collect::<Float64Array>(),
            ) as _,
        ),
        (
            "root",
            Arc::new(
                samples().map(|sample| sample.map(|n| (n as f32).sqrt())).collect::<Float32Array>(),
            ) as _,
        ),
        (
            "word",
            Arc::new(
                samples()
                    .map(|sample| sample.map(|n| format!("w{}", n % 7)))
                    .collect::<StringArray>(),
            ) as _,
        ),
    ];
    Table::memory(make_record_batch(columns), &make_write_options(preset)).unwrap()
}

proptest! {
    #![proptest_config(make_proptest_config(12))]

    #[test]
    fn presets_return_equal_rows_and_aggregates(
        rows in sample::select(vec![0, 300, 40_000]),
        seed in any::<u64>(),
        sparse in sample::select(vec![1, 3, 1 << 30]),
    ) {
        let tables = PRESETS.map(|preset| make_table(rows, seed, sparse, preset));
        for predicate in ["true", "word = 'w3'", "cents > 89.5 or small < -19", "not root < 2000", "rising < 0 and small > 999"] {
            let [portable, packed] = tables.each_ref().map(|table| table.view().unwrap().filter(parse_expr(predicate)));
            prop_assert_eq!(collect_batch(&portable), collect_batch(&packed));
            let top = [&portable, &packed].map(|view| collect_batch(&view.sort_by(&[SortKey::descending("cents")]).head(2)));
            prop_assert_eq!(&top[0], &top[1]);

            let exact = ["sum(rising)", "sum(small)", "sum(large)"].map(|text| Aggregate::parse(text).unwrap());
            for keys in [vec![], vec![("word".to_owned(), field("word"))]] {
                prop_assert_eq!(portable.aggregate(&keys, &exact).unwrap(), packed.aggregate(&keys, &exact).unwrap());
            }
            // Packed decimals are added as integers, so floats agree only up to rounding.
            let rounded = ["sum(cents)", "mean(cents)", "sum(root)", "mean(small)"].map(|text| Aggregate::parse(text).unwrap());
            let [expected, actual] = [portable, packed].map(|view| view.aggregate(&[], &rounded).unwrap());
            for (expected, actual) in expected.columns().iter().zip(actual.columns()) {
                prop_assert_eq!(expected.null_count(), actual.null_count());
                let [expected, actual] = [expected, actual].map(|total| total.as_primitive::<Float64Type>().iter().flatten().sum::<f64>());
                prop_assert!((expected - actual).abs() <= 1e-12 * expected.abs(), "{} against {}", actual, expected);
            }
        }
    }
}

#[test]
fn sum_overflow_is_an_error() {
    for preset in PRESETS {
        let table = Table::memory(
            make_record_batch(vec![("x", make_int64_array([i64::MAX - 5, 9]))]),
            &make_write_options(preset),
        )
        .unwrap();
        let sum = table.view().unwrap().aggregate(&[], &[Aggregate::parse("sum(x)").unwrap()]);
        assert_eq!(sum.unwrap_err().kind(), &ErrorKind::Overflow);
    }
}
