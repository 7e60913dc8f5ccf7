//! An open group, dataset or named datatype: its identity, links and attributes.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{mem, ptr};

use hdf5_metno_sys::h5::{H5_index_t::H5_INDEX_NAME, H5_iter_order_t::H5_ITER_NATIVE};
use hdf5_metno_sys::h5a::*;
use hdf5_metno_sys::h5i::hid_t;
use hdf5_metno_sys::h5l::{H5L_TYPE_HARD, H5L_info2_t, H5Literate2};
use hdf5_metno_sys::h5o::*;
use hdf5_metno_sys::h5p::H5P_DEFAULT;
use hdf5_metno_sys::h5r::{H5R_ref_t, H5Rcreate_object, H5Rdestroy};
use hdf5_metno_sys::h5s::{H5S_NULL, H5Screate, H5Sget_simple_extent_type};

use super::library::{Guard, Id, acquire_lock, call, open, to_c_name};
use super::stored::DatasetStorage;
use super::{properties, types, values};
use crate::{Attribute, Datatype, ObjectId, ObjectKind, Result, Values, decode_name};

#[derive(Clone, Copy)]
pub struct ObjectIdentity {
    /// libhdf5's number for the file, which an external link changes.
    pub file_number: u64,
    pub address: u64,
    pub kind: ObjectKind,
    /// The number of hard links when this was read.
    pub link_count: u32,
}

/// The address in an object token.
fn get_token_address(token: &H5O_token_t) -> u64 {
    const { assert!(size_of::<H5O_token_t>() >= 8) };
    // SAFETY: a token of the native format starts with the address, little-endian and padded with zeros.
    u64::from_le_bytes(unsafe { ptr::from_ref(token).cast::<[u8; 8]>().read() })
}

/// The address of a link's target, if it is a hard link.
pub fn get_hard_link_address(link: &H5L_info2_t) -> Option<u64> {
    // SAFETY: the union of a hard link holds a token. That of other links is partly uninitialised.
    let get_token = || unsafe { &*(&raw const link.u).cast::<H5O_token_t>() };
    (link.type_ == H5L_TYPE_HARD).then(|| get_token_address(get_token()))
}

impl ObjectIdentity {
    pub fn from_id(guard: &Guard, id: &Id) -> Result<Self> {
        Self::from_info(|info| call!(guard, H5Oget_info3(id.0, info, H5O_INFO_BASIC)))
    }

    /// Of the object at `path`, without the cost of opening it.
    pub fn from_path(guard: &Guard, file: &Id, path: &CStr) -> Result<Self> {
        Self::from_info(|info| {
            call!(
                guard,
                H5Oget_info_by_name3(file.0, path.as_ptr(), info, H5O_INFO_BASIC, H5P_DEFAULT)
            )
        })
    }

    fn from_info(get: impl FnOnce(&mut H5O_info2_t) -> Result<c_int>) -> Result<Self> {
        // SAFETY: all zeros is a valid value of this C struct.
        let mut info: H5O_info2_t = unsafe { mem::zeroed() };
        get(&mut info)?;
        let kind = match info.type_ {
            H5O_TYPE_GROUP => ObjectKind::Group,
            H5O_TYPE_DATASET => ObjectKind::Dataset,
            _ => ObjectKind::Other,
        };
        Ok(Self {
            file_number: info.fileno,
            address: get_token_address(&info.token),
            kind,
            link_count: info.rc,
        })
    }
}

pub struct Object {
    pub id: Id,
    pub identity: ObjectIdentity,
    /// A dataset's storage properties, read on first use.
    pub storage: Option<DatasetStorage>,
}

type Links = Vec<(String, Option<ObjectId>)>;

impl Object {
    pub fn new(guard: &Guard, id: Id) -> Result<Self> {
        Ok(Self { identity: ObjectIdentity::from_id(guard, &id)?, id, storage: None })
    }

    pub fn list_children(&self, guard: &Guard) -> Result<Links> {
        unsafe extern "C" fn push(
            _: hid_t,
            name: *const c_char,
            info: *const H5L_info2_t,
            out: *mut c_void,
        ) -> c_int {
            // SAFETY: libhdf5 passes a name and a link, and `out` is the vector below.
            let (name, info, links) =
                unsafe { (CStr::from_ptr(name), &*info, &mut *out.cast::<Links>()) };
            let target = get_hard_link_address(info).map(ObjectId);
            links.push((decode_name(name.to_bytes()), target));
            0
        }
        let mut links = Links::new();
        call!(
            guard,
            H5Literate2(
                self.id.0,
                H5_INDEX_NAME,
                H5_ITER_NATIVE,
                ptr::null_mut(),
                Some(push),
                (&raw mut links).cast()
            )
        )?;
        links.sort_unstable();
        Ok(links)
    }

    pub fn list_attribute_names(&self, guard: &Guard) -> Result<Vec<String>> {
        unsafe extern "C" fn push(
            _: hid_t,
            name: *const c_char,
            _: *const H5A_info_t,
            out: *mut c_void,
        ) -> c_int {
            // SAFETY: libhdf5 passes a name, and `out` is the vector below.
            let (name, names) = unsafe { (CStr::from_ptr(name), &mut *out.cast::<Vec<String>>()) };
            names.push(decode_name(name.to_bytes()));
            0
        }
        let mut names = Vec::<String>::new();
        call!(
            guard,
            H5Aiterate2(
                self.id.0,
                H5_INDEX_NAME,
                H5_ITER_NATIVE,
                ptr::null_mut(),
                Some(push),
                (&raw mut names).cast()
            )
        )?;
        names.sort_unstable();
        Ok(names)
    }

    pub fn open_attribute(&self, guard: &Guard, name: &CStr) -> Result<Option<OpenAttribute>> {
        if call!(guard, H5Aexists(self.id.0, name.as_ptr()))? == 0 {
            return Ok(None);
        }
        let id = open!(guard, H5Aopen(self.id.0, name.as_ptr(), H5P_DEFAULT))?;
        let type_id = open!(guard, H5Aget_type(id.0))?;
        let (shape, _) = values::describe_space(guard, &open!(guard, H5Aget_space(id.0))?)?;
        Ok(Some(OpenAttribute { datatype: types::describe(guard, &type_id)?, id, type_id, shape }))
    }

    pub fn read_attribute(&self, guard: &Guard, name: &str) -> Result<Option<Attribute>> {
        let Some(OpenAttribute { id, type_id, datatype, shape }) =
            self.open_attribute(guard, &to_c_name(name)?)?
        else {
            return Ok(None);
        };
        if shape == [0]
            && let space = open!(guard, H5Aget_space(id.0))?
            && call!(guard, H5Sget_simple_extent_type(space.0))? == H5S_NULL
        {
            return Ok(Some(Attribute { datatype, shape, values: Values::Null }));
        }
        let count = values::count_elements(&shape);
        let values = values::read(guard, &id, (&type_id, &datatype), count, |out| {
            call!(guard, H5Aread(id.0, type_id.0, out))
        })?;
        Ok(Some(Attribute { datatype, shape, values }))
    }

    /// An attribute of this type and shape, and its type: the existing one if both match, or a new one.
    fn open_or_create_attribute(
        &self,
        guard: &Guard,
        name: &str,
        datatype: &Datatype,
        shape: &[u64],
    ) -> Result<(Id, Id)> {
        let encoded_name = to_c_name(name)?;
        if let Some(old) = self
            .open_attribute(guard, &encoded_name)?
            .filter(|old| old.datatype == *datatype && old.shape == shape)
        {
            return Ok((old.id, old.type_id));
        }
        self.create_attribute(guard, name, datatype, &values::create_space(guard, shape, None)?)
    }

    fn create_attribute(
        &self,
        guard: &Guard,
        name: &str,
        datatype: &Datatype,
        space: &Id,
    ) -> Result<(Id, Id)> {
        let (encoded_name, type_id) = (to_c_name(name)?, types::create(guard, datatype)?);
        self.delete_attribute(guard, name)?;
        let name_properties = properties::create_attribute_creation_list(guard, name)?;
        Ok((
            open!(
                guard,
                H5Acreate2(
                    self.id.0,
                    encoded_name.as_ptr(),
                    type_id.0,
                    space.0,
                    name_properties.0,
                    H5P_DEFAULT
                )
            )?,
            type_id,
        ))
    }

    pub fn set_attribute(&self, guard: &Guard, name: &str, value: &Attribute) -> Result<()> {
        if value.values == Values::Null {
            return self
                .create_attribute(guard, name, &value.datatype, &open!(guard, H5Screate(H5S_NULL))?)
                .map(drop);
        }
        let (id, type_id) =
            self.open_or_create_attribute(guard, name, &value.datatype, &value.shape)?;
        let count = values::count_elements(&value.shape);
        values::write(&value.datatype, count, &value.values, |elements| {
            call!(guard, H5Awrite(id.0, type_id.0, elements))
        })
    }

    pub fn set_references(
        &self,
        guard: &Guard,
        name: &str,
        targets: &[String],
        scalar: bool,
        standard: bool,
    ) -> Result<()> {
        let datatype = Datatype::Reference { standard };
        let shape = if scalar && targets.len() == 1 { vec![] } else { vec![targets.len() as u64] };
        let paths = targets.iter().map(|path| to_c_name(path)).collect::<Result<Vec<_>>>()?;
        if !standard {
            let address = |path: &std::ffi::CString| {
                Ok(Some(ObjectId(ObjectIdentity::from_path(guard, &self.id, path)?.address)))
            };
            let values = Values::References(paths.iter().map(address).collect::<Result<_>>()?);
            return self.set_attribute(guard, name, &Attribute { datatype, shape, values });
        }
        let mut references = Vec::with_capacity(paths.len());
        for path in &paths {
            let mut reference = H5R_ref_t::default();
            call!(guard, H5Rcreate_object(self.id.0, path.as_ptr(), H5P_DEFAULT, &mut reference))?;
            references.push(Reference(reference));
        }
        let (id, type_id) = self.open_or_create_attribute(guard, name, &datatype, &shape)?;
        call!(guard, H5Awrite(id.0, type_id.0, references.as_ptr().cast())).map(drop)
    }

    pub fn delete_attribute(&self, guard: &Guard, name: &str) -> Result<()> {
        let name = to_c_name(name)?;
        if call!(guard, H5Aexists(self.id.0, name.as_ptr()))? > 0 {
            call!(guard, H5Adelete(self.id.0, name.as_ptr()))?;
        }
        Ok(())
    }
}

pub struct OpenAttribute {
    pub id: Id,
    pub type_id: Id,
    pub datatype: Datatype,
    pub shape: Vec<u64>,
}

/// A standard reference, which keeps its file open until it is destroyed.
#[repr(transparent)]
struct Reference(H5R_ref_t);

impl Drop for Reference {
    fn drop(&mut self) {
        let _ = acquire_lock().and_then(|guard| call!(&guard, H5Rdestroy(&mut self.0)));
    }
}
