//! The state of an aggregate for each group, and the merging of two states.

use super::keys::KeyTable;
use crate::{Result, error};

/// The best value so far, as a key that is least when it is best, and the row that has it.
pub(super) type Best<K> = (K, u64);

/// The row of a group that has no value yet.
pub(super) const NO_ROW: u64 = u64::MAX;

/// One entry for each slot of a batch or, after merging, for each group.
pub(super) struct AggregateState {
    /// The number of values that were present.
    pub counts: Vec<u64>,
    pub values: Values,
}

pub(super) enum Values {
    None,
    FloatSums(Vec<f64>),
    IntegerSums(Vec<i128>),
    /// The mean, and the sum of squared distances from it.
    Moments(Vec<(f64, f64)>),
    BestRanks(Vec<Best<u64>>),
    BestRows(Vec<Best<Vec<u8>>>),
    /// Each key is a slot's or group's number followed by a value.
    Distinct(KeyTable),
}

/// Splits one of the keys of [`Values::Distinct`].
pub(super) fn split_distinct(key: &[u8]) -> (usize, &[u8]) {
    let (group, value) = key.split_first_chunk().unwrap_or((&[0; 4], key));
    (u32::from_le_bytes(*group) as usize, value)
}

impl AggregateState {
    /// Extends the state to `groups` groups.
    pub fn resize(&mut self, groups: usize) {
        self.counts.resize(groups, 0);
        match &mut self.values {
            Values::FloatSums(sums) => sums.resize(groups, 0.0),
            Values::IntegerSums(sums) => sums.resize(groups, 0),
            Values::Moments(moments) => moments.resize(groups, (0.0, 0.0)),
            Values::BestRanks(best) => best.resize(groups, (u64::MAX, NO_ROW)),
            Values::BestRows(best) => best.resize(groups, (Vec::new(), NO_ROW)),
            Values::None | Values::Distinct(_) => {}
        }
    }

    /// Adds `next`, whose rows come after `earlier_rows` others. `moves` pairs its slots with groups.
    pub fn merge(
        &mut self,
        next: AggregateState,
        moves: &[(usize, usize)],
        earlier_rows: u64,
    ) -> Result<()> {
        let moves = || moves.iter().copied().filter(|&(slot, _)| next.counts[slot] > 0);
        match (&mut self.values, next.values) {
            (Values::FloatSums(sums), Values::FloatSums(next_values)) => {
                moves().for_each(|(slot, group)| sums[group] += next_values[slot]);
            }
            (Values::IntegerSums(sums), Values::IntegerSums(next_values)) => {
                for (slot, group) in moves() {
                    let sum = sums[group].checked_add(next_values[slot]);
                    sums[group] = sum.ok_or_else(|| {
                        error!(Overflow, "the sum has next_values than 38 digits")
                    })?;
                }
            }
            (Values::Moments(moments), Values::Moments(next_values)) => {
                // Two slots may weight a group, so the counts are updated in the same loop.
                for (slot, group) in moves() {
                    let (before, added) = (self.counts[group] as f64, next.counts[slot] as f64);
                    let (mean, squares) = &mut moments[group];
                    let (distance, weight) =
                        (next_values[slot].0 - *mean, added / (before + added));
                    *squares += next_values[slot].1 + distance * (distance * (before * weight));
                    *mean += distance * weight;
                    self.counts[group] += next.counts[slot];
                }
                return Ok(());
            }
            (Values::BestRanks(best), Values::BestRanks(next_values)) => {
                merge_best(best, next_values, moves(), earlier_rows)
            }
            (Values::BestRows(best), Values::BestRows(next_values)) => {
                merge_best(best, next_values, moves(), earlier_rows)
            }
            (Values::Distinct(seen), Values::Distinct(next_values)) => {
                let mut groups = vec![0; next.counts.len()];
                moves().for_each(|(slot, group)| groups[slot] = group as u32);
                let mut renumbered = KeyTable::default();
                for (slot, value) in next_values.iter().map(split_distinct) {
                    renumbered.push(&[&groups[slot].to_le_bytes(), value]);
                }
                seen.intern(&renumbered)?;
            }
            _ => {}
        }
        moves().for_each(|(slot, group)| self.counts[group] += next.counts[slot]);
        Ok(())
    }
}

fn merge_best<K: Ord + Default>(
    best: &mut [Best<K>],
    mut next_values: Vec<Best<K>>,
    moves: impl Iterator<Item = (usize, usize)>,
    earlier_rows: u64,
) {
    for (slot, group) in moves {
        let (key, row) = std::mem::take(&mut next_values[slot]);
        let candidate = (key, row + earlier_rows);
        if best[group].1 == NO_ROW || candidate < best[group] {
            best[group] = candidate;
        }
    }
}
