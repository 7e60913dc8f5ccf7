//! The rules for search indexes: 3, 4, 9 and 12.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, UInt64Type};
use h5table_store::{Dataset, Datatype, ObjectId};

use super::{TableObjects, for_each_chunk, is_token, make_violation_error};
use crate::format::key::is_orderable;
use crate::format::{Leaf, names};
use crate::index::{IndexKind, SearchIndex};
use crate::{ErrorKind, Result};

type PathsById = HashMap<ObjectId, String>;

pub(super) fn check_indexes(table: &TableObjects, deep: bool) -> Result<()> {
    let (mut indexes, mut auxiliary_datasets) = (PathsById::new(), PathsById::new());
    for (id, path) in table.list_members(3, names::SEARCH_INDEXES)? {
        match table.read_attribute(&path, names::KIND)? {
            Some(kind) if is_token(&kind) => indexes.insert(id, path),
            Some(_) => {
                return Err(make_violation_error(
                    3,
                    &path,
                    "KIND is not one string of a fixed width",
                ));
            }
            None => auxiliary_datasets.insert(id, path),
        };
    }
    check_catalog(table, &auxiliary_datasets)?;
    for name in &table.datasets {
        let column = table.snapshot.build_child_path(name);
        if table.resolve_references(4, (&column, names::SEARCH_INDEX_LIST, 1), &indexes)?.is_empty()
        {
            continue;
        }
        let leaf = Leaf::open(table.container, &column)?;
        for index in SearchIndex::list_for_column(table.snapshot, &column)? {
            if let Some(kind) = index.kind().filter(|_| index.is_valid(table.snapshot)) {
                check_content(table, kind, &index.path, &leaf, &auxiliary_datasets, deep)?;
            }
        }
    }
    Ok(())
}

/// Checks that each index has its validity tokens, and that an index refers to every other dataset.
fn check_catalog(table: &TableObjects, auxiliary_datasets: &PathsById) -> Result<()> {
    let mut unreferenced: HashSet<_> = auxiliary_datasets.keys().copied().collect();
    for index in SearchIndex::list_all(table.snapshot)? {
        table.require_u64(12, &table.snapshot.path, names::GENERATION)?;
        table.require_u64(12, &index.path, names::SOURCE_GENERATION)?;
        table.require_u64(12, &index.path, names::SOURCE_NROWS)?;
        // An unknown index kind may refer to its auxiliary datasets under any attribute name.
        for name in table.container.attribute_names(&index.path)? {
            let attribute = table.read_attribute(&index.path, &name)?;
            for id in attribute
                .iter()
                .filter_map(|attribute| attribute.as_references())
                .flatten()
                .flatten()
            {
                unreferenced.remove(id);
            }
        }
    }
    match unreferenced.iter().map(|id| &auxiliary_datasets[id]).min() {
        Some(path) => Err(make_violation_error(3, path, "has no KIND, and no index refers to it")),
        None => Ok(()),
    }
}

/// Checks the index's structure and, if `deep`, compares its content with the column.
fn check_content(
    table: &TableObjects,
    kind: IndexKind,
    path: &str,
    column: &Leaf,
    auxiliary_datasets: &PathsById,
    deep: bool,
) -> Result<()> {
    let index = IndexValidator { table, path, column, nrows: table.snapshot.nrows };
    let has_order =
        is_orderable(&column.datatype) || matches!(column.datatype, Datatype::VarText { .. });
    index.require(has_order || kind == IndexKind::Bitmap, "its column's type cannot be indexed")?;
    match kind {
        IndexKind::ChunkMinMax => index.check_zone_map(),
        IndexKind::SortedRows => index.check_sorted_rows(),
        IndexKind::Bitmap => index.check_bitmap(auxiliary_datasets),
        IndexKind::ChunkBloom => index.check_bloom(),
    }?;
    let verified = if deep { kind.verify(path, column, index.nrows) } else { Ok(()) };
    verified.map_err(|error| match error.kind() {
        ErrorKind::Conformance => make_violation_error(9, path, error.cause()),
        _ => error,
    })
}

/// A valid index, and the column that lists it.
struct IndexValidator<'a> {
    table: &'a TableObjects<'a>,
    path: &'a str,
    column: &'a Leaf,
    nrows: u64,
}

impl IndexValidator<'_> {
    fn require(&self, condition: bool, message: &str) -> Result<()> {
        if condition { Ok(()) } else { Err(make_violation_error(9, self.path, message)) }
    }

    fn read_integer(&self, name: &str, bytes: usize) -> Result<u64> {
        let attribute = self.table.read_attribute(self.path, name)?.filter(|attribute| {
            attribute.shape.is_empty()
                && matches!(attribute.datatype, Datatype::Int { bytes: size, signed: false, .. } if size == bytes)
        });
        let value = attribute.and_then(|attribute| u64::try_from(attribute.as_integer()?).ok());
        value.ok_or_else(|| {
            make_violation_error(9, self.path, format!("needs a scalar uint{} {name}", 8 * bytes))
        })
    }

    fn read_flag(&self, name: &str) -> Result<Option<bool>> {
        let Some(flag) = self.table.read_attribute(self.path, name)? else { return Ok(None) };
        let is_boolean = flag.shape.is_empty() && flag.datatype.is_boolean();
        self.require(is_boolean, &format!("{name} is not a scalar boolean"))?;
        Ok(flag.as_bool())
    }

    fn count_chunks(&self) -> u64 {
        self.nrows.div_ceil(self.column.indexed_chunk_len(self.nrows))
    }

    /// The dataset, which must be a matrix of bytes, and its shape.
    fn open_byte_matrix(&self) -> Result<(Dataset, u64, u64)> {
        let dataset = Dataset::open(self.table.container.clone(), self.path)?;
        match (&dataset.info().shape[..], &dataset.info().datatype) {
            (&[rows, width], Datatype::Int { bytes: 1, signed: false, .. }) => {
                Ok((dataset, rows, width))
            }
            _ => {
                Err(make_violation_error(9, self.path, "is not a two-dimensional dataset of uint8"))
            }
        }
    }

    fn check_zone_map(&self) -> Result<()> {
        let zones = Leaf::open(self.table.container, self.path)?;
        let Datatype::Compound { members, .. } = &zones.datatype else {
            return self.require(false, "is not a compound dataset");
        };
        let is_count =
            |datatype: &Datatype| matches!(datatype, Datatype::Int { bytes: 8, signed: false, .. });
        let has_fields = members.iter().map(|member| &member.name).eq([
            "min",
            "max",
            "nan_count",
            "fill_count",
            "n",
        ]) && members[..2]
            .iter()
            .all(|bound| bound.datatype.size() == self.column.datatype.size())
            && members[2..].iter().all(|count| is_count(&count.datatype));
        self.require(has_fields, "its fields are not min, max, nan_count, fill_count and n")?;
        self.require(
            zones.extent() >= self.count_chunks(),
            "has fewer entries than its column has chunks",
        )?;
        let length = self.column.indexed_chunk_len(self.nrows);
        for_each_chunk(&zones, self.count_chunks(), |entries, rows, cache| {
            let stored = zones.read_stored(rows, cache)?;
            let counts = stored.as_struct().column(4).as_primitive::<UInt64Type>();
            let expected = entries.map(|chunk| length.min(self.nrows - chunk * length));
            self.require(
                counts.values().iter().copied().eq(expected),
                "n does not equal the row count of each chunk",
            )
        })
    }

    fn check_sorted_rows(&self) -> Result<()> {
        let mut order = Leaf::open(self.table.container, self.path)?;
        order.fill = None;
        self.require(
            order.data_type()?.is_unsigned_integer(),
            "does not contain unsigned integers",
        )?;
        self.require(order.extent() >= self.nrows, "has fewer entries than the table has rows")?;
        self.require(self.read_flag(names::ORDERED)? == Some(true), "ordered is not true")?;
        let tails = self
            .read_integer("nan_tail_length", 8)?
            .saturating_add(self.read_integer("fill_tail_length", 8)?);
        self.require(tails <= self.nrows, "its tails are longer than the table")?;
        let mut seen = Vec::new();
        let reserved = seen.try_reserve_exact(self.nrows.div_ceil(64) as usize);
        reserved.map_err(|cause| crate::error!(Unsupported, "{} rows: {cause}", self.nrows))?;
        seen.resize_with(self.nrows.div_ceil(64) as usize, AtomicU64::default);
        for_each_chunk(&order, self.nrows, |_, rows, cache| {
            let stored = arrow::compute::cast(&order.read_stored(rows, cache)?, &DataType::UInt64)?;
            let is_new = |&row: &u64| {
                let bit = 1 << (row % 64);
                row < self.nrows
                    && seen[(row / 64) as usize].fetch_or(bit, Ordering::Relaxed) & bit == 0
            };
            let rows = stored.as_primitive::<UInt64Type>().values();
            self.require(rows.iter().all(is_new), "does not list each row exactly once")
        })
    }

    fn check_bitmap(&self, auxiliary_datasets: &PathsById) -> Result<()> {
        let (bitmap, count, width) = self.open_byte_matrix()?;
        let [values] = self.table.resolve_references(
            9,
            (self.path, names::VALUES, 0),
            auxiliary_datasets,
        )?[..] else {
            return self.require(false, "has no VALUES");
        };
        let values = Leaf::open(self.table.container, values)?;
        self.require(values.extent() == count, "does not have one row for each value")?;
        self.require(width >= self.nrows.div_ceil(8), "does not have one bit for each row")?;
        self.read_flag(names::ORDERED)?;
        self.read_flag("exhaustive")?;
        if self.nrows.is_multiple_of(8) {
            return Ok(());
        }
        let &[height, span] = bitmap.chunk_shape() else { return Ok(()) };
        let (last, mut chunk) = (self.nrows / 8, vec![0; bitmap.chunk_bytes()]);
        for chunk_row in 0..count.div_ceil(height) {
            crate::parallel::check_interrupt()?;
            bitmap.read_chunk(chunk_row * width.div_ceil(span) + last / span, &mut chunk)?;
            let mut rows =
                chunk.chunks_exact(span as usize).take((count - chunk_row * height) as usize);
            let is_padded = rows.all(|row| row[(last % span) as usize] >> (self.nrows % 8) == 0);
            self.require(is_padded, "has bits set past the last row")?;
        }
        Ok(())
    }

    fn check_bloom(&self) -> Result<()> {
        let (_, count, width) = self.open_byte_matrix()?;
        self.require(count >= self.count_chunks(), "has fewer filters than its column has chunks")?;
        self.require(
            self.read_integer("m_bits", 8)? == width.saturating_mul(8),
            "m_bits is not its width",
        )?;
        self.read_integer("k", 2)?;
        self.read_integer("seed", 4)?;
        let family = self.table.read_attribute(self.path, "hash_family")?;
        self.require(family.is_some_and(|family| is_token(&family)), "needs a hash_family")
    }
}
