//! A map of the cells, with the wet ones coloured by a variable.

use h5table::Result;
use h5table::array::keys;

use super::{
    Align, Colour, FOREGROUND, Figure, Primitive, Scale, format_caption, interpolate_colour,
    round_up_step,
};
use crate::layout::STAGE;
use crate::plane::{self, Point};
use crate::{Plan, Query, time};

const DRY_COLOUR: Colour = [233, 229, 221];
const COLOUR_RAMP: [Colour; 5] =
    [[176, 218, 236], [104, 176, 218], [46, 126, 190], [18, 76, 150], [10, 32, 90]];
const MARGIN: f64 = 20.0;
const TOP: f64 = 60.0;
const MAP_SIZE: Point = [820.0, 700.0];
const LEGEND_WIDTH: f64 = 120.0;
const LEGEND_HEIGHT: f64 = 240.0;
const SCALE_BAR_HEIGHT: f64 = 44.0;

fn sample_colour_ramp(fraction: f64) -> Colour {
    let position = fraction.clamp(0.0, 1.0) * (COLOUR_RAMP.len() - 1) as f64;
    interpolate_colour(
        COLOUR_RAMP[position as usize],
        COLOUR_RAMP[position.ceil() as usize],
        position.fract(),
    )
}

fn make_rectangle([x, y]: Point, [width, height]: Point, colour: Colour) -> Primitive {
    Primitive::Polygon(
        vec![[x, y], [x + width, y], [x + width, y + height], [x, y + height]],
        colour,
    )
}

impl Plan {
    /// Draws a cell variable at one step, or at its peak, with north up.
    pub fn flood_map(&self, variable: &str, query: &Query) -> Result<Figure> {
        self.with_container(|hdf| {
            let meshes = self.select_meshes(query.mesh.as_deref())?;
            let mut rings = Vec::new();
            for mesh in meshes {
                let outlines = mesh.outlines()?;
                rings
                    .extend((0..mesh.require_cell_count()?).map(|id| outlines.build_cell_ring(id)));
            }
            let snapshot = self.read_snapshot(hdf, meshes, variable, query)?;
            let values: Vec<_> = snapshot
                .iter()
                .map(|&(value, is_wet)| (is_wet && value.is_finite()).then_some(value))
                .collect();
            let mut figure =
                draw_map(rings, &values, &self.format_length_unit(hdf, "")?.unwrap_or_default());
            let metadata = self.build_query_metadata(hdf, meshes, variable, query.time)?;
            let time = self
                .select_timestamps(hdf, meshes, STAGE, query.time)?
                .and_then(|times| times.first().copied());
            let time_label =
                time.map_or("maximum".into(), |time| time::format_timestamp(time, "%F %T"));
            let quantity = format_caption(metadata.get("variable"), metadata.get(keys::UNITS));
            figure.add_text([MARGIN, 20.0], Align::Start, self.name());
            figure.add_text([MARGIN, 38.0], Align::Start, format!("{quantity}, {time_label}"));
            Ok(figure)
        })
    }
}

fn draw_map(rings: Vec<Vec<Point>>, values: &[Option<f64>], length_unit: &str) -> Figure {
    let [min, max] = plane::compute_bounds(rings.iter().flatten().copied());
    let size = [0, 1].map(|axis| (max[axis] - min[axis]).max(1e-6));
    let pixels_per_unit = (MAP_SIZE[0] / size[0]).min(MAP_SIZE[1] / size[1]);
    let right = MARGIN + (size[0] * pixels_per_unit).max(400.0);
    let bottom = TOP + (size[1] * pixels_per_unit).max(LEGEND_HEIGHT + 40.0);
    let scale = Scale::from_values(values.iter().flatten().copied());
    let cell_polygon = |(ring, value): (Vec<Point>, &Option<f64>)| {
        let ring = ring.iter().map(|[x, y]| {
            [MARGIN + (x - min[0]) * pixels_per_unit, TOP + (max[1] - y) * pixels_per_unit]
        });
        Primitive::Polygon(
            ring.collect(),
            value.map_or(DRY_COLOUR, |value| sample_colour_ramp(scale.normalize(value))),
        )
    };
    let mut figure = Figure {
        width: (right + LEGEND_WIDTH) as usize,
        height: (bottom + SCALE_BAR_HEIGHT) as usize,
        primitives: rings.into_iter().zip(values).map(cell_polygon).collect(),
    };

    let left = right + MARGIN;
    for band in (0..LEGEND_HEIGHT as usize).step_by(4).map(|band| band as f64) {
        figure.primitives.push(make_rectangle(
            [left, TOP + band],
            [16.0, 4.0],
            sample_colour_ramp(1.0 - (band + 2.0) / LEGEND_HEIGHT),
        ));
    }
    for (fraction, label) in scale.iter_ticks() {
        let y = TOP + LEGEND_HEIGHT * (1.0 - fraction);
        figure.add_line([left + 16.0, y], [left + 20.0, y], FOREGROUND);
        figure.add_text([left + 24.0, y], Align::Start, label);
    }
    figure.primitives.push(make_rectangle(
        [left, TOP + LEGEND_HEIGHT + 20.0],
        [16.0, 16.0],
        DRY_COLOUR,
    ));
    figure.add_text([left + 24.0, TOP + LEGEND_HEIGHT + 28.0], Align::Start, "dry");

    let (length, y) = (round_up_step(80.0 / pixels_per_unit), bottom + SCALE_BAR_HEIGHT / 2.0);
    figure.primitives.push(make_rectangle(
        [MARGIN, y - 1.5],
        [length * pixels_per_unit, 3.0],
        FOREGROUND,
    ));
    figure.add_text(
        [MARGIN + length * pixels_per_unit + 8.0, y],
        Align::Start,
        format!("{} {length_unit}", length as f32),
    );
    figure
}
