//! Writes an expression as text that parses back to it.

use std::fmt::{self, Display, Formatter};

use super::time::from_nanos;
use super::tokens::RESERVED;
use super::{Expr, Function, Literal, Operator};
use crate::types::type_name;
use crate::types::{NANOS_PER_DAY, NANOS_PER_SECOND};

/// How tightly a form binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Or,
    And,
    Not,
    Comparison,
    Sum,
    Product,
    Atom,
}

impl Expr {
    fn get_precedence(&self) -> Precedence {
        match self {
            Self::Or(_) => Precedence::Or,
            Self::And(_) => Precedence::And,
            Self::Not(_) => Precedence::Not,
            Self::Compare(..) | Self::In(..) | Self::IsNull(_) => Precedence::Comparison,
            Self::Call(Function::Like | Function::ILike, _) => Precedence::Comparison,
            Self::Arithmetic(Operator::Add | Operator::Subtract, ..) => Precedence::Sum,
            Self::Arithmetic(..) => Precedence::Product,
            _ => Precedence::Atom,
        }
    }

    /// The expression, in parentheses unless it binds more tightly than `level`.
    fn parenthesize_unless_above(&self, level: Precedence) -> impl Display {
        fmt::from_fn(move |f| {
            if self.get_precedence() > level { self.fmt(f) } else { write!(f, "({self})") }
        })
    }
}

fn write_separated(
    f: &mut Formatter,
    items: impl IntoIterator<Item = impl Display>,
    separator: &str,
) -> fmt::Result {
    for (position, item) in items.into_iter().enumerate() {
        write!(f, "{}{item}", if position == 0 { "" } else { separator })?;
    }
    Ok(())
}

fn write_name(f: &mut Formatter, name: &str) -> fmt::Result {
    const SOMETIMES_RESERVED: &[&str] = &["none", "distinct", "extract"];
    let lower = name.to_lowercase();
    let bare = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|character| character.is_alphanumeric() || character == '_')
        && !RESERVED.iter().chain(SOMETIMES_RESERVED).any(|word| *word == lower);
    if bare { f.write_str(name) } else { write!(f, "\"{}\"", name.replace('"', "\"\"")) }
}

fn write_membership(
    f: &mut Formatter,
    inner: &Expr,
    keyword: &str,
    values: &[Literal],
) -> fmt::Result {
    write!(f, "{} {keyword} (", inner.parenthesize_unless_above(Precedence::Comparison))?;
    write_separated(f, values, ", ")?;
    f.write_str(")")
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let level = self.get_precedence();
        match self {
            Self::Column(name) => write_name(f, name),
            Self::Literal(value) => value.fmt(f),
            Self::And(terms) | Self::Or(terms) if terms.is_empty() => {
                (level == Precedence::And).fmt(f)
            }
            Self::And(terms) => write_separated(
                f,
                terms.iter().map(|term| term.parenthesize_unless_above(level)),
                " and ",
            ),
            Self::Or(terms) => write_separated(
                f,
                terms.iter().map(|term| term.parenthesize_unless_above(level)),
                " or ",
            ),
            Self::Not(inner) => match &**inner {
                Self::IsNull(inner) => write!(
                    f,
                    "{} is not null",
                    inner.parenthesize_unless_above(Precedence::Comparison)
                ),
                Self::In(inner, values) => write_membership(f, inner, "not in", values),
                _ => write!(f, "not {}", inner.parenthesize_unless_above(Precedence::Product)),
            },
            Self::Compare(comparison, left, right) => {
                write!(
                    f,
                    "{} {} {}",
                    left.parenthesize_unless_above(level),
                    comparison.symbol(),
                    right.parenthesize_unless_above(level)
                )
            }
            Self::In(inner, values) => write_membership(f, inner, "in", values),
            Self::IsNull(inner) => write!(f, "{} is null", inner.parenthesize_unless_above(level)),
            Self::Arithmetic(operator, left, right) => {
                let looser =
                    if level == Precedence::Sum { Precedence::Comparison } else { Precedence::Sum };
                write!(
                    f,
                    "{} {} {}",
                    left.parenthesize_unless_above(looser),
                    operator.symbol(),
                    right.parenthesize_unless_above(level)
                )
            }
            Self::Cast(inner, to) => write!(f, "cast({inner} as {})", type_name(to)),
            Self::Call(function, arguments) => match (function, arguments.as_slice()) {
                (Function::Like | Function::ILike, [text, pattern]) => {
                    write!(
                        f,
                        "{} {function} {}",
                        text.parenthesize_unless_above(level),
                        pattern.parenthesize_unless_above(level)
                    )
                }
                (Function::Member, [parent, Self::Literal(Literal::Text(name))])
                    if parent.dotted_name().is_some() =>
                {
                    write!(f, "{parent}.")?;
                    write_name(f, name)
                }
                _ => {
                    write!(f, "{function}(")?;
                    write_separated(f, arguments, ", ")?;
                    f.write_str(")")
                }
            },
        }
    }
}

impl Display for Literal {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let calendar = |nanos: i128, format: &str| {
            from_nanos(nanos)
                .map_or_else(|_| format!("{nanos} ns"), |time| time.format(format).to_string())
        };
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) if value.is_finite() => write!(f, "{value:?}"),
            Self::Float(value) => write!(f, "float '{value}'"),
            Self::Text(text) => write!(f, "'{}'", text.replace('\'', "''")),
            Self::Bytes(bytes) => {
                f.write_str("x'")?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
                f.write_str("'")
            }
            Self::Decimal { digits, scale } => {
                let sign = if *digits < 0 { "-" } else { "" };
                let places = usize::from(scale.unsigned_abs());
                if *scale <= 0 {
                    return write!(f, "decimal '{digits}{}'", "0".repeat(places));
                }
                let text = format!("{:0width$}", digits.unsigned_abs(), width = places + 1);
                let (whole, fraction) = text.split_at(text.len() - places);
                write!(f, "decimal '{sign}{whole}.{fraction}'")
            }
            Self::Date(days) => {
                write!(f, "date '{}'", calendar(i128::from(*days) * NANOS_PER_DAY, "%F"))
            }
            Self::Time(nanos) => write!(f, "time '{}'", calendar((*nanos).into(), "%T%.f")),
            Self::Timestamp { nanos, utc } => {
                write!(
                    f,
                    "timestamp '{}{}'",
                    calendar(*nanos, "%F %T%.f"),
                    if *utc { "Z" } else { "" }
                )
            }
            Self::Duration(nanos) => {
                let parts = [
                    (nanos / NANOS_PER_DAY, "days"),
                    (nanos % NANOS_PER_DAY / NANOS_PER_SECOND, "seconds"),
                    (nanos % NANOS_PER_SECOND, "nanoseconds"),
                ];
                let shown = parts
                    .iter()
                    .filter(|(count, unit)| *count != 0 || (*nanos == 0 && *unit == "seconds"));
                f.write_str("interval '")?;
                write_separated(f, shown.map(|(count, unit)| format!("{count} {unit}")), " ")?;
                f.write_str("'")
            }
        }
    }
}
