//! Array views, their batches, and the labels of arrays in memory.

use std::sync::{Mutex, PoisonError};

use h5table::array::{
    self, ArrayOptions, ArraySlice, BatchSize, DType, Metadata, NdArray, ReduceOptions, Statistic,
    Subscript,
};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PySlice};

use crate::call::run;
use crate::convert::{self, buffers};
use crate::error::OrRaise;
use crate::rows::{Rows, Stream};
use crate::transaction::{Access, resolve_file};
use h5table::{Mode, Options};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<ArrayView>()?;
    module.add_class::<ArrayBatches>()?;
    module.add_class::<Frame>()
}

/// An array in memory: a NumPy array, and its labels.
type LabelledArray<'py> = (Bound<'py, PyAny>, Frame);

fn to_labelled_array(py: Python<'_>, array: NdArray) -> PyResult<LabelledArray<'_>> {
    let dtype = array.dtype();
    let (frame, elements) = array.into_parts();
    let flat = buffers::into_numpy(py, elements.into(), dtype.name())?;
    Ok((flat.call_method1("reshape", (frame.shape(),))?, Frame(frame)))
}

fn get_dtype(array: &Bound<'_, PyAny>) -> PyResult<DType> {
    array.getattr("dtype")?.getattr("name")?.extract::<String>()?.parse().or_raise()
}

fn to_subscript(key: &Bound<'_, PyAny>) -> PyResult<Subscript> {
    if let Ok(slice) = key.cast::<PySlice>() {
        let get_bound = |name| slice.getattr(name)?.extract::<Option<i64>>();
        let step = get_bound("step")?.unwrap_or(1);
        return Ok(Subscript::Slice { start: get_bound("start")?, stop: get_bound("stop")?, step });
    }
    // A mask must not be read as the indexes 0 and 1.
    let extract_index =
        |key: &Bound<'_, PyAny>| key.extract().ok().filter(|_| !key.is_instance_of::<PyBool>());
    let extract_list =
        || key.try_iter().ok()?.map(|item| extract_index(&item.ok()?)).collect::<Option<_>>();
    extract_index(key)
        .map(Subscript::Index)
        .or_else(|| extract_list().map(Subscript::List))
        .ok_or_else(|| {
            PyTypeError::new_err(
                "a subscript must be an integer, a forward slice, or ascending integers",
            )
        })
}

/// The name, axes and metadata of an array.
#[pyclass(frozen, module = "h5table._core")]
pub struct Frame(array::Frame);

#[pymethods]
impl Frame {
    #[new]
    fn new(json: &str) -> PyResult<Self> {
        serde_json::from_str(json).map(Self).map_err(std::io::Error::from).or_raise()
    }

    fn __getnewargs__(&self) -> PyResult<(String,)> {
        serde_json::to_string(&self.0).map(|json| (json,)).map_err(std::io::Error::from).or_raise()
    }

    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    #[getter]
    fn shape(&self) -> Vec<u64> {
        self.0.shape()
    }

    #[getter]
    fn dims(&self) -> Vec<&str> {
        self.0.axes.iter().map(array::Axis::name).collect()
    }

    #[getter]
    fn metadata(&self) -> Metadata {
        self.0.metadata.clone()
    }

    fn axis_number(&self, axis: &str) -> PyResult<usize> {
        self.0.find_axis_index(axis).or_raise()
    }

    /// Each coordinate's name, dimension and values.
    fn coordinates<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<Vec<(String, &str, Bound<'py, PyAny>)>> {
        let mut coordinates = Vec::new();
        for axis in &self.0.axes {
            for (name, values) in axis.coordinates() {
                coordinates.push((name, axis.name(), convert::to_numpy(py, values)?));
            }
        }
        Ok(coordinates)
    }

    #[staticmethod]
    fn long_form(
        py: Python<'_>,
        arrays: Vec<(Bound<'_, PyAny>, Bound<'_, Self>)>,
    ) -> PyResult<Rows> {
        let copy_array = |(values, frame): &(Bound<'_, PyAny>, Bound<'_, Self>)| {
            NdArray::new(frame.get().0.clone(), get_dtype(values)?, &buffers::from_numpy(values)?)
                .or_raise()
        };
        let arrays = arrays.iter().map(copy_array).collect::<PyResult<_>>()?;
        run(py, || NdArray::build_long_form(arrays).map(Rows::from))
    }
}

/// A lazy selection from a numeric dataset.
#[pyclass(frozen, module = "h5table._core")]
pub struct ArrayView(pub array::ArrayView);

#[pymethods]
impl ArrayView {
    #[new]
    fn new(py: Python<'_>, json: &str) -> PyResult<Self> {
        run(py, || h5table_ras::view_from_json(json).map(Self))
    }

    fn __getnewargs__(&self) -> PyResult<(String,)> {
        Ok((self.0.to_json().or_raise()?,))
    }

    #[staticmethod]
    fn open(py: Python<'_>, location: &str, path: &str) -> PyResult<Self> {
        let file = run(py, || h5table::File::open(location, Options::default()))?;
        let file = resolve_file(py, &file, Access::Read)?;
        run(py, || array::ArrayView::open_in_file(&file, path).map(Self))
    }

    #[staticmethod]
    fn write(
        location: &str,
        path: &str,
        values: &Bound<'_, PyAny>,
        codec: &str,
        chunk_shape: Option<Vec<u64>>,
        overwrite: bool,
    ) -> PyResult<Self> {
        let options = ArrayOptions { codec: to_preset(codec)?, chunk_shape, overwrite };
        let (dtype, elements) = (get_dtype(values)?, buffers::from_numpy(values)?);
        let shape: Vec<u64> = values.getattr("shape")?.extract()?;
        let py = values.py();
        let file = run(py, || {
            h5table::File::open(location, Options { mode: Mode::Create, ..Options::default() })
        })?;
        let file = resolve_file(py, &file, Access::Write)?;
        run(py, || {
            array::write_array_in(
                &file,
                path,
                ArraySlice::from_bytes(dtype, &shape, &elements),
                &options,
            )
            .map(Self)
        })
    }

    #[getter]
    fn frame(&self) -> Frame {
        Frame(self.0.frame().clone())
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype().name()
    }

    #[getter]
    fn chunks(&self) -> Vec<u64> {
        self.0.chunk_shape()
    }

    fn slice(&self, keys: Vec<Bound<'_, PyAny>>) -> PyResult<Self> {
        let subscripts = keys.iter().map(to_subscript).collect::<PyResult<Vec<_>>>()?;
        self.0.slice(&subscripts).map(Self).or_raise()
    }

    fn select(&self, axis: usize, key: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.0.select(axis, &to_subscript(key)?).map(Self).or_raise()
    }

    fn without_zero_ends(&self, py: Python<'_>) -> PyResult<Self> {
        run(py, || self.0.trim_zeros().map(Self))
    }

    fn read<'py>(&self, py: Python<'py>) -> PyResult<LabelledArray<'py>> {
        to_labelled_array(py, run(py, || self.0.read())?)
    }

    fn batches(&self, rows: Option<i64>, bytes: i64) -> PyResult<ArrayBatches> {
        let clamp_to_u64 = |value: i64| value.max(0).unsigned_abs();
        let size = rows.map_or(BatchSize::Bytes(clamp_to_u64(bytes)), |rows| {
            BatchSize::Rows(clamp_to_u64(rows))
        });
        Ok(ArrayBatches(Mutex::new(self.0.batches(size).or_raise()?)))
    }

    fn long_form(&self, py: Python<'_>) -> PyResult<Stream> {
        run(py, || self.0.to_long_form().map(Stream::from))
    }

    fn long_form_rows(&self, py: Python<'_>) -> PyResult<Rows> {
        run(py, || NdArray::build_long_form(vec![self.0.read()?]).map(Rows::from))
    }

    fn reduce<'py>(
        &self,
        py: Python<'py>,
        statistics: Vec<String>,
        axes: Vec<usize>,
        dtype: Option<&str>,
        ddof: u32,
    ) -> PyResult<Vec<LabelledArray<'py>>> {
        let results = run(py, || {
            let statistics = statistics
                .iter()
                .map(|name| name.parse())
                .collect::<h5table::Result<Vec<Statistic>>>()?;
            self.0.reduce(
                &statistics,
                &ReduceOptions { axes, dtype: dtype.map(str::parse).transpose()?, ddof },
            )
        })?;
        results.into_iter().map(|result| to_labelled_array(py, result)).collect()
    }

    fn optimize(&self, py: Python<'_>, destination: &str, codec: &str) -> PyResult<Self> {
        let codec = to_preset(codec)?;
        run(py, || self.0.optimize(destination, codec).map(Self))
    }

    fn partitions(&self, bytes: u64) -> Vec<Vec<u64>> {
        self.0.partitions(bytes)
    }
}

fn to_preset(codec: &str) -> PyResult<h5table_codec::Preset> {
    codec.parse().map_err(|cause| h5table::error!(Invalid, "{cause}")).or_raise()
}

/// An iterator over consecutive batches of a view.
#[pyclass(frozen, module = "h5table._core")]
pub struct ArrayBatches(Mutex<array::ArrayBatches>);

#[pymethods]
impl ArrayBatches {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<LabelledArray<'py>>> {
        let next =
            run(py, || self.0.lock().unwrap_or_else(PoisonError::into_inner).next().transpose())?;
        next.map(|batch| to_labelled_array(py, batch)).transpose()
    }
}
