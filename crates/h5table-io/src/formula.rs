//! Reversible escaping of CSV text that a spreadsheet would evaluate as a formula.
//!
//! The escape is a leading apostrophe. Text that already looks escaped gets another, so removing
//! one always restores the original.

pub(super) const ESCAPE: char = '\'';

/// Whether `text` must be written with a leading [`ESCAPE`].
pub(super) fn needs_escape(text: &[u8]) -> bool {
    let unprefixed = &text[text.iter().take_while(|&&byte| byte == ESCAPE as u8).count()..];
    let is_number = || {
        matches!(unprefixed[1], b'0'..=b'9' | b'.')
            && lexical_core::parse::<f64>(unprefixed).is_ok()
    };
    matches!(unprefixed, [b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r', _, ..]) && !is_number()
}

/// Returns `field` without its escape, or `None` if it is not escaped.
pub(super) fn unescape(field: &[u8]) -> Option<&[u8]> {
    field.strip_prefix(&[ESCAPE as u8]).filter(|text| needs_escape(text))
}
