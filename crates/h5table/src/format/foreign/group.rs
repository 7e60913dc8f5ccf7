//! A plain group of equally long, one-dimensional datasets.

use std::sync::Arc;

use h5table_store::{Container, ObjectKind, join};

use super::{ForeignTable, PLAIN_GROUP, compound, elements};
use crate::format::node::read_text_attribute;
use crate::{Result, bail};

/// The names of the group's datasets and their common length, if they form a table.
pub(super) fn list_columns(
    container: &dyn Container,
    group: &str,
) -> Result<Option<(Vec<String>, u64)>> {
    let (mut names, mut length, mut all_tables) = (Vec::new(), None, true);
    for (name, _) in container.children(group)? {
        let path = join(group, &name);
        if container.kind(&path).ok().flatten() == Some(ObjectKind::Dataset) {
            let info = container.dataset(&path)?;
            if !matches!(info.shape[..], [rows] if rows == *length.get_or_insert(rows)) {
                return Ok(None);
            }
            all_tables &= compound::is_table(&info);
            names.push(name);
        }
    }
    Ok(length.filter(|_| !all_tables).map(|length| (names, length)))
}

pub(super) fn open(container: &Arc<dyn Container>, group: &str) -> Result<Option<ForeignTable>> {
    let Some((mut names, nrows)) = list_columns(container.as_ref(), group)? else {
        return Ok(None);
    };
    for attribute in ["column-order", "colnames"] {
        if let Some(order) =
            container.attribute(group, attribute)?.and_then(|order| order.as_texts())
        {
            names.sort_by_cached_key(|name| order.iter().position(|listed| listed == name));
        }
    }
    let mut columns = Vec::new();
    for name in names {
        let path = join(group, &name);
        if read_text_attribute(container.as_ref(), &path, "neurodata_type")?.as_deref()
            == Some("VectorIndex")
        {
            bail!(Unsupported, "NWB tables with ragged columns, such as {name:?}, cannot be read");
        }
        columns.push((name, elements::open_dataset(container, &path)));
    }
    ForeignTable::new(PLAIN_GROUP, nrows, Vec::new(), columns).map(Some)
}
