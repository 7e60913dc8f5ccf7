//! `h5table reduce`

use h5table::Result;
use h5table::array::{ArrayView, NdArray, ReduceOptions, Statistic, Subscript};

use crate::output::Output;
use crate::progress::run_with_spinner;

#[derive(clap::Args)]
pub struct Args {
    /// A path or URL
    file: String,
    /// The dataset's path in the file
    dataset: String,
    /// max, min, mean, sum, std, count, argmax or argmin; several take one pass
    #[arg(long, required = true, value_delimiter = ',')]
    op: Vec<Statistic>,
    /// The axes to reduce along, or "all"
    #[arg(long, default_value = "0", value_delimiter = ',', allow_hyphen_values = true)]
    axis: Vec<String>,
    /// A subscript for each leading axis, such as 10:20,::2
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true)]
    slice: Vec<Subscript>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: Args) -> Result<()> {
    let view = ArrayView::open(&args.file, &args.dataset)?.slice(&args.slice)?;
    let axes = match args.axis == ["all"] {
        true => Ok((0..view.shape().len()).collect()),
        false => {
            args.axis.iter().map(|axis| view.frame().find_axis_index(axis)).collect::<Result<_>>()
        }
    };
    let axes =
        axes.map_err(|error| error.in_file(view.source().name()).in_object(&args.dataset))?;
    let options = ReduceOptions { axes, ..ReduceOptions::default() };
    let results = run_with_spinner("reducing", || view.reduce(&args.op, &options))?;
    args.output.write(NdArray::build_long_form(results)?)
}
