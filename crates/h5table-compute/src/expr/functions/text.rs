//! Functions of text.

use arrow::array::{AsArray, BooleanArray, Datum, StringArray};
use arrow::compute::kernels::concat_elements::concat_elements_utf8_many;
use arrow::compute::{contains, ends_with, ilike, like, starts_with};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use regex::Regex;

use super::Function;
use crate::expr::node::Node;
use crate::types::into_array_ref;
use crate::{Result, bail, error};

type Search = fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>;

pub(super) fn bind(function: Function, mut arguments: Vec<Node>) -> Result<Node> {
    if function == Function::Concat {
        return bind_concat(arguments);
    }
    let text = arguments.remove(0);
    match function {
        Function::Lower => transform_text(function, text, str::to_lowercase),
        Function::Upper => transform_text(function, text, str::to_uppercase),
        Function::Trim => transform_text(function, text, |text| text.trim().into()),
        Function::TrimStart => transform_text(function, text, |text| text.trim_start().into()),
        Function::TrimEnd => transform_text(function, text, |text| text.trim_end().into()),
        Function::Replace => {
            let (old, new) = (
                function.get_text_argument(&arguments[0])?,
                function.get_text_argument(&arguments[1])?,
            );
            if old.is_empty() {
                bail!(Schema, "{function} needs some text to look for");
            }
            transform_text(function, text, move |text| text.replace(&old, &new))
        }
        Function::Substring => {
            let start = function.get_integer_argument(&arguments[0])?;
            let length = arguments
                .get(1)
                .map_or(Ok(i32::MAX), |length| function.get_integer_argument(length))?;
            if start == 0 || length < 0 {
                bail!(
                    Schema,
                    "{function} counts from 1, or from -1 at the end, and takes no negative length"
                );
            }
            transform_text(function, text, move |text| {
                let distance = start.unsigned_abs() as usize;
                let skipped = if start > 0 {
                    distance - 1
                } else {
                    text.chars().count().saturating_sub(distance)
                };
                text.chars().skip(skipped).take(length as usize).collect()
            })
        }
        Function::Matches => {
            let pattern = Regex::new(&function.get_text_argument(&arguments[0])?)
                .map_err(|cause| error!(Schema, "{cause}"))?;
            text.map_text(function.name(), DataType::Boolean, move |texts| {
                Ok(into_array_ref(BooleanArray::from_unary(texts, |text| pattern.is_match(text))))
            })
        }
        Function::StartsWith => bind_search(function, text, arguments.remove(0), starts_with),
        Function::EndsWith => bind_search(function, text, arguments.remove(0), ends_with),
        Function::Like => bind_search(function, text, arguments.remove(0), like),
        Function::ILike => bind_search(function, text, arguments.remove(0), ilike),
        _ => bind_search(function, text, arguments.remove(0), contains),
    }
}

fn transform_text(
    function: Function,
    text: Node,
    kernel: impl Fn(&str) -> String + Send + Sync + 'static,
) -> Result<Node> {
    text.map_text(function.name(), DataType::Utf8, move |texts| {
        let results: arrow::array::LargeStringArray =
            texts.iter().map(|text| text.map(&kernel)).collect();
        crate::types::cast(&results, &DataType::Utf8)
    })
}

fn decode_text(function: Function, text: Node) -> Result<Node> {
    text.map_text(function.name(), DataType::Utf8, |texts| Ok(into_array_ref(texts.clone())))
}

fn bind_search(function: Function, text: Node, pattern: Node, kernel: Search) -> Result<Node> {
    if let Ok(pattern) = function.get_text_argument(&pattern) {
        let pattern = StringArray::new_scalar(pattern);
        return text.map_text(function.name(), DataType::Boolean, move |texts| {
            Ok(into_array_ref(kernel(texts, &pattern)?))
        });
    }
    let (text, pattern) = (decode_text(function, text)?, decode_text(function, pattern)?);
    Ok(text.zip(pattern, DataType::Boolean, move |texts, patterns| {
        Ok(into_array_ref(kernel(texts, patterns)?))
    }))
}

fn bind_concat(parts: Vec<Node>) -> Result<Node> {
    let parts = parts
        .into_iter()
        .map(|part| Ok(decode_text(Function::Concat, part)?.cast_lossy(&DataType::LargeUtf8)));
    let parts: Vec<_> = parts.collect::<Result<_>>()?;
    let joined = Node::new(DataType::LargeUtf8, move |batch| {
        let parts: Vec<_> = parts.iter().map(|part| part.evaluate(batch)).collect::<Result<_>>()?;
        let parts: Vec<_> = parts.iter().map(|part| part.as_string::<i64>()).collect();
        Ok(into_array_ref(concat_elements_utf8_many(&parts)?))
    });
    Ok(joined.cast_lossy(&DataType::Utf8))
}
