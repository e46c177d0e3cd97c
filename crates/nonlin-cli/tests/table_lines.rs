//! Every line of a table is used or accounted for, and a file that could be read two ways is refused by its line.

mod common;

use std::time::{Duration, Instant};

use common::Folder;
use common::table::{clean, joined, refuses, rewritten, study};
use fastrand::Rng;
use serde_json::{Value, json};

const BRIEF: &str = "--activations relu --seeds 2 --learning-rates 0.02 --width 2 --steps 1";

/// What the report says of each line.
fn account(report: &Value) -> Vec<String> {
    let number = |value: &Value| value.as_u64().unwrap() as usize;
    let mut lines = vec!["used".to_owned(); number(&report["lines"])];
    let mut counted = number(&report["rows"]);
    for group in report["other_lines"].as_array().unwrap() {
        counted += number(&group["count"]);
        for range in group["ranges"].as_array().unwrap() {
            lines[number(&range[0]) - 1..number(&range[1])]
                .fill(group["reason"].as_str().unwrap().to_owned());
        }
    }
    assert_eq!(counted, lines.len());
    lines
}

/// A generated file's lines, each with what it truly is.
struct Messy {
    lines: Vec<(String, &'static str)>,
    /// The line on which a stray quote opens, if one does.
    stray: Option<usize>,
}

/// The target is named `spam`, which is also one of its classes.
fn messy(random: &mut Rng) -> Messy {
    let separator = random.choice([",", ";", "\t", "|"]).unwrap();
    let mut names = vec!["spam", "text", "kind", "len", "caps"];
    names.truncate(random.usize(3..=5));
    random.shuffle(&mut names);
    let (has_margin, rows) = (random.bool(), random.usize(30..130));
    let line = |cells: &[String], note: &str| {
        cells.join(separator) + &format!("{separator}{note}").repeat(usize::from(has_margin))
    };
    let header = line(&names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>(), "");
    let padding = separator.repeat(names.len() - usize::from(!has_margin));

    let mut lines = Vec::new();
    for _ in 0..random.usize(..4) {
        let note = random.choice(["", "Mail, 2024", "Target@spam", "\"A title\"", "Source@us"]).unwrap();
        lines
            .push((note.replace('@', separator) + if random.bool() { &padding } else { "" }, "above_header"));
    }
    lines.push((header.clone(), "header"));
    let opening = (random.usize(..4) == 0).then(|| random.usize(12..rows - 1));
    let closing = opening.map(|row| random.usize(row + 1..rows + 5));
    let mut stray = None;
    for row in 0..rows {
        let is_quiet = opening.is_some_and(|opening| row >= opening);
        match random.usize(..40) {
            0 => lines.push((random.choice(["", " ", &padding]).unwrap().to_owned(), "blank")),
            1 => lines.push((header.clone(), "repeated_header")),
            _ => {}
        }
        let has_target = row < 12 || is_quiet || random.usize(..12) > 0;
        let text = match random.usize(..12) {
            _ if Some(row) == opening => "\"so it began".to_owned(),
            _ if Some(row) == closing => "a nail of 3\"".to_owned(),
            0 if !is_quiet => "\"one\n\n\"\"two\"\"\"".to_owned(),
            1 if !is_quiet => format!("\"this{separator} that\""),
            2 if !is_quiet => "5\" wide".to_owned(),
            _ => random.choice(["hello", "spam", "NA"]).unwrap().to_owned(),
        };
        let cell = |name: &&str| match *name {
            "spam" if has_target => ["spam", "ham"][if row < 2 { row } else { random.usize(..2) }].to_owned(),
            "spam" => random.choice(["", "n/a"]).unwrap().to_owned(),
            "text" => text.clone(),
            "kind" => random.choice(["new", "old"]).unwrap().to_owned(),
            _ => random.usize(..500).to_string(),
        };
        let cells: Vec<_> = names.iter().map(cell).collect();
        if Some(row) == opening {
            stray = Some(lines.len() + 1);
        }
        let written = line(&cells, if random.usize(..8) == 0 { "look again" } else { "" });
        for (index, part) in written.split('\n').enumerate() {
            let kind = if index == 0 { "used" } else { "continuation" };
            lines.push((part.to_owned(), if has_target { kind } else { "no_target" }));
        }
    }
    lines.extend(std::iter::repeat_n((String::new(), "blank"), random.usize(..3)));
    Messy { lines, stray }
}

#[test]
fn every_line_of_a_messy_table_is_used_or_accounted_for() {
    let (folder, command) = (Folder::new(), format!("compare t.csv --target spam {BRIEF}"));
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let Messy { lines, stray } = messy(random);
        let end = random.choice(["\n", "\r\n", "\r"]).unwrap();
        let mut text: String = lines.iter().map(|(line, _)| format!("{line}{end}")).collect();
        if random.bool() && lines.last().is_some_and(|(line, _)| !line.is_empty()) {
            text.truncate(text.len() - end.len());
        }
        folder.write("t.csv", text.as_bytes());
        println!("seed {seed}");
        if let Some(line) = stray {
            folder.refuses(&command, &format!("row {line}"));
        } else {
            let truth: Vec<_> = lines.iter().map(|(_, kind)| *kind).collect();
            assert_eq!(account(&folder.json(&command)), truth, "{text}");
        }
    }
}

#[test]
fn the_text_accounts_for_the_lines_too() {
    let folder = Folder::new();
    let table = clean().replacen("dark blue", "\"dark\nblue\"", 1);
    let second = 4 + table.lines().position(|line| line.starts_with("blue")).unwrap();
    folder.write(
        "t.csv",
        format!("Title\n\nNote\n{table}\n1,2,red,\nsize,weight,colour,label\nTotal,1,,3\n").as_bytes(),
    );
    let text = folder.run(&format!("compare t.csv --target label {BRIEF}")).replace("\n  ", " ");
    let expected = format!(
        "The file has 49 lines: 40 rows that are used; 3 above the header (lines 1-3); 1 for the header (line 4); 1 with \
         the header again (line 48); 1 blank (line 46); 1 with no target (line 47); 1 with totals (line 49); 1 with the \
         rest of a quoted cell (line {second})."
    );
    assert!(text.contains(&expected), "{text}");
}

/// 200 rows whose target, `label`, has a class of the same name.
fn mail(row: impl Fn(usize, String) -> String) -> String {
    (1..=200)
        .map(|index| {
            row(index, format!("{index},{},{}", 500 + index % 7, ["label", "ham"][index % 2])) + "\n"
        })
        .collect()
}

#[test]
fn a_row_with_a_note_beside_it_is_not_the_header() {
    for noted in [|index| index == 60, |index| index == 2, |index| index > 1] {
        let rows = mail(|index, row| row + if noted(index) { ",see me" } else { "," });
        let report = study(format!("len,caps,label,\n{rows}"), "");
        assert_eq!(
            (&report["rows"], &report["left_out_columns"][0]["name"]),
            (&json!(200), &json!("column 4"))
        );
    }
    // Where only that row has a fourth cell, it could as well be an unquoted comma.
    let rows = mail(|index, row| row + if index == 60 { ",see me" } else { "" });
    for header in ["len,caps,label", "len,caps,label,"] {
        refuses(format!("{header}\n{rows}"), "", "row 61, column 4: `see me` lies beyond");
    }
}

#[test]
fn rows_above_the_header_are_asked_about() {
    let rows = mail(|_, row| row);
    refuses(format!("len,caps,class\n{rows}"), "", "row 2 looks like data, but lies above the header");
    refuses(format!("len,caps,class\n0,500,label\n{rows}"), "", "row 2 looks like data.");
    let sorted = format!("1,2,red,true\n{}", clean());
    refuses(&sorted, "", "row 1 looks like data, but lies above the header");
    assert_eq!(study(&sorted, "--header 2")["arms"], study(clean(), "")["arms"]);
    refuses(&sorted, "--header 43", "no such line");
    refuses(format!("\n{sorted}"), "--header 1", "is blank");

    refuses(
        format!("x,label\n{}\n{}", "1,true\n".repeat(12), clean()),
        "",
        "row 1 looks like the header of another table",
    );
    assert_eq!(study("A note\n".repeat(150) + &clean(), "--header 151")["rows"], 40);
}

#[test]
fn a_doubtful_second_header_is_asked_about() {
    refuses(
        clean() + "colour,weight,size,label\n",
        "",
        "row 42: this looks like the header with its columns in another order",
    );
    let folder = Folder::new();
    folder.write("t.csv", format!("0,1,2\n{}0,1,2\n", "1,0,2\n2,2,0\n".repeat(6)).as_bytes());
    folder.refuses("compare t.csv --target 2", "row 14: this could be the header again or a row of data");
}

#[test]
fn stray_quotes_do_not_swallow_rows() {
    for (opening, closing) in [(10, 150), (10, 11), (1, 200)] {
        let text = |index| {
            if index == opening {
                "\"well"
            } else if index == closing {
                "a 12\""
            } else {
                "plain"
            }
        };
        let rows = mail(|index, row| format!("{},{row}", text(index)));
        let table = format!("text,len,caps,label\n{rows}").replace(',', "\t");
        refuses(&table, "", &format!("row {}: a quote runs from here to row {}", opening + 1, closing + 1));
        assert_eq!(study(&table, "--quotes literal")["rows"], 200);
        if closing - opening < 190 {
            assert_eq!(study(&table, "--quotes enclosing")["rows"], 200 - (closing - opening));
        }
    }
    refuses(format!("\"A title\n{}", clean()), "", "row 1, column 1: a quote is opened");
    let reviews = rewritten(2, |_, old| format!("\"Well, {old},\nyes, no, maybe, so\nbye\""));
    assert_eq!(study(reviews, "")["rows"], 40);
}

#[test]
fn a_row_of_many_cells_of_several_lines_is_read_in_linear_time() {
    let cells = |cell: &dyn Fn(usize) -> String, last: &str| {
        (0..60_000).map(cell).chain([last.to_owned()]).collect::<Vec<_>>()
    };
    let table = joined(
        &[cells(&|column| format!("c{column}"), "label"), cells(&|column| format!("\"a\n{column}\""), "x")],
        ",",
    );
    let start = Instant::now();
    refuses(table, "", "nothing to predict");
    // Quadratic reading takes minutes.
    assert!(start.elapsed() < Duration::from_secs(20));
}
