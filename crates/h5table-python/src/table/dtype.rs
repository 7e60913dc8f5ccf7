//! HDF5 datatypes as NumPy dtypes and back, with the metadata that h5py uses.

use h5table::error;
use h5table_store::{Attribute, Datatype, Member, Padding, Values};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyByteArray, PyBytes, PyDict, PyString, PyTuple};

use crate::error::to_exception;

/// The datatype that h5py would store for `dtype`.
pub fn to_hdf5_datatype(dtype: &Bound<'_, PyArrayDescr>) -> PyResult<Datatype> {
    let py = dtype.py();
    let metadata = dtype.getattr("metadata")?;
    let get_metadata = |key: &str| metadata.get_item(key).ok();
    let bytes = dtype.itemsize();
    let big_endian = dtype.getattr("str")?.extract::<String>()?.starts_with('>');
    let unsupported = || to_exception(error!(Unsupported, "HDF5 has no type for NumPy's {dtype}"));
    if let Some(names) = dtype.names() {
        let members = names.into_iter().map(|name| {
            let (member, offset) = dtype.get_field(&name)?;
            Ok(Member { name, offset, datatype: to_hdf5_datatype(&member)? })
        });
        return Ok(Datatype::Compound { bytes, members: members.collect::<PyResult<_>>()? });
    }
    if dtype.has_subarray() {
        let shape = dtype.shape().into_iter().map(|length| length as u64).collect();
        return Ok(Datatype::Array { shape, base: Box::new(to_hdf5_datatype(&dtype.base())?) });
    }
    Ok(match dtype.kind() {
        b'b' => Datatype::boolean(),
        kind @ (b'i' | b'u') => {
            let base = Datatype::Int { bytes, signed: kind == b'i', big_endian };
            let Some(members) = get_metadata("enum") else { return Ok(base) };
            let members = members.cast::<PyDict>()?.items().extract()?;
            Datatype::Enum { base: Box::new(base), members }
        }
        b'f' if bytes <= 8 => Datatype::Float { bytes, big_endian },
        b'c' if bytes <= 16 => {
            let datatype = Datatype::Float { bytes: bytes / 2, big_endian };
            let part = |name: &str, offset| Member {
                name: name.into(),
                offset,
                datatype: datatype.clone(),
            };
            Datatype::Compound { bytes, members: vec![part("r", 0), part("i", bytes / 2)] }
        }
        b'S' if bytes > 0 => {
            let utf8 =
                get_metadata("h5py_encoding").map_or(Ok(false), |encoding| encoding.eq("utf-8"))?;
            Datatype::Text { bytes, padding: Padding::Null, utf8 }
        }
        b'V' if bytes > 0 => Datatype::Opaque { bytes, tag: String::new() },
        b'O' => match get_metadata("vlen").ok_or_else(unsupported)? {
            item if item.is(py.get_type::<PyString>()) => Datatype::VarText { utf8: true },
            item if item.is(py.get_type::<PyBytes>()) => Datatype::VarText { utf8: false },
            item => Datatype::VarLen(Box::new(to_hdf5_datatype(&PyArrayDescr::new(py, item)?)?)),
        },
        _ => return Err(unsupported()),
    })
}

/// The dtype that h5py would show for `datatype`.
pub fn to_numpy_dtype<'py>(py: Python<'py>, datatype: &Datatype) -> PyResult<Bound<'py, PyAny>> {
    let class = py.get_type::<PyArrayDescr>();
    let make_numeric = |kind: char, bytes: usize, big_endian: bool| {
        class.call1((format!("{}{kind}{bytes}", if big_endian { '>' } else { '<' }),))
    };
    let with_metadata = |base: Bound<'py, PyAny>, key: &str, value: Bound<'py, PyAny>| {
        let metadata = [(key, value)].into_py_dict(py)?;
        class.call((base,), Some(&[("metadata", metadata)].into_py_dict(py)?))
    };
    let text = |text: &str| text.into_bound_py_any(py);
    match datatype {
        _ if datatype.is_boolean() => class.call1(("?",)),
        Datatype::Int { bytes: bytes @ (1 | 2 | 4 | 8), signed, big_endian } => {
            make_numeric(if *signed { 'i' } else { 'u' }, *bytes, *big_endian)
        }
        Datatype::Float { bytes, big_endian } => make_numeric('f', *bytes, *big_endian),
        Datatype::Text { bytes, utf8, .. } => {
            let encoding = text(if *utf8 { "utf-8" } else { "ascii" })?;
            with_metadata(text(&format!("S{bytes}"))?, "h5py_encoding", encoding)
        }
        Datatype::VarText { utf8: true } => {
            with_metadata(text("O")?, "vlen", py.get_type::<PyString>().into_any())
        }
        Datatype::VarText { utf8: false } => {
            with_metadata(text("O")?, "vlen", py.get_type::<PyBytes>().into_any())
        }
        Datatype::VarLen(item) => with_metadata(text("O")?, "vlen", to_numpy_dtype(py, item)?),
        Datatype::Enum { base, members } => with_metadata(
            to_numpy_dtype(py, base)?,
            "enum",
            members.iter().cloned().into_py_dict(py)?.into_any(),
        ),
        Datatype::Array { shape, base } => {
            class.call1(((to_numpy_dtype(py, base)?, PyTuple::new(py, shape)?),))
        }
        Datatype::Compound { bytes, members } => {
            if let [real, imaginary] = &members[..]
                && (real.name.as_str(), imaginary.name.as_str()) == ("r", "i")
                && let Datatype::Float { bytes: part @ (4 | 8), big_endian } = real.datatype
                && (imaginary.datatype == real.datatype
                    && imaginary.offset == part
                    && *bytes == 2 * part)
            {
                return make_numeric('c', *bytes, big_endian);
            }
            let layout = PyDict::new(py);
            let formats = members.iter().map(|member| to_numpy_dtype(py, &member.datatype));
            layout
                .set_item("names", members.iter().map(|member| &member.name).collect::<Vec<_>>())?;
            layout.set_item("formats", formats.collect::<PyResult<Vec<_>>>()?)?;
            if !datatype.is_variable() {
                layout.set_item(
                    "offsets",
                    members.iter().map(|member| member.offset).collect::<Vec<_>>(),
                )?;
                layout.set_item("itemsize", bytes)?;
            }
            class.call1((layout,))
        }
        _ => class.call1((format!("V{}", datatype.size()),)),
    }
}

/// A writable array of the elements in `bytes`.
pub fn to_numpy_array<'py>(
    py: Python<'py>,
    datatype: &Datatype,
    bytes: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    py.import("numpy")?
        .call_method1("frombuffer", (PyByteArray::new(py, bytes), to_numpy_dtype(py, datatype)?))
}

/// An attribute from text, a list of strings, or anything that NumPy converts to an array.
pub fn to_hdf5_attribute(value: &Bound<'_, PyAny>) -> PyResult<Attribute> {
    if let Ok(text) = value.extract::<String>() {
        return Ok(Attribute::text(&text));
    }
    let array = value.py().import("numpy")?.call_method1("asarray", (value,))?;
    let array = array.cast_into::<PyUntypedArray>()?;
    if matches!(array.dtype().kind(), b'U' | b'T' | b'O') {
        return Ok(Attribute::texts(&array.call_method0("tolist")?.extract::<Vec<String>>()?));
    }
    Ok(Attribute {
        datatype: to_hdf5_datatype(&array.dtype())?,
        shape: array.shape().iter().map(|&length| length as u64).collect(),
        values: Values::Fixed(array.call_method0("tobytes")?.extract()?),
    })
}

/// Attributes as a dict.
pub fn convert_attributes<'py>(
    py: Python<'py>,
    attributes: &[(String, Attribute)],
) -> PyResult<Bound<'py, PyDict>> {
    // As in h5py, a name that is not UTF-8 is returned as bytes.
    let convert_name = |name: &str| match String::from_utf8(h5table_store::encode_name(name).into())
    {
        Ok(text) => text.into_bound_py_any(py),
        Err(invalid) => invalid.as_bytes().into_bound_py_any(py),
    };
    let values = attributes
        .iter()
        .map(|(name, value)| Ok((convert_name(name)?, convert_attribute(py, value)?)));
    values.collect::<PyResult<Vec<_>>>()?.into_py_dict(py)
}

/// An attribute as text, a list of strings, a NumPy scalar or an array. References give `None`.
fn convert_attribute<'py>(py: Python<'py>, attribute: &Attribute) -> PyResult<Bound<'py, PyAny>> {
    match (attribute.as_texts(), &attribute.values) {
        (Some(texts), _) if attribute.shape.is_empty() => texts.concat().into_bound_py_any(py),
        (Some(texts), _) => texts.into_bound_py_any(py),
        (None, Values::Fixed(bytes)) => {
            let flat = to_numpy_array(py, &attribute.datatype, bytes)?;
            let inner: Vec<u64> = flat.getattr("shape")?.extract()?;
            let shape = [&attribute.shape[..], &inner[1..]].concat();
            flat.call_method1("reshape", (shape,))?.get_item(())
        }
        _ => Ok(py.None().into_bound(py)),
    }
}
