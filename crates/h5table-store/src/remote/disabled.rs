//! Rejects every URL, in a build without the `remote` feature.

use std::sync::Arc;

use super::{Version, parse_scheme};
use crate::disk::Disk;
use crate::{Result, bail};

/// Has no values, since no URL can be opened.
pub(crate) enum Remote {}

impl Remote {
    /// `None` if `location` is a path.
    pub fn parse(location: &str) -> Result<Option<Arc<Self>>> {
        let Some(scheme) = parse_scheme(location) else { return Ok(None) };
        bail!(
            Unsupported,
            "cannot read {scheme}:// URLs: h5table-store was built without the `remote` feature"
        );
    }

    pub fn name(&self) -> String {
        match *self {}
    }

    pub fn fetch_version(&self) -> Result<Version> {
        match *self {}
    }

    pub fn get_recent_version(&self) -> Result<Version> {
        match *self {}
    }

    pub fn open(&self) -> Result<(Version, Arc<dyn Disk>)> {
        match *self {}
    }
}
