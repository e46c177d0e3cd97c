//! What was read and how it was trained, in sentences and as JSON.

use nonlin::Task;
use nonlin_lab::comparison::Report;
use nonlin_lab::trainer::{Dataset, Recipe};
use serde_json::{Value, json};

use crate::table::{Lines, Origin, Reason, listed, shown};

/// The most lines, or ranges of them, that the text names for one reason.
const MOST_LISTED: usize = 8;

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn notes(data: &Dataset, origin: Option<&Origin>, recipe: &Recipe) -> Vec<String> {
    let size = format!("{} rows of {}", data.rows(), counted(data.features(), "feature"));
    let mut notes = match origin {
        Some(origin) => table_notes(origin, &size, data.rows()),
        None => vec![format!("The data is the built-in generated task: {size}.")],
    };
    if data.copies() > 0 {
        notes.push(format!(
            "Repeats of an earlier row's features: {}. Each split keeps such rows on one side.",
            counted(data.copies(), "row")
        ));
    }
    let task = data.task();
    notes.push(format!(
        "The task is {task}{}, so the output layer is {} and the loss is {}{}.",
        origin.map_or_else(String::new, |origin| format!(" ({})", origin.reason)),
        task.activation_name(),
        task.loss_name(),
        if task == Task::Regression { " of the standardised target" } else { "" }
    ));
    notes.push(format!(
        "Each network has {} of width {}, and AdamW trains it for {} of up to {}. Each seed holds out its own fifth \
         of the rows, and standardises by the rest.",
        counted(recipe.depth, if recipe.residual { "residual block" } else { "plain block" }),
        recipe.width,
        counted(recipe.steps_for(data), "step"),
        counted(recipe.batch, "row")
    ));
    notes
}

fn table_notes(origin: &Origin, size: &str, rows: usize) -> Vec<String> {
    let mut notes = vec![format!("The table gives {size}, to predict {}.", shown(&origin.target))];
    if !origin.classes.is_empty() {
        notes.push(format!("The classes are {}.", listed(origin.classes.iter())));
    }
    if !origin.categorical_columns.is_empty() {
        notes.push(format!("Each category of {} is a feature.", listed(origin.categorical_columns.iter())));
    }
    notes.extend(origin.merged.iter().map(|(name, spellings)| {
        format!(
            "In {}, spellings such as {spellings} are one category; --categories keeps them apart.",
            shown(name)
        )
    }));
    notes.extend(origin.missing_words.iter().map(|(name, word)| {
        format!("In {}, {word} is read as a missing value; --categories makes it a category.", shown(name))
    }));
    let left_out = origin.left_out_columns.iter();
    notes.extend(left_out.map(|(name, reason)| format!("{} is left out, because {reason}.", shown(name))));
    notes.extend(
        origin
            .totals_rows
            .iter()
            .take(MOST_LISTED)
            .map(|row| format!("Row {row} is left out, because it sums up the rows above it.")),
    );
    if origin.filled_cells + origin.lines.without_target > 0 {
        notes.push(format!(
            "Filled with the training split's mean: {}. Left out for having no target: {}.",
            counted(origin.filled_cells, "empty cell"),
            counted(origin.lines.without_target, "row")
        ));
    }
    notes.push(lines_note(&origin.lines, rows));
    notes
}

/// Such as "The file has 43 lines: 40 rows that are used; 2 above the header (lines 1-2); 1 for the header (line 3)."
fn lines_note(lines: &Lines, rows: usize) -> String {
    let mut note = format!("The file has {} lines: {rows} rows that are used", lines.total);
    for (reason, group) in &lines.groups {
        let range = |&[first, last]: &[usize; 2]| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        let ranges: Vec<_> = group.ranges.iter().take(MOST_LISTED).map(range).collect();
        let more = if group.ranges.len() > MOST_LISTED { " and more" } else { "" };
        let what = match reason {
            Reason::AboveHeader => "above the header",
            Reason::Header => "for the header",
            Reason::RepeatedHeader => "with the header again",
            Reason::Blank => "blank",
            Reason::NoTarget => "with no target",
            Reason::Totals => "with totals",
            Reason::Continuation => "with the rest of a quoted cell",
        };
        let noun = if group.count == 1 { "line" } else { "lines" };
        note += &format!("; {} {what} ({noun} {}{more})", group.count, ranges.join(", "));
    }
    note + "."
}

pub fn to_json(report: &Report, data: &Dataset, origin: Option<&Origin>, recipe: &Recipe) -> Value {
    let generated = Origin { numeric_columns: data.features(), ..Origin::default() };
    let (target, origin) = (origin.map(|origin| &origin.target), origin.unwrap_or(&generated));
    let left_out =
        origin.left_out_columns.iter().map(|(name, reason)| json!({ "name": name, "reason": reason }));
    let other_lines = origin.lines.groups.iter().map(
        |(reason, group)| json!({ "reason": reason.name(), "count": group.count, "ranges": group.ranges }),
    );
    let Recipe { depth, width, hidden, residual, batch, weight_decay, .. } = *recipe;
    let recipe = json!({
        "depth": depth, "width": width, "hidden": hidden, "residual": residual,
        "steps": recipe.steps_for(data), "batch": batch, "weight_decay": weight_decay,
    });
    let mut whole = json!(report);
    for (key, value) in [
        ("task", json!(data.task().name())),
        ("output_layer", json!(data.task().activation_name())),
        ("target", json!(target)),
        ("classes", json!(origin.classes)),
        ("rows", json!(data.rows())),
        ("features", json!(data.features())),
        ("numeric_columns", json!(origin.numeric_columns)),
        ("categorical_columns", json!(origin.categorical_columns)),
        ("filled_cells", json!(origin.filled_cells)),
        ("left_out_rows", json!(origin.lines.without_target)),
        ("repeated_rows", json!(data.copies())),
        ("lines", json!(origin.lines.total)),
        ("other_lines", other_lines.collect()),
        ("totals_rows", json!(origin.totals_rows)),
        ("left_out_columns", left_out.collect()),
        ("recipe", recipe),
    ] {
        whole[key] = value;
    }
    whole
}
