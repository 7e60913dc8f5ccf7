//! `h5table sql`. The engine comes from the caller, since the library has none.

use h5table::{Batches, Result};

use crate::output::Output;

/// Runs a query on a file. Returns the result rows, if the statement has any.
pub type SqlEngine<'a> = &'a dyn Fn(&str, &str) -> Result<Option<Batches>>;

#[derive(clap::Args)]
pub struct Args {
    /// An HDF5 file or its URL
    file: String,
    /// A DuckDB statement. Refer to a table by name or quoted path, or as t if it is the only one
    query: String,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args, engine: SqlEngine) -> Result<()> {
    let rows = engine(&args.file, &args.query)?;
    rows.map_or(Ok(()), |rows| args.output.write(rows))
}
