//! The `h5table` command, whose `sql` subcommand runs on DuckDB.

use std::ffi::OsString;

use h5table::{Batches, error};
use pyo3::prelude::*;

use crate::convert::from_stream;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(run_command, module)?)
}

#[pyfunction]
fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| h5table_cli::run_with_sql(arguments, &run_sql))
}

fn run_sql(file: &str, query: &str) -> h5table::Result<Option<Batches>> {
    Python::attach(|py| {
        let run = || {
            let result = py.import("h5table.connectors.sql")?.call_method1("run", (file, query))?;
            (!result.is_none()).then(|| from_stream(&result)).transpose()
        };
        run().map_err(|raised: PyErr| error!(Invalid, "{}", raised.value(py)))
    })
}
