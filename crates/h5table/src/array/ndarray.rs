//! An array in memory.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BooleanArray, RecordBatch, make_array};
use arrow::buffer::MutableBuffer;

use super::{DType, Frame, NativeType, buffer, keys};
use crate::{Result, bail, error};

/// Values in row-major order, with their labels.
#[derive(Debug)]
pub struct NdArray {
    pub(super) frame: Frame,
    pub(super) dtype: DType,
    pub(super) elements: MutableBuffer,
}

impl NdArray {
    /// Creates an array from a copy of `elements`, which are in row-major order and native byte
    /// order. Fails if their size does not match `dtype` and the shape of `frame`.
    pub fn new(frame: Frame, dtype: DType, elements: &[u8]) -> Result<Self> {
        let mut array = Self::zeroed(frame, dtype)?;
        if array.elements.len() != elements.len() {
            let (bytes, shape) = (elements.len(), array.shape());
            bail!(Invalid, "{bytes} bytes do not match a {dtype} array of shape {shape:?}");
        }
        array.elements.copy_from_slice(elements);
        Ok(array)
    }

    pub(super) fn zeroed(frame: Frame, dtype: DType) -> Result<Self> {
        Ok(Self { elements: buffer::allocate(&frame.shape(), dtype.size())?, frame, dtype })
    }

    /// The name, axes and metadata.
    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> Vec<u64> {
        self.frame.shape()
    }

    /// The values in row-major order, without a copy.
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid) if `T` is not the Rust type of [`Self::dtype`], or if
    /// a stored boolean is neither 0 nor 1.
    ///
    /// ```
    /// use h5table::array::{DType, Frame, NdArray};
    ///
    /// let array = NdArray::new(Frame::from_shape("mask", &[3]), DType::U8, &[4, 5, 6])?;
    /// assert_eq!(array.values::<u8>()?, [4, 5, 6]);
    /// assert!(array.values::<i8>().is_err());
    /// # Ok::<(), h5table::Error>(())
    /// ```
    pub fn values<T: NativeType>(&self) -> Result<&[T]> {
        let (actual, requested) = (self.dtype, T::DTYPE);
        if actual != requested {
            bail!(Invalid, "cannot access {actual} values as {requested}");
        }
        // An empty buffer may be misaligned.
        if self.elements.is_empty() {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(&self.elements)
            .map_err(|_| error!(Invalid, "the array contains an invalid {actual} value"))
    }

    /// The bytes of the values, in row-major order and native byte order.
    pub fn as_bytes(&self) -> &[u8] {
        &self.elements
    }

    /// The values, widened to float64.
    pub fn to_f64(&self) -> Result<Vec<f64>> {
        let mut values = Vec::new();
        self.dtype.widen_to_f64(&self.elements, &mut values)?;
        Ok(values)
    }

    /// Returns the frame and the element buffer.
    pub fn into_parts(self) -> (Frame, MutableBuffer) {
        (self.frame, self.elements)
    }

    /// Copies the range `slice_rows` of the first axis.
    pub(super) fn slice_rows(&self, rows: Range<u64>) -> Result<Self> {
        let mut frame = self.frame.clone();
        let row_bytes = self.elements.len() / frame.axes[0].selection.len() as usize;
        let bytes = rows.start as usize * row_bytes..rows.end as usize * row_bytes;
        frame.axes[0].selection = frame.axes[0].selection.slice(rows);
        Self::new(frame, self.dtype, &self.elements[bytes])
    }

    /// The values as one Arrow array, without a copy.
    pub fn into_arrow(self) -> Result<ArrayRef> {
        if self.dtype == DType::Bool {
            let flags = self.elements.iter().map(|&byte| byte != 0);
            return Ok(Arc::new(BooleanArray::new(flags.collect(), None)));
        }
        let data = ArrayData::builder(self.dtype.data_type()?)
            .len(self.elements.len() / self.dtype.size())
            .add_buffer(self.elements.into());
        Ok(make_array(data.build()?))
    }

    /// Combines arrays with the same axes into one long-form table, with a value column for each.
    pub fn build_long_form(arrays: Vec<Self>) -> Result<RecordBatch> {
        let Some(mut frame) = arrays.first().map(|first| first.frame.clone()) else {
            bail!(Invalid, "a long-form table requires at least one array");
        };
        // Columns can differ in these, so the table lists them in the columns' order.
        for key in [keys::REDUCTION, keys::UNITS] {
            let entries = arrays.iter().map(|array| array.frame.metadata.get(key));
            let entries: Vec<_> = entries.map(|text| text.map_or("", String::as_str)).collect();
            if entries.iter().any(|text| *text != entries[0]) {
                frame.metadata.insert(key.into(), entries.join(","));
            }
        }
        let to_column = |array: Self| Ok((array.frame.name.clone(), array.into_arrow()?));
        frame.build_long_form(arrays.into_iter().map(to_column).collect::<Result<_>>()?)
    }
}
