//! Parses plain and locale-formatted numbers.
//!
//! Unless the column is declared numeric, a field is rejected if parsing would lose information: a
//! leading zero, the plus sign of a phone number, or the last digits of a long ID.

use std::borrow::Cow;

/// The decimal mark and the digit grouping of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NumberStyle {
    /// `-1234.5`
    Plain,
    /// `-1,234.5`
    Point,
    /// `-1.234,5`
    Comma,
}

const MAX_EXACT_INTEGER: u64 = 1 << 53;
const PHONE_DIGITS: usize = 7;
const POWERS_OF_TEN: [f64; 16] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];

#[inline]
fn split_sign(field: &[u8]) -> (bool, &[u8]) {
    match field {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, field),
    }
}

#[inline]
pub(super) fn is_identifier(field: &[u8]) -> bool {
    let digits = split_sign(field).1;
    matches!(digits, [b'0', b'0'..=b'9', ..])
        || (field.len() > PHONE_DIGITS && field[0] == b'+' && digits.iter().all(u8::is_ascii_digit))
}

#[inline]
pub(super) fn parse_integer(field: &[u8], style: NumberStyle, declared: bool) -> Option<i64> {
    if style != NumberStyle::Plain {
        return parse_plain_integer(&to_plain(field, style)?, declared);
    }
    parse_plain_integer(field, declared)
}

#[inline]
fn parse_plain_integer(field: &[u8], declared: bool) -> Option<i64> {
    if !declared && is_identifier(field) {
        return None;
    }
    let (negative, digits) = split_sign(field);
    if (1..=18).contains(&digits.len()) {
        let (mut value, mut valid) = (0i64, true);
        for digit in digits.iter().map(|byte| byte.wrapping_sub(b'0')) {
            valid &= digit < 10;
            value = value.wrapping_mul(10).wrapping_add(i64::from(digit));
        }
        if valid {
            return Some(if negative { -value } else { value });
        }
    }
    lexical_core::parse(if declared { trim_trailing_zeros(field) } else { field }).ok()
}

/// `12` for `12.00`, and `1.5` for `1.50`.
pub(super) fn trim_trailing_zeros(plain: &[u8]) -> &[u8] {
    if !plain.contains(&b'.') || plain.iter().any(u8::is_ascii_alphabetic) {
        return plain;
    }
    let trimmed = &plain[..plain.iter().rposition(|&byte| byte != b'0').map_or(0, |last| last + 1)];
    trimmed.strip_suffix(b".").unwrap_or(trimmed)
}

#[inline]
pub(super) fn parse_float(field: &[u8], style: NumberStyle, declared: bool) -> Option<f64> {
    if style != NumberStyle::Plain {
        return parse_plain_float(&to_plain(field, style)?, declared);
    }
    parse_plain_float(field, declared)
}

#[inline]
fn parse_plain_float(field: &[u8], declared: bool) -> Option<f64> {
    if !declared && is_identifier(field) {
        return None;
    }
    let (negative, digits) = split_sign(field);
    if let Some(value) = parse_short_decimal(digits) {
        return Some(if negative { -value } else { value });
    }
    let value: f64 = lexical_core::parse(field).ok()?;
    let overflows = value.is_infinite() && digits.iter().any(u8::is_ascii_digit);
    let is_long_id = || {
        digits.iter().all(u8::is_ascii_digit)
            && !lexical_core::parse::<u64>(digits)
                .is_ok_and(|integer_part| integer_part <= MAX_EXACT_INTEGER)
    };
    (!overflows && (declared || !is_long_id())).then_some(value)
}

/// Up to 15 digits and a power of ten are both exact, so one division rounds correctly.
#[inline]
fn parse_short_decimal(text: &[u8]) -> Option<f64> {
    if text.len() > 15 || matches!(text, [] | [b'.']) {
        return None;
    }
    let (mut mantissa, mut decimals) = (0i64, None);
    for (index, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => mantissa = mantissa * 10 + i64::from(byte - b'0'),
            b'.' if decimals.is_none() => decimals = Some(text.len() - index - 1),
            _ => return None,
        }
    }
    Some(mantissa as f64 / POWERS_OF_TEN[decimals.unwrap_or(0)])
}

/// Whether the field is a number with a currency, a percent sign or a short unit.
pub(super) fn has_unit(field: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(field) else { return false };
    let amount = match text.rsplit_once(' ') {
        Some((amount, unit)) if unit.len() <= 3 && unit.chars().all(char::is_alphabetic) => amount,
        _ => text.trim_matches(['$', '€', '£', '¥', '%']).trim(),
    };
    let is_number = |style| parse_float(amount.as_bytes(), style, false).is_some();
    amount != text && (is_number(NumberStyle::Point) || is_number(NumberStyle::Comma))
}

/// Converts `field` to the plain style, validating its digit groups.
pub(super) fn to_plain(field: &[u8], style: NumberStyle) -> Option<Cow<'_, [u8]>> {
    let (mark, group_separator) = match style {
        NumberStyle::Plain => return Some(Cow::Borrowed(field)),
        NumberStyle::Point => ('.', ','),
        NumberStyle::Comma => (',', '.'),
    };
    let text = str::from_utf8(field).ok()?;
    // Without a mark, `(1)` is as likely a footnote, and `5-` a grade.
    let accounting = || {
        let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        bracketed.or(text.strip_suffix('-')).filter(|inner| inner.contains([mark, group_separator]))
    };
    let (sign, text) = match text.strip_prefix(['-', '\u{2212}']).or_else(accounting) {
        Some(magnitude) => ("-", magnitude),
        None => text.strip_prefix('+').map_or(("", text), |magnitude| ("+", magnitude)),
    };
    let (integer_part, fraction) =
        text.split_once(mark).map_or((text, None), |(a, b)| (a, Some(b)));
    let mut plain = Vec::with_capacity(field.len());
    plain.extend(sign.bytes());
    let separators = [group_separator, ' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];
    if let Some(separator) = integer_part.chars().find(|character| separators.contains(character)) {
        let mut groups = integer_part.split(separator);
        let (first, last) = (groups.next()?, groups.next_back()?);
        // India groups by two above the thousands.
        let is_valid_group =
            |group: &str| group.len() == 3 || (group.len() == 2 && separator == ',');
        let is_valid_first_group = (1..=3).contains(&first.len()) && !first.starts_with('0');
        if !is_valid_first_group || last.len() != 3 || !groups.all(is_valid_group) {
            return None;
        }
        plain.extend(integer_part.split(separator).flat_map(str::bytes));
        if !plain[sign.len()..].iter().all(u8::is_ascii_digit) {
            return None;
        }
    } else {
        plain.extend(integer_part.bytes());
    }
    if let Some(fraction) = fraction {
        plain.push(b'.');
        plain.extend(fraction.bytes());
    }
    Some(Cow::Owned(plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_parse_in_their_style_or_are_rejected() {
        let cases = [
            ("1,234.5", NumberStyle::Point, Some(1234.5)),
            ("12,34,567", NumberStyle::Point, Some(1234567.0)),
            ("1'234.5", NumberStyle::Point, Some(1234.5)),
            ("(20.25)", NumberStyle::Point, Some(-20.25)),
            ("\u{2212}3", NumberStyle::Point, Some(-3.0)),
            ("1.234,5", NumberStyle::Comma, Some(1234.5)),
            ("1\u{a0}234,5-", NumberStyle::Comma, Some(-1234.5)),
            ("1,5E+3", NumberStyle::Comma, Some(1500.0)),
            ("-inf", NumberStyle::Plain, Some(f64::NEG_INFINITY)),
            ("12,5", NumberStyle::Point, None),
            ("0.123", NumberStyle::Comma, None),
            ("1.5", NumberStyle::Comma, None),
            ("007", NumberStyle::Plain, None),
            ("+4915112345", NumberStyle::Plain, None),
            ("9007199254740993", NumberStyle::Plain, None),
            ("1e999", NumberStyle::Plain, None),
            ("(1)", NumberStyle::Point, None),
            ("-", NumberStyle::Plain, None),
            (".", NumberStyle::Plain, None),
        ];
        for (field, style, expected) in cases {
            assert_eq!(parse_float(field.as_bytes(), style, false), expected, "{field}");
        }
    }

    proptest::proptest! {
        #[test]
        fn fast_paths_match_the_standard_library(
            field in "-?(0|[1-9][0-9]{0,14})(\\.[0-9]{1,12})?", integer_part: i64,
        ) {
            assert_eq!(parse_float(field.as_bytes(), NumberStyle::Plain, false), field.parse().ok());
            assert_eq!(parse_integer(integer_part.to_string().as_bytes(), NumberStyle::Plain, false), Some(integer_part));
        }
    }
}
