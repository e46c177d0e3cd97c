//! What is known about torch's tensors, by kind.
//!
//! Asking a tensor about itself costs more than a small kernel. So the answers are kept with one of torch's
//! guards, which compares the type, shape, strides, dtype, `requires_grad` and dispatch keys, this thread's
//! included, in one call.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::storage::span;

const MOST_LENGTHS: usize = 512;
const MOST_PER_LENGTH: usize = 16;

/// What `nonlin.torch._direct` says of a plain tensor.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Facts {
    guard: Py<PyAny>,
    /// The allocator's arguments for one more.
    pub layout: Py<PyTuple>,
    pub dtype: usize,
    /// A GPU's number, or −1.
    pub device: isize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub len: usize,
    pub is_contiguous: bool,
    pub is_dense: bool,
    pub requires_grad: bool,
}

/// One kind of tensor, and the kinds of the same length that were seen before it.
pub struct Kind {
    pub facts: Facts,
    /// The elements from its first to its last.
    pub span: usize,
    earlier: Option<Arc<Kind>>,
}

impl Kind {
    fn chain(first: &Option<Arc<Self>>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(first.as_ref(), |kind| kind.earlier.as_ref())
    }

    /// Whether tensors of the two kinds have each element at the same place.
    pub fn lies_like(&self, Self { facts: other, .. }: &Self) -> bool {
        let Facts { dtype, device, shape, strides, .. } = &self.facts;
        (dtype, device, shape, strides) == (&other.dtype, &other.device, &other.shape, &other.strides)
    }

    pub fn has(&self, tensor: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.facts.guard.bind(tensor.py()).call1((tensor,))?.is_truthy()
    }
}

#[derive(Default)]
struct Known {
    /// A model's layers mostly ask for the same kinds again and again, so each argument has its latest.
    latest: [Option<Arc<Kind>>; 8],
    by_length: BTreeMap<usize, Arc<Kind>>,
}

/// The kinds that have been seen.
#[derive(Default)]
pub struct Kinds<const ON_CPU: bool = true>(Mutex<Known>);

impl<const ON_CPU: bool> Kinds<ON_CPU> {
    /// No Python code may run under the lock. Dropping a kind can, so `change` returns what it removes.
    fn with<R>(&self, change: impl FnOnce(&mut Known) -> R) -> R {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The kind of the tensor that is this argument of a call, unless `describe` has no facts for it.
    pub fn of(
        &self,
        argument: usize,
        tensor: &Bound<'_, PyAny>,
        describe: &Py<PyAny>,
    ) -> PyResult<Option<Arc<Kind>>> {
        if let Some(latest) = self.with(|known| known.latest[argument].clone())
            && latest.has(tensor)?
        {
            return Ok(Some(latest));
        }
        let found = self.look_up(tensor, describe)?;
        self.with(|known| std::mem::replace(&mut known.latest[argument], found.clone()));
        Ok(found)
    }

    fn look_up(&self, tensor: &Bound<'_, PyAny>, describe: &Py<PyAny>) -> PyResult<Option<Arc<Kind>>> {
        let py = tensor.py();
        // A GPU's tensors come this way at every call, and `describe` is slow to refuse them.
        if ON_CPU && !tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            return Ok(None);
        }
        let len = tensor.call_method0(intern!(py, "numel"))?.extract()?;
        let known = self.with(|known| known.by_length.get(&len).cloned());
        for kind in Kind::chain(&known) {
            if kind.has(tensor)? {
                return Ok(Some(Arc::clone(kind)));
            }
        }
        let Some(facts): Option<Facts> = describe.bind(py).call1((tensor,))?.extract()? else {
            return Ok(None);
        };
        let earlier = known.clone().filter(|_| Kind::chain(&known).count() < MOST_PER_LENGTH);
        let kind = Arc::new(Kind { span: span(&facts.shape, &facts.strides), facts, earlier });
        self.with(|Known { by_length, .. }| {
            let forgotten = (by_length.len() >= MOST_LENGTHS).then(|| std::mem::take(by_length));
            (forgotten, by_length.insert(len, Arc::clone(&kind)))
        });
        Ok(Some(kind))
    }
}
