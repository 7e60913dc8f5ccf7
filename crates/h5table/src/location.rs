//! Where a file is, and where an object is in a file.

use crate::Result;

/// Whether `location` is a URL, as opposed to a path.
pub(crate) fn is_url(location: &str) -> bool {
    location.contains("://")
}

/// A location that stays valid after a change of working directory, and in another process.
pub(crate) fn to_absolute_location(location: &str) -> Result<String> {
    if is_url(location) {
        return Ok(location.to_owned());
    }
    Ok(std::path::absolute(location)?.to_string_lossy().into_owned())
}

/// Makes an HDF5 path absolute, and removes empty and `.` components.
pub(crate) fn normalize_path(path: &str) -> String {
    let components: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    format!("/{}", components.join("/"))
}
