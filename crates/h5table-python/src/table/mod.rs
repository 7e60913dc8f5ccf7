//! Files, tables and views. The classes of the package `h5table` are built on these.

mod describe;
mod dtype;
mod file;
mod h5py;
mod handle;
mod set;
mod source;
mod storage;
mod view;

use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<describe::ColumnInfo>()?;
    module.add_class::<describe::IndexInfo>()?;
    module.add_class::<file::File>()?;
    module.add_class::<crate::transaction::Transaction>()?;
    module.add_class::<handle::Table>()?;
    module.add_class::<set::Partition>()?;
    module.add_class::<set::TableSet>()?;
    module.add_class::<source::Cell>()?;
    module.add_class::<storage::ColumnSpec>()?;
    module.add_class::<storage::Storage>()?;
    module.add_class::<view::View>()?;
    module.add_function(wrap_pyfunction!(h5py::encode_name, module)?)?;
    module.add_function(wrap_pyfunction!(h5py::decode_name, module)?)?;
    module.add_function(wrap_pyfunction!(h5py::widen_datatype, module)?)?;
    module.add_function(wrap_pyfunction!(storage::check_name, module)?)
}
