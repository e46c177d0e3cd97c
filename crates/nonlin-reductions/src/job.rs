//! A call's operands, cut into pieces, and brought into a type and a layout that the compiled code takes.

use std::marker::PhantomData;
use std::{ptr, slice};

use nonlin_kernels::{Dtype, Element, Input, Supported};
use nonlin_tiles::{Engine, filled};

use crate::across::BAND;
use crate::grid::copy_grid;
use crate::native::{Arithmetic, Lines};
use crate::walk::{Arrays, SHORT, cut};
use crate::{Entropy, Operation, Settings};

/// The elements in a piece, unless its lines are longer.
const PIECE: usize = 1 << 13;
/// No register has more lanes.
const MOST_LANES: usize = 16;

/// An array's axes before the summed one taken together, that axis, and those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Shape {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
}

/// An operation on some lines.
pub struct Job<'a, E> {
    operation: Operation,
    lines: Lines<E>,
    inputs: usize,
    entropy: Entropy<'a>,
    /// A place for each line's loss, or null.
    losses: *mut f64,
    borrows: PhantomData<&'a mut [E]>,
}

// SAFETY: a job reads what it shares and writes only its own lines, as slices would.
unsafe impl<E: Send + Sync> Send for Job<'_, E> {}

impl<'a, E: Element> Job<'a, E> {
    /// A softmax, forward or backward.
    ///
    /// # Panics
    /// If the arrays are not those of the operation and the shape.
    pub fn softmax(operation: Operation, shape: Shape, inputs: &[Input<'a, E>], out: &'a mut [E]) -> Self {
        let is_backward = matches!(operation, Operation::SoftmaxBackward | Operation::LogSoftmaxBackward);
        assert!(!operation.is_loss() && inputs.len() == 1 + usize::from(is_backward));
        Self::new(operation, shape, inputs, Some(out))
    }

    /// Cross-entropy, whose inputs are the logits, and the targets unless it has labels.
    ///
    /// # Panics
    /// If the arrays are not those of the shape.
    pub fn cross_entropy(
        entropy: Entropy<'a>,
        shape: Shape,
        inputs: &[Input<'a, E>],
        losses: Option<&'a mut [f64]>,
        gradient: Option<&'a mut [E]>,
    ) -> Self {
        let job = Self::new(entropy.operation(gradient.is_some()), shape, inputs, gradient);
        assert_eq!(entropy.labels.len(), if inputs.len() == 1 { job.lines.count() } else { 0 });
        assert!(losses.as_ref().is_none_or(|losses| losses.len() == job.lines.count()));
        Self { entropy, losses: losses.map_or(ptr::null_mut(), <[f64]>::as_mut_ptr), ..job }
    }

    fn new(
        operation: Operation,
        Shape { outer, len, inner }: Shape,
        inputs: &[Input<'a, E>],
        out: Option<&'a mut [E]>,
    ) -> Self {
        let elements = outer.checked_mul(len).and_then(|planes| planes.checked_mul(inner));
        assert!(inputs.len() <= 2 && out.as_ref().is_none_or(|out| Some(out.len()) == elements));
        let out = out.map(<[E]>::as_mut_ptr);
        let [first, second] = [inputs[0], inputs[inputs.len() - 1]].map(|input| match input {
            Input::Slice(slice) if Some(slice.len()) == elements => slice.as_ptr(),
            Input::Slice(_) => panic!("an input has another shape"),
            Input::Output(_) => out.expect("there is an output").cast_const(),
        });
        let arrays = Arrays { first, second, out: out.unwrap_or(ptr::null_mut()) };
        let lines = Lines { arrays, planes: outer, len, stride: inner, columns: inner };
        let (inputs, entropy) = (inputs.len(), Entropy::default());
        Self { operation, lines, inputs, entropy, losses: ptr::null_mut(), borrows: PhantomData }
    }

    /// Jobs that can run on any threads. They depend on the shape alone.
    pub fn pieces(self) -> impl ExactSizeIterator<Item = Self> + Send {
        let Lines { planes, len, columns, .. } = self.lines;
        let together = (PIECE / (len * columns).max(1)).max(1);
        let together = if columns > BAND {
            1
        } else if together > 4 {
            together & !3
        } else {
            together
        };
        let count = if len == 0 { 0 } else { planes.div_ceil(together) * columns.div_ceil(BAND) };
        (0..count).map(move |index| self.piece(index, together))
    }

    fn piece(&self, index: usize, together: usize) -> Self {
        let Lines { arrays, planes, len, stride, columns } = self.lines;
        let bands = columns.div_ceil(BAND);
        let (plane, band) = (index / bands * together, cut(columns, BAND, MOST_LANES, index % bands));
        let arrays = arrays.skip(plane * len * stride + band.start);
        let lines = Lines { arrays, planes: together.min(planes - plane), len, stride, columns: band.len() };
        let first = plane * columns + band.start;
        let losses = if self.losses.is_null() { self.losses } else { self.losses.wrapping_add(first) };
        Self { lines, entropy: self.entropy.part(first, lines.count()), losses, ..*self }
    }

    /// Runs one of the [`pieces`](Self::pieces), and returns the sum of its losses.
    pub fn run(self, settings: &Settings, isa: Supported) -> f64 {
        if E::DTYPE == Dtype::F64 {
            self.run_in::<f64>(settings, isa)
        } else {
            self.run_in::<f32>(settings, isa)
        }
    }

    fn run_in<A: Arithmetic>(self, settings: &Settings, isa: Supported) -> f64 {
        let Lines { arrays, planes, len, stride, columns } = self.lines;
        if (stride == 1 && len < SHORT) || (stride > 1 && columns < A::code(isa).fewest_columns) {
            return self.run_rearranged::<A>(settings, isa);
        }
        if E::DTYPE == A::DTYPE && (columns == stride || !self.entropy.needs_dense_lines()) {
            let arrays: Arrays<A> =
                Arrays { first: arrays.first.cast(), second: arrays.second.cast(), out: arrays.out.cast() };
            // SAFETY: the types are the same, and a job's arrays are valid over its lines.
            return unsafe { self.finish(isa, &Lines { arrays, planes, len, stride, columns }, settings) };
        }
        let (engine, elements) = (Engine::new(isa), planes * len * columns);
        let shape = if columns == stride { [1, elements] } else { [planes * len, columns] };
        let (strides, dense) = ([stride, 1], [columns, 1]);
        let mut copies = self.copies::<A>(elements);
        // SAFETY: those rows are the job's lines, and each copy has as many.
        unsafe {
            for (copy, from) in copies.chunks_mut(elements).zip([arrays.first, arrays.second]) {
                copy_grid(engine, shape, (from, strides), (copy.as_mut_ptr(), dense));
            }
            let lines =
                Lines { arrays: Self::over(&mut copies, elements), planes, len, stride: columns, columns };
            let loss = self.finish(isa, &lines, settings);
            if self.operation.writes() {
                copy_grid(engine, shape, (copies.as_ptr(), dense), (arrays.out, strides));
            }
            loss
        }
    }

    /// For lines that are too short to go along, or too few to go across: they are turned the other way.
    fn run_rearranged<A: Arithmetic>(self, settings: &Settings, isa: Supported) -> f64 {
        let Lines { arrays, planes, len, stride, columns } = self.lines;
        let (count, is_long) = (planes * columns, len >= SHORT);
        // An odd number of cache lines keeps a plane's rows from competing for the same sets.
        let width = if is_long { count } else { (count.div_ceil(MOST_LANES) | 1) * MOST_LANES };
        let [between_lines, between_elements] = if is_long { [len, 1] } else { [1, width] };
        // A grid has one column's line from each plane.
        let (strides, in_copy) = ([len * stride, stride], [columns * between_lines, between_elements]);
        let engine = Engine::for_width(isa, len);
        let mut copies = self.copies::<A>(width * len);
        // SAFETY: the grids are the job's lines, and each copy has room for them.
        unsafe {
            for (copy, from) in copies.chunks_mut(width * len).zip([arrays.first, arrays.second]) {
                for column in 0..columns {
                    let to = copy.as_mut_ptr().add(column * between_lines);
                    copy_grid(engine, [planes, len], (from.add(column), strides), (to, in_copy));
                }
            }
            let (count, across) = if is_long { (count, 1) } else { (1, width) };
            let copied = Self::over(&mut copies, width * len);
            let lines = Lines { arrays: copied, planes: count, len, stride: across, columns: across };
            let loss = self.finish(isa, &lines, settings);
            for column in (0..columns).filter(|_| self.operation.writes()) {
                let from = copied.first.add(column * between_lines);
                copy_grid(engine, [planes, len], (from, in_copy), (arrays.out.add(column), strides));
            }
            loss
        }
    }

    /// Room for each input.
    fn copies<A: Element>(&self, elements: usize) -> Vec<A> {
        filled(A::default(), elements * self.inputs)
    }

    /// The output replaces the first input.
    fn over<A>(copies: &mut [A], elements: usize) -> Arrays<A> {
        let out = copies.as_mut_ptr();
        Arrays { first: out, second: out.wrapping_add(elements), out }
    }

    /// # Safety
    /// As for [`Code::run`](crate::native::Code::run), and the first lines are the job's.
    unsafe fn finish<A: Arithmetic>(&self, isa: Supported, lines: &Lines<A>, settings: &Settings) -> f64 {
        let (code, count) = (A::code(isa), self.lines.count());
        // SAFETY: passed on from the caller, and the job has the places of its own lines' losses to itself.
        unsafe {
            if !self.operation.is_loss() {
                code.run(self.operation, lines, settings);
                return 0.0;
            }
            let losses =
                if self.losses.is_null() { &mut [] } else { slice::from_raw_parts_mut(self.losses, count) };
            (code.entropy)(self.entropy, (isa, self.operation, settings), (lines, count), losses)
        }
    }
}
