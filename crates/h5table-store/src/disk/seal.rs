//! The trailer that shows that no other HDF5 program has written to a file.
//!
//! It follows the last address of the HDF5 file, and libhdf5 truncates a file to that address
//! whenever it has had it open for writing. So it survives a copy or an upload, but no other writer.
//! It is three little-endian `u64`: the epoch, the flags, and an XXH3 checksum of both that is
//! seeded with the trailer's offset. A magic follows.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Disk, Superblock};
use crate::{ErrorKind, Result, process};

const MAGIC: [u8; 8] = *b"H5TSEAL1";

/// Identifies an uninterrupted series of h5table's commits to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seal {
    /// A random number, which the first commit after another program's write replaces.
    pub epoch: u64,
    /// Whether h5table made every link and every reference in the file.
    pub is_pristine: bool,
}

impl Seal {
    /// No longer than a journal, which must end the file when it overwrites a seal.
    pub(crate) const BYTES: u64 = 32;

    pub(super) fn generate(is_pristine: bool) -> Self {
        Self { epoch: process::generate_random(), is_pristine }
    }

    /// Whether the superblock also reveals a writer that died before it could truncate the file.
    pub(super) fn is_supported(superblock: &Superblock) -> bool {
        superblock.version >= 3 && !superblock.is_in_use && !superblock.is_marked
    }

    fn encode(self, offset: u64) -> [[u8; 8]; 4] {
        let [epoch, flags] = [self.epoch, self.is_pristine.into()].map(u64::to_le_bytes);
        let checksum = xxh3_64_with_seed([epoch, flags].as_flattened(), offset);
        [epoch, flags, checksum.to_le_bytes(), MAGIC]
    }

    /// The seal that ends a file of `size` bytes.
    pub(super) fn read(disk: &dyn Disk, size: u64) -> Result<Option<Self>> {
        let Some(offset) = size.checked_sub(Self::BYTES) else { return Ok(None) };
        let mut words = [[0; 8]; 4];
        match disk.read_metadata(offset, words.as_flattened_mut()) {
            // A rollback has removed what followed the commit.
            Err(error) if *error.kind() == ErrorKind::Damaged => return Ok(None),
            read => read?,
        }
        let seal = Self { epoch: u64::from_le_bytes(words[0]), is_pristine: words[1][0] == 1 };
        Ok((seal.encode(offset) == words).then_some(seal))
    }

    /// Ends the file after `size` bytes and `seal`.
    pub(super) fn end_file(seal: Option<Self>, disk: &dyn Disk, size: u64) -> Result<()> {
        // A file without a seal is only slower to query.
        let is_sealed =
            seal.is_some_and(|seal| disk.write_at(size, seal.encode(size).as_flattened()).is_ok());
        disk.resize(if is_sealed { size + Self::BYTES } else { size })
    }
}
