//! The codecs' error. Callers add the file, the dataset and the chunk.

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a chunk could not be encoded or decoded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The filter, or this use of it, is not implemented.
    #[error("HDF5 filter {id} ({name}) is not supported")]
    Unsupported {
        /// The HDF5 filter id.
        id: u16,
        /// The filter name stored in the file.
        name: String,
    },
    /// The stored bytes are not valid output of the filter.
    #[error("the {filter} data is damaged: {cause}")]
    Damaged {
        /// The filter name.
        filter: &'static str,
        /// The check that failed.
        cause: String,
    },
    /// The stored bytes are valid, but do not decode to the chunk size.
    #[error("the chunk decoded to {actual} bytes, expected {expected}")]
    SizeMismatch {
        /// The chunk size in bytes.
        expected: usize,
        /// The decoded size in bytes.
        actual: usize,
    },
    /// The decoded data exceeds the output buffer.
    #[error("the chunk decodes to more than {limit} bytes")]
    TooLong {
        /// The size of the output buffer in bytes.
        limit: usize,
    },
    /// An argument or a filter parameter is invalid.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    #[cold]
    pub(crate) fn damaged(filter: &'static str, cause: impl ToString) -> Self {
        Self::Damaged { filter, cause: cause.to_string() }
    }
}

impl From<Error> for h5table_base::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Unsupported { .. } | Error::Invalid(_) => h5table_base::ErrorKind::Filter,
            _ => h5table_base::ErrorKind::Damaged,
        };
        Self::from_source(kind, error)
    }
}
