//! The few bytes of HDF5's superblock that commits depend on.

use super::Disk;
use crate::Result;
use crate::bail;

const SIGNATURE: &[u8; 8] = b"\x89HDF\r\n\x1a\n";
/// No superblock version has this bit, so every other program rejects a file that does.
const MARK: u8 = 0x80;

#[derive(Clone, Copy)]
pub(crate) struct Superblock {
    /// Its position, which is also the size of the user block before it.
    pub offset: u64,
    pub version: u8,
    /// A commit was in progress when this was read.
    pub is_marked: bool,
    /// libhdf5 has the file open for writing, or died while it had.
    pub is_in_use: bool,
}

impl Superblock {
    /// Searches where libhdf5 does: at 0, then at 512 and its doublings.
    pub fn find(disk: &dyn Disk, size: u64) -> Result<Self> {
        let mut head = [0; 12];
        let mut offset = 0u64;
        while offset.saturating_add(head.len() as u64) <= size {
            disk.read_metadata(offset, &mut head)?;
            if head.starts_with(SIGNATURE) {
                let (version, marked) = (head[8] & !MARK, head[8] & MARK != 0);
                return Ok(Self {
                    offset,
                    version,
                    is_marked: marked,
                    is_in_use: version >= 3 && head[11] & 0b101 != 0,
                });
            }
            offset = offset.saturating_mul(2).max(512);
        }
        bail!(Damaged, "not an HDF5 file");
    }

    /// The position of the version byte.
    pub fn mark_offset(&self) -> u64 {
        self.offset + SIGNATURE.len() as u64
    }

    pub fn write_mark(&self, disk: &dyn Disk, marked: bool) -> Result<()> {
        disk.write_at(self.mark_offset(), &[self.version | if marked { MARK } else { 0 }])
    }

    /// Sets the mark in `bytes`, which will be written at `offset`, if they cover it.
    pub fn set_mark_in_buffer(&self, offset: u64, bytes: &mut [u8]) {
        let at = self.mark_offset().checked_sub(offset);
        if let Some(byte) = at.and_then(|at| bytes.get_mut(at as usize)) {
            *byte |= MARK;
        }
    }
}
