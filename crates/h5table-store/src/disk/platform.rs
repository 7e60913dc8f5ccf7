//! Every raw system call, and every call that is specific to Linux. Only Linux has been tested.
//!
//! The other modules use only `std`, including its Unix extensions.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::{Lock, MARKER_LIMIT, Marker};

/// The maximum length of a path.
pub const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;

/// Has every `fork` call `before`, and afterwards `in_parent` or `in_child`, on the forking thread.
///
/// # Safety
///
/// `in_child` must not depend on any other thread, since the child has none.
pub unsafe fn register_fork_handlers(
    before: extern "C" fn(),
    in_parent: extern "C" fn(),
    in_child: extern "C" fn(),
) {
    // SAFETY: the caller guarantees that the handlers can run during a fork.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// Options to open a file without blocking, as opening a named pipe otherwise would.
pub fn create_open_options(write: bool, follow_symlink: bool) -> OpenOptions {
    let flags = libc::O_NONBLOCK | if follow_symlink { 0 } else { libc::O_NOFOLLOW };
    let mut options = File::options();
    options.read(true).write(write).custom_flags(flags);
    options
}

/// The offset of the byte that represents `lock`, far past any data; `None` for the two kinds of `flock`.
fn get_lock_offset(lock: Lock) -> Option<i64> {
    match lock {
        Lock::Shared | Lock::Exclusive => None,
        Lock::Writer => Some(1 << 62),
        Lock::Queue => Some((1 << 62) + 2),
        Lock::Pending => Some((1 << 62) + 4),
    }
}

/// The offsets are even, because the kernel merges adjacent locks.
fn get_marker_offset(marker: Marker, value: u64) -> i64 {
    (1 << 61) + 2 * (marker as u64 * MARKER_LIMIT + value) as i64
}

fn check_status(status: libc::c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Sets or tests a lock on `bytes`. It belongs to the open file, not to the process.
fn request_range_lock(
    file: &File,
    command: libc::c_int,
    lock_type: libc::c_int,
    bytes: Range<i64>,
) -> io::Result<libc::flock> {
    // SAFETY: all zeros is a valid `flock`, the descriptor is open, and both commands take a `flock`.
    unsafe {
        let mut request: libc::flock = std::mem::zeroed();
        request.l_type = lock_type as _;
        (request.l_start, request.l_len) = (bytes.start, bytes.end - bytes.start);
        check_status(libc::fcntl(file.as_raw_fd(), command, &mut request))?;
        Ok(request)
    }
}

fn set_byte_lock(file: &File, lock_type: libc::c_int, offset: i64) -> io::Result<()> {
    request_range_lock(file, libc::F_OFD_SETLK, lock_type, offset..offset + 1).map(drop)
}

/// The start of a lock in `bytes` that another open file holds.
fn find_lock(file: &File, bytes: Range<i64>) -> io::Result<Option<i64>> {
    let lock = request_range_lock(file, libc::F_OFD_GETLK, libc::F_WRLCK, bytes)?;
    Ok((libc::c_int::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_start))
}

fn classify_lock_result(result: Result<(), TryLockError>) -> io::Result<bool> {
    let Err(TryLockError::Error(error)) = result else { return Ok(result.is_ok()) };
    match error.raw_os_error() {
        Some(libc::EAGAIN | libc::EACCES | libc::EINTR) => Ok(false),
        Some(libc::ENOLCK | libc::ENOSYS | libc::EOPNOTSUPP | libc::EINVAL) => {
            Err(io::Error::new(io::ErrorKind::Unsupported, error))
        }
        _ => Err(error),
    }
}

pub fn try_lock(file: &File, lock: Lock) -> io::Result<bool> {
    let result = match get_lock_offset(lock) {
        Some(offset) => set_byte_lock(file, libc::F_WRLCK, offset).map_err(TryLockError::Error),
        // On Unix these are `flock`, which libhdf5 uses too.
        None if lock == Lock::Shared => file.try_lock_shared(),
        None => file.try_lock(),
    };
    classify_lock_result(result)
}

pub fn unlock(file: &File, lock: Lock) {
    // It can only fail where the lock could not be taken.
    let _ = match get_lock_offset(lock) {
        Some(offset) => set_byte_lock(file, libc::F_UNLCK, offset),
        None => file.unlock(),
    };
}

/// Whether another open file holds [`Lock::Pending`].
pub fn has_pending_writer(file: &File) -> bool {
    get_lock_offset(Lock::Pending).is_some_and(|offset| {
        find_lock(file, offset..offset + 1).is_ok_and(|start| start == Some(offset))
    })
}

pub fn set_marker(file: &File, marker: Marker, value: u64) -> io::Result<()> {
    set_byte_lock(file, libc::F_RDLCK, get_marker_offset(marker, value))
}

pub fn clear_marker(file: &File, marker: Marker, value: u64) {
    let _ = set_byte_lock(file, libc::F_UNLCK, get_marker_offset(marker, value));
}

/// The numbers that other open files have set under `marker`.
pub fn list_markers(file: &File, marker: Marker) -> io::Result<Vec<u64>> {
    let all = get_marker_offset(marker, 0)..get_marker_offset(marker, MARKER_LIMIT);
    let (mut values, mut ranges) = (Vec::new(), vec![all.clone()]);
    // The kernel reports one lock at a time, so each match splits the range.
    while let Some(range) = ranges.pop() {
        if !range.is_empty()
            && let Some(start) = find_lock(file, range.clone())?
            && range.contains(&start)
        {
            values.push((start - all.start) as u64 / 2);
            ranges.extend([range.start..start, start + 1..range.end]);
        }
    }
    Ok(values)
}

/// The kinds of file system that differ in what `stat` can show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileSystem {
    /// Every write updates `mtime` before its bytes are visible.
    Local,
    /// Like `Local`, except that a write through a memory mapping may leave `mtime` unchanged.
    Memory,
    /// `stat` may be stale, or needs a round trip.
    Network,
}

/// Names a file from [`create_unnamed`]. Fails if the name is taken.
pub fn link_unnamed(file: &File, path: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let source = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(linkat(CWD, source, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

cfg_select! {
    target_os = "linux" => {
        pub fn get_file_system(file: &File) -> FileSystem {
            // tmpfs, ramfs and hugetlbfs.
            const MEMORY: [u32; 3] = [0x0102_1994, 0x8584_58f6, 0x9584_58f6];
            // NFS, SMB, CIFS, SMB2, FUSE, 9P, Ceph, AFS (two kinds), Lustre, GPFS, BeeGFS, OCFS2 and GFS2.
            const NETWORK: [u32; 14] = [
                0x6969,
                0x517b,
                0xff53_4d42,
                0xfe53_4d42,
                0x6573_5546,
                0x0102_1997,
                0x00c3_6400,
                0x5346_414f,
                0x6b41_4653,
                0x0bd0_0bd0,
                0x4750_4653,
                0x1983_0326,
                0x7461_636f,
                0x0116_1970,
            ];
            match rustix::fs::fstatfs(file).map(|status| status.f_type as u32) {
                Ok(magic) if MEMORY.contains(&magic) => FileSystem::Memory,
                Ok(magic) if !NETWORK.contains(&magic) => FileSystem::Local,
                _ => FileSystem::Network,
            }
        }

        /// Makes a file in `directory` that has no name, and so is deleted if the process dies.
        pub fn create_unnamed(directory: &Path) -> io::Result<File> {
            // Naming it later needs this directory.
            std::fs::metadata("/proc/self/fd")?;
            File::options().read(true).write(true).custom_flags(libc::O_TMPFILE).open(directory)
        }

        /// Zeroes `range` without writing it. The blocks stay allocated, so a later commit needs no space.
        pub fn zero_range(file: &File, range: &Range<u64>) -> io::Result<()> {
            let flags = rustix::fs::FallocateFlags::ZERO_RANGE;
            Ok(rustix::fs::fallocate(file, flags, range.start, range.end - range.start)?)
        }

        /// Gives `target` the access control list of `source`, or none, and its other extended attributes.
        pub fn copy_extended_attributes(source: &Path, target: &File) -> io::Result<()> {
            use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr, listxattr};
            /// Linux limits both a value and the list of names to this.
            const MAX_BYTES: usize = 64 << 10;
            // A new file inherits its directory's default list.
            let _ = fremovexattr(target, "system.posix_acl_access");
            let (mut names, mut value) = (vec![0; MAX_BYTES], vec![0; MAX_BYTES]);
            let names_len = match listxattr(source, &mut names[..]) {
                Err(rustix::io::Errno::OPNOTSUPP) => 0,
                listed => listed?,
            };
            for name in names[..names_len].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
                let copied = getxattr(source, name, &mut value[..])
                    .and_then(|len| fsetxattr(target, name, &value[..len], XattrFlags::empty()));
                // Access control lists are in this namespace. The others may need privileges.
                if name.starts_with(b"system.") {
                    copied?;
                }
            }
            Ok(())
        }
    }
    _ => {
        pub fn get_file_system(_file: &File) -> FileSystem {
            FileSystem::Network
        }

        pub fn create_unnamed(_directory: &Path) -> io::Result<File> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn zero_range(_file: &File, _range: &Range<u64>) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn copy_extended_attributes(_source: &Path, _target: &File) -> io::Result<()> {
            Ok(())
        }
    }
}
