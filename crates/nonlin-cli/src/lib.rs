//! The `nonlin` command as a library, so that other front ends can offer it too.

mod apply;
mod atomic;
mod bench;
mod compare;
mod cuda_source;
mod function;
mod list;
mod npy;
mod plot;
mod report;
mod table;
mod trace;
mod verify;
mod width;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

pub use atomic::write_bytes;
use clap::Parser;
use nonlin_lab::page::printable;

const SUCCESS: u8 = 0;
const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;

/// Fast, accurate activation functions.
#[derive(Parser)]
#[command(name = "nonlin", bin_name = "nonlin", version)]
enum Command {
    /// Time every activation and gate on a real tensor, and measure its error
    Bench(bench::Args),
    /// Apply an activation or a gate to .npy files
    Apply(apply::Args),
    /// Measure the accuracy contract on this machine
    Verify(verify::Args),
    /// Describe each activation and gate, and how each improves on the last
    List(list::Args),
    /// Draw values and derivatives to an SVG file
    Plot(plot::Args),
    /// Print values, derivatives and central differences at given points
    Trace(trace::Args),
    /// Find the hidden width at which a gated block is as large as a plain one
    Width(width::Args),
    /// Find which activation learns a table best, at matched cost
    Compare(Box<compare::Args>),
    /// Print a kernel as CUDA C++ that needs nothing else
    CudaSource(cuda_source::Args),
}

/// Runs the command and returns its exit status. `args` starts with the program's name.
///
/// It never ends the process and installs no signal handler.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    let mut args: Vec<OsString> = args.into_iter().collect();
    if args.get(1).is_some_and(|command| command == "trace") {
        trace::shield_negative_numbers(&mut args);
    }
    match Command::try_parse_from(args) {
        Ok(command) => execute(command).unwrap_or_else(|error| explain(&error)),
        Err(help) if !help.use_stderr() => {
            let _ = help.print();
            SUCCESS
        }
        Err(usage) => {
            // The message quotes the arguments, which a shell may have taken from file names.
            let lines: Vec<_> = usage.to_string().split('\n').map(printable).collect();
            // With the stream closed there is nobody left to tell.
            let _ = write!(io::stderr(), "{}", lines.join("\n"));
            BAD_USAGE
        }
    }
}

fn execute(command: Command) -> anyhow::Result<u8> {
    nonlin::check_environment()?;
    match command {
        Command::Bench(args) => bench::run(&args)?,
        Command::Apply(args) => apply::run(&args)?,
        Command::Verify(args) => {
            return Ok(if verify::run(args)? == ExitCode::SUCCESS { SUCCESS } else { FAILURE });
        }
        Command::List(args) => list::run(&args)?,
        Command::Plot(args) => plot::run(&args)?,
        Command::Trace(args) => trace::run(&args)?,
        Command::Width(args) => width::run(&args)?,
        Command::Compare(args) => compare::run(&args)?,
        Command::CudaSource(args) => cuda_source::run(&args)?,
    }
    Ok(SUCCESS)
}

fn explain(error: &anyhow::Error) -> u8 {
    let _ = writeln!(io::stderr(), "error: {}", printable(&format!("{error:#}")));
    FAILURE
}
