//! Feed-forward blocks over matrices that Python describes. Our own Python code vouches for that memory.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hasher};

use nonlin::foreign::Function as Inner;
use nonlin::{
    FeedForward, Gradients, Linear, LinearGradients, Matrix, MatrixMut, PackedFeedForward, Scratch,
};
use pyo3::prelude::*;

use crate::addresses::{address, compute, dtype_of_code};
use crate::function::Function;
use crate::interrupt::interruptible;
use crate::{failure, value_error};

/// An address, a dtype's code, the rows and columns, and their strides in elements.
pub type Description = (usize, usize, usize, usize, usize, usize);

pub fn read((start, dtype, rows, columns, across, along): Description) -> PyResult<Matrix<'static>> {
    // SAFETY: the caller keeps the memory for as long as it uses the block.
    unsafe { Matrix::from_raw(address(start), dtype_of_code(dtype)?, [rows, columns], [across, along]) }
        .map_err(value_error)
}

pub fn write((start, dtype, rows, columns, across, along): Description) -> PyResult<MatrixMut<'static>> {
    // SAFETY: the caller gives each output memory of its own.
    unsafe { MatrixMut::from_raw(address(start), dtype_of_code(dtype)?, [rows, columns], [across, along]) }
        .map_err(value_error)
}

pub fn linear(weights: Description, bias: Option<Description>) -> PyResult<Linear<'static>> {
    let linear = Linear::new(read(weights)?);
    bias.map_or(Ok(linear), |bias| linear.with_bias_row(read(bias)?).map_err(value_error))
}

/// Runs a pass of about `work` multiply-adds on this thread's working memory.
pub fn run_pass(
    py: Python<'_>,
    work: usize,
    threads: usize,
    pass: impl FnOnce(&mut Scratch) -> nonlin::Result<()>,
) -> PyResult<()> {
    thread_local! {
        static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
    }
    // It is taken out, since a signal's handler may run a block too, and is freed if the pass fails.
    let mut scratch = SCRATCH.take().unwrap_or_default();
    interruptible(|| compute(py, work, threads, || pass(&mut scratch)))?;
    SCRATCH.set(Some(scratch));
    Ok(())
}

/// A hash of the matrix's product with a fixed vector, which is as quick as reading it. An edit that is large
/// enough to show in a product changes it.
#[pyfunction]
pub fn matrix_fingerprint(py: Python<'_>, matrix: Description) -> PyResult<u64> {
    let linear = Linear::new(read(matrix)?);
    // Multiples of the golden ratio never repeat.
    let probe: Vec<_> =
        (0..linear.inputs()).map(|index| (1.0 + (index as f64 * 0.618_033_988_75).fract()) as f32).collect();
    let (mut product, mut hasher) = (vec![0f32; linear.outputs()], DefaultHasher::new());
    run_pass(py, linear.inputs().saturating_mul(linear.outputs()), 0, |scratch| {
        let y = MatrixMut::new(&mut product, 1, linear.outputs())?;
        linear.forward(Matrix::new(&probe, 1, probe.len())?, y, scratch)
    })?;
    product.iter().for_each(|sum| hasher.write_u32(sum.to_bits()));
    Ok(hasher.finish())
}

enum Weights {
    Borrowed(Box<FeedForward<'static>>),
    Owned(Box<PackedFeedForward>),
}

/// A block. Its matrices come in the order up, down, gate, and then their biases.
#[pyclass(frozen, module = "nonlin._native")]
pub struct Block(Weights);

impl Block {
    pub fn borrowing(
        function: &Function,
        matrices: [Option<Description>; 6],
    ) -> PyResult<FeedForward<'static>> {
        let [Some(up), Some(down), gate, up_bias, gate_bias, down_bias] = matrices else {
            return Err(value_error("`up` and `down` are needed"));
        };
        let (up, down) = (linear(up, up_bias)?, linear(down, down_bias)?);
        let block = match (function.0, gate) {
            (Inner::Activation(activation), None) if gate_bias.is_none() => {
                FeedForward::plain(activation, up, down)
            }
            (Inner::Gate(function), Some(gate)) => {
                FeedForward::gated(function, linear(gate, gate_bias)?, up, down)
            }
            _ => return Err(value_error("a gate needs `gate`, and an activation takes none")),
        };
        block.map_err(value_error)
    }

    pub fn block(&self) -> FeedForward<'_> {
        match &self.0 {
            Weights::Borrowed(block) => **block,
            Weights::Owned(packed) => packed.block(),
        }
    }

    fn run(
        &self,
        py: Python<'_>,
        (x, threads): (Matrix<'_>, usize),
        pass: impl FnOnce(FeedForward<'_>, &mut Scratch) -> nonlin::Result<()>,
    ) -> PyResult<()> {
        let block = self.block();
        let weights = block.hidden().saturating_mul(block.inputs() + block.outputs());
        run_pass(py, x.shape()[0].saturating_mul(weights), threads, |scratch| pass(block, scratch))
    }
}

#[pymethods]
impl Block {
    #[new]
    pub fn new(function: &Function, matrices: [Option<Description>; 6]) -> PyResult<Self> {
        Ok(Self(Weights::Borrowed(Box::new(Self::borrowing(function, matrices)?))))
    }

    fn packed(&self, py: Python<'_>) -> PyResult<Self> {
        Ok(Self(Weights::Owned(Box::new(py.detach(|| self.block().try_packed()).map_err(failure)?))))
    }

    pub fn forward(
        &self,
        py: Python<'_>,
        threads: usize,
        x: Description,
        y: Description,
        saved: Option<Description>,
    ) -> PyResult<()> {
        let (x, y, saved) = (read(x)?, write(y)?, saved.map(write).transpose()?);
        self.run(py, (x, threads), |block, scratch| block.forward_matrix(x, y, saved, scratch))
    }

    /// `gradients` are those of `x` and then of the matrices.
    fn backward(
        &self,
        py: Python<'_>,
        threads: usize,
        inputs: [Description; 3],
        gradients: [Option<Description>; 7],
    ) -> PyResult<()> {
        let [x, saved, grad] = [read(inputs[0])?, read(inputs[1])?, read(inputs[2])?];
        let target = |index: usize| gradients[index].map(write).transpose();
        let layer =
            |weights, bias| PyResult::Ok(LinearGradients { weights: target(weights)?, bias: target(bias)? });
        let gradients = Gradients { x: target(0)?, up: layer(1, 4)?, down: layer(2, 6)?, gate: layer(3, 5)? };
        self.run(py, (x, threads), |block, scratch| block.backward(x, saved, grad, gradients, scratch))
    }
}
