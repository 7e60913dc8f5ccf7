use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Int8Type, Int32Type};
use arrow::util::display::array_value_to_string;
use h5table::expr::{Columns, Expr, Literal, Predicate, ValueSet, field, lit};
use h5table::{ErrorKind, Result};
use proptest::prelude::*;

struct Sample(RecordBatch);

impl Columns for Sample {
    fn field(&self, name: &str) -> Result<FieldRef> {
        Columns::field(&*self.0.schema(), name)
    }

    fn categories(&self, name: &str) -> Result<Option<ArrayRef>> {
        Ok(Some(self.0[name].as_any_dictionary().values().clone()))
    }
}

fn make_sample() -> Sample {
    const BIG: i64 = 1 << 53;
    let at = TimestampSecondArray::from(vec![Some(1_710_054_000), Some(1_710_043_200), None]);
    let lists = vec![Some(vec![Some(1), None]), Some(vec![]), None];
    let point = StructArray::try_from(vec![("x", create_array!(Int32, [1, 2, 3]) as ArrayRef)]);
    let price = Decimal128Array::from(vec![Some(110), Some(-255), None]);
    let columns: Vec<(&str, ArrayRef)> = vec![
        ("i", create_array!(Int8, [Some(100), Some(-7), None])),
        ("big", create_array!(Int64, [BIG + 1, BIG, i64::MAX])),
        ("u", create_array!(UInt64, [u64::MAX, 0, 5])),
        ("f", create_array!(Float64, [Some(BIG as f64), Some(f64::NAN), None])),
        ("f32", create_array!(Float32, [0.1, -0.0, 2.5])),
        ("ok", create_array!(Boolean, [Some(true), Some(false), None])),
        ("s", create_array!(Utf8, [Some("Éa b"), Some("it's"), None])),
        (
            "size",
            Arc::new(DictionaryArray::<Int8Type>::from_iter([Some("small"), Some("large"), None])),
        ),
        ("at", Arc::new(at.with_timezone("America/New_York"))),
        ("day", Arc::new(Date32Array::from(vec![19_792, 19_791, 0]))),
        ("price", Arc::new(price.with_precision_and_scale(9, 2).unwrap())),
        ("tags", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))),
        ("point", Arc::new(point.unwrap())),
        ("Sepal.Length", create_array!(Int32, [4, 5, 6])),
        ("end", create_array!(Int32, [7, 8, 9])),
    ];
    Sample(RecordBatch::try_from_iter(columns).unwrap())
}

fn evaluate(text: &str) -> Result<String> {
    let sample = make_sample();
    let bound = Expr::parse(text)?.bind(&sample)?;
    let array = bound.evaluate(&sample.0)?;
    assert_eq!(array.data_type(), bound.data_type(), "{text}");
    let values: Vec<_> =
        (0..array.len()).map(|row| array_value_to_string(&array, row).unwrap()).collect();
    Ok(values.join("|"))
}

const VALUES: &[(&str, &str)] = &[
    ("i < 1000", "true|true|"),
    ("i > -7.5 & i <= 99.9", "false|true|"),
    ("i == 100.0 | i == -6.5", "true|false|"),
    ("-10 < i < 0", "false|true|"),
    ("i not between 0 and float 'inf'", "false|true|"),
    ("i in []", "false|false|"),
    ("i not in (100, 1e30,)", "false|true|"),
    ("big == 9007199254740992.0", "false|true|false"),
    ("big > f", "true|false|"),
    ("f != big", "true|true|"),
    ("f < 9007199254740993", "true|false|"),
    ("~(f > 1)", "false|true|"),
    ("u > big", "true|false|false"),
    ("u > i", "true|true|"),
    ("f32 == 0.1 or f32 == 0", "false|true|false"),
    ("ok == 1", "true|false|"),
    ("ok is not true", "false|true|true"),
    ("i is distinct from i + 0", "false|false|false"),
    ("s is None", "false|false|true"),
    ("s > 'z'", "true|false|"),
    ("s = 'it''s' or s = b'x' or s = x'00'", "false|true|"),
    ("size > 'small'", "false|true|"),
    ("size != 'medium'", "true|true|"),
    ("size in ('large', null, 3)", "false|true|"),
    ("size < s", "true|false|"),
    ("at >= '2024-03-10 03:00'", "true|false|"),
    ("at == '2024-03-10T04:00:00Z'", "false|true|"),
    ("at < date '2024-03-10'", "false|true|"),
    ("at > timestamp '2024-03-09 23:00:01.5' - interval 1 second", "true|false|"),
    ("day >= '2024-03-09 00:00:01'", "true|false|false"),
    ("date(at) == day", "true|true|"),
    ("at > day", "true|true|"),
    ("price == 1.1", "true|false|"),
    ("price < decimal '-2.549'", "false|true|"),
    ("price > i", "false|true|"),
    ("i * 2", "200|-14|"),
    ("i / 8", "12.5|-0.875|"),
    ("i // 8", "12|-1|"),
    ("i % 8", "4|1|"),
    ("i % 0", "||"),
    ("f32 // -2", "-1.0|0.0|-2.0"),
    ("-i ** 2", "-10000.0|-49.0|"),
    ("u // 2", "9223372036854775807|0|2"),
    ("i + null", "||"),
    ("price * 2 + 1", "3.20|-4.10|"),
    ("round(price, 1)", "1.10|-2.60|"),
    ("round(i, -1)", "100|-10|"),
    ("round(f32)", "0.0|-0.0|3.0"),
    ("abs(i) + sign(i)", "101|6|"),
    ("day - date '2024-03-01'", "9|8|-19783"),
    ("day + 1", "2024-03-11|2024-03-10|1970-01-02"),
    ("epoch(at + interval '90 minutes' - at)", "5400.0|5400.0|"),
    ("hour(at) * 100 + extract(day from at)", "310|2309|"),
    ("date_trunc('day', at)", "2024-03-10T00:00:00-05:00|2024-03-09T00:00:00-05:00|"),
    ("date_trunc('week', day)", "2024-03-04|2024-03-04|1969-12-29"),
    ("upper(s) || '/' || size", "ÉA B/small|IT'S/large|"),
    ("length(s) + length(tags)", "6|4|"),
    ("substr(s, 2, 2) + substr(s, -1)", "a b|t's|"),
    ("s like '_a%' and size not ilike 'L%'", "true|false|"),
    ("matches(size, '^l.r')", "false|true|"),
    ("case when big < 1e18 then big + 1 end", "9007199254740994|9007199254740993|"),
    ("case size when 'small' then 1 else 2.5 end", "1.0|2.5|2.5"),
    ("coalesce(size, s, 'none')", "small|large|none"),
    ("greatest(i, 0)", "100|0|0"),
    ("nullif(i, 100)", "|-7|"),
    ("cast(i as text)", "100|-7|"),
    ("'12.5'::decimal(4, 1) + i", "112.5|5.5|"),
    ("cast(day as `Timestamp(s)`)", "2024-03-10T00:00:00|2024-03-09T00:00:00|1970-01-01T00:00:00"),
    ("contains(tags, 1)", "true|false|"),
    ("overlaps(tags, 0, 2)", "false|false|"),
    ("point.x + Sepal.Length + `Sepal.Length` + end", "16|20|24"),
    ("case when ok then \"end\" else 0 end", "7|0|0"),
];

#[test]
fn expressions_evaluate_to_expected_values() {
    for (text, expected) in VALUES {
        assert_eq!(
            evaluate(text).map_err(|error| error.to_string()).as_deref(),
            Ok(*expected),
            "{text}"
        );
    }
}

#[test]
fn display_parses_back_to_the_same_expression() {
    let edge_cases = [
        field("a \"b\"").eq("it's '' \\"),
        field("not") - (field("b") - -1) * -field("date"),
        !!field("a").is_null() | (field("b").gt(1e300) & field("end").lt(f64::NEG_INFINITY)),
        field("a").lt(1).eq(field("b").is_valid()),
        field("a").is_in([
            Literal::Duration(-90_000_000_000_001),
            Literal::Duration(0),
            Literal::Time(1),
        ]),
        lit(Literal::Timestamp { nanos: -1, utc: true }).ne(Literal::Date(-800_000)),
        lit(Literal::Decimal { digits: -5, scale: 3 }) % i128::MIN,
    ];
    for expr in VALUES.iter().map(|(text, _)| Expr::parse(text).unwrap()).chain(edge_cases) {
        assert_eq!(Expr::parse(&expr.to_string()).unwrap(), expr, "{expr}");
    }
}

#[test]
fn invalid_expressions_report_their_cause() {
    use ErrorKind::*;
    let cases = [
        ("prise > 1", NotFound, "did you mean 'price'?"),
        ("size = \"small\"", NotFound, "text goes in single quotes"),
        ("point.y", NotFound, "no member 'y'"),
        ("i >", Schema, "found the end"),
        ("i > 1; drop", Schema, "unexpected `;`"),
        ("i--1", Schema, "`--`"),
        ("sqr(i)", Schema, "did you mean 'sqrt'?"),
        ("s > 1", Schema, "cannot compare Utf8 with 1"),
        ("i == '1'", Schema, "cannot compare Int8 with '1'"),
        ("i == s", Schema, "cannot compare Int8 with Utf8"),
        ("i in (1, null)", Schema, "nothing compares with null"),
        ("f == float 'nan'", Schema, "nothing compares with NaN"),
        ("size > 'medium'", Schema, "unknown category"),
        ("at > 'noon'", Schema, "not a date"),
        ("tags == 1", Schema, "cannot compare"),
        ("i and ok", Schema, "needs a condition"),
        ("cast(f32 as int)", Schema, "0.1 does not fit in Int64"),
        ("cast(s as int)", Schema, "cannot read \"Éa b\" as Int64"),
        ("big + 1", Overflow, "9223372036854775807 + 1 overflows Int64"),
        ("u - 1", Overflow, "0 - 1 overflows UInt64"),
    ];
    for (text, kind, message) in cases {
        let error = evaluate(text).unwrap_err();
        assert!(*error.kind() == kind && error.to_string().contains(message), "{text}: {error:?}");
    }
}

#[test]
fn oversized_expressions_are_rejected_and_long_lists_are_accepted() {
    let oversized = [
        format!("{}i{}", "(".repeat(100_000), ")".repeat(100_000)),
        format!("{}i", "cast(".repeat(200)),
        format!("{}ok", "not ".repeat(200)),
        format!("i{}", " + 1".repeat(9_000)),
        format!("i{}", " + 1".repeat(100_000)),
        format!("{}i{}", "(".repeat(50), " between 0 and 1)".repeat(50)),
    ];
    for text in oversized {
        assert_eq!(*Expr::parse(&text).unwrap_err().kind(), ErrorKind::Schema);
    }
    assert_eq!(evaluate(&format!("i{}", " + 1".repeat(120))).unwrap(), "220|113|");
    assert_eq!(evaluate(&format!("i = 100{}", " or i = 0".repeat(2_000))).unwrap(), "true|false|");
    assert_eq!(evaluate(&format!("i in (0{})", ", -7".repeat(20_000))).unwrap(), "false|true|");
}

#[test]
fn negations_reach_the_leaves_of_a_predicate() {
    let expr = Expr::parse("not (i != 3 or (s is null and i + 1 > 2) or ok)").unwrap();
    let Predicate::All(terms) = expr.bind_predicate(&make_sample()).unwrap() else {
        panic!("not an `All`")
    };
    let [Predicate::Test(test), Predicate::Any(inner), Predicate::Test(flag)] = &terms[..] else {
        panic!("{terms:?}")
    };
    assert_eq!(
        (test.op, test.negated, &test.set),
        ("==", false, &ValueSet::Integers(vec![(3, 3)]))
    );
    assert!(matches!(inner[..], [Predicate::Null { negated: true, .. }, Predicate::General(_)]));
    assert!(flag.negated);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn value_sets_match_linear_search(
        values in prop::collection::vec(-128i64..128, 0..200),
        edges in prop::collection::btree_set(-140i64..140, 0..60),
        width in 0..5usize,
    ) {
        use DataType::*;
        let (data_type, step) = [(Int8, 1), (Int16, 200), (Int32, 1 << 23), (Int64, 1 << 55), (Float32, 3)][width].clone();
        let edges: Vec<_> = edges.into_iter().collect();
        let ranges: Vec<_> = edges.as_chunks::<2>().0.iter().map(|pair| (pair[0], pair[1])).collect();
        let scaled = ranges.iter().map(|(low, high)| (i128::from(low * step), i128::from(high * step)));
        let set = match data_type {
            Float32 => ValueSet::Floats(scaled.map(|(low, high)| (low as f64, high as f64)).collect()),
            _ => ValueSet::Integers(scaled.collect()),
        };
        let array = cast(&Int64Array::from_iter_values(values.iter().map(|value| value * step)), &data_type).unwrap();
        let expected: Vec<_> = values.iter().map(|value| ranges.iter().any(|(low, high)| (low..=high).contains(&value))).collect();
        prop_assert_eq!(set.matches(&array).unwrap().iter().collect::<Vec<_>>(), expected);
        prop_assert_eq!(set.intersect(&set), Some(set));
    }
}

#[test]
fn deep_nesting_is_rejected_on_the_default_stack_size() {
    for opener in ["(", "~", "abs(", "case when "] {
        let parse = move || h5table::expr::Expr::parse(&opener.repeat(3000)).unwrap_err();
        let error = std::thread::spawn(parse).join().unwrap();
        assert!(error.to_string().contains("nests more than"), "{opener}: {error}");
    }
}
