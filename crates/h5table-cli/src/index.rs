//! `h5table index`

use h5table::{IndexKind, IndexOptions, Result, error};

use crate::input::Input;
use crate::output;
use crate::progress::run_with_spinner;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The column to index
    #[arg(required_unless_present = "refresh")]
    column: Option<String>,
    /// chunk_minmax, sorted_rows, bitmap or chunk_bloom [default: bitmap for booleans and
    /// categories, else chunk_minmax]
    #[arg(short, long)]
    kind: Option<IndexKind>,
    /// Drop the column's indexes of that kind, or all of them
    #[arg(long)]
    drop: bool,
    /// Rebuild the table's stale indexes
    #[arg(long, conflicts_with_all = ["column", "kind", "drop"])]
    refresh: bool,
}

pub fn run(args: Args) -> Result<()> {
    let table = args.input.open_to_write()?;
    let Some(column) = args.column else {
        let count = run_with_spinner("indexing", || table.refresh_indexes())?;
        return output::print(format_args!("indexes rebuilt: {count}"));
    };
    if !args.drop {
        let index = run_with_spinner("indexing", || {
            table.build_index(&column, args.kind, &IndexOptions::default())
        })?;
        return output::print(format_args!("built {}", index.path));
    }
    let transaction = table.transaction()?;
    let table = transaction.join(&table)?;
    let mut indexes = table.indexes()?;
    indexes.retain(|index| {
        index.columns.contains(&column) && (args.kind.is_none() || index.kind == args.kind)
    });
    if indexes.is_empty() {
        return Err(
            error!(NotFound, "column {column:?} has no such index").in_file(table.file().name())
        );
    }
    indexes.iter().try_for_each(|index| table.drop_index(&index.name))?;
    transaction.commit()?;
    indexes.iter().try_for_each(|index| output::print(format_args!("dropped {}", index.path)))
}
