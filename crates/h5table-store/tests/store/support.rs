//! Fixtures that write and verify a column of integers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use h5table_codec::Filter;
use h5table_store::{
    Attribute, Container, Dataset, DatasetInfo, Datatype, File, Layout, Mode, Options, Result,
};
use tempfile::TempDir;

pub const CHUNK_ROWS: usize = 64;

pub fn create_temporary_path() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("test.h5");
    (directory, path)
}

pub fn create_options(mode: Mode) -> Options {
    Options { mode, sync: false, ..Options::default() }
}

pub fn open(path: &Path, mode: Mode) -> File {
    File::open(path.to_str().unwrap(), create_options(mode)).unwrap()
}

/// Row `row` of every column; it does not compress.
pub fn compute_value(row: usize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&row.to_le_bytes())
}

pub fn create_column_info(chunk: usize, filters: Vec<Filter>) -> DatasetInfo {
    let (datatype, layout) = (Datatype::int(8, false), Layout::Chunked(vec![chunk as u64]));
    DatasetInfo { datatype, shape: vec![0], max_shape: vec![None], layout, filters, fill: None }
}

/// Extends the column at `path` to `rows` rows, creating it if it is absent.
pub fn extend_column(container: &Arc<dyn Container>, path: &str, rows: usize) -> Result<()> {
    if container.kind(path)?.is_none() {
        container
            .create_dataset(path, &create_column_info(CHUNK_ROWS, vec![Filter::deflate(1)]))?;
    }
    let mut column = Dataset::open(container.clone(), path)?.into_writer();
    let (old, len) = (column.info().shape[0] as usize, column.chunk_shape()[0] as usize);
    column.resize(&[rows as u64])?;
    for chunk in old / len..rows.div_ceil(len) {
        let element = |row| if row < rows { compute_value(row) } else { 0 }.to_le_bytes();
        let elements: Vec<_> = (chunk * len..(chunk + 1) * len).map(element).collect();
        column.write(column.encode(chunk as u64, elements.as_flattened())?)?;
    }
    container.set_attribute(path, "ROWS", &Attribute::u64(rows as u64))
}

/// Commits [`extend`].
pub fn commit_rows(file: &File, path: &str, rows: usize) -> Result<()> {
    let transaction = file.write()?;
    extend_column(transaction.container(), path, rows)?;
    transaction.commit()
}

/// The rows of a column, after checking each; 0 if it is absent.
pub fn verify_column(container: &Arc<dyn Container>, path: &str) -> Result<usize> {
    if container.kind(path)?.is_none() {
        return Ok(0);
    }
    let column = Dataset::open(container.clone(), path)?;
    let (rows, len) = (column.info().shape[0] as usize, column.chunk_shape()[0] as usize);
    assert_eq!(container.attribute(path, "ROWS")?.unwrap().as_u64(), Some(rows as u64));
    let mut elements = vec![[0; 8]; len];
    for chunk in 0..column.chunk_count() {
        column.read_chunk(chunk, elements.as_flattened_mut())?;
        for (row, element) in (chunk as usize * len..rows).zip(&elements) {
            assert_eq!(u64::from_le_bytes(*element), compute_value(row), "row {row} of {path}");
        }
    }
    Ok(rows)
}

pub fn count_rows(file: &File, path: &str) -> usize {
    verify_column(file.read().unwrap().container(), path).unwrap()
}
