//! Creates a table, either from data with inferred storage, or from declared storage.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::new_empty_array;
use arrow::datatypes::{Field, Schema, SchemaRef};
use h5table_codec::Preset;
use h5table_store::{Attribute, Container, ObjectKind};

use super::create::{DEFAULT_CHUNK_BYTES, StorageOrigin};
use super::editor::{TableEditor, generate_token};
use crate::format::manifest::{ColumnEntry, Manifest};
use crate::format::snapshot::is_table_group;
use crate::format::{ColumnSpec, ObjectReplacer, Snapshot, TableSpec, names};
use crate::schema::{self, FieldRecord};
use crate::{Batches, Error, ErrorKind, Message, Result, bail};

/// Options for [`write`](crate::write()).
///
/// ```
/// use h5table::{Preset, WriteOptions};
///
/// let options = WriteOptions::default().with_table("trips").with_codec(Preset::Packed);
/// assert_eq!(options.table, "trips");
/// ```
#[derive(Debug, Clone)]
pub struct WriteOptions {
    /// The path of the table in the file.
    pub table: String,
    /// The compression preset.
    pub codec: Preset,
    /// Whether to replace an existing table. Other objects are never replaced.
    pub overwrite: bool,
    /// Whether to sync the file at each commit. Without it, a power loss can corrupt the file.
    pub sync: bool,
    /// Whether to write `H5T_STD_REF` references, which H5Col requires and h5py cannot read.
    pub standard_references: bool,
    /// The columns that label the rows. By default, those of a pandas index.
    pub index_columns: Vec<String>,
    /// The table's schema, to which the data is cast as in an append. By default, the data's
    /// schema.
    pub schema: Option<SchemaRef>,
    /// Attributes of the table's group, such as `TITLE`.
    pub attributes: Vec<(String, Attribute)>,
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self {
            table: "table".to_owned(),
            codec: Preset::default(),
            overwrite: false,
            sync: true,
            standard_references: false,
            index_columns: Vec::new(),
            schema: None,
            attributes: Vec::new(),
        }
    }
}

impl WriteOptions {
    /// Sets [`Self::table`].
    pub fn with_table(self, table: impl Into<String>) -> Self {
        Self { table: table.into(), ..self }
    }

    /// Sets [`Self::codec`].
    pub fn with_codec(self, codec: Preset) -> Self {
        Self { codec, ..self }
    }

    /// Sets [`Self::overwrite`].
    pub fn with_overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Sets [`Self::sync`].
    pub fn with_sync(self, sync: bool) -> Self {
        Self { sync, ..self }
    }

    /// Sets [`Self::standard_references`].
    pub fn with_standard_references(self, standard_references: bool) -> Self {
        Self { standard_references, ..self }
    }

    /// Sets [`Self::index_columns`].
    pub fn with_index_columns(
        self,
        index_columns: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self { index_columns: index_columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets [`Self::schema`].
    pub fn with_schema(self, schema: SchemaRef) -> Self {
        Self { schema: Some(schema), ..self }
    }

    /// Appends one attribute to [`Self::attributes`].
    pub fn with_attribute(mut self, name: impl Into<String>, value: Attribute) -> Self {
        self.attributes.push((name.into(), value));
        self
    }
}

/// The entry for a column with inferred storage. Its link names are unique, and are added to
/// `collect_links`.
pub(super) fn build_inferred_entry(
    field: &Field,
    links: &mut HashSet<String>,
) -> Result<ColumnEntry> {
    let record = FieldRecord::from_field(field)?;
    let parts = schema::shred_array(field, &new_empty_array(field.data_type()))?;
    let stored = parts.iter().map(|part| {
        let link = names::make_unique_link_name(&part.name, |link| links.contains(link));
        links.insert(link.clone());
        link
    });
    Ok(ColumnEntry {
        name: field.name().clone(),
        stored: stored.collect(),
        field: Some(record),
        ..ColumnEntry::default()
    })
}

/// The names of the columns that store a pandas index.
fn list_pandas_index_columns(schema: &Schema) -> Option<Vec<String>> {
    let pandas_metadata: serde_json::Value =
        serde_json::from_str(schema.metadata().get("pandas")?).ok()?;
    Some(
        pandas_metadata
            .get("index_columns")?
            .as_array()?
            .iter()
            .filter_map(|name| Some(name.as_str()?.to_owned()))
            .collect(),
    )
}

fn check_distinct_names<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(*name)) {
        Some(name) => bail!(Schema, "two columns are named {name:?}"),
        None => Ok(()),
    }
}

/// Fails if `path` is inside a table, where H5Col allows nothing else.
pub(crate) fn check_outside_tables(container: &dyn Container, path: &str) -> Result<()> {
    for (end, _) in path.match_indices('/').filter(|_| path != "/") {
        let parent = &path[..end.max(1)];
        if is_table_group(container, parent)? {
            bail!(Schema, "cannot be inside the table {parent}");
        }
    }
    Ok(())
}

impl TableEditor {
    /// Writes `batches` as a new table at `path`.
    pub fn write_table(
        container: &Arc<dyn Container>,
        path: &str,
        batches: Batches,
        options: &WriteOptions,
    ) -> Result<()> {
        let schema = options.schema.clone().unwrap_or_else(|| batches.schema());
        check_distinct_names(schema.fields().iter().map(|field| field.name()))?;
        let mut links = HashSet::new();
        let manifest = Manifest {
            packed: options.codec == Preset::Packed,
            standard_references: options.standard_references,
            metadata: schema
                .metadata()
                .iter()
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            columns: schema
                .fields()
                .iter()
                .map(|field| build_inferred_entry(field, &mut links))
                .collect::<Result<_>>()?,
            ..Manifest::default()
        };
        Self::build_table(container, path, manifest, |editor| {
            (editor.state.edit_token, editor.state.move_token) =
                (generate_token(), generate_token());
            editor.append_to_new(batches)?;
            editor.set_attributes(path, &options.attributes)?;
            if let Some(unknown) =
                options.index_columns.iter().find(|name| schema.field_with_name(name).is_err())
            {
                bail!(Schema, "{unknown:?} cannot label the rows, since it is not a column");
            }
            match options.index_columns.is_empty() {
                true => editor
                    .retain_row_labels(&list_pandas_index_columns(&schema).unwrap_or_default()),
                false => editor.retain_row_labels(&options.index_columns),
            }
        })
    }

    /// Creates an empty table at `path`, stored as `spec` declares.
    pub fn create_table(
        container: &Arc<dyn Container>,
        path: &str,
        spec: &TableSpec,
    ) -> Result<()> {
        check_distinct_names(spec.columns.iter().map(|column| &column.name))?;
        let columns = spec.columns.iter().map(build_declared_entry).collect::<Result<_>>()?;
        let manifest = Manifest {
            standard_references: spec.standard_references,
            columns,
            ..Manifest::default()
        };
        Self::build_table(container, path, manifest, |editor| {
            spec.columns
                .iter()
                .try_for_each(|column| editor.create_declared_column(column, spec.chunk_bytes))?;
            editor.set_attributes(path, &spec.attributes)?;
            editor.set_row_labels(&spec.index_columns)
        })
    }

    /// Removes the table at `path`. The root group cannot be deleted, so it is emptied.
    pub fn remove_table(container: &Arc<dyn Container>, path: &str) -> Result<()> {
        match path {
            "/" => clear_group(container.as_ref(), path, Some(Vec::new())),
            _ => ObjectReplacer::new(container).delete(path),
        }
    }

    pub(super) fn create_declared_column(
        &self,
        column: &ColumnSpec,
        chunk_bytes: Option<usize>,
    ) -> Result<()> {
        let path = self.table.build_child_path(&column.name);
        let origin = StorageOrigin::Declared(chunk_bytes.unwrap_or(DEFAULT_CHUNK_BYTES));
        let created = self
            .create_node(&path, &column.storage, origin, 0)
            .and_then(|()| self.set_attributes(&path, &column.attributes));
        created.map_err(|error| error.in_object(path))
    }

    /// Runs `create_columns`, and only then marks the group as a table.
    fn build_table(
        container: &Arc<dyn Container>,
        path: &str,
        manifest: Manifest,
        create_columns: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        check_outside_tables(container.as_ref(), path)?;
        let attributes_before = match container.kind(path)? {
            None => container.create_group(path).map(|()| None)?,
            _ if is_table_group(container.as_ref(), path)? => {
                let message = Message::new("the table already exists; append to it, or set ")
                    .with_option("overwrite")
                    .with_text(" to replace it");
                return Err(Error::from_message(ErrorKind::Schema, message));
            }
            Some(ObjectKind::Group) if container.children(path)?.is_empty() => {
                Some(container.attribute_names(path)?)
            }
            Some(_) => bail!(Schema, "an object that is not a table already exists at this path"),
        };
        let mut editor = Self::new(Arc::new(Snapshot::new(container, path, 0, manifest)));
        let built = create_columns(&mut editor).and_then(|()| {
            editor.save_schema()?;
            editor.save_state()?;
            editor.table.record_epoch()?;
            container.set_attribute(path, names::NROWS, &Attribute::u64(editor.nrows))?;
            container.set_attribute(
                path,
                names::VERSION,
                &Attribute::token(names::H5COL_VERSION),
            )?;
            container.set_attribute(path, names::CLASS, &Attribute::token(names::COLUMN_TABLE))?;
            container.barrier()
        });
        if built.is_err() {
            // Clean up explicitly, since the container may have no rollback. The first error is
            // reported.
            _ = clear_group(container.as_ref(), path, attributes_before);
        }
        built
    }
}

pub(super) fn build_declared_entry(column: &ColumnSpec) -> Result<ColumnEntry> {
    names::validate_link_name(&column.name)?;
    Ok(ColumnEntry { refuse_fill: column.refuse_fill, ..ColumnEntry::from_link_name(&column.name) })
}

/// Deletes a new group, or empties an existing one except for `attributes_before`.
fn clear_group(
    container: &dyn Container,
    path: &str,
    attributes_before: Option<Vec<String>>,
) -> Result<()> {
    let Some(retained) = attributes_before else { return container.delete(path) };
    for (link, _) in container.children(path)? {
        container.delete(&h5table_store::join(path, &link))?;
    }
    for name in container.attribute_names(path)?.iter().filter(|name| !retained.contains(name)) {
        container.delete_attribute(path, name)?;
    }
    Ok(())
}
