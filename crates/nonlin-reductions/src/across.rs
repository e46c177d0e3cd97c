//! Sweeping across lines that lie side by side, a lane each.
//!
//! Each line's terms are added in the very order in which [`Along`](crate::walk::Along) would add them, so that its
//! bits do not depend on how it lies, or on how many lie beside it.

use nonlin_kernels::Element;
use nonlin_kernels::simd::{Access, Block, Places, Unit};

use crate::stage::{Gathers, Line, Settings, Stage};
use crate::walk::{Arrays, LONG, LONGEST_BLOCK, RUN, SHORT, STORE, Totals, Walk, cut};

/// The most lines that lie side by side in one walk.
pub(crate) const BAND: usize = 512;

/// A block's worth of neighbouring lines.
struct Group<U: Unit> {
    line: Line<U>,
    totals: Totals<U>,
    start: usize,
    places: Places,
}

/// Memory is read a few rows at a time, from one side to the other.
pub(crate) struct Across<U: Unit> {
    groups: Vec<Group<U>>,
    /// The sums and counts that wait for their partners, for each group and each level of the tree.
    waiting: Vec<[Block<U>; 2]>,
    /// A *strand* is the elements of a line that one lane would get on a walk along it.
    strands: usize,
    /// The strand at each leaf of the tree that sums them.
    leaves: [u8; LONGEST_BLOCK],
    len: usize,
    stride: usize,
}

impl<U: Unit> Across<U> {
    /// For at least a register's worth of `columns`. A walk along them would have registers of `lanes`.
    #[inline(always)]
    pub fn new<E: Element>(line: Line<U>, lanes: usize, columns: usize, len: usize, stride: usize) -> Self
    where
        U: Access<E>,
    {
        let (zero, count) = (line.top, columns.div_ceil(Block::<U>::LEN));
        let (registers, lanes) = match len {
            ..SHORT => (1, 1),
            SHORT..LONG => (1, lanes),
            LONG.. => (4, lanes),
        };
        let (strands, leaves) = (registers * lanes, leaves(registers, lanes, if U::WIDE { 2 } else { 4 }));
        let mut groups = Vec::with_capacity(count);
        for index in 0..count {
            let block = cut(columns, Block::<U>::LEN, Block::<U>::REGISTER, index);
            let totals = Totals { total: zero, error: zero, count: zero };
            groups.push(Group { line, totals, start: block.start, places: U::places(block.len()) });
        }
        let waiting = vec![[zero; 2]; strands.ilog2() as usize * count];
        Self { groups, waiting, strands, leaves, len, stride }
    }

    /// A sweep whose order does not matter, or whose lines are summed in order.
    #[inline(always)]
    unsafe fn in_order<S: Stage, E: Element>(&mut self, arrays: Arrays<E>, settings: &Settings)
    where
        U: Access<E>,
    {
        // Rows at such a stride share their cache sets, which cannot hold a whole run of both arrays.
        let collides = (self.stride * size_of::<E>()).is_multiple_of(2048);
        let run = if const { matches!(S::GATHERS, Gathers::Nothing) } && collides { RUN / 2 } else { RUN };
        let mut row = 0;
        while row < self.len {
            let steps = run.min(self.len - row);
            for Group { line, totals, start, places } in &mut self.groups {
                if row == 0 {
                    *totals = Totals::new::<S>(line.top);
                }
                let (arrays, places) = (arrays.skip(row * self.stride + *start), from_zero(*places));
                // SAFETY: see the walk module. A short block's registers overlap one another, and nothing else.
                unsafe { totals.run::<S, E>(line, arrays, places, [steps, self.stride]) }
                if row + steps == self.len && const { !matches!(S::GATHERS, Gathers::Nothing) } {
                    S::finish(line, totals.total, totals.count, settings);
                }
            }
            row += steps;
        }
    }

    /// A sweep that sums each strand, and those sums in pairs.
    #[inline(always)]
    unsafe fn by_strands<S: Stage, E: Element>(&mut self, arrays: Arrays<E>, settings: &Settings)
    where
        U: Access<E>,
    {
        let (len, stride, strands) = (self.len, self.stride, self.strands);
        let (steps, levels) = ((len - 1) >> strands.ilog2(), strands.ilog2() as usize);
        let counts = const { matches!(S::GATHERS, Gathers::SumAndCount) };
        for (leaf, &strand) in self.leaves[..strands].iter().enumerate() {
            // Its element of the step that ends with the line, which counts unless another step has it.
            let (last_row, level) = (len - strands + usize::from(strand), leaf.trailing_ones() as usize);
            let mut done = 0;
            while done < steps {
                let (row, run) = (usize::from(strand) + done * strands, RUN.min(steps - done));
                let groups = self.groups.iter_mut().zip(self.waiting.chunks_exact_mut(levels));
                for (Group { line, totals: kept, start, places }, waiting) in groups {
                    let (arrays, places) = (arrays.skip(*start), from_zero(*places));
                    let mut totals = if done == 0 { Totals::new::<S>(line.top) } else { *kept };
                    // SAFETY: as for a sweep in order.
                    unsafe {
                        if done == 0 && last_row >= steps * strands {
                            let last = arrays.skip(last_row * stride).step::<S, U>(line, places);
                            arrays.skip(last_row * stride).store::<S, U>(places, last.out);
                            (totals.total, totals.count) = (last.term, last.count);
                        }
                        totals.run::<S, E>(line, arrays.skip(row * stride), places, [run, strands * stride]);
                    }
                    if done + run < steps {
                        *kept = totals;
                        continue;
                    }
                    let Totals { mut total, mut count, .. } = totals;
                    for partner in &waiting[..level] {
                        (total, count) =
                            (partner[0] + total, if counts { partner[1] + count } else { count });
                    }
                    match waiting.get_mut(level) {
                        Some(place) if counts => *place = [total, count],
                        Some(place) => place[0] = total,
                        None => S::finish(line, total, count, settings),
                    }
                }
                done += run;
            }
        }
    }
}

/// The same places, with the compiler told where the first is.
#[inline(always)]
fn from_zero(Places([_, second, third, fourth]): Places) -> Places {
    Places([0, second, third, fourth])
}

/// The lane at each leaf of the tree of sums along a line. That adds neighbouring registers, then the halves of the
/// one that is left until it has 128 bits, and then neighbouring lanes, as `reduce_sum` does on every platform.
fn leaves(registers: usize, lanes: usize, in_128_bits: usize) -> [u8; LONGEST_BLOCK] {
    let (mut leaves, mut filled) = ([0; LONGEST_BLOCK], 1);
    let mut add_level = |distance: usize| {
        let (low, high) = leaves.split_at_mut(filled);
        high.iter_mut().zip(low).for_each(|(high, low)| *high = *low + distance as u8);
        filled *= 2;
    };
    let in_128_bits = in_128_bits.min(lanes);
    (0..registers.ilog2()).for_each(|level| add_level(lanes << level));
    (in_128_bits.ilog2()..lanes.ilog2()).rev().for_each(|level| add_level(1 << level));
    (0..in_128_bits.ilog2()).for_each(|level| add_level(1 << level));
    leaves
}

impl<U: Access<E>, E: Element> Walk<E> for Across<U> {
    #[inline(always)]
    unsafe fn sweep<S: Stage>(&mut self, arrays: Arrays<E>, settings: &Settings) {
        // SAFETY: passed on from the caller.
        unsafe {
            if const { matches!(S::GATHERS, Gathers::Sum | Gathers::SumAndCount) } && self.strands > 1 {
                self.by_strands::<S, E>(arrays, settings)
            } else {
                self.in_order::<S, E>(arrays, settings)
            }
        }
    }

    #[inline(always)]
    unsafe fn summarize(&self, to: *mut E, stride: usize) {
        for Group { line, start, places, .. } in &self.groups {
            // SAFETY: the caller vouches for `to`.
            unsafe {
                U::store(to.add(*start), *places, line.top, STORE);
                U::store(to.add(stride + start), *places, line.sum, STORE);
                U::store(to.add(2 * stride + start), *places, line.log_sum, STORE);
            }
        }
    }
}
