//! The rows that an expression's columns were taken from.
//!
//! An expression refers to columns by name. On any other rows it would silently read the receiver's
//! columns of those names, so it is rejected there.

use h5table::{TableSet, View, error};
use pyo3::prelude::*;

use crate::error::to_exception;

/// The view or table set that a column was taken from.
#[derive(Clone)]
pub enum RowSource {
    View(View),
    Set(TableSet),
}

impl RowSource {
    fn is_filtered_from(&self, source: &Self) -> bool {
        match (self, source) {
            (Self::View(view), Self::View(source)) => view.is_filtered_from(source),
            (Self::Set(set), Self::Set(source)) => set.is_filtered_from(source),
            _ => false,
        }
    }
}

/// The sources of an expression's columns. One that was written with `field` has none.
#[derive(Clone, Default)]
pub struct Provenance(Vec<RowSource>);

impl From<RowSource> for Provenance {
    fn from(source: RowSource) -> Self {
        Self(vec![source])
    }
}

impl Provenance {
    pub fn merge<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut merged = Vec::<RowSource>::new();
        for source in parts.into_iter().flat_map(|part| &part.0) {
            if !merged.iter().any(|other| other.is_filtered_from(source)) {
                merged.push(source.clone());
            }
        }
        Self(merged)
    }

    /// Fails unless one of `receivers` is each source, or is derived from it by filters.
    pub fn check(&self, receivers: &[RowSource]) -> PyResult<()> {
        let is_foreign = |source: &&RowSource| {
            !receivers.iter().any(|receiver| receiver.is_filtered_from(source))
        };
        let origin = match self.0.iter().find(is_foreign) {
            None => return Ok(()),
            Some(RowSource::Set(_)) => "a set of files".to_owned(),
            Some(RowSource::View(view)) => {
                format!("{} in {}", view.table().path(), view.table().file().name())
            }
        };
        Err(to_exception(error!(
            Schema,
            "the expression has a column of another table or view ({origin}); use field(name) for a \
             column of these rows, or numpy.asarray(column) to match rows by position"
        )))
    }
}
