//! Walks and copies trees of objects.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::{
    Attribute, Container, Dataset, Datatype, Error, ErrorKind, Layout, ObjectId, ObjectKind,
    Result, Values, join,
};

/// The maximum nesting depth of groups.
const MAX_DEPTH: usize = 256;

fn reject<T>(container: &dyn Container, path: &str, cause: impl std::fmt::Display) -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, cause).in_object(path).in_file(container.name()))
}

/// Lists `root` and each object below it once, parents first, in name order. Only hard links are followed.
pub fn walk(container: &dyn Container, root: &str) -> Result<Vec<(String, ObjectKind)>> {
    let mut visited = HashSet::from([container.id(root)?]);
    let (mut pending, mut objects) = (vec![(root.to_owned(), 0)], Vec::new());
    while let Some((path, depth)) = pending.pop() {
        let Some(kind) = container.kind(&path)? else { continue };
        if depth > MAX_DEPTH {
            return reject(
                container,
                root,
                format_args!("groups are nested more than {MAX_DEPTH} deep"),
            );
        }
        if kind == ObjectKind::Group {
            let mut children = container.children(&path)?;
            children.retain(|(_, id)| id.is_some_and(|id| visited.insert(id)));
            pending.extend(children.iter().rev().map(|(name, _)| (join(&path, name), depth + 1)));
        }
        objects.push((path, kind));
    }
    Ok(objects)
}

/// Fails with [`ErrorKind::Unsupported`] if [`copy_object`] would change anything below `root`
/// without failing: a soft or external link, a layout, or a number's precision.
pub fn check_exact_copy(container: &dyn Container, root: &str) -> Result<()> {
    for (path, kind) in walk(container, root)? {
        let is_exact = match kind {
            ObjectKind::Group => container.children(&path)?.iter().all(|(_, id)| id.is_some()),
            ObjectKind::Dataset => {
                matches!(
                    container.dataset(&path)?.layout,
                    Layout::Chunked(_) | Layout::Contiguous { .. }
                )
            }
            ObjectKind::Other => false,
        };
        if !is_exact {
            return reject(container, &path, "a copy would differ from it");
        }
    }
    Ok(())
}

/// Copies an object and all below it, with stored chunks unchanged.
///
/// Hard links and references follow their targets into the copy. Targets outside it are left out of
/// a plain list of references, and are null elsewhere. What cannot be copied gives
/// [`ErrorKind::Unsupported`].
pub fn copy_object(
    from: &Arc<dyn Container>,
    path: &str,
    to: &Arc<dyn Container>,
    to_path: &str,
) -> Result<()> {
    let mut copies = HashMap::<ObjectId, String>::new();
    let (mut pending, mut references) = (vec![(path.to_owned(), to_path.to_owned())], Vec::new());
    let same_file = Arc::ptr_eq(from, to);
    if same_file && to_path.starts_with(&join(path, "")) {
        return reject(&**from, path, "cannot copy a group into itself");
    }
    while let Some((source, target)) = pending.pop() {
        let id = from.id(&source)?;
        if let Some(copy) = copies.get(&id).filter(|_| !id.is_external()) {
            to.create_link(&target, copy)?;
            continue;
        }
        match from.kind(&source)? {
            Some(ObjectKind::Dataset) => copy_dataset(from, &source, &**to, &target)?,
            Some(ObjectKind::Group) if !copies.contains_key(&id) => {
                to.create_group(&target)?;
                let children = from.children(&source)?;
                pending.extend(
                    children
                        .iter()
                        .rev()
                        .map(|(name, _)| (join(&source, name), join(&target, name))),
                );
            }
            _ => {
                let cause = "cannot copy a named datatype, or a second external link to a group";
                return reject(&**from, &source, cause);
            }
        }
        for name in from.attribute_names(&source)? {
            match from.attribute(&source, &name)? {
                Some(value) if value.datatype.has_references() => {
                    references.push((target.clone(), name, value))
                }
                Some(value) => to.set_attribute(&target, &name, &value)?,
                None => {}
            }
        }
        copies.entry(id).or_insert(target);
    }
    references
        .into_iter()
        .try_for_each(|(path, name, value)| copy_references(&**to, &path, &name, value, &copies))
}

/// Applies `map` to each reference of the old kind in `values`.
fn map_references(
    datatype: &Datatype,
    values: &mut Values,
    map: &dyn Fn(ObjectId) -> Option<ObjectId>,
) {
    match (datatype, values) {
        (_, Values::References(targets)) => {
            targets.iter_mut().for_each(|target| *target = target.and_then(map))
        }
        (Datatype::Array { base, .. }, values) => map_references(base, values, map),
        (Datatype::Compound { members, .. }, Values::Members(columns)) => {
            for (member, values) in members.iter().zip(columns) {
                map_references(&member.datatype, values, map);
            }
        }
        (Datatype::VarLen(base), Values::Variable(sequences)) if base.has_references() => {
            for address in sequences.iter_mut().flat_map(|bytes| bytes.as_chunks_mut().0) {
                *address =
                    map(ObjectId(u64::from_ne_bytes(*address))).map_or(0, |id| id.0).to_ne_bytes();
            }
        }
        _ => {}
    }
}

fn copy_references(
    to: &dyn Container,
    path: &str,
    name: &str,
    mut value: Attribute,
    copies: &HashMap<ObjectId, String>,
) -> Result<()> {
    if let (&Datatype::Reference { standard }, Some(old)) = (&value.datatype, value.as_references())
        && (standard || old.iter().flatten().any(|id| !copies.contains_key(id)))
    {
        let targets: Vec<_> =
            old.iter().flatten().filter_map(|id| copies.get(id).cloned()).collect();
        if targets.is_empty() && !old.is_empty() {
            return Ok(());
        }
        return to.set_references(path, name, &targets, value.shape.is_empty(), standard);
    }
    map_references(&value.datatype, &mut value.values, &|id| to.id(copies.get(&id)?).ok());
    to.set_attribute(path, name, &value)
}

fn copy_dataset(
    from: &Arc<dyn Container>,
    path: &str,
    to: &dyn Container,
    to_path: &str,
) -> Result<()> {
    let dataset = Dataset::open(from.clone(), path)?;
    let mut info = dataset.info().clone();
    if info.datatype.has_references() {
        return reject(&**from, path, "cannot copy a dataset of references");
    }
    if info.layout == Layout::Other
        && (!info.filters.is_empty()
            || info.max_shape.iter().zip(&info.shape).any(|(max, &len)| *max != Some(len)))
    {
        info.layout = Layout::Chunked(dataset.chunk_shape().into());
    }
    to.create_dataset(to_path, &info)?;
    dataset.copy_into(to, to_path)
}
