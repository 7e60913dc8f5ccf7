use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Int64Type};
use arrow::util::display::array_value_to_string;
use h5table::compute::cast_exact;

#[test]
fn cast_exact_preserves_values_or_reports_the_failing_row() {
    let lists =
        [Some(vec![Some(900)]), Some(vec![Some(1), Some(2)]), None, Some(vec![Some(3), Some(300)])];
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
    let millis = || Arc::new(TimestampMillisecondArray::from(vec![86_400_000, 1500]));
    let cases: Vec<(ArrayRef, &str, &str)> = vec![
        (create_array!(Int64, [Some(1), None]), "Int8", "1|"),
        (create_array!(Int64, [1, 300]), "Int8", "row 1: 300 does not fit in Int8"),
        (create_array!(Int64, [-1]), "UInt64", "row 0: -1 does not fit in UInt64"),
        (
            create_array!(Int64, [(1 << 53) + 1]),
            "Float64",
            "row 0: 9007199254740993 does not fit in Float64",
        ),
        (create_array!(Int64, [0, 1]), "Boolean", "false|true"),
        (create_array!(Int64, [2]), "Boolean", "row 0: 2 does not fit in Boolean"),
        (create_array!(Float64, [-0.0, 2.0]), "Int32", "0|2"),
        (create_array!(Float64, [1.9]), "Int32", "row 0: 1.9 does not fit in Int32"),
        (create_array!(Float64, [f64::NAN]), "Int64", "row 0: NaN does not fit in Int64"),
        (create_array!(Float64, [0.1, f64::INFINITY]), "Float32", "0.1|inf"),
        (create_array!(Float64, [1e300]), "Float32", "row 0: 1e300 does not fit in Float32"),
        (create_array!(Float64, [1.1]), "Decimal128(5, 2)", "1.10"),
        (
            create_array!(Float64, [1.105]),
            "Decimal128(5, 2)",
            "row 0: 1.105 does not fit in Decimal128(5, 2)",
        ),
        (create_array!(Utf8, ["1"]), "Int8", "row 0: cannot convert \"1\" from Utf8 to Int8"),
        (create_array!(Utf8, ["2024-03-01"]), "Date32", "2024-03-01"),
        (
            create_array!(Utf8, ["2024-03-01 12:00"]),
            "Date32",
            "row 0: \"2024-03-01 12:00\" does not fit in Date32",
        ),
        (
            create_array!(Utf8, ["ab", "c"]),
            "FixedSizeBinary(2)",
            "row 1: \"c\" does not fit in FixedSizeBinary(2)",
        ),
        (create_array!(Utf8, ["b", "a"]), "Dictionary(Int8, LargeUtf8)", "b|a"),
        (Arc::new(BinaryArray::from(vec![&[0xff][..]])), "Utf8", "row 0: ff does not fit in Utf8"),
        (Arc::new(NullArray::new(2)), "List(Int8)", "|"),
        (millis(), "Timestamp(ns)", "1970-01-02T00:00:00|1970-01-01T00:00:01.500"),
        (millis(), "Timestamp(s)", "row 1: 1970-01-01T00:00:01.500 does not fit in Timestamp(s)"),
        (Arc::new(lists.slice(1, 2)), "FixedSizeList(2 x Int8)", "[1, 2]|"),
        (Arc::new(lists.slice(1, 3)), "LargeList(Int8)", "row 2: 300 does not fit in Int8"),
    ];
    for (array, to, expected) in cases {
        let to: DataType = to.parse().unwrap();
        let actual = cast_exact(&array, &to).map_or_else(
            |error| error.to_string(),
            |cast| {
                assert_eq!(*cast.data_type(), to);
                (0..cast.len())
                    .map(|row| array_value_to_string(&cast, row).unwrap())
                    .collect::<Vec<_>>()
                    .join("|")
            },
        );
        assert_eq!(actual, expected);
    }
}
