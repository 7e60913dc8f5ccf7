//! A table on a disk that fails, or loses power, in the middle of any kind of change.
//!
//! `H5TABLE_LONG=1` tries every write and sync, where the short form tries every fourth.

#[path = "../../../h5table-store/tests/store/simulated.rs"]
mod simulated;

use std::ops::Range;
use std::sync::Arc;

use h5table::arrow::array::types::{Int8Type, Int64Type};
use h5table::arrow::array::{DictionaryArray, ListArray, RecordBatch, StringArray};
use h5table::{
    EditOptions, File, IndexKind, IndexOptions, NewValue, Preset, Result, Table, WriteOptions,
};

use self::simulated::Workload;
use crate::fixtures::{
    collect_batch, make_int64_array, make_record_batch, make_write_options, parse_expr,
};

/// Later rows bring longer text and new categories.
fn make_rows(ids: Range<i64>) -> RecordBatch {
    let texts = ids.clone().map(|id| format!("{id}{}", "é".repeat(id as usize / 40)));
    let kinds = ids.clone().map(|id| ["a", "b", "c", "d"][(id / 50 % 4) as usize]);
    let lists = ids.clone().map(|id| (id % 5 > 0).then(|| (0..id % 4).map(Some)));
    make_record_batch(vec![
        ("id", make_int64_array(ids)),
        ("text", Arc::new(StringArray::from_iter_values(texts))),
        ("kind", Arc::new(kinds.collect::<DictionaryArray<Int8Type>>())),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
    ])
}

fn run_step(file: &File, step: usize) -> Result<()> {
    let write = |file: &File, name: &str, ids, codec| {
        let options =
            WriteOptions { table: name.into(), overwrite: true, ..make_write_options(codec) };
        Table::write_in(file.clone(), make_rows(ids), &options).map(drop)
    };
    if step == 0 {
        return write(file, "main", 0..60, Preset::Portable);
    }
    let table = Table::open_in(file.clone(), Some("main"))?;
    let matching = |predicate| table.view().map(|view| view.filter(parse_expr(predicate)));
    let maintain_indexes = EditOptions::default().with_maintain_indexes(true);
    match step {
        1 => table.append(make_rows(60..130)),
        2 => {
            table.build_index("id", Some(IndexKind::SortedRows), &IndexOptions::default()).map(drop)
        }
        3 => table.delete(&matching("id < 10")?).map(drop),
        4 => {
            let transaction = table.transaction()?;
            transaction.join(&table)?.append_with(make_rows(130..160), &maintain_indexes)?;
            write(transaction.file(), "other", 0..20, Preset::Packed)?;
            transaction.commit()
        }
        5 => table
            .update(&matching("id > 150")?, &[("id".into(), NewValue::Expr(parse_expr("-id")))])
            .map(drop),
        6 => {
            // Inside a transaction, compacting is one commit, and does not shrink the file.
            let transaction = table.transaction()?;
            let table = transaction.join(&table)?;
            table.compact()?;
            table.append(make_rows(160..170))?;
            transaction.commit()
        }
        7 => write(file, "other", 5..50, Preset::Portable),
        _ => table.truncate_with(100, &maintain_indexes),
    }
}

/// Each table's rows, the result of an indexed query, and its index count.
fn read_state(file: &File) -> Vec<(RecordBatch, Vec<u64>, usize)> {
    let read = |path: &String| {
        let table = Table::open_in(file.clone(), Some(path)).unwrap();
        let view = table.view().unwrap();
        let positions = view.filter(parse_expr("id >= 100")).positions().unwrap();
        (collect_batch(&view), positions, table.indexes().unwrap().len())
    };
    h5table::list_tables(file).unwrap().iter().map(read).collect()
}

const WORKLOAD: Workload<Vec<(RecordBatch, Vec<u64>, usize)>> = Workload {
    steps: 9,
    step: &|file, step_index| {
        run_step(&file.clone().into(), step_index).map_err(|error| error.to_string())
    },
    observe: &|file| read_state(&file.clone().into()),
};

fn get_stride() -> usize {
    if std::env::var_os("H5TABLE_LONG").is_some() { 1 } else { 4 }
}

#[test]
fn power_loss_preserves_acknowledged_commits() {
    let crashes = WORKLOAD.check_power_losses(get_stride(), &[0.5, 1.0]);
    println!("{crashes} crashes");
    assert!(crashes > 20);
}

#[test]
fn failed_write_or_sync_preserves_acknowledged_commits() {
    let runs = WORKLOAD.check_io_failures(get_stride());
    println!("{runs} failures");
    assert!(runs > 20);
}
