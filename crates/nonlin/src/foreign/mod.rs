//! Calls on raw addresses, with the element type as a value, for interfaces to other languages.
//!
//! An output of an element-wise pass may be the very same array as an input. Any other overlap with an
//! output is an error, as is a null or misaligned address.
//!
//! # Safety
//!
//! Each address must point to as many elements as the call says, outputs must be writable, and
//! nothing else may write an input or touch an output during the call.

use std::array;

use nonlin_kernels::{Input, Job, Pass};

pub use crate::stopping::with_interruption;
use crate::threads::run;
pub use crate::threads::{HostThreads, with_host_threads};
use crate::{Activation, Dtype, Element, Error, Gate, Layout, Mixture, Prelu, Result, bf16, f16};

/// Where an array starts.
pub type Address = *mut u8;

/// Evaluates `$body` with `$T` as the type that `$dtype` names.
macro_rules! typed {
    ($dtype:expr, $T:ident => $body:expr) => {
        typed!($dtype, $T => $body, F32 f32, F64 f64, Bf16 bf16, F16 f16)
    };
    ($dtype:expr, $T:ident => $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {$(
            Dtype::$variant => {
                type $T = $type;
                $body
            }
        )*}
    };
}

mod operation;
mod output;
mod random;
mod span;
mod statistics;

pub use operation::Operation;
pub use output::{Loss, LossArrays};
pub use random::{alpha_dropout, fill};
use span::Span;
pub use statistics::Observed;

/// An activation or a gate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// A function of one array.
    Activation(Activation),
    /// A function of a gate and a value.
    Gate(Gate),
}

/// Which derivative a pass computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// As [`Activation::forward`] and [`Gate::forward`].
    Forward,
    /// As [`Activation::backward`] and [`Gate::backward`].
    Backward,
    /// As [`Activation::second_derivative`] and [`Gate::second_derivative`].
    Second,
}

impl Function {
    /// What the back ends know it as.
    #[doc(hidden)]
    #[inline(always)]
    pub fn definition(self) -> nonlin_kernels::Function {
        match self {
            Self::Activation(activation) => activation.function(),
            Self::Gate(gate) => gate.function(),
        }
    }

    #[inline]
    fn pass(self, order: Order) -> (Pass, &'static [&'static str]) {
        match (self, order) {
            (Self::Activation(_), Order::Forward) => (Pass::Forward, &["x", "y"]),
            (Self::Activation(_), Order::Backward) => (Pass::Backward, &["x", "grad", "dx"]),
            (Self::Activation(_), Order::Second) => (Pass::Second, &["x", "grad", "out"]),
            (Self::Gate(_), Order::Forward) => (Pass::Gated, &["gate", "value", "y"]),
            (Self::Gate(_), Order::Backward) => {
                (Pass::GatedBackward, &["gate", "value", "grad", "d_gate", "d_value"])
            }
            (Self::Gate(_), Order::Second) => {
                (Pass::GatedSecond, &["gate", "value", "grad", "gate_gate", "gate_value"])
            }
        }
    }

    /// The names of a pass's inputs and of its outputs.
    #[inline]
    pub fn operands(self, order: Order) -> (&'static [&'static str], &'static [&'static str]) {
        let (pass, names) = self.pass(order);
        names.split_at(pass.inputs())
    }

    /// Runs a pass over arrays of `len` elements: its [inputs, then its outputs](Self::operands).
    ///
    /// # Safety
    /// See [the module](self#safety).
    #[inline]
    pub unsafe fn run(self, order: Order, dtype: Dtype, len: usize, addresses: &[Address]) -> Result<()> {
        let (pass, names) = self.pass(order);
        check_count(names, addresses)?;
        let function = self.definition();
        // SAFETY: passed on from the caller.
        typed!(dtype, T => unsafe {
            let job = match pass.inputs() {
                1 => job::<T, 1, 1>(names, addresses, len),
                2 => job::<T, 2, 1>(names, addresses, len),
                _ => job::<T, 3, 2>(names, addresses, len),
            };
            run(&function, pass, job?);
        });
        Ok(())
    }

    /// The gradient of a learned parameter, from the inputs of the backward pass.
    ///
    /// # Safety
    /// See [the module](self#safety).
    pub unsafe fn parameter_gradient(
        self,
        name: &str,
        dtype: Dtype,
        len: usize,
        addresses: &[Address],
    ) -> Result<f64> {
        let names = self.operands(Order::Backward).0;
        check_count(names, addresses)?;
        typed!(dtype, T => {
            let input = |index: usize| {
                // SAFETY: passed on from the caller.
                Span::<T>::new(names[index], addresses[index], len).map(|span| unsafe { span.read() })
            };
            match self {
                Self::Activation(activation) => activation.parameter_gradient(name, input(0)?, input(1)?),
                Self::Gate(gate) => gate.parameter_gradient(name, input(0)?, input(1)?, input(2)?),
            }
        })
    }
}

/// The arrays of a pass that is forward, or backward if there is a `grad`.
#[derive(Clone, Copy, Debug)]
pub struct Operands {
    /// The type of the elements.
    pub dtype: Dtype,
    /// The elements in `x`.
    pub len: usize,
    /// The forward pass's input.
    pub x: Address,
    /// The gradient of the forward pass's output.
    pub grad: Option<Address>,
    /// What is written.
    pub out: Address,
}

impl Operands {
    /// As [`Gate::forward_packed`] or [`Gate::backward_packed`]. `out` may overlap nothing.
    ///
    /// # Safety
    /// See [the module](self#safety).
    pub unsafe fn packed(self, gate: Gate, width: usize, layout: Layout) -> Result<()> {
        let half = self.len / 2;
        // SAFETY: passed on from the caller, and `out` is apart from the inputs.
        typed!(self.dtype, T => unsafe {
            let out = Span::<T>::new("out", self.out, if self.grad.is_some() { self.len } else { half })?;
            let x = out.apart("x", self.x, self.len)?;
            match self.grad {
                Some(grad) => gate.backward_packed(x, width, layout, out.apart("grad", grad, half)?, out.write()),
                None => gate.forward_packed(x, width, layout, out.write()),
            }
        })
    }

    /// As [`Prelu::forward`] or [`Prelu::backward`]. Only the forward pass may be in place.
    ///
    /// # Safety
    /// See [the module](self#safety).
    pub unsafe fn prelu(self, slopes: Address, channels: usize, inner: usize) -> Result<()> {
        if self.len == 0 {
            return Ok(());
        }
        // SAFETY: passed on from the caller, and `out` is apart from the inputs that are borrowed.
        typed!(self.dtype, T => unsafe {
            let out = Span::<T>::new("out", self.out, self.len)?;
            let prelu = Prelu::new(out.apart("slopes", slopes, channels)?, inner)?;
            let x = || out.apart("x", self.x, self.len);
            match self.grad {
                Some(grad) => prelu.backward(x()?, out.apart("grad", grad, self.len)?, out.write()),
                None if self.x == self.out => prelu.forward_in_place(out.write()),
                None => prelu.forward(x()?, out.write()),
            }
        })
    }

    /// As [`Mixture::forward`] or [`Mixture::backward`]. `out` may overlap nothing.
    ///
    /// # Safety
    /// See [the module](self#safety).
    pub unsafe fn mixture(self, mixture: Mixture<'_>, d_weights: &mut [f64]) -> Result<()> {
        // SAFETY: passed on from the caller, and `out` is apart from the inputs.
        typed!(self.dtype, T => unsafe {
            let out = Span::<T>::new("out", self.out, self.len)?;
            let x = out.apart("x", self.x, self.len)?;
            match self.grad {
                Some(grad) => mixture.backward(x, out.apart("grad", grad, self.len)?, out.write(), d_weights),
                None => mixture.forward(x, out.write()),
            }
        })
    }

    /// As [`Prelu::slope_gradient`]. It needs `grad`, and `out` holds an f64 for each channel.
    ///
    /// # Safety
    /// See [the module](self#safety).
    pub unsafe fn slope_gradient(self, slopes: Address, channels: usize, inner: usize) -> Result<()> {
        let out = Span::<f64>::new("out", self.out, channels)?;
        // SAFETY: passed on from the caller, and `out` is apart from the inputs.
        typed!(self.dtype, T => unsafe {
            if self.len == 0 {
                out.write().fill(0.0);
                return Ok(());
            }
            let grad = out.apart("grad", self.grad.unwrap_or_default(), self.len)?;
            let prelu = Prelu::<T>::new(out.apart("slopes", slopes, channels)?, inner)?;
            prelu.slope_gradient(out.apart("x", self.x, self.len)?, grad, out.write())
        })
    }
}

#[inline]
fn check_count(names: &[&str], addresses: &[Address]) -> Result<()> {
    if names.len() == addresses.len() {
        return Ok(());
    }
    let problem = format!("has {} entries, expected {}", addresses.len(), names.join(", "));
    Err(Error::Shape { argument: "addresses", problem })
}

/// # Safety
/// See [the module](self#safety). There is a name and an address for each input and then each output.
#[inline(always)]
unsafe fn job<'a, T: Element, const I: usize, const O: usize>(
    names: &[&'static str],
    addresses: &[Address],
    len: usize,
) -> Result<Job<'a, T>> {
    let span = |index: usize| Span::<T>::new(names[index], addresses[index], len);
    let mut outputs = [span(I)?; O];
    if O == 2 {
        outputs[O - 1] = span(I + 1)?;
        outputs[0].check_apart(outputs[O - 1])?;
    }
    let mut inputs = [Input::Output(0); I];
    for (index, input) in inputs.iter_mut().enumerate() {
        let span = span(index)?;
        *input = match outputs.iter().position(|output| output.start == span.start) {
            Some(same) => Input::Output(same),
            None => {
                outputs.iter().try_for_each(|output| output.check_apart(span))?;
                // SAFETY: passed on from the caller, and no output overlaps it.
                Input::Slice(unsafe { span.read() })
            }
        };
    }
    // SAFETY: passed on from the caller, and each output is apart from every other slice.
    Ok(Job::new(inputs, array::from_fn::<_, O, _>(|index| unsafe { outputs[index].write() })))
}
