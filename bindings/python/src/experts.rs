//! Mixtures of experts, over matrices that Python describes.

use nonlin::{Experts, FeedForward, Route, Router};
use pyo3::prelude::*;

use crate::addresses::dtype_of_code;
use crate::block::{Block, Description, linear, read, run_pass, write};
use crate::function::Function;

/// Routes each token and runs its experts. `router` is the weights, the bias, `top_k` and `renormalize`.
#[pyfunction]
pub fn experts_run(
    py: Python<'_>,
    blocks: Vec<PyRef<'_, Block>>,
    router: (Description, Option<Description>, usize, bool),
    threads: usize,
    ends: [Description; 2],
) -> PyResult<()> {
    let ((weights, bias, top_k, renormalize), [x, y]) = (router, ends);
    let blocks: Vec<FeedForward<'_>> = blocks.iter().map(|block| block.block()).collect();
    let (router, x, y) = (Router { linear: linear(weights, bias)?, top_k, renormalize }, read(x)?, write(y)?);
    run_pass(py, usize::MAX, threads, |scratch| Experts::new(&blocks)?.forward(&router, x, y, scratch))
}

/// Runs given routes. `stacked` is the number of experts, and each of the first one's matrices, in a block's order,
/// with the elements from there to the next expert's.
#[pyfunction]
pub fn stacked_experts_run(
    py: Python<'_>,
    function: &Function,
    stacked: (usize, [Option<(Description, usize)>; 6]),
    routes: (Vec<usize>, Vec<f32>),
    threads: usize,
    ends: [Description; 2],
) -> PyResult<()> {
    let ((count, stacked), (experts, weights), [x, y]) = (stacked, routes, ends);
    let size = stacked[0].map_or(Ok(0), |(up, _)| dtype_of_code(up.1).map(|dtype| dtype.size()))?;
    let of = |expert: usize, (mut matrix, stride): (Description, usize)| {
        matrix.0 += expert * stride * size;
        matrix
    };
    let block = |expert| Block::borrowing(function, stacked.map(|each| each.map(|each| of(expert, each))));
    let blocks = (0..count).map(block).collect::<PyResult<Vec<_>>>()?;
    let routes: Vec<_> =
        experts.into_iter().zip(weights).map(|(expert, weight)| Route { expert, weight }).collect();
    let (x, y) = (read(x)?, write(y)?);
    run_pass(py, usize::MAX, threads, |scratch| Experts::new(&blocks)?.forward_routed(&routes, x, y, scratch))
}
