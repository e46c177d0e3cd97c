//! What every sweep shares, and sweeping along lines that lie in memory order.
//!
//! # Safety
//! A sweep needs its arrays to be valid at every element of its lines. An output may be the same as an input.

use std::ops::Range;

use fearless_simd::prelude::*;
use nonlin_kernels::simd::{Access, Block, Masks, Places, Store, Unit};
use nonlin_kernels::{Element, Lanes};

use crate::stage::{Gathers, Line, Settings, Stage, Step};

/// The terms that a lane adds plainly, before their sum joins a compensated one.
pub(crate) const RUN: usize = 8;
/// A line under this length is summed in order, since along it most of the time would go on gathering its lanes.
pub(crate) const SHORT: usize = 24;
/// From this length on, a line alone keeps four registers busy.
pub(crate) const LONG: usize = 256;
/// No block has more lanes.
pub(crate) const LONGEST_BLOCK: usize = 64;
pub(crate) const STORE: Store = Store { streamed: false, inexact: true };

/// Cuts `0..len` into ranges of `size`, but for the last two, so that none is shorter than `least`.
#[inline(always)]
pub(crate) fn cut(len: usize, size: usize, least: usize, index: usize) -> Range<usize> {
    let edge =
        |index: usize| if index * size >= len { len } else { (index * size).min(len.saturating_sub(least)) };
    edge(index)..edge(index + 1)
}

/// Where a sweep's arrays start.
pub(crate) struct Arrays<E> {
    pub first: *const E,
    pub second: *const E,
    pub out: *mut E,
}

impl<E> Copy for Arrays<E> {}

impl<E> Clone for Arrays<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E: Element> Arrays<E> {
    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        let Self { first, second, out } = self;
        Self {
            first: first.wrapping_add(count),
            second: second.wrapping_add(count),
            out: out.wrapping_add(count),
        }
    }

    #[inline(always)]
    pub unsafe fn step<S: Stage, U: Access<E>>(self, line: &Line<U>, places: Places) -> Step<U> {
        let simd = line.top.0[0].token();
        // SAFETY: see the module.
        unsafe {
            let first = U::load(simd, self.first, places);
            S::step(line, first, if S::READS_SECOND { U::load(simd, self.second, places) } else { first })
        }
    }

    #[inline(always)]
    pub unsafe fn store<S: Stage, U: Access<E>>(self, places: Places, out: Block<U>) {
        if S::WRITES {
            // SAFETY: see the module.
            unsafe { U::store(self.out, places, out, STORE) }
        }
    }
}

/// What each lane has gathered.
#[derive(Clone, Copy)]
pub(crate) struct Totals<U: Unit> {
    pub total: Block<U>,
    /// What rounding has added to the total.
    pub error: Block<U>,
    pub count: Block<U>,
}

impl<U: Unit> Totals<U> {
    #[inline(always)]
    pub fn new<S: Stage>(like: Block<U>) -> Self {
        let zero = like.splat(0.0);
        let total = if const { matches!(S::GATHERS, Gathers::Largest) } {
            like.splat(f64::NEG_INFINITY)
        } else {
            zero
        };
        Self { total, error: zero, count: zero }
    }

    /// Takes in `steps` steps, from one up to a [`RUN`], that lie `stride` apart.
    #[inline(always)]
    pub unsafe fn run<S: Stage, E: Element>(
        &mut self,
        line: &Line<U>,
        arrays: Arrays<E>,
        places: Places,
        [steps, stride]: [usize; 2],
    ) where
        U: Access<E>,
    {
        let (mut sum, mut count) = (-self.error, self.count);
        if const { matches!(S::GATHERS, Gathers::Largest) } {
            sum = self.total;
        }
        for index in 0..steps {
            let arrays = arrays.skip(index * stride);
            // SAFETY: see the module.
            let step = unsafe { arrays.step::<S, U>(line, places) };
            // SAFETY: likewise.
            unsafe { arrays.store::<S, U>(places, step.out) }
            match S::GATHERS {
                Gathers::Nothing => {}
                Gathers::Largest => sum = step.term.greater(sum),
                Gathers::Sum => sum = sum + step.term,
                Gathers::SumAndCount => (sum, count) = (sum + step.term, count + step.count),
            }
        }
        match S::GATHERS {
            Gathers::Nothing => {}
            Gathers::Largest => self.total = sum,
            Gathers::Sum | Gathers::SumAndCount => {
                self.add(sum);
                self.count = count;
            }
        }
    }

    /// Adds a sum that started from minus the error.
    #[inline(always)]
    pub fn add(&mut self, sum: Block<U>) {
        let total = self.total + sum;
        let error = (total - self.total) - sum;
        // An infinite total has no error to speak of.
        (self.total, self.error) = (total, error.select(error.abs().below(f64::INFINITY), sum.splat(0.0)));
    }
}

/// Some lines, and what is known of them.
pub(crate) trait Walk<E> {
    /// # Safety
    /// See [the module](self#safety).
    unsafe fn sweep<S: Stage>(&mut self, arrays: Arrays<E>, settings: &Settings);

    /// Writes each line's top, sum and logarithm of that, to three arrays that lie `stride` apart.
    ///
    /// # Safety
    /// Each array has room for these lines.
    unsafe fn summarize(&self, to: *mut E, stride: usize);
}

/// One long line that fills all four registers, or a register each for up to four short ones.
pub(crate) struct Along<U: Unit, const IS_LONG: bool> {
    line: Line<U>,
    places: Places,
    lines: usize,
    len: usize,
    /// The lanes of the last step that the one before it has not had.
    fresh: Masks<U>,
}

impl<U: Unit, const IS_LONG: bool> Along<U, IS_LONG> {
    const SPAN: usize = if IS_LONG { Block::<U>::LEN } else { Block::<U>::REGISTER };
    pub const MOST_LINES: usize = if IS_LONG { 1 } else { 4 };

    /// For lines of at least a step's length. `counting` holds 0, 1, 2 and so on.
    #[inline(always)]
    pub fn new(line: Line<U>, counting: Block<U>, len: usize) -> Self {
        let counting = if IS_LONG { counting } else { Block([counting.0[0]; 4]) };
        let fresh = counting.reaches((len.next_multiple_of(Self::SPAN) - len) as f64);
        Self { line, places: Places([0; 4]), lines: 0, len, fresh }
    }

    #[inline(always)]
    pub fn start(&mut self, lines: usize) {
        let place = |index: usize| {
            if IS_LONG { index * Block::<U>::REGISTER } else { index.min(lines - 1) * self.len }
        };
        (self.places, self.lines) = (Places([0, place(1), place(2), place(3)]), lines);
    }

    /// Each line's sum or largest, in all its lanes. `Across` follows this order.
    #[inline(always)]
    fn reduced(Block([a, b, c, d]): Block<U>, is_largest: bool) -> Block<U> {
        let mut registers = [a, b, c, d];
        if IS_LONG {
            registers[0] = if is_largest { a.max(b).max(c.max(d)) } else { (a + b) + (c + d) };
        }
        for register in &mut registers[..Self::MOST_LINES] {
            let number = if is_largest { register.reduce_max() } else { register.reduce_sum() };
            *register = U::Float::splat(a.token(), number);
        }
        Block(if IS_LONG { [registers[0]; 4] } else { registers })
    }
}

impl<U: Access<E>, E: Element, const IS_LONG: bool> Walk<E> for Along<U, IS_LONG> {
    #[inline(always)]
    unsafe fn sweep<S: Stage>(&mut self, arrays: Arrays<E>, settings: &Settings) {
        let (line, places, end) = (&self.line, self.places, arrays.skip(self.len - Self::SPAN));
        let (steps, is_largest) =
            ((self.len - 1) / Self::SPAN, const { matches!(S::GATHERS, Gathers::Largest) });
        let zero = line.top.splat(0.0);
        // SAFETY: see the module. The last step overlaps the others, so it is read before them and written after.
        let totals = unsafe {
            let last = end.step::<S, U>(line, places);
            let total = if is_largest { last.term } else { last.term.select(self.fresh, zero) };
            let mut totals = Totals { total, error: zero, count: last.count.select(self.fresh, zero) };
            let mut done = 0;
            while done < steps {
                totals.run::<S, E>(
                    line,
                    arrays.skip(done * Self::SPAN),
                    places,
                    [RUN.min(steps - done), Self::SPAN],
                );
                done += RUN;
            }
            end.store::<S, U>(places, last.out);
            totals
        };
        let count = match S::GATHERS {
            Gathers::Nothing => return,
            Gathers::SumAndCount => Self::reduced(totals.count, false),
            Gathers::Largest | Gathers::Sum => zero,
        };
        S::finish(&mut self.line, Self::reduced(totals.total, is_largest), count, settings);
    }

    #[inline(always)]
    unsafe fn summarize(&self, to: *mut E, stride: usize) {
        for (array, found) in [self.line.top, self.line.sum, self.line.log_sum].into_iter().enumerate() {
            let mut numbers = [E::default(); LONGEST_BLOCK];
            // SAFETY: that is room for any block, and the caller vouches for `to`.
            unsafe {
                let places = U::places(Block::<U>::LEN);
                U::store(numbers.as_mut_ptr(), places, found, STORE);
                for line in 0..Self::MOST_LINES {
                    to.add(array * stride + line.min(self.lines - 1)).write(numbers[places.0[line]]);
                }
            }
        }
    }
}
