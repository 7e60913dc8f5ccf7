//! The rules for list columns: 10 and 11.

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use h5table_store::{Datatype, join};

use super::{TableObjects, columns, for_each_chunk, make_violation_error};
use crate::format::node::ListLevel;
use crate::format::{Node, names};
use crate::{ErrorKind, Result};

pub(super) fn check_list_column(table: &TableObjects, path: &str, deep: bool) -> Result<()> {
    if table.read_attribute(path, names::SEARCH_INDEX_LIST)?.is_some() {
        return Err(make_violation_error(4, path, "a list column cannot have search indexes"));
    }
    // Opening checks each level's attributes, and the presence and type of its members.
    let node = Node::open(table.container, path).map_err(|error| match error.kind() {
        ErrorKind::Conformance => make_violation_error(10, path, error.cause()),
        _ => error,
    })?;
    check_node(table, &node, table.snapshot.nrows, deep)
}

fn check_node(table: &TableObjects, node: &Node, entry_count: u64, deep: bool) -> Result<()> {
    if node.extent() < entry_count {
        let path = match node {
            Node::Leaf(leaf) => leaf.path(),
            Node::List(level, _) | Node::Strings(level, _) => &level.path,
        };
        return Err(make_violation_error(
            10,
            path,
            format!("contains {} of {entry_count} entries", node.extent()),
        ));
    }
    match node {
        Node::Leaf(leaf) if has_variable_length(&leaf.datatype) => Err(make_violation_error(
            11,
            leaf.path(),
            format!("{} has a variable length", leaf.datatype),
        )),
        Node::Leaf(leaf) => columns::check_elements(leaf, entry_count, deep),
        Node::List(level, values) => {
            check_node(table, values, check_level(table, level, names::VALUES, entry_count)?, deep)
        }
        Node::Strings(level, chars) => {
            let bytes = check_level(table, level, names::CHARS, entry_count)?;
            if chars.extent() < bytes {
                return Err(make_violation_error(
                    10,
                    chars.path(),
                    format!("contains {} of {bytes} bytes", chars.extent()),
                ));
            }
            let decoded = if deep { entry_count } else { 0 };
            for_each_chunk(&level.offsets, decoded, |_, rows, cache| {
                node.read(rows, cache).map(drop)
            })
        }
    }
}

/// Checks one level, whose elements are in the member `values_name`, and returns their number.
fn check_level(
    table: &TableObjects,
    level: &ListLevel,
    values_name: &str,
    entry_count: u64,
) -> Result<u64> {
    for (name, _) in table.container.children(&level.path)? {
        if ![names::OFFSETS, names::MASK, values_name].contains(&name.as_str()) {
            return Err(make_violation_error(
                10,
                &join(&level.path, &name),
                "is not a member of a list",
            ));
        }
    }
    let make_offsets_error = |cause: String| make_violation_error(10, level.offsets.path(), cause);
    if level.offsets.extent() == 0 || level.read_offset(0)? != 0 {
        return Err(make_offsets_error("does not start with 0".into()));
    }
    for_each_chunk(&level.offsets, entry_count, |range, rows, cache| {
        let boundaries = level.offsets.read_stored(&(range.start..range.end + 1).into(), cache)?;
        let mask = level.mask.as_ref().map(|mask| mask.read_stored(rows, cache)).transpose()?;
        let is_null = |entry| mask.as_ref().is_some_and(|mask| !mask.as_boolean().value(entry));
        for (entry, pair) in boundaries.as_primitive::<UInt64Type>().values().windows(2).enumerate()
        {
            let position = range.start + entry as u64;
            if pair[1] < pair[0] {
                return Err(make_offsets_error(format!("decreases after entry {position}")));
            }
            if pair[1] > pair[0] && is_null(entry) {
                return Err(make_offsets_error(format!(
                    "gives elements to the null entry {position}"
                )));
            }
        }
        Ok(())
    })?;
    level.read_offset(entry_count)
}

fn has_variable_length(datatype: &Datatype) -> bool {
    match datatype {
        Datatype::VarText { .. } | Datatype::VarLen(_) => true,
        Datatype::Compound { members, .. } => {
            members.iter().any(|member| has_variable_length(&member.datatype))
        }
        Datatype::Array { base, .. } => has_variable_length(base),
        _ => false,
    }
}
