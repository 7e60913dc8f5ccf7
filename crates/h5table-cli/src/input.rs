//! The arguments that identify an input table.

use h5table::{Error, ErrorKind, File, Mode, Options, Result, Table};

#[derive(clap::Args)]
pub struct Input {
    /// An HDF5 file, or its URL
    pub file: String,
    /// The table's path, if the file contains several
    #[arg(short, long, value_name = "PATH")]
    table: Option<String>,
}

impl Input {
    pub fn open(&self) -> Result<Table> {
        self.open_with_mode(Mode::Read)
    }

    pub fn open_to_write(&self) -> Result<Table> {
        self.open_with_mode(Mode::Write)
    }

    /// Opens the table that `--table` specifies, or else every H5Col table in the file.
    pub fn open_all(&self) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        if self.table.is_none() {
            let file = File::open(&self.file, Options::default())?;
            for path in h5table::list_h5col_tables(&file)? {
                tables.push(Table::open_in(file.clone(), Some(&path))?);
            }
        }
        Ok(if tables.is_empty() { vec![self.open()?] } else { tables })
    }

    fn open_with_mode(&self, mode: Mode) -> Result<Table> {
        let file = File::open(&self.file, Options { mode, ..Options::default() })?;
        Table::open_in(file.clone(), self.table.as_deref()).map_err(|cause| {
            match (&self.table, cause.kind()) {
                (None, ErrorKind::Invalid) if cause.cause().options().next().is_none() => {
                    let message = cause.cause().clone().with_text(" with ").with_option("table");
                    Error::from_message(ErrorKind::Invalid, message).in_file(file.name())
                }
                _ => cause,
            }
        })
    }
}
