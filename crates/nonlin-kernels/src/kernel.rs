//! Runs compiled loops, which take whole blocks of one type, on any length.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::{ptr, slice};

use crate::loops::Arrays;
use crate::table::Code;
use crate::{Constants, Element, Function, Job, Pass, Supported};

/// One pass of one function, ready to run on `E`.
#[derive(Clone, Copy)]
pub struct Kernel<E> {
    code: &'static Code,
    constants: Constants,
    pub(crate) pass: Pass,
    element: PhantomData<fn(E)>,
}

/// Elements that pass through the stack at a time, when they must be converted or rearranged.
pub(crate) const STAGED: usize = 512;
/// From this many bytes on, aligning the stores repays a padded block.
const ALIGNED_BYTES: usize = 8192;
const CACHE_LINE: usize = 64;

/// A buffer on the stack for each array of a pass.
#[repr(C, align(64))]
pub(crate) struct Buffers<T>([MaybeUninit<T>; 5]);

impl<T> Buffers<T> {
    #[inline(always)]
    pub fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; 5])
    }

    #[inline(always)]
    pub fn arrays<E>(&mut self) -> Arrays<E> {
        let first = self.0.as_mut_ptr();
        let buffer = |index| first.wrapping_add(index).cast::<E>();
        Arrays { inputs: [0, 1, 2].map(|index| buffer(index).cast_const()), outputs: [3, 4].map(buffer) }
    }
}

impl<E: Element> Kernel<E> {
    /// # Panics
    /// If the function lacks the pass.
    #[inline(always)]
    pub fn new(function: &Function, pass: Pass, isa: Supported) -> Self {
        let (code, constants) = function.code(pass, E::DTYPE, isa.isa());
        Self { code, constants, pass, element: PhantomData }
    }

    /// Runs the job on this thread.
    ///
    /// # Panics
    /// If the job's arrays are not those of the pass.
    #[inline(always)]
    pub fn run(&self, job: Job<'_, E>) {
        assert!(job.counts == (self.pass.inputs(), self.pass.outputs()));
        // SAFETY: a job's arrays are valid over its range.
        unsafe {
            match job.packing {
                None => self.run_dense(job.arrays.skip(job.range.start), job.range.len(), job.streamed),
                Some((layout, width)) => self.run_packed(&job, layout, width),
            }
        }
        if job.streamed {
            crate::simd::finish_streaming();
        }
    }

    /// # Safety
    /// The pass's arrays are valid for `len` elements, and overlap only as in a [`Job`].
    #[inline(always)]
    pub(crate) unsafe fn run_dense(&self, arrays: Arrays<E>, len: usize, streamed: bool) {
        // SAFETY: passed on from the caller.
        unsafe {
            if self.code.widened {
                self.run_widened(arrays, len);
            } else {
                self.run_native(arrays, len, streamed);
            }
        }
    }

    /// # Safety
    /// As for [`run_dense`](Self::run_dense), and the code works on f64.
    #[inline(never)]
    unsafe fn run_widened(&self, arrays: Arrays<E>, len: usize) {
        let mut buffers = Buffers([MaybeUninit::new([0f64; STAGED]); 5]);
        let wide = buffers.arrays::<f64>();
        for start in (0..len).step_by(STAGED) {
            let (narrow, count) = (arrays.skip(start), STAGED.min(len - start));
            // SAFETY: `count` elements lie in every array and buffer, and each slice ends with its call.
            unsafe {
                for (from, to) in narrow.inputs.into_iter().zip(wide.inputs).take(self.pass.inputs()) {
                    E::widen(
                        slice::from_raw_parts(from, count),
                        slice::from_raw_parts_mut(to.cast_mut(), count),
                    );
                }
                self.run_native(wide, count, false);
                for (from, to) in wide.outputs.into_iter().zip(narrow.outputs).take(self.pass.outputs()) {
                    E::narrow(slice::from_raw_parts(from, count), slice::from_raw_parts_mut(to, count));
                }
            }
        }
    }

    /// # Safety
    /// As for [`run_dense`](Self::run_dense), and the code works on `T`.
    #[inline(always)]
    unsafe fn run_native<T>(&self, mut arrays: Arrays<T>, mut len: usize, mut streamed: bool) {
        // SAFETY: the head, the whole blocks and the tail add up to `len`. Only aligned outputs are streamed.
        unsafe {
            if len >= ALIGNED_BYTES / size_of::<T>() {
                let head = arrays.outputs[0].addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
                self.run_padded(&arrays, head);
                (arrays, len) = (arrays.skip(head), len - head);
            }
            streamed = streamed
                && arrays.outputs[..self.pass.outputs()].iter().all(|output| output.addr() % CACHE_LINE == 0);
            let whole = len & !(self.code.block as usize - 1);
            if whole > 0 {
                (self.code.entry)(&self.constants, &arrays.cast(), whole, streamed);
            }
            self.run_padded(&arrays.skip(whole), len - whole);
        }
    }

    /// Runs a few elements through the same code as all the others, so that position never changes a result.
    ///
    /// # Safety
    /// As for [`run_native`](Self::run_native), and `len` is under a block or under a cache line.
    #[inline]
    unsafe fn run_padded<T>(&self, arrays: &Arrays<T>, len: usize) {
        const LARGEST_BLOCK: usize = 4 * CACHE_LINE;
        if len == 0 {
            return;
        }
        let mut buffers = Buffers::<[u8; LARGEST_BLOCK]>::new();
        let padded = buffers.arrays::<T>();
        let blocks = (len + self.code.block as usize - 1) & !(self.code.block as usize - 1);
        // SAFETY: a buffer holds the largest block, or a cache line of smaller ones, and zeros are numbers.
        unsafe {
            for index in 0..self.pass.inputs() {
                let buffer = padded.inputs[index].cast_mut();
                buffer.cast::<u8>().write_bytes(0, LARGEST_BLOCK);
                ptr::copy_nonoverlapping(arrays.inputs[index], buffer, len);
            }
            (self.code.entry)(&self.constants, &padded.cast(), blocks, false);
            for index in 0..self.pass.outputs() {
                ptr::copy_nonoverlapping(padded.outputs[index], arrays.outputs[index], len);
            }
        }
    }
}
