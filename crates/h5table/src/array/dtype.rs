//! The element types of arrays.

use std::fmt;
use std::str::FromStr;

use arrow::datatypes::DataType;
use h5table_store::{Datatype, Member};
use half::f16;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, bail, error};

/// The type of an array's elements. In memory they are in native byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DType {
    /// One byte: 0 or 1.
    Bool,
    /// An 8-bit signed integer.
    I8,
    /// A 16-bit signed integer.
    I16,
    /// A 32-bit signed integer.
    I32,
    /// A 64-bit signed integer.
    I64,
    /// An 8-bit unsigned integer.
    U8,
    /// A 16-bit unsigned integer.
    U16,
    /// A 32-bit unsigned integer.
    U32,
    /// A 64-bit unsigned integer.
    U64,
    /// A half-precision float.
    F16,
    /// A single-precision float.
    F32,
    /// A double-precision float.
    F64,
    /// Two single-precision floats: the real part, then the imaginary part.
    Complex64,
    /// Two double-precision floats: the real part, then the imaginary part.
    Complex128,
    /// C's `long double`, which can be read but not computed with.
    LongDouble,
}

/// The Rust type of the elements of one [`DType`]. This trait is sealed.
///
/// A complex number is `[real, imaginary]`. Long doubles have no Rust type.
pub trait NativeType: sealed::Sealed {
    /// The corresponding element type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

macro_rules! impl_native_type {
    ($($type:ty => $variant:ident),+ $(,)?) => {$(
        impl sealed::Sealed for $type {}

        impl NativeType for $type {
            const DTYPE: DType = DType::$variant;
        }
    )+};
}

impl_native_type! {
    bool => Bool,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    f16 => F16, f32 => F32, f64 => F64,
    [f32; 2] => Complex64, [f64; 2] => Complex128,
}

/// Each type with its NumPy name, its size in bytes, and its Arrow type.
static DTYPES: [(DType, &str, usize, Option<DataType>); 15] = [
    (DType::Bool, "bool", 1, Some(DataType::Boolean)),
    (DType::I8, "int8", 1, Some(DataType::Int8)),
    (DType::I16, "int16", 2, Some(DataType::Int16)),
    (DType::I32, "int32", 4, Some(DataType::Int32)),
    (DType::I64, "int64", 8, Some(DataType::Int64)),
    (DType::U8, "uint8", 1, Some(DataType::UInt8)),
    (DType::U16, "uint16", 2, Some(DataType::UInt16)),
    (DType::U32, "uint32", 4, Some(DataType::UInt32)),
    (DType::U64, "uint64", 8, Some(DataType::UInt64)),
    (DType::F16, "float16", 2, Some(DataType::Float16)),
    (DType::F32, "float32", 4, Some(DataType::Float32)),
    (DType::F64, "float64", 8, Some(DataType::Float64)),
    (DType::Complex64, "complex64", 8, None),
    (DType::Complex128, "complex128", 16, None),
    (DType::LongDouble, "longdouble", 16, None),
];

impl DType {
    /// NumPy's name for the type.
    pub fn name(self) -> &'static str {
        DTYPES[self as usize].1
    }

    /// The size of one element in bytes.
    pub fn size(self) -> usize {
        DTYPES[self as usize].2
    }

    /// The matching Arrow type. Complex numbers and long doubles have none.
    pub fn data_type(self) -> Result<DataType> {
        let data_type = DTYPES[self as usize].3.clone();
        data_type.ok_or_else(|| error!(Unsupported, "Arrow has no type for {self} values"))
    }

    /// Whether the values are real floating-point numbers.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    fn is_complex(self) -> bool {
        matches!(self, Self::Complex64 | Self::Complex128)
    }

    /// The type that `datatype` is read as, and whether it is stored big-endian.
    pub(super) fn from_datatype(datatype: &Datatype) -> Result<(Self, bool)> {
        let (family, big_endian) = match datatype {
            _ if datatype.is_boolean() => return Ok((Self::Bool, false)),
            Datatype::Other { bytes: 16, description }
                if description.starts_with("long double") =>
            {
                return Ok((Self::LongDouble, cfg!(target_endian = "big")));
            }
            Datatype::Enum { base, .. } => return Self::from_datatype(base),
            Datatype::Int { signed: true, big_endian, .. } => ("int", *big_endian),
            Datatype::Int { big_endian, .. } | Datatype::Bitfield { big_endian, .. } => {
                ("uint", *big_endian)
            }
            Datatype::Float { big_endian, .. } => ("float", *big_endian),
            Datatype::Compound { bytes, members } if is_complex(*bytes, members) => {
                ("complex", Self::from_datatype(&members[0].datatype)?.1)
            }
            _ => bail!(
                Unsupported,
                "an array holds numbers, but the type of this dataset is {datatype}"
            ),
        };
        Ok((format!("{family}{}", datatype.size() * 8).parse()?, big_endian))
    }

    /// The HDF5 datatype, following h5py for booleans and complex numbers.
    pub(super) fn to_datatype(self) -> Result<Datatype> {
        let bytes = self.size();
        Ok(match self {
            Self::LongDouble => bail!(Unsupported, "{self} values cannot be written"),
            Self::Bool => Datatype::boolean(),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Datatype::int(bytes, true),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Datatype::int(bytes, false),
            Self::F16 | Self::F32 | Self::F64 => Datatype::float(bytes),
            Self::Complex64 | Self::Complex128 => {
                let datatype = Datatype::float(bytes / 2);
                let make_member = |(name, offset): (&str, _)| Member {
                    name: name.into(),
                    offset,
                    datatype: datatype.clone(),
                };
                let members = [("r", 0), ("i", bytes / 2)].map(make_member).into();
                Datatype::Compound { bytes, members }
            }
        })
    }

    pub(super) fn swap_bytes(self, elements: &mut [u8]) {
        let component_size = if self.is_complex() { self.size() / 2 } else { self.size() };
        elements.chunks_exact_mut(component_size).for_each(<[u8]>::reverse);
    }

    /// Replaces `out` with the values in `elements`, widened to float64.
    pub(super) fn widen_to_f64(self, elements: &[u8], out: &mut Vec<f64>) -> Result<()> {
        fn convert<T: bytemuck::Pod>(elements: &[u8], out: &mut Vec<f64>, cast: impl Fn(T) -> f64) {
            out.clear();
            out.extend(
                super::buffer::cast_elements::<T>(elements).iter().map(|&value| cast(value)),
            );
        }
        match self {
            Self::I8 => convert::<i8>(elements, out, f64::from),
            Self::I16 => convert::<i16>(elements, out, f64::from),
            Self::I32 => convert::<i32>(elements, out, f64::from),
            Self::I64 => convert::<i64>(elements, out, |value| value as f64),
            Self::Bool | Self::U8 => convert::<u8>(elements, out, f64::from),
            Self::U16 => convert::<u16>(elements, out, f64::from),
            Self::U32 => convert::<u32>(elements, out, f64::from),
            Self::U64 => convert::<u64>(elements, out, |value| value as f64),
            Self::F16 => convert::<f16>(elements, out, f64::from),
            Self::F32 => convert::<f32>(elements, out, f64::from),
            Self::F64 => convert::<f64>(elements, out, |value| value),
            Self::Complex64 | Self::Complex128 | Self::LongDouble => {
                bail!(Unsupported, "{self} values cannot be converted to float64")
            }
        }
        Ok(())
    }
}

fn is_complex(bytes: usize, members: &[Member]) -> bool {
    let [real, imaginary] = members else { return false };
    (real.name.as_str(), imaginary.name.as_str()) == ("r", "i")
        && matches!(real.datatype, Datatype::Float { .. })
        && real.datatype == imaginary.datatype
        && (real.offset, imaginary.offset, real.datatype.size()) == (0, bytes / 2, bytes / 2)
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let matching = DTYPES.iter().find(|entry| entry.1 == name).map(|entry| entry.0);
        matching.ok_or_else(|| error!(Unsupported, "{name} is not a supported array element type"))
    }
}
