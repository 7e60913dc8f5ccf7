//! Sorted runs in temporary files, and their merging.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Seek};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use super::rows::BatchLimit;
use super::sorter::BatchSorter;
use crate::{Batches, Error, Result};

/// Sorted rows, read back one block at a time. The file has no name, so nothing is left behind.
pub(super) struct Run {
    /// `None` once it is read to the end.
    reader: Option<StreamReader<BufReader<File>>>,
    blocks: VecDeque<RecordBatch>,
}

impl Run {
    pub fn write(
        schema: &Schema,
        mut next: impl FnMut() -> Option<Result<RecordBatch>>,
    ) -> Result<Self> {
        let add_context = |error: Error| {
            error.in_file(std::env::temp_dir().display()).in_object("a sort's temporary file")
        };
        let file = tempfile::tempfile().map_err(|error| add_context(error.into()))?;
        let mut writer =
            StreamWriter::try_new(&file, schema).map_err(|error| add_context(error.into()))?;
        while let Some(block) = next() {
            writer.write(&block?).map_err(|error| add_context(error.into()))?;
        }
        writer.finish().map_err(|error| add_context(error.into()))?;
        drop(writer);
        (&file).rewind()?;
        Ok(Self {
            reader: Some(StreamReader::try_new_buffered(file, None)?),
            blocks: VecDeque::new(),
        })
    }

    fn read_ahead(&mut self) -> Result<()> {
        while self.blocks.len() < 2
            && let Some(reader) = &mut self.reader
        {
            match reader.next() {
                Some(block) => self.blocks.push_back(block?),
                None => self.reader = None,
            }
        }
        Ok(())
    }
}

/// Merges runs in rounds. Each round takes the rows that no unread row can come before, and
/// sorts them. Ties go to the earlier run.
pub(super) struct Merge {
    runs: Vec<Run>,
    round: Option<Batches>,
    batch_limit: BatchLimit,
}

impl Merge {
    pub fn new(runs: Vec<Run>, batch_limit: BatchLimit) -> Self {
        Self { runs, round: None, batch_limit }
    }

    pub fn next(&mut self, sorter: &BatchSorter) -> Option<Result<RecordBatch>> {
        loop {
            if let Some(batch) = self.round.as_mut().and_then(Iterator::next) {
                return Some(batch);
            }
            self.round = None;
            match self.take_ready_rows(sorter) {
                Ok(rows) if rows.is_empty() => return None,
                rows => match rows.and_then(|rows| sorter.sort(rows, usize::MAX, self.batch_limit))
                {
                    Ok(round) => self.round = Some(round),
                    Err(error) => {
                        self.runs.clear();
                        return Some(Err(error));
                    }
                },
            }
        }
    }

    fn take_ready_rows(&mut self, sorter: &BatchSorter) -> Result<Vec<RecordBatch>> {
        let mut bound: Option<(usize, RecordBatch)> = None;
        for (number, run) in self.runs.iter_mut().enumerate() {
            run.read_ahead()?;
            let Some(block) = run.blocks.back().filter(|_| run.reader.is_some()) else { continue };
            let last = block.slice(block.num_rows() - 1, 1);
            if bound.as_ref().map_or(Ok(true), |(_, least)| {
                sorter.compare((&last, 0), (least, 0)).map(|order| order.is_lt())
            })? {
                bound = Some((number, last));
            }
        }
        let mut ready_rows = Vec::new();
        for (number, run) in self.runs.iter_mut().enumerate() {
            let is_ready = |block: &RecordBatch, row| -> Result<bool> {
                let Some((bounding_run, last)) = &bound else { return Ok(true) };
                Ok(sorter.compare((block, row), (last, 0))?.then(number.cmp(bounding_run)).is_le())
            };
            while let Some(block) = run.blocks.pop_front() {
                let rows = block.num_rows();
                let count = count_leading(rows, |row| is_ready(&block, row))?;
                ready_rows.extend((count > 0).then(|| block.slice(0, count)));
                if count < rows {
                    run.blocks.push_front(block.slice(count, rows - count));
                    break;
                }
            }
        }
        Ok(ready_rows)
    }
}

/// How many rows pass a test that holds for some first rows and no others.
fn count_leading(rows: usize, passes: impl Fn(usize) -> Result<bool>) -> Result<usize> {
    if !passes(0)? {
        return Ok(0);
    }
    let (mut low, mut high) = (1, rows);
    while low < high {
        let middle = (low + high) / 2;
        if passes(middle)? { low = middle + 1 } else { high = middle }
    }
    Ok(low)
}
