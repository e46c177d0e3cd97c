//! The fast path for torch: tensors that a kernel can use where they lie, when no gradient is wanted.

use std::sync::Arc;

use nonlin::Dtype;
use nonlin::foreign::Order;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::addresses::{DETACHED_ELEMENTS, MOST_OPERANDS, address, compute, dtype_of_code, order_of_code};
use crate::block::{Block, Description};
use crate::cuda::CudaKernel;
use crate::function::Function;
use crate::init::Scheme;
use crate::kinds::{Facts, Kind, Kinds};
use crate::output::{Form, axis_index, cross_entropy_run, softmax_run};
use crate::storage::{Held, Storages};
use crate::value_error;

type Object<'py> = Bound<'py, PyAny>;

/// The parts of torch that a call needs. `nonlin.torch._direct` says what each is.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Torch {
    tensor_types: [Py<PyAny>; 2],
    watchers: Vec<Py<PyAny>>,
    forward_ad: Py<PyAny>,
    is_grad_enabled: Py<PyAny>,
    get_num_threads: Py<PyAny>,
    storages: Py<Storages>,
    allocate: Py<PyAny>,
    describe: Py<PyAny>,
    describe_labels: Py<PyAny>,
    describe_on_gpu: Py<PyAny>,
    allocate_on_gpu: Py<PyAny>,
    current_gpu: Py<PyAny>,
    current_stream: Py<PyAny>,
}

type Alike<'py> = (Arc<Kind>, [Option<Held<'py>>; 3]);
type Located<'py> = PyResult<Option<(Arc<Kind>, Held<'py>)>>;

/// Forward calls that go round torch's dispatcher. Each gives None if the dispatcher has to see it.
#[pyclass(frozen, module = "nonlin._native")]
pub struct Direct {
    torch: Torch,
    kinds: Kinds,
    /// Kept apart, so that integers never pass for floats.
    label_kinds: Kinds,
    /// Likewise, so that the CPU never reads a GPU's addresses.
    gpu_kinds: Kinds<false>,
}

impl Direct {
    fn is_watched(&self, py: Python<'_>) -> PyResult<bool> {
        for watcher in &self.torch.watchers {
            if watcher.bind(py).call0()?.is_truthy()? {
                return Ok(true);
            }
        }
        Ok(self.torch.forward_ad.bind(py).getattr(intern!(py, "_current_level"))?.extract::<i64>()? >= 0)
    }

    /// The kind and the address of an argument, if it is a plain tensor that wants no gradient.
    fn input<'py>(&self, argument: usize, tensor: &Object<'py>) -> Located<'py> {
        let is_grad_enabled = || self.torch.is_grad_enabled.bind(tensor.py()).call0()?.is_truthy();
        self.plain(argument, tensor, is_grad_enabled)
    }

    /// As [`input`](Self::input), with `is_recorded` to say whether `requires_grad` matters.
    fn plain<'py>(
        &self,
        argument: usize,
        tensor: &Object<'py>,
        is_recorded: impl FnOnce() -> PyResult<bool>,
    ) -> Located<'py> {
        self.located(tensor, || self.kinds.of(argument, tensor, &self.torch.describe), is_recorded)
    }

    fn located<'py>(
        &self,
        tensor: &Object<'py>,
        kind: impl FnOnce() -> PyResult<Option<Arc<Kind>>>,
        is_recorded: impl FnOnce() -> PyResult<bool>,
    ) -> Located<'py> {
        let (py, torch) = (tensor.py(), &self.torch);
        // A guard aborts the process when it is shown a nested tensor.
        if !torch.tensor_types.iter().any(|known| tensor.get_type_ptr().cast() == known.as_ptr())
            || tensor.getattr(intern!(py, "is_nested"))?.is_truthy()?
        {
            return Ok(None);
        }
        let Some(kind) = kind()? else { return Ok(None) };
        if kind.facts.requires_grad && is_recorded()? {
            return Ok(None);
        }
        let size = dtype_of_code(kind.facts.dtype)?.size();
        let held = torch.storages.get().hold(tensor, kind.span, size)?;
        // It may lie at an odd offset in a buffer.
        Ok(held.filter(|held| held.start.is_multiple_of(size)).map(|held| (kind, held)))
    }

    /// Up to three inputs, and the kind of the first, if they are dense and lie alike.
    fn alike<'py>(
        &self,
        inputs: impl IntoIterator<Item = Object<'py>>,
        locate: impl Fn(usize, &Object<'py>) -> Located<'py>,
    ) -> PyResult<Option<Alike<'py>>> {
        let (mut first, mut all) = (None::<Arc<Kind>>, [None, None, None]);
        for ((index, tensor), slot) in inputs.into_iter().enumerate().zip(&mut all) {
            let Some((kind, held)) = locate(index, &tensor)? else { return Ok(None) };
            match &first {
                None if kind.facts.is_dense => first = Some(kind),
                Some(first) if Arc::ptr_eq(first, &kind) || first.lies_like(&kind) => {}
                _ => return Ok(None),
            }
            *slot = Some(held);
        }
        Ok(first.map(|kind| (kind, all)))
    }

    /// Runs a pass on the CPU, from these inputs to these outputs.
    fn run(
        &self,
        py: Python<'_>,
        (function, order): (&Function, Order),
        (kind, inputs): &Alike<'_>,
        outputs: &[Object<'_>],
    ) -> PyResult<()> {
        let (len, dtype) = (kind.facts.len, dtype_of_code(kind.facts.dtype)?);
        let (starts, count) = self.starts(inputs, outputs)?;
        // SAFETY: we hold each tensor's memory, and its guard showed that it is one block of `len` such elements.
        let run = || unsafe { function.0.run(order, dtype, len, &starts.map(address)[..count]) };
        compute(py, len, self.threads(py, len)?, run).map_err(value_error)
    }

    /// Where each input and then each output starts, and how many there are.
    fn starts(
        &self,
        inputs: &[Option<Held<'_>>],
        outputs: &[Object<'_>],
    ) -> PyResult<([usize; MOST_OPERANDS], usize)> {
        let (mut starts, mut count) = ([0; MOST_OPERANDS], 0);
        let all = inputs
            .iter()
            .flatten()
            .map(|input| Ok(input.start))
            .chain(outputs.iter().map(|it| self.start(it)));
        for start in all {
            starts[count] = start?;
            count += 1;
        }
        Ok((starts, count))
    }

    fn start(&self, tensor: &Object<'_>) -> PyResult<usize> {
        self.torch.storages.get().start(tensor)
    }

    fn threads(&self, py: Python<'_>, work: usize) -> PyResult<usize> {
        if work < DETACHED_ELEMENTS { Ok(1) } else { self.torch.get_num_threads.bind(py).call0()?.extract() }
    }
}

fn matrix(facts: &Facts, start: usize, is_bias: bool) -> Option<Description> {
    match (&facts.shape[..], &facts.strides[..]) {
        (&[len], &[along]) if is_bias => Some((start, facts.dtype, 1, len, 0, along)),
        (&[rows, columns], &[across, along]) if !is_bias => {
            Some((start, facts.dtype, rows, columns, across, along))
        }
        _ => None,
    }
}

#[pymethods]
impl Direct {
    #[new]
    fn new(torch: Torch) -> Self {
        Self { torch, kinds: Kinds::default(), label_kinds: Kinds::default(), gpu_kinds: Kinds::default() }
    }

    /// An activation of `x`, or a gate of `x` and `value`.
    #[pyo3(signature = (function, in_place, x, value=None, /))]
    fn forward<'py>(
        &self,
        function: &Function,
        in_place: bool,
        x: &Object<'py>,
        value: Option<&Object<'py>>,
    ) -> PyResult<Option<Object<'py>>> {
        let py = x.py();
        if self.is_watched(py)? {
            return Ok(None);
        }
        let inputs = [x].into_iter().chain(value).cloned();
        let Some(inputs) = self.alike(inputs, |_, tensor| self.input(0, tensor))? else { return Ok(None) };
        let y =
            if in_place { x.clone() } else { self.torch.allocate.bind(py).call1(&inputs.0.facts.layout)? };
        self.run(py, (function, Order::Forward), &inputs, std::slice::from_ref(&y))?;
        Ok(Some(y))
    }

    /// The outputs of any pass, for dense inputs that lie alike.
    #[pyo3(signature = (function, pass_, /, *inputs))]
    fn apply<'py>(
        &self,
        function: &Function,
        pass_: usize,
        inputs: &Bound<'py, PyTuple>,
    ) -> PyResult<Option<Vec<Object<'py>>>> {
        let (py, order) = (inputs.py(), order_of_code(pass_)?);
        let inputs =
            if self.is_watched(py)? { None } else { self.alike(inputs, |index, it| self.input(index, it))? };
        let Some(inputs) = inputs else { return Ok(None) };
        let allocate = |_| self.torch.allocate.bind(py).call1(&inputs.0.facts.layout);
        let outputs = function.0.operands(order).1.iter().map(allocate).collect::<PyResult<Vec<_>>>()?;
        self.run(py, (function, order), &inputs, &outputs)?;
        Ok(Some(outputs))
    }

    /// The `count` outputs of a CUDA kernel, for dense inputs that lie alike on the current device.
    #[pyo3(signature = (kernel, count, /, *inputs))]
    fn launch<'py>(
        &self,
        kernel: &CudaKernel,
        count: usize,
        inputs: &Bound<'py, PyTuple>,
    ) -> PyResult<Option<Vec<Object<'py>>>> {
        let (py, torch) = (inputs.py(), &self.torch);
        if self.is_watched(py)? {
            return Ok(None);
        }
        let locate = |index, tensor: &Object<'py>| {
            let kind = || self.gpu_kinds.of(index, tensor, &torch.describe_on_gpu);
            self.located(tensor, kind, || torch.is_grad_enabled.bind(py).call0()?.is_truthy())
        };
        let Some((kind, inputs)) = self.alike(inputs, locate)? else { return Ok(None) };
        let Facts { layout, len, device, .. } = &kind.facts;
        if torch.current_gpu.bind(py).call0()?.extract::<isize>()? != *device {
            return Ok(None);
        }
        let outputs = (0..count).map(|_| torch.allocate_on_gpu.bind(py).call1(layout));
        let outputs = outputs.collect::<PyResult<Vec<_>>>()?;
        let (starts, count) = self.starts(&inputs, &outputs)?;
        let arrays = starts[..count].iter().map(|&start| start as u64).collect();
        kernel.launch(torch.current_stream.bind(py).call1((*device,))?.extract()?, *len, arrays)?;
        Ok(Some(outputs))
    }

    fn softmax<'py>(&self, form: Form, dim: isize, x: &Object<'py>) -> PyResult<Option<Object<'py>>> {
        let py = x.py();
        let input = if self.is_watched(py)? { None } else { self.input(0, x)? };
        let Some((kind, held)) = input.filter(|(kind, _)| kind.facts.is_dense) else { return Ok(None) };
        let Facts { shape, strides, dtype, len, layout, .. } = &kind.facts;
        let Some(dim) = axis_index(dim, shape.len()) else { return Ok(None) };
        let y = self.torch.allocate.bind(py).call1(layout)?;
        let extent = (*dtype, *len, self.threads(py, *len)?);
        softmax_run(py, extent, (shape[dim], strides[dim]), form, [held.start, 0, self.start(&y)?])?;
        Ok(Some(y))
    }

    /// The mean loss of f32 or f64 logits, which have their classes along axis 1.
    fn cross_entropy<'py>(
        &self,
        ignored: i64,
        x: &Object<'py>,
        labels: &Object<'py>,
    ) -> PyResult<Option<Object<'py>>> {
        let py = x.py();
        let input = if self.is_watched(py)? { None } else { self.input(0, x)? };
        let Some((kind, held)) = input.filter(|(kind, _)| kind.facts.is_contiguous) else { return Ok(None) };
        let Facts { shape, dtype, len, layout, .. } = &kind.facts;
        let (number @ (Dtype::F32 | Dtype::F64), [rows, classes, inner @ ..]) =
            (dtype_of_code(*dtype)?, &shape[..])
        else {
            return Ok(None);
        };
        let label_kind = || self.label_kinds.of(0, labels, &self.torch.describe_labels);
        let Some((labelled, labels)) = self.located(labels, label_kind, || Ok(false))? else {
            return Ok(None);
        };
        let labelled = &labelled.facts;
        if !labelled.is_contiguous || labelled.shape.split_first() != Some((rows, inner)) {
            return Ok(None);
        }
        let (extent, along) = ((*dtype, *len, self.threads(py, *len)?), (*classes, inner.iter().product()));
        let (located, options) =
            ([Some((labels.start, labelled.len)), None, None], (Some(ignored), 0.0, 1.0));
        let loss = cross_entropy_run(py, extent, along, located, options, (true, None), [held.start, 0, 0])?;
        let y = self.torch.allocate.bind(py).call1(((), (), layout.bind(py).get_item(2)?))?;
        let place = address(self.start(&y)?);
        // SAFETY: it is a new tensor of one such number.
        unsafe {
            if number == Dtype::F32 {
                place.cast::<f32>().write(loss as f32)
            } else {
                place.cast::<f64>().write(loss)
            }
        }
        Ok(Some(y))
    }

    /// Whether it filled `tensor` with initial weights. `seed` is a number, or a function that draws one.
    fn fill(&self, scheme: &Scheme, seed: &Object<'_>, tensor: &Object<'_>) -> PyResult<bool> {
        let py = tensor.py();
        let plain = if self.is_watched(py)? { None } else { self.plain(0, tensor, || Ok(false))? };
        let Some((kind, held)) = plain.filter(|(kind, _)| kind.facts.is_contiguous) else {
            return Ok(false);
        };
        let Facts { shape, dtype, len, .. } = &kind.facts;
        let seed = if seed.is_callable() { &seed.call0()? } else { seed };
        scheme.run(seed, shape, dtype_of_code(*dtype)?, self.threads(py, *len)?, address(held.start))?;
        Ok(true)
    }

    /// A feed-forward block. Arguments that do not fit give None too, so that Python explains them.
    fn feed_forward<'py>(
        &self,
        function: &Function,
        x: &Object<'py>,
        matrices: [Option<Object<'py>>; 6],
    ) -> PyResult<Option<Object<'py>>> {
        let py = x.py();
        if self.is_watched(py)? {
            return Ok(None);
        }
        let (mut described, mut weights) = ([None; 6], [const { None }; 6]);
        for (index, tensor) in matrices.iter().enumerate() {
            let Some(tensor) = tensor else { continue };
            weights[index] = self.input(2 + index, tensor)?;
            described[index] =
                weights[index].as_ref().and_then(|(kind, held)| matrix(&kind.facts, held.start, index > 2));
            if described[index].is_none() {
                return Ok(None);
            }
        }
        let (Some((kind, held)), Ok(block)) = (self.input(1, x)?, Block::new(function, described)) else {
            return Ok(None);
        };
        let (facts, inputs, outputs) = (&kind.facts, block.block().inputs(), block.block().outputs());
        if !facts.is_contiguous
            || facts.shape.last() != Some(&inputs)
            || dtype_of_code(facts.dtype)? == Dtype::F64
        {
            return Ok(None);
        }
        let leading = &facts.shape[..facts.shape.len() - 1];
        let shape = PyTuple::new(py, [leading, &[outputs]].concat())?;
        let strides = (1..=facts.shape.len())
            .map(|axis| leading.get(axis..).map_or(1, |rest| rest.iter().product::<usize>() * outputs));
        let layout =
            (shape, PyTuple::new(py, strides.collect::<Vec<_>>())?, facts.layout.bind(py).get_item(2)?);
        let y = self.torch.allocate.bind(py).call1(layout)?;
        let rows = |start, width| (start, facts.dtype, facts.len / inputs, width, width, 1);
        block.forward(
            py,
            self.threads(py, usize::MAX)?,
            rows(held.start, inputs),
            rows(self.start(&y)?, outputs),
            None,
        )?;
        Ok(Some(y))
    }
}
