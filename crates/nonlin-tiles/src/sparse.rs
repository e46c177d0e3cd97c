//! Products that skip the tokens' zeros.

use nonlin_kernels::Dtype;

use crate::plan::Form;
use crate::tile::gather::{self, Entry};
use crate::{Matrix, Operand, Plan, Sums, reserve};

/// How many of a dense product's multiply-adds take as long as one that fetches its own weights.
const GATHER_COST: usize = 4;

/// The numbers in some tokens that are not zero.
#[derive(Debug, Default)]
pub struct Nonzeros {
    entries: Vec<Entry>,
    /// Where each token's entries end.
    ends: Vec<usize>,
    depth: usize,
}

impl Nonzeros {
    /// Lists the operand's entries, and says whether they are few enough for that to be the quicker way.
    pub fn find(&mut self, operand: &Operand<'_>) -> bool {
        let (Plan { engine, form, tokens, depth, .. }, words) = (operand.plan, operand.words());
        self.entries.clear();
        self.ends.clear();
        self.depth = depth;
        if form != Form::Rows || words.dtype() != Dtype::F32 || u32::try_from(depth).is_err() {
            return false;
        }
        // A few tokens wait for memory, whichever way they are multiplied.
        let most = depth * tokens.max(GATHER_COST) / GATHER_COST;
        reserve(&mut self.entries, most + depth + engine.lanes);
        (0..tokens).all(|token| {
            // SAFETY: an engine proves its machine, and the row is f32 and padded with zeros.
            unsafe { engine.loops.find(words.at(token, 0).cast(), depth, &mut self.entries) }
            self.ends.push(self.entries.len());
            self.entries.len() <= most
        })
    }

    /// As [`Operand::multiply`], for [in, out] weights. A zero hides even a weight that is not finite.
    ///
    /// # Panics
    /// As that does, and if the weights have another layout.
    pub fn multiply(&self, plan: &Plan, weights: Matrix<'_>, sums: &mut Sums) {
        let (weights, [outputs, depth]) = (weights.transposed(), weights.shape());
        assert!(weights.has_dense_rows() && depth == self.depth);
        assert!(plan.form == Form::Rows && plan.tokens == self.ends.len());
        let (sums, stride) = sums.target(plan, outputs);
        // Tokens share many of their units, whose weights a narrow band keeps in the cache.
        let band = if plan.tokens > 1 { gather::VECTORS * plan.engine.lanes } else { outputs.max(1) };
        for first in (0..outputs).step_by(band) {
            let (weights, mut start) = (weights.columns(first..outputs.min(first + band)), 0);
            for (token, &end) in self.ends.iter().enumerate() {
                let sums = sums.wrapping_add(token * stride).cast::<f32>().wrapping_add(first);
                // SAFETY: each entry names one of the dense rows, and the sums have this token and band.
                unsafe { plan.engine.loops.add_rows(&self.entries[start..end], weights, sums) }
                start = end;
            }
        }
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>() + self.ends.capacity() * size_of::<usize>()
    }
}
