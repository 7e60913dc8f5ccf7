//! Renders figures as SVG.

use super::{Colour, FOREGROUND, Figure, Primitive};
use crate::plane::Point;

impl Figure {
    /// Renders the figure as an SVG document.
    pub fn to_svg(&self) -> String {
        let Self { width, height, primitives } = self;
        let header = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="monospace" font-size="11.7" fill="{}">
<rect width="{width}" height="{height}" fill="white"/>
"#,
            format_colour(FOREGROUND)
        );
        let format_element = |primitive: &Primitive| match primitive {
            // Without crisp edges, the background would show between neighbouring cells.
            Primitive::Polygon(ring, colour) => {
                format!(
                    "<polygon points=\"{}\" fill=\"{}\" shape-rendering=\"crispEdges\"/>\n",
                    format_points(ring),
                    format_colour(*colour)
                )
            }
            Primitive::Polyline(points, colour, width) => format!(
                "<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"{width}\" stroke-linecap=\"round\" stroke-linejoin=\"round\"/>\n",
                format_points(points),
                format_colour(*colour)
            ),
            Primitive::Text([x, y], text) => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                format!("<text x=\"{x:.1}\" y=\"{:.1}\">{text}</text>\n", y + 4.0)
            }
        };
        [header]
            .into_iter()
            .chain(primitives.iter().map(format_element))
            .chain(["</svg>\n".into()])
            .collect()
    }
}

fn format_colour([red, green, blue]: Colour) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn format_points(points: &[Point]) -> String {
    points.iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect::<Vec<_>>().join(" ")
}
