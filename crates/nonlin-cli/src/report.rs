//! What every subcommand prints with: tables, JSON and standard output.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use nonlin_lab::page::{printable, steers_a_terminal};
use serde_json::{Value, json};

use crate::atomic;

/// Prints `text` and a newline.
pub fn print(text: &str) -> Result<()> {
    print_to(io::stdout(), text).context("cannot write to standard output")
}

/// The same for a command that writes a file. If that file is standard output, this goes to standard error.
pub fn print_beside(file: &Path, text: &str) -> Result<()> {
    if atomic::is_stdout(file) { Ok(print_to(io::stderr(), text)?) } else { print(text) }
}

/// A reader that has stopped listening, as `head` does, is no fault.
fn print_to(mut stream: impl Write, text: &str) -> io::Result<()> {
    match writeln!(stream, "{text}").and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn print_json(report: &Value) -> Result<()> {
    print(&json_text(report))
}

/// JSON may hold some of the characters that steer a terminal as they are. Here they are all escaped.
pub fn json_text(report: &Value) -> String {
    let mut text = String::new();
    for character in format!("{report:#}").chars() {
        if character != '\n' && steers_a_terminal(character) {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}

pub fn shown_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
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
