//! A linear layer by itself, for the ends of a network of blocks.

use nonlin_tiles::{Engine, Plan, even_parts};

use super::product::Product;
use super::totals::{BATCH, LinearTotals, Products, Total};
use super::{Linear, LinearGradients, Scratch, check_shape, stoppable};
use crate::settings::supported;
use crate::{Matrix, MatrixMut, Result};

impl Linear<'_> {
    /// Writes `x · weightsᵀ + bias`. Both matrices have a row for each token.
    pub fn forward(self, x: Matrix<'_>, y: MatrixMut<'_>, scratch: &mut Scratch) -> Result<()> {
        check_shape("x", x, [x.shape()[0], self.inputs()])?;
        check_shape("y", y.view(), [x.shape()[0], self.outputs()])?;
        stoppable(|| {
            self.write(x, y, false, scratch);
            Ok(())
        })
    }

    /// As [`forward`](Self::forward), for shapes that fit. `rounded` is as for [`Plan::new`].
    pub(super) fn write(self, x: Matrix<'_>, mut y: MatrixMut<'_>, rounded: bool, scratch: &mut Scratch) {
        let (engine, Scratch { crew, operand, partial, .. }) = (Engine::new(supported()), scratch);
        for batch in even_parts(x.shape()[0], Plan::most_tokens(self.weights), 64) {
            let (plan, y) =
                (Plan::new(engine, batch.len(), &[self.weights], rounded), y.take_rows(batch.len()));
            let x = crew.operand(plan, x.rows(batch), operand);
            Product::dense(crew, &x, self, &mut partial[0]).write(crew, y);
        }
    }

    /// Writes the gradients that are asked for, given `grad`, that of the output.
    pub fn backward(
        self,
        x: Matrix<'_>,
        grad: Matrix<'_>,
        mut dx: Option<MatrixMut<'_>>,
        gradients: LinearGradients<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (engine, tokens) = (Engine::new(supported()), x.shape()[0]);
        check_shape("x", x, [tokens, self.inputs()])?;
        check_shape("grad", grad, [tokens, self.outputs()])?;
        let targets = [
            ("dx", dx.as_ref().map(MatrixMut::view), x.shape()),
            ("gradients.weights", gradients.weights.as_ref().map(MatrixMut::view), self.weights.shape()),
            ("gradients.bias", gradients.bias.as_ref().map(MatrixMut::view), [1, self.outputs()]),
        ];
        super::linear::check_targets(targets)?;

        let products =
            &mut Products { engine, rounded: false, crew: &scratch.crew, operand: &mut scratch.operand };
        let batches = even_parts(tokens, BATCH, 64);
        let mut totals = LinearTotals::new(gradients, batches.clone().count());
        stoppable(|| {
            for batch in batches {
                let grad = grad.rows(batch.clone());
                if let Some(dx) = &mut dx {
                    let mut dx = Total::new(dx.take_rows(batch.len()), 1);
                    dx.add(products, grad, self.weights.transposed());
                    dx.finish(engine);
                }
                totals.add(products, x.rows(batch), grad);
            }
            totals.finish(engine);
            Ok(())
        })
    }
}
