//! Geometry columns: well-known binary (WKB) with GeoArrow and GeoParquet metadata.

mod geojson;
mod projection;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{BinaryBuilder, RecordBatch};
use arrow::datatypes::{DataType, Field};
use h5table::array::Metadata;
use h5table::{Result, error};
use serde_json::{Value, json};

pub use geojson::write_geojson;
pub use projection::parse_metres_per_unit;

use crate::layout::Location;
use crate::plane::Point;
use crate::table::TableBuilder;
use crate::{CellGeometry, Mesh};

const GEOMETRY_COLUMN: &str = "geometry";
/// The metadata key for the projection as the result file gives it.
const PROJECTION_KEY: &str = "projection";

/// The geometry of one element. A polygon has one ring.
pub enum Geometry {
    Point(Point),
    Line(Vec<Point>),
    Polygon(Vec<Point>),
}

impl Geometry {
    /// The geometry of mesh element `id`. Ghost cells have no polygon, and may have no centre.
    pub fn from_element(
        mesh: &Mesh,
        location: Location,
        id: usize,
        cell_geometry: CellGeometry,
    ) -> Result<Option<Self>> {
        Ok(match (location, cell_geometry) {
            (Location::Cells, CellGeometry::Centres) => {
                mesh.centres()?.get(id).copied().map(Self::Point)
            }
            (Location::Cells, CellGeometry::Polygons) => {
                let outlines = mesh.outlines()?;
                (id < mesh.require_cell_count()?)
                    .then(|| outlines.build_cell_ring(id))
                    .filter(|ring| ring.len() > 3)
                    .map(Self::Polygon)
            }
            (Location::Faces, _) => {
                let outlines = mesh.outlines()?;
                (id < outlines.face_count()).then(|| Self::Line(outlines.build_face_line(id)))
            }
            (Location::Nodes, _) => {
                return Err(error!(Unsupported, "geometry is not supported for node results"));
            }
        })
    }

    fn type_name(&self) -> &'static str {
        match self {
            Self::Point(_) => "Point",
            Self::Line(_) => "LineString",
            Self::Polygon(_) => "Polygon",
        }
    }

    // The `wkb` crate would add several dependencies to replace these two short functions.
    fn to_wkb(&self) -> Vec<u8> {
        let (header, points) = match self {
            Self::Point(point) => (vec![1], std::slice::from_ref(point)),
            Self::Line(points) => (vec![2, points.len() as u32], &points[..]),
            Self::Polygon(ring) => (vec![3, 1, ring.len() as u32], &ring[..]),
        };
        let header = [1].into_iter().chain(header.into_iter().flat_map(u32::to_le_bytes));
        header.chain(points.as_flattened().iter().flat_map(|value| value.to_le_bytes())).collect()
    }

    /// Parses the output of [`Self::to_wkb`].
    fn from_wkb(wkb: &[u8]) -> Option<Self> {
        let points = |header: usize| {
            let values: Vec<_> =
                wkb.get(header..)?.as_chunks().0.iter().copied().map(f64::from_le_bytes).collect();
            Some(values.as_chunks().0.to_vec())
        };
        match wkb {
            [1, 1, ..] => points(5)?.pop().map(Self::Point),
            [1, 2, ..] => points(9).map(Self::Line),
            [1, 3, ..] => points(13).map(Self::Polygon),
            _ => None,
        }
    }
}

/// Appends the geometry column and builds the record batch.
pub fn finish_with_geometry(
    builder: TableBuilder,
    geometries: impl Iterator<Item = Result<Option<Geometry>>>,
    projection: Option<String>,
    mut metadata: Metadata,
) -> Result<RecordBatch> {
    let (mut column, mut types) = (BinaryBuilder::new(), BTreeSet::new());
    for geometry in geometries {
        let geometry = geometry?;
        types.extend(geometry.as_ref().map(Geometry::type_name));
        column.append_option(geometry.map(|geometry| geometry.to_wkb()));
    }
    // A null `crs` means unknown, whereas a missing one means longitude and latitude.
    let crs = projection.as_deref().map_or(Value::Null, projection::to_crs);
    let field =
        Field::new(GEOMETRY_COLUMN, DataType::Binary, true).with_metadata(Metadata::from([
            ("ARROW:extension:name".into(), "geoarrow.wkb".into()),
            (
                "ARROW:extension:metadata".into(),
                if crs.is_null() { json!({}) } else { json!({ "crs": crs }) }.to_string(),
            ),
        ]));
    let column_metadata =
        json!({ GEOMETRY_COLUMN: { "encoding": "WKB", "geometry_types": types, "crs": crs } });
    let geo = json!({ "version": "1.1.0", "primary_column": GEOMETRY_COLUMN, "columns": column_metadata });
    metadata.insert("geo".into(), geo.to_string());
    metadata.extend(projection.map(|text| (PROJECTION_KEY.into(), text)));
    builder.with_field(field, Arc::new(column.finish())).finish(metadata)
}
