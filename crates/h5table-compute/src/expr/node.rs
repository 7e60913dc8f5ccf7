//! A bound expression as a typed function of a batch.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::take;
use arrow::datatypes::DataType;

use super::Literal;
use crate::types::cast_explicit;
use crate::types::{TypeClass, cast, get_label_type, into_array_ref};
use crate::{Result, bail, error};

type Evaluate = dyn Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync;

/// Gives one value for each row. Text may come out as a dictionary, whatever `data_type` says.
#[derive(Clone)]
pub(super) struct Node {
    pub data_type: DataType,
    /// The value, if it is the same in every row.
    pub constant: Option<Literal>,
    evaluate: Arc<Evaluate>,
}

impl Node {
    pub fn new(
        data_type: DataType,
        evaluate: impl Fn(&RecordBatch) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self { data_type, constant: None, evaluate: Arc::new(evaluate) }
    }

    pub fn from_column(name: String, data_type: DataType) -> Self {
        Self::new(data_type, move |batch| {
            let column = batch.column_by_name(&name).cloned();
            column.ok_or_else(|| error!(NotFound, "the batch has no column '{name}'"))
        })
    }

    pub fn from_literal(value: &Literal) -> Result<Self> {
        Ok(Self { constant: Some(value.clone()), ..Self::from_scalar(value.to_array()?) })
    }

    /// Repeats the one value of `scalar` in every row.
    fn from_scalar(scalar: ArrayRef) -> Self {
        Self::new(scalar.data_type().clone(), move |batch| {
            Ok(take(&scalar, &UInt32Array::from_value(0, batch.num_rows()), None)?)
        })
    }

    /// Evaluates, once and now, a node that reads no column.
    pub fn fold_constant(self) -> Result<Self> {
        let options = RecordBatchOptions::new().with_row_count(Some(1));
        let schema = Arc::new(arrow::datatypes::Schema::empty());
        let scalar =
            self.evaluate(&RecordBatch::try_new_with_options(schema, Vec::new(), &options)?)?;
        Ok(Self { constant: Some(Literal::from_array(&scalar, 0)?), ..Self::from_scalar(scalar) })
    }

    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        (self.evaluate)(batch)
    }

    pub fn class(&self) -> TypeClass {
        TypeClass::of(&self.data_type)
    }

    pub fn map(
        self,
        data_type: DataType,
        kernel: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self::new(data_type, move |batch| kernel(&self.evaluate(batch)?))
    }

    pub fn zip(
        self,
        other: Node,
        data_type: DataType,
        kernel: impl Fn(&ArrayRef, &ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self::new(data_type, move |batch| kernel(&self.evaluate(batch)?, &other.evaluate(batch)?))
    }

    /// Converts as Arrow does: a number may round to a float.
    pub fn cast_lossy(self, to: &DataType) -> Self {
        self.cast_with(to, |array, to| cast(array, to))
    }

    /// Converts, failing on a value that would change.
    pub fn cast_exact(self, to: &DataType) -> Self {
        self.cast_with(to, cast_explicit)
    }

    fn cast_with(
        self,
        to: &DataType,
        convert: fn(&ArrayRef, &DataType) -> Result<ArrayRef>,
    ) -> Self {
        let target = to.clone();
        if let Some(Ok(scalar)) =
            self.constant.as_ref().map(|value| convert(&value.to_array()?, to))
        {
            return Self::from_scalar(scalar);
        }
        self.map(to.clone(), move |array| convert(array, &target))
    }

    /// The node as a truth value, or an error that names `operation`.
    pub fn into_boolean(self, operation: &str) -> Result<Self> {
        match self.class() {
            TypeClass::Bool | TypeClass::Null => Ok(self.cast_lossy(&DataType::Boolean)),
            _ => bail!(Schema, "{operation} needs a condition, not {}", self.data_type),
        }
    }

    /// The node as floats, or an error that names `operation`.
    pub fn into_float(self, operation: &str) -> Result<Self> {
        if !self.class().is_number() && self.class() != TypeClass::Null {
            bail!(Schema, "{operation} needs a number, not {}", get_label_type(&self.data_type));
        }
        Ok(self.cast_lossy(&DataType::Float64))
    }

    /// Applies `kernel` to text. Of a dictionary it sees each label once.
    pub fn map_text(
        self,
        operation: &str,
        data_type: DataType,
        kernel: impl Fn(&StringArray) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Self> {
        if !matches!(self.class(), TypeClass::Text | TypeClass::Null) {
            bail!(Schema, "{operation} needs text, not {}", get_label_type(&self.data_type));
        }
        Ok(self.map(data_type, move |array| match array.as_any_dictionary_opt() {
            Some(dictionary) if dictionary.values().len() < array.len() => {
                let results = kernel(cast(dictionary.values(), &DataType::Utf8)?.as_string())?;
                Ok(take(&results, dictionary.keys(), None)?)
            }
            _ => kernel(cast(array, &DataType::Utf8)?.as_string()),
        }))
    }

    /// True where the value is in `set`, or with `negated`, where it is not. Null stays null.
    pub fn test_membership(self, set: super::ValueSet, negated: bool) -> Self {
        self.map(DataType::Boolean, move |array| {
            let inside = set.matches(array)?;
            Ok(into_array_ref(BooleanArray::new(
                if negated { !&inside } else { inside },
                array.logical_nulls(),
            )))
        })
    }
}
