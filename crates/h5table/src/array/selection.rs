//! The selected indexes of one axis.

use std::ops::{Range, RangeFull};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, bail, error};

/// A selection along one axis, as in Python. Negative numbers count from the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subscript {
    /// One index. The axis is retained, with length one.
    Index(i64),
    /// A forward slice, clipped to the axis.
    Slice {
        /// The first index, or `None` for the start of the axis.
        start: Option<i64>,
        /// The exclusive end, or `None` for the end of the axis.
        stop: Option<i64>,
        /// The distance between indexes, which must be positive.
        step: i64,
    },
    /// Indexes in ascending order.
    List(Vec<i64>),
}

impl From<i64> for Subscript {
    fn from(index: i64) -> Self {
        Self::Index(index)
    }
}

impl From<Range<i64>> for Subscript {
    fn from(range: Range<i64>) -> Self {
        Self::Slice { start: Some(range.start), stop: Some(range.end), step: 1 }
    }
}

impl From<RangeFull> for Subscript {
    fn from(_: RangeFull) -> Self {
        Self::Slice { start: None, stop: None, step: 1 }
    }
}

impl FromStr for Subscript {
    type Err = Error;

    /// Parses `7`, `10:20` or `::2`.
    fn from_str(text: &str) -> Result<Self> {
        let make_error = || error!(Invalid, "{text:?} is neither an index nor start:stop:step");
        let parse_bound = |part: &str| match part.trim() {
            "" => Ok(None),
            digits => digits.parse().map(Some).map_err(|_| make_error()),
        };
        match text.split(':').map(parse_bound).collect::<Result<Vec<_>>>()?[..] {
            [Some(index)] => Ok(Self::Index(index)),
            [start, stop] => Ok(Self::Slice { start, stop, step: 1 }),
            [start, stop, step] => Ok(Self::Slice { start, stop, step: step.unwrap_or(1) }),
            _ => Err(make_error()),
        }
    }
}

/// Indexes along one axis, in ascending order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AxisSelection {
    /// Evenly spaced indexes.
    Stride {
        /// The first index.
        start: u64,
        /// The distance between indexes.
        step: u64,
        /// The number of indexes.
        len: u64,
    },
    /// An explicit list of indexes.
    List(Vec<u64>),
}

impl From<Range<u64>> for AxisSelection {
    fn from(range: Range<u64>) -> Self {
        Self::Stride { start: range.start, step: 1, len: range.end - range.start }
    }
}

impl AxisSelection {
    /// The number of selected indexes.
    pub fn len(&self) -> u64 {
        match self {
            Self::Stride { len, .. } => *len,
            Self::List(indexes) => indexes.len() as u64,
        }
    }

    /// Whether no index is selected.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The index at `position`, which must be below the length.
    pub fn get(&self, position: u64) -> u64 {
        match self {
            Self::Stride { start, step, .. } => start + step * position,
            Self::List(indexes) => indexes[position as usize],
        }
    }

    /// The indexes in order.
    pub fn iter(&self) -> impl Iterator<Item = u64> + Clone + '_ {
        (0..self.len()).map(|position| self.get(position))
    }

    /// The indexes as a range, if they are a stride of one.
    pub fn as_range(&self) -> Option<Range<u64>> {
        match *self {
            Self::Stride { start, step, len } if step == 1 || len <= 1 => Some(start..start + len),
            _ => None,
        }
    }

    /// The number of indexes below `index`.
    pub(super) fn count_below(&self, index: u64) -> u64 {
        match self {
            Self::Stride { start, step, len } => {
                index.saturating_sub(*start).div_ceil(*step).min(*len)
            }
            Self::List(indexes) => indexes.partition_point(|&other| other < index) as u64,
        }
    }

    /// The indexes at a range of positions.
    pub(super) fn slice(&self, positions: Range<u64>) -> Self {
        self.slice_strided(positions.start, 1, positions.end - positions.start)
    }

    fn slice_strided(&self, first: u64, position_step: u64, len: u64) -> Self {
        match (self, len) {
            (_, 0) => (0..0).into(),
            (_, 1) => Self::Stride { start: self.get(first), step: 1, len },
            (Self::Stride { step, .. }, _) => {
                Self::Stride { start: self.get(first), step: step * position_step, len }
            }
            (Self::List(_), _) => {
                Self::List((0..len).map(|n| self.get(first + n * position_step)).collect())
            }
        }
    }

    /// Selects among these indexes, by position.
    pub(super) fn select(&self, subscript: &Subscript) -> Result<Self> {
        let len = self.len();
        let resolve_negative =
            |index: i64| i128::from(index) + if index < 0 { len.into() } else { 0 };
        let position = |index: i64| {
            let position =
                u64::try_from(resolve_negative(index)).ok().filter(|&position| position < len);
            position.ok_or_else(|| {
                error!(OutOfRange, "index {index} is outside an axis of length {len}")
            })
        };
        match subscript {
            Subscript::Index(index) => Ok(self.slice_strided(position(*index)?, 1, 1)),
            Subscript::Slice { step, .. } if *step <= 0 => {
                bail!(Invalid, "a slice step must be positive, got {step}")
            }
            Subscript::Slice { start, stop, step } => {
                let clip = |bound| resolve_negative(bound).clamp(0, len.into()) as u64;
                let (start, stop) = (start.map_or(0, clip), stop.map_or(len, clip));
                let step = step.unsigned_abs();
                Ok(self.slice_strided(start, step, stop.saturating_sub(start).div_ceil(step)))
            }
            Subscript::List(indexes) => {
                let selected = indexes.iter().map(|&index| Ok(self.get(position(index)?)));
                let selected = selected.collect::<Result<Vec<_>>>()?;
                if !selected.is_sorted() {
                    bail!(Invalid, "a list of indexes must be in ascending order");
                }
                Ok(Self::List(selected))
            }
        }
    }
}
