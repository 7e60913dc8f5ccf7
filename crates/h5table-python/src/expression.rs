//! Expressions and aggregates as Python objects.

use h5table::compute::{Aggregate, Reduction};
use h5table::error;
use h5table::expr::{Comparison, Expr, Function, Literal, Operator, field, lit, parse_type};
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::convert::Value;
use crate::error::{OrRaise, to_exception};
use crate::provenance::{Provenance, RowSource};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyExpr>()?;
    module.add_class::<PyAggregate>()?;
    module.add_function(wrap_pyfunction!(column_expr, module)?)?;
    module.add_function(wrap_pyfunction!(expr_name, module)?)?;
    module.add_function(wrap_pyfunction!(ipc_metadata, module)?)
}

/// An expression that is not yet bound to a table.
#[pyclass(frozen, name = "Expr", module = "h5table._core")]
pub struct PyExpr(pub Expr, pub Provenance);

impl PyExpr {
    /// Checks the depth as the tree grows, since even dropping a very deep one overflows the stack.
    fn combine<'a>(expr: Expr, operands: impl IntoIterator<Item = &'a Self>) -> PyResult<Self> {
        expr.check_depth().or_raise()?;
        Ok(Self(expr, Provenance::merge(operands.into_iter().map(|operand| &operand.1))))
    }

    pub fn from_column(name: String, source: RowSource) -> Self {
        Self(field(name), source.into())
    }
}

#[pymethods]
impl PyExpr {
    #[new]
    fn parse(text: &str) -> PyResult<Self> {
        Ok(Self(Expr::parse(text).or_raise()?, Provenance::default()))
    }

    #[staticmethod]
    fn literal(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(lit(convert_literal(value)?), Provenance::default()))
    }

    #[staticmethod]
    fn call(function: &str, arguments: Vec<PyRef<'_, Self>>) -> PyResult<Self> {
        let operands = arguments.iter().map(|argument| argument.0.clone()).collect();
        let call = function.parse::<Function>().and_then(|function| function.call(operands));
        Self::combine(call.or_raise()?, arguments.iter().map(|argument| &**argument))
    }

    fn binary(&self, symbol: &str, other: &Self) -> PyResult<Self> {
        use {Comparison::*, Operator::*};
        let (left, right) = (self.0.clone(), other.0.clone());
        let comparison = [Eq, Ne, Lt, Le, Gt, Ge].into_iter().find(|op| op.symbol() == symbol);
        let operators = [Add, Subtract, Multiply, Divide, FloorDivide, Modulo];
        let operator = operators.into_iter().find(|op| op.symbol() == symbol);
        let expr = match (symbol, comparison, operator) {
            ("&", ..) => left & right,
            ("|", ..) => left | right,
            (_, Some(comparison), _) => left.compare(comparison, right),
            (.., Some(operator)) => left.arithmetic(operator, right),
            _ => return Err(to_exception(error!(Schema, "unknown operator {symbol:?}"))),
        };
        Self::combine(expr, [self, other])
    }

    fn negated(&self) -> PyResult<Self> {
        Self::combine(!self.0.clone(), [self])
    }

    fn is_null(&self) -> PyResult<Self> {
        Self::combine(self.0.clone().is_null(), [self])
    }

    fn is_in(&self, values: &Bound<'_, PyAny>) -> PyResult<Self> {
        let values = values.try_iter()?.map(|value| convert_literal(&value?));
        Self::combine(self.0.clone().is_in(values.collect::<PyResult<Vec<_>>>()?), [self])
    }

    fn cast(&self, to: &str) -> PyResult<Self> {
        Self::combine(self.0.clone().cast(parse_type(to).or_raise()?), [self])
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __getnewargs__(&self) -> (String,) {
        (self.0.to_string(),)
    }
}

fn convert_literal(object: &Bound<'_, PyAny>) -> PyResult<Literal> {
    let value = match Value::from_python(object, None) {
        // Out of range for every integer column; a float column compares with the nearest float.
        Err(error)
            if object.is_instance_of::<PyInt>()
                && error.is_instance_of::<PyOverflowError>(object.py()) =>
        {
            let infinity = if object.lt(0)? { f64::NEG_INFINITY } else { f64::INFINITY };
            Value::Float(object.extract().unwrap_or(infinity))
        }
        value => value?,
    };
    let make_error = |type_name: &str| {
        to_exception(error!(Schema, "{type_name} cannot be a constant in an expression"))
    };
    Ok(match value {
        Value::Null => Literal::Null,
        Value::Bool(value) => Literal::Bool(value),
        Value::Int(value) => Literal::Int(value),
        Value::Float(value) => Literal::Float(value),
        Value::Text(value) => Literal::Text(value),
        Value::Bytes(value) => Literal::Bytes(value),
        Value::Decimal { digits, scale } => {
            let digits = digits
                .to_i128()
                .filter(|digits| digits.unsigned_abs() < 10u128.pow(38) && scale <= 38);
            Literal::Decimal {
                digits: digits.ok_or_else(|| make_error("a decimal of more than 38 digits"))?,
                scale,
            }
        }
        Value::Date(days) => Literal::Date(days),
        Value::Time(nanos) => Literal::Time(nanos.try_into()?),
        Value::Timestamp { nanos, zone } => Literal::Timestamp { nanos, utc: zone.is_some() },
        Value::Duration(nanos) => Literal::Duration(nanos),
        other => return Err(make_error(other.describe_type())),
    })
}

#[pyfunction]
fn column_expr(name: String) -> PyExpr {
    PyExpr(field(name), Provenance::default())
}

/// The default name of the result column for `expr`.
#[pyfunction]
fn expr_name(expr: &PyExpr) -> String {
    match &expr.0 {
        Expr::Column(name) => name.clone(),
        other => other.to_string(),
    }
}

/// The metadata of an Arrow file's schema, in order and with duplicate keys, which pyarrow drops.
#[pyfunction]
fn ipc_metadata(file: &[u8]) -> Option<Vec<(String, String)>> {
    let (body, tail) = file.split_last_chunk()?;
    let start = body.len().checked_sub(arrow::ipc::reader::read_footer_length(*tail).ok()?)?;
    let entries = arrow::ipc::root_as_footer(&body[start..]).ok()?.schema()?.custom_metadata()?;
    entries.iter().map(|entry| Some((entry.key()?.to_owned(), entry.value()?.to_owned()))).collect()
}

/// One column of a group-by's result.
#[pyclass(frozen, name = "Aggregate", module = "h5table._core")]
pub struct PyAggregate(pub Aggregate, pub Provenance);

impl PyAggregate {
    fn with_name(aggregate: Aggregate, name: Option<String>, provenance: Provenance) -> Self {
        Self(Aggregate { name: name.unwrap_or(aggregate.name), ..aggregate }, provenance)
    }
}

#[pymethods]
impl PyAggregate {
    #[new]
    #[pyo3(signature = (input, reduction, name=None, ddof=None))]
    fn new(
        input: &PyExpr,
        reduction: &str,
        name: Option<String>,
        ddof: Option<u32>,
    ) -> PyResult<Self> {
        let reduction = match (reduction.parse().or_raise()?, ddof) {
            (Reduction::Std { .. }, Some(ddof)) => Reduction::Std { ddof },
            (Reduction::Var { .. }, Some(ddof)) => Reduction::Var { ddof },
            (reduction, _) => reduction,
        };
        Ok(Self::with_name(Aggregate::new(input.0.clone(), reduction), name, input.1.clone()))
    }

    #[staticmethod]
    #[pyo3(signature = (text, name=None))]
    fn parse(text: &str, name: Option<String>) -> PyResult<Self> {
        Ok(Self::with_name(Aggregate::parse(text).or_raise()?, name, Provenance::default()))
    }
}
