//! Parses Python pickles as data. A call is recorded with its arguments, and never executed.

use std::collections::HashMap;

use crate::{Result, bail, error};

/// The objects of a pickle. They refer to each other by index, and may form cycles.
pub(super) struct Pickle {
    values: Vec<Value>,
    root: usize,
}

pub(super) enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    /// Also the strings of Python 2.
    Bytes(Vec<u8>),
    /// A list, a tuple or a set.
    Sequence(Vec<usize>),
    /// Alternating keys and values.
    Mapping(Vec<usize>),
    /// A name such as `datetime.date`.
    Global(String),
    Call {
        callee: usize,
        arguments: usize,
        state: Option<usize>,
    },
    /// An integer beyond 64 bits.
    Other,
}

/// One object of a pickle.
#[derive(Clone, Copy)]
pub(super) struct Object<'a> {
    values: &'a [Value],
    pub value: &'a Value,
}

impl Pickle {
    pub fn from_value(value: Value) -> Self {
        Self { values: vec![value], root: 0 }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut unpickler = Unpickler { rest: bytes, ..Unpickler::default() };
        loop {
            let Some(&[opcode]) = unpickler.read_bytes(1) else {
                bail!(Conformance, "the pickle is truncated")
            };
            if opcode == b'.'
                && let Some(root) = unpickler.stack.pop()
            {
                return Ok(Self { values: unpickler.values, root });
            }
            unpickler.execute_opcode(opcode).ok_or_else(|| {
                error!(Unsupported, "a pickle cannot be read at opcode {opcode:#04x}")
            })?;
        }
    }

    pub fn root(&self) -> Object<'_> {
        Object { values: &self.values, value: &self.values[self.root] }
    }
}

impl<'a> Object<'a> {
    fn get_object(self, index: usize) -> Self {
        Self { value: &self.values[index], ..self }
    }

    pub fn is_none(self) -> bool {
        matches!(self.value, Value::None)
    }

    pub fn as_text(self) -> Option<&'a str> {
        match self.value {
            Value::Text(text) => Some(text),
            Value::Bytes(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn as_int(self) -> Option<i64> {
        match *self.value {
            Value::Int(number) => Some(number),
            Value::Bool(flag) => Some(flag.into()),
            _ => None,
        }
    }

    /// The items of a sequence; none for anything else.
    pub fn items(self) -> impl ExactSizeIterator<Item = Self> + Clone {
        let indices =
            if let Value::Sequence(indices) = self.value { indices.as_slice() } else { &[] };
        indices.iter().map(move |&index| self.get_object(index))
    }

    /// A mapping's value for a key.
    pub fn get(self, key: &str) -> Option<Self> {
        let Value::Mapping(indices) = self.value else { return None };
        let pair = indices
            .as_chunks::<2>()
            .0
            .iter()
            .find(|pair| self.get_object(pair[0]).as_text() == Some(key))?;
        Some(self.get_object(pair[1]))
    }

    /// The callee's name without its module, and the call's arguments.
    pub fn as_call(self) -> Option<(&'a str, Self)> {
        let &Value::Call { callee, arguments, .. } = self.value else { return None };
        let name = |object: Self| match object.value {
            Value::Global(name) => name.rsplit('.').next().unwrap_or_default(),
            _ => "",
        };
        let arguments = self.get_object(arguments);
        match name(self.get_object(callee)) {
            "_reconstructor" | "_reconstruct" => Some((name(arguments.items().next()?), arguments)),
            name => Some((name, arguments)),
        }
    }

    /// The state that `__setstate__` would receive.
    pub fn state(self) -> Option<Self> {
        let &Value::Call { state, .. } = self.value else { return None };
        Some(self.get_object(state?))
    }
}

#[derive(Default)]
struct Unpickler<'a> {
    rest: &'a [u8],
    values: Vec<Value>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: HashMap<usize, usize, foldhash::fast::RandomState>,
}

impl<'a> Unpickler<'a> {
    fn read_bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    fn read_unsigned(&mut self, width: usize) -> Option<usize> {
        let bytes = self.read_bytes(width)?.iter().rev();
        bytes.fold(0u64, |number, &byte| number << 8 | u64::from(byte)).try_into().ok()
    }

    fn read_length_prefixed(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.read_unsigned(width)?;
        self.read_bytes(length)
    }

    fn read_line(&mut self) -> Option<&'a [u8]> {
        self.read_bytes(memchr::memchr(b'\n', self.rest)? + 1)?.strip_suffix(b"\n")
    }

    fn read_text_line(&mut self) -> Option<&'a str> {
        str::from_utf8(self.read_line()?).ok()
    }

    fn pop_many(&mut self, count: usize) -> Option<Vec<usize>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_marked(&mut self) -> Option<Vec<usize>> {
        let mark = self.marks.pop()?;
        self.pop_many(self.stack.len().checked_sub(mark)?)
    }

    /// Executes one opcode.
    fn execute_opcode(&mut self, opcode: u8) -> Option<()> {
        match opcode {
            0x80 => _ = self.read_bytes(1)?,
            0x95 => _ = self.read_bytes(8)?,
            b'(' => self.marks.push(self.stack.len()),
            b'0' => _ = self.stack.pop()?,
            b'1' => _ = self.pop_marked()?,
            b'p' | b'q' | b'r' | 0x94 => {
                let memo_key = self.read_memo_key(opcode)?;
                self.memo.insert(memo_key, *self.stack.last()?);
            }
            b'g' | b'h' | b'j' => {
                let memo_key = self.read_memo_key(opcode)?;
                self.stack.push(*self.memo.get(&memo_key)?);
            }
            b'a' | b's' | b'e' | b'u' | 0x90 | b'b' => {
                let added = match opcode {
                    b'a' | b'b' => self.pop_many(1)?,
                    b's' => self.pop_many(2)?,
                    _ => self.pop_marked()?,
                };
                match &mut self.values[*self.stack.last()?] {
                    Value::Sequence(items) | Value::Mapping(items) => items.extend(added),
                    Value::Call { state, .. } if opcode == b'b' => *state = added.first().copied(),
                    _ => {}
                }
            }
            _ => {
                let value = self.read_value(opcode)?;
                self.stack.push(self.values.len());
                self.values.push(value);
            }
        }
        Some(())
    }

    fn read_memo_key(&mut self, opcode: u8) -> Option<usize> {
        match opcode {
            b'p' | b'g' => self.read_text_line()?.parse().ok(),
            b'q' | b'h' => self.read_unsigned(1),
            b'r' | b'j' => self.read_unsigned(4),
            _ => Some(self.memo.len()),
        }
    }

    /// Executes an opcode that creates an object.
    fn read_value(&mut self, opcode: u8) -> Option<Value> {
        let text = |bytes: &[u8]| Some(Value::Text(str::from_utf8(bytes).ok()?.to_owned()));
        Some(match opcode {
            b'N' => Value::None,
            0x88 | 0x89 => Value::Bool(opcode == 0x88),
            b'I' | b'L' => match self.read_text_line()? {
                flag @ ("00" | "01") => Value::Bool(flag == "01"),
                digits => digits.trim_end_matches('L').parse().map_or(Value::Other, Value::Int),
            },
            b'K' => Value::Int(self.read_unsigned(1)? as i64),
            b'M' => Value::Int(self.read_unsigned(2)? as i64),
            b'J' => decode_signed(self.read_bytes(4)?),
            0x8a => decode_signed(self.read_length_prefixed(1)?),
            0x8b => decode_signed(self.read_length_prefixed(4)?),
            b'F' => Value::Float(self.read_text_line()?.parse().ok()?),
            b'G' => Value::Float(f64::from_be_bytes(self.read_bytes(8)?.try_into().ok()?)),
            b'V' => Value::Text(unescape(self.read_line()?, false)?.into_iter().collect()),
            b'S' => {
                let [_, quoted @ .., _] = self.read_line()? else { return None };
                Value::Bytes(
                    unescape(quoted, true)?.into_iter().map(|character| character as u8).collect(),
                )
            }
            0x8c => text(self.read_length_prefixed(1)?)?,
            b'X' => text(self.read_length_prefixed(4)?)?,
            0x8d => text(self.read_length_prefixed(8)?)?,
            b'U' | b'C' => Value::Bytes(self.read_length_prefixed(1)?.into()),
            b'T' | b'B' => Value::Bytes(self.read_length_prefixed(4)?.into()),
            0x8e | 0x96 => Value::Bytes(self.read_length_prefixed(8)?.into()),
            b']' | b')' | 0x8f => Value::Sequence(Vec::new()),
            b'l' | b't' | 0x91 => Value::Sequence(self.pop_marked()?),
            0x85..=0x87 => Value::Sequence(self.pop_many(usize::from(opcode - 0x84))?),
            b'}' => Value::Mapping(Vec::new()),
            b'd' => Value::Mapping(self.pop_marked()?),
            b'c' => Value::Global(format!("{}.{}", self.read_text_line()?, self.read_text_line()?)),
            0x93 => {
                let name = self.pop_many(2)?[1];
                let Value::Text(name) = &self.values[name] else { return None };
                Value::Global(name.chars().take(100).collect())
            }
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop_many(if opcode == 0x92 { 3 } else { 2 })?;
                Value::Call { callee: parts[0], arguments: parts[1], state: None }
            }
            _ => return None,
        })
    }
}

/// A little-endian integer in two's complement.
pub(super) fn decode_signed(bytes: &[u8]) -> Value {
    let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    match bytes.len() {
        ..=8 => {
            Value::Int(bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte)))
        }
        _ => Value::Other,
    }
}

/// Undoes the escapes of protocol 0, whose other bytes are Latin-1.
fn unescape(mut rest: &[u8], is_literal: bool) -> Option<Vec<char>> {
    let mut characters = Vec::new();
    while let Some(&byte) = rest.split_off_first() {
        let digits = match (byte, rest.first(), is_literal) {
            (b'\\', Some(b'u'), false) => 4,
            (b'\\', Some(b'U'), false) => 8,
            (b'\\', Some(b'x'), true) => 2,
            (b'\\', _, true) => {
                characters.push(match *rest.split_off_first()? {
                    b'n' => '\n',
                    b'r' => '\r',
                    b't' => '\t',
                    other => other.into(),
                });
                continue;
            }
            _ => {
                characters.push(byte.into());
                continue;
            }
        };
        let hex = str::from_utf8(&rest.split_off(..=digits)?[1..]).ok()?;
        characters.push(char::from_u32(u32::from_str_radix(hex, 16).ok()?)?);
    }
    Some(characters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_records_call_without_executing() {
        let pickle =
            Pickle::parse(b"cbuiltins\nprint\n(Vcaf\xe9 \\u20ac\nS'a\\x41\\n'\ntR.").unwrap();
        let (name, arguments) = pickle.root().as_call().unwrap();
        let arguments: Vec<_> = arguments.items().filter_map(Object::as_text).collect();
        assert_eq!((name, arguments), ("print", vec!["café €", "aA\n"]));
    }

    #[test]
    fn parse_rejects_truncated_pickle() {
        let complete = b"\x80\x04}\x94(\x8c\x01a\x94]\x94(K\x01J\xfe\xff\xff\xffeu.";
        let pickle = Pickle::parse(complete).unwrap();
        let numbers: Vec<_> =
            pickle.root().get("a").unwrap().items().filter_map(Object::as_int).collect();
        assert_eq!(numbers, [1, -2]);
        assert!((0..complete.len()).all(|length| Pickle::parse(&complete[..length]).is_err()));
    }
}
