//! The memory and the threads that a block's products run on.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nonlin_tiles::{Buffer, Matrix, MatrixMut, Nonzeros, Operand, Plan, Sums, Workspace, even_parts};

use super::experts::Grouping;
use crate::stopping::stop_if_interrupted;
use crate::threads::{for_each, threads_for};

/// Working memory for [`FeedForward`](super::FeedForward) calls, to be used again and again.
///
/// One serves any blocks, one call at a time. Its size follows their widths, not the token count.
#[derive(Debug, Default)]
pub struct Scratch {
    pub(super) crew: Crew,
    pub(super) operand: Buffer,
    pub(super) hidden: Buffer,
    pub(super) nonzeros: Nonzeros,
    /// For threads that take whole batches of tokens.
    pub(super) batches: Pool<Scratch>,
    pub(super) partial: [Vec<f32>; 2],
    pub(super) interleaved: Vec<f32>,
    pub(super) grouping: Grouping,
}

impl Scratch {
    /// Empty, until a call fills it.
    pub fn new() -> Self {
        Self::default()
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        let workers = self.crew.idle();
        let worker =
            |worker: &Worker| worker.workspace.bytes() + worker.sums.iter().map(Sums::bytes).sum::<usize>();
        self.operand.bytes()
            + self.hidden.bytes()
            + self.nonzeros.bytes()
            + self.grouping.bytes()
            + size_of_val(self.interleaved.as_slice())
            + self.batches.idle().iter().map(Self::bytes).sum::<usize>()
            + self.partial.iter().map(|partial| size_of_val(partial.as_slice())).sum::<usize>()
            + workers.iter().map(worker).sum::<usize>()
    }
}

/// What one thread needs for a chunk.
#[derive(Debug, Default)]
pub(super) struct Worker {
    pub workspace: Workspace,
    pub sums: [Sums; 4],
}

/// Working memory that no thread is using.
#[derive(Debug, Default)]
pub(super) struct Pool<W>(Mutex<Vec<W>>);

pub(super) type Crew = Pool<Worker>;

impl<W: Default + Send> Pool<W> {
    fn idle(&self) -> MutexGuard<'_, Vec<W>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `work` on each item, from up to `threads` threads, each with memory of its own.
    pub fn share<T>(
        &self,
        threads: usize,
        items: impl Iterator<Item = T> + Send,
        work: impl Fn(T, &mut W) + Sync,
    ) {
        for_each(threads, items, |item| {
            stop_if_interrupted();
            let mut memory = self.idle().pop().unwrap_or_default();
            work(item, &mut memory);
            self.idle().push(memory);
        });
    }
}

/// The threads that are worth waking for a product. A few tokens take as long as their weights take to read.
pub(super) fn threads_for_product(tokens: usize, weights: Matrix<'_>) -> usize {
    let [outputs, depth] = weights.shape();
    threads_for(outputs.saturating_mul(depth).saturating_mul(tokens.max(4)) / 8)
}

impl Crew {
    /// The tokens, arranged for the plan.
    pub fn operand<'a>(&self, plan: Plan, tokens: Matrix<'_>, buffer: &'a mut Buffer) -> Operand<'a> {
        let (mut operand, [count, depth]) = (Operand::new(plan, buffer), tokens.shape());
        let pieces = operand.pieces(even_parts(depth, (8192 / count.max(1)).max(64), 32));
        self.share(threads_for(2 * count * depth), pieces, |piece, worker| {
            let features = tokens.columns(piece.range());
            piece.fill(features, &mut worker.workspace);
        });
        operand
    }

    /// Calls `write` on each chunk of the outputs' columns.
    pub fn share_outputs(
        &self,
        plan: &Plan,
        threads: usize,
        mut outputs: MatrixMut<'_>,
        write: impl Fn(Range<usize>, MatrixMut<'_>, &mut Sums, &mut Workspace) + Sync,
    ) {
        let chunks = plan.chunks(outputs.view().shape()[1], threads);
        let chunks = chunks.map(|chunk| (outputs.take_columns(chunk.len()), chunk));
        self.share(threads, chunks, |(out, chunk), Worker { workspace, sums: [sums, ..] }| {
            write(chunk, out, sums, workspace)
        });
    }
}
