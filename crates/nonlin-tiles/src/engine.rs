//! From an instruction set, a type and a tile's size to compiled code.

use half::{bf16, f16};
use nonlin_kernels::{Dtype, Isa, Supported};

use crate::machine::{self, Machine, Pair};
use crate::tile::ahead::Ahead;
use crate::tile::dot::{self, DotTile, Dots};
use crate::tile::gather::{self, Entry};
use crate::tile::strip::{self, ROWS, Strip};
use crate::tile::{copy, limits, sweep};
use crate::{Matrix, MatrixMut};

/// Evaluates `$body` with `$N` as the number type that `$dtype` names.
macro_rules! numbers {
    ($dtype:expr, $N:ident => $body:expr) => {
        match $dtype {
            Dtype::Bf16 => numbers!(@with $N = bf16, $body),
            Dtype::F16 => numbers!(@with $N = f16, $body),
            Dtype::F32 | Dtype::F64 => numbers!(@with $N = f32, $body),
        }
    };
    (@with $N:ident = $type:ty, $body:expr) => {{
        type $N = $type;
        $body
    }};
}

/// Evaluates `$body` with `$N` as the constant `$count`. Counts above `$most` are not compiled.
macro_rules! counts {
    ($count:expr, [$($each:literal)*] up to $most:expr, $N:ident => $body:expr) => {
        match $count {
            $($each => if const { $each <= $most } {
                const $N: usize = $each;
                $body
            } else {
                unreachable!("no tile is this large")
            },)*
            _ => unreachable!("no tile is this large"),
        }
    };
}

/// A machine's loops, with types and sizes as values.
///
/// # Safety
/// As for [the loops](crate::tile#safety).
pub(crate) trait Loops: Sync {
    unsafe fn strip(&self, paired: bool, size: [usize; 3], strip: &Strip, ahead: &mut Ahead);
    unsafe fn sweep(&self, tokens: &[[f32; ROWS]], weights: Matrix<'_>, sums: (*mut u8, usize));
    /// The words are pairs where they have no type.
    unsafe fn dots(&self, word: Option<Dtype>, tokens: usize, dots: &Dots, ahead: &mut Ahead);
    unsafe fn convert(&self, from: Matrix<'_>, to: Matrix<'_>);
    unsafe fn pack(&self, paired: bool, from: Matrix<'_>, to: *mut u8, panel_stride: usize);
    unsafe fn find(&self, token: *const f32, len: usize, entries: &mut Vec<Entry>);
    unsafe fn add_rows(&self, entries: &[Entry], weights: Matrix<'_>, sums: *mut f32);
    unsafe fn unfold(&self, fold: usize, shape: [usize; 2], from: (*mut u8, usize), to: (*mut u8, usize));
    unsafe fn spin(&self, turns: usize) -> usize;
    unsafe fn read(&self, numbers: &[f32], streams: usize);
}

#[allow(unsafe_op_in_unsafe_fn, reason = "each method only passes its caller's promise on")]
impl<M: Machine> Loops for M {
    unsafe fn strip(
        &self,
        paired: bool,
        [rows, vectors, fold]: [usize; 3],
        strip: &Strip,
        ahead: &mut Ahead,
    ) {
        counts!(rows, [1 2 3 4 5 6] up to ROWS, R => counts!(vectors, [1 2 3 4] up to M::PANEL_VECTORS, V => {
            counts!(fold, [1 2 4] up to 4, FOLD => match paired {
                true => strip::run::<M, Pair, R, V, FOLD>(strip, ahead),
                false => strip::run::<M, f32, R, V, FOLD>(strip, ahead),
            })
        }))
    }

    unsafe fn sweep(&self, tokens: &[[f32; ROWS]], weights: Matrix<'_>, sums: (*mut u8, usize)) {
        numbers!(weights.dtype(), N => counts!(weights.shape()[0], [1 2 3 4 5 6] up to ROWS, R => {
            counts!(M::PANEL_VECTORS, [2 4] up to M::PANEL_VECTORS, V => sweep::run::<M, N, R, V>(tokens, weights, sums))
        }))
    }

    unsafe fn dots(&self, word: Option<Dtype>, tokens: usize, dots: &Dots, ahead: &mut Ahead) {
        counts!(tokens, [1 2 3 4 5 6] up to M::DOT_TILE.tokens, T => match word {
            Some(dtype) => numbers!(dtype, N => dot::run::<M, N, T>(dots, ahead)),
            None => dot::run::<M, Pair, T>(dots, ahead),
        })
    }

    unsafe fn convert(&self, from: Matrix<'_>, to: Matrix<'_>) {
        numbers!(from.dtype(), From => numbers!(to.dtype(), To => copy::convert::<M, From, To>(from, to)))
    }

    unsafe fn pack(&self, paired: bool, from: Matrix<'_>, to: *mut u8, panel_stride: usize) {
        numbers!(from.dtype(), N => match paired {
            true => copy::pack::<M, N, true>(from, to, panel_stride),
            false => copy::pack::<M, N, false>(from, to, panel_stride),
        })
    }

    unsafe fn find(&self, token: *const f32, len: usize, entries: &mut Vec<Entry>) {
        gather::find::<M>(token, len, entries)
    }

    unsafe fn add_rows(&self, entries: &[Entry], weights: Matrix<'_>, sums: *mut f32) {
        numbers!(weights.dtype(), N => gather::add_rows::<M, N>(entries, weights, sums))
    }

    unsafe fn unfold(&self, fold: usize, shape: [usize; 2], from: (*mut u8, usize), to: (*mut u8, usize)) {
        counts!(fold, [2 4] up to 4, F => strip::unfold::<M, F>(shape, from, to))
    }

    unsafe fn spin(&self, turns: usize) -> usize {
        limits::spin::<M>(turns)
    }

    unsafe fn read(&self, numbers: &[f32], streams: usize) {
        limits::read::<M>(numbers, streams)
    }
}

/// The tiles for an instruction set that this CPU has.
#[derive(Clone, Copy)]
pub struct Engine {
    pub(crate) loops: &'static dyn Loops,
    pub(crate) lanes: usize,
    pub(crate) panel_vectors: usize,
    /// For weights that are words, and for those that it widens.
    pub(crate) dot_tiles: &'static [DotTile; 2],
    /// Whether to multiply bf16 two at a time.
    pub(crate) pairs: bool,
}

impl Engine {
    /// The tiles for this instruction set.
    #[inline(never)]
    pub fn new(isa: Supported) -> Self {
        match isa.isa() {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => Self { pairs: machine::x86::has_fast_pairs(), ..Self::of(&machine::x86::Avx512) },
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Self::of(&machine::x86::Avx2),
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            Isa::Neon => Self::of(&machine::neon::Neon),
            _ => Self::of(&machine::portable::Portable),
        }
    }

    /// As [`new`](Self::new), but with narrower vectors if those suit copies of this width better.
    #[inline(never)]
    #[allow(unused_variables, reason = "only x86-64 has two widths")]
    pub fn for_width(isa: Supported, width: usize) -> Self {
        #[cfg(target_arch = "x86_64")]
        if isa.isa() == Isa::Avx512 && width < machine::x86::Avx512::LANES {
            return Self::of(&machine::x86::Avx2);
        }
        Self::new(isa)
    }

    fn of<M: Machine>(loops: &'static M) -> Self {
        Self {
            loops,
            lanes: M::LANES,
            panel_vectors: M::PANEL_VECTORS,
            dot_tiles: &const { [M::DOT_TILE, M::WIDENING_DOT_TILE] },
            pairs: false,
        }
    }

    /// The lanes across a panel.
    pub(crate) fn panel_width(self) -> usize {
        self.lanes * self.panel_vectors
    }

    /// Does nothing but multiply and add in f32, for benchmarks. Returns how many operations that was.
    pub fn spin(self, turns: usize) -> usize {
        // SAFETY: an engine proves its machine.
        unsafe { self.loops.spin(turns) }
    }

    /// Does nothing but read, in this many runs side by side, for benchmarks.
    pub fn read(self, numbers: &[f32], streams: usize) {
        // SAFETY: likewise.
        unsafe { self.loops.read(numbers, streams) }
    }

    /// Fills a matrix with zeros.
    pub fn clear(self, to: MatrixMut<'_>) {
        let ([rows, columns], zero) =
            (to.view().shape(), Matrix::new(&[0f32], 1, 1).expect("it is one number"));
        if rows > 0 && columns > 0 {
            self.copy(zero.repeated(columns).transposed().repeated(rows), to);
        }
    }

    /// Copies a matrix to the first rows and columns of another, and fills the rest with zeros.
    pub(crate) fn copy_padded(self, from: Matrix<'_>, mut to: MatrixMut<'_>) {
        let mut rows = to.take_rows(from.shape()[0]);
        self.copy(from, rows.take_columns(from.shape()[1]));
        self.clear(rows);
        self.clear(to);
    }

    /// Copies a matrix to one of any type and layout, rounding to nearest.
    ///
    /// # Panics
    /// If their shapes differ.
    pub fn copy(self, from: Matrix<'_>, to: MatrixMut<'_>) {
        let to = to.into_view();
        assert_eq!(from.shape(), to.shape());
        let along_rows = to.has_dense_rows() && to.shape()[1] > 1;
        let [from, to] = [from, to].map(|matrix| if along_rows { matrix } else { matrix.transposed() });
        // SAFETY: an engine proves its machine, both have this shape, and `to` was borrowed to be written.
        unsafe { self.loops.convert(from, to) }
    }
}
