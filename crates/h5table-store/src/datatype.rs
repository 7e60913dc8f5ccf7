//! HDF5 datatypes, as plain values.

use std::fmt;

use h5table_codec::ElementType;

/// How a fixed-width string fills the bytes after its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// The text ends at the first NUL.
    NullTerminated,
    /// Trailing NULs are padding.
    Null,
    /// Trailing spaces are padding.
    Space,
}

impl Padding {
    /// The text of `element`, without its padding.
    pub fn strip(self, element: &[u8]) -> &[u8] {
        let after_last =
            |is_text: fn(&u8) -> bool| element.iter().rposition(is_text).map_or(0, |last| last + 1);
        let end = match self {
            Self::NullTerminated => {
                element.iter().position(|&byte| byte == 0).unwrap_or(element.len())
            }
            Self::Null => after_last(|&byte| byte != 0),
            Self::Space => after_last(|&byte| byte != b' ' && byte != 0),
        };
        &element[..end]
    }
}

/// One field of a compound type.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// The field's name.
    pub name: String,
    /// Where the field starts in an element.
    pub offset: usize,
    /// The field's type.
    pub datatype: Datatype,
}

/// The type of a dataset's or an attribute's elements.
#[derive(Clone, Debug, PartialEq)]
pub enum Datatype {
    /// An integer that uses all of its bits.
    Int {
        /// The size of an element.
        bytes: usize,
        /// Whether it is in two's complement.
        signed: bool,
        /// Whether the most significant byte is first.
        big_endian: bool,
    },
    /// An IEEE float of 2, 4 or 8 bytes.
    Float {
        /// The size of an element.
        bytes: usize,
        /// Whether the most significant byte is first.
        big_endian: bool,
    },
    /// A string of a fixed width.
    Text {
        /// The size of an element.
        bytes: usize,
        /// How the unused bytes are filled.
        padding: Padding,
        /// Whether the encoding is UTF-8 rather than ASCII.
        utf8: bool,
    },
    /// A string of any length.
    VarText {
        /// Whether the encoding is UTF-8 rather than ASCII.
        utf8: bool,
    },
    /// Named integers.
    Enum {
        /// The integer type of the values.
        base: Box<Datatype>,
        /// The name and the value of each member.
        members: Vec<(String, i64)>,
    },
    /// Bytes that HDF5 does not interpret.
    Opaque {
        /// The size of an element.
        bytes: usize,
        /// The label that describes the content.
        tag: String,
    },
    /// A record.
    Compound {
        /// The size of an element.
        bytes: usize,
        /// The fields.
        members: Vec<Member>,
    },
    /// An array of a fixed shape.
    Array {
        /// The length of each axis.
        shape: Vec<u64>,
        /// The type of the items.
        base: Box<Datatype>,
    },
    /// A sequence of any length.
    VarLen(Box<Datatype>),
    /// A reference to an object: `H5T_STD_REF` if `standard`, else `H5T_STD_REF_OBJ`.
    Reference {
        /// Whether it has the format of HDF5 1.12 and later.
        standard: bool,
    },
    /// `H5T_STD_REF_DSETREG`. Its bytes can be read, but it cannot be created.
    RegionReference,
    /// Bits; PyTables stores booleans so.
    Bitfield {
        /// The size of an element.
        bytes: usize,
        /// Whether the most significant byte is first.
        big_endian: bool,
    },
    /// The time class, which PyTables uses.
    Time {
        /// The size of an element.
        bytes: usize,
        /// Whether the most significant byte is first.
        big_endian: bool,
    },
    /// Anything else. Its bytes can be read, but it cannot be created.
    Other {
        /// The size of an element.
        bytes: usize,
        /// The name for messages.
        description: String,
    },
}

impl Datatype {
    /// A little-endian integer.
    pub const fn int(bytes: usize, signed: bool) -> Self {
        Self::Int { bytes, signed, big_endian: false }
    }

    /// A little-endian IEEE float.
    pub const fn float(bytes: usize) -> Self {
        Self::Float { bytes, big_endian: false }
    }

    /// The boolean of h5py and H5Col: an `int8` enumeration of `FALSE` and `TRUE`.
    pub fn boolean() -> Self {
        let members = vec![("FALSE".into(), 0), ("TRUE".into(), 1)];
        Self::Enum { base: Box::new(Self::int(1, true)), members }
    }

    /// Whether this is a one-byte enumeration of `FALSE` = 0 and `TRUE` = 1, in any letter case.
    pub fn is_boolean(&self) -> bool {
        let Self::Enum { base, members } = self else { return false };
        let has = |label: &str, code| {
            members.iter().any(|(name, value)| name.eq_ignore_ascii_case(label) && *value == code)
        };
        base.size() == 1 && members.len() == 2 && has("FALSE", 0) && has("TRUE", 1)
    }

    /// The bytes of one element. For a variable type, those of the handle that libhdf5 uses in memory.
    pub fn size(&self) -> usize {
        match self {
            Self::Int { bytes, .. }
            | Self::Float { bytes, .. }
            | Self::Text { bytes, .. }
            | Self::Opaque { bytes, .. }
            | Self::Compound { bytes, .. }
            | Self::Bitfield { bytes, .. }
            | Self::Time { bytes, .. }
            | Self::Other { bytes, .. } => *bytes,
            Self::Enum { base, .. } => base.size(),
            Self::Array { shape, base } => {
                shape.iter().fold(base.size(), |size, &n| size.saturating_mul(n as usize))
            }
            Self::VarText { .. } | Self::Reference { standard: false } => 8,
            Self::RegionReference => 12,
            Self::VarLen(_) => 16,
            Self::Reference { standard: true } => 64,
        }
    }

    /// Whether elements point elsewhere in the file, so that their stored bytes are not their values.
    pub fn is_variable(&self) -> bool {
        match self {
            Self::VarText { .. } | Self::VarLen(_) | Self::Reference { .. } => true,
            Self::Compound { members, .. } => {
                members.iter().any(|member| member.datatype.is_variable())
            }
            Self::Array { base, .. } => base.is_variable(),
            _ => false,
        }
    }

    /// Whether an element has a reference of any kind, at any depth.
    pub fn has_references(&self) -> bool {
        match self {
            Self::Reference { .. } | Self::RegionReference => true,
            Self::Compound { members, .. } => {
                members.iter().any(|member| member.datatype.has_references())
            }
            Self::Array { base, .. } | Self::VarLen(base) => base.has_references(),
            _ => false,
        }
    }

    /// The element type that codecs see.
    pub fn element_type(&self) -> ElementType {
        match *self {
            Self::Int { bytes: bytes @ (1 | 2 | 4 | 8), signed, big_endian }
                if !big_endian || bytes == 1 =>
            {
                ElementType::Int { bytes, signed }
            }
            Self::Float { bytes, big_endian: false } => ElementType::Float { bytes },
            Self::Enum { ref base, .. } => base.element_type(),
            _ => ElementType::Bytes { bytes: self.size() },
        }
    }
}

impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut number = |name: &str, bytes: usize, big_endian: bool| {
            write!(f, "{name}{}{}", bytes * 8, if big_endian { " (big-endian)" } else { "" })
        };
        match self {
            Self::Int { bytes, signed, big_endian } => {
                number(if *signed { "int" } else { "uint" }, *bytes, *big_endian)
            }
            Self::Float { bytes, big_endian } => number("float", *bytes, *big_endian),
            Self::Bitfield { bytes, big_endian } => number("bitfield", *bytes, *big_endian),
            Self::Time { bytes, big_endian } => number("time", *bytes, *big_endian),
            Self::Text { bytes, .. } => write!(f, "text[{bytes}]"),
            Self::VarText { .. } => f.write_str("text"),
            Self::Enum { .. } if self.is_boolean() => f.write_str("bool"),
            Self::Enum { base, .. } => write!(f, "enum<{base}>"),
            Self::Opaque { bytes, .. } => write!(f, "opaque[{bytes}]"),
            Self::Compound { members, .. } => {
                let fields: Vec<_> = members
                    .iter()
                    .map(|member| format!("{}: {}", member.name, member.datatype))
                    .collect();
                write!(f, "compound<{}>", fields.join(", "))
            }
            Self::Array { shape, base } => write!(f, "{base}{shape:?}"),
            Self::VarLen(base) => write!(f, "sequence<{base}>"),
            Self::Reference { .. } => f.write_str("reference"),
            Self::RegionReference => f.write_str("region reference"),
            Self::Other { description, .. } => f.write_str(description),
        }
    }
}
