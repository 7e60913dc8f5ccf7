//! A digest of a column's stored chunks, which detects edits that did not update the validity
//! tokens.
//!
//! It is a sum over the chunks, so that a writer can update it for just those that it changes.

use h5table_store::{Container, Dataset};

use crate::format::manifest::{read_u64_array, write_u64_array};
use crate::format::rows::split_into_blocks;
use crate::format::{Leaf, names};
use crate::{Result, parallel};

/// The attribute's second word. In scheme 1, that word is a sum of hashes of the chunks' sizes.
const SCHEME_2: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Digest {
    /// Over the chunks' stored bytes.
    Current(u64),
    /// Over their sizes and checksums.
    Scheme1(u64),
}

fn sum_chunk_digests(
    leaf: &Leaf,
    nrows: u64,
    digest: fn(&Dataset, u64) -> h5table_store::Result<u64>,
) -> Result<u64> {
    let groups = split_into_blocks(nrows.div_ceil(leaf.chunk_len()), 64).collect();
    let sums = parallel::map(groups, |mut chunks| {
        chunks.try_fold(0u64, |sum, chunk| Ok(sum.wrapping_add(digest(&leaf.dataset, chunk)?)))
    })?;
    Ok(sums.into_iter().fold(0, u64::wrapping_add))
}

impl Digest {
    /// The digest of the chunks that contain the first `nrows` rows of `leaf`.
    pub fn compute(leaf: &Leaf, nrows: u64) -> Result<Self> {
        sum_chunk_digests(leaf, nrows, Dataset::chunk_digest).map(Self::Current)
    }

    /// Like [`Digest::compute`], but in the scheme of `self`.
    pub fn recompute(self, leaf: &Leaf, nrows: u64) -> Result<Self> {
        match self {
            Self::Current(_) => Self::compute(leaf, nrows),
            Self::Scheme1(_) => {
                sum_chunk_digests(leaf, nrows, Dataset::chunk_digest_of_scheme_1).map(Self::Scheme1)
            }
        }
    }

    /// The digest of the index at `path`, if h5table wrote it.
    pub fn read(container: &dyn Container, path: &str) -> Result<Option<Self>> {
        Ok(read_u64_array(container, path, names::DIGEST)?.map(|words| match words {
            [sum, SCHEME_2] => Self::Current(sum),
            [sum, _] => Self::Scheme1(sum),
        }))
    }

    pub fn write(self, container: &dyn Container, path: &str) -> Result<()> {
        let words = match self {
            Self::Current(sum) => [sum, SCHEME_2],
            Self::Scheme1(sum) => [sum, 0],
        };
        write_u64_array(container, path, names::DIGEST, &words)
    }
}
