//! The HDF5 container: objects, attributes, raw chunks and atomic commits.
//!
//! A [`File`] returns a [`Reader`] or a [`Transaction`], and each of those a [`Container`] of
//! objects. libhdf5 manages the metadata, on a file driver that buffers changes until they commit.
//! A [`Dataset`] reads and writes chunks outside libhdf5.
//!
//! The default feature `remote` adds reading from HTTP servers and S3.

#![deny(missing_docs)]

mod attribute;
mod container;
mod dataset;
mod datatype;
pub mod disk;
mod file;
mod hdf5;
mod name;
mod process;
mod referrers;
mod remote;
mod tree;

pub use attribute::{Attribute, ObjectId, Values};
pub use container::{ChunkAddress, Container, Coordinates, DatasetInfo, Layout, ObjectKind, join};
pub use dataset::{Dataset, EncodedChunk, MAX_CHUNK_BYTES};
pub use datatype::{Datatype, Member, Padding};
pub use file::{File, Fingerprint, Mode, Options, Reader, Transaction};
use h5table_base::bail;
pub use h5table_base::{Error, ErrorKind, Result};
pub use name::{decode_name, encode_name};
pub use referrers::Referrers;
pub use tree::{check_exact_copy, copy_object, walk};
