//! pandas' table format: one dataset of records, whose members are blocks of same-typed columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType;
use h5table_store::{Container, Dataset, Datatype, Member, join};

use super::{format_label, format_name_or, read_attribute, time};
use crate::format::foreign::pickle::{Object, Pickle};
use crate::format::foreign::series::Series;
use crate::format::foreign::{ForeignTable, NamedSeries, elements};
use crate::{Result, bail, error};

const INDEX: &str = "index";

struct PandasTable<'a> {
    container: &'a Arc<dyn Container>,
    group: &'a str,
    records: Arc<Dataset>,
    /// By member: its time zone, its frequency, whether its categories are ordered.
    info: Pickle,
    missing_text: String,
}

pub(super) fn open(container: &Arc<dyn Container>, group: &str) -> Result<ForeignTable> {
    let read_group_attribute = |name| read_attribute(container.as_ref(), group, name);
    match read_group_attribute("table_type")?.root().as_text() {
        Some(
            "appendable_frame"
            | "appendable_series"
            | "appendable_multiframe"
            | "appendable_multiseries",
        ) => {}
        Some(dtype_name) => {
            bail!(Unsupported, "pandas tables of type {dtype_name:?} cannot be read")
        }
        None => {
            bail!(Unsupported, "legacy pandas tables, from before version 0.10, cannot be read")
        }
    }
    let axes = read_group_attribute("non_index_axes")?;
    let mut axis = axes.root().items().take(1).flat_map(Object::items);
    let (Some(1), Some(order)) = (axis.next().and_then(Object::as_int), axis.next()) else {
        bail!(Unsupported, "pandas tables that are stored by columns cannot be read");
    };
    let stored = PandasTable::open(container, group)?;
    let mut series_by_name = HashMap::new();
    for member in read_group_attribute("values_cols")?.root().items().filter_map(Object::as_text) {
        let labels = stored.read_member_attribute(member, "kind")?;
        for (index, name) in labels.root().items().enumerate() {
            series_by_name.insert(format_label(name)?, stored.open_column(member, index));
        }
    }
    let column = |name| {
        let name = format_label(name)?;
        let series = series_by_name
            .remove(&name)
            .unwrap_or_else(|| Err(error!(Conformance, "no block contains column {name:?}")));
        Ok((name, series))
    };
    let mut columns: NamedSeries = order.items().map(column).collect::<Result<_>>()?;
    let mut labels = NamedSeries::new();
    for level in read_group_attribute("levels")?.root().items() {
        let level = format_label(level)?;
        labels.extend(columns.extract_if(.., |(name, _)| *name == level));
    }
    if labels.is_empty() {
        labels.push((
            format_name_or(stored.get_member_info(INDEX, "index_name"), INDEX)?,
            stored.open_index(),
        ));
    }
    ForeignTable::new("pandas (table)", stored.records.info().shape[0], labels, columns)
}

impl<'a> PandasTable<'a> {
    fn open(container: &'a Arc<dyn Container>, group: &'a str) -> Result<Self> {
        let records = Arc::new(Dataset::open(container.clone(), &join(group, "table"))?);
        if records.info().shape.len() != 1 || records.info().datatype.is_variable() {
            bail!(Conformance, "{} is not a list of plain records", records.path());
        }
        let missing_text = read_attribute(container.as_ref(), group, "nan_rep")?
            .root()
            .as_text()
            .unwrap_or("nan")
            .to_owned();
        Ok(Self {
            container,
            group,
            records,
            info: read_attribute(container.as_ref(), group, "info")?,
            missing_text,
        })
    }

    fn read_member_attribute(&self, member: &str, key: &str) -> Result<Pickle> {
        read_attribute(self.container.as_ref(), self.records.path(), &format!("{member}_{key}"))
    }

    fn get_member_info(&self, member: &str, key: &str) -> Option<Object<'_>> {
        self.info.root().get(member)?.get(key).filter(|value| !value.is_none())
    }

    /// Opens the elements at `index` within the member `name`.
    fn open_elements(&self, name: &str, index: usize) -> Result<Series> {
        let members = if let Datatype::Compound { members, .. } = &self.records.info().datatype {
            &members[..]
        } else {
            &[]
        };
        let Some(Member { offset, datatype, .. }) =
            members.iter().find(|member| member.name == name)
        else {
            bail!(Conformance, "the records have no member {name:?}");
        };
        let element = if let Datatype::Array { base, .. } = datatype { base } else { datatype };
        if (index + 1) * element.size() > datatype.size() {
            bail!(Conformance, "the member {name:?} has more labels than values");
        }
        elements::open_member(&self.records, offset + index * element.size(), element)
    }

    fn open_index(&self) -> Result<Series> {
        let (stored, dtype_name) =
            (self.open_elements(INDEX, 0)?, self.read_member_attribute(INDEX, "kind")?);
        match (dtype_name.root().as_text().unwrap_or_default(), self.get_member_info(INDEX, "freq"))
        {
            ("integer", frequency @ Some(_)) => time::convert_periods(stored, frequency),
            (dtype_name, _) => {
                time::apply_dtype(stored, dtype_name, self.get_member_info(INDEX, "tz"))
            }
        }
    }

    fn open_values(&self, member: &str, index: usize) -> Result<Series> {
        let dtype = self.read_member_attribute(member, "dtype")?;
        let stored = self.open_elements(member, index)?.with_null_string(&self.missing_text);
        time::apply_dtype(
            stored,
            dtype.root().as_text().unwrap_or_default(),
            self.get_member_info(member, "tz"),
        )
    }

    fn open_column(&self, member: &str, index: usize) -> Result<Series> {
        let values = self.open_values(member, index)?;
        if self.read_member_attribute(member, "meta")?.root().as_text() != Some("category") {
            return Ok(values);
        }
        let ordered = self.get_member_info(member, "ordered").and_then(Object::as_int) == Some(1);
        values.into_categorical(self.read_categories(member)?, ordered)
    }

    fn read_categories(&self, member: &str) -> Result<ArrayRef> {
        let series = join(self.group, &format!("meta/{member}/meta"));
        if self.container.kind(&series)?.is_none() {
            return Ok(new_empty_array(&DataType::Utf8));
        }
        PandasTable::open(self.container, &series)?.open_values("values", 0)?.load()
    }
}
