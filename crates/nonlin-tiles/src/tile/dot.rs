//! The tile for the fewest tokens: dot products along the weights' rows.

use fearless_simd::prelude::*;

use super::ahead::Ahead;
use super::on_machine;
use crate::machine::{MOST_LANES, Machine, Word};

const MOST_ROWS: usize = 6;
/// No fewer than any tile's sums, and a whole number of any machine's vectors.
const MOST_SUMS: usize = 2 * MOST_LANES;

/// `sums += tokens · rowsᵀ`. Strides are in bytes. The tokens' words are 32 bits, padded with zeros to a vector.
#[derive(Clone, Copy)]
pub(crate) struct Dots {
    pub rows: *const u8,
    pub row_stride: usize,
    pub row_count: usize,
    pub row_bytes: usize,
    pub tokens: *const u8,
    pub token_stride: usize,
    pub sums: *mut u8,
    /// Between tokens, and between rows.
    pub sum_strides: [usize; 2],
}

/// The size of a machine's tile, for one kind of weights.
#[derive(Clone, Copy)]
pub(crate) struct DotTile {
    /// The most that stay in registers.
    pub sums: usize,
    pub tokens: usize,
    /// The most passes over the weights that beat another method.
    pub passes: usize,
}

impl DotTile {
    /// The rows for this many tokens. Fewer tokens leave registers for more.
    pub const fn rows(self, tokens: usize) -> usize {
        if MOST_ROWS * tokens <= self.sums { MOST_ROWS } else { self.sums / tokens }
    }
}

/// A `short` tile has only the rows that the most tokens would have.
const fn rows_of<M: Machine, W: Word>(tokens: usize, short: bool) -> usize {
    let tile = if W::BYTES == 2 { M::WIDENING_DOT_TILE } else { M::DOT_TILE };
    tile.rows(if short { tile.tokens } else { tokens })
}

/// One vector of each row against one of each token. A `PARTIAL` step has what is left of each row.
#[inline(always)]
unsafe fn step<M: Machine, W: Word, const T: usize, const SHORT: bool, const PARTIAL: bool>(
    simd: M::Simd,
    sums: &mut [[M::Vector; T]; MOST_ROWS],
    rows: &[*const u8; MOST_ROWS],
    dots: &Dots,
    index: usize,
) {
    // SAFETY: see the module.
    unsafe {
        let mut tokens = [M::Vector::splat(simd, 0.0); T];
        for (token, vector) in tokens.iter_mut().enumerate() {
            *vector = f32::load::<M>(simd, dots.tokens.add(token * dots.token_stride + index * 4 * M::LANES));
        }
        let offset = index * M::LANES * W::BYTES;
        for row in 0..const { rows_of::<M, W>(T, SHORT) } {
            let weights = match PARTIAL {
                true => W::load_partial::<M>(simd, rows[row], offset..dots.row_bytes),
                false => W::load::<M>(simd, rows[row].add(offset)),
            };
            for (sum, token) in sums[row].iter_mut().zip(tokens) {
                *sum = W::multiply_add::<M>(weights, token, *sum);
            }
        }
    }
}

/// Up to a tile's rows of `W`, against `T` tokens.
#[inline(always)]
pub(crate) unsafe fn run<M: Machine, W: Word, const T: usize>(dots: &Dots, ahead: &mut Ahead) {
    // SAFETY: see the module.
    unsafe {
        if const { rows_of::<M, W>(T, true) < rows_of::<M, W>(T, false) }
            && dots.row_count <= rows_of::<M, W>(T, true)
        {
            tile::<M, W, T, true>(dots, ahead)
        } else {
            tile::<M, W, T, false>(dots, ahead)
        }
    }
}

#[inline(never)]
unsafe fn tile<M: Machine, W: Word, const T: usize, const SHORT: bool>(dots: &Dots, ahead: &mut Ahead) {
    let dots = *dots;
    // Rows past the last repeat it, and are not stored.
    let rows =
        std::array::from_fn(|row| dots.rows.wrapping_add(row.min(dots.row_count - 1) * dots.row_stride));
    let whole = dots.row_bytes / (M::LANES * W::BYTES);
    on_machine!(M, |simd| {
        let (mut sums, mut walk) = ([[M::Vector::splat(simd, 0.0); T]; MOST_ROWS], *ahead);
        if walk.is_idle() {
            for index in 0..whole {
                step::<M, W, T, SHORT, false>(simd, &mut sums, &rows, &dots, index);
            }
        } else {
            for index in 0..whole {
                walk.turn(const { rows_of::<M, W>(T, SHORT) });
                step::<M, W, T, SHORT, false>(simd, &mut sums, &rows, &dots, index);
            }
        }
        if whole * M::LANES * W::BYTES < dots.row_bytes {
            step::<M, W, T, SHORT, true>(simd, &mut sums, &rows, &dots, whole);
        }
        *ahead = walk;
        let totals = totals::<M>(simd, &sums.as_flattened()[..const { T * rows_of::<M, W>(T, SHORT) }]);
        for (row, totals) in totals.chunks_exact(T).take(dots.row_count).enumerate() {
            for (token, total) in totals.iter().enumerate() {
                *dots.sums.add(token * dots.sum_strides[0] + row * dots.sum_strides[1]).cast::<f32>() +=
                    total;
            }
        }
    })
}

/// The sum of each vector's lanes. Pairs of vectors share each step, which takes a third of the instructions.
#[inline(always)]
fn totals<M: Machine>(simd: M::Simd, sums: &[M::Vector]) -> [f32; MOST_SUMS] {
    let (zero, mut count) = (M::Vector::splat(simd, 0.0), sums.len());
    let (mut vectors, mut totals) = ([zero; MOST_SUMS], [0.0; MOST_SUMS]);
    if count <= MOST_ROWS {
        // So few are quicker one by one.
        for (total, sum) in totals.iter_mut().zip(sums) {
            *total = sum.reduce_sum();
        }
        return totals;
    }
    vectors[..count].copy_from_slice(sums);
    // A loop over these would not be unrolled, and the sums would then live in memory.
    macro_rules! rounds {
        ($($round:literal)*) => {$(
            if $round < M::LANES.ilog2() {
                for pair in 0..MOST_SUMS >> ($round + 1) {
                    let (even, odd) = vectors[2 * pair].deinterleave(vectors[2 * pair + 1]);
                    vectors[pair] = if 2 * pair < count { even + odd } else { zero };
                }
                count = count.div_ceil(2);
            }
        )*};
    }
    rounds!(0 1 2 3);
    for (totals, vector) in totals.chunks_exact_mut(M::LANES).zip(&vectors[..count]) {
        vector.store_slice(totals);
    }
    totals
}
