//! Writes tables with geometry as GeoJSON.
//!
//! The `geojson` crate needs a JSON map per feature, whereas Arrow serializes properties directly.

use std::io::Write;

use arrow::array::{AsArray, RecordBatch};
use arrow::json::LineDelimitedWriter;
use h5table::{Result, error};
use serde_json::json;

use super::{GEOMETRY_COLUMN, Geometry, PROJECTION_KEY};

/// Writes a feature for each row of a table that has geometry.
///
/// Coordinates are not reprojected. The projection is written as a `crs` member, which GDAL and
/// QGIS read.
pub fn write_geojson(table: &RecordBatch, out: &mut dyn Write) -> Result<()> {
    let geometries =
        table.column_by_name(GEOMETRY_COLUMN).and_then(|column| column.as_binary_opt::<i32>());
    let geometries = geometries
        .ok_or_else(|| error!(Invalid, "GeoJSON requires a binary {GEOMETRY_COLUMN:?} column"))?;
    let mut properties = table.clone();
    properties.remove_column(table.schema().index_of(GEOMETRY_COLUMN)?);
    let mut writer = LineDelimitedWriter::new(Vec::new());
    writer.write(&properties)?;
    let properties = writer.into_inner();

    write!(out, r#"{{"type":"FeatureCollection","#)?;
    if let Some(projection) = table.schema().metadata().get(PROJECTION_KEY) {
        write!(
            out,
            r#""crs":{},"#,
            json!({ "type": "name", "properties": { "name": projection } })
        )?;
    }
    write!(out, r#""features":["#)?;
    for (row, (wkb, properties)) in
        geometries.iter().zip(properties.split(|&byte| byte == b'\n')).enumerate()
    {
        let geometry = wkb.and_then(Geometry::from_wkb).map(|geometry| {
            let coordinates = match &geometry {
                Geometry::Point(point) => json!(point),
                Geometry::Line(points) => json!(points),
                Geometry::Polygon(ring) => json!([ring]),
            };
            json!({ "type": geometry.type_name(), "coordinates": coordinates })
        });
        let separator = if row == 0 { "\n" } else { ",\n" };
        write!(
            out,
            r#"{separator}{{"type":"Feature","geometry":{},"properties":"#,
            json!(geometry)
        )?;
        out.write_all(properties)?;
        write!(out, "}}")?;
    }
    Ok(writeln!(out, "\n]}}")?)
}
