//! Opens a HEC-RAS file and lists its contents.

use std::fmt;
use std::path::Path;

use arrow::array::RecordBatch;
use h5table::array::{Metadata, Source, keys};
use h5table::{Result, bail, error};
use h5table_store::ObjectKind;

use crate::hdf::{self, Hdf, Records};
use crate::layout::{self, MESH_SERIES, MESH_SUMMARIES, MESHES, PLAN_INFORMATION};
use crate::table::TableBuilder;
use crate::{Mesh, time, units};

/// A plan's result file, or a geometry file.
///
/// It has no open file handle. Reads fail after the file is modified.
///
/// ```no_run
/// use h5table_ras::{Plan, Query, When};
///
/// let plan = Plan::open("model.p01.hdf")?;
/// let query = Query { time: When::Max, ..Query::default() };
/// plan.flood_map("depth", &query)?.save("flood.png")?;
/// h5table_ras::save_result(plan.cell_polygons(&["depth", "wse"], &query)?, "cells.parquet")?;
/// # Ok::<(), h5table::Error>(())
/// ```
pub struct Plan {
    source: Source,
    name: Option<String>,
    meshes: Vec<Mesh>,
}

/// How a result was computed. It is stored as `kind` in the result's metadata.
#[derive(Clone, Copy)]
pub(crate) enum ResultKind {
    Series,
    Derived,
    NativeSummary,
    Reduction,
    Steady,
    Geometry,
    Catalog,
}

impl ResultKind {
    pub fn as_str(self) -> &'static str {
        ["series", "derived", "native_summary", "reduction", "steady", "geometry", "catalog"]
            [self as usize]
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Plan")
            .field("source", &self.source.name())
            .field("meshes", &self.meshes)
            .finish_non_exhaustive()
    }
}

impl Plan {
    /// Opens the file at `location`, a UTF-8 path or a URL. Fails unless it is a HEC-RAS file.
    pub fn open(location: impl AsRef<Path>) -> Result<Self> {
        let path = location.as_ref();
        let location =
            path.to_str().ok_or_else(|| error!(Invalid, "path {path:?} is not valid UTF-8"))?;
        Source::open(location, |source, _| Self::from_source(source))
    }

    /// Opens the file that `source` identifies.
    pub fn from_source(source: &Source) -> Result<Self> {
        source.read(|hdf| {
            if !hdf::object_exists(hdf, "/Geometry")? && !hdf::object_exists(hdf, "/Results")? {
                bail!(Invalid, "not a HEC-RAS file: it has neither /Geometry nor /Results");
            }
            let meshes = list_meshes(hdf)?
                .into_iter()
                .map(|(name, cell_count)| Mesh::new(source, hdf, name, cell_count));
            let name = hdf::read_string_attribute(hdf, PLAN_INFORMATION, "Plan Name")?;
            Ok(Self { source: source.clone(), name, meshes: meshes.collect::<Result<_>>()? })
        })
    }

    /// The file's location, and its fingerprint when the plan was opened.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The plan's name, or else the file's.
    pub fn name(&self) -> &str {
        self.name.as_deref().or(self.source.name().rsplit('/').next()).unwrap_or_default()
    }

    /// The HEC-RAS release that wrote the file.
    pub fn version(&self) -> Result<Option<String>> {
        self.with_container(|hdf| hdf::read_string_attribute(hdf, "/", "File Version"))
    }

    /// The coordinate system, as ESRI well-known text.
    pub fn projection(&self) -> Result<Option<String>> {
        self.with_container(|hdf| hdf::read_string_attribute(hdf, "/", "Projection"))
    }

    /// The 2D flow areas.
    pub fn meshes(&self) -> &[Mesh] {
        &self.meshes
    }

    /// The mesh called `name`, or the only mesh if `name` is `None`.
    pub fn mesh(&self, name: Option<&str>) -> Result<&Mesh> {
        let selected = match (name, &self.meshes[..]) {
            (Some(name), meshes) => meshes.iter().find(|mesh| mesh.name() == name),
            (None, [single]) => Some(single),
            (None, _) => None,
        };
        selected.ok_or_else(|| {
            let names: Vec<_> = self.meshes.iter().map(Mesh::name).collect();
            let error = match name {
                _ if names.is_empty() => error!(NotFound, "the file has no 2D flow area"),
                Some(name) => {
                    error!(NotFound, "mesh {name:?} not found; available meshes: {names:?}")
                }
                None => error!(Invalid, "a mesh name is required; available meshes: {names:?}"),
            };
            error.in_file(self.source.name())
        })
    }

    /// The mesh called `name`, or all meshes if `name` is `None`. Never returns an empty slice.
    pub(crate) fn select_meshes(&self, name: Option<&str>) -> Result<&[Mesh]> {
        match name.is_none() && !self.meshes.is_empty() {
            true => Ok(&self.meshes),
            false => self.mesh(name).map(std::slice::from_ref),
        }
    }

    /// The model time of each output step, in milliseconds since 1970. Empty if there are none.
    pub fn timestamps(&self) -> Result<Vec<i64>> {
        Ok(self.with_container(|hdf| time::read_step_times(&self.source, hdf))?.unwrap_or_default())
    }

    /// The time series that are stored for a mesh.
    pub fn variables(&self, mesh: Option<&str>) -> Result<Vec<String>> {
        self.with_container(|hdf| self.mesh(mesh)?.list_results(hdf, MESH_SERIES))
    }

    /// The native summaries that are stored for a mesh.
    pub fn summaries(&self, mesh: Option<&str>) -> Result<Vec<String>> {
        self.with_container(|hdf| self.mesh(mesh)?.list_results(hdf, MESH_SUMMARIES))
    }

    /// A row for each stored result: `kind`, `mesh_name`, `variable`, `units`, `rows`, `columns`.
    pub fn catalog(&self) -> Result<RecordBatch> {
        self.with_container(|hdf| {
            let mut entries = Vec::new();
            for mesh in &self.meshes {
                for (kind, group) in
                    [(ResultKind::Series, MESH_SERIES), (ResultKind::NativeSummary, MESH_SUMMARIES)]
                {
                    let group_path = format!("{group}/{}", mesh.name());
                    let names = mesh.list_results(hdf, group)?.into_iter();
                    entries.extend(
                        names.map(|name| {
                            (kind.as_str(), Some(mesh.name()), group_path.clone(), name)
                        }),
                    );
                }
            }
            for (kind, group) in crate::sections::list_groups() {
                let names = crate::sections::list_variables(hdf, &group)?.into_iter();
                entries.extend(names.map(|name| (kind, None, group.clone(), name)));
            }
            let (mut unit_labels, mut shapes) = (Vec::new(), Vec::new());
            for (_, _, group, name) in &entries {
                unit_labels.push(units::read_units(hdf, &format!("{group}/{name}"))?);
                shapes.push(hdf.dataset(&format!("{group}/{name}"))?.shape);
            }
            let axis_lengths = |axis_from_end| {
                shapes.iter().map(move |shape| {
                    Some(*shape.iter().nth_back(axis_from_end).unwrap_or(&1) as usize)
                })
            };
            TableBuilder::default()
                .with_strings("kind", entries.iter().map(|entry| Some(entry.0)))
                .with_strings("mesh_name", entries.iter().map(|entry| entry.1))
                .with_strings("variable", entries.iter().map(|entry| Some(entry.3.as_str())))
                .with_strings("units", unit_labels.iter().map(Option::as_deref))
                .with_integers("rows", axis_lengths(1))
                .with_integers("columns", axis_lengths(0))
                .finish(self.build_metadata(ResultKind::Catalog, &self.meshes, None, None))
        })
    }

    /// Human-readable label and value pairs: name, version, units, projection, steps and meshes.
    pub fn summarize_metadata(&self) -> Result<Vec<(&'static str, String)>> {
        self.with_container(|_| {
            let mut entries = vec![("plan", self.name().to_owned())];
            entries.extend(self.version()?.map(|version| ("version", version)));
            entries.extend(self.length_unit()?.map(|unit| ("length unit", unit)));
            entries.extend(
                self.projection()?
                    .and_then(|text| Some(("projection", text.split('"').nth(1)?.into()))),
            );
            let times = self.timestamps()?;
            if let Some((&first, &last)) = times.first().zip(times.last()) {
                let [first, last] = [first, last].map(|time| time::format_timestamp(time, "%F %T"));
                entries.push(("steps", format!("{}, from {first} to {last}", times.len())));
            }
            for mesh in &self.meshes {
                let cell_count =
                    mesh.cell_count().map_or(String::new(), |count| format!(" ({count} cells)"));
                entries.push(("mesh", format!("{}{cell_count}", mesh.name())));
            }
            entries.extend(
                self.unit_conflicts()?.into_iter().map(|conflict| ("unit conflict", conflict)),
            );
            Ok(entries)
        })
    }

    pub(crate) fn with_container<T>(&self, operation: impl FnOnce(&Hdf) -> Result<T>) -> Result<T> {
        self.source.read(operation)
    }

    /// Builds a result's provenance metadata.
    pub(crate) fn build_metadata(
        &self,
        kind: ResultKind,
        meshes: &[Mesh],
        variable: Option<&str>,
        units: Option<String>,
    ) -> Metadata {
        let mesh = meshes.iter().map(Mesh::name).collect::<Vec<_>>().join(",");
        let entries = [
            (keys::SOURCE, Some(self.source.name().into())),
            (keys::FINGERPRINT, Some(self.source.fingerprint())),
            ("plan", Some(self.name().into())),
            ("mesh", Some(mesh).filter(|names| !names.is_empty())),
            ("variable", variable.map(str::to_owned)),
            (keys::UNITS, units),
            (keys::KIND, Some(kind.as_str().into())),
        ];
        entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
    }
}

/// The mesh names, with their real cell counts if the file stores them.
fn list_meshes(hdf: &Hdf) -> Result<Vec<(String, Option<u64>)>> {
    let (names, counts) =
        if let Some(records) = Records::read(hdf, &format!("{MESHES}/Attributes"))? {
            (records.decode_strings(Some("Name"))?, records.decode_counts("Cell Count"))
        } else if let Some(records) = Records::read(hdf, &format!("{MESHES}/Names"))? {
            (records.decode_strings(None)?, None)
        } else {
            let mut names = Vec::new();
            for group in [layout::MESHES, MESH_SERIES, MESH_SUMMARIES] {
                names.extend(hdf::list_children(hdf, group, ObjectKind::Group)?);
            }
            names.sort();
            names.dedup();
            (names, None)
        };
    let count = |index: usize| counts.as_ref()?.get(index).copied();
    Ok(names.into_iter().enumerate().map(|(index, name)| (name, count(index))).collect())
}
