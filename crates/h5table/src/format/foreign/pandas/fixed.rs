//! pandas' fixed format: an array for each axis, and one for each block of same-typed columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, new_empty_array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use h5table_store::{Container, Dataset, Datatype, join};

use super::{MAX_LABEL_LEVELS, format_name_or, format_tuple, objects, read_attribute, time};
use crate::format::foreign::series::Series;
use crate::format::foreign::{ForeignTable, NamedSeries, elements};
use crate::{Result, bail, error};

const LAYOUT: &str = "pandas (fixed)";
const MAX_COLUMNS: u64 = 1 << 20;

pub(super) fn open_frame(container: &Arc<dyn Container>, group: &str) -> Result<ForeignTable> {
    let blocks = read_attribute(container.as_ref(), group, "nblocks")?.root().as_int();
    let blocks =
        blocks.ok_or_else(|| error!(Unsupported, "pandas frames without blocks cannot be read"))?;
    let mut stored = HashMap::new();
    for block in 0..blocks {
        let names = read_column_names(container, group, &format!("block{block}_items"))?;
        match open_block(
            container,
            &join(group, &format!("block{block}_values")),
            names.len(),
            "value_type",
        ) {
            Ok(columns) => stored.extend(names.into_iter().zip(columns)),
            Err(error) => stored.extend(names.into_iter().map(|name| (name, Err(error.clone())))),
        }
    }
    let column = |name: String| {
        let series = stored
            .remove(&name)
            .unwrap_or_else(|| Err(error!(Conformance, "no block contains column {name:?}")));
        (name, series)
    };
    build_table(
        container,
        group,
        "axis1",
        read_column_names(container, group, "axis0")?.into_iter().map(column).collect(),
    )
}

pub(super) fn open_series(container: &Arc<dyn Container>, group: &str) -> Result<ForeignTable> {
    let name =
        format_name_or(Some(read_attribute(container.as_ref(), group, "name")?.root()), "values")?;
    build_table(
        container,
        group,
        "index",
        vec![(name, open_vector(container, &join(group, "values"), "value_type"))],
    )
}

fn build_table(
    container: &Arc<dyn Container>,
    group: &str,
    index: &str,
    columns: NamedSeries,
) -> Result<ForeignTable> {
    let labels = open_axis(container, group, index)?;
    let readable = labels.iter().chain(&columns).find_map(|(_, series)| series.as_ref().ok());
    ForeignTable::new(LAYOUT, readable.map_or(0, Series::len), labels, columns)
}

/// The levels of an index, with their names.
fn open_axis(container: &Arc<dyn Container>, group: &str, key: &str) -> Result<NamedSeries> {
    let read_axis_attribute =
        |suffix| read_attribute(container.as_ref(), group, &format!("{key}_{suffix}"));
    let name = |path: &str, default: &str| {
        format_name_or(Some(read_attribute(container.as_ref(), path, "name")?.root()), default)
    };
    match read_axis_attribute("variety")?.root().as_text() {
        Some("regular") => {
            let path = join(group, key);
            Ok(vec![(name(&path, "index")?, open_vector(container, &path, "kind"))])
        }
        Some("multi") => {
            let count = read_axis_attribute("nlevels")?.root().as_int().unwrap_or(0);
            if !(1..=MAX_LABEL_LEVELS as i64).contains(&count) {
                bail!(Unsupported, "a pandas index of {count} levels cannot be read");
            }
            let level = |level| {
                let path = join(group, &format!("{key}_level{level}"));
                let codes =
                    open_vector(container, &join(group, &format!("{key}_label{level}")), "kind");
                let values = codes
                    .and_then(|codes| decode_level(codes, &open_vector(container, &path, "kind")?));
                Ok((name(&path, &format!("level_{level}"))?, values))
            };
            (0..count).map(level).collect()
        }
        other => bail!(
            Unsupported,
            "pandas indexes of variety {:?} cannot be read",
            other.unwrap_or_default()
        ),
    }
}

fn decode_level(codes: Series, labels: &Series) -> Result<Series> {
    let data_type = labels.data_type().clone();
    if codes.len() == 0 {
        return Ok(Series::from_array(new_empty_array(&data_type)));
    }
    Ok(codes
        .into_categorical(labels.load()?, false)?
        .map(data_type.clone(), move |dictionary| Ok(cast(&dictionary, &data_type)?)))
}

/// The labels of an index over columns, as names.
fn read_column_names(
    container: &Arc<dyn Container>,
    group: &str,
    key: &str,
) -> Result<Vec<String>> {
    let load = |(_, level): (String, Result<Series>)| match level? {
        level if level.len() <= MAX_COLUMNS => level.load(),
        _ => bail!(Unsupported, "frames of more than {MAX_COLUMNS} columns cannot be read"),
    };
    let levels =
        open_axis(container, group, key)?.into_iter().map(load).collect::<Result<Vec<_>>>()?;
    let name = |index| {
        let parts = levels.iter().map(|level| array_value_to_string(level, index));
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        Ok(if parts.len() == 1 { parts.remove(0) } else { format_tuple(&parts) })
    };
    (0..levels.iter().map(|level| level.len()).min().unwrap_or(0)).map(name).collect()
}

fn open_vector(container: &Arc<dyn Container>, path: &str, dtype_key: &str) -> Result<Series> {
    open_block(container, path, 1, dtype_key)?.remove(0)
}

/// The `column_count` columns of an array, whose dtype is in the attribute `dtype_key`.
fn open_block(
    container: &Arc<dyn Container>,
    path: &str,
    column_count: usize,
    dtype_key: &str,
) -> Result<Vec<Result<Series>>> {
    let read_array_attribute = |name| read_attribute(container.as_ref(), path, name);
    if !read_array_attribute("shape")?.root().is_none() {
        // PyTables cannot store an empty array, so pandas stores a placeholder and records the
        // shape.
        let dtype = read_array_attribute("value_type")?;
        let data_type = dtype.root().as_text().and_then(|name| crate::expr::parse_type(name).ok());
        return Ok(vec![
            Ok(Series::from_array(new_empty_array(
                &data_type.unwrap_or(DataType::Utf8)
            )));
            column_count
        ]);
    }
    let dataset = Arc::new(Dataset::open(container.clone(), path)?);
    let (datatype, shape) = (&dataset.info().datatype, dataset.info().shape.as_slice());
    if matches!(datatype, Datatype::VarLen(_)) {
        return objects::read_columns(container.as_ref(), path, column_count);
    }
    let is_row_major = match *shape {
        [_] => column_count == 1,
        [_, columns] => {
            columns == column_count as u64
                && read_array_attribute("transposed")?.root().as_int() == Some(1)
        }
        _ => false,
    };
    if !is_row_major {
        bail!(
            Unsupported,
            "{path} has the shape {shape:?}, expected a row of {column_count} for each label"
        );
    }
    let (dtype, zone, frequency) = (
        read_array_attribute(dtype_key)?,
        read_array_attribute("tz")?,
        read_array_attribute("freq")?,
    );
    let is_period = read_array_attribute("index_class")?.root().as_text() == Some("period");
    let column = |index| {
        let stored = elements::open_member(&dataset, index * datatype.size(), datatype)?;
        match is_period {
            true => time::convert_periods(stored, Some(frequency.root())),
            false => time::apply_dtype(
                stored,
                dtype.root().as_text().unwrap_or_default(),
                Some(zone.root()),
            ),
        }
    };
    Ok((0..column_count).map(column).collect())
}
