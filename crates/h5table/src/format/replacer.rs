//! Replaces and removes a table's objects, and updates the links and references to them.

use std::sync::Arc;

use h5table_store::{Container, ObjectKind, Referrers, walk};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{is_table_group, names};
use crate::Result;

/// Takes the path of an old object and an attribute name. Returns true to skip the attribute.
pub(crate) type AttributeFilter<'a> = &'a dyn Fn(&str, &str) -> bool;

/// Scoped to one table modification. The file is scanned for links and references at most once.
pub(crate) struct ObjectReplacer {
    container: Arc<dyn Container>,
    referrers: Mutex<Option<Referrers>>,
}

impl ObjectReplacer {
    pub fn new(container: &Arc<dyn Container>) -> Self {
        Self { container: container.clone(), referrers: Mutex::new(None) }
    }

    fn get_referrers(&self) -> Result<MappedMutexGuard<'_, Referrers>> {
        let mut referrers = self.referrers.lock();
        if referrers.is_none() {
            *referrers = Some(Referrers::scan(self.container.as_ref())?);
        }
        Ok(MutexGuard::map(referrers, Option::get_or_insert_default))
    }

    /// The objects with a reference to the one at `path`, and the hard links to it. Those that
    /// h5table made may be missing.
    pub fn list_referrers(&self, path: &str) -> Result<Vec<String>> {
        let id = self.container.id(path)?;
        Ok(self.get_referrers()?.list_referrers(id).cloned().collect())
    }

    /// Removes the object at `path`. References to it become null.
    pub fn delete(&self, path: &str) -> Result<()> {
        self.get_referrers()?.delete(self.container.as_ref(), path)
    }

    /// Copies the attributes of `source` that `target` lacks or, with `overwrite`, all of them.
    pub fn copy_attributes(
        &self,
        source: &str,
        target: &str,
        overwrite: bool,
        is_excluded: AttributeFilter,
    ) -> Result<()> {
        let container = self.container.as_ref();
        let is_group =
            |path| Ok::<_, crate::Error>(container.kind(path)? == Some(ObjectKind::Group));
        let has_own_class = is_group(source)? || is_group(target)?;
        let existing = if overwrite { Vec::new() } else { container.attribute_names(target)? };
        for name in container.attribute_names(source)? {
            let is_class = has_own_class && [names::CLASS, names::KIND].contains(&name.as_str());
            if !is_class && !existing.contains(&name) && !is_excluded(source, &name) {
                container.copy_attribute(source, target, &name)?;
            }
        }
        Ok(())
    }

    /// Moves the object at `staged` to `path`. It takes over the attributes of the old one, and the
    /// hard links and references to it. So does each member of a group, or else the new object
    /// itself.
    pub fn replace(&self, path: &str, staged: &str, is_excluded: AttributeFilter) -> Result<()> {
        let (container, mut referrers) = (self.container.as_ref(), self.get_referrers()?);
        let mut successors = Vec::new();
        for (old, _) in walk(container, path)? {
            let member = &old[path.len()..];
            let has_successor = member.is_empty()
                || container.kind(staged)? == Some(ObjectKind::Group)
                    && container.id(&format!("{staged}{member}")).is_ok();
            let member = if has_successor { member } else { "" };
            self.copy_attributes(&old, &format!("{staged}{member}"), has_successor, is_excluded)?;
            successors.push((container.id(&old)?, format!("{path}{member}")));
        }
        // The old object stays until nothing refers to it, so that its address is not reused.
        let retired = format!("{staged}.old");
        container.rename(path, &retired)?;
        container.rename(staged, path)?;
        // A hard link in a table is a separate column, whose rows must not change with this one's.
        let is_column = |link: &str| {
            let parent = link.rsplit_once('/').map_or("", |(parent, _)| parent);
            is_table_group(container, if parent.is_empty() { "/" } else { parent }).unwrap_or(false)
        };
        if successors.len() > 1 {
            referrers.add_referrer(container, path)?;
        }
        for (old, new_path) in successors {
            referrers.redirect(container, old, &new_path, &is_column)?;
        }
        container.delete(&retired)
    }
}
