//! Tests the codecs against reference models. `tests/test_filters.py` compares them with
//! hdf5plugin.

mod data;
mod packed;
mod pipeline;
