//! `h5table info`

use h5table::io::{self, Format};
use h5table::{IndexInfo, Result, Table, TableInfo};
use indicatif::DecimalBytes;
use serde_json::{Value, json};

use crate::input::Input;
use crate::output::{self, build_text_table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[arg(long, default_value = "table", value_parser = ["table", "json"])]
    format: String,
}

struct ColumnSummary {
    name: String,
    /// The type, or why the column cannot be read.
    data_type: String,
    expression: Option<String>,
    bytes: Option<u64>,
    indexes: Vec<IndexInfo>,
}

pub fn run(args: Args) -> Result<()> {
    let table = args.input.open()?;
    let (info, indexes) = (table.info()?, table.indexes()?);
    let is_h5col = info.layout == "H5Col";
    let column = |name: &String| {
        let column_info = table.column_info(name)?;
        Ok(ColumnSummary {
            data_type: column_info.field.map_or_else(
                |error| output::render_message(error.cause()),
                |field| h5table::expr::type_name(field.data_type()).replace('`', ""),
            ),
            expression: column_info.expression,
            // The members of a compound dataset have no individual stored size.
            bytes: is_h5col.then(|| table.stored_bytes(name).ok()).flatten(),
            indexes: indexes.iter().filter(|index| index.columns.contains(name)).cloned().collect(),
            name: column_info.name,
        })
    };
    let columns = info.columns.iter().map(column).collect::<Result<Vec<_>>>()?;
    let summary = summarize_table(&table, &info, is_h5col);
    if args.format == "json" {
        print_json(summary, &columns)
    } else {
        print_text(&summary, &columns)
    }
}

fn summarize_table(table: &Table, info: &TableInfo, is_h5col: bool) -> Value {
    json!({
        "table": table.path(),
        "layout": info.layout,
        "title": info.title.as_ref().filter(|title| !title.is_empty()),
        "description": info.description,
        "rows": info.nrows,
        "deleted_rows": (info.deleted_rows > 0).then_some(info.deleted_rows),
        "row_labels": (!info.index_columns.is_empty()).then_some(&info.index_columns),
        "codec": is_h5col.then(|| info.codec.to_string()),
    })
}

fn print_json(mut summary: Value, columns: &[ColumnSummary]) -> Result<()> {
    let index = |index: &IndexInfo| json!({ "name": index.name, "kind": index.token, "valid": index.is_valid });
    let column = |column: &ColumnSummary| {
        let ColumnSummary { name, data_type, expression, bytes, indexes } = column;
        let indexes: Value = indexes.iter().map(index).collect();
        json!({ "column": name, "type": data_type, "expression": expression, "bytes": bytes, "indexes": indexes })
    };
    summary["columns"] = columns.iter().map(column).collect();
    output::print(format_args!("{summary:#}"))
}

fn print_text(summary: &Value, columns: &[ColumnSummary]) -> Result<()> {
    for (name, value) in
        summary.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        output::print(format_args!("{:<13} {value}", name.replace('_', " ") + ":"))?;
    }
    output::print("")?;
    let index = |index: &IndexInfo| {
        let kind = index.token.as_deref().unwrap_or(&index.name);
        if index.is_valid { kind.to_owned() } else { format!("{kind} (stale)") }
    };
    let row = |column: &ColumnSummary| {
        let definition = column.expression.as_ref().map(|expression| format!(" = {expression}"));
        [
            column.name.clone(),
            column.data_type.clone() + &definition.unwrap_or_default(),
            column.bytes.map(|bytes| DecimalBytes(bytes).to_string()).unwrap_or_default(),
            column.indexes.iter().map(index).collect::<Vec<_>>().join(", "),
        ]
    };
    let rows = build_text_table(
        ["column", "type", "size", "indexes"],
        &columns.iter().map(row).collect::<Vec<_>>(),
    )?;
    io::export(rows.into(), &mut std::io::stdout(), Format::Table).map(drop)
}
