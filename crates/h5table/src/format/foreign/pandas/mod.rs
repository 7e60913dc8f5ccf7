//! The frames and series of pandas' `HDFStore`.

mod fixed;
mod objects;
mod table;
mod time;

use std::sync::Arc;

use h5table_store::{Container, Datatype, Values};

use super::ForeignTable;
use super::pickle::{Object, Pickle, Value};
use crate::{Result, bail};

const MAX_LABEL_LEVELS: usize = 32;

pub(super) fn open(
    container: &Arc<dyn Container>,
    group: &str,
    pandas_type: &str,
) -> Result<ForeignTable> {
    if let Some(encoding) = read_attribute(container.as_ref(), group, "encoding")?.root().as_text()
        && !["utf-8", "utf8", "ascii"].contains(&encoding.to_ascii_lowercase().as_str())
    {
        bail!(Unsupported, "pandas stores with text in {encoding} cannot be read");
    }
    match pandas_type {
        "frame" => fixed::open_frame(container, group),
        "series" => fixed::open_series(container, group),
        "frame_table" | "series_table" => table::open(container, group),
        _ => bail!(Unsupported, "pandas objects of type {pandas_type:?} cannot be read"),
    }
}

/// Reads an attribute as PyTables does: ASCII text that ends with a period is a pickle.
fn read_attribute(container: &dyn Container, path: &str, name: &str) -> Result<Pickle> {
    let Some(attribute) = container.attribute(path, name)? else {
        return Ok(Pickle::from_value(Value::None));
    };
    Ok(Pickle::from_value(match (&attribute.datatype, &attribute.values) {
        (Datatype::Text { utf8: false, .. }, Values::Fixed(element)) => {
            let bytes = h5table_store::Padding::Null.strip(element);
            match Pickle::parse(bytes) {
                Ok(pickle) if bytes.ends_with(b".") => return Ok(pickle),
                _ => Value::Bytes(bytes.to_vec()),
            }
        }
        (Datatype::Bitfield { .. }, Values::Fixed(element)) => {
            Value::Bool(element.iter().any(|&byte| byte != 0))
        }
        _ => match attribute.as_integer().and_then(|number| number.try_into().ok()) {
            Some(number) => Value::Int(number),
            None => attribute.as_text().map_or(Value::None, Value::Text),
        },
    }))
}

/// Formats a label as a column name. A multi-level label becomes a tuple, as in pyarrow.
fn format_label(object: Object) -> Result<String> {
    let level = |object: Object| {
        let scalar = objects::unbox_scalar(object);
        Ok(match (object.as_text(), scalar.as_ref().unwrap_or(object.value)) {
            (Some(text), _) => text.to_owned(),
            (_, Value::Text(text)) => text.clone(),
            (_, Value::Int(number)) => number.to_string(),
            (_, Value::Float(number)) => format!("{number:?}"),
            (_, Value::Bool(flag)) => if *flag { "True" } else { "False" }.to_owned(),
            (_, Value::None) => "None".to_owned(),
            _ => {
                bail!(Unsupported, "pandas labels that are neither text nor numbers cannot be read")
            }
        })
    };
    match object.items().len() {
        1..=MAX_LABEL_LEVELS => {
            Ok(format_tuple(&object.items().map(level).collect::<Result<Vec<_>>>()?))
        }
        _ => level(object),
    }
}

fn format_tuple(levels: &[String]) -> String {
    format!("('{}')", levels.join("', '"))
}

/// The name that an attribute returns, or `default`.
fn format_name_or(name: Option<Object>, default: &str) -> Result<String> {
    name.filter(|name| !name.is_none()).map_or_else(|| Ok(default.to_owned()), format_label)
}
