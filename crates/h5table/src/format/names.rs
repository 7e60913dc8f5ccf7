//! Every name that H5Col or h5table reserves in a file, spelled once.

use crate::{Result, bail};

pub(crate) const CLASS: &str = "CLASS";
pub(crate) const VERSION: &str = "VERSION";
pub(crate) const NROWS: &str = "NROWS";
pub(crate) const TITLE: &str = "TITLE";
pub(crate) const GENERATION: &str = "GENERATION";
pub(crate) const INDEX_COLUMNS: &str = "INDEX_COLUMNS";
pub(crate) const PRIMARY_INDEX: &str = "_index";
pub(crate) const COLUMN_ORDER: &str = "column-order";
pub(crate) const KIND: &str = "KIND";
pub(crate) const CATEGORIES: &str = "CATEGORIES";
pub(crate) const ORDERED: &str = "ordered";
pub(crate) const SEARCH_INDEXES: &str = "SEARCH_INDEXES";
pub(crate) const SEARCH_INDEX_LIST: &str = "SEARCH_INDEX_LIST";
pub(crate) const SOURCE_GENERATION: &str = "SOURCE_GENERATION";
pub(crate) const SOURCE_NROWS: &str = "SOURCE_NROWS";
pub(crate) const OFFSETS: &str = "OFFSETS";
pub(crate) const VALUES: &str = "VALUES";
pub(crate) const MASK: &str = "MASK";
pub(crate) const CHARS: &str = "CHARS";
pub(crate) const VALID_MIN: &str = "valid_min";
pub(crate) const VALID_MAX: &str = "valid_max";
pub(crate) const UNITS: &str = "units";
pub(crate) const UNITS_VOCABULARY: &str = "units_vocabulary";
pub(crate) const DESCRIPTION: &str = "description";

pub(crate) const COLUMN_TABLE: &str = "COLUMN_TABLE";
pub(crate) const LIST_COLUMN: &str = "LIST_COLUMN";
pub(crate) const STRING_VALUES: &str = "STRING_VALUES";
/// The revision of H5Col that h5table writes.
pub(crate) const H5COL_VERSION: &str = "1.0";

/// The class of a table while it has deleted rows, so that other readers reject it.
pub(crate) const TABLE_WITH_DELETED_ROWS: &str = "H5TABLE_WITH_DELETED_ROWS";
/// The dataset with one bit for each stored row, set if the row is deleted.
pub(crate) const DELETED: &str = "h5table.deleted";
/// The attribute with the column metadata that H5Col cannot express.
pub(crate) const MANIFEST: &str = "h5table.schema";
/// The attribute with the counters that change at each commit.
pub(crate) const STATE: &str = "h5table.state";
/// The attribute with the epoch of the file's seal in which the table's derived data was verified.
pub(crate) const EPOCH: &str = "h5table.epoch";
/// The attribute that ties an index to the stored chunks of its column.
pub(crate) const DIGEST: &str = "h5table.digest";
/// The prefix of the Arrow metadata keys that mirror a column's attributes.
pub(crate) const METADATA_PREFIX: &str = "h5col.";

const RESERVED: [&str; 19] = [
    CLASS,
    VERSION,
    NROWS,
    TITLE,
    GENERATION,
    INDEX_COLUMNS,
    KIND,
    CATEGORIES,
    SEARCH_INDEXES,
    SEARCH_INDEX_LIST,
    SOURCE_GENERATION,
    SOURCE_NROWS,
    OFFSETS,
    VALUES,
    MASK,
    CHARS,
    VALID_MIN,
    VALID_MAX,
    DELETED,
];

/// Fails unless `name` can be the link name of a column or an index.
pub fn validate_link_name(name: &str) -> Result<()> {
    if name.is_empty() || name == "." || name.contains(['/', '\0']) {
        bail!(Schema, "{name:?} is not a valid HDF5 link name");
    }
    if RESERVED.contains(&name) {
        bail!(ReservedName, "{name:?} is a name that H5Col reserves");
    }
    Ok(())
}

/// Derives a valid link name from `requested` for which `is_taken` is false.
pub(crate) fn make_unique_link_name(requested: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut name = requested.replace(['/', '\0'], "_");
    while validate_link_name(&name).is_err() || is_taken(&name) {
        name.push('_');
    }
    name
}

/// The name prefix of a staged column, until it replaces the old one.
pub(crate) const STAGING_PREFIX: &str = "h5table.new.";

/// The default link name of the auxiliary dataset with `role` for the column at `path`.
pub(crate) fn build_auxiliary_name(path: &str, role: &str) -> String {
    let link = path.rsplit('/').next().unwrap_or(path);
    format!("{}__{role}", link.trim_start_matches(STAGING_PREFIX))
}
