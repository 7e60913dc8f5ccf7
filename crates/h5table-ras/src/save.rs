//! Writes results and figures to files. The path's extension selects the format.

use std::io::{BufWriter, Write};
use std::path::Path;

use h5table::{Batches, Result, error, io};

use crate::Figure;
use crate::geo::write_geojson;

fn get_extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Whether `path` ends in `.png` or `.svg`, in any case.
pub fn is_image_path(path: impl AsRef<Path>) -> bool {
    ["png", "svg"].contains(&get_extension(path.as_ref()).as_str())
}

/// Whether `path` ends in `.geojson`, in any case.
pub fn is_geojson_path(path: impl AsRef<Path>) -> bool {
    get_extension(path.as_ref()) == "geojson"
}

/// Writes a result as GeoJSON, as a hydrograph, or in a format of [`io::export_to_path`].
/// With geometry, Parquet is GeoParquet.
pub fn save_result(result: impl Into<Batches>, path: impl AsRef<Path>) -> Result<()> {
    let (result, path) = (result.into(), path.as_ref());
    if is_image_path(path) {
        Figure::hydrograph(&result.concat()?)?.save(path)
    } else if is_geojson_path(path) {
        let table = result.concat()?;
        write_atomically(path, |writer| write_geojson(&table, writer))
    } else {
        io::export_to_path(result, path, io::ExportOptions::default()).map(drop)
    }
}

impl Figure {
    /// Writes the figure as SVG or PNG, by the extension of `path`. Other extensions are an error.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        write_atomically(path, |writer| match get_extension(path).as_str() {
            "svg" => Ok(writer.write_all(self.to_svg().as_bytes())?),
            "png" => Ok(writer.write_all(&self.to_png()?)?),
            other => Err(error!(Invalid, "image extension must be .svg or .png, got {other:?}")),
        })
    }
}

fn write_atomically(
    path: &Path,
    write_content: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let result = io::replace_file(path, |file| {
        let mut writer = BufWriter::new(file);
        write_content(&mut writer)?;
        Ok(writer.flush()?)
    });
    result.map_err(|error| error.in_file(path.display()))
}
