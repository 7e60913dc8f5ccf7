//! What to compute for each group.

use std::fmt;
use std::str::FromStr;

use crate::expr::{Expr, lit};
use crate::{Error, Result, bail, error};

/// A way to reduce many values to one. All but `NullCount` and `Size` skip nulls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// The number of values that are present.
    Count,
    /// Zero if there are no values. An integer sum that does not fit in 64 bits is an error.
    Sum,
    /// The arithmetic mean; null if there are no values.
    Mean,
    /// The divisor is the count less `ddof`.
    Std {
        /// The delta degrees of freedom.
        ddof: u32,
    },
    /// The divisor is the count less `ddof`.
    Var {
        /// The delta degrees of freedom.
        ddof: u32,
    },
    /// NaN if any value is NaN.
    Min,
    /// NaN if any value is NaN.
    Max,
    /// The position of the first row that holds the minimum.
    ArgMin,
    /// The position of the first row that holds the maximum.
    ArgMax,
    /// Whether any value is true.
    Any,
    /// Whether every value is true.
    All,
    /// The number of nulls.
    NullCount,
    /// The number of distinct values.
    CountDistinct,
    /// The number of rows.
    Size,
}

const NAMES: &[(Reduction, &[&str])] = &[
    (Reduction::Count, &["count"]),
    (Reduction::Sum, &["sum"]),
    (Reduction::Mean, &["mean", "avg"]),
    (Reduction::Std { ddof: 0 }, &["std", "stddev_pop"]),
    (Reduction::Std { ddof: 1 }, &["stddev_samp"]),
    (Reduction::Var { ddof: 0 }, &["var", "var_pop"]),
    (Reduction::Var { ddof: 1 }, &["var_samp"]),
    (Reduction::Min, &["min"]),
    (Reduction::Max, &["max"]),
    (Reduction::ArgMin, &["argmin"]),
    (Reduction::ArgMax, &["argmax"]),
    (Reduction::Any, &["any"]),
    (Reduction::All, &["all"]),
    (Reduction::NullCount, &["null_count"]),
    (Reduction::CountDistinct, &["count_distinct", "nunique"]),
    (Reduction::Size, &["size"]),
];

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match (NAMES.iter().find(|(known, _)| known == self), self) {
            (Some((_, names)), _) => names[0],
            (None, Self::Std { .. }) => "std",
            (None, _) => "var",
        })
    }
}

impl FromStr for Reduction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lower = name.to_lowercase();
        let entry = NAMES.iter().find(|(_, names)| names.contains(&lower.as_str()));
        entry.map(|(reduction, _)| *reduction).ok_or_else(|| {
            let known: Vec<_> = NAMES.iter().map(|(_, names)| names[0]).collect();
            error!(Schema, "no aggregate named '{name}'; there are {}", known.join(", "))
        })
    }
}

/// One column of a group-by's result.
#[derive(Clone, Debug, PartialEq)]
pub struct Aggregate {
    /// The values to reduce.
    pub input: Expr,
    /// How to reduce them.
    pub reduction: Reduction,
    /// The result column's name.
    pub name: String,
}

impl Aggregate {
    /// An aggregate named after its parts, as in `total_mean`.
    pub fn new(input: Expr, reduction: Reduction) -> Self {
        let name = match &input {
            Expr::Column(column) => format!("{column}_{reduction}"),
            Expr::Literal(_) => reduction.to_string(),
            other => format!("{reduction}({other})"),
        };
        Self { input, reduction, name }
    }

    /// The number of rows in each group, under `name`.
    pub fn size(name: impl Into<String>) -> Self {
        Self { input: lit(true), reduction: Reduction::Size, name: name.into() }
    }

    /// Reads `mean(b)`, `count(*)`, `count(distinct b)` or `sum(a - b) as net`.
    pub fn parse(text: &str) -> Result<Self> {
        let parts = text
            .split_once('(')
            .and_then(|(name, rest)| Some((name.trim(), rest.rsplit_once(')')?)));
        let Some((name, (input, rest))) = parts else {
            return match text.trim() {
                name @ ("count" | "size") => Ok(Self::size(name)),
                _ => bail!(Schema, "cannot read the aggregate `{text}`: write it like mean(fare)"),
            };
        };
        let after = |text: &'_ str, keyword: &str| {
            let (first, rest) = text.trim().split_once(char::is_whitespace)?;
            first.eq_ignore_ascii_case(keyword).then(|| rest.trim().to_owned())
        };
        let mut aggregate = match (name.parse()?, input.trim(), after(input, "distinct")) {
            (Reduction::Count | Reduction::Size, "" | "*", _) => Self::size(name.to_lowercase()),
            (Reduction::Count, _, Some(input)) => {
                Self::new(Expr::parse(&input)?, Reduction::CountDistinct)
            }
            (reduction, input, _) => Self::new(Expr::parse(input)?, reduction),
        };
        match after(rest, "as") {
            Some(alias) => aggregate.name = alias.trim_matches(['"', '`']).into(),
            None if rest.trim().is_empty() => {}
            None => {
                bail!(Schema, "cannot read the aggregate `{text}`: unexpected `{}`", rest.trim())
            }
        }
        Ok(aggregate)
    }
}
