//! `nonlin list`: what each function is for, and what it mends in the one before.

use anyhow::Result;
use comfy_table::{ColumnConstraint, ContentArrangement, Width};
use serde_json::{Value, json};

use crate::function::Function;
use crate::report;

const TEXT_WIDTH: u16 = 80;
const LABEL_WIDTH: u16 = 16;

/// The generations of hidden activations, oldest first.
const LINEAGE: [&[&str]; 7] = [
    &["sigmoid"],
    &["tanh"],
    &["relu"],
    &["leaky_relu", "prelu"],
    &["elu", "selu"],
    &["gelu", "silu"],
    &["geglu", "swiglu"],
];

#[derive(clap::Args)]
pub struct Args {
    /// Only these [default: all, followed by their lineage]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let functions = if args.names.is_empty() {
        Function::all()
    } else {
        args.names.iter().map(|name| Function::find(name)).collect::<Result<_>>()?
    };
    if args.json {
        let functions: Value = functions.into_iter().map(to_json).collect();
        return report::print_json(&json!({ "functions": functions, "lineage": LINEAGE }));
    }
    let mut sections: Vec<_> = functions.into_iter().map(describe).collect();
    if args.names.is_empty() {
        sections.push(lineage()?);
    }
    report::print(&sections.join("\n\n"))
}

fn describe(function: Function) -> String {
    let about = function.about();
    let parameters: Vec<_> =
        function.parameters().iter().map(|(name, value)| format!("{name} = {value}")).collect();
    let rows = vec![
        ["formula".into(), about.formula.into()],
        ["parameters".into(), parameters.join(", ")],
        ["range".into(), about.range.into()],
        ["gradient".into(), about.gradient.into()],
        ["cost".into(), about.cost.into()],
        ["role".into(), roles(function).join(", ")],
        ["usual choice".into(), about.usual_choice.into()],
        ["mends".into(), mended(function)],
    ];
    format!("{}\n{}", function.name(), labelled(rows))
}

fn lineage() -> Result<String> {
    let chain = LINEAGE.map(|generation| generation.join("/")).join(" → ");
    let mut rows = Vec::new();
    for name in LINEAGE.concat() {
        rows.push([name.into(), mended(Function::find(name)?)]);
    }
    Ok(format!("Lineage, and what each step mends\n{chain}\n{}", labelled(rows)))
}

fn roles(function: Function) -> Vec<&'static str> {
    function.about().roles.iter().map(|role| role.name()).collect()
}

fn mended(function: Function) -> String {
    let mends = function.about().mends;
    mends.map(|(predecessor, weakness)| format!("{predecessor}, which {weakness}")).unwrap_or_default()
}

/// Wraps each text beside its label, leaving out the empty ones.
fn labelled(mut rows: Vec<[String; 2]>) -> String {
    rows.retain(|[_, text]| !text.is_empty());
    let mut table = report::borderless_table();
    table
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(TEXT_WIDTH)
        .add_rows(rows)
        .set_constraints([ColumnConstraint::Absolute(Width::Fixed(LABEL_WIDTH))]);
    table.trim_fmt()
}

fn to_json(function: Function) -> Value {
    let about = function.about();
    json!({
        "name": function.name(),
        "kind": function.kind(),
        "formula": about.formula,
        "parameters": function.parameters_json(),
        "range": about.range,
        "gradient": about.gradient,
        "cost": about.cost,
        "roles": roles(function),
        "usual_choice": about.usual_choice,
        "mends": about.mends.map(|(name, weakness)| json!({ "predecessor": name, "weakness": weakness })),
    })
}
