//! Filters as a dataset declares them.

use crate::ElementType;
use crate::packed::Packed;

/// The ids of the supported filters.
pub mod id {
    /// zlib's deflate.
    pub const DEFLATE: u16 = 1;
    /// The byte shuffle.
    pub const SHUFFLE: u16 = 2;
    /// The Fletcher-32 checksum.
    pub const FLETCHER32: u16 = 3;
    /// SZIP, for decoding only.
    pub const SZIP: u16 = 4;
    /// LZO, for decoding only.
    pub const LZO: u16 = 305;
    /// bzip2.
    pub const BZIP2: u16 = 307;
    /// LZF, which is bundled with h5py.
    pub const LZF: u16 = 32_000;
    /// Blosc.
    pub const BLOSC: u16 = 32_001;
    /// LZ4.
    pub const LZ4: u16 = 32_004;
    /// Bitshuffle.
    pub const BITSHUFFLE: u16 = 32_008;
    /// Zstandard.
    pub const ZSTD: u16 = 32_015;
    /// Blosc2.
    pub const BLOSC2: u16 = 32_026;
    /// The packed codec. The id is in HDF5's private-use range.
    pub const PACKED: u16 = 48_053;
}

/// One entry of a dataset's filter pipeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    /// The HDF5 filter id; see [`id`].
    pub id: u16,
    /// Whether a chunk may skip the filter.
    pub optional: bool,
    /// HDF5's "client data".
    pub params: Vec<u32>,
    /// The filter name stored in the file, used in error messages.
    pub name: String,
}

impl Filter {
    /// Deflate, at a level from 0 to 9.
    pub fn deflate(level: u32) -> Self {
        Self { id: id::DEFLATE, optional: true, params: vec![level], name: "deflate".into() }
    }

    /// The byte shuffle.
    pub fn shuffle() -> Self {
        Self { id: id::SHUFFLE, optional: true, params: Vec::new(), name: "shuffle".into() }
    }

    /// The packed codec for `element_type`. Elements equal to `fill` are encoded separately, so
    /// that they do not increase the bit width of the others.
    pub fn packed(element_type: ElementType, fill: Option<&[u8]>) -> Self {
        let params = Packed::build_params(element_type, fill);
        Self { id: id::PACKED, optional: false, params, name: "h5table packed".into() }
    }

    /// The Fletcher-32 checksum.
    pub fn fletcher32() -> Self {
        Self { id: id::FLETCHER32, optional: false, params: Vec::new(), name: "fletcher32".into() }
    }
}

/// Computes the parameters that HDF5's `set_local` callback would store for `filter`, matching
/// hdf5plugin. Already complete parameters, as in a copied dataset, are updated.
pub fn complete_params(
    filter: &Filter,
    element_type: ElementType,
    chunk_shape: &[u64],
) -> Vec<u32> {
    let element_bytes = element_type.bytes() as u32;
    let chunk_bytes =
        chunk_shape.iter().fold(element_bytes, |bytes, &len| bytes.saturating_mul(len as u32));
    let params_from = |start: usize| filter.params.iter().copied().skip(start);
    match filter.id {
        id::SHUFFLE => vec![element_bytes],
        id::LZF => vec![4, 0x0105, chunk_bytes],
        id::BLOSC => {
            let element_bytes = if element_bytes > 255 { 1 } else { element_bytes };
            [2, 2, element_bytes, chunk_bytes].into_iter().chain(params_from(4)).collect()
        }
        id::BLOSC2 => {
            let mut params =
                vec![1, params_from(1).next().unwrap_or(0), element_bytes, chunk_bytes];
            params.extend(params_from(4).take(3));
            if chunk_shape.len() > 1 {
                params.extend([5, 1, 0].into_iter().skip(params.len() - 4));
                params.push(chunk_shape.len() as u32);
                params.extend(chunk_shape.iter().map(|&len| len as u32));
            }
            params
        }
        id::BITSHUFFLE => {
            // User parameters are a block size and a compressor. They are distinguishable from a
            // stored version: block sizes are multiples of 8, and only compressor 3 has a third
            // parameter.
            let is_complete = filter.params.len() > 3 || matches!(filter.params[..], [0, 4..=7, _]);
            [0, 4, element_bytes]
                .into_iter()
                .chain(params_from(if is_complete { 3 } else { 0 }))
                .collect()
        }
        id::PACKED => {
            // The fill value is retained only if the parameters describe the same element type.
            let params = Packed::build_params(element_type, None);
            if filter.params.starts_with(&params) { filter.params.clone() } else { params }
        }
        _ => filter.params.clone(),
    }
}
