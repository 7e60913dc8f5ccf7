//! Binds an expression to a table's columns, checking its types.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{and_kleene, is_null, not, or_kleene};
use arrow::datatypes::DataType;

use super::constants::{build_equality_set, passing};
use super::node::Node;
use super::{Columns, Comparison, Expr, Literal, ValueSet, arithmetic, compare, functions};
use crate::types::{TypeClass, cast, into_array_ref};
use crate::{Error, ErrorKind, Result, error};

/// An expression whose types are checked, ready to run on batches.
#[derive(Clone)]
pub struct Bound {
    expr: Arc<Expr>,
    node: Node,
    columns: Arc<[String]>,
}

impl Bound {
    /// The type of the result.
    pub fn data_type(&self) -> &DataType {
        &self.node.data_type
    }

    /// The columns that it reads, each once.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The expression that was bound.
    pub fn expr(&self) -> &Expr {
        &self.expr
    }

    /// One value for each row of `batch`, which holds the columns under their names.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        cast(&self.evaluate_encoded(batch)?, self.data_type())
    }

    /// Like `evaluate`, but text that arrives as a dictionary may stay one.
    pub(crate) fn evaluate_encoded(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.node.evaluate(batch).map_err(|error| add_expression_context(&self.expr, error))
    }
}

impl fmt::Debug for Bound {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Bound({})", self.expr)
    }
}

impl Expr {
    /// Resolves the names, and works out the type of the result.
    pub fn bind(&self, columns: &dyn Columns) -> Result<Bound> {
        self.check_depth()?;
        let mut binder = Binder::new(columns);
        let node = binder.bind(self).map_err(|error| add_expression_context(self, error))?;
        Ok(Bound { expr: Arc::new(self.clone()), node, columns: binder.used.into() })
    }
}

/// Adds the expression to an error's message.
pub(super) fn add_expression_context(expr: &Expr, error: Error) -> Error {
    if matches!(error.kind(), ErrorKind::Schema | ErrorKind::Overflow | ErrorKind::Invalid) {
        let text = expr.to_string();
        let shown: String = text.chars().take(200).collect();
        let rest = if shown.len() < text.len() { "..." } else { "" };
        return Error::wrap(error.kind().clone(), format_args!("in `{shown}{rest}`"), error);
    }
    error
}

/// An operand against constants.
pub(super) struct Membership {
    operand: Node,
    /// The operand's name, if it is a plain column.
    pub column: Option<String>,
    pub op: &'static str,
    pub negated: bool,
    pub set: ValueSet,
}

pub(super) enum Condition {
    Membership(Membership),
    Other(Node),
}

pub(super) struct Binder<'a> {
    columns: &'a dyn Columns,
    used: Vec<String>,
}

impl<'a> Binder<'a> {
    pub fn new(columns: &'a dyn Columns) -> Self {
        Self { columns, used: Vec::new() }
    }

    /// The column that `expr` names. `a.b` is a column of that name if there is one.
    pub fn resolve_column(&self, expr: &Expr) -> Result<Option<String>> {
        let Some(name) = expr.dotted_name() else { return Ok(None) };
        match self.columns.field(&name) {
            Ok(_) => Ok(Some(name)),
            Err(error) if matches!(expr, Expr::Column(_)) => Err(error),
            Err(_) => Ok(None),
        }
    }

    fn bind(&mut self, expr: &Expr) -> Result<Node> {
        if let Some(name) = self.resolve_column(expr)? {
            let data_type = self.columns.field(&name)?.data_type().clone();
            if !self.used.contains(&name) {
                self.used.push(name.clone());
            }
            return Ok(Node::from_column(name, data_type));
        }
        if let Expr::Literal(value) = expr {
            return Node::from_literal(value);
        }
        let node = self.bind_operation(expr)?;
        if expr.columns().is_empty() { node.fold_constant() } else { Ok(node) }
    }

    fn bind_operation(&mut self, expr: &Expr) -> Result<Node> {
        if let Some(condition) = self.bind_condition(expr)? {
            return Ok(match condition {
                Condition::Membership(test) => test.operand.test_membership(test.set, test.negated),
                Condition::Other(node) => node,
            });
        }
        let mut operands = Vec::new();
        for child in expr.children() {
            operands.push(self.bind(child)?);
        }
        combine_operands(expr, operands)
    }

    /// A constant's value, without asking that any Arrow type can hold it.
    fn evaluate_constant(&mut self, expr: &Expr) -> Result<Option<Literal>> {
        match expr {
            Expr::Literal(value) => Ok(Some(value.clone())),
            _ if expr.columns().is_empty() => Ok(self.bind(expr)?.constant),
            _ => Ok(None),
        }
    }

    /// Binds a comparison or an `in`; gives `None` for anything else.
    pub fn bind_condition(&mut self, expr: &Expr) -> Result<Option<Condition>> {
        let (comparison, operand, value) = match expr {
            Expr::In(operand, values) => {
                let (column, operand) = (self.resolve_column(operand)?, self.bind(operand)?);
                let set = build_equality_set(&operand.data_type, values)?;
                let test = Membership { operand, column, op: "in", negated: false, set };
                return Ok(Some(Condition::Membership(test)));
            }
            Expr::Compare(comparison, left, right) => {
                if let Some(value) = self.evaluate_constant(right)? {
                    (*comparison, left, value)
                } else if let Some(value) = self.evaluate_constant(left)? {
                    (comparison.mirrored(), right, value)
                } else {
                    let left = self.bind(left)?;
                    let right =
                        self.bind(right).map_err(|error| add_quoting_hint(error, &left, right))?;
                    return Ok(Some(Condition::Other(compare::bind_comparison(
                        *comparison,
                        left,
                        right,
                    )?)));
                }
            }
            _ => return Ok(None),
        };
        let (column, operand) = (self.resolve_column(operand)?, self.bind(operand)?);
        let negated = comparison == Comparison::Ne;
        let comparison = if negated { Comparison::Eq } else { comparison };
        let categories = match (&column, &operand.data_type) {
            (Some(name), DataType::Dictionary(..)) if comparison != Comparison::Eq => {
                self.columns.categories(name)?
            }
            _ => None,
        };
        let set = passing(&operand.data_type, categories.as_ref(), comparison, &value)?;
        Ok(Some(Condition::Membership(Membership {
            operand,
            column,
            op: comparison.symbol(),
            negated,
            set,
        })))
    }
}

/// `payment = "Cash"` names a column, which is rarely what was meant.
fn add_quoting_hint(error: Error, left: &Node, right: &Expr) -> Error {
    match (error.kind(), left.class(), right) {
        (ErrorKind::NotFound, TypeClass::Text, Expr::Column(name)) => {
            error!(NotFound, "{} (text goes in single quotes: '{name}')", error.cause())
        }
        _ => error,
    }
}

fn combine_operands(expr: &Expr, mut operands: Vec<Node>) -> Result<Node> {
    match expr {
        Expr::And(_) => bind_logical(operands, true),
        Expr::Or(_) => bind_logical(operands, false),
        Expr::Not(_) => {
            let operand = operands.remove(0).into_boolean("`not`")?;
            Ok(operand.map(DataType::Boolean, |array| Ok(into_array_ref(not(array.as_boolean())?))))
        }
        Expr::Arithmetic(operator, ..) => {
            arithmetic::bind_arithmetic(*operator, operands.remove(0), operands.remove(0))
        }
        Expr::Cast(_, to) => functions::bind_cast(operands.remove(0), to),
        Expr::Call(function, _) => function.bind(operands),
        _ => Ok(operands
            .remove(0)
            .map(DataType::Boolean, |array| Ok(into_array_ref(is_null(array)?)))),
    }
}

fn bind_logical(terms: Vec<Node>, all: bool) -> Result<Node> {
    let operation = if all { "`and`" } else { "`or`" };
    let terms: Vec<_> =
        terms.into_iter().map(|term| term.into_boolean(operation)).collect::<Result<_>>()?;
    let neutral = Node::from_literal(&Literal::Bool(all))?;
    let kernel = if all { and_kleene } else { or_kleene };
    Ok(Node::new(DataType::Boolean, move |batch| {
        terms.iter().try_fold(neutral.evaluate(batch)?, |result, term| {
            Ok(into_array_ref(kernel(result.as_boolean(), term.evaluate(batch)?.as_boolean())?))
        })
    }))
}
