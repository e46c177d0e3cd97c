//! From a function, a pass, a type and an instruction set to compiled code.
//!
//! Nothing public here is generic, so the kernels are compiled in this crate and nowhere else.

use crate::activation::leaky_relu::Prelu;
use crate::gating::{Clamp, GateVisitor, Gating, Plain};
use crate::loops::{Entry, Loops};
use crate::pass::{self, Pass, Step};
use crate::piecewise::{Table, Tabled};
use crate::simd::portable::Portable;
use crate::simd::{Access, Block};
use crate::{Constants, Dtype, Element, Formula, Isa, Kind, Parameters, Visitor};

/// Anything that has kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// An activation, alone or in a plain gate.
    Activation(Kind, Parameters),
    /// A clamped gate and its limit.
    Clamped(Clamp, f64),
    /// Leaky ReLU with its slope as the second input.
    Prelu,
    /// An activation whose backward pass is with respect to the learned parameter at this place. Its parameters
    /// are rounded as for this type.
    InParameter(Kind, Parameters, u8, Dtype),
    /// A fitted activation, alone or in a plain gate.
    Fitted(&'static Table),
}

/// One compiled loop.
#[derive(Clone, Copy)]
pub(crate) struct Code {
    pub entry: Entry,
    /// The elements in a block, a power of two.
    pub block: u32,
    /// The elements in the shortest block, at most half as many.
    pub shortest: u32,
    /// Whether it works on f64 although another type was asked for.
    pub widened: bool,
}

const fn code<F: Formula, G: Gating, S: Step, U: Access<E>, E: Element>() -> Code {
    Code {
        entry: F::run::<G, S, U, E>,
        block: Block::<U>::LEN as u32,
        shortest: U::SHORTEST as u32,
        widened: false,
    }
}

/// One pass of one function, by instruction set and type, in the order of their `ALL`.
type Family = [[Code; 4]; 4];

/// A row in which f64 code serves every type.
const fn wide_row<F: Formula, G: Gating, S: Step, U: Access<f64>>() -> [Code; 4] {
    let mut row = [Code { widened: true, ..code::<F, G, S, U, f64>() }; 4];
    row[Dtype::F64 as usize].widened = false;
    row
}

#[allow(dead_code, reason = "some targets have only the portable path")]
const fn tuned_row<F: Formula, G: Gating, S: Step, Narrow, Wide: Access<f64>>() -> [Code; 4]
where
    Narrow: Access<f32> + Access<half::bf16> + Access<half::f16>,
{
    [
        code::<F, G, S, Narrow, f32>(),
        code::<F, G, S, Wide, f64>(),
        code::<F, G, S, Narrow, half::bf16>(),
        code::<F, G, S, Narrow, half::f16>(),
    ]
}

/// A family whose rows come from `$row!(f32 unit, f64 unit)`, where this target has the instruction set.
macro_rules! family {
    ($portable:expr, $row:ident) => {{
        #[allow(unused_mut)]
        let mut family = [$portable; 4];
        #[cfg(target_arch = "x86_64")]
        if !cfg!(portable_kernels_only) {
            use crate::simd::x86::*;
            family[Isa::Avx512 as usize] = $row!(Avx512F32, Avx512F64);
            family[Isa::Avx2 as usize] = $row!(Avx2F32, Avx2F64);
        }
        #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
        {
            use crate::simd::neon::*;
            family[Isa::Neon as usize] = $row!(NeonF32, NeonF64);
        }
        family
    }};
}

const fn tuned<F: Formula, G: Gating, S: Step>() -> Family {
    #[allow(unused_macros)]
    macro_rules! row {
        ($narrow:ty, $wide:ty) => {
            tuned_row::<F, G, S, $narrow, $wide>()
        };
    }
    if F::NEEDS_F64 {
        return wide::<F, G, S>();
    }
    let mut portable = wide_row::<F, G, S, Portable<true>>();
    portable[Dtype::F32 as usize] = code::<F, G, S, Portable<false>, f32>();
    family!(portable, row)
}

/// For passes that are too rare to be worth compiling for each type.
const fn wide<F: Formula, G: Gating, S: Step>() -> Family {
    #[allow(unused_macros)]
    macro_rules! row {
        ($narrow:ty, $wide:ty) => {
            wide_row::<F, G, S, $wide>()
        };
    }
    family!(wide_row::<F, G, S, Portable<true>>(), row)
}

struct Choose(Pass);

impl Visitor for Choose {
    type Output = (&'static Family, Constants);

    #[inline(always)]
    fn visit<F: Formula>(self, constants: Constants) -> Self::Output {
        match self.0 {
            Pass::Forward => (const { &tuned::<F, Plain, pass::Forward>() }, constants),
            Pass::Backward => (const { &tuned::<F, Plain, pass::Backward>() }, constants),
            Pass::Second => (const { &wide::<F, Plain, pass::Second>() }, constants),
            _ => self.visit_gate::<F, Plain>(constants),
        }
    }
}

impl GateVisitor for Choose {
    type Output = (&'static Family, Constants);

    #[inline(always)]
    fn visit_gate<F: Formula, G: Gating>(self, constants: Constants) -> Self::Output {
        let family = match self.0 {
            Pass::Gated => const { &tuned::<F, G, pass::Gated>() },
            Pass::GatedBackward => const { &tuned::<F, G, pass::GatedBackward>() },
            Pass::GatedSecond => const { &wide::<F, G, pass::GatedSecond>() },
            other => panic!("this function has no {other:?} pass"),
        };
        (family, constants)
    }
}

struct ChooseInParameter;

impl Visitor for ChooseInParameter {
    type Output = (&'static Family, Constants);

    #[inline(always)]
    fn visit<F: Formula>(self, constants: Constants) -> Self::Output {
        (const { &wide::<F, Plain, pass::Backward>() }, constants)
    }
}

impl Function {
    /// # Panics
    /// If the function lacks the pass.
    #[inline(never)]
    pub(crate) fn code(
        &self,
        pass: Pass,
        dtype: Dtype,
        mut isa: Isa,
        constants: &mut Constants,
    ) -> &'static Code {
        let family: &Family;
        (family, *constants) = match (self, pass) {
            (Self::Activation(kind, given), _) => kind.resolve(given, dtype, Choose(pass)),
            (Self::Clamped(clamp, limit), _) => clamp.resolve(*limit, dtype, Choose(pass)),
            (Self::Prelu, Pass::ForwardWith) => {
                (const { &tuned::<Prelu, Plain, pass::ForwardWith>() }, Constants::default())
            }
            (Self::Prelu, Pass::BackwardWith) => {
                (const { &tuned::<Prelu, Plain, pass::BackwardWith>() }, Constants::default())
            }
            (Self::InParameter(kind, given, index, rounding), Pass::Backward) => kind
                .resolve_in_parameter((*index).into(), given, *rounding, ChooseInParameter)
                .expect("only a learned parameter has a gradient"),
            (Self::Fitted(table), _) => {
                // A table that is too large for the registers is read from memory, which AVX2 does as well.
                if isa == Isa::Avx512 && table.columns.is_none() {
                    isa = Isa::Avx2;
                }
                match table.rows.terms {
                    2 => Choose(pass).visit::<Tabled<true>>(table.constants()),
                    _ => Choose(pass).visit::<Tabled<false>>(table.constants()),
                }
            }
            _ => panic!("{self:?} has no {pass:?} pass"),
        };
        &family[isa as usize][dtype as usize]
    }
}
