//! Files on web servers and in object storage, for reading. They need the `remote` feature.
//!
//! Every response identifies the object's version, so bytes of two versions are never mixed.

cfg_select! {
    feature = "remote" => {
        mod blocks;
        mod client;
        mod disk;
        pub(crate) use self::disk::Remote;
    }
    _ => {
        mod disabled;
        pub(crate) use self::disabled::Remote;
    }
}

/// One version of an object, as a response describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    pub size: u64,
    /// The ETag, or else the modification time.
    pub tag: String,
}

/// The scheme of a URL; `None` if `location` is a path.
fn parse_scheme(location: &str) -> Option<&str> {
    let (scheme, _) = location.split_once("://")?;
    let is_valid = !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_valid.then_some(scheme)
}
