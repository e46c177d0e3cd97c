//! The tile for [in, out] weights where they lie: a few of their rows stay in registers while every token passes.

use fearless_simd::prelude::*;

use super::ahead::{MOST_UNPREFETCHED, prefetch_near};
use super::on_machine;
use super::strip::ROWS;
use crate::Matrix;
use crate::buffer::LINE;
use crate::machine::{Machine, Number, Word};

#[inline(always)]
unsafe fn across<M: Machine, N: Number, const R: usize, const V: usize>(
    simd: M::Simd,
    tokens: &[[f32; ROWS]],
    (weights, weight_stride): (*const u8, usize),
    (mut sums, sum_stride): (*mut u8, usize),
) {
    // SAFETY: see the module.
    unsafe {
        let mut held = [[M::Vector::splat(simd, 0.0); V]; R];
        for (row, vectors) in held.iter_mut().enumerate() {
            for (index, vector) in vectors.iter_mut().enumerate() {
                let place = weights.add(row * weight_stride + index * M::LANES * N::BYTES);
                if tokens.len() > MOST_UNPREFETCHED && (index * M::LANES * N::BYTES).is_multiple_of(LINE) {
                    prefetch_near(place);
                }
                *vector = N::load::<M>(simd, place);
            }
        }
        for token in tokens {
            let mut totals = held[0];
            for (index, total) in totals.iter_mut().enumerate() {
                *total = f32::load::<M>(simd, sums.add(index * size_of::<M::Vector>()));
            }
            for (vectors, &number) in held.iter().zip(token) {
                for (total, vector) in totals.iter_mut().zip(vectors) {
                    *total = vector.mul_add(number, *total);
                }
            }
            for (index, &total) in totals.iter().enumerate() {
                f32::store::<M>(sums.add(index * size_of::<M::Vector>()), total);
            }
            sums = sums.wrapping_add(sum_stride);
        }
    }
}

/// `sums += tokens · weights`, over the whole vectors in the weights' `R` dense rows, `V` at a time.
#[inline(never)]
pub(crate) unsafe fn run<M: Machine, N: Number, const R: usize, const V: usize>(
    tokens: &[[f32; ROWS]],
    weights: Matrix<'_>,
    (sums, sum_stride): (*mut u8, usize),
) {
    let (vectors, stride) = (weights.shape()[1] / M::LANES, weights.strides[0]);
    let (weights_at, sums_at) = (
        move |index: usize| (weights.start.wrapping_add(index * M::LANES * N::BYTES), stride),
        move |index: usize| (sums.wrapping_add(index * size_of::<M::Vector>()), sum_stride),
    );
    on_machine!(M, |simd| {
        for panel in 0..vectors / V {
            across::<M, N, R, V>(simd, tokens, weights_at(panel * V), sums_at(panel * V));
        }
        for index in vectors / V * V..vectors {
            across::<M, N, R, 1>(simd, tokens, weights_at(index), sums_at(index));
        }
    })
}
