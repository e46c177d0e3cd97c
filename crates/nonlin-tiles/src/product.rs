//! The loops around the tiles: one for each [`Method`].

use std::ops::Range;

use nonlin_kernels::Dtype;

use crate::plan::{MOST_SWEPT, Method};
use crate::tile::ahead::{Ahead, MOST_UNPREFETCHED};
use crate::tile::dot::Dots;
use crate::tile::strip::{self, Strip};
use crate::{Buffer, Matrix, MatrixMut, Operand, Plan, Sums, even_parts};

/// What the tokens may take of the second-level cache.
const RESIDENT_BYTES: usize = 512 << 10;
/// The depth of a strip that is converted first, and has to stay in the first-level cache.
const COPIED_WORDS: usize = 1024;
const BLOCK_DEPTH: usize = 256;
const WORD_BYTES: usize = 4;

/// One thread's memory for weights that cannot be used as they lie.
#[derive(Debug, Default)]
pub struct Workspace {
    weights: Buffer,
    pub(crate) staged: Buffer,
}

impl Workspace {
    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.weights.bytes() + self.staged.bytes()
    }
}

impl Operand<'_> {
    /// Adds `tokens · weightsᵀ` to the sums.
    ///
    /// # Panics
    /// If the shapes do not fit, or the sums were started for another plan.
    pub fn multiply(&self, weights: Matrix<'_>, sums: &mut Sums, workspace: &mut Workspace) {
        self.multiply_part(0..self.plan.depth, weights, sums, workspace);
    }

    /// Writes `tokens · weightsᵀ` to `out`, or adds it, by way of `sums` if the tiles cannot reach it.
    ///
    /// # Panics
    /// If the shapes do not fit.
    pub fn multiply_into(
        &self,
        weights: Matrix<'_>,
        out: MatrixMut<'_>,
        adds: bool,
        sums: &mut Sums,
        workspace: &mut Workspace,
    ) {
        let (plan, target, [outputs, depth]) = (self.plan, out.view(), weights.shape());
        assert_eq!((target.shape(), depth), ([plan.tokens, outputs], plan.depth));
        let has_vectors = target.dtype() == Dtype::F32
            && target.has_dense_rows()
            && outputs.is_multiple_of(plan.engine.lanes);
        if has_vectors && depth > 0 && plan.method(weights) == Method::Blocks {
            let (sums, sum_stride) = (target.start.cast_mut(), target.strides[0]);
            return Product { plan, tokens: self.words(), weights, sums, sum_stride, replaces: !adds }
                .by_blocks(workspace);
        }
        sums.start(&plan, outputs, adds.then_some(target));
        self.multiply(weights, sums, workspace);
        plan.engine.copy(sums.view(), out);
    }

    /// As [`multiply`](Self::multiply), over one of the plan's [`depth_parts`](Plan::depth_parts).
    pub fn multiply_part(
        &self,
        depths: Range<usize>,
        weights: Matrix<'_>,
        sums: &mut Sums,
        workspace: &mut Workspace,
    ) {
        let ([outputs, depth], method) = (weights.shape(), self.plan.method(weights));
        assert!(depth == self.plan.depth && (depths.len() == depth || method == Method::Sweep));
        let (sums, sum_stride) = sums.target(&self.plan, outputs);
        let (plan, tokens) = (Plan { depth: depths.len(), ..self.plan }, self.words());
        let (tokens, weights) = (tokens.columns(depths.start..tokens.shape()[1]), weights.columns(depths));
        let product = Product { plan, tokens, weights, sums, sum_stride, replaces: false };
        if outputs == 0 || self.plan.tokens == 0 {
            return;
        }
        match method {
            Method::Strips => product.by_strips(workspace),
            Method::Dots => product.by_dots(),
            Method::Sweep => product.by_sweep(workspace),
            Method::Blocks => product.by_blocks(workspace),
        }
    }
}

/// Operands whose shapes have been seen to fit.
#[derive(Clone, Copy)]
struct Product<'a> {
    plan: Plan,
    tokens: Matrix<'a>,
    weights: Matrix<'a>,
    sums: *mut u8,
    sum_stride: usize,
    /// Whether strips write over the sums.
    replaces: bool,
}

/// The rows of the weights from `first` on, one in every `spacing`.
struct Bundle<'a> {
    first: usize,
    spacing: usize,
    rows: Matrix<'a>,
}

/// Some lanes side by side, a step of depth at a time.
#[derive(Clone, Copy)]
struct Panels {
    start: *const u8,
    vectors: usize,
    panel_stride: usize,
}

impl<'a> Product<'a> {
    /// Deals the weights' rows into bundles of up to `size`. Each row of one is followed by a row of the next.
    ///
    /// A bundle's rows lie far apart, so that each continues a long run through memory.
    fn bundles(&self, size: usize, depths: &Range<usize>) -> impl Iterator<Item = Bundle<'a>> + use<'a> {
        let weights = self.weights.columns(depths.clone());
        let spacing = weights.shape()[0].div_ceil(size);
        (0..spacing).map(move |first| Bundle { first, spacing, rows: weights.every(spacing, first) })
    }

    fn next_bundle(&self, rows: Matrix<'_>, turns: usize) -> Ahead {
        Ahead::over(rows, self.weights.strides[0], turns)
    }

    fn packed(&self, panels: Matrix<'_>, first_step: usize, lanes: usize) -> Panels {
        let width = self.plan.engine.panel_width();
        Panels {
            start: panels.at(0, first_step * width),
            vectors: lanes.div_ceil(self.plan.engine.lanes),
            panel_stride: panels.strides[0],
        }
    }

    /// Adds the product of up to a strip's rows to the sums' rows from `first` on, one in every `spacing`.
    ///
    /// # Safety
    /// The rows are dense, with `depth` whole steps. The panels have that depth, and the sums their width.
    unsafe fn strip(
        &self,
        [first, spacing]: [usize; 2],
        rows: Matrix<'_>,
        depth: usize,
        panels: Panels,
        ahead: &mut Ahead,
    ) {
        let engine = self.plan.engine;
        let (whole, rest) = (panels.vectors / engine.panel_vectors, panels.vectors % engine.panel_vectors);
        let mut strip = Strip {
            rows: rows.start,
            row_stride: rows.strides[0],
            depth,
            panels: panels.start,
            panel_stride: panels.panel_stride,
            panel_count: whole,
            sums: self.sums.wrapping_add(first * self.sum_stride),
            sum_stride: self.sum_stride * spacing,
            replaces: self.replaces,
        };
        // SAFETY: passed on from the caller, and an engine proves its machine.
        unsafe {
            engine.loops.strip(
                self.plan.paired,
                [rows.shape()[0], engine.panel_vectors, self.plan.fold],
                &strip,
                ahead,
            );
            if rest > 0 {
                strip.panels = strip.panels.add(whole * panels.panel_stride);
                strip.sums = strip.sums.add(whole * engine.panel_width() * WORD_BYTES);
                strip.panel_count = 1;
                engine.loops.strip(self.plan.paired, [rows.shape()[0], rest, self.plan.fold], &strip, ahead);
            }
        }
    }

    fn by_strips(&self, workspace: &mut Workspace) {
        let Plan { engine, tokens, fold, depth, .. } = self.plan;
        let (step, outputs) = (self.plan.step(), self.weights.shape()[0]);
        let mut product = *self;
        if fold > 1 {
            product.sum_stride = (tokens * fold).next_multiple_of(engine.lanes) * WORD_BYTES;
            let partial = workspace.staged.floats(outputs * product.sum_stride / WORD_BYTES);
            partial.fill(0.0);
            product.sums = partial.as_mut_ptr().cast();
        }
        let in_place = self.weights.has_dense_rows() && self.weights.dtype() == self.plan.dtype();
        let words = if in_place { RESIDENT_BYTES / (tokens * WORD_BYTES) } else { COPIED_WORDS };
        let whole = if in_place { depth / step * step } else { depth };
        for depths in even_parts(whole, words * self.plan.word(), 32) {
            product.strips_within(&depths, (!in_place).then_some(&mut workspace.weights));
        }
        if whole < depth {
            product.strips_within(&(whole..depth), Some(&mut workspace.weights));
        }
        if fold > 1 {
            // SAFETY: each has a row for every output, which is `fold` times as long in the partial sums.
            unsafe {
                engine.loops.unfold(
                    fold,
                    [outputs, tokens],
                    (product.sums, product.sum_stride),
                    (self.sums, self.sum_stride),
                )
            }
        }
    }

    /// Unless they are whole steps of words already, each bundle's weights are converted into `copies`.
    fn strips_within(&self, depths: &Range<usize>, mut copies: Option<&mut Buffer>) {
        let (Plan { engine, tokens, fold, .. }, step) = (self.plan, self.plan.step());
        let steps = depths.len().div_ceil(step);
        let panels = self.packed(self.tokens, depths.start / step, tokens * fold);
        let turns = panels.vectors.div_ceil(engine.panel_vectors) * (steps * fold / strip::TURN);
        // Rows that are used up quickly are best fetched just before they are read.
        let is_brief =
            copies.is_none() && panels.vectors <= engine.panel_vectors && tokens < 2 * engine.lanes;
        for Bundle { first, spacing, mut rows } in self.bundles(strip::ROWS, depths) {
            let mut ahead = if is_brief { Ahead::near(rows, turns) } else { self.next_bundle(rows, turns) };
            if let Some(copies) = &mut copies {
                let mut copy = copies.matrix(self.plan.dtype(), [rows.shape()[0], steps * step]);
                engine.copy_padded(rows, copy.reborrow());
                rows = copy.into_view();
            }
            // SAFETY: the rows are whole steps, and the operand's panels reach the end of the depth.
            unsafe { self.strip([first, spacing], rows, steps, panels, &mut ahead) }
        }
    }

    fn by_dots(&self) {
        let Plan { engine, tokens, paired, depth, .. } = self.plan;
        let (word, size) = ((!paired).then_some(self.weights.dtype()), self.weights.dtype().size());
        let tile = self.plan.dot_tile(self.weights);
        let groups = even_parts(tokens, tile.tokens, 1);
        let passes = groups.clone().count();
        let tile_rows = tile.rows(tokens.div_ceil(passes));
        let turns = passes * (depth / (engine.lanes * self.plan.word()));
        for Bundle { first, spacing, rows } in self.bundles(tile_rows, &(0..depth)) {
            let mut ahead = match passes {
                _ if tokens <= MOST_UNPREFETCHED => Ahead::NOTHING,
                1 => Ahead::near(rows, turns),
                _ => self.next_bundle(rows, turns),
            };
            for group in groups.clone() {
                let dots = Dots {
                    rows: rows.start,
                    row_stride: rows.strides[0],
                    row_count: rows.shape()[0],
                    row_bytes: depth * size,
                    tokens: self.tokens.at(group.start, 0),
                    token_stride: self.tokens.strides[0],
                    sums: self.sums.wrapping_add(group.start * self.sum_stride + first * WORD_BYTES),
                    sum_strides: [self.sum_stride, spacing * WORD_BYTES],
                };
                // SAFETY: this method is for dense rows, and tokens are padded to a vector.
                unsafe { engine.loops.dots(word, group.len(), &dots, &mut ahead) }
            }
        }
    }

    fn by_sweep(&self, workspace: &mut Workspace) {
        let (Plan { engine, tokens, .. }, [outputs, depth]) = (self.plan, self.weights.shape());
        let (spacing, mut gathered) = (depth.div_ceil(strip::ROWS), [[0f32; strip::ROWS]; MOST_SWEPT]);
        // As in a bundle, the rows that are read together lie far apart.
        for first in 0..spacing {
            let weights = self.weights.transposed().every(spacing, first);
            // SAFETY: this method is for f32 tokens, and for outputs that lie side by side.
            unsafe {
                for (token, numbers) in gathered[..tokens].iter_mut().enumerate() {
                    for (step, number) in numbers[..weights.shape()[0]].iter_mut().enumerate() {
                        *number = self.tokens.at(token, 0).cast::<f32>().add(first + step * spacing).read();
                    }
                }
                engine.loops.sweep(&gathered[..tokens], weights, (self.sums, self.sum_stride));
            }
        }
        let done = outputs / engine.lanes * engine.lanes;
        if done < outputs {
            let (weights, sums) =
                (self.weights.rows(done..outputs), self.sums.wrapping_add(done * WORD_BYTES));
            Self { weights, sums, ..*self }.by_blocks(workspace);
        }
    }

    fn by_blocks(&self, workspace: &mut Workspace) {
        let (width, outputs) = (self.plan.engine.panel_width(), self.weights.shape()[0]);
        for depths in even_parts(self.plan.depth, BLOCK_DEPTH * self.plan.word(), 32) {
            let shape = [outputs.div_ceil(width), depths.len().div_ceil(self.plan.word()) * width];
            let mut block = workspace.weights.matrix(Dtype::F32, shape);
            self.plan.pack(self.weights.columns(depths.clone()), block.reborrow(), &mut workspace.staged);
            let (panels, words) =
                (self.packed(block.view(), 0, outputs), depths.len().div_ceil(self.plan.word()));
            let product = Self { replaces: self.replaces && depths.start == 0, ..*self };
            for group in even_parts(self.plan.tokens, strip::ROWS, 1) {
                let rows = self.tokens.rows(group.clone()).columns(depths.clone());
                // SAFETY: tokens are padded to a whole word, and the sums to a vector, as the block is.
                unsafe { product.strip([group.start, 1], rows, words, panels, &mut { Ahead::NOTHING }) }
            }
        }
    }
}
