//! A chart of values over time.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, TimestampMillisecondType};
use arrow::util::display::array_value_to_string;
use h5table::array::keys;
use h5table::{Result, bail, error};

use super::{
    Align, CHARACTER_WIDTH, Colour, FOREGROUND, Figure, GRID_COLOUR, Primitive, Scale,
    format_caption, round_up_step,
};
use crate::time;

/// The Okabe-Ito palette, which is colour-blind safe.
const PALETTE: [Colour; 7] = [
    [0, 114, 178],
    [213, 94, 0],
    [0, 158, 115],
    [204, 121, 167],
    [230, 159, 0],
    [86, 180, 233],
    [0, 0, 0],
];
const LEFT: f64 = 84.0;
const RIGHT: f64 = 850.0;
const TOP: f64 = 64.0;
const BOTTOM: f64 = 400.0;
const SECOND: i64 = 1000;
const DAY: i64 = 86_400 * SECOND;
const TICK_SECONDS: [i64; 14] =
    [1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];

struct Curve {
    label: String,
    samples: Vec<(i64, f64)>,
}

/// Reads values from `value`, `flow` or `area`, or else from the last column. The second column
/// groups rows into curves, unless it is the value column.
fn extract_curves(table: &RecordBatch) -> Result<Vec<Curve>> {
    let schema = table.schema();
    let times = table
        .columns()
        .first()
        .and_then(|array| array.as_primitive_opt::<TimestampMillisecondType>());
    let times = times.filter(|_| table.num_columns() > 1 && table.num_rows() > 0);
    let times = times.ok_or_else(|| {
        error!(Invalid, "a hydrograph requires a time column, a value column and at least one row")
    })?;
    let named_column =
        ["value", "flow", "area"].into_iter().find_map(|name| schema.index_of(name).ok());
    let value_column = named_column.unwrap_or(table.num_columns() - 1);
    let values = arrow::compute::cast(table.column(value_column), &DataType::Float64)?;
    let mut curves: Vec<Curve> = Vec::new();
    for (row, (&time, value)) in
        times.values().iter().zip(values.as_primitive::<Float64Type>()).enumerate()
    {
        let label = match value_column {
            1 => String::new(),
            _ => format!(
                "{} {}",
                schema.field(1).name(),
                array_value_to_string(table.column(1), row)?
            ),
        };
        let sample = (time, value.unwrap_or(f64::NAN));
        match curves.iter().position(|curve| curve.label == label) {
            Some(index) => curves[index].samples.push(sample),
            None if curves.len() < PALETTE.len() => {
                curves.push(Curve { label, samples: vec![sample] })
            }
            None => {
                bail!(
                    Invalid,
                    "a hydrograph supports at most {} curves; select fewer series",
                    PALETTE.len()
                )
            }
        }
    }
    Ok(curves)
}

impl Figure {
    /// Plots a time series: a probe, a flow, a flooded area or a series in long form. Missing
    /// values leave gaps.
    pub fn hydrograph(table: &RecordBatch) -> Result<Self> {
        let curves = extract_curves(table)?;
        let samples = curves.iter().flat_map(|curve| &curve.samples);
        let scale = Scale::from_values(samples.clone().map(|sample| sample.1));
        let (first, last) = samples.fold((i64::MAX, i64::MIN), |(first, last), &(time, _)| {
            (first.min(time), last.max(time))
        });
        let duration = last.saturating_sub(first).max(1);
        let to_x =
            |time: i64| LEFT + (RIGHT - LEFT) * (time as f64 - first as f64) / duration as f64;
        let to_y = |fraction: f64| BOTTOM - (BOTTOM - TOP) * fraction;

        let mut figure = Self { width: 900, height: 450, primitives: Vec::new() };
        let schema = table.schema();
        let metadata = schema.metadata();
        figure.add_text(
            [20.0, 20.0],
            Align::Start,
            metadata.get("plan").map_or("", String::as_str),
        );
        figure.add_text(
            [20.0, 38.0],
            Align::Start,
            format_caption(metadata.get("variable"), metadata.get(keys::UNITS)),
        );
        for (fraction, label) in scale.iter_ticks() {
            figure.add_line([LEFT, to_y(fraction)], [RIGHT, to_y(fraction)], GRID_COLOUR);
            figure.add_text([LEFT - 8.0, to_y(fraction)], Align::End, label);
        }
        figure.add_line([LEFT, BOTTOM], [RIGHT, BOTTOM], FOREGROUND);
        let subdaily_step = TICK_SECONDS
            .into_iter()
            .map(|seconds| seconds * SECOND)
            .find(|step| duration / step < 9);
        let step = subdaily_step.unwrap_or_else(|| {
            round_up_step((duration as f64 / DAY as f64 / 8.0).max(1.0)) as i64 * DAY
        });
        let mut labelled_day = None;
        for time in (first.saturating_add((-first).rem_euclid(step))..=last).step_by(step as usize)
        {
            figure.add_line([to_x(time), BOTTOM], [to_x(time), BOTTOM + 4.0], FOREGROUND);
            let pattern = if step < 60 * SECOND { "%T" } else { "%R" };
            figure.add_text(
                [to_x(time), BOTTOM + 15.0],
                Align::Middle,
                time::format_timestamp(time, pattern),
            );
            if labelled_day.replace(time.div_euclid(DAY)) != Some(time.div_euclid(DAY)) {
                figure.add_text(
                    [to_x(time), BOTTOM + 31.0],
                    Align::Middle,
                    time::format_timestamp(time, "%F"),
                );
            }
        }

        let mut legend_y = (curves.len() > 1).then_some(TOP);
        for (curve, colour) in curves.iter().zip(PALETTE) {
            for segment in curve
                .samples
                .split(|sample| !sample.1.is_finite())
                .filter(|segment| !segment.is_empty())
            {
                // Repeat the last point so that a single sample renders as a dot.
                let points = segment
                    .iter()
                    .chain(segment.last())
                    .map(|&(time, value)| [to_x(time), to_y(scale.normalize(value))]);
                figure.primitives.push(Primitive::Polyline(points.collect(), colour, 2.0));
            }
            if let Some(y) = &mut legend_y {
                figure.primitives.push(Primitive::Polyline(
                    vec![[RIGHT + 16.0, *y], [RIGHT + 34.0, *y]],
                    colour,
                    2.0,
                ));
                let label: String = curve.label.chars().take(40).collect();
                figure.width = figure
                    .width
                    .max((RIGHT + 56.0 + CHARACTER_WIDTH * label.chars().count() as f64) as usize);
                figure.add_text([RIGHT + 40.0, *y], Align::Start, label);
                *y += 20.0;
            }
        }
        Ok(figure)
    }
}
