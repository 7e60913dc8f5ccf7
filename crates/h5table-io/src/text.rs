//! Reads a text file as UTF-8, in blocks of whole records that can be parsed in parallel.

use std::io::Read;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::ReadOptions;
use super::source::InputFile;
use crate::{Error, ErrorKind, Message, Result, bail, error, parallel};

/// Small enough that a block and its fields stay in a core's cache.
pub(super) const BLOCK_BYTES: usize = 1 << 20;
/// The minimum size of the last block, so that a footer is never split.
const TAIL_BYTES: usize = 32 << 10;
const MAX_RECORD_BYTES: usize = 64 << 20;
const MAX_CONCURRENT_BLOCKS: usize = 24;

/// A file and its encoding.
#[derive(Clone)]
pub(super) struct TextFile {
    input: InputFile,
    encoding: &'static Encoding,
    pub warning: Option<Message>,
}

impl TextFile {
    pub fn open(input: InputFile, options: &ReadOptions) -> Result<Self> {
        if let Some(label) = &options.encoding {
            let encoding = Encoding::for_label_no_replacement(label.as_bytes())
                .ok_or_else(|| error!(Invalid, "unknown encoding {label:?}"))?;
            return Ok(Self { input, encoding, warning: None });
        }
        let mut text = Self { input, encoding: UTF_8, warning: None };
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&text.read_head()?, false);
        // The top-level domain breaks ties in favor of Windows-1252. Without it, short files are
        // misdetected as other legacy encodings.
        text.encoding = detector.guess(Some(b"fr"), Utf8Detection::Allow);
        text.warning = (text.encoding != UTF_8).then(|| {
            Message::new(format_args!("read as {}; ", text.encoding.name()))
                .with_option("encoding")
                .with_text(" overrides that")
        });
        Ok(text)
    }

    fn open_reader(&self) -> Result<impl Read + Send + use<>> {
        // UTF-8 passes through unchanged, so that invalid bytes are reported instead of replaced.
        Ok(DecodeReaderBytesBuilder::new()
            .encoding(Some(self.encoding).filter(|encoding| *encoding != UTF_8))
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(self.input.open_content()?))
    }

    /// Reads up to `BLOCK_BYTES` of text, which may end in the middle of a record.
    pub fn read_head(&self) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        self.open_reader()?.take(BLOCK_BYTES as u64).read_to_end(&mut head)?;
        Ok(head)
    }

    /// Reads blocks from byte `start_offset`. `find_boundary` returns the end offset of the last
    /// complete record in its argument.
    pub fn read_blocks(
        &self,
        start_offset: usize,
        find_boundary: impl Fn(&[u8]) -> usize + Send + 'static,
    ) -> Result<BlockReader> {
        let mut reader = self.open_reader()?;
        let mut skipped = Vec::new();
        reader.by_ref().take(start_offset as u64).read_to_end(&mut skipped)?;
        let line = 1 + count_lines(&skipped);
        Ok(BlockReader {
            reader: Some(Box::new(reader)),
            find_boundary: Box::new(find_boundary),
            remainder: Vec::new(),
            line,
        })
    }
}

/// A sequence of complete records.
pub(super) struct Block {
    pub text: Vec<u8>,
    /// The number of the first line in the file, from 1.
    pub line: u64,
    pub is_last: bool,
}

impl Block {
    /// The line number of the byte at `offset`.
    pub fn line_at(&self, offset: usize) -> u64 {
        self.line + count_lines(&self.text[..offset.min(self.text.len())])
    }

    pub fn check_utf8(&self) -> Result<()> {
        if let Err(error) = str::from_utf8(&self.text) {
            let line = self.line_at(error.valid_up_to());
            let message =
                Message::new(format_args!("line {line} is not UTF-8; name the encoding, as in "))
                    .with_option_value("encoding", "windows-1252");
            return Err(Error::from_message(ErrorKind::Invalid, message));
        }
        Ok(())
    }
}

fn count_lines(text: &[u8]) -> u64 {
    let count = |end| memchr::memchr_iter(end, text).count() as u64;
    match count(b'\n') {
        0 => count(b'\r'),
        lines => lines,
    }
}

type BoundaryFinder = Box<dyn Fn(&[u8]) -> usize + Send>;

pub(super) struct BlockReader {
    reader: Option<Box<dyn Read + Send>>,
    find_boundary: BoundaryFinder,
    remainder: Vec<u8>,
    line: u64,
}

impl BlockReader {
    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let Some(mut reader) = self.reader.take() else { return Ok(None) };
        let (mut text, line) = (std::mem::take(&mut self.remainder), self.line);
        while text.len() < MAX_RECORD_BYTES {
            let read_size = BLOCK_BYTES.max(text.len());
            text.reserve_exact(read_size + 16);
            if reader.by_ref().take(read_size as u64).read_to_end(&mut text)? < read_size {
                return Ok(Some(Block { text, line, is_last: true }));
            }
            let mut end = (self.find_boundary)(&text[..text.len() - TAIL_BYTES]);
            if end > 0 {
                end += usize::from(text[end - 1..].starts_with(b"\r\n"));
                self.remainder = text.split_off(end);
                self.line += count_lines(&text);
                self.reader = Some(reader);
                return Ok(Some(Block { text, line, is_last: false }));
            }
        }
        bail!(
            Invalid,
            "line {line}: the row is longer than {} MiB; check for an unclosed quote or bracket",
            MAX_RECORD_BYTES >> 20
        )
    }

    /// Applies `parse` to a bounded number of blocks in parallel, preserving their order.
    pub fn parse_parallel<T: Send>(
        mut self,
        parse: impl Fn(Block) -> Result<T> + Send + Sync,
    ) -> impl Iterator<Item = Result<T>> + Send {
        let mut parsed = Vec::new().into_iter();
        let mut parse_next_blocks = move || -> Result<Vec<T>> {
            parallel::check_interrupt()?;
            let (mut blocks, mut bytes) = (Vec::new(), 0);
            while bytes < BLOCK_BYTES * MAX_CONCURRENT_BLOCKS.min(3 * parallel::get_thread_count())
            {
                let Some(block) = self.next_block()? else { break };
                bytes += block.text.len();
                blocks.push(block);
            }
            parallel::map(blocks, &parse)
        };
        std::iter::from_fn(move || {
            if parsed.len() == 0 {
                match parse_next_blocks() {
                    Ok(results) => parsed = results.into_iter(),
                    Err(error) => return Some(Err(error)),
                }
            }
            parsed.next().map(Ok)
        })
    }
}

/// Formats `field` for a message: quoted, and truncated to 60 characters.
pub(super) fn format_excerpt(field: &[u8]) -> String {
    let text = String::from_utf8_lossy(field);
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
