//! The two predefined filter pipelines.

use std::{fmt, str::FromStr};

use crate::{ElementType, Error, Filter, Pipeline, id};

/// The maximum number of sample bytes that are compressed to decide whether to shuffle.
const SAMPLE_BYTES: usize = 32 << 10;

/// How a new dataset is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Preset {
    /// Deflate, which every HDF5 program reads.
    #[default]
    Portable,
    /// The packed codec, for speed. Other programs need the filter plugin.
    Packed,
}

impl Preset {
    /// Chooses the filters for a dataset of `element_type`. `sample` contains some of its elements,
    /// and may be empty.
    pub fn choose_filters(
        self,
        element_type: ElementType,
        fill: Option<&[u8]>,
        sample: &[u8],
    ) -> Vec<Filter> {
        if self == Self::Packed {
            return vec![Filter::packed(element_type, fill)];
        }
        let unshuffled = vec![Filter::deflate(1)];
        let shuffled = vec![Filter::shuffle(), Filter::deflate(1)];
        if should_shuffle(element_type, sample, &unshuffled, &shuffled) {
            shuffled
        } else {
            unshuffled
        }
    }

    /// The preset that a dataset with these filters belongs to.
    pub fn from_filters(filters: &[Filter]) -> Self {
        if filters.iter().any(|f| f.id == id::PACKED) { Self::Packed } else { Self::Portable }
    }
}

fn should_shuffle(
    element_type: ElementType,
    sample: &[u8],
    unshuffled: &[Filter],
    shuffled: &[Filter],
) -> bool {
    let element_bytes = element_type.bytes();
    if element_bytes < 2 {
        return false;
    }
    let element_count = sample.len().min(SAMPLE_BYTES) / element_bytes;
    if element_count < 64 {
        return matches!(element_type, ElementType::Int { .. });
    }
    let encoded_len = |filters| {
        let encoded =
            Pipeline::new(filters, element_bytes)?.encode(&sample[..element_count * element_bytes]);
        encoded.map(|(stored, _)| stored.len())
    };
    // Shuffled data encodes and decodes faster, so it may be up to a sixth larger.
    matches!((encoded_len(shuffled), encoded_len(unshuffled)), (Ok(shuffled), Ok(unshuffled)) if shuffled < unshuffled + unshuffled / 6)
}

impl FromStr for Preset {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "portable" => Ok(Self::Portable),
            "packed" => Ok(Self::Packed),
            _ => Err(Error::Invalid(format!("unknown codec {name:?}: use portable or packed"))),
        }
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Portable => "portable",
            Self::Packed => "packed",
        })
    }
}
