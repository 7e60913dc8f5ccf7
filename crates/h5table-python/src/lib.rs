//! The extension module `h5table._core`. It converts arguments, releases the interpreter, calls the
//! library and converts back.

mod array;
mod call;
mod command;
mod convert;
mod error;
mod expression;
mod provenance;
mod ras;
mod rows;
mod schema;
mod table;
mod transaction;

use pyo3::prelude::*;

// Scans allocate and free large buffers on many threads, where the system allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    h5table::interrupt::set_hook(call::is_interrupted);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    command::register(module)?;
    expression::register(module)?;
    rows::register(module)?;
    array::register(module)?;
    ras::register(module)?;
    schema::register(module)?;
    table::register(module)?;
    Ok(())
}
