//! Tests `io::import` on dialects, layouts and encodings that occur in practice.

use std::io::Write;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use h5table::io::{self, CsvOptions, Event, Format, ReadOptions, Source};
use h5table::{Batches, Result};
use proptest::prelude::*;

struct ImportResult {
    batch: RecordBatch,
    warnings: String,
    pass_count: usize,
}

impl ImportResult {
    fn format_types(&self) -> String {
        let fields = self.batch.schema_ref().fields().iter();
        fields
            .map(|field| format!("{}:{}", field.name(), field.data_type()))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn to_csv(&self) -> String {
        String::from_utf8(export_to_bytes(&self.batch, Format::Csv)).unwrap()
    }
}

fn export_to_bytes(batch: &RecordBatch, format: Format) -> Vec<u8> {
    let mut out = Vec::new();
    io::export(Batches::from(batch.clone()), &mut out, format).unwrap();
    out
}

fn read_all(files: &[&[u8]], mut options: ReadOptions) -> Result<ImportResult> {
    let directory = tempfile::tempdir().unwrap();
    let mut sources = Vec::new();
    for (index, content) in files.iter().enumerate() {
        let path = directory.path().join(format!("part{index}"));
        std::fs::write(&path, content).unwrap();
        sources.push(Source::from(path));
    }
    let warnings = Arc::new(Mutex::new(String::new()));
    let observer_warnings = warnings.clone();
    options.observer = Some(Arc::new(move |event| {
        if let Event::Warning(warning) = event {
            observer_warnings.lock().unwrap().push_str(&warning.to_string());
        }
    }));
    let mut pass_count = 0;
    let batch = io::import(&sources, &options, |batches| {
        pass_count += 1;
        batches.concat()
    })?;
    Ok(ImportResult { batch, warnings: warnings.lock().unwrap().clone(), pass_count })
}

fn read(content: impl AsRef<[u8]>) -> ImportResult {
    read_all(&[content.as_ref()], ReadOptions::default()).unwrap()
}

fn read_with(content: &str, csv: CsvOptions) -> ImportResult {
    read_all(&[content.as_bytes()], ReadOptions { csv, ..ReadOptions::default() }).unwrap()
}

fn read_error_message(content: impl AsRef<[u8]>) -> String {
    read_all(&[content.as_ref()], ReadOptions::default()).err().expect("accepted").to_string()
}

/// Repeats `row` for more than a block, so that `last` is outside the inference sample.
fn make_long_csv(header: &str, row: &str, last: &str) -> (String, usize) {
    let row = format!("{row},{}\n", "x".repeat(200));
    let rows = (1 << 20) / row.len() + 500;
    (format!("{header},filler\n{}{last},x\n", row.repeat(rows)), rows + 2)
}

const CLEAN: &str = "id,name,day,amount,ok\n1,Zoë,2024-01-15,1234.5,true\n2,\"Bob, Jr\",2024-02-03,-0.25,false\n3,,,,\n";

#[test]
fn dialect_variants_give_the_same_table() {
    let clean = read(CLEAN);
    assert_eq!(clean.format_types(), "id:Int64 name:Utf8 day:Date32 amount:Float64 ok:Boolean");
    assert_eq!((clean.to_csv().as_str(), clean.warnings.as_str()), (CLEAN, ""));
    let german = "id;name;day;amount;ok\n1;Zoë;15.01.2024;1.234,50;WAHR\n2;Bob, Jr;03.02.2024;-0,25;FALSCH\n3;;;;\n";
    let utf16: Vec<u8> =
        "\u{feff}".encode_utf16().chain(CLEAN.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(CLEAN.as_bytes()).unwrap();
    let variants: Vec<(&str, Vec<u8>)> = vec![
        ("Windows line ends", CLEAN.replace('\n', "\r\n").into()),
        ("old Mac line ends", CLEAN.replace('\n', "\r").into()),
        ("no last line end", CLEAN.trim_end().into()),
        ("byte-order mark", format!("\u{feff}{CLEAN}").into()),
        ("UTF-16", utf16),
        ("Windows-1252", encoding_rs::WINDOWS_1252.encode(CLEAN).0.into()),
        ("gzip", gzip.finish().unwrap()),
        ("German", german.into()),
        ("Excel's sep line", format!("sep=;\n{german}").into()),
        ("tabs", german.replace(';', "\t").into()),
        ("title", format!("Sales, by day\n\n{CLEAN}").into()),
        ("padded details", format!("Sales,,,,\nExported,2024-05-01,,,\n,,,,\n{CLEAN}").into()),
        ("comments", format!("# a, b\n{}", CLEAN.replace("\n2,", "\n# gone\n2,")).into()),
        ("commented header", format!("# about\n# {CLEAN}").into()),
        ("group names", format!("who,,what,,\n{CLEAN}").into()),
        ("units", CLEAN.replace("ok\n", "ok\n,,(date),(EUR),\n").into()),
        ("blank rows", format!("{}\n,,,,\n\n", CLEAN.replace("\n2,", "\n  \n,,,,\n2,")).into()),
        ("remark", CLEAN.replace("\n2,", "\nfrom the second book,,\n2,").into()),
        ("totals", format!("{CLEAN}Total,,,1234.25,\n").into()),
        ("source line", format!("{CLEAN}\nSource: our books\n").into()),
        ("trailing separator", CLEAN.replace('\n', ",\n").into()),
        ("spaces", CLEAN.replace(',', " , ").replace("Bob ,  Jr", "Bob, Jr").into()),
        ("thousands", CLEAN.replace("1234.5", "\"1,234.5\"").into()),
        (
            "month first",
            CLEAN.replace("2024-01-15", "1/15/2024").replace("2024-02-03", "2/3/2024").into(),
        ),
        ("markers", CLEAN.replace("3,,,,", "3,NA,NA,n/a,-").into()),
    ];
    for (name, content) in variants {
        assert_eq!(read(content).batch, clean.batch, "{name}");
    }
}

#[test]
fn numeric_identifiers_stay_text() {
    let text = "zip,id,phone,version,land,grade\n08008,123456789012345678901,+4915112345678,1.2.10,NA,None\n12345,2,+4915187654321,1.3.11,DE,None\n";
    let read = read(text);
    assert!(
        read.batch
            .columns()
            .iter()
            .all(|column| column.data_type() == &DataType::Utf8 && column.null_count() == 0)
    );
    assert_eq!(read.to_csv(), text.replace("NA", "\"NA\""));
}

#[test]
fn headers_are_found_and_made_unique() {
    let cases = [
        ("a,,a,a_2\n1,2,3,4\n", "a,column_2,a_3,a_2\n1,2,3,4\n"),
        (",x\n0,5\n1,6\n", "column_1,x\n0,5\n1,6\n"),
        ("1,2.5\n3,4.5\n", "column_1,column_2\n1,2.5\n3,4.5\n"),
        ("land,2019,2020\nPeru,1,2\n", "land,2019,2020\nPeru,1,2\n"),
        ("a,b\n", "a,b\n"),
        ("t\nx\n84,y\n", "t\nx\n\"84,y\"\n"),
        ("a,b\nx,y\n", "a,b\nx,y\n"),
        ("name,x\nBob,unknown\nAnn,1\nEve,2\n", "name,x\nBob,unknown\nAnn,1\nEve,2\n"),
        ("x\n1,5\n2\n", "x\n1.5\n2.0\n"),
        ("x  y\n1  2\n 3 4\n", "x,y\n1,2\n3,4\n"),
        ("full name\nAnn Lee\nBob Ray\n", "full name\nAnn Lee\nBob Ray\n"),
        ("#,colour\n1,#ff0000\n2,#00ff00\n", "\"#\",colour\n1,\"#ff0000\"\n2,\"#00ff00\"\n"),
        ("colour,n\n#ff0000,1\n#00ff00,2\n", "colour,n\n\"#ff0000\",1\n\"#00ff00\",2\n"),
        (
            "size,n\n5\" nail,1\n\"Big\" Joe,2\n",
            "size,n\n\"5\"\" nail\",1\n\"\"\"Big\"\" Joe\",2\n",
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(read(text).to_csv(), expected, "{text:?}");
    }
}

#[test]
fn late_type_change_widens_the_column() {
    let cases = [
        ("1", "2.5", "Float64"),
        ("1", "many", "Utf8"),
        ("1", "007", "Utf8"),
        ("", "5", "Int64"),
        ("9007199254740993", "0.5", "Utf8"),
        ("2024-01-01", "2024-01-01 10:00", "Timestamp(µs)"),
    ];
    for (early, late, expected_type) in cases {
        let (text, lines) = make_long_csv("a", early, late);
        let read = read(text);
        assert_eq!(
            read.format_types(),
            format!("a:{expected_type} filler:Utf8"),
            "{early} then {late}"
        );
        assert_eq!((read.batch.num_rows(), read.pass_count), (lines - 1, 2));
    }
}

#[test]
fn late_rows_resolve_an_ambiguity() {
    let dates = read(make_long_csv("a", "01/02/2024", "01/13/2024").0);
    assert!(dates.to_csv().starts_with("a,filler\n2024-01-02,"));
    let markers = read(make_long_csv("a,b", "1,NA", "NA,y").0);
    assert_eq!(markers.batch.column(1).null_count(), markers.batch.num_rows() - 1);
}

#[test]
fn ambiguous_and_malformed_rows_report_their_cause() {
    let (short, line) = make_long_csv("a,b", "1,2", "3");
    let late = format!("line {line}: expected 3 fields, found 2");
    let cases: [(&[u8], &str); 11] = [
        (
            b"d\n01/02/2024\n03/04/2024\n",
            "column \"d\", line 2: \"01/02/2024\" is an ambiguous date; give `date_order`",
        ),
        (
            b"a;b\nx;1.234\n",
            "column \"b\", line 2: \"1.234\" is an ambiguous number; give decimal=point",
        ),
        (short.as_bytes(), &late),
        (b"a,b\n\"x\ny\",1\n1,2,3,4,5\n", "line 4: expected 2 fields, found 5"),
        (b"a,b\n1,2,3\n4,5,6\n", "line 2: expected 2 fields, found 3"),
        (b"a,b\n1,2\n3,\"open\n4,5\n", "line 3: a quote opens here and never closes"),
        (b"", "the file is empty"),
        (b"\0\x01\x02\x03\0\0\0\0", "this is not CSV"),
        (b"{\"a\":1}\n{\"a\":\n", "line 2: this row is not valid JSON"),
        (b"[{\"a\":1},{\"a\":2}", "the array is never closed"),
        (b"{\"a\":123456789012345678901}", "line 1: an integer does not fit"),
    ];
    for (content, expected) in cases {
        let message = read_error_message(content);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn errors_carry_options_as_data() {
    let cases = [
        ("d\n01/02/2024\n", vec![("date_order", None)]),
        ("a;b\nx;1.234\n", vec![("decimal", Some("point")), ("decimal", Some("comma"))]),
        ("a,b\n1,2\n3,\"open\n4,5\n", vec![("quote", Some("none"))]),
    ];
    for (text, expected) in cases {
        let error = read_all(&[text.as_bytes()], ReadOptions::default()).err().expect(text);
        let options = error.cause().options();
        let actual: Vec<_> = options.map(|option| (option.name, option.value.as_deref())).collect();
        assert_eq!(actual, expected, "{text:?}");
    }
}

#[test]
fn options_override_inference() {
    let defaults = CsvOptions::default;
    let cases = [
        (
            "d\n01/02/2024\n",
            CsvOptions { date_order: "dmy".parse().ok(), ..defaults() },
            "d\n2024-02-01\n",
        ),
        (
            "a;b\nx;1.234\n",
            CsvOptions { decimal: "comma".parse().ok(), ..defaults() },
            "a,b\nx,1234\n",
        ),
        ("a:b\n1:2\n", CsvOptions { delimiter: ":".parse().ok(), ..defaults() }, "a,b\n1,2\n"),
        ("p,q\na,b\nx,y\n", CsvOptions { skip_rows: Some(1), ..defaults() }, "a,b\nx,y\n"),
        ("x,y\n", CsvOptions { header_rows: Some(0), ..defaults() }, "column_1,column_2\nx,y\n"),
        (
            "a,b\nm,s\n1,2\n3,4\n",
            CsvOptions { header_rows: Some(2), skip_footer: Some(1), ..defaults() },
            "a,b\n1,2\n",
        ),
        (
            "a,b\n-999,1\n2,?\n",
            CsvOptions { null_values: Some(vec!["-999".into(), "?".into()]), ..defaults() },
            "a,b\n,1\n2,\n",
        ),
        (
            "a,b\n1,2\n3\n,\n",
            CsvOptions { pad_short_rows: true, keep_blank_rows: true, ..defaults() },
            "a,b\n1,2\n3,\n,\n",
        ),
        (
            "a,b\n%1,2\n\"x,3\n",
            CsvOptions { comment: Some("%".into()), quote: Some(None), ..defaults() },
            "a,b\n\"\"\"x\",3\n",
        ),
    ];
    for (text, options, expected) in cases {
        assert_eq!(read_with(text, options).to_csv(), expected, "{text:?}");
    }
}

#[test]
fn target_schema_determines_the_types() {
    let types = [
        ("code", "text"),
        ("n", "int8"),
        ("price", "decimal(6,2)"),
        ("ok", "bool"),
        ("at", "timestamp[s,Europe/Paris]"),
    ];
    let fields = types.map(|(name, text)| Field::new(name, io::parse_type(text).unwrap(), true));
    let schema = Arc::new(Schema::new(fields.to_vec()));
    let options = ReadOptions { schema: Some(schema.clone()), ..ReadOptions::default() };
    let read =
        |row: &str| read_all(&[format!("code,n,price,ok,at\n{row}\n").as_bytes()], options.clone());
    let valid = read("12,07.0,1.50,Y,2024-01-01 12:00").unwrap();
    assert_eq!(valid.batch.schema(), schema);
    assert_eq!(valid.to_csv(), "code,n,price,ok,at\n12,7,1.50,true,2024-01-01T12:00:00+01:00\n");
    for (row, field) in [
        ("a,300,1,Y,", "300"),
        ("a,1.234,1,Y,", "1.234"),
        ("a,1,1.005,Y,", "1.005"),
        ("a,1,1,maybe,", "maybe"),
    ] {
        let message = read(row).err().expect(row).to_string();
        assert!(message.contains(&format!("line 2: \"{field}\" does not fit")), "{message}");
    }
}

#[test]
fn several_sources_are_matched_by_name() {
    let files: [&[u8]; 3] =
        [b"zip,x\n12345,1\n", b"x;zip\n2,5;08008\n", b"{\"x\":3,\"new\":[true]}"];
    let read = read_all(&files, ReadOptions::default()).unwrap();
    assert_eq!(read.to_csv(), "zip,x,new\n12345,1.0,\n08008,2.5,\n,3.0,[true]\n");
    assert!(read.warnings.contains("no column \"zip\""), "{}", read.warnings);
}

#[test]
fn json_values_are_preserved_after_widening() {
    let row = format!("{{\"a\":1,\"s\":{{\"t\":\"}}\\\"{}\"}},\"m\":1}}\n", "x".repeat(300));
    let read = read(row.repeat(4000) + "{\"a\":1.5,\"s\":{\"u\":[1,null]},\"m\":\"one\"}");
    let last = export_to_bytes(&read.batch.slice(4000, 1), Format::JsonLines);
    assert_eq!(last, b"{\"a\":1.5,\"s\":{\"t\":null,\"u\":[1,null]},\"m\":\"one\"}\n");
    assert_eq!(read.pass_count, 2);
}

#[test]
fn every_format_round_trips() {
    let batch =
        read("{\"n\":1,\"t\":\"a\\n\",\"l\":[{\"x\":0.5}]}\n{\"n\":null,\"t\":\"\",\"l\":[]}")
            .batch;
    for format in
        [Format::Json, Format::JsonLines, Format::Parquet, Format::Arrow, Format::ArrowStream]
    {
        assert_eq!(
            read(export_to_bytes(&batch, format)).batch.columns(),
            batch.columns(),
            "{format:?}"
        );
    }
    let table = "   n  t    l\n----  ---  -----------\n   1  a\\n  [{\"x\":0.5}]\nnull       []\n";
    assert_eq!(String::from_utf8(export_to_bytes(&batch, Format::Table)).unwrap(), table);
}

#[test]
fn parquet_batch_size_is_bounded_for_long_dictionary_values() {
    use parquet::file::properties::{EnabledStatistics, WriterProperties};
    let values = Arc::new(arrow::array::StringArray::from(vec!["x".repeat(4000)]));
    let texts = arrow::array::Int8DictionaryArray::new(vec![0; 5000].into(), values);
    let batch = RecordBatch::try_from_iter([("t", Arc::new(texts) as _)]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None);
    let options = parquet::arrow::arrow_writer::ArrowWriterOptions::new()
        .with_skip_arrow_metadata(true)
        .with_properties(properties.build());
    let mut writer =
        parquet::arrow::ArrowWriter::try_new_with_options(file.as_file(), batch.schema(), options)
            .unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    let lengths =
        |batches: Batches| batches.map(|batch| Ok(batch?.num_rows())).collect::<Result<Vec<_>>>();
    let lengths = io::import(&[file.path().into()], &ReadOptions::default(), lengths).unwrap();
    assert_eq!(lengths.iter().sum::<usize>(), 5000);
    assert!(lengths.iter().all(|&rows| rows * 4000 <= 8 << 20), "{lengths:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, failure_persistence: None, rng_seed: proptest::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn any_text_round_trips_through_csv(texts in prop::collection::vec(prop::option::of("[a-c ,;|\"\n\r\t#é]{0,6}|NA"), 1..20)) {
        let numbers = Arc::new(arrow::array::Int64Array::from_iter_values(0..=texts.len() as i64));
        let texts = Arc::new(texts.into_iter().chain([Some("z".into())]).collect::<arrow::array::StringArray>());
        let batch = RecordBatch::try_from_iter([("t", texts as _), ("n", numbers as _)]).unwrap();
        prop_assert_eq!(read(export_to_bytes(&batch, Format::Csv)).batch.columns().to_vec(), batch.columns());
    }

    #[test]
    fn no_input_causes_a_panic(text in "([ab1.,;\"\n\r #/{}\\[:-]|2024|NA|é){0,40}") {
        if let Err(error) = read_all(&[text.as_bytes()], ReadOptions::default()) {
            prop_assert!(!error.cause().to_string().contains("damaged"), "{error}");
        }
    }
}
