//! [`ArrayView`]: a lazy selection from a dataset.

use std::path::Path;
use std::sync::Arc;

use h5table_store::{Container, Dataset};
use serde::{Deserialize, Serialize};

use super::blocks::BlockReader;
use super::grid::AxisSlicer;
use super::{DType, Derivation, Frame, NdArray, Source, Subscript, keys, read};
use crate::location::normalize_path;
use crate::{Error, Result, bail, error};

/// The metadata of a dataset at the time the view was opened.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct DatasetInput {
    pub path: String,
    pub shape: Vec<u64>,
    pub chunk_shape: Vec<u64>,
    #[serde(rename = "element")]
    pub dtype: DType,
    pub big_endian: bool,
}

impl DatasetInput {
    pub fn open(container: &Arc<dyn Container>, path: &str) -> Result<(Self, Dataset)> {
        let dataset = Dataset::open(container.clone(), path)?;
        let info = dataset.info();
        let add_dataset_context = |error: Error| error.in_object(path);
        let (dtype, big_endian) =
            DType::from_datatype(&info.datatype).map_err(add_dataset_context)?;
        let count = info
            .shape
            .iter()
            .try_fold(1i64, |count, &len| count.checked_mul(len.max(1).try_into().ok()?));
        if count.is_none() {
            let shape = &info.shape;
            return Err(add_dataset_context(error!(
                Unsupported,
                "shape {shape:?} has 2^63 values or more"
            )));
        }
        let chunk_shape = dataset.chunk_shape().iter().map(|&len| len.max(1)).collect();
        let shape = info.shape.clone();
        Ok((Self { path: path.into(), shape, chunk_shape, dtype, big_endian }, dataset))
    }
}

/// A lazy selection from a numeric dataset. It is cheap to clone, and holds no open file.
#[derive(Clone, Serialize, Deserialize)]
pub struct ArrayView {
    pub(super) source: Source,
    /// The file that `source` is an optimised copy of, which must not change either.
    pub(super) original: Option<Source>,
    /// The dataset, or those that the values are derived from.
    pub(super) inputs: Vec<DatasetInput>,
    pub(super) frame: Frame,
    /// A stored value that is read as NaN.
    pub(super) missing: Option<f64>,
    pub(super) recipe: Option<String>,
    #[serde(skip)]
    pub(super) derivation: Option<Arc<dyn Derivation>>,
}

impl ArrayView {
    /// A view of the whole dataset at `path`, in the file at a path or URL.
    ///
    /// ```
    /// # use h5table::array::{ArrayOptions, ArraySlice, write_array};
    /// use h5table::array::ArrayView;
    ///
    /// # let directory = tempfile::tempdir()?;
    /// # let location = directory.path().join("run.h5");
    /// # let array = ArraySlice::new(&[2, 3], &[1, 2, 3, 4, 5, 6_i32]);
    /// # write_array(&location, "counts", array, &ArrayOptions::default())?;
    /// let counts = ArrayView::open(&location, "/counts")?;
    /// assert_eq!(counts.shape(), [2, 3]);
    ///
    /// let last_column = counts.slice(&[(..).into(), (-1).into()])?.read()?;
    /// assert_eq!(last_column.values::<i32>()?, [3, 6]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn open(location: impl AsRef<Path>, path: &str) -> Result<Self> {
        Source::open(location, |source, _| Self::open_in(source, path))
    }

    /// Like [`Self::open`], for a `file` opened by path or URL, possibly in a transaction.
    pub fn open_in_file(file: &crate::File, path: &str) -> Result<Self> {
        Source::open_file(file, |source, _| Self::open_in(source, path))
    }

    /// A view of the whole dataset at `path`.
    pub fn open_in(source: &Source, path: &str) -> Result<Self> {
        let path = normalize_path(path);
        source.read(|container| {
            let input = DatasetInput::open(container, &path)?.0;
            let source = source.with_external_files(container.as_ref())?;
            let mut frame =
                Frame::from_shape(path.rsplit('/').next().unwrap_or_default(), &input.shape);
            frame.metadata.extend([
                (keys::SOURCE.into(), source.name().into()),
                (keys::FINGERPRINT.into(), source.fingerprint()),
                (keys::DATASET.into(), path.clone()),
            ]);
            let units = container.attribute(&path, keys::UNITS)?.and_then(|units| units.as_text());
            frame.metadata.extend(units.map(|units| (keys::UNITS.into(), units)));
            Ok(Self {
                source,
                original: None,
                inputs: vec![input],
                frame,
                missing: None,
                recipe: None,
                derivation: None,
            })
        })
    }

    /// A float32 matrix whose rows are computed from the same rows of the whole `inputs`.
    ///
    /// `recipe` must be sufficient for [`Self::from_json`] to rebuild `derivation`.
    pub fn derived(
        inputs: &[Self],
        recipe: String,
        derivation: Arc<dyn Derivation>,
    ) -> Result<Self> {
        let rows = inputs.first().and_then(|first| first.inputs[0].shape.first().copied());
        let is_valid_input = |view: &Self| {
            matches!(view.inputs[0].shape[..], [len, _] if Some(len) == rows)
                && view.derivation.is_none()
        };
        let Some(rows) = rows.filter(|_| inputs.iter().all(is_valid_input)) else {
            bail!(Invalid, "{recipe} requires stored matrices with equal row counts");
        };
        let mut view = inputs[0].clone();
        inputs.iter().for_each(|input| view.source.add_external_files(&input.source));
        view.frame.metadata.insert(keys::FINGERPRINT.into(), view.source.fingerprint());
        view.inputs = inputs.iter().map(|input| input.inputs[0].clone()).collect();
        view.frame.axes = Frame::from_shape("", &[rows, derivation.width()]).axes;
        Ok(Self { recipe: Some(recipe), derivation: Some(derivation), ..view })
    }

    /// Replaces the name, axes and metadata. Axes may be shorter than the source's.
    pub fn with_frame(mut self, frame: Frame) -> Result<Self> {
        let shape = self.source_shape();
        let extents: Vec<_> = frame.axes.iter().map(|axis| axis.extent()).collect();
        if extents.len() != shape.len()
            || extents.iter().zip(&shape).any(|(len, max_len)| len > max_len)
        {
            return Err(self.add_error_context(error!(
                Invalid,
                "expected shape {extents:?}, found {shape:?}"
            )));
        }
        self.frame = frame;
        Ok(self)
    }

    /// Reads every float that equals `value` as NaN.
    pub fn with_missing(mut self, value: f64) -> Self {
        self.missing = Some(value);
        self
    }

    /// The file that the values are read from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The name, axes and metadata.
    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    /// The selected length of each axis.
    pub fn shape(&self) -> Vec<u64> {
        self.frame.shape()
    }

    /// The type of the values.
    pub fn dtype(&self) -> DType {
        if self.derivation.is_some() { DType::F32 } else { self.inputs[0].dtype }
    }

    /// The shape of the whole dataset.
    pub fn source_shape(&self) -> Vec<u64> {
        self.to_output_shape(&self.inputs[0].shape)
    }

    /// The shape of the blocks that are decoded at once.
    pub fn chunk_shape(&self) -> Vec<u64> {
        self.to_output_shape(&self.inputs[0].chunk_shape).iter().map(|&len| len.max(1)).collect()
    }

    fn to_output_shape(&self, shape: &[u64]) -> Vec<u64> {
        self.derivation.as_ref().map_or_else(|| shape.into(), |rows| vec![shape[0], rows.width()])
    }

    /// Narrows the view, with one subscript per leading axis. The rank does not change.
    pub fn slice(&self, subscripts: &[Subscript]) -> Result<Self> {
        let (subscript_count, rank) = (subscripts.len(), self.frame.axes.len());
        if subscript_count > rank {
            return Err(self.add_error_context(error!(
                OutOfRange,
                "got {subscript_count} subscripts for an array of rank {rank}"
            )));
        }
        let mut view = self.clone();
        for (axis, subscript) in view.frame.axes.iter_mut().zip(subscripts) {
            axis.select(subscript).map_err(|error| self.add_error_context(error))?;
        }
        Ok(view)
    }

    /// Replaces the selection along `axis`. `subscript` indexes the source, not the view.
    pub fn select(&self, axis: usize, subscript: &Subscript) -> Result<Self> {
        let mut view = self.clone();
        if let Some(axis) = view.frame.axes.get_mut(axis) {
            axis.selection = (0..axis.extent()).into();
        }
        let mut subscripts = vec![Subscript::from(..); axis.min(view.frame.axes.len())];
        subscripts.push(subscript.clone());
        view.slice(&subscripts)
    }

    /// Reads the selection into memory.
    pub fn read(&self) -> Result<NdArray> {
        self.with_block_reader(|block_reader| {
            read::read_selection(block_reader, self.frame.clone())
        })
    }

    /// For each axis, the lengths of chunk-aligned partitions. Together they form blocks of about
    /// `bytes` bytes.
    pub fn partitions(&self, bytes: u64) -> Vec<Vec<u64>> {
        let (shape, chunk_shape) = (self.shape(), self.chunk_shape());
        let chunk_len = shape.iter().zip(&chunk_shape).map(|(len, chunk)| len.min(chunk).max(&1));
        let mut chunk_budget = bytes / self.dtype().size() as u64 / chunk_len.product::<u64>();
        let mut partitions = Vec::new();
        for (axis, &chunk_len) in self.frame.axes.iter().zip(&chunk_shape).rev() {
            let slicer = AxisSlicer::new(&axis.selection, chunk_len);
            let chunks_per_partition = chunk_budget.min(slicer.count()).max(1);
            chunk_budget /= chunks_per_partition;
            let boundaries =
                (chunks_per_partition..slicer.count()).step_by(chunks_per_partition as usize);
            let ends = boundaries
                .map(|index| slicer.get_slice(index).offset)
                .chain([axis.selection.len()]);
            partitions.push(
                ends.scan(0, |start, end| Some(end - std::mem::replace(start, end))).collect(),
            );
        }
        partitions.reverse();
        partitions
    }

    /// Serialises the view, without its values, for another process.
    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|cause| error!(Invalid, "{cause}"))
    }

    /// Deserialises the output of [`Self::to_json`]. `derive` rebuilds a derivation from its
    /// recipe.
    pub fn from_json(
        json: &str,
        derive: impl FnOnce(&Source, &str) -> Result<Arc<dyn Derivation>>,
    ) -> Result<Self> {
        let mut view: Self = serde_json::from_str(json)
            .map_err(|cause| error!(Invalid, "invalid serialised view: {cause}"))?;
        view.derivation =
            view.recipe.as_ref().map(|recipe| derive(&view.source, recipe)).transpose()?;
        Ok(view)
    }

    /// Runs `operation` on the open datasets, checking the source before and after.
    pub(super) fn with_block_reader<T>(
        &self,
        operation: impl FnOnce(&BlockReader) -> Result<T>,
    ) -> Result<T> {
        self.check_original()?;
        let operation = |container: &_| operation(&BlockReader::open(self, container)?);
        let result = self.source.read(operation).map_err(|error| self.add_error_context(error))?;
        self.check_original().map(|()| result)
    }

    pub(super) fn check_original(&self) -> Result<()> {
        self.original.as_ref().map_or(Ok(()), Source::check_unchanged)
    }

    pub(super) fn add_error_context(&self, error: Error) -> Error {
        error.in_file(self.source.name()).in_object(&self.inputs[0].path)
    }
}
