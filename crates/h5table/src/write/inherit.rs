//! Transfers a column's attributes, indexes, categories and references to its rewritten
//! replacement.

use h5table_store::{Attribute, Datatype, Values};

use super::column_writer::{ZoneMapAction, has_zone_map};
use super::editor::TableEditor;
use super::storage_inference::is_inferred_bound;
use crate::Result;
use crate::format::encode::{FillPolicy, encode_elements};
use crate::format::{Leaf, Node, decode_values, names};
use crate::ignore_permanent;
use crate::index::{IndexKind, SearchIndex, ValidityTokens};

const BOUNDS: [&str; 2] = [names::VALID_MIN, names::VALID_MAX];

impl TableEditor {
    /// Replaces `old` with the H5Col column at `staged`, which inherits its attributes, its
    /// indexes, and the links and references to it. Declared storage retains its categories.
    pub(super) fn replace_node(
        &self,
        old: &Node,
        staged: &str,
        is_declared: bool,
        action: &mut Option<ZoneMapAction>,
    ) -> Result<()> {
        let (path, new) = (old.path(), Node::open(self.container(), staged)?);
        self.transfer_indexes(path, &new, action)?;
        if !is_declared && let Some(old_categories) = self.table.find_categories_path(path)? {
            match self.table.find_categories_path(staged)? {
                Some(new_categories) => {
                    self.replace_categories(path, &old_categories, &new_categories)?
                }
                None => self.merge_categories(path, &old_categories, staged)?,
            }
        }
        // Bounds that only exclude a fill value belong to the old storage, and are not inherited.
        let mut excluded = Vec::new();
        for leaf in old.leaves().into_iter().filter(|_| !is_declared) {
            for name in BOUNDS {
                let bound =
                    ignore_permanent(self.container().attribute(leaf.path(), name))?.flatten();
                if bound.is_some_and(|bound| is_inferred_bound(leaf, name, &bound)) {
                    excluded.push((leaf.path(), name));
                }
            }
        }
        self.replacer.replace(path, staged, &|owner, name| {
            [names::CATEGORIES, names::SEARCH_INDEX_LIST].contains(&name)
                || excluded.contains(&(owner, name))
        })?;
        match (old, &new) {
            (Node::Leaf(old), Node::Leaf(new))
                if old.datatype != new.datatype && old.categories.is_none() =>
            {
                self.convert_bounds(old, &new.datatype)
            }
            _ => Ok(()),
        }
    }

    /// H5Col requires a column's bounds to have its type.
    fn convert_bounds(&self, old: &Leaf, datatype: &Datatype) -> Result<()> {
        let container = self.container();
        for name in BOUNDS {
            if let Some(Some(bound)) = ignore_permanent(container.attribute(old.path(), name))?
                && bound.datatype == old.datatype
                && !matches!(datatype, Datatype::Opaque { .. })
                && let Ok(values) = decode_values(&bound.datatype, &bound.values, None)
                && let Ok(elements) = encode_elements(&values, datatype, FillPolicy::default())
            {
                let values = Values::Fixed(elements.to_vec());
                container.set_attribute(
                    old.path(),
                    name,
                    &Attribute { datatype: datatype.clone(), values, ..bound },
                )?;
            }
        }
        Ok(())
    }

    /// Attaches the indexes of the column at `path` to `new` as stale, or removes them if `new`
    /// cannot be indexed.
    fn transfer_indexes(
        &self,
        path: &str,
        new: &Node,
        action: &mut Option<ZoneMapAction>,
    ) -> Result<()> {
        let (container, indexes) =
            (self.container(), SearchIndex::list_for_column(&self.table, path)?);
        if !has_zone_map(new) || indexes.is_empty() {
            return indexes.iter().try_for_each(|index| self.remove_index(index));
        }
        indexes
            .iter()
            .try_for_each(|index| ValidityTokens::revoke(container.as_ref(), &index.path))?;
        if let Some(ZoneMapAction::Create(zone_map_path)) = action {
            let zone_map =
                indexes.iter().find(|index| index.kind() == Some(IndexKind::ChunkMinMax));
            *zone_map_path = zone_map.map(|index| index.path.clone());
        }
        let paths: Vec<_> = indexes.into_iter().map(|index| index.path).collect();
        self.set_references(new.path(), names::SEARCH_INDEX_LIST, &paths, false)
    }

    /// Whether a column other than the one at `column` has the labels at `categories`.
    fn is_shared_categories(&self, column: &str, categories: &str) -> Result<bool> {
        let (container, own_id) = (self.container(), self.container().id(column)?);
        let target = [Some(container.id(categories)?)];
        Ok(self.replacer.list_referrers(categories)?.iter().any(|referrer| {
            let reference = container.attribute(referrer, names::CATEGORIES).ok().flatten();
            reference.is_some_and(|reference| reference.as_references() == Some(&target))
                && container.id(referrer).is_ok_and(|id| id != own_id)
        }))
    }

    /// Replaces the labels at `old` of the column at `column` with those at `new`.
    pub(super) fn replace_categories(&self, column: &str, old: &str, new: &str) -> Result<()> {
        match self.is_shared_categories(column, old)? {
            true => self.replacer.copy_attributes(old, new, true, &|_, _| false),
            false => self.replacer.replace(old, new, &|_, _| false),
        }
    }

    /// Removes labels that can no longer be stored as categories. Their attributes go to `replacement`.
    fn merge_categories(&self, column: &str, categories: &str, replacement: &str) -> Result<()> {
        self.replacer
            .copy_attributes(categories, replacement, false, &|_, name| name == names::ORDERED)?;
        if self.is_shared_categories(column, categories)? {
            Ok(())
        } else {
            self.replacer.delete(categories)
        }
    }

    /// Whether the categories of `node` have user attributes or external references, and so must be
    /// retained.
    pub(super) fn has_annotated_categories(&self, node: &Node) -> Result<bool> {
        let Some(categories) = self.table.find_categories_path(node.path())? else {
            return Ok(false);
        };
        let has_attributes = self
            .container()
            .attribute_names(&categories)?
            .iter()
            .any(|name| name != names::ORDERED);
        let table_prefix = self.table.build_child_path("");
        Ok(has_attributes
            || self
                .replacer
                .list_referrers(&categories)?
                .iter()
                .any(|path| !path.starts_with(&table_prefix)))
    }

    /// Removes an H5Col column with its indexes and, unless another column shares them, its labels.
    pub(super) fn remove_node(&self, path: &str, may_share: bool) -> Result<()> {
        let Some(indexes) = ignore_permanent(SearchIndex::list_for_column(&self.table, path))?
        else {
            self.replacer.delete(path)?;
            return self.remove_unused_objects();
        };
        indexes.iter().try_for_each(|index| self.remove_index(index))?;
        // A column whose labels are unreadable can still be removed.
        let categories = ignore_permanent(self.table.find_categories_path(path))?.flatten();
        self.replacer.delete(path)?;
        match categories {
            Some(categories)
                if !may_share
                    || self
                        .list_used_objects()?
                        .is_some_and(|used| !used.contains(&categories)) =>
            {
                self.replacer.delete(&categories)
            }
            _ => Ok(()),
        }
    }

    /// The paths of the labels and indexes of all columns, or `None` if a column is too damaged to
    /// list them.
    fn list_used_objects(&self) -> Result<Option<Vec<String>>> {
        let list = || {
            let mut paths = Vec::new();
            for (link, _) in self.container().children(&self.table.path)? {
                let column = self.table.build_child_path(&link);
                paths.extend(self.table.find_categories_path(&column)?);
                paths.extend(
                    SearchIndex::list_for_column(&self.table, &column)?
                        .into_iter()
                        .map(|index| index.path),
                );
            }
            Ok::<_, crate::Error>(paths)
        };
        ignore_permanent(list())
    }

    /// Removes the labels and indexes that no column references, after a damaged column is deleted.
    fn remove_unused_objects(&self) -> Result<()> {
        let Some(used) = self.list_used_objects()? else { return Ok(()) };
        for index in
            SearchIndex::list_all(&self.table)?.iter().filter(|index| !used.contains(&index.path))
        {
            self.remove_index(index)?;
        }
        let group = self.table.build_child_path(names::CATEGORIES);
        let labels = crate::format::directory::list_names_by_id(self.container().as_ref(), &group)?;
        let paths = labels.values().map(|name| h5table_store::join(&group, name));
        paths.filter(|path| !used.contains(path)).try_for_each(|path| self.replacer.delete(&path))
    }
}
