//! The four search indexes of H5Col.
//!
//! An index changes the speed of a query, never its answer. So it is used only while its validity
//! tokens match the table and, if h5table wrote it, its digest matches the column's stored chunks.

pub(crate) mod bitmap;
pub(crate) mod bloom;
mod catalog;
mod digest;
pub(crate) mod intervals;
pub(crate) mod sorted_rows;
mod target;
pub(crate) mod zone_map;

use std::fmt;
use std::str::FromStr;

pub(crate) use catalog::SearchIndex;
pub(crate) use digest::Digest;
pub(crate) use target::{IndexTarget, ValidityTokens};

use crate::format::Leaf;
use crate::format::key::is_orderable;
use crate::{Error, Result, bail, error};

/// The family of a search index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IndexKind {
    /// A zone map: the minimum and maximum of each chunk.
    ChunkMinMax,
    /// The rows in the order of their values.
    SortedRows,
    /// One bit for each row and each distinct value.
    Bitmap,
    /// A Bloom filter for each chunk.
    ChunkBloom,
}

impl IndexKind {
    const ALL: [Self; 4] = [Self::ChunkMinMax, Self::SortedRows, Self::Bitmap, Self::ChunkBloom];

    /// The value of the `KIND` attribute.
    pub fn token(self) -> &'static str {
        match self {
            Self::ChunkMinMax => "CHUNK_MINMAX",
            Self::SortedRows => "SORTED_ROWS",
            Self::Bitmap => "BITMAP",
            Self::ChunkBloom => "CHUNK_BLOOM",
        }
    }

    /// The default name of an index of this kind on the dataset at `column`.
    pub(crate) fn build_default_name(self, column: &str) -> String {
        crate::format::names::build_auxiliary_name(column, &self.token().to_lowercase())
    }

    pub(crate) fn from_token(token: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.token() == token)
    }

    /// Writes the content of an index over `leaf`, and then the tokens that make it valid.
    pub(crate) fn build(self, leaf: &Leaf, target: &IndexTarget) -> Result<()> {
        if !is_orderable(&leaf.datatype) {
            bail!(Schema, "elements of type {} cannot be indexed", leaf.datatype);
        }
        match self {
            Self::ChunkMinMax => zone_map::build(leaf, target),
            Self::SortedRows => sorted_rows::build(leaf, target),
            Self::Bitmap => bitmap::build(leaf, target),
            Self::ChunkBloom => bloom::build(leaf, target),
        }?;
        target.finalize(self, Digest::compute(leaf, target.tokens.nrows)?)
    }

    /// Fails unless the index at `path` describes the first `nrows` rows of `leaf`.
    pub(crate) fn verify(self, path: &str, leaf: &Leaf, nrows: u64) -> Result<()> {
        let is_consistent = match self {
            _ if !is_orderable(&leaf.datatype) => return Ok(()),
            Self::ChunkMinMax => zone_map::matches_column(path, leaf, nrows),
            Self::SortedRows => sorted_rows::matches_column(path, leaf, nrows),
            Self::Bitmap => bitmap::matches_column(path, leaf, nrows),
            Self::ChunkBloom => bloom::matches_column(path, leaf, nrows),
        };
        match is_consistent.map_err(|error| error.in_object(path))? {
            true => Ok(()),
            false => Err(error!(Conformance, "does not describe {}", leaf.path()).in_object(path)),
        }
    }
}

impl fmt::Display for IndexKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.token())
    }
}

impl FromStr for IndexKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let token = text.to_ascii_uppercase().replace('-', "_");
        // CTable's names, by purpose.
        let kind = match token.as_str() {
            "FULL" | "PARTIAL" => Some(Self::SortedRows),
            "BUCKET" => Some(Self::ChunkBloom),
            "SUMMARY" => Some(Self::ChunkMinMax),
            token => Self::from_token(token),
        };
        kind.ok_or_else(|| {
            error!(
                Schema,
                "{text:?} is not a kind of index; use one of {}",
                Self::ALL.map(Self::token).join(", ")
            )
        })
    }
}

/// The number of rows that one task reads while building or verifying an index.
fn compute_block_rows(leaf: &Leaf) -> u64 {
    (65_536 / leaf.chunk_len()).max(1) * leaf.chunk_len()
}

/// Applies `operation` to the stored elements of each block of `step` rows in parallel. Results are
/// in row order.
fn map_element_blocks<'a, T: Send + 'a>(
    leaf: &'a Leaf,
    nrows: u64,
    step: u64,
    operation: impl Fn(u64, arrow::buffer::Buffer) -> Result<T> + Send + Sync + 'a,
) -> impl Iterator<Item = Result<T>> + Send + 'a {
    crate::parallel::stream(crate::format::rows::split_into_blocks(nrows, step), 4, move |rows| {
        operation(rows.start, leaf.read_elements(&rows.into(), &Default::default())?)
    })
}
