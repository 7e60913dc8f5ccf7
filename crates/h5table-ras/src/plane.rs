//! Plane geometry. Ties are broken the same way everywhere, so shared edges count once.

use h5table::{Result, bail};

/// An x and a y in the model's coordinates.
pub type Point = [f64; 2];

pub fn compute_distance(a: Point, b: Point) -> f64 {
    (b[0] - a[0]).hypot(b[1] - a[1])
}

/// Interpolates linearly: `fraction` 0 gives `a`, and 1 gives `b`.
pub fn interpolate_point(a: Point, b: Point, fraction: f64) -> Point {
    [a[0] + (b[0] - a[0]) * fraction, a[1] + (b[1] - a[1]) * fraction]
}

/// Positive if `point` is to the left of the line from `a` to `b`. Swapping those negates it exactly.
fn compute_orientation(a: Point, b: Point, point: Point) -> f64 {
    if b < a {
        return -compute_orientation(b, a, point);
    }
    (b[0] - a[0]) * (point[1] - a[1]) - (b[1] - a[1]) * (point[0] - a[0])
}

/// Whether `point` is left of the line after a symbolic perturbation by (ε, ε²), or by its negation
/// if `perturbation` is negative.
fn is_left(a: Point, b: Point, point: Point, perturbation: f64) -> bool {
    let sides = [
        compute_orientation(a, b, point),
        perturbation * (a[1] - b[1]),
        perturbation * (b[0] - a[0]),
    ];
    sides.into_iter().find(|side| *side != 0.0).is_some_and(|side| side > 0.0)
}

/// 1 if `path` crosses `line` towards the line's left, -1 if towards its right, else 0.
pub fn compute_crossing_sign(line: [Point; 2], path: [Point; 2]) -> i32 {
    let ends_left = path.map(|end| is_left(line[0], line[1], end, -1.0));
    let line_ends = line.map(|end| is_left(path[0], path[1], end, 1.0));
    if line_ends[0] == line_ends[1] { 0 } else { i32::from(ends_left[1]) - i32::from(ends_left[0]) }
}

/// The fraction of `line` at which it intersects `edge`.
pub fn intersect_segments(line: [Point; 2], edge: [Point; 2]) -> Option<f64> {
    let [from, to] = line.map(|end| compute_orientation(edge[0], edge[1], end));
    (compute_crossing_sign(line, edge) != 0 && from != to).then(|| from / (from - to))
}

/// The edges of a line, or of a ring whose last point repeats its first.
pub fn iter_edges(points: &[Point]) -> impl Iterator<Item = [Point; 2]> + Clone + '_ {
    points.windows(2).map(|pair| [pair[0], pair[1]])
}

/// Whether a closed ring contains `point`, by the even-odd rule.
pub fn contains_point(ring: &[Point], point: Point) -> bool {
    let is_crossed = |&[a, b]: &[Point; 2]| {
        (a[1] > point[1]) != (b[1] > point[1]) && is_left(a, b, point, 1.0) == (b[1] > a[1])
    };
    iter_edges(ring).filter(is_crossed).count() % 2 == 1
}

/// The distance from `point` to the nearest edge.
pub fn compute_edge_distance(ring: &[Point], point: Point) -> f64 {
    let to_edge = |[a, b]: [Point; 2]| {
        let dot_product = (point[0] - a[0]) * (b[0] - a[0]) + (point[1] - a[1]) * (b[1] - a[1]);
        compute_distance(
            point,
            interpolate_point(a, b, (dot_product / compute_distance(a, b).powi(2)).clamp(0.0, 1.0)),
        )
    };
    iter_edges(ring).map(to_edge).fold(f64::INFINITY, f64::min)
}

/// Whether two non-adjacent edges of `ring` intersect.
pub fn is_self_intersecting(ring: &[Point]) -> bool {
    let straddles = |[a, b]: [Point; 2], [c, d]: [Point; 2]| {
        compute_orientation(a, b, c) * compute_orientation(a, b, d) < 0.0
    };
    iter_edges(ring).enumerate().any(|(index, edge)| {
        iter_edges(ring)
            .skip(index + 2)
            .any(|other| straddles(edge, other) && straddles(other, edge))
    })
}

/// The minimum and maximum corners of the bounding box of `points`.
pub fn compute_bounds(points: impl IntoIterator<Item = Point>) -> [Point; 2] {
    points.into_iter().fold([[f64::INFINITY; 2], [f64::NEG_INFINITY; 2]], |[min, max], [x, y]| {
        [[min[0].min(x), min[1].min(y)], [max[0].max(x), max[1].max(y)]]
    })
}

/// Rejects coordinates that are not finite, or large enough to lose precision.
pub fn check_points(points: &[Point]) -> Result<()> {
    match points.iter().find(|point| !point.iter().all(|value| value.abs() < 1e15)) {
        Some([x, y]) => {
            bail!(Invalid, "({x}, {y}) is not a point with finite coordinates below 1e15")
        }
        None => Ok(()),
    }
}

/// The length of a polyline. Fails if it is zero or a point is invalid.
pub fn compute_checked_length(line: &[Point]) -> Result<f64> {
    check_points(line)?;
    let length = iter_edges(line).map(|[a, b]| compute_distance(a, b)).sum();
    if length > 0.0 {
        Ok(length)
    } else {
        bail!(Invalid, "a line requires at least two different points")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn point_on_shared_edge_is_in_exactly_one_polygon() {
        let square =
            |x: f64, y: f64| [[x, y], [x + 1.0, y], [x + 1.0, y + 1.0], [x, y + 1.0], [x, y]];
        let squares = [square(0.0, 0.0), square(1.0, 0.0), square(0.0, 1.0), square(1.0, 1.0)];
        for point in [[1.0, 1.0], [1.0, 0.5], [0.5, 1.0], [1.5, 1.5]] {
            assert_eq!(
                squares.iter().filter(|ring| contains_point(&ring[..], point)).count(),
                1,
                "{point:?}"
            );
        }
    }

    #[test]
    fn line_through_path_vertex_crosses_once() {
        let path = [[0.0, 0.0], [1.0, 1.0], [2.0, 1.0]];
        let sum_crossings = |line: &[Point]| -> i32 {
            iter_edges(line)
                .flat_map(|segment| {
                    iter_edges(&path)
                        .map(move |path_segment| compute_crossing_sign(segment, path_segment))
                })
                .sum()
        };
        assert_eq!(sum_crossings(&[[1.0, 3.0], [1.0, 1.0], [1.0, -1.0]]), 1);
        assert_eq!(sum_crossings(&[[1.0, -1.0], [1.0, 1.0], [1.0, 3.0]]), -1);
    }
}
