//! What each column is for, and how it is read.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use nonlin::Task;

use super::Options;
use super::cell::{self, Decimal, listed, shown};
use super::sheet::Sheet;
use super::survey::{Extent, Survey, usual_decimal};
use super::totals::Totals;

/// Each closing row of totals costs another pass over the text.
const MOST_CLOSING_ROWS: usize = 4;

#[derive(Clone, Copy)]
pub enum Reading {
    Numbers(Decimal, Extent),
    Words {
        is_exact: bool,
    },
    /// With the reason, as a clause.
    LeftOut(&'static str),
    /// No name and no values: spacing, and no column at all.
    Blank,
}

pub struct Plan {
    pub target: usize,
    pub readings: Vec<Reading>,
    pub rows: usize,
    pub rows_without_target: usize,
    /// The offsets of the rows that sum up others.
    pub totals: BTreeSet<usize>,
    /// Whether a cell of the target's column holds no target.
    pub is_absent: fn(&str) -> bool,
}

impl Plan {
    pub fn new(sheet: &Sheet<'_>, options: &Options) -> Result<Self> {
        let Some(target) = &options.target else {
            bail!("name the column to predict with --target; its columns are {}", listed(sheet.names.iter()));
        };
        let target = sheet.find(target)?;
        sheet.check_names()?;
        let mut readings = vec![None; sheet.names.len()];
        for name in &options.categories {
            readings[sheet.find(name)?] = Some(Reading::Words { is_exact: true });
        }
        for name in &options.ignore {
            let column = sheet.find(name)?;
            ensure!(column != target, "{} is the target, so it cannot be ignored", shown(name));
            readings[column] = Some(Reading::LeftOut("it is named in --ignore"));
        }

        let is_exact: Vec<_> =
            readings.iter().map(|reading| matches!(reading, Some(Reading::Words { .. }))).collect();
        let mut plan = Self {
            target,
            readings: Vec::new(),
            rows: 0,
            rows_without_target: 0,
            totals: BTreeSet::new(),
            is_absent: if is_exact[target] { str::is_empty } else { cell::is_missing },
        };
        let mut surveys = plan.survey(sheet, &is_exact)?;
        // Only now is it known that those rows have no target, and their other cells must not count.
        if !is_exact[target] && surveys[target].is_numeric() && surveys[target].placeholders > 0 {
            plan.is_absent = |target| cell::is_missing(target) || cell::is_placeholder(target);
            surveys = plan.survey(sheet, &is_exact)?;
        }
        ensure!(plan.rows + plan.rows_without_target > 0, "it has no rows below its header");
        ensure!(
            is_exact[target] && plan.rows > 0 || !surveys[target].is_empty(),
            "the target {} has no values",
            shown(&sheet.names[target])
        );
        if let (Some(Task::Regression), Some((row, word))) = (options.task, &surveys[target].word) {
            bail!("{}: {word} is not a finite number, which a regression needs", sheet.place(*row, target));
        }

        for ((reading, survey), name) in readings.iter_mut().zip(&surveys).zip(&sheet.names) {
            *reading = reading.or(match (name.is_empty(), survey.is_empty()) {
                (true, true) => Some(Reading::Blank),
                (true, false) => Some(Reading::LeftOut("it has no name")),
                (false, true) => Some(Reading::LeftOut("it has no values")),
                _ => (!survey.is_numeric()).then_some(Reading::Words { is_exact: false }),
            });
        }
        let numeric =
            surveys.iter().zip(&readings).filter_map(|(survey, reading)| reading.is_none().then_some(survey));
        let usual = options.decimal.or(usual_decimal(numeric, sheet.dialect.separator));
        for (column, (reading, survey)) in readings.into_iter().zip(&surveys).enumerate() {
            let numbers = |decimal| Reading::Numbers(decimal, survey.extents[decimal as usize]);
            plan.readings
                .push(reading.map_or_else(|| survey.decimal(usual, sheet, column).map(numbers), Ok)?);
        }
        Ok(plan)
    }

    /// Surveys the rows that have a target, again and again until no more of them turn out to be totals.
    fn survey(&mut self, sheet: &Sheet<'_>, is_exact: &[bool]) -> Result<Vec<Survey>> {
        let (mut closing_rows, mut seeks_subtotals) = (0, true);
        self.totals.clear();
        loop {
            let mut surveys = vec![Survey::default(); sheet.names.len()];
            let mut totals = Totals::default();
            (self.rows, self.rows_without_target) = (0, 0);
            sheet.for_each_record(|record, reason| {
                let row = record.span.start;
                if reason.is_some() || self.totals.contains(&row) {
                    return Ok(());
                } else if (self.is_absent)(record.cell(self.target)) {
                    self.rows_without_target += 1;
                } else {
                    self.rows += 1;
                    totals.add(record, self.target, is_exact);
                    surveys
                        .iter_mut()
                        .zip(record.filled_cells())
                        .for_each(|(survey, cell)| survey.add(row, cell));
                }
                Ok(())
            })?;
            if let Some(row) = totals.closing_row.filter(|_| closing_rows < MOST_CLOSING_ROWS) {
                self.totals.insert(row);
                closing_rows += 1;
            } else if seeks_subtotals && let subtotals @ [_, ..] = totals.subtotals(sheet)? {
                self.totals.extend(subtotals);
                seeks_subtotals = false;
            } else {
                return Ok(surveys);
            }
        }
    }
}
