//! Checks a table against the 13 consistency rules of H5Col.
//!
//! The checks inspect the stored objects directly, because the reader is lenient. Validation stops
//! at the first violation, with an error that names the object and the rule.

mod columns;
mod indexes;
mod lists;

use std::collections::HashMap;
use std::sync::Arc;

use h5table_store::{Attribute, Container, Datatype, ObjectId, ObjectKind, join};

use crate::format::node::read_text_attribute;
use crate::format::{ChunkCache, Leaf, RowSet, Snapshot, names};
use crate::{Error, Result, bail, error, parallel};

/// Checks the table. `deep` also decodes every value, and compares each valid index with its
/// column.
pub(crate) fn validate_table(snapshot: &Snapshot, deep: bool) -> Result<()> {
    if let Some(layout) = snapshot.foreign_layout {
        bail!(Conformance, "{} is not an H5Col table; its layout is {layout}", snapshot.path);
    }
    let table = TableObjects::list(snapshot)?;
    table.check_row_count()?;
    table.check_column_order()?;
    table.check_row_labels()?;
    columns::check_columns(&table, deep)?;
    table.lists.iter().try_for_each(|name| {
        lists::check_list_column(&table, &snapshot.build_child_path(name), deep)
    })?;
    indexes::check_indexes(&table, deep)
}

/// The error for an object that violates consistency rule number `rule`.
fn make_violation_error(rule: u8, path: &str, cause: impl std::fmt::Display) -> Error {
    error!(Conformance, "{cause} (H5Col consistency rule {rule})").in_object(path)
}

/// The objects in a table's group.
struct TableObjects<'a> {
    snapshot: &'a Snapshot,
    container: &'a Arc<dyn Container>,
    /// The link names of the column datasets.
    datasets: Vec<String>,
    /// The link names of the list columns.
    lists: Vec<String>,
}

impl<'a> TableObjects<'a> {
    fn list(snapshot: &'a Snapshot) -> Result<Self> {
        let container = &snapshot.container;
        let (mut datasets, mut lists) = (Vec::new(), Vec::new());
        for (name, _) in container.children(&snapshot.path)? {
            let path = snapshot.build_child_path(&name);
            let is_list = || {
                let class = read_text_attribute(container.as_ref(), &path, names::CLASS)?;
                Ok::<_, Error>(class.as_deref() == Some(names::LIST_COLUMN))
            };
            match (name.as_str(), container.kind(&path)?) {
                (names::CATEGORIES | names::SEARCH_INDEXES, Some(ObjectKind::Group)) => {}
                (names::CATEGORIES, _) => {
                    return Err(make_violation_error(5, &path, "is not a group"));
                }
                (names::SEARCH_INDEXES, _) => {
                    return Err(make_violation_error(3, &path, "is not a group"));
                }
                (names::DELETED, _) if snapshot.get_deletion_mask()?.is_some() => {}
                (_, Some(ObjectKind::Dataset)) => datasets.push(name),
                (_, Some(ObjectKind::Group)) if is_list()? => lists.push(name),
                _ => {
                    return Err(
                        error!(Conformance, "is in a table, but is not a column").in_object(path)
                    );
                }
            }
        }
        Ok(Self { snapshot, container, datasets, lists })
    }

    fn read_attribute(&self, path: &str, name: &str) -> Result<Option<Attribute>> {
        self.container.attribute(path, name)
    }

    /// Fails unless the object has a scalar `uint64` of that name.
    fn require_u64(&self, rule: u8, path: &str, name: &str) -> Result<()> {
        let value = self.read_attribute(path, name)?.and_then(|attribute| attribute.as_u64());
        value.map(drop).ok_or_else(|| {
            make_violation_error(rule, path, format!("needs a scalar uint64 {name}"))
        })
    }

    /// The path of each object in the reserved group `name`, all of which must be datasets.
    fn list_members(&self, rule: u8, name: &str) -> Result<HashMap<ObjectId, String>> {
        let group = self.snapshot.build_child_path(name);
        if self.container.kind(&group)?.is_none() {
            return Ok(HashMap::new());
        }
        let members = self.container.children(&group)?.into_iter().map(|(name, _)| {
            let path = join(&group, &name);
            match self.container.kind(&path)? {
                Some(ObjectKind::Dataset) => Ok((self.container.id(&path)?, path)),
                _ => Err(make_violation_error(rule, &path, "is not a dataset")),
            }
        });
        members.collect()
    }

    /// Resolves the reference attribute `name` among `targets`. It must have `rank` dimensions.
    fn resolve_references<'t>(
        &self,
        rule: u8,
        (path, name, rank): (&str, &str, usize),
        targets: &'t HashMap<ObjectId, String>,
    ) -> Result<Vec<&'t String>> {
        let Some(attribute) = self.read_attribute(path, name)? else { return Ok(Vec::new()) };
        let Some(references) = attribute.as_references().filter(|_| attribute.shape.len() == rank)
        else {
            let shape =
                if rank == 0 { "one object reference" } else { "a list of object references" };
            return Err(make_violation_error(rule, path, format!("{name} is not {shape}")));
        };
        let resolved = references.iter().map(|id| targets.get(id.as_ref()?)).collect::<Option<_>>();
        resolved.ok_or_else(|| {
            make_violation_error(rule, path, format!("{name} does not refer to a valid target"))
        })
    }

    fn check_row_count(&self) -> Result<()> {
        self.require_u64(1, &self.snapshot.path, names::NROWS)
    }

    fn check_column_order(&self) -> Result<()> {
        let path = &self.snapshot.path;
        let Some(order) = self.read_attribute(path, names::COLUMN_ORDER)? else { return Ok(()) };
        let mut listed = order.as_texts().unwrap_or_default();
        let mut columns = [self.datasets.as_slice(), &self.lists].concat();
        listed.sort();
        columns.sort();
        if listed != columns {
            let cause = format!("{} does not name each column exactly once", names::COLUMN_ORDER);
            return Err(make_violation_error(6, path, cause));
        }
        Ok(())
    }

    fn check_row_labels(&self) -> Result<()> {
        let path = &self.snapshot.path;
        let by_id = self.datasets.iter().map(|name| {
            Ok((self.container.id(&self.snapshot.build_child_path(name))?, name.clone()))
        });
        let by_id = by_id.collect::<Result<_>>()?;
        let labels = self.resolve_references(7, (path, names::INDEX_COLUMNS, 1), &by_id)?;
        if let Some(&first) = labels.first()
            && let Some(primary) = self.read_attribute(path, names::PRIMARY_INDEX)?
            && primary.as_text().as_ref() != Some(first)
        {
            return Err(make_violation_error(
                7,
                path,
                format!("{} is not {first:?}", names::PRIMARY_INDEX),
            ));
        }
        Ok(())
    }
}

/// Whether `attribute` is one string of a fixed width, as H5Col's tokens are.
fn is_token(attribute: &Attribute) -> bool {
    attribute.shape.is_empty() && matches!(attribute.datatype, Datatype::Text { .. })
}

/// Visits the first `count` elements of `leaf` in parallel, a chunk at a time.
fn for_each_chunk(
    leaf: &Leaf,
    count: u64,
    visit: impl Fn(std::ops::Range<u64>, &RowSet, &ChunkCache) -> Result<()> + Send + Sync,
) -> Result<()> {
    let chunk_len = leaf.chunk_len();
    let batch_len = chunk_len.saturating_mul(16 * parallel::get_thread_count() as u64);
    for first in (0..count).step_by(batch_len as usize) {
        parallel::check_interrupt()?;
        let starts =
            (first..count.min(first.saturating_add(batch_len))).step_by(chunk_len as usize);
        parallel::map(starts.collect(), |start| {
            let range = start..count.min(start + chunk_len);
            visit(range.clone(), &range.into(), &ChunkCache::default())
        })?;
    }
    Ok(())
}
