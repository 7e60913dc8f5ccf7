//! The element type of a dataset, as the codecs see it.

/// The class and size of one element. Numbers are little-endian; all other types are `Bytes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    /// An integer of 1, 2, 4 or 8 bytes.
    Int {
        /// The element size.
        bytes: usize,
        /// True for two's complement, false for unsigned.
        signed: bool,
    },
    /// An IEEE float of 2, 4 or 8 bytes.
    Float {
        /// The element size.
        bytes: usize,
    },
    /// Strings, compound types, big-endian numbers and any other opaque type.
    Bytes {
        /// The element size.
        bytes: usize,
    },
}

impl ElementType {
    /// The size of one element in bytes.
    pub fn bytes(self) -> usize {
        match self {
            Self::Int { bytes, .. } | Self::Float { bytes } | Self::Bytes { bytes } => bytes,
        }
    }
}

/// Returns `element` without its trailing zero bytes.
#[inline]
pub fn trim_trailing_zeros(mut element: &[u8]) -> &[u8] {
    while let Some((rest, &word)) = element.split_last_chunk() {
        match u64::from_le_bytes(word) {
            0 => element = rest,
            word => return &element[..element.len() - word.leading_zeros() as usize / 8],
        }
    }
    &element[..element.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
