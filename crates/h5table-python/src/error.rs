//! The one conversion from the library's errors to Python's exceptions.

use h5table::{Error, ErrorKind, Message, OptionHint};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

/// Converts the error of a library result to a Python exception.
pub trait OrRaise<T> {
    /// Returns the value, or the corresponding exception.
    fn or_raise(self) -> PyResult<T>;
}

impl<T, E: Into<Error>> OrRaise<T> for Result<T, E> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| to_exception(error.into()))
    }
}

/// Renders `message` with each option as a Python keyword argument.
pub fn render_message(message: &Message) -> String {
    message.render(|OptionHint { name, value }| match (*name, value.as_deref()) {
        (_, None) => format!("`{name}`"),
        ("quote", Some("none")) => "`quote=''`".to_owned(),
        (_, Some("true")) => format!("`{name}=True`"),
        (_, Some("")) => format!("`{name}` ''"),
        (_, Some(value)) => format!("`{name}` {value}"),
    })
}

/// Converts `error` to the Python exception for its kind.
pub fn to_exception(error: Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Io(kind) => {
            return std::io::Error::new(*kind, render_message(&error.to_message())).into();
        }
        ErrorKind::Interrupted => return PyKeyboardInterrupt::new_err(()),
        ErrorKind::NotFound => "NotFoundError",
        ErrorKind::OutOfRange => "OutOfRangeError",
        ErrorKind::Invalid | ErrorKind::Schema => "SchemaError",
        ErrorKind::ReservedName => "ReservedNameError",
        ErrorKind::FillValue => "FillValueError",
        ErrorKind::OversizedString { .. } => "OversizedStringError",
        ErrorKind::Constraint => "ConstraintError",
        ErrorKind::Overflow => "RangeError",
        ErrorKind::Conformance => "ConformanceError",
        ErrorKind::Reference => "ObjectReferenceError",
        ErrorKind::Version => "VersionError",
        ErrorKind::StaleIndex => "StaleIndexError",
        ErrorKind::Changed => "ChangedError",
        ErrorKind::Unsupported => "UnsupportedError",
        ErrorKind::Filter => "FilterError",
        ErrorKind::Busy => "BusyError",
        ErrorKind::ReadOnly => "ReadOnlyError",
        ErrorKind::Damaged | ErrorKind::Hdf5 => "StorageError",
        _ => "H5ColError",
    };
    Python::attach(|py| {
        instantiate_exception(py, class, &error).map_or_else(|failure| failure, PyErr::from_value)
    })
}

fn instantiate_exception<'py>(
    py: Python<'py>,
    class: &str,
    error: &Error,
) -> PyResult<Bound<'py, PyAny>> {
    let class = py.import("h5table.exceptions")?.getattr(class)?;
    let ErrorKind::OversizedString { value, max_bytes, row } = error.kind() else {
        return class.call1((render_message(&error.to_message()),));
    };
    let arguments = (String::from_utf8_lossy(value), max_bytes, value.len());
    let instance = class.call(arguments, Some(&[("index", row)].into_py_dict(py)?))?;
    instance.setattr("args", (render_message(&error.to_message()),))?;
    Ok(instance)
}
