//! Splits a query into row ranges that can be read independently.

use std::ops::Range;
use std::sync::Arc;

use super::projection::Projection;
use super::run::{ScanDomain, compute_block_rows, get_max_block_bytes};
use super::selection::{BaseRows, Query};
use crate::Result;
use crate::format::RowSizeEstimator;

/// The target row count of a window. Wide rows reduce it.
const WINDOW_ROWS: u64 = 1 << 19;

/// Stored rows whose values fit in memory at once.
pub(crate) enum Window {
    /// The rows of a range that match the query's filters.
    Range(Range<u64>),
    /// Explicit stored row indices.
    List(Arc<[u64]>),
}

impl Query {
    /// The windows that contain the query's rows, in order; `None` if the query sorts.
    pub fn list_windows(&self, columns: &[String]) -> Result<Option<Vec<Window>>> {
        let projection = Projection::new(&self.table, columns, false)?;
        let (sizes, step) = (
            RowSizeEstimator::new(projection.columns()),
            compute_block_rows(&projection.columns(), WINDOW_ROWS),
        );
        let max_bytes = get_max_block_bytes(WINDOW_ROWS);
        if let (BaseRows::List(rows), true) = (&self.base, self.sort.is_empty()) {
            let mut windows = Vec::new();
            for block in rows.chunks(step as usize) {
                let runs = sizes.split_row_list(block, max_bytes)?;
                windows.extend(runs.into_iter().map(|run| Window::List(block[run].into())));
            }
            return Ok(Some(windows));
        }
        let Some(ranges) = self.list_candidate_ranges(columns, step)? else { return Ok(None) };
        let ranges = sizes.split_blocks(ranges.into_iter(), max_bytes, |_| true);
        ranges.map(|range| Ok(Some(Window::Range(range?)))).collect()
    }

    /// The same query on one of its `list_candidate_ranges`.
    pub fn with_range(mut self, range: Range<u64>) -> Self {
        self.base = BaseRows::Range(range);
        self
    }

    /// Ranges of about `rows` stored rows, in whole chunks, without those that indexes rule out.
    ///
    /// `None` if the query sorts, or selects an explicit list of rows.
    pub fn list_candidate_ranges(
        &self,
        columns: &[String],
        rows: u64,
    ) -> Result<Option<Vec<Range<u64>>>> {
        let (BaseRows::Range(span), true) = (&self.base, self.sort.is_empty()) else {
            return Ok(None);
        };
        let scan = self.scan(ScanDomain::Range(span.clone()), columns, false, false)?;
        let chunk =
            scan.projection.columns().iter().map(|column| column.chunk_len()).fold(1, u64::max);
        let step = (rows.min(span.end.saturating_add(chunk)) / chunk).max(1) * chunk;
        let ranges = (span.start / step..span.end.div_ceil(step))
            .map(|index| (index * step).max(span.start)..((index + 1) * step).min(span.end))
            .filter(|range| {
                !range.is_empty()
                    && scan.filter.as_ref().is_none_or(|filter| filter.may_match(range))
            });
        Ok(Some(ranges.collect()))
    }
}
