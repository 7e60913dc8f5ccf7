//! Tables that are not H5Col, described so that the same scan reads them.
//!
//! Unsupported content is rejected with an error that names it: a layout when it is opened, a
//! column when it is used.

mod anndata;
mod compound;
mod elements;
mod group;
mod pandas;
mod pickle;
mod series;
mod vaex;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use h5table_store::{Container, ObjectKind};

use self::series::Series;
use super::node::read_text_attribute;
use super::{Column, names};
use crate::{Result, bail, error};

/// A read-only table in another program's layout.
pub(crate) struct ForeignTable {
    /// Such as "PyTables".
    pub layout: &'static str,
    pub nrows: u64,
    /// Each column has `nrows` rows, or is the error that prevents decoding it.
    pub columns: Vec<(String, Result<Column>)>,
    pub index_columns: Vec<String>,
    pub metadata: BTreeMap<String, String>,
}

/// The layout of a group that declares nothing.
pub(crate) const PLAIN_GROUP: &str = "group of datasets";

type NamedSeries = Vec<(String, Result<Series>)>;

impl ForeignTable {
    /// Builds a table from row labels and columns. A label is renamed if a column has the same
    /// name.
    fn new(
        layout: &'static str,
        nrows: u64,
        mut labels: NamedSeries,
        columns: NamedSeries,
    ) -> Result<Self> {
        let mut used_names = HashSet::new();
        if let Some((name, _)) = columns.iter().find(|(name, _)| !used_names.insert(name.clone())) {
            bail!(Unsupported, "this {layout} table has several columns named {name:?}");
        }
        for (name, _) in &mut labels {
            while !used_names.insert(name.clone()) {
                name.insert(0, '_');
            }
        }
        let index_columns = labels.iter().map(|(name, _)| name.clone()).collect();
        let column = |(name, series): (String, Result<Series>)| {
            let column = series.and_then(|series| match series.len() {
                len if len == nrows => Ok(series.into_column(&name)),
                len => {
                    Err(error!(Conformance, "contains {len} values for the table's {nrows} rows"))
                }
            });
            let column = column.map_err(|error| error.in_object(format_args!("column {name:?}")));
            (name, column)
        };
        let columns = labels.into_iter().chain(columns).map(column).collect();
        Ok(Self { layout, nrows, columns, index_columns, metadata: BTreeMap::new() })
    }
}

/// The object type that a group's attributes declare.
enum DeclaredType {
    Pandas(String),
    AnnDataFrame,
    Vaex,
    /// Something whose datasets are not columns, such as a sparse matrix.
    Other(String),
    /// An AnnData container, which may contain frames.
    Mapping,
    Undeclared,
}

fn read_declared_type(container: &dyn Container, group: &str) -> Result<DeclaredType> {
    let attribute_names = container.attribute_names(group)?;
    let read_text = |name: &str| match attribute_names.iter().any(|existing| existing == name) {
        true => read_text_attribute(container, group, name),
        false => Ok(None),
    };
    if let Some(pandas_type) = read_text("pandas_type")? {
        return Ok(DeclaredType::Pandas(pandas_type));
    }
    if attribute_names.iter().any(|name| name == names::CLASS) {
        let class = read_text(names::CLASS)?.unwrap_or_default();
        if class != "GROUP" {
            return Ok(DeclaredType::Other(format!("{} {class:?}", names::CLASS)));
        }
    }
    Ok(match read_text("encoding-type")?.as_deref() {
        Some("dataframe") => DeclaredType::AnnDataFrame,
        Some("anndata" | "raw" | "dict" | "MuData") => DeclaredType::Mapping,
        Some(encoding) => DeclaredType::Other(format!("encoding-type {encoding:?}")),
        None if vaex::is_table(container, group)? => DeclaredType::Vaex,
        None => DeclaredType::Undeclared,
    })
}

/// Opens the object at `path`, if it is a table in a supported layout.
pub(crate) fn open(container: &Arc<dyn Container>, path: &str) -> Result<Option<ForeignTable>> {
    match container.kind(path)? {
        Some(ObjectKind::Dataset) => compound::open(container, path),
        Some(ObjectKind::Group) => match read_declared_type(container.as_ref(), path)? {
            DeclaredType::Pandas(pandas_type) => {
                pandas::open(container, path, &pandas_type).map(Some)
            }
            DeclaredType::AnnDataFrame => anndata::open(container, path).map(Some),
            DeclaredType::Vaex => vaex::open(container, path).map(Some),
            DeclaredType::Other(description) => {
                bail!(Conformance, "is not a table: it has {description}")
            }
            DeclaredType::Mapping | DeclaredType::Undeclared => group::open(container, path),
        },
        _ => Ok(None),
    }
}

/// The groups above `path`.
pub(crate) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end.max(1)])
}

/// Finds the foreign tables among `objects`, none of which may be inside an H5Col table.
pub(crate) fn find_tables(
    container: &Arc<dyn Container>,
    objects: &[(String, ObjectKind)],
) -> Result<Vec<String>> {
    let store = container.as_ref();
    let (mut tables, mut single_column_groups, mut excluded_groups) =
        (Vec::new(), Vec::new(), HashSet::new());
    let mut objects: Vec<_> = objects.iter().collect();
    objects.sort_by_key(|(path, _)| path);
    for (path, kind) in objects {
        if ancestors(path).any(|group| excluded_groups.contains(group)) {
            continue;
        }
        match kind {
            ObjectKind::Dataset if compound::is_table(&store.dataset(path)?) => {
                tables.push(path.clone())
            }
            ObjectKind::Group => match read_declared_type(store, path)? {
                DeclaredType::Mapping => {}
                DeclaredType::Undeclared => {
                    match group::list_columns(store, path)?.map_or(0, |(names, _)| names.len()) {
                        0 => {}
                        1 => single_column_groups.push(path.clone()),
                        _ => tables.push(path.clone()),
                    }
                }
                // Programs mark the root with their own name, above tables of any kind.
                DeclaredType::Other(_) if path == "/" => {}
                declared_type => {
                    excluded_groups.insert(path.as_str());
                    tables.extend(
                        (!matches!(declared_type, DeclaredType::Other(_))).then(|| path.clone()),
                    );
                }
            },
            _ => {}
        }
    }
    // A group with one dataset is listed only if the file has no other table.
    Ok(if tables.is_empty() { single_column_groups } else { tables })
}
