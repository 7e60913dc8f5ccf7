//! The data frames of AnnData, from version 0.7 on.

use std::sync::Arc;

use h5table_store::{Container, ObjectKind, join};

use super::series::Series;
use super::{ForeignTable, elements};
use crate::format::directory::list_names_by_id;
use crate::format::node::read_text_attribute;
use crate::{Result, bail, error};

pub(super) fn open(container: &Arc<dyn Container>, frame: &str) -> Result<ForeignTable> {
    let version =
        read_text_attribute(container.as_ref(), frame, "encoding-version")?.unwrap_or_default();
    if !["", "0.1.0", "0.2.0"].contains(&version.as_str()) {
        bail!(Version, "AnnData data frames of encoding version {version} cannot be read");
    }
    let index = read_text_attribute(container.as_ref(), frame, "_index")?
        .ok_or_else(|| error!(Conformance, "this AnnData data frame names no index"))?;
    // Without columns, the attribute is an empty array of floats.
    let order = container.attribute(frame, "column-order")?.and_then(|order| order.as_texts());
    let others = order.into_iter().flatten().filter(|name| *name != index);
    let columns = others.map(|name| (name.clone(), open_column(container, frame, &name))).collect();
    let labels = open_column(container, frame, &index)?;
    ForeignTable::new("AnnData", labels.len(), vec![(index, Ok(labels))], columns)
}

fn open_column(container: &Arc<dyn Container>, frame: &str, name: &str) -> Result<Series> {
    let path = join(frame, name);
    let is_ordered = |path: &str| -> Result<bool> {
        Ok(container.attribute(path, "ordered")?.and_then(|flag| flag.as_bool()) == Some(true))
    };
    if read_text_attribute(container.as_ref(), &path, "encoding-type")?.as_deref()
        == Some("categorical")
    {
        let labels = open_values(container, &join(&path, "categories"))?.load()?;
        return elements::open_dataset(container, &join(&path, "codes"))?
            .into_categorical(labels, is_ordered(&path)?);
    }
    let Some(reference) = container.attribute(&path, "categories")? else {
        return open_values(container, &path);
    };
    let group = join(frame, "__categories");
    let name = match reference.as_references() {
        Some([Some(id)]) => list_names_by_id(container.as_ref(), &group)?.remove(id),
        _ => None,
    };
    let labels = join(
        &group,
        &name.ok_or_else(|| error!(Reference, "the categories of {path} are missing"))?,
    );
    elements::open_dataset(container, &path)?
        .into_categorical(open_values(container, &labels)?.load()?, is_ordered(&labels)?)
}

fn open_values(container: &Arc<dyn Container>, path: &str) -> Result<Series> {
    if container.kind(path)? == Some(ObjectKind::Dataset) {
        return Ok(elements::open_dataset(container, path)?.with_nan_as_null());
    }
    let part = |name| elements::open_dataset(container, &join(path, name));
    match read_text_attribute(container.as_ref(), path, "encoding-type")?
        .unwrap_or_default()
        .as_str()
    {
        "nullable-integer" | "nullable-boolean" | "nullable-string-array" => {
            part("values")?.with_null_mask(part("mask")?)
        }
        other => bail!(Unsupported, "AnnData columns of encoding {other:?} cannot be read"),
    }
}
