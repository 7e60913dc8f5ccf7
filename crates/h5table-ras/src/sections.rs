//! Results along reference lines, at reference points and at steady cross sections.

use h5table::array::{ArrayView, Axis, Frame, Labels, keys};
use h5table::{Result, error};
use h5table_store::{Datatype, ObjectKind};

use crate::hdf::{self, Hdf, Records};
use crate::layout::{SERIES, STEADY_PROFILES, STEADY_SECTIONS};
use crate::plan::ResultKind;
use crate::{Plan, units};

const ADDITIONAL_GROUP: &str = "Additional Variables";

/// The groups of reference lines, reference points and cross sections, with their names in a catalog.
pub fn list_groups() -> [(&'static str, String); 3] {
    [
        ("reference_lines", format!("{SERIES}/Reference Lines")),
        ("reference_points", format!("{SERIES}/Reference Points")),
        ("cross_sections", format!("{STEADY_PROFILES}/Cross Sections")),
    ]
}

/// The paths, within `group`, of its numeric matrices.
pub fn list_variables(hdf: &Hdf, group: &str) -> Result<Vec<String>> {
    let additional =
        hdf::list_children(hdf, &format!("{group}/{ADDITIONAL_GROUP}"), ObjectKind::Dataset)?;
    let additional = additional.into_iter().map(|name| format!("{ADDITIONAL_GROUP}/{name}"));
    let mut variables = Vec::new();
    for name in hdf::list_children(hdf, group, ObjectKind::Dataset)?.into_iter().chain(additional) {
        let info = hdf.dataset(&format!("{group}/{name}"))?;
        if info.shape.len() == 2
            && matches!(info.datatype, Datatype::Float { .. } | Datatype::Int { .. })
        {
            variables.push(name);
        }
    }
    Ok(variables)
}

fn read_required_records(hdf: &Hdf, path: &str) -> Result<Records> {
    Records::read(hdf, path)?.ok_or_else(|| error!(NotFound, "the file has no {path}"))
}

impl Plan {
    /// A variable that was recorded along the reference lines, with axes `time` and `line`.
    pub fn reference_lines(&self, variable: &str) -> Result<ArrayView> {
        self.open_reference_series(&list_groups()[0].1, "line", variable)
    }

    /// A variable that was recorded at the reference points, with axes `time` and `point`.
    pub fn reference_points(&self, variable: &str) -> Result<ArrayView> {
        self.open_reference_series(&list_groups()[1].1, "point", variable)
    }

    fn open_reference_series(&self, group: &str, axis: &str, variable: &str) -> Result<ArrayView> {
        self.open_labelled_view(
            group,
            variable,
            ResultKind::Series,
            |hdf, [row_count, column_count]| {
                let labels =
                    read_required_records(hdf, &format!("{group}/Name"))?.decode_strings(None)?;
                let split =
                    labels.iter().map(|label| label.rsplit_once('|').unwrap_or((label, "")));
                let (names, meshes) =
                    split.map(|(name, mesh)| (name.to_owned(), mesh.to_owned())).unzip();
                let reference_axis =
                    Axis::new(axis, column_count).with_labels(axis, Labels::Texts(names));
                Ok(vec![
                    self.build_time_axis(hdf, row_count)?,
                    reference_axis.with_labels("mesh_name", Labels::Texts(meshes)),
                ])
            },
        )
    }

    /// A steady result, with axes `profile` and `section`. Sections have a river, reach and station.
    pub fn cross_sections(&self, variable: &str) -> Result<ArrayView> {
        self.open_labelled_view(
            &list_groups()[2].1,
            variable,
            ResultKind::Steady,
            |hdf, [row_count, column_count]| {
                let profiles =
                    read_required_records(hdf, &format!("{STEADY_PROFILES}/Profile Names"))?
                        .decode_strings(None)?;
                let records = read_required_records(hdf, STEADY_SECTIONS)?;
                let mut sections = Axis::new("section", column_count);
                for field in ["River", "Reach", "Station"] {
                    sections = sections.with_labels(
                        field.to_lowercase(),
                        Labels::Texts(records.decode_strings(Some(field))?),
                    );
                }
                Ok(vec![
                    Axis::new("profile", row_count).with_labels("profile", Labels::Texts(profiles)),
                    sections,
                ])
            },
        )
    }

    fn open_labelled_view(
        &self,
        group: &str,
        variable: &str,
        kind: ResultKind,
        axes: impl FnOnce(&Hdf, [u64; 2]) -> Result<Vec<Axis>>,
    ) -> Result<ArrayView> {
        self.with_container(|hdf| {
            let available = list_variables(hdf, group)?;
            let dataset = available.iter().find(|name| {
                *name == variable || **name == format!("{ADDITIONAL_GROUP}/{variable}")
            });
            let group_name = group.rsplit('/').next().unwrap_or_default();
            let dataset = dataset.ok_or_else(|| {
                error!(
                    NotFound,
                    "variable {variable:?} not found in {group_name}; available: {available:?}"
                )
            })?;
            let path = format!("{group}/{dataset}");
            let view = self.open_matrix(&path)?;
            let mut metadata =
                self.build_metadata(kind, &[], Some(variable), units::read_units(hdf, &path)?);
            metadata.insert(keys::DATASET.into(), path);
            let axes = axes(hdf, [view.shape()[0], view.shape()[1]])?;
            view.with_frame(Frame { name: variable.into(), axes, metadata })
        })
    }
}
