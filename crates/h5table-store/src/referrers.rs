//! Updates hard links and references when their target is replaced or removed.
//!
//! A reference is an address. If its target were just deleted, it would lead to whichever object
//! is created at that address next.

use std::collections::HashMap;

use crate::{Container, ErrorKind, ObjectId, ObjectKind, Result, join, walk};

/// The links and references to each object of a file. Entries may be outdated, so each is checked before use.
#[derive(Default)]
pub struct Referrers {
    /// The objects whose attributes or elements have references to it.
    referrer_paths: HashMap<ObjectId, Vec<String>>,
    /// The paths of the hard links to it.
    links: HashMap<ObjectId, Vec<String>>,
}

/// Treats an object that is gone or cannot be decoded as empty: it must not block changes to others.
fn ignore_unreadable<T: Default>(result: Result<T>) -> Result<T> {
    use ErrorKind::{Damaged, Filter, Hdf5, NotFound, Unsupported};
    match result {
        Err(error) if matches!(error.kind(), NotFound | Damaged | Hdf5 | Filter | Unsupported) => {
            Ok(T::default())
        }
        other => other,
    }
}

fn is_within(path: &str, root: &str) -> bool {
    path.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Referrers {
    /// Reads every link and reference of the file.
    ///
    /// A pristine file is skipped, since h5table maintains the references that it created.
    pub fn scan(container: &dyn Container) -> Result<Self> {
        let mut referrers = Self::default();
        if container.get_seal()?.is_some_and(|seal| seal.is_pristine) {
            return Ok(referrers);
        }
        let mut pending = vec!["/".to_owned()];
        referrers.links.insert(container.id("/")?, Vec::new());
        while let Some(path) = pending.pop() {
            crate::process::check_interrupt()?;
            referrers.add_referrer(container, &path)?;
            if ignore_unreadable(container.kind(&path))? != Some(ObjectKind::Group) {
                continue;
            }
            for (name, id) in ignore_unreadable(container.children(&path))? {
                let Some(id) = id else { continue };
                let child = join(&path, &name);
                if !referrers.links.contains_key(&id) {
                    pending.push(child.clone());
                }
                referrers.links.entry(id).or_default().push(child);
            }
        }
        Ok(referrers)
    }

    /// Records the references that the object at `path` has now.
    pub fn add_referrer(&mut self, container: &dyn Container, path: &str) -> Result<()> {
        let mut targets = ignore_unreadable(container.list_reference_targets(path))?;
        targets.sort_unstable();
        targets.dedup();
        targets
            .into_iter()
            .for_each(|id| self.referrer_paths.entry(id).or_default().push(path.into()));
        Ok(())
    }

    /// The paths of the objects that had a reference to `target`, and of the hard links to it.
    pub fn list_referrers(&self, target: ObjectId) -> impl Iterator<Item = &String> {
        [&self.referrer_paths, &self.links]
            .into_iter()
            .filter_map(move |map| map.get(&target))
            .flatten()
    }

    /// Makes everything that leads to the object `old` lead to the one at `new_path`. A hard link for
    /// which `is_independent` returns true is not changed.
    pub fn redirect(
        &mut self,
        container: &dyn Container,
        old: ObjectId,
        new_path: &str,
        is_independent: &dyn Fn(&str) -> bool,
    ) -> Result<()> {
        let Some(links) = self.links.remove(&old) else { return Ok(()) };
        let new = container.id(new_path)?;
        for link in &links {
            if container.id(link).is_ok_and(|id| id == old) && !is_independent(link) {
                container.delete(link)?;
                container.create_link(link, new_path)?;
            }
        }
        let holders = self.referrer_paths.remove(&old).unwrap_or_default();
        for holder in &holders {
            if container.kind(holder)?.is_some() {
                container.redirect_references(holder, old, Some(new_path))?;
            }
        }
        self.links.entry(new).or_default().extend(links);
        self.referrer_paths.entry(new).or_default().extend(holders);
        Ok(())
    }

    /// Removes the link at `path`, and sets the references to the objects that are deleted with it to null.
    pub fn delete(&mut self, container: &dyn Container, path: &str) -> Result<()> {
        let objects = match self.links.is_empty() {
            true => Vec::new(),
            false => ignore_unreadable(walk(container, path))?,
        };
        let mut surviving: Vec<&str> = Vec::new();
        for (object, _) in &objects {
            let id = container.id(object)?;
            let has_other_link = self.links.get(&id).into_iter().flatten().any(|link| {
                !is_within(link, path) && container.id(link).is_ok_and(|linked| linked == id)
            });
            if has_other_link || surviving.iter().any(|root| is_within(object, root)) {
                surviving.push(object);
                continue;
            }
            for holder in self.referrer_paths.remove(&id).unwrap_or_default() {
                if !is_within(&holder, path) && container.kind(&holder)?.is_some() {
                    container.redirect_references(&holder, id, None)?;
                }
            }
        }
        container.delete(path)
    }
}
