//! Imports files, including HDF5 files, into a table.

use std::path::Path;
use std::sync::Arc;

use h5table_store::Options;

use super::files::create_file;
use super::handle::Table;
use super::{File, list_h5col_tables};
use crate::io::{self, ReadOptions, Source};
use crate::location::{is_url, normalize_path};
use crate::{Error, ErrorKind, Message, Result, WriteOptions};

/// Options for [`import`].
#[derive(Clone, Default)]
pub struct ImportOptions {
    /// How the sources are parsed.
    pub read: ReadOptions,
    /// How a new table is stored.
    pub write: WriteOptions,
    /// The table's path. By default, the only table if rows are appended, and else that of `write`.
    pub table: Option<String>,
    /// Adds the rows to the table, if it exists.
    pub append: bool,
    /// The table to read from each HDF5 source. By default, its only table.
    pub source_table: Option<String>,
}

/// Stores the rows of `sources` in the file at `location`, in one commit.
pub fn import(sources: &[Source], location: &str, options: &ImportOptions) -> Result<Table> {
    let ImportOptions { mut read, mut write, table, append, source_table } = options.clone();
    let mut sources = sources.to_vec();
    for entry in &mut sources {
        if let Source::Path(path) = entry
            && is_hdf5(path)
        {
            let file = File::open(&*path, Options::default())?;
            let source = Table::open_in(file, source_table.as_deref())?;
            if write.index_columns.is_empty() {
                write.index_columns = source.info()?.index_columns;
            }
            *entry = Source::Batches(
                source.file().name(),
                Arc::new(move || source.live_view().batches()),
            );
        }
    }
    let file = create_file(location, &write)?;
    let has_content = std::fs::metadata(location).is_ok_and(|metadata| metadata.len() > 0);
    let existing_tables = if has_content { list_h5col_tables(&file)? } else { Vec::new() };
    write.table = match (table, existing_tables.as_slice()) {
        (None, [only]) if append => only.clone(),
        (table, _) => normalize_path(&table.unwrap_or(write.table)),
    };
    if !existing_tables.contains(&write.table) || (write.overwrite && !append) {
        if append && options.table.is_none() && !existing_tables.is_empty() {
            let message = Message::new("the file contains several tables; name one with ")
                .with_option("table");
            return Err(Error::from_message(ErrorKind::Invalid, message).in_file(location));
        }
        return io::import(&sources, &read, |rows| Table::write_in(file.clone(), rows, &write));
    }
    let table = Table::open_in(file, Some(&write.table))?;
    if !append {
        let message = Message::new("the table exists; give ")
            .with_option("append")
            .with_text(", ")
            .with_option("overwrite")
            .with_text(" or another ")
            .with_option("table");
        return Err(table.add_error_context(Error::from_message(ErrorKind::Schema, message)));
    }
    read.schema = Some(table.input_schema()?);
    io::import(&sources, &read, |rows| table.append(rows))?;
    Ok(table)
}

/// Whether `path` is a URL, or a file with HDF5's signature at its start or after a user block.
fn is_hdf5(path: &Path) -> bool {
    if !path.is_file() {
        return path.to_str().is_some_and(is_url);
    }
    io::has_hdf5_signature(path)
}
