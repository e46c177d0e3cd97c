//! The fast path for NumPy: arrays that a kernel can use where they lie. Anything else gets `None`.

use std::ptr;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use nonlin::foreign::{Address, Function, Operands, Order};
use nonlin::{Dtype, Error, Gate, Layout};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NPY_TYPES, NpyTypes, PY_ARRAY_API, PyArrayObject};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::addresses::{MOST_OPERANDS, compute};
use crate::output::{Form, axis_index, softmax_along};
use crate::{failure, value_error};

type Object<'py> = Bound<'py, PyAny>;

fn element_type(descr: &Bound<'_, PyArrayDescr>) -> Option<Dtype> {
    const FLOAT: i32 = NPY_TYPES::NPY_FLOAT as i32;
    const DOUBLE: i32 = NPY_TYPES::NPY_DOUBLE as i32;
    const HALF: i32 = NPY_TYPES::NPY_HALF as i32;
    /// NumPy numbers bfloat16 when `ml_dtypes` registers it, so we learn that from the first such array.
    static BFLOAT: AtomicI32 = AtomicI32::new(i32::MIN);

    match descr.num() {
        _ if descr.is_native_byteorder() == Some(false) => None,
        FLOAT => Some(Dtype::F32),
        DOUBLE => Some(Dtype::F64),
        HALF => Some(Dtype::F16),
        number if number == BFLOAT.load(Relaxed) => Some(Dtype::Bf16),
        number if number >= NPY_TYPES::NPY_USERDEF as i32 && descr.itemsize() == 2 => {
            (descr.typeobj().name().ok()? == "bfloat16").then(|| {
                BFLOAT.store(number, Relaxed);
                Dtype::Bf16
            })
        }
        _ => None,
    }
}

/// The number that calls on addresses take for this dtype, or None if there is no kernel for it.
#[pyfunction]
pub fn dtype_code(dtype: &Bound<'_, PyArrayDescr>) -> Option<usize> {
    let dtype = element_type(dtype)?;
    Dtype::ALL.iter().position(|&known| known == dtype)
}

/// A plain, aligned array of a type that has kernels.
#[derive(Clone, Copy)]
struct Array<'a, 'py> {
    object: &'a Bound<'py, PyUntypedArray>,
    dtype: Dtype,
}

impl<'a, 'py> Array<'a, 'py> {
    #[inline]
    fn new(object: &'a Object<'py>) -> Option<Self> {
        let object = object.cast_exact::<PyUntypedArray>().ok().filter(|array| array.is_aligned())?;
        Some(Self { object, dtype: element_type(&object.dtype())? })
    }

    fn writable(object: &'a Object<'py>) -> Option<Self> {
        Self::new(object).filter(|array| header(array.object).fields.flags & NPY_ARRAY_WRITEABLE != 0)
    }

    /// The size and stride of each axis along which there is somewhere to step.
    fn steps(self) -> impl Iterator<Item = (usize, isize)> {
        let axes = self.object.shape().iter().copied().zip(self.object.strides().iter().copied());
        axes.filter(|&(size, _)| size > 1)
    }

    /// Whether the elements fill one block of memory, with the axes in any order.
    #[inline]
    fn is_dense(self) -> bool {
        let next_stride = |stride: isize, _| {
            let (size, _) = self.steps().find(|step| step.1 == stride)?;
            stride.checked_mul(size as isize)
        };
        self.object.is_contiguous()
            || self.steps().try_fold(self.dtype.size() as isize, next_stride).is_some()
    }

    fn lies_like(self, other: Self) -> bool {
        self.dtype == other.dtype
            && self.object.shape() == other.object.shape()
            && self.steps().eq(other.steps())
    }

    /// An uninitialised array that lies as this dense one does.
    #[inline]
    fn allocate_alike(self) -> PyResult<Object<'py>> {
        self.allocate(self.object.shape(), (!self.object.is_c_contiguous()).then(|| self.object.strides()))
    }

    /// An uninitialised array of this type, in C order unless there are `strides`, which must be dense.
    #[inline]
    fn allocate(self, shape: &[usize], strides: Option<&[isize]>) -> PyResult<Object<'py>> {
        let py = self.object.py();
        // SAFETY: NumPy takes over the dtype's reference, only reads the shape and strides, and returns a
        // new reference or null.
        unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                npyffi::get_type_object(py, NpyTypes::PyArray_Type),
                self.object.dtype().into_dtype_ptr(),
                shape.len() as i32,
                shape.as_ptr().cast_mut().cast(),
                strides.map_or(ptr::null_mut(), |strides| strides.as_ptr().cast_mut()),
                ptr::null_mut(),
                0,
                ptr::null_mut(),
            );
            Bound::from_owned_ptr_or_err(py, array)
        }
    }
}

fn header<'a>(array: &'a Bound<'_, PyUntypedArray>) -> &'a PyArrayObject {
    // SAFETY: the borrow keeps the array alive.
    unsafe { &*array.as_array_ptr() }
}

#[inline]
fn data(array: &Object<'_>) -> PyResult<Address> {
    Ok(header(array.cast()?).fields.data.cast())
}

/// The type, shape and address of a plain array in C order.
pub fn row_major(x: &Object<'_>) -> PyResult<Option<(Dtype, Vec<usize>, Address)>> {
    let Some(array) = Array::new(x).filter(|array| array.object.is_c_contiguous()) else { return Ok(None) };
    Ok(Some((array.dtype, array.object.shape().to_vec(), data(x)?)))
}

/// An uninitialised array that lies as a plain, dense one does, and its address.
pub fn empty_like<'py>(x: &Object<'py>) -> PyResult<(Object<'py>, Address)> {
    let like = Array::new(x).ok_or_else(|| value_error("`x` is not a plain array"))?.allocate_alike()?;
    data(&like).map(|start| (like, start))
}

/// Whether the call was made. One whose arrays overlap is left to the general path.
fn ran(result: nonlin::Result<()>) -> PyResult<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(Error::Overlap { .. }) => Ok(false),
        Err(error) => Err(failure(error)),
    }
}

/// The first input, if it is dense and the other arrays lie as it does.
#[inline]
fn dense_and_alike<'a, 'py>(inputs: &[&'a Object<'py>], out: Option<&Object<'py>>) -> Option<Array<'a, 'py>> {
    let first = Array::new(inputs[0]).filter(|first| first.is_dense())?;
    let fits = |array: Option<Array>| array.is_some_and(|array| array.lies_like(first));
    (inputs[1..].iter().all(|input| fits(Array::new(input)))
        && out.is_none_or(|out| fits(Array::writable(out))))
    .then_some(first)
}

/// Softmax, or its backward pass if there is a `grad`, on arrays that are dense and lie alike.
#[pyfunction]
#[pyo3(signature = (form, axis, out, x, *grad))]
pub fn softmax<'py>(
    form: Form,
    axis: isize,
    out: Option<&Object<'py>>,
    x: &Object<'py>,
    grad: &Bound<'py, PyTuple>,
) -> PyResult<Option<Object<'py>>> {
    let grad = grad.iter().next();
    let Some(first) = dense_and_alike(&[x, grad.as_ref().unwrap_or(x)], out) else { return Ok(None) };
    let Some(axis) = axis_index(axis, first.object.ndim()) else { return Ok(None) };
    let stride = first.object.strides()[axis].unsigned_abs() / first.dtype.size();
    let (softmax, len) = (softmax_along((first.object.shape()[axis], stride), form), first.object.len());
    let output = out.cloned().map_or_else(|| first.allocate_alike(), Ok)?;
    let grad = grad.as_ref().map(data).transpose()?;
    let operands = Operands { dtype: first.dtype, len, x: data(x)?, grad, out: data(&output)? };
    // SAFETY: each array is one block of `len` elements that the caller holds, and the output is writable.
    Ok(ran(compute(x.py(), len, 0, || unsafe { operands.softmax(softmax) }))?.then_some(output))
}

/// Runs a pass whose arrays are dense and lie alike. `out` is for the first output; a second is always new.
#[inline]
pub fn elementwise<'py>(
    function: Function,
    order: Order,
    inputs: &[&Object<'py>],
    out: Option<&Object<'py>>,
) -> PyResult<Option<Object<'py>>> {
    let py = inputs[0].py();
    let Some(first) = dense_and_alike(inputs, out) else { return Ok(None) };
    let (shape, len) = (first.object.shape(), first.object.len());
    let allocate = || first.allocate_alike();
    let output = out.cloned().map_or_else(allocate, Ok)?;
    let second = (function.operands(order).1.len() == 2).then(allocate).transpose()?;

    let mut addresses = [ptr::null_mut(); MOST_OPERANDS];
    for (address, array) in addresses.iter_mut().zip(inputs.iter().copied().chain([&output]).chain(&second)) {
        *address = data(array)?;
    }
    let (dtype, addresses) = (first.dtype, &addresses[..inputs.len() + 1 + usize::from(second.is_some())]);
    // SAFETY: each array is one block of `len` elements that we hold a reference to, and outputs are writable.
    if !ran(compute(py, len, 0, || unsafe { function.run(order, dtype, len, addresses) }))? {
        return Ok(None);
    }
    // NumPy gives a scalar in place of a new array with no axes.
    let finish =
        |array: Object<'py>| if shape.is_empty() && out.is_none() { array.get_item(()) } else { Ok(array) };
    Ok(Some(match second {
        Some(second) => (finish(output)?, finish(second)?).into_pyobject(py)?.into_any(),
        None => finish(output)?,
    }))
}

/// Runs a gate over rows that are packed in C order.
pub fn packed<'py>(
    gate: Gate,
    layout: Layout,
    x: &Object<'py>,
    out: Option<&Object<'py>>,
) -> PyResult<Option<Object<'py>>> {
    let Some(rows) = Array::new(x).filter(|rows| rows.object.is_c_contiguous()) else { return Ok(None) };
    let (width, shape) = match rows.object.shape() {
        [outer @ .., last] if last % 2 == 0 => (last / 2, [outer, &[last / 2]].concat()),
        _ => return Ok(None),
    };
    let fits =
        |out: Array| out.dtype == rows.dtype && out.object.is_c_contiguous() && out.object.shape() == shape;
    let output = match out {
        Some(out) if Array::writable(out).is_some_and(fits) => out.clone(),
        Some(_) => return Ok(None),
        None => rows.allocate(&shape, None)?,
    };
    let len = rows.object.len();
    let operands = Operands { dtype: rows.dtype, len, x: data(x)?, grad: None, out: data(&output)? };
    // SAFETY: we hold both arrays, which are blocks of `len` and of half as many writable elements.
    let result = compute(x.py(), len, 0, || unsafe { operands.packed(gate, width, layout) });
    Ok(ran(result)?.then_some(output))
}
