//! Resolves object references to the members of one group.

use std::collections::HashMap;

use h5table_store::{Container, ObjectId, ObjectKind, join};
use parking_lot::Mutex;

use crate::Result;

/// The link name of each object in `group`, which need not exist.
pub(crate) fn list_names_by_id(
    container: &dyn Container,
    group: &str,
) -> Result<HashMap<ObjectId, String>> {
    if container.kind(group)? != Some(ObjectKind::Group) {
        return Ok(HashMap::new());
    }
    Ok(container.children(group)?.into_iter().filter_map(|(name, id)| Some((id?, name))).collect())
}

/// A cached listing of a group's members. A writer may have changed them since.
#[derive(Default)]
pub(crate) struct LinkNameCache(Mutex<HashMap<ObjectId, String>>);

impl LinkNameCache {
    /// The link name of object `id` in `group`.
    ///
    /// Listing a wide table's group for each of its columns would take quadratic time, so this
    /// first tries the cached name, then `default_name` with and without a trailing underscore.
    pub fn find_name(
        &self,
        container: &dyn Container,
        group: &str,
        id: ObjectId,
        default_name: &str,
    ) -> Result<Option<String>> {
        let cached_name = self.0.lock().get(&id).cloned();
        let mut candidates =
            cached_name.into_iter().chain([default_name.to_owned(), format!("{default_name}_")]);
        if let Some(name) = candidates
            .find(|name| container.id(&join(group, name)).is_ok_and(|actual_id| actual_id == id))
        {
            return Ok(Some(name));
        }
        let listing = list_names_by_id(container, group)?;
        let name = listing.get(&id).cloned();
        *self.0.lock() = listing;
        Ok(name)
    }
}
