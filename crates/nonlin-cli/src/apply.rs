//! `nonlin apply`: transforms `.npy` files in bounded memory.

mod job;
mod stream;

use std::path::PathBuf;

use anyhow::Result;
use nonlin::Layout;
use serde_json::json;

use crate::function::{Parameter, parse_parameter};
use crate::npy::{shape_text, with_element_type};
use crate::{atomic, report};
use job::Job;
use stream::stream;

#[derive(clap::Args)]
pub struct Args {
    /// An activation or a gate (see `nonlin list`)
    name: String,
    /// The input; for a gate, the gate input or both inputs packed
    #[arg(value_name = "IN.npy")]
    input: PathBuf,
    /// A gate's value input, or the slopes of prelu
    #[arg(value_name = "VALUE.npy")]
    second: Option<PathBuf>,
    /// Where to write the result; it may be one of the inputs
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
    /// Run backward from this gradient of the result. A gate of two files
    /// writes both its gradients, stacked: d_gate, d_value = numpy.load(OUT)
    #[arg(long, value_name = "GRAD.npy", verbatim_doc_comment)]
    grad: Option<PathBuf>,
    /// How IN packs a gate's inputs along its last axis:
    /// gate_first, value_first or interleaved
    #[arg(long, conflicts_with = "second", verbatim_doc_comment)]
    layout: Option<Layout>,
    /// The axis along which the slopes of prelu run; -1 is the last
    #[arg(long, allow_negative_numbers = true)]
    axis: Option<isize>,
    /// A parameter, such as alpha=0.2 (repeatable)
    #[arg(long = "param", value_name = "NAME=NUMBER", value_parser = parse_parameter)]
    parameters: Vec<Parameter>,
    /// Report what was written as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let job = Job::new(args)?;
    let header = job.output_header();
    let path = &args.output;
    atomic::write(path, |file| with_element_type!(header.dtype, stream(job, file, path)))?;
    let text = if args.json {
        let output = path.to_string_lossy();
        report::json_text(&json!({ "output": output, "dtype": header.dtype.name(), "shape": header.shape }))
    } else {
        format!("wrote {}: {}, shape {}", report::shown_path(path), header.dtype, shape_text(&header.shape))
    };
    report::print_beside(path, &text)
}
