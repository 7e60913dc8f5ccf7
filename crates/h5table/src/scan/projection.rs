//! Fetches the output columns for the rows that passed.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use h5table_compute::build_batch;

use super::run::{get_max_block_bytes, split_columns};
use super::selection::BLOCK_ROWS;
use crate::expr::{Bound, Columns, Expr};
use crate::format::{ChunkCache, Column, RowSet, RowSizeEstimator, Snapshot};
use crate::{Result, parallel};

/// The pseudo-column of stored row indices. No real column can have this name.
pub(super) const POSITION_COLUMN: &str = "\0position";

/// An expression, with the stored columns that it reads.
#[derive(Clone)]
pub(super) struct Computation {
    bound: Bound,
    pub inputs: Vec<Column>,
    schema: SchemaRef,
}

impl Computation {
    pub fn new(table: &Snapshot, bound: Bound) -> Result<Self> {
        let inputs = bound
            .columns()
            .iter()
            .map(|name| table.column(name).cloned())
            .collect::<Result<Vec<_>>>()?;
        let fields =
            inputs.iter().map(Column::get_dictionary_encoded_field).collect::<Result<Vec<_>>>()?;
        Ok(Self { bound, inputs, schema: Arc::new(Schema::new(fields)) })
    }

    pub fn evaluate(&self, rows: &RowSet, cache: &ChunkCache) -> Result<ArrayRef> {
        let inputs = self
            .inputs
            .iter()
            .map(|column| column.read_dictionary_encoded(rows, cache))
            .collect::<Result<_>>()?;
        self.bound.evaluate(&build_batch(self.schema.clone(), inputs, rows.count())?)
    }
}

/// The value of `expression`, which is over stored columns, at `rows`.
pub(crate) fn evaluate(table: &Snapshot, expression: &Expr, rows: &RowSet) -> Result<ArrayRef> {
    Computation::new(table, expression.bind(table)?)?.evaluate(rows, &ChunkCache::default())
}

/// Blocks of all stored rows in which `expression`, which is over stored columns, can be evaluated.
pub(crate) fn split_for_expression(
    table: &Snapshot,
    expression: &Expr,
) -> Result<impl Iterator<Item = Result<Range<u64>>> + Send + use<>> {
    let inputs = Computation::new(table, expression.bind(table)?)?.inputs;
    Ok(split_columns(&inputs.iter().collect::<Vec<_>>(), table.nrows, BLOCK_ROWS))
}

/// Like [`evaluate`], for any number of increasing `rows`.
pub(crate) fn evaluate_rows(table: &Snapshot, expression: &Expr, rows: &[u64]) -> Result<ArrayRef> {
    let computation = Computation::new(table, expression.bind(table)?)?;
    let (sizes, mut parts) = (RowSizeEstimator::new(&computation.inputs), vec![&rows[..0]]);
    for block in rows.chunks(BLOCK_ROWS as usize) {
        let runs = sizes.split_row_list(block, get_max_block_bytes(BLOCK_ROWS))?;
        parts.extend(runs.into_iter().map(|run| &block[run]));
    }
    parts.drain(..usize::from(!rows.is_empty()));
    let evaluate =
        |rows| computation.evaluate(&RowSet::from_positions(rows), &ChunkCache::default());
    crate::schema::concat_arrays(&parallel::map(parts, evaluate)?)
}

enum OutputColumn {
    Stored(Column),
    /// Dictionary-encoded text, returned without decoding.
    Coded(Column),
    Computed(Computation, DataType),
    Position,
}

pub(super) struct Projection {
    pub schema: SchemaRef,
    outputs: Vec<OutputColumn>,
    /// True if the read costs less than dispatching it to the thread pool.
    is_small: bool,
}

impl Projection {
    /// With `coded`, text stays a dictionary where it is stored as one.
    pub fn new(table: &Snapshot, names: &[String], coded: bool) -> Result<Self> {
        let (mut fields, mut outputs) = (Vec::new(), Vec::new());
        for name in names {
            let (field, output) = if name == POSITION_COLUMN && !table.has_column(name) {
                (Arc::new(Field::new(name, DataType::UInt64, false)), OutputColumn::Position)
            } else if let Some(definition) = table.get_definition(name)? {
                let field = table.field(name)?;
                let computation = Computation::new(table, definition.bind(table)?)?;
                (field.clone(), OutputColumn::Computed(computation, field.data_type().clone()))
            } else {
                let column = table.column(name)?.clone();
                if coded {
                    (column.get_dictionary_encoded_field()?, OutputColumn::Coded(column))
                } else {
                    (column.field.clone(), OutputColumn::Stored(column))
                }
            };
            fields.push(field);
            outputs.push(output);
        }
        Ok(Self {
            schema: table.build_schema(fields),
            outputs,
            is_small: table.nrows * names.len() as u64 <= 1 << 15,
        })
    }

    pub fn columns(&self) -> Vec<&Column> {
        let inputs = self.outputs.iter().flat_map(|output| match output {
            OutputColumn::Stored(column) | OutputColumn::Coded(column) => {
                std::slice::from_ref(column)
            }
            OutputColumn::Computed(computation, _) => &computation.inputs,
            OutputColumn::Position => &[],
        });
        inputs.collect()
    }

    pub fn fetch(&self, rows: &RowSet, cache: &ChunkCache) -> Result<RecordBatch> {
        let read = |output: &OutputColumn| match output {
            OutputColumn::Stored(column) => column.read(rows, cache),
            OutputColumn::Coded(column) => column.read_dictionary_encoded(rows, cache),
            OutputColumn::Computed(computation, data_type) => {
                crate::schema::cast(&computation.evaluate(rows, cache)?, data_type)
            }
            OutputColumn::Position => Ok(Arc::new(UInt64Array::from(rows.positions())) as ArrayRef),
        };
        // Members of one record share its decoded chunks, which they would race to decode.
        let is_shared =
            self.columns().iter().any(|column| column.row_leaves().any(|leaf| leaf.is_member()));
        let columns = parallel::map_unless(self.is_small || is_shared, &self.outputs, read);
        build_batch(self.schema.clone(), columns?, rows.count())
    }
}
