//! Mixtures of experts, for inference: each token goes through the few blocks that a router picks for it.

use nonlin_reductions::terms::Arithmetic;
use nonlin_tiles::{Buffer, Engine, even_parts, filled, grown, reserve};

use super::{FeedForward, Linear, Scratch, check_shape, stoppable};
use crate::settings::supported;
use crate::{Axis, Error, Matrix, MatrixMut, Result, Softmax};

/// The tokens that are grouped at a time, which bounds the memory.
const BATCH: usize = 4096;
/// The tokens that an expert takes at a time.
const GROUP: usize = 512;

/// One of a token's experts, and the weight of its output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Route {
    /// The expert's place.
    pub expert: usize,
    /// What its output is multiplied by.
    pub weight: f32,
}

/// A softmax over a linear layer's outputs, of which the largest are kept.
#[derive(Clone, Copy, Debug)]
pub struct Router<'a> {
    /// It has an output for each expert.
    pub linear: Linear<'a>,
    /// The experts that each token takes. Among equals the earlier one wins.
    pub top_k: usize,
    /// Whether the kept probabilities are scaled to sum to 1, as in Mixtral and gpt-oss.
    pub renormalize: bool,
}

/// Blocks with the same inputs and outputs. One that no token takes is never read.
///
/// ```
/// use nonlin::{Activation, Experts, FeedForward, Linear, Matrix, MatrixMut, Router, Scratch};
///
/// let layer = |weights: &'static [f32]| Matrix::new(weights, weights.len(), 1).map(Linear::new);
/// let block = |gain| FeedForward::plain(Activation::Identity, layer(&[1.0])?, layer(gain)?);
/// let blocks = [block(&[10.0])?, block(&[100.0])?];
/// let router = Router { linear: layer(&[1.0, -1.0])?, top_k: 1, renormalize: true };
///
/// let (x, mut y) = (Matrix::new(&[2.0f32, -3.0], 2, 1)?, [0f32; 2]);
/// Experts::new(&blocks)?.forward(&router, x, MatrixMut::new(&mut y, 2, 1)?, &mut Scratch::new())?;
/// assert_eq!(y, [20.0, -300.0]);
/// # Ok::<(), nonlin::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Experts<'a>(&'a [FeedForward<'a>]);

/// The working memory of [`Experts`].
#[derive(Debug, Default)]
pub(super) struct Grouping {
    /// Places among a batch's routes, by expert.
    order: Vec<usize>,
    inputs: Buffer,
    outputs: Vec<f32>,
    totals: Vec<f32>,
}

impl Grouping {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.order[..])
            + self.inputs.bytes()
            + size_of_val(&self.outputs[..])
            + size_of_val(&self.totals[..])
    }
}

fn bad<T>(argument: &'static str, problem: String) -> Result<T> {
    Err(Error::Shape { argument, problem })
}

impl Router<'_> {
    /// Checks that it can choose among this many experts.
    pub fn check(&self, experts: usize) -> Result<()> {
        check_shape("router", self.linear.weights, [experts, self.linear.inputs()])?;
        match (1..=experts).contains(&self.top_k) {
            true => Ok(()),
            false => bad("top_k", format!("is {}, expected 1 to the {experts} experts", self.top_k)),
        }
    }

    /// Each token's `top_k` routes, likeliest first.
    pub fn route(&self, x: Matrix<'_>, scratch: &mut Scratch) -> Result<Vec<Route>> {
        self.check(self.linear.outputs())?;
        stoppable(|| self.likeliest(x, scratch))
    }

    fn likeliest(&self, x: Matrix<'_>, scratch: &mut Scratch) -> Result<Vec<Route>> {
        let (tokens, experts) = (x.shape()[0], self.linear.outputs());
        let len = tokens.saturating_mul(experts);
        let mut numbers = filled(0f32, len.saturating_mul(2));
        let (logits, shares) = numbers.split_at_mut(len);
        self.linear.forward(x, MatrixMut::new(logits, tokens, experts)?, scratch)?;
        Softmax::new(Axis::last(experts)).forward(logits, shares)?;

        let (mut routes, mut ranked) = (Vec::new(), Vec::new());
        reserve(&mut routes, tokens * self.top_k);
        for (logits, shares) in logits.chunks(experts).zip(shares.chunks(experts)) {
            // Logits still differ where probabilities have underflowed.
            let likelier =
                |&a: &usize, &b: &usize| (logits[b] + 0.0).total_cmp(&(logits[a] + 0.0)).then(a.cmp(&b));
            ranked.splice(.., 0..experts);
            ranked.select_nth_unstable_by(self.top_k - 1, likelier);
            let kept = &mut ranked[..self.top_k];
            kept.sort_unstable_by(likelier);
            let total = if self.renormalize { kept.iter().map(|&expert| shares[expert]).sum() } else { 1.0 };
            routes.extend(kept.iter().map(|&expert| Route { expert, weight: shares[expert] / total }));
        }
        Ok(routes)
    }
}

impl<'a> Experts<'a> {
    /// There must be at least one. They may differ in their hidden widths and activations.
    pub fn new(blocks: &'a [FeedForward<'a>]) -> Result<Self> {
        let ends = |block: &FeedForward<'_>| [block.inputs(), block.outputs()];
        let Some(first) = blocks.first().map(ends) else { return bad("experts", "is empty".to_owned()) };
        match blocks.iter().map(ends).enumerate().find(|&(_, other)| other != first) {
            Some((index, other)) => bad(
                "experts",
                format!("has inputs and outputs of {other:?} at {index}, expected {first:?} as at 0"),
            ),
            None => Ok(Self(blocks)),
        }
    }

    /// Writes each token's weighted sum of its experts' outputs. Both matrices have a row for each token.
    pub fn forward(
        &self,
        router: &Router<'_>,
        x: Matrix<'_>,
        mut y: MatrixMut<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        router.check(self.0.len())?;
        self.check(x, y.view())?;
        check_shape("router", router.linear.weights, [self.0.len(), x.shape()[1]])?;
        even_parts(x.shape()[0], BATCH, 1).try_for_each(|batch| {
            let (y, x) = (y.take_rows(batch.len()), x.rows(batch));
            self.forward_routed(&router.route(x, scratch)?, x, y, scratch)
        })
    }

    /// The same with routes from anywhere: the same number for each token, one token after another.
    pub fn forward_routed(
        &self,
        routes: &[Route],
        x: Matrix<'_>,
        mut y: MatrixMut<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        self.check(x, y.view())?;
        let tokens = x.shape()[0];
        if !routes.len().is_multiple_of(tokens) {
            return bad(
                "routes",
                format!("has {} entries, expected as many for each of {tokens} tokens", routes.len()),
            );
        }
        if let Some(Route { expert, .. }) = routes.iter().find(|route| route.expert >= self.0.len()) {
            return bad("routes", format!("names expert {expert}, and there are {}", self.0.len()));
        }
        let (top_k, mut grouping) = (routes.len() / tokens.max(1), std::mem::take(&mut scratch.grouping));
        let outcome = even_parts(tokens, BATCH, 1).try_for_each(|batch| {
            let (y, routes) = (y.take_rows(batch.len()), &routes[batch.start * top_k..batch.end * top_k]);
            stoppable(|| self.forward_batch(routes, x.rows(batch), y, &mut grouping, scratch))
        });
        scratch.grouping = grouping;
        outcome
    }

    fn check(&self, x: Matrix<'_>, y: Matrix<'_>) -> Result<()> {
        check_shape("x", x, [x.shape()[0], self.0[0].inputs()])?;
        check_shape("y", y, [x.shape()[0], self.0[0].outputs()])
    }

    fn forward_batch(
        &self,
        routes: &[Route],
        x: Matrix<'_>,
        y: MatrixMut<'_>,
        Grouping { order, inputs, outputs, totals }: &mut Grouping,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (isa, [tokens, width]) = (supported(), y.view().shape());
        let (engine, top_k) = (Engine::new(isa), routes.len() / tokens.max(1));
        reserve(order, routes.len());
        order.splice(.., 0..routes.len());
        order.sort_unstable_by_key(|&place| (routes[place].expert, place));
        let totals = grown(totals, tokens.saturating_mul(width));
        totals.fill(0.0);
        for taken in order.chunk_by(|&a, &b| routes[a].expert == routes[b].expert) {
            for group in even_parts(taken.len(), GROUP, 64).map(|group| &taken[group]) {
                let shape = [group.len(), x.shape()[1]];
                let mut gathered = inputs.matrix(x.dtype(), shape);
                for token in group.iter().map(|place| place / top_k) {
                    engine.copy(x.rows(token..token + 1), gathered.take_rows(1));
                }
                let results = MatrixMut::new(grown(outputs, group.len() * width), group.len(), width)?;
                let block = &self.0[routes[group[0]].expert];
                block.forward_matrix(inputs.written_matrix(x.dtype(), shape), results, None, scratch)?;
                for (row, &place) in group.iter().enumerate() {
                    let total = &mut totals[place / top_k * width..][..width];
                    f32::add_scaled(
                        isa,
                        total,
                        routes[place].weight,
                        &outputs[row * width..][..width],
                        false,
                    );
                }
            }
        }
        engine.copy(Matrix::new(totals, tokens, width)?, y);
        Ok(())
    }
}
