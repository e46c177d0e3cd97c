//! Where a call's operands lie, checked once so that the kernels can use raw pointers.

use std::marker::PhantomData;
use std::ops::Range;
use std::ptr;

use crate::Pass;
use crate::loops::Arrays;

/// How gates and values share the last axis of one array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// A row's gates, then its values, as in vLLM.
    GateFirst,
    /// A row's values, then its gates, as in `torch.nn.functional.glu`.
    ValueFirst,
    /// Gates at even places and values at odd ones, as in gpt-oss.
    Interleaved,
}

impl Layout {
    /// Every layout.
    pub const ALL: [Self; 3] = [Self::GateFirst, Self::ValueFirst, Self::Interleaved];

    /// The name in snake case.
    pub const fn name(self) -> &'static str {
        match self {
            Self::GateFirst => "gate_first",
            Self::ValueFirst => "value_first",
            Self::Interleaved => "interleaved",
        }
    }
}

/// Something that a call reads.
#[derive(Clone, Copy)]
pub enum Input<'a, E> {
    /// An array of its own.
    Slice(&'a [E]),
    /// What the output with this index holds before the call.
    Output(usize),
}

/// A call's operands, or a range of their elements.
pub struct Job<'a, E> {
    /// If packed, the first input holds gates and values, and the first of two outputs both gradients.
    pub(crate) arrays: Arrays<E>,
    pub(crate) counts: (usize, usize),
    /// The layout, and the gates in a row.
    pub(crate) packing: Option<(Layout, usize)>,
    pub(crate) range: Range<usize>,
    pub(crate) streamed: bool,
    borrows: PhantomData<&'a mut [E]>,
}

// SAFETY: a job reads what it shares and writes only its own range, as slices would.
unsafe impl<E: Send + Sync> Send for Job<'_, E> {}

/// An output this large will have left the cache before it is read, so it is better written past it.
const STREAMED_BYTES: usize = 32 << 20;

impl<'a, E> Job<'a, E> {
    /// Arrays of equal length.
    ///
    /// # Panics
    /// If the lengths differ.
    #[inline(always)]
    pub fn new<const I: usize, const O: usize>(inputs: [Input<'a, E>; I], outputs: [&'a mut [E]; O]) -> Self {
        let len = outputs[0].len();
        let mut arrays = Arrays { inputs: [ptr::null(); 3], outputs: [ptr::null_mut(); 2] };
        for (start, output) in arrays.outputs[..O].iter_mut().zip(outputs) {
            assert_eq!(output.len(), len);
            *start = output.as_mut_ptr();
        }
        for (start, input) in arrays.inputs[..I].iter_mut().zip(inputs) {
            *start = match input {
                Input::Slice(slice) => {
                    assert_eq!(slice.len(), len);
                    slice.as_ptr()
                }
                Input::Output(index) => arrays.outputs[..O][index],
            };
        }
        Self::of(arrays, (I, O), None, len)
    }

    /// A gate over rows of `width` gates and as many values: forward, or backward if there is a `grad`.
    ///
    /// # Panics
    /// If the lengths do not fit.
    pub fn packed(
        x: &'a [E],
        width: usize,
        layout: Layout,
        grad: Option<&'a [E]>,
        output: &'a mut [E],
    ) -> Self {
        let len = x.len() / 2;
        assert!(x.len() == 2 * len && len.is_multiple_of(width));
        assert!(grad.is_none_or(|grad| grad.len() == len));
        assert_eq!(output.len(), if grad.is_some() { x.len() } else { len });
        let arrays = Arrays {
            inputs: [x.as_ptr(), ptr::null(), grad.map_or(ptr::null(), <[E]>::as_ptr)],
            outputs: [output.as_mut_ptr(), ptr::null_mut()],
        };
        let pass = if grad.is_some() { Pass::GatedBackward } else { Pass::Gated };
        Self::of(arrays, (pass.inputs(), pass.outputs()), Some((layout, width)), len)
    }

    #[inline(always)]
    fn of(arrays: Arrays<E>, counts: (usize, usize), packing: Option<(Layout, usize)>, len: usize) -> Self {
        // What is written in place has just been read into the cache anyway.
        let streamed = len >= STREAMED_BYTES / size_of::<E>()
            && !arrays.inputs.contains(&arrays.outputs[0].cast_const());
        Self { arrays, counts, packing, range: 0..len, streamed, borrows: PhantomData }
    }

    /// Which elements of the whole call this job has.
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Splits off up to `count` elements from the front, unless none are left.
    pub fn take(&mut self, count: usize) -> Option<Self> {
        let taken = self.range.start..self.range.start + count.min(self.range.len());
        self.range.start = taken.end;
        (!taken.is_empty()).then_some(Self { range: taken, ..*self })
    }
}
