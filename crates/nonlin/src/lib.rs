//! Activation functions and gates for neural networks: forward and backward, in f32, f64, bf16 and f16,
//! on the best vector instructions that the CPU has.
//!
//! [`FeedForward`] runs the whole block around an activation.
//!
//! Calls take slices and write to slices. They return errors as values, before writing anything.
//!
//! ```
//! use nonlin::{Activation, Gate, Layout};
//!
//! let x = [-10.0f32, 0.0, 1.0, f32::NEG_INFINITY];
//! let mut y = [0.0; 4];
//! Activation::Gelu.forward(&x, &mut y)?;
//! assert!((y[0] / -7.619853e-23 - 1.0).abs() < 1e-6); // The tail keeps its digits.
//! assert_eq!(y[3], 0.0);
//!
//! let from_config: Activation = "gelu_new".parse()?;
//! let mut dx = [0.0; 4];
//! from_config.backward(&x, &[1.0; 4], &mut dx)?;
//! assert_eq!(dx[1], 0.5);
//!
//! // One row: two gates, then two values.
//! let mut hidden = [0.0; 2];
//! Gate::SWIGLU.forward_packed(&[0.0f32, 100.0, 3.0, 2.0], 2, Layout::GateFirst, &mut hidden)?;
//! assert_eq!(hidden, [0.0, 200.0]);
//! # Ok::<(), nonlin::Error>(())
//! ```
//!
//! # Accuracy
//!
//! Errors are in units in the last place of the true result, over every finite input.
//!
//! | | f32 and f64 | bf16 and f16 |
//! |---|---|---|
//! | value | 4 | 0.51 |
//! | derivative | 8 | 0.51 |
//! | gated value | 6 | 0.51 |
//! | gated gradients | 10 | 0.51 |
//!
//! Near a derivative's root one machine epsilon of absolute error is allowed on top, and beside xIELU's roots
//! 2⁻⁹⁶·|n| in f64. A result below the smallest normal number may be zero. ±∞ gives the limit and NaN gives NaN.
//! On one instruction set, an element's bits depend on its inputs alone, apart from a NaN's sign and payload.
//!
//! # Threads
//!
//! Large calls are shared among [`num_threads`] threads, which [`set_num_threads`], [`with_threads`] and
//! `NONLIN_NUM_THREADS` limit. Once those settings have been read, an element-wise call that stays on one
//! thread never allocates.

mod activation;
mod dropout;
mod error;
mod feed_forward;
mod fit;
pub mod foreign;
mod gate;
pub mod init;
mod mixture;
#[cfg(feature = "ndarray")]
pub mod ndarray;
mod onnx;
mod output;
mod prelu;
mod quantized;
mod settings;
pub mod statistics;
mod stopping;
mod sums;
mod threads;
mod width;

pub use activation::Activation;
pub use dropout::AlphaDropout;
pub use error::Error;
pub use feed_forward::{
    Experts, FeedForward, Gradients, Linear, LinearGradients, PackedFeedForward, Route, Router, Scratch,
};
pub use fit::{Fitted, fit, fit_slices};
pub use gate::Gate;
pub use half::{bf16, f16};
pub use mixture::Mixture;
pub use nonlin_kernels::{About, Asymptote, Dtype, Element, Isa, Layout, Real, Role, UnknownName};
pub use nonlin_tiles::{Matrix, MatrixError, MatrixMut};
pub use onnx::Attribute;
pub use output::{
    Axis, BinaryCrossEntropy, BinaryWeights, Broadcast, CrossEntropy, Reduction, Softmax, SquaredError,
    Targets, Task, Weights,
};
pub use prelu::Prelu;
pub use quantized::{Byte, Quantization, Quantized};
pub use settings::{check_environment, isa, num_threads, set_num_threads, with_isa, with_threads};
pub use width::{BlockSize, MatchedWidth, WidthRule, matched_width};

/// The result of a call that checks its arguments.
pub type Result<T, E = Error> = std::result::Result<T, E>;
