//! `h5table ls`

use h5table::{File, Options};
use h5table::{ObjectInfo, Result};

use crate::output::{Output, build_text_table, render_message};

#[derive(clap::Args)]
pub struct Args {
    /// An HDF5 file, or its URL
    file: String,
    /// Omit arrays
    #[arg(long)]
    tables: bool,
    #[command(flatten)]
    out: Output,
}

pub fn run(args: Args) -> Result<()> {
    let mut rows = Vec::new();
    for (path, object) in h5table::list_objects(&File::open(&args.file, Options::default())?)? {
        let (kind, shape, detail) = match object {
            ObjectInfo::Table { layout, rows, columns } => {
                ("table", vec![rows, columns as u64], layout.to_owned())
            }
            ObjectInfo::Unreadable(error) => {
                ("unreadable", Vec::new(), render_message(error.cause()))
            }
            ObjectInfo::Array { .. } if args.tables => continue,
            ObjectInfo::Array { shape, datatype } => ("array", shape, datatype.to_string()),
        };
        let shape: Vec<_> = shape.iter().map(u64::to_string).collect();
        rows.push([path, kind.to_owned(), shape.join(" x "), detail]);
    }
    args.out.write(build_text_table(["path", "kind", "shape", "type"], &rows)?)
}
