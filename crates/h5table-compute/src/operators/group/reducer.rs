//! One aggregate, bound: from a batch to its state, and from the final state to a column.

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::compute::{FilterBuilder, SortOptions};
use arrow::datatypes::{DataType, FieldRef, UInt32Type};
use arrow::row::{RowConverter, SortField};

use super::kernels::{Sizes, Slots};
use super::keys::KeyTable;
use super::state::{AggregateState, NO_ROW, Values, split_distinct};
use super::{Operand, list_used_slots};
use crate::expr::Columns;
use crate::operators::codes::{Codes, find_min_max};
use crate::operators::ranks::{compute_ranks, from_ranks, has_ranks};
use crate::operators::{Aggregate, Reduction};
use crate::types::cast_exact;
use crate::types::{
    TypeClass, decode_dictionary, from_ticks, get_label_type, into_array_ref, to_f64_array,
};
use crate::{Result, bail, error};

/// The state that is accumulated for each group.
enum Accumulator {
    Count,
    FloatSum,
    IntegerSum,
    Moments,
    BestRank,
    BestRow(RowConverter),
    Distinct(RowConverter),
}

pub(super) struct Reducer {
    pub input: Operand,
    pub field: FieldRef,
    reduction: Reduction,
    method: Accumulator,
}

impl Reducer {
    pub fn new(aggregate: &Aggregate, columns: &dyn Columns) -> Result<Self> {
        use Reduction::*;
        let input = Operand::new(&aggregate.name, &aggregate.input, columns)?;
        let reduction = aggregate.reduction;
        let values = get_label_type(input.bound.data_type()).clone();
        let class = TypeClass::of(&values);
        let converter = |descending| {
            let options = SortOptions { descending, nulls_first: false };
            RowConverter::new(vec![SortField::new_with_options(values.clone(), options)])
        };
        let (method, data_type) = match (reduction, class) {
            (Count | NullCount | Size, _) => (Accumulator::Count, DataType::Int64),
            (CountDistinct, _) => (Accumulator::Distinct(converter(false)?), DataType::Int64),
            (Sum | Mean, TypeClass::Float) => (Accumulator::FloatSum, DataType::Float64),
            (Sum, TypeClass::Int) if values.is_unsigned_integer() => {
                (Accumulator::IntegerSum, DataType::UInt64)
            }
            (Sum, TypeClass::Int | TypeClass::Bool | TypeClass::Null) => {
                (Accumulator::IntegerSum, DataType::Int64)
            }
            (Sum, TypeClass::Decimal(scale)) => {
                (Accumulator::IntegerSum, DataType::Decimal128(38, scale))
            }
            (Sum | Mean, TypeClass::Duration) => (Accumulator::IntegerSum, values.clone()),
            (Mean, _) if class.is_temporal() => (Accumulator::IntegerSum, values.clone()),
            (Mean, _) if class.is_number() || class == TypeClass::Null => {
                (Accumulator::IntegerSum, DataType::Float64)
            }
            (Std { .. } | Var { .. }, _) if class.is_number() => {
                (Accumulator::Moments, DataType::Float64)
            }
            (Any | All, TypeClass::Bool) => (Accumulator::IntegerSum, DataType::Boolean),
            (Min | Max | ArgMin | ArgMax, _) if class != TypeClass::Other => {
                let by_rank = input.is_ordered() || has_ranks(&values);
                let descending = matches!(reduction, Max | ArgMax);
                let method = if by_rank {
                    Accumulator::BestRank
                } else {
                    Accumulator::BestRow(converter(descending)?)
                };
                (
                    method,
                    if matches!(reduction, Min | Max) { values.clone() } else { DataType::Int64 },
                )
            }
            _ => bail!(
                Schema,
                "cannot take the {reduction} of {}, which is {values}",
                aggregate.input
            ),
        };
        let field = arrow::datatypes::Field::new(&aggregate.name, data_type, true).into();
        Ok(Self { input, field, reduction, method })
    }

    pub fn create_empty_state(&self) -> AggregateState {
        let values = match self.method {
            Accumulator::Count => Values::None,
            Accumulator::FloatSum => Values::FloatSums(Vec::new()),
            Accumulator::IntegerSum => Values::IntegerSums(Vec::new()),
            Accumulator::Moments => Values::Moments(Vec::new()),
            Accumulator::BestRank => Values::BestRanks(Vec::new()),
            Accumulator::BestRow(_) => Values::BestRows(Vec::new()),
            Accumulator::Distinct(_) => Values::Distinct(KeyTable::default()),
        };
        AggregateState { counts: Vec::new(), values }
    }

    /// Folds a batch into `slots`. The first reducer that computes `sizes` caches them for the others.
    pub fn reduce_batch(
        &self,
        batch: &RecordBatch,
        slots: Slots,
        sizes: &Sizes,
    ) -> Result<AggregateState> {
        let array = match self.reduction {
            Reduction::Size => None,
            _ => Some(self.input.bound.evaluate_encoded(batch)?),
        };
        let nulls = array.as_ref().and_then(|array| array.logical_nulls());
        let (Some(array), Some(nulls)) = (&array, nulls.filter(|nulls| nulls.null_count() > 0))
        else {
            let values =
                array.map_or(Ok(Values::None), |array| self.fold_values(&array, slots, sizes))?;
            return Ok(AggregateState {
                values,
                counts: sizes.get_or_init(|| slots.count_rows(batch.num_rows())).clone(),
            });
        };
        let validity_filter = FilterBuilder::new(&nulls.inner().clone().into()).optimize().build();
        let of_row = slots
            .of_row
            .map(|all| validity_filter.filter(&UInt32Array::from(all.to_vec())))
            .transpose()?;
        let slots = Slots {
            of_row: of_row.as_ref().map(|slots| &slots.as_primitive::<UInt32Type>().values()[..]),
            ..slots
        };
        let counts = Sizes::new();
        let mut values =
            if matches!(self.method, Accumulator::Count) || validity_filter.count() == 0 {
                Values::None
            } else {
                self.fold_values(&validity_filter.filter(array)?, slots, &counts)?
            };
        let counts =
            counts.into_inner().unwrap_or_else(|| slots.count_rows(validity_filter.count()));
        if matches!(self.reduction, Reduction::ArgMin | Reduction::ArgMax) {
            let rows: Vec<_> = nulls.valid_indices().collect();
            let restore =
                |row: &mut u64| *row = rows.get(*row as usize).map_or(NO_ROW, |&row| row as u64);
            match &mut values {
                Values::BestRanks(best) => best.iter_mut().for_each(|(_, row)| restore(row)),
                Values::BestRows(best) => best.iter_mut().for_each(|(_, row)| restore(row)),
                _ => {}
            }
        }
        Ok(AggregateState { counts, values })
    }

    /// Folds values among which none is null.
    fn fold_values(&self, array: &ArrayRef, slots: Slots, sizes: &Sizes) -> Result<Values> {
        Ok(match &self.method {
            Accumulator::Count => Values::None,
            Accumulator::FloatSum => {
                let (sums, counts) = slots.sum_floats(to_f64_array(array)?.values());
                sizes.get_or_init(|| counts);
                Values::FloatSums(sums)
            }
            Accumulator::IntegerSum => {
                Values::IntegerSums(slots.sum_integers(&decode_dictionary(array)?)?)
            }
            Accumulator::Moments => {
                let (moments, counts) = slots.compute_moments(to_f64_array(array)?.values());
                sizes.get_or_init(|| counts);
                Values::Moments(moments)
            }
            Accumulator::BestRank => Values::BestRanks(self.find_best_ranks(array, slots)?),
            Accumulator::BestRow(converter) => {
                let codes = Codes::from_key(array)?;
                let rows =
                    converter.convert_columns(&[self.input.cast_to_labels(&codes.labels[0])?])?;
                let values =
                    codes.slots.iter().map(|&code| rows.row(code as usize).data()).zip(0..);
                let best = slots.fold((&[][..], NO_ROW), values, |best, candidate| {
                    if best.1 == NO_ROW || candidate.0 < best.0 {
                        *best = candidate;
                    }
                });
                Values::BestRows(best.into_iter().map(|(key, row)| (key.to_vec(), row)).collect())
            }
            Accumulator::Distinct(converter) => {
                let of_row = slots.of_row.map_or_else(|| vec![0; array.len()], <[u32]>::to_vec);
                let numbers = into_array_ref(UInt32Array::from_iter_values(0..slots.count as u32));
                let pairs = Codes { slots: of_row, labels: vec![numbers] }
                    .combine_with(&Codes::from_key(array)?)?;
                let labels = pairs.take_labels(list_used_slots(
                    &Slots::from_codes(&pairs).count_rows(array.len()),
                ))?;
                let rows =
                    converter.convert_columns(&[self.input.cast_to_labels(&labels[1])?])?;
                let mut keys = KeyTable::default();
                for (slot, row) in labels[0].as_primitive::<UInt32Type>().values().iter().zip(&rows)
                {
                    keys.push(&[&slot.to_le_bytes(), row.data()]);
                }
                Values::Distinct(keys)
            }
        })
    }

    fn get_rank_mask(&self) -> u64 {
        if matches!(self.reduction, Reduction::Max | Reduction::ArgMax) { u64::MAX } else { 0 }
    }

    fn find_best_ranks(&self, array: &ArrayRef, slots: Slots) -> Result<Vec<(u64, u64)>> {
        let array = if self.input.is_ordered() {
            self.input.build_labels()?.encode(array)?
        } else {
            decode_dictionary(array)?
        };
        let (mut ranks, flip) = (compute_ranks(&array)?, self.get_rank_mask());
        // NaN has the last rank, and wins in both directions.
        let is_float = array.data_type().is_floating();
        ranks
            .iter_mut()
            .for_each(|rank| *rank = if is_float && *rank == u64::MAX { 0 } else { *rank ^ flip });
        if slots.of_row.is_none() {
            let (least, _) = find_min_max(&ranks, u64::MAX);
            let row = ranks.iter().position(|&rank| rank == least);
            return Ok(vec![(least, row.map_or(NO_ROW, |row| row as u64))]);
        }
        Ok(slots.fold((u64::MAX, NO_ROW), ranks.into_iter().zip(0..), |best, candidate| {
            if candidate < *best {
                *best = candidate;
            }
        }))
    }

    /// The result for each group; `sizes` are their numbers of rows.
    pub fn finish(&self, state: AggregateState, sizes: &[u64]) -> Result<ArrayRef> {
        use Reduction::*;
        let counts = state.counts;
        let to = self.field.data_type();
        let above = |least: u32| {
            Some(counts.iter().map(|&count| count > least.into()).collect::<NullBuffer>())
        };
        let integers = |values: Vec<u64>, nulls| {
            into_array_ref(Int64Array::new(
                values.into_iter().map(|value| value as i64).collect(),
                nulls,
            ))
        };
        let divided = |sums: Vec<f64>, ddof: u32, then: fn(f64) -> f64| {
            let values = sums
                .iter()
                .zip(&counts)
                .map(|(sum, &count)| then(sum / (count as f64 - f64::from(ddof))));
            into_array_ref(Float64Array::new(values.collect(), above(ddof)))
        };
        Ok(match (state.values, self.reduction) {
            (Values::None, NullCount) => integers(
                sizes.iter().zip(&counts).map(|(size, count)| size - count).collect(),
                None,
            ),
            (Values::None, _) => integers(counts.clone(), None),
            (Values::FloatSums(sums), Sum) => into_array_ref(Float64Array::from(sums)),
            (Values::FloatSums(sums), _) => divided(sums, 0, |mean| mean),
            (Values::IntegerSums(sums), Any) => {
                into_array_ref(BooleanArray::from_iter(sums.iter().map(|&sum| sum > 0)))
            }
            (Values::IntegerSums(sums), All) => into_array_ref(BooleanArray::from_iter(
                sums.iter().zip(&counts).map(|(&sum, &count)| sum == count.into()),
            )),
            (Values::IntegerSums(sums), Sum) => self.cast_sums(sums)?,
            (Values::IntegerSums(sums), _) if *to == DataType::Float64 => {
                let unit = 10f64.powi(TypeClass::of(self.input.bound.data_type()).scale().into());
                divided(sums.iter().map(|&sum| sum as f64 / unit).collect(), 0, |mean| mean)
            }
            (Values::IntegerSums(sums), _) => {
                let means = sums
                    .iter()
                    .zip(&counts)
                    .map(|(sum, &count)| sum.div_euclid(count.max(1).into()) as i64);
                from_ticks(&Int64Array::new(means.collect(), above(0)), to)?
            }
            (Values::Moments(moments), reduction) => {
                let squares = moments.into_iter().map(|(_, squares)| squares).collect();
                match reduction {
                    Std { ddof } => divided(squares, ddof, f64::sqrt),
                    Var { ddof } => divided(squares, ddof, |variance| variance),
                    _ => divided(squares, 0, |variance| variance),
                }
            }
            (Values::BestRanks(best), ArgMin | ArgMax) => {
                integers(best.iter().map(|best| best.1).collect(), above(0))
            }
            (Values::BestRows(best), ArgMin | ArgMax) => {
                integers(best.iter().map(|best| best.1).collect(), above(0))
            }
            (Values::BestRanks(best), _) => {
                let ranks = best.iter().map(|(rank, _)| rank ^ self.get_rank_mask()).collect();
                if self.input.is_ordered() {
                    self.input
                        .build_labels()?
                        .decode(&from_ranks(ranks, above(0), &DataType::UInt32)?, to)?
                } else {
                    from_ranks(ranks, above(0), to)?
                }
            }
            (Values::BestRows(best), _) => self.decode_rows(&best)?,
            (Values::Distinct(keys), _) => {
                let mut distinct = vec![0; counts.len()];
                keys.iter().for_each(|key| distinct[split_distinct(key).0] += 1);
                integers(distinct, None)
            }
        })
    }

    fn cast_sums(&self, sums: Vec<i128>) -> Result<ArrayRef> {
        let to = self.field.data_type();
        let class = TypeClass::of(to);
        let sums = Decimal128Array::from(sums).with_precision_and_scale(38, class.scale())?;
        let overflow =
            || error!(Overflow, "the sum of {} does not fit in {to}", self.input.bound.expr());
        sums.validate_decimal_precision(38).map_err(|_| overflow())?;
        let raw = if class == TypeClass::Duration { &DataType::Int64 } else { to };
        cast_exact(&cast_exact(&into_array_ref(sums), raw).map_err(|_| overflow())?, to)
    }

    fn decode_rows(&self, best: &[(Vec<u8>, u64)]) -> Result<ArrayRef> {
        let null = new_null_array(self.field.data_type(), 1);
        let Accumulator::BestRow(converter) = &self.method else { return Ok(null) };
        let (null, parser) = (converter.convert_columns(&[null])?, converter.parser());
        let rows = best
            .iter()
            .map(|(key, row)| if *row == NO_ROW { null.row(0) } else { parser.parse(key) });
        Ok(converter.convert_rows(rows)?.remove(0))
    }
}
