//! Tables in other formats: CSV, JSON, Parquet and Arrow IPC, in and out, as streams.

use std::fs::File;
use std::path::Path;

pub use h5table_io::*;
use h5table_store::disk::StagingFile;

use crate::{Batches, Result, bail, error};

/// Writes `batches` to `path`, compressed if it ends in `.gz` or `.zst`.
///
/// The file is created or replaced atomically.
pub fn export_to_path(
    batches: Batches,
    path: impl AsRef<Path>,
    options: impl Into<ExportOptions>,
) -> Result<ExportSummary> {
    let path = path.as_ref();
    write_file(batches, path, options.into()).map_err(|error| error.in_file(path.display()))
}

fn write_file(batches: Batches, path: &Path, mut options: ExportOptions) -> Result<ExportSummary> {
    options.format = Some(options.format.or(Format::from_path(path)).ok_or_else(|| {
        error!(
            Invalid,
            "unknown file extension; expected .csv, .tsv, .json, .jsonl, .parquet or .arrow"
        )
    })?);
    replace_file(path, |file| export_compressed(batches, file, path, options))
}

/// Calls `write` on a staging file, then syncs it and atomically moves it to `path`.
///
/// An existing file's owner, mode and access control list are preserved. An HDF5 file is never
/// replaced: it may be the source of the rows, and may contain other objects.
pub fn replace_file<T>(path: &Path, write: impl FnOnce(&mut &File) -> Result<T>) -> Result<T> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return write(&mut &File::create(path)?);
    }
    if has_hdf5_signature(path) {
        bail!(Invalid, "this is an HDF5 file, which an export never replaces");
    }
    let staging = StagingFile::create_replacement(path)?;
    let written = write(&mut staging.as_file())?;
    staging.publish(true)?;
    Ok(written)
}
