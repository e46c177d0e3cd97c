//! A column of words, as a code for each row.

use std::borrow::Cow;
use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use super::cell::{self, shown};

/// The most classes of a target. Past this many values, a column's new ones are no longer told apart.
pub const MOST_CLASSES: usize = 1000;

pub struct Categories {
    is_exact: bool,
    /// Each category's code and first spelling, by its normal form.
    known: HashMap<String, (u16, String)>,
    codes: Vec<Option<u16>>,
    /// Two spellings that were taken for one category.
    pub merged: Option<String>,
    /// A word, such as `NA`, that was taken for a missing value.
    pub missing: Option<String>,
}

impl Categories {
    pub fn new(is_exact: bool) -> Self {
        Self { is_exact, known: HashMap::new(), codes: Vec::new(), merged: None, missing: None }
    }

    /// A cell's spelling, and the form in which spellings are compared.
    fn forms<'a>(&self, cell: &'a str) -> (Cow<'a, str>, String) {
        if self.is_exact {
            let spelling: Cow<'_, str> = if cell.is_ascii() { cell.into() } else { cell.nfc().collect() };
            let key = spelling.to_string();
            return (spelling, key);
        }
        let spelling = cell::normalised(cell);
        let key = spelling.trim_end_matches('.').to_lowercase();
        (spelling, key)
    }

    /// Whether a cell is missing. A word that is taken so is kept for the report.
    pub fn note_missing(&mut self, cell: &str) -> bool {
        let is_missing = cell.is_empty() || !self.is_exact && cell::is_missing(cell);
        if is_missing && !cell.is_empty() {
            self.missing.get_or_insert_with(|| shown(cell));
        }
        is_missing
    }

    pub fn push(&mut self, cell: &str) {
        if self.note_missing(cell) || self.count() > MOST_CLASSES {
            return self.codes.push(None);
        }
        let ((spelling, key), next) = (self.forms(cell), self.count() as u16);
        let (code, first) = self.known.entry(key).or_insert_with(|| (next, spelling.to_string()));
        if self.merged.is_none() && *first != spelling {
            self.merged = Some(format!("{} and {}", shown(first), shown(cell)));
        }
        self.codes.push(Some(*code));
    }

    pub fn contains(&self, cell: &str) -> bool {
        self.known.contains_key(&self.forms(cell).1)
    }

    pub fn count(&self) -> usize {
        self.known.len()
    }

    /// Whether its values recur too seldom to learn from, as names and serial numbers do.
    pub fn is_like_identifiers(&self) -> bool {
        self.count() > 2 && 2 * self.count() > self.codes.iter().flatten().count()
    }

    /// The categories in alphabetical order, and each row's place among them.
    pub fn sorted(self) -> (Vec<String>, Vec<Option<u16>>) {
        let mut known: Vec<_> = self.known.into_iter().collect();
        known.sort_unstable();
        let mut places = vec![0; known.len()];
        (0..).zip(&known).for_each(|(place, (_, (code, _)))| places[usize::from(*code)] = place);
        let codes = self.codes.into_iter().map(|code| Some(places[usize::from(code?)])).collect();
        (known.into_iter().map(|(_, (_, spelling))| spelling).collect(), codes)
    }
}
