//! Checks constraints and non-nullability for every write path.

use arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::length::length;
use arrow::datatypes::{DataType, Field};
use regex::Regex;

use super::rules::{Rules, parse_literal};
use crate::compute::types::{
    TypeClass, cast, decode_dictionary, format_value, get_label_type, to_ticks,
};
use crate::expr::{Comparison, ValueSet};
use crate::{Result, bail, error};

/// A column's compiled constraints, checked one batch at a time.
#[derive(Clone, Debug)]
pub struct Checker {
    /// The column's name, followed by `[]` for its items or `.name` for a member.
    path: String,
    nullable: bool,
    /// The intersection of all bounds. A valid batch is tested against this set only.
    range: Option<ValueSet>,
    bounds: Vec<(String, ValueSet)>,
    min_length: Option<u64>,
    max_length: Option<u64>,
    pattern: Option<Regex>,
    /// For a struct, with the position of each member; for a list, its items.
    children: Vec<(usize, Checker)>,
}

/// A constraint violation: its row, column path and message.
struct Violation {
    row: usize,
    path: String,
    message: String,
}

/// Whether a row is checked. Rows under a null list or struct are not.
type RowPredicate<'a> = &'a dyn Fn(usize) -> bool;

impl Checker {
    /// Compiles the rules of `field` and its nested fields. Returns `None` if there are none.
    ///
    /// Fails if a rule does not apply to the type, or if the default value violates a rule.
    pub fn new(field: &Field) -> Result<Option<Self>> {
        let make_rule_error = |error: crate::Error| {
            error!(Schema, "the rules of column '{}': {}", field.name(), error.cause())
        };
        let checker = Self::compile(field.name().clone(), field).map_err(make_rule_error)?;
        let rules = Rules::from_field(field)?;
        if rules.default.is_some() {
            let default = Rules::build_default_array(field, 1)?;
            if let Some(checker) = &checker
                && let Some(violation) = checker.find_violation(&default, &|_| true)?
            {
                bail!(Schema, "the default of column '{}': {}", violation.path, violation.message);
            }
        }
        Ok(checker)
    }

    fn compile(path: String, field: &Field) -> Result<Option<Self>> {
        let rules = Rules::from_field(field)?;
        let data_type = get_label_type(field.data_type());
        let mut bounds = Vec::new();
        for (name, comparison, bound) in [
            ("ge", Comparison::Ge, &rules.ge),
            ("gt", Comparison::Gt, &rules.gt),
            ("le", Comparison::Le, &rules.le),
            ("lt", Comparison::Lt, &rules.lt),
        ] {
            if let Some(bound) = bound {
                let allowed =
                    ValueSet::passing(data_type, comparison, &parse_literal(bound, data_type)?)?;
                bounds.push((format!("{name}={bound}"), allowed));
            }
        }
        let range =
            bounds.iter().map(|(_, set)| set.clone()).reduce(|a, b| a.intersect(&b).unwrap_or(a));

        let mut children = Vec::new();
        let mut has_length = TypeClass::of(data_type).is_bytes();
        match data_type {
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                has_length = true;
                children
                    .extend(Self::compile(format!("{path}[]"), item)?.map(|checker| (0, checker)));
            }
            DataType::Struct(members) => {
                for (position, member) in members.iter().enumerate() {
                    let checker = Self::compile(format!("{path}.{}", member.name()), member)?;
                    children.extend(checker.map(|checker| (position, checker)));
                }
            }
            _ => {}
        }
        let Rules { min_length, max_length, .. } = rules;
        let limits_length = min_length.or(max_length).is_some();
        if limits_length && !has_length {
            bail!(Schema, "{data_type} has no length");
        }
        if rules.pattern.is_some() && TypeClass::of(data_type) != TypeClass::Text {
            bail!(Schema, "a pattern applies to text, not to {data_type}");
        }
        let pattern = rules
            .pattern
            .as_deref()
            .map(Regex::new)
            .transpose()
            .map_err(|cause| error!(Schema, "{cause}"))?;
        let nullable = field.is_nullable();
        let has_rules = !nullable
            || range.is_some()
            || limits_length
            || pattern.is_some()
            || !children.is_empty();
        Ok(has_rules.then_some(Self {
            path,
            nullable,
            range,
            bounds,
            min_length,
            max_length,
            pattern,
            children,
        }))
    }

    /// Fails if a value violates a rule. Row numbers in messages start at `first_row`.
    pub fn check(&self, array: &ArrayRef, first_row: u64) -> Result<()> {
        match self.find_violation(array, &|_| true)? {
            Some(Violation { row, path, message }) => {
                bail!(Constraint, "column '{path}', row {}: {message}", first_row + row as u64)
            }
            None => Ok(()),
        }
    }

    fn find_violation(
        &self,
        array: &ArrayRef,
        is_visible: RowPredicate,
    ) -> Result<Option<Violation>> {
        let violation =
            |row, message| Ok(Some(Violation { row, path: self.path.clone(), message }));
        let report_violation =
            |row, rule: &str| violation(row, format!("{} breaks {rule}", format_value(array, row)));
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        if let Some(nulls) = nulls.as_ref().filter(|_| !self.nullable)
            && let Some(row) = find_first_unset(nulls.inner(), is_visible)
        {
            return violation(row, "null breaks nullable=False".into());
        }
        let is_present =
            |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) && is_visible(row);
        if let Some(range) = &self.range
            && let Some(row) = find_first_unset(&range.matches(array)?, &is_present)
        {
            for (rule, allowed) in &self.bounds {
                if !allowed.matches(&array.slice(row, 1))?.value(0) {
                    return report_violation(row, rule);
                }
            }
        }
        if let Some((row, rule)) = self.find_length_or_pattern_violation(array, &is_present)? {
            return report_violation(row, &rule);
        }
        if self.children.is_empty() {
            return Ok(None);
        }
        match array.data_type() {
            DataType::Struct(_) => {
                let members = array.as_struct().columns();
                let violation = self.children.iter().map(|(position, child)| {
                    child.find_violation(&members[*position], &is_present)
                });
                violation.filter_map(Result::transpose).next().transpose()
            }
            DataType::List(_) => self.find_item_violation(array.as_list::<i32>(), &is_present),
            DataType::LargeList(_) => self.find_item_violation(array.as_list::<i64>(), &is_present),
            DataType::FixedSizeList(_, size) => {
                let find_row = |item: usize| item / *size as usize;
                let violation = self.children[0]
                    .1
                    .find_violation(array.as_fixed_size_list().values(), &|item| {
                        is_present(find_row(item))
                    })?;
                Ok(violation
                    .map(|violation| Violation { row: find_row(violation.row), ..violation }))
            }
            _ => Ok(None),
        }
    }

    fn find_item_violation<O: OffsetSizeTrait>(
        &self,
        lists: &arrow::array::GenericListArray<O>,
        is_present: RowPredicate,
    ) -> Result<Option<Violation>> {
        let offsets = lists.offsets();
        let first = offsets[0].as_usize();
        let items = lists.values().slice(first, offsets[lists.len()].as_usize() - first);
        let find_row =
            |item: usize| offsets.partition_point(|start| start.as_usize() <= first + item) - 1;
        let violation =
            self.children[0].1.find_violation(&items, &|item| is_present(find_row(item)))?;
        Ok(violation.map(|violation| Violation { row: find_row(violation.row), ..violation }))
    }

    /// The first row that violates a length or pattern rule, and that rule.
    fn find_length_or_pattern_violation(
        &self,
        array: &ArrayRef,
        is_present: RowPredicate,
    ) -> Result<Option<(usize, String)>> {
        if self.min_length.or(self.max_length).is_none() && self.pattern.is_none() {
            return Ok(None);
        }
        let (min_length, max_length) =
            (self.min_length.unwrap_or(0), self.max_length.unwrap_or(u64::MAX));
        let check_length = |length: u64| match length {
            _ if length < min_length => Some(format!("min_length={min_length}")),
            _ if length > max_length => Some(format!("max_length={max_length}")),
            _ => None,
        };
        let check_text = |text: &str| {
            // A character takes one to four bytes, so most texts need no counting.
            let bytes = text.len() as u64;
            let is_within_limits = bytes <= max_length && bytes.div_ceil(4) >= min_length;
            let violated_rule =
                if is_within_limits { None } else { check_length(text.chars().count() as u64) };
            violated_rule.or_else(|| {
                Some(format!(
                    "pattern={:?}",
                    self.pattern.as_ref().filter(|pattern| !pattern.is_match(text))?.as_str()
                ))
            })
        };
        let first = |rule: &dyn Fn(usize) -> Option<String>| {
            (0..array.len())
                .find_map(|row| rule(row).filter(|_| is_present(row)).map(|rule| (row, rule)))
        };
        Ok(match array.data_type() {
            DataType::Utf8 => {
                let texts = array.as_string::<i32>();
                first(&|row| check_text(texts.value(row)))
            }
            DataType::Dictionary(..) => {
                let labels = array.as_any_dictionary().values();
                let all_pass = labels.len() <= array.len()
                    && self.find_length_or_pattern_violation(labels, &|_| true)?.is_none();
                if all_pass {
                    None
                } else {
                    self.find_length_or_pattern_violation(&decode_dictionary(array)?, is_present)?
                }
            }
            DataType::LargeUtf8 | DataType::Utf8View => {
                let texts = cast(array, &DataType::LargeUtf8)?;
                let texts = texts.as_string::<i64>();
                first(&|row| check_text(texts.value(row)))
            }
            DataType::Null => None,
            _ => {
                let lengths = to_ticks(&length(array)?)?;
                first(&|row| check_length(lengths.value(row) as u64))
            }
        })
    }
}

fn find_first_unset(bits: &BooleanBuffer, is_visible: RowPredicate) -> Option<usize> {
    bits.has_false().then(|| (!bits).set_indices().find(|&row| is_visible(row))).flatten()
}
