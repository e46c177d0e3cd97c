//! Cutting text into records and cells.

use std::ops::Range;

use anyhow::Result;
use csv::{Reader, ReaderBuilder, StringRecord};

use super::cell::trimmed;
use super::text::spans_lines;

const LINE_ENDS: [char; 2] = ['\r', '\n'];

/// What a quote at the start of a cell means.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Quotes {
    /// It encloses the cell, which may hold separators and line ends
    Enclosing,
    /// It is part of the text, and every line is a row
    Literal,
}

#[derive(Clone, Copy)]
pub struct Dialect {
    pub separator: u8,
    pub quotes: Quotes,
}

/// A line's cells, or those of several lines if a quote joins them.
#[derive(Default)]
pub struct Record {
    pub cells: StringRecord,
    /// Where it is written, without the line ends around it.
    pub span: Range<usize>,
    /// How many cells there are up to the last that holds something.
    pub filled_width: usize,
}

pub struct Records<'a> {
    text: &'a str,
    start: usize,
    reader: Reader<&'a [u8]>,
}

impl Dialect {
    /// The records from this offset on. Empty lines are not among them.
    pub fn records(self, text: &str, start: usize) -> Records<'_> {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.separator).quoting(self.quotes == Quotes::Enclosing);
        let reader = builder.has_headers(false).flexible(true).from_reader(&text.as_bytes()[start..]);
        Records { text, start, reader }
    }

    /// The first cell of a written record that spans lines and does not end at its closing quote. The reader lets such
    /// a cell swallow every row up to the next quote.
    pub fn unclosed_quote(self, written: &str) -> Option<usize> {
        if !spans_lines(written) {
            return None;
        }
        let (mut rest, separator) = (written, char::from(self.separator));
        for column in 0.. {
            let (quoted, after) = match rest.strip_prefix('"') {
                Some(inside) => closing_quote(inside)
                    .map_or((inside, None), |at| (&inside[..at], Some(&inside[at + 1..]))),
                None => ("", Some(rest)),
            };
            let is_closed = after
                .and_then(|after| after.split(separator).next())
                .is_some_and(|tail| tail.trim().is_empty());
            if !is_closed && spans_lines(quoted.trim_end()) {
                return Some(column);
            }
            rest = after?.split_once(separator)?.1;
        }
        None
    }

    /// The cells of each of a record's lines, were the quotes that join them part of the text.
    pub fn separate_lines(self, record: &Record) -> Vec<Vec<&str>> {
        let (mut lines, mut cells) = (Vec::new(), Vec::new());
        for field in &record.cells {
            if !spans_lines(field) {
                cells.push(trimmed(field));
                continue;
            }
            for (index, line) in field.split(LINE_ENDS).enumerate() {
                if index > 0 {
                    lines.extend(Some(std::mem::take(&mut cells)).filter(|cells| cells.len() > 1));
                }
                cells.extend(line.split(char::from(self.separator)).map(trimmed));
            }
        }
        lines.push(cells);
        lines
    }
}

/// The offset of the first quote that is not one of a pair.
fn closing_quote(text: &str) -> Option<usize> {
    let mut quotes = text.match_indices('"').map(|(at, _)| at).peekable();
    while let Some(at) = quotes.next() {
        if quotes.next_if_eq(&(at + 1)).is_none() {
            return Some(at);
        }
    }
    None
}

impl Records<'_> {
    /// Reads the next into `record`, whose memory is reused. False if there is none.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        let from = self.start + self.reader.position().byte() as usize;
        let is_read = self.reader.read_record(&mut record.cells)?;
        let to = self.start + self.reader.position().byte() as usize;
        let written = self.text[from..to].trim_start_matches(LINE_ENDS);
        let start = to - written.len();
        record.span = start..start + written.trim_end_matches(LINE_ENDS).len();
        let empty = record.cells.iter().rev().take_while(|field| trimmed(field).is_empty()).count();
        record.filled_width = record.cells.len() - empty;
        Ok(is_read)
    }
}

impl Iterator for Records<'_> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut record = Record::default();
        self.read(&mut record).map(|is_read| is_read.then_some(record)).transpose()
    }
}

impl Record {
    /// It is empty past the record's end.
    #[inline]
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", trimmed)
    }

    /// The cells up to the last that holds something.
    pub fn filled_cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().take(self.filled_width).map(trimmed)
    }
}
