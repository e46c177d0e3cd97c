//! Tokens, arranged for a plan.

use std::ops::Range;

use nonlin_kernels::Dtype;

use crate::plan::Form;
use crate::{Buffer, Matrix, MatrixMut, Plan, Workspace};

/// The tokens of a product. Every [`Piece`] of it is filled before it is used.
pub struct Operand<'a> {
    pub(crate) plan: Plan,
    /// A row for each token, padded with zeros to a vector, or a row for each panel.
    words: MatrixMut<'a>,
}

impl<'a> Operand<'a> {
    /// Room for the plan's tokens.
    pub fn new(plan: Plan, buffer: &'a mut Buffer) -> Self {
        let Plan { engine, tokens, depth, .. } = plan;
        if plan.form == Form::Panels {
            let width = engine.panel_width();
            let shape = [(tokens * plan.fold).div_ceil(width), depth.div_ceil(plan.step()) * width];
            return Self { plan, words: buffer.matrix(Dtype::F32, shape) };
        }
        let padded = depth.next_multiple_of(engine.lanes * plan.word());
        let mut words = buffer.matrix(plan.dtype(), [tokens, padded]);
        let mut padding = words.reborrow();
        padding.take_columns(depth);
        engine.clear(padding);
        Self { plan, words }
    }

    /// What it is arranged for.
    pub fn plan(&self) -> Plan {
        self.plan
    }

    pub(crate) fn words(&self) -> Matrix<'_> {
        self.words.view()
    }

    /// The piece for each range of the tokens' features.
    ///
    /// # Panics
    /// Unless the ranges follow on from one another, from zero, and start at multiples of 8.
    pub fn pieces(
        &mut self,
        ranges: impl Iterator<Item = Range<usize>> + Send,
    ) -> impl Iterator<Item = Piece<'_>> + Send {
        let (plan, mut rest, mut end) = (self.plan, self.words.reborrow(), 0);
        ranges.map(move |range| {
            assert!(range.start == end && end % 8 == 0 && range.end <= plan.depth);
            end = range.end;
            let words = rest.take_columns(match plan.form {
                Form::Rows => range.len(),
                Form::Panels => range.len().div_ceil(plan.step()) * plan.engine.panel_width(),
            });
            Piece { plan, range, words }
        })
    }
}

/// Some of the features of every token in an [`Operand`].
pub struct Piece<'a> {
    plan: Plan,
    range: Range<usize>,
    words: MatrixMut<'a>,
}

impl Piece<'_> {
    /// Which features.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// Fills it from a row for each token.
    ///
    /// # Panics
    /// If that has another shape.
    pub fn fill(self, tokens: Matrix<'_>, workspace: &mut Workspace) {
        assert_eq!(tokens.shape(), [self.plan.tokens, self.range.len()]);
        match self.plan.form {
            Form::Rows if self.plan.rounds_tokens && !self.plan.paired && tokens.dtype() != Dtype::Bf16 => {
                let mut rounded = workspace.staged.matrix(Dtype::Bf16, tokens.shape());
                self.plan.engine.copy(tokens, rounded.reborrow());
                self.plan.engine.copy(rounded.view(), self.words);
            }
            Form::Rows => self.plan.engine.copy(tokens, self.words),
            Form::Panels if self.plan.fold == 2 => self.fill_folded::<8>(tokens, &mut workspace.staged),
            Form::Panels if self.plan.fold == 4 => self.fill_folded::<16>(tokens, &mut workspace.staged),
            Form::Panels => self.plan.pack(tokens, self.words, &mut workspace.staged),
        }
    }

    /// A step takes `BYTES` of each token.
    fn fill_folded<const BYTES: usize>(self, tokens: Matrix<'_>, staged: &mut Buffer) {
        let (Plan { engine, fold, .. }, panels) = (self.plan, self.words.into_view());
        let (steps, across) = (self.range.len().div_ceil(self.plan.step()), engine.panel_width() / fold);
        let padded = [self.plan.tokens.next_multiple_of(engine.lanes / fold), steps * self.plan.step()];
        let mut dense = staged.matrix(self.plan.dtype(), padded);
        engine.copy_padded(tokens, dense.reborrow());
        for token in 0..padded[0] {
            let from = dense.view().at(token, 0).cast::<[u8; BYTES]>();
            let to = panels.at(token / across, token % across * fold).cast_mut().cast::<[u8; BYTES]>();
            for step in 0..steps {
                // SAFETY: both have these steps for each token, up to a whole vector of them.
                unsafe { to.add(step * across).write(from.add(step).read()) }
            }
        }
    }
}

impl Plan {
    /// Gives each row of `from` a lane in `panels`, which has a row for each panel.
    pub(crate) fn pack(&self, from: Matrix<'_>, panels: MatrixMut<'_>, staged: &mut Buffer) {
        let (width, panels) = (self.engine.panel_width(), panels.into_view());
        let mut from = from.transposed();
        let [depth, lanes] = from.shape();
        assert_eq!(panels.shape(), [lanes.div_ceil(width), depth.div_ceil(self.word()) * width]);
        assert!(panels.dtype() == Dtype::F32 && panels.has_dense_rows());
        if !from.has_dense_rows() {
            let mut dense = staged.matrix(Dtype::F32, from.shape());
            self.engine.copy(from, dense.reborrow());
            from = dense.into_view();
        }
        // SAFETY: the rows are dense, and the panels, which were borrowed to be written, have room.
        unsafe { self.engine.loops.pack(self.paired, from, panels.start.cast_mut(), panels.strides[0]) }
    }
}
