//! Builds result tables.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use arrow::datatypes::{Field, Schema};
use h5table::Result;
use h5table::array::Metadata;

/// Builds a record batch from columns of equal length, in insertion order.
#[derive(Default)]
pub struct TableBuilder {
    fields: Vec<Field>,
    arrays: Vec<ArrayRef>,
}

impl TableBuilder {
    pub fn with_field(mut self, field: Field, array: ArrayRef) -> Self {
        self.fields.push(field);
        self.arrays.push(array);
        self
    }

    pub fn with_array(self, name: &str, array: impl Array + 'static) -> Self {
        self.with_field(Field::new(name, array.data_type().clone(), true), Arc::new(array))
    }

    /// NaN becomes null.
    pub fn with_floats(self, name: &str, values: impl IntoIterator<Item = f64>) -> Self {
        self.with_array(
            name,
            values
                .into_iter()
                .map(|value| (!value.is_nan()).then_some(value))
                .collect::<Float64Array>(),
        )
    }

    pub fn with_integers(
        self,
        name: &str,
        values: impl IntoIterator<Item = Option<usize>>,
    ) -> Self {
        self.with_array(
            name,
            values.into_iter().map(|value| Some(value? as i64)).collect::<Int64Array>(),
        )
    }

    pub fn with_strings<'a>(
        self,
        name: &str,
        values: impl IntoIterator<Item = Option<&'a str>>,
    ) -> Self {
        self.with_array(name, values.into_iter().collect::<StringArray>())
    }

    pub fn with_velocities(self, vectors: impl Iterator<Item = [f64; 2]> + Clone) -> Self {
        self.with_floats("velocity", vectors.clone().map(|[x, y]| x.hypot(y)))
            .with_floats("velocity_x", vectors.clone().map(|[x, _]| x))
            .with_floats("velocity_y", vectors.map(|[_, y]| y))
    }

    /// Starts with a `time` column that repeats each of `times` `rows_per_step` times, or with no
    /// column if `times` is `None`.
    pub fn from_times(times: Option<&[i64]>, rows_per_step: usize) -> Self {
        let Some(times) = times else { return Self::default() };
        let repeated = times.iter().flat_map(|&time| std::iter::repeat_n(time, rows_per_step));
        Self::default().with_array("time", TimestampMillisecondArray::from_iter_values(repeated))
    }

    pub fn finish(self, metadata: Metadata) -> Result<RecordBatch> {
        Ok(RecordBatch::try_new(
            Arc::new(Schema::new_with_metadata(self.fields, metadata)),
            self.arrays,
        )?)
    }
}
