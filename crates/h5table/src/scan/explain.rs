//! Reports how a query ran, as an OR of ANDs.

use std::fmt;

use super::filter::Filter;
use crate::{Result, bail};

/// The most AND terms that `explain` expands a predicate into. Execution has no limit.
const MAX_TERMS: usize = 1024;

/// The execution report of a query, from [`View::explain`](crate::View::explain).
#[derive(Debug, Clone, PartialEq)]
pub struct QueryPlan {
    /// The live rows of the table.
    pub nrows: u64,
    /// The number of rows that matched.
    pub matched: u64,
    /// The predicate as an OR of ANDs. The leaves of each are in the order in which they ran.
    pub terms: Vec<Vec<LeafPlan>>,
    /// The number of chunks read from the predicate's columns.
    pub chunks_read: u64,
    /// The total number of chunks in those columns.
    pub chunks: u64,
}

/// The evaluation method of one comparison.
#[derive(Debug, Clone, PartialEq)]
pub struct LeafPlan {
    /// The column, or the comma-separated inputs of an expression.
    pub column: String,
    /// The operator, such as `<` or `is_null`.
    pub op: String,
    /// Whether the comparison is negated.
    pub negated: bool,
    /// Such as `scan`, `sorted_rows`, `bitmap`, `chunk_minmax+verify` or `presence`.
    pub method: &'static str,
    /// How many chunks were candidates, and which indexes were stale.
    pub note: String,
}

pub(super) fn expand_terms(filter: &Filter) -> Result<Vec<Vec<LeafPlan>>> {
    let check_term_count = |count: usize| match count > MAX_TERMS {
        true => bail!(
            Schema,
            "the predicate expands to more than {MAX_TERMS} terms, too many to explain"
        ),
        false => Ok(()),
    };
    match filter {
        Filter::Leaf(leaf) => Ok(vec![leaf.plans.clone()]),
        Filter::Any(parts) => parts.iter().try_fold(Vec::new(), |mut all, part| {
            all.extend(expand_terms(part)?);
            check_term_count(all.len()).map(|()| all)
        }),
        Filter::All(parts) => {
            parts.iter().try_fold(vec![Vec::new()], |all: Vec<Vec<LeafPlan>>, part| {
                let next = expand_terms(part)?;
                check_term_count(all.len() * next.len())?;
                Ok(all
                    .iter()
                    .flat_map(|left| {
                        next.iter().map(move |right| [left.as_slice(), right].concat())
                    })
                    .collect())
            })
        }
    }
}

impl fmt::Display for QueryPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QueryPlan: {} / {} rows matched", self.matched, self.nrows)?;
        for (term_index, leaves) in self.terms.iter().enumerate() {
            write!(f, "\n  AND-term {term_index}:")?;
            for LeafPlan { column, op, negated, method, note } in leaves {
                write!(
                    f,
                    "\n    {}{column} {op} via {method}",
                    if *negated { "NOT " } else { "" }
                )?;
                if !note.is_empty() {
                    write!(f, " ({note})")?;
                }
            }
        }
        write!(f, "\n  read {} of {} chunks", self.chunks_read, self.chunks)
    }
}
