//! The forward pass. Each chunk of hidden units is activated while its sums are still in the cache.

use nonlin_kernels::Input::{Output, Slice};
use nonlin_kernels::{Job, Pass};
use nonlin_tiles::{Engine, Operand, Plan, even_parts};

use super::crew::{Worker, threads_for_product};
use super::product::Product;
use super::{FeedForward, Scratch, check_shape, stoppable};
use crate::settings::{alone_on, supported};
use crate::{Element, Error, Matrix, MatrixMut, Result};

/// A layer this small has too little for threads to share, so they take a batch of tokens each.
const SMALL_WEIGHTS: usize = 1 << 17;

impl FeedForward<'_> {
    /// Writes each token's outputs to `y`. Both slices hold one token after another.
    pub fn forward<T: Element>(&self, x: &[T], y: &mut [T], scratch: &mut Scratch) -> Result<()> {
        let (inputs, outputs) = (self.inputs(), self.outputs());
        let tokens = x.len().checked_div(inputs).or(y.len().checked_div(outputs)).unwrap_or(0);
        for (argument, len, width) in [("x", x.len(), inputs), ("y", y.len(), outputs)] {
            if tokens.checked_mul(width) != Some(len) {
                let count = if argument == "x" { "whole".to_owned() } else { tokens.to_string() };
                let problem = format!("has {len} elements, expected {count} tokens of {width}");
                return Err(Error::Shape { argument, problem });
            }
        }
        self.forward_matrix(
            Matrix::new(x, tokens, inputs)?,
            MatrixMut::new(y, tokens, outputs)?,
            None,
            scratch,
        )
    }

    /// As [`forward`](Self::forward), on matrices with a row for each token.
    ///
    /// `saved`, which is [`saved_width`](Self::saved_width) wide, gets what [`backward`](Self::backward) needs.
    /// For an f16 block make it f32, unless the pre-activations are sure to fit.
    pub fn forward_matrix(
        &self,
        x: Matrix<'_>,
        y: MatrixMut<'_>,
        saved: Option<MatrixMut<'_>>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let tokens = x.shape()[0];
        check_shape("x", x, [tokens, self.inputs()])?;
        check_shape("y", y.view(), [tokens, self.outputs()])?;
        if let Some(saved) = &saved {
            check_shape("saved", saved.view(), [tokens, self.saved_width()])?;
        }
        stoppable(|| self.forward_batches(x, y, saved, scratch))
    }

    fn forward_batches(
        &self,
        x: Matrix<'_>,
        mut y: MatrixMut<'_>,
        mut saved: Option<MatrixMut<'_>>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (tokens, weights) = (x.shape()[0], self.first[0].weights);
        let batches = even_parts(tokens, Plan::most_tokens(weights), 64);
        if let Some(both) = self.interleaved().filter(|_| saved.is_none()) {
            return batches.clone().try_for_each(|batch| {
                self.forward_interleaved(both, x.rows(batch.clone()), y.take_rows(batch.len()), scratch)
            });
        }
        let (count, threads) = (batches.clone().count(), threads_for_product(tokens, weights));
        let batches = batches.map(|batch| {
            let saved = saved.as_mut().map(|saved| saved.take_rows(batch.len()));
            (y.take_rows(batch.len()), saved, x.rows(batch))
        });
        if threads > 1 && count > 1 && self.inputs() * self.hidden() <= SMALL_WEIGHTS {
            let isa = supported();
            scratch.batches.share(threads.min(count), batches, |(y, saved, x), scratch| {
                alone_on(isa, || self.forward_batch(x, y, saved, scratch));
            });
        } else {
            batches.for_each(|(y, saved, x)| self.forward_batch(x, y, saved, scratch));
        }
        Ok(())
    }

    fn forward_batch(
        &self,
        x: Matrix<'_>,
        y: MatrixMut<'_>,
        saved: Option<MatrixMut<'_>>,
        scratch: &mut Scratch,
    ) {
        let (engine, tokens, rounded) = (Engine::new(supported()), x.shape()[0], self.is_rounded(x));
        let Scratch { crew, operand, hidden, nonzeros, partial, .. } = scratch;

        let plan = Plan::new(engine, tokens, &self.first.map(|linear| linear.weights), rounded);
        let down_plan = Plan::new(engine, tokens, &[self.down.weights], rounded && !self.skips_zeros)
            .rounding_tokens(rounded);
        let (x, mut hidden) = (crew.operand(plan, x, operand), Operand::new(down_plan, hidden));

        let mut first = self
            .first()
            .iter()
            .zip(&mut *partial)
            .map(|(&linear, partial)| Product::dense(crew, &x, linear, partial));
        let first = [first.next(), first.next()];
        let threads = first.iter().flatten().map(Product::threads).max().unwrap_or(1);
        let kernel = self.kernel(Pass::Forward, Pass::Gated);
        let mut saved = saved.map(|mut saved| [saved.take_columns(self.hidden()), saved]);
        let pieces = hidden.pieces(plan.chunks(self.hidden(), threads)).map(|piece| {
            let places = saved.iter_mut().flatten().take(self.first().len());
            let mut places = places.map(|saved| saved.take_columns(piece.range().len()));
            ([places.next(), places.next()], piece)
        });
        crew.share(threads, pieces, |(saved, piece), Worker { workspace, sums }| {
            for ((product, sums), saved) in first.iter().flatten().zip(&mut *sums).zip(saved) {
                product.sum(piece.range(), sums, workspace);
                if let Some(saved) = saved {
                    engine.copy(sums.view(), saved);
                }
            }
            let [activated, values, ..] = sums;
            kernel.run(match self.is_gated {
                true => Job::new([Output(0), Slice(values.numbers())], [activated.numbers()]),
                false => Job::new([Output(0)], [activated.numbers()]),
            });
            piece.fill(activated.view(), workspace);
        });

        let down = match self.skips_zeros && nonzeros.find(&hidden) {
            true => Product::sparse(down_plan, nonzeros, self.down),
            false => Product::dense(crew, &hidden, self.down, &mut partial[0]),
        };
        down.write(crew, y);
    }
}
