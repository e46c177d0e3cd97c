//! Runs compiled loops, which take blocks of one type, on any length.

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
/// From this many bytes on, aligning the stores repays an extra call.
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
        let mut constants = Constants::default();
        let code = function.code(pass, E::DTYPE, isa.isa(), &mut constants);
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
    unsafe fn run_native<T>(&self, arrays: Arrays<T>, len: usize, streamed: bool) {
        let Code { entry, block, shortest, .. } = *self.code;
        // SAFETY: passed on from the caller; the entry gets one block.
        unsafe {
            if (shortest as usize..=block as usize).contains(&len) {
                entry(&self.constants, &arrays.cast(), len, false);
            } else {
                self.run_aligned(&arrays, len, streamed);
            }
        }
    }

    /// # Safety
    /// As for [`run_native`](Self::run_native).
    #[inline(never)]
    unsafe fn run_aligned<T>(&self, arrays: &Arrays<T>, len: usize, streamed: bool) {
        let mut head = 0;
        let offset = arrays.outputs[0].addr() % CACHE_LINE;
        if len >= ALIGNED_BYTES / size_of::<T>() && offset > 0 {
            // An extra cache line makes the head long enough to need no padding.
            head = (2 * CACHE_LINE - offset) / size_of::<T>();
            // SAFETY: the head is far shorter than `len`.
            unsafe { self.run_blocks(*arrays, head, false) }
        }
        let rest = arrays.skip(head);
        let aligned = |output: &*mut T| output.addr().is_multiple_of(CACHE_LINE);
        let streamed = streamed && rest.outputs[..self.pass.outputs()].iter().all(aligned);
        // SAFETY: this is what the head left, and only aligned outputs are streamed.
        unsafe { self.run_blocks(rest, len - head, streamed) }
    }

    /// Every element goes through the same code, so its position never changes its result.
    ///
    /// # Safety
    /// As for [`run_native`](Self::run_native), and outputs are aligned to a cache line if `streamed`.
    #[inline(always)]
    unsafe fn run_blocks<T>(&self, arrays: Arrays<T>, len: usize, streamed: bool) {
        let (block, shortest) = (self.code.block as usize, self.code.shortest as usize);
        if len < shortest {
            // SAFETY: passed on from the caller.
            return unsafe { self.run_padded(&arrays, len) };
        }
        let run = |start: usize, end: usize, streamed| {
            if start < end {
                // SAFETY: each range below is whole blocks or one short block, within `len`.
                unsafe {
                    (self.code.entry)(&self.constants, &arrays.skip(start).cast(), end - start, streamed)
                }
            }
        };
        let whole = len & !(block - 1);
        if (1..shortest).contains(&(len - whole)) {
            // The tail is too short by itself, so it shares the last whole block.
            run(0, whole - block, streamed);
            run(whole - block, whole - block / 2, false);
            run(whole - block / 2, len, false);
        } else {
            run(0, whole, streamed);
            run(whole, len, false);
        }
    }

    /// # Safety
    /// As for [`run_native`](Self::run_native), and `len` is under the shortest block.
    #[inline(never)]
    unsafe fn run_padded<T>(&self, arrays: &Arrays<T>, len: usize) {
        let mut buffers = Buffers([MaybeUninit::new([0u8; CACHE_LINE]); 5]);
        let padded = buffers.arrays::<T>();
        // SAFETY: the shortest block is one access, which is at most a cache line, and zeros are numbers.
        unsafe {
            for index in 0..self.pass.inputs() {
                ptr::copy_nonoverlapping(arrays.inputs[index], padded.inputs[index].cast_mut(), len);
            }
            (self.code.entry)(&self.constants, &padded.cast(), self.code.shortest as usize, false);
            for index in 0..self.pass.outputs() {
                ptr::copy_nonoverlapping(padded.outputs[index], arrays.outputs[index], len);
            }
        }
    }
}
