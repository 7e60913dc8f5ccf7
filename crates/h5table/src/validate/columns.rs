//! The rules for column datasets and their categories: 2, 5, 8 and 13.

use std::collections::HashSet;

use h5table_store::Datatype;

use super::{TableObjects, for_each_chunk, make_violation_error};
use crate::format::key::ElementKey;
use crate::format::valid_range::ValidRange;
use crate::format::{Leaf, names};
use crate::{Result, error};

pub(super) fn check_columns(table: &TableObjects, deep: bool) -> Result<()> {
    let nrows = table.snapshot.nrows;
    let categories = table.list_members(5, names::CATEGORIES)?;
    let mut unused: HashSet<_> = categories.values().collect();
    let mut first = None;
    for name in &table.datasets {
        let path = table.snapshot.build_child_path(name);
        let leaf = Leaf::open(table.container, &path)?;
        let extent = leaf.extent();
        if extent < nrows {
            return Err(make_violation_error(
                2,
                &path,
                format!("contains {extent} of the {nrows} rows"),
            ));
        }
        let (first_name, expected) = *first.get_or_insert((name, extent));
        if extent != expected {
            return Err(make_violation_error(
                2,
                &path,
                format!("has {extent} elements, but {first_name:?} has {expected}"),
            ));
        }
        if let [labels] =
            table.resolve_references(5, (&path, names::CATEGORIES, 0), &categories)?[..]
        {
            unused.remove(labels);
            check_codes(
                &leaf,
                &Leaf::open(table.container, labels)?,
                if deep { nrows } else { 0 },
            )?;
        }
        check_elements(&leaf, nrows, deep)?;
    }
    match unused.into_iter().min() {
        Some(path) => Err(make_violation_error(5, path, "no column has these categories")),
        None => Ok(()),
    }
}

/// Checks the fill value of a categorical column, and its first `row_count` codes.
fn check_codes(codes: &Leaf, labels: &Leaf, row_count: u64) -> Result<()> {
    if !matches!(codes.datatype, Datatype::Int { .. }) {
        return Err(make_violation_error(
            5,
            codes.path(),
            format!("its codes are {}", codes.datatype),
        ));
    }
    let is_code = |element: &[u8]| matches!(ElementKey::from_element(&codes.datatype, element), ElementKey::Int(code) if (0..labels.extent().into()).contains(&code));
    if codes.fill.as_deref().is_some_and(is_code) {
        return Err(make_violation_error(
            8,
            codes.path(),
            "its fill value is the code of a category",
        ));
    }
    let is_valid = |element: &[u8]| is_code(element) || Some(element) == codes.fill.as_deref();
    match find_first_invalid(codes, row_count, is_valid)? {
        Some(row) => Err(make_violation_error(
            5,
            codes.path(),
            format!("row {row} is not a valid category code"),
        )),
        None => Ok(()),
    }
}

/// Checks the first `count` elements of a column dataset, or of a list's innermost values.
pub(super) fn check_elements(leaf: &Leaf, count: u64, deep: bool) -> Result<()> {
    let path = leaf.path();
    if leaf.datatype.is_boolean() {
        if leaf.fill.is_some() {
            return Err(make_violation_error(13, path, "a boolean may not have a fill value"));
        }
        if let Some(row) = find_first_invalid(leaf, count, |element| element[0] <= 1)? {
            return Err(make_violation_error(
                13,
                path,
                format!("element {row} is neither 0 nor 1"),
            ));
        }
    }
    check_valid_range(leaf, if deep { count } else { 0 })?;
    if deep && leaf.data_type().is_ok() {
        // Decoding verifies the checksums, and that text is UTF-8.
        for_each_chunk(leaf, count, |_, rows, cache| leaf.read_stored(rows, cache).map(drop))?;
    }
    Ok(())
}

/// The fill must lie outside a declared range, and the first `count` values inside it.
fn check_valid_range(leaf: &Leaf, count: u64) -> Result<()> {
    let path = leaf.path();
    let Some(range) = ValidRange::read(leaf)? else { return Ok(()) };
    if leaf.fill_key().is_some_and(|fill| !fill.is_nan() && !range.excludes(&fill)) {
        return Err(error!(Conformance, "its fill value lies in its valid range").in_object(path));
    }
    match find_first_invalid(leaf, count, |element| range.allows(leaf, element))? {
        Some(row) => {
            Err(error!(Conformance, "element {row} lies outside the valid range").in_object(path))
        }
        None => Ok(()),
    }
}

/// The index of the first of `count` fixed-size elements that fails `is_valid`.
fn find_first_invalid(
    leaf: &Leaf,
    count: u64,
    is_valid: impl Fn(&[u8]) -> bool + Sync,
) -> Result<Option<u64>> {
    let first = std::sync::atomic::AtomicU64::new(u64::MAX);
    for_each_chunk(leaf, count, |range, rows, cache| {
        let elements = leaf.read_elements(rows, cache)?;
        if let Some(index) =
            elements.chunks_exact(leaf.datatype.size()).position(|element| !is_valid(element))
        {
            first.fetch_min(range.start + index as u64, std::sync::atomic::Ordering::Relaxed);
        }
        Ok(())
    })?;
    Ok(Some(first.into_inner()).filter(|&row| row != u64::MAX))
}
