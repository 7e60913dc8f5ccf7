//! `CHUNK_MINMAX`: prunes chunks by their min/max statistics.
//!
//! A false positive costs one chunk read, and a false negative drops rows, so a chunk is read
//! unless its entry is conclusive.

use arrow::buffer::Buffer;
use h5table_store::{Datatype, Member};

use super::intervals::{Intervals, Overlap};
use super::target::build_portable_filters;
use super::{Digest, IndexKind, IndexTarget, map_element_blocks};
use crate::format::decode::{compute_member_layout, swap_byte_order};
use crate::format::element_writer::{ChunkChanges, ElementWriter};
use crate::format::kernels::{ElementLayout, ValueStatistics, compute_statistics, with_number};
use crate::format::key::ElementKey;
use crate::format::{ChunkCache, Leaf};
use crate::{Result, bail, error, memory};

const FIELDS: [&str; 5] = ["min", "max", "nan_count", "fill_count", "n"];
/// Small enough to rewrite on each append.
const CHUNK_BYTES: u64 = 10 << 10;

fn build_entry_type(element_type: &Datatype) -> Datatype {
    let count = Datatype::int(8, false);
    let mut bytes = 0;
    let members = FIELDS.into_iter().zip([element_type, element_type, &count, &count, &count]).map(
        |(name, datatype)| {
            bytes += datatype.size();
            Member {
                name: name.to_owned(),
                offset: bytes - datatype.size(),
                datatype: datatype.clone(),
            }
        },
    );
    let members = members.collect();
    Datatype::Compound { bytes, members }
}

/// The entry for a chunk whose rows are `elements`.
pub(crate) fn summarise_chunk(
    datatype: &Datatype,
    fill: Option<&[u8]>,
    elements: &[u8],
) -> Vec<u8> {
    let width = datatype.size();
    let convert_byte_order =
        |bytes: &[u8]| swap_byte_order(datatype, memory::copy_aligned(bytes).into());
    let statistics = with_number!(datatype, T => {
        let swapped = crate::format::key::is_big_endian(datatype).then(|| convert_byte_order(elements));
        let fill = fill.map(|fill| bytemuck::pod_read_unaligned(&convert_byte_order(fill)));
        let ValueStatistics { min_max: extremes, nan_count: nans, fill_count: fills } = compute_statistics::<T>(bytemuck::cast_slice(swapped.as_deref().unwrap_or(elements)), fill);
        let extremes = extremes.map(|(min, max)| convert_byte_order(bytemuck::cast_slice(&[min, max])).to_vec());
        (extremes, nans, fills)
    }, _ => {
        let key = |element| ElementKey::from_element(datatype, element);
        let fill = fill.map(key);
        let mut valid_elements = elements.chunks_exact(width).map(|element| (key(element), element)).filter(|(key, _)| Some(key) != fill.as_ref());
        let mut count = 0;
        let extremes = valid_elements.next().map(|first| {
            let (mut min, mut max) = (first.clone(), first);
            count = 1 + valid_elements.map(|next| if next.0 < min.0 { min = next } else if next.0 > max.0 { max = next }).count();
            [min.1, max.1].concat()
        });
        (extremes, 0, elements.len() / width - count)
    });
    let (extremes, nans, fills) = statistics;
    let fills = if fill.is_some_and(|fill| ElementKey::from_element(datatype, fill).is_nan()) {
        nans
    } else {
        fills
    };
    let mut entry =
        extremes.unwrap_or_else(|| fill.map_or_else(|| vec![0; 2 * width], |fill| fill.repeat(2)));
    entry.extend(
        [nans, fills, elements.len() / width]
            .iter()
            .flat_map(|&count| (count as u64).to_le_bytes()),
    );
    entry
}

/// The entries of every chunk, in order, several at a time.
fn compute_entries(leaf: &Leaf, nrows: u64) -> impl Iterator<Item = Result<Vec<u8>>> {
    let chunk_len = leaf.indexed_chunk_len(nrows);
    map_element_blocks(leaf, nrows, (65_536 / chunk_len).max(1) * chunk_len, move |_, elements| {
        let chunks = elements.chunks(chunk_len as usize * leaf.datatype.size());
        Ok(chunks
            .flat_map(|elements| summarise_chunk(&leaf.datatype, leaf.fill.as_deref(), elements))
            .collect())
    })
}

fn write_entries(
    target: &IndexTarget,
    element_type: &Datatype,
    count: u64,
    entries: impl Iterator<Item = Result<Vec<u8>>>,
) -> Result<()> {
    let datatype = build_entry_type(element_type);
    let chunk = (CHUNK_BYTES / datatype.size() as u64).max(1);
    target.prepare_dataset(
        &target.path,
        &datatype,
        &[count],
        &[chunk],
        build_portable_filters(true),
    )?;
    let mut writer = ElementWriter::open(&target.container, &target.path, 0)?;
    for entries in entries {
        writer.push(Buffer::from_vec(entries?));
    }
    writer.flush(true)
}

pub(super) fn build(leaf: &Leaf, target: &IndexTarget) -> Result<()> {
    let nrows = target.tokens.nrows;
    write_entries(
        target,
        &leaf.datatype,
        nrows.div_ceil(leaf.indexed_chunk_len(nrows)),
        compute_entries(leaf, nrows),
    )
}

/// Writes a zone map from the statistics collected while writing the whole column.
pub(crate) fn create(
    target: &IndexTarget,
    element_type: &Datatype,
    changes: ChunkChanges,
) -> Result<()> {
    write_entries(
        target,
        element_type,
        changes.summaries.len() as u64,
        changes.summaries.into_values().map(Ok),
    )?;
    target.finalize(IndexKind::ChunkMinMax, Digest::Current(changes.digest))
}

/// Updates the entries of the changed chunks in a zone map whose digest is `digest`. Returns false
/// without writing if its layout differs from h5table's.
pub(crate) fn update(
    target: &IndexTarget,
    element_type: &Datatype,
    digest: u64,
    changes: &ChunkChanges,
) -> Result<bool> {
    let count = changes.summaries.last_key_value().map_or(0, |(chunk, _)| chunk + 1);
    let mut writer = ElementWriter::open(&target.container, &target.path, count)?;
    if writer.dataset().info().datatype != build_entry_type(element_type)
        || writer.dataset().info().max_shape != [None]
    {
        return Ok(false);
    }
    writer.reserve(count)?;
    let chunks: Vec<_> = changes.summaries.keys().copied().collect();
    writer.overwrite_elements(
        &chunks,
        &changes.summaries.values().flatten().copied().collect::<Vec<_>>(),
    )?;
    target.mark_valid(Digest::Current(digest.wrapping_add(changes.digest)))?;
    Ok(true)
}

pub(super) fn matches_column(path: &str, leaf: &Leaf, nrows: u64) -> Result<bool> {
    let stored = ZoneMap::read(path, leaf, nrows)?;
    let records =
        Buffer::from_vec(compute_entries(leaf, nrows).collect::<Result<Vec<_>>>()?.concat());
    let expected = ZoneMap::new(&build_entry_type(&leaf.datatype), records, leaf, nrows)?;
    Ok(stored.zones().zip(expected.zones()).all(|(stored, expected)| {
        let same_bounds = stored.comparable_count == 0
            || (&stored.min, &stored.max) == (&expected.min, &expected.max);
        same_bounds
            && (stored.comparable_count, stored.missing_count, stored.row_count)
                == (expected.comparable_count, expected.missing_count, expected.row_count)
    }))
}

/// The result of evaluating a predicate on one chunk's statistics.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum PruneResult {
    NoRows,
    Unknown,
    AllRows,
}

/// The entry of one chunk.
pub(crate) struct Zone<'a> {
    pub min: ElementKey<'a>,
    pub max: ElementKey<'a>,
    /// The number of rows that are neither missing nor NaN. If it is 0, `min` and `max` are
    /// undefined.
    pub comparable_count: u64,
    pub missing_count: u64,
    pub row_count: u64,
}

impl Zone<'_> {
    /// Evaluates "is non-null and in `set`" or, if `negated`, "is non-null and not in `set`".
    pub fn evaluate_membership(&self, set: &Intervals, negated: bool) -> PruneResult {
        if self.comparable_count > 0 && (self.min.is_nan() || self.max.is_nan()) {
            return PruneResult::Unknown;
        }
        let match_count = match if self.comparable_count == 0 {
            Overlap::None
        } else {
            set.compute_overlap(&self.min, &self.max)
        } {
            Overlap::None => 0,
            Overlap::Full => self.comparable_count,
            Overlap::Partial => return PruneResult::Unknown,
        };
        self.classify_match_count(if negated {
            self.row_count - self.missing_count - match_count
        } else {
            match_count
        })
    }

    /// Evaluates "is null" or, if `negated`, "is non-null".
    pub fn evaluate_is_null(&self, negated: bool) -> PruneResult {
        self.classify_match_count(if negated {
            self.row_count - self.missing_count
        } else {
            self.missing_count
        })
    }

    fn classify_match_count(&self, match_count: u64) -> PruneResult {
        match match_count {
            0 => PruneResult::NoRows,
            _ if match_count == self.row_count => PruneResult::AllRows,
            _ => PruneResult::Unknown,
        }
    }
}

/// The entries of the chunks that contain rows.
pub(crate) struct ZoneMap {
    pub chunk_len: u64,
    records: Buffer,
    fields: Vec<(ElementLayout, Datatype)>,
    nan_fill: bool,
}

impl ZoneMap {
    pub fn read(path: &str, leaf: &Leaf, nrows: u64) -> Result<Self> {
        let index = Leaf::open(leaf.dataset.container(), path)?;
        let chunks = nrows.div_ceil(leaf.indexed_chunk_len(nrows));
        if index.extent() < chunks || index.datatype.is_variable() {
            return Err(
                error!(Conformance, "does not cover the column's {chunks} chunks").in_object(path)
            );
        }
        let rows = (0..chunks).into();
        if index.dataset.container().is_remote() {
            index.dataset.container().prefetch(&index.locate_byte_ranges(&rows)?)?;
        }
        let records = index.read_elements(&rows, &ChunkCache::default())?;
        Self::new(&index.datatype, records, leaf, nrows).map_err(|error| error.in_object(path))
    }

    fn new(datatype: &Datatype, records: Buffer, leaf: &Leaf, nrows: u64) -> Result<Self> {
        let Datatype::Compound { bytes, members } = datatype else {
            bail!(Conformance, "is not a compound dataset")
        };
        let get_arrow_type = |datatype: &Datatype| crate::format::to_arrow_type(datatype).ok();
        let expected = [get_arrow_type(&leaf.datatype), get_arrow_type(&Datatype::int(8, false))];
        let fields = FIELDS.iter().enumerate().map(|(index, name)| {
            let member = members.iter().find(|member| {
                member.name == *name
                    && get_arrow_type(&member.datatype) == expected[usize::from(index >= 2)]
            });
            let member = member
                .ok_or_else(|| error!(Conformance, "has no field {name:?} of the expected type"))?;
            Ok((
                compute_member_layout(member.offset, &member.datatype, *bytes)?,
                member.datatype.clone(),
            ))
        });
        let nan_fill = leaf.fill_key().is_some_and(|fill| fill.is_nan());
        let chunk_len = leaf.indexed_chunk_len(nrows);
        let map = Self { chunk_len, records, fields: fields.collect::<Result<_>>()?, nan_fill };
        let has_expected_row_count = |(chunk, zone): (usize, Zone)| {
            zone.row_count == chunk_len.min(nrows - chunk as u64 * chunk_len)
        };
        if !map.zones().enumerate().all(has_expected_row_count) {
            bail!(Conformance, "the row counts do not match the column's chunks");
        }
        Ok(map)
    }

    pub fn zones(&self) -> impl Iterator<Item = Zone<'_>> {
        self.records.chunks_exact(self.fields[0].0.stride).map(|record| {
            let element =
                |field: usize| &record[self.fields[field].0.offset..][..self.fields[field].0.width];
            let key =
                |field: usize| ElementKey::from_element(&self.fields[field].1, element(field));
            let count = |field: usize| {
                if let ElementKey::Int(count) = key(field) { count as u64 } else { 0 }
            };
            let rows = count(4);
            let missing = count(3).min(rows);
            let nans = if self.nan_fill { 0 } else { count(2) };
            Zone {
                min: key(0),
                max: key(1),
                comparable_count: (rows - missing).saturating_sub(nans),
                missing_count: missing,
                row_count: rows,
            }
        })
    }

    /// The minimum, or the maximum, of each chunk that has one, as stored values.
    pub fn collect_bounds(&self, is_maximum: bool) -> Result<arrow::array::ArrayRef> {
        let (layout, datatype) = &self.fields[usize::from(is_maximum)];
        let records = self
            .records
            .chunks_exact(layout.stride)
            .zip(self.zones())
            .filter(|(_, zone)| zone.comparable_count > 0);
        let elements: Vec<u8> = records
            .flat_map(|(record, _)| &record[layout.offset..][..layout.width])
            .copied()
            .collect();
        crate::format::decode_elements(datatype, memory::copy_aligned(&elements).into(), None)
    }
}
