//! Unifies two schemas into one that can represent the rows of both.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};

use crate::compute::types::{TypeClass, get_label_type, get_tick_nanos};
use crate::{Result, bail, error};

/// The columns of `earlier`, widened where `next` needs it. Both must have the same names.
pub(crate) fn unify_schemas(earlier: &Schema, next: &Schema) -> Result<Schema> {
    if let Some(extra) = next.fields().iter().find(|field| earlier.index_of(field.name()).is_err())
    {
        bail!(Schema, "it has a column '{}' that the files before it lack", extra.name());
    }
    let fields = earlier.fields().iter().map(|field| {
        let name = field.name();
        let Ok(other) = next.field_with_name(name) else {
            bail!(Schema, "it lacks the column '{name}' that the files before it have");
        };
        unify_fields(field, other).ok_or_else(|| {
            error!(
                Schema,
                "column '{name}' is {}, but {} in the files before it",
                other.data_type(),
                field.data_type()
            )
        })
    });
    Ok(Schema::new(fields.collect::<Result<Vec<_>>>()?))
}

fn unify_fields(a: &Field, b: &Field) -> Option<Field> {
    let field = a.clone().with_data_type(unify_types(a.data_type(), b.data_type())?);
    Some(field.with_nullable(a.is_nullable() || b.is_nullable()))
}

fn unify_types(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match (a, b) {
        // Files may have different labels, whose union may overflow a narrow key type.
        (Dictionary(_, a), Dictionary(_, b)) => Dictionary(Int32.into(), unify_types(a, b)?.into()),
        _ if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Dictionary(..), _) | (_, Dictionary(..)) => {
            unify_types(get_label_type(a), get_label_type(b))?
        }
        (List(a), List(b)) => List(Arc::new(unify_fields(a, b)?)),
        (List(a) | LargeList(a), List(b) | LargeList(b)) => {
            LargeList(Arc::new(unify_fields(a, b)?))
        }
        (Struct(a), Struct(b)) => {
            Struct(unify_schemas(&Schema::new(a.clone()), &Schema::new(b.clone())).ok()?.fields)
        }
        _ => {
            match (TypeClass::of(a), TypeClass::of(b)) {
                (TypeClass::Int, TypeClass::Int)
                    if a.is_signed_integer() == b.is_signed_integer() =>
                {
                    if a.primitive_width() > b.primitive_width() { a.clone() } else { b.clone() }
                }
                (TypeClass::Int, TypeClass::Int) => Int64,
                (TypeClass::Int | TypeClass::Float, TypeClass::Int | TypeClass::Float) => Float64,
                (TypeClass::Decimal(a), TypeClass::Decimal(b)) => Decimal128(38, a.max(b)),
                (TypeClass::Text, TypeClass::Text) => LargeUtf8,
                (TypeClass::Bytes, TypeClass::Bytes) => LargeBinary,
                (first, second) if first == second && first.is_temporal() => {
                    if get_tick_nanos(a) <= get_tick_nanos(b) { a.clone() } else { b.clone() }
                }
                _ => return None,
            }
        }
    })
}
