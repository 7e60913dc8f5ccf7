//! Converts HEC-RAS's ESRI WKT projection to the PROJJSON that GeoParquet requires.
//!
//! The `wkt` crate parses geometries only, and PROJ is a system library.

use serde_json::{Value, json};

/// ESRI's names for datums, and EPSG's. Without the latter, transformations would be approximate.
const DATUMS: [(&str, &str); 7] = [
    ("D_North_American_1983", "North American Datum 1983"),
    ("D_North_American_1927", "North American Datum 1927"),
    ("D_North_American_1983_HARN", "NAD83 (High Accuracy Reference Network)"),
    ("D_NAD_1983_2011", "NAD83 (National Spatial Reference System 2011)"),
    (
        "D_NAD83_National_Spatial_Reference_System_2011",
        "NAD83 (National Spatial Reference System 2011)",
    ),
    ("D_WGS_1984", "World Geodetic System 1984"),
    ("D_ETRS_1989", "European Terrestrial Reference System 1989"),
];

/// ESRI's name for a method or a parameter, then EPSG's name and code.
type EpsgMapping = (&'static str, &'static str, u32);

const NATURAL_ORIGIN: &[EpsgMapping] = &[
    ("latitude_of_origin", "Latitude of natural origin", 8801),
    ("central_meridian", "Longitude of natural origin", 8802),
    ("scale_factor", "Scale factor at natural origin", 8805),
    ("false_easting", "False easting", 8806),
    ("false_northing", "False northing", 8807),
];

const TWO_PARALLELS: &[EpsgMapping] = &[
    ("latitude_of_origin", "Latitude of false origin", 8821),
    ("central_meridian", "Longitude of false origin", 8822),
    ("standard_parallel_1", "Latitude of 1st standard parallel", 8823),
    ("standard_parallel_2", "Latitude of 2nd standard parallel", 8824),
    ("false_easting", "Easting at false origin", 8826),
    ("false_northing", "Northing at false origin", 8827),
];

/// The projection methods of nearly all state plane and UTM zones.
const METHODS: [(EpsgMapping, &[EpsgMapping]); 3] = [
    (("Transverse_Mercator", "Transverse Mercator", 9807), NATURAL_ORIGIN),
    (("Lambert_Conformal_Conic", "Lambert Conic Conformal (2SP)", 9802), TWO_PARALLELS),
    (("Albers", "Albers Equal Area", 9822), TWO_PARALLELS),
];

/// The name and the leading numbers of each `KEYWORD["name",1,2...` in the text.
fn find_nodes<'a>(text: &'a str, keyword: &str) -> Vec<(&'a str, Vec<f64>)> {
    let parse_node = |rest: &'a str| {
        let (name, rest) = rest.split_once('"')?;
        let numbers =
            rest.split(']').next()?.split(',').skip(1).map_while(|part| part.trim().parse().ok());
        Some((name, numbers.collect()))
    };
    text.split(&format!("{keyword}[\"")).skip(1).filter_map(parse_node).collect()
}

/// The linear unit of a projected coordinate system, in metres.
pub fn parse_metres_per_unit(text: &str) -> Option<f64> {
    find_nodes(text, "UNIT").get(1)?.1.first().copied()
}

/// Returns PROJJSON if all of `text` is supported, and otherwise `text`, which PROJ also parses.
pub fn to_crs(text: &str) -> Value {
    to_projjson(text).unwrap_or_else(|| text.into())
}

fn to_projjson(text: &str) -> Option<Value> {
    let find_first = |keyword| find_nodes(text, keyword).into_iter().next();
    let (datum, projection) = (find_first("DATUM")?.0, find_first("PROJECTION")?.0);
    let datum = DATUMS.iter().find(|entry| entry.0 == datum)?.1;
    let (method, mappings) = METHODS.iter().find(|(method, _)| method.0 == projection)?;
    let (ellipsoid, dimensions) = find_first("SPHEROID")?;
    let (units, parameters) = (find_nodes(text, "UNIT"), find_nodes(text, "PARAMETER"));
    let is_supported = units.len() == 2
        && units[0].0.eq_ignore_ascii_case("degree")
        && find_first("PRIMEM")?.1 == [0.0];
    if !is_supported || parameters.len() != mappings.len() {
        return None;
    }
    let length_unit = match parse_metres_per_unit(text)? {
        1.0 => json!("metre"),
        metres => json!({ "type": "LinearUnit", "name": units[1].0, "conversion_factor": metres }),
    };
    let id = |code: u32| json!({ "authority": "EPSG", "code": code });
    let parameter = |&(esri, name, code): &EpsgMapping| {
        let value = parameters.iter().find(|(key, _)| key.eq_ignore_ascii_case(esri))?.1.first()?;
        let unit = match esri {
            "scale_factor" => json!("unity"),
            "false_easting" | "false_northing" => length_unit.clone(),
            _ => json!("degree"),
        };
        Some(json!({ "name": name, "value": value, "unit": unit, "id": id(code) }))
    };
    let axes = |subtype: &str, names: [[&str; 2]; 2], unit: Value| {
        let axis = |([name, abbreviation], direction): ([&str; 2], &str)| json!({ "name": name, "abbreviation": abbreviation, "direction": direction, "unit": unit });
        json!({ "subtype": subtype, "axis": [axis((names[0], "east")), axis((names[1], "north"))] })
    };
    Some(json!({
        "type": "ProjectedCRS",
        "name": find_first("PROJCS")?.0,
        "base_crs": {
            "type": "GeographicCRS",
            "name": find_first("GEOGCS")?.0,
            "datum": {
                "type": "GeodeticReferenceFrame",
                "name": datum,
                "ellipsoid": { "name": ellipsoid, "semi_major_axis": dimensions.first()?, "inverse_flattening": dimensions.get(1)? },
            },
            "coordinate_system": axes("ellipsoidal", [["Longitude", "lon"], ["Latitude", "lat"]], json!("degree")),
        },
        "conversion": {
            "name": method.1,
            "method": { "name": method.1, "id": id(method.2) },
            "parameters": mappings.iter().map(parameter).collect::<Option<Vec<_>>>()?,
        },
        "coordinate_system": axes("Cartesian", [["Easting", "E"], ["Northing", "N"]], length_unit.clone()),
    }))
}
