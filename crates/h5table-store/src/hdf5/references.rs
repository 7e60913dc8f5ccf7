//! Finds and changes references of every kind, at any depth of an attribute's or a dataset's type.

use std::ffi::{CStr, c_void};
use std::slice;

use hdf5_metno_sys::h5a::{H5Acreate2, H5Aget_create_plist, H5Aget_space, H5Aread, H5Awrite};
use hdf5_metno_sys::h5d::{H5Dread, H5Dwrite};
use hdf5_metno_sys::h5f::H5Fget_name;
use hdf5_metno_sys::h5p::H5P_DEFAULT;
use hdf5_metno_sys::h5r::H5R_type_t::{H5R_ATTR, H5R_DATASET_REGION1, H5R_DATASET_REGION2};
use hdf5_metno_sys::h5r::*;
use hdf5_metno_sys::h5t::{H5Treclaim, hvl_t};

use super::library::{Guard, Id, allocate_zeroed, call, open, read_name, to_c_name, to_c_string};
use super::object::{Object, ObjectIdentity, OpenAttribute};
use super::stored::OpenDataset;
use super::values;
use crate::{Datatype, ObjectId, ObjectKind, Result};

/// A dataset of references is read about this many elements at a time.
const ELEMENTS_PER_READ: u64 = 1 << 16;

/// Elements in libhdf5's memory form, whose nested allocations are freed on drop.
struct Elements<'a> {
    guard: &'a Guard,
    type_id: &'a Id,
    count: u64,
    bytes: Vec<u8>,
}

impl<'a> Elements<'a> {
    fn read(
        guard: &'a Guard,
        (type_id, datatype): (&'a Id, &Datatype),
        count: u64,
        read: impl FnOnce(*mut c_void) -> Result<i32>,
    ) -> Result<Self> {
        let mut bytes = allocate_zeroed(count, datatype.size())?;
        if count > 0 {
            read(bytes.as_mut_ptr().cast())?;
        }
        Ok(Self { guard, type_id, count, bytes })
    }
}

impl Drop for Elements<'_> {
    fn drop(&mut self) {
        if let (1.., Ok(space)) =
            (self.count, values::create_space(self.guard, &[self.count], None))
        {
            let bytes = self.bytes.as_mut_ptr().cast();
            let _ = call!(self.guard, H5Treclaim(self.type_id.0, space.0, H5P_DEFAULT, bytes));
        }
    }
}

/// Receives the type and the bytes of a reference, and returns whether it changed them.
pub type Visitor<'a> = &'a mut dyn FnMut(&Datatype, &mut [u8]) -> Result<bool>;

/// Calls `visit` on each reference in `elements`. Returns whether any changed.
fn visit_references(datatype: &Datatype, elements: &mut [u8], visit: Visitor) -> Result<bool> {
    let mut is_changed = false;
    for element in elements.chunks_exact_mut(datatype.size().max(1)) {
        match datatype {
            Datatype::Reference { .. } | Datatype::RegionReference => {
                is_changed |= visit(datatype, element)?
            }
            Datatype::Array { base, .. } => is_changed |= visit_references(base, element, visit)?,
            Datatype::Compound { members, .. } => {
                for member in members.iter().filter(|member| member.datatype.has_references()) {
                    let bytes = &mut element[member.offset..][..member.datatype.size()];
                    is_changed |= visit_references(&member.datatype, bytes, visit)?;
                }
            }
            Datatype::VarLen(base) => {
                let sequence: hvl_t = values::load_unaligned(element);
                if !sequence.p.is_null() {
                    // SAFETY: libhdf5 allocated `len` elements, which nothing else refers to.
                    let bytes = unsafe {
                        slice::from_raw_parts_mut(sequence.p.cast(), sequence.len * base.size())
                    };
                    is_changed |= visit_references(base, bytes, visit)?;
                }
            }
            _ => {}
        }
    }
    Ok(is_changed)
}

/// The target of a reference that is stored in `owner`, unless it is null, broken or in another file.
fn get_target(
    guard: &Guard,
    owner: &Id,
    datatype: &Datatype,
    reference: &[u8],
) -> Option<ObjectId> {
    if reference.iter().all(|&byte| byte == 0) {
        return None;
    }
    match datatype {
        Datatype::Reference { standard: false } => {
            Some(ObjectId(values::load_unaligned(reference)))
        }
        Datatype::Reference { standard: true } => {
            let file = read_name(|out, capacity| call!(guard, H5Fget_name(owner.0, out, capacity)))
                .ok()?;
            values::follow_reference(guard, &values::load_unaligned(reference), &file)
        }
        _ => {
            let region = reference.as_ptr().cast();
            let target =
                open!(guard, H5Rdereference2(owner.0, H5P_DEFAULT, H5R_DATASET_REGION1, region));
            Some(ObjectId(ObjectIdentity::from_id(guard, &target.ok()?).ok()?.address))
        }
    }
}

/// Makes `reference` lead to the object at `path`, with the same region or attribute; else null.
fn set_target(
    guard: &Guard,
    owner: &Id,
    datatype: &Datatype,
    reference: &mut [u8],
    path: Option<&CStr>,
) -> Result<()> {
    let target = path
        .map(|path| ObjectIdentity::from_path(guard, owner, path).map(|id| (path, id)))
        .transpose()?;
    let dataset = target.filter(|(_, identity)| identity.kind == ObjectKind::Dataset);
    match datatype {
        Datatype::Reference { standard: false } => {
            let address = target.map_or(0, |(_, identity)| identity.address);
            reference.copy_from_slice(&address.to_ne_bytes());
        }
        Datatype::Reference { standard: true } => {
            let mut old: H5R_ref_t = values::load_unaligned(reference);
            let mut new = H5R_ref_t::default();
            match (call!(guard, H5Rget_type(&old))?, target, dataset) {
                (H5R_DATASET_REGION1 | H5R_DATASET_REGION2, _, Some((path, _))) => {
                    let region = open!(guard, H5Ropen_region(&old, H5P_DEFAULT, H5P_DEFAULT))?;
                    call!(
                        guard,
                        H5Rcreate_region(owner.0, path.as_ptr(), region.0, H5P_DEFAULT, &mut new)
                    )
                }
                (H5R_ATTR, Some((path, _)), _) => {
                    let name = read_name(|out, capacity| {
                        call!(guard, H5Rget_attr_name(&old, out, capacity))
                    });
                    let name = to_c_string(name?)?;
                    call!(
                        guard,
                        H5Rcreate_attr(
                            owner.0,
                            path.as_ptr(),
                            name.as_ptr(),
                            H5P_DEFAULT,
                            &mut new
                        )
                    )
                }
                (_, Some((path, _)), _) => {
                    call!(guard, H5Rcreate_object(owner.0, path.as_ptr(), H5P_DEFAULT, &mut new))
                }
                (_, None, _) => Ok(0),
            }?;
            call!(guard, H5Rdestroy(&mut old))?;
            assert!(reference.len() >= size_of::<H5R_ref_t>());
            // SAFETY: the bytes are enough for a reference.
            unsafe { reference.as_mut_ptr().cast::<H5R_ref_t>().write_unaligned(new) };
        }
        _ => {
            let region = open!(
                guard,
                H5Rget_region(owner.0, H5R_DATASET_REGION1, reference.as_ptr().cast())
            )?;
            reference.fill(0);
            if let Some((path, _)) = dataset {
                let out = reference.as_mut_ptr().cast();
                call!(
                    guard,
                    H5Rcreate(out, owner.0, path.as_ptr(), H5R_DATASET_REGION1, region.0)
                )?;
            }
        }
    }
    Ok(())
}

/// A visitor that adds the target of each reference to `targets`.
pub fn collect_targets<'a>(
    guard: &'a Guard,
    file: &'a Id,
    targets: &'a mut Vec<ObjectId>,
) -> impl FnMut(&Datatype, &mut [u8]) -> Result<bool> + 'a {
    move |datatype, reference| {
        targets.extend(get_target(guard, file, datatype, reference));
        Ok(false)
    }
}

/// A visitor that makes the references to `old` lead to `new_path`, or null.
pub fn redirect_targets<'a>(
    guard: &'a Guard,
    file: &'a Id,
    old: ObjectId,
    new_path: Option<&'a CStr>,
) -> impl FnMut(&Datatype, &mut [u8]) -> Result<bool> + 'a {
    move |datatype, reference| match get_target(guard, file, datatype, reference) == Some(old) {
        true => set_target(guard, file, datatype, reference, new_path).map(|()| true),
        false => Ok(false),
    }
}

impl OpenAttribute {
    fn read_elements<'a>(&'a self, guard: &'a Guard) -> Result<Elements<'a>> {
        let Self { id, type_id, datatype, shape, .. } = self;
        let read = |out| call!(guard, H5Aread(id.0, type_id.0, out));
        Elements::read(guard, (type_id, datatype), values::count_elements(shape), read)
    }
}

impl Object {
    /// Calls `visit` on the references in the attributes, and stores those that it changes.
    pub fn visit_attribute_references(&self, guard: &Guard, visit: Visitor) -> Result<()> {
        for name in self.list_attribute_names(guard)? {
            let attribute = self.open_attribute(guard, &to_c_name(&name)?)?;
            let Some(attribute) = attribute.filter(|attribute| attribute.datatype.has_references())
            else {
                continue;
            };
            let mut elements = attribute.read_elements(guard)?;
            if visit_references(&attribute.datatype, &mut elements.bytes, visit)? {
                call!(
                    guard,
                    H5Awrite(attribute.id.0, attribute.type_id.0, elements.bytes.as_ptr().cast())
                )?;
            }
        }
        Ok(())
    }

    /// Gives `target` this object's attribute `name`, with the same type, dataspace and values.
    pub fn copy_attribute(&self, guard: &Guard, name: &str, target: &Self) -> Result<()> {
        let encoded_name = to_c_name(name)?;
        let Some(attribute) = self.open_attribute(guard, &encoded_name)? else { return Ok(()) };
        let (elements, type_id) = (attribute.read_elements(guard)?, attribute.type_id.0);
        let space = open!(guard, H5Aget_space(attribute.id.0))?;
        let creation = open!(guard, H5Aget_create_plist(attribute.id.0))?;
        target.delete_attribute(guard, name)?;
        let copy = open!(
            guard,
            H5Acreate2(
                target.id.0,
                encoded_name.as_ptr(),
                type_id,
                space.0,
                creation.0,
                H5P_DEFAULT
            )
        )?;
        if elements.count > 0 {
            call!(guard, H5Awrite(copy.0, type_id, elements.bytes.as_ptr().cast()))?;
        }
        Ok(())
    }
}

impl OpenDataset<'_> {
    /// Calls `visit` on the references in the elements, and stores those that it changes.
    pub fn visit_references(&self, visit: Visitor) -> Result<()> {
        let (type_id, datatype) = (&self.storage.type_id, &self.storage.datatype);
        if !datatype.has_references() || self.storage.is_virtual_or_external {
            return Ok(());
        }
        let (shape, _) = self.read_extent()?;
        let (row_count, row_shape) =
            shape.split_first().map_or((1, &[][..]), |(&rows, rest)| (rows, rest));
        let step = (ELEMENTS_PER_READ / values::count_elements(row_shape).max(1)).max(1);
        for row in (0..row_count).step_by(step as usize) {
            let (mut start, mut count) = (vec![0; shape.len()], shape.clone());
            if !shape.is_empty() {
                (start[0], count[0]) = (row, step.min(row_count - row));
            }
            let (memory, file) = self.select(&start, &count)?;
            let read = |out| {
                call!(self.guard, H5Dread(self.id.0, type_id.0, memory.0, file.0, H5P_DEFAULT, out))
            };
            let mut elements = Elements::read(
                self.guard,
                (type_id, datatype),
                values::count_elements(&count),
                read,
            )?;
            if visit_references(datatype, &mut elements.bytes, visit)? {
                let bytes = elements.bytes.as_ptr().cast();
                call!(
                    self.guard,
                    H5Dwrite(self.id.0, type_id.0, memory.0, file.0, H5P_DEFAULT, bytes)
                )?;
            }
        }
        Ok(())
    }
}
