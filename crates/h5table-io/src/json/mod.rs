//! Reads JSON objects as rows: one on each line, or all in one array.

mod json_type;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde_json::Value;

use self::json_type::{ObjectType, build_array};
use super::ReadOptions;
use super::combine::build_batch;
use super::import::{BatchStream, SourceReader};
use super::read_ahead::read_ahead;
use super::source::InputFile;
use super::text::{Block, BlockReader, TextFile};
use crate::{Error, ErrorKind, Message, Result, bail, error};
use h5table_compute::types::cast_exact;

#[derive(Clone)]
pub(super) struct JsonReader {
    text: TextFile,
    options: ReadOptions,
    /// The byte offset of the first row, if the rows are in an array.
    array_start: Option<usize>,
    columns: ObjectType,
}

impl JsonReader {
    pub fn open(input: InputFile, options: &ReadOptions) -> Result<Self> {
        let text = TextFile::open(input, options)?;
        let head = text.read_head()?;
        let rest = head.trim_ascii_start().strip_prefix(b"[");
        let array_start = rest.map(|rest| head.len() - rest.len());
        let mut json =
            Self { text, options: options.clone(), array_start, columns: ObjectType::default() };
        if let Some(block) = json.read_blocks()?.next_block()? {
            json.columns = ObjectType::infer(&json.parse_rows(&block)?)?;
        }
        if json.columns.fields().is_empty() && !json.widen_types()? {
            bail!(Invalid, "the file contains no JSON object with members");
        }
        Ok(json)
    }

    fn read_blocks(&self) -> Result<BlockReader> {
        self.text.read_blocks(self.array_start.unwrap_or(0), find_object_boundary)
    }

    fn parse_rows(&self, block: &Block) -> Result<Vec<Value>> {
        block.check_utf8()?;
        let in_array = self.array_start.is_some();
        let (mut rows, mut rest) = (Vec::new(), block.text.as_slice());
        loop {
            rest = rest.trim_ascii_start();
            let line = || block.line_at(block.text.len() - rest.len());
            match rest {
                [b'{', ..] => {}
                [b',', after @ ..] if in_array => {
                    rest = after;
                    continue;
                }
                [] if in_array && block.is_last => bail!(Invalid, "the array is never closed"),
                [] => return Ok(rows),
                _ if in_array && block.is_last && rest.trim_ascii() == b"]" => return Ok(rows),
                _ => bail!(Invalid, "line {}: each row must be a JSON object", line()),
            }
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
            rows.extend(values.next().transpose().map_err(|error: serde_json::Error| {
                let text = error.to_string();
                let cause = text.split(" at line ").next().unwrap_or_default();
                error!(Invalid, "line {}: this row is not valid JSON: {cause}", line())
            })?);
            let (row, after) = rest.split_at(values.byte_offset());
            if has_oversized_integer(row) {
                bail!(Overflow, "line {}: an integer does not fit in 64 bits; quote it", line());
            }
            rest = after;
        }
    }

    fn parse_batch(
        &self,
        block: &Block,
        inferred: &[Field],
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let rows = self.parse_rows(block)?;
        if self.columns.clone().merge(ObjectType::infer(&rows)?)? {
            bail!(Schema, "the types change after line {}", block.line);
        }
        let column = |(inferred, field): (&Field, &Arc<Field>)| {
            let values: Vec<_> = rows.iter().map(|row| &row[field.name()]).collect();
            let target = field.data_type();
            let read_as = if target.is_string() { &DataType::Utf8 } else { inferred.data_type() };
            let array = build_array(read_as, &values)?;
            let strict = CastOptions { safe: false, ..CastOptions::default() };
            let cast = if read_as.is_string() && target.is_temporal() {
                cast_with_options(&array, target, &strict).map_err(Into::into)
            } else {
                cast_exact(&array, target)
            };
            let context = format!("column {:?}, from line {}", field.name(), block.line);
            cast.map_err(|error| {
                Error::from_message(ErrorKind::Invalid, error.cause().clone()).in_object(context)
            })
        };
        let columns = inferred.iter().zip(schema.fields()).map(column).collect::<Result<_>>()?;
        build_batch(schema, columns, rows.len())
    }
}

impl SourceReader for JsonReader {
    fn schema(&self) -> SchemaRef {
        let apply_declared_type = |field: Field| match self.options.declared_type(field.name()) {
            Some(declared) => field.with_data_type(declared),
            None => field,
        };
        Arc::new(Schema::new(
            self.columns.fields().into_iter().map(apply_declared_type).collect::<Vec<_>>(),
        ))
    }

    fn read(&self, target: &Schema) -> Result<BatchStream> {
        let (json, inferred) = (self.clone(), self.columns.fields());
        let fields = inferred.iter().map(|field| target.field_with_name(field.name()).cloned());
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>, _>>()?));
        read_ahead(Box::new(
            self.read_blocks()?
                .parse_parallel(move |block| json.parse_batch(&block, &inferred, &schema)),
        ))
    }

    fn infers_types(&self) -> bool {
        true
    }

    fn widen_types(&mut self) -> Result<bool> {
        let (mut columns, mut widened) = (self.columns.clone(), false);
        for inferred in
            self.read_blocks()?.parse_parallel(|block| ObjectType::infer(&self.parse_rows(&block)?))
        {
            widened |= columns.merge(inferred?)?;
        }
        self.columns = columns;
        Ok(widened)
    }

    fn warnings(&self) -> Vec<Message> {
        self.text.warning.iter().cloned().collect()
    }
}

/// The bytes that are not inside a string, with their offsets.
fn iter_unquoted_bytes(text: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let (mut in_string, mut escaped) = (false, false);
    text.iter().copied().enumerate().filter(move |&(_, byte)| {
        in_string = byte != b'\n' && in_string != (byte == b'"' && !escaped);
        escaped = in_string && byte == b'\\' && !escaped;
        !in_string
    })
}

fn find_object_boundary(text: &[u8]) -> usize {
    let (mut depth, mut end) = (0usize, 0);
    for (offset, byte) in iter_unquoted_bytes(text) {
        match byte {
            b'{' => depth += 1,
            b'}' if depth <= 1 => (depth, end) = (0, offset + 1),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    end
}

/// Whether the row has an integer that the parser would round to a float.
fn has_oversized_integer(row: &[u8]) -> bool {
    let mut start = 0;
    iter_unquoted_bytes(row).any(|(offset, byte)| {
        if byte.is_ascii_digit() || b"+-.eE".contains(&byte) {
            return false;
        }
        let number = &row[std::mem::replace(&mut start, offset + 1)..offset];
        number.len() >= 20
            && number[1..].iter().all(u8::is_ascii_digit)
            && number[0] != b'"'
            && lexical_core::parse::<i64>(number).is_err()
            && lexical_core::parse::<u64>(number).is_err()
    })
}
