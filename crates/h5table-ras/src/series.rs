//! Time series of a mesh, as views.

use h5table::array::{ArrayView, Axis, Frame, Labels, Metadata, keys};
use h5table::{Result, bail, error};

use crate::hdf::{self, Hdf};
use crate::layout::{self, Location, MESH_SERIES, MISSING};
use crate::plan::ResultKind;
use crate::{Mesh, Plan, derive, time, units};

/// Options for [`Plan::timeseries`].
#[derive(Clone, Copy, Debug, Default)]
pub struct SeriesOptions {
    /// Drops leading and trailing steps that are zero throughout. This changes minima and means.
    pub truncate: bool,
    /// Includes the ghost cells outside the boundary, and labels them with `is_ghost_cell`.
    pub include_ghost_cells: bool,
}

impl Plan {
    /// A view of a variable, with axes `time` and `cell_id`, `face_id` or `node_id`.
    ///
    /// Depth, cell velocity and face flow are derived where the file does not store them.
    pub fn timeseries(
        &self,
        mesh: Option<&str>,
        variable: &str,
        options: SeriesOptions,
    ) -> Result<ArrayView> {
        self.with_container(|hdf| {
            let mesh = self.mesh(mesh)?;
            let (view, location, mut metadata) =
                self.open_unlabelled_series(hdf, mesh, variable)?;
            let shape = view.shape();
            let id_column = location.id_column();
            let element_axis = match mesh.cell_count().filter(|_| location == Location::Cells) {
                Some(real_count) if options.include_ghost_cells => Axis::new(id_column, shape[1])
                    .with_labels("is_ghost_cell", Labels::From(real_count)),
                Some(real_count) => Axis::new(id_column, real_count),
                None => Axis::new(id_column, shape[1]),
            };
            metadata.extend(
                view.frame()
                    .metadata
                    .get_key_value(keys::DATASET)
                    .map(|(key, path)| (key.clone(), path.clone())),
            );
            let axes = vec![self.build_time_axis(hdf, shape[0])?, element_axis];
            let view = view.with_frame(Frame { name: variable.into(), axes, metadata })?;
            if options.truncate { view.trim_zeros() } else { Ok(view) }
        })
    }

    fn open_unlabelled_series(
        &self,
        hdf: &Hdf,
        mesh: &Mesh,
        variable: &str,
    ) -> Result<(ArrayView, Location, Metadata)> {
        let make_metadata = |kind, units| {
            self.build_metadata(kind, std::slice::from_ref(mesh), Some(variable), units)
        };
        if let Some(path) = find_stored_path(hdf, mesh, variable)? {
            let view = self.open_matrix(&path)?;
            let Some(location) = mesh.infer_location(hdf, &path, &view.shape())? else {
                bail!(Invalid, "{variable:?} is not indexed by cell, face or node");
            };
            return Ok((
                view,
                location,
                make_metadata(ResultKind::Series, units::read_units(hdf, &path)?),
            ));
        }
        let Some(formula) =
            derive::find_formula(self, hdf, mesh, layout::get_canonical_name(variable))?
        else {
            return Err(make_series_not_found_error(hdf, mesh, variable));
        };
        let recipe =
            serde_json::json!([mesh.name(), layout::get_canonical_name(variable)]).to_string();
        let view = ArrayView::derived(&formula.inputs, recipe, formula.derivation)?;
        Ok((
            view,
            formula.location,
            make_metadata(ResultKind::Derived, self.format_length_unit(hdf, formula.unit_suffix)?),
        ))
    }

    /// Opens a stored series of `mesh`, with ghost cells and without labels.
    pub(crate) fn open_stored_series(
        &self,
        hdf: &Hdf,
        mesh: &Mesh,
        variable: &str,
    ) -> Result<ArrayView> {
        self.open_matrix(
            &find_stored_path(hdf, mesh, variable)?
                .ok_or_else(|| make_series_not_found_error(hdf, mesh, variable))?,
        )
    }

    /// Opens a two-dimensional result dataset.
    pub(crate) fn open_matrix(&self, path: &str) -> Result<ArrayView> {
        let view = ArrayView::open_in(self.source(), path)?;
        match view.shape().len() {
            2 => Ok(view.with_missing(MISSING)),
            rank => Err(error!(Invalid, "expected two dimensions, found {rank}").in_object(path)),
        }
    }

    pub(crate) fn build_time_axis(&self, hdf: &Hdf, step_count: u64) -> Result<Axis> {
        Ok(Axis::new("time", step_count)
            .with_labels("time", Labels::Times(self.read_times(hdf, step_count)?)))
    }

    /// The times of the first `step_count` steps.
    pub(crate) fn read_times(&self, hdf: &Hdf, step_count: u64) -> Result<Vec<i64>> {
        let Some(mut times) = time::read_step_times(self.source(), hdf)? else {
            bail!(NotFound, "the file has no timestamps, and no Time dataset with a start time");
        };
        if (times.len() as u64) < step_count {
            bail!(
                Invalid,
                "series has {step_count} steps, but the file has {} timestamps",
                times.len()
            );
        }
        times.truncate(step_count as usize);
        Ok(times)
    }
}

/// The dataset path of `variable`, under that name or a synonym.
pub(crate) fn find_stored_path(hdf: &Hdf, mesh: &Mesh, variable: &str) -> Result<Option<String>> {
    for name in [variable].into_iter().chain(layout::list_synonyms(variable)) {
        let path = format!("{MESH_SERIES}/{}/{name}", mesh.name());
        if !name.is_empty() && hdf::object_exists(hdf, &path)? {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

fn make_series_not_found_error(hdf: &Hdf, mesh: &Mesh, variable: &str) -> h5table::Error {
    let available = mesh.list_results(hdf, MESH_SERIES).unwrap_or_default();
    error!(
        NotFound,
        "mesh {:?} has no time series {variable:?}; available: {available:?}",
        mesh.name()
    )
}

/// The view that [`ArrayView::to_json`] described, whether its values are stored or derived.
pub fn view_from_json(json: &str) -> Result<ArrayView> {
    ArrayView::from_json(json, |source, recipe| {
        let make_unknown_error = || error!(Invalid, "{recipe} is not a derived HEC-RAS variable");
        let [mesh, variable]: [String; 2] =
            serde_json::from_str(recipe).map_err(|_| make_unknown_error())?;
        source.read(|hdf| {
            let plan = Plan::from_source(source)?;
            let formula = derive::find_formula(&plan, hdf, plan.mesh(Some(&mesh))?, &variable)?;
            Ok(formula.ok_or_else(make_unknown_error)?.derivation)
        })
    })
}
