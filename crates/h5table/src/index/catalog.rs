//! Finds a table's indexes, and checks whether they are current.

use std::collections::HashMap;
use std::sync::Arc;

use h5table_store::{ObjectId, ObjectKind, join};
use parking_lot::Mutex;

use super::zone_map::ZoneMap;
use super::{Digest, IndexKind, ValidityTokens};
use crate::Result;
use crate::format::directory::{LinkNameCache, list_names_by_id};
use crate::format::node::read_text_attribute;
use crate::format::{Leaf, Snapshot, names};

/// A search-index dataset.
#[derive(Debug, Clone)]
pub(crate) struct SearchIndex {
    pub name: String,
    pub path: String,
    /// The `KIND` attribute, which may name a kind that h5table does not support.
    pub token: Option<String>,
    pub source_generation: Option<u64>,
    pub source_nrows: Option<u64>,
}

/// A snapshot's cached index metadata.
#[derive(Default)]
struct IndexCache {
    names: LinkNameCache,
    /// Whether the column at a path matches a digest.
    digest_matches: Mutex<HashMap<(String, Digest), bool>>,
    zone_maps: Mutex<HashMap<String, Arc<ZoneMap>>>,
}

impl IndexCache {
    fn get(table: &Snapshot) -> &Self {
        let cache = table.index_cache.get_or_init(|| Box::new(Self::default()));
        cache.downcast_ref().expect("only this function initialises the cache")
    }
}

impl SearchIndex {
    pub fn open(table: &Snapshot, name: &str) -> Result<Self> {
        let path = join(&table.build_child_path(names::SEARCH_INDEXES), name);
        let read_u64 = |key| {
            Ok::<_, crate::Error>(
                table.container.attribute(&path, key)?.and_then(|value| value.as_u64()),
            )
        };
        Ok(Self {
            name: name.to_owned(),
            token: read_text_attribute(table.container.as_ref(), &path, names::KIND)?,
            source_generation: read_u64(names::SOURCE_GENERATION)?,
            source_nrows: read_u64(names::SOURCE_NROWS)?,
            path,
        })
    }

    /// Every index of the table, by name, whether or not a column refers to it.
    pub fn list_all(table: &Snapshot) -> Result<Vec<Self>> {
        let mut indexes = Vec::new();
        for name in list_names_by_id(
            table.container.as_ref(),
            &table.build_child_path(names::SEARCH_INDEXES),
        )?
        .values()
        {
            // A corrupt index is treated as absent.
            let Some(index) = crate::ignore_permanent(Self::open(table, name))? else {
                continue;
            };
            let has_kind = table.container.attribute(&index.path, names::KIND)?.is_some();
            if has_kind && table.container.kind(&index.path)? == Some(ObjectKind::Dataset) {
                indexes.push(index);
            }
        }
        indexes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(indexes)
    }

    /// The indexes that the dataset at `column` refers to. Dangling references are skipped.
    pub fn list_for_column(table: &Snapshot, column: &str) -> Result<Vec<Self>> {
        if table.foreign_layout.is_some() {
            return Ok(Vec::new());
        }
        let list = table.container.attribute(column, names::SEARCH_INDEX_LIST)?;
        let Some(ids) = list.as_ref().and_then(|list| list.as_references()) else {
            return Ok(Vec::new());
        };
        let (group, default_name) = (
            table.build_child_path(names::SEARCH_INDEXES),
            IndexKind::ChunkMinMax.build_default_name(column),
        );
        let find = |id: &ObjectId| {
            IndexCache::get(table)
                .names
                .find_name(table.container.as_ref(), &group, *id, &default_name)
                .transpose()
        };
        let open = |name: Result<String>| {
            name.and_then(|name| crate::ignore_permanent(Self::open(table, &name))).transpose()
        };
        ids.iter().flatten().filter_map(find).filter_map(open).collect()
    }

    pub fn kind(&self) -> Option<IndexKind> {
        IndexKind::from_token(self.token.as_deref()?)
    }

    /// H5Col's validity check.
    pub fn is_valid(&self, table: &Snapshot) -> bool {
        table.generation.is_some()
            && self.source_generation == table.generation
            && self.source_nrows == Some(table.nrows)
    }

    pub fn is_revoked(&self) -> bool {
        self.source_nrows == Some(ValidityTokens::REVOKED_NROWS)
    }

    /// The digest of its column that the index carries, if h5table wrote it.
    pub fn read_digest(&self, table: &Snapshot) -> Result<Option<Digest>> {
        Digest::read(table.container.as_ref(), &self.path)
    }

    /// Whether the index is valid, and no other program has modified the column since it was built.
    pub fn is_trusted(&self, table: &Snapshot, leaf: &Leaf) -> Result<bool> {
        if !self.is_valid(table) {
            return Ok(false);
        }
        if table.is_unmodified(leaf)? {
            return Ok(true);
        }
        let Some(digest) = self.read_digest(table)? else { return Ok(true) };
        if table.container.is_remote() {
            // Checking would fetch the whole column, as a scan does.
            return Ok(false);
        }
        let key = (leaf.path().to_owned(), digest);
        let can_cache =
            !leaf.dataset.info().filters.is_empty() || !table.container.is_in_shared_memory();
        if let Some(&matches) =
            IndexCache::get(table).digest_matches.lock().get(&key).filter(|_| can_cache)
        {
            return Ok(matches);
        }
        let matches = digest.recompute(leaf, table.nrows)? == digest;
        IndexCache::get(table).digest_matches.lock().insert(key, matches);
        Ok(matches)
    }

    /// The content of a `CHUNK_MINMAX` index.
    pub fn load_zone_map(&self, table: &Snapshot, leaf: &Leaf) -> Result<Arc<ZoneMap>> {
        let key = format!("{}\0{}", self.path, leaf.path());
        if let Some(zones) = IndexCache::get(table).zone_maps.lock().get(&key) {
            return Ok(zones.clone());
        }
        let zones = Arc::new(ZoneMap::read(&self.path, leaf, table.nrows)?);
        IndexCache::get(table).zone_maps.lock().insert(key, zones.clone());
        Ok(zones)
    }
}
