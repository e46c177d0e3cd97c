//! Tables as people save them, read into what the trainer takes.
//!
//! A first pass over the text settles how each column is read, and a second reads it.

mod categories;
mod cell;
mod header;
mod hidden_rows;
mod lines;
mod plan;
mod records;
mod sheet;
mod survey;
mod target;
mod text;
mod totals;

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use categories::Categories;
use cell::Decimal;
pub use cell::{listed, shown};
use encoding_rs::{Encoding, UTF_8};
pub use lines::{Lines, Reason};
use nonlin::Task;
use nonlin_lab::trainer::Dataset;
use plan::{Plan, Reading};
use records::Quotes;
use sheet::Sheet;

/// Rows times features: 4 GiB of f32.
const MOST_NUMBERS: usize = 1 << 30;
/// The most categories of a feature.
const MOST_CATEGORIES: usize = 256;

#[derive(clap::Args)]
#[command(next_help_heading = "Table")]
pub struct Options {
    /// The column to predict
    #[arg(long, value_name = "COLUMN", requires = "table")]
    target: Option<String>,
    /// binary, multi_class or regression [default: picked from the target]
    #[arg(long, value_name = "T", requires = "table")]
    task: Option<Task>,
    /// Columns to leave out
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "table")]
    ignore: Vec<String>,
    /// Columns to read as categories, exactly as they are written
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "table")]
    categories: Vec<String>,
    /// The decimal mark, where 1,234 or 1.234 could be read either way
    #[arg(long, value_name = "MARK", requires = "table")]
    decimal: Option<Decimal>,
    /// The line that the header is on [default: found from the target's name]
    #[arg(long, value_name = "LINE", requires = "table")]
    header: Option<NonZeroUsize>,
    /// What a quote at the start of a cell is, where it could be either
    #[arg(long, value_name = "KIND", requires = "table")]
    quotes: Option<Quotes>,
    /// The encoding of a file with no byte-order mark [default: utf-8]
    #[arg(long, value_name = "NAME", requires = "table", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
}

fn parse_encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label(name.as_bytes()).context("expected a name such as windows-1252 or shift_jis")
}

/// How a dataset came from its file.
#[derive(Default)]
pub struct Origin {
    pub target: String,
    pub classes: Vec<String>,
    /// Why it has its task, as a clause.
    pub reason: String,
    pub numeric_columns: usize,
    pub categorical_columns: Vec<String>,
    /// Each with the reason, as a clause.
    pub left_out_columns: Vec<(String, &'static str)>,
    /// Each with two spellings that were taken for one category.
    pub merged: Vec<(String, String)>,
    /// Each with a word that was taken for a missing value.
    pub missing_words: Vec<(String, String)>,
    pub filled_cells: usize,
    pub lines: Lines,
    /// The lines of the rows that were left out as totals.
    pub totals_rows: Vec<usize>,
}

pub fn read(path: &Path, options: &Options) -> Result<(Dataset, Origin)> {
    ensure!(
        options.task != Some(Task::MultiLabel),
        "one target column cannot pose a multi_label task: expected binary, multi_class or regression"
    );
    let read = || parse(&text::decode(path, options.encoding.unwrap_or(UTF_8))?, options);
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn parse(text: &str, options: &Options) -> Result<(Dataset, Origin)> {
    let sheet = Sheet::new(text, options)?;
    let plan = Plan::new(&sheet, options)?;
    let target_name = sheet.names[plan.target].clone();
    let mut origin =
        Origin { target: target_name, lines: Lines::new(text, sheet.start), ..Origin::default() };

    // Features go in the order of their names, so that moving a column changes no figure.
    let mut columns: Vec<_> = (0..sheet.names.len()).collect();
    columns.sort_by_cached_key(|&column| (cell::folded(&sheet.names[column]), &sheet.names[column]));
    let (mut numeric, mut worded, mut target_decimal) = (Vec::new(), Vec::new(), None);
    for column in columns {
        match plan.readings[column] {
            Reading::Numbers(decimal, _) if column == plan.target => target_decimal = Some(decimal),
            Reading::Numbers(decimal, extent) => numeric.push((column, decimal, extent)),
            Reading::Words { is_exact } => worded.push((column, Categories::new(is_exact))),
            Reading::LeftOut(reason) => origin.left_out_columns.push((label(&sheet, column), reason)),
            Reading::Blank => {}
        }
    }
    origin.numeric_columns = numeric.len();

    let mut numbers = Vec::with_capacity(checked_size(plan.rows, numeric.len())?);
    let mut values = Vec::new();
    let worded_target = worded.iter().position(|(column, _)| *column == plan.target);
    sheet.for_each_record(|record, reason| {
        let reason = reason
            .or_else(|| plan.totals.contains(&record.span.start).then_some(Reason::Totals))
            .or_else(|| (plan.is_absent)(record.cell(plan.target)).then_some(Reason::NoTarget));
        let line = origin.lines.add(text, &record.span, reason);
        match (reason, worded_target) {
            (None, _) => {
                values.extend(
                    target_decimal.and_then(|decimal| cell::number(record.cell(plan.target), decimal)),
                );
                numbers.extend(numeric.iter().map(|&(column, decimal, extent)| {
                    cell::number(record.cell(column), decimal).map_or(f32::NAN, |value| extent.narrow(value))
                }));
                worded.iter_mut().for_each(|(column, categories)| categories.push(record.cell(*column)));
            }
            (Some(Reason::Totals), _) => origin.totals_rows.push(line),
            (Some(Reason::NoTarget), Some(index)) => {
                _ = worded[index].1.note_missing(record.cell(plan.target))
            }
            _ => {}
        }
        Ok(())
    })?;
    origin.lines.finish(text);
    let shape = hidden_rows::Shape { sheet: &sheet, plan: &plan, worded: &worded };
    if options.header.is_none() {
        shape.check_header()?;
    }
    if options.quotes.is_none() && origin.lines.has_records_of_several {
        shape.check_quotes()?;
    }
    origin.filled_cells = numbers.iter().filter(|number| number.is_nan()).count();

    let (mut target_words, mut coded) = (None, Vec::new());
    for (column, mut categories) in worded {
        let name = label(&sheet, column);
        if column != plan.target && categories.is_like_identifiers() {
            origin.left_out_columns.push((name, "its words seldom recur, like identifiers"));
        } else if column != plan.target && categories.count() > MOST_CATEGORIES {
            origin.left_out_columns.push((name, "it has too many different words for categories"));
        } else {
            origin.merged.extend(categories.merged.take().map(|spellings| (name.clone(), spellings)));
            origin.missing_words.extend(categories.missing.take().map(|word| (name.clone(), word)));
            if column == plan.target {
                target_words = Some(categories);
            } else {
                let (names, codes) = categories.sorted();
                origin.filled_cells += codes.iter().filter(|code| code.is_none()).count();
                origin.categorical_columns.push(name);
                coded.push((names.len(), codes));
            }
        }
    }
    let target = match target_words {
        Some(words) => target::of_words(words, options.task),
        None => target::of_numbers(values, options.task),
    };
    let target = target.with_context(|| format!("the target {}", shown(&origin.target)))?;
    (origin.classes, origin.reason) = (target.classes, target.reason);

    let features = append_one_hot(&mut numbers, plan.rows, &coded)?;
    if let (0, Some((name, reason))) = (features, origin.left_out_columns.first()) {
        anyhow::bail!("no column is left to learn from: {} is left out because {reason}", shown(name));
    }
    Ok((Dataset::new(numbers, features, target.targets)?, origin))
}

fn label(sheet: &Sheet<'_>, column: usize) -> String {
    if sheet.names[column].is_empty() {
        format!("column {}", column + 1)
    } else {
        sheet.names[column].clone()
    }
}

fn checked_size(rows: usize, features: usize) -> Result<usize> {
    rows.checked_mul(features).filter(|&size| size <= MOST_NUMBERS).with_context(|| {
        format!("{rows} rows of {features} features pass the limit of {MOST_NUMBERS} numbers: take a sample of the rows")
    })
}

/// Gives each row a feature for every category of some columns, and returns how many it then has in all.
fn append_one_hot(numbers: &mut Vec<f32>, rows: usize, coded: &[(usize, Vec<Option<u16>>)]) -> Result<usize> {
    let before = numbers.len() / rows;
    let features = before + coded.iter().map(|(count, _)| count).sum::<usize>();
    numbers.resize(checked_size(rows, features)?, 0.0);
    // From the last row back, so that none is overwritten before it has moved.
    for row in (0..rows).rev() {
        numbers.copy_within(row * before..(row + 1) * before, row * features);
        let mut start = row * features + before;
        for (count, codes) in coded {
            for (category, flag) in (0..).zip(&mut numbers[start..start + count]) {
                *flag = codes[row].map_or(f32::NAN, |code| f32::from(code == category));
            }
            start += count;
        }
    }
    Ok(features)
}
