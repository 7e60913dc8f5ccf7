//! Times the workloads of `benchmarks/race.py` through the library, on a file that it wrote.
//!
//! `cargo run --release --example race -- target/bench/packed-*-indexed.h5`

use std::time::Instant;

use h5table::arrow::array::{AsArray, RecordBatch};
use h5table::arrow::datatypes::Int64Type;
use h5table::compute::{Aggregate, SortKey};
use h5table::expr::{Expr, field};
use h5table::{Result, Table, View};

const REPEATS: usize = 9;
const PROJECTION: [&str; 4] = ["trip_id", "zone", "fare", "total"];

/// Runs a query, and returns its row count.
type Query<'a> = &'a dyn Fn(View) -> Result<usize>;

fn collect_row_count(view: View) -> Result<usize> {
    Ok(view.collect()?.iter().map(RecordBatch::num_rows).sum())
}

fn main() -> Result<()> {
    let Some(path) = std::env::args().nth(1) else {
        eprintln!("usage: race FILE");
        std::process::exit(2);
    };
    let all = Table::open(&path)?.view()?;
    let count = all.count()?;
    let value = |column: &str, row| -> Result<i64> {
        let batches = all.select([column]).slice(row, 1).collect()?;
        Ok(batches[0].column(0).as_primitive::<Int64Type>().value(0))
    };
    let (start, end) = (value("pickup", count / 2)?, value("pickup", count / 2 + count / 1000)?);
    let trip_id = value("trip_id", count / 3)?;
    let scattered: Vec<_> = (0..1000).map(|i| (i * 2_654_435_761 % count) as i64).collect();

    let filter = |view: View, text| Expr::parse(text).map(|predicate| view.filter(predicate));
    let aggregate = |view: View, keys: &[_], text| {
        Ok(view.aggregate(keys, &[Aggregate::parse(text)?])?.num_rows())
    };
    let window = field("pickup").ge(start) & field("pickup").lt(end);
    let queries: [(_, Query); _] = [
        ("scan", &collect_row_count),
        ("window", &|view| collect_row_count(view.filter(window.clone()).select(PROJECTION))),
        ("needle", &|view| {
            collect_row_count(filter(view, "fare > 150 and payment = 'Cash'")?.select(PROJECTION))
        }),
        ("half", &|view| Ok(filter(view, "distance between 1 and 3")?.count()? as usize)),
        ("lookup", &|view| collect_row_count(view.filter(field("trip_id").eq(trip_id)))),
        ("take", &|view| collect_row_count(view.take(&scattered))),
        ("sum", &|view| aggregate(filter(view, "payment = 'Credit card'")?, &[], "sum(total)")),
        ("group", &|view| aggregate(view, &[("zone".into(), field("zone"))], "mean(total)")),
        ("top", &|view| {
            collect_row_count(
                view.sort_by(&[SortKey::descending("total")]).head(100).select(["zone", "total"]),
            )
        }),
    ];
    for (name, query) in queries {
        let (mut times, mut row_count) = (Vec::new(), 0);
        for _ in 0..REPEATS {
            let start_time = Instant::now();
            row_count = query(Table::open(&path)?.view()?)?;
            times.push(start_time.elapsed());
        }
        times.sort();
        println!("{name:8}{:9.2} ms{row_count:12} rows", times[REPEATS / 2].as_secs_f64() * 1000.0);
    }
    Ok(())
}
