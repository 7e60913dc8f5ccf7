//! Copies of datasets that are laid out for repeated queries.

use std::path::Path;

use h5table_codec::Preset;
use h5table_store::{Attribute, Container, File, Mode, Options};

use super::source::location_to_str;
use super::write::{self, ArrayOptions};
use super::{ArrayView, Frame, keys, read};
use crate::{Result, bail};

/// The root attribute of a file that `optimize` created. It modifies no other file.
const COPIES_ATTRIBUTE: &str = "H5TABLE_ARRAY_COPIES";

impl ArrayView {
    /// The same view, reading from a copy of the whole dataset in the file `destination`.
    ///
    /// The copy is chunked for access along both the first axis and the others, and records its
    /// source. An existing copy is reused, or replaced if its source has changed.
    ///
    /// ```
    /// # use h5table::array::{ArrayOptions, ArraySlice, write_array};
    /// # let directory = tempfile::tempdir()?;
    /// # let array = ArraySlice::new(&[2, 2], &[1, 2, 3, 4_i32]);
    /// # let view = write_array(directory.path().join("run.h5"), "a", array, &ArrayOptions::default())?;
    /// let copy = view.optimize(directory.path().join("cache.h5"), h5table::Preset::Packed)?;
    /// assert_eq!(copy.read()?.values::<i32>()?, view.read()?.values::<i32>()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn optimize(&self, destination: impl AsRef<Path>, codec: Preset) -> Result<Self> {
        let destination = location_to_str(destination.as_ref())?;
        let original = self.original.as_ref().unwrap_or(&self.source);
        original.check_distinct_destination(destination.as_ref())?;
        self.source.check_distinct_destination(destination.as_ref())?;
        let path = self.copy_path();
        let provenance = self.build_provenance(codec);
        let is_current = Path::new(destination).exists() && {
            let reader = File::open(destination, Options::default())?.read()?;
            has_current_copy(reader.container().as_ref(), &path, &provenance)?
        };
        if !is_current {
            self.write_copy(destination, &path, &provenance, codec)?;
        }
        let copy = Self::open(destination, &path)?.with_frame(self.frame.clone())?;
        let copy = Self { original: Some(original.clone()), ..copy };
        copy.check_original().map(|()| copy)
    }

    /// The path of the copy: that of the source dataset or, for derived values, a sibling of the
    /// first input.
    fn copy_path(&self) -> String {
        let path = &self.inputs[0].path;
        match (&self.derivation, path.rsplit_once('/')) {
            (Some(_), Some((parent, _))) => format!("{parent}/{}", self.frame.name),
            _ => path.clone(),
        }
    }

    /// The attributes that identify the source and the settings of a copy.
    fn build_provenance(&self, codec: Preset) -> Vec<(&'static str, String)> {
        let get_entry = |key| Some((key, self.frame.metadata.get(key)?.clone()));
        let entries = [keys::SOURCE, keys::FINGERPRINT, keys::DATASET, keys::UNITS].map(get_entry);
        let missing = self.missing.map_or("none".into(), |missing| missing.to_string());
        let settings = [("codec", codec.to_string()), ("source_missing_value", missing)];
        entries.into_iter().flatten().chain(settings).collect()
    }

    fn write_copy(
        &self,
        destination: &str,
        path: &str,
        provenance: &[(&str, String)],
        codec: Preset,
    ) -> Result<()> {
        let file = File::open(destination, Options { mode: Mode::Create, ..Options::default() })?;
        let transaction = file.write()?;
        let container = transaction.container();
        container.set_attribute("/", COPIES_ATTRIBUTE, &Attribute::u64(1))?;
        if container.kind(path)?.is_some() {
            container.delete(path)?;
        }
        let shape = self.source_shape();
        let full_view = Self { frame: Frame::from_shape("", &shape), ..self.clone() };
        let options = ArrayOptions { codec, ..ArrayOptions::default() };
        full_view.with_block_reader(|block_reader| {
            write::write_dataset(
                container,
                path,
                self.dtype(),
                &shape,
                &options,
                &mut |rows, write| {
                    let frame = if shape.is_empty() {
                        full_view.frame.clone()
                    } else {
                        full_view.slice_rows(rows)
                    };
                    write(&read::read_selection(block_reader, frame)?.elements)
                },
            )
        })?;
        for (name, text) in provenance {
            container.set_attribute(path, name, &Attribute::text(text))?;
        }
        transaction.commit()
    }
}

fn has_current_copy(
    container: &dyn Container,
    path: &str,
    provenance: &[(&str, String)],
) -> Result<bool> {
    if container.attribute("/", COPIES_ATTRIBUTE)?.is_none() {
        bail!(
            Invalid,
            "{}: optimize did not create this file, and will not change it",
            container.name()
        );
    }
    if container.kind(path)?.is_none() {
        return Ok(false);
    }
    for (name, text) in provenance {
        if container.attribute(path, name)?.and_then(|attribute| attribute.as_text()).as_ref()
            != Some(text)
        {
            return Ok(false);
        }
    }
    Ok(true)
}
