use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int8Type, Int32Type};
use h5table::schema::{Checker, Rules};
use serde_json::{Value, json};

fn make_field(data_type: DataType, nullable: bool, rules: Value) -> Field {
    serde_json::from_value::<Rules>(rules).unwrap().attach(Field::new("c", data_type, nullable))
}

fn check_array(field: &Field, array: ArrayRef) -> String {
    let checked = Checker::new(field).and_then(|checker| checker.unwrap().check(&array, 10));
    checked.map_or_else(|error| error.to_string(), |()| "ok".into())
}

#[test]
fn a_violation_names_column_row_value_and_rule() {
    let labels = || Arc::new(DictionaryArray::<Int8Type>::from_iter(["ab", "ab", "b"]));
    let cases: Vec<(ArrayRef, Value, &str)> = vec![
        (create_array!(Int8, [Some(0), None]), json!({"ge": 0, "lt": 1000}), "ok"),
        (
            create_array!(Int8, [0, 5]),
            json!({"ge": 0, "lt": 5}),
            "column 'c', row 11: 5 breaks lt=5",
        ),
        (
            create_array!(Float64, [f64::NAN]),
            json!({"ge": 0}),
            "column 'c', row 10: NaN breaks ge=0",
        ),
        (create_array!(Float32, [0.1]), json!({"le": 0.1}), "ok"),
        (create_array!(Utf8, ["éé"]), json!({"max_length": 2}), "ok"),
        (
            create_array!(Utf8, ["é"]),
            json!({"min_length": 2}),
            "column 'c', row 10: \"é\" breaks min_length=2",
        ),
        (labels(), json!({"pattern": "^a"}), "column 'c', row 12: \"b\" breaks pattern=\"^a\""),
        (Arc::new(labels().slice(0, 2)), json!({"pattern": "^a"}), "ok"),
        (
            Arc::new(Date32Array::from(vec![0])),
            json!({"gt": "1970-01-01"}),
            "column 'c', row 10: 1970-01-01 breaks gt=\"1970-01-01\"",
        ),
        (
            create_array!(Int8, [0]),
            json!({"max_length": 1}),
            "the rules of column 'c': Int8 has no length",
        ),
        (
            create_array!(Int8, [0]),
            json!({"ge": 0, "default": -1}),
            "the default of column 'c': -1 breaks ge=0",
        ),
    ];
    for (array, rules, expected) in cases {
        assert_eq!(
            check_array(&make_field(array.data_type().clone(), true, rules), array),
            expected
        );
    }
}

#[test]
fn rules_apply_inside_lists_but_not_under_nulls() {
    let field = Field::new(
        "c",
        DataType::List(make_field(DataType::Int32, false, json!({"ge": 0})).into()),
        true,
    );
    let rows = [Some(vec![Some(1)]), None, Some(vec![Some(2), None]), Some(vec![Some(-1)])];
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>(rows);
    assert_eq!(
        check_array(&field, Arc::new(lists.slice(1, 2))),
        "column 'c[]', row 11: null breaks nullable=False"
    );
    assert_eq!(
        check_array(&field, Arc::new(lists.slice(3, 1))),
        "column 'c[]', row 10: -1 breaks ge=0"
    );
    let (item, offsets, values, _) = lists.into_parts();
    let hidden =
        ListArray::new(item, offsets, values, Some(vec![true, false, false, false].into()));
    assert_eq!(check_array(&field, Arc::new(hidden)), "ok");
}

#[test]
fn defaults_and_sentinels_become_values_and_nulls() {
    let list =
        make_field(DataType::new_list(DataType::Int32, true), false, json!({"default": [1, null]}));
    let expected =
        ListArray::from_iter_primitive::<Int32Type, _, _>(vec![Some([Some(1), None]); 2]);
    assert_eq!(*Rules::build_default_array(&list, 2).unwrap(), expected);
    assert!(Rules::build_default_array(&Field::new("c", DataType::Int8, false), 1).is_err());

    let rules = Rules { null_value: Some(json!("nan")), ..Rules::default() };
    let marked = rules
        .replace_null_sentinels(&(create_array!(Float64, [1.0, f64::NAN]) as ArrayRef))
        .unwrap();
    assert_eq!(*marked, Float64Array::from(vec![Some(1.0), None]));
}
