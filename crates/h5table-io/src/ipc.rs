//! Reads Arrow IPC, as a file or as a stream, in the batches that it was written in.

use std::io::{BufReader, Read};

use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::{FileReader, StreamReader};

use super::import::{BatchStream, SourceReader};
use super::source::InputFile;
use crate::{Batches, Result};

pub(super) struct IpcReader {
    input: InputFile,
    schema: SchemaRef,
}

impl IpcReader {
    pub fn open(input: InputFile) -> Result<Self> {
        Ok(Self { schema: open_batches(&input)?.schema(), input })
    }
}

fn open_batches(input: &InputFile) -> Result<Batches> {
    let is_file = BufReader::new(input.open_file()?).bytes().next().transpose()? == Some(b'A');
    let bytes = BufReader::new(input.open_tracked()?);
    Ok(if is_file {
        Batches::from_reader(FileReader::try_new(bytes, None)?)
    } else {
        Batches::from_reader(StreamReader::try_new(bytes, None)?)
    })
}

impl SourceReader for IpcReader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn read(&self, _: &Schema) -> Result<BatchStream> {
        Ok(Box::new(open_batches(&self.input)?))
    }
}
