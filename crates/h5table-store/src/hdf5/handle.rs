//! An open libhdf5 file, and a cache of its open objects.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::Arc;

use hdf5_metno_sys::h5d::{H5Dcreate2, H5Dget_type, H5Dopen2};
use hdf5_metno_sys::h5f::*;
use hdf5_metno_sys::h5g::H5Gcreate2;
use hdf5_metno_sys::h5i::{H5I_INVALID_HID, H5Iinc_ref};
use hdf5_metno_sys::h5l::{H5Lcreate_hard, H5Ldelete, H5Lmove};
use hdf5_metno_sys::h5o::H5Oopen;
use hdf5_metno_sys::h5p::H5P_DEFAULT;

use super::external::ExternalFilePolicy;
use super::library::{Guard, Id, call, open, to_c_name, to_c_string};
use super::object::{Object, ObjectIdentity};
use super::reserve::MetadataReservation;
use super::stored::{DatasetStorage, OpenDataset};
use super::{Access, driver, properties, references, types, values};
use crate::bail;
use crate::disk::Image;
use crate::{DatasetInfo, Error, ErrorKind, ObjectId, ObjectKind, Result};

/// Each open object costs memory, and time at every flush.
const MAX_OPEN_OBJECTS: usize = 4096;

pub struct Handle {
    // Dropped before the file.
    objects: HashMap<String, Object>,
    reserve: MetadataReservation,
    pub file: Id,
    path: CString,
    pub image: Arc<Image>,
    /// libhdf5's number for this file.
    pub file_number: u64,
    external_policy: Arc<ExternalFilePolicy>,
}

/// The parent group of `path`, unless that is the root.
fn get_parent_path(path: &str) -> Option<&str> {
    path.trim_end_matches('/')
        .rsplit_once('/')
        .map(|(parent, _)| parent)
        .filter(|parent| !parent.is_empty())
}

fn normalize_not_found_error(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::new(ErrorKind::NotFound, "no such object"),
        _ => error,
    }
}

fn open_file(guard: &Guard, path: &CStr, image: &Arc<Image>, access: Access) -> Result<Id> {
    let list = properties::create_file_access_list(
        guard,
        image.superblock.map_or(3, |superblock| superblock.version),
    )?;
    driver::CONTEXT.with_borrow_mut(|context| context.image_to_open = Some(image.clone()));
    match access {
        Access::Read => open!(guard, H5Fopen(path.as_ptr(), H5F_ACC_RDONLY, list.0)),
        Access::Write => open!(guard, H5Fopen(path.as_ptr(), H5F_ACC_RDWR, list.0)),
        Access::Create { user_block } => {
            let creation = properties::create_file_creation_list(guard, user_block)?;
            open!(guard, H5Fcreate(path.as_ptr(), H5F_ACC_TRUNC, creation.0, list.0))
        }
    }
}

impl Handle {
    /// Opens `image`. libhdf5 resolves external files relative to `path`.
    pub fn open(
        guard: &Guard,
        path: &[u8],
        image: &Arc<Image>,
        access: Access,
        external_policy: Arc<ExternalFilePolicy>,
    ) -> Result<Self> {
        let path = to_c_string(path)?;
        let file = open_file(guard, &path, image, access)?;
        Ok(Self {
            objects: HashMap::new(),
            reserve: MetadataReservation::default(),
            file_number: ObjectIdentity::from_id(guard, &file)?.file_number,
            file,
            path,
            image: image.clone(),
            external_policy,
        })
    }

    /// Closes the file, lets `change_image` alter its bytes, and opens it again for writing.
    /// After a failure the image has failed too.
    pub fn reopen(
        &mut self,
        guard: &Guard,
        change_image: impl FnOnce(&Image) -> Result<()>,
    ) -> Result<()> {
        self.objects.clear();
        self.reserve.release();
        drop(std::mem::replace(&mut self.file, Id(H5I_INVALID_HID)));
        let reopened = change_image(&self.image).and_then(|()| {
            self.file = open_file(guard, &self.path, &self.image, Access::Write)?;
            self.file_number = ObjectIdentity::from_id(guard, &self.file)?.file_number;
            Ok(())
        });
        reopened.inspect_err(|error| self.image.set_failure(error.clone()))
    }

    pub fn flush(&mut self, guard: &Guard) -> Result<()> {
        self.reserve.release();
        call!(guard, H5Fflush(self.file.0, H5F_scope_t::H5F_SCOPE_LOCAL)).map(drop)
    }

    /// Closes the file, which also records its free space.
    pub fn close(self, guard: &Guard) -> Result<()> {
        drop((self.objects, self.reserve));
        let file = std::mem::ManuallyDrop::new(self.file);
        call!(guard, H5Fclose(file.0)).map(drop)
    }

    fn cache_object(&mut self, guard: &Guard, path: &str, id: Id) -> Result<()> {
        if self.objects.len() >= MAX_OPEN_OBJECTS {
            self.objects.clear();
        }
        self.objects.insert(path.into(), Object::new(guard, id)?);
        Ok(())
    }

    pub fn write_chunk(
        &mut self,
        guard: &Guard,
        path: &str,
        start: &[u64],
        stored: &[u8],
        filter_mask: u32,
    ) -> Result<()> {
        let replaced =
            self.get_writable_dataset(guard, path)?.find_replaced_chunk(start, filter_mask)?;
        let freed = replaced.iter().map(|(_, range)| range.clone()).collect();
        let write = |handle: &mut Self| {
            handle.get_dataset(guard, path)?.write_chunk(start, stored, filter_mask, replaced)
        };
        if self.free_ranges(freed, write)? {
            self.objects.remove(path);
        }
        self.reserve.update_reservation(guard, &self.file)
    }

    pub fn resize(&mut self, guard: &Guard, path: &str, shape: &[u64]) -> Result<()> {
        let (old_shape, _) = self.get_writable_dataset(guard, path)?.read_extent()?;
        let freed = match shape.iter().zip(&old_shape).any(|(new, old)| new < old) {
            true => self.list_stored_ranges(guard, path, Some(shape))?,
            false => Vec::new(),
        };
        self.free_ranges(freed, |handle| handle.get_dataset(guard, path)?.resize(shape))
    }

    pub fn get_object(&mut self, guard: &Guard, path: &str) -> Result<&mut Object> {
        if !self.objects.contains_key(path) {
            let name = to_c_name(path)?;
            let id = open!(guard, H5Oopen(self.file.0, name.as_ptr(), H5P_DEFAULT))
                .map_err(normalize_not_found_error)?;
            self.cache_object(guard, path, id)?;
        }
        Ok(self.objects.get_mut(path).expect("the object was just opened"))
    }

    pub fn get_identity(&self, guard: &Guard, path: &str) -> Result<ObjectIdentity> {
        match self.objects.get(path) {
            Some(object) => Ok(object.identity),
            None => self.read_identity(guard, path),
        }
    }

    /// Like [`identity`](Self::identity), with a current link count.
    pub fn read_identity(&self, guard: &Guard, path: &str) -> Result<ObjectIdentity> {
        ObjectIdentity::from_path(guard, &self.file, &to_c_name(path)?)
            .map_err(normalize_not_found_error)
    }

    pub fn copy_attribute(
        &mut self,
        guard: &Guard,
        source: &str,
        target: &str,
        name: &str,
    ) -> Result<()> {
        let source = self.get_object(guard, source)?.id.0;
        // Opening the target may close the cached objects.
        let source = Object::new(guard, call!(guard, H5Iinc_ref(source)).map(|_| Id(source))?)?;
        source.copy_attribute(guard, name, self.get_writable_object(guard, target)?)
    }

    fn visit_references(
        &mut self,
        guard: &Guard,
        path: &str,
        visit: references::Visitor,
    ) -> Result<()> {
        let object = self.get_writable_object(guard, path)?;
        object.visit_attribute_references(guard, visit)?;
        let has_references = object.identity.kind == ObjectKind::Dataset
            && types::describe(guard, &open!(guard, H5Dget_type(object.id.0))?)?.has_references();
        if has_references { self.get_dataset(guard, path)?.visit_references(visit) } else { Ok(()) }
    }

    fn clone_file_id(&self, guard: &Guard) -> Result<Id> {
        call!(guard, H5Iinc_ref(self.file.0)).map(|_| Id(self.file.0))
    }

    pub fn list_reference_targets(&mut self, guard: &Guard, path: &str) -> Result<Vec<ObjectId>> {
        let (file, mut targets) = (self.clone_file_id(guard)?, Vec::new());
        self.visit_references(
            guard,
            path,
            &mut references::collect_targets(guard, &file, &mut targets),
        )?;
        Ok(targets)
    }

    pub fn redirect_references(
        &mut self,
        guard: &Guard,
        path: &str,
        old: ObjectId,
        new_path: Option<&str>,
    ) -> Result<()> {
        let (file, new_path) = (self.clone_file_id(guard)?, new_path.map(to_c_name).transpose()?);
        self.visit_references(
            guard,
            path,
            &mut references::redirect_targets(guard, &file, old, new_path.as_deref()),
        )
    }

    pub fn create_link(&mut self, guard: &Guard, path: &str, target: &str) -> Result<()> {
        get_parent_path(path).map_or(Ok(()), |parent| self.create_group(guard, parent))?;
        let (name, target, name_properties) =
            (to_c_name(path)?, to_c_name(target)?, properties::create_link_creation_list(guard)?);
        let file = self.file.0;
        call!(
            guard,
            H5Lcreate_hard(
                file,
                target.as_ptr(),
                file,
                name.as_ptr(),
                name_properties.0,
                H5P_DEFAULT
            )
        )
        .map(drop)
    }

    /// An object that may be changed: a commit covers one file only.
    pub fn get_writable_object(&mut self, guard: &Guard, path: &str) -> Result<&mut Object> {
        let number = self.file_number;
        let object = self.get_object(guard, path)?;
        if object.identity.file_number != number {
            bail!(Unsupported, "cannot write through an external link");
        }
        Ok(object)
    }

    pub fn get_dataset<'a>(&'a mut self, guard: &'a Guard, path: &str) -> Result<OpenDataset<'a>> {
        if self.get_object(guard, path)?.storage.is_none() {
            let (number, external_policy) = (self.file_number, self.external_policy.clone());
            let object = self.get_object(guard, path)?;
            if object.identity.kind != ObjectKind::Dataset {
                bail!(Unsupported, "not a dataset");
            }
            let stored = DatasetStorage::new(
                guard,
                &object.id,
                object.identity.file_number == number,
                &external_policy,
            )?;
            if stored.has_external_storage {
                // The first opening of a dataset fixes the search path of its external files.
                self.objects.clear();
                let (name, access) =
                    (to_c_name(path)?, properties::create_external_storage_access_list(guard)?);
                let id = open!(guard, H5Dopen2(self.file.0, name.as_ptr(), access.0))?;
                self.cache_object(guard, path, id)?;
            }
            self.get_object(guard, path)?.storage = Some(stored);
        }
        let Object { id, storage: stored, .. } = self.get_object(guard, path)?;
        Ok(OpenDataset {
            guard,
            id,
            storage: stored.as_mut().expect("the dataset was just described"),
        })
    }

    pub fn get_writable_dataset<'a>(
        &'a mut self,
        guard: &'a Guard,
        path: &str,
    ) -> Result<OpenDataset<'a>> {
        self.get_writable_object(guard, path)?;
        let dataset = self.get_dataset(guard, path)?;
        if dataset.storage.is_virtual_or_external {
            bail!(Unsupported, "cannot write to a virtual or externally stored dataset");
        }
        Ok(dataset)
    }

    pub fn create_group(&mut self, guard: &Guard, path: &str) -> Result<()> {
        let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        for group in
            ends.map(|end| &path[..end]).filter(|group| !group.is_empty() && !group.ends_with('/'))
        {
            match self.get_writable_object(guard, group) {
                Ok(object) if object.identity.kind == ObjectKind::Group => {}
                Ok(_) => bail!(Unsupported, "{group} exists, and is not a group"),
                Err(error) if *error.kind() == ErrorKind::NotFound => {
                    let (name, name_properties, creation) = (
                        to_c_name(group)?,
                        properties::create_link_creation_list(guard)?,
                        properties::create_group_creation_list(guard)?,
                    );
                    let id = open!(
                        guard,
                        H5Gcreate2(
                            self.file.0,
                            name.as_ptr(),
                            name_properties.0,
                            creation.0,
                            H5P_DEFAULT
                        )
                    )?;
                    self.cache_object(guard, group, id)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn create_dataset(&mut self, guard: &Guard, path: &str, info: &DatasetInfo) -> Result<()> {
        get_parent_path(path).map_or(Ok(()), |parent| self.create_group(guard, parent))?;
        let (name, name_properties, type_id) = (
            to_c_name(path)?,
            properties::create_link_creation_list(guard)?,
            types::create(guard, &info.datatype)?,
        );
        let space = values::create_space(guard, &info.shape, Some(&info.max_shape))?;
        let creation = properties::create_dataset_creation_list(guard, info, &type_id)?;
        let id = open!(
            guard,
            H5Dcreate2(
                self.file.0,
                name.as_ptr(),
                type_id.0,
                space.0,
                name_properties.0,
                creation.0,
                H5P_DEFAULT
            )
        )?;
        self.cache_object(guard, path, id)
    }

    /// Prepares to remove the link at `path`, through which any open object may have been reached.
    fn release_link(&mut self, guard: &Guard, path: &str) -> Result<CString> {
        get_parent_path(path).map(|parent| self.get_writable_object(guard, parent)).transpose()?;
        self.objects.clear();
        to_c_name(path)
    }

    pub fn delete(&mut self, guard: &Guard, path: &str) -> Result<()> {
        self.release_link(guard, path)?;
        let freed = self.prepare_removal(guard, path)?;
        let name = self.release_link(guard, path)?;
        self.free_ranges(freed, |handle| {
            call!(guard, H5Ldelete(handle.file.0, name.as_ptr(), H5P_DEFAULT)).map(drop)
        })
    }

    pub fn rename(&mut self, guard: &Guard, from: &str, to: &str) -> Result<()> {
        get_parent_path(to).map_or(Ok(()), |parent| self.create_group(guard, parent))?;
        let (from, to, name_properties) = (
            self.release_link(guard, from)?,
            to_c_name(to)?,
            properties::create_link_creation_list(guard)?,
        );
        call!(
            guard,
            H5Lmove(
                self.file.0,
                from.as_ptr(),
                self.file.0,
                to.as_ptr(),
                name_properties.0,
                H5P_DEFAULT
            )
        )
        .map(drop)
    }
}
