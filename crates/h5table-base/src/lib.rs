//! What every h5table crate shares: the error type, its messages, and interruption.

#![deny(missing_docs)]

mod error;
pub mod interrupt;
mod message;

pub use error::{Error, ErrorKind, Result, ignore_permanent};
pub use message::{Message, OptionHint};
