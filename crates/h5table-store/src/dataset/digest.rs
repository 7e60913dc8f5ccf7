//! Digests of stored chunks, by which an index detects that another program edited its column.
//!
//! Digests are stored in files, so the hashes must never change.

use h5table_codec::Pipeline;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{ChunkLocation, Dataset, with_buffer};
use crate::Result;

/// `content` is all of the chunk's bytes, or their checksum.
fn compute_digest(chunk: u64, stored_bytes: u64, content: &[u8]) -> u64 {
    xxh3_64_with_seed(content, xxh3_64_with_seed(&stored_bytes.to_le_bytes(), chunk))
}

/// Whether a chunk's last four bytes are a checksum that can replace its content in the digest.
type ChecksumPolicy = fn(&Pipeline) -> bool;

/// Only the packed codec's CRC-32 is strong enough. Fletcher-32 does not tell 0 from -1, and Adler-32
/// misses the change of one integer by 65,025.
const STRONG_CHECKSUMS: ChecksumPolicy = Pipeline::is_packed;

impl Dataset {
    /// A hash of a chunk's number and stored bytes. It is 0 for an unallocated chunk.
    pub fn chunk_digest(&self, chunk: u64) -> Result<u64> {
        self.with_chunk_context(chunk, || self.read_digest(chunk, STRONG_CHECKSUMS))
    }

    /// The digest that indexes of scheme 1 have, in which deflate's Adler-32 also replaces the content.
    pub fn chunk_digest_of_scheme_1(&self, chunk: u64) -> Result<u64> {
        self.with_chunk_context(chunk, || {
            self.read_digest(chunk, |pipeline| pipeline.is_packed() || pipeline.ends_with_deflate())
        })
    }

    fn ends_in_checksum(
        &self,
        stored_bytes: u64,
        filter_mask: u32,
        policy: ChecksumPolicy,
    ) -> bool {
        stored_bytes >= 4 && filter_mask == 0 && self.pipeline().is_some_and(policy)
    }

    pub(super) fn compute_stored_digest(&self, chunk: u64, stored: &[u8], filter_mask: u32) -> u64 {
        self.compute_digest_with(chunk, stored, filter_mask, STRONG_CHECKSUMS)
    }

    fn compute_digest_with(
        &self,
        chunk: u64,
        stored: &[u8],
        filter_mask: u32,
        policy: ChecksumPolicy,
    ) -> u64 {
        let has_checksum = self.ends_in_checksum(stored.len() as u64, filter_mask, policy);
        compute_digest(
            chunk,
            stored.len() as u64,
            &stored[if has_checksum { stored.len() - 4 } else { 0 }..],
        )
    }

    /// For chunks that HDF5 stores itself, whose encoded bytes are unknown in advance.
    pub(super) fn compute_element_digest(&self, chunk: u64, chunk_bytes: &[u8]) -> u64 {
        compute_digest(chunk, chunk_bytes.len() as u64, &self.grid.crop(chunk, chunk_bytes))
    }

    fn read_digest(&self, chunk: u64, policy: ChecksumPolicy) -> Result<u64> {
        let mut checksum = [0; 4];
        if self.encoder().is_some()
            && let ChunkLocation::At(stored) = self.locate_chunk(chunk, true)?
            && self.ends_in_checksum(stored.bytes, stored.filter_mask, policy)
            && self.read_at(stored.offset.saturating_add(stored.bytes - 4), &mut checksum)?
        {
            return Ok(compute_digest(chunk, stored.bytes, &checksum));
        }
        with_buffer(|buffer| {
            if self.encoder().is_some() {
                let stored = self.read_stored(chunk, buffer)?;
                return Ok(stored.map_or(0, |(bytes, filter_mask)| {
                    self.compute_digest_with(chunk, bytes, filter_mask, policy)
                }));
            }
            if self.info.datatype.is_variable() {
                let start = self.grid.get_chunk_start(chunk);
                buffer.clear();
                flatten_values(
                    &self.container.read(
                        &self.path,
                        &start,
                        &self.grid.get_chunk_extent(&start),
                    )?,
                    buffer,
                );
                return Ok(compute_digest(chunk, self.grid.chunk_bytes as u64, buffer));
            }
            buffer.resize(self.grid.chunk_bytes, 0);
            self.decode(chunk, buffer)?;
            Ok(self.compute_element_digest(chunk, buffer))
        })
    }
}

fn flatten_values(values: &crate::Values, out: &mut Vec<u8>) {
    use crate::Values::{Fixed, Members, Null, References, Variable};
    match values {
        Fixed(bytes) => out.extend(bytes),
        Variable(items) => items
            .iter()
            .for_each(|item| out.extend((item.len() as u64).to_le_bytes().iter().chain(item))),
        References(targets) => {
            out.extend(targets.iter().flat_map(|target| target.map_or(0, |id| id.0).to_le_bytes()))
        }
        Members(members) => members.iter().for_each(|member| flatten_values(member, out)),
        Null => {}
    }
}
