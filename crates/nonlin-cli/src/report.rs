//! What every subcommand prints with: tables, JSON and standard output.

use std::io::{self, Write};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use serde_json::{Value, json};

/// Prints `text` and a newline. A reader that has stopped listening, as `head` does, is no fault.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match writeln!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn print_json(report: &Value) -> Result<()> {
    print(&format!("{report:#}"))
}

/// JSON has no infinity or NaN, so those become the strings "inf", "-inf" and "NaN".
pub fn json_number(value: f64) -> Value {
    if value.is_finite() { json!(value) } else { json!(value.to_string()) }
}

/// `value` to `places` decimals, without the sign of a zero, and with an exponent when it is huge.
pub fn decimal(value: f64, places: usize) -> String {
    if value.abs() >= 1e9 {
        return format!("{value:.places$e}");
    }
    let text = format!("{value:.places$}");
    match text.strip_prefix('-') {
        Some(magnitude) if magnitude.parse() == Ok(0.0) => magnitude.to_owned(),
        _ => text,
    }
}

pub fn borderless_table() -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table
}

/// A table whose first column holds names and whose others hold numbers.
pub fn numeric_table(header: &[&str], rows: Vec<Vec<String>>) -> String {
    let mut table = borderless_table();
    table.set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        if column.index == 0 {
            column.set_padding((0, 0));
        } else {
            column.set_padding((3, 0)).set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
