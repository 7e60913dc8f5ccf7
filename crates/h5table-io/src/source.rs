//! Resolves sources to regular files that can be read repeatedly.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tempfile::{NamedTempFile, TempPath};

use super::Format;
use crate::{Batches, Error, Result, bail, error, parallel};

/// An input of an import.
#[derive(Clone)]
pub enum Source {
    /// A file, a zip archive, a directory, or a glob pattern.
    Path(PathBuf),
    /// Standard input. It is copied to a temporary file, since types may need a second pass.
    Stdin,
    /// Record batches: a name for messages, and a function that opens a new stream for each pass.
    Batches(String, Arc<dyn Fn() -> Result<Batches> + Send + Sync>),
}

impl<P: AsRef<Path>> From<P> for Source {
    fn from(path: P) -> Self {
        Self::Path(path.as_ref().to_owned())
    }
}

/// One regular file.
#[derive(Clone)]
pub(super) struct InputFile {
    pub name: String,
    pub bytes: u64,
    /// How many of `bytes` the current pass has read.
    pub position: Arc<AtomicU64>,
    path: PathBuf,
    _temp_path: Option<Arc<TempPath>>,
}

const HDF5_SIGNATURE: &[u8; 8] = b"\x89HDF\r\n\x1a\n";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const UNSUPPORTED_SIGNATURES: [(&[u8], &str); 7] = [
    (HDF5_SIGNATURE, "an HDF5 file, which must be named by its own path"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (b"\xfd7zXZ\0", "compressed with xz; decompress it first"),
    (b"BZh91AY", "compressed with bzip2; decompress it first"),
    (b"SQLite format 3", "an SQLite database; export the table as CSV"),
    (b"%PDF-", "a PDF document"),
    (b"FEA1", "a Feather file of version 1; save it again as version 2"),
];

impl InputFile {
    /// Expands `path` to the files of its directory, glob pattern or zip archive.
    pub fn expand(path: &Path) -> Result<Vec<Self>> {
        let name = path.display().to_string();
        let mut inputs = Vec::new();
        for file in list_files(path).map_err(|error| error.in_file(&name))? {
            let name = file.display().to_string();
            let members = Self::from_path(file, name.clone()).and_then(Self::unzip);
            inputs.extend(members.map_err(|error| error.in_file(name))?);
        }
        Ok(inputs)
    }

    /// The files on standard input: one, unless it is an archive.
    pub fn stdin() -> Result<Vec<Self>> {
        let name = "standard input";
        let inputs =
            Self::copy_to_temp_file(std::io::stdin().lock(), name.into()).and_then(Self::unzip);
        inputs.map_err(|error| error.in_file(name))
    }

    fn from_path(path: PathBuf, name: String) -> Result<Self> {
        let file = File::open(&path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Self::copy_to_temp_file(file, name);
        }
        Ok(Self { name, bytes: metadata.len(), position: Arc::default(), path, _temp_path: None })
    }

    fn copy_to_temp_file(mut reader: impl Read, name: String) -> Result<Self> {
        let mut temp_file = NamedTempFile::with_prefix("h5table-")?;
        let mut buffer = vec![0; 1 << 20];
        loop {
            parallel::check_interrupt()?;
            match reader.read(&mut buffer) {
                Ok(0) => break,
                Ok(length) => temp_file.write_all(&buffer[..length])?,
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        let temp_file = temp_file.into_temp_path();
        let input = Self::from_path(temp_file.to_path_buf(), name)?;
        Ok(Self { _temp_path: Some(Arc::new(temp_file)), ..input })
    }

    fn unzip(self) -> Result<Vec<Self>> {
        if !read_prefix(self.open_file()?)?.starts_with(ZIP_MAGIC) {
            return Ok(vec![self]);
        }
        let convert_zip_error = |error| error!(Invalid, "cannot read the zip archive: {error}");
        let mut archive =
            zip::ZipArchive::new(BufReader::new(self.open_file()?)).map_err(convert_zip_error)?;
        let mut names = Vec::new();
        for name in archive.file_names() {
            names.push(name.map_err(convert_zip_error)?.into_owned());
        }
        if names.iter().any(|name| name == "[Content_Types].xml" || name == "mimetype") {
            bail!(Unsupported, "this is a spreadsheet workbook; save the sheet as CSV");
        }
        let mut members: Vec<_> = names.into_iter().enumerate().collect();
        members.retain(|(_, name)| !name.ends_with('/') && !name.split('/').any(is_hidden));
        if members.len() > 1 {
            members.retain(|(_, name)| Format::from_path(Path::new(name)).is_some());
        }
        if members.is_empty() {
            bail!(Invalid, "the archive contains no CSV, JSON, Parquet or Arrow file");
        }
        let extract = |(index, name)| {
            let member = archive.by_index(index).map_err(convert_zip_error)?;
            Self::copy_to_temp_file(member, format!("{}/{name}", self.name))
        };
        members.into_iter().map(extract).collect()
    }

    /// Opens the raw file with an independent file position.
    pub fn open_file(&self) -> Result<File> {
        Ok(File::open(&self.path)?)
    }

    /// Opens the raw file, updating `position` on each read.
    pub fn open_tracked(&self) -> Result<CountingReader> {
        self.position.store(0, Ordering::Relaxed);
        Ok(CountingReader { file: self.open_file()?, position: self.position.clone() })
    }

    /// Opens the content, decompressing gzip and Zstandard.
    pub fn open_content(&self) -> Result<Box<dyn Read + Send>> {
        let prefix = read_prefix(self.open_file()?)?;
        let raw_reader = self.open_tracked()?;
        Ok(if prefix.starts_with(GZIP_MAGIC) {
            Box::new(flate2::read::MultiGzDecoder::new(raw_reader))
        } else if prefix.starts_with(ZSTD_MAGIC) {
            Box::new(zstd::Decoder::new(raw_reader)?)
        } else {
            Box::new(raw_reader)
        })
    }

    /// Decompresses to a temporary file, if necessary, to allow random access.
    pub fn decompress(self) -> Result<Self> {
        let prefix = read_prefix(self.open_file()?)?;
        if prefix.starts_with(GZIP_MAGIC) || prefix.starts_with(ZSTD_MAGIC) {
            return Self::copy_to_temp_file(self.open_content()?, self.name);
        }
        Ok(self)
    }

    /// Detects the format from the content, or else from the file extension.
    pub fn detect_format(&self) -> Result<Format> {
        let prefix = read_prefix(self.open_content()?)?;
        if let Some((_, description)) =
            UNSUPPORTED_SIGNATURES.iter().find(|(magic, _)| prefix.starts_with(magic))
        {
            bail!(Unsupported, "this is {description}");
        }
        let visible: Vec<u8> =
            prefix.iter().copied().filter(u8::is_ascii_graphic).take(3).collect();
        Ok(match (prefix.as_slice(), visible.as_slice()) {
            ([], _) => bail!(Invalid, "the file is empty"),
            ([b'P', b'A', b'R', b'1', 0x15, ..], _) => Format::Parquet,
            ([b'A', b'R', b'R', b'O', b'W', b'1', 0, ..], _) => Format::Arrow,
            ([0xFF, 0xFF, 0xFF, 0xFF, ..], _) => Format::ArrowStream,
            (_, [b'{', b'"' | b'}', ..] | [b'[', b'{', b'"' | b'}']) => Format::Json,
            _ => Format::from_path(Path::new(&self.name)).unwrap_or(Format::Csv),
        })
    }
}

/// A file that counts the bytes read in `position`.
pub(super) struct CountingReader {
    file: File,
    position: Arc<AtomicU64>,
}

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.position.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

impl std::io::Seek for CountingReader {
    fn seek(&mut self, target: std::io::SeekFrom) -> std::io::Result<u64> {
        self.file.seek(target)
    }
}

fn read_prefix(reader: impl Read) -> Result<Vec<u8>> {
    let mut prefix = Vec::new();
    reader.take(256).read_to_end(&mut prefix)?;
    Ok(prefix)
}

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name == "__MACOSX"
}

fn list_files(path: &Path) -> Result<Vec<PathBuf>> {
    let pattern = path.to_str().filter(|text| text.contains(['*', '?']) && !path.exists());
    let mut files = Vec::new();
    if let Some(pattern) = pattern {
        for entry in glob::glob(pattern).map_err(|error| error!(Invalid, "{error}"))? {
            files.push(entry.map_err(std::io::Error::from)?);
        }
    } else if path.is_dir() {
        for entry in path.read_dir()? {
            let entry = entry?;
            let (file, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            if is_hidden(&name) || name.starts_with('_') {
                continue;
            } else if file.is_dir() {
                bail!(
                    Unsupported,
                    "found subdirectory {name:?}; select the files with a glob pattern"
                );
            } else if Format::from_path(&file).is_some() {
                files.push(file);
            }
        }
    } else {
        return Ok(vec![path.to_owned()]);
    }
    if files.is_empty() {
        let kind = crate::ErrorKind::Io(std::io::ErrorKind::NotFound);
        return Err(Error::new(kind, "found no CSV, JSON, Parquet or Arrow file"));
    }
    files.sort();
    Ok(files)
}

/// Whether the file at `path` has HDF5's signature at its start, or after a user block.
pub fn has_hdf5_signature(path: &std::path::Path) -> bool {
    use std::os::unix::fs::FileExt;
    let Ok(file) = std::fs::File::open(path) else { return false };
    let offsets = std::iter::once(0).chain((9..63).map(|power| 1 << power));
    let mut prefixes = offsets.map_while(|offset| {
        let mut prefix = [0; 8];
        file.read_exact_at(&mut prefix, offset).ok().map(|()| prefix)
    });
    prefixes.any(|prefix| prefix == *HDF5_SIGNATURE)
}
