//! Finding a table's separator and its header, below any title or notes.

use anyhow::{Context, Result, ensure};

use super::Options;
use super::cell::{self, folded, trimmed};
use super::records::{Dialect, Quotes, Record};
use super::text::line_ends;

const MOST_COLUMNS: usize = 100_000;
/// The header is sought among this many rows, and judged by as many more, in this many bytes.
const HEADER_ROWS: usize = 100;
const SAMPLE_BYTES: usize = 16 << 20;

pub struct Header {
    pub dialect: Dialect,
    /// Its offset.
    pub start: usize,
    pub names: Vec<String>,
}

/// The header is the widest row that names the target and is not data, under the separator that suits the rows below
/// it. Failing that it is the row with the most words, whose names the message can then offer.
pub fn find(text: &str, options: &Options) -> Result<Header> {
    let separators = match text.trim_start_matches('"').as_bytes() {
        [b's', b'e', b'p', b'=', separator @ ..128, ..] => std::slice::from_ref(separator),
        _ => b",;\t|",
    };
    let (start, candidates) = match options.header {
        Some(line) => (start_of_line(text, line.get())?, 1),
        None => (0, HEADER_ROWS),
    };
    let top = &text[..text.floor_char_boundary(start + SAMPLE_BYTES)];
    let target = options.target.as_deref().map(trimmed).map(folded);
    let mut best = None;
    for &separator in separators {
        let dialect = Dialect { separator, quotes: options.quotes.unwrap_or(Quotes::Enclosing) };
        let filled =
            dialect.records(top, start).filter(|row| !row.as_ref().is_ok_and(|row| row.filled_width == 0));
        let rows = filled.take(candidates + HEADER_ROWS).collect::<Result<Vec<_>>>()?;
        let candidates = 0..candidates.min(rows.len());
        let named = target.as_deref().and_then(|target| naming_row(&rows, candidates.len(), target));
        let words = |&index: &usize| {
            rows[index].filled_cells().take(MOST_COLUMNS).filter(|cell| cell::is_word(cell)).count()
        };
        let Some(index) = named.or_else(|| candidates.rev().max_by_key(words)) else { continue };
        let (row, below) = (&rows[index], &rows[index + 1..]);
        let width = row.filled_width;
        let rank = match named {
            Some(_) => (true, most(below, |row| row.cells.len() >= width), width),
            None => (false, false, words(&index)),
        };
        if best.as_ref().is_none_or(|(best, _)| rank > *best) {
            // A spreadsheet gives its unnamed columns a cell in every row.
            let is_rectangular = most(below, |other| other.cells.len() == row.cells.len());
            let count =
                if is_rectangular && row.cells.len() <= MOST_COLUMNS { row.cells.len() } else { width };
            let names = (0..count.min(MOST_COLUMNS + 1)).map(|column| row.cell(column).to_owned()).collect();
            best = Some((rank, Header { dialect, start: row.span.start, names }));
        }
    }
    let (_, header) = best.context("it is empty")?;
    ensure!(header.names.len() <= MOST_COLUMNS, "it has more than the limit of {MOST_COLUMNS} columns");
    ensure!(options.header.is_none() || header.start == start, "the line that --header names is blank");
    Ok(header)
}

fn start_of_line(text: &str, line: usize) -> Result<usize> {
    let start = [0].into_iter().chain(line_ends(text)).nth(line - 1).filter(|&start| start < text.len());
    start.with_context(|| format!("--header is {line}, and it has no such line"))
}

/// Where a row of several cells has the target's folded name.
pub fn naming_column(row: &Record, target: &str) -> Option<usize> {
    row.filled_cells()
        .take(MOST_COLUMNS + 1)
        .position(|cell| folded(cell) == target)
        .filter(|_| row.filled_width > 1)
}

/// The header among the first few rows, if any names the target.
fn naming_row(rows: &[Record], candidates: usize, target: &str) -> Option<usize> {
    let naming = (0..candidates).filter_map(|index| Some((index, naming_column(&rows[index], target)?)));
    let widest = naming.reduce(|(header, named), (index, column)| {
        let is_wider = rows[index].filled_width > rows[header].filled_width;
        if is_wider && !is_data(&rows[index], column, &rows[header..]) {
            (index, column)
        } else {
            (header, named)
        }
    });
    widest.map(|(index, _)| index)
}

/// Whether a row that has the target's name in this column is only one of `table`'s rows, with a note beside it.
fn is_data(row: &Record, named: usize, table: &[Record]) -> bool {
    let width = table[0].filled_width;
    let others: Vec<_> =
        table[1..].iter().filter(|other| !other.filled_cells().eq(row.filled_cells())).collect();
    let is_usual = |column: usize| match row.cell(column) {
        "" => false,
        number if cell::is_number(number) => most(&others, |other| !cell::is_word(other.cell(column))),
        word => others.iter().any(|other| other.cell(column) == word),
    };
    (is_usual(named) || most(&others, |other| other.filled_width <= width))
        && (0..row.filled_width.min(MOST_COLUMNS)).any(|column| column != named && is_usual(column))
}

fn most<T>(rows: &[T], holds: impl Fn(&T) -> bool) -> bool {
    2 * rows.iter().filter(|row| holds(row)).count() > rows.len()
}
