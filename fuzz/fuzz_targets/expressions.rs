//! No text may make parsing, binding or evaluation panic, and printing must parse back.

#![no_main]

use std::sync::{Arc, LazyLock};

use arrow::array::*;
use arrow::datatypes::Int8Type;
use h5table::expr::Expr;

static BATCH: LazyLock<RecordBatch> = LazyLock::new(|| {
    let labels: DictionaryArray<Int8Type> = [Some("a"), None, Some("b")].into_iter().collect();
    let columns: [(_, ArrayRef); _] = [
        ("i", Arc::new(Int64Array::from(vec![Some(i64::MIN), None, Some(i64::MAX)]))),
        ("u", Arc::new(UInt8Array::from(vec![0, 1, 255]))),
        ("f", Arc::new(Float64Array::from(vec![f64::NAN, -0.0, 1e300]))),
        ("b", Arc::new(BooleanArray::from(vec![Some(true), None, Some(false)]))),
        ("s", Arc::new(StringArray::from(vec![Some(""), None, Some("香a")]))),
        ("c", Arc::new(labels)),
        ("d", Arc::new(Date32Array::from(vec![i32::MIN, 0, 20_000]))),
        ("t", Arc::new(TimestampMicrosecondArray::from(vec![-1, 0, i64::MAX]))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(expr) = Expr::parse(text) else { return };
    // Texts are compared, because NaN is not equal to itself.
    let printed = expr.to_string();
    assert_eq!(Expr::parse(&printed).unwrap().to_string(), printed);
    let schema = BATCH.schema();
    let _ = expr.bind_predicate(&*schema);
    if let Ok(values) = expr.bind(&*schema).and_then(|bound| bound.evaluate(&BATCH)) {
        assert_eq!(values.len(), BATCH.num_rows());
    }
});
