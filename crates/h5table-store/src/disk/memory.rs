//! A file in memory.

use std::io;

use parking_lot::RwLock;

use super::Disk;
use crate::Result;
use crate::bail;

/// A [`Disk`] that is a vector of bytes.
#[derive(Default)]
pub struct MemoryDisk(RwLock<Vec<u8>>);

impl From<Vec<u8>> for MemoryDisk {
    fn from(bytes: Vec<u8>) -> Self {
        Self(RwLock::new(bytes))
    }
}

impl MemoryDisk {
    /// A copy of the content.
    pub fn to_vec(&self) -> Vec<u8> {
        self.0.read().clone()
    }
}

fn reserve(bytes: &mut Vec<u8>, additional: usize) -> Result<()> {
    Ok(bytes.try_reserve(additional).map_err(|_| io::Error::from(io::ErrorKind::OutOfMemory))?)
}

fn grow(bytes: &mut Vec<u8>, size: usize) -> Result<()> {
    if let Some(additional @ 1..) = size.checked_sub(bytes.len()) {
        reserve(bytes, additional)?;
        bytes.resize(size, 0);
    }
    Ok(())
}

impl Disk for MemoryDisk {
    fn size(&self) -> Result<u64> {
        Ok(self.0.read().len() as u64)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        let bytes = self.0.read();
        let Some(source) = bytes.get(offset as usize..).and_then(|rest| rest.get(..out.len()))
        else {
            bail!(Damaged, "the file is truncated");
        };
        out.copy_from_slice(source);
        Ok(())
    }

    fn write_at(&self, offset: u64, new: &[u8]) -> Result<()> {
        let (mut bytes, start) = (self.0.write(), offset as usize);
        grow(&mut bytes, start)?;
        let (inside, beyond) = new.split_at(new.len().min(bytes.len() - start));
        reserve(&mut bytes, beyond.len())?;
        bytes[start..][..inside.len()].copy_from_slice(inside);
        bytes.extend_from_slice(beyond);
        Ok(())
    }

    fn resize(&self, size: u64) -> Result<()> {
        let mut bytes = self.0.write();
        bytes.truncate(size as usize);
        if bytes.len() < bytes.capacity() / 4 {
            bytes.shrink_to_fit();
        }
        grow(&mut bytes, size as usize)
    }

    fn sync(&self) -> Result<()> {
        Ok(())
    }
}
