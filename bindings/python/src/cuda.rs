//! CUDA kernels, on addresses that our own Python code vouches for.

use std::ptr::with_exposed_provenance_mut;

use nonlin_cuda::{Address, Direction, Error, Kernel, Recipe};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::addresses::dtype_of_code;
use crate::function::Function;
use crate::value_error;

fn failure(error: Error) -> PyErr {
    match error {
        Error::Argument { .. } => value_error(error),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

fn recipe(function: &Function, backward: bool, dtype: usize, layout: Option<&str>) -> PyResult<Recipe> {
    let direction = if backward { Direction::Backward } else { Direction::Forward };
    let recipe = Recipe::new(function.0, direction, dtype_of_code(dtype)?);
    layout.map_or(Ok(recipe), |layout| Ok(recipe.packed(layout.parse().map_err(value_error)?)))
}

/// A kernel's name and its source.
#[pyfunction]
pub fn cuda_source(
    function: &Function,
    backward: bool,
    dtype: usize,
    layout: Option<&str>,
) -> PyResult<(String, String)> {
    let recipe = recipe(function, backward, dtype, layout)?;
    Ok((recipe.name(), recipe.source().map_err(failure)?))
}

/// The machine code for an architecture such as 90, and the compiler's log.
#[pyfunction]
pub fn cuda_compile(py: Python<'_>, source: &str, architecture: u32) -> PyResult<(Vec<u8>, String)> {
    let compiled = py.detach(|| nonlin_cuda::compile(source, architecture)).map_err(failure)?;
    Ok((compiled.cubin, compiled.log))
}

/// Compiles with the NVRTC of this major version of CUDA.
#[pyfunction]
pub fn use_nvrtc_of(major: u32) {
    nonlin_cuda::use_nvrtc_of(major);
}

/// A kernel that has been loaded on a device, and has agreed there with the CPU.
#[pyclass(frozen, module = "nonlin._native")]
pub struct CudaKernel(Kernel);

#[pymethods]
impl CudaKernel {
    #[new]
    fn new(
        py: Python<'_>,
        function: &Function,
        backward: bool,
        dtype: usize,
        layout: Option<&str>,
        device: usize,
    ) -> PyResult<Self> {
        let recipe = recipe(function, backward, dtype, layout)?;
        let load = || Kernel::load(recipe, device).and_then(|kernel| kernel.check().map(|()| Self(kernel)));
        py.detach(load).map_err(failure)
    }

    pub fn launch(&self, stream: usize, len: usize, arrays: Vec<Address>) -> PyResult<()> {
        // SAFETY: the caller vouches for the stream and the memory.
        unsafe { self.0.launch(with_exposed_provenance_mut(stream), len, &arrays) }.map_err(failure)
    }

    fn launch_rows(
        &self,
        stream: usize,
        rows: usize,
        width: usize,
        pitch: usize,
        arrays: Vec<Address>,
    ) -> PyResult<()> {
        // SAFETY: likewise.
        unsafe { self.0.launch_rows(with_exposed_provenance_mut(stream), rows, width, pitch, &arrays) }
            .map_err(failure)
    }

    fn launch_packed(&self, stream: usize, rows: usize, width: usize, arrays: Vec<Address>) -> PyResult<()> {
        // SAFETY: likewise.
        unsafe { self.0.launch_packed(with_exposed_provenance_mut(stream), rows, width, &arrays) }
            .map_err(failure)
    }
}
