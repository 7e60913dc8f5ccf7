//! Units. A dataset's unit attribute takes precedence over the file's flags, which often conflict.

use h5table::Result;

use crate::Plan;
use crate::hdf::{self, Hdf};
use crate::layout::{MESH_SERIES, MESH_SUMMARIES, PEAK_STAGE, STAGE};

/// Attributes whose first string is the unit. Before 6.0 the attribute is named for the quantity.
const UNIT_ATTRIBUTES: [&str; 9] = [
    "Units per row",
    "Units",
    "WSEL",
    "Depth",
    "Velocity",
    "Face Normal Velocity",
    "Flow",
    "Shear Stress",
    "Face Normal Shear Stress",
];

/// Reads the unit of a dataset's values, verbatim.
pub fn read_units(hdf: &Hdf, path: &str) -> Result<Option<String>> {
    let names = hdf.attribute_names(path)?;
    let attribute =
        UNIT_ATTRIBUTES.iter().find_map(|label| names.iter().find(|name| name == label));
    match attribute.or_else(|| names.iter().find(|name| name.starts_with("Row 0:"))) {
        Some(name) => hdf::read_string_attribute(hdf, path, name),
        None => Ok(hdf::read_string_list_attribute(hdf, path, "Variable_Unit")?.into_iter().nth(1)),
    }
}

/// The unit that a model measures lengths in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LengthUnit {
    Metres,
    Feet,
}

impl LengthUnit {
    fn parse(label: &str) -> Option<Self> {
        match label.to_lowercase().as_str() {
            "m" | "meters" | "si units" => Some(Self::Metres),
            "ft" | "feet" | "us customary" => Some(Self::Feet),
            _ => None,
        }
    }

    pub fn symbol(self) -> &'static str {
        ["m", "ft"][self as usize]
    }
}

impl Plan {
    /// The length unit on the first water surface that has one.
    fn read_stage_unit(&self, hdf: &Hdf) -> Result<Option<LengthUnit>> {
        for mesh in self.meshes() {
            for (group, name) in [(MESH_SERIES, STAGE), (MESH_SUMMARIES, PEAK_STAGE)] {
                let path = format!("{group}/{}/{name}", mesh.name());
                if hdf::object_exists(hdf, &path)?
                    && let Some(label) = read_units(hdf, &path)?
                {
                    return Ok(LengthUnit::parse(&label));
                }
            }
        }
        Ok(None)
    }

    pub(crate) fn read_length_unit(&self, hdf: &Hdf) -> Result<Option<LengthUnit>> {
        let flag = hdf::read_string_attribute(hdf, "/", "Units System")?;
        Ok(self.read_stage_unit(hdf)?.or(flag.as_deref().and_then(LengthUnit::parse)))
    }

    /// The length unit followed by `suffix`, such as `/s`.
    pub(crate) fn format_length_unit(&self, hdf: &Hdf, suffix: &str) -> Result<Option<String>> {
        Ok(self.read_length_unit(hdf)?.map(|unit| format!("{}{suffix}", unit.symbol())))
    }

    /// The model's unit of length, `m` or `ft`, if the file specifies it.
    pub fn length_unit(&self) -> Result<Option<String>> {
        self.with_container(|hdf| self.format_length_unit(hdf, ""))
    }

    /// A message for each flag or attribute in the file that contradicts [`Self::length_unit`].
    pub fn unit_conflicts(&self) -> Result<Vec<String>> {
        self.with_container(|hdf| {
            let Some(unit) = self.read_length_unit(hdf)? else { return Ok(Vec::new()) };
            let to_unit = |is_metric| if is_metric { LengthUnit::Metres } else { LengthUnit::Feet };
            let root = hdf::read_string_attribute(hdf, "/", "Units System")?
                .as_deref()
                .and_then(LengthUnit::parse);
            let geometry = hdf::read_string_attribute(hdf, "/Geometry", "SI Units")?
                .map(|flag| to_unit(flag == "True"));
            let projection =
                self.projection()?.as_deref().and_then(crate::geo::parse_metres_per_unit);
            let declarations = [
                ("the Units System attribute", root),
                ("the geometry's SI Units flag", geometry),
                ("the projection", projection.map(|metres| to_unit(metres == 1.0))),
            ];
            let mut conflicts = Vec::new();
            for (origin, declared_unit) in declarations {
                if let Some(declared_unit) =
                    declared_unit.filter(|declared_unit| *declared_unit != unit)
                {
                    conflicts.push(format!(
                        "{origin} says {}, but results are in {}",
                        declared_unit.symbol(),
                        unit.symbol()
                    ));
                }
            }
            for mesh in self.meshes() {
                let path = format!("{MESH_SERIES}/{}/Cell Volume", mesh.name());
                if hdf::object_exists(hdf, &path)?
                    && read_units(hdf, &path)?.as_deref().and_then(LengthUnit::parse).is_some()
                {
                    conflicts
                        .push(format!("Cell Volume of {} is labelled as a length", mesh.name()));
                }
            }
            Ok(conflicts)
        })
    }
}
