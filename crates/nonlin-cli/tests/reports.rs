//! What `bench`, `list`, `plot`, `trace` and `verify` print.

mod common;

use common::{Folder, values};
use nonlin::{Activation, Gate};
use serde_json::{Value, json};

fn assert_names_every_function(report: &Value) -> &Vec<Value> {
    let functions = report["functions"].as_array().unwrap();
    let mut found: Vec<_> = functions.iter().map(|f| f["name"].as_str().unwrap()).collect();
    let mut expected: Vec<_> = Activation::all().map(Activation::name).collect();
    expected.extend(Gate::all().map(Gate::name).chain(["prelu"]));
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found, expected);
    functions
}

#[test]
fn bench_measures_every_function_on_the_embedded_tensor() {
    let report = Folder::new().json("bench");
    assert_eq!((&report["isa"], &report["values"]), (&json!(nonlin::isa().name()), &json!(65_536)));
    for row in assert_names_every_function(&report) {
        let bound = if row["kind"] == "gate" { 6.0 } else { 4.0 };
        let error = row["error_ulp"].as_f64().unwrap();
        assert!(error <= bound && (error > 0.4 || row["name"] != "gelu"), "{row}");
        assert!(row["gain"].as_f64().unwrap() > 0.0, "{row}");
    }
}

#[test]
fn bench_reads_the_start_of_a_long_file() {
    let (folder, shape) = (Folder::new(), &[1100, 1000]);
    folder.save("x.npy", ">f2", true, shape, &values(shape, 1));
    let text = folder.run("bench x.npy");
    assert!(text.contains("the first 1048576 f16 values of x.npy"), "{text}");
    let gelu = text.lines().find(|line| line.starts_with("gelu ")).unwrap();
    assert!(gelu.ends_with(" 0.50"), "{gelu}");
}

#[test]
fn list_describes_every_function_within_80_columns() {
    let folder = Folder::new();
    assert_names_every_function(&folder.json("list"));
    let text = folder.run("list");
    assert!(text.contains("sigmoid → tanh → relu → leaky_relu/prelu → elu/selu → gelu/silu → geglu/swiglu"));
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");

    let tanh = &folder.json("list Tanh")["functions"][0];
    assert_eq!(tanh["range"], Activation::Tanh.about().range);
    assert_eq!(tanh["mends"]["predecessor"], "sigmoid");
}

#[test]
fn plot_draws_a_value_and_a_derivative_for_each_name() {
    let folder = Folder::new();
    folder.run("plot relu elu:alpha=0.5 prelu swiglu -o a.svg");
    let svg = String::from_utf8(folder.read("a.svg")).unwrap();
    assert!(svg.contains("elu(alpha=0.5)") && svg.trim_end().ends_with("</svg>"));
    let heights = |line: &str| -> Vec<i32> {
        let points = line.split("points=\"").nth(1).unwrap().split('"').next().unwrap();
        points.split_whitespace().map(|point| point.split_once(',').unwrap().1.parse().unwrap()).collect()
    };
    let mut curves: Vec<_> = svg.lines().filter(|line| line.starts_with("<polyline")).map(heights).collect();
    curves.retain(|curve| curve.len() > 100);
    assert_eq!(curves.len(), 8);
    // ReLU rises through many heights; its derivative steps up once. SVG's y points down.
    curves.iter_mut().for_each(Vec::dedup);
    assert!(curves[0].len() > 100 && curves[0].is_sorted_by(|a, b| a > b));
    assert!(matches!(curves[4][..], [off, on] if on < off));
}

#[test]
fn plot_copes_with_flat_lines() {
    let folder = Folder::new();
    for arguments in ["identity", "relu --to -1", "sigmoid --from -700 --to -600", "tanh --from 18 --to 20"] {
        folder.run(&format!("plot {arguments} -o a.svg"));
        assert!(!String::from_utf8(folder.read("a.svg")).unwrap().contains("NaN"));
    }
}

#[test]
fn plot_labels_ticks_with_round_numbers() {
    let folder = Folder::new();
    folder.run("plot hard_swish -o a.svg");
    let svg = String::from_utf8(folder.read("a.svg")).unwrap();
    let ticks: Vec<_> = svg.lines().filter(|line| line.parse::<f64>().is_ok()).collect();
    assert!(ticks.contains(&"-0.4") && ticks.iter().all(|tick| tick.len() <= 4), "{ticks:?}");
}

#[test]
fn verify_reports_through_the_exit_status() {
    let folder = Folder::new();
    assert_eq!(folder.json("verify relu --dtype f16")["passed"], true);
    folder.refuses("verify gelo", "gelu");
}

#[test]
fn trace_prints_the_known_values() {
    let text = Folder::new().run("trace");
    for (name, known) in [
        ("sigmoid", [(0.0025, 0.0025), (0.5, 0.25), (0.9975, 0.0025)]),
        ("tanh", [(-1.0, 0.0), (0.0, 1.0), (1.0, 0.0)]),
        ("relu", [(0.0, 0.0), (0.0, 0.5), (6.0, 1.0)]),
        ("leaky_relu", [(-0.06, 0.01), (0.0, 0.505), (6.0, 1.0)]),
        ("gelu", [(0.0, 0.0), (0.0, 0.5), (6.0, 1.0)]),
        ("silu", [(-0.0148, -0.0123), (0.0, 0.5), (5.9852, 1.0123)]),
    ] {
        let rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let found = rows.filter(|row| row[0] == name).map(|row| format!("{} {}", row[2], row[4]));
        let known = known.map(|(value, difference)| format!("{value:.4} {difference:.4}"));
        assert_eq!(found.collect::<Vec<_>>(), known, "{name}");
    }
    assert!(!text.contains("-0.0000"), "{text}");
}

#[test]
fn trace_takes_any_spelling_of_a_negative_number() {
    let report = Folder::new().json("trace -2 -.5 -2.5e-1 −4 -inf --activations leaky_relu:alpha=0.5");
    let points = report["functions"][0]["points"].as_array().unwrap();
    let values: Value = points.iter().map(|point| point["value"].clone()).collect();
    assert_eq!(values, json!([-1.0, -0.25, -0.125, -2.0, "-inf"]));
    assert!(points.iter().all(|point| point["derivative"] == 0.5));
}
