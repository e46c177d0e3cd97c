//! The forward pass where gates and values take turns along the rows of one [in, out] matrix, as in gpt-oss.
//!
//! Either half alone has no dense axis, so both are found by one product and parted afterwards.

use nonlin_tiles::grown;

use super::{FeedForward, Linear, Scratch};
use crate::threads::run;
use crate::{Layout, Matrix, MatrixMut, Result};

impl<'a> FeedForward<'a> {
    /// The one layer that the gate and the up projection are, if they lie like that.
    pub(super) fn interleaved(&self) -> Option<Linear<'a>> {
        let [gate, up] = self.first;
        let bias = match (gate.bias, up.bias) {
            (Some(gate), Some(up)) => {
                Some(Matrix::interleaved(gate.transposed(), up.transposed())?.transposed())
            }
            (None, None) => None,
            _ => return None,
        };
        let weights = Matrix::interleaved(gate.weights, up.weights).filter(|_| self.is_gated)?;
        Some(Linear { weights, bias })
    }

    pub(super) fn forward_interleaved(
        &self,
        both: Linear<'_>,
        x: Matrix<'_>,
        y: MatrixMut<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (tokens, hidden, mut numbers) =
            (x.shape()[0], self.hidden(), std::mem::take(&mut scratch.interleaved));
        let (pairs, values) =
            grown(&mut numbers, hidden.saturating_mul(3 * tokens)).split_at_mut(2 * tokens * hidden);
        both.write(x, MatrixMut::new(pairs, tokens, 2 * hidden)?, false, scratch);
        let job = nonlin_kernels::Job::packed(pairs, hidden, Layout::Interleaved, None, values);
        run(&self.function, nonlin_kernels::Pass::Gated, job);
        self.down.write(Matrix::new(values, tokens, hidden)?, y, self.is_rounded(x), scratch);
        scratch.interleaved = numbers;
        Ok(())
    }
}
