//! Sweeping across lines that lie side by side, a lane each.
//!
//! Each line's terms are added in the very order in which [`Along`](crate::walk::Along) would add them, so that its
//! bits do not depend on how it lies, or on how many lie beside it.

use std::ops::Range;

use nonlin_kernels::simd::{Access, Block, Unit};
use nonlin_kernels::{Element, Lanes};

use crate::stage::{Gathers, Line, Settings, Stage};
use crate::walk::{Arrays, LONG, RUN, SHORT, STORE, Totals, Walk, cut};

/// The most lines that lie side by side in one walk.
pub(crate) const BAND: usize = 512;

/// Memory is read a few rows at a time, from one side to the other.
pub(crate) struct Across<U: Unit> {
    blocks: Vec<(Line<U>, Totals<U>)>,
    /// The sums and counts that wait for their partners, for each level of the tree and each block.
    waiting: Vec<[Block<U>; 2]>,
    /// A *strand* is the elements of a line that one lane would get on a walk along it.
    strands: usize,
    columns: usize,
    len: usize,
    stride: usize,
}

impl<U: Unit> Across<U> {
    /// For at least a register's worth of `columns`.
    #[inline(always)]
    pub fn new(line: Line<U>, columns: usize, len: usize, stride: usize) -> Self {
        let (zero, count) = (line.top, columns.div_ceil(Block::<U>::LEN));
        let strands = match len {
            ..SHORT => 1,
            SHORT..LONG => Block::<U>::REGISTER,
            LONG.. => Block::<U>::LEN,
        };
        let blocks = vec![(line, Totals { total: zero, error: zero, count: zero }); count];
        Self {
            blocks,
            waiting: vec![[zero; 2]; strands.ilog2() as usize * count],
            strands,
            columns,
            len,
            stride,
        }
    }

    #[inline(always)]
    fn block(columns: usize, index: usize) -> Range<usize> {
        cut(columns, Block::<U>::LEN, Block::<U>::REGISTER, index)
    }

    /// The strand at a leaf of the tree of sums. That adds neighbouring registers, then the halves of the one that
    /// is left until it has 128 bits, and then neighbouring lanes, as `reduce_sum` does on every platform.
    #[inline(always)]
    fn strand(strands: usize, leaf: usize) -> usize {
        let (lanes, in_128_bits) = (Block::<U>::REGISTER.min(strands), if U::WIDE { 2 } else { 4 });
        let registers = strands / lanes;
        let (mut strand, mut rest, mut half) = (leaf % registers * lanes, leaf / registers, lanes / 2);
        while half >= in_128_bits {
            (strand, rest, half) = (strand + rest % 2 * half, rest / 2, half / 2);
        }
        strand + rest
    }
}

impl<U: Access<E>, E: Element> Walk<E> for Across<U> {
    #[inline(always)]
    unsafe fn sweep<S: Stage>(&mut self, arrays: Arrays<E>, settings: &Settings) {
        let (sums, counts) = const {
            (
                matches!(S::GATHERS, Gathers::Sum | Gathers::SumAndCount),
                matches!(S::GATHERS, Gathers::SumAndCount),
            )
        };
        let (len, stride, columns, blocks) = (self.len, self.stride, self.columns, self.blocks.len());
        let strands = if sums { self.strands } else { 1 };
        let steps = if strands == 1 { len } else { (len - 1) / strands };
        for leaf in 0..strands {
            let (strand, level) = (Self::strand(strands, leaf), leaf.trailing_ones() as usize);
            // Its element of the step that ends with the line, which counts unless another step has it.
            let last_row = len - strands + strand;
            let mut done = 0;
            while done < steps {
                let (row, run) = (strand + done * strands, RUN.min(steps - done));
                for (index, (line, kept)) in self.blocks.iter_mut().enumerate() {
                    let block = Self::block(columns, index);
                    let (arrays, places) = (arrays.skip(block.start), U::places(block.len()));
                    let mut totals = if done == 0 { Totals::new::<S>(line.top) } else { *kept };
                    // SAFETY: see the walk module. A short block's registers overlap one another, and nothing else.
                    unsafe {
                        if sums && done == 0 && last_row >= steps * strands {
                            let last = arrays.skip(last_row * stride).step::<S, U>(line, places);
                            arrays.skip(last_row * stride).store::<S, U>(places, last.out);
                            (totals.total, totals.count) = (last.term, last.count);
                        }
                        totals.run::<S, E>(line, arrays.skip(row * stride), places, [run, strands * stride]);
                    }
                    if const { matches!(S::GATHERS, Gathers::Nothing) } {
                        continue;
                    } else if done + run < steps {
                        *kept = totals;
                        continue;
                    }
                    let (mut total, mut count) =
                        (totals.total, if counts { totals.count } else { line.top.splat(0.0) });
                    for below in 0..level {
                        let partner = &self.waiting[below * blocks + index];
                        (total, count) =
                            (partner[0] + total, if counts { partner[1] + count } else { count });
                    }
                    if leaf + 1 == strands {
                        S::finish(line, total, count, settings);
                    } else {
                        self.waiting[level * blocks + index] = [total, count];
                    }
                }
                done += run;
            }
        }
    }

    #[inline(always)]
    unsafe fn summarize(&self, to: *mut E, stride: usize) {
        for (index, (line, _)) in self.blocks.iter().enumerate() {
            let block = Self::block(self.columns, index);
            for (array, found) in [line.top, line.sum, line.log_sum].into_iter().enumerate() {
                // SAFETY: the caller vouches for `to`.
                unsafe {
                    U::store(to.add(array * stride + block.start), U::places(block.len()), found, STORE)
                }
            }
        }
    }
}
