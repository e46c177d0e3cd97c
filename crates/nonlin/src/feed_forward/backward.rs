//! The backward pass. It starts from the input and the pre-activations, and recomputes the hidden values.

use nonlin_kernels::Input::{Output, Slice};
use nonlin_kernels::{Job, Pass};
use nonlin_tiles::{Engine, Operand, Plan, even_parts};

use super::crew::{Worker, threads_for_product};
use super::linear::check_targets;
use super::totals::{BATCH, LinearTotals, Products, Total};
use super::{FeedForward, LinearGradients, Scratch, check_shape, stoppable};
use crate::settings::supported;
use crate::{Dtype, Error, Matrix, MatrixMut, Result};

/// Where to write a block's gradients. What is left out is not computed.
#[derive(Debug, Default)]
pub struct Gradients<'a> {
    /// A row for each token.
    pub x: Option<MatrixMut<'a>>,
    /// For a gated block only.
    pub gate: LinearGradients<'a>,
    /// The up projection's.
    pub up: LinearGradients<'a>,
    /// The down projection's.
    pub down: LinearGradients<'a>,
}

impl FeedForward<'_> {
    /// Writes the gradients that are asked for, given `grad`, that of the output.
    ///
    /// `x` and `saved` are those of [`forward_matrix`](Self::forward_matrix). Beyond 512 tokens, a 16-bit
    /// gradient of the weights is summed in a temporary f32 copy.
    pub fn backward(
        &self,
        x: Matrix<'_>,
        saved: Matrix<'_>,
        grad: Matrix<'_>,
        gradients: Gradients<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (tokens, hidden) = (x.shape()[0], self.hidden());
        check_shape("x", x, [tokens, self.inputs()])?;
        check_shape("saved", saved, [tokens, self.saved_width()])?;
        check_shape("grad", grad, [tokens, self.outputs()])?;
        self.check_gradients(&gradients, tokens)?;

        let (engine, rounded) = (Engine::new(supported()), self.is_rounded(x) && grad.dtype() == Dtype::Bf16);
        let products = &mut Products { engine, rounded, crew: &scratch.crew, operand: &mut scratch.operand };
        let (batches, Gradients { x: mut dx, gate, up, down }) = (even_parts(tokens, BATCH, 64), gradients);
        let layers = if self.is_gated { [down, gate, up] } else { [down, up, gate] };
        let mut totals = layers.map(|layer| LinearTotals::new(layer, batches.clone().count()));

        stoppable(|| {
            for batch in batches {
                let [x, saved, grad] = [x, saved, grad].map(|matrix| matrix.rows(batch.clone()));
                let mut found = scratch.hidden.matrix(Dtype::F32, [batch.len(), hidden + self.saved_width()]);
                self.through_activation(products, saved, grad, found.reborrow());
                let part = |index: usize| found.view().columns(index * hidden..(index + 1) * hidden);

                totals[0].add(products, part(0), grad);
                let mut dx = dx.as_mut().map(|dx| Total::new(dx.take_rows(batch.len()), self.first().len()));
                for (index, linear) in (1..).zip(self.first()) {
                    totals[index].add(products, x, part(index));
                    if let Some(dx) = &mut dx {
                        dx.add(products, part(index), linear.weights.transposed());
                    }
                }
                dx.into_iter().for_each(|dx| dx.finish(engine));
            }
            totals.into_iter().for_each(|layer| layer.finish(engine));
            Ok(())
        })
    }

    fn check_gradients(&self, Gradients { x, gate, up, down }: &Gradients<'_>, tokens: usize) -> Result<()> {
        if !self.is_gated && (gate.weights.is_some() || gate.bias.is_some()) {
            let problem = "was given, but the block has no gate".to_owned();
            return Err(Error::Shape { argument: "gradients.gate", problem });
        }
        let (inputs, hidden, outputs) = (self.inputs(), self.hidden(), self.outputs());
        check_targets([
            ("gradients.x", x.as_ref().map(MatrixMut::view), [tokens, inputs]),
            ("gradients.gate.weights", gate.weights.as_ref().map(MatrixMut::view), [hidden, inputs]),
            ("gradients.gate.bias", gate.bias.as_ref().map(MatrixMut::view), [1, hidden]),
            ("gradients.up.weights", up.weights.as_ref().map(MatrixMut::view), [hidden, inputs]),
            ("gradients.up.bias", up.bias.as_ref().map(MatrixMut::view), [1, hidden]),
            ("gradients.down.weights", down.weights.as_ref().map(MatrixMut::view), [outputs, hidden]),
            ("gradients.down.bias", down.bias.as_ref().map(MatrixMut::view), [1, outputs]),
        ])
    }

    /// Writes the hidden values to `found`, and beside them the gradients of the pre-activations.
    fn through_activation(
        &self,
        products: &mut Products<'_>,
        saved: Matrix<'_>,
        grad: Matrix<'_>,
        mut found: MatrixMut<'_>,
    ) {
        let (engine, tokens, hidden) = (products.engine, grad.shape()[0], self.hidden());
        let weights = self.down.weights.transposed();
        let plan = Plan::new(engine, tokens, &[weights], products.rounded);
        let grad: Operand<'_> = products.crew.operand(plan, grad, products.operand);
        let forward = self.kernel(Pass::Forward, Pass::Gated);
        let backward = self.kernel(Pass::Backward, Pass::GatedBackward);

        let threads = threads_for_product(tokens, weights);
        let mut parts = [
            Some(found.take_columns(hidden)),
            Some(found.take_columns(hidden)),
            self.is_gated.then_some(found),
        ];
        let chunks = plan.chunks(hidden, threads).map(|chunk| {
            (parts.each_mut().map(|part| part.as_mut().map(|part| part.take_columns(chunk.len()))), chunk)
        });
        products.crew.share(threads, chunks, |(places, chunk), Worker { workspace, sums }| {
            let [activated, first, second, upstream] = &mut *sums;
            activated.start(&plan, chunk.len(), None);
            upstream.start(&plan, chunk.len(), None);
            grad.multiply(weights.rows(chunk.clone()), upstream, workspace);
            first.start(&plan, chunk.len(), Some(saved.columns(chunk.clone())));
            let (activated, first, upstream) = (activated.numbers(), first.numbers(), upstream.numbers());
            if self.is_gated {
                second.start(
                    &plan,
                    chunk.len(),
                    Some(saved.columns(hidden + chunk.start..hidden + chunk.end)),
                );
                forward.run(Job::new([Slice(first), Slice(second.numbers())], [activated]));
                backward.run(Job::new([Output(0), Output(1), Slice(upstream)], [first, second.numbers()]));
            } else {
                forward.run(Job::new([Slice(first)], [activated]));
                backward.run(Job::new([Output(0), Slice(upstream)], [first]));
            }
            for (sums, place) in sums.iter().zip(places.into_iter().flatten()) {
                engine.copy(sums.view(), place);
            }
        });
    }
}
