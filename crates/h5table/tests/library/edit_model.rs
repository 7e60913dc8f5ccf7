//! Random sequences of changes must leave a table equal to a plain list of rows.

use std::path::PathBuf;
use std::sync::Arc;

use h5table::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, RecordBatch, StringArray,
    UInt8Array,
};
use h5table::arrow::compute::cast;
use h5table::arrow::datatypes::{DataType, Field, Int16Type};
use h5table::expr::{field, lit};
use h5table::{File, IndexKind, IndexOptions, Mode, NewValue, Options, Preset, Table};
use proptest::prelude::*;
use proptest::{collection, option, sample};

use crate::fixtures::{
    PRESETS, collect_batch, make_proptest_config, make_record_batch, make_write_options, parse_expr,
};

#[derive(Debug, Clone)]
struct Row {
    small: Option<u8>,
    big: Option<i64>,
    real: Option<f64>,
    flag: Option<bool>,
    text: Option<String>,
    label: Option<String>,
    list: Option<Vec<Option<i16>>>,
    extra: Option<i64>,
}

/// Rows that often contain values that force a storage change.
fn row_strategy() -> impl Strategy<Value = Row> {
    let edge_case_text = ["", "\u{FFFF}", "nul\0", "香香香"]
        .map(str::to_owned)
        .into_iter()
        .chain(["x".repeat(2000)]);
    let text = prop_oneof![8 => sample::select(vec!["a", "b", "ccc"]).prop_map(str::to_owned), 1 => sample::select(edge_case_text.collect::<Vec<_>>())];
    let reals = vec![0.0, -0.0, 1.25, 7.5, f64::NAN, f64::NEG_INFINITY, 9.969_209_968_386_869e36];
    let values = (
        option::weighted(0.9, sample::select(vec![0, 1, 7, 100, 254, 255])),
        option::weighted(0.9, sample::select(vec![0, 5, -5, i64::MIN, i64::MIN + 1, i64::MAX])),
        option::weighted(0.9, sample::select(reals)),
        option::weighted(0.9, any::<bool>()),
        option::weighted(0.9, text),
        option::weighted(0.9, (0..20).prop_map(|label| format!("label {label}"))),
        option::weighted(0.9, collection::vec(option::of(sample::select(vec![3, -32767])), 0..3)),
    );
    values.prop_map(|(small, big, real, flag, text, label, list)| Row {
        small,
        big,
        real,
        flag,
        text,
        label,
        list,
        extra: None,
    })
}

fn to_columns(rows: &[Row]) -> Vec<(&'static str, ArrayRef)> {
    let labels: StringArray = rows.iter().map(|row| row.label.clone()).collect();
    let dictionary = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    vec![
        ("small", Arc::new(rows.iter().map(|row| row.small).collect::<UInt8Array>())),
        ("big", Arc::new(rows.iter().map(|row| row.big).collect::<Int64Array>())),
        ("real", Arc::new(rows.iter().map(|row| row.real).collect::<Float64Array>())),
        ("flag", Arc::new(rows.iter().map(|row| row.flag).collect::<BooleanArray>())),
        ("text", Arc::new(rows.iter().map(|row| row.text.clone()).collect::<StringArray>())),
        ("label", cast(&labels, &dictionary).unwrap()),
        (
            "list",
            Arc::new(ListArray::from_iter_primitive::<Int16Type, _, _>(
                rows.iter().map(|row| row.list.clone()),
            )),
        ),
    ]
}

#[derive(Debug, Clone)]
enum Change {
    Append(Vec<Row>, usize),
    AppendRow(Row),
    DeleteAt(Vec<sample::Index>),
    DeleteSmall(u8),
    UpdateAt(sample::Index, Row),
    SetText(u8, Row),
    Truncate(sample::Index),
    ToggleExtra,
    Rename,
    Index(&'static str, IndexKind),
    Refresh,
    Compact,
    Recode(Preset),
    RollBack(Row),
    Reopen,
}

fn change_strategy() -> impl Strategy<Value = Change> {
    let kinds = vec![
        IndexKind::SortedRows,
        IndexKind::Bitmap,
        IndexKind::ChunkBloom,
        IndexKind::ChunkMinMax,
    ];
    let indexed = sample::select(vec!["small", "real", "label", "flag"]);
    prop_oneof![
        4 => (collection::vec(row_strategy(), 0..5), sample::select(vec![1, 1, 30, 1500])).prop_map(|(rows, repeat_count)| Change::Append(rows, repeat_count)),
        2 => row_strategy().prop_map(Change::AppendRow),
        2 => collection::vec(any::<sample::Index>(), 0..4).prop_map(Change::DeleteAt),
        1 => sample::select(vec![0, 7, 255]).prop_map(Change::DeleteSmall),
        2 => (any::<sample::Index>(), row_strategy()).prop_map(|(at, row)| Change::UpdateAt(at, row)),
        1 => (sample::select(vec![1, 100]), row_strategy()).prop_map(|(small, row)| Change::SetText(small, row)),
        1 => any::<sample::Index>().prop_map(Change::Truncate),
        1 => Just(Change::ToggleExtra),
        1 => Just(Change::Rename),
        2 => (indexed, sample::select(kinds)).prop_map(|(column, kind)| Change::Index(column, kind)),
        1 => Just(Change::Refresh),
        1 => Just(Change::Compact),
        1 => sample::select(&PRESETS).prop_map(Change::Recode),
        1 => row_strategy().prop_map(Change::RollBack),
        1 => Just(Change::Reopen),
    ]
}

struct Model {
    path: PathBuf,
    table: Table,
    rows: Vec<Row>,
    has_extra: bool,
}

impl Model {
    fn apply(&mut self, change: Change) -> h5table::Result<()> {
        let (table, rows) = (&self.table, &mut self.rows);
        match change {
            Change::Append(new, repeat_count) => {
                let new: Vec<_> =
                    new.iter().cycle().take(new.len() * repeat_count).cloned().collect();
                table.append(make_record_batch(to_columns(&new)))?;
                rows.extend(new);
            }
            Change::AppendRow(row) => {
                let transaction = table.transaction()?;
                transaction
                    .join(table)?
                    .append_row(make_record_batch(to_columns(std::slice::from_ref(&row))))?;
                transaction.commit()?;
                rows.push(row);
            }
            Change::DeleteAt(_) | Change::UpdateAt(..) if rows.is_empty() => {}
            Change::DeleteAt(indices) => {
                let indices: Vec<_> =
                    indices.iter().map(|index| index.index(rows.len()) as i64).collect();
                table.delete(&table.view()?.take(&indices))?;
                let mut positions = 0..;
                rows.retain(|_| !indices.contains(&positions.next().unwrap()));
            }
            Change::DeleteSmall(small) => {
                table.delete(&table.view()?.filter(field("small").eq(i64::from(small))))?;
                rows.retain(|row| row.small != Some(small));
            }
            Change::UpdateAt(index, row) => {
                let index = index.index(rows.len());
                let values = to_columns(std::slice::from_ref(&row)).into_iter();
                let changes: Vec<_> = values
                    .map(|(name, values)| (name.to_owned(), NewValue::Values(values)))
                    .collect();
                table.update(&table.view()?.take(&[index as i64]), &changes)?;
                rows[index] = Row { extra: rows[index].extra, ..row };
            }
            Change::SetText(small, Row { text, .. }) => {
                let text = text.unwrap_or_default();
                let view = table.view()?.filter(field("small").eq(i64::from(small)));
                table.update(&view, &[("text".to_owned(), NewValue::Expr(lit(text.as_str())))])?;
                rows.iter_mut()
                    .filter(|row| row.small == Some(small))
                    .for_each(|row| row.text = Some(text.clone()));
            }
            Change::Truncate(index) => {
                rows.truncate(index.index(rows.len() + 1));
                table.truncate(rows.len() as u64)?;
            }
            Change::ToggleExtra => {
                self.has_extra = !self.has_extra;
                rows.iter_mut().zip(0..).for_each(|(row, number)| row.extra = Some(number));
                match self.has_extra {
                    true => table.add_field(
                        &Field::new("extra", DataType::Int64, true),
                        Some(&crate::fixtures::make_int64_array(0..rows.len() as i64)),
                    )?,
                    false => table.drop_column("extra")?,
                }
            }
            Change::Rename => {
                table.rename_column("small", "km/h")?;
                table.rename_column("km/h", "small")?;
            }
            Change::Index(column, kind) => {
                let old = table
                    .indexes()?
                    .into_iter()
                    .find(|index| index.kind == Some(kind) && index.columns == [column]);
                match old {
                    Some(index) => table.drop_index(&index.name)?,
                    None => _ = table.build_index(column, Some(kind), &IndexOptions::default())?,
                }
            }
            Change::Refresh => _ = table.refresh_indexes()?,
            Change::Compact => table.compact()?,
            Change::Recode(preset) => table.recode(preset)?,
            Change::RollBack(row) => {
                let transaction = table.transaction()?;
                let table = transaction.join(table)?;
                table.append(make_record_batch(to_columns(&[row])))?;
                table.delete(&table.view()?.head(2))?;
            }
            Change::Reopen => {
                let file = File::open(
                    &self.path,
                    Options { mode: Mode::Write, sync: false, ..Options::default() },
                )?;
                self.table = Table::open_in(file, None)?;
            }
        }
        Ok(())
    }

    fn build_expected_batch(&self) -> RecordBatch {
        let doubled = self.rows.iter().map(|row| row.small.map(|small| 2 * i64::from(small)));
        let doubled: ArrayRef = Arc::new(doubled.collect::<Int64Array>());
        let extra: ArrayRef =
            Arc::new(self.rows.iter().map(|row| row.extra).collect::<Int64Array>());
        let mut all = to_columns(&self.rows);
        all.extend([("computed", doubled.clone()), ("stored", doubled)]);
        all.extend(self.has_extra.then_some(("extra", extra)));
        make_record_batch(all)
    }

    fn assert_matches_table(&self) {
        let view = self.table.view().unwrap();
        assert_eq!(collect_batch(&view), self.build_expected_batch());
        type RowPredicate = fn(&Row) -> bool;
        let queries: [(&str, RowPredicate); 6] = [
            ("small >= 254 or flag", |row| row.small >= Some(254) || row.flag == Some(true)),
            ("not real > 1 and big < 0", |row| {
                row.real.is_some_and(|real| real <= 1.0 || real.is_nan())
                    && row.big.is_some_and(|big| big < 0)
            }),
            ("real = 0", |row| row.real == Some(0.0)),
            ("text < 'b' or text is null", |row| row.text.as_deref() < Some("b")),
            ("label in ('label 3', 'label 4')", |row| {
                matches!(row.label.as_deref(), Some("label 3" | "label 4"))
            }),
            ("stored = 14 and computed = 14", |row| row.small == Some(7)),
        ];
        for (text, predicate) in queries {
            let expected: Vec<_> = (0..)
                .zip(&self.rows)
                .filter(|(_, row)| predicate(row))
                .map(|(position, _)| position)
                .collect();
            assert_eq!(view.filter(parse_expr(text)).positions().unwrap(), expected, "{text}");
        }
    }
}

proptest! {
    #![proptest_config(make_proptest_config(40))]

    #[test]
    fn table_matches_model_after_every_change(
        preset in sample::select(&PRESETS),
        rows in collection::vec(row_strategy(), 0..3),
        changes in collection::vec(change_strategy(), 1..16),
    ) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("model.h5");
        let table = h5table::write(&path, make_record_batch(to_columns(&rows)), &make_write_options(preset)).unwrap();
        for name in ["computed", "stored"] {
            table.add_computed_column(name, &parse_expr("small * 2")).unwrap();
        }
        table.materialize_column("stored").unwrap();
        let mut model = Model { path, table, rows, has_extra: false };
        for change in changes {
            model.apply(change).unwrap();
            model.assert_matches_table();
        }
    }
}
