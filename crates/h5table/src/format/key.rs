//! One stored element as a value that can be ordered and hashed, by H5Col's rules.

use std::borrow::Cow;

use h5table_store::{Datatype, Padding};
use half::f16;

/// The value of an element whose type has an order.
#[derive(Debug, Clone, PartialEq, PartialOrd)]
pub(crate) enum ElementKey<'a> {
    Int(i128),
    Float(f64),
    Bytes(Cow<'a, [u8]>),
}

/// The type itself or, for an enumeration, its integer base.
pub(crate) fn get_base_type(datatype: &Datatype) -> &Datatype {
    match datatype {
        Datatype::Enum { base, .. } => base,
        other => other,
    }
}

/// Whether numbers of this type need their bytes reversed.
pub(crate) fn is_big_endian(datatype: &Datatype) -> bool {
    matches!(
        get_base_type(datatype),
        Datatype::Int { big_endian: true, .. }
            | Datatype::Float { big_endian: true, .. }
            | Datatype::Bitfield { big_endian: true, .. }
            | Datatype::Time { big_endian: true, .. }
    )
}

/// Whether elements of this type have an [`ElementKey`].
pub(crate) fn is_orderable(datatype: &Datatype) -> bool {
    match get_base_type(datatype) {
        Datatype::Int { bytes, .. } => matches!(bytes, 1 | 2 | 4 | 8),
        other => {
            matches!(
                other,
                Datatype::Float { .. } | Datatype::Text { .. } | Datatype::Opaque { .. }
            )
        }
    }
}

/// A fixed-width string without its padding.
#[inline]
pub(crate) fn strip_padding(element: &[u8], padding: Padding) -> &[u8] {
    let end = match padding {
        Padding::NullTerminated => memchr::memchr(0, element).unwrap_or(element.len()),
        Padding::Null => return h5table_codec::trim_trailing_zeros(element),
        Padding::Space => {
            element.iter().rposition(|byte| !matches!(byte, b' ' | 0)).map_or(0, |last| last + 1)
        }
    };
    &element[..end]
}

impl<'a> ElementKey<'a> {
    /// Decodes a stored element.
    pub fn from_element(datatype: &Datatype, element: &'a [u8]) -> Self {
        let bits = || {
            let push = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
            match is_big_endian(datatype) {
                true => element.iter().fold(0, push),
                false => element.iter().rev().fold(0, push),
            }
        };
        match *get_base_type(datatype) {
            Datatype::Int { bytes: bytes @ 1..=8, signed: true, .. } => {
                let unused_bits = 64 - 8 * bytes;
                Self::Int(((bits() << unused_bits) as i64 >> unused_bits).into())
            }
            Datatype::Int { .. } => Self::Int(bits().into()),
            Datatype::Float { bytes: 2, .. } => Self::Float(f16::from_bits(bits() as u16).into()),
            Datatype::Float { bytes: 4, .. } => Self::Float(f32::from_bits(bits() as u32).into()),
            Datatype::Float { .. } => Self::Float(f64::from_bits(bits())),
            Datatype::Text { padding, .. } => Self::Bytes(strip_padding(element, padding).into()),
            _ => Self::Bytes(element.into()),
        }
    }

    pub fn is_nan(&self) -> bool {
        matches!(self, Self::Float(value) if value.is_nan())
    }

    /// H5Col's canonical bytes of the value in an element of `width` bytes.
    pub fn into_canonical_bytes(self, width: usize) -> Cow<'a, [u8]> {
        match self {
            Self::Int(value) => value.to_le_bytes()[..width.min(16)].to_vec().into(),
            // Adding zero turns negative zero into positive zero.
            Self::Float(value) => match width {
                2 => f16::from_f64(value + 0.0).to_le_bytes().to_vec().into(),
                4 => (value as f32 + 0.0).to_le_bytes().to_vec().into(),
                _ => (value + 0.0).to_le_bytes().to_vec().into(),
            },
            Self::Bytes(bytes) => bytes,
        }
    }
}
