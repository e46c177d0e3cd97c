//! Refusing a file in which rows may have been taken for notes, for the header or for the inside of a cell.

use anyhow::{Result, bail, ensure};

use super::categories::Categories;
use super::cell::{self, folded, listed};
use super::header::naming_column;
use super::plan::{Plan, Reading};
use super::sheet::Sheet;

/// This many rows under a header of their own are a table, and not notes.
const FEWEST_ROWS: usize = 10;

/// What the table's rows are like.
pub struct Shape<'a> {
    pub sheet: &'a Sheet<'a>,
    pub plan: &'a Plan,
    /// The columns of words.
    pub worded: &'a [(usize, Categories)],
}

impl Shape<'_> {
    fn numeric_cells<'c>(&self, cells: &[&'c str]) -> impl Iterator<Item = &'c str> {
        let columns = self.plan.readings.iter().zip(cells);
        columns.filter(|(reading, _)| matches!(reading, Reading::Numbers(..))).map(|(_, &cell)| cell)
    }

    /// The columns in which these cells have one of the categories.
    fn known_categories(&self, cells: &[&str]) -> impl Iterator<Item = usize> {
        self.worded.iter().filter(|(column, known)| known.contains(cells[*column])).map(|(column, _)| *column)
    }

    /// Whether the cells could be read as a row, and have a number, or a class and a category, where the rows do.
    fn is_like_a_row(&self, cells: &[&str]) -> bool {
        cells.len() >= self.sheet.width
            && cells.iter().skip(self.sheet.names.len()).all(|cell| cell.is_empty())
            && !self.numeric_cells(cells).any(cell::is_word)
            && (self.numeric_cells(cells).any(cell::is_number)
                || self.known_categories(cells).any(|column| column == self.plan.target)
                    && self.known_categories(cells).count() > 1)
    }

    /// A title such as `Sales, 2024` has a number too, and a spreadsheet pads it to the width of a row.
    fn is_like_a_full_row(&self, cells: &[&str]) -> bool {
        let target = self.plan.target;
        self.is_like_a_row(cells)
            && 2 * cells.iter().filter(|cell| !cell.is_empty()).count() > self.sheet.width
            && (cell::is_number(cells[target]) && matches!(self.plan.readings[target], Reading::Numbers(..))
                || self.known_categories(cells).any(|column| column == target))
    }

    pub fn check_header(&self) -> Result<()> {
        let Sheet { text, dialect, start, ref names, width } = *self.sheet;
        let doubt = |row: usize, what: &str| {
            format!(
                "row {} {what}. The header was taken to be row {}, which has {}: if that is right, pass --header {1}, \
                 and if not, check --target or give --header the right line",
                self.sheet.line(row),
                self.sheet.line(start),
                listed(names[..width].iter())
            )
        };
        let (target, mut earlier_table) = (folded(&names[self.plan.target]), None);
        for record in dialect.records(&text[..start], 0) {
            let record = record?;
            if dialect.separate_lines(&record).iter().any(|cells| self.is_like_a_full_row(cells)) {
                bail!(doubt(record.span.start, "looks like data, but lies above the header"));
            } else if let Some((header, width, rows)) = &mut earlier_table {
                *rows += usize::from(record.filled_width >= *width);
                ensure!(*rows < FEWEST_ROWS, doubt(*header, "looks like the header of another table"));
            } else if naming_column(&record, &target).is_some() {
                earlier_table = Some((record.span.start, record.filled_width, 0));
            }
        }
        let cells: Vec<_> = names.iter().map(String::as_str).collect();
        let known: Vec<_> = self.known_categories(&cells).collect();
        let is_data = self.is_like_a_row(&cells)
            && known.contains(&self.plan.target)
            && (known.len() == width || self.numeric_cells(&cells).any(cell::is_number));
        ensure!(!is_data, doubt(start, "looks like data"));
        Ok(())
    }

    /// Two stray quotes, such as an unfinished quotation and an inch mark, make valid CSV of all the rows between them.
    pub fn check_quotes(&self) -> Result<()> {
        self.sheet.for_each_record(|record, _| {
            let lines = self.sheet.dialect.separate_lines(record);
            // One of a row's own lines often has all its numbers, but the header has no such line.
            let allowed = usize::from(record.span.start != self.sheet.start);
            ensure!(
                lines.len() == 1 || lines.iter().filter(|cells| self.is_like_a_row(cells)).count() <= allowed,
                "row {}: a quote runs from here to row {}, over lines that look like rows of their own: pass --quotes \
                 literal if they are, or --quotes enclosing if they are one cell",
                self.sheet.line(record.span.start),
                self.sheet.line(record.span.end)
            );
            Ok(())
        })
    }
}
