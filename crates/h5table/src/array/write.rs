//! Stores arrays, encoding their chunks on all cores.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use h5table_codec::Preset;
use h5table_store::{Container, Dataset, DatasetInfo, Layout, Mode, ObjectKind, Options};

use super::source::location_to_str;
use super::{ArrayView, DType, NativeType, buffer, grid};
use crate::format::foreign::ancestors;
use crate::format::{ObjectReplacer, is_table_group, names};
use crate::location::normalize_path;
use crate::{Error, ErrorKind, File, Message, Result, bail, parallel};

/// The default chunk size, which fits in a core's cache.
const DEFAULT_CHUNK_BYTES: u64 = 256 << 10;
/// The maximum number of elements per chunk that the packed codec supports.
const MAX_CHUNK_ELEMENTS: u64 = 1 << 25;
/// The target size of a slab: the complete rows that are buffered and then encoded together.
const SLAB_BYTES: u64 = 16 << 20;
/// The default chunk shape limits one row of chunks to this size.
const MAX_SLAB_BYTES: u64 = 128 << 20;

/// Options for [`write_array`].
#[derive(Clone, Debug, Default)]
pub struct ArrayOptions {
    /// The compression preset.
    pub codec: Preset,
    /// The chunk shape. The default balances access along the first axis and along the others.
    pub chunk_shape: Option<Vec<u64>>,
    /// Whether to replace a dataset at the same path.
    pub overwrite: bool,
}

impl ArrayOptions {
    /// Sets [`Self::codec`].
    pub fn with_codec(self, codec: Preset) -> Self {
        Self { codec, ..self }
    }

    /// Sets [`Self::chunk_shape`].
    pub fn with_chunk_shape(self, chunk_shape: impl Into<Vec<u64>>) -> Self {
        Self { chunk_shape: Some(chunk_shape.into()), ..self }
    }

    /// Sets [`Self::overwrite`].
    pub fn with_overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }
}

/// Borrowed row-major elements with their shape: the input of [`write_array`].
#[derive(Clone, Copy, Debug)]
pub struct ArraySlice<'a> {
    dtype: DType,
    shape: &'a [u64],
    elements: &'a [u8],
}

impl<'a> ArraySlice<'a> {
    /// Borrows `values`. Writing fails if their number does not match `shape`.
    pub fn new<T: NativeType>(shape: &'a [u64], values: &'a [T]) -> Self {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// Like [`Self::new`], for a type known only at run time. `elements` are in native byte order.
    pub fn from_bytes(dtype: DType, shape: &'a [u64], elements: &'a [u8]) -> Self {
        Self { dtype, shape, elements }
    }
}

/// Writes `array` as the dataset `path` of a new or existing file, in one commit.
///
/// # Errors
/// [`ErrorKind::Invalid`] if the number of elements does not match the shape, or if an object
/// exists at `path`. [`ArrayOptions::overwrite`] permits replacing a dataset.
///
/// ```
/// use h5table::array::{ArrayOptions, ArraySlice, write_array};
///
/// # let directory = tempfile::tempdir()?;
/// # let location = directory.path().join("run.h5");
/// let array = ArraySlice::new(&[2, 2], &[0.5, 1.5, 2.5, 3.5_f64]);
/// let options = ArrayOptions::default().with_chunk_shape([1, 2]);
/// let view = write_array(&location, "/results/depth", array, &options)?;
/// assert_eq!(view.chunk_shape(), [1, 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn write_array(
    location: impl AsRef<Path>,
    path: &str,
    array: ArraySlice<'_>,
    options: &ArrayOptions,
) -> Result<ArrayView> {
    let location = location_to_str(location.as_ref())?;
    let file = File::open(location, Options { mode: Mode::Create, ..Options::default() })?;
    write_array_in(&file, path, array, options)
}

/// Like [`write_array`], for a `file` opened by path, possibly in a transaction.
pub fn write_array_in(
    file: &File,
    path: &str,
    array: ArraySlice<'_>,
    options: &ArrayOptions,
) -> Result<ArrayView> {
    let ArraySlice { dtype, shape, elements } = array;
    let path = normalize_path(path);
    let operation = |container: &Arc<dyn Container>| {
        let bytes =
            shape.iter().try_fold(dtype.size() as u64, |bytes, &len| bytes.checked_mul(len));
        if bytes != Some(elements.len() as u64) {
            bail!(
                Invalid,
                "{} bytes do not match a {dtype} array of shape {shape:?}",
                elements.len()
            );
        }
        // This may replace a column, so the indexes of any enclosing table must be verified again.
        for group in ancestors(&path) {
            if is_table_group(container.as_ref(), group)? {
                container.delete_attribute(group, names::EPOCH)?;
            }
        }
        match container.kind(&path)? {
            None => {}
            Some(ObjectKind::Dataset) if options.overwrite => {
                ObjectReplacer::new(container).delete(&path)?
            }
            Some(ObjectKind::Dataset) => {
                let message = Message::new("the dataset already exists; set ")
                    .with_option("overwrite")
                    .with_text(" to replace it");
                return Err(Error::from_message(ErrorKind::Invalid, message));
            }
            Some(_) => bail!(
                Invalid,
                "cannot write array: an object other than a dataset exists at this path"
            ),
        }
        let row_bytes = elements.len() / shape.first().map_or(1, |&rows| rows.max(1) as usize);
        write_dataset(container, &path, dtype, shape, options, &mut |rows, write| {
            write(&elements[rows.start as usize * row_bytes..rows.end as usize * row_bytes])
        })
    };
    file.write(operation).map_err(|error| error.in_file(file.name()).in_object(&path))?;
    ArrayView::open_in_file(file, &path)
}

/// Passes the elements of a range of rows to a callback.
pub(super) type RowSource<'a> =
    &'a mut dyn FnMut(Range<u64>, &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;

/// Creates a dataset and fills it, a slab of rows at a time.
pub(super) fn write_dataset(
    container: &Arc<dyn Container>,
    path: &str,
    dtype: DType,
    shape: &[u64],
    options: &ArrayOptions,
    read_rows: RowSource,
) -> Result<()> {
    let element_size = dtype.size() as u64;
    let mut info = DatasetInfo {
        datatype: dtype.to_datatype()?,
        shape: shape.into(),
        max_shape: shape.iter().copied().map(Some).collect(),
        layout: Layout::Contiguous { offset: None },
        filters: Vec::new(),
        fill: None,
    };
    if let Some((parent, _)) = path.rsplit_once('/').filter(|(parent, _)| !parent.is_empty()) {
        container.create_group(parent)?;
    }
    if shape.contains(&0) {
        return container.create_dataset(path, &info);
    }
    if shape.is_empty() {
        container.create_dataset(path, &info)?;
        return read_rows(0..1, &mut |scalar| {
            container.write(path, &[], &[], &h5table_store::Values::Fixed(scalar.into()))
        });
    }
    let chunk_shape = match &options.chunk_shape {
        Some(requested) => validate_chunk_shape(requested, shape)?,
        None => compute_balanced_chunk_shape(shape, element_size),
    };
    info.layout = Layout::Chunked(chunk_shape.clone());
    let row_bytes = shape[1..].iter().product::<u64>() * element_size;
    let height = (SLAB_BYTES / (row_bytes * chunk_shape[0])).max(1) * chunk_shape[0];
    let mut dataset = None;
    for start in (0..shape[0]).step_by(height as usize) {
        parallel::check_interrupt()?;
        let end = shape[0].min(start + height);
        let slab_shape = [&[end - start], &shape[1..]].concat();
        read_rows(start..end, &mut |elements| {
            let slab = Slab::new(elements, &slab_shape, &chunk_shape, dtype.size());
            let dataset = match &mut dataset {
                Some(dataset) => dataset,
                None => {
                    let sample = slab.copy_chunk(slab.chunk_count() / 2)?;
                    info.filters =
                        options.codec.choose_filters(info.datatype.element_type(), None, &sample);
                    container.create_dataset(path, &info)?;
                    dataset.insert(Dataset::open(container.clone(), path)?.into_writer())
                }
            };
            let first_chunk = start / chunk_shape[0] * slab.grid[1..].iter().product::<u64>();
            let encode = |index| dataset.encode(first_chunk + index, &slab.copy_chunk(index)?);
            for encoded in parallel::map((0..slab.chunk_count()).collect(), encode)? {
                dataset.write(encoded)?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn validate_chunk_shape(requested: &[u64], shape: &[u64]) -> Result<Vec<u64>> {
    let chunk_shape: Vec<_> =
        requested.iter().zip(shape).map(|(&chunk, &len)| chunk.min(len)).collect();
    if requested.len() != shape.len()
        || !(1..=MAX_CHUNK_ELEMENTS).contains(&chunk_shape.iter().product())
    {
        bail!(
            Invalid,
            "chunks {requested:?} must have the rank of {shape:?}, and 1 to 2^25 values"
        );
    }
    Ok(chunk_shape)
}

/// A chunk shape for which reading one row and reading along the first axis touch equally many
/// chunks.
fn compute_balanced_chunk_shape(shape: &[u64], element_size: u64) -> Vec<u64> {
    let max_elements = DEFAULT_CHUNK_BYTES / element_size;
    let (rows, row_len) = (shape[0], shape[1..].iter().product::<u64>());
    let split_evenly = |len: u64, max_len: u64| len.div_ceil(len.div_ceil(max_len.clamp(1, len)));
    let balanced = (max_elements as f64 * rows as f64 / row_len as f64).sqrt() as u64;
    let height = balanced
        .max(max_elements / row_len)
        .min(max_elements)
        .min(MAX_SLAB_BYTES / (row_len * element_size));
    let mut chunk_shape = vec![split_evenly(rows, height)];
    let mut remaining_elements = max_elements / chunk_shape[0];
    for (axis, &len) in shape.iter().enumerate().skip(1) {
        let fraction =
            (remaining_elements as f64 / shape[axis..].iter().product::<u64>() as f64).min(1.0);
        let chunk = split_evenly(
            len,
            (len as f64 * fraction.powf(1.0 / (shape.len() - axis) as f64)) as u64,
        );
        remaining_elements /= chunk;
        chunk_shape.push(chunk);
    }
    chunk_shape
}

/// Complete rows in memory, to be split into chunks.
struct Slab<'a> {
    elements: &'a [u8],
    shape: &'a [u64],
    chunk_shape: &'a [u64],
    grid: Vec<u64>,
    element_size: usize,
}

impl<'a> Slab<'a> {
    fn new(
        elements: &'a [u8],
        shape: &'a [u64],
        chunk_shape: &'a [u64],
        element_size: usize,
    ) -> Self {
        let grid = shape.iter().zip(chunk_shape).map(|(len, &chunk)| len.div_ceil(chunk)).collect();
        Self { elements, shape, chunk_shape, grid, element_size }
    }

    fn chunk_count(&self) -> u64 {
        self.grid.iter().product()
    }

    /// Copies the elements of one chunk, padded with zeros beyond the array's bounds.
    fn copy_chunk(&self, index: u64) -> Result<arrow::buffer::MutableBuffer> {
        let make_slice = |(axis, chunk): (usize, u64)| {
            let offset = chunk * self.chunk_shape[axis];
            grid::AxisSlice {
                chunk,
                offset,
                selection: (offset..self.shape[axis].min(offset + self.chunk_shape[axis])).into(),
            }
        };
        let slices: Vec<_> = grid::unravel_index(index, &self.grid)
            .into_iter()
            .enumerate()
            .map(make_slice)
            .collect();
        let (outer, last) = grid::split_last(&slices);
        let (source_strides, target_strides) =
            (grid::compute_strides(self.shape), grid::compute_strides(self.chunk_shape));
        let sources = grid::compute_run_offsets(outer, |axis, slice, position| {
            (slice.offset + position) * source_strides[axis]
        });
        let targets =
            grid::compute_run_offsets(outer, |axis, _, position| position * target_strides[axis]);
        let mut chunk = buffer::allocate(self.chunk_shape, self.element_size)?;
        let bytes = last.selection.len() as usize * self.element_size;
        for (source, target) in sources.into_iter().zip(targets) {
            let run =
                &self.elements[(source + last.offset) as usize * self.element_size..][..bytes];
            chunk[target as usize * self.element_size..][..bytes].copy_from_slice(run);
        }
        Ok(chunk)
    }
}
