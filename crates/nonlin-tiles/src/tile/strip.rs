//! The main tile: a few rows, broadcast a word at a time, against panels that are a few vectors wide.

use fearless_simd::prelude::*;

use super::ahead::Ahead;
use super::on_machine;
use crate::machine::{Machine, Number, Word};

/// The most rows in a strip.
pub(crate) const ROWS: usize = 6;
/// The words of each row between two turns of the prefetcher: one cache line.
pub(crate) const TURN: usize = 16;

/// `sums += rows · panels`. Strides are in bytes, and words are 32 bits.
#[derive(Clone, Copy)]
pub(crate) struct Strip {
    pub rows: *const u8,
    pub row_stride: usize,
    pub depth: usize,
    pub panels: *const u8,
    pub panel_stride: usize,
    pub panel_count: usize,
    pub sums: *mut u8,
    pub sum_stride: usize,
    /// Whether to write over the sums instead.
    pub replaces: bool,
}

/// `FOLD` words, over and over.
#[inline(always)]
unsafe fn broadcast<M: Machine, const FOLD: usize>(simd: M::Simd, from: *const u8) -> M::Vector {
    const { assert!(size_of::<<M::Simd as Simd>::f64s>() == size_of::<M::Vector>()) }
    // SAFETY: see the module. Any bits are a vector.
    unsafe {
        match FOLD {
            1 => M::Vector::splat(simd, from.cast::<f32>().read_unaligned()),
            2 => std::mem::transmute_copy(&<M::Simd as Simd>::f64s::splat(
                simd,
                from.cast::<f64>().read_unaligned(),
            )),
            _ => {
                M::Vector::block_splat(SimdBase::from_slice(simd, &from.cast::<[f32; 4]>().read_unaligned()))
            }
        }
    }
}

#[inline(always)]
unsafe fn step<M: Machine, W: Word, const R: usize, const V: usize, const FOLD: usize>(
    simd: M::Simd,
    sums: &mut [[M::Vector; V]; R],
    (column, row_stride): (*const u8, usize),
    panel: *const u8,
) {
    // SAFETY: see the module.
    unsafe {
        let mut across = [M::Vector::splat(simd, 0.0); V];
        for (index, vector) in across.iter_mut().enumerate() {
            *vector = W::load::<M>(simd, panel.add(index * M::LANES * W::BYTES));
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            let word = broadcast::<M, FOLD>(simd, column.add(row * row_stride));
            for (sum, vector) in sums.iter_mut().zip(across) {
                *sum = W::multiply_add::<M>(word, vector, *sum);
            }
        }
    }
}

/// `R` rows, against panels of `V` vectors of `W`. A step takes `FOLD` words of each row.
#[inline(never)]
pub(crate) unsafe fn run<M: Machine, W: Word, const R: usize, const V: usize, const FOLD: usize>(
    strip: &Strip,
    ahead: &mut Ahead,
) {
    let Strip { rows, row_stride, depth, sum_stride, .. } = *strip;
    let depth_stride = M::PANEL_VECTORS * size_of::<M::Vector>();
    on_machine!(M, |simd| for index in 0..strip.panel_count {
        let (mut sums, mut walk) = ([[M::Vector::splat(simd, 0.0); V]; R], *ahead);
        let (mut column, mut panel) = (rows, strip.panels.add(index * strip.panel_stride));
        for _ in 0..depth / (TURN / FOLD) {
            walk.turn(R);
            for _ in 0..TURN / FOLD / 4 {
                for _ in 0..4 {
                    step::<M, W, R, V, FOLD>(simd, &mut sums, (column, row_stride), panel);
                    (column, panel) = (column.wrapping_add(4 * FOLD), panel.wrapping_add(depth_stride));
                }
            }
        }
        for _ in 0..depth % (TURN / FOLD) {
            step::<M, W, R, V, FOLD>(simd, &mut sums, (column, row_stride), panel);
            (column, panel) = (column.wrapping_add(4 * FOLD), panel.wrapping_add(depth_stride));
        }
        *ahead = walk;
        for (row, sums) in sums.iter().enumerate() {
            for (vector, &sum) in sums.iter().enumerate() {
                let place = strip.sums.add(row * sum_stride + (index * V + vector) * size_of::<M::Vector>());
                f32::store::<M>(place, if strip.replaces { sum } else { f32::load::<M>(simd, place) + sum });
            }
        }
    })
}

/// Adds each run of `FOLD` partial sums to one sum. Both sides' rows are padded to a vector.
#[inline(never)]
pub(crate) unsafe fn unfold<M: Machine, const FOLD: usize>(
    [rows, columns]: [usize; 2],
    (from, from_stride): (*mut u8, usize),
    (to, to_stride): (*mut u8, usize),
) {
    let (vector, filled) = (size_of::<M::Vector>(), (columns * FOLD).div_ceil(M::LANES));
    on_machine!(M, |simd| for row in 0..rows {
        for index in 0..columns.div_ceil(M::LANES) {
            let mut partial = [M::Vector::splat(simd, 0.0); FOLD];
            for (offset, partial) in partial.iter_mut().enumerate() {
                if index * FOLD + offset < filled {
                    *partial =
                        f32::load::<M>(simd, from.add(row * from_stride + (index * FOLD + offset) * vector));
                }
            }
            for round in 1..=FOLD.ilog2() {
                for half in 0..FOLD >> round {
                    let (even, odd) = partial[2 * half].deinterleave(partial[2 * half + 1]);
                    partial[half] = even + odd;
                }
            }
            let place = to.add(row * to_stride + index * vector);
            f32::store::<M>(place, f32::load::<M>(simd, place) + partial[0]);
        }
    })
}
