//! Lists the tables and arrays of a file.

use std::collections::HashSet;
use std::sync::Arc;

use h5table_store::{Container, Datatype, ObjectKind};

use super::File;
use super::files::{FileContents, scan_contents};
use crate::format::{Snapshot, foreign};
use crate::{Error, Result};

/// An object that [`scan_contents`] reports.
#[derive(Debug, Clone)]
pub enum ObjectInfo {
    /// A table, in H5Col or in another program's layout.
    Table {
        /// "H5Col", or the name of a foreign layout.
        layout: &'static str,
        /// The number of live rows.
        rows: u64,
        /// The number of columns.
        columns: usize,
    },
    /// A dataset that is not part of a table.
    Array {
        /// The length of each axis.
        shape: Vec<u64>,
        /// The element type.
        datatype: Datatype,
    },
    /// A table or a dataset that cannot be opened.
    Unreadable(Error),
}

/// The tables of `file`, and the datasets outside them, by path.
pub fn list_objects(file: &File) -> Result<Vec<(String, ObjectInfo)>> {
    file.read(list_container)
}

fn list_container(container: &Arc<dyn Container>) -> Result<Vec<(String, ObjectInfo)>> {
    let FileContents { mut tables, others } = scan_contents(container.as_ref())?;
    tables.extend(foreign::find_tables(container, &others)?);
    let (mut objects, mut table_paths) = (Vec::new(), HashSet::new());
    for path in tables {
        let describe = |table: Snapshot| {
            let (layout, rows) = (
                table.foreign_layout.unwrap_or("H5Col"),
                table.count_live_rows_before(table.nrows)?,
            );
            Ok(ObjectInfo::Table { layout, rows, columns: table.manifest.columns.len() })
        };
        let info = Snapshot::open(container, &path).and_then(describe);
        // The datasets of a plain group are also listed as arrays.
        if !matches!(info, Ok(ObjectInfo::Table { layout: foreign::PLAIN_GROUP, .. })) {
            table_paths.insert(path.clone());
        }
        objects.push((path, info.unwrap_or_else(ObjectInfo::Unreadable)));
    }
    for (path, kind) in others {
        if kind == ObjectKind::Dataset
            && !table_paths.contains(&path)
            && !foreign::ancestors(&path).any(|group| table_paths.contains(group))
        {
            let array = container
                .dataset(&path)
                .map(|info| ObjectInfo::Array { shape: info.shape, datatype: info.datatype });
            objects.push((path, array.unwrap_or_else(ObjectInfo::Unreadable)));
        }
    }
    objects.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(objects)
}
