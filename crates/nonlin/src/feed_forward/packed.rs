//! A block that owns its weights.

use nonlin_kernels::Function;
use nonlin_tiles::{Buffer, Engine, filled};

use super::{FeedForward, Linear, Scratch, stoppable};
use crate::activation::is_off_below_zero;
use crate::settings::supported;
use crate::{Dtype, Element, Matrix, MatrixMut, Result};

#[derive(Debug)]
struct OwnedMatrix {
    buffer: Buffer,
    dtype: Dtype,
    shape: [usize; 2],
}

impl OwnedMatrix {
    fn new(matrix: Matrix<'_>) -> Self {
        let (mut buffer, dtype, shape) = (Buffer::default(), matrix.dtype(), matrix.shape());
        Engine::new(supported()).copy(matrix, buffer.matrix(dtype, shape));
        Self { buffer, dtype, shape }
    }

    fn view(&self) -> Matrix<'_> {
        self.buffer.written_matrix(self.dtype, self.shape)
    }
}

#[derive(Debug)]
struct OwnedLinear {
    weights: OwnedMatrix,
    /// Whether the weights are stored [in, out].
    by_input: bool,
    bias: Option<OwnedMatrix>,
}

impl OwnedLinear {
    fn new(Linear { weights, bias }: Linear<'_>, by_input: bool) -> Self {
        let weights = OwnedMatrix::new(if by_input { weights.transposed() } else { weights });
        Self { weights, by_input, bias: bias.map(OwnedMatrix::new) }
    }

    fn view(&self) -> Linear<'_> {
        let weights = if self.by_input { self.weights.view().transposed() } else { self.weights.view() };
        Linear { weights, bias: self.bias.as_ref().map(OwnedMatrix::view) }
    }
}

/// A copy of a [`FeedForward`], from [`packed`](FeedForward::packed).
#[derive(Debug)]
pub struct PackedFeedForward {
    function: Function,
    first: Vec<OwnedLinear>,
    down: OwnedLinear,
}

impl FeedForward<'_> {
    /// An owned copy. If the activation is exactly zero for negative input, as ReLU is, then the down projection
    /// skips the units that are zero, whenever there are enough of them for that to be faster.
    ///
    /// # Panics
    /// If memory runs out.
    pub fn packed(&self) -> PackedFeedForward {
        self.try_packed().unwrap_or_else(|error| panic!("{error}"))
    }

    /// As [`packed`](Self::packed), with an error if memory runs out.
    pub fn try_packed(&self) -> Result<PackedFeedForward> {
        stoppable(|| {
            let first = self.first().iter().map(|&linear| OwnedLinear::new(linear, false)).collect();
            // Skipping would hide an infinite or NaN weight.
            let skips_zeros = is_off_below_zero(&self.function) && is_finite(self.down.weights);
            Ok(PackedFeedForward {
                function: self.function,
                first,
                down: OwnedLinear::new(self.down, skips_zeros),
            })
        })
    }
}

fn is_finite(matrix: Matrix<'_>) -> bool {
    let (engine, [rows, columns]) = (Engine::new(supported()), matrix.shape());
    let mut numbers = filled(0f32, columns);
    (0..rows).all(|row| {
        engine.copy(
            matrix.rows(row..row + 1),
            MatrixMut::new(&mut numbers, 1, columns).expect("that is its shape"),
        );
        numbers.iter().fold(true, |finite, number| finite & number.is_finite())
    })
}

impl PackedFeedForward {
    /// The block, with all its calls.
    pub fn block(&self) -> FeedForward<'_> {
        FeedForward {
            function: self.function,
            first: [self.first[0].view(), self.first[self.first.len() - 1].view()],
            is_gated: self.first.len() == 2,
            down: self.down.view(),
            skips_zeros: self.down.by_input,
        }
    }

    /// As [`FeedForward::forward`].
    pub fn forward<T: Element>(&self, x: &[T], y: &mut [T], scratch: &mut Scratch) -> Result<()> {
        self.block().forward(x, y, scratch)
    }
}
