//! Where an index is written, and the state of the table that it describes.

use std::sync::Arc;

use h5table_codec::{Filter, Preset};
use h5table_store::{Attribute, Container, Dataset, DatasetInfo, Datatype, Layout, ObjectKind};

use super::{Digest, IndexKind};
use crate::Result;
use crate::format::{ObjectReplacer, names};

/// A state of a table, as H5Col's validity tokens name it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ValidityTokens {
    pub generation: u64,
    pub nrows: u64,
}

impl ValidityTokens {
    /// A sentinel row count that no table can have.
    pub const REVOKED_NROWS: u64 = u64::MAX;

    /// Makes the index at `path` stale, whatever state the table is in.
    pub fn revoke(container: &dyn Container, path: &str) -> Result<()> {
        container.set_attribute(path, names::SOURCE_NROWS, &Attribute::u64(Self::REVOKED_NROWS))
    }

    /// Declares that the index at `path` describes this state.
    pub fn write(&self, container: &dyn Container, path: &str) -> Result<()> {
        container.set_attribute(
            path,
            names::SOURCE_GENERATION,
            &Attribute::u64(self.generation),
        )?;
        container.set_attribute(path, names::SOURCE_NROWS, &Attribute::u64(self.nrows))
    }
}

/// The destination and settings of an index build.
pub(crate) struct IndexTarget {
    pub container: Arc<dyn Container>,
    pub replacer: Arc<ObjectReplacer>,
    pub path: String,
    pub tokens: ValidityTokens,
    pub preset: Preset,
    pub standard_references: bool,
}

/// Filters that every HDF5 program can read.
pub(super) fn build_portable_filters(shuffle: bool) -> Vec<Filter> {
    shuffle.then(Filter::shuffle).into_iter().chain([Filter::deflate(1)]).collect()
}

impl IndexTarget {
    /// Creates or resizes the dataset at `path`. An existing dataset is reused if it is compatible.
    pub(super) fn prepare_dataset(
        &self,
        path: &str,
        datatype: &Datatype,
        shape: &[u64],
        chunk: &[u64],
        filters: Vec<Filter>,
    ) -> Result<Dataset> {
        let container = &self.container;
        let exists = container.kind(path)? == Some(ObjectKind::Dataset);
        if exists {
            if path == self.path {
                ValidityTokens::revoke(container.as_ref(), path)?;
            }
            let old = container.dataset(path)?;
            let same_chunks = matches!(&old.layout, Layout::Chunked(old) if old.len() == 1 && chunk.len() == 1 || old == chunk);
            let same_codec = Preset::from_filters(&old.filters) == Preset::from_filters(&filters);
            if old.datatype == *datatype
                && same_chunks
                && same_codec
                && old.max_shape.iter().all(Option::is_none)
            {
                container.resize(path, shape)?;
                return Ok(Dataset::open(container.clone(), path)?.into_writer());
            }
        }
        let info = DatasetInfo {
            datatype: datatype.clone(),
            shape: shape.to_vec(),
            max_shape: vec![None; shape.len()],
            layout: Layout::Chunked(chunk.to_vec()),
            filters,
            fill: None,
        };
        if exists {
            let staged = format!("{path}.{}", names::STAGING_PREFIX);
            container.create_dataset(&staged, &info)?;
            self.replacer.replace(path, &staged, &|_, _| false)?;
        } else {
            container.create_dataset(path, &info)?;
        }
        Ok(Dataset::open(container.clone(), path)?.into_writer())
    }

    pub(super) fn set_attribute(&self, name: &str, value: Attribute) -> Result<()> {
        self.container.set_attribute(&self.path, name, &value)
    }

    /// Marks the index as valid. Its content must already be written.
    pub(super) fn finalize(&self, kind: IndexKind, digest: Digest) -> Result<()> {
        self.set_attribute(names::KIND, Attribute::token(kind.token()))?;
        self.mark_valid(digest)
    }

    /// Like [`IndexTarget::finalize`], for an index whose `KIND` is already set.
    pub(super) fn mark_valid(&self, digest: Digest) -> Result<()> {
        digest.write(self.container.as_ref(), &self.path)?;
        self.container.barrier()?;
        self.tokens.write(self.container.as_ref(), &self.path)
    }
}
