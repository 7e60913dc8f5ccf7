//! `h5table ras`

use h5table::array::{NdArray, ReduceOptions, Statistic, Subscript};
use h5table::{Batches, Result, bail};
use h5table_ras::{
    CellGeometry, Plan, Point, Query, Sampling, SeriesOptions, SummaryOptions, When,
    is_geojson_path, is_image_path,
};

use crate::output::{self, Output};
use crate::progress::run_with_spinner;

#[derive(clap::Subcommand)]
pub enum Args {
    /// List a plan's meshes and results, with their units
    Info {
        /// A plan's result file, as a path or URL
        file: String,
        #[command(flatten)]
        output: Output,
    },
    /// Read a time series, or reduce it over time
    Series(SeriesArgs),
    /// Read a summary that HEC-RAS computed as it ran
    Summary {
        #[command(flatten)]
        model: ModelArgs,
        #[arg(default_value = "Maximum Water Surface")]
        variable: String,
        /// Include the ghost cells beyond the boundary
        #[arg(long)]
        include_ghost_cells: bool,
        /// Add cell centres or face lines, as GeoJSON always does
        #[arg(long)]
        geometry: bool,
        /// Add cell polygons or face lines
        #[arg(long)]
        polygons: bool,
    },
    /// Read values or hydrographs at points
    Probe(ProbeArgs),
    /// Read values along a polyline, or across the flow at a point
    Profile {
        #[command(flatten)]
        probe: ProbeArgs,
        /// The number of samples
        #[arg(long)]
        n_points: Option<usize>,
        /// The distance between samples
        #[arg(long)]
        spacing: Option<f64>,
        /// List the wet cells at right angles to the flow at one point
        #[arg(long, conflicts_with_all = ["n_points", "spacing", "variable", "interpolate"])]
        across_flow: bool,
    },
    /// Compute the discharge across a polyline, which is positive from left bank to right
    Flow {
        #[command(flatten)]
        model: ModelArgs,
        #[arg(required = true, value_name = "X,Y", value_parser = parse_point)]
        line: Vec<Point>,
        /// A step index, or "all"
        #[arg(long, default_value = "all", allow_negative_numbers = true)]
        time: When,
    },
    /// Compute the flooded area
    Area {
        #[command(flatten)]
        model: ModelArgs,
        /// A step index, "max" or "all"
        #[arg(long, default_value = "all", allow_negative_numbers = true)]
        time: When,
        #[command(flatten)]
        wet: WetDepthArgs,
    },
    /// Draw a flood map (.png, .svg), or export the cell polygons (.geojson, .parquet)
    Map {
        #[command(flatten)]
        model: ModelArgs,
        /// Cell variables, or "none" for geometry only. An image takes one variable
        #[arg(long, default_value = "depth", value_delimiter = ',')]
        variable: Vec<String>,
        /// A step index, or "max"
        #[arg(long, default_value = "max", allow_negative_numbers = true)]
        time: When,
        #[command(flatten)]
        wet: WetDepthArgs,
    },
}

#[derive(clap::Args)]
pub struct ModelArgs {
    /// A plan's result file, as a path or URL
    file: String,
    /// The 2D flow area, where there are several
    #[arg(long)]
    mesh: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct WetDepthArgs {
    /// The depth above which a cell is wet, in model units [default: a millimetre]
    #[arg(long)]
    wet_depth: Option<f64>,
}

#[derive(clap::Args)]
pub struct SeriesArgs {
    #[command(flatten)]
    model: ModelArgs,
    #[arg(default_value = "Water Surface")]
    variable: String,
    /// Read the variable at these locations, instead of from a mesh
    #[arg(long, conflicts_with_all = ["mesh", "include_ghost_cells"])]
    at: Option<SeriesLocation>,
    /// Steps, such as -1 or 0:100
    #[arg(long, default_value = ":", allow_hyphen_values = true)]
    time: Subscript,
    /// Cells, faces or other locations, such as 7 or 100:200
    #[arg(long, default_value = ":", allow_hyphen_values = true)]
    spatial: Subscript,
    /// Reduce over time: max, min, mean, sum, std, count, argmax or argmin
    #[arg(long, value_delimiter = ',')]
    op: Vec<Statistic>,
    /// Drop the leading and trailing steps that are zero throughout
    #[arg(long)]
    truncate: bool,
    /// Include the ghost cells beyond the boundary
    #[arg(long)]
    include_ghost_cells: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SeriesLocation {
    ReferenceLines,
    ReferencePoints,
    CrossSections,
}

#[derive(clap::Args)]
pub struct ProbeArgs {
    #[command(flatten)]
    model: ModelArgs,
    #[arg(required = true, value_name = "X,Y", value_parser = parse_point)]
    points: Vec<Point>,
    /// wse, depth, velocity, velocity_x, velocity_y, or a stored cell variable
    #[arg(long, default_value = "wse")]
    variable: String,
    /// A step index, "max" or "all"
    #[arg(long, default_value = "-1", allow_negative_numbers = true)]
    time: When,
    /// Interpolate between each cell and its wet neighbours
    #[arg(long)]
    interpolate: bool,
    #[command(flatten)]
    wet: WetDepthArgs,
}

fn parse_point(text: &str) -> Result<Point, &'static str> {
    let parse = |(x, y): (&str, &str)| Some([x.trim().parse().ok()?, y.trim().parse().ok()?]);
    text.split_once(',').and_then(parse).ok_or("expected X,Y, such as 1250.5,5490")
}

fn open_input(file: &str, output: &Output) -> Result<Plan> {
    let plan = Plan::open(file)?;
    output.path().map_or(Ok(()), |path| plan.source().check_distinct_destination(path))?;
    Ok(plan)
}

impl ModelArgs {
    fn open_plan(&self) -> Result<Plan> {
        open_input(&self.file, &self.output)
    }

    fn build_query(&self, time: When, wet_depth: Option<f64>) -> Query {
        Query { time, mesh: self.mesh.clone(), wet_depth, interpolate: false }
    }

    fn write_result(&self, result: impl Into<Batches>) -> Result<()> {
        match self.output.path().filter(|path| is_image_path(path) || is_geojson_path(path)) {
            Some(path) => h5table_ras::save_result(result, path),
            None => self.output.write(result),
        }
    }
}

impl ProbeArgs {
    fn build_query(&self) -> Query {
        Query {
            interpolate: self.interpolate,
            ..self.model.build_query(self.time, self.wet.wet_depth)
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    match args {
        Args::Info { file, output } => run_info(&open_input(&file, &output)?, &output),
        Args::Series(args) => run_series(args),
        Args::Summary { model, variable, include_ghost_cells, geometry, polygons } => {
            let centres = geometry || model.output.path().is_some_and(is_geojson_path);
            let cell_geometry = polygons
                .then_some(CellGeometry::Polygons)
                .or(centres.then_some(CellGeometry::Centres));
            let options = SummaryOptions {
                mesh: model.mesh.clone(),
                include_ghost_cells,
                geometry: cell_geometry,
            };
            model.write_result(model.open_plan()?.summary(&variable, &options)?)
        }
        Args::Probe(args) => args.model.write_result(args.model.open_plan()?.probe(
            &args.points,
            &args.variable,
            &args.build_query(),
        )?),
        Args::Profile { probe, across_flow: true, .. } => {
            let [seed] = probe.points[..] else { bail!(Invalid, "--across-flow takes one point") };
            probe.model.write_result(probe.model.open_plan()?.profile_across_flow(
                seed,
                0.0,
                &probe.build_query(),
            )?)
        }
        Args::Profile { probe, n_points, spacing, .. } => {
            let (plan, sampling) = (probe.model.open_plan()?, Sampling::new(n_points, spacing)?);
            probe.model.write_result(plan.profile(
                &probe.points,
                &probe.variable,
                sampling,
                &probe.build_query(),
            )?)
        }
        Args::Flow { model, line, time } => model
            .write_result(model.open_plan()?.flow_across(&line, &model.build_query(time, None))?),
        Args::Area { model, time, wet } => model.write_result(
            model.open_plan()?.flooded_area(&model.build_query(time, wet.wet_depth))?,
        ),
        Args::Map { model, variable, time, wet } => {
            let names: Vec<_> = variable.iter().map(String::as_str).collect();
            let variables = if names == ["none"] { &[] } else { &names[..] };
            run_map(&model, variables, &model.build_query(time, wet.wet_depth))
        }
    }
}

/// The catalog is the result, so the summary goes to stderr unless the output is interactive.
fn run_info(plan: &Plan, output: &Output) -> Result<()> {
    let summary: String = plan
        .summarize_metadata()?
        .iter()
        .map(|(label, value)| format!("{label}: {value}\n"))
        .collect();
    match output.is_interactive() {
        true => output::print(summary)?,
        false => output::print_stderr(summary.trim_end()),
    }
    output.write(plan.catalog()?)
}

fn run_series(args: SeriesArgs) -> Result<()> {
    let (plan, variable) = (args.model.open_plan()?, &args.variable);
    let options = SeriesOptions { include_ghost_cells: args.include_ghost_cells, truncate: false };
    let view = match args.at {
        None => plan.timeseries(args.model.mesh.as_deref(), variable, options),
        Some(SeriesLocation::ReferenceLines) => plan.reference_lines(variable),
        Some(SeriesLocation::ReferencePoints) => plan.reference_points(variable),
        Some(SeriesLocation::CrossSections) => plan.cross_sections(variable),
    };
    let view = view?.slice(&[args.time, args.spatial])?;
    let view = if args.truncate { view.trim_zeros()? } else { view };
    match args.op.is_empty() {
        true => args.model.write_result(view.to_long_form()?),
        false => args
            .model
            .write_result(NdArray::build_long_form(run_with_spinner("reducing", || {
                view.reduce(&args.op, &ReduceOptions::default())
            })?)?),
    }
}

fn run_map(model: &ModelArgs, variables: &[&str], query: &Query) -> Result<()> {
    match (model.output.path(), variables) {
        (None, _) => {
            bail!(Invalid, "a map requires -o with extension .png, .svg, .geojson or .parquet")
        }
        (Some(path), [variable]) if is_image_path(path) => {
            model.open_plan()?.flood_map(variable, query)?.save(path)
        }
        (Some(path), _) if is_image_path(path) => {
            bail!(Invalid, "an image requires exactly one --variable, got {}", variables.len())
        }
        _ => model.write_result(model.open_plan()?.cell_polygons(variables, query)?),
    }
}
