//! Each operation as its sweeps, compiled for f32 and f64 on each instruction set.

use std::ops::{Add, Mul};

use fearless_simd::Simd;
use nonlin_kernels::simd::portable::Portable;
use nonlin_kernels::simd::{Access, Block};
use nonlin_kernels::{Dtype, Element, Isa, Supported};
use nonlin_tiles::filled;

use crate::across::Across;
use crate::stage::*;
use crate::walk::{Along, Arrays, LONG, LONGEST_BLOCK, SHORT, Walk};
use crate::{binary, entropy, terms};

/// What to do with each line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// x → probabilities.
    Softmax,
    /// x → their logarithms.
    LogSoftmax,
    /// probabilities, grad → dx.
    SoftmaxBackward,
    /// logarithms, grad → dx.
    LogSoftmaxBackward,
    /// x → nothing, with labels.
    CrossEntropy,
    /// x → dx, with labels.
    CrossEntropyGradient,
    /// x, masses → nothing.
    SoftEntropy,
    /// x, masses → dx.
    SoftEntropyGradient,
}

impl Operation {
    const ALL: [Self; 8] = [
        Self::Softmax,
        Self::LogSoftmax,
        Self::SoftmaxBackward,
        Self::LogSoftmaxBackward,
        Self::CrossEntropy,
        Self::CrossEntropyGradient,
        Self::SoftEntropy,
        Self::SoftEntropyGradient,
    ];

    pub(crate) const fn is_soft(self) -> bool {
        matches!(self, Self::SoftEntropy | Self::SoftEntropyGradient)
    }

    pub(crate) const fn is_loss(self) -> bool {
        self.is_soft() || matches!(self, Self::CrossEntropy | Self::CrossEntropyGradient)
    }

    pub(crate) const fn writes(self) -> bool {
        !matches!(self, Self::CrossEntropy | Self::SoftEntropy)
    }
}

/// `planes` of `len` rows that lie `stride` apart. Each of the first `columns` of a plane is a line.
#[derive(Clone, Copy)]
pub(crate) struct Lines<E> {
    pub arrays: Arrays<E>,
    pub planes: usize,
    pub len: usize,
    pub stride: usize,
    pub columns: usize,
}

impl<E> Lines<E> {
    pub fn count(&self) -> usize {
        self.planes * self.columns
    }

    pub fn elements(&self) -> usize {
        self.count() * self.len
    }
}

#[inline(always)]
unsafe fn sweeps<E: Element, const OPERATION: usize>(
    walk: &mut impl Walk<E>,
    arrays: Arrays<E>,
    settings: &Settings,
) {
    macro_rules! sweep {
        ($($stage:ty),* $(; $over_output:ty)?) => {{
            $(walk.sweep::<$stage>(arrays, settings);)*
            $(walk.sweep::<$over_output>(Arrays { first: arrays.out, ..arrays }, settings);)?
        }};
    }
    // SAFETY: passed on from the caller.
    unsafe {
        match const { Operation::ALL[OPERATION] } {
            Operation::Softmax => sweep!(Top, Exponentials<true, false>; Probabilities),
            Operation::LogSoftmax => sweep!(Top, Exponentials<false, true>, Logarithms),
            Operation::SoftmaxBackward => sweep!(WeightedGradient, SoftmaxGradient),
            Operation::LogSoftmaxBackward => sweep!(TotalGradient, LogSoftmaxGradient),
            Operation::CrossEntropy => sweep!(Top, Exponentials<false, true>),
            Operation::CrossEntropyGradient => sweep!(Top, Exponentials<true, true>; Probabilities),
            Operation::SoftEntropy => sweep!(Top, Exponentials<false, true>, SoftLoss),
            Operation::SoftEntropyGradient => {
                sweep!(Top, Exponentials<false, true>, SoftLoss, Masses, SoftGradient)
            }
        }
    }
}

/// The ways of walking, by number.
const SHORT_LINES: u8 = 0;
const LONG_LINES: u8 = 1;
const COLUMNS: u8 = 2;
const FEW_COLUMNS: u8 = 3;

#[inline(always)]
unsafe fn along<U: Access<E>, E: Element, const OPERATION: usize, const IS_LONG: bool>(
    mut walk: Along<U, IS_LONG>,
    lines: &Lines<E>,
    settings: &Settings,
    summaries: *mut E,
) {
    let mut line = 0;
    while line < lines.planes {
        walk.start(Along::<U, IS_LONG>::MOST_LINES.min(lines.planes - line));
        // SAFETY: passed on from the caller.
        unsafe {
            sweeps::<E, OPERATION>(&mut walk, lines.arrays.skip(line * lines.len), settings);
            if const { Operation::ALL[OPERATION].is_loss() } {
                walk.summarize(summaries.add(line), lines.planes);
            }
        }
        line += Along::<U, IS_LONG>::MOST_LINES;
    }
}

#[inline(never)]
unsafe fn compiled<U: Access<E>, E: Element, const OPERATION: usize, const WAY: u8>(
    lines: &Lines<E>,
    settings: &Settings,
    summaries: *mut E,
    lanes: usize,
) {
    let (lines, settings) = (&{ *lines }, &{ *settings });
    let numbers: [E; LONGEST_BLOCK] = std::array::from_fn(|index| E::from_f64(index as f64));
    // SAFETY: passed on from the caller, and the numbers fill any block.
    unsafe {
        let simd = U::token();
        simd.vectorize(
            #[inline(always)]
            move || {
                let line = Line::new(Block::<U>([U::splat(simd, 0.0); 4]), settings);
                let counting = U::load(simd, numbers.as_ptr(), U::places(Block::<U>::LEN));
                if WAY == SHORT_LINES {
                    along::<U, E, OPERATION, false>(
                        Along::new(line, counting, lines.len),
                        lines,
                        settings,
                        summaries,
                    );
                } else if WAY == LONG_LINES {
                    along::<U, E, OPERATION, true>(
                        Along::new(line, counting, lines.len),
                        lines,
                        settings,
                        summaries,
                    );
                } else {
                    let mut walk = Across::new::<E>(line, lanes, lines.columns, lines.len, lines.stride);
                    for plane in 0..lines.planes {
                        sweeps::<E, OPERATION>(
                            &mut walk,
                            lines.arrays.skip(plane * lines.len * lines.stride),
                            settings,
                        );
                        if const { Operation::ALL[OPERATION].is_loss() } {
                            walk.summarize(summaries.add(plane * lines.columns), lines.count());
                        }
                    }
                }
            },
        );
    }
}

/// The last argument is the lanes in the instruction set's widest register.
type Entry<E> = unsafe fn(&Lines<E>, &Settings, *mut E, usize);

/// An instruction set's code for one type.
pub(crate) struct Code<E> {
    lanes: usize,
    /// The fewest lines that it can go across.
    pub fewest_columns: usize,
    entries: [[Entry<E>; 4]; 8],
    /// By whether there are weights, and whether there is a gradient.
    pub binary: [[binary::Entry<E>; 2]; 2],
    pub entropy: entropy::Entry<E>,
}

/// `Narrow` may have fewer lanes than `U`, but gives the same bits in each.
const fn code<U: Access<E>, Narrow: Access<E>, E: Arithmetic>() -> Code<E> {
    macro_rules! entries {
        ($($operation:literal)*) => {[$([
            compiled::<U, E, $operation, SHORT_LINES>,
            compiled::<U, E, $operation, LONG_LINES>,
            compiled::<U, E, $operation, COLUMNS>,
            compiled::<Narrow, E, $operation, COLUMNS>,
        ]),*]};
    }
    Code {
        lanes: Block::<U>::REGISTER,
        fewest_columns: Block::<Narrow>::REGISTER,
        entries: entries!(0 1 2 3 4 5 6 7),
        // SAFETY: passed on from the entry's caller.
        entropy: |entropy, sweeps, lines, losses| unsafe { entropy.run(sweeps, lines, losses) },
        binary: [
            [binary::compiled::<U, E, false, false>, binary::compiled::<U, E, false, true>],
            [binary::compiled::<U, E, true, false>, binary::compiled::<U, E, true, true>],
        ],
    }
}

/// A type that the arithmetic runs in.
pub(crate) trait Arithmetic: terms::Arithmetic + Add<Output = Self> + Mul<Output = Self> {
    /// The code for this instruction set.
    fn code(isa: Supported) -> &'static Code<Self>;
}

macro_rules! arithmetic {
    ($type:ty, $avx512:ident, $half_avx512:ty, $avx2:ident, $neon:ident) => {
        impl Arithmetic for $type {
            // Inlined, it would have every loop compiled again in the calling crate.
            #[inline(never)]
            fn code(isa: Supported) -> &'static Code<Self> {
                use nonlin_kernels::simd;
                type Plain = Portable<{ matches!(<$type>::DTYPE, Dtype::F64) }>;
                match isa.isa() {
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx512 => const { &code::<simd::x86::$avx512, $half_avx512, Self>() },
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx2 => const { &code::<simd::x86::$avx2, simd::x86::$avx2, Self>() },
                    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
                    Isa::Neon => const { &code::<simd::neon::$neon, simd::neon::$neon, Self>() },
                    _ => const { &code::<Plain, Plain, Self>() },
                }
            }
        }
    };
}

arithmetic!(f32, Avx512F32, crate::narrow::HalfAvx512F32, Avx2F32, NeonF32);
arithmetic!(f64, Avx512F64, simd::x86::Avx2F64, Avx2F64, NeonF64);

impl<E: Element> Code<E> {
    /// For a loss, returns each line's top, then each one's sum, then each one's logarithm of that, or
    /// for soft targets its loss.
    ///
    /// # Safety
    /// The operation's arrays are valid over the lines, and the output overlaps an input only by being the same.
    pub unsafe fn run(&self, operation: Operation, lines: &Lines<E>, settings: &Settings) -> Vec<E> {
        assert!(if lines.stride == 1 { lines.len >= SHORT } else { lines.columns >= self.fewest_columns });
        let way = if lines.stride > 1 {
            if lines.columns < self.lanes { FEW_COLUMNS } else { COLUMNS }
        } else if lines.len < LONG {
            SHORT_LINES
        } else {
            LONG_LINES
        };
        let mut summaries = filled(E::default(), if operation.is_loss() { 3 * lines.count() } else { 0 });
        // SAFETY: passed on from the caller, and the code came from a supported instruction set.
        unsafe {
            self.entries[operation as usize][usize::from(way)](
                lines,
                settings,
                summaries.as_mut_ptr(),
                self.lanes,
            )
        }
        summaries
    }
}
