//! Finds, creates, copies and repacks tables.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use h5table_store::{Container, Mode, ObjectKind, Options, check_exact_copy, copy_object, join};

use super::File;
use super::handle::Table;
use crate::format::snapshot::is_table_group;
use crate::format::{ObjectReplacer, Snapshot, TableSpec, foreign, names};
use crate::location::normalize_path;
use crate::write::{TableEditor, WriteOptions, check_outside_tables};
use crate::{Batches, Result, bail};

/// Writes `data` as a table to the file at `location`, creating the file if necessary.
///
/// Other objects in the file are preserved. On error, the file is unchanged.
///
/// ```
/// use h5table::arrow::array::record_batch;
/// use h5table::WriteOptions;
///
/// # let directory = tempfile::tempdir()?;
/// let rows = record_batch!(("fare", Float64, [9.5, 160.0, 12.0]))?;
/// let path = directory.path().join("trips.h5");
/// let table = h5table::write(path, rows, &WriteOptions::default())?;
/// assert_eq!(table.nrows()?, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn write(
    location: impl AsRef<Path>,
    data: impl Into<Batches>,
    options: &WriteOptions,
) -> Result<Table> {
    Table::write_in(create_file(location, options)?, data, options)
}

pub(super) fn create_file(location: impl AsRef<Path>, options: &WriteOptions) -> Result<File> {
    File::open(location, Options { mode: Mode::Create, sync: options.sync, ..Options::default() })
}

/// The paths of the tables in `file`, in H5Col or in a supported foreign layout.
pub fn list_tables(file: &File) -> Result<Vec<String>> {
    find_tables(file, true).map_err(|error| error.in_file(file.name()))
}

/// The paths of the H5Col tables in `file`.
pub fn list_h5col_tables(file: &File) -> Result<Vec<String>> {
    find_tables(file, false).map_err(|error| error.in_file(file.name()))
}

pub(super) fn find_tables(file: &File, include_foreign: bool) -> Result<Vec<String>> {
    file.read(|container| {
        let FileContents { mut tables, others } = scan_contents(container.as_ref())?;
        if include_foreign {
            tables.extend(foreign::find_tables(container, &others)?);
        }
        tables.sort();
        Ok(tables)
    })
}

/// The H5Col tables of a file, and the objects that are not in one.
pub(super) struct FileContents {
    pub tables: Vec<String>,
    pub others: Vec<(String, ObjectKind)>,
}

pub(super) fn scan_contents(container: &dyn Container) -> Result<FileContents> {
    let mut contents = FileContents { tables: Vec::new(), others: Vec::new() };
    let mut visited = HashSet::from([container.id("/")?]);
    let mut pending = vec!["/".to_owned()];
    while let Some(path) = pending.pop() {
        let Some(kind) = container.kind(&path)? else { continue };
        if kind == ObjectKind::Group && is_table_group(container, &path)? {
            contents.tables.push(path);
            continue;
        }
        if kind == ObjectKind::Group {
            // Follow only hard links, and visit each object once, so that cycles terminate.
            let children = container.children(&path)?.into_iter().rev();
            pending.extend(
                children
                    .filter(|(_, id)| id.is_some_and(|id| visited.insert(id)))
                    .map(|(name, _)| join(&path, &name)),
            );
        }
        contents.others.push((path, kind));
    }
    Ok(contents)
}

impl Table {
    /// Like [`write()`], in an open file.
    pub fn write_in(file: File, data: impl Into<Batches>, options: &WriteOptions) -> Result<Self> {
        Self::from_parts(file, normalize_path(&options.table)).write_batches(data.into(), options)
    }

    /// A table in memory. It is compressed, and has the format of one in a file.
    pub fn memory(data: impl Into<Batches>, options: &WriteOptions) -> Result<Self> {
        Self::from_parts(File::memory()?, normalize_path(&options.table))
            .write_batches(data.into(), options)
    }

    fn write_batches(self, data: Batches, options: &WriteOptions) -> Result<Self> {
        self.replace(options.overwrite, |container, path| {
            TableEditor::write_table(container, path, data, options)
        })?;
        Ok(self)
    }

    /// Creates an empty table whose storage `spec` declares.
    pub fn create(file: File, path: &str, spec: &TableSpec) -> Result<Self> {
        let table = Self::from_parts(file, normalize_path(path));
        table.replace(false, |container, path| TableEditor::create_table(container, path, spec))?;
        Ok(table)
    }

    /// Calls `create` with this table's path. With `overwrite`, it replaces an existing table.
    fn replace(
        &self,
        overwrite: bool,
        create: impl FnOnce(&Arc<dyn Container>, &str) -> Result<()>,
    ) -> Result<()> {
        self.run_transaction(|container| {
            let path = self.path();
            if !overwrite || !is_table_group(container.as_ref(), path)? {
                return create(container, path);
            }
            if self.file().is_atomic() {
                TableEditor::remove_table(container, path)?;
                return create(container, path);
            }
            // Without a rollback, the old table must outlive a failure.
            let staging = format!("{path}.h5table.new");
            create(container, &staging)?;
            ObjectReplacer::new(container).delete(path)?;
            container.rename(&staging, path)
        })
    }

    /// Copies the table into memory as it is stored, with its indexes.
    pub fn load(&self) -> Result<Self> {
        let path = if self.path() == "/" { "/table" } else { self.path() };
        self.copy_to(Self::from_parts(File::memory()?, path.to_owned()), false)
    }

    /// Copies the table into a file as it is stored. Of `options`, the path, `overwrite` and `sync` apply.
    pub fn save(&self, location: impl AsRef<Path>, options: &WriteOptions) -> Result<Self> {
        self.save_in(create_file(location, options)?, options)
    }

    /// Like [`Table::save`], in an open file.
    pub fn save_in(&self, file: File, options: &WriteOptions) -> Result<Self> {
        // A reader may hold a lock that a commit waits for, so a copy within one file goes through memory.
        let source = if file.is_same_file(self.file()) { self.load()? } else { self.clone() };
        source.copy_to(Self::from_parts(file, normalize_path(&options.table)), options.overwrite)
    }

    fn copy_to(&self, copy: Self, overwrite: bool) -> Result<Self> {
        if self.read(|table| Ok(table.foreign_layout.is_some()))? {
            let options = WriteOptions {
                overwrite,
                index_columns: self.read(|table| table.row_labels().cloned())?,
                ..WriteOptions::default()
            };
            return copy.write_batches(self.view()?.batches()?, &options);
        }
        self.read(|table| {
            copy.replace(overwrite, |container, path| {
                check_outside_tables(container.as_ref(), path)?;
                if path != "/" && container.kind(path)?.is_some()
                    || path == "/" && !container.children(path)?.is_empty()
                {
                    bail!(
                        Schema,
                        "an object already exists at {path}; set overwrite to replace a table"
                    );
                }
                if !table.container.get_seal()?.is_some_and(|seal| seal.is_pristine) {
                    container.clear_pristine_flag();
                }
                copy_object(&table.container, &table.path, container, path)?;
                container.delete_attribute(path, names::EPOCH)?;
                match table.is_verified()? {
                    true => Snapshot::open(container, path)?.record_epoch(),
                    false => Ok(()),
                }
            })
        })?;
        Ok(copy)
    }

    /// Rewrites the file to release free space, if it contains only tables and can be copied
    /// exactly.
    pub(super) fn repack(&self) -> Result<()> {
        let file = self.file();
        if !file.is_atomic() || file.is_in_transaction() {
            return Ok(());
        }
        let has_only_tables = file.read(|container| {
            let others = scan_contents(container.as_ref())?.others;
            Ok(others.iter().all(|(_, kind)| *kind == ObjectKind::Group))
        });
        if crate::ignore_permanent(has_only_tables)? == Some(true) {
            let rebuilt = file.rebuild(|old, new| {
                check_exact_copy(old.as_ref(), "/")?;
                copy_object(old, "/", new, "/")
            });
            // The compaction is committed. If another table cannot be copied, the file just does
            // not shrink.
            crate::ignore_permanent(rebuilt)?;
        }
        Ok(())
    }
}
