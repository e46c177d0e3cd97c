//! The account of a file's lines: each starts a row that is used, or has a reason why it does not.

use std::collections::BTreeMap;
use std::ops::Range;

use super::text::{line_at, line_ends};

/// Past this many ranges, a reason's lines are only counted.
const MOST_RANGES: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    AboveHeader,
    Header,
    RepeatedHeader,
    Blank,
    NoTarget,
    Totals,
    /// A later line of a row that is used.
    Continuation,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::AboveHeader => "above_header",
            Self::Header => "header",
            Self::RepeatedHeader => "repeated_header",
            Self::Blank => "blank",
            Self::NoTarget => "no_target",
            Self::Totals => "totals",
            Self::Continuation => "continuation",
        }
    }
}

#[derive(Default)]
pub struct Group {
    pub count: usize,
    /// The first and the last line of each.
    pub ranges: Vec<[usize; 2]>,
}

#[derive(Default)]
pub struct Lines {
    /// How many have been accounted for.
    pub total: usize,
    pub groups: BTreeMap<Reason, Group>,
    /// The rows with no target, of however many lines.
    pub without_target: usize,
    pub has_records_of_several: bool,
    /// How far the text has been counted, and the line there.
    position: (usize, usize),
}

impl Lines {
    /// Starts with the lines above the header, which is at this offset.
    pub fn new(text: &str, header: usize) -> Self {
        let line = line_at(text, header);
        let mut lines = Self { position: (header, line), ..Self::default() };
        lines.account_up_to(line - 1, Reason::AboveHeader);
        lines
    }

    /// Takes the next record, and the empty lines before it. Returns its line.
    pub fn add(&mut self, text: &str, span: &Range<usize>, reason: Option<Reason>) -> usize {
        let (first, last) = (self.advance(text, span.start), self.advance(text, span.end));
        self.account_up_to(first - 1, Reason::Blank);
        self.total += usize::from(reason.is_none());
        self.account_up_to(last, reason.unwrap_or(Reason::Continuation));
        self.without_target += usize::from(reason == Some(Reason::NoTarget));
        self.has_records_of_several |= last > first;
        first
    }

    /// Takes the empty lines at the end.
    pub fn finish(&mut self, text: &str) {
        let end = self.advance(text, text.len());
        self.account_up_to(end - 1, Reason::Blank);
    }

    fn advance(&mut self, text: &str, to: usize) -> usize {
        let (from, line) = self.position;
        self.position = (to, line + line_ends(&text[from..to]).count());
        self.position.1
    }

    fn account_up_to(&mut self, last: usize, reason: Reason) {
        if last <= self.total {
            return;
        }
        let group = self.groups.entry(reason).or_default();
        group.count += last - self.total;
        if let Some([_, end]) = group.ranges.last_mut().filter(|[_, end]| *end == self.total) {
            *end = last;
        } else if group.ranges.len() < MOST_RANGES {
            group.ranges.push([self.total + 1, last]);
        }
        self.total = last;
    }
}
