//! Maintains the order of ordered categories as batches add labels.
//!
//! A new label is accepted only if its batch defines its order relative to every stored label.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array, StructArray};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type};
use arrow::util::display::array_value_to_string;
use parking_lot::Mutex;

use super::labels::LabelEncoder;
use crate::{Result, bail, schema};

/// The current order of a column's labels, or of the labels of its struct members.
pub(super) enum CategoryOrder {
    Labels {
        labels: Mutex<ArrayRef>,
        /// The column had no labels, so this write's values define their order.
        is_undefined: bool,
    },
    Members(Vec<Option<CategoryOrder>>),
}

/// Whether `field`, or a member of it, is an ordered dictionary.
pub(crate) fn has_ordered_categories(field: &Field) -> bool {
    match field.data_type() {
        DataType::Struct(members) => members.iter().any(|member| has_ordered_categories(member)),
        _ => field.dict_is_ordered() == Some(true),
    }
}

impl CategoryOrder {
    /// `stored` has no rows, but has the column's labels.
    pub fn new(field: &Field, stored: &ArrayRef) -> Option<Self> {
        match (field.data_type(), stored.as_struct_opt()) {
            _ if !has_ordered_categories(field) => None,
            (DataType::Struct(members), Some(stored)) => {
                let members = members.iter().zip(stored.columns());
                Some(Self::Members(
                    members.map(|(field, stored)| Self::new(field, stored)).collect(),
                ))
            }
            _ => {
                let labels = stored.as_any_dictionary_opt()?.values().clone();
                Some(Self::Labels { is_undefined: labels.is_empty(), labels: Mutex::new(labels) })
            }
        }
    }

    /// Whether some labels have no order yet.
    pub fn is_undefined(&self) -> bool {
        match self {
            Self::Labels { is_undefined, .. } => *is_undefined,
            Self::Members(orders) => orders.iter().flatten().any(Self::is_undefined),
        }
    }

    /// Re-encodes `values` with a dictionary of all labels in order. `input_field` is their field
    /// in the batch.
    pub fn apply(&self, values: &ArrayRef, input_field: Option<&Field>) -> Result<ArrayRef> {
        match self {
            Self::Members(orders) => {
                let (fields, mut members, nulls) = values.as_struct().clone().into_parts();
                for ((member, order), field) in members.iter_mut().zip(orders).zip(&fields) {
                    let input_member = input_field.and_then(|parent| match parent.data_type() {
                        DataType::Struct(children) => Some(children.find(field.name())?.1.as_ref()),
                        _ => None,
                    });
                    if let Some(order) = order {
                        *member =
                            schema::cast(&order.apply(member, input_member)?, field.data_type())?;
                    }
                }
                Ok(Arc::new(StructArray::try_new_with_length(
                    fields,
                    members,
                    nulls,
                    values.len(),
                )?))
            }
            Self::Labels { labels, is_undefined } => {
                let is_ordered = input_field.and_then(Field::dict_is_ordered) == Some(true);
                let (dictionary, mut labels) = (values.as_any_dictionary(), labels.lock());
                let mut encoder = LabelEncoder::new(&labels, false)?;
                if is_ordered || *is_undefined {
                    *labels = merge_labels(&labels, dictionary.values(), &mut encoder, is_ordered)?;
                    encoder = LabelEncoder::new(&labels, false)?;
                }
                let codes = encoder.encode(values).map_err(|error| {
                    let hint = "the categories are ordered, so pass it in an ordered dictionary that includes its neighbours";
                    crate::error!(Schema, "{}; {hint}", error.cause())
                })?;
                let keys: Int32Array = codes.as_primitive::<Int64Type>().unary(|code| code as i32);
                Ok(Arc::new(DictionaryArray::<Int32Type>::try_new(keys, labels.clone())?))
            }
        }
    }
}

/// Merges the new labels of `input` into `stored`: in the order of `input` if `is_ordered`, and
/// otherwise at the end.
fn merge_labels(
    stored: &ArrayRef,
    input: &ArrayRef,
    encoder: &mut LabelEncoder,
    is_ordered: bool,
) -> Result<ArrayRef> {
    let input = schema::cast(input, stored.data_type())?;
    let codes = encoder.look_up(&input)?;
    let format_label = |labels: &ArrayRef, index| array_value_to_string(labels, index);
    // Each label is a pair of its array (0 for `stored`, 1 for `input`) and its index in that
    // array.
    let (mut merged, mut new_labels, mut next_code) = (Vec::new(), Vec::new(), 0);
    let codes = codes.as_primitive::<Int64Type>().iter().map(|code| code.map(|code| code as usize));
    for (index, code) in codes.chain([Some(stored.len())]).enumerate() {
        match code {
            None => new_labels.extend(input.is_valid(index).then_some((1, index))),
            Some(_) if !is_ordered => {}
            Some(code) if code + 1 == next_code => {}
            Some(code) if code < next_code => {
                let (later, earlier) =
                    (format_label(stored, code)?, format_label(stored, next_code - 1)?);
                bail!(
                    Schema,
                    "the batch orders {earlier:?} before {later:?}, but the column orders it after"
                )
            }
            Some(code) if code > next_code && !new_labels.is_empty() => {
                let (new, skipped) =
                    (format_label(&input, new_labels[0].1)?, format_label(stored, next_code)?);
                bail!(
                    Schema,
                    "the batch does not define the order of its new category {new:?} relative to {skipped:?}"
                )
            }
            Some(code) => {
                merged.append(&mut new_labels);
                merged.extend((next_code..stored.len().min(code + 1)).map(|code| (0, code)));
                next_code = code + 1;
            }
        }
    }
    if !is_ordered {
        merged = (0..stored.len()).map(|code| (0, code)).chain(new_labels).collect();
    }
    // `input` may repeat a new label.
    let mut distinct = LabelEncoder::new(&stored.slice(0, 0), true)?;
    distinct.look_up(&arrow::compute::interleave(&[stored, &input], &merged)?)?;
    schema::cast(&distinct.to_array()?, stored.data_type())
}
