//! The one error type. Callers add the file and the object as it propagates.

use std::fmt;
use std::sync::Arc;

use arrow_schema::ArrowError;

use crate::Message;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in classes that callers can act on.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A call to the operating system or the network failed.
    Io(std::io::ErrorKind),
    /// The file is not HDF5, or its content is inconsistent.
    Damaged,
    /// A filter is unknown, or failed to encode.
    Filter,
    /// A lock was not acquired within the timeout.
    Busy,
    /// The file was opened for reading only.
    ReadOnly,
    /// libhdf5 or h5py failed for another reason.
    Hdf5,
    /// No column, table, object or index has that name.
    NotFound,
    /// A row position or subscript is outside the data.
    OutOfRange,
    /// An argument, a value or an input file is not acceptable.
    Invalid,
    /// A schema, an expression or a batch does not fit the table.
    Schema,
    /// H5Col reserves that name.
    ReservedName,
    /// A fill value is unusable, or the data holds it.
    FillValue,
    /// Text is longer than its column's declared width.
    OversizedString {
        /// The text.
        value: Vec<u8>,
        /// The column's width.
        max_bytes: usize,
        /// The index of the row in its batch.
        row: usize,
    },
    /// A value breaks one of the table's constraints.
    Constraint,
    /// A result does not fit its type.
    Overflow,
    /// The file breaks a rule of H5Col.
    Conformance,
    /// An object reference has no target.
    Reference,
    /// The table is of a newer format than this release reads.
    Version,
    /// The index no longer describes its column.
    StaleIndex,
    /// The file changed under a view or a read.
    Changed,
    /// The data is valid, but is not supported.
    Unsupported,
    /// The caller interrupted the call.
    Interrupted,
}

/// Says where, what, and with which values.
#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone)]
struct Details {
    kind: ErrorKind,
    file: Option<String>,
    object: Option<String>,
    message: Message,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error that has no file or object yet.
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self::from_message(kind, Message::new(cause))
    }

    /// Like [`Error::new`], for a message that may name options.
    pub fn from_message(kind: ErrorKind, message: Message) -> Self {
        Self(Box::new(Details { kind, file: None, object: None, message, source: None }))
    }

    /// An error with the text of `source`, which [`std::error::Error::source`] returns.
    pub fn from_source(
        kind: ErrorKind,
        source: impl Into<Box<dyn std::error::Error + Send + Sync>>,
    ) -> Self {
        let source = source.into();
        let mut error = Self::new(kind, &source);
        error.0.source = Some(source.into());
        error
    }

    /// An error that reads `{prefix}: {cause of source}`, and retains `source` and its options.
    #[cold]
    pub fn wrap(kind: ErrorKind, prefix: impl fmt::Display, source: Self) -> Self {
        let message = Message::new(prefix).with_text(": ").with_message(source.cause());
        let mut error = Self::from_message(kind, message);
        error.0.source = Some(Arc::new(source));
        error
    }

    /// The class of the error.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The cause alone, without the file and the object.
    pub fn cause(&self) -> &Message {
        &self.0.message
    }

    /// The file, where known.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The object in the file, where known.
    pub fn object(&self) -> Option<&str> {
        self.0.object.as_deref()
    }

    /// The whole message: the file, the object and the cause.
    pub fn to_message(&self) -> Message {
        let context = [self.file(), self.object()].into_iter().flatten();
        let prefix: String = context.flat_map(|part| [part, ": "]).collect();
        Message::new(prefix).with_message(self.cause())
    }

    /// Whether the same call may succeed later, on the same file.
    pub fn is_transient(&self) -> bool {
        use ErrorKind::{Busy, Changed, Interrupted, Io};
        matches!(self.kind(), Io(_) | Interrupted | Busy | Changed)
    }

    /// Names the file, unless one is named already.
    pub fn in_file(mut self, file: impl fmt::Display) -> Self {
        self.0.file.get_or_insert_with(|| file.to_string());
        self
    }

    /// Names the object, unless one is named already.
    pub fn in_object(mut self, object: impl fmt::Display) -> Self {
        self.0.object.get_or_insert_with(|| object.to_string());
        self
    }
}

/// Turns a fault of the data, such as damage, into `None`, and passes a transient error on.
pub fn ignore_permanent<T>(result: Result<T, impl Into<Error>>) -> Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if error.is_transient() => Err(error),
        result => Ok(result.ok()),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_message().fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::from_source(ErrorKind::Io(error.kind()), error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(inner) => match inner.downcast::<Self>() {
                Ok(error) => *error,
                Err(other) => Self::from_source(ErrorKind::Invalid, other),
            },
            ArrowError::IoError(_, inner) => inner.into(),
            ArrowError::ArithmeticOverflow(_) | ArrowError::OffsetOverflowError(_) => {
                Self::from_source(ErrorKind::Overflow, error)
            }
            _ => Self::from_source(ErrorKind::Invalid, error),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}

/// Builds an [`Error`] from a kind and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns early with an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::error!($($arguments)+))
    };
}
