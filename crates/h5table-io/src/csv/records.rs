//! Splits CSV text into records and fields.
//!
//! On 1 MiB blocks of numeric, mixed and quoted fields, this tokenizer measured 1.6 to 1.75 times
//! the throughput of `csv-core` 0.1.13. It also records whether a field was quoted, which
//! distinguishes `""` from null.

use memchr::{memchr, memchr2, memrchr2};

use crate::text::Block;

/// The delimiter and the quote character of a file.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
}

impl Dialect {
    /// The end offset of the last complete record in `text`.
    pub fn find_record_boundary(self, text: &[u8]) -> usize {
        let (mut end, mut from) = (0, 0);
        loop {
            let quote = self.quote.and_then(|quote| memchr(quote, &text[from..]));
            let until = quote.map_or(text.len(), |offset| from + offset);
            if let Some(offset) = memrchr2(b'\n', b'\r', &text[from..until]) {
                end = from + offset + 1;
            }
            if quote.is_none() {
                return end;
            }
            let before =
                text[..until].iter().rfind(|&&byte| byte != b' ' || byte == self.delimiter);
            from = until + 1;
            if before.is_none_or(|&byte| self.is_field_terminator(byte)) {
                match find_closing_quote(text, until) {
                    Some((close, _)) => from = close + 1,
                    None => return end,
                }
            }
        }
    }

    fn is_field_terminator(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    /// Finds the first delimiter or line ending at or after `cursor`, testing eight bytes at a
    /// time.
    #[inline]
    fn find_field_end(self, text: &[u8], mut cursor: usize) -> usize {
        const ONES: u64 = u64::MAX / 255;
        while let Some(bytes) = text[cursor..].first_chunk() {
            let word = u64::from_le_bytes(*bytes);
            let equal = |byte: u8| {
                let difference = word ^ (ONES * u64::from(byte));
                difference.wrapping_sub(ONES) & !difference
            };
            let matches = (equal(self.delimiter) | equal(b'\n') | equal(b'\r')) & (ONES << 7);
            if matches != 0 {
                return cursor + matches.trailing_zeros() as usize / 8;
            }
            cursor += 8;
        }
        cursor + text[cursor..].iter().take_while(|&&byte| !self.is_field_terminator(byte)).count()
    }
}

/// The quote that closes the one at `open`, and whether doubled quotes lie between them.
fn find_closing_quote(text: &[u8], open: usize) -> Option<(usize, bool)> {
    let (mut cursor, mut has_escaped_quotes) = (open + 1, false);
    loop {
        cursor += memchr(text[open], &text[cursor..])?;
        if text.get(cursor + 1) != Some(&text[open]) {
            return Some((cursor, has_escaped_quotes));
        }
        (cursor, has_escaped_quotes) = (cursor + 2, true);
    }
}

/// The byte range of a field's content in its block.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    start: u32,
    /// The most significant bit is set if the field was quoted.
    end: u32,
}

impl Span {
    const QUOTED: u32 = 1 << 31;

    fn new(start: usize, end: usize, quoted: bool) -> Self {
        Self { start: start as u32, end: end as u32 | if quoted { Self::QUOTED } else { 0 } }
    }

    pub fn is_quoted(self) -> bool {
        self.end & Self::QUOTED != 0
    }

    pub fn offset(self) -> usize {
        self.start as usize
    }
}

/// A tokenized block. Every line outside quotes is a record with at least one field.
pub(super) struct Records {
    pub block: Block,
    pub fields: Vec<Span>,
    /// The first field index and the byte offset of each record, plus an end sentinel.
    starts: Vec<(u32, u32)>,
    /// The offset and the description of the first quoting error.
    pub quote_error: Option<(usize, &'static str)>,
}

impl Records {
    pub fn split(mut block: Block, dialect: Dialect) -> Self {
        if block.text.last().is_some_and(|byte| !b"\r\n".contains(byte)) {
            block.text.push(b'\n');
        }
        let text = block.text.as_mut_slice();
        let mut fields = Vec::with_capacity(text.len() / 4);
        let mut starts = vec![(0, 0)];
        let (mut cursor, mut quote_error) = (0, None);
        while cursor < text.len() {
            let mut first = cursor;
            while text[first] == b' ' {
                first += 1;
            }
            let end = if Some(text[first]) == dialect.quote {
                let (field, end, error) = parse_quoted_field(text, first, dialect);
                quote_error = quote_error.or(error.map(|error| (first, error)));
                fields.push(field);
                end
            } else {
                let end = dialect.find_field_end(text, first);
                fields.push(Span::new(
                    if dialect.delimiter == b' ' { first } else { cursor },
                    end,
                    false,
                ));
                end
            };
            cursor = end + 1;
            if text[end] != dialect.delimiter {
                cursor += usize::from(text[end] == b'\r' && text.get(cursor) == Some(&b'\n'));
                starts.push((fields.len() as u32, cursor as u32));
            }
        }
        Self { block, fields, starts, quote_error }
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn get(&self, index: usize) -> Record<'_> {
        let ((first, offset), (next, end)) = (self.starts[index], self.starts[index + 1]);
        let (first, offset, end) = (first as usize, offset as usize, end as usize);
        Record { records: self, spans: &self.fields[first..next as usize], first, offset, end }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Record<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    #[inline]
    pub fn bytes(&self, span: Span) -> &[u8] {
        &self.block.text[span.start as usize..(span.end & !Span::QUOTED) as usize]
    }
}

/// Parses the field whose quote is at `open`. Returns its span, its end offset and any quoting
/// error.
fn parse_quoted_field(
    text: &mut [u8],
    open: usize,
    dialect: Dialect,
) -> (Span, usize, Option<&'static str>) {
    let Some((close, has_escaped_quotes)) = find_closing_quote(text, open) else {
        let end = dialect.find_field_end(text, open);
        return (Span::new(open, end, false), end, Some("a quote opens here and never closes"));
    };
    let end = dialect.find_field_end(text, close + 1);
    if !text[close + 1..end].trim_ascii().is_empty() {
        // As in `"Big" Joe`, the quotes are literal, unless they enclose a delimiter or a line
        // ending.
        let inside = &text[open..close];
        let has_terminator =
            memchr2(b'\n', b'\r', inside).is_some() || inside.contains(&dialect.delimiter);
        let error =
            has_terminator.then_some("text follows the closing quote of a field that starts here");
        return (Span::new(open, end, false), end, error);
    }
    let mut content_end = close;
    if has_escaped_quotes {
        let (quote, mut from) = (text[open], open + 1);
        content_end = from;
        while from < close {
            text[content_end] = text[from];
            from += 1 + usize::from(text[from] == quote);
            content_end += 1;
        }
        // Overwrite the leftover bytes, whose line endings would corrupt the line numbers.
        text[content_end..close].fill(quote);
    }
    (Span::new(open + 1, content_end, true), end, None)
}

/// One record of a block.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    records: &'a Records,
    pub spans: &'a [Span],
    /// The index of the first span in the block's `fields`.
    pub first: usize,
    /// The record's first byte, and the one past its line end.
    pub offset: usize,
    pub end: usize,
}

impl<'a> Record<'a> {
    pub fn width(self) -> usize {
        self.spans.len()
    }

    /// The fields, without the spaces around them.
    pub fn fields(self) -> impl DoubleEndedIterator<Item = &'a [u8]> + ExactSizeIterator {
        self.spans.iter().map(move |&span| self.records.bytes(span).trim_ascii())
    }

    pub fn first_field(self) -> &'a [u8] {
        self.records.bytes(self.spans[0]).trim_ascii()
    }

    /// The number of fields that are not empty.
    pub fn count_non_empty(self) -> usize {
        self.fields().filter(|field| !field.is_empty()).count()
    }

    /// The width without the empty fields at the end.
    pub fn trimmed_width(self) -> usize {
        self.fields().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn is_blank(self) -> bool {
        self.fields().all(<[u8]>::is_empty)
    }

    pub fn starts_with(self, prefix: &[u8]) -> bool {
        !self.spans[0].is_quoted() && self.text().starts_with(prefix)
    }

    pub fn text(self) -> &'a [u8] {
        self.records.block.text[self.offset..self.end].trim_ascii()
    }

    pub fn line(self) -> u64 {
        self.records.block.line_at(self.offset)
    }
}
