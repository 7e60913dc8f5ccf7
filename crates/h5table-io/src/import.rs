//! Reads any number of sources as one stream.
//!
//! The types of a text file are inferred from its first block, so it is normally read once. If a
//! later value does not match its type, the pass fails, inference scans the whole file, and a new
//! pass starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};

use super::combine::{conform_batch, unify_schemas};
use super::csv::CsvReader;
use super::ipc::IpcReader;
use super::json::JsonReader;
#[cfg(feature = "parquet")]
use super::parquet::ParquetReader;
use super::source::InputFile;
use super::{Event, Format, ReadOptions, Source};
use crate::{Batches, ErrorKind, Message, Result, bail, parallel};

pub(super) type BatchStream = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// One source in one format.
pub(super) trait SourceReader: Send + Sync {
    /// The schema inferred so far.
    fn schema(&self) -> SchemaRef;

    /// Starts a pass, which fails with `ErrorKind::Schema` on a value that may need a wider type.
    /// If the reader [infers types](Self::infers_types), the string columns of `target_schema` are
    /// read as strings.
    fn read(&self, target_schema: &Schema) -> Result<BatchStream>;

    /// Whether the types are inferred from text rather than declared by the file.
    fn infers_types(&self) -> bool {
        false
    }

    /// Infers types from the whole source. Returns whether another pass would parse it differently.
    fn widen_types(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// The warnings of the last pass.
    fn warnings(&self) -> Vec<Message> {
        Vec::new()
    }
}

pub(super) struct OpenSource {
    pub name: String,
    pub reader: Box<dyn SourceReader>,
    bytes: u64,
    position: Arc<AtomicU64>,
}

/// Runs `consume` on the rows of `sources` as one stream, with columns matched by name.
///
/// If a type changes after the first block of a CSV or JSON file, the stream fails and `consume`
/// runs again with wider types. `consume` must therefore propagate the stream's error and roll back
/// its effects.
pub fn import<T>(
    sources: &[Source],
    options: &ReadOptions,
    mut consume: impl FnMut(Batches) -> Result<T>,
) -> Result<T> {
    let readers = open_sources(sources, options)?;
    let readers = Arc::new(parking_lot::RwLock::new(readers));
    loop {
        let (schema, mut warnings) = unify_schemas(&readers.read(), options)?;
        let mismatch_index = Arc::new(AtomicUsize::new(usize::MAX));
        let pass = ImportPass {
            readers: readers.clone(),
            schema: schema.clone(),
            options: options.clone(),
            total: readers.read().iter().map(|source| source.bytes).sum(),
            done: 0,
            source_index: 0,
            stream: None,
            mismatch_index: mismatch_index.clone(),
        };
        let error = match consume(Batches::new(schema, pass)) {
            Ok(result) => {
                for OpenSource { name, reader, .. } in readers.read().iter() {
                    let prefix = Message::new(format_args!("{name}: "));
                    for warning in reader.warnings() {
                        warnings.push(prefix.clone().with_message(&warning));
                    }
                }
                for warning in warnings {
                    options.emit_event(Event::Warning(warning));
                }
                return Ok(result);
            }
            Err(error) => error,
        };
        // Widen the later sources too, since each could otherwise cost another pass.
        let mut readers = readers.write();
        for (index, source) in
            readers.iter_mut().skip(mismatch_index.load(Ordering::Relaxed)).enumerate()
        {
            let widened =
                source.reader.widen_types().map_err(|error| error.in_file(&source.name))?;
            if index == 0 && !widened {
                return Err(error);
            }
        }
        if mismatch_index.load(Ordering::Relaxed) == usize::MAX {
            return Err(error);
        }
    }
}

fn open_sources(sources: &[Source], options: &ReadOptions) -> Result<Vec<OpenSource>> {
    let mut readers: Vec<OpenSource> = Vec::new();
    for source in sources {
        let inputs = match source {
            Source::Path(path) => InputFile::expand(path)?,
            Source::Stdin => InputFile::stdin()?,
            Source::Batches(name, open_batches) => {
                let reader = Box::new(BatchSourceReader {
                    schema: open_batches()?.schema(),
                    open_batches: open_batches.clone(),
                });
                readers.push(OpenSource {
                    name: name.clone(),
                    reader,
                    bytes: 0,
                    position: Arc::default(),
                });
                continue;
            }
        };
        for input in inputs {
            parallel::check_interrupt()?;
            let name = input.name.clone();
            let reference_schema =
                options.schema.clone().or_else(|| Some(readers.first()?.reader.schema()));
            readers.push(
                open_file(input, options, reference_schema).map_err(|error| error.in_file(name))?,
            );
        }
    }
    if readers.is_empty() {
        bail!(Invalid, "expected at least one source to import");
    }
    Ok(readers)
}

/// `reference_schema` is the schema of the target table, or else of the first source.
fn open_file(
    input: InputFile,
    options: &ReadOptions,
    reference_schema: Option<SchemaRef>,
) -> Result<OpenSource> {
    let format = options.format.map_or_else(|| input.detect_format(), Ok)?;
    let needs_random_access =
        matches!(format, Format::Parquet | Format::Arrow | Format::ArrowStream);
    let input = if needs_random_access { input.decompress()? } else { input };
    let (name, bytes, position) = (input.name.clone(), input.bytes, input.position.clone());
    let reader: Box<dyn SourceReader> = match format {
        Format::Csv | Format::Tsv => {
            Box::new(CsvReader::open(input, options, reference_schema.as_deref())?)
        }
        Format::Json | Format::JsonLines => Box::new(JsonReader::open(input, options)?),
        #[cfg(not(feature = "parquet"))]
        Format::Parquet => bail!(Unsupported, "reading Parquet requires the `parquet` feature"),
        #[cfg(feature = "parquet")]
        Format::Parquet => Box::new(ParquetReader::open(input, options)?),
        Format::Arrow | Format::ArrowStream => Box::new(IpcReader::open(input)?),
        Format::Table => bail!(Unsupported, "the table format is for output only"),
    };
    Ok(OpenSource { name, reader, bytes, position })
}

struct BatchSourceReader {
    schema: SchemaRef,
    open_batches: Arc<dyn Fn() -> Result<Batches> + Send + Sync>,
}

impl SourceReader for BatchSourceReader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn read(&self, _: &Schema) -> Result<BatchStream> {
        Ok(Box::new((self.open_batches)()?))
    }
}

/// One sequential pass over all sources.
struct ImportPass {
    readers: Arc<parking_lot::RwLock<Vec<OpenSource>>>,
    schema: SchemaRef,
    options: ReadOptions,
    total: u64,
    done: u64,
    source_index: usize,
    stream: Option<BatchStream>,
    /// The index of the source with a type mismatch, or `usize::MAX`.
    mismatch_index: Arc<AtomicUsize>,
}

impl ImportPass {
    fn read_next_batch(&mut self, source: &OpenSource) -> Result<Option<RecordBatch>> {
        parallel::check_interrupt()?;
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => self.stream.insert(source.reader.read(&self.schema)?),
        };
        let batch = stream.next().transpose().inspect_err(|error| {
            if *error.kind() == ErrorKind::Schema {
                self.mismatch_index.store(self.source_index, Ordering::Relaxed);
            }
        })?;
        let done = self.done + source.position.load(Ordering::Relaxed).min(source.bytes);
        self.options.emit_event(Event::Progress { done, total: self.total });
        batch.map(|batch| conform_batch(&batch, &self.schema)).transpose()
    }
}

impl Iterator for ImportPass {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let readers = self.readers.clone();
        let readers = readers.read();
        loop {
            let source = readers.get(self.source_index)?;
            match self.read_next_batch(source) {
                Ok(Some(batch)) if batch.num_rows() == 0 => {}
                Ok(Some(batch)) => return Some(Ok(batch)),
                Ok(None) => {
                    self.stream = None;
                    self.done += source.bytes;
                    self.source_index += 1;
                }
                Err(error) => {
                    self.stream = None;
                    self.source_index = readers.len();
                    return Some(Err(error.in_file(&source.name)));
                }
            }
        }
    }
}
