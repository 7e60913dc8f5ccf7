//! The end of a growing file, buffered until it fills a large block.
//!
//! The system caches such blocks in large pages, which are quicker to write out and to read again.

use super::Disk;
use crate::Result;

const BLOCK_BYTES: u64 = 1 << 20;

/// Buffered bytes that follow the disk's content.
pub struct Tail {
    start: u64,
    bytes: Vec<u8>,
}

impl Tail {
    /// An empty one, for a disk whose content ends at `start`.
    pub fn new(start: u64) -> Self {
        Self { start, bytes: Vec::new() }
    }

    /// The length of the content, including the buffered bytes.
    pub fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Reads the flushed bytes with `read`, and the rest from the buffer. Bytes past the end are zero.
    pub fn read(
        &self,
        offset: u64,
        out: &mut [u8],
        read: impl FnOnce(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let (on_disk, rest) = out.split_at_mut(self.count_disk_bytes(offset, out.len()));
        if !on_disk.is_empty() {
            read(offset, on_disk)?;
        }
        let buffered =
            self.bytes.get(offset.saturating_sub(self.start) as usize..).unwrap_or_default();
        let (inside, beyond) = rest.split_at_mut(rest.len().min(buffered.len()));
        inside.copy_from_slice(&buffered[..inside.len()]);
        beyond.fill(0);
        Ok(())
    }

    /// Writes or buffers `bytes`. After a failure, earlier writes can still be read.
    pub fn write(&mut self, disk: &dyn Disk, offset: u64, bytes: &[u8]) -> Result<()> {
        let end = offset + bytes.len() as u64;
        if end > self.end() + BLOCK_BYTES {
            self.flush(disk)?;
            disk.write_at(offset, bytes)?;
            self.start = end;
            return Ok(());
        }
        let (on_disk, rest) = bytes.split_at(self.count_disk_bytes(offset, bytes.len()));
        if !on_disk.is_empty() {
            disk.write_at(offset, on_disk)?;
        }
        let at = offset.saturating_sub(self.start) as usize;
        self.bytes.resize(self.bytes.len().max(at), 0);
        let (inside, beyond) = rest.split_at(rest.len().min(self.bytes.len() - at));
        self.bytes[at..][..inside.len()].copy_from_slice(inside);
        self.bytes.extend_from_slice(beyond);
        self.flush_to(disk, self.end() / BLOCK_BYTES * BLOCK_BYTES)
    }

    /// Writes the buffer to `disk`.
    pub fn flush(&mut self, disk: &dyn Disk) -> Result<()> {
        self.flush_to(disk, self.end())
    }

    fn flush_to(&mut self, disk: &dyn Disk, end: u64) -> Result<()> {
        if let Some(len @ 1..) = end.checked_sub(self.start) {
            disk.write_at(self.start, &self.bytes[..len as usize])?;
            self.bytes.drain(..len as usize);
            self.start = end;
        }
        Ok(())
    }

    /// How many of `len` bytes at `offset` precede the buffer.
    fn count_disk_bytes(&self, offset: u64, len: usize) -> usize {
        self.start.saturating_sub(offset).min(len as u64) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::MemoryDisk;

    #[test]
    fn random_writes_read_back_before_and_after_flush() {
        let (disk, mut tail, mut expected) = (MemoryDisk::default(), Tail::new(0), Vec::new());
        let mut seed = 0u64;
        let mut random_below = |limit: usize| {
            seed += 1;
            xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()) as usize % limit
        };
        for step in 0..300 {
            let max_len = [100, 100_000, 100_000, 1_500_000][random_below(4)];
            let offset =
                (expected.len() + random_below(max_len)).saturating_sub(random_below(2 * max_len));
            let bytes = vec![step as u8; 1 + random_below(max_len)];
            tail.write(&disk, offset as u64, &bytes).unwrap();
            expected.resize(expected.len().max(offset + bytes.len()), 0);
            expected[offset..][..bytes.len()].copy_from_slice(&bytes);

            let (from, mut out) =
                (expected.len().saturating_sub(random_below(max_len)), vec![9; max_len]);
            tail.read(from as u64, &mut out, |offset, out| disk.read_at(offset, out)).unwrap();
            let (inside, beyond) = out.split_at(expected.len() - from);
            assert!(inside == &expected[from..] && beyond.iter().all(|&byte| byte == 0), "{step}");
        }
        tail.flush(&disk).unwrap();
        assert!(disk.to_vec() == expected);
    }
}
