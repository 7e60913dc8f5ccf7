//! One-dimensional datasets of records: PyTables, the HDF5 Table API, NumPy's structured arrays.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use h5table_store::{Container, Dataset, DatasetInfo, Datatype};

use super::series::Series;
use super::{ForeignTable, elements};
use crate::format::names;
use crate::format::node::read_text_attribute;
use crate::{Result, bail};

/// Whether the dataset is a list of records. NumPy's complex numbers are not.
pub(super) fn is_table(info: &DatasetInfo) -> bool {
    let Datatype::Compound { members, .. } = &info.datatype else { return false };
    info.shape.len() == 1 && !members.iter().map(|member| &member.name).eq(["r", "i"])
}

pub(super) fn open(container: &Arc<dyn Container>, path: &str) -> Result<Option<ForeignTable>> {
    let dataset = Arc::new(Dataset::open(container.clone(), path)?);
    let DatasetInfo { datatype: Datatype::Compound { members, .. }, shape, .. } = dataset.info()
    else {
        return Ok(None);
    };
    let &[nrows] = shape.as_slice() else {
        bail!(Unsupported, "records in {} dimensions are not a table", shape.len());
    };
    let columns = members
        .iter()
        .enumerate()
        .map(|(member_index, member)| (member.name.clone(), open_field(&dataset, member_index)));
    let class = read_text_attribute(container.as_ref(), path, names::CLASS)?;
    let layout = if class.as_deref() == Some("TABLE") { "PyTables" } else { "compound dataset" };
    ForeignTable::new(layout, nrows, Vec::new(), columns.collect()).map(Some)
}

fn open_field(dataset: &Arc<Dataset>, member_index: usize) -> Result<Series> {
    let record = &dataset.info().datatype;
    if let Datatype::Compound { members, .. } = record
        && !record.is_variable()
    {
        return elements::open_member(
            dataset,
            members[member_index].offset,
            &members[member_index].datatype,
        );
    }
    // With variable-length members, the offsets are not those on disk: libhdf5 reads whole records.
    let records = elements::open_member(dataset, 0, record)?;
    let DataType::Struct(fields) = records.data_type() else {
        bail!(Unsupported, "records of type {record} cannot be read");
    };
    let data_type = fields[member_index].data_type().clone();
    Ok(records.map(data_type, move |records| Ok(records.as_struct().column(member_index).clone())))
}
