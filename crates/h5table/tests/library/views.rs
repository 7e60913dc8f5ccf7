//! Chained views match a list model, and never return rows that they did not select.

use std::sync::Arc;

use h5table::arrow::array::{AsArray, Int64Array};
use h5table::arrow::datatypes::Int64Type;
use h5table::compute::SortKey;
use h5table::expr::field;
use h5table::{ErrorKind, NewValue, Preset, Table, View};
use proptest::prelude::*;
use proptest::{collection, sample};

use crate::fixtures::{
    PRESETS, collect_batch, make_int64_array, make_proptest_config, make_record_batch,
    make_write_options, parse_expr,
};

fn collect_ids(view: &View) -> Vec<i64> {
    collect_batch(&view.select(["id"])).column(0).as_primitive::<Int64Type>().values().to_vec()
}

fn compute_key(id: i64) -> Option<i64> {
    (id % 11 != 0).then_some(id * 7919 % 1000)
}

fn make_table(rows: i64, preset: Preset) -> Table {
    let keys = Arc::new((0..rows).map(compute_key).collect::<Int64Array>());
    Table::memory(
        make_record_batch(vec![("id", make_int64_array(0..rows)), ("key", keys)]),
        &make_write_options(preset),
    )
    .unwrap()
}

proptest! {
    #![proptest_config(make_proptest_config(60))]

    #[test]
    fn chained_views_match_model(
        rows in sample::select(vec![0, 50, 20_000]),
        preset in sample::select(&PRESETS),
        deletes in any::<bool>(),
        steps in collection::vec((0..6, 0..1000usize, 0..6usize), 1..5),
    ) {
        let table = make_table(rows, preset);
        let mut model: Vec<_> = (0..rows).collect();
        if deletes {
            table.delete(&table.view().unwrap().filter(parse_expr("key > 900"))).unwrap();
            model.retain(|&id| compute_key(id) <= Some(900));
        }
        let live = model.clone();
        let mut view = table.view().unwrap();
        for (step, large, small) in steps {
            (view, model) = match step {
                0 => (view.filter(field("key").ge(large as i64)), model.into_iter().filter(|&id| compute_key(id) >= Some(large as i64)).collect()),
                1 => {
                    let descending = small % 2 == 0;
                    model.sort_by_key(|&id| compute_key(id).map_or(i64::MAX, |key| if descending { -key } else { key }));
                    (view.sort_by(&[SortKey { column: "key".into(), descending }]), model)
                }
                2 => (view.head(small as u64), model.into_iter().take(small).collect()),
                3 => (view.slice(small as u64, large as u64), model.into_iter().skip(small).take(large).collect()),
                4 => (view.tail(large as u64), model.split_off(model.len().saturating_sub(large))),
                _ if model.is_empty() => continue,
                _ => {
                    let indices = [large % model.len(), model.len() - 1, small % model.len(), 0];
                    (view.take(&[indices[0] as i64, -1, indices[2] as i64, 0]), indices.map(|index| model[index]).into())
                }
            };
        }
        prop_assert_eq!(&collect_ids(&view), &model);
        prop_assert_eq!(view.count().unwrap(), model.len() as u64);
        let positions: Vec<_> = model.iter().map(|id| live.binary_search(id).unwrap() as u64).collect();
        prop_assert_eq!(view.positions().unwrap(), positions);
    }
}

#[test]
fn view_retains_its_rows_or_fails() {
    let table = make_table(10, Preset::Portable);
    let view = || table.view().unwrap();
    let (filtered, edited, first) =
        (view().filter(parse_expr("id > 7")), view().filter(parse_expr("id < 2")), view().head(3));

    table.append(make_record_batch(vec![("id", make_int64_array([10]))])).unwrap();
    assert_eq!(collect_ids(&filtered), [8, 9], "appended rows are not its own");

    table.update(&edited, &[("id".into(), NewValue::Expr(parse_expr("id + 100")))]).unwrap();
    assert_eq!(collect_ids(&edited), [100, 101], "the view that was written through");
    assert_eq!(collect_ids(&first), [100, 101, 2], "a view by position");
    assert_eq!(filtered.count().unwrap_err().kind(), &ErrorKind::Changed);

    table.delete(&view().head(1)).unwrap();
    assert_eq!(first.count().unwrap_err().kind(), &ErrorKind::Changed);
}

#[test]
fn a_table_appends_its_own_rows_and_is_truncated_under_an_open_stream() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("own.h5");
    let on_disk =
        make_table(5, Preset::Portable).save(&path, &make_write_options(Preset::Portable)).unwrap();
    for table in [make_table(5, Preset::Packed), on_disk] {
        table
            .append(table.view().unwrap().filter(parse_expr("id > 2")).batches().unwrap())
            .unwrap();
        assert_eq!(collect_ids(&table.view().unwrap()), [0, 1, 2, 3, 4, 3, 4]);

        let stream = table.view().unwrap().batches().unwrap();
        table.truncate(0).unwrap();
        assert_eq!((stream.concat().unwrap().num_rows(), table.nrows().unwrap()), (7, 0));
    }
}
