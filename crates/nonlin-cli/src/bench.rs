//! `nonlin bench`: speed and error of every function on a real tensor.

mod plain;

use std::hint::black_box;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::ProgressIterator;
use nonlin::{Activation, Prelu};
use nonlin_lab::verify::{activation_error, gate_error};
use serde_json::{Value, json};

use crate::function::{Function, INITIAL_SLOPE};
use crate::npy::{Reader, with_element_type};
use crate::report::{self, decimal, json_number};
use plain::Scalar;

const EMBEDDED_NAME: &str = "SmolLM2-135M's pre-activations";
const EMBEDDED_GATE: &[u8] = include_bytes!("../data/smollm2_gate.npy");
const EMBEDDED_VALUE: &[u8] = include_bytes!("../data/smollm2_value.npy");
const EMBEDDED_LEN: usize = 1 << 16;
/// How much of a user's file is read.
const MAX_LEN: usize = 1 << 20;
/// How many results are checked, since the reference is far slower than either loop.
const MAX_CHECKED: usize = 1 << 16;

const TIME_PER_LOOP: Duration = Duration::from_millis(25);
const MIN_ROUNDS: u32 = 3;
/// A short tensor is run repeatedly in each round, so that reading the clock costs nothing.
const MIN_ELEMENTS_PER_ROUND: usize = 1 << 16;

#[derive(clap::Args)]
pub struct Args {
    /// A tensor of float16, float32 or float64 [default: built-in pre-activations]
    #[arg(value_name = "FILE.npy")]
    file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

struct Row {
    function: Function,
    nanoseconds: f64,
    /// Absent for a function that has no plain loop.
    plain_nanoseconds: Option<f64>,
    error_ulp: f64,
}

impl Row {
    fn gain(&self) -> Option<f64> {
        self.plain_nanoseconds.map(|plain| plain / self.nanoseconds)
    }
}

pub fn run(args: &Args) -> Result<()> {
    let (mut input, value, limit) = match &args.file {
        Some(path) => (Reader::open(path)?, None, MAX_LEN),
        None => {
            let value = Reader::embedded(EMBEDDED_NAME, EMBEDDED_VALUE)?;
            (Reader::embedded(EMBEDDED_NAME, EMBEDDED_GATE)?, Some(value), EMBEDDED_LEN)
        }
    };
    let len = input.header.len().min(limit);
    ensure!(len > 0, "{} is an empty array, so there is nothing to time", input.name);
    let rows = nonlin::with_threads(1, || {
        with_element_type!(input.header.dtype, measure_all(&mut input, value, len))
    })?;
    if args.json {
        report::print_json(&to_json(&input, len, &rows))
    } else {
        report::print(&to_text(&input, len, &rows))
    }
}

fn measure_all<T: Scalar>(input: &mut Reader, value: Option<Reader>, len: usize) -> Result<Vec<Row>> {
    let x = input.read_first::<T>(len)?;
    let value = match value {
        Some(mut file) => file.read_first(len)?,
        None => [&x[len / 2..], &x[..len / 2]].concat(),
    };
    let mut y = x.clone();
    Function::all().into_iter().progress().map(|function| measure(function, &x, &value, &mut y)).collect()
}

fn measure<T: Scalar>(function: Function, x: &[T], value: &[T], y: &mut [T]) -> Result<Row> {
    let plain_nanoseconds = match plain::loop_for::<T>(function) {
        Some(plain) => Some(time(x.len(), &mut || {
            plain(black_box(x), value, black_box(y));
            Ok(())
        })?),
        None => None,
    };
    let slope = [T::from_f64(INITIAL_SLOPE)];
    let nanoseconds = time(x.len(), &mut || {
        let (x, y) = black_box((x, &mut *y));
        Ok(match function {
            Function::Activation(activation) => activation.forward(x, y),
            Function::Prelu => Prelu::new(&slope, x.len())?.forward(x, y),
            Function::Gate(gate) => gate.forward(x, value, y),
        }?)
    })?;
    let [x, value, y] = [x, value, y].map(checked_sample);
    let error_ulp = match function {
        Function::Activation(activation) => activation_error(activation, &x, &y),
        Function::Prelu => activation_error(Activation::LeakyRelu.with("alpha", INITIAL_SLOPE)?, &x, &y),
        Function::Gate(gate) => gate_error(gate, &x, &value, &y),
    };
    Ok(Row { function, nanoseconds, plain_nanoseconds, error_ulp })
}

fn checked_sample<T: Copy>(elements: &[T]) -> Vec<T> {
    elements.iter().copied().step_by(elements.len().div_ceil(MAX_CHECKED)).collect()
}

/// Nanoseconds per element in the fastest round, the one that other programs disturbed least.
fn time(len: usize, call: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
    let calls = MIN_ELEMENTS_PER_ROUND.div_ceil(len);
    let (began, mut rounds, mut fastest) = (Instant::now(), 0, Duration::MAX);
    while rounds < MIN_ROUNDS || began.elapsed() < TIME_PER_LOOP {
        let round = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        fastest = fastest.min(round.elapsed());
        rounds += 1;
    }
    Ok(fastest.as_secs_f64() * 1e9 / (calls * len) as f64)
}

fn to_text(input: &Reader, len: usize, rows: &[Row]) -> String {
    let cells = rows.iter().map(|row| {
        vec![
            row.function.name().to_owned(),
            decimal(row.nanoseconds, 3),
            decimal(1.0 / row.nanoseconds, 2),
            row.plain_nanoseconds.map_or("-".into(), |plain| decimal(plain, 3)),
            row.gain().map_or("-".into(), |gain| format!("{gain:.1}x")),
            decimal(row.error_ulp, 2),
        ]
    });
    let header = ["name", "ns/value", "Gvalues/s", "plain ns", "gain", "error (ULP)"];
    let part = if len < input.header.len() { "the first " } else { "" };
    format!(
        "Instruction set: {}, one thread\nData: {part}{len} {} values of {}\n\n{}\n\n\
         plain: the formula in an ordinary loop over the standard library's functions.\n\
         error: the worst of {} results, in units in the last place of the true one.",
        nonlin::isa(),
        input.header.dtype,
        nonlin_lab::page::printable(&input.name),
        report::numeric_table(&header, cells.collect()),
        checked_len(len),
    )
}

fn checked_len(len: usize) -> usize {
    len.div_ceil(len.div_ceil(MAX_CHECKED))
}

fn to_json(input: &Reader, len: usize, rows: &[Row]) -> Value {
    let functions = rows.iter().map(|row| {
        json!({
            "name": row.function.name(),
            "kind": row.function.kind(),
            "ns_per_value": row.nanoseconds,
            "values_per_second": 1e9 / row.nanoseconds,
            "plain_ns_per_value": row.plain_nanoseconds,
            "gain": row.gain(),
            "error_ulp": json_number(row.error_ulp),
        })
    });
    json!({
        "isa": nonlin::isa().name(),
        "threads": 1,
        "data": input.name,
        "dtype": input.header.dtype.name(),
        "values": len,
        "values_checked": checked_len(len),
        "functions": functions.collect::<Value>(),
    })
}
