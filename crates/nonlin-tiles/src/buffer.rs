//! Reusable memory.

use nonlin_kernels::Dtype;

use crate::{Matrix, MatrixMut, OutOfMemory, grown};

pub(crate) const LINE: usize = 64;

/// Memory that only ever grows, and starts on a cache line.
#[derive(Debug, Default)]
pub struct Buffer(Vec<f32>);

impl Buffer {
    const SLACK: usize = LINE / size_of::<f32>();

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of_val(self.0.as_slice())
    }

    fn first(&self) -> usize {
        self.0.as_ptr().addr().wrapping_neg() % LINE / size_of::<f32>()
    }

    /// Room for `len` numbers, which hold anything.
    pub(crate) fn floats(&mut self, len: usize) -> &mut [f32] {
        grown(&mut self.0, len.saturating_add(Self::SLACK));
        let first = self.first();
        &mut self.0[first..first + len]
    }

    /// What [`floats`](Self::floats) last gave.
    pub(crate) fn written(&self, len: usize) -> &[f32] {
        &self.0[self.first()..][..len]
    }

    /// A row's length in memory, and the floats that the matrix takes.
    ///
    /// Rows are an odd number of cache lines, so that they do not compete for the same sets.
    fn layout(dtype: Dtype, [rows, columns]: [usize; 2]) -> (usize, usize) {
        let per_line = LINE / dtype.size();
        let lines = columns.div_ceil(per_line) | 1;
        // A repeated row makes a matrix of any size from a few bytes.
        let bytes = lines.checked_mul(LINE).and_then(|row| row.checked_mul(rows));
        let bytes = bytes.unwrap_or_else(|| OutOfMemory(usize::MAX).raise());
        (lines * per_line, bytes / size_of::<f32>())
    }

    /// Room for a matrix, which holds anything.
    ///
    /// # Panics
    /// For f64. It unwinds with [`OutOfMemory`] if there is no such room.
    pub fn matrix(&mut self, dtype: Dtype, shape: [usize; 2]) -> MatrixMut<'_> {
        let (stride, len) = Self::layout(dtype, shape);
        let start = self.floats(len).as_mut_ptr();
        // SAFETY: that is the room for these rows, and it stays borrowed.
        unsafe { MatrixMut::from_raw(start.cast(), dtype, shape, [stride, 1]) }.expect("no product is in f64")
    }

    /// What [`matrix`](Self::matrix) last gave, for the same arguments.
    ///
    /// # Panics
    /// If the buffer is too short for them.
    pub fn written_matrix(&self, dtype: Dtype, shape: [usize; 2]) -> Matrix<'_> {
        let (stride, len) = Self::layout(dtype, shape);
        let start = self.written(len).as_ptr();
        // SAFETY: as above.
        unsafe { Matrix::from_raw(start.cast(), dtype, shape, [stride, 1]) }.expect("no product is in f64")
    }
}
