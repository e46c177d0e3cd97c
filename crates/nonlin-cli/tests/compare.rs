//! What `compare` reads, reports and refuses.

mod common;

use common::Folder;
use common::table::{HEADER, QUICK, cells, clean, joined, refuses, rewritten, study, with_cell};
use serde_json::{Value, json};

/// The report, without its account of the file's lines and spellings.
fn result(table: impl AsRef<[u8]>) -> Value {
    let mut report = study(table, "");
    report["notes"]
        .as_array_mut()
        .unwrap()
        .retain(|note| !["\"The file has", "\"In `"].iter().any(|start| note.to_string().starts_with(start)));
    (report["lines"], report["other_lines"]) = (Value::Null, Value::Null);
    report
}

#[test]
fn a_saved_table_gives_the_clean_report() {
    let (clean, rows) = (clean(), cells());
    let expected = study(&clean, "");
    assert_eq!(
        [&expected["task"], &expected["rows"], &expected["features"]],
        [&json!("binary"), &json!(40), &json!(5)]
    );
    let european = joined(&rows, ";").replace('.', ",");
    let quoted = format!("\"{}", joined(&rows, "\", \"").replace('\n', "\"\n\""));
    let reversed: Vec<Vec<_>> = rows.iter().map(|row| row.iter().rev().cloned().collect()).collect();
    for table in [
        &european,
        &format!("sep=;\r\nPrices, by label;;;\r\n;;;\r\n{}", european.replace('\n', "\r\n")),
        &joined(&rows, "\t"),
        &joined(&rows, " | "),
        &joined(&reversed, ","),
        &format!("\u{feff}{clean}"),
        &format!("label\nTarget,label\n\n{clean}"),
        &format!("Target,label,,\nRows,40,,\n\"Made by\nus\",,,\n{clean}"),
        &format!("{clean}{}\n", HEADER.join(",").to_uppercase()),
        &clean.replace('\n', "\r"),
        &clean.replace('\n', ",,\n \n,,,,,\n\n"),
        &clean.replace('ü', "u\u{308}").replace('-', "−"),
        &rewritten(1, |_, old| format!("\"${},{}\"", &old[..1], &old[1..])),
        &clean.replacen("\n-", &format!("\n\u{feff}{}\n-", HEADER.join(",")), 2),
        clean.trim_end(),
        quoted.strip_suffix('"').unwrap(),
    ] {
        assert_eq!(result(table), result(&clean), "{table}");
    }
    let utf16: Vec<_> =
        format!("\u{feff}{}", joined(&rows, "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(study(utf16, ""), expected);
    let latin: Vec<_> = clean.chars().map(|c| c as u8).collect();
    assert_eq!(study(&latin, "--encoding windows-1252"), expected);
    refuses(&latin, "", "--encoding");
    assert_eq!(study(clean.to_uppercase(), "")["arms"], expected["arms"]);
}

#[test]
fn empty_cells_and_rows_without_a_target_are_counted() {
    for (column, spellings) in [(0, &["NA", "n/a", "NaN", "?", "#N/A", "-", "None"][..]), (2, &["null"])] {
        let expected = result(with_cell(column, ""));
        assert_eq!(expected["filled_cells"], 1);
        spellings.iter().for_each(|cell| assert_eq!(result(with_cell(column, cell)), expected, "{cell}"));
    }
    let numeric = rewritten(3, |index, _| format!("{index}.5"));
    for (table, absent) in [(clean(), ""), (clean(), "NA"), (numeric, "-")] {
        let report = study(format!("{table}stray,0.1,pink,{absent}\n"), "");
        assert_eq!((&report["left_out_rows"], &report["arms"]), (&json!(1), &study(table, "")["arms"]));
        assert!(report["notes"].to_string().contains("no target: 1 row."));
    }
}

#[test]
fn closing_totals_are_left_out_and_named() {
    let numeric = rewritten(3, |index, _| format!("{index}.5"));
    for (table, end, lines) in [
        (&numeric, "1,2,,800\n", json!([42])),
        (&numeric, "Summe,2,,800.1\nA note,,,\n", json!([42])),
        (&numeric, "TOTAL:,2,,800\n\nAverage,1,,20\n", json!([42, 44])),
        (&clean(), "Total,2,,40\n", json!([42])),
    ] {
        let report = study(format!("{table}{end}"), "");
        assert_eq!((&report["totals_rows"], &report["arms"]), (&lines, &study(table, "")["arms"]), "{end}");
        assert!(report["notes"].to_string().contains("Row 42 is left out"));
    }
    for data in [
        format!("{numeric}1,2,red,700\n"),
        rewritten(3, |index, _| (1u64 << index).to_string()),
        rewritten(3, |index, _| u8::from(index % 39 == 0).to_string()),
        rewritten(0, |index, _| ["partial", "total"][index % 2].to_owned()),
    ] {
        assert_eq!(study(&data, "")["totals_rows"], json!([]), "{data}");
    }
}

#[test]
fn subtotals_are_left_out_or_asked_about() {
    let numeric = rewritten(3, |index, _| format!("{index}.5"));
    let with = |first: &str, end: &str| numeric.replace(",19.5\n", &format!(",19.5\n{first}\n")) + end;
    for (table, lines) in [
        (with("Subtotal,,,200", "Subtotal,,,600\nTotal,,,800\n"), json!([22, 43, 44])),
        (with("East Total,,,200", "West Total,,,600\nGrand Total,,,800\n"), json!([22, 43, 44])),
        (with("Total,,,200", "Total,,,600\nTotal,,,800\n"), json!([22, 43, 44])),
        (with("Total east,,,200", ""), json!([22])),
    ] {
        let report = study(&table, "");
        assert_eq!(
            (&report["totals_rows"], &report["arms"]),
            (&lines, &study(&numeric, "")["arms"]),
            "{table}"
        );
    }
    refuses(with("Subtotal,,,7", ""), "", "row 22: this is labelled as a total");
    refuses(with("East total,,,200", "West total,,,5\n"), "", "row 43: this is labelled as a total");
    assert_eq!(study(with("Subtotal,,,7", ""), "--categories size")["rows"], 41);
}

#[test]
fn a_word_for_a_missing_value_can_be_a_category() {
    let regions = |column| rewritten(column, |index, _| ["EU", "NA", "AS", "null"][index % 4].to_owned());
    let report = study(regions(3), "--categories label");
    assert_eq!((&report["rows"], &report["classes"]), (&json!(40), &json!(["AS", "EU", "NA", "null"])));
    let report = study(regions(2), "--categories colour");
    assert_eq!((&report["features"], &report["filled_cells"]), (&json!(6), &json!(0)));
    for column in [2, 3] {
        assert!(study(regions(column), "")["notes"].to_string().contains("`NA` is read as a missing value"));
    }
}

#[test]
fn a_superscript_is_not_a_digit() {
    refuses(with_cell(1, "10³"), "", "row 5, column `weight`: `10³` is not a finite number");
    let table = rewritten(3, |index, _| ["m2", "m²", "m₂"][index % 3].to_owned());
    assert_eq!(study(table, "")["classes"], json!(["m2", "m²", "m₂"]));
}

#[test]
fn lakhs_and_cells_of_several_lines_are_read() {
    let arms = |table| study(table, "")["arms"].clone();
    assert_eq!(
        arms(rewritten(1, |index, _| format!("\"₹1,{},000\"", 10 + index))),
        arms(rewritten(1, |index, _| format!("1{}000", 10 + index)))
    );
    assert_eq!(arms(clean().replace("dark blue", "\"dark\r\n\"\"blue\"\"\n\" ")), arms(clean()));
}

#[test]
fn columns_that_cannot_teach_are_left_out_and_named() {
    let mut rows = cells();
    for (index, row) in rows.iter_mut().enumerate() {
        let added = [index.to_string(), format!("P{index}"), String::new(), index.to_string()];
        row.splice(..0, if index == 0 { ["", "id", "empty", "leak"].map(str::to_owned) } else { added });
    }
    let report = study(joined(&rows, ","), "--ignore LEAK");
    let names: Vec<_> =
        report["left_out_columns"].as_array().unwrap().iter().map(|column| &column["name"]).collect();
    assert_eq!(names, ["column 1", "empty", "leak", "id"]);
    assert_eq!(report["arms"], study(clean(), "")["arms"]);
}

#[test]
fn like_spellings_are_one_category_unless_the_column_is_named() {
    let table = with_cell(2, "RED.");
    assert_eq!(study(&table, "")["arms"], study(with_cell(2, "red"), "")["arms"]);
    assert!(study(&table, "")["notes"].to_string().contains("are one category"));
    assert_eq!(study(&table, "--categories colour")["features"], 6);
}

#[test]
fn an_offset_or_a_scale_costs_a_column_nothing() {
    let losses = |table| study(table, "")["arms"][0]["mean"].as_f64().unwrap();
    let expected = losses(rewritten(1, |index, _| index.to_string()));
    assert_eq!(losses(rewritten(1, |index, _| (1_700_000_000_000 + index as u64).to_string())), expected);
    for exponent in [300, -300] {
        assert!(
            (losses(rewritten(1, |index, _| format!("{index}e{exponent}"))) / expected - 1.0).abs() < 1e-3
        );
    }
}

#[test]
fn the_target_picks_the_task() {
    let cycle = |cells: &[&str]| rewritten(3, |index, _| cells[index % cells.len()].to_owned());
    for (table, flags, task, classes) in [
        (cycle(&["+", "-"]), "", "binary", json!(["+", "-"])),
        (cycle(&["1", "0", "1.0", "-0.0"]), "", "binary", json!(["0", "1"])),
        (cycle(&["Mild", "None", "Bad"]), "", "multi_class", json!(["Bad", "Mild", "None"])),
        (cycle(&["10", "2", "7"]), "", "multi_class", json!(["2", "7", "10"])),
        (cycle(&["10", "2", "7"]), "--task regression", "regression", json!([])),
        (cycle(&["1", "2", "2.5"]), "", "regression", json!([])),
        (rewritten(3, |index, _| (index % 21).to_string()), "", "regression", json!([])),
        (clean(), "--task multiclass", "multi_class", json!(["false", "true"])),
    ] {
        let report = study(table, flags);
        assert_eq!((&report["task"], &report["classes"]), (&json!(task), &classes));
    }
    refuses(cycle(&["a"]), "", "nothing to predict");
    refuses(cycle(&["a", "b", "c"]), "--task binary", "a binary task needs 2");
    refuses(clean(), "--task regression", "row 2, column `label`");
    refuses(rewritten(3, |index, _| format!("P{index}")), "", "most do not recur");
}

#[test]
fn a_mark_that_could_be_either_is_asked_about() {
    let table = |mark: &str| {
        let row = |index: usize| {
            format!("{};{}\n", [format!("1{mark}{}", 200 + index), "2".to_owned()][index % 2], index % 3)
        };
        format!("x;label\n{}", (0..20).map(row).collect::<String>())
    };
    refuses(table(","), "", "row 2, column `x`: `1,200` is ambiguous");
    refuses(table("."), "", "`1.200` is ambiguous");
    assert_eq!(study(table(","), "--decimal point"), study(table(""), ""));
    assert_eq!(study(table(","), "--decimal comma"), study(table(".").replace(';', ","), ""));
    assert_ne!(study(table(","), "--decimal comma"), study(table(""), ""));
}

#[test]
fn a_fault_is_named_with_its_row_and_column() {
    for (table, cause) in [
        (with_cell(1, "heavy"), "row 5, column `weight`: `heavy` is not a finite number"),
        (with_cell(1, "inf").replace('\n', "\r\n\r\n"), "row 9, column `weight`: `inf`"),
        (with_cell(1, "\"2,5\""), "row 5, column `weight`: `2,5` has another decimal mark"),
        (rewritten(1, |index, old| format!("{}{old}", ["$", "€"][index % 2])), "row 3, column `weight`"),
        (with_cell(1, "2,5"), "row 5, column 5:"),
        (clean() + "1,2\n", "row 42, column `colour`: the row ends"),
        (with_cell(3, "\"true"), "row 5, column 4: a quote is opened and never closed"),
        (
            rewritten(2, |index, old| format!("{}{old}", if index % 20 == 3 { "\"" } else { "" })),
            "row 5, column 3: a quote is opened",
        ),
        (
            rewritten(1, |index, _| format!("12{}", if index == 3 { "" } else { "%" })),
            "row 5, column `weight`: `12` has no percent sign",
        ),
        (clean().replace("weight", "size"), "row 1: columns 1 and 2 are both named `size`"),
        (clean().replace("label", "Label").replace("size", "LABEL"), "exact letter case"),
        (clean().replace("label", "y"), "no column `label`; its columns are `size`, `weight`, `colour`, `y`"),
        (joined(&cells()[..6], ","), "at least 10"),
        (HEADER.join(","), "no rows"),
        (String::new(), "it is empty"),
    ] {
        refuses(table, "", cause);
    }
}

#[test]
fn sizes_past_the_limits_are_refused() {
    refuses(format!("label{}", ",x".repeat(100_000)), "", "limit of 100000 columns");
    let folder = Folder::new();
    std::fs::File::create(folder.path("huge.csv")).unwrap().set_len((2 << 30) + 1).unwrap();
    folder.refuses("compare huge.csv --target y", "limit of 2 GiB");
    for prefix in ["", "c"] {
        let rows: String = (0..2002).map(|index| format!("{index},{prefix}{}\n", index % 1001)).collect();
        refuses(format!("x,label\n{rows}"), "--task multi_class", "limit of 1000 classes");
    }
    // 1,024 columns of 256 categories, and one row too many.
    let names: String = (0..1024).map(|column| format!(",c{column}")).collect();
    let row = |index: u32| format!("{}{}\n", index % 2, format!(",x{:x}", index % 256).repeat(1024));
    let rows: String = (0..4097).map(row).collect();
    refuses(format!("label{names}\n{rows}"), "", "limit of 1073741824 numbers");
    for (flags, cause) in [
        ("--width 5000", "more than 50000000 parameters"),
        ("--width 1 --depth 1001", "at most 1000"),
        ("--width 1 --hidden 10000000", "a smaller batch or network"),
        ("--width 1 --hidden 100000 --batch 3000", "a smaller batch or network"),
    ] {
        folder.refuses(&format!("compare {flags}"), cause);
    }
}

#[test]
fn the_page_is_checked_first_and_keeps_the_table_as_text() {
    let (folder, table) = (Folder::new(), clean().replace("colour", "<script>"));
    folder.write("t.csv", table.as_bytes());
    // Were this study trained first, it would never end.
    let endless = "compare t.csv --target label --steps 1000000000000 --html";
    folder.refuses(&format!("{endless} absent/page.html"), "cannot write absent/page.html");
    folder.refuses(&format!("{endless} ./t.csv"), "it is the table");
    folder.refuses("compare t.csv --html page.html", "--target; its columns are `size`");
    assert_eq!(folder.read("t.csv"), table.as_bytes());
    assert!(folder.run(&format!("compare t.csv --target label {QUICK} --html page.html")).contains("swiglu"));
    let page = String::from_utf8(folder.read("page.html")).unwrap();
    assert!(page.contains("&lt;script&gt;") && !page.contains("<script>"));
}

#[test]
fn copies_of_a_row_stay_on_one_side_of_a_split() {
    // The target is noise, so only a network that has seen a row can predict it.
    let numbers = common::values(&[60, 7], 4);
    let row = |row: &[f64]| row.iter().map(f64::to_string).collect::<Vec<_>>().join(",") + "\n";
    let rows: String = numbers.chunks(7).map(row).collect();
    let folder = Folder::new();
    folder.write("t.csv", format!("a,b,c,d,e,f,label\n{}", rows.repeat(5)).as_bytes());
    let report = folder.json("compare t.csv --target label --activations relu --seeds 3 --learning-rates 0.02 --width 8 --steps 300");
    assert_eq!((&report["rows"], &report["repeated_rows"]), (&json!(300), &json!(240)));
    assert!(report["arms"][0]["mean"].as_f64().unwrap() > 0.9, "{}", report["arms"][0]["mean"]);
}

#[test]
fn the_flags_reach_the_built_in_study() {
    let folder = Folder::new();
    let report = folder
        .json(&format!("compare {QUICK} --seed 5 --depth 3 --hidden 12 --plain --batch 4 --weight-decay 0"));
    let recipe = json!({ "depth": 3, "width": 8, "hidden": 12, "residual": false, "steps": 30, "batch": 4, "weight_decay": 0.0 });
    assert_eq!(
        [&report["recipe"], &report["seeds"], &report["rows"]],
        [&recipe, &json!([5, 6]), &json!(4000)]
    );
    folder.refuses("compare --seeds 1", "at least two seeds");
    folder.refuses("compare absent.csv --activations relu,gleu", "gelu");
    folder.refuses("compare --target y", "TABLE.csv");
}
