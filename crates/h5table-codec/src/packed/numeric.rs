//! Lossless, order-preserving conversion between elements and keys.

use multiversion::multiversion;

use crate::ElementType;

/// An element type that the codec encodes as keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NumericType {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
}

/// Flips the non-sign bits of a negative float, so that integer order equals float order. It is its
/// own inverse.
#[inline(always)]
pub fn to_ordered_i64(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

#[inline(always)]
pub fn to_ordered_i32(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

#[inline(always)]
fn to_ordered_i16(bits: i16) -> i16 {
    bits ^ (bits >> 15 & i16::MAX)
}

impl NumericType {
    pub fn from_element_type(element_type: ElementType) -> Option<Self> {
        Some(match element_type {
            ElementType::Int { bytes: 1, signed: true } => Self::I8,
            ElementType::Int { bytes: 2, signed: true } => Self::I16,
            ElementType::Int { bytes: 4, signed: true } => Self::I32,
            ElementType::Int { bytes: 8, signed: true } => Self::I64,
            ElementType::Int { bytes: 1, .. } | ElementType::Bytes { bytes: 1 } => Self::U8,
            ElementType::Int { bytes: 2, .. } => Self::U16,
            ElementType::Int { bytes: 4, .. } => Self::U32,
            ElementType::Int { bytes: 8, .. } => Self::U64,
            ElementType::Float { bytes: 2 } => Self::F16,
            ElementType::Float { bytes: 4 } => Self::F32,
            ElementType::Float { bytes: 8 } => Self::F64,
            _ => return None,
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        self.mantissa_bits().is_some()
    }

    /// The stored bits of a float's mantissa. None for an integer.
    pub fn mantissa_bits(self) -> Option<u32> {
        match self {
            Self::F16 => Some(10),
            Self::F32 => Some(23),
            Self::F64 => Some(52),
            _ => None,
        }
    }

    /// The difference between an integer's value and its key.
    pub fn bias(self) -> i128 {
        if self == Self::U64 { 1 << 63 } else { 0 }
    }

    /// The key of a float's positive infinity. Its complement is that of negative infinity, and the
    /// keys beyond the two are NaNs.
    pub fn infinity_key(self) -> i64 {
        match self {
            Self::F16 => 0x7c00,
            Self::F32 => f32::INFINITY.to_bits().into(),
            _ => f64::INFINITY.to_bits() as i64,
        }
    }

    /// Converts a float's key to its value.
    #[inline(always)]
    pub fn key_to_float(self, key: i64) -> f64 {
        match self {
            Self::F16 => half::f16::from_bits(to_ordered_i16(key as i16) as u16).to_f64(),
            Self::F32 => f32::from_bits(to_ordered_i32(key as i32) as u32).into(),
            _ => f64::from_bits(to_ordered_i64(key) as u64),
        }
    }

    /// The key of the float nearest to `value`.
    #[inline(always)]
    pub fn float_to_key(self, value: f64) -> i64 {
        match self {
            Self::F16 => to_ordered_i16(half::f16::from_f64(value).to_bits() as i16).into(),
            Self::F32 => to_ordered_i32((value as f32).to_bits() as i32).into(),
            _ => to_ordered_i64(value.to_bits() as i64),
        }
    }
}

/// Converts the first `keys.len()` elements to keys.
#[multiversion(targets("x86_64+avx2"))]
pub fn load_keys(numeric_type: NumericType, elements: &[u8], keys: &mut [i64]) {
    #[inline(always)]
    fn map_elements<const N: usize>(
        elements: &[u8],
        keys: &mut [i64],
        key: impl Fn([u8; N]) -> i64,
    ) {
        for (out, &element) in keys.iter_mut().zip(elements.as_chunks().0) {
            *out = key(element);
        }
    }
    match numeric_type {
        NumericType::I8 => {
            map_elements(elements, keys, |element| i8::from_le_bytes(element).into())
        }
        NumericType::I16 => {
            map_elements(elements, keys, |element| i16::from_le_bytes(element).into())
        }
        NumericType::I32 => {
            map_elements(elements, keys, |element| i32::from_le_bytes(element).into())
        }
        NumericType::I64 => map_elements(elements, keys, i64::from_le_bytes),
        NumericType::U8 => {
            map_elements(elements, keys, |element| u8::from_le_bytes(element).into())
        }
        NumericType::U16 => {
            map_elements(elements, keys, |element| u16::from_le_bytes(element).into())
        }
        NumericType::U32 => {
            map_elements(elements, keys, |element| u32::from_le_bytes(element).into())
        }
        NumericType::U64 => {
            map_elements(elements, keys, |element| i64::from_le_bytes(element) ^ i64::MIN)
        }
        NumericType::F16 => map_elements(elements, keys, |element| {
            to_ordered_i16(i16::from_le_bytes(element)).into()
        }),
        NumericType::F32 => map_elements(elements, keys, |element| {
            to_ordered_i32(i32::from_le_bytes(element)).into()
        }),
        NumericType::F64 => {
            map_elements(elements, keys, |element| to_ordered_i64(i64::from_le_bytes(element)))
        }
    }
}

/// Converts `keys` to the first `keys.len()` elements.
#[multiversion(targets("x86_64+avx2"))]
pub fn store_keys(numeric_type: NumericType, keys: &[i64], elements: &mut [u8]) {
    #[inline(always)]
    fn map_keys<const N: usize>(
        keys: &[i64],
        elements: &mut [u8],
        convert: impl Fn(i64) -> [u8; N],
    ) {
        for (out, &key) in elements.as_chunks_mut().0.iter_mut().zip(keys) {
            *out = convert(key);
        }
    }
    match numeric_type {
        NumericType::I8 | NumericType::U8 => map_keys(keys, elements, |key| [key as u8]),
        NumericType::I16 | NumericType::U16 => {
            map_keys(keys, elements, |key| (key as u16).to_le_bytes())
        }
        NumericType::I32 | NumericType::U32 => {
            map_keys(keys, elements, |key| (key as u32).to_le_bytes())
        }
        NumericType::I64 => map_keys(keys, elements, i64::to_le_bytes),
        NumericType::U64 => map_keys(keys, elements, |key| (key ^ i64::MIN).to_le_bytes()),
        NumericType::F16 => {
            map_keys(keys, elements, |key| to_ordered_i16(key as i16).to_le_bytes())
        }
        NumericType::F32 => {
            map_keys(keys, elements, |key| to_ordered_i32(key as i32).to_le_bytes())
        }
        NumericType::F64 => map_keys(keys, elements, |key| to_ordered_i64(key).to_le_bytes()),
    }
}

/// Returns the minimum `n` in `low..=high` that satisfies the monotonic `predicate`, or `high + 1`.
/// An exponential search starts at `guess`, so an exact guess costs two evaluations.
pub fn search_first_true(low: i64, high: i64, guess: i64, predicate: impl Fn(i64) -> bool) -> i64 {
    let (mut last_false, mut first_true) = (i128::from(low) - 1, i128::from(high) + 1);
    let (mut probe, mut stride) = (i128::from(guess.clamp(low, high)), 1i128);
    while last_false + 1 < first_true {
        if probe <= last_false || probe >= first_true {
            probe = last_false.midpoint(first_true);
        }
        if predicate(probe as i64) {
            (first_true, probe) = (probe, probe - stride);
        } else {
            (last_false, probe) = (probe, probe + stride);
        }
        stride = (stride * 2).min(1 << 64);
    }
    first_true as i64
}
