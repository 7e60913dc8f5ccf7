//! Reads an expression from text.

use sqlparser::ast::{self as sql, BinaryOperator, UnaryOperator};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::tokens::{ExpressionDialect, TYPED_PREFIX, tokenize};
use super::{
    Comparison, Expr, Function, Literal, MAX_DEPTH, Operator, field, lit, parse_type, time,
};
use crate::{Error, ErrorKind, Result, bail, error};

/// Text this short cannot nest deeply.
const SHALLOW_BYTES: usize = 48;
/// The parser's frames are large: at the limit of nesting, they overflow a thread's usual stack.
const STACK_BYTES: usize = 64 << 20;

impl Expr {
    /// Reads SQL's expression syntax, in which Python's `==`, `&`, `|`, `~`, `**` and `//` work too.
    ///
    /// Text goes in single quotes. A column's name may go in double quotes or backticks.
    pub fn parse(text: &str) -> Result<Expr> {
        let read = || {
            parse_sql(text).and_then(|tree| SqlConverter { budget: text.len() }.convert(&tree, 1))
        };
        let expr =
            if text.len() <= SHALLOW_BYTES { read() } else { stacker::grow(STACK_BYTES, read) };
        let expr = expr.map_err(|error| {
            let shown: String = text.chars().take(200).collect();
            let rest = if shown.len() < text.len() { "..." } else { "" };
            Error::wrap(
                ErrorKind::Schema,
                format_args!("cannot read the expression `{shown}{rest}`"),
                error,
            )
        })?;
        expr.check_depth()?;
        Ok(expr)
    }
}

impl std::str::FromStr for Expr {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text)
    }
}

fn make_depth_error() -> Error {
    error!(Schema, "it nests more than {MAX_DEPTH} levels deep")
}

fn parse_sql(text: &str) -> Result<sql::Expr> {
    let tokens = tokenize(text).map_err(|cause| error!(Schema, "{cause}"))?;
    let mut parser = Parser::new(&ExpressionDialect)
        .with_recursion_limit(2 * MAX_DEPTH + 2)
        .with_tokens_with_locations(tokens);
    let tree = parser.parse_expr().map_err(|error| match error {
        ParserError::RecursionLimitExceeded => make_depth_error(),
        ParserError::ParserError(cause) | ParserError::TokenizerError(cause) => {
            error!(
                Schema,
                "{}",
                cause.replace("Expected:", "expected").replace("found: EOF", "found the end")
            )
        }
    })?;
    let next = parser.peek_token();
    if next.token != Token::EOF {
        bail!(Schema, "unexpected `{next}` at character {}", next.span.start.column);
    }
    Ok(tree)
}

struct SqlConverter {
    /// Forms such as `between` repeat an operand. This bounds the nodes that repeats may add.
    budget: usize,
}

impl SqlConverter {
    fn convert(&mut self, mut tree: &sql::Expr, depth: usize) -> Result<Expr> {
        use sql::Expr as Sql;
        if depth > MAX_DEPTH {
            return Err(make_depth_error());
        }
        while let Sql::Nested(inner) = tree {
            tree = inner;
        }
        let depth = depth + 1;
        match tree {
            Sql::Identifier(name) => Ok(field(&name.value)),
            Sql::CompoundIdentifier(names) if names.len() <= MAX_DEPTH => {
                Ok(names[1..].iter().fold(field(&names[0].value), select_member))
            }
            Sql::Value(value) => Ok(lit(convert_constant(&value.value, false)?)),
            Sql::UnaryOp { op, expr } => match (op, &**expr) {
                (UnaryOperator::Minus, Sql::Value(value)) => {
                    Ok(lit(convert_constant(&value.value, true)?))
                }
                (UnaryOperator::Minus, _) => Ok(-self.convert(expr, depth)?),
                (UnaryOperator::Plus, _) => self.convert(expr, depth),
                (UnaryOperator::Not, _) => Ok(!self.convert(expr, depth)?),
                _ => bail!(Schema, "`{op}` is not supported"),
            },
            Sql::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.convert_chain(tree, op, depth)
            }
            Sql::BinaryOp { left, op, right } => self.convert_binary(left, op, right, depth),
            Sql::Function(call) => self.convert_call(call, depth),
            _ => self.convert_keyword_form(tree, depth),
        }
    }

    fn clone_operand(&mut self, expr: &Expr) -> Result<Expr> {
        let mut pending = vec![expr];
        while let Some(next) = pending.pop() {
            let size = if let Expr::In(_, values) = next { values.len() + 1 } else { 1 };
            let left = self.budget.checked_sub(size);
            self.budget =
                left.ok_or_else(|| error!(Schema, "it repeats its operands too often"))?;
            pending.extend(next.children());
        }
        Ok(expr.clone())
    }

    fn convert_chain(
        &mut self,
        mut tree: &sql::Expr,
        joiner: &BinaryOperator,
        depth: usize,
    ) -> Result<Expr> {
        let mut terms = Vec::new();
        while let sql::Expr::BinaryOp { left, op, right } = tree
            && op == joiner
        {
            terms.push(self.convert(right, depth)?);
            tree = left;
        }
        terms.push(self.convert(tree, depth)?);
        terms.reverse();
        Ok(if *joiner == BinaryOperator::And { Expr::And(terms) } else { Expr::Or(terms) })
    }

    fn convert_binary(
        &mut self,
        left: &sql::Expr,
        op: &BinaryOperator,
        right: &sql::Expr,
        depth: usize,
    ) -> Result<Expr> {
        let (a, b) = (self.convert(left, depth)?, self.convert(right, depth)?);
        let before = if let sql::Expr::BinaryOp { op, .. } = left { Some(op) } else { None };
        if let Some(this) = to_comparison(op) {
            // `1 < x < 5` means what it does in Python.
            let last = if let Expr::And(terms) = &a { terms.last() } else { Some(&a) };
            if let (Some(_), Some(Expr::Compare(_, _, middle))) =
                (before.and_then(to_comparison), last)
            {
                let next = self.clone_operand(middle)?.compare(this, b);
                return Ok(a & next);
            }
            return Ok(a.compare(this, b));
        }
        let operator = match op {
            BinaryOperator::Plus => Operator::Add,
            BinaryOperator::Minus => Operator::Subtract,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Spaceship => Operator::FloorDivide,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::StringConcat => return Ok(Expr::Call(Function::Concat, vec![a, b])),
            BinaryOperator::BitwiseXor if before == Some(op) => {
                bail!(Schema, "a power of a power needs parentheses")
            }
            BinaryOperator::BitwiseXor => return Ok(Expr::Call(Function::Power, vec![a, b])),
            _ => bail!(Schema, "`{op}` is not supported"),
        };
        Ok(a.arithmetic(operator, b))
    }

    fn convert_call(&mut self, call: &sql::Function, depth: usize) -> Result<Expr> {
        let name = call.name.to_string();
        let sql::FunctionArguments::List(list) = &call.args else {
            bail!(Schema, "`{name}` needs arguments in parentheses");
        };
        if !matches!(call.parameters, sql::FunctionArguments::None) {
            bail!(Schema, "`{name}` takes one list of arguments");
        }
        let arguments = list.args.iter().map(|argument| match argument {
            sql::FunctionArg::Unnamed(sql::FunctionArgExpr::Expr(tree)) => {
                self.convert(tree, depth)
            }
            _ => bail!(Schema, "`{name}` takes plain arguments"),
        });
        let arguments: Vec<_> = arguments.collect::<Result<_>>()?;
        match (name.strip_prefix(TYPED_PREFIX), arguments.as_slice()) {
            (Some(type_name), [Expr::Literal(Literal::Text(text))]) => {
                Ok(lit(parse_typed_constant(type_name, text)?))
            }
            _ => name.parse::<Function>()?.call(arguments),
        }
    }

    fn convert_keyword_form(&mut self, tree: &sql::Expr, depth: usize) -> Result<Expr> {
        use sql::Expr as Sql;
        let negate_if = |negated: bool, expr: Expr| if negated { !expr } else { expr };
        let or_else = |expr, value: bool| Expr::Call(Function::Coalesce, vec![expr, lit(value)]);
        Ok(match tree {
            Sql::IsNull(inner) => self.convert(inner, depth)?.is_null(),
            Sql::IsNotNull(inner) => self.convert(inner, depth)?.is_valid(),
            Sql::IsTrue(inner) => or_else(self.convert(inner, depth)?, false),
            Sql::IsNotTrue(inner) => !or_else(self.convert(inner, depth)?, false),
            Sql::IsFalse(inner) => !or_else(self.convert(inner, depth)?, true),
            Sql::IsNotFalse(inner) => or_else(self.convert(inner, depth)?, true),
            Sql::IsDistinctFrom(a, b) | Sql::IsNotDistinctFrom(a, b) => {
                let (a, b) = (self.convert(a, depth)?, self.convert(b, depth)?);
                let both_null =
                    self.clone_operand(&a)?.is_null() & self.clone_operand(&b)?.is_null();
                let same = Expr::Call(Function::Coalesce, vec![a.eq(b), both_null]);
                negate_if(matches!(tree, Sql::IsDistinctFrom(..)), same)
            }
            Sql::In { expr, target: sql::InTarget::List(items), negated, .. } => {
                let inner = self.convert(expr, depth)?;
                let values = items.iter().map(|item| match self.convert(item, depth)? {
                    Expr::Literal(value) => Ok(value),
                    other => bail!(
                        Schema,
                        "`in` takes constants, not {other}; text goes in single quotes"
                    ),
                });
                negate_if(*negated, inner.is_in(values.collect::<Result<Vec<_>>>()?))
            }
            Sql::Between { expr, negated, low, high } => {
                let inner = self.convert(expr, depth)?;
                let above = self.clone_operand(&inner)?.ge(self.convert(low, depth)?);
                negate_if(*negated, above & inner.le(self.convert(high, depth)?))
            }
            Sql::Like { negated, expr, pattern, any: false, escape_char: None }
            | Sql::ILike { negated, expr, pattern, any: false, escape_char: None } => {
                let function =
                    if matches!(tree, Sql::Like { .. }) { Function::Like } else { Function::ILike };
                let arguments = vec![self.convert(expr, depth)?, self.convert(pattern, depth)?];
                negate_if(*negated, Expr::Call(function, arguments))
            }
            Sql::Cast { expr, data_type, .. } => {
                let to = parse_type(data_type.to_string().trim_matches('`'))?;
                self.convert(expr, depth)?.cast(to)
            }
            Sql::Extract { field, expr, .. } => {
                field.to_string().parse::<Function>()?.call(vec![self.convert(expr, depth)?])?
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_ref().map(|tree| self.convert(tree, depth)).transpose()?;
                let mut arguments = Vec::new();
                for branch in conditions {
                    let condition = self.convert(&branch.condition, depth)?;
                    arguments.push(match &operand {
                        Some(operand) => self.clone_operand(operand)?.eq(condition),
                        None => condition,
                    });
                    arguments.push(self.convert(&branch.result, depth)?);
                }
                let otherwise = else_result.as_ref().map(|tree| self.convert(tree, depth));
                arguments.push(otherwise.unwrap_or(Ok(lit(Literal::Null)))?);
                Expr::Call(Function::IfElse, arguments)
            }
            _ => bail!(Schema, "it uses a form of SQL that is not supported"),
        })
    }
}

fn select_member(parent: Expr, name: &sql::Ident) -> Expr {
    Expr::Call(Function::Member, vec![parent, lit(name.value.as_str())])
}

fn to_comparison(op: &BinaryOperator) -> Option<Comparison> {
    Some(match op {
        BinaryOperator::Eq => Comparison::Eq,
        BinaryOperator::NotEq => Comparison::Ne,
        BinaryOperator::Lt => Comparison::Lt,
        BinaryOperator::LtEq => Comparison::Le,
        BinaryOperator::Gt => Comparison::Gt,
        BinaryOperator::GtEq => Comparison::Ge,
        _ => return None,
    })
}

fn convert_constant(value: &sql::Value, negative: bool) -> Result<Literal> {
    Ok(match (value, negative) {
        (sql::Value::Number(digits, _), _) => {
            let text = format!("{}{}", if negative { "-" } else { "" }, digits.replace('_', ""));
            text.parse().map(Literal::Int).or_else(|_| parse_typed_constant("float", &text))?
        }
        (sql::Value::SingleQuotedString(text), false) => Literal::Text(text.clone()),
        (sql::Value::Boolean(value), false) => Literal::Bool(*value),
        (sql::Value::Null, _) => Literal::Null,
        (sql::Value::HexStringLiteral(digits), false) => Literal::parse_hex(digits)?,
        _ => bail!(Schema, "{value} is not a constant that can stand here"),
    })
}

fn parse_typed_constant(type_name: &str, text: &str) -> Result<Literal> {
    match type_name {
        "date" => time::parse_date(text),
        "time" => time::parse_time(text),
        "timestamp" => time::parse_timestamp(text),
        "interval" => time::parse_duration(text),
        "decimal" => Literal::parse_decimal(text),
        "bytes" if text.contains('\\') => bail!(Schema, "b'...' has no escapes; write x'00ff'"),
        "bytes" => Ok(Literal::Bytes(text.into())),
        _ => {
            text.parse().map(Literal::Float).map_err(|_| error!(Schema, "'{text}' is not a number"))
        }
    }
}
