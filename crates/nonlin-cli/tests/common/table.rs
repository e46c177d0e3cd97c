//! A small table, and quick studies of it.

use serde_json::Value;

use super::{Folder, values};

pub const QUICK: &str = "--activations relu,swiglu --seeds 2 --learning-rates 0.02 --width 8 --steps 30";
pub const HEADER: [&str; 4] = ["size", "weight", "colour", "label"];

/// Two numbers, a category and a yes or no.
pub fn cells() -> Vec<Vec<String>> {
    let row = |pair: &[f64]| {
        let (colour, label) = (["red", "dark blue", "grün"][pair[1].abs() as usize % 3], pair[0] > 0.0);
        vec![
            pair[0].to_string(),
            (5000.25 + 64.0 * pair[1]).to_string(),
            colour.to_owned(),
            label.to_string(),
        ]
    };
    [HEADER.map(str::to_owned).to_vec()].into_iter().chain(values(&[40, 2], 1).chunks(2).map(row)).collect()
}

pub fn joined(rows: &[Vec<String>], separator: &str) -> String {
    rows.iter().map(|row| row.join(separator) + "\n").collect()
}

pub fn clean() -> String {
    joined(&cells(), ",")
}

/// The clean table, with a column's cells rewritten from their index and text.
pub fn rewritten(column: usize, rewrite: impl Fn(usize, &str) -> String) -> String {
    let mut rows = cells();
    rows[1..].iter_mut().enumerate().for_each(|(index, row)| row[column] = rewrite(index, &row[column]));
    joined(&rows, ",")
}

/// The clean table, with another cell in the fifth row of the file.
pub fn with_cell(column: usize, cell: &str) -> String {
    rewritten(column, |index, old| if index == 3 { cell } else { old }.to_owned())
}

/// The report, without its timings.
pub fn study(table: impl AsRef<[u8]>, flags: &str) -> Value {
    let folder = Folder::new();
    folder.write("t.csv", table.as_ref());
    let mut report = folder.json(&format!("compare t.csv --target label {QUICK} {flags}"));
    for arm in report["arms"].as_array_mut().unwrap() {
        (arm["seconds"], arm["latency"]) = (Value::Null, Value::Null);
    }
    report
}

pub fn refuses(table: impl AsRef<[u8]>, flags: &str, cause: &str) {
    let folder = Folder::new();
    folder.write("t.csv", table.as_ref());
    folder.refuses(&format!("compare t.csv --target label {QUICK} {flags}"), cause);
}
