//! A 2D flow area and its geometry. Each dataset is read lazily, validated and cached.
//!
//! Pruned files contain only some datasets, so a query fails only if it uses a missing one.

use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use h5table::array::Source;
use h5table::{Error, Result, error};
use h5table_store::ObjectKind;
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{AABB, RTree};

use crate::hdf::{self, Hdf, Records};
use crate::layout::{self, FACE_VELOCITY, Location, MESH_SERIES, MESHES, STAGE};
use crate::plane::{self, Point};

/// A point this close to the mesh's outer edge, in model units, is inside.
const EDGE_TOLERANCE: f64 = 1e-6;

/// One 2D flow area. Ghost cells lie outside the boundary, and their ids follow the real cells'.
pub struct Mesh {
    source: Source,
    name: String,
    cell_count: Option<u64>,
    bed_elevations: OnceLock<Vec<f64>>,
    centres: OnceLock<Vec<Point>>,
    outlines: OnceLock<Outlines>,
    face_cells: OnceLock<Vec<[usize; 2]>>,
    index: OnceLock<RTree<GeomWithData<Rectangle<Point>, usize>>>,
}

/// A variable-length list per element, stored by HEC-RAS as `Info` and `Values` datasets.
pub(crate) struct RaggedArray<T> {
    ranges: Vec<Range<usize>>,
    values: Vec<T>,
}

impl<T> RaggedArray<T> {
    pub fn len(&self) -> usize {
        self.ranges.len()
    }

    pub fn get(&self, element: usize) -> &[T] {
        &self.values[self.ranges[element].clone()]
    }
}

/// The geometry of faces and cells.
pub(crate) struct Outlines {
    face_ends: Vec<[Point; 2]>,
    perimeter_points: RaggedArray<Point>,
    /// A face and its orientation, for each side of each cell.
    cell_faces: RaggedArray<[f64; 2]>,
}

impl Outlines {
    pub fn face_count(&self) -> usize {
        self.face_ends.len()
    }

    pub fn iter_cell_faces(&self, cell: usize) -> impl Iterator<Item = usize> + '_ {
        self.cell_faces.get(cell).iter().map(|entry| entry[0] as usize)
    }

    pub fn build_face_line(&self, face: usize) -> Vec<Point> {
        let [start, end] = self.face_ends[face];
        [&[start], self.perimeter_points.get(face), &[end]].concat()
    }

    /// The cell's outline, anticlockwise, with its first point repeated at the end.
    pub fn build_cell_ring(&self, cell: usize) -> Vec<Point> {
        let mut ring = Vec::new();
        for &[face, orientation] in self.cell_faces.get(cell) {
            let mut points = self.build_face_line(face as usize);
            if orientation < 0.0 {
                points.reverse();
            }
            ring.extend(&points[..points.len() - 1]);
        }
        ring.extend(ring.first().copied());
        ring
    }
}

fn get_or_try_init<T>(slot: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot.get() {
        Some(value) => Ok(value),
        None => load().map(|value| slot.get_or_init(|| value)),
    }
}

impl fmt::Debug for Mesh {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Mesh")
            .field("name", &self.name)
            .field("cell_count", &self.cell_count)
            .finish_non_exhaustive()
    }
}

impl Mesh {
    pub(crate) fn new(
        source: &Source,
        hdf: &Hdf,
        name: String,
        cell_count: Option<u64>,
    ) -> Result<Self> {
        let mut mesh = Self {
            source: source.clone(),
            name,
            cell_count,
            bed_elevations: OnceLock::new(),
            centres: OnceLock::new(),
            outlines: OnceLock::new(),
            face_cells: OnceLock::new(),
            index: OnceLock::new(),
        };
        // Version 5.0.0 stores no count, but only ghost cells have a single face.
        if cell_count.is_none()
            && hdf::object_exists(
                hdf,
                &mesh.build_geometry_path(Location::Cells.geometry_dataset()),
            )?
        {
            let cells = mesh.read_table::<2>(Location::Cells.geometry_dataset(), 0)?;
            mesh.cell_count = Some(cells.iter().filter(|[_, faces]| *faces > 1.0).count() as u64);
        }
        Ok(mesh)
    }

    /// The flow area's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The number of real cells, or `None` if the file does not determine it.
    pub fn cell_count(&self) -> Option<u64> {
        self.cell_count
    }

    /// The number of real cells. Fails if the file does not determine it.
    pub(crate) fn require_cell_count(&self) -> Result<usize> {
        self.cell_count
            .map(|count| count as usize)
            .ok_or_else(|| self.make_missing_geometry_error(Location::Cells.geometry_dataset()))
    }

    /// The datasets of this mesh under `group` that have a column for each cell, face or node.
    pub(crate) fn list_results(&self, hdf: &Hdf, group: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for name in hdf::list_children(hdf, &format!("{group}/{}", self.name), ObjectKind::Dataset)?
        {
            let path = format!("{group}/{}/{name}", self.name);
            let shape = hdf.dataset(&path)?.shape;
            if (group != MESH_SERIES || shape.len() == 2)
                && self.infer_location(hdf, &path, &shape)?.is_some()
            {
                names.push(name);
            }
        }
        Ok(names)
    }

    /// The element type of a result's last axis. Before 6.0 it is inferred from the name and shape.
    pub(crate) fn infer_location(
        &self,
        hdf: &Hdf,
        path: &str,
        shape: &[u64],
    ) -> Result<Option<Location>> {
        let name = path.rsplit('/').next().unwrap_or_default();
        let is_diagnostic =
            ["Log Hydraulics", "Cell Cumulative Iter Lookup", "Cumulative Cell Iter"]
                .contains(&name);
        if is_diagnostic || !matches!(shape.len(), 1 | 2) {
            return Ok(None);
        }
        let label =
            hdf::read_string_attribute(hdf, path, "Location")?.unwrap_or_else(|| name.into());
        let named_location =
            Location::ALL.into_iter().find(|location| label.contains(location.keyword()));
        if named_location.is_some() || name.contains(STAGE) || name == layout::DEPTH {
            return Ok(named_location.or(Some(Location::Cells)));
        }
        let series = |variable| format!("{MESH_SERIES}/{}/{variable}", self.name);
        let by_geometry = Location::ALL
            .map(|location| (location, self.build_geometry_path(location.geometry_dataset()), 0));
        let by_series =
            [(Location::Cells, series(STAGE), 1), (Location::Faces, series(FACE_VELOCITY), 1)];
        for (location, reference_path, axis) in by_geometry.into_iter().chain(by_series) {
            if hdf::object_exists(hdf, &reference_path)?
                && hdf.dataset(&reference_path)?.shape.get(axis) == shape.last()
            {
                return Ok(Some(location));
            }
        }
        Ok(None)
    }

    fn build_geometry_path(&self, dataset: &str) -> String {
        format!("{MESHES}/{}/{dataset}", self.name)
    }

    fn make_missing_geometry_error(&self, dataset: &str) -> Error {
        error!(
            NotFound,
            "the query needs the geometry of mesh {:?}, but the file has no {}",
            self.name,
            self.build_geometry_path(dataset)
        )
    }

    pub(crate) fn make_inconsistency_error(&self, dataset: &str) -> Error {
        error!(Invalid, "dataset shape or indices are inconsistent with mesh {:?}", self.name)
            .in_object(self.build_geometry_path(dataset))
    }

    /// Reads a geometry dataset, which must have at least `min_row_count` rows.
    pub(crate) fn read_table<const N: usize>(
        &self,
        dataset: &str,
        min_row_count: usize,
    ) -> Result<Vec<[f64; N]>> {
        if !self.source.read(|hdf| hdf::object_exists(hdf, &self.build_geometry_path(dataset)))? {
            return Err(self.make_missing_geometry_error(dataset));
        }
        let table = hdf::read_rows(&self.source, &self.build_geometry_path(dataset))?;
        if table.len() < min_row_count {
            Err(self.make_inconsistency_error(dataset))
        } else {
            Ok(table)
        }
    }

    /// Reads a pair of `Info` and `Values` datasets with at least `min_element_count` lists.
    pub(crate) fn read_ragged_array<const N: usize>(
        &self,
        name: &str,
        min_element_count: usize,
    ) -> Result<RaggedArray<[f64; N]>> {
        let info = format!("{name} Info");
        let ranges = self.read_table(&info, min_element_count)?;
        let has_values = ranges.iter().any(|&[_, count]| count > 0.0);
        let values =
            if has_values { self.read_table(&format!("{name} Values"), 0)? } else { Vec::new() };
        let to_range = |[start, count]: [f64; 2]| match count > 0.0 {
            true => (start >= 0.0 && start + count <= values.len() as f64)
                .then_some(start as usize..(start + count) as usize),
            false => Some(0..0),
        };
        let ranges = ranges
            .into_iter()
            .map(to_range)
            .collect::<Option<_>>()
            .ok_or_else(|| self.make_inconsistency_error(&info))?;
        Ok(RaggedArray { ranges, values })
    }

    fn validate_points(&self, dataset: &str, points: Vec<Point>) -> Result<Vec<Point>> {
        plane::check_points(&points)
            .map(|()| points)
            .map_err(|error| error.in_object(self.build_geometry_path(dataset)))
    }

    /// The minimum elevation of each cell, which is NaN for ghost cells.
    pub(crate) fn bed_elevations(&self) -> Result<&[f64]> {
        let load = || {
            Ok(self
                .read_table::<1>("Cells Minimum Elevation", self.require_cell_count()?)?
                .into_flattened())
        };
        Ok(get_or_try_init(&self.bed_elevations, load)?)
    }

    /// The centre of each real cell, followed by those of ghost cells if they are stored.
    pub(crate) fn centres(&self) -> Result<&[Point]> {
        const CENTRES: &str = "Cells Center Coordinate";
        let load = || match self.read_table(CENTRES, self.require_cell_count()?) {
            Ok(centres) => self.validate_points(CENTRES, centres),
            Err(error) => self.source.read(|hdf| self.read_global_centres(hdf))?.ok_or(error),
        };
        Ok(get_or_try_init(&self.centres, load)?)
    }

    /// Reads the centres from the shared `Cell Points` dataset, which pruned files often retain.
    fn read_global_centres(&self, hdf: &Hdf) -> Result<Option<Vec<Point>>> {
        let (info, points) = (format!("{MESHES}/Cell Info"), format!("{MESHES}/Cell Points"));
        let records = Records::read(hdf, &format!("{MESHES}/Attributes"))?;
        let Some(records) =
            records.filter(|_| matches!(hdf::object_exists(hdf, &points), Ok(true)))
        else {
            return Ok(None);
        };
        let mesh_index =
            records.decode_strings(Some("Name"))?.iter().position(|name| *name == self.name);
        let (ranges, points) =
            (hdf::read_rows::<2>(&self.source, &info)?, hdf::read_rows(&self.source, &points)?);
        let mesh_points = mesh_index.and_then(|mesh_index| {
            let [start, count] = ranges.get(mesh_index)?.map(|value| value as usize);
            points.get(start..)?.get(..count).filter(|_| Some(count as u64) == self.cell_count)
        });
        mesh_points
            .map(|mesh_points| self.validate_points("Cell Points", mesh_points.into()))
            .transpose()
    }

    pub(crate) fn outlines(&self) -> Result<&Outlines> {
        get_or_try_init(&self.outlines, || {
            let (nodes_name, ends_name) =
                (Location::Nodes.geometry_dataset(), Location::Faces.geometry_dataset());
            let nodes = self.validate_points(nodes_name, self.read_table(nodes_name, 0)?)?;
            let node = |index: f64| nodes.get(index as usize).filter(|_| index >= 0.0).copied();
            let ends =
                self.read_table(ends_name, 0)?.into_iter().map(|[a, b]| Some([node(a)?, node(b)?]));
            let face_ends: Vec<_> = ends
                .collect::<Option<_>>()
                .ok_or_else(|| self.make_inconsistency_error(ends_name))?;
            let mut perimeter_points =
                self.read_ragged_array("Faces Perimeter", face_ends.len())?;
            perimeter_points.values =
                self.validate_points("Faces Perimeter Values", perimeter_points.values)?;
            let cell_faces =
                self.read_ragged_array("Cells Face and Orientation", self.require_cell_count()?)?;
            if !cell_faces
                .values
                .iter()
                .all(|[face, _]| (0.0..face_ends.len() as f64).contains(face))
            {
                return Err(self.make_inconsistency_error("Cells Face and Orientation Values"));
            }
            Ok(Outlines { face_ends, perimeter_points, cell_faces })
        })
    }

    /// The cells that each face's normal points from and to. The first is always a real cell.
    pub(crate) fn face_cells(&self) -> Result<&[[usize; 2]]> {
        const NAME: &str = "Faces Cell Indexes";
        let load = || {
            let (cell_pairs, cell_count) = (
                self.read_table(NAME, self.outlines()?.face_count())?,
                self.require_cell_count()? as f64,
            );
            let to_cell_pair = |[from_cell, to_cell]: [f64; 2]| {
                ((0.0..cell_count).contains(&from_cell) && to_cell >= 0.0)
                    .then_some([from_cell as usize, to_cell as usize])
            };
            cell_pairs
                .into_iter()
                .map(to_cell_pair)
                .collect::<Option<_>>()
                .ok_or_else(|| self.make_inconsistency_error(NAME))
        };
        Ok(get_or_try_init(&self.face_cells, load)?)
    }

    /// The real cells whose bounding boxes come within `margin` of that of `points`.
    pub(crate) fn find_nearby_cells(&self, points: &[Point], margin: f64) -> Result<Vec<usize>> {
        let index = get_or_try_init(&self.index, || {
            let outlines = self.outlines()?;
            let rings =
                (0..self.require_cell_count()?).map(|cell| (cell, outlines.build_cell_ring(cell)));
            let boxes = rings.filter(|(_, ring)| !ring.is_empty()).map(|(cell, ring)| {
                let [min, max] = plane::compute_bounds(ring);
                GeomWithData::new(Rectangle::from_corners(min, max), cell)
            });
            Ok(RTree::bulk_load(boxes.collect()))
        })?;
        let [min, max] = plane::compute_bounds(points.iter().copied());
        let envelope =
            AABB::from_corners(min.map(|value| value - margin), max.map(|value| value + margin));
        let mut cells: Vec<_> = index
            .locate_in_envelope_intersecting(envelope)
            .map(|candidate| candidate.data)
            .collect();
        cells.sort_unstable();
        Ok(cells)
    }

    /// The real cell that contains `point`.
    pub(crate) fn find_containing_cell(&self, point: Point) -> Result<Option<usize>> {
        let outlines = self.outlines()?;
        let candidates = self.find_nearby_cells(&[point], EDGE_TOLERANCE)?;
        let rings: Vec<_> =
            candidates.into_iter().map(|cell| (cell, outlines.build_cell_ring(cell))).collect();
        let inside = rings.iter().filter(|(_, ring)| plane::contains_point(ring, point));
        // A self-intersecting outline can overlap its neighbours, so prefer simple polygons.
        let containing = inside.min_by_key(|(_, ring)| plane::is_self_intersecting(ring));
        let on_edge = || {
            rings
                .iter()
                .find(|(_, ring)| plane::compute_edge_distance(ring, point) <= EDGE_TOLERANCE)
        };
        Ok(containing.or_else(on_edge).map(|(cell, _)| *cell))
    }
}
