//! The options that override inference on import.

use arrow::datatypes::DataType;
use h5table::io::{CsvOptions, DateOrder, DecimalMark, Delimiter, Format, ReadOptions, parse_type};
use h5table::{Result, bail, error};

#[derive(clap::Args)]
#[command(next_help_heading = "Reading (each overrides inference)")]
pub struct ReadArgs {
    /// The sources' format: csv, json, jsonl, parquet or arrow
    #[arg(long)]
    format: Option<Format>,
    /// A column's type, such as zip=text, price='decimal(9,2)' or at='timestamp[ms,UTC]'
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = parse_column_type)]
    types: Vec<(String, DataType)>,
    /// The text encoding, such as utf-8, utf-16le or windows-1252
    #[arg(long)]
    encoding: Option<String>,
    /// One character, or tab, space or none
    #[arg(long, visible_alias = "separator")]
    delimiter: Option<Delimiter>,
    /// The quote character, or none
    #[arg(long, value_parser = parse_quote)]
    quote: Option<Quote>,
    /// The decimal mark: point or comma
    #[arg(long, value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// How to read 01/02/03: dmy, mdy or ymd
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// A string that represents null; repeat it for several
    #[arg(long = "null", value_name = "TEXT", allow_hyphen_values = true)]
    null_values: Option<Vec<String>>,
    /// The number of lines above the header
    #[arg(long, value_name = "N")]
    skip_rows: Option<usize>,
    /// The number of header rows; the first gives the names
    #[arg(long, value_name = "N")]
    header_rows: Option<usize>,
    /// The same as --header-rows 0
    #[arg(long, conflicts_with = "header_rows")]
    no_header: bool,
    /// The number of rows below the data
    #[arg(long, value_name = "N")]
    skip_footer: Option<usize>,
    /// The prefix of comment lines; '' disables comments
    #[arg(long, value_name = "PREFIX", allow_hyphen_values = true)]
    comment: Option<String>,
    /// Keep the spaces around unquoted text
    #[arg(long)]
    keep_spaces: bool,
    /// Keep the apostrophe that an export puts before text such as =A1
    #[arg(long)]
    verbatim: bool,
    /// Keep rows without values, as nulls
    #[arg(long)]
    keep_blank_rows: bool,
    /// Fill rows that have too few fields with nulls
    #[arg(long)]
    pad_short_rows: bool,
}

#[derive(Clone)]
struct Quote(Option<u8>);

fn parse_quote(text: &str) -> Result<Quote> {
    match text.as_bytes() {
        b"none" | b"" => Ok(Quote(None)),
        &[byte] if byte.is_ascii_punctuation() => Ok(Quote(Some(byte))),
        _ => bail!(Invalid, "expected one punctuation character or none, found {text:?}"),
    }
}

fn parse_column_type(text: &str) -> Result<(String, DataType)> {
    let before_brackets = text.rfind("timestamp[").unwrap_or(text.len());
    let equals = text[..before_brackets]
        .rfind('=')
        .ok_or_else(|| error!(Invalid, "expected COLUMN=TYPE, found {text:?}"))?;
    Ok((text[..equals].to_owned(), parse_type(&text[equals + 1..])?))
}

impl From<ReadArgs> for ReadOptions {
    fn from(args: ReadArgs) -> Self {
        let csv = CsvOptions {
            delimiter: args.delimiter,
            quote: args.quote.map(|quote| quote.0),
            decimal: args.decimal,
            date_order: args.date_order,
            skip_rows: args.skip_rows,
            header_rows: args.header_rows.or(args.no_header.then_some(0)),
            skip_footer: args.skip_footer,
            comment: args.comment,
            null_values: args.null_values,
            keep_spaces: args.keep_spaces,
            verbatim: args.verbatim,
            keep_blank_rows: args.keep_blank_rows,
            pad_short_rows: args.pad_short_rows,
        };
        Self {
            format: args.format,
            encoding: args.encoding,
            types: args.types,
            csv,
            ..Self::default()
        }
    }
}
