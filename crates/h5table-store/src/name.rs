//! HDF5 names are bytes, which need not be UTF-8. This maps them to text and back without loss.
//!
//! A byte that is not part of a valid character becomes a private-use character.

use std::borrow::Cow;

/// Byte `b` is escaped as this code point plus `b`.
const ESCAPE_BASE: u32 = 0x10_FE00;

fn escape_byte(byte: u8) -> char {
    char::from_u32(ESCAPE_BASE + u32::from(byte)).unwrap_or(char::REPLACEMENT_CHARACTER)
}

fn unescape_byte(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(ESCAPE_BASE)?)
        .ok()
        .filter(|byte| !byte.is_ascii())
}

/// The text that represents a link's or an attribute's name in a [`Container`](crate::Container).
pub fn decode_name(bytes: &[u8]) -> String {
    let mut name = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match unescape_byte(character) {
                None => name.push(character),
                Some(_) => name.extend(character.encode_utf8(&mut [0; 4]).bytes().map(escape_byte)),
            }
        }
        name.extend(chunk.invalid().iter().copied().map(escape_byte));
    }
    name
}

/// The inverse of [`decode_name`].
pub fn encode_name(name: &str) -> Cow<'_, [u8]> {
    if name.is_ascii() {
        return name.as_bytes().into();
    }
    let mut bytes = Vec::with_capacity(name.len());
    for character in name.chars() {
        match unescape_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_round_trip() {
        let cases: [&[u8]; 5] =
            [b"plain", "香é".as_bytes(), b"temp\xe9rature", b"\xff\xc3", "\u{10FEE9}".as_bytes()];
        for bytes in cases {
            assert_eq!(encode_name(&decode_name(bytes)), bytes);
        }
        assert_eq!(decode_name("香é".as_bytes()), "香é");
    }
}
