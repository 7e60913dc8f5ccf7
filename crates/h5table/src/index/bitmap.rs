//! `BITMAP`: for each distinct value, one bit for each row.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow::buffer::{BooleanBuffer, Buffer};
use h5table_store::{Attribute, Datatype, Values};
use hashbrown::{HashMap, HashSet};

use super::intervals::Intervals;
use super::target::build_portable_filters;
use super::{IndexTarget, map_element_blocks};
use crate::format::directory::list_names_by_id;
use crate::format::element_writer::ElementWriter;
use crate::format::key::ElementKey;
use crate::format::{ChunkCache, Leaf, names};
use crate::{Result, bail, error};

const EXHAUSTIVE: &str = "exhaustive";
/// The index size is proportional to the number of distinct values times the row count.
const MAX_VALUES: usize = 10_000;
const CHUNK_ROWS: u64 = 1 << 16;

/// The distinct elements of the column. Two that differ only in padding or in the sign of zero both
/// appear.
fn collect_distinct_elements(leaf: &Leaf, nrows: u64) -> Result<HashSet<Vec<u8>>> {
    let width = leaf.datatype.size();
    let mut distinct_elements = HashSet::new();
    let blocks = map_element_blocks(leaf, nrows, super::compute_block_rows(leaf), |_, elements| {
        let distinct: HashSet<_> =
            elements.chunks_exact(width).fold(HashSet::new(), |mut seen, element| {
                seen.insert(element);
                seen
            });
        Ok(distinct.into_iter().map(<[u8]>::to_vec).collect::<Vec<_>>())
    });
    for block in blocks {
        distinct_elements.extend(block?);
        if distinct_elements.len() > MAX_VALUES {
            bail!(
                Schema,
                "the column has more than {MAX_VALUES} distinct values; use SORTED_ROWS or CHUNK_BLOOM"
            );
        }
    }
    Ok(distinct_elements)
}

/// Builds one bitmap per value for the rows in `elements`, or `None` if the value does not occur.
fn build_value_bitmaps(
    elements: &[u8],
    width: usize,
    value_indices: &HashMap<Vec<u8>, usize>,
    value_count: usize,
) -> Vec<Option<Vec<u8>>> {
    let mut bits = vec![None; value_count];
    for (row, element) in elements.chunks_exact(width).enumerate() {
        if let Some(&value) = value_indices.get(element) {
            bits[value].get_or_insert_with(|| vec![0; CHUNK_ROWS as usize / 8])[row / 8] |=
                1 << (row % 8);
        }
    }
    bits
}

/// Maps each of the distinct `elements` to its index in `values`, if it has one.
fn map_elements_to_indices(
    leaf: &Leaf,
    elements: &HashSet<Vec<u8>>,
    values: &[ElementKey],
) -> HashMap<Vec<u8>, usize> {
    let width = leaf.datatype.size();
    let positions: HashMap<Cow<[u8]>, usize> = values
        .iter()
        .zip(0..)
        .map(|(key, index)| (key.clone().into_canonical_bytes(width), index))
        .collect();
    let position = |element: &Vec<u8>| {
        positions
            .get(
                ElementKey::from_element(&leaf.datatype, element)
                    .into_canonical_bytes(width)
                    .as_ref(),
            )
            .copied()
    };
    elements.iter().filter_map(|element| Some((element.clone(), position(element)?))).collect()
}

fn is_missing(leaf: &Leaf, key: &ElementKey) -> bool {
    leaf.fill_key().is_some_and(|fill| fill == *key || fill.is_nan() && key.is_nan())
}

/// The path of the dataset that contains the values of the bitmap at `path`.
pub(crate) fn find_values_path(
    container: &dyn h5table_store::Container,
    path: &str,
) -> Result<Option<String>> {
    let group = path.rsplit_once('/').map_or("/", |(group, _)| group);
    let reference = container.attribute(path, names::VALUES)?;
    let Some([Some(id)]) = reference.as_ref().and_then(Attribute::as_references) else {
        return Ok(None);
    };
    let path_of_values = list_names_by_id(container, group)?
        .remove(id)
        .map(|name| h5table_store::join(group, &name));
    let Some(path_of_values) = path_of_values else { return Ok(None) };
    Ok(container.attribute(&path_of_values, names::KIND)?.is_none().then_some(path_of_values))
}

/// Like [`find_values_path`], unless another bitmap shares that dataset and needs it unchanged.
pub(crate) fn find_unshared_values(
    container: &dyn h5table_store::Container,
    path: &str,
) -> Result<Option<String>> {
    let Some(values) = find_values_path(container, path)? else { return Ok(None) };
    let (group, own_name) = path.rsplit_once('/').unwrap_or_default();
    let id = Some(container.id(&values)?);
    for (name, _) in container.children(group)?.into_iter().filter(|(name, _)| name != own_name) {
        let reference = container.attribute(&h5table_store::join(group, &name), names::VALUES);
        if crate::ignore_permanent(reference)?
            .flatten()
            .is_some_and(|attribute| attribute.as_references() == Some(&[id]))
        {
            return Ok(None);
        }
    }
    Ok(Some(values))
}

pub(super) fn build(leaf: &Leaf, target: &IndexTarget) -> Result<()> {
    let (container, nrows, width) = (&target.container, target.tokens.nrows, leaf.datatype.size());
    let elements = collect_distinct_elements(leaf, nrows)?;
    let mut values: Vec<_> = elements
        .iter()
        .map(|element| (ElementKey::from_element(&leaf.datatype, element), element))
        .collect();
    values.retain(|(key, _)| !is_missing(leaf, key));
    let exhaustive = !values.iter().any(|(key, _)| key.is_nan());
    values.retain(|(key, _)| !key.is_nan());
    values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
    values.dedup_by(|a, b| a.0 == b.0);
    let (keys, stored): (Vec<_>, Vec<_>) = values.into_iter().unzip();

    let existing = match container.kind(&target.path)? {
        Some(_) => find_unshared_values(container.as_ref(), &target.path)?,
        None => None,
    };
    let mut values_dataset_path =
        existing.clone().unwrap_or_else(|| format!("{}_values", target.path));
    while existing.is_none() && container.kind(&values_dataset_path)?.is_some() {
        values_dataset_path.push('_');
    }
    let (count, row_bytes) = (keys.len() as u64, nrows.div_ceil(8));
    // Truncating the dataset first avoids writing the chunks in which a value does not occur.
    let chunk = [1, CHUNK_ROWS / 8];
    let mut dataset = target.prepare_dataset(
        &target.path,
        &Datatype::int(1, false),
        &[0, 0],
        &chunk,
        build_portable_filters(false),
    )?;
    dataset.resize(&[count, row_bytes])?;
    target.prepare_dataset(
        &values_dataset_path,
        &leaf.datatype,
        &[count],
        &[256],
        build_portable_filters(false),
    )?;
    let mut writer = ElementWriter::open(container, &values_dataset_path, 0)?;
    writer.push(Buffer::from_vec(stored.into_iter().flatten().copied().collect::<Vec<u8>>()));
    writer.flush(true)?;

    let value_indices = map_elements_to_indices(leaf, &elements, &keys);
    let chunks_per_value = nrows.div_ceil(CHUNK_ROWS);
    let blocks = map_element_blocks(leaf, nrows, CHUNK_ROWS, |start, elements| {
        let bits =
            build_value_bitmaps(&elements, width, &value_indices, keys.len()).into_iter().zip(0..);
        let encode = |(bits, value): (Option<Vec<u8>>, u64)| {
            Some(dataset.encode(value * chunks_per_value + start / CHUNK_ROWS, &bits?))
        };
        bits.filter_map(encode).collect::<Result<Vec<_>, _>>()
    });
    for block in blocks {
        block?.into_iter().try_for_each(|chunk| dataset.write(chunk))?;
    }
    container.set_references(
        &target.path,
        names::VALUES,
        &[values_dataset_path],
        true,
        target.standard_references,
    )?;
    target.set_attribute(names::ORDERED, Attribute::bool(true))?;
    target.set_attribute(EXHAUSTIVE, Attribute::bool(exhaustive))
}

pub(super) fn matches_column(path: &str, leaf: &Leaf, nrows: u64) -> Result<bool> {
    let index = BitmapIndex::open(path, leaf, nrows)?;
    let keys: Vec<_> = index.keys().collect();
    let elements = collect_distinct_elements(leaf, nrows)?;
    let value_indices = map_elements_to_indices(leaf, &elements, &keys);
    let is_covered = |element: &Vec<u8>| {
        value_indices.contains_key(element)
            || is_missing(leaf, &ElementKey::from_element(&leaf.datatype, element))
    };
    if index.exhaustive && !elements.iter().all(is_covered) {
        return Ok(false);
    }
    let width = leaf.datatype.size();
    let mut blocks = map_element_blocks(leaf, nrows, CHUNK_ROWS, |start, elements| {
        let rows = elements.len() / width;
        for (value, bits) in build_value_bitmaps(&elements, width, &value_indices, keys.len())
            .into_iter()
            .enumerate()
        {
            let expected = bits.map_or_else(
                || BooleanBuffer::new_unset(rows),
                |bits| BooleanBuffer::new(bits.into(), 0, rows),
            );
            if index.read_bits(value, start, rows)? != expected {
                return Ok(false);
            }
        }
        Ok(true)
    });
    blocks.try_fold(true, |all, is_equal| Ok(all && is_equal?))
}

/// An open index.
pub(crate) struct BitmapIndex<'a> {
    path: &'a str,
    column: &'a Leaf,
    nrows: u64,
    value_type: Datatype,
    values: Buffer,
    exhaustive: bool,
}

impl<'a> BitmapIndex<'a> {
    pub fn open(path: &'a str, column: &'a Leaf, nrows: u64) -> Result<Self> {
        let container = column.dataset.container();
        let values = find_values_path(container.as_ref(), path)?
            .ok_or_else(|| error!(Conformance, "{path} has no values dataset"))?;
        let values = Leaf::open(container, &values)?;
        let info = container.dataset(path)?;
        let has_valid_shape = matches!(info.shape[..], [count, bytes] if count == values.extent() && bytes >= nrows.div_ceil(8));
        let same_type = crate::format::to_arrow_type(&values.datatype)?
            == crate::format::to_arrow_type(&column.datatype)?;
        if !has_valid_shape
            || !same_type
            || values.datatype.is_variable()
            || !matches!(info.datatype, Datatype::Int { bytes: 1, signed: false, .. })
        {
            bail!(Conformance, "{path} must contain one bit per value for each of {nrows} rows");
        }
        Ok(Self {
            path,
            column,
            nrows,
            values: values.read_elements(&(0..values.extent()).into(), &ChunkCache::default())?,
            value_type: values.datatype,
            exhaustive: container.attribute(path, EXHAUSTIVE)?.and_then(|flag| flag.as_bool())
                == Some(true),
        })
    }

    fn keys(&self) -> impl Iterator<Item = ElementKey<'_>> {
        self.values
            .chunks_exact(self.value_type.size())
            .map(|element| ElementKey::from_element(&self.value_type, element))
    }

    fn read_bits(&self, value_index: usize, start: u64, row_count: usize) -> Result<BooleanBuffer> {
        if row_count == 0 {
            return Ok(BooleanBuffer::new_unset(0));
        }
        match self.column.dataset.container().read(
            self.path,
            &[value_index as u64, start / 8],
            &[1, row_count.div_ceil(8) as u64],
        )? {
            Values::Fixed(bytes) if bytes.len() == row_count.div_ceil(8) => {
                Ok(BooleanBuffer::new(bytes.into(), 0, row_count))
            }
            _ => bail!(Conformance, "{} must have 1-byte elements", self.path),
        }
    }

    /// The indices of the indexed values in `set`, or `None` if the column may contain unindexed
    /// matches.
    pub fn find_values(&self, set: &Intervals) -> Option<Vec<usize>> {
        let is_non_null = |key: &ElementKey| !is_missing(self.column, key);
        let is_listed =
            |point: &ElementKey| !is_non_null(point) || self.keys().any(|key| key == *point);
        let is_complete =
            self.exhaustive || set.to_points().is_some_and(|points| points.iter().all(is_listed));
        let matches =
            self.keys().enumerate().filter(|(_, key)| set.contains(key) && is_non_null(key));
        is_complete.then(|| matches.map(|(value, _)| value).collect())
    }

    /// One bit for each row, set where it contains one of `values`.
    pub fn read_row_mask(&self, values: &[usize]) -> Result<BooleanBuffer> {
        let rows = self.nrows as usize;
        values.iter().try_fold(BooleanBuffer::new_unset(rows), |all, &value| {
            Ok(&all | &self.read_bits(value, 0, rows)?)
        })
    }
}
