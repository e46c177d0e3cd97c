//! What `apply` was asked to do, with every file opened and checked before anything is written.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nonlin::{Activation, Gate, Layout};

use super::Args;
use crate::function::Function;
use crate::npy::{Header, Order, Reader, shape_text};

pub enum Operation {
    Activation(Activation),
    /// With no axis, there is one slope for all.
    Prelu {
        slopes: Reader,
        axis: Option<usize>,
    },
    Gate {
        gate: Gate,
        value: Reader,
    },
    Packed {
        gate: Gate,
        layout: Layout,
    },
}

pub struct Job {
    pub input: Reader,
    pub operation: Operation,
    pub grad: Option<Reader>,
    /// The shape of the forward result, which is the shape that is cut into tiles.
    pub shape: Vec<usize>,
}

impl Job {
    pub fn new(args: &Args) -> Result<Self> {
        let function = Function::named(&args.name, &args.parameters)?;
        let input = Reader::open(&args.input)?;
        let operation = operation(function, args, &input)?;
        let shape = match operation {
            Operation::Packed { .. } => halved_shape(&input)?,
            _ => input.header.shape.clone(),
        };
        let grad = args.grad.as_deref().map(|path| open_shaped(path, &input, &shape, "the result"));
        Ok(Self { grad: grad.transpose()?, input, operation, shape })
    }

    pub fn output_header(&self) -> Header {
        let input = &self.input.header;
        let (shape, order) = match (&self.operation, &self.grad) {
            (_, None) => (self.shape.clone(), input.order),
            // In C order each of the two gradients is contiguous.
            (Operation::Gate { .. }, Some(_)) => ([&[2], &self.shape[..]].concat(), Order::C),
            (_, Some(_)) => (input.shape.clone(), input.order),
        };
        Header::new(input.dtype, shape, order)
    }

    /// Whether any file is stored in another order than `order`.
    pub fn transposes(&self, order: Order) -> bool {
        let value = match &self.operation {
            Operation::Gate { value, .. } => Some(value),
            _ => None,
        };
        let files = [Some(&self.input), value, self.grad.as_ref()];
        files.into_iter().flatten().any(|file| file.header.order != order)
    }
}

fn operation(function: Function, args: &Args, input: &Reader) -> Result<Operation> {
    let name = function.name();
    let gate = match function {
        Function::Prelu => return prelu(args, input),
        _ if args.axis.is_some() => bail!("--axis is for prelu, not for {name}"),
        Function::Activation(activation) if args.second.is_none() && args.layout.is_none() => {
            return Ok(Operation::Activation(activation));
        }
        Function::Activation(activation) => Gate::new(activation),
        Function::Gate(gate) => gate,
    };
    match (&args.second, args.layout) {
        (Some(path), _) => {
            let value = open_shaped(path, input, &input.header.shape, &input.name)?;
            Ok(Operation::Gate { gate, value })
        }
        (None, Some(layout)) => Ok(Operation::Packed { gate, layout }),
        (None, None) => bail!(
            "{name} is a gate: give a second file with its value input, or say how {} is packed with --layout ({})",
            input.name,
            Layout::ALL.map(Layout::name).join(", ")
        ),
    }
}

fn prelu(args: &Args, input: &Reader) -> Result<Operation> {
    let path = args.second.as_deref();
    let slopes = open_alike(path.context("prelu needs a second file, with its slopes")?, input)?;
    let (shape, count) = (&input.header.shape, slopes.header.len());
    let axis = args.axis.map(|axis| resolve_axis(axis, input)).transpose()?;
    if count == 1 {
        return Ok(Operation::Prelu { slopes, axis: None });
    }
    ensure!(
        slopes.header.shape.iter().filter(|&&size| size != 1).count() == 1,
        "the slopes must be a vector, but {} has shape {}",
        slopes.name,
        shape_text(&slopes.header.shape)
    );
    let axis = axis.with_context(|| {
        format!(
            "{} holds {count} slopes: say with --axis which axis of {} they run along",
            slopes.name,
            shape_text(shape)
        )
    })?;
    ensure!(
        shape[axis] == count,
        "{} holds {count} slopes, but axis {axis} of the shape {} needs {} or 1",
        slopes.name,
        shape_text(shape),
        shape[axis]
    );
    Ok(Operation::Prelu { slopes, axis: Some(axis) })
}

fn resolve_axis(axis: isize, input: &Reader) -> Result<usize> {
    let shape = &input.header.shape;
    let index = if axis < 0 { shape.len().checked_add_signed(axis) } else { Some(axis.unsigned_abs()) };
    index.filter(|&index| index < shape.len()).with_context(|| {
        format!("--axis {axis} is out of range: {} has shape {}", input.name, shape_text(shape))
    })
}

fn halved_shape(packed: &Reader) -> Result<Vec<usize>> {
    match packed.header.shape.split_last() {
        Some((last, leading)) if last % 2 == 0 => Ok([leading, &[last / 2]].concat()),
        _ => bail!(
            "a packed gate needs a last axis of even length, but {} has shape {}",
            packed.name,
            shape_text(&packed.header.shape)
        ),
    }
}

/// Opens a file that must have the element type of `input`.
fn open_alike(path: &Path, input: &Reader) -> Result<Reader> {
    let file = Reader::open(path)?;
    let (found, expected) = (file.header.dtype, input.header.dtype);
    ensure!(
        found == expected,
        "{} has dtype {found} but {} has {expected}; convert one with astype",
        file.name,
        input.name
    );
    Ok(file)
}

/// Opens a file that must also have `shape`, the shape of `model`.
fn open_shaped(path: &Path, input: &Reader, shape: &[usize], model: &str) -> Result<Reader> {
    let file = open_alike(path, input)?;
    ensure!(
        file.header.shape == shape,
        "{} has shape {} but must match {model}, whose shape is {}",
        file.name,
        shape_text(&file.header.shape),
        shape_text(shape)
    );
    Ok(file)
}
