//! bzip2, with one complete stream per chunk.

use std::io::Write;

use bzip2::write::BzEncoder;
use bzip2::{Compression, Decompress, Status};

use super::Stage;
use crate::{Error, Result};

pub struct Bzip2 {
    pub level: u32,
}

impl Stage for Bzip2 {
    fn decode(&self, input: &[u8], out: &mut [u8]) -> Result<usize> {
        let mut stream = Decompress::new(false);
        let status =
            stream.decompress(input, out).map_err(|error| Error::damaged("bzip2", error))?;
        match (status, stream.total_out() as usize) {
            (Status::StreamEnd, len) => Ok(len),
            (_, limit) if limit == out.len() => Err(Error::TooLong { limit }),
            _ => Err(Error::damaged("bzip2", "unexpected end of input")),
        }
    }

    fn encode(&self, input: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let mut encoder = BzEncoder::new(out, Compression::new(self.level.clamp(1, 9)));
        let written = encoder.write_all(input).and_then(|()| encoder.try_finish());
        written.map(|()| true).map_err(|error| Error::Invalid(error.to_string()))
    }
}
