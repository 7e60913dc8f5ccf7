//! Accumulators for many output elements at once, and their SIMD kernels.
//!
//! A run of contiguous samples is accumulated either *elementwise*, one sample into each output
//! element, or is *reduced* into a single output element.

use multiversion::multiversion;

use super::Statistic;

const LANES: usize = 8;
const GROUP_LEN: usize = 128;
const NO_POSITION: i64 = i64::MAX;

/// A type that samples are compared in. Narrower integers are widened to float64, exactly.
pub(super) trait Sample: bytemuck::Pod + PartialOrd + Send + Sync {
    const LOWEST: Self;
    const HIGHEST: Self;
    fn is_finite(self) -> bool;
    fn to_f64(self) -> f64;
    /// The larger of the two if `MAX`, else the smaller.
    fn select_extremum<const MAX: bool>(self, other: Self) -> Self;
}

macro_rules! impl_sample {
    ($type:ty, $lowest:ident, $highest:ident, |$value:ident| $is_finite:expr) => {
        impl Sample for $type {
            const LOWEST: Self = Self::$lowest;
            const HIGHEST: Self = Self::$highest;

            #[inline(always)]
            fn is_finite(self) -> bool {
                let $value = self;
                $is_finite
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }

            #[inline(always)]
            fn select_extremum<const MAX: bool>(self, other: Self) -> Self {
                if MAX { self.max(other) } else { self.min(other) }
            }
        }
    };
}

impl_sample!(f32, NEG_INFINITY, INFINITY, |value| value.abs() < f32::INFINITY);
impl_sample!(f64, NEG_INFINITY, INFINITY, |value| value.abs() < f64::INFINITY);
impl_sample!(i64, MIN, MAX, |_value| true);
impl_sample!(u64, MIN, MAX, |_value| true);

/// The state of a set of statistics. Only the accumulators that they need are allocated and
/// updated.
pub(super) struct Accumulators<T> {
    max: Option<ExtremumAccumulator<T, true>>,
    min: Option<ExtremumAccumulator<T, false>>,
    sums: Option<SumAccumulator>,
    variance: Option<VarianceAccumulator>,
}

impl<T: Sample> Accumulators<T> {
    /// An upper bound on the state of one statistic for one output element.
    pub const MAX_STATE_BYTES: u64 = 24;

    pub fn new(statistics: &[Statistic], len: usize) -> Self {
        use Statistic::*;
        let needs_any = |candidates: &[Statistic]| {
            candidates.iter().any(|statistic| statistics.contains(statistic))
        };
        Self {
            max: needs_any(&[Max, ArgMax])
                .then(|| ExtremumAccumulator::new(len, needs_any(&[ArgMax]))),
            min: needs_any(&[Min, ArgMin])
                .then(|| ExtremumAccumulator::new(len, needs_any(&[ArgMin]))),
            sums: needs_any(&[Sum, Mean, Count])
                .then(|| SumAccumulator { totals: vec![0.0; len], skipped: Vec::new() }),
            variance: needs_any(&[Std]).then(|| VarianceAccumulator {
                counts: vec![0.0; len],
                means: vec![0.0; len],
                squared_deviations: vec![0.0; len],
            }),
        }
    }

    /// Adds `run[n]` to the output element `index + n`. All samples have the source position
    /// `position`.
    pub fn add_elementwise(&mut self, index: usize, run: &[T], position: i64) {
        self.max.iter_mut().for_each(|max| max.add_elementwise(index, run, position));
        self.min.iter_mut().for_each(|min| min.add_elementwise(index, run, position));
        self.sums.iter_mut().for_each(|sums| sums.add_elementwise(index, run));
        if let Some(VarianceAccumulator { counts, means, squared_deviations }) = &mut self.variance
        {
            update_variance_elementwise(
                &mut counts[index..],
                &mut means[index..],
                &mut squared_deviations[index..],
                run,
            );
        }
    }

    /// Adds all of `run` to the output element `index`. `position(n)` is the source position of
    /// `run[n]`.
    pub fn add_reduced(&mut self, index: usize, run: &[T], position: &dyn Fn(usize) -> i64) {
        self.max.iter_mut().for_each(|max| max.add_reduced(index, run, position));
        self.min.iter_mut().for_each(|min| min.add_reduced(index, run, position));
        if self.sums.is_none() && self.variance.is_none() {
            return;
        }
        let count = count_finite(run);
        let total = sum_reduced(run, |value| value);
        if let Some(sums) = &mut self.sums {
            sums.totals[index] += total;
            sums.add_skipped(index, (run.len() - count) as u64);
        }
        if let Some(variance) = &mut self.variance {
            let mean = total / count as f64;
            let squared_deviations = sum_reduced(run, |value| (value - mean) * (value - mean));
            variance.add(index, count as f64, mean, squared_deviations);
        }
    }

    /// Merges the state of `other` into `self`.
    pub fn merge(&mut self, other: Self) {
        self.max.iter_mut().zip(other.max).for_each(|(target, source)| target.merge(source));
        self.min.iter_mut().zip(other.min).for_each(|(target, source)| target.merge(source));
        if let (Some(target), Some(source)) = (&mut self.sums, other.sums) {
            target
                .totals
                .iter_mut()
                .zip(source.totals)
                .for_each(|(total, addend)| *total += addend);
            source
                .skipped
                .into_iter()
                .enumerate()
                .for_each(|(index, count)| target.add_skipped(index, count));
        }
        if let (Some(target), Some(source)) = (&mut self.variance, other.variance) {
            for (index, &count) in source.counts.iter().enumerate() {
                target.add(index, count, source.means[index], source.squared_deviations[index]);
            }
        }
    }

    /// A floating-point statistic of the output element `index`. `sample_count` includes non-finite
    /// samples.
    pub fn compute_float(
        &self,
        statistic: Statistic,
        index: usize,
        sample_count: u64,
        ddof: u32,
    ) -> f64 {
        let value = match statistic {
            _ if sample_count == 0 && statistic != Statistic::Sum => None,
            Statistic::Max => self.max.as_ref().and_then(|max| max.get_extremum(index)),
            Statistic::Min => self.min.as_ref().and_then(|min| min.get_extremum(index)),
            Statistic::Sum => self.sums.as_ref().map(|sums| sums.totals[index]),
            Statistic::Mean => self
                .sums
                .as_ref()
                .map(|sums| sums.totals[index] / sums.count_finite(index, sample_count) as f64),
            _ => self.variance.as_ref().and_then(|variance| {
                let degrees_of_freedom = variance.counts[index] - f64::from(ddof);
                (degrees_of_freedom > 0.0)
                    .then(|| (variance.squared_deviations[index] / degrees_of_freedom).sqrt())
            }),
        };
        value.unwrap_or(f64::NAN)
    }

    /// A position or a count, like [`Self::compute_float`].
    pub fn compute_integer(&self, statistic: Statistic, index: usize, sample_count: u64) -> i64 {
        let integer = match statistic {
            Statistic::ArgMax => self.max.as_ref().map(|max| max.positions[index]),
            Statistic::ArgMin => self.min.as_ref().map(|min| min.positions[index]),
            _ => self.sums.as_ref().map(|sums| sums.count_finite(index, sample_count) as i64),
        };
        integer.filter(|&integer| integer != NO_POSITION).unwrap_or(-1)
    }
}

/// The maxima or minima and, if requested, the first position of each.
struct ExtremumAccumulator<T, const MAX: bool> {
    values: Vec<T>,
    positions: Vec<i64>,
    /// The highest position accumulated elementwise. At or above it, a tie never replaces an
    /// extremum.
    max_position: i64,
}

#[inline(always)]
fn is_more_extreme<T: Sample, const MAX: bool>(value: T, best: T) -> bool {
    value.is_finite() & if MAX { value > best } else { value < best }
}

/// Chunks are not always visited in position order, so ties resolve to the lower position.
#[inline(always)]
fn should_replace<T: Sample, const MAX: bool>(
    value: T,
    position: i64,
    best: T,
    best_position: i64,
) -> bool {
    is_more_extreme::<T, MAX>(value, best)
        | (value.is_finite() & (value == best) & (position < best_position))
}

impl<T: Sample, const MAX: bool> ExtremumAccumulator<T, MAX> {
    const IDENTITY: T = if MAX { T::LOWEST } else { T::HIGHEST };

    fn new(len: usize, with_positions: bool) -> Self {
        let positions = vec![NO_POSITION; if with_positions { len } else { 0 }];
        Self { values: vec![Self::IDENTITY; len], positions, max_position: 0 }
    }

    fn add_elementwise(&mut self, index: usize, run: &[T], position: i64) {
        if self.positions.is_empty() {
            return update_extrema_elementwise::<T, MAX>(&mut self.values[index..], run);
        }
        // An integer sample can equal `IDENTITY`, and must then replace it.
        let can_ignore_ties = position >= self.max_position && !Self::IDENTITY.is_finite();
        self.max_position = self.max_position.max(position);
        let (extrema, positions) = (&mut self.values[index..], &mut self.positions[index..]);
        update_arg_extrema_elementwise::<T, MAX>(
            extrema,
            positions,
            run,
            position,
            can_ignore_ties,
        );
    }

    fn add_reduced(&mut self, index: usize, run: &[T], position: &dyn Fn(usize) -> i64) {
        let best = find_extremum::<T, MAX>(run, self.values[index]);
        if self.positions.is_empty() {
            self.values[index] = best;
        } else if should_replace::<T, MAX>(
            best,
            position(0),
            self.values[index],
            self.positions[index],
        ) && let Some(offset) = run.iter().position(|&value| value == best)
        {
            self.update_extremum(index, best, position(offset));
        }
    }

    fn update_extremum(&mut self, index: usize, value: T, position: i64) {
        if should_replace::<T, MAX>(value, position, self.values[index], self.positions[index]) {
            (self.values[index], self.positions[index]) = (value, position);
        }
    }

    fn merge(&mut self, other: Self) {
        if self.positions.is_empty() {
            return update_extrema_elementwise::<T, MAX>(&mut self.values, &other.values);
        }
        for (index, (value, position)) in other.values.into_iter().zip(other.positions).enumerate()
        {
            self.update_extremum(index, value, position);
        }
    }

    fn get_extremum(&self, index: usize) -> Option<f64> {
        self.values[index].is_finite().then(|| self.values[index].to_f64())
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn update_extrema_elementwise<T: Sample, const MAX: bool>(extrema: &mut [T], run: &[T]) {
    // Most other formulations compile to a masked store, which is slow on some CPUs.
    for (best, &value) in extrema.iter_mut().zip(run) {
        *best = best.select_extremum::<MAX>(select(
            value.is_finite(),
            value,
            ExtremumAccumulator::<T, MAX>::IDENTITY,
        ));
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn update_arg_extrema_elementwise<T: Sample, const MAX: bool>(
    extrema: &mut [T],
    positions: &mut [i64],
    run: &[T],
    position: i64,
    can_ignore_ties: bool,
) {
    let groups = extrema
        .chunks_mut(GROUP_LEN)
        .zip(positions.chunks_mut(GROUP_LEN))
        .zip(run.chunks(GROUP_LEN));
    for ((extrema, positions), run) in groups {
        // Most groups contain no new extremum, and comparing is several times cheaper than
        // updating.
        let pairs = extrema.iter().zip(run);
        if can_ignore_ties
            && !pairs
                .fold(false, |any, (&best, &value)| any | is_more_extreme::<T, MAX>(value, best))
        {
            continue;
        }
        for ((best, best_position), &value) in extrema.iter_mut().zip(positions).zip(run) {
            let is_better = should_replace::<T, MAX>(value, position, *best, *best_position);
            (*best, *best_position) =
                (select(is_better, value, *best), select(is_better, position, *best_position));
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn find_extremum<T: Sample, const MAX: bool>(run: &[T], initial: T) -> T {
    let (groups, remainder) = run.as_chunks::<LANES>();
    let mut lanes = [initial; LANES];
    for group in groups {
        for (best, &value) in lanes.iter_mut().zip(group) {
            *best = select(is_more_extreme::<T, MAX>(value, *best), value, *best);
        }
    }
    let select_best = |best, &value| select(is_more_extreme::<T, MAX>(value, best), value, best);
    lanes.iter().chain(remainder).fold(initial, select_best)
}

/// A branchless select.
#[inline(always)]
fn select<T>(condition: bool, if_true: T, if_false: T) -> T {
    std::hint::select_unpredictable(condition, if_true, if_false)
}

/// The sums of the finite samples.
struct SumAccumulator {
    totals: Vec<f64>,
    /// The number of non-finite samples per output element. Allocated at the first such sample.
    skipped: Vec<u64>,
}

impl SumAccumulator {
    fn add_elementwise<T: Sample>(&mut self, index: usize, run: &[T]) {
        if !sum_elementwise(&mut self.totals[index..], run) {
            self.skipped.resize(self.totals.len(), 0);
            for (skipped, value) in self.skipped[index..].iter_mut().zip(run) {
                *skipped += u64::from(!value.is_finite());
            }
        }
    }

    fn add_skipped(&mut self, index: usize, count: u64) {
        if count > 0 {
            self.skipped.resize(self.totals.len(), 0);
            self.skipped[index] += count;
        }
    }

    fn count_finite(&self, index: usize, sample_count: u64) -> u64 {
        sample_count - self.skipped.get(index).unwrap_or(&0)
    }
}

/// Returns whether every sample was finite.
#[multiversion(targets("x86_64+avx2"))]
fn sum_elementwise<T: Sample>(totals: &mut [f64], run: &[T]) -> bool {
    let mut all_finite = true;
    for (total, &value) in totals.iter_mut().zip(run) {
        all_finite &= value.is_finite();
        *total += select(value.is_finite(), value, T::zeroed()).to_f64();
    }
    all_finite
}

#[multiversion(targets("x86_64+avx2"))]
fn sum_reduced<T: Sample, F: Fn(f64) -> f64>(run: &[T], term: F) -> f64 {
    let term = |value: T| select(value.is_finite(), term(value.to_f64()), 0.0);
    let (groups, remainder) = run.as_chunks::<LANES>();
    let mut lanes = [0.0; LANES];
    for group in groups {
        lanes.iter_mut().zip(group).for_each(|(total, &value)| *total += term(value));
    }
    remainder.iter().fold(lanes.iter().sum(), |total, &value| total + term(value))
}

#[multiversion(targets("x86_64+avx2"))]
fn count_finite<T: Sample>(run: &[T]) -> usize {
    run.iter().filter(|value| value.is_finite()).count()
}

/// Welford's algorithm: the count, the mean, and the sum of squared deviations from the mean.
struct VarianceAccumulator {
    counts: Vec<f64>,
    means: Vec<f64>,
    squared_deviations: Vec<f64>,
}

impl VarianceAccumulator {
    fn add(&mut self, index: usize, count: f64, mean: f64, squared_deviations: f64) {
        if count > 0.0 {
            let (previous_count, delta) = (self.counts[index], mean - self.means[index]);
            let weight = count / (previous_count + count);
            self.counts[index] += count;
            self.means[index] += delta * weight;
            self.squared_deviations[index] +=
                squared_deviations + delta * (delta * previous_count * weight);
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn update_variance_elementwise<T: Sample>(
    counts: &mut [f64],
    means: &mut [f64],
    squared_deviations: &mut [f64],
    run: &[T],
) {
    for (((count, mean), squared_deviations), &sample) in
        counts.iter_mut().zip(means).zip(squared_deviations).zip(run)
    {
        let value = select(sample.is_finite(), sample.to_f64(), *mean);
        let delta = value - *mean;
        *count += select(sample.is_finite(), 1.0, 0.0);
        *mean += delta / select(*count > 0.0, *count, 1.0);
        *squared_deviations += delta * (value - *mean);
    }
}
