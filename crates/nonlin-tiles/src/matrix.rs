//! Borrowed matrices, with the element type as a value.

use std::marker::PhantomData;
use std::ops::Range;

use nonlin_kernels::{Dtype, Element};

/// Why some memory is not a matrix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum MatrixError {
    #[error("a matrix of {rows} × {columns} {dtype} cannot be made from {bytes} bytes")]
    Size { rows: usize, columns: usize, dtype: Dtype, bytes: usize },

    #[error("a matrix is f64, expected f32, bf16 or f16")]
    Double,
}

/// A borrowed matrix of f32, bf16 or f16, with any strides and at any alignment.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    pub(crate) start: *const u8,
    dtype: Dtype,
    shape: [usize; 2],
    /// In bytes.
    pub(crate) strides: [usize; 2],
    /// The address at which the memory that `start` may reach ends.
    end: usize,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it only reads plain numbers, as a shared slice does.
unsafe impl Send for Matrix<'_> {}
// SAFETY: likewise.
unsafe impl Sync for Matrix<'_> {}

impl<'a> Matrix<'a> {
    /// `rows` of `columns` elements, one row after another.
    pub fn new<T: Element>(data: &'a [T], rows: usize, columns: usize) -> Result<Self, MatrixError> {
        Self::dense(data.as_ptr().cast(), size_of_val(data), T::DTYPE, rows, columns)
    }

    /// As [`new`](Self::new), from bytes in this machine's order, such as a tensor in a mapped file.
    pub fn from_bytes(
        bytes: &'a [u8],
        dtype: Dtype,
        rows: usize,
        columns: usize,
    ) -> Result<Self, MatrixError> {
        Self::dense(bytes.as_ptr(), bytes.len(), dtype, rows, columns)
    }

    fn dense(
        start: *const u8,
        bytes: usize,
        dtype: Dtype,
        rows: usize,
        columns: usize,
    ) -> Result<Self, MatrixError> {
        if columns.checked_mul(dtype.size()).and_then(|row| row.checked_mul(rows)) != Some(bytes) {
            return Err(MatrixError::Size { rows, columns, dtype, bytes });
        }
        // SAFETY: both callers borrow exactly these bytes.
        let matrix = unsafe { Self::from_raw(start, dtype, [rows, columns], [columns, 1]) }?;
        Ok(Self { end: start.addr() + bytes, ..matrix })
    }

    /// The matrix whose element (i, j) lies `i * strides[0] + j * strides[1]` elements after `start`.
    ///
    /// # Safety
    /// Every element is valid to read, and nothing writes it, for `'a`. `start` is derived from a pointer to the
    /// whole allocation.
    pub unsafe fn from_raw(
        start: *const u8,
        dtype: Dtype,
        shape: [usize; 2],
        strides: [usize; 2],
    ) -> Result<Self, MatrixError> {
        if dtype == Dtype::F64 {
            return Err(MatrixError::Double);
        }
        let strides = strides.map(|stride| stride.wrapping_mul(dtype.size()));
        Ok(Self { start, dtype, shape, strides, end: usize::MAX, borrow: PhantomData })
    }

    /// The type of its elements.
    pub fn dtype(self) -> Dtype {
        self.dtype
    }

    /// Its rows and its columns.
    pub fn shape(self) -> [usize; 2] {
        self.shape
    }

    /// The same memory, with rows and columns swapped.
    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// Some of its rows.
    ///
    /// # Panics
    /// If it lacks them.
    pub fn rows(mut self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.shape[0]);
        (self.start, self.shape[0]) = (self.at(range.start, 0), range.len());
        self
    }

    /// Some of its columns.
    ///
    /// # Panics
    /// If it lacks them.
    pub fn columns(self, range: Range<usize>) -> Self {
        self.transposed().rows(range).transposed()
    }

    /// Its even rows, and its odd rows.
    pub fn alternate_rows(self) -> [Self; 2] {
        [0, 1].map(|first| self.every(2, first))
    }

    /// The matrix whose even and odd rows these are, if its columns are then dense.
    #[doc(hidden)]
    pub fn interleaved(even: Self, odd: Self) -> Option<Self> {
        let size = even.dtype.size();
        let is_alike = (even.dtype, even.shape, even.strides) == (odd.dtype, odd.shape, odd.strides);
        let is_next = even.strides[0] == 2 * size && odd.start == even.start.wrapping_add(size);
        let [rows, columns] = odd.shape.map(|len| len.saturating_sub(1));
        // Both are read through `even`'s pointer. Lone elements may be neighbours in two allocations.
        let is_in_reach = (rows, columns) != (0, 0) && odd.at(rows, columns).addr() < even.end;
        (is_alike && is_next && is_in_reach).then(|| Self {
            shape: [2 * even.shape[0], even.shape[1]],
            strides: [size, even.strides[1]],
            ..even
        })
    }

    /// One row in every `spacing`, from `first` on, which is less than that.
    #[inline]
    pub(crate) fn every(self, spacing: usize, first: usize) -> Self {
        Self {
            start: self.at(first, 0),
            shape: [self.shape[0].saturating_sub(first).div_ceil(spacing), self.shape[1]],
            strides: [self.strides[0].wrapping_mul(spacing), self.strides[1]],
            ..self
        }
    }

    /// Its only row, `count` times.
    ///
    /// # Panics
    /// Unless it has one row.
    pub fn repeated(mut self, count: usize) -> Self {
        assert_eq!(self.shape[0], 1);
        (self.shape[0], self.strides[0]) = (count, 0);
        self
    }

    /// Whether each row's elements lie side by side.
    pub fn has_dense_rows(self) -> bool {
        self.strides[1] == self.dtype.size() || self.shape[1] <= 1
    }

    #[inline(always)]
    pub(crate) fn at(self, row: usize, column: usize) -> *const u8 {
        let offset = row.wrapping_mul(self.strides[0]).wrapping_add(column.wrapping_mul(self.strides[1]));
        self.start.wrapping_add(offset)
    }
}

/// A [`Matrix`] that can be written.
#[derive(Debug)]
pub struct MatrixMut<'a>(Matrix<'a>);

impl<'a> MatrixMut<'a> {
    /// `rows` of `columns` elements, one row after another.
    pub fn new<T: Element>(data: &'a mut [T], rows: usize, columns: usize) -> Result<Self, MatrixError> {
        let bytes = size_of_val(data);
        Matrix::dense(data.as_mut_ptr().cast_const().cast(), bytes, T::DTYPE, rows, columns).map(Self)
    }

    /// As [`Matrix::from_raw`].
    ///
    /// # Safety
    /// The elements are distinct and valid to write, and nothing else touches them, for `'a`.
    pub unsafe fn from_raw(
        start: *mut u8,
        dtype: Dtype,
        shape: [usize; 2],
        strides: [usize; 2],
    ) -> Result<Self, MatrixError> {
        // SAFETY: passed on from the caller.
        unsafe { Matrix::from_raw(start, dtype, shape, strides) }.map(Self)
    }

    /// The same elements, to read.
    pub fn view(&self) -> Matrix<'_> {
        self.0
    }

    /// The same elements, to read from now on.
    pub fn into_view(self) -> Matrix<'a> {
        self.0
    }

    /// The same elements, for a shorter while.
    pub fn reborrow(&mut self) -> MatrixMut<'_> {
        MatrixMut(self.0)
    }

    /// The same memory, with rows and columns swapped.
    pub fn transposed(self) -> Self {
        Self(self.0.transposed())
    }

    /// Splits off its first rows.
    ///
    /// # Panics
    /// If it has fewer.
    pub fn take_rows(&mut self, count: usize) -> Self {
        let taken = self.0.rows(0..count);
        self.0 = self.0.rows(count..self.0.shape[0]);
        Self(taken)
    }

    /// Splits off its first columns.
    ///
    /// # Panics
    /// If it has fewer.
    pub fn take_columns(&mut self, count: usize) -> Self {
        let taken = self.0.columns(0..count);
        self.0 = self.0.columns(count..self.0.shape[1]);
        Self(taken)
    }

    /// Its even rows, and its odd rows.
    pub fn alternate_rows(self) -> [Self; 2] {
        self.0.alternate_rows().map(Self)
    }
}
