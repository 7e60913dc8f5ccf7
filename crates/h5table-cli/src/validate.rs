//! `h5table validate`

use h5table::Result;

use crate::input::Input;
use crate::output;
use crate::progress::run_with_spinner;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Also decode every value, and compare each index with its column
    #[arg(long)]
    deep: bool,
}

pub fn run(args: Args) -> Result<()> {
    for table in args.input.open_all()? {
        run_with_spinner("validating", || {
            table.validate_with(&h5table::ValidateOptions::default().with_deep(args.deep))
        })?;
        output::print(format_args!("{} is valid", table.path()))?;
    }
    Ok(())
}
