//! Renders figures as PNG. Supersampling avoids seams between adjacent polygons.

use std::io::Write;

use flate2::write::ZlibEncoder;
use flate2::{Compression, Crc};
use h5table::Result;
use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster};

use super::{CHARACTER_WIDTH, Colour, FOREGROUND, Figure, Primitive};
use crate::plane::{self, Point};

/// Samples per pixel, along each axis.
const SUPERSAMPLING: usize = 3;

struct Canvas {
    width: usize,
    samples: Vec<Colour>,
}

impl Canvas {
    /// Fills a ring, given in pixels, by the even-odd rule.
    fn fill_polygon(&mut self, ring: &[Point], colour: Colour) {
        let ring: Vec<_> = ring
            .iter()
            .chain(ring.first())
            .map(|point| point.map(|coordinate| coordinate * SUPERSAMPLING as f64 - 0.5))
            .collect();
        let [min, max] = plane::compute_bounds(ring.iter().copied());
        let rows = self.samples.chunks_mut(self.width).enumerate();
        let mut crossings = Vec::new();
        for (y, row) in rows.take(max[1].ceil() as usize).skip(min[1].ceil() as usize) {
            let crossed =
                plane::iter_edges(&ring).filter(|[a, b]| (a[1] > y as f64) != (b[1] > y as f64));
            crossings.clear();
            crossings.extend(crossed.map(|[a, b]| {
                let x = plane::interpolate_point(a, b, (y as f64 - a[1]) / (b[1] - a[1]))[0];
                (x.ceil() as usize).min(row.len())
            }));
            crossings.sort_unstable();
            crossings.as_chunks().0.iter().for_each(|&[from, to]| row[from..to].fill(colour));
        }
    }

    fn stroke_polyline(&mut self, points: &[Point], colour: Colour, width: f64) {
        for [a, b] in plane::iter_edges(points) {
            let angle = (b[1] - a[1]).atan2(b[0] - a[0]);
            let [x, y] = [angle.cos(), angle.sin()].map(|component| component * width / 2.0);
            let (a, b) = ([a[0] - x, a[1] - y], [b[0] + x, b[1] + y]);
            self.fill_polygon(
                &[
                    [a[0] - y, a[1] + x],
                    [b[0] - y, b[1] + x],
                    [b[0] + y, b[1] - x],
                    [a[0] + y, a[1] - x],
                ],
                colour,
            );
        }
    }

    fn downsample(&self) -> Vec<Colour> {
        let average_pixel = |band: &[Colour], x: usize| {
            let mut total = [0; 3];
            for sample in band.chunks(self.width).flat_map(|row| &row[x..x + SUPERSAMPLING]) {
                total =
                    std::array::from_fn(|channel| total[channel] + usize::from(sample[channel]));
            }
            total.map(|sum| (sum / (SUPERSAMPLING * SUPERSAMPLING)) as u8)
        };
        let bands = self.samples.chunks(self.width * SUPERSAMPLING);
        bands
            .flat_map(|band| {
                (0..self.width).step_by(SUPERSAMPLING).map(move |x| average_pixel(band, x))
            })
            .collect()
    }
}

impl Figure {
    /// Encodes the figure as PNG. Characters outside Latin-1 render as question marks.
    pub fn to_png(&self) -> Result<Vec<u8>> {
        // The `png` crate would add a second deflate implementation to replace this one function.
        let mut rows = ZlibEncoder::new(Vec::new(), Compression::default());
        for row in self.rasterize().chunks(self.width) {
            rows.write_all(&[&[0], row.as_flattened()].concat())?;
        }
        let [width, height] = [self.width, self.height].map(|len| (len as u32).to_be_bytes());
        let eight_bit_rgb = [8, 2, 0, 0, 0];
        let header = [&width[..], &height, &eight_bit_rgb].concat();
        let mut file = b"\x89PNG\r\n\x1a\n".to_vec();
        for (name, data) in [(b"IHDR", header), (b"IDAT", rows.finish()?), (b"IEND", Vec::new())] {
            let mut crc = Crc::new();
            crc.update(name);
            crc.update(&data);
            file.extend(
                [&(data.len() as u32).to_be_bytes()[..], name, &data, &crc.sum().to_be_bytes()]
                    .concat(),
            );
        }
        Ok(file)
    }

    fn rasterize(&self) -> Vec<Colour> {
        let width = self.width * SUPERSAMPLING;
        let mut canvas =
            Canvas { width, samples: vec![[255; 3]; width * self.height * SUPERSAMPLING] };
        for primitive in &self.primitives {
            match primitive {
                Primitive::Polygon(ring, colour) => canvas.fill_polygon(ring, *colour),
                Primitive::Polyline(points, colour, width) => {
                    canvas.stroke_polyline(points, *colour, *width)
                }
                Primitive::Text(..) => {}
            }
        }
        let mut pixels = canvas.downsample();
        for primitive in &self.primitives {
            if let Primitive::Text(start, text) = primitive {
                self.draw_text(&mut pixels, *start, text);
            }
        }
        pixels
    }

    fn draw_text(&self, pixels: &mut [Colour], [x, y]: Point, text: &str) {
        let glyph = |character| get_raster(character, FontWeight::Regular, RasterHeight::Size16);
        let glyphs = text.chars().filter_map(|character| glyph(character).or_else(|| glyph('?')));
        for (index, glyph) in glyphs.enumerate() {
            let left = (x + index as f64 * CHARACTER_WIDTH) as usize;
            for (row, coverages) in
                pixels.chunks_mut(self.width).skip((y - 8.0) as usize).zip(glyph.rows())
            {
                for (pixel, &coverage) in row.iter_mut().skip(left).zip(coverages) {
                    *pixel =
                        super::interpolate_colour(*pixel, FOREGROUND, f64::from(coverage) / 255.0);
                }
            }
        }
    }
}
