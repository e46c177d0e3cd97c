//! Telling a spreadsheet's rows of totals from its data.

use anyhow::{Result, bail};

use super::cell::{self, Decimal};
use super::records::Record;
use super::sheet::Sheet;

const CLOSING_LABELS: [&str; 6] = ["total", "totals", "grand total", "sum", "average", "mean"];
/// A subtotal's label starts or ends with one of these. The first are no category's name.
const SUBTOTAL_WORDS: [&str; 3] = ["subtotal", "subtotals", "sub-total"];
const TOTAL_WORDS: [&str; 3] = ["total", "totals", "sum"];
/// Cells are saved as they are displayed, so a sum may be off by their rounding.
const ROUNDING: f64 = 1e-3;

/// Some rows' targets, under one decimal mark.
#[derive(Clone, Copy, Default)]
struct Tally {
    sum: f64,
    largest: f64,
}

impl Tally {
    fn add(&mut self, value: f64) {
        (self.sum, self.largest) = (self.sum + value, self.largest.max(value.abs()));
    }

    fn sums_to(self, value: f64) -> bool {
        (value - self.sum).abs() <= ROUNDING * value.abs()
    }
}

/// What the targets show under one decimal mark.
#[derive(Default)]
struct Sums {
    all: Tally,
    /// The rows that have no subtotal's label, and those of them since the last that has.
    unlabelled: Tally,
    group: Tally,
    /// How many labelled rows are a sum that is larger than each of its terms.
    evident: usize,
    /// The first labelled row that is no sum.
    mismatch: Option<usize>,
}

#[derive(Default)]
pub struct Totals {
    sums: [Sums; 2],
    /// A label that recurs is a category.
    seen: [bool; CLOSING_LABELS.len()],
    /// The offset of the latest row, if it sums up those above it.
    pub closing_row: Option<usize>,
    /// The offsets of the rows that have a subtotal's label.
    labelled: Vec<usize>,
    says_subtotal: bool,
}

fn has_word(label: &str, words: [&str; 3]) -> bool {
    let mut parts = label.split_ascii_whitespace();
    let mut ends = [parts.next(), parts.next_back()].into_iter().flatten();
    ends.any(|end| words.iter().any(|word| end.trim_end_matches(':').eq_ignore_ascii_case(word)))
}

impl Totals {
    /// `is_exact` marks the columns that the user has named as categories.
    pub fn add(&mut self, record: &Record, target: usize, is_exact: &[bool]) {
        let row = record.span.start;
        let (column, label) =
            record.filled_cells().enumerate().find(|(_, cell)| !cell.is_empty()).unwrap_or_default();
        let may_be_label = column != target && !is_exact[column] && label.contains(char::is_alphabetic);
        let says_subtotal = may_be_label && has_word(label, SUBTOTAL_WORDS);
        let is_labelled = says_subtotal || may_be_label && has_word(label, TOTAL_WORDS);
        self.says_subtotal |= says_subtotal;
        self.labelled.extend(is_labelled.then_some(row));

        let mut is_closing = false;
        for (sums, mark) in self.sums.iter_mut().zip([Decimal::Point, Decimal::Comma]) {
            let value = cell::number(record.cell(target), mark);
            if is_labelled {
                let tallies = [std::mem::take(&mut sums.group), sums.unlabelled];
                match value
                    .and_then(|value| Some((value, tallies.into_iter().find(|tally| tally.sums_to(value))?)))
                {
                    Some((value, tally)) => sums.evident += usize::from(value.abs() > tally.largest),
                    None => _ = sums.mismatch.get_or_insert(row),
                }
            }
            let Some(value) = value else { continue };
            // Classes, and a series that doubles, never stand so far out.
            is_closing |= value.abs() > 2.0 * sums.all.largest && sums.all.sums_to(value);
            sums.all.add(value);
            if !is_labelled {
                sums.group.add(value);
                sums.unlabelled.add(value);
            }
        }
        let is_label = |word: &&str| label.trim_end_matches(':').eq_ignore_ascii_case(word);
        if let Some(index) = CLOSING_LABELS.iter().position(is_label) {
            is_closing |= !std::mem::replace(&mut self.seen[index], true);
        }
        self.closing_row = is_closing.then_some(row);
    }

    /// The offsets of the labelled rows, if they are all sums. It is an error if only some can be shown to be.
    pub fn subtotals(&self, sheet: &Sheet<'_>) -> Result<&[usize]> {
        let [point, comma] = &self.sums;
        let sums = if (comma.evident, comma.mismatch.is_none()) > (point.evident, point.mismatch.is_none()) {
            comma
        } else {
            point
        };
        match sums.mismatch {
            None if self.says_subtotal || sums.evident > 0 => Ok(&self.labelled),
            Some(row) if self.says_subtotal || 2 * sums.evident >= self.labelled.len() => bail!(
                "row {}: this is labelled as a total, but its target is not the sum of those above: delete the rows of \
                 totals, or if they are data, name the label's column in --categories",
                sheet.line(row)
            ),
            _ => Ok(&[]),
        }
    }
}
