//! A table's column names and its rows.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use super::Options;
use super::cell::{self, folded, listed, shown, trimmed};
use super::header;
use super::lines::Reason;
use super::records::{Dialect, Record};
use super::text::{line_at, spans_lines};

pub struct Sheet<'a> {
    pub text: &'a str,
    pub dialect: Dialect,
    /// Where the header starts.
    pub start: usize,
    pub names: Vec<String>,
    /// The columns up to the last that has a name.
    pub width: usize,
}

impl<'a> Sheet<'a> {
    pub fn new(text: &'a str, options: &Options) -> Result<Self> {
        let header::Header { dialect, start, names } = header::find(text, options)?;
        let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let sheet = Self { text, dialect, start, names, width };
        if let Some(header) = dialect.records(text, start).next() {
            sheet.check_quotes(&header?)?;
        }
        ensure!(width > 1, "it has one column: columns are separated by commas, semicolons, tabs or `|`");
        Ok(sheet)
    }

    /// The one column with this name, in another letter case if need be.
    pub fn find(&self, name: &str) -> Result<usize> {
        let (name, key) = (trimmed(name), folded(trimmed(name)));
        let columns = 0..self.width;
        let alike: Vec<_> = columns.filter(|&column| folded(&self.names[column]) == key).collect();
        match (alike.iter().find(|&&column| self.names[column] == name), &alike[..]) {
            (Some(&column), _) | (None, &[column]) => Ok(column),
            (None, [first, second, ..]) => bail!(
                "{}: {} could be this or {}: give its exact letter case",
                self.place(self.start, *first),
                shown(name),
                shown(&self.names[*second])
            ),
            (None, []) => {
                bail!("it has no column {}; its columns are {}", shown(name), listed(self.names.iter()))
            }
        }
    }

    pub fn check_names(&self) -> Result<()> {
        let mut seen = std::collections::HashMap::new();
        for (column, name) in (1..).zip(&self.names).filter(|(_, name)| !name.is_empty()) {
            if let Some(earlier) = seen.insert(name, column) {
                let row = self.line(self.start);
                bail!("row {row}: columns {earlier} and {column} are both named {}: rename one", shown(name));
            }
        }
        Ok(())
    }

    /// The line of the row at this offset.
    pub fn line(&self, row: usize) -> usize {
        line_at(self.text, row)
    }

    /// How a message names a cell of the row at this offset.
    pub fn place(&self, row: usize, column: usize) -> String {
        format!("row {}, column {}", self.line(row), shown(&self.names[column]))
    }

    fn check_quotes(&self, record: &Record) -> Result<()> {
        if let Some(column) = self.dialect.unclosed_quote(&self.text[record.span.clone()]) {
            bail!(
                "row {}, column {}: a quote is opened and never closed: mend the row, or pass --quotes literal if \
                 quotes are part of the text",
                self.line(record.span.start),
                column + 1
            );
        }
        Ok(())
    }

    fn check_width(&self, record: &Record) -> Result<()> {
        let (row, cells, filled, width) =
            (record.span.start, record.cells.len(), record.filled_width, self.width);
        // A spreadsheet gives every row as many cells, so a note beside its table has a column of its own.
        if cells >= width && (filled <= width || cells == self.names.len()) {
            Ok(())
        } else if spans_lines(&self.text[record.span.clone()]) {
            bail!(
                "row {}: a quote runs from here to row {}, which makes {cells} cells where the header has {width}: \
                 mend the row, or pass --quotes literal if quotes are part of the text",
                self.line(row),
                self.line(record.span.end)
            )
        } else if cells < width {
            bail!(
                "{}: the row ends before this column, with {cells} of the header's {width} cells",
                self.place(row, cells)
            )
        } else {
            bail!(
                "row {}, column {filled}: {} lies beyond the header's {width} columns; a cell that holds the \
                 separator needs quotes, and a column of notes needs a name and a cell in every row",
                self.line(row),
                shown(&record.cells[filled - 1])
            )
        }
    }

    /// Visits the header and each record below it, with the reason why it is not a row, if it is not. A row has a cell
    /// for every name.
    pub fn for_each_record(
        &self,
        mut visit: impl FnMut(&Record, Option<Reason>) -> Result<()>,
    ) -> Result<()> {
        let names = &self.names[..self.width];
        let keys: Vec<_> = names.iter().map(|name| folded(name)).collect();
        let known: HashSet<_> = keys.iter().cloned().collect();
        let has_words = names.iter().any(|name| cell::is_word(name));
        let (mut records, mut record) = (self.dialect.records(self.text, self.start), Record::default());
        records.read(&mut record)?;
        visit(&record, Some(Reason::Header))?;
        while records.read(&mut record)? {
            self.check_quotes(&record)?;
            let line = || self.line(record.span.start);
            let cells = || record.filled_cells().map(folded);
            let has_only_names = cells().all(|key| known.contains(&key));
            let reason = if record.filled_width == 0 {
                Some(Reason::Blank)
            } else if has_only_names && cells().eq(keys.iter().map(String::as_str)) {
                ensure!(
                    has_words,
                    "row {}: this could be the header again or a row of data: give the columns names that are not \
                     numbers",
                    line()
                );
                Some(Reason::RepeatedHeader)
            } else {
                // Joined files need not agree on the order of their columns.
                ensure!(
                    !(has_only_names && has_words && cells().collect::<HashSet<_>>() == known),
                    "row {}: this looks like the header with its columns in another order: put them in one order",
                    line()
                );
                self.check_width(&record)?;
                None
            };
            visit(&record, reason)?;
        }
        Ok(())
    }
}
