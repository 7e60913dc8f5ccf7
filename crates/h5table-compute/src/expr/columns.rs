//! What binding needs to know about a table.

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Schema};

use crate::{Error, Result, error};

/// The columns that an expression may name.
pub trait Columns {
    /// The column's logical type, or else [`make_unknown_column_error`].
    fn field(&self, name: &str) -> Result<FieldRef>;

    /// The labels of a dictionary column, in the order of their codes.
    fn categories(&self, name: &str) -> Result<Option<ArrayRef>>;
}

impl Columns for Schema {
    fn field(&self, name: &str) -> Result<FieldRef> {
        match self.fields().find(name) {
            Some((_, field)) => Ok(field.clone()),
            None => {
                Err(make_unknown_column_error(name, self.fields().iter().map(|field| field.name())))
            }
        }
    }

    fn categories(&self, _: &str) -> Result<Option<ArrayRef>> {
        Ok(None)
    }
}

/// The error for a column that does not exist. It names those that were probably meant.
pub fn make_unknown_column_error(
    name: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> Error {
    error!(NotFound, "no column named '{name}'{}", format_suggestion(name, known))
}

/// The end of a message about an unknown name: its similar matches, or else what there is.
pub(super) fn format_suggestion(
    name: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    const MAX_LISTED_NAMES: usize = 12;
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let requested: String = name.to_lowercase().chars().take(100).collect();
    let mut similar: Vec<_> = known
        .iter()
        .filter_map(|candidate| {
            let lower = candidate.to_lowercase();
            let distance = strsim::osa_distance(&requested, &lower);
            let is_part = requested.len() >= 3 && lower.contains(&requested);
            (distance <= requested.len() / 3 || is_part).then_some((distance, candidate))
        })
        .collect();
    similar.sort();
    if !similar.is_empty() {
        let similar: Vec<_> = similar.iter().take(3).map(|(_, name)| format!("'{name}'")).collect();
        format!("; did you mean {}?", similar.join(" or "))
    } else if known.len() > MAX_LISTED_NAMES {
        format!(
            "; there are {} and {} more",
            known[..MAX_LISTED_NAMES].join(", "),
            known.len() - MAX_LISTED_NAMES
        )
    } else if !known.is_empty() {
        format!("; there are {}", known.join(", "))
    } else {
        String::new()
    }
}
