//! Functions of dates and times. They read a timestamp in its own time zone.

use arrow::array::Int64Array;
use arrow::compute::{DatePart, date_part};
use arrow::datatypes::{DataType, Float64Type};
use chrono::{Datelike, NaiveDate, NaiveTime};

use super::Function;
use crate::expr::node::Node;
use crate::expr::time::{from_nanos, get_time_zone, to_instant, to_local, to_nanos};
use crate::types::{
    NANOS_PER_DAY, NANOS_PER_SECOND, TypeClass, decode_dictionary, from_ticks, get_label_type,
    get_tick_nanos, into_array_ref, to_ticks,
};
use crate::{Result, bail, error};

pub(super) fn bind(function: Function, mut arguments: Vec<Node>) -> Result<Node> {
    let operand = arguments.remove(arguments.len() - 1);
    let of_clock = matches!(function, Function::Hour | Function::Minute | Function::Second);
    match operand.class() {
        TypeClass::Date | TypeClass::Timestamp { .. } => {}
        TypeClass::Time if of_clock => {}
        TypeClass::Time | TypeClass::Duration if function == Function::Epoch => {}
        TypeClass::Text if function == Function::Date => {
            return Ok(operand.cast_exact(&DataType::Date32));
        }
        _ => bail!(
            Schema,
            "{function} needs a date or a timestamp, not {}",
            get_label_type(&operand.data_type)
        ),
    }
    let part = match function {
        Function::Year => DatePart::Year,
        Function::Quarter => DatePart::Quarter,
        Function::Month => DatePart::Month,
        Function::Week => DatePart::WeekISO,
        Function::Day => DatePart::Day,
        Function::Weekday => DatePart::DayOfWeekMonday1,
        Function::DayOfYear => DatePart::DayOfYear,
        Function::Hour => DatePart::Hour,
        Function::Minute => DatePart::Minute,
        Function::Second => DatePart::Second,
        Function::Date => {
            let zone = get_time_zone(&operand.data_type)?;
            return Ok(map_instants(operand, DataType::Date32, move |nanos| {
                to_local(nanos, zone.as_ref())
            }));
        }
        Function::DateTrunc => {
            return bind_date_trunc(&function.get_text_argument(&arguments[0])?, operand);
        }
        _ => {
            let tick = get_tick_nanos(&operand.data_type);
            let (multiplier, divisor) =
                ((tick / NANOS_PER_SECOND).max(1) as f64, (NANOS_PER_SECOND / tick).max(1) as f64);
            return Ok(operand.map(DataType::Float64, move |array| {
                Ok(into_array_ref(
                    to_ticks(array)?
                        .unary::<_, Float64Type>(|count| count as f64 * multiplier / divisor),
                ))
            }));
        }
    };
    Ok(operand.map(DataType::Int32, move |array| Ok(date_part(&decode_dictionary(array)?, part)?)))
}

/// Maps nanoseconds to nanoseconds, rounding the result down to the unit of `to`.
fn map_instants(
    operand: Node,
    to: DataType,
    kernel: impl Fn(i128) -> Result<i128> + Send + Sync + 'static,
) -> Node {
    let (old, new) = (get_tick_nanos(&operand.data_type), get_tick_nanos(&to));
    operand.map(to.clone(), move |array| {
        let results: Int64Array = to_ticks(array)?.try_unary(|count| {
            i64::try_from(kernel(i128::from(count) * old)?.div_euclid(new))
                .map_err(|_| error!(Overflow, "the result does not fit in {to}"))
        })?;
        from_ticks(&results, &to)
    })
}

fn bind_date_trunc(unit: &str, operand: Node) -> Result<Node> {
    enum Period {
        Clock(i128),
        Days(i128),
        Months(u32),
    }
    let period = match unit.to_lowercase().trim_end_matches('s') {
        "second" => Period::Clock(NANOS_PER_SECOND),
        "minute" => Period::Clock(60 * NANOS_PER_SECOND),
        "hour" => Period::Clock(3600 * NANOS_PER_SECOND),
        "day" => Period::Days(1),
        "week" => Period::Days(7),
        "month" => Period::Months(1),
        "quarter" => Period::Months(3),
        "year" => Period::Months(12),
        _ => {
            bail!(Schema, "'{unit}' is not second, minute, hour, day, week, month, quarter or year")
        }
    };
    const A_MONDAY: i128 = 4 * NANOS_PER_DAY;
    let zone = get_time_zone(&operand.data_type)?;
    let to = get_label_type(&operand.data_type).clone();
    Ok(map_instants(operand, to, move |instant| {
        let local = to_local(instant, zone.as_ref())?;
        let start = match period {
            Period::Clock(length) => return Ok(instant - local.rem_euclid(length)),
            Period::Days(days) => local - (local - A_MONDAY).rem_euclid(days * NANOS_PER_DAY),
            Period::Months(months) => {
                let time = from_nanos(local)?;
                let first =
                    NaiveDate::from_ymd_opt(time.year(), time.month0() / months * months + 1, 1);
                to_nanos(first.unwrap_or(NaiveDate::MIN).and_time(NaiveTime::MIN))
            }
        };
        to_instant(start, zone.as_ref())
    }))
}
