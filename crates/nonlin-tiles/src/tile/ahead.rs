//! Prefetching weights at an even pace, so that reading them overlaps the arithmetic.

use crate::Matrix;

/// Far enough to hide the memory's latency, and near enough to stay in the first-level cache.
const NEAR_BYTES: usize = 1024;
/// With this few tokens there is so little arithmetic that the hardware's prefetcher does better alone.
pub(crate) const MOST_UNPREFETCHED: usize = 3;

/// A walk along a few rows side by side.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    column: *const u8,
    row_stride: usize,
    bytes_a_turn: usize,
    is_near: bool,
}

impl Ahead {
    pub const NOTHING: Self =
        Self { column: std::ptr::null(), row_stride: 0, bytes_a_turn: 0, is_near: false };

    /// Through rows that lie `offset` bytes after these, into the second-level cache, in this many turns.
    pub fn over(rows: Matrix<'_>, offset: usize, turns: usize) -> Self {
        let bytes = if rows.has_dense_rows() { rows.shape()[1] * rows.dtype().size() } else { 0 };
        let (column, bytes_a_turn) = (rows.start.wrapping_add(offset), bytes.div_ceil(turns.max(1)));
        Self { column, row_stride: rows.strides[0], bytes_a_turn, is_near: false }
    }

    /// Just in front of a tile that reads these rows once, in this many turns.
    pub fn near(rows: Matrix<'_>, turns: usize) -> Self {
        Self { is_near: true, ..Self::over(rows, 0, turns) }
    }

    #[inline(always)]
    pub fn is_idle(self) -> bool {
        self.bytes_a_turn == 0
    }

    #[inline(always)]
    pub fn turn(&mut self, rows: usize) {
        let at = |row: usize| self.column.wrapping_add(row.wrapping_mul(self.row_stride));
        if self.is_near {
            (0..rows).for_each(|row| prefetch_near(at(row)));
        } else if !self.is_idle() {
            (0..rows).for_each(|row| prefetch::<false>(at(row)));
        }
        self.column = self.column.wrapping_add(self.bytes_a_turn);
    }
}

/// Asks for what a run through memory will reach soon after this address.
#[inline(always)]
pub(crate) fn prefetch_near(address: *const u8) {
    prefetch::<true>(address.wrapping_add(NEAR_BYTES));
}

#[inline(always)]
#[allow(unused_variables, reason = "some targets cannot prefetch")]
fn prefetch<const INTO_FIRST_LEVEL: bool>(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match INTO_FIRST_LEVEL {
            true => _mm_prefetch::<_MM_HINT_T0>(address.cast()),
            false => _mm_prefetch::<_MM_HINT_T1>(address.cast()),
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        use std::arch::asm;
        match INTO_FIRST_LEVEL {
            true => {
                asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
            }
            false => {
                asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
            }
        }
    }
}
