//! Functions of lists and structs.

use arrow::array::{Array, AsArray, BooleanArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::length::length;
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, FieldRef};

use super::{Function, text};
use crate::expr::columns::format_suggestion;
use crate::expr::constants::build_equality_set;
use crate::expr::node::Node;
use crate::types::{TypeClass, cast, decode_dictionary, into_array_ref};
use crate::{Result, bail, error};

pub(super) fn bind(function: Function, mut arguments: Vec<Node>) -> Result<Node> {
    if function == Function::Contains && arguments[0].class() == TypeClass::Text {
        return text::bind(function, arguments);
    }
    let operand = arguments.remove(0);
    let item = match &operand.data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item.clone())
        }
        _ => None,
    };
    match (function, item) {
        (Function::Member, _) => bind_member(operand, &function.get_text_argument(&arguments[0])?),
        (Function::Length, item) if item.is_some() || operand.class() == TypeClass::Bytes => {
            Ok(operand.map(DataType::Int64, |array| {
                cast(&length(&decode_dictionary(array)?)?, &DataType::Int64)
            }))
        }
        (Function::Length, _) => operand.map_text(function.name(), DataType::Int64, |texts| {
            Ok(into_array_ref(Int64Array::from_unary(texts, |text| text.chars().count() as i64)))
        }),
        (_, Some(item)) => bind_contains_any(function, operand, item, &arguments),
        _ => bail!(Schema, "{function} needs a list, not {}", operand.data_type),
    }
}

fn bind_contains_any(
    function: Function,
    lists: Node,
    item: FieldRef,
    candidates: &[Node],
) -> Result<Node> {
    let candidates: Option<Vec<_>> =
        candidates.iter().map(|value| value.constant.clone()).collect();
    let candidates = candidates.ok_or_else(|| error!(Schema, "{function} looks for constants"))?;
    let set = build_equality_set(item.data_type(), &candidates)?;
    Ok(lists.cast_lossy(&DataType::LargeList(item)).map(DataType::Boolean, move |array| {
        let lists = array.as_list::<i64>();
        let offsets = lists.offsets();
        let first = offsets[0] as usize;
        let items = lists.values().slice(first, offsets[lists.len()] as usize - first);
        let mut item_matches = set.matches(&items)?;
        if let Some(nulls) = items.logical_nulls() {
            item_matches = &item_matches & nulls.inner();
        }
        let has_match = BooleanBuffer::collect_bool(lists.len(), |row| {
            (offsets[row]..offsets[row + 1]).any(|item| item_matches.value(item as usize - first))
        });
        Ok(into_array_ref(BooleanArray::new(has_match, lists.nulls().cloned())))
    }))
}

fn bind_member(parent: Node, name: &str) -> Result<Node> {
    let DataType::Struct(fields) = parent.data_type.clone() else {
        bail!(Schema, "{} has no member '{name}': it is not a struct", parent.data_type);
    };
    let Some((position, field)) = fields.find(name) else {
        let known = fields.iter().map(|field| field.name());
        bail!(NotFound, "the struct has no member '{name}'{}", format_suggestion(name, known));
    };
    Ok(parent.map(field.data_type().clone(), move |array| {
        Ok(nullif(array.as_struct().column(position), &is_null(array)?)?)
    }))
}
