//! Moves [`Values`] in and out of libhdf5's memory buffers, which contain pointers for variable types.

use std::ffi::{CStr, CString, c_char, c_void};
use std::{ptr, slice};

use hdf5_metno_sys::h5f::H5Fget_name;
use hdf5_metno_sys::h5p::H5P_DEFAULT;
use hdf5_metno_sys::h5r::H5R_type_t::{H5R_ATTR, H5R_DATASET_REGION2};
use hdf5_metno_sys::h5r::{H5R_ref_t, H5Rget_file_name, H5Rget_type, H5Ropen_object};
use hdf5_metno_sys::h5s::*;
use hdf5_metno_sys::h5t::{H5Treclaim, hvl_t};

use super::library::{Guard, Id, allocate_zeroed, call, open, read_name, to_c_string};
use super::object::ObjectIdentity;
use crate::bail;
use crate::{Datatype, ObjectId, Result, Values};

/// A dataspace; scalar if `shape` is empty.
pub fn create_space(guard: &Guard, shape: &[u64], max_shape: Option<&[Option<u64>]>) -> Result<Id> {
    let limit = |axis: usize| {
        max_shape
            .and_then(|max| max.get(axis))
            .map_or(shape[axis], |max| max.unwrap_or(H5S_UNLIMITED))
    };
    let max_shape: Vec<_> = (0..shape.len()).map(limit).collect();
    open!(guard, H5Screate_simple(shape.len() as _, shape.as_ptr(), max_shape.as_ptr()))
}

/// A dataspace's shape and its limits.
pub fn describe_space(guard: &Guard, space: &Id) -> Result<(Vec<u64>, Vec<Option<u64>>)> {
    let (mut shape, mut max) = ([0; 32], [0; 32]);
    let rank =
        call!(guard, H5Sget_simple_extent_dims(space.0, shape.as_mut_ptr(), max.as_mut_ptr()))?
            as usize;
    if rank == 0 && call!(guard, H5Sget_simple_extent_type(space.0))? == H5S_NULL {
        return Ok((vec![0], vec![Some(0)]));
    }
    Ok((
        shape[..rank].into(),
        max[..rank].iter().map(|&max| (max != H5S_UNLIMITED).then_some(max)).collect(),
    ))
}

pub fn count_elements(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |count, &len| count.saturating_mul(len))
}

/// Calls `fill` to read `count` elements of type `id` from `owner` into a buffer, and converts them.
pub fn read(
    guard: &Guard,
    owner: &Id,
    (id, datatype): (&Id, &Datatype),
    count: u64,
    fill: impl FnOnce(*mut c_void) -> Result<i32>,
) -> Result<Values> {
    let mut buffer = allocate_zeroed(count, datatype.size())?;
    if count > 0 {
        fill(buffer.as_mut_ptr().cast())?;
    }
    if !datatype.is_variable() {
        return Ok(Values::Fixed(buffer));
    }
    let values =
        gather_values(guard, owner, datatype, &buffer.chunks(datatype.size()).collect::<Vec<_>>());
    let space = create_space(guard, &[count], None)?;
    if count > 0 {
        call!(guard, H5Treclaim(id.0, space.0, H5P_DEFAULT, buffer.as_mut_ptr().cast()))?;
    }
    values
}

/// A C type that libhdf5 stores in an element.
///
/// # Safety
///
/// Every bit pattern must be a valid value.
pub unsafe trait PlainData {}

// SAFETY: an integer.
unsafe impl PlainData for u64 {}
// SAFETY: a raw pointer.
unsafe impl PlainData for *const c_char {}
// SAFETY: an integer and a raw pointer.
unsafe impl PlainData for hvl_t {}
// SAFETY: an array of bytes.
unsafe impl PlainData for H5R_ref_t {}

/// The C value at the start of `element`.
pub fn load_unaligned<T: PlainData>(element: &[u8]) -> T {
    assert!(element.len() >= size_of::<T>());
    // SAFETY: `element` is long enough, and every bit pattern is a valid `T`.
    unsafe { element.as_ptr().cast::<T>().read_unaligned() }
}

fn has_no_pointers(datatype: &Datatype) -> bool {
    !datatype.is_variable() || *datatype == Datatype::Reference { standard: false }
}

fn gather_values(
    guard: &Guard,
    owner: &Id,
    datatype: &Datatype,
    elements: &[&[u8]],
) -> Result<Values> {
    Ok(match datatype {
        _ if !datatype.is_variable() => Values::Fixed(elements.concat()),
        Datatype::VarText { .. } => {
            let text = |text: *const c_char| match text.is_null() {
                true => Vec::new(),
                // SAFETY: libhdf5 allocated a string that ends in NUL.
                false => unsafe { CStr::from_ptr(text) }.to_bytes().into(),
            };
            Values::Variable(elements.iter().map(|element| text(load_unaligned(element))).collect())
        }
        Datatype::VarLen(base) if has_no_pointers(base) => {
            let bytes = |sequence: hvl_t| match sequence.p.is_null() {
                true => Vec::new(),
                // SAFETY: libhdf5 allocated `len` elements.
                false => unsafe {
                    slice::from_raw_parts(sequence.p.cast::<u8>(), sequence.len * base.size())
                }
                .into(),
            };
            Values::Variable(
                elements.iter().map(|element| bytes(load_unaligned(element))).collect(),
            )
        }
        Datatype::Reference { standard: false } => {
            let target =
                |address: u64| (address != 0 && address != u64::MAX).then_some(ObjectId(address));
            Values::References(
                elements.iter().map(|element| target(load_unaligned(element))).collect(),
            )
        }
        Datatype::Reference { standard: true } => {
            let file =
                read_name(|out, capacity| call!(guard, H5Fget_name(owner.0, out, capacity)))?;
            let follow = |element: &&[u8]| {
                let reference: H5R_ref_t = load_unaligned(element);
                if matches!(
                    call!(guard, H5Rget_type(&reference)),
                    Ok(H5R_DATASET_REGION2 | H5R_ATTR)
                ) {
                    bail!(Unsupported, "cannot read references to regions or attributes");
                }
                Ok(follow_reference(guard, &reference, &file))
            };
            Values::References(elements.iter().map(follow).collect::<Result<_>>()?)
        }
        Datatype::Compound { members, .. } => {
            let member = |member: &crate::Member| {
                let elements: Vec<_> = elements
                    .iter()
                    .map(|element| &element[member.offset..][..member.datatype.size()])
                    .collect();
                gather_values(guard, owner, &member.datatype, &elements)
            };
            Values::Members(members.iter().map(member).collect::<Result<_>>()?)
        }
        Datatype::Array { base, .. } => gather_values(
            guard,
            owner,
            base,
            &elements.iter().flat_map(|element| element.chunks(base.size())).collect::<Vec<_>>(),
        )?,
        _ => bail!(Unsupported, "cannot read values of type {datatype}"),
    })
}

/// The target of a standard reference, unless it is null, broken or in another file than `file`.
pub fn follow_reference(guard: &Guard, reference: &H5R_ref_t, file: &[u8]) -> Option<ObjectId> {
    let target_file =
        read_name(|out, capacity| call!(guard, H5Rget_file_name(reference, out, capacity))).ok()?;
    (target_file == file).then_some(())?;
    let target = open!(guard, H5Ropen_object(reference, H5P_DEFAULT, H5P_DEFAULT)).ok()?;
    Some(ObjectId(ObjectIdentity::from_id(guard, &target).ok()?.address))
}

/// Calls `store` with a buffer of `count` elements.
pub fn write(
    datatype: &Datatype,
    count: u64,
    values: &Values,
    store: impl FnOnce(*const c_void) -> Result<i32>,
) -> Result<()> {
    let bytes = (count as usize).saturating_mul(datatype.size());
    let (mut buffer, mut strings);
    let elements: &[u8] = match values {
        Values::Fixed(elements) if !datatype.is_variable() && elements.len() == bytes => elements,
        _ => {
            (buffer, strings) = (allocate_zeroed(count, datatype.size())?, Vec::new());
            scatter_values(
                datatype,
                values,
                buffer.chunks_mut(datatype.size().max(1)).collect(),
                &mut strings,
            )?;
            &buffer
        }
    };
    if count > 0 {
        store(elements.as_ptr().cast())?;
    }
    Ok(())
}

/// Fills `elements`, which then point into `values` and `strings`.
fn scatter_values(
    datatype: &Datatype,
    values: &Values,
    mut elements: Vec<&mut [u8]>,
    strings: &mut Vec<CString>,
) -> Result<()> {
    let count = elements.len();
    match (datatype, values) {
        (_, Values::Fixed(bytes))
            if !datatype.is_variable() && bytes.len() == count * datatype.size() =>
        {
            let sources = bytes.chunks(datatype.size().max(1));
            elements
                .into_iter()
                .zip(sources)
                .for_each(|(element, bytes)| element.copy_from_slice(bytes));
        }
        (Datatype::VarText { .. }, Values::Variable(texts)) if texts.len() == count => {
            for (element, text) in elements.into_iter().zip(texts) {
                let string = strings.push_mut(to_c_string(&**text)?);
                element.copy_from_slice(&string.as_ptr().expose_provenance().to_ne_bytes());
            }
        }
        (Datatype::VarLen(base), Values::Variable(sequences))
            if has_no_pointers(base) && sequences.len() == count =>
        {
            for (element, sequence) in elements.into_iter().zip(sequences) {
                let start = if sequence.is_empty() { ptr::null() } else { sequence.as_ptr() };
                let fields = [sequence.len() / base.size(), start.expose_provenance()];
                element.copy_from_slice(fields.map(usize::to_ne_bytes).as_flattened());
            }
        }
        (Datatype::Reference { standard: false }, Values::References(targets))
            if targets.len() == count =>
        {
            for (element, target) in elements.into_iter().zip(targets) {
                element.copy_from_slice(&target.map_or(0, |id| id.0).to_ne_bytes());
            }
        }
        (Datatype::Compound { members, .. }, Values::Members(columns))
            if columns.len() == members.len() =>
        {
            for (member, values) in members.iter().zip(columns) {
                let elements = elements
                    .iter_mut()
                    .map(|element| &mut element[member.offset..][..member.datatype.size()]);
                scatter_values(&member.datatype, values, elements.collect(), strings)?;
            }
        }
        (Datatype::Array { base, .. }, _) if base.is_variable() => {
            scatter_values(
                base,
                values,
                elements.into_iter().flat_map(|element| element.chunks_mut(base.size())).collect(),
                strings,
            )?;
        }
        _ => bail!(Unsupported, "cannot write these values as {count} elements of type {datatype}"),
    }
    Ok(())
}
