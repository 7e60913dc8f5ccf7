//! One growing dictionary for a column whose batches may each have their own.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, make_array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashMap;

use crate::Result;
use crate::types::{cast, get_label_type, into_array_ref};

/// Labels in the order that they were first seen, so a code never changes.
pub(super) struct Labels {
    values: ArrayRef,
    converter: RowConverter,
    codes: HashMap<Vec<u8>, u32>,
    /// The last dictionary seen and its codes here: batches usually share one.
    last: Option<(ArrayRef, ArrayRef)>,
}

impl Labels {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let labels = get_label_type(data_type);
        let converter = RowConverter::new(vec![SortField::new(labels.clone())])?;
        Ok(Self { values: new_empty_array(labels), converter, codes: HashMap::new(), last: None })
    }

    /// The code of each row, as `UInt32`. Labels that are new are added.
    pub fn encode(&mut self, array: &ArrayRef) -> Result<ArrayRef> {
        let Some(dictionary) = array.as_any_dictionary_opt() else {
            return self.intern_labels(array);
        };
        let labels = dictionary.values();
        let codes = match &self.last {
            Some((seen, codes)) if seen.to_data().ptr_eq(&labels.to_data()) => codes.clone(),
            _ => self.intern_labels(labels)?,
        };
        self.last = Some((labels.clone(), codes.clone()));
        Ok(take(&codes, dictionary.keys(), None)?)
    }

    fn intern_labels(&mut self, labels: &ArrayRef) -> Result<ArrayRef> {
        let labels = cast(labels, self.values.data_type())?;
        let rows = self.converter.convert_columns(std::slice::from_ref(&labels))?;
        let mut added = Vec::new();
        let codes = rows.iter().enumerate().map(|(position, row)| {
            let next = self.codes.len() as u32;
            labels.is_valid(position).then(|| {
                *self.codes.entry_ref(row.data()).or_insert_with(|| {
                    added.push(position as u32);
                    next
                })
            })
        });
        let codes: UInt32Array = codes.collect();
        if !added.is_empty() {
            self.values =
                concat(&[&self.values, &take(&labels, &UInt32Array::from(added), None)?])?;
        }
        Ok(into_array_ref(codes))
    }

    /// The labels, in the order of their codes.
    pub fn values(&self) -> &ArrayRef {
        &self.values
    }

    /// The array of type `to`, a dictionary, that has these codes.
    pub fn decode(&self, codes: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let DataType::Dictionary(code_type, _) = to else {
            return Ok(take(&self.values, codes, None)?);
        };
        let data = cast(codes, code_type)?.to_data().into_builder();
        Ok(make_array(data.data_type(to.clone()).child_data(vec![self.values.to_data()]).build()?))
    }
}
