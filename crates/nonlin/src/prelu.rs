use std::ops::Range;

use nonlin_kernels::Input::{self, Output, Slice};
use nonlin_kernels::{Function, Job, Kernel, Pass};

use crate::error::same_length;
use crate::settings::supported;
use crate::sums::{CHUNK, chunks, in_parts, total, widened};
use crate::threads::{for_each, run, threads_for};
use crate::{About, Activation, Broadcast, Element, Error, Result, Role};

/// Leaky ReLU with learned slopes: one in all, or one for each index of an axis.
///
/// It is linear on each side, so its second derivative is zero.
///
/// ```
/// use nonlin::Prelu;
///
/// // Shape [2, 2], with a slope for each column.
/// let prelu = Prelu::along(&[0.5f32, 0.25], &[2, 2], 1)?;
/// let x = [-2.0, -2.0, 3.0, -8.0];
/// let mut y = [0.0; 4];
/// prelu.forward(&x, &mut y)?;
/// assert_eq!(y, [-1.0, -0.5, 3.0, -2.0]);
///
/// let mut d_slopes = [0.0; 2];
/// prelu.slope_gradient(&x, &[1.0; 4], &mut d_slopes)?;
/// assert_eq!(d_slopes, [-2.0, -10.0]);
/// # Ok::<(), nonlin::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Prelu<'a, T> {
    slopes: &'a [T],
    inner: usize,
    /// The elements in the shape, if one was given.
    len: Option<usize>,
}

/// Elements whose slopes are spelled out on the stack at a time.
const SPELLED: usize = 1024;
/// The elements that a thread takes at a time.
const PIECE: usize = 32 * SPELLED;

impl Prelu<'_, f32> {
    /// What it is and where it is used.
    pub const ABOUT: About = About {
        formula: "x if x > 0, else ax, with a learned",
        range: "(−∞, ∞)",
        gradient: "0 only where a slope is; jumps from a to 1 at 0",
        cost: "a comparison and a product",
        roles: &[Role::Hidden],
        usual_choice: "face recognition, super-resolution and speech separation networks",
        mends: Some(("leaky_relu", "has one slope, fixed by hand, for every channel")),
    };
}

impl<'a, T: Element> Prelu<'a, T> {
    /// Element `i` has the slope `slopes[i / inner % slopes.len()]`.
    pub fn new(slopes: &'a [T], inner: usize) -> Result<Self> {
        let (argument, problem) = match (slopes.len(), inner) {
            (0, _) => ("slopes", "is empty, expected at least one slope"),
            (_, 0) => ("inner", "is 0, expected at least one element for each slope"),
            _ => return Ok(Self { slopes, inner, len: None }),
        };
        Err(Error::Shape { argument, problem: problem.to_owned() })
    }

    /// For a row-major array of this shape, with one slope or one for each index of `axis`.
    pub fn along(slopes: &'a [T], shape: &[usize], axis: usize) -> Result<Self> {
        let Some(&channels) = shape.get(axis) else {
            let problem = format!("is {axis}, expected one of the shape's {} axes", shape.len());
            return Err(Error::Shape { argument: "axis", problem });
        };
        if slopes.len() != 1 && slopes.len() != channels {
            let problem =
                format!("has {} elements, expected 1 or the {channels} of axis {axis}", slopes.len());
            return Err(Error::Shape { argument: "slopes", problem });
        }
        let product =
            |sizes: &[usize]| sizes.iter().fold(1usize, |product, &size| product.saturating_mul(size));
        Ok(Self { slopes, inner: product(&shape[axis + 1..]), len: Some(product(shape)) })
    }

    fn check(&self, x: &[T]) -> Result<()> {
        if let Some(len) = self.len {
            return same_length([("shape", len), ("x", x.len())]);
        }
        let (channels, inner) = (self.slopes.len(), self.inner);
        if x.len().is_multiple_of(channels.saturating_mul(inner)) {
            return Ok(());
        }
        let problem = format!("has {} elements, expected a multiple of {channels} slopes × {inner}", x.len());
        Err(Error::Shape { argument: "x", problem })
    }

    /// Writes the values to `y`.
    pub fn forward(&self, x: &[T], y: &mut [T]) -> Result<()> {
        self.check(x)?;
        same_length([("x", x.len()), ("y", y.len())])?;
        self.run(Slice(x), None, y);
        Ok(())
    }

    /// Replaces `x` with the values.
    pub fn forward_in_place(&self, x: &mut [T]) -> Result<()> {
        self.check(x)?;
        self.run(Output(0), None, x);
        Ok(())
    }

    /// Writes the gradient of `x` to `dx`.
    pub fn backward(&self, x: &[T], grad: &[T], dx: &mut [T]) -> Result<()> {
        self.check(x)?;
        same_length([("x", x.len()), ("grad", grad.len()), ("dx", dx.len())])?;
        self.run(Slice(x), Some(grad), dx);
        Ok(())
    }

    fn run(&self, x: Input<'_, T>, grad: Option<&[T]>, output: &mut [T]) {
        if let [slope] = self.slopes
            && let Ok(leaky) = Activation::LeakyRelu.with("alpha", slope.to_f64())
        {
            return match grad {
                Some(grad) => run(&leaky.function(), Pass::Backward, Job::new([x, Slice(grad)], [output])),
                None => run(&leaky.function(), Pass::Forward, Job::new([x], [output])),
            };
        }
        let pass = if grad.is_some() { Pass::BackwardWith } else { Pass::ForwardWith };
        let kernel = Kernel::new(&Function::Prelu, pass, supported());
        for_each(threads_for(output.len()), output.chunks_mut(PIECE).enumerate(), |(piece, output)| {
            let mut buffer = [T::default(); SPELLED];
            for (start, output) in (piece * PIECE..).step_by(SPELLED).zip(output.chunks_mut(SPELLED)) {
                let range = start..start + output.len();
                let slopes = Slice(self.spell(start, &mut buffer[..output.len()]));
                let x = if let Slice(x) = x { Slice(&x[range.clone()]) } else { x };
                kernel.run(match grad {
                    Some(grad) => Job::new([x, slopes, Slice(&grad[range])], [output]),
                    None => Job::new([x, slopes], [output]),
                });
            }
        });
    }

    /// Each element's slope, from `start` on.
    fn spell<'b>(&self, start: usize, buffer: &'b mut [T]) -> &'b [T] {
        Broadcast { values: self.slopes, inner: self.inner }.fill(start, buffer);
        buffer
    }

    /// Writes each slope's gradient, summed in f64 in an order that depends only on the shape.
    pub fn slope_gradient(&self, x: &[T], grad: &[T], d_slopes: &mut [f64]) -> Result<()> {
        self.check(x)?;
        same_length([("x", x.len()), ("grad", grad.len())])?;
        same_length([("slopes", self.slopes.len()), ("d_slopes", d_slopes.len())])?;
        d_slopes.fill(0.0);
        if let [d_slope] = d_slopes {
            *d_slope = in_parts(x.len(), |part| Terms::new(x, grad).sum(part));
        } else if !x.is_empty() {
            let threads = threads_for(x.len());
            let share = d_slopes.len().div_ceil(threads);
            for_each(threads, d_slopes.chunks_mut(share).enumerate(), |(index, d_slopes)| {
                self.add_channels(Terms::new(x, grad), index * share, d_slopes);
            });
        }
        Ok(())
    }

    /// Adds to the gradients of the channels from `first` on, one outer index after another.
    fn add_channels(&self, mut terms: Terms<'_, T>, first: usize, d_slopes: &mut [f64]) {
        let inner = self.inner;
        for start in (first * inner..terms.x.len()).step_by(self.slopes.len() * inner) {
            if inner == 1 {
                for (chunk, sums) in chunks(start..start + d_slopes.len()).zip(d_slopes.chunks_mut(CHUNK)) {
                    sums.iter_mut().zip(terms.of(chunk)).for_each(|(sum, term)| *sum += term);
                }
            } else {
                for (start, sum) in (start..).step_by(inner).zip(&mut *d_slopes) {
                    *sum += terms.sum(start..start + inner);
                }
            }
        }
    }
}

/// What each element adds to its slope's gradient.
struct Terms<'a, T> {
    x: &'a [T],
    grad: &'a [T],
    buffers: [[f64; CHUNK]; 2],
}

impl<'a, T: Element> Terms<'a, T> {
    fn new(x: &'a [T], grad: &'a [T]) -> Self {
        Self { x, grad, buffers: [[0.0; CHUNK]; 2] }
    }

    fn of(&mut self, chunk: Range<usize>) -> &[f64] {
        let [first, second] = &mut self.buffers;
        let terms = widened(&self.x[chunk.clone()], first);
        for (x, grad) in terms.iter_mut().zip(widened(&self.grad[chunk], second)) {
            *x = if *x > 0.0 { 0.0 } else { *x * *grad };
        }
        terms
    }

    fn sum(&mut self, range: Range<usize>) -> f64 {
        chunks(range).map(|chunk| total(self.of(chunk))).sum()
    }
}
