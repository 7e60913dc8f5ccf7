//! Attributes, and the values of attributes and datasets.

use crate::{Datatype, Padding, decode_name, encode_name};

/// Identifies an object within its file: the address of its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectId(pub u64);

impl ObjectId {
    const EXTERNAL_BIT: u64 = 1 << 63;

    /// An object behind an external link must differ from a local object at the same address.
    pub(crate) fn new(address: u64, is_external: bool) -> Self {
        Self(if is_external { address | Self::EXTERNAL_BIT } else { address })
    }

    /// Whether the object is in another file.
    pub fn is_external(self) -> bool {
        self.0 & Self::EXTERNAL_BIT != 0
    }
}

/// Elements in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    /// Elements of a fixed size, as stored, in the file's byte order.
    Fixed(Vec<u8>),
    /// The bytes of each variable-length string, or of each sequence of a fixed type.
    Variable(Vec<Vec<u8>>),
    /// The target of each reference; `None` for a null or broken one.
    References(Vec<Option<ObjectId>>),
    /// A compound that has variable members: the values of each member.
    Members(Vec<Values>),
    /// The value of an attribute with a null dataspace.
    Null,
}

/// A small named value on a group or dataset.
#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    /// The type of the elements.
    pub datatype: Datatype,
    /// Empty for a scalar. An attribute with a null dataspace has the shape `[0]`.
    pub shape: Vec<u64>,
    /// The elements.
    pub values: Values,
}

impl Attribute {
    /// One element of a fixed-size type, given as stored.
    pub fn scalar(datatype: Datatype, bytes: Vec<u8>) -> Self {
        Self { datatype, shape: Vec::new(), values: Values::Fixed(bytes) }
    }

    /// A null-terminated ASCII string, as H5Col's `CLASS` and `KIND` are.
    pub fn token(token: &str) -> Self {
        let datatype = Datatype::Text {
            bytes: token.len() + 1,
            padding: Padding::NullTerminated,
            utf8: false,
        };
        Self::scalar(datatype, [token.as_bytes(), &[0]].concat())
    }

    /// A fixed-width UTF-8 string.
    pub fn text(text: &str) -> Self {
        Self { shape: Vec::new(), ..Self::texts(&[text]) }
    }

    /// A list of UTF-8 strings, one byte wider than the longest.
    pub fn texts(texts: &[impl AsRef<str>]) -> Self {
        Self::from_byte_strings(&texts.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    /// A list of link names, as [`texts`](Self::texts) but with their original bytes.
    pub fn from_names(names: &[impl AsRef<str>]) -> Self {
        Self::from_byte_strings(
            &names.iter().map(|name| encode_name(name.as_ref())).collect::<Vec<_>>(),
        )
    }

    fn from_byte_strings(texts: &[impl AsRef<[u8]>]) -> Self {
        let bytes = texts.iter().map(|text| text.as_ref().len()).max().unwrap_or(0) + 1;
        let mut elements = vec![0; bytes * texts.len()];
        for (element, text) in elements.chunks_mut(bytes).zip(texts) {
            element[..text.as_ref().len()].copy_from_slice(text.as_ref());
        }
        let datatype = Datatype::Text { bytes, padding: Padding::Null, utf8: true };
        Self { datatype, shape: vec![texts.len() as u64], values: Values::Fixed(elements) }
    }

    /// A scalar `uint64`.
    pub fn u64(value: u64) -> Self {
        Self::scalar(Datatype::int(8, false), value.to_le_bytes().into())
    }

    /// A scalar boolean.
    pub fn bool(value: bool) -> Self {
        Self::scalar(Datatype::boolean(), vec![value.into()])
    }

    /// The text of a single string of any kind, without padding. Invalid UTF-8 is replaced.
    pub fn as_text(&self) -> Option<String> {
        let [text] = self.as_texts()?.try_into().ok()?;
        Some(text)
    }

    /// The texts of strings of any kind and shape, without padding. Invalid UTF-8 is replaced.
    pub fn as_texts(&self) -> Option<Vec<String>> {
        self.decode_strings(|text| String::from_utf8_lossy(text).into_owned())
    }

    /// The inverse of [`from_names`](Self::from_names).
    pub fn as_names(&self) -> Option<Vec<String>> {
        self.decode_strings(decode_name)
    }

    fn decode_strings(&self, decode: fn(&[u8]) -> String) -> Option<Vec<String>> {
        match (&self.datatype, &self.values) {
            (Datatype::Text { bytes: bytes @ 1.., padding, .. }, Values::Fixed(elements)) => Some(
                elements
                    .chunks_exact(*bytes)
                    .map(|element| decode(padding.strip(element)))
                    .collect(),
            ),
            (Datatype::VarText { .. }, Values::Variable(texts)) => {
                Some(texts.iter().map(|text| decode(text)).collect())
            }
            _ => None,
        }
    }

    /// The value of a scalar `uint64`, in either byte order, and of nothing else.
    pub fn as_u64(&self) -> Option<u64> {
        let exact = self.shape.is_empty()
            && matches!(self.datatype, Datatype::Int { bytes: 8, signed: false, .. });
        self.as_integer().filter(|_| exact)?.try_into().ok()
    }

    /// The value of a single integer, enumeration or bitfield of up to 64 bits.
    pub fn as_integer(&self) -> Option<i128> {
        let datatype = match &self.datatype {
            Datatype::Enum { base, .. } => base,
            other => other,
        };
        match *datatype {
            Datatype::Int { bytes, signed: true, big_endian } => {
                let bits = self.read_bits(bytes, big_endian)?;
                let unused = 64 - 8 * bytes;
                Some((((bits << unused) as i64) >> unused).into())
            }
            Datatype::Int { bytes, big_endian, .. } | Datatype::Bitfield { bytes, big_endian } => {
                self.read_bits(bytes, big_endian).map(i128::from)
            }
            _ => None,
        }
    }

    /// The value of a single float or integer.
    pub fn as_f64(&self) -> Option<f64> {
        let Datatype::Float { bytes, big_endian } = self.datatype else {
            return self.as_integer().map(|integer| integer as f64);
        };
        let bits = self.read_bits(bytes, big_endian)?;
        match bytes {
            2 => Some(half::f16::from_bits(bits as u16).into()),
            4 => Some(f32::from_bits(bits as u32).into()),
            8 => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// The value of a single boolean, or of an integer that is 0 or 1.
    pub fn as_bool(&self) -> Option<bool> {
        self.as_integer().filter(|integer| matches!(integer, 0 | 1)).map(|integer| integer == 1)
    }

    /// The targets of references of either type.
    pub fn as_references(&self) -> Option<&[Option<ObjectId>]> {
        match &self.values {
            Values::References(targets) => Some(targets),
            _ => None,
        }
    }

    /// The bits of the only element.
    fn read_bits(&self, bytes: usize, big_endian: bool) -> Option<u64> {
        let Values::Fixed(element) = &self.values else { return None };
        let push = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        (element.len() == bytes && (1..=8).contains(&bytes)).then(|| {
            if big_endian { element.iter().fold(0, push) } else { element.iter().rfold(0, push) }
        })
    }
}
