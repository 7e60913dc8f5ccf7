//! The range of values that a dataset declares with `valid_min` and `valid_max`.

use h5table_store::{Attribute, Datatype, Values};

use super::key::{ElementKey, is_orderable};
use super::{Leaf, names};
use crate::Result;

/// Inclusive bounds, at least one of which is declared.
pub(crate) struct ValidRange {
    low: Option<ElementKey<'static>>,
    high: Option<ElementKey<'static>>,
}

impl ValidRange {
    /// Reads the range of `leaf`. A bound is ignored unless it is one element of the dataset's
    /// datatype.
    pub fn read(leaf: &Leaf) -> Result<Option<Self>> {
        let read_bound = |name| -> Result<_> {
            let attribute = leaf.dataset.container().attribute(leaf.path(), name)?;
            Ok(attribute.and_then(|attribute| parse_bound(attribute, &leaf.datatype)))
        };
        let (low, high) = (read_bound(names::VALID_MIN)?, read_bound(names::VALID_MAX)?);
        Ok((low.is_some() || high.is_some()).then_some(Self { low, high }))
    }

    /// Whether `key` lies below or above the range. NaN does neither.
    pub fn excludes(&self, key: &ElementKey) -> bool {
        self.low.as_ref().is_some_and(|low| key < low)
            || self.high.as_ref().is_some_and(|high| key > high)
    }

    /// Whether an element of `leaf` is missing, or contains a value that the range does not
    /// exclude.
    pub fn allows(&self, leaf: &Leaf, element: &[u8]) -> bool {
        let key = ElementKey::from_element(&leaf.datatype, element);
        !self.excludes(&key) || Some(key) == leaf.fill_key()
    }
}

fn parse_bound(bound: Attribute, datatype: &Datatype) -> Option<ElementKey<'static>> {
    let Values::Fixed(element) = bound.values else { return None };
    let is_valid_bound =
        bound.datatype == *datatype && is_orderable(datatype) && element.len() == datatype.size();
    is_valid_bound.then(|| match ElementKey::from_element(datatype, &element) {
        ElementKey::Int(value) => ElementKey::Int(value),
        ElementKey::Float(value) => ElementKey::Float(value),
        ElementKey::Bytes(bytes) => ElementKey::Bytes(bytes.into_owned().into()),
    })
}
