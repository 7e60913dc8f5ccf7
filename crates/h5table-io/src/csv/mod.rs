//! Reads CSV, inferring its dialect, layout and column types.
//!
//! `dialect` and `layout` locate the table in the file. `records` tokenizes each block, and `rows`
//! selects the data rows. `profile` chooses a `ColumnFormat` for each column, and `convert` builds
//! the arrays.

mod column_format;
mod convert;
mod dialect;
mod layout;
mod number;
mod profile;
mod records;
mod rows;
mod temporal;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parking_lot::Mutex;

use self::column_format::ColumnFormat;
use self::convert::ColumnConverter;
use self::layout::CsvLayout;
use self::profile::{ColumnProfile, FileConventions, SampleField};
use self::rows::DataRows;
use super::combine::build_batch;
use super::import::{BatchStream, SourceReader};
use super::read_ahead::read_ahead;
use super::source::InputFile;
use super::text::{Block, BlockReader, TextFile, format_excerpt};
use super::{CsvOptions, ReadOptions};
use crate::{Error, Message, Result, bail, error, parallel};

#[derive(Clone)]
pub(super) struct CsvReader {
    text: TextFile,
    options: CsvOptions,
    layout: CsvLayout,
    declared: Vec<Option<DataType>>,
    profiles: Vec<ColumnProfile>,
    formats: Vec<ColumnFormat>,
    /// A bitmask of the null markers that occur in non-text columns.
    null_markers: u8,
    type_warnings: Vec<Message>,
    statistics: Arc<Mutex<PassStatistics>>,
}

/// Null markers and skipped rows that a pass has encountered.
#[derive(Default)]
struct PassStatistics {
    markers_in_typed: u8,
    markers_in_text: u8,
    blank_count: u64,
    comment_count: u64,
    first_comment_line: Option<u64>,
    footer_warning: Option<Message>,
}

impl CsvReader {
    pub fn open(
        input: InputFile,
        options: &ReadOptions,
        reference_schema: Option<&Schema>,
    ) -> Result<Self> {
        let text = TextFile::open(input, options)?;
        let head = text.read_head()?;
        let mut layout = CsvLayout::infer(&head, &options.csv)?;
        if let Some(reference_schema) = reference_schema {
            layout.match_name_case(reference_schema);
        }
        Block { text: head[..layout.start].to_vec(), line: 1, is_last: false }.check_utf8()?;
        let declared: Vec<_> =
            layout.names.iter().map(|name| options.declared_type(name)).collect();
        let profile = |declared: &Option<DataType>| {
            ColumnProfile::new(
                ColumnFormat::candidates(&options.csv, declared.as_ref()),
                declared.is_some(),
            )
        };
        let mut csv = Self {
            profiles: declared.iter().map(profile).collect(),
            options: options.csv.clone(),
            text,
            layout,
            declared,
            formats: Vec::new(),
            null_markers: 0,
            type_warnings: Vec::new(),
            statistics: Arc::default(),
        };
        if let Some(block) = csv.read_blocks()?.next_block()? {
            let rows = DataRows::from_block(block, &csv.layout, &csv.options)?;
            parallel::map(csv.profiles.iter_mut().enumerate().collect(), |(column, profile)| {
                profile.observe(rows.column(column), &options.csv);
                Ok(())
            })?;
        }
        csv.infer_formats()?;
        Ok(csv)
    }

    fn read_blocks(&self) -> Result<BlockReader> {
        let dialect = self.layout.dialect;
        self.text.read_blocks(self.layout.start, move |text| dialect.find_record_boundary(text))
    }

    /// Resolves the column formats, scanning the whole file if the sample is ambiguous.
    fn infer_formats(&mut self) -> Result<()> {
        self.check_declared()?;
        if self.resolve_formats().is_err() {
            self.formats.clear();
            self.profile_file()?;
            self.check_declared()?;
            self.resolve_formats()?;
        }
        Ok(())
    }

    fn check_declared(&self) -> Result<()> {
        for (column, profile) in self.profiles.iter().enumerate() {
            let mismatch = profile.mismatch.as_ref().filter(|_| profile.is_text());
            if let (Some(SampleField { line, field }), Some(_)) = (mismatch, &self.declared[column])
            {
                return Err(self.make_mismatch_error(column, *line, field));
            }
        }
        Ok(())
    }

    fn make_mismatch_error(&self, column: usize, line: u64, field: &[u8]) -> Error {
        let (name, field) = (&self.layout.names[column], format_excerpt(field));
        error!(
            Schema,
            "column {name:?}, line {line}: {field} does not fit {}",
            self.data_type(column)
        )
    }

    fn resolve_formats(&mut self) -> Result<()> {
        let conventions =
            FileConventions::infer(&self.profiles, self.layout.dialect.delimiter, &self.options);
        let (mut formats, mut warnings) = (Vec::new(), Vec::new());
        for (column, profile) in self.profiles.iter().enumerate() {
            let name = &self.layout.names[column];
            let (format, warning) = conventions.resolve_format(name, profile)?;
            warnings.extend(warning);
            match (format, &profile.mismatch) {
                (ColumnFormat::Text, Some(SampleField { line, field }))
                    if (self.layout.classes[column].is_typed()
                        && !number::is_identifier(field))
                        || number::has_unit(field) =>
                {
                    let field = format_excerpt(field);
                    let cause =
                        format!("column {name:?} is text because line {line} contains {field}");
                    warnings.push(
                        Message::new(cause)
                            .with_text("; see ")
                            .with_option("null_values")
                            .with_text(" and ")
                            .with_option("types"),
                    );
                }
                (ColumnFormat::Text | ColumnFormat::Empty, _) => {}
                _ => self.null_markers |= profile.null_markers,
            }
            formats.push(format);
        }
        (self.formats, self.type_warnings) = (formats, warnings);
        Ok(())
    }

    /// Updates the profiles from every block that does not match the current formats.
    fn profile_file(&mut self) -> Result<()> {
        let mut merged = self.profiles.clone();
        let profile_block = |block| {
            let rows = DataRows::from_block(block, &self.layout, &self.options)?;
            let mut profiles = self.profiles.clone();
            for (column, profile) in profiles.iter_mut().enumerate() {
                let fields = rows.column(column);
                let matches_format = |&format| {
                    format == ColumnFormat::Text
                        || self.make_converter(column, format).convert(fields).is_ok()
                };
                if !self.formats.get(column).is_some_and(matches_format) {
                    profile.observe(fields, &self.options);
                }
            }
            Ok(profiles)
        };
        for profiles in self.read_blocks()?.parse_parallel(profile_block) {
            merged.iter_mut().zip(profiles?).for_each(|(merged, later)| merged.merge(later));
        }
        self.profiles = merged;
        Ok(())
    }

    fn data_type(&self, column: usize) -> DataType {
        self.declared[column].clone().unwrap_or_else(|| self.formats[column].data_type())
    }

    fn make_converter(&self, column: usize, format: ColumnFormat) -> ColumnConverter<'_> {
        ColumnConverter {
            format,
            declared: self.declared[column].as_ref(),
            options: &self.options,
            markers_in_text: self.null_markers,
            quotes_are_significant: self.layout.quotes_are_significant,
        }
    }

    fn parse_batch(&self, block: Block, schema: &SchemaRef) -> Result<RecordBatch> {
        let mut rows = DataRows::from_block(block, &self.layout, &self.options)?;
        let (mut columns, mut in_typed, mut in_text) = (Vec::new(), 0, 0);
        for (column, &format) in self.formats.iter().enumerate() {
            let fields = rows.column(column);
            let converted = self.make_converter(column, format).convert(fields);
            let (array, null_markers) = converted.map_err(|row| {
                self.make_mismatch_error(column, fields.line(row), fields.trimmed(row))
            })?;
            *(if format == ColumnFormat::Text { &mut in_text } else { &mut in_typed }) |=
                null_markers;
            columns.push(array);
        }
        let mut statistics = self.statistics.lock();
        statistics.markers_in_typed |= in_typed;
        statistics.markers_in_text |= in_text;
        statistics.blank_count += rows.blank_count;
        statistics.comment_count += rows.comment_count;
        statistics.first_comment_line =
            statistics.first_comment_line.into_iter().chain(rows.first_comment_line).min();
        statistics.footer_warning = rows.footer_warning.take().or(statistics.footer_warning.take());
        if statistics.markers_in_typed & statistics.markers_in_text & !self.null_markers != 0 {
            bail!(Schema, "a null marker was parsed as text");
        }
        build_batch(schema, columns, rows.len())
    }
}

impl SourceReader for CsvReader {
    fn schema(&self) -> SchemaRef {
        let make_field = |(column, name)| Field::new(name, self.data_type(column), true);
        Arc::new(Schema::new(
            self.layout.names.iter().enumerate().map(make_field).collect::<Vec<_>>(),
        ))
    }

    fn read(&self, target_schema: &Schema) -> Result<BatchStream> {
        *self.statistics.lock() = PassStatistics::default();
        let mut csv = self.clone();
        let string_columns =
            target_schema.fields().iter().filter(|field| field.data_type().is_string());
        let string_columns: std::collections::HashSet<_> =
            string_columns.map(|field| field.name()).collect();
        for (format, name) in csv.formats.iter_mut().zip(&self.layout.names) {
            if *format != ColumnFormat::Empty && string_columns.contains(name) {
                *format = ColumnFormat::Text;
            }
        }
        let schema = csv.schema();
        read_ahead(Box::new(
            self.read_blocks()?.parse_parallel(move |block| csv.parse_batch(block, &schema)),
        ))
    }

    fn infers_types(&self) -> bool {
        true
    }

    fn widen_types(&mut self) -> Result<bool> {
        let previous = (self.formats.clone(), self.null_markers);
        // The failed pass may still be running, and must not count towards the next.
        let statistics = std::mem::take(&mut self.statistics);
        self.null_markers |= statistics.lock().markers_in_typed;
        self.profile_file()?;
        self.infer_formats()?;
        Ok((&self.formats, self.null_markers) != (&previous.0, previous.1))
    }

    fn warnings(&self) -> Vec<Message> {
        let statistics = self.statistics.lock();
        let PassStatistics { blank_count, comment_count, .. } = *statistics;
        let blank_count = (blank_count > 0).then(|| {
            Message::new(format_args!("skipped rows without values: {blank_count}; "))
                .with_option("keep_blank_rows")
                .with_text(" keeps them")
        });
        let comment_count =
            statistics.first_comment_line.filter(|_| self.options.comment.is_none()).map(|line| {
                Message::new(format_args!("skipped comments among the rows: {comment_count}, "))
                    .with_text(format_args!("from line {line}; "))
                    .with_option_value("comment", "")
                    .with_text(" keeps them")
            });
        let unescaped = (statistics.markers_in_text & convert::UNESCAPED_BIT != 0).then(|| {
            Message::new("dropped the apostrophe before text such as '=A1; ")
                .with_option("verbatim")
                .with_text(" keeps it")
        });
        let inference_warnings =
            self.text.warning.iter().chain(&self.layout.warnings).chain(&self.type_warnings);
        inference_warnings
            .chain(&statistics.footer_warning)
            .cloned()
            .chain(blank_count)
            .chain(comment_count)
            .chain(unescaped)
            .collect()
    }
}
