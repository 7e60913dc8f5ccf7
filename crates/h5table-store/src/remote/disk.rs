//! A remote file, and a [`Disk`] over one version of it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use url::Url;

use super::blocks::{self, BLOCK_BYTES, BlockCache, MAX_CACHED_BLOCKS, get_block_range};
use super::client::Client;
use super::{Version, parse_scheme};
use crate::bail;
use crate::disk::{Disk, Seal};
use crate::process::{self, ForkGeneration};
use crate::{Error, ErrorKind, Result};

/// The size of the first request. It covers all metadata of a small file, and the root of any.
const HEAD_BYTES: u64 = 1 << 20;
/// The bytes fetched before and after uncached metadata: the size of one metadata region.
const METADATA_READ_AHEAD: (u64, u64) = (64 << 10, 576 << 10);
/// The bytes fetched before and after data that was not prefetched.
const DATA_READ_AHEAD: (u64, u64) = (0, 128 << 10);
/// How long the version in a response counts as current.
const VERSION_CACHE_TTL: Duration = Duration::from_secs(1);

pub(crate) struct Remote {
    url: Url,
    /// Locked only under the process's lock, so that it is unlocked in a forked child.
    session: Mutex<Option<Session>>,
}

struct Session {
    fork_generation: ForkGeneration,
    client: Client,
    last_version: Option<(Version, Instant)>,
}

impl Remote {
    /// `None` if `location` is a path.
    pub fn parse(location: &str) -> Result<Option<Arc<Self>>> {
        let Some(scheme) = parse_scheme(location) else { return Ok(None) };
        if !["http", "https", "s3"].contains(&&*scheme.to_ascii_lowercase()) {
            bail!(Unsupported, "cannot read {scheme}:// URLs, only http://, https:// and s3://");
        }
        let invalid = |cause: url::ParseError| {
            Error::wrap(
                ErrorKind::Unsupported,
                "not a valid URL",
                Error::from_source(ErrorKind::Invalid, cause),
            )
        };
        Ok(Some(Arc::new(Self {
            url: Url::parse(location).map_err(invalid)?,
            session: Mutex::default(),
        })))
    }

    /// The URL without its credentials and its query, which may be a signature.
    pub fn name(&self) -> String {
        use url::Position::{AfterPath, BeforeHost};
        format!("{}://{}", self.url.scheme(), &self.url[BeforeHost..AfterPath])
    }

    fn with_session<T>(&self, operation: impl FnOnce(&mut Session) -> T) -> Result<T> {
        let _guard = process::lock();
        let mut slot = self.session.lock();
        // A forked child must not close the parent's connections.
        std::mem::forget(slot.take_if(|session| session.fork_generation.is_inherited()));
        Ok(operation(match &mut *slot {
            Some(session) => session,
            None => slot.insert(Session {
                fork_generation: ForkGeneration::now(),
                client: Client::new(&self.url)?,
                last_version: None,
            }),
        }))
    }

    fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<Vec<(Version, Bytes)>> {
        let responses = self.with_session(|session| session.client.clone())?.fetch(ranges);
        let last_version =
            responses.iter().flatten().last().map(|(version, _)| (version.clone(), Instant::now()));
        self.with_session(|session| session.last_version = last_version)?;
        responses
    }

    fn fetch_start(&self, bytes: u64) -> Result<(Version, Bytes)> {
        Ok(self.fetch(std::iter::once(0..bytes).collect())?.remove(0))
    }

    /// Requests the version with a GET, since a signed URL allows no other method.
    pub fn fetch_version(&self) -> Result<Version> {
        Ok(self.fetch_start(1)?.0)
    }

    pub fn get_recent_version(&self) -> Result<Version> {
        match self.with_session(|session| session.last_version.clone())? {
            Some((version, timestamp)) if timestamp.elapsed() < VERSION_CACHE_TTL => Ok(version),
            _ => self.fetch_version(),
        }
    }

    pub fn open(self: &Arc<Self>) -> Result<(Version, Arc<dyn Disk>)> {
        let ((version, head), mut cache) = (self.fetch_start(HEAD_BYTES)?, BlockCache::default());
        blocks::split(0, head).for_each(|(block, bytes)| cache.insert(block, bytes));
        let disk = RemoteDisk { remote: self.clone(), version, cache: Mutex::new(cache) };
        Ok((disk.version.clone(), Arc::new(disk)))
    }
}

/// One version of a remote file.
struct RemoteDisk {
    remote: Arc<Remote>,
    version: Version,
    cache: Mutex<BlockCache>,
}

impl RemoteDisk {
    /// Fetches ascending blocks into the cache, and returns them, with some of those between.
    fn load(&self, block_indices: &[u64]) -> Result<Vec<(u64, Bytes)>> {
        if block_indices.is_empty() {
            return Ok(Vec::new());
        }
        let changed = || {
            Error::new(ErrorKind::Changed, "the file changed on the server while it was being read")
        };
        let to_byte_range =
            |run: Range<u64>| run.start * BLOCK_BYTES..self.version.size.min(run.end * BLOCK_BYTES);
        let ranges: Vec<_> =
            blocks::coalesce_blocks(block_indices).into_iter().map(to_byte_range).collect();
        // A file that has shrunk fails the request itself.
        let responses = self.remote.fetch(ranges.clone()).map_err(|error| {
            match self.remote.fetch_version() {
                Ok(version) if version != self.version => changed(),
                _ => error,
            }
        })?;
        let mut loaded = Vec::new();
        for (range, (version, bytes)) in ranges.into_iter().zip(responses) {
            if version != self.version {
                return Err(changed());
            }
            if bytes.len() as u64 != range.end - range.start {
                return Err(std::io::Error::other(
                    "the server's response has an unexpected length",
                )
                .into());
            }
            loaded.extend(blocks::split(range.start / BLOCK_BYTES, bytes));
        }
        let mut cache = self.cache.lock();
        loaded.iter().for_each(|(block, bytes)| cache.insert(*block, bytes.clone()));
        Ok(loaded)
    }

    fn read(&self, offset: u64, out: &mut [u8], (before, after): (u64, u64)) -> Result<()> {
        let end = offset.saturating_add(out.len() as u64);
        if end > self.version.size {
            bail!(Damaged, "the file is truncated");
        }
        let required_blocks = get_block_range(&(offset..end));
        let cache = self.cache.lock();
        let mut available: Vec<_> = required_blocks
            .clone()
            .filter_map(|block| Some((block, cache.get(block)?.clone())))
            .collect();
        let mut missing = Vec::new();
        if available.len() < required_blocks.clone().count() {
            let read_ahead_range =
                offset.saturating_sub(before)..end.saturating_add(after).min(self.version.size);
            // Every query needs the seal, which would otherwise cost a round trip of its own.
            let seal = self.version.size.saturating_sub(Seal::BYTES)..self.version.size;
            let seal_blocks = get_block_range(&seal)
                .filter(|&block| block >= get_block_range(&read_ahead_range).end);
            let blocks = get_block_range(&read_ahead_range).chain(seal_blocks);
            missing.extend(blocks.filter(|&block| cache.get(block).is_none()));
        }
        drop(cache);
        available.extend(
            self.load(&missing)?.into_iter().filter(|(block, _)| required_blocks.contains(block)),
        );
        for (block, bytes) in available {
            let (from, to) = (offset.max(block * BLOCK_BYTES), end.min((block + 1) * BLOCK_BYTES));
            let Some(bytes) = bytes
                .get((from - block * BLOCK_BYTES) as usize..(to - block * BLOCK_BYTES) as usize)
            else {
                return Err(std::io::Error::other(
                    "the server's response has an unexpected length",
                )
                .into());
            };
            out[(from - offset) as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    }
}

impl Disk for RemoteDisk {
    fn size(&self) -> Result<u64> {
        Ok(self.version.size)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.read(offset, out, DATA_READ_AHEAD)
    }

    fn read_metadata(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.read(offset, out, METADATA_READ_AHEAD)
    }

    fn prefetch(&self, ranges: &[Range<u64>]) -> Result<()> {
        let cache = self.cache.lock();
        let blocks = ranges
            .iter()
            .flat_map(|range| get_block_range(&(range.start..range.end.min(self.version.size))));
        // More would evict the first blocks before they are read.
        let mut block_indices: Vec<_> = blocks
            .filter(|&block| cache.get(block).is_none())
            .take(MAX_CACHED_BLOCKS / 2)
            .collect();
        drop(cache);
        block_indices.sort_unstable();
        block_indices.dedup();
        self.load(&block_indices).map(drop)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn write_at(&self, _offset: u64, _bytes: &[u8]) -> Result<()> {
        self.sync()
    }

    fn resize(&self, _size: u64) -> Result<()> {
        self.sync()
    }

    fn sync(&self) -> Result<()> {
        bail!(ReadOnly, "a remote file can only be read");
    }
}
