//! Summaries that are one group-by each.

use arrow::array::{ArrayRef, RecordBatch, StringArray, new_empty_array, new_null_array};
use arrow::compute::{concat, filter_record_batch, is_not_null};
use arrow::datatypes::{DataType, Schema};

use super::{Aggregate, Reduction, SortKey, sort_batch};
use crate::Result;
use crate::expr::{Expr, field};
use crate::types::{TypeClass, cast, into_array_ref};

/// Runs a group-by, given its keys and aggregates, over the rows to be summarised.
pub type Aggregator<'a> = &'a dyn Fn(&[(String, Expr)], &[Aggregate]) -> Result<RecordBatch>;

fn group_non_null(column: &str, aggregates: &[Aggregate], run: Aggregator) -> Result<RecordBatch> {
    let groups = run(&[(column.to_owned(), field(column))], aggregates)?;
    Ok(filter_record_batch(&groups, &is_not_null(groups.column(0))?)?)
}

/// The distinct values of a column, sorted, without null.
pub fn unique(column: &str, run: Aggregator) -> Result<ArrayRef> {
    Ok(group_non_null(column, &[], run)?.column(0).clone())
}

/// Each distinct value but null, and its `count`, the most frequent first.
pub fn value_counts(column: &str, run: Aggregator) -> Result<RecordBatch> {
    let name = if column == "count" { "size" } else { "count" };
    let counts = group_non_null(column, &[Aggregate::size(name)], run)?;
    sort_batch(&counts, &[SortKey::descending(name)], None)
}

/// A row for each column: its `count`, `null_count`, `mean`, `std`, and `min` and `max` as text.
pub fn describe(schema: &Schema, run: Aggregator) -> Result<RecordBatch> {
    type Applies = fn(TypeClass) -> bool;
    let statistics: [(Reduction, DataType, Applies); 6] = [
        (Reduction::Count, DataType::Int64, |_| true),
        (Reduction::NullCount, DataType::Int64, |_| true),
        (Reduction::Mean, DataType::Float64, TypeClass::is_number),
        (Reduction::Std { ddof: 0 }, DataType::Float64, TypeClass::is_number),
        (Reduction::Min, DataType::Utf8, is_printable),
        (Reduction::Max, DataType::Utf8, is_printable),
    ];
    let name = |position: usize, reduction: &Reduction| format!("{position} {reduction}");
    let mut aggregates = Vec::new();
    for (position, column) in schema.fields().iter().enumerate() {
        let class = TypeClass::of(column.data_type());
        for (reduction, ..) in statistics.iter().filter(|(.., applies)| applies(class)) {
            let name = name(position, reduction);
            aggregates.push(Aggregate { input: field(column.name()), reduction: *reduction, name });
        }
    }
    let results = run(&[], &aggregates)?;

    let names = StringArray::from_iter_values(schema.fields().iter().map(|column| column.name()));
    let mut columns = vec![("column".to_owned(), into_array_ref(names))];
    for (reduction, data_type, _) in &statistics {
        let mut values = vec![new_empty_array(data_type)];
        for position in 0..schema.fields().len() {
            values.push(match results.column_by_name(&name(position, reduction)) {
                Some(value) => cast(value, data_type)?,
                None => new_null_array(data_type, 1),
            });
        }
        columns.push((
            reduction.to_string(),
            concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
        ));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}

fn is_printable(class: TypeClass) -> bool {
    class.is_number() || class.is_temporal() || class == TypeClass::Text
}
