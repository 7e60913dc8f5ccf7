//! Partitions of a view, for other processes and for readers that may stop early.

use std::ops::Range;

use h5table_store::Options;
use serde::{Deserialize, Serialize};

use super::{File, Table, View};
use crate::expr::Expr;
use crate::location::to_absolute_location;
use crate::scan::Step;
use crate::{Result, bail, error};

/// A row range of a stored table, with filters and a projection. It contains no data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// An absolute path, or a URL without credentials.
    pub location: String,
    /// The HDF5 path of the table.
    pub table: String,
    /// Positions in the table, before the filters.
    pub rows: Range<u64>,
    fingerprint: String,
    filters: Vec<String>,
    columns: Vec<String>,
    use_indexes: bool,
    allow_external: bool,
}

impl View {
    /// Splits the view on chunk boundaries into parts of about `rows` rows, before filtering.
    ///
    /// Partitions that the indexes rule out are omitted. The view may be sliced, then filtered.
    pub fn partitions(&self, rows: u64) -> Result<Vec<Partition>> {
        let (table, file) = (self.table(), self.table().file());
        if table.is_in_memory() || !file.is_atomic() || file.is_in_transaction() {
            bail!(
                Unsupported,
                "other processes can only read a table that is committed to a file, and opened by its path"
            );
        }
        let location = to_absolute_location(&file.name())?;
        let columns = self.column_names()?;
        let format_filter = |step: &Step| {
            if let Step::Filter(filter) = step { Some(filter.to_string()) } else { None }
        };
        let filters: Vec<_> = self.query.to_steps().iter().filter_map(format_filter).collect();
        // Read first, so that a concurrent commit makes the partitions fail instead of returning
        // other rows.
        let fingerprint = file.store.fingerprint()?.to_string();
        table.read(|snapshot| {
            let Some(ranges) = self.build_query(snapshot)?.list_candidate_ranges(&columns, rows)? else {
                bail!(
                    Unsupported,
                    "cannot partition a view that sorts or takes rows; apply those steps after partitioning"
                );
            };
            let partition = |range: Range<u64>| {
                Ok(Partition {
                    location: location.clone(),
                    table: table.path().to_owned(),
                    rows: snapshot.count_live_rows_before(range.start)?..snapshot.count_live_rows_before(range.end)?,
                    fingerprint: fingerprint.clone(),
                    filters: filters.clone(),
                    columns: columns.clone(),
                    use_indexes: self.query.use_indexes,
                    allow_external: file.store.allows_external(),
                })
            };
            ranges.into_iter().map(partition).collect()
        })
    }
}

impl Partition {
    /// Opens the file, and calls `read` with a view of the rows.
    ///
    /// Fails if the file has changed since it was partitioned.
    pub fn read<T>(&self, read: impl FnOnce(View) -> Result<T>) -> Result<T> {
        let options = Options { allow_external: self.allow_external, ..Options::default() };
        let file = File::open(&self.location, options)?;
        let check_unchanged = || match file.store.fingerprint()?.to_string() == self.fingerprint {
            true => Ok(()),
            false => {
                Err(error!(Changed, "the file has changed since it was split into partitions")
                    .in_file(file.name()))
            }
        };
        check_unchanged()?;
        let table = Table::open_in(file.clone(), Some(&self.table))?;
        let mut view = table
            .view()?
            .use_indexes(self.use_indexes)
            .slice(self.rows.start, self.rows.end.saturating_sub(self.rows.start));
        for filter in &self.filters {
            view = view.filter(Expr::parse(filter)?);
        }
        let result = read(view.select(&self.columns));
        check_unchanged().and(result)
    }
}
