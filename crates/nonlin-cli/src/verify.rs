//! `nonlin verify`: measures the accuracy contract on this machine.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use nonlin::Dtype;
use nonlin_lab::verify::{Case, Coverage, Function, Place, Quantity, Report, sweep_on};

use crate::function::{self, Parameter, parse_parameter};
use crate::report::{numeric_table, print, print_json};

#[derive(clap::Args)]
pub struct Args {
    /// An activation or a gate [default: all of them]
    name: Option<String>,
    /// Try all 2³² f32 inputs of each activation's value and derivative
    #[arg(long)]
    exhaustive: bool,
    /// A parameter of NAME, such as alpha=0.2
    #[arg(long, value_name = "NAME=NUMBER", requires = "name", value_parser = parse_parameter)]
    param: Vec<Parameter>,
    /// The element types to measure, such as f32,bf16 [default: all of them]
    #[arg(long, value_delimiter = ',')]
    dtype: Vec<Dtype>,
    /// Measure the CUDA kernels on each visible GPU, in place of the CPU's
    #[arg(long)]
    cuda: bool,
    /// Print JSON, with the worst input on each instruction set
    #[arg(long)]
    json: bool,
}

/// Runs the sweeps, and fails if any output breaks the contract.
pub fn run(args: Args) -> Result<ExitCode> {
    let functions = match &args.name {
        Some(name) => vec![resolve(name, &args.param)?],
        None => Function::all().collect(),
    };
    let mut dtypes = Dtype::ALL.to_vec();
    dtypes.retain(|dtype| args.dtype.is_empty() || args.dtype.contains(dtype));
    let places = if args.cuda { Place::gpus()? } else { Place::cpus() };
    dtypes.retain(|&dtype| places.iter().any(|place| place.computes(Quantity::Value, dtype)));
    ensure!(!dtypes.is_empty(), "there are no CUDA kernels for f64; expected f32, bf16 or f16");
    let coverage = if args.exhaustive { Coverage::Exhaustive } else { Coverage::Sampled(1) };
    let exhausts = |&function: &Function| dtypes.iter().any(|&dtype| coverage.exhausts(function, dtype));
    if args.exhaustive && !functions.iter().any(exhausts) {
        bail!("--exhaustive applies to activations in f32; gates and the other types need no such flag");
    }
    let reports = measure(&places, &functions, &dtypes, coverage)?;
    let passed = reports.iter().all(|report| report.finding.passed());
    if args.json {
        print_json(
            &serde_json::json!({ "passed": passed, "exhaustive": args.exhaustive, "reports": reports }),
        )?;
    } else {
        print(&format!("{}\n\n{}", table(&reports, &dtypes), verdict(&places, &reports)))?;
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn resolve(name: &str, parameters: &[Parameter]) -> Result<Function> {
    match function::Function::named(name, parameters)? {
        function::Function::Activation(activation) => Ok(activation.into()),
        function::Function::Gate(gate) => Ok(gate.into()),
        function::Function::Prelu => {
            bail!("prelu's slopes are learned; verify one as leaky_relu --param alpha=SLOPE")
        }
    }
}

fn measure(
    places: &[Place],
    functions: &[Function],
    dtypes: &[Dtype],
    coverage: Coverage,
) -> Result<Vec<Report>> {
    // Roughly how long each sweep takes.
    let weight = |function, dtype| if coverage.exhausts(function, dtype) { 30_000 } else { 100 };
    let sweeps = || functions.iter().flat_map(|&function| dtypes.iter().map(move |&dtype| (function, dtype)));
    let bar = ProgressBar::new(sweeps().map(|(function, dtype)| weight(function, dtype)).sum());
    bar.set_style(ProgressStyle::with_template("{bar:32} {percent:>3}% {eta:>4} left  {wide_msg}")?);
    let mut reports = Vec::new();
    for (function, dtype) in sweeps() {
        bar.set_message(format!("{function} {dtype}"));
        let (start, share) = (bar.position(), weight(function, dtype) as f64);
        let advance = |done| bar.set_position(start + (done * share) as u64);
        reports.extend(sweep_on(places, function, dtype, coverage, &advance)?);
    }
    bar.finish_and_clear();
    Ok(reports)
}

/// A row for each function and output, with its worst error on any instruction set.
fn table(reports: &[Report], dtypes: &[Dtype]) -> String {
    let mut rows = Vec::new();
    for reports in reports.chunk_by(|a, b| a.function == b.function) {
        let function = reports[0].function;
        for &quantity in
            function.quantities().iter().filter(|&&it| reports.iter().any(|report| report.quantity == it))
        {
            let cell = |dtype| {
                reports.iter().filter(move |report| (report.quantity, report.dtype) == (quantity, dtype))
            };
            let worst = |dtype| {
                cell(dtype)
                    .filter_map(|report| report.finding.worst)
                    .max_by(|a, b| a.error.total_cmp(&b.error))
            };
            let mut row = vec![function.to_string(), quantity.to_string()];
            row.extend(dtypes.iter().map(|&dtype| {
                let mark = if cell(dtype).all(|report| report.finding.passed()) { "" } else { "! " };
                let raw = ulps(worst(dtype).map_or(0.0, |case| case.error));
                let counted = ulps(cell(dtype).map(|it| it.finding.beyond_allowance()).fold(0.0, f64::max));
                let beside = if counted == raw { String::new() } else { format!(" ({counted})") };
                format!("{mark}{raw}{beside}/{}", function.bound(quantity, dtype))
            }));
            row.push(worst(dtypes[0]).map_or_else(String::new, |case| input(case, dtypes[0])));
            rows.push(row);
        }
    }
    let last = format!("worst {} x", dtypes[0]);
    let mut header = vec!["function", "output"];
    header.extend(dtypes.iter().map(|dtype| dtype.name()));
    header.push(&last);
    let legend = "Worst error/bound in ULP; for second and mixed derivatives, as a share of their tolerance.\n\
        In brackets, the worst that is left after the absolute allowance near a root; the bound applies to that.";
    format!("{legend}\n\n{}", numeric_table(&header, rows))
}

fn ulps(error: f64) -> String {
    if error < 1e3 { format!("{error:.3}") } else { format!("{error:.0e}") }
}

fn input(case: Case, dtype: Dtype) -> String {
    match dtype {
        _ if case.error == 0.0 => "-".to_owned(),
        Dtype::F64 => format!("{:?}", case.x),
        _ => format!("{:?}", case.x as f32),
    }
}

fn verdict(places: &[Place], reports: &[Report]) -> String {
    let broken = reports.iter().filter(|report| !report.finding.passed());
    let mut lines: Vec<_> = broken.map(Report::to_string).collect();
    let checked: u64 = reports.iter().map(|report| report.finding.checked).sum();
    let isas = places.iter().map(Place::to_string).collect::<Vec<_>>().join(", ");
    lines.push(match reports.iter().map(|report| report.finding.violations).sum() {
        0_u64 => format!("The contract holds for all {checked} outputs on {isas}."),
        violations => format!("The contract is broken by {violations} of {checked} outputs on {isas}."),
    });
    lines.join("\n")
}
