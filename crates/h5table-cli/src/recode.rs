//! `h5table recode`

use h5table::{Preset, Result};

use crate::compact::rewrite_table;
use crate::input::Input;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// portable, which any HDF5 program reads, or packed, which is faster but needs our plugin
    #[arg(long)]
    codec: Preset,
}

pub fn run(args: Args) -> Result<()> {
    rewrite_table(&args.input, "recoding", |table| table.recode(args.codec))
}
