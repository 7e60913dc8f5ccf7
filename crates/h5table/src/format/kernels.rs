//! Vectorised kernels over elements. Each selects its instruction set at run time.

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use multiversion::multiversion;

use super::rows::{RowSelection, for_each_bit};

/// Runs `$body` with `$T` as the Rust type of a numeric `Datatype`, or else `$other`.
macro_rules! with_number {
    ($datatype:expr, $T:ident => $body:expr, _ => $other:expr) => {{
        use h5table_store::Datatype::{Float, Int};
        match $crate::format::key::get_base_type($datatype) {
            Int { bytes: 1, signed: true, .. } => {
                type $T = i8;
                $body
            }
            Int { bytes: 2, signed: true, .. } => {
                type $T = i16;
                $body
            }
            Int { bytes: 4, signed: true, .. } => {
                type $T = i32;
                $body
            }
            Int { bytes: 8, signed: true, .. } => {
                type $T = i64;
                $body
            }
            Int { bytes: 1, .. } => {
                type $T = u8;
                $body
            }
            Int { bytes: 2, .. } => {
                type $T = u16;
                $body
            }
            Int { bytes: 4, .. } => {
                type $T = u32;
                $body
            }
            Int { bytes: 8, .. } => {
                type $T = u64;
                $body
            }
            Float { bytes: 2, .. } => {
                type $T = half::f16;
                $body
            }
            Float { bytes: 4, .. } => {
                type $T = f32;
                $body
            }
            Float { bytes: 8, .. } => {
                type $T = f64;
                $body
            }
            _ => $other,
        }
    }};
}
pub(crate) use with_number;

#[inline(always)]
fn is_nan<T: PartialOrd>(value: T) -> bool {
    value.partial_cmp(&value).is_none()
}

/// H5Col's missing-value test.
#[inline(always)]
fn is_missing<T: Copy + PartialOrd>(value: T, fill: T) -> bool {
    (value == fill) | (is_nan(fill) & is_nan(value))
}

/// Whether any value is missing.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn contains_fill<T: Copy + PartialOrd>(values: &[T], fill: T) -> bool {
    for block in values.chunks(1024) {
        let mut has_missing = false;
        for &value in block {
            has_missing |= is_missing(value, fill);
        }
        if has_missing {
            return true;
        }
    }
    false
}

/// The validity mask of `values`, or `None` if all are valid.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn compute_fill_validity<T: Copy + PartialOrd>(
    values: &[T],
    fill: T,
) -> Option<NullBuffer> {
    if !contains_fill(values, fill) {
        return None;
    }
    let mut words = Vec::with_capacity(values.len().div_ceil(64));
    for block in values.chunks(64) {
        let mut flags = [0u8; 64];
        for (flag, &value) in flags.iter_mut().zip(block) {
            *flag = u8::from(!is_missing(value, fill));
        }
        // The product gathers the low bit of each of eight bytes into the top byte.
        let gather = |flag_bytes: [u8; 8]| {
            (u64::from_le_bytes(flag_bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
        };
        let groups: [[u8; 8]; 8] = bytemuck::cast(flags);
        words.push(u64::from_le_bytes(groups.map(gather)));
    }
    Some(NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(words), 0, values.len())))
}

/// The minimum and maximum of the values that are neither NaN nor the fill value, and the counts of
/// both.
pub(crate) struct ValueStatistics<T> {
    pub min_max: Option<(T, T)>,
    pub nan_count: usize,
    pub fill_count: usize,
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn compute_statistics<T: Copy + PartialOrd>(
    values: &[T],
    fill: Option<T>,
) -> ValueStatistics<T> {
    const LANES: usize = 32;
    let Some(&seed) = values.iter().find(|&&value| !is_nan(value) && Some(value) != fill) else {
        let nans = values.iter().filter(|&&value| is_nan(value)).count();
        return ValueStatistics { min_max: None, nan_count: nans, fill_count: values.len() - nans };
    };
    // Without a fill value, `skipped` is the seed, so the substitution has no effect.
    let skipped = fill.unwrap_or(seed);
    let (mut low, mut high) = ([seed; LANES], [seed; LANES]);
    let (blocks, rest) = values.as_chunks::<LANES>();
    let mut last = [seed; LANES];
    last[..rest.len()].copy_from_slice(rest);
    for part in [blocks, &[last]] {
        for block in part {
            for lane in 0..LANES {
                let value = if block[lane] == skipped { seed } else { block[lane] };
                low[lane] = if value < low[lane] { value } else { low[lane] };
                high[lane] = if value > high[lane] { value } else { high[lane] };
            }
        }
    }
    let low = low.into_iter().fold(seed, |best, value| if value < best { value } else { best });
    let high = high.into_iter().fold(seed, |best, value| if value > best { value } else { best });
    let nans = values.iter().filter(|&&value| is_nan(value)).count();
    let fills = fill.map_or(0, |fill| values.iter().filter(|&&value| value == fill).count());
    ValueStatistics { min_max: Some((low, high)), nan_count: nans, fill_count: fills }
}

/// The layout of elements in a chunk: `width` bytes at `offset` in each record of `stride` bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ElementLayout {
    pub offset: usize,
    pub width: usize,
    pub stride: usize,
}

impl ElementLayout {
    pub fn is_contiguous(&self) -> bool {
        self.width == self.stride
    }

    /// Copies the selected elements contiguously into `out`.
    pub fn gather(&self, chunk: &[u8], selection: &RowSelection, out: &mut [u8]) {
        match selection {
            RowSelection::Range(range) if self.is_contiguous() => {
                out.copy_from_slice(&chunk[range.start * self.width..range.end * self.width]);
            }
            RowSelection::Mask(mask) if self.is_contiguous() && self.width == 8 => {
                gather_words(chunk.as_chunks().0, mask, out.as_chunks_mut().0);
            }
            // A constant width turns each copy into one move.
            _ => match self.width {
                1 => self.copy_elements(1, chunk, selection, out),
                2 => self.copy_elements(2, chunk, selection, out),
                4 => self.copy_elements(4, chunk, selection, out),
                8 => self.copy_elements(8, chunk, selection, out),
                width => self.copy_elements(width, chunk, selection, out),
            },
        }
    }

    #[inline(always)]
    fn copy_elements(&self, width: usize, chunk: &[u8], selection: &RowSelection, out: &mut [u8]) {
        let mut written_bytes = 0;
        let copy = |index: usize| {
            let source_offset = index * self.stride + self.offset;
            out[written_bytes..written_bytes + width]
                .copy_from_slice(&chunk[source_offset..source_offset + width]);
            written_bytes += width;
        };
        match selection {
            RowSelection::Range(range) => range.clone().for_each(copy),
            RowSelection::Mask(mask) => for_each_bit(mask, copy),
        }
    }
}

/// Copies the selected 8-byte elements, with one bounds check per 64 elements.
#[multiversion(targets("x86_64+bmi1+popcnt"))]
fn gather_words(elements: &[[u8; 8]], mask: &[u64], mut out: &mut [[u8; 8]]) {
    let (blocks, rest) = elements.as_chunks::<64>();
    let mut last = [[0; 8]; 64];
    last[..rest.len()].copy_from_slice(rest);
    for (block, &(mut word)) in blocks.iter().chain([&last]).zip(mask) {
        let (destination, remaining) = out.split_at_mut(word.count_ones() as usize);
        for element in destination {
            *element = block[word.trailing_zeros() as usize % 64];
            word &= word.wrapping_sub(1);
        }
        out = remaining;
    }
}
