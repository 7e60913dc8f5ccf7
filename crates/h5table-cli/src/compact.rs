//! `h5table compact`

use h5table::{Result, Table};
use indicatif::DecimalBytes;

use crate::input::Input;
use crate::output;
use crate::progress::run_with_spinner;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<()> {
    rewrite_table(&args.input, "compacting", Table::compact)
}

/// Applies `operation` to the table, and prints the file size before and after.
pub fn rewrite_table(
    input: &Input,
    task: &'static str,
    operation: impl FnOnce(&Table) -> Result<()>,
) -> Result<()> {
    let table = input.open_to_write()?;
    let get_file_size =
        || std::fs::metadata(&input.file).map(|metadata| DecimalBytes(metadata.len()));
    let original_size = get_file_size();
    run_with_spinner(task, || operation(&table))?;
    output::print(format_args!("{}: {}, was {}", input.file, get_file_size()?, original_size?))
}
