//! The ways in which a forward pass's product reaches a chunk's sums.

use std::ops::Range;

use nonlin_tiles::{Nonzeros, Operand, Plan, Sums, Workspace, grown};

use super::Linear;
use super::crew::{Crew, Worker, threads_for_product};
use crate::{Matrix, MatrixMut};

enum Source<'a> {
    Dense(&'a Operand<'a>),
    Sparse(&'a Nonzeros),
    /// Summed already, with a row for each token.
    Done(Matrix<'a>),
}

/// Some tokens times one layer.
pub(super) struct Product<'a> {
    plan: Plan,
    linear: Linear<'a>,
    source: Source<'a>,
}

impl<'a> Product<'a> {
    pub fn sparse(plan: Plan, nonzeros: &'a Nonzeros, linear: Linear<'a>) -> Self {
        Self { plan, linear, source: Source::Sparse(nonzeros) }
    }

    /// If the plan shares out the depth, that work is done here, and kept in `partial`.
    pub fn dense(crew: &Crew, x: &'a Operand<'a>, linear: Linear<'a>, partial: &'a mut Vec<f32>) -> Self {
        let (plan, outputs) = (x.plan(), linear.outputs());
        let (parts, len) = (plan.depth_parts(linear.weights), plan.tokens() * outputs);
        if parts.clone().count() < 2 {
            return Self { plan, linear, source: Source::Dense(x) };
        }
        let partial = grown(partial, parts.clone().count().saturating_mul(len));
        let (threads, parts) =
            (threads_for_product(plan.tokens(), linear.weights), parts.zip(partial.chunks_mut(len)));
        crew.share(threads, parts, |(depths, out), Worker { workspace, sums: [sums, ..] }| {
            linear.start(&plan, 0..outputs, depths.start == 0, sums);
            x.multiply_part(depths, linear.weights, sums, workspace);
            plan.engine()
                .copy(sums.view(), MatrixMut::new(out, plan.tokens(), outputs).expect("that is its shape"));
        });
        let (total, rest) = partial.split_at_mut(len);
        for part in rest.chunks(len) {
            total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
        }
        Self {
            plan,
            linear,
            source: Source::Done(Matrix::new(total, plan.tokens(), outputs).expect("likewise")),
        }
    }

    /// The threads that the work that is left is worth.
    pub fn threads(&self) -> usize {
        match self.source {
            Source::Done(_) => 1,
            _ => threads_for_product(self.plan.tokens(), self.linear.weights),
        }
    }

    /// Writes all the layer's results.
    pub fn write(&self, crew: &Crew, y: MatrixMut<'_>) {
        crew.share_outputs(&self.plan, self.threads(), y, |chunk, y, sums, workspace| {
            self.sum(chunk, sums, workspace);
            self.plan.engine().copy(sums.view(), y);
        });
    }

    /// Puts the layer's results for these outputs in `sums`.
    pub fn sum(&self, outputs: Range<usize>, sums: &mut Sums, workspace: &mut Workspace) {
        let weights = self.linear.weights.rows(outputs.clone());
        match self.source {
            Source::Done(done) => sums.start(&self.plan, outputs.len(), Some(done.columns(outputs))),
            Source::Dense(x) => {
                self.linear.start(&self.plan, outputs, true, sums);
                x.multiply(weights, sums, workspace);
            }
            Source::Sparse(nonzeros) => {
                self.linear.start(&self.plan, outputs, true, sums);
                nonzeros.multiply(&self.plan, weights, sums);
            }
        }
    }
}

impl Linear<'_> {
    fn start(self, plan: &Plan, outputs: Range<usize>, with_bias: bool, sums: &mut Sums) {
        let (len, bias) = (outputs.len(), self.bias.filter(|_| with_bias));
        sums.start(plan, len, bias.map(|bias| bias.columns(outputs).repeated(plan.tokens())));
    }
}
