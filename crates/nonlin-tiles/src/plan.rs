//! Choosing a tile and cutting the work to fit the caches. Only shapes, types and the machine have a say.

use std::ops::Range;

use nonlin_kernels::Dtype;

use crate::tile::dot::DotTile;
use crate::{Engine, Matrix};

/// Cuts `0..len` into the fewest nearly equal ranges of about `most` or less, at multiples of `unit`.
pub fn even_parts(len: usize, most: usize, unit: usize) -> impl Iterator<Item = Range<usize>> + Clone + Send {
    let units = len.div_ceil(unit);
    let parts = units.div_ceil((most / unit).max(1));
    let (each, longer) = (units / parts.max(1), units % parts.max(1));
    let edge = move |part: usize| len.min((part * each + part.min(longer)) * unit);
    (0..parts).map(move |part| edge(part)..edge(part + 1))
}

/// How the tokens are arranged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// A row for each token.
    Rows,
    /// A lane, or a few, for each token.
    Panels,
}

/// How a product goes through its weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// Strips of [out, in] weights against panels of tokens.
    Strips,
    /// Dot products of tokens and [out, in] weights.
    Dots,
    /// A few tokens against a few rows of [in, out] weights at a time, where they lie.
    Sweep,
    /// Strips of tokens against a block of weights that has been copied into panels.
    Blocks,
}

/// Past this many tokens, copying a block of weights repays itself.
pub(crate) const MOST_SWEPT: usize = 40;
/// Up to this many tokens wait for memory more than for arithmetic.
const MOST_BY_DEPTH: usize = 4;
/// As [`MOST_SWEPT`], where the copy allows pairs, which are twice as fast.
const MOST_SWEPT_UNPAIRED: usize = 16;

/// How to multiply some tokens by some weights.
#[derive(Clone, Copy)]
pub struct Plan {
    pub(crate) engine: Engine,
    pub(crate) form: Form,
    /// The lanes that a token has in a panel, each for its own share of the depth. More suit fewer tokens.
    pub(crate) fold: usize,
    pub(crate) paired: bool,
    /// Whether the tokens are rounded to bf16, as pairs would round them.
    pub(crate) rounds_tokens: bool,
    pub(crate) tokens: usize,
    pub(crate) depth: usize,
    /// The method for the first of the weights.
    pub(crate) usual: Method,
}

impl Plan {
    /// The most tokens that a plan for these weights is good for.
    pub fn most_tokens(weights: Matrix<'_>) -> usize {
        if weights.has_dense_rows() { 192 } else { 512 }
    }

    /// For weights of the shape [out, in]. If `rounded`, both sides may be rounded to bf16 first.
    ///
    /// # Panics
    /// If there are no weights.
    pub fn new(engine: Engine, tokens: usize, weights: &[Matrix<'_>], rounded: bool) -> Self {
        let depth = weights[0].shape()[1];
        let by_rows = depth > 1 && weights.iter().all(|weights| weights.has_dense_rows());
        let paired = rounded && engine.pairs && (by_rows || tokens > MOST_SWEPT_UNPAIRED);
        let (form, usual) = (Form::Rows, Method::Dots);
        let mut plan = Self { engine, form, fold: 1, paired, rounds_tokens: false, tokens, depth, usual };
        if by_rows && tokens > plan.most_dotted(weights[0]) {
            let best =
                [1, 2, 4].into_iter().min_by(|&one, &other| plan.cost(one).total_cmp(&plan.cost(other)));
            (plan.form, plan.fold) = (Form::Panels, best.unwrap_or(1));
        }
        Self { usual: plan.method(weights[0]), ..plan.rounding_tokens(rounded) }
    }

    /// The same plan. If `rounded`, a machine that has pairs rounds the tokens to bf16 even where it does not use them,
    /// so that a token's result does not jump with the size of its batch.
    pub fn rounding_tokens(self, rounded: bool) -> Self {
        Self { rounds_tokens: rounded && self.engine.pairs, ..self }
    }

    pub(crate) fn dot_tile(&self, weights: Matrix<'_>) -> DotTile {
        self.engine.dot_tiles[usize::from(weights.dtype() != self.dtype())]
    }

    fn most_dotted(&self, weights: Matrix<'_>) -> usize {
        let tile = self.dot_tile(weights);
        tile.tokens * tile.passes
    }

    /// The time for panels with this fold, where one token at the machine's peak takes 1.
    fn cost(&self, fold: usize) -> f64 {
        let Engine { lanes, panel_vectors, .. } = self.engine;
        let (vectors, each) = ((self.tokens * fold).div_ceil(lanes), lanes as f64 / fold as f64);
        // Six sums are too few to hide a multiply-add's latency.
        let pass = |vectors: usize| each * if vectors == 1 { 1.6 } else { vectors as f64 };
        let passes = (vectors / panel_vectors) as f64 * pass(panel_vectors) + pass(vectors % panel_vectors);
        let unfolding =
            if fold > 1 { 0.01 + (6 * fold * self.word()) as f64 / self.depth.max(1) as f64 } else { 0.0 };
        passes * (1.0 + unfolding)
    }

    pub(crate) fn method(&self, weights: Matrix<'_>) -> Method {
        let has_words = !self.paired || weights.dtype() == Dtype::Bf16;
        if self.form == Form::Panels {
            Method::Strips
        } else if weights.has_dense_rows() && has_words && self.tokens <= self.most_dotted(weights) {
            Method::Dots
        } else if weights.transposed().has_dense_rows() && !self.paired && self.tokens <= MOST_SWEPT {
            Method::Sweep
        } else {
            Method::Blocks
        }
    }

    /// The numbers in a word.
    pub(crate) fn word(&self) -> usize {
        1 + usize::from(self.paired)
    }

    /// The numbers of each token that a tile takes at a time.
    pub(crate) fn step(&self) -> usize {
        self.fold * self.word()
    }

    /// The type of those numbers.
    pub(crate) fn dtype(&self) -> Dtype {
        if self.paired { Dtype::Bf16 } else { Dtype::F32 }
    }

    /// The tokens that it is for.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// The machine that it is for.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// Ranges of the depth, if threads should share out that instead of the outputs: memory is slow to serve parts
    /// of rows. These are the same for any thread count.
    pub fn depth_parts(
        &self,
        weights: Matrix<'_>,
    ) -> impl Iterator<Item = Range<usize>> + Clone + Send + use<> {
        let is_shared = self.method(weights) == Method::Sweep
            && (1..=MOST_BY_DEPTH).contains(&self.tokens)
            && weights.shape()[0] * self.depth >= 1 << 19;
        even_parts(self.depth, if is_shared { (self.depth / 32).max(192) } else { usize::MAX }, 6)
    }

    /// Cuts the weights' rows into ranges for this many threads to take in turn.
    pub fn chunks(
        &self,
        outputs: usize,
        threads: usize,
    ) -> impl Iterator<Item = Range<usize>> + Send + use<> {
        // A chunk's sums stay in the cache. Few tokens allow long chunks, which memory serves best.
        let (unit, most) = match self.usual {
            Method::Strips | Method::Dots => (48, (24_576 / self.tokens.max(1)).clamp(192, 4096)),
            Method::Sweep => (64, 65_536 / self.tokens.max(1)),
            Method::Blocks => (64, 256),
        };
        let (shares, sweeps) = (if threads > 1 { 2 * threads } else { 1 }, self.usual == Method::Sweep);
        let mut start = 0;
        std::iter::from_fn(move || {
            // Chunks shrink as the work runs out, so that threads end together. A sweep needs them wide.
            let share = if sweeps { outputs.div_ceil(threads) } else { (outputs - start).div_ceil(shares) };
            let len = even_parts(outputs - start, share.next_multiple_of(unit).min(most), unit).next()?.len();
            start += len;
            Some(start - len..start)
        })
    }
}
