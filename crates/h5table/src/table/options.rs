//! Options of the methods of [`Table`](super::Table).

/// Options of [`Table::append_with`](super::Table::append_with) and
/// [`Table::truncate_with`](super::Table::truncate_with).
#[derive(Debug, Clone, Default)]
pub struct EditOptions {
    pub(super) maintain_indexes: bool,
}

impl EditOptions {
    /// Whether to update user-built indexes in the same commit. By default they become stale.
    #[must_use]
    pub fn with_maintain_indexes(mut self, maintain_indexes: bool) -> Self {
        self.maintain_indexes = maintain_indexes;
        self
    }
}

/// Options of [`Table::validate_with`](super::Table::validate_with).
#[derive(Debug, Clone, Default)]
pub struct ValidateOptions {
    pub(super) deep: bool,
}

impl ValidateOptions {
    /// Whether to also decode every value, and compare each valid index with its column.
    #[must_use]
    pub fn with_deep(mut self, deep: bool) -> Self {
        self.deep = deep;
        self
    }
}
