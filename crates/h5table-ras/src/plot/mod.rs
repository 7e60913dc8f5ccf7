//! Flood maps and hydrographs, as SVG or PNG.
//!
//! `plotters` is not used: it rounds coordinates to whole pixels, which distorts small mesh cells,
//! and it needs a system font or an embedded TrueType font to rasterize text.

mod hydrograph;
mod map;
mod png;
mod svg;

use crate::plane::Point;

type Colour = [u8; 3];

const FOREGROUND: Colour = [40, 44, 52];
const GRID_COLOUR: Colour = [222, 224, 228];
/// The width of a character, in pixels.
const CHARACTER_WIDTH: f64 = 7.0;

/// A flood map or a hydrograph, which can be rendered as SVG or PNG.
#[derive(Clone, Debug)]
pub struct Figure {
    width: usize,
    height: usize,
    primitives: Vec<Primitive>,
}

/// Coordinates are pixels from the top left corner.
#[derive(Clone, Debug)]
enum Primitive {
    Polygon(Vec<Point>, Colour),
    Polyline(Vec<Point>, Colour, f64),
    /// Left-aligned and vertically centred on the point.
    Text(Point, String),
}

/// The horizontal alignment of a label relative to its anchor point.
#[derive(Clone, Copy)]
enum Align {
    Start,
    Middle,
    End,
}

impl Figure {
    fn add_text(&mut self, [x, y]: Point, align: Align, text: impl Into<String>) {
        let text: String = text
            .into()
            .chars()
            .filter(|c| !c.is_control() && !matches!(c, '\u{fffe}' | '\u{ffff}'))
            .collect();
        let width = text.chars().count() as f64 * CHARACTER_WIDTH;
        self.primitives.push(Primitive::Text([x - width * f64::from(align as u8) / 2.0, y], text));
    }

    fn add_line(&mut self, from: Point, to: Point, colour: Colour) {
        self.primitives.push(Primitive::Polyline(vec![from, to], colour, 1.0));
    }
}

/// The smallest of 1, 2 and 5 times a power of ten that is at least `minimum`.
fn round_up_step(minimum: f64) -> f64 {
    let power = 10f64.powf(minimum.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * power)
        .find(|step| *step >= minimum)
        .unwrap_or(10.0 * power)
}

/// An axis range whose bounds are multiples of `step`.
struct Scale {
    min: f64,
    max: f64,
    step: f64,
}

impl Scale {
    fn from_values(values: impl Iterator<Item = f64>) -> Self {
        let finite = values.filter(|value| value.is_finite()).map(|value| (value, value));
        let (min, max) = finite.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 1.0));
        let step = round_up_step(((max - min) / 7.0).max(max.abs() * 1e-6).max(1e-6));
        let min = (min / step).floor() * step;
        Self { min, max: ((max / step).ceil() * step).max(min + step), step }
    }

    /// Maps `min` to 0 and `max` to 1.
    fn normalize(&self, value: f64) -> f64 {
        (value - self.min) / (self.max - self.min)
    }

    /// The normalized position and the label of each tick.
    fn iter_ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10()).ceil().max(0.0) as usize;
        let count = (((self.max - self.min) / self.step).round() as usize).min(20);
        let values =
            (0..=count).map(|index| ((self.min / self.step).round() + index as f64) * self.step);
        values.map(move |value| (self.normalize(value), format!("{value:.decimals$}")))
    }
}

/// Formats a variable's canonical name and its units.
fn format_caption(variable: Option<&String>, units: Option<&String>) -> String {
    let name = variable.map_or("value", |variable| crate::layout::get_canonical_name(variable));
    units.map_or_else(|| name.into(), |units| format!("{name} ({units})"))
}

/// Interpolates linearly: `fraction` 0 gives `from`, and 1 gives `to`.
fn interpolate_colour(from: Colour, to: Colour, fraction: f64) -> Colour {
    std::array::from_fn(|channel| {
        (f64::from(from[channel]) * (1.0 - fraction) + f64::from(to[channel]) * fraction).round()
            as u8
    })
}
