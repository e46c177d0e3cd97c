//! The one loop that every CPU kernel is an instance of. It takes whole blocks only.

use std::mem::MaybeUninit;

use fearless_simd::Simd;

use crate::formula::Method;
use crate::gating::Gating;
use crate::pass::{Derivatives, Needs, Pass, Step};
use crate::simd::{Access, Block, Lookup, Notes, Pair, Store, Unit, Vector, Vectors};
use crate::{Constants, Element, Formula, Lanes};

/// Where a pass's arrays start. Those that it lacks are never touched.
pub(crate) struct Arrays<E> {
    pub inputs: [*const E; 3],
    pub outputs: [*mut E; 2],
}

impl<E> Copy for Arrays<E> {}

impl<E> Clone for Arrays<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Arrays<E> {
    #[inline(always)]
    pub fn skip(self, count: usize) -> Self {
        Self {
            inputs: self.inputs.map(|input| input.wrapping_add(count)),
            outputs: self.outputs.map(|output| output.wrapping_add(count)),
        }
    }

    #[inline(always)]
    pub fn cast<T>(self) -> Arrays<T> {
        Arrays { inputs: self.inputs.map(<*const E>::cast), outputs: self.outputs.map(<*mut E>::cast) }
    }
}

/// [`Loops::run`] with its element type erased.
pub(crate) type Entry = unsafe fn(&Constants, &Arrays<()>, usize, bool);

#[inline(always)]
fn splat_all<U: Unit>(simd: U::Simd, constants: &Constants) -> Constants<Block<U>> {
    let zero = Vector::<U>(U::splat(simd, 0.0));
    let like = Pair(Pair(zero, zero), Pair(zero, zero));
    let &[a, b, c, d, e, f] = constants;
    [like.splat(a), like.splat(b), like.splat(c), like.splat(d), like.splat(e), like.splat(f)]
}

/// Room for each derivative. Only those that are needed get written.
type Found<U> = [MaybeUninit<Block<U>>; 3];

#[cold]
fn rarely() {}

/// Methods of the formula, because the compiler splits its work among threads by the type of `Self`.
pub(crate) trait Loops: Formula + Sized {
    /// Runs a pass over `len` elements.
    ///
    /// # Safety
    /// The CPU has the unit. `len` is a whole number of blocks above zero, and the pass's arrays are valid
    /// for that many `E`. An output overlaps another array only by being the very same as an input. If
    /// `streamed`, outputs are aligned to 64 bytes, and the caller then finishes streaming.
    unsafe fn run<G: Gating, S: Step, U: Access<E>, E: Element>(
        constants: &Constants,
        arrays: &Arrays<()>,
        len: usize,
        streamed: bool,
    );

    /// The general form, out of line, so that it is compiled once and leaves the hot loops their registers.
    fn outlined<N: Needs, U: Unit>(simd: U::Simd, x: &Block<U>, constants: &Constants, found: &mut Found<U>);
}

impl<F: Formula> Loops for F {
    unsafe fn run<G: Gating, S: Step, U: Access<E>, E: Element>(
        constants: &Constants,
        arrays: &Arrays<()>,
        len: usize,
        streamed: bool,
    ) {
        // SAFETY: the caller vouches for the unit.
        let simd = unsafe { U::token() };
        simd.vectorize(
            #[inline(always)]
            // SAFETY: the caller vouches for the arrays.
            move || unsafe { each_block::<F, G, S, U, E>(simd, constants, arrays.cast(), len, streamed) },
        );
    }

    #[inline(never)]
    fn outlined<N: Needs, U: Unit>(simd: U::Simd, x: &Block<U>, constants: &Constants, found: &mut Found<U>) {
        simd.vectorize(
            #[inline(always)]
            move || {
                let at = Derivatives::of::<F, N>(*x, &splat_all::<U>(simd, constants));
                if N::VALUE {
                    found[0].write(at.value);
                }
                if N::SLOPE {
                    found[1].write(at.slope);
                }
                if N::CURVATURE {
                    found[2].write(at.curvature);
                }
            },
        );
    }
}

#[inline(always)]
fn general<F: Formula, N: Needs, U: Unit>(
    simd: U::Simd,
    x: Block<U>,
    constants: &Constants,
) -> Derivatives<Block<U>> {
    let mut found = [MaybeUninit::uninit(); 3];
    F::outlined::<N, U>(simd, &x, constants, &mut found);
    // SAFETY: exactly the derivatives that are read here were written.
    unsafe {
        Derivatives {
            value: if N::VALUE { found[0].assume_init() } else { x },
            slope: if N::SLOPE { found[1].assume_init() } else { x },
            curvature: if N::CURVATURE { found[2].assume_init() } else { x },
        }
    }
}

/// # Safety
/// As for [`Loops::run`].
#[inline(always)]
unsafe fn each_block<F: Formula, G: Gating, S: Step, U: Access<E>, E: Element>(
    simd: U::Simd,
    constants: &Constants,
    arrays: Arrays<E>,
    len: usize,
    streamed: bool,
) {
    let Arrays { inputs: [first, second, third], outputs } = arrays;
    let step = <Block<U>>::LEN;
    let mut k = splat_all::<U>(simd, constants);
    let inexact = const { matches!((S::PASS, F::METHOD), (Pass::Forward, Method::Core(_))) };
    let how = Store { streamed, inexact };

    let row_curves =
        const { if matches!(U::LOOKUP, Lookup::Rows) { F::METHOD.curves(E::DTYPE) } else { None } };
    let (mut even_notes, mut odd_notes) = (Notes::BLANK, Notes::BLANK);
    let (mut notes, mut next_notes) = (&mut even_notes, &mut odd_notes);

    // SAFETY: every access is to a whole block below `len`, and a block's stores follow all its loads.
    unsafe {
        if let Some(curves) = row_curves {
            curves.note_rows(G::input(U::load(simd, first), &k), notes);
        }
        let mut start = 0;
        while start < len {
            if let Some(curves) = row_curves {
                let next = U::load(simd, first.add((start + step).min(len - step)));
                curves.note_rows(G::input(next, &k), next_notes);
            }
            let x = U::load(simd, first.add(start));
            if const { matches!(S::PASS, Pass::ForwardWith | Pass::BackwardWith) } {
                k[0] = U::load(simd, second.add(start));
            }
            let found = evaluate::<F, S::Needs, U, E>(simd, G::input(x, &k), constants, &k, notes);
            let second = if const { S::PASS.inputs() > 1 } { U::load(simd, second.add(start)) } else { x };
            let third = if const { S::PASS.inputs() > 2 } { U::load(simd, third.add(start)) } else { x };
            let results = S::finish::<F, G, _>([x, second, third], found, &k);
            U::store(outputs[0].add(start), results[0], how);
            if const { S::PASS.outputs() > 1 } {
                U::store(outputs[1].add(start), results[1], how);
            }
            std::mem::swap(&mut notes, &mut next_notes);
            start += step;
        }
    }
}

/// The formula at `x`, by its [`Method`]. A lane's form depends on that lane alone.
#[inline(always)]
fn evaluate<F: Formula, N: Needs, U: Unit, E: Element>(
    simd: U::Simd,
    x: Block<U>,
    constants: &Constants,
    k: &Constants<Block<U>>,
    notes: &Notes,
) -> Derivatives<Block<U>> {
    if const { matches!(F::METHOD, Method::Direct) } {
        Derivatives::of::<F, N>(x, k)
    } else if const { N::CURVATURE || F::METHOD.reach(E::DTYPE, U::LOOKUP).is_none() } {
        general::<F, N, U>(simd, x, constants)
    } else {
        let reach = F::scale_reach(x.splat(const { F::METHOD.reach(E::DTYPE, U::LOOKUP) }.unwrap_or(0.0)), k);
        let mut value = if N::VALUE { F::core_value::<_, E>(x, k, notes) } else { x };
        let mut slope = if N::SLOPE { F::core_slope::<_, E>(x, k, notes) } else { x };
        if x.peak().any_above(reach.first()) {
            rarely();
            let general = general::<F, N, U>(simd, x, constants);
            let within = x.abs().up_to(reach);
            if N::VALUE {
                value = value.select(within, general.value);
            }
            if N::SLOPE {
                slope = slope.select(within, general.slope);
            }
        }
        Derivatives { value, slope, curvature: x }
    }
}
