//! The expression tree and its builders.

use std::ops;

use arrow::datatypes::DataType;

use super::{Function, Literal};
use crate::{Result, bail};

/// How deeply an expression may nest. A chain of `and` or of `or` counts as one level.
pub const MAX_DEPTH: usize = 128;

/// A computation over the columns of one row.
#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    /// The column of that name.
    Column(String),
    /// A constant.
    Literal(Literal),
    /// True where every term is.
    And(Vec<Expr>),
    /// True where any term is.
    Or(Vec<Expr>),
    /// The opposite; null stays null.
    Not(Box<Expr>),
    /// An exact comparison.
    Compare(Comparison, Box<Expr>, Box<Expr>),
    /// Membership in a list of constants.
    In(Box<Expr>, Vec<Literal>),
    /// Whether the value is missing.
    IsNull(Box<Expr>),
    /// Checked arithmetic.
    Arithmetic(Operator, Box<Expr>, Box<Expr>),
    /// A conversion to another type.
    Cast(Box<Expr>, DataType),
    /// A call of a built-in function.
    Call(Function, Vec<Expr>),
}

/// The six comparisons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `==`
    Eq,
    /// `!=`
    Ne,
    /// `<`
    Lt,
    /// `<=`
    Le,
    /// `>`
    Gt,
    /// `>=`
    Ge,
}

impl Comparison {
    /// The operator, as Python spells it.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Gt => ">",
            Self::Ge => ">=",
        }
    }

    /// The comparison that says the same with its sides exchanged.
    pub(super) fn mirrored(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::Le => Self::Ge,
            Self::Gt => Self::Lt,
            Self::Ge => Self::Le,
            Self::Eq | Self::Ne => self,
        }
    }
}

/// The arithmetic operators. Each means what it does in Python.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `+`
    Add,
    /// `-`
    Subtract,
    /// `*`
    Multiply,
    /// True division: integers give a float.
    Divide,
    /// Division rounded down.
    FloorDivide,
    /// The remainder, with the sign of the divisor.
    Modulo,
}

impl Operator {
    /// The operator as it is written.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::FloorDivide => "//",
            Self::Modulo => "%",
        }
    }
}

/// Refers to a column.
pub fn field(name: impl Into<String>) -> Expr {
    Expr::Column(name.into())
}

/// A constant.
pub fn lit(value: impl Into<Literal>) -> Expr {
    Expr::Literal(value.into())
}

impl<T: Into<Literal>> From<T> for Expr {
    fn from(value: T) -> Self {
        lit(value)
    }
}

macro_rules! comparisons {
    ($($method:ident $comparison:ident $doc:literal),*) => {$(
        #[doc = $doc]
        pub fn $method(self, other: impl Into<Expr>) -> Expr {
            self.compare(Comparison::$comparison, other.into())
        }
    )*};
}

impl Expr {
    comparisons!(
        eq Eq "`self == other`", ne Ne "`self != other`", lt Lt "`self < other`",
        le Le "`self <= other`", gt Gt "`self > other`", ge Ge "`self >= other`"
    );

    /// Compares with `other`.
    pub fn compare(self, comparison: Comparison, other: Expr) -> Expr {
        Self::Compare(comparison, Box::new(self), Box::new(other))
    }

    /// Combines with `other` arithmetically.
    pub fn arithmetic(self, operator: Operator, other: Expr) -> Expr {
        Self::Arithmetic(operator, Box::new(self), Box::new(other))
    }

    /// True where the value is one of `values`.
    pub fn is_in(self, values: impl IntoIterator<Item = impl Into<Literal>>) -> Expr {
        Self::In(Box::new(self), values.into_iter().map(Into::into).collect())
    }

    /// True from `low` to `high`, both included.
    pub fn between(self, low: impl Into<Expr>, high: impl Into<Expr>) -> Expr {
        self.clone().ge(low) & self.le(high)
    }

    /// True where the value is missing.
    pub fn is_null(self) -> Expr {
        Self::IsNull(Box::new(self))
    }

    /// True where the value is present.
    pub fn is_valid(self) -> Expr {
        !self.is_null()
    }

    /// Converts to another type.
    pub fn cast(self, to: DataType) -> Expr {
        Self::Cast(Box::new(self), to)
    }

    /// The names that the expression mentions, each once, in written order.
    ///
    /// `a.b` is listed as `a`. Only binding can tell that it means a column named `a.b`.
    pub fn columns(&self) -> Vec<String> {
        let mut names = Vec::new();
        let mut pending = vec![self];
        while let Some(expr) = pending.pop() {
            match expr {
                Self::Column(name) if !names.contains(name) => names.push(name.clone()),
                _ => pending.extend(expr.children().into_iter().rev()),
            }
        }
        names
    }

    /// Replaces each column for which `replacement` gives an expression.
    pub fn substitute(&self, replacement: &dyn Fn(&str) -> Option<Expr>) -> Expr {
        if let Some(replaced) = self.dotted_name().and_then(|name| replacement(&name)) {
            return replaced;
        }
        let one = |expr: &Expr| Box::new(expr.substitute(replacement));
        let each = |terms: &[Expr]| terms.iter().map(|term| term.substitute(replacement)).collect();
        match self {
            Self::Column(_) | Self::Literal(_) => self.clone(),
            Self::And(terms) => Self::And(each(terms)),
            Self::Or(terms) => Self::Or(each(terms)),
            Self::Not(inner) => Self::Not(one(inner)),
            Self::Compare(comparison, a, b) => Self::Compare(*comparison, one(a), one(b)),
            Self::In(inner, values) => Self::In(one(inner), values.clone()),
            Self::IsNull(inner) => Self::IsNull(one(inner)),
            Self::Arithmetic(operator, a, b) => Self::Arithmetic(*operator, one(a), one(b)),
            Self::Cast(inner, to) => Self::Cast(one(inner), to.clone()),
            Self::Call(function, arguments) => Self::Call(*function, each(arguments)),
        }
    }

    /// Rejects an expression that nests deeper than [`MAX_DEPTH`].
    pub fn check_depth(&self) -> Result<()> {
        let mut pending = vec![(self, 1)];
        while let Some((expr, depth)) = pending.pop() {
            if depth > MAX_DEPTH {
                bail!(Schema, "the expression nests more than {MAX_DEPTH} levels deep");
            }
            pending.extend(expr.children().into_iter().map(|child| (child, depth + 1)));
        }
        Ok(())
    }

    /// The column that this could name: `a`, or `a.b` for a member of `a`.
    pub(super) fn dotted_name(&self) -> Option<String> {
        match self {
            Self::Column(name) => Some(name.clone()),
            Self::Call(Function::Member, arguments) => match arguments.as_slice() {
                [parent, Self::Literal(Literal::Text(name))] => {
                    Some(format!("{}.{name}", parent.dotted_name()?))
                }
                _ => None,
            },
            _ => None,
        }
    }

    pub(super) fn children(&self) -> Vec<&Expr> {
        match self {
            Self::Column(_) | Self::Literal(_) => Vec::new(),
            Self::And(terms) | Self::Or(terms) | Self::Call(_, terms) => terms.iter().collect(),
            Self::Not(inner) | Self::In(inner, _) | Self::IsNull(inner) | Self::Cast(inner, _) => {
                vec![inner]
            }
            Self::Compare(_, left, right) | Self::Arithmetic(_, left, right) => vec![left, right],
        }
    }
}

macro_rules! logic_operator {
    ($trait:ident $method:ident $variant:ident) => {
        impl ops::$trait for Expr {
            type Output = Expr;

            fn $method(self, other: Expr) -> Expr {
                let terms = |expr| match expr {
                    Expr::$variant(terms) => terms,
                    single => vec![single],
                };
                let mut all = terms(self);
                all.extend(terms(other));
                Expr::$variant(all)
            }
        }
    };
}
logic_operator!(BitAnd bitand And);
logic_operator!(BitOr bitor Or);

macro_rules! arithmetic_operators {
    ($($trait:ident $method:ident $operator:ident),*) => {$(
        impl<T: Into<Expr>> ops::$trait<T> for Expr {
            type Output = Expr;

            fn $method(self, other: T) -> Expr {
                self.arithmetic(Operator::$operator, other.into())
            }
        }
    )*};
}
arithmetic_operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Modulo);

impl ops::Not for Expr {
    type Output = Expr;

    fn not(self) -> Expr {
        Expr::Not(Box::new(self))
    }
}

impl ops::Neg for Expr {
    type Output = Expr;

    fn neg(self) -> Expr {
        Expr::Call(Function::Negate, vec![self])
    }
}
