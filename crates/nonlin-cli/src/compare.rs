//! `nonlin compare`: trains small networks on a table, and says which activation did best.

mod account;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nonlin_lab::comparison::{Design, Report, Study};
use nonlin_lab::trainer::{self, Dataset, Recipe};

use crate::{atomic, report, table};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// A table with a header row [default: a generated regression]
    #[arg(value_name = "TABLE.csv")]
    table: Option<PathBuf>,
    /// The activations and gates to compare; NAME:KEY=NUMBER sets a parameter
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "relu,gelu,silu,geglu,swiglu")]
    activations: Vec<String>,
    /// How many seeds to score, each with its own split
    #[arg(long, value_name = "N", default_value_t = 8)]
    seeds: usize,
    /// The first of them
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u32,
    /// The learning rates to choose from
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "0.0002,0.001,0.005,0.03,0.2")]
    learning_rates: Vec<f64>,
    /// Write a page with learning curves and intervals
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: table::Options,
    #[command(flatten)]
    network: Network,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Network")]
struct Network {
    /// The feed-forward blocks
    #[arg(long, value_name = "N", default_value_t = Recipe::default().depth)]
    depth: usize,
    /// The features between the blocks
    #[arg(long, value_name = "N", default_value_t = Recipe::default().width)]
    width: usize,
    /// A plain block's hidden units, which a gated block matches in parameters [default: 4 × width]
    #[arg(long, value_name = "N")]
    hidden: Option<usize>,
    /// Let each block replace its input
    #[arg(long)]
    plain: bool,
    /// Let each block add to its input [default]
    #[arg(long, conflicts_with = "plain")]
    residual: bool,
    /// The updates in a run [default: 12 passes over the rows, but from 200 to 1000]
    #[arg(long, value_name = "N")]
    steps: Option<usize>,
    /// The rows in an update
    #[arg(long, value_name = "N", default_value_t = Recipe::default().batch)]
    batch: usize,
    /// AdamW's decay of the weights
    #[arg(long, value_name = "X", default_value_t = Recipe::default().weight_decay)]
    weight_decay: f64,
}

impl Network {
    fn recipe(&self) -> Recipe {
        let Self { depth, width, hidden, plain, residual, steps, batch, weight_decay } = *self;
        let hidden = hidden.unwrap_or(width.saturating_mul(4));
        Recipe { depth, width, hidden, residual: residual || !plain, steps, batch, weight_decay }
    }
}

pub fn run(args: &Args) -> Result<()> {
    let activations = args.activations.iter().map(|name| name.trim());
    activations.clone().try_for_each(|name| trainer::function_of(name).map(drop))?;
    let seeds = (u64::from(args.seed)..).take(args.seeds);
    let study = Study::new(Design::new(activations, seeds, args.learning_rates.iter().copied()))?;
    let Some(page) = &args.html else {
        return conduct(args, study).map(drop);
    };
    let resolved = |path: &PathBuf| path.canonicalize().ok();
    let is_table = resolved(page).is_some_and(|page| args.table.as_ref().and_then(resolved) == Some(page));
    ensure!(!is_table, "{}: it is the table", atomic::cannot_write(page));
    // The file is opened first, so that a bad path costs no training.
    atomic::write(page, |file| {
        file.write_all(conduct(args, study)?.html().as_bytes()).with_context(|| atomic::cannot_write(page))
    })
}

/// Reads, trains and prints.
fn conduct(args: &Args, study: Study) -> Result<Report> {
    let (data, origin) = match &args.table {
        Some(path) => table::read(path, &args.options).map(|(data, origin)| (data, Some(origin)))?,
        None => (Dataset::generated(), None),
    };
    let recipe = args.network.recipe();
    let bar = ProgressBar::new(study.total_runs() as u64).with_finish(ProgressFinish::AndClear);
    bar.set_style(ProgressStyle::with_template("{bar:32} {pos}/{len} runs {eta:>4} left")?);
    bar.tick();
    let mut found = trainer::compare(&data, &recipe, study, move || bar.inc(1))?;
    found.notes.extend(account::notes(&data, origin.as_ref(), &recipe));
    let text = if args.json {
        report::json_text(&account::to_json(&found, &data, origin.as_ref(), &recipe))
    } else {
        found.to_string().trim_end().to_owned()
    };
    args.html.as_ref().map_or_else(|| report::print(&text), |page| report::print_beside(page, &text))?;
    Ok(found)
}
