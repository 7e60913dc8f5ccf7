//! `h5table query`

use h5table::compute::{Aggregate, SortKey, sort_batch};
use h5table::expr::{Expr, field, make_unknown_column_error};
use h5table::{Result, View};

use crate::input::Input;
use crate::output::{self, Output};
use crate::progress::run_with_spinner;

const MAX_TERMINAL_ROWS: u64 = 100;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Keep the rows where this is true, as in "fare > 150 and payment = 'Cash'"
    #[arg(short = 'w', long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    filters: Vec<String>,
    /// The columns of the result
    #[arg(short, long, value_name = "A,B")]
    select: Vec<String>,
    /// Return one row for each group
    #[arg(short, long, value_name = "A,B")]
    group_by: Vec<String>,
    /// Aggregates, as in 'mean(b),count(*)'
    #[arg(short, long = "agg", value_name = "F(B)")]
    aggregates: Vec<String>,
    /// Order the rows; -a or 'a desc' descends
    #[arg(long, value_name = "A,-B", allow_hyphen_values = true)]
    sort: Vec<String>,
    /// Skip this many rows
    #[arg(long, value_name = "N", default_value_t, hide_default_value = true)]
    offset: u64,
    /// Return at most this many rows
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<u64>,
    /// Print the number of rows, or count each group
    #[arg(short, long, conflicts_with = "explain")]
    count: bool,
    /// Print the filter's execution plan
    #[arg(long, conflicts_with = "output")]
    explain: bool,
    /// Ignore the indexes, for a file that is not trusted
    #[arg(long)]
    no_indexes: bool,
    #[command(flatten)]
    out: Output,
}

pub fn run(args: Args) -> Result<()> {
    let table = args.input.open()?;
    let mut view = table.live_view().use_indexes(!args.no_indexes);
    for filter in &args.filters {
        view = view.filter(Expr::parse(filter)?);
    }
    if args.explain {
        output::print(run_with_spinner("querying", || view.explain())?)
    } else if args.group_by.is_empty() && args.aggregates.is_empty() {
        write_rows(&args, view)
    } else {
        write_groups(&args, &view)
    }
}

fn write_rows(args: &Args, mut view: View) -> Result<()> {
    let column_names = view.column_names()?;
    if !args.sort.is_empty() {
        view = view.sort_by(&parse_sort_keys(&args.sort, &column_names));
    }
    if !args.select.is_empty() {
        view = view.select(parse_column_names(&args.select, &column_names));
    }
    if args.offset > 0 || args.limit.is_some() {
        view = view.slice(args.offset, args.limit.unwrap_or(u64::MAX));
    }
    if args.count {
        view.column_names()?;
        return args.out.write_count(run_with_spinner("counting", || view.count())?);
    }
    if args.limit.is_some() || !args.out.is_interactive() {
        return args.out.write(run_with_spinner("querying", || view.batches())?);
    }
    let first =
        run_with_spinner("querying", || view.head(MAX_TERMINAL_ROWS + 1).batches()?.concat())?;
    let displayed_count = first.num_rows().min(MAX_TERMINAL_ROWS as usize);
    args.out.write(first.slice(0, displayed_count))?;
    if displayed_count < first.num_rows() {
        output::print_note(format_args!(
            "these are the first {displayed_count} rows; --limit or --format table shows more"
        ));
    }
    Ok(())
}

fn write_groups(args: &Args, view: &View) -> Result<()> {
    let keys = parse_column_names(&args.group_by, &view.column_names()?);
    let keys: Vec<_> = keys.into_iter().map(|name| (name.clone(), field(name))).collect();
    let aggregates = args.aggregates.iter().flat_map(|list| split_list(list)).map(Aggregate::parse);
    let mut aggregates = aggregates.collect::<Result<Vec<_>>>()?;
    if args.count || aggregates.is_empty() {
        aggregates.push(Aggregate::size("count"));
    }
    let mut result = run_with_spinner("querying", || view.aggregate(&keys, &aggregates))?;
    let column_names: Vec<_> =
        result.schema_ref().fields().iter().map(|field| field.name().clone()).collect();
    if !args.sort.is_empty() {
        result = sort_batch(&result, &parse_sort_keys(&args.sort, &column_names), None)?;
    }
    if !args.select.is_empty() {
        let find_index = |name: &String| {
            let index = column_names.iter().position(|candidate| candidate == name);
            index.ok_or_else(|| {
                make_unknown_column_error(name, column_names.iter().map(String::as_str))
            })
        };
        result = result.project(
            &parse_column_names(&args.select, &column_names)
                .iter()
                .map(find_index)
                .collect::<Result<Vec<_>>>()?,
        )?;
    }
    let offset = args.offset.min(result.num_rows() as u64);
    let length = (result.num_rows() as u64 - offset).min(args.limit.unwrap_or(u64::MAX));
    args.out.write(result.slice(offset as usize, length as usize))
}

/// Splits at the commas that are outside brackets and quotes.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut quote) = (0, None);
    let items = list.split(move |character| {
        match (character, quote) {
            (_, Some(open)) => quote = (character != open).then_some(open),
            ('"' | '`', _) => quote = Some(character),
            ('(', _) => depth += 1,
            (')', _) => depth -= 1,
            _ => return character == ',' && depth <= 0,
        }
        false
    });
    items.map(str::trim)
}

fn strip_quotes<'a>(item: &'a str, column_names: &[String]) -> &'a str {
    let inner =
        ['"', '`'].into_iter().find_map(|quote| item.strip_prefix(quote)?.strip_suffix(quote));
    inner.filter(|_| !column_names.iter().any(|name| name == item)).unwrap_or(item)
}

/// The items of comma-separated lists. An argument that is a column's name is not split.
fn split_arguments<'a>(lists: &'a [String], column_names: &[String]) -> Vec<&'a str> {
    let items = |list: &'a String| {
        if column_names.contains(list) { vec![list.as_str()] } else { split_list(list).collect() }
    };
    lists.iter().flat_map(items).collect()
}

fn parse_column_names(lists: &[String], column_names: &[String]) -> Vec<String> {
    let expand_name = |item| match strip_quotes(item, column_names) {
        "*" if !column_names.iter().any(|name| name == "*") => column_names.to_vec(),
        name => vec![name.to_owned()],
    };
    split_arguments(lists, column_names).into_iter().flat_map(expand_name).collect()
}

fn parse_sort_keys(lists: &[String], column_names: &[String]) -> Vec<SortKey> {
    let key = |item: &str| {
        let (name, descending) = match item.rsplit_once([' ', ':']) {
            _ if column_names.iter().any(|name| name == item) => (item, false),
            Some((name, order)) if order.eq_ignore_ascii_case("desc") => (name.trim(), true),
            Some((name, order)) if order.eq_ignore_ascii_case("asc") => (name.trim(), false),
            _ => item.strip_prefix('-').map_or((item, false), |name| (name, true)),
        };
        SortKey { column: strip_quotes(name, column_names).to_owned(), descending }
    };
    split_arguments(lists, column_names).into_iter().map(key).collect()
}
