//! Top-k selection, with zone maps to prune chunks.

use super::projection::POSITION_COLUMN;
use super::selection::{BaseRows, Query, collect_positions};
use crate::Result;
use crate::expr::{ColumnPredicate, Predicate, ValueSet};
use crate::format::key::ElementKey;

/// Predicates on the first sort key that the top rows probably satisfy.
struct Threshold {
    /// Matches the bound and the values that sort before it.
    at_or_before: Predicate,
    before: Predicate,
    equal: Predicate,
    /// More than `limit` chunks have the bound as their extreme.
    has_ties: bool,
}

impl Query {
    /// The first `limit` stored rows of a query that is sorted.
    pub(super) fn find_top_rows(&self, limit: usize) -> Result<Vec<u64>> {
        let sort_rows = |query: Self| {
            let limit = (limit < u32::MAX as usize).then_some(limit);
            collect_positions(query.stream_sorted(&[POSITION_COLUMN.to_owned()], limit)?)
        };
        let with_filter = |predicate| {
            let mut narrowed = self.clone();
            narrowed.filters.push(predicate);
            narrowed
        };
        let candidates = match self.estimate_threshold(limit)? {
            // The sort is stable, so ties resolve to the earliest rows.
            Some(Threshold { before, equal, has_ties: true, .. }) if self.sort.len() == 1 => {
                let (mut rows, mut tied) = (sort_rows(with_filter(before))?, with_filter(equal));
                tied.sort.clear();
                rows.extend(tied.find_first_rows(limit - rows.len())?);
                Some(rows)
            }
            Some(Threshold { at_or_before, .. }) => Some(sort_rows(with_filter(at_or_before))?),
            None => None,
        };
        candidates.filter(|rows| rows.len() == limit).map_or_else(|| sort_rows(self.clone()), Ok)
    }

    /// Takes the chunk extreme of rank `limit` as the bound, so that at least `limit` rows reach
    /// it. Filters may exclude some of them, so the caller must check the row count.
    fn estimate_threshold(&self, limit: usize) -> Result<Option<Threshold>> {
        let (Some(key), BaseRows::Range(_), 1..) = (self.sort.first(), &self.base, limit) else {
            return Ok(None);
        };
        let Some((.., map)) = self.find_zone_map(&key.column)? else { return Ok(None) };
        let zones = map.zones().filter(|zone| zone.comparable_count > 0);
        let mut extremes: Vec<_> =
            zones.map(|zone| if key.descending { zone.max } else { zone.min }).collect();
        extremes.retain(|extreme| !extreme.is_nan());
        if limit > extremes.len() {
            return Ok(None);
        }
        let rank = if key.descending { extremes.len() - limit } else { limit - 1 };
        let order =
            |a: &ElementKey, b: &ElementKey| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal);
        let bound = extremes.select_nth_unstable_by(rank, order).1.clone();
        let sets = match bound {
            ElementKey::Int(bound) => {
                let ranges = match key.descending {
                    true => [(bound, i128::MAX), (bound + 1, i128::MAX), (bound, bound)],
                    false => [(i128::MIN, bound), (i128::MIN, bound - 1), (bound, bound)],
                };
                ranges.map(|range| ValueSet::Integers(vec![range]))
            }
            ElementKey::Float(bound) if bound.is_finite() => {
                let end = f64::INFINITY;
                let ranges = match key.descending {
                    true => [(bound, end), (bound.next_up(), end), (bound, bound)],
                    false => [(-end, bound), (-end, bound.next_down()), (bound, bound)],
                };
                ranges.map(|range| ValueSet::Floats(vec![range]))
            }
            _ => return Ok(None),
        };
        let [at_or_before, before, equal] = sets.map(|set| {
            Predicate::Test(ColumnPredicate {
                column: key.column.clone(),
                op: "between",
                negated: false,
                set,
            })
        });
        let has_ties = extremes.iter().filter(|&extreme| *extreme == bound).count() > limit;
        Ok(Some(Threshold { at_or_before, before, equal, has_ties }))
    }
}
