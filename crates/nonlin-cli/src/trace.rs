//! `nonlin trace`: values, derivatives and central differences at a few points.

use std::ffi::OsString;

use anyhow::Result;
use serde_json::{Value, json};

use crate::function::{Function, parse_number};
use crate::report::{self, decimal, json_number};

const STEP: f64 = 1e-5;
const PLACES: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Where to evaluate
    #[arg(value_name = "X", value_parser = parse_number, default_values = ["-6", "0", "6"])]
    points: Vec<f64>,
    /// Only these, such as relu,leaky_relu:alpha=0.2 [default: every activation]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    activations: Vec<String>,
    /// Print JSON, with all the digits
    #[arg(long)]
    json: bool,
}

/// clap takes `-1e-3`, `-.5` and `-inf` for options. After a space they are values.
pub fn shield_negative_numbers(args: &mut [OsString]) {
    for arg in args {
        if let Some(number) = arg.to_str().filter(|text| parse_number(text).is_ok()) {
            *arg = format!(" {number}").into();
        }
    }
}

struct Point {
    x: f64,
    value: f64,
    derivative: f64,
    central_difference: f64,
}

pub fn run(args: &Args) -> Result<()> {
    let mut functions = Vec::new();
    for name in &args.activations {
        functions.push(Function::with_inline_parameters(name, &[])?);
    }
    if functions.is_empty() {
        functions = Function::all();
        functions.retain(|function| !matches!(function, Function::Gate(_)));
    }
    let mut traces = Vec::new();
    for function in functions {
        let points = args.points.iter().map(|&x| evaluate(function, x));
        traces.push((function, points.collect::<Result<Vec<_>>>()?));
    }
    if args.json { report::print_json(&to_json(&traces)) } else { report::print(&to_text(&traces)) }
}

fn evaluate(function: Function, x: f64) -> Result<Point> {
    let curve = function.curve(&[x - STEP, x, x + STEP])?;
    Ok(Point {
        x,
        value: curve.values[1],
        derivative: curve.derivatives[1],
        central_difference: (curve.values[2] - curve.values[0]) / (2.0 * STEP),
    })
}

fn to_text(traces: &[(Function, Vec<Point>)]) -> String {
    let mut rows = Vec::new();
    for (function, points) in traces {
        // Parameters are worth their width only where two rows would otherwise look alike.
        let namesakes = traces.iter().filter(|(other, _)| other.name() == function.name()).count();
        let label = if namesakes > 1 { function.to_string() } else { function.name().to_owned() };
        for point in points {
            let numbers = [point.x, point.value, point.derivative, point.central_difference];
            let mut row = vec![label.clone()];
            row.extend(numbers.map(|number| decimal(number, PLACES)));
            rows.push(row);
        }
    }
    report::numeric_table(&["name", "x", "value", "derivative", "central difference"], rows)
}

fn to_json(traces: &[(Function, Vec<Point>)]) -> Value {
    let point_json = |point: &Point| {
        json!({
            "x": json_number(point.x),
            "value": json_number(point.value),
            "derivative": json_number(point.derivative),
            "central_difference": json_number(point.central_difference),
        })
    };
    let functions = traces.iter().map(|(function, points)| {
        json!({
            "name": function.name(),
            "parameters": function.parameters_json(),
            "points": points.iter().map(point_json).collect::<Value>(),
        })
    });
    json!({ "step": STEP, "functions": functions.collect::<Value>() })
}
