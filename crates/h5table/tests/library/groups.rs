use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int8Type, Int64Type};
use arrow::util::display::array_value_to_string;
use h5table::compute::{Aggregate, Grouping};
use h5table::expr::field;
use h5table::{ErrorKind, Result};
use proptest::prelude::*;

fn aggregate_groups(
    batch: &RecordBatch,
    keys: &[&str],
    aggregates: &[&str],
    batch_rows: usize,
) -> Result<RecordBatch> {
    let keys: Vec<_> = keys.iter().map(|&key| (key.to_owned(), field(key))).collect();
    let aggregates: Vec<_> =
        aggregates.iter().map(|text| Aggregate::parse(text)).collect::<Result<_>>()?;
    let grouping = Grouping::new(&keys, &aggregates, &*batch.schema())?;
    let mut total = grouping.create_empty();
    for start in (0..batch.num_rows()).step_by(batch_rows) {
        let part = batch.slice(start, batch_rows.min(batch.num_rows() - start));
        grouping.merge(&mut total, grouping.reduce_batch(&part)?)?;
    }
    grouping.finish(total)
}

fn format_rows(batch: &RecordBatch) -> Vec<String> {
    let line = |row| {
        batch
            .columns()
            .iter()
            .map(|column| array_value_to_string(column, row).unwrap())
            .collect::<Vec<_>>()
            .join("|")
    };
    (0..batch.num_rows()).map(line).collect()
}

fn make_sample() -> RecordBatch {
    let labels = DictionaryArray::<Int8Type>::from_iter([Some("b"), Some("a"), None, Some("b")]);
    let columns: [(&str, ArrayRef); 4] = [
        ("f", create_array!(Float64, [Some(0.0), Some(f64::NAN), None, Some(-0.0)])),
        ("label", Arc::new(labels)),
        ("big", create_array!(Int64, [i64::MAX, 1, -5, 0])),
        ("ok", create_array!(Boolean, [Some(true), None, Some(false), Some(true)])),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

#[test]
fn zero_nan_and_null_are_one_group_each() {
    for batch_rows in [1, 4] {
        let result = aggregate_groups(
            &make_sample(),
            &["f"],
            &["count(*)", "min(label)", "all(ok)", "any(ok)"],
            batch_rows,
        );
        assert_eq!(
            format_rows(&result.unwrap()),
            ["0.0|2|b|true|true", "NaN|1|a|true|false", "|1||false|false"]
        );
        let result = aggregate_groups(
            &make_sample(),
            &["label", "ok"],
            &["max(f)", "argmax(label)"],
            batch_rows,
        );
        assert_eq!(format_rows(&result.unwrap()), ["a||NaN|1", "b|true|0.0|0", "|false||"]);
    }
}

#[test]
fn aggregation_without_keys_returns_one_row() {
    let aggregates = [
        "count(f)",
        "sum(big)",
        "mean(big)",
        "min(f)",
        "max(label)",
        "argmin(f)",
        "count(distinct f)",
    ];
    assert_eq!(
        format_rows(&aggregate_groups(&make_sample().slice(0, 0), &[], &aggregates, 1).unwrap()),
        ["0|0|||||0"]
    );
    let total = aggregate_groups(&make_sample(), &[], &aggregates, 3).unwrap();
    assert_eq!(format_rows(&total), ["3|9223372036854775803|2.305843009213694e18|NaN|b|1|2"]);
}

#[test]
fn an_integer_sum_never_wraps() {
    let error = aggregate_groups(&make_sample().slice(0, 2), &[], &["sum(big)"], 2).unwrap_err();
    assert_eq!(
        (error.kind(), error.cause().to_string().as_str()),
        (&ErrorKind::Overflow, "the sum of big does not fit in Int64")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn grouping_matches_model(
        pattern in prop::collection::vec((prop::option::of(-2i64..2), 0i64..3, prop::option::of(-50i64..50)), 1..200),
        rows in prop::sample::select(vec![150, 5000]),
        spacing in prop::sample::select(vec![1, 200, 1 << 40]),
        batches in 1..4usize,
    ) {
        let rows: Vec<_> = pattern.iter().cycle().take(rows).map(|&(a, b, value)| (a.map(|a| a * spacing), b, value)).collect();
        let columns: [(&str, ArrayRef); 3] = [
            ("a", Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.0)))),
            ("b", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.1.to_string())))),
            ("v", Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.2)))),
        ];
        let aggregates = ["null_count(v)", "sum(v)", "mean(v / 1)", "var(v)", "max(v)", "argmin(v)", "nunique(v)"];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let result = aggregate_groups(&batch, &["a", "b"], &aggregates, rows.len().div_ceil(batches)).unwrap();

        let mut model = BTreeMap::<_, Vec<_>>::new();
        for (position, &(a, b, value)) in rows.iter().enumerate() {
            model.entry((a.is_none(), a, b)).or_default().push(value.map(|value| (value, position)));
        }
        prop_assert!(result["a"].as_primitive::<Int64Type>().iter().eq(model.keys().map(|key| key.1)));
        for (row, members) in model.values().enumerate() {
            let values = || members.iter().flatten().map(|member| member.0 as f64);
            let count = values().count() as f64;
            let mean = values().sum::<f64>() / count;
            let expected = [
                members.len() as f64 - count,
                values().sum(),
                mean,
                values().map(|value| (value - mean).powi(2)).sum::<f64>() / count,
                values().fold(f64::NAN, f64::max),
                members.iter().flatten().min().map_or(f64::NAN, |member| member.1 as f64),
                values().map(f64::to_bits).collect::<BTreeSet<_>>().len() as f64,
            ];
            for (column, expected) in result.columns()[2..].iter().zip(expected) {
                let actual = cast(&column.slice(row, 1), &DataType::Float64).unwrap();
                let is_equal = match actual.as_primitive::<Float64Type>().iter().next().flatten() {
                    Some(actual) => (actual - expected).abs() < 1e-9,
                    None => expected.is_nan(),
                };
                prop_assert!(is_equal, "{actual:?} is not {expected}");
            }
        }
    }
}
