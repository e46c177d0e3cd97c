//! Runs a job a tile at a time: read, compute, write.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish};
use nonlin::{Layout, Prelu};

use super::job::{Job, Operation};
use crate::atomic::cannot_write;
use crate::npy::{Buffer, Order, Stored, Tile, Writer, tiles};

#[derive(Default)]
struct Buffers<T> {
    input: Buffer<T>,
    second: Buffer<T>,
    grad: Buffer<T>,
    output: Vec<T>,
}

pub fn stream<T: Stored>(mut job: Job, file: &mut File, path: &Path) -> Result<()> {
    let header = job.output_header();
    let order = header.order;
    let mut writer = Writer::new(file, &header).with_context(|| cannot_write(path))?;
    let mut buffers = Buffers::<T>::default();
    let progress = ProgressBar::new(header.len() as u64).with_finish(ProgressFinish::AndClear);
    for tile in tiles(order.arrange(&job.shape), job.transposes(order)) {
        let written = compute(&mut job, tile, order, &mut buffers)?;
        writer.write_tile(&written, &buffers.output).with_context(|| cannot_write(path))?;
        progress.inc(written.len() as u64);
    }
    Ok(())
}

/// Fills `buffers.output` for one tile of the forward result, and says where in the file it goes.
fn compute<T: Stored>(job: &mut Job, tile: Tile, order: Order, buffers: &mut Buffers<T>) -> Result<Tile> {
    let rank = job.shape.len();
    let grad = job.grad.as_mut().map(|file| file.read_tile(&tile, order, &mut buffers.grad));
    let grad = grad.transpose()?;
    // The axis of size 2 that tells a gate's input or gradient from its value's.
    let pair = match job.operation {
        Operation::Packed { layout, .. } => Some(pair_position(layout, order, rank)),
        Operation::Gate { .. } => Some(0),
        _ => None,
    };
    let paired = pair.map(|position| tile.paired(position));
    let stored = paired.as_ref().filter(|_| matches!(job.operation, Operation::Packed { .. }));
    let x = job.input.read_tile(stored.unwrap_or(&tile), order, &mut buffers.input)?;
    let written = paired.filter(|_| grad.is_some());
    let out = &mut buffers.output;
    out.resize(written.as_ref().unwrap_or(&tile).len(), T::default());

    match &mut job.operation {
        Operation::Activation(activation) => match grad {
            None => activation.forward(x, out)?,
            Some(grad) => activation.backward(x, grad, out)?,
        },
        Operation::Prelu { slopes, axis } => {
            let position = axis.map(|axis| order.position(axis, rank));
            let slopes = slopes.read_tile(&tile.along(position), order, &mut buffers.second)?;
            let prelu = Prelu::new(slopes, tile.len_from(position.map_or(0, |at| at + 1)))?;
            match grad {
                None => prelu.forward(x, out)?,
                Some(grad) => prelu.backward(x, grad, out)?,
            }
        }
        Operation::Gate { gate, value } => {
            let value = value.read_tile(&tile, order, &mut buffers.second)?;
            match grad {
                None => gate.forward(x, value, out)?,
                Some(grad) => {
                    let (d_gate, d_value) = out.split_at_mut(x.len());
                    gate.backward(x, value, grad, d_gate, d_value)?;
                }
            }
        }
        Operation::Packed { gate, layout } => {
            let (width, layout) = packing_in_memory(&tile, *layout, pair_position(*layout, order, rank));
            match grad {
                None => gate.forward_packed(x, width, layout, out)?,
                Some(grad) => gate.backward_packed(x, width, layout, grad, out)?,
            }
        }
    }
    Ok(written.unwrap_or(tile))
}

/// A packed last axis is two axes, [2, width] or, interleaved, [width, 2]. This is where the one
/// of size 2 stands in storage order.
fn pair_position(layout: Layout, order: Order, rank: usize) -> usize {
    order.position(rank - 1, rank) + usize::from(layout == Layout::Interleaved)
}

/// The width and layout of a packed tile as it lies in memory. In Fortran order, whole blocks of
/// the leading axes alternate where C order has single elements or half rows.
fn packing_in_memory(tile: &Tile, layout: Layout, pair_position: usize) -> (usize, Layout) {
    match (tile.len_from(pair_position), layout) {
        (1, Layout::Interleaved | Layout::GateFirst) => (tile.len(), Layout::Interleaved),
        (block, Layout::Interleaved) => (block, Layout::GateFirst),
        (block, halves) => (block, halves),
    }
}
