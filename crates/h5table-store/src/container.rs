//! The narrow interface to an HDF5 file, which libhdf5 and a caller's h5py both implement.

use std::ops::Range;
use std::path::PathBuf;

use h5table_codec::Filter;

use crate::disk::Seal;
use crate::{Attribute, Datatype, ObjectId, Result, Values};

/// The type of a link's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    /// A group.
    Group,
    /// A dataset.
    Dataset,
    /// A named datatype.
    Other,
}

/// How a dataset's elements are laid out in the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// In chunks of this shape.
    Chunked(Vec<u64>),
    /// In chunks of this shape that only HDF5's own pipeline can read and write: their numbers have
    /// an unusual bit layout, or those at the edge skip the filters.
    ChunkedIndirect(Vec<u64>),
    /// In one byte range.
    Contiguous {
        /// Its offset in the file, if [`Container::read_at`] can read it.
        offset: Option<u64>,
    },
    /// Compact, virtual or external: read through [`Container::read`].
    Other,
}

impl Layout {
    /// The shape of a chunk, if there are chunks.
    pub fn get_chunk_shape(&self) -> Option<&[u64]> {
        match self {
            Self::Chunked(shape) | Self::ChunkedIndirect(shape) => Some(shape),
            _ => None,
        }
    }
}

/// Describes a dataset.
#[derive(Clone, Debug, PartialEq)]
pub struct DatasetInfo {
    /// The type of the elements.
    pub datatype: Datatype,
    /// Empty for a scalar. A dataset with a null dataspace has the shape `[0]`.
    pub shape: Vec<u64>,
    /// The maximum length of each axis; `None` is unlimited.
    pub max_shape: Vec<Option<u64>>,
    /// How the elements are stored.
    pub layout: Layout,
    /// The filters, in the order in which a write applies them.
    pub filters: Vec<Filter>,
    /// The fill value if the user defined one, as stored; for variable-length strings, the text.
    pub fill: Option<Vec<u8>>,
}

/// The coordinates of an element, stored inline for the usual ranks.
pub type Coordinates = smallvec::SmallVec<u64, 2>;

/// The location of a stored chunk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChunkAddress {
    /// The coordinates of its first element.
    pub start: Coordinates,
    /// Its position, from the start of the file.
    pub offset: u64,
    /// Its stored size.
    pub bytes: u64,
    /// Bit `i` is set if filter `i` was not applied.
    pub filter_mask: u32,
}

/// The objects of one HDF5 file, addressed by absolute paths.
///
/// Names that are not UTF-8 are escaped; see [`decode_name`](crate::decode_name).
pub trait Container: Send + Sync {
    /// The file's name for messages. It never contains credentials.
    fn name(&self) -> String;

    /// The type of the object at `path`; `None` if it is absent or a broken link.
    fn kind(&self, path: &str) -> Result<Option<ObjectKind>>;

    /// The identity of an object.
    fn id(&self, path: &str) -> Result<ObjectId>;

    /// The number of hard links to an object, where that is known.
    fn count_links(&self, _path: &str) -> Result<Option<u32>> {
        Ok(None)
    }

    /// A group's links, sorted by name, with the targets of those that are hard links.
    fn children(&self, path: &str) -> Result<Vec<(String, Option<ObjectId>)>>;

    /// The names of an object's attributes, sorted.
    fn attribute_names(&self, path: &str) -> Result<Vec<String>>;

    /// An attribute, if the object has it.
    fn attribute(&self, path: &str, name: &str) -> Result<Option<Attribute>>;

    /// Describes a dataset.
    fn dataset(&self, path: &str) -> Result<DatasetInfo>;

    /// A dataset's stored chunks; `None` if they cannot be read by position.
    fn chunks(&self, path: &str) -> Result<Option<Vec<ChunkAddress>>>;

    /// Reads bytes by position, outside any global lock.
    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()>;

    /// Hints that `ranges` will be read, so that a remote file can batch its requests.
    fn prefetch(&self, _ranges: &[Range<u64>]) -> Result<()> {
        Ok(())
    }

    /// Whether reads cross a network.
    fn is_remote(&self) -> bool {
        false
    }

    /// Whether the file is on tmpfs or the like, where an edit through a memory mapping does not update `mtime`.
    fn is_in_shared_memory(&self) -> bool {
        false
    }

    /// The file's seal, unless another program has written since our last commit.
    fn get_seal(&self) -> Result<Option<Seal>> {
        Ok(None)
    }

    /// Records that the file has links or references that only a scan can find.
    fn clear_pristine_flag(&self) {}

    /// The other files that external links, external storage and virtual datasets have led to so far.
    fn list_external_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// A number that changes before each write, after which listed addresses are invalid.
    fn version(&self) -> u64 {
        0
    }

    /// Replaces `out` with a chunk's stored bytes and returns its filter mask; `None` if it is unallocated.
    fn read_chunk(&self, path: &str, start: &[u64], out: &mut Vec<u8>) -> Result<Option<u32>>;

    /// Reads a hyperslab through HDF5's own pipeline.
    fn read(&self, path: &str, start: &[u64], count: &[u64]) -> Result<Values>;

    /// Creates a group and its missing parents. An existing group is not an error.
    fn create_group(&self, path: &str) -> Result<()>;

    /// Creates a dataset and its missing parents. Filters are given as a user declares them.
    fn create_dataset(&self, path: &str, info: &DatasetInfo) -> Result<()>;

    /// Grows or shrinks a chunked dataset.
    fn resize(&self, path: &str, shape: &[u64]) -> Result<()>;

    /// Stores an encoded chunk.
    fn write_chunk(&self, path: &str, start: &[u64], stored: &[u8], filter_mask: u32)
    -> Result<()>;

    /// Writes a hyperslab through HDF5's own pipeline.
    fn write(&self, path: &str, start: &[u64], count: &[u64], values: &Values) -> Result<()>;

    /// Creates or replaces an attribute, in place if its type and shape are unchanged.
    fn set_attribute(&self, path: &str, name: &str, value: &Attribute) -> Result<()>;

    /// Creates or replaces an attribute that refers to the objects at `targets`.
    fn set_references(
        &self,
        path: &str,
        name: &str,
        targets: &[String],
        scalar: bool,
        standard: bool,
    ) -> Result<()>;

    /// Gives the object at `target` the attribute `name` of the one at `source`, exactly as it is.
    fn copy_attribute(&self, source: &str, target: &str, name: &str) -> Result<()>;

    /// The targets of all references in an object's attributes and elements, of any kind and depth.
    fn list_reference_targets(&self, path: &str) -> Result<Vec<ObjectId>>;

    /// Makes those of an object's references that lead to `old` lead to `new_path`, or null.
    fn redirect_references(&self, path: &str, old: ObjectId, new_path: Option<&str>) -> Result<()>;

    /// Creates a hard link at `path` to the object at `target`.
    fn create_link(&self, path: &str, target: &str) -> Result<()>;

    /// Removes an attribute, if the object has it.
    fn delete_attribute(&self, path: &str, name: &str) -> Result<()>;

    /// Removes a link, and its object if no other link leads to it, even a damaged one. Its elements
    /// are erased.
    fn delete(&self, path: &str) -> Result<()>;

    /// Erases the space that the file records as free, where that is possible.
    fn erase_free_space(&self) -> Result<()> {
        Ok(())
    }

    /// Moves a link.
    fn rename(&self, from: &str, to: &str) -> Result<()>;

    /// Orders earlier writes before later ones, as H5Col requires. Does nothing where commits are atomic.
    fn barrier(&self) -> Result<()>;
}

/// The absolute path of `child` in the group `parent`.
pub fn join(parent: &str, child: &str) -> String {
    format!("{}/{child}", parent.trim_end_matches('/'))
}
