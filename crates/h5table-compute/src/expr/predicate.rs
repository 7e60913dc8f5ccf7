//! A condition in the form that a scan can prune with.

use arrow::datatypes::DataType;

use super::bind::{Binder, Condition, Membership, add_expression_context};
use super::{Bound, Columns, Expr, Literal, ValueSet};
use crate::{Result, bail};

/// A condition with its negations pushed to the leaves, so that the rows where it is true follow
/// from plain set algebra. Nothing is merged or expanded, and the written order is kept.
#[derive(Clone, Debug)]
pub enum Predicate {
    /// Every term is true. With no terms, every row passes.
    All(Vec<Predicate>),
    /// Some term is true. With no terms, no row passes.
    Any(Vec<Predicate>),
    /// The column is null or, if `negated`, present.
    Null {
        /// The column's name.
        column: String,
        /// Whether the rows that are not null pass.
        negated: bool,
    },
    /// A plain column against constants.
    Test(ColumnPredicate),
    /// Any other boolean expression. Null is not true.
    General(Bound),
}

/// True where the column's value is present, and its being in `set` differs from `negated`.
#[derive(Clone, Debug)]
pub struct ColumnPredicate {
    /// The column's name.
    pub column: String,
    /// One of `==`, `<`, `<=`, `>`, `>=` and `in`. `!=` is a negated `==`.
    pub op: &'static str,
    /// Whether the values outside `set` pass.
    pub negated: bool,
    /// For a dictionary column, a set of labels.
    pub set: ValueSet,
}

impl Expr {
    /// Binds a condition for filtering.
    pub fn bind_predicate(&self, columns: &dyn Columns) -> Result<Predicate> {
        self.check_depth()?;
        push_down_negation(self, false, columns)
    }
}

fn push_down_negation(expr: &Expr, negated: bool, columns: &dyn Columns) -> Result<Predicate> {
    let (terms, all) = match expr {
        Expr::Not(inner) => return push_down_negation(inner, !negated, columns),
        Expr::And(terms) => (terms.as_slice(), true),
        Expr::Or(terms) => (terms.as_slice(), false),
        Expr::Literal(Literal::Bool(value)) => (&[][..], *value),
        _ => return bind_leaf(expr, negated, columns),
    };
    let terms = terms
        .iter()
        .map(|term| push_down_negation(term, negated, columns))
        .collect::<Result<_>>()?;
    Ok(if all != negated { Predicate::All(terms) } else { Predicate::Any(terms) })
}

fn bind_leaf(expr: &Expr, negated: bool, columns: &dyn Columns) -> Result<Predicate> {
    let mut binder = Binder::new(columns);
    if let Expr::IsNull(inner) = expr
        && let Some(column) = binder.resolve_column(inner)?
    {
        return Ok(Predicate::Null { column, negated });
    }
    if let Some(Condition::Membership(Membership {
        column: Some(column),
        op,
        negated: own,
        set,
        ..
    })) = binder.bind_condition(expr).map_err(|error| add_expression_context(expr, error))?
    {
        return Ok(Predicate::Test(ColumnPredicate { column, op, negated: own != negated, set }));
    }
    let bound = expr.bind(columns)?;
    if *bound.data_type() != DataType::Boolean {
        bail!(Schema, "`{expr}` is not a condition: it gives {}", bound.data_type());
    }
    if let Some(column) = binder.resolve_column(expr)? {
        let set = ValueSet::Integers(vec![(1, 1)]);
        return Ok(Predicate::Test(ColumnPredicate { column, op: "==", negated, set }));
    }
    Ok(Predicate::General(if negated { (!expr.clone()).bind(columns)? } else { bound }))
}
