//! The store's container on a file that the caller has open in h5py.
//!
//! h5py has its own copy of libhdf5, so every request goes through `h5table._h5py`. Only positional
//! reads bypass it, on a separate file descriptor, without the GIL.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use h5table_codec::Filter;
use h5table_store::{
    Attribute, ChunkAddress, Container, DatasetInfo, Datatype, Error, ErrorKind, Layout, ObjectId,
    ObjectKind, Result, Values,
};
use pyo3::call::PyCallArgs;
use pyo3::exceptions::{PyException, PyKeyError, PyPermissionError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyList};

use crate::call;
use crate::error::OrRaise;

/// A filter's id, whether it is optional, its parameters and its name.
pub type FilterParts = (u16, bool, Vec<u32>, String);

/// A chunk as h5py lists it: its first element, skipped filters, offset and size.
type ChunkInfoParts = (Vec<u64>, u32, u64, u64);

/// Builds a `Filter` from its tuple form.
pub fn build_filter((id, optional, params, name): FilterParts) -> Filter {
    Filter { id, optional, params, name }
}

/// The bytes of a name that the library uses.
#[pyfunction]
pub fn encode_name(name: &str) -> std::borrow::Cow<'_, [u8]> {
    h5table_store::encode_name(name)
}

/// The name that the library uses for these bytes.
#[pyfunction]
pub fn decode_name(name: &[u8]) -> String {
    h5table_store::decode_name(name)
}

/// The type that numbers with an unusual bit layout are read as, in HDF5's serialised form.
#[pyfunction]
pub fn widen_datatype(encoded: &[u8]) -> PyResult<Option<Vec<u8>>> {
    Datatype::decode_widened(encoded)
        .and_then(|widened| widened.map(|datatype| datatype.encode()).transpose())
        .or_raise()
}

/// A file that is open in h5py.
pub struct H5py {
    object: Py<PyAny>,
    name: String,
    /// The same file, if its driver maps HDF5 addresses directly to byte offsets.
    direct_file: Option<fs::File>,
}

impl H5py {
    /// The file that contains the `h5py.Group`.
    pub fn new(group: &Bound<'_, PyAny>) -> PyResult<Self> {
        let object = group.py().import("h5table._h5py")?.call_method1("Container", (group,))?;
        call::register_h5py_lock(object.getattr("lock")?);
        let plain: Option<(PathBuf, u64, u64)> = object.call_method0("plain_file")?.extract()?;
        // A duplicate of h5py's descriptor would keep its lock alive after it closes the file.
        let plain = plain.and_then(|(path, device, inode)| {
            let file = fs::File::open(path).ok()?;
            let metadata = file.metadata().ok()?;
            (metadata.dev() == device && metadata.ino() == inode).then_some(file)
        });
        let name = object.getattr("name")?.str()?.to_string_lossy().into_owned();
        Ok(Self { object: object.unbind(), name, direct_file: plain })
    }

    fn with_container<T>(
        &self,
        path: &str,
        operation: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>,
    ) -> Result<T> {
        Python::attach(|py| {
            operation(self.object.bind(py)).map_err(|raised| {
                let is_filter = raised.get_type(py).name().is_ok_and(|name| name == "FilterError");
                let kind = match () {
                    () if is_filter => ErrorKind::Filter,
                    () if raised.is_instance_of::<PyKeyError>(py) => ErrorKind::NotFound,
                    () if raised.is_instance_of::<PyPermissionError>(py) => ErrorKind::ReadOnly,
                    () => ErrorKind::Hdf5,
                };
                let error = Error::new(kind, raised.value(py)).in_file(&self.name).in_object(path);
                if !raised.is_instance_of::<PyException>(py) {
                    call::defer_exception(raised);
                }
                error
            })
        })
    }

    /// Calls a method and extracts its result.
    fn call_and_extract<T: for<'py> FromPyObjectOwned<'py>>(
        &self,
        method: &str,
        path: &str,
        arguments: impl for<'py> PyCallArgs<'py>,
    ) -> Result<T> {
        self.with_container(path, |object| {
            object.call_method1(method, arguments)?.extract().map_err(Into::into)
        })
    }

    /// Calls a method and discards its result.
    fn call_method(
        &self,
        method: &str,
        path: &str,
        arguments: impl for<'py> PyCallArgs<'py>,
    ) -> Result<()> {
        self.with_container(path, |object| object.call_method1(method, arguments).map(drop))
    }
}

fn decode_datatype(encoded: &[u8]) -> PyResult<Datatype> {
    Datatype::decode(encoded).map_err(|error| PyValueError::new_err(error.to_string()))
}

fn import_values(datatype: &Datatype, values: &Bound<'_, PyAny>) -> PyResult<Values> {
    if values.is_none() {
        return Ok(Values::Null);
    }
    if let Ok(bytes) = values.cast::<PyBytes>() {
        return Ok(Values::Fixed(bytes.as_bytes().to_vec()));
    }
    let items = values.cast::<PyList>()?.iter();
    Ok(match datatype {
        Datatype::Reference { .. } => {
            let target = |item: Bound<'_, PyAny>| Ok(item.extract::<Option<u64>>()?.map(ObjectId));
            Values::References(items.map(target).collect::<PyResult<_>>()?)
        }
        Datatype::Compound { members, .. } => {
            let members = members.iter().zip(items);
            let members = members.map(|(member, values)| import_values(&member.datatype, &values));
            Values::Members(members.collect::<PyResult<_>>()?)
        }
        _ => {
            let bytes = |item: Bound<'_, PyAny>| Ok(item.cast::<PyBytes>()?.as_bytes().to_vec());
            Values::Variable(items.map(bytes).collect::<PyResult<_>>()?)
        }
    })
}

fn export_values<'py>(py: Python<'py>, values: &Values) -> PyResult<Bound<'py, PyAny>> {
    match values {
        Values::Fixed(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Values::Variable(elements) => Ok(PyList::new(py, elements)?.into_any()),
        _ => Err(PyTypeError::new_err("values of this type cannot be written through h5py")),
    }
}

impl Container for H5py {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn kind(&self, path: &str) -> Result<Option<ObjectKind>> {
        let kind: Option<String> = self.call_and_extract("kind", path, (path,))?;
        Ok(kind.map(|kind| match kind.as_str() {
            "group" => ObjectKind::Group,
            "dataset" => ObjectKind::Dataset,
            _ => ObjectKind::Other,
        }))
    }

    fn id(&self, path: &str) -> Result<ObjectId> {
        self.call_and_extract("id", path, (path,)).map(ObjectId)
    }

    fn children(&self, path: &str) -> Result<Vec<(String, Option<ObjectId>)>> {
        let children: Vec<(String, Option<u64>)> =
            self.call_and_extract("children", path, (path,))?;
        Ok(children.into_iter().map(|(name, id)| (name, id.map(ObjectId))).collect())
    }

    fn attribute_names(&self, path: &str) -> Result<Vec<String>> {
        self.call_and_extract("attribute_names", path, (path,))
    }

    fn attribute(&self, path: &str, name: &str) -> Result<Option<Attribute>> {
        self.with_container(path, |object| {
            let parts: Option<(PyBackedBytes, Vec<u64>, Bound<'_, PyAny>)> =
                object.call_method1("attribute", (path, name))?.extract()?;
            let Some((encoded, shape, values)) = parts else { return Ok(None) };
            let datatype = decode_datatype(&encoded)?;
            Ok(Some(Attribute { values: import_values(&datatype, &values)?, datatype, shape }))
        })
    }

    fn dataset(&self, path: &str) -> Result<DatasetInfo> {
        self.with_container(path, |object| {
            let parts: (PyBackedBytes, _, _, _, bool, Vec<FilterParts>, _) =
                object.call_method1("dataset", (path,))?.extract()?;
            let (encoded, shape, max_shape, layout, is_direct, filters, fill) = parts;
            let layout = match layout {
                (Some(chunk), _, _) if !is_direct => Layout::ChunkedIndirect(chunk),
                _ if !is_direct => Layout::Other,
                (Some(chunk), _, _) => Layout::Chunked(chunk),
                (None, true, offset @ Some(_)) if self.direct_file.is_some() => {
                    Layout::Contiguous { offset }
                }
                (None, true, _) => Layout::Contiguous { offset: None },
                (None, false, _) => Layout::Other,
            };
            let filters = filters.into_iter().map(build_filter).collect();
            Ok(DatasetInfo {
                datatype: decode_datatype(&encoded)?,
                shape,
                max_shape,
                layout,
                filters,
                fill,
            })
        })
    }

    fn chunks(&self, path: &str) -> Result<Option<Vec<ChunkAddress>>> {
        if self.direct_file.is_none() {
            return Ok(None);
        }
        let chunks: Option<Vec<ChunkInfoParts>> = self.call_and_extract("chunks", path, (path,))?;
        let address = |(start, skipped, offset, bytes): ChunkInfoParts| ChunkAddress {
            start: start.into(),
            offset,
            bytes,
            filter_mask: skipped,
        };
        Ok(chunks.map(|chunks| chunks.into_iter().map(address).collect()))
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let unsupported =
            || Error::new(ErrorKind::Unsupported, "this h5py driver has no positional reads");
        let read = |file: &fs::File| Ok(file.read_exact_at(out, offset)?);
        self.direct_file
            .as_ref()
            .ok_or_else(unsupported)
            .and_then(read)
            .map_err(|e| e.in_file(&self.name))
    }

    fn read_chunk(&self, path: &str, start: &[u64], out: &mut Vec<u8>) -> Result<Option<u32>> {
        let chunk: Option<(u32, PyBackedBytes)> =
            self.call_and_extract("read_chunk", path, (path, start))?;
        Ok(chunk.map(|(skipped, stored)| {
            stored[..].clone_into(out);
            skipped
        }))
    }

    fn read(&self, path: &str, start: &[u64], count: &[u64]) -> Result<Values> {
        self.with_container(path, |object| {
            let (encoded, values): (PyBackedBytes, Bound<'_, PyAny>) =
                object.call_method1("read", (path, start, count))?.extract()?;
            import_values(&decode_datatype(&encoded)?, &values)
        })
    }

    fn create_group(&self, path: &str) -> Result<()> {
        self.call_method("create_group", path, (path,))
    }

    fn create_dataset(&self, path: &str, info: &DatasetInfo) -> Result<()> {
        let chunk = info.layout.get_chunk_shape();
        let filters = info.filters.iter().map(|f| (f.id, f.optional, &f.params, &f.name));
        let (datatype, filters) = (info.datatype.encode()?, filters.collect::<Vec<_>>());
        let arguments = (path, datatype, &info.shape, &info.max_shape, chunk, filters, &info.fill);
        self.call_method("create_dataset", path, arguments)
    }

    fn resize(&self, path: &str, shape: &[u64]) -> Result<()> {
        self.call_method("resize", path, (path, shape))
    }

    fn write_chunk(&self, path: &str, start: &[u64], stored: &[u8], skipped: u32) -> Result<()> {
        self.call_method("write_chunk", path, (path, start, stored, skipped))
    }

    fn write(&self, path: &str, start: &[u64], count: &[u64], values: &Values) -> Result<()> {
        self.with_container(path, |object| {
            let values = export_values(object.py(), values)?;
            object.call_method1("write", (path, start, count, values)).map(drop)
        })
    }

    fn set_attribute(&self, path: &str, name: &str, value: &Attribute) -> Result<()> {
        let datatype = value.datatype.encode()?;
        self.with_container(path, |object| {
            let values = export_values(object.py(), &value.values)?;
            object
                .call_method1("set_attribute", (path, name, datatype, &value.shape, values))
                .map(drop)
        })
    }

    fn set_references(
        &self,
        path: &str,
        name: &str,
        targets: &[String],
        scalar: bool,
        standard: bool,
    ) -> Result<()> {
        if standard {
            let cause = "h5py cannot write standard references; open the file by its path";
            return Err(Error::new(ErrorKind::Unsupported, cause)
                .in_file(&self.name)
                .in_object(path));
        }
        self.call_method("set_references", path, (path, name, targets, scalar))
    }

    fn copy_attribute(&self, source: &str, target: &str, name: &str) -> Result<()> {
        self.call_method("copy_attribute", source, (source, target, name))
    }

    fn list_reference_targets(&self, path: &str) -> Result<Vec<ObjectId>> {
        let addresses: Vec<u64> = self.call_and_extract("list_reference_targets", path, (path,))?;
        Ok(addresses.into_iter().map(ObjectId).collect())
    }

    fn redirect_references(&self, path: &str, old: ObjectId, new_path: Option<&str>) -> Result<()> {
        self.call_method("redirect_references", path, (path, old.0, new_path))
    }

    fn create_link(&self, path: &str, target: &str) -> Result<()> {
        self.call_method("create_link", path, (path, target))
    }

    fn delete_attribute(&self, path: &str, name: &str) -> Result<()> {
        self.call_method("delete_attribute", path, (path, name))
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.call_method("delete", path, (path,))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.call_method("rename", from, (from, to))
    }

    fn barrier(&self) -> Result<()> {
        self.call_method("barrier", "/", ())
    }
}
