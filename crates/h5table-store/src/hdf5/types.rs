//! Converts between libhdf5's datatypes and [`Datatype`].

use std::ffi::{CStr, c_char};

use hdf5_metno_sys::h5::H5free_memory;
use hdf5_metno_sys::h5t::*;

use super::library::{Guard, Id, acquire_lock, call, get_last_error, open, to_c_name};
use crate::bail;
use crate::{Attribute, Datatype, Member, Padding, Result, decode_name};

const MAX_DEPTH: usize = 32;

impl Datatype {
    /// The type in the form of `H5Tencode`, which another copy of libhdf5 can decode.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let guard = &acquire_lock()?;
        let (id, mut len) = (create(guard, self)?, 0);
        call!(guard, H5Tencode(id.0, std::ptr::null_mut(), &mut len))?;
        let mut bytes = vec![0u8; len];
        call!(guard, H5Tencode(id.0, bytes.as_mut_ptr().cast(), &mut len))?;
        Ok(bytes)
    }

    /// The inverse of [`encode`](Self::encode).
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let guard = &acquire_lock()?;
        describe(guard, &decode_type(guard, bytes)?)
    }

    /// The ordinary type that libhdf5 converts an encoded one to, if that is a number whose bits are
    /// laid out unusually.
    pub fn decode_widened(bytes: &[u8]) -> Result<Option<Self>> {
        let guard = &acquire_lock()?;
        widen_type(guard, &decode_type(guard, bytes)?)?.map(|id| describe(guard, &id)).transpose()
    }
}

fn decode_type(guard: &Guard, bytes: &[u8]) -> Result<Id> {
    unsafe extern "C" {
        fn H5Tdecode2(bytes: *const u8, len: usize) -> i64;
    }
    open!(guard, H5Tdecode2(bytes.as_ptr(), bytes.len()))
}

/// Copies and frees a string that libhdf5 allocated.
///
/// # Safety
///
/// `string` is null, or a NUL-terminated string from libhdf5 that the caller owns.
unsafe fn take_string(guard: &Guard, string: *mut c_char) -> Result<String> {
    if string.is_null() {
        return Err(get_last_error(guard));
    }
    // SAFETY: the string ends in NUL.
    let copy = decode_name(unsafe { CStr::from_ptr(string) }.to_bytes());
    call!(guard, H5free_memory(string.cast()))?;
    Ok(copy)
}

fn get_member_name(guard: &Guard, id: &Id, index: u32) -> Result<String> {
    // SAFETY: `guard` holds the lock, and the call returns an owned string or null.
    unsafe { take_string(guard, H5Tget_member_name(id.0, index)) }
}

/// The bits of the exponent and of the mantissa in an IEEE float.
fn get_ieee_field_bits(bytes: usize) -> Option<(usize, usize)> {
    match bytes {
        2 => Some((5, 10)),
        4 => Some((8, 23)),
        8 => Some((11, 52)),
        _ => None,
    }
}

fn is_ieee(guard: &Guard, id: &Id, bytes: usize) -> Result<bool> {
    let Some((exponent, mantissa)) = get_ieee_field_bits(bytes) else { return Ok(false) };
    let mut fields = [0; 5];
    let [sign, exponent_position, exponent_bits, mantissa_position, mantissa_bits] = &mut fields;
    call!(
        guard,
        H5Tget_fields(
            id.0,
            sign,
            exponent_position,
            exponent_bits,
            mantissa_position,
            mantissa_bits
        )
    )?;
    Ok(fields == [bytes * 8 - 1, mantissa, exponent, 0, mantissa]
        && call!(guard, H5Tget_ebias(id.0))? == (1 << (exponent - 1)) - 1)
}

pub fn describe(guard: &Guard, id: &Id) -> Result<Datatype> {
    describe_at_depth(guard, id, 0)
}

/// The ordinary type that libhdf5 converts a number to if its bits are laid out unusually, as they
/// are under the n-bit filter.
pub fn widen_type(guard: &Guard, id: &Id) -> Result<Option<Id>> {
    if !matches!(call!(guard, H5Tget_class(id.0))?, H5T_INTEGER | H5T_FLOAT)
        || !matches!(describe(guard, id)?, Datatype::Other { .. })
    {
        return Ok(None);
    }
    Ok(open!(guard, H5Tget_native_type(id.0, H5T_direction_t::H5T_DIR_ASCEND)).ok().filter(
        |native| {
            matches!(describe(guard, native), Ok(Datatype::Int { .. } | Datatype::Float { .. }))
        },
    ))
}

fn describe_at_depth(guard: &Guard, id: &Id, depth: usize) -> Result<Datatype> {
    if depth > MAX_DEPTH {
        bail!(Unsupported, "the datatype is nested more than {MAX_DEPTH} deep");
    }
    let (class, bytes) = (call!(guard, H5Tget_class(id.0))?, call!(guard, H5Tget_size(id.0))?);
    if bytes == 0 {
        bail!(Damaged, "a datatype has no size");
    }
    let big_endian = || call!(guard, H5Tget_order(id.0)).map(|order| order == H5T_ORDER_BE);
    let utf8 = || call!(guard, H5Tget_cset(id.0)).map(|set| set == H5T_CSET_UTF8);
    let base =
        || describe_at_depth(guard, &open!(guard, H5Tget_super(id.0))?, depth + 1).map(Box::new);
    let other = |class_name: &str| Datatype::Other {
        bytes,
        description: format!("{class_name} of {bytes} bytes"),
    };
    Ok(match class {
        H5T_INTEGER if call!(guard, H5Tget_precision(id.0))? == bytes * 8 => Datatype::Int {
            bytes,
            signed: call!(guard, H5Tget_sign(id.0))? == H5T_SGN_2,
            big_endian: big_endian()?,
        },
        H5T_INTEGER => other("integer with unused bits"),
        H5T_FLOAT if is_ieee(guard, id, bytes)? => {
            Datatype::Float { bytes, big_endian: big_endian()? }
        }
        H5T_FLOAT if call!(guard, H5Tequal(id.0, *H5T_NATIVE_LDOUBLE))? > 0 => other("long double"),
        H5T_FLOAT => other("non-standard float"),
        H5T_BITFIELD => Datatype::Bitfield { bytes, big_endian: big_endian()? },
        H5T_TIME => Datatype::Time { bytes, big_endian: big_endian()? },
        H5T_STRING if call!(guard, H5Tis_variable_str(id.0))? > 0 => {
            Datatype::VarText { utf8: utf8()? }
        }
        H5T_STRING => {
            let padding = match call!(guard, H5Tget_strpad(id.0))? {
                H5T_STR_NULLTERM => Padding::NullTerminated,
                H5T_STR_SPACEPAD => Padding::Space,
                _ => Padding::Null,
            };
            Datatype::Text { bytes, padding, utf8: utf8()? }
        }
        H5T_OPAQUE => {
            // SAFETY: `guard` holds the lock, and the call returns an owned string or null.
            let tag = unsafe { take_string(guard, H5Tget_tag(id.0)) }?;
            Datatype::Opaque { bytes, tag }
        }
        H5T_COMPOUND => {
            let member = |index| {
                let datatype = describe_at_depth(
                    guard,
                    &open!(guard, H5Tget_member_type(id.0, index))?,
                    depth + 1,
                )?;
                let offset = call!(guard, H5Tget_member_offset(id.0, index))?;
                if offset.saturating_add(datatype.size()) > bytes {
                    bail!(
                        Damaged,
                        "member {index} at offset {offset} lies outside its compound datatype of {bytes} bytes"
                    );
                }
                Ok(Member { name: get_member_name(guard, id, index)?, offset, datatype })
            };
            let members = (0..call!(guard, H5Tget_nmembers(id.0))? as u32)
                .map(member)
                .collect::<Result<_>>()?;
            Datatype::Compound { bytes, members }
        }
        H5T_ENUM => {
            let base = base()?;
            if base.size() != bytes || bytes > 8 {
                return Ok(other("enumeration"));
            }
            let member = |index| {
                let mut element = vec![0u8; bytes];
                call!(guard, H5Tget_member_value(id.0, index, element.as_mut_ptr().cast()))?;
                let value =
                    Attribute::scalar((*base).clone(), element).as_integer().unwrap_or_default();
                Ok((get_member_name(guard, id, index)?, value as i64))
            };
            let members = (0..call!(guard, H5Tget_nmembers(id.0))? as u32)
                .map(member)
                .collect::<Result<_>>()?;
            Datatype::Enum { base, members }
        }
        H5T_ARRAY => {
            let mut shape = vec![0; call!(guard, H5Tget_array_ndims(id.0))? as usize];
            call!(guard, H5Tget_array_dims2(id.0, shape.as_mut_ptr()))?;
            let array = Datatype::Array { shape, base: base()? };
            if array.size() != bytes {
                bail!(
                    Damaged,
                    "the array datatype {array} declares {bytes} bytes, expected {}",
                    array.size()
                );
            }
            array
        }
        H5T_VLEN => Datatype::VarLen(base()?),
        H5T_REFERENCE if call!(guard, H5Tequal(id.0, *H5T_STD_REF_OBJ))? > 0 => {
            Datatype::Reference { standard: false }
        }
        H5T_REFERENCE if call!(guard, H5Tequal(id.0, *H5T_STD_REF))? > 0 => {
            Datatype::Reference { standard: true }
        }
        H5T_REFERENCE if bytes == Datatype::RegionReference.size() => Datatype::RegionReference,
        H5T_REFERENCE => other("reference"),
        _ => other("complex number"),
    })
}

pub fn create(guard: &Guard, datatype: &Datatype) -> Result<Id> {
    let number = |model, bytes: usize, big_endian| -> Result<Id> {
        let id = open!(guard, H5Tcopy(model))?;
        call!(guard, H5Tset_size(id.0, bytes))?;
        call!(guard, H5Tset_precision(id.0, bytes * 8))?;
        call!(guard, H5Tset_order(id.0, if big_endian { H5T_ORDER_BE } else { H5T_ORDER_LE }))?;
        Ok(id)
    };
    let string = |bytes, padding, utf8| -> Result<Id> {
        let id = open!(guard, H5Tcopy(*H5T_C_S1))?;
        call!(guard, H5Tset_size(id.0, bytes))?;
        call!(guard, H5Tset_strpad(id.0, padding))?;
        call!(guard, H5Tset_cset(id.0, if utf8 { H5T_CSET_UTF8 } else { H5T_CSET_ASCII }))?;
        Ok(id)
    };
    match *datatype {
        Datatype::Int { bytes, signed: true, big_endian } => {
            number(*H5T_STD_I64LE, bytes, big_endian)
        }
        Datatype::Int { bytes, signed: false, big_endian } => {
            number(*H5T_STD_U64LE, bytes, big_endian)
        }
        Datatype::Bitfield { bytes, big_endian } => number(*H5T_STD_B64LE, bytes, big_endian),
        Datatype::Time { bytes, big_endian } => number(*H5T_UNIX_D64LE, bytes, big_endian),
        Datatype::Float { bytes, big_endian } => {
            let Some((exponent, mantissa)) = get_ieee_field_bits(bytes) else {
                bail!(Unsupported, "no float has {bytes} bytes")
            };
            let model = open!(guard, H5Tcopy(*H5T_IEEE_F64LE))?;
            call!(guard, H5Tset_fields(model.0, bytes * 8 - 1, mantissa, exponent, 0, mantissa))?;
            call!(guard, H5Tset_ebias(model.0, (1 << (exponent - 1)) - 1))?;
            number(model.0, bytes, big_endian)
        }
        Datatype::Text { bytes, padding: Padding::NullTerminated, utf8 } => {
            string(bytes, H5T_STR_NULLTERM, utf8)
        }
        Datatype::Text { bytes, padding: Padding::Null, utf8 } => {
            string(bytes, H5T_STR_NULLPAD, utf8)
        }
        Datatype::Text { bytes, padding: Padding::Space, utf8 } => {
            string(bytes, H5T_STR_SPACEPAD, utf8)
        }
        Datatype::VarText { utf8 } => string(H5T_VARIABLE, H5T_STR_NULLTERM, utf8),
        Datatype::Opaque { bytes, ref tag } => {
            let (id, tag) = (open!(guard, H5Tcreate(H5T_OPAQUE, bytes))?, to_c_name(tag)?);
            call!(guard, H5Tset_tag(id.0, tag.as_ptr()))?;
            Ok(id)
        }
        Datatype::Enum { ref base, ref members } => {
            let Datatype::Int { bytes: bytes @ ..=8, big_endian, .. } = **base else {
                bail!(Unsupported, "an enumeration cannot be based on {base}");
            };
            let base = create(guard, base)?;
            let id = open!(guard, H5Tenum_create(base.0))?;
            for (name, value) in members {
                let (name, mut element) = (to_c_name(name)?, value.to_le_bytes());
                if big_endian {
                    element[..bytes].reverse();
                }
                call!(guard, H5Tenum_insert(id.0, name.as_ptr(), element.as_ptr().cast()))?;
            }
            Ok(id)
        }
        Datatype::Compound { bytes, ref members } => {
            let id = open!(guard, H5Tcreate(H5T_COMPOUND, bytes))?;
            for member in members {
                let (name, datatype) = (to_c_name(&member.name)?, create(guard, &member.datatype)?);
                call!(guard, H5Tinsert(id.0, name.as_ptr(), member.offset, datatype.0))?;
            }
            Ok(id)
        }
        Datatype::Array { ref shape, ref base } => {
            let base = create(guard, base)?;
            open!(guard, H5Tarray_create2(base.0, shape.len() as _, shape.as_ptr()))
        }
        Datatype::VarLen(ref base) => {
            let base = create(guard, base)?;
            open!(guard, H5Tvlen_create(base.0))
        }
        Datatype::Reference { standard } => {
            open!(guard, H5Tcopy(if standard { *H5T_STD_REF } else { *H5T_STD_REF_OBJ }))
        }
        Datatype::Other { .. } | Datatype::RegionReference => {
            bail!(Unsupported, "cannot create the datatype {datatype}")
        }
    }
}
