//! Checking C's description of a matrix.

use std::cell::OnceCell;
use std::ffi::c_void;
use std::ops::Range;

use nonlin::{Error, Matrix, MatrixMut, Result};

use crate::arrays::{DtypeCode, dtype_of};
use crate::status::bad;

/// A matrix of f32, bf16 or f16, at any alignment. Strides are in elements, and both may be 0 for dense rows.
/// One that is all zeros is absent, where that is allowed.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct RawMatrix {
    pub data: *const c_void,
    pub dtype: DtypeCode,
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl RawMatrix {
    fn is_absent(&self) -> bool {
        self.data.is_null() && self.rows == 0 && self.columns == 0
    }

    fn strides(&self) -> [usize; 2] {
        match [self.row_stride, self.column_stride] {
            [0, 0] => [self.columns, 1],
            given => given,
        }
    }

    /// From its first byte to its last.
    fn bytes(&self, argument: &'static str) -> Result<Range<usize>> {
        let (size, [across, along]) = (dtype_of(self.dtype)?.size(), self.strides());
        if self.rows == 0 || self.columns == 0 {
            return Ok(0..0);
        }
        let last =
            across.saturating_mul(self.rows - 1).saturating_add(along.saturating_mul(self.columns - 1));
        let len = last.saturating_add(1).saturating_mul(size);
        match self.data.addr().checked_add(len) {
            _ if self.data.is_null() => Err(bad(argument, "has null data")),
            Some(end) if isize::try_from(len).is_ok() => Ok(self.data.addr()..end),
            _ => Err(bad(argument, "is longer than memory")),
        }
    }

    /// Its runs of neighbouring bytes in order, if its elements are distinct.
    fn runs(&self, size: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let ([across, along], start) = (self.strides(), self.data.addr());
        let mut axes = [(self.rows, across), (self.columns, along)];
        axes.sort_by_key(|&(len, stride)| if len > 1 { stride } else { usize::MAX });
        let [(inner, step), (outer, pitch)] = axes;
        let (count, len) = if step == 1 { (1, inner * size) } else { (inner, size) };
        let first = move |index: usize| start + (index / count * pitch + index % count * step) * size;
        (0..outer * count).map(move |index| first(index)..first(index) + len)
    }

    fn shares_a_byte_with(&self, other: &Self) -> Result<bool> {
        let mut theirs = other.runs(dtype_of(other.dtype)?.size()).peekable();
        Ok(self.runs(dtype_of(self.dtype)?.size()).any(|own| {
            while theirs.next_if(|run| run.end <= own.start).is_some() {}
            theirs.peek().is_some_and(|run| run.start < own.end)
        }))
    }
}

/// A call's inputs so far, which its outputs may not overlap. They are all read before any output is.
#[derive(Default)]
pub(crate) struct Inputs {
    spans: [(&'static str, Range<usize>); 9],
    count: usize,
    /// They may interleave, as the gradients of fused weights do.
    outputs: [OnceCell<(&'static str, RawMatrix)>; 7],
}

impl Inputs {
    pub unsafe fn read<'a>(&mut self, argument: &'static str, raw: &RawMatrix) -> Result<Matrix<'a>> {
        self.spans[self.count] = (argument, raw.bytes(argument)?);
        self.count += 1;
        // SAFETY: see the crate.
        Ok(unsafe {
            Matrix::from_raw(raw.data.cast(), dtype_of(raw.dtype)?, [raw.rows, raw.columns], raw.strides())
        }?)
    }

    pub unsafe fn read_optional<'a>(
        &mut self,
        argument: &'static str,
        raw: &RawMatrix,
    ) -> Result<Option<Matrix<'a>>> {
        // SAFETY: see the crate.
        (!raw.is_absent()).then(|| unsafe { self.read(argument, raw) }).transpose()
    }

    pub unsafe fn write<'a>(&self, output: &'static str, raw: &RawMatrix) -> Result<MatrixMut<'a>> {
        let (own, shape, strides) = (raw.bytes(output)?, [raw.rows, raw.columns], raw.strides());
        let meets = |span: &Range<usize>| span.start.max(own.start) < span.end.min(own.end);
        if let Some((other, _)) = self.spans.iter().find(|(_, span)| meets(span)) {
            return Err(Error::Overlap { output, other });
        }
        let nests = |outer: usize, inner: usize| {
            let step = if shape[inner] > 1 { strides[inner] } else { 1 };
            step > 0 && (shape[outer] <= 1 || strides[outer] > step * shape[inner].saturating_sub(1))
        };
        if !(own.is_empty() || nests(0, 1) || nests(1, 0)) {
            return Err(bad(output, "has strides that make its elements share memory"));
        }
        for slot in &self.outputs {
            let Err(_) = slot.set((output, *raw)) else { break };
            if let Some(&(other, earlier)) = slot.get()
                && meets(&earlier.bytes(other)?)
                && raw.shares_a_byte_with(&earlier)?
            {
                return Err(Error::Overlap { output, other });
            }
        }
        // SAFETY: see the crate. Its elements are distinct, and apart from every other argument's.
        Ok(unsafe { MatrixMut::from_raw(raw.data.cast_mut().cast(), dtype_of(raw.dtype)?, shape, strides) }?)
    }

    pub unsafe fn write_optional<'a>(
        &self,
        output: &'static str,
        raw: &RawMatrix,
    ) -> Result<Option<MatrixMut<'a>>> {
        // SAFETY: see the crate.
        (!raw.is_absent()).then(|| unsafe { self.write(output, raw) }).transpose()
    }
}
