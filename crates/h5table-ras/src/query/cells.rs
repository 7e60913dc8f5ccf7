//! Reads the values of selected cells at a query's time.

use h5table::array::{ArrayView, BatchSize, Metadata, ReduceOptions, Statistic, Subscript, keys};
use h5table::{Result, bail};

use super::{Query, When};
use crate::hdf::{self, Hdf};
use crate::layout::{
    self, DEPTH, Location, MESH_SUMMARIES, PEAK_STAGE, SPEED, STAGE, VELOCITY_X, VELOCITY_Y,
};
use crate::plan::ResultKind;
use crate::series::find_stored_path;
use crate::units::LengthUnit;
use crate::{Mesh, Plan, SeriesOptions, derive};

/// The maximum number of values that a query loads into memory.
const MAX_VALUES: usize = 100_000_000;

/// A selection of real cells of one mesh. Values are row-major, with one row per step.
pub struct CellSelection<'a> {
    plan: &'a Plan,
    hdf: &'a Hdf,
    mesh: &'a Mesh,
    time: When,
    ids: Vec<usize>,
    beds: &'a [f64],
    wet_depth: f64,
    stages: Vec<f64>,
}

impl<'a> CellSelection<'a> {
    /// Reads the stages of the cells `ids`, which must be sorted in ascending order.
    pub fn new(
        plan: &'a Plan,
        hdf: &'a Hdf,
        mesh: &'a Mesh,
        ids: Vec<usize>,
        query: &Query,
    ) -> Result<Self> {
        let (beds, wet_depth) = (mesh.bed_elevations()?, plan.resolve_wet_depth(hdf, query)?);
        let mut cells =
            Self { plan, hdf, mesh, time: query.time, ids, beds, wet_depth, stages: Vec::new() };
        cells.stages = match find_peak_stage_path(hdf, mesh)?.filter(|_| query.time == When::Max) {
            Some(path) => plan
                .open_matrix(&path)?
                .slice(&[0.into(), cells.to_subscript()])?
                .read()?
                .to_f64()?,
            None => cells.read_series(STAGE)?,
        };
        Ok(cells)
    }

    /// Every real cell of the mesh.
    pub fn from_mesh(plan: &'a Plan, hdf: &'a Hdf, mesh: &'a Mesh, query: &Query) -> Result<Self> {
        mesh.bed_elevations()?;
        Self::new(plan, hdf, mesh, (0..mesh.require_cell_count()?).collect(), query)
    }

    /// The flat index of `cell` at `step`. `cell` must be in the selection.
    pub fn get_index(&self, step: usize, cell: usize) -> usize {
        step * self.ids.len() + self.ids.partition_point(|&id| id < cell)
    }

    /// The stored water surface, which is the bed in a dry cell.
    pub fn get_stage(&self, index: usize) -> f64 {
        self.stages[index]
    }

    fn get_depth(&self, index: usize) -> f64 {
        derive::compute_depth(self.stages[index], self.beds[self.ids[index % self.ids.len()]])
    }

    pub fn is_wet(&self, index: usize) -> bool {
        self.get_depth(index) > self.wet_depth
    }

    /// A cell variable. In dry cells the water surface is NaN, and velocities are zero.
    pub fn read_values(&self, variable: &str) -> Result<Vec<f64>> {
        let indices = 0..self.stages.len();
        Ok(match layout::get_canonical_name(variable) {
            STAGE => indices
                .map(|index| if self.is_wet(index) { self.stages[index] } else { f64::NAN })
                .collect(),
            DEPTH => indices.map(|index| self.get_depth(index)).collect(),
            SPEED => self.read_velocities()?.iter().map(|[x, y]| x.hypot(*y)).collect(),
            VELOCITY_X => self.read_velocities()?.iter().map(|[x, _]| *x).collect(),
            VELOCITY_Y => self.read_velocities()?.iter().map(|[_, y]| *y).collect(),
            _ => self.read_series(variable)?,
        })
    }

    /// The velocity vectors. At the peak, each is the cell's vector when its speed was greatest.
    pub fn read_velocities(&self) -> Result<Vec<[f64; 2]>> {
        let mut vectors: Vec<_> = match self.time {
            When::Max => self.find_peak_velocities()?,
            _ => self
                .read_series(VELOCITY_X)?
                .into_iter()
                .zip(self.read_series(VELOCITY_Y)?)
                .map(Into::into)
                .collect(),
        };
        for (index, vector) in vectors.iter_mut().enumerate() {
            if self.get_depth(index) <= self.wet_depth {
                *vector = [0.0; 2];
            }
        }
        Ok(vectors)
    }

    fn find_peak_velocities(&self) -> Result<Vec<[f64; 2]>> {
        let mut peaks = vec![[f64::NAN; 2]; self.ids.len()];
        let batch_size = BatchSize::Rows((1 << 21) / self.ids.len().max(1) as u64 + 1);
        for (xs, ys) in self
            .open_series(VELOCITY_X)?
            .batches(batch_size)?
            .zip(self.open_series(VELOCITY_Y)?.batches(batch_size)?)
        {
            for (index, (x, y)) in xs?.to_f64()?.into_iter().zip(ys?.to_f64()?).enumerate() {
                let peak = &mut peaks[index % self.ids.len()];
                let (squared_speed, peak_squared_speed) =
                    (x * x + y * y, peak[0] * peak[0] + peak[1] * peak[1]);
                if squared_speed.is_finite()
                    && (peak_squared_speed.is_nan() || squared_speed > peak_squared_speed)
                {
                    *peak = [x, y];
                }
            }
        }
        Ok(peaks)
    }

    fn to_subscript(&self) -> Subscript {
        Subscript::List(self.ids.iter().map(|&id| id as i64).collect())
    }

    fn open_series(&self, variable: &str) -> Result<ArrayView> {
        let view =
            self.plan.timeseries(Some(self.mesh.name()), variable, SeriesOptions::default())?;
        if view.frame().axes[1].name() != Location::Cells.id_column() {
            bail!(Invalid, "{variable:?} is not a variable of cells");
        }
        if view.shape()[0] != self.plan.open_stored_series(self.hdf, self.mesh, STAGE)?.shape()[0] {
            bail!(Invalid, "{variable:?} and the water surface have different step counts");
        }
        view.slice(&[self.time.to_subscript(), self.to_subscript()])
    }

    fn read_series(&self, variable: &str) -> Result<Vec<f64>> {
        let view = self.open_series(variable)?;
        if self.time == When::Max {
            return view.reduce(&[Statistic::Max], &ReduceOptions::default())?[0].to_f64();
        }
        check_value_count(view.shape()[0] as usize, self.ids.len())?;
        view.read()?.to_f64()
    }
}

impl When {
    pub(super) fn to_subscript(self) -> Subscript {
        match self {
            Self::Step(step) => step.into(),
            Self::Max | Self::All => (..).into(),
        }
    }
}

pub(super) fn check_value_count(step_count: usize, location_count: usize) -> Result<()> {
    if step_count.saturating_mul(location_count) > MAX_VALUES {
        bail!(
            Invalid,
            "{step_count} steps at {location_count} locations exceed the limit of {MAX_VALUES} values"
        );
    }
    Ok(())
}

fn find_peak_stage_path(hdf: &Hdf, mesh: &Mesh) -> Result<Option<String>> {
    let path = format!("{MESH_SUMMARIES}/{}/{PEAK_STAGE}", mesh.name());
    Ok(hdf::object_exists(hdf, &path)?.then_some(path))
}

impl Plan {
    pub(super) fn resolve_wet_depth(&self, hdf: &Hdf, query: &Query) -> Result<f64> {
        match query.wet_depth {
            Some(depth) if depth >= 0.0 => Ok(depth),
            Some(depth) => bail!(Invalid, "wet_depth must be non-negative, got {depth}"),
            None if self.read_length_unit(hdf)? == Some(LengthUnit::Feet) => Ok(0.001 / 0.3048),
            None => Ok(0.001),
        }
    }

    /// The timestamps of the steps that `time` selects, or `None` for [`When::Max`]. `variable`
    /// must have the same step count in every mesh.
    pub(crate) fn select_timestamps(
        &self,
        hdf: &Hdf,
        meshes: &[Mesh],
        variable: &str,
        time: When,
    ) -> Result<Option<Vec<i64>>> {
        if time == When::Max {
            return Ok(None);
        }
        let view = self.open_stored_series(hdf, &meshes[0], variable)?;
        for mesh in &meshes[1..] {
            if self.open_stored_series(hdf, mesh, variable)?.shape()[0] != view.shape()[0] {
                bail!(Invalid, "the meshes have different step counts; select one mesh");
            }
        }
        let times = self.read_times(hdf, view.shape()[0])?;
        let view = view.slice(&[time.to_subscript()])?;
        Ok(Some(view.frame().axes[0].selection().iter().map(|step| times[step as usize]).collect()))
    }

    /// Builds the metadata of a query on a cell variable.
    pub(crate) fn build_query_metadata(
        &self,
        hdf: &Hdf,
        meshes: &[Mesh],
        variable: &str,
        time: When,
    ) -> Result<Metadata> {
        let canonical_name = layout::get_canonical_name(variable);
        let dataset_path = find_stored_path(hdf, &meshes[0], variable)?;
        let kind = match time {
            When::Max
                if [STAGE, DEPTH].contains(&canonical_name)
                    && find_peak_stage_path(hdf, &meshes[0])?.is_some() =>
            {
                ResultKind::NativeSummary
            }
            When::Max => ResultKind::Reduction,
            _ if dataset_path.is_some() && canonical_name != DEPTH => ResultKind::Series,
            _ => ResultKind::Derived,
        };
        let units = match canonical_name {
            STAGE | DEPTH => self.format_length_unit(hdf, "")?,
            SPEED | VELOCITY_X | VELOCITY_Y => self.format_length_unit(hdf, "/s")?,
            _ => {
                dataset_path.map(|path| crate::units::read_units(hdf, &path)).transpose()?.flatten()
            }
        };
        let mut metadata = self.build_metadata(kind, meshes, Some(variable), units);
        if matches!(kind, ResultKind::Reduction) {
            metadata.insert(keys::REDUCTION.into(), Statistic::Max.to_string());
        }
        Ok(metadata)
    }
}
