//! Reads the small datasets and attributes that describe a model.

use std::sync::Arc;

use h5table::array::{ArrayView, Source};
use h5table::{Result, bail, error};
use h5table_store::{Attribute, Container, Dataset, Datatype, ObjectKind};

/// Record datasets are read into memory whole, so larger ones are rejected.
const MAX_RECORD_BYTES: u64 = 1 << 30;

pub type Hdf = Arc<dyn Container>;

pub fn object_exists(hdf: &Hdf, path: &str) -> Result<bool> {
    Ok(hdf.kind(path)?.is_some())
}

/// Reads a string attribute. Returns `None` if it is missing or blank.
pub fn read_string_attribute(hdf: &Hdf, path: &str, name: &str) -> Result<Option<String>> {
    Ok(read_string_list_attribute(hdf, path, name)?
        .into_iter()
        .next()
        .filter(|text| !text.is_empty()))
}

/// Reads an attribute's strings. Returns an empty vector if it is missing.
pub fn read_string_list_attribute(hdf: &Hdf, path: &str, name: &str) -> Result<Vec<String>> {
    let texts = find_attribute(hdf, path, name)?.and_then(|attribute| attribute.as_texts());
    Ok(texts.unwrap_or_default().iter().map(|text| text.trim().to_owned()).collect())
}

/// Reads an int32 attribute. Returns an empty vector if it is missing or has another type.
pub fn read_i32_attribute(hdf: &Hdf, path: &str, name: &str) -> Result<Vec<i32>> {
    Ok(match find_attribute(hdf, path, name)? {
        Some(Attribute { datatype, values: h5table_store::Values::Fixed(bytes), .. })
            if datatype == Datatype::int(4, true) =>
        {
            bytes.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect()
        }
        _ => Vec::new(),
    })
}

fn find_attribute(hdf: &Hdf, path: &str, name: &str) -> Result<Option<Attribute>> {
    Ok(if object_exists(hdf, path)? { hdf.attribute(path, name)? } else { None })
}

/// Lists the children of `group` that are of `kind`. A missing group has none.
pub fn list_children(hdf: &Hdf, group: &str, kind: ObjectKind) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if hdf.kind(group)? == Some(ObjectKind::Group) {
        for (name, _) in hdf.children(group)? {
            if hdf.kind(&format!("{group}/{name}"))? == Some(kind) {
                names.push(name);
            }
        }
    }
    Ok(names)
}

/// Reads the first `N` columns of a numeric dataset. A 1D dataset has one column.
pub fn read_rows<const N: usize>(source: &Source, path: &str) -> Result<Vec<[f64; N]>> {
    let view = ArrayView::open_in(source, path)?;
    let column_count = match view.shape()[..] {
        [0, ..] => return Ok(Vec::new()),
        [_] if N == 1 => 1,
        [_, column_count] if column_count as usize >= N => column_count as usize,
        ref shape => {
            return Err(
                error!(Invalid, "expected {N} columns, found shape {shape:?}").in_object(path)
            );
        }
    };
    let values = view.read()?.to_f64()?;
    Ok(values.chunks(column_count).map(|row| std::array::from_fn(|column| row[column])).collect())
}

/// A one-dimensional dataset of fixed-size strings or records.
pub struct Records {
    path: String,
    datatype: Datatype,
    bytes: Vec<u8>,
}

impl Records {
    /// `None` if the dataset is absent.
    pub fn read(hdf: &Hdf, path: &str) -> Result<Option<Self>> {
        if !object_exists(hdf, path)? {
            return Ok(None);
        }
        let dataset = Dataset::open(hdf.clone(), path)?;
        let datatype = dataset.info().datatype.clone();
        let byte_count = match dataset.info().shape[..] {
            [record_count] if !datatype.is_variable() => {
                record_count.saturating_mul(datatype.size() as u64)
            }
            _ => u64::MAX,
        };
        if byte_count > MAX_RECORD_BYTES {
            return Err(error!(
                Unsupported,
                "expected a 1D dataset of fixed-size records of at most 1 GiB"
            )
            .in_object(path));
        }
        let mut bytes = vec![0; dataset.chunk_count() as usize * dataset.chunk_bytes()];
        for (chunk, out) in bytes.chunks_mut(dataset.chunk_bytes().max(1)).enumerate() {
            dataset.read_chunk(chunk as u64, out)?;
        }
        bytes.truncate(byte_count as usize);
        Ok(Some(Self { path: path.into(), datatype, bytes }))
    }

    /// The data type and the elements of `field`, or of the whole records if it is `None`.
    fn iter_field(&self, field: Option<&str>) -> Option<(&Datatype, impl Iterator<Item = &[u8]>)> {
        let (offset, datatype) = match (field, &self.datatype) {
            (None, datatype) => (0, datatype),
            (Some(name), Datatype::Compound { members, .. }) => members
                .iter()
                .find(|member| member.name == name)
                .map(|member| (member.offset, &member.datatype))?,
            _ => return None,
        };
        let records = self.bytes.chunks(self.datatype.size().max(1));
        Some((
            datatype,
            records.filter_map(move |record| record.get(offset..offset + datatype.size())),
        ))
    }

    /// The strings of a field, or of the dataset itself, without their padding.
    pub fn decode_strings(&self, field: Option<&str>) -> Result<Vec<String>> {
        let Some((Datatype::Text { .. }, elements)) = self.iter_field(field) else {
            bail!(
                Invalid,
                "{}: {} does not have a string type",
                self.path,
                field.unwrap_or("the dataset")
            );
        };
        let decode = |element: &[u8]| {
            let end = element.iter().position(|&byte| byte == 0).unwrap_or(element.len());
            String::from_utf8_lossy(element[..end].trim_ascii()).into_owned()
        };
        Ok(elements.map(decode).collect())
    }

    /// Decodes a non-negative integer field. Returns `None` if it is missing or invalid.
    pub fn decode_counts(&self, field: &str) -> Option<Vec<u64>> {
        let (datatype, elements) = self.iter_field(Some(field))?;
        elements
            .map(|element| {
                Attribute::scalar(datatype.clone(), element.into()).as_integer()?.try_into().ok()
            })
            .collect()
    }
}
