//! Checking that a torch tensor's storage holds its values, and keeping that storage alive.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::{ffi, intern};

type Object<'py> = Bound<'py, PyAny>;

/// Where a tensor starts. Its memory lasts as long as this, even if another thread gives the tensor new data.
pub struct Held<'py> {
    pub start: usize,
    _storage: Object<'py>,
}

/// The elements from a tensor's first to its last.
pub fn span(shape: &[usize], strides: &[usize]) -> usize {
    let last = shape.iter().zip(strides).map(|(size, stride)| Some(size.checked_sub(1)? * stride));
    last.sum::<Option<usize>>().map_or(0, |last| last + 1)
}

/// `function(argument)`. Under the stable ABI, `call1` builds a tuple, which costs as much as these calls do.
fn call<'py>(function: &Py<PyAny>, argument: &Object<'py>) -> PyResult<Object<'py>> {
    let end = std::ptr::null_mut::<ffi::PyObject>();
    // SAFETY: both objects are alive, the arguments end in null, and the result is a new reference or null.
    unsafe {
        let result = ffi::PyObject_CallFunctionObjArgs(function.as_ptr(), argument.as_ptr(), end);
        Bound::from_owned_ptr_or_err(argument.py(), result)
    }
}

/// Methods of torch's tensors and storages, looked up once.
#[pyclass(frozen, module = "nonlin._native")]
pub struct Storages {
    data_ptr: Py<PyAny>,
    storage_offset: Py<PyAny>,
    untyped_storage: Py<PyAny>,
    nbytes: Py<PyAny>,
    is_contiguous: Py<PyAny>,
    numel: Py<PyAny>,
    element_size: Py<PyAny>,
}

impl Storages {
    pub fn start(&self, tensor: &Object<'_>) -> PyResult<usize> {
        call(&self.data_ptr, tensor)?.extract()
    }

    /// None if the storage has been freed, or is too short for `span` elements of this size.
    pub fn hold<'py>(&self, tensor: &Object<'py>, span: usize, size: usize) -> PyResult<Option<Held<'py>>> {
        let (start, offset): (_, usize) =
            (self.start(tensor)?, call(&self.storage_offset, tensor)?.extract()?);
        let storage = call(&self.untyped_storage, tensor)?;
        let is_whole =
            start > offset * size && (offset + span) * size <= call(&self.nbytes, &storage)?.extract()?;
        Ok(is_whole.then_some(Held { start, _storage: storage }))
    }
}

#[pymethods]
impl Storages {
    #[new]
    fn new(tensor: &Object<'_>, storage: &Object<'_>) -> PyResult<Self> {
        let method = |name| tensor.getattr(name).map(Bound::unbind);
        Ok(Self {
            data_ptr: method("data_ptr")?,
            storage_offset: method("storage_offset")?,
            untyped_storage: method("untyped_storage")?,
            nbytes: storage.getattr("nbytes")?.unbind(),
            is_contiguous: method("is_contiguous")?,
            numel: method("numel")?,
            element_size: method("element_size")?,
        })
    }

    /// Raises unless the tensor's storage holds all its values.
    fn check(&self, tensor: &Object<'_>) -> PyResult<()> {
        let span = match call(&self.is_contiguous, tensor)?.is_truthy()? {
            true => call(&self.numel, tensor)?.extract()?,
            false => {
                let shape: Vec<_> = tensor.getattr(intern!(tensor.py(), "shape"))?.extract()?;
                span(&shape, &tensor.call_method0(intern!(tensor.py(), "stride"))?.extract::<Vec<_>>()?)
            }
        };
        if span > 0 && self.hold(tensor, span, call(&self.element_size, tensor)?.extract()?)?.is_none() {
            let message =
                "the tensor's storage has been freed or cut short, expected one that holds its values";
            return Err(PyRuntimeError::new_err(message));
        }
        Ok(())
    }

    /// A checked alias, whose memory and layout stay as they are even if another thread assigns to `tensor.data`.
    fn alias<'py>(&self, tensor: &Object<'py>) -> PyResult<Object<'py>> {
        let alias = tensor.getattr(intern!(tensor.py(), "data"))?;
        self.check(&alias).map(|()| alias)
    }
}
