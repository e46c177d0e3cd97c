//! nonlin's activations and gates on NVIDIA GPUs from Ampere on, in f32, bf16 and f16.
//!
//! Each formula is recorded from its Rust definition as CUDA C, and NVRTC compiles it on first use. Building this
//! crate needs no CUDA toolkit.
//!
//! ```no_run
//! use nonlin::{Dtype, Gate};
//! use nonlin_cuda::{Direction, Kernel, Recipe};
//!
//! # let (stream, gate, value, y, len) = (std::ptr::null_mut(), 0, 0, 0, 0);
//! let kernel = Kernel::load(Recipe::new(Gate::SWIGLU, Direction::Forward, Dtype::Bf16), 0)?;
//! // SAFETY: each address holds `len` bf16 on device 0.
//! unsafe { kernel.launch(stream, len, &[gate, value, y])? };
//! # Ok::<(), nonlin_cuda::Error>(())
//! ```

mod check;
mod compile;
mod device;
mod error;
mod geometry;
mod kernel;
mod nvrtc;
mod recipe;
mod record;
mod source;
mod staging;

pub use compile::{Compiled, compile};
pub use device::device_count;
pub use error::Error;
pub use kernel::{Address, Kernel, Stream};
pub use nvrtc::use_nvrtc_of;
pub use recipe::{Direction, Recipe};

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;
