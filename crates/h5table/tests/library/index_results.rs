//! Query results must not depend on the codec or on any index, valid or stale.

use std::cmp::Ordering;
use std::sync::Arc;

use h5table::arrow::array::{
    ArrayRef, Float32Array, Float64Array, Int8Array, Int64Array, StringArray, UInt64Array,
};
use h5table::expr::{Expr, Literal, field, lit};
use h5table::format::{Chunking, ColumnSpec, ElementStorage, Storage, TableSpec};
use h5table::{Datatype, EditOptions, File, IndexKind, IndexOptions, Padding, Preset, Table};
use proptest::prelude::*;
use proptest::{collection, sample};

use crate::fixtures::{PRESETS, make_proptest_config, make_record_batch};

/// A column's type and fill value, its possible values, and the literals to compare them with.
#[derive(Debug, Clone)]
struct ColumnCase {
    datatype: Datatype,
    fill: Vec<u8>,
    values: Vec<Literal>,
    /// The position in `values` of the one that equals the fill.
    fill_index: usize,
    literals: Vec<Literal>,
}

fn list_column_cases() -> Vec<ColumnCase> {
    let ints =
        |values: &[i128]| values.iter().map(|&value| Literal::Int(value)).collect::<Vec<_>>();
    let floats =
        |values: &[f64]| values.iter().map(|&value| Literal::Float(value)).collect::<Vec<_>>();
    let texts = |values: &[&str]| {
        values.iter().map(|&value| Literal::Text(value.into())).collect::<Vec<_>>()
    };
    let big = 1 << 53;
    let numbers = [
        ints(&[
            0,
            1,
            2,
            -127,
            -128,
            127,
            1000,
            big,
            big + 1,
            i64::MIN.into(),
            i64::MAX.into(),
            u64::MAX.into(),
            1 << 70,
        ]),
        floats(&[
            0.0,
            -0.0,
            0.1,
            1.0,
            1.5,
            -9.0,
            big as f64,
            1e300,
            f64::INFINITY,
            f64::NEG_INFINITY,
        ]),
    ]
    .concat();
    let case = |datatype, fill: &[u8], values, fill_index| ColumnCase {
        datatype,
        fill: fill.into(),
        values,
        fill_index,
        literals: numbers.clone(),
    };
    let reals = floats(&[
        f64::NAN,
        -9.0,
        0.0,
        -0.0,
        f64::from(0.1f32),
        1.5,
        f64::INFINITY,
        f64::NEG_INFINITY,
    ]);
    let text = Datatype::Text { bytes: 3, padding: Padding::Null, utf8: true };
    vec![
        case(Datatype::int(1, true), &[0x81], ints(&[-127, -128, 0, 1, 2, 127]), 0),
        case(
            Datatype::int(8, true),
            &1i64.to_le_bytes(),
            ints(&[1, 0, 2, big, big + 1, i64::MIN.into(), i64::MAX.into()]),
            0,
        ),
        case(
            Datatype::Int { bytes: 8, signed: false, big_endian: true },
            &2u64.to_be_bytes(),
            ints(&[2, 0, 1, 1000, u64::MAX.into()]),
            0,
        ),
        case(Datatype::float(8), &f64::NAN.to_le_bytes(), reals.clone(), 0),
        case(Datatype::float(8), &(-9f64).to_le_bytes(), reals.clone(), 1),
        case(Datatype::float(4), &(-9f32).to_le_bytes(), reals, 1),
        ColumnCase {
            literals: texts(&["", "a", "ab", "abc", "abcd", "b", "é", "zzzz"]),
            ..case(text, &[0; 3], texts(&["", "a", "abc", "abd", "é", "z"]), 0)
        },
    ]
}

impl ColumnCase {
    fn build_array(&self, value_indices: &[usize]) -> ArrayRef {
        let values = value_indices.iter().map(|&value_index| &self.values[value_index]);
        let int =
            |value: &Literal| if let Literal::Int(value) = value { *value } else { unreachable!() };
        let float = |value: &Literal| {
            if let Literal::Float(value) = value { *value } else { unreachable!() }
        };
        let text = |value: &Literal| {
            if let Literal::Text(value) = value { value.clone() } else { unreachable!() }
        };
        match self.datatype {
            Datatype::Int { bytes: 1, .. } => {
                Arc::new(Int8Array::from_iter_values(values.map(|value| int(value) as i8)))
            }
            Datatype::Int { signed: true, .. } => {
                Arc::new(Int64Array::from_iter_values(values.map(|value| int(value) as i64)))
            }
            Datatype::Int { .. } => {
                Arc::new(UInt64Array::from_iter_values(values.map(|value| int(value) as u64)))
            }
            Datatype::Float { bytes: 4, .. } => {
                Arc::new(Float32Array::from_iter_values(values.map(|value| float(value) as f32)))
            }
            Datatype::Float { .. } => Arc::new(Float64Array::from_iter_values(values.map(float))),
            _ => Arc::new(StringArray::from_iter_values(values.map(text))),
        }
    }

    fn create_table(&self, chunk_rows: u64, preset: Preset) -> Table {
        let filters = preset.choose_filters(self.datatype.element_type(), Some(&self.fill), &[]);
        let elements = ElementStorage::new(
            self.datatype.clone(),
            Some(self.fill.clone()),
            Chunking { rows: Some(chunk_rows), filters },
        );
        let column = ColumnSpec {
            name: "x".into(),
            storage: Storage::Elements(elements),
            attributes: Vec::new(),
            refuse_fill: false,
        };
        Table::create(
            File::memory().unwrap(),
            "t",
            &TableSpec { columns: vec![column], ..TableSpec::default() },
        )
        .unwrap()
    }
}

/// The mathematical order of two values.
fn compare(value: &Literal, literal: &Literal) -> Option<Ordering> {
    match (value, literal) {
        (Literal::Int(a), Literal::Int(b)) => a.partial_cmp(b),
        (Literal::Float(a), Literal::Float(b)) => a.partial_cmp(b),
        (Literal::Text(a), Literal::Text(b)) => a.partial_cmp(b),
        (Literal::Int(a), Literal::Float(b)) => {
            Some(a.cmp(&(b.floor() as i128)).then(b.floor().partial_cmp(b)?))
        }
        _ => compare(literal, value).map(Ordering::reverse),
    }
}

/// Evaluates a predicate in three-valued logic. `None` is null.
type Oracle = Box<dyn Fn(Option<&Literal>) -> Option<bool>>;

fn make_predicate(operator: usize, a: Literal, b: Literal) -> (Expr, Oracle) {
    use Ordering::{Equal, Greater, Less};
    type Test = fn([Option<Ordering>; 2]) -> bool;
    let x = field("x");
    let (expression, test): (_, Test) = match operator {
        0 => (x.eq(lit(a.clone())), |[a, _]| a == Some(Equal)),
        1 => (x.ne(lit(a.clone())), |[a, _]| a != Some(Equal)),
        2 => (x.lt(lit(a.clone())), |[a, _]| a == Some(Less)),
        3 => (x.ge(lit(a.clone())), |[a, _]| matches!(a, Some(Greater | Equal))),
        4 => (!x.gt(lit(a.clone())), |[a, _]| a != Some(Greater)),
        5 => (x.between(lit(a.clone()), lit(b.clone())), |[a, b]| {
            matches!((a, b), (Some(Greater | Equal), Some(Less | Equal)))
        }),
        6 => (x.is_in([a.clone(), b.clone()]), |both| both.contains(&Some(Equal))),
        7 => (!x.is_in([a.clone(), b.clone()]), |both| !both.contains(&Some(Equal))),
        8 => (x.clone().le(lit(a.clone())) | x.gt(lit(b.clone())), |[a, b]| {
            matches!(a, Some(Less | Equal)) || b == Some(Greater)
        }),
        _ => return (x.is_null(), Box::new(|value| Some(value.is_none()))),
    };
    (
        expression,
        Box::new(move |value| value.map(|value| test([compare(value, &a), compare(value, &b)]))),
    )
}

proptest! {
    #![proptest_config(make_proptest_config(250))]

    #[test]
    fn indexed_query_matches_full_scan(
        case in sample::select(list_column_cases()),
        runs in collection::vec((any::<sample::Index>(), 1..9usize), 0..14),
        chunk_rows in sample::select(vec![1, 3, 7, 64]),
        preset in sample::select(&PRESETS),
        indexes in sample::subsequence(vec![IndexKind::ChunkMinMax, IndexKind::SortedRows, IndexKind::Bitmap, IndexKind::ChunkBloom], 0..=2),
        appended_count in prop_oneof![2 => Just(0), 1 => 1..5usize],
        maintain in any::<bool>(),
        queries in collection::vec((0..10usize, any::<sample::Index>(), any::<sample::Index>()), 12),
    ) {
        let value_indices: Vec<_> = runs.iter().flat_map(|(value_index, len)| vec![value_index.index(case.values.len()); *len]).collect();
        let (first, rest) = value_indices.split_at(value_indices.len().saturating_sub(appended_count));
        let table = case.create_table(chunk_rows, preset);
        table.append(make_record_batch(vec![("x", case.build_array(first))])).unwrap();
        for index in indexes {
            table.build_index("x", Some(index), &IndexOptions::default()).unwrap();
        }
        let options = EditOptions::default().with_maintain_indexes(maintain);
        table.append_with(make_record_batch(vec![("x", case.build_array(rest))]), &options).unwrap();
        prop_assert!(table.indexes().unwrap().iter().all(|index| index.is_valid == (maintain || rest.is_empty())));

        for (operator, a, b) in queries {
            let (expression, oracle) = make_predicate(operator, a.get(&case.literals).clone(), b.get(&case.literals).clone());
            let is_match = |&value_index: &usize| oracle((value_index != case.fill_index).then(|| &case.values[value_index])) == Some(true);
            let expected: Vec<u64> = (0..).zip(&value_indices).filter(|(_, value_index)| is_match(value_index)).map(|(row, _)| row).collect();
            let view = table.view().unwrap().filter(expression.clone());
            prop_assert_eq!(&view.positions().unwrap(), &expected, "{}", expression);
            prop_assert_eq!(view.explain().unwrap().matched, expected.len() as u64);
            prop_assert_eq!(&view.use_indexes(false).positions().unwrap(), &expected);
        }
    }
}
