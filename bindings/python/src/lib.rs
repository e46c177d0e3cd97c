//! `nonlin._native`: the private extension module behind the Python package.

mod addresses;
mod arrays;
mod block;
mod comparison;
mod cuda;
mod diagnosis;
mod experts;
mod files;
mod fit;
mod function;
mod init;
mod interrupt;
mod kinds;
mod openmp;
mod output;
mod reports;
mod storage;
mod tensors;
mod width;

use std::ffi::OsString;

use nonlin::{Activation, Gate};
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

fn value_error(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn failure(error: nonlin::Error) -> PyErr {
    match error {
        nonlin::Error::OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
        _ => value_error(error),
    }
}

/// The name of every activation that `forward` and `backward` take. PReLU has a call of its own.
#[pyfunction]
fn activations() -> Vec<&'static str> {
    Activation::all().map(Activation::name).collect()
}

/// The gates that have names. Any activation's name works as a gate too.
#[pyfunction]
fn gates() -> Vec<&'static str> {
    Gate::all().map(Gate::name).collect()
}

/// The instruction set in use: "avx512", "avx2", "neon" or "portable". NONLIN_ISA caps it.
#[pyfunction]
fn isa() -> &'static str {
    nonlin::isa().name()
}

/// The most threads that a large NumPy call uses.
#[pyfunction]
fn num_threads() -> usize {
    nonlin::num_threads()
}

/// Limits the threads of large NumPy calls. 1 turns threads off, and 0 restores the default.
#[pyfunction]
fn set_num_threads(n: isize) -> PyResult<()> {
    let count = n.try_into().map_err(|_| value_error(format!("`n` is {n}, expected 0 or more threads")))?;
    nonlin::set_num_threads(count);
    Ok(())
}

/// What is wrong with the NONLIN_* variables, if anything.
#[pyfunction]
fn environment_problem() -> Option<String> {
    nonlin::check_environment().err().map(|error| error.to_string())
}

/// Runs the `nonlin` command and returns its exit status.
#[pyfunction]
fn command(py: Python<'_>, args: Vec<OsString>) -> u8 {
    py.detach(|| nonlin_cli::run(args))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::addresses::{prelu_run, prelu_slope_gradient};
    #[pymodule_export]
    use super::arrays::{dtype_code, softmax};
    #[pymodule_export]
    use super::block::{Block, matrix_fingerprint};
    #[pymodule_export]
    use super::comparison::{Comparison, Study, gated_hidden};
    #[pymodule_export]
    use super::cuda::{CudaKernel, cuda_compile, cuda_source, use_nvrtc_of};
    #[pymodule_export]
    use super::diagnosis::{Statistics, diagnose};
    #[pymodule_export]
    use super::experts::{experts_run, stacked_experts_run};
    #[pymodule_export]
    use super::files::{Journal, json_problem, write_file};
    #[pymodule_export]
    use super::fit::{Quantized, fit, load_fitted, mixture_run};
    #[pymodule_export]
    use super::function::Function;
    #[pymodule_export]
    use super::init::{Scheme, alpha_dropout, alpha_dropout_run, init_forecast, init_gain, init_moments};
    #[pymodule_export]
    use super::openmp::use_openmp;
    #[pymodule_export]
    use super::output::{
        binary_cross_entropy_run, cross_entropy_run, softmax_run, squared_error_run, task_names,
    };
    #[pymodule_export]
    use super::reports::Diagnosis;
    #[pymodule_export]
    use super::storage::Storages;
    #[pymodule_export]
    use super::tensors::Direct;
    #[pymodule_export]
    use super::width::matched_width;
    #[pymodule_export]
    use super::{activations, command, environment_problem, gates, isa, num_threads, set_num_threads};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
