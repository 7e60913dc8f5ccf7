//! `h5table import`

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use h5table::io::{Event, Format, ReadOptions, Source};
use h5table::{ImportOptions, Preset, Result, WriteOptions, error};
use indicatif::HumanCount;

use crate::output;
use crate::progress::Progress;
use crate::read_options::ReadArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Files, directories or glob patterns; - is standard input
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// The HDF5 file, created if it does not exist
    file: String,
    /// The table's path in FILE [default: table; with --append, the only one]
    #[arg(short, long, value_name = "PATH")]
    table: Option<String>,
    /// Add the rows to the table, if it exists
    #[arg(long, conflicts_with = "overwrite")]
    append: bool,
    /// Replace the table, if it exists
    #[arg(long)]
    overwrite: bool,
    /// portable, which any HDF5 program reads, or packed, which is faster but needs our plugin
    #[arg(long, default_value_t)]
    codec: Preset,
    /// The table to read from an HDF5 source
    #[arg(long, value_name = "PATH")]
    source_table: Option<String>,
    /// Refer to categories and indexes with H5T_STD_REF, which h5py cannot read
    #[arg(long)]
    standard_references: bool,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: Args) -> Result<()> {
    if args.file == "-" || Format::from_path(Path::new(&args.file)).is_some() {
        return Err(
            error!(Invalid, "the last argument must be the HDF5 file to write").in_file(&args.file)
        );
    }
    let source = |path: &PathBuf| if path == Path::new("-") { Source::Stdin } else { path.into() };
    let sources: Vec<_> = args.sources.iter().map(source).collect();
    let progress = Progress::bytes("importing");
    let bar = progress.bar();
    let observer = move |event| match event {
        Event::Progress { done, total } => {
            bar.set_length(total);
            bar.set_position(done);
        }
        Event::Warning(warning) => {
            bar.suspend(|| output::print_note(output::render_message(&warning)))
        }
    };
    let options = ImportOptions {
        read: ReadOptions { observer: Some(Arc::new(observer)), ..args.read.into() },
        append: args.append,
        table: args.table,
        source_table: args.source_table,
        write: WriteOptions {
            codec: args.codec,
            overwrite: args.overwrite,
            standard_references: args.standard_references,
            ..WriteOptions::default()
        },
    };
    let table = h5table::import(&sources, &args.file, &options)?;
    drop(progress);
    if std::io::stderr().is_terminal() {
        let (row_count, column_count) = (HumanCount(table.nrows()?), table.column_names()?.len());
        output::print_stderr(format_args!(
            "{}: {} has {row_count} rows and {column_count} columns",
            args.file,
            table.path()
        ));
    }
    Ok(())
}
