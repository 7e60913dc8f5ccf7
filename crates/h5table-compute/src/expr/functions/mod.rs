//! The built-in functions.

mod calendar;
mod choice;
mod convert;
mod math;
mod nested;
mod text;

use std::fmt;
use std::str::FromStr;

pub(super) use convert::bind_cast;

use super::columns::format_suggestion;
use super::node::Node;
use super::{Expr, Literal};
use crate::{Error, Result, bail, error};

const UNLIMITED: usize = usize::MAX;

/// Each line gives a function's module, its numbers of arguments and its names.
macro_rules! functions {
    ($($variant:ident $module:ident $arity:expr, $($name:literal)+;)*) => {
        /// A built-in function. The manual's page on queries describes each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Function { $(#[doc = concat!("Written as", $(" `", $name, "`"),+)] $variant),* }

        impl Function {
            const ALL: &[Function] = &[$(Self::$variant),*];

            fn names(self) -> &'static [&'static str] {
                match self { $(Self::$variant => &[$($name),+]),* }
            }

            fn arity(self) -> std::ops::RangeInclusive<usize> {
                match self { $(Self::$variant => $arity),* }
            }

            fn binder(self) -> fn(Function, Vec<Node>) -> Result<Node> {
                match self { $(Self::$variant => $module::bind),* }
            }
        }
    };
}

functions! {
    Negate math 1..=1, "negate";
    Abs math 1..=1, "abs";
    Sign math 1..=1, "sign";
    Floor math 1..=1, "floor";
    Ceil math 1..=1, "ceil" "ceiling";
    Trunc math 1..=1, "trunc";
    Round math 1..=2, "round";
    Sqrt math 1..=1, "sqrt";
    Exp math 1..=1, "exp";
    Ln math 1..=1, "ln" "log";
    Log2 math 1..=1, "log2";
    Log10 math 1..=1, "log10";
    Power math 2..=2, "pow" "power";
    Hypot math 2..=2, "hypot";
    Sin math 1..=1, "sin";
    Cos math 1..=1, "cos";
    Tan math 1..=1, "tan";
    Asin math 1..=1, "asin" "arcsin";
    Acos math 1..=1, "acos" "arccos";
    Atan math 1..=1, "atan" "arctan";
    Atan2 math 2..=2, "atan2" "arctan2";
    Sinh math 1..=1, "sinh";
    Cosh math 1..=1, "cosh";
    Tanh math 1..=1, "tanh";
    Degrees math 1..=1, "degrees";
    Radians math 1..=1, "radians";
    IsNan math 1..=1, "is_nan" "isnan";
    IsFinite math 1..=1, "is_finite" "isfinite";
    IsInfinite math 1..=1, "is_inf" "isinf";

    IfElse choice 3..=UNLIMITED, "if_else" "if" "where";
    Coalesce choice 1..=UNLIMITED, "coalesce" "ifnull" "fill_null";
    NullIf choice 2..=2, "nullif";
    Least choice 1..=UNLIMITED, "least" "minimum";
    Greatest choice 1..=UNLIMITED, "greatest" "maximum";

    Lower text 1..=1, "lower";
    Upper text 1..=1, "upper";
    Trim text 1..=1, "trim" "strip";
    TrimStart text 1..=1, "ltrim" "lstrip";
    TrimEnd text 1..=1, "rtrim" "rstrip";
    Substring text 2..=3, "substr" "substring";
    Replace text 3..=3, "replace";
    Concat text 1..=UNLIMITED, "concat";
    StartsWith text 2..=2, "starts_with" "startswith";
    EndsWith text 2..=2, "ends_with" "endswith";
    Like text 2..=2, "like";
    ILike text 2..=2, "ilike";
    Matches text 2..=2, "matches" "regexp_matches";

    Year calendar 1..=1, "year";
    Quarter calendar 1..=1, "quarter";
    Month calendar 1..=1, "month";
    Week calendar 1..=1, "week";
    Day calendar 1..=1, "day";
    Weekday calendar 1..=1, "isoweekday" "isodow";
    DayOfYear calendar 1..=1, "day_of_year" "dayofyear" "doy";
    Hour calendar 1..=1, "hour";
    Minute calendar 1..=1, "minute";
    Second calendar 1..=1, "second";
    Date calendar 1..=1, "date";
    DateTrunc calendar 2..=2, "date_trunc";
    Epoch calendar 1..=1, "epoch" "total_seconds";

    Length nested 1..=1, "length" "len";
    Contains nested 2..=2, "contains" "list_contains";
    Overlaps nested 1..=UNLIMITED, "overlaps";
    Member nested 2..=2, "member" "struct_extract";
}

impl Function {
    /// The name that is written for it.
    pub fn name(self) -> &'static str {
        self.names()[0]
    }

    /// Applies the function, checking the number of its arguments.
    pub fn call(self, arguments: Vec<Expr>) -> Result<Expr> {
        self.check_arity(arguments.len())?;
        Ok(Expr::Call(self, arguments))
    }

    fn check_arity(self, actual: usize) -> Result<()> {
        let expected = match self.arity().into_inner() {
            _ if self == Self::IfElse && actual.is_multiple_of(2) => "an odd number of".into(),
            (least, most) if (least..=most).contains(&actual) => return Ok(()),
            (least, UNLIMITED) => format!("at least {least}"),
            (least, most) if least == most => least.to_string(),
            (least, most) => format!("{least} or {most}"),
        };
        bail!(Schema, "{self} takes {expected} argument(s), not {actual}")
    }

    pub(super) fn bind(self, arguments: Vec<Node>) -> Result<Node> {
        self.check_arity(arguments.len())?;
        self.binder()(self, arguments)
    }

    fn get_text_argument(self, argument: &Node) -> Result<String> {
        match &argument.constant {
            Some(Literal::Text(text)) => Ok(text.clone()),
            _ => bail!(Schema, "{self} needs constant text here, in single quotes"),
        }
    }

    fn get_integer_argument(self, argument: &Node) -> Result<i32> {
        match argument.constant {
            Some(Literal::Int(value)) => {
                Ok(value.clamp(-i128::from(i32::MAX), i32::MAX.into()) as i32)
            }
            _ => bail!(Schema, "{self} needs a constant integer here"),
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Function {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let lower = name.to_lowercase();
        let function_match =
            Self::ALL.iter().find(|function| function.names().contains(&lower.as_str()));
        function_match.copied().ok_or_else(|| {
            let known = Self::ALL.iter().map(|function| function.name());
            error!(Schema, "no function named '{name}'{}", format_suggestion(name, known))
        })
    }
}
