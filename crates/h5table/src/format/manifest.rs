//! h5table's table metadata beyond H5Col, stored in two attributes of the table's group.

use std::collections::BTreeMap;

use h5table_codec::Preset;
use h5table_store::{Attribute, Container, Datatype, Values};
use serde::{Deserialize, Serialize};

use super::names;
use super::node::read_text_attribute;
use crate::schema::{FieldRecord, is_default};
use crate::{Result, bail, error};

/// The version of the manifest that this release writes, and the newest that it reads.
pub(crate) const FORMAT_VERSION: u64 = 1;

/// The table's logical columns. Changes only with the schema.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Manifest {
    pub version: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub packed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub standard_references: bool,
    /// Another program has added rows, so a column that is not nullable may contain nulls.
    #[serde(skip_serializing_if = "is_default")]
    pub unchecked_rows: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: BTreeMap<String, String>,
    pub columns: Vec<ColumnEntry>,
}

/// The manifest entry of one logical column.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ColumnEntry {
    pub name: String,
    /// The H5Col columns that contain it. A computed column has none.
    pub stored: Vec<String>,
    /// Set if h5table inferred the storage, and may therefore change it.
    #[serde(skip_serializing_if = "is_default")]
    pub field: Option<FieldRecord>,
    /// The storage was declared without an explicit fill value.
    #[serde(skip_serializing_if = "is_default")]
    pub refuse_fill: bool,
    /// The definition of a computed or materialised column, over ordinary columns only.
    #[serde(skip_serializing_if = "is_default")]
    pub expression: Option<String>,
}

impl ColumnEntry {
    /// An entry that maps directly to the H5Col column `name`.
    pub fn from_link_name(name: &str) -> Self {
        Self { name: name.to_owned(), stored: vec![name.to_owned()], ..Self::default() }
    }
}

impl Manifest {
    pub fn read(container: &dyn Container, table: &str) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let Some(text) = read_text_attribute(container, table, names::MANIFEST)? else {
            return Ok(None);
        };
        let parsed = serde_json::from_str::<Self>(&text);
        let version = match &parsed {
            Ok(manifest) => manifest.version,
            Err(_) => {
                serde_json::from_str::<Versioned>(&text).map_or(0, |versioned| versioned.version)
            }
        };
        if version > FORMAT_VERSION {
            bail!(
                Version,
                "written in h5table format {version}; this release reads up to {FORMAT_VERSION}"
            );
        }
        parsed
            .map(Some)
            .map_err(|cause| error!(Conformance, "attribute {}: {cause}", names::MANIFEST))
    }

    pub fn write(&self, container: &dyn Container, table: &str) -> Result<()> {
        let current = Self { version: FORMAT_VERSION, ..self.clone() };
        let text = serde_json::to_string(&current).map_err(|cause| error!(Invalid, "{cause}"))?;
        container.set_attribute(table, names::MANIFEST, &Attribute::text(&text))
    }

    pub fn preset(&self) -> Preset {
        if self.packed { Preset::Packed } else { Preset::Portable }
    }
}

/// The counters that a commit changes.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct CommitState {
    /// `GENERATION` and `NROWS` after h5table's last commit. A mismatch means that another program
    /// has written.
    pub generation: u64,
    pub nrows: u64,
    /// Changes whenever stored values are replaced.
    pub edit_token: u64,
    /// Changes whenever a row is removed or gets another position.
    pub move_token: u64,
}

/// Reads an attribute of `N` unsigned 64-bit numbers.
pub(crate) fn read_u64_array<const N: usize>(
    container: &dyn Container,
    path: &str,
    name: &str,
) -> Result<Option<[u64; N]>> {
    Ok(match container.attribute(path, name)? {
        Some(Attribute { values: Values::Fixed(bytes), .. }) if bytes.len() == 8 * N => {
            Some(std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word])))
        }
        _ => None,
    })
}

pub(crate) fn write_u64_array(
    container: &dyn Container,
    path: &str,
    name: &str,
    words: &[u64],
) -> Result<()> {
    let values = Values::Fixed(words.iter().flat_map(|word| word.to_le_bytes()).collect());
    let attribute =
        Attribute { datatype: Datatype::int(8, false), shape: vec![words.len() as u64], values };
    container.set_attribute(path, name, &attribute)
}

impl CommitState {
    pub fn read(container: &dyn Container, table: &str) -> Result<Option<Self>> {
        let words = read_u64_array(container, table, names::STATE)?;
        Ok(words.map(|[generation, nrows, edits, moves]| Self {
            generation,
            nrows,
            edit_token: edits,
            move_token: moves,
        }))
    }

    pub fn write(&self, container: &dyn Container, table: &str) -> Result<()> {
        write_u64_array(
            container,
            table,
            names::STATE,
            &[self.generation, self.nrows, self.edit_token, self.move_token],
        )
    }
}
