//! The unevaluated query that a [`View`](super::View) and a [`TableSet`](super::TableSet) share.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::expr::Expr;
use crate::scan::Step;

/// Row operations and a column projection, independent of the data source.
#[derive(Clone)]
pub(super) struct LazyQuery {
    /// Shared by queries that differ only in other fields, so that `pin_rows` applies to all of them.
    steps: Arc<RwLock<Vec<Step>>>,
    /// `None` selects every column.
    pub columns: Option<Arc<[String]>>,
    pub use_indexes: bool,
}

impl LazyQuery {
    /// Selects every row and column.
    pub fn new() -> Self {
        Self { steps: Arc::default(), columns: None, use_indexes: true }
    }

    pub fn to_steps(&self) -> Vec<Step> {
        self.steps.read().clone()
    }

    pub fn with_steps(&self, steps: Vec<Step>) -> Self {
        Self { steps: Arc::new(RwLock::new(steps)), ..self.clone() }
    }

    pub fn with_step(&self, step: Step) -> Self {
        let mut steps = self.to_steps();
        steps.push(step);
        self.with_steps(steps)
    }

    pub fn with_columns(&self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let columns = columns.into_iter().map(|name| name.as_ref().to_owned()).collect();
        Self { columns: Some(columns), ..self.clone() }
    }

    pub fn with_indexes(&self, use_indexes: bool) -> Self {
        Self { use_indexes, ..self.clone() }
    }

    /// Whether the selected rows depend on column values.
    pub fn reads_values(&self) -> bool {
        self.steps.read().iter().any(Step::reads_values)
    }

    /// Replaces value-dependent steps with `rows`, their result.
    pub fn pin_rows(&self, rows: Vec<u64>) {
        let mut steps = self.steps.write();
        if steps.iter().any(Step::reads_values) {
            *steps = vec![Step::Stored(rows.into())];
        }
    }

    /// Returns the filters that can be pushed down to each file, and the remaining steps.
    ///
    /// A filter commutes with a stable sort, but not with a step that selects by position.
    pub fn split_pushdown_filters(&self) -> (Vec<Expr>, Vec<Step>) {
        let (mut filters, mut remaining) = (Vec::new(), Vec::new());
        for step in self.to_steps() {
            match step {
                Step::Filter(predicate) if are_all_sorts(&remaining) => filters.push(predicate),
                step => remaining.push(step),
            }
        }
        (filters, remaining)
    }
}

pub(super) fn are_all_sorts(steps: &[Step]) -> bool {
    steps.iter().all(|step| matches!(step, Step::Sort(_)))
}

/// Whether `steps` is `prefix` followed by zero or more filters.
pub(super) fn extends_with_filters(steps: &[Step], prefix: &[Step]) -> bool {
    steps
        .strip_prefix(prefix)
        .is_some_and(|suffix| suffix.iter().all(|step| matches!(step, Step::Filter(_))))
}
