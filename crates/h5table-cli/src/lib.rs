//! The `h5table` command, as a function that the Python package calls too.

mod compact;
mod import;
mod index;
mod info;
mod input;
mod interrupt;
mod ls;
mod output;
mod progress;
mod query;
mod ras;
mod read_options;
mod recode;
mod reduce;
mod sql;
mod validate;

use std::ffi::OsString;
use std::io::Write;

use clap::{CommandFactory, Parser};
use h5table::{ErrorKind, Result, bail};
pub use sql::SqlEngine;

const EXIT_FAILURE: u8 = 1;
const EXIT_USAGE: u8 = 2;
const EXIT_INTERRUPTED: u8 = 130;

/// Big tables next to big arrays in ordinary HDF5 files.
#[derive(Parser)]
#[command(name = "h5table", bin_name = "h5table", version)]
enum Command {
    /// Store CSV, JSON, Parquet, Arrow or other HDF5 tables in an HDF5 file
    Import(Box<import::Args>),
    /// List the tables and arrays in a file
    Ls(ls::Args),
    /// Describe a table, its columns and its indexes
    Info(info::Args),
    /// Filter, group, sort and export a table
    Query(query::Args),
    /// Run SQL on the tables of a file (needs the Python package)
    Sql(sql::Args),
    /// Build or drop a search index
    Index(index::Args),
    /// Check a table against the rules of H5Col
    Validate(validate::Args),
    /// Remove deleted rows and reclaim unused space
    Compact(compact::Args),
    /// Rewrite a table with another codec preset
    Recode(recode::Args),
    /// Compute statistics of an array along its axes
    Reduce(reduce::Args),
    /// Read and query HEC-RAS results
    #[command(subcommand)]
    Ras(ras::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn run(self, engine: SqlEngine) -> Result<()> {
        match self {
            Self::Import(args) => import::run(*args),
            Self::Ls(args) => ls::run(args),
            Self::Info(args) => info::run(args),
            Self::Query(args) => query::run(args),
            Self::Sql(args) => sql::run(args, engine),
            Self::Index(args) => index::run(args),
            Self::Validate(args) => validate::run(args),
            Self::Compact(args) => compact::run(args),
            Self::Recode(args) => recode::run(args),
            Self::Reduce(args) => reduce::run(args),
            Self::Ras(args) => ras::run(args),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "h5table", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
        }
    }
}

/// Runs the command and returns its exit status. The first argument is the program name.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    run_with_sql(args, &|_, _| {
        bail!(Unsupported, "sql runs on DuckDB, through the Python package's h5table command")
    })
}

/// [`run`], with an engine behind the `sql` subcommand.
pub fn run_with_sql(
    args: impl IntoIterator<Item = impl Into<OsString> + Clone>,
    engine: SqlEngine,
) -> u8 {
    let command = match Command::try_parse_from(args) {
        Ok(command) => command,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { EXIT_USAGE } else { 0 };
        }
    };
    interrupt::install_signal_handlers();
    let Err(error) = command.run(engine) else { return 0 };
    match error.kind() {
        // The reader of the pipe, such as `head`, exited early.
        ErrorKind::Io(std::io::ErrorKind::BrokenPipe) => 0,
        _ if h5table::parallel::check_interrupt().is_err() => EXIT_INTERRUPTED,
        _ => {
            output::print_stderr(format_args!(
                "h5table: {}",
                output::render_message(&error.to_message())
            ));
            EXIT_FAILURE
        }
    }
}
