//! Small helpers for the tests of tables.

use std::sync::Arc;

use h5table::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use h5table::arrow::compute::concat_batches;
use h5table::expr::Expr;
use h5table::{Preset, View, WriteOptions};
use proptest::test_runner::{Config, RngSeed};

pub const PRESETS: [Preset; 2] = [Preset::Portable, Preset::Packed];

/// Deterministic settings for a property test. `PROPTEST_CASES` overrides `cases`.
pub fn make_proptest_config(cases: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    Config {
        cases,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    }
}

pub fn make_write_options(codec: Preset) -> WriteOptions {
    WriteOptions { codec, sync: false, ..WriteOptions::default() }
}

pub fn make_record_batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, values)| (name, values, true)),
    )
    .unwrap()
}

pub fn make_int64_array(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn parse_expr(text: &str) -> Expr {
    Expr::parse(text).unwrap()
}

pub fn collect_batch(view: &View) -> RecordBatch {
    let batches = view.collect().unwrap();
    concat_batches(&batches[0].schema(), &batches).unwrap()
}
