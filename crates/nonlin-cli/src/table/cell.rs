//! What one cell says.

use std::borrow::Cow;

use nonlin_lab::page::printable;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::decompose_compatible;

const MISSING: [&str; 14] = [
    "na", "n/a", "n.a.", "nan", "null", "?", "<na>", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!",
    "#name?",
];
/// Among numbers these mean that there is none, but among words they may well be a category.
const PLACEHOLDERS: [&str; 7] = ["none", "missing", "-", "--", "–", "—", "."];
const UNITS: [char; 6] = ['%', '$', '€', '£', '¥', '₹'];

/// What stands between a number's whole part and its fraction.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

/// A field without its padding, or the quotes that padding hid from the CSV reader.
#[inline]
pub fn trimmed(field: &str) -> &str {
    if let [b'#'..=b'~'] | [b'#'..=b'~', .., b'#'..=b'~'] = field.as_bytes() {
        return field;
    }
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\0' | '\u{200b}' | '\u{feff}');
    let field = field.trim_matches(is_padding);
    let unquoted = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    unquoted.map_or(field, |inner| inner.trim_matches(is_padding))
}

/// One spelling for the accents, spaces and full-width forms that look alike. NFKC would also make `10³` into `103`.
pub fn normalised(cell: &str) -> Cow<'_, str> {
    if cell.is_ascii() {
        return cell.into();
    }
    let mut narrow = String::with_capacity(cell.len());
    for character in cell.chars() {
        if character.is_whitespace() || matches!(character, '\u{ff01}'..='\u{ffee}') {
            decompose_compatible(character, |part| narrow.push(part));
        } else {
            narrow.push(character);
        }
    }
    narrow.nfc().collect::<String>().into()
}

/// The same, whatever the letter case.
pub fn folded(cell: &str) -> String {
    normalised(cell).to_lowercase()
}

/// A cell as a message quotes it.
pub fn shown(cell: &str) -> String {
    const LONGEST: usize = 40;
    let start: String = cell.chars().take(LONGEST).collect();
    format!("`{}{}`", printable(&start), if start.len() < cell.len() { "…" } else { "" })
}

/// The first few of many names.
pub fn listed<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    const MOST: usize = 12;
    let more = if names.len() > MOST { format!(" and {} more", names.len() - MOST) } else { String::new() };
    names.take(MOST).map(|name| shown(name)).collect::<Vec<_>>().join(", ") + &more
}

pub fn is_missing(cell: &str) -> bool {
    cell.is_empty() || MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub fn is_placeholder(cell: &str) -> bool {
    PLACEHOLDERS.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub fn is_number(cell: &str) -> bool {
    number(cell, Decimal::Point).or_else(|| number(cell, Decimal::Comma)).is_some()
}

/// Whether a column of numbers could not hold it.
pub fn is_word(cell: &str) -> bool {
    !(is_missing(cell) || is_placeholder(cell) || is_number(cell))
}

/// The currency or percent sign on a number.
pub fn unit(cell: &str) -> Option<char> {
    cell.chars().find(|c| UNITS.contains(c))
}

/// The commonest cell, a few digits, which needs no general parser.
#[inline]
pub fn digits(cell: &str) -> Option<f64> {
    if !(1..=9).contains(&cell.len()) {
        return None;
    }
    let append = |sum: u32, byte: u8| byte.is_ascii_digit().then(|| sum * 10 + u32::from(byte - b'0'));
    cell.bytes().try_fold(0, append).map(f64::from)
}

/// The finite number that a cell is under this decimal mark, if it is one.
#[inline]
pub fn number(cell: &str, decimal: Decimal) -> Option<f64> {
    digits(cell).or_else(|| {
        let plain = if decimal == Decimal::Point { cell.parse().ok() } else { None };
        // Adding zero takes the sign off a zero, which would otherwise be a class of its own.
        plain.or_else(|| formatted(cell, decimal)).filter(|value| value.is_finite()).map(|value| value + 0.0)
    })
}

/// A number as a spreadsheet displays it.
fn formatted(cell: &str, decimal: Decimal) -> Option<f64> {
    fn bare(text: &str) -> &str {
        text.trim_matches(|c| c == ' ' || UNITS.contains(&c))
    }
    const MINUS: [char; 2] = ['-', '−'];
    let cell = normalised(cell);
    let text = bare(&cell);
    let negated = text.strip_prefix(MINUS).or_else(|| text.strip_suffix(MINUS));
    let negated = negated.or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    let text = bare(negated.or_else(|| text.strip_prefix('+')).unwrap_or(text));

    let (mark, other_mark) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    if !text.starts_with(|c: char| c.is_ascii_digit() || c == mark) || cell.matches(UNITS).count() > 1 {
        return None;
    }
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let separators = [other_mark, ' ', '\'', '’'];
    if let Some((first, rest)) = whole.split_once(separators) {
        let starts_well = first.len() <= 3 && digits(first).is_some() && !first.starts_with('0');
        let is_group = |group: &str, size| group.len() == size && digits(group).is_some();
        // Lakhs and crores, as in 1,23,45,678.
        let is_indian =
            |(pairs, last): (&str, &str)| pairs.split(',').all(|pair| is_group(pair, 2)) && is_group(last, 3);
        let is_grouped = rest.split(separators).all(|group| is_group(group, 3))
            || rest.rsplit_once(',').is_some_and(is_indian);
        if !starts_well || !is_grouped {
            return None;
        }
    }
    let mut plain = whole.replace(separators, "");
    if !fraction.is_empty() {
        plain.extend([".", fraction]);
    }
    let magnitude = plain.parse::<f64>().ok()? / if cell.contains('%') { 100.0 } else { 1.0 };
    Some(if negated.is_some() { -magnitude } else { magnitude })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_has_a_reading_for_each_decimal_mark() {
        for (cell, point, comma) in [
            ("1e3", Some(1e3), Some(1e3)),
            ("1,234", Some(1234.0), Some(1.234)),
            ("0,234", None, Some(0.234)),
            ("1.234,5", None, Some(1234.5)),
            ("−1\u{a0}234,5 €", None, Some(-1234.5)),
            ("($1,234.50)", Some(-1234.5), None),
            ("2,5E-1", None, Some(0.25)),
            ("１２.５-", Some(-12.5), None),
            ("50%", Some(0.5), Some(0.5)),
            ("31.01.2024", None, None),
            ("2024-01-31", None, None),
            ("--1", None, None),
            ("10³", None, None),
            ("10⁻³", None, None),
            ("101₂", None, None),
            ("1½", None, None),
            ("①", None, None),
            ("⒈5", None, None),
            ("$5%", None, None),
            ("￥1\u{202f}000", Some(1e3), Some(1e3)),
            ("1e999", None, None),
            ("inf", None, None),
        ] {
            assert_eq!(
                [Decimal::Point, Decimal::Comma].map(|mark| number(cell, mark)),
                [point, comma],
                "{cell}"
            );
        }
    }
}
