//! What each kind of call computes from one set of lanes. Every back end shares these.

use crate::gating::Gating;
use crate::{Constants, Formula, Lanes};

/// A kind of call, with its inputs and outputs in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// x → f(x).
    Forward,
    /// x, grad → grad·f′(x).
    Backward,
    /// x, grad → grad·f″(x).
    Second,
    /// gate, value → y.
    Gated,
    /// gate, value, grad → grad·∂y/∂gate, grad·∂y/∂value.
    GatedBackward,
    /// gate, value, grad → grad·∂²y/∂gate², grad·∂²y/∂gate∂value.
    GatedSecond,
    /// x, first constant → f(x).
    ForwardWith,
    /// x, first constant, grad → grad·f′(x).
    BackwardWith,
}

impl Pass {
    /// How many arrays it reads.
    #[inline]
    pub const fn inputs(self) -> usize {
        match self {
            Self::Forward => 1,
            Self::Backward | Self::Second | Self::Gated | Self::ForwardWith => 2,
            Self::GatedBackward | Self::GatedSecond | Self::BackwardWith => 3,
        }
    }

    /// How many arrays it writes.
    #[inline]
    pub const fn outputs(self) -> usize {
        if matches!(self, Self::GatedBackward | Self::GatedSecond) { 2 } else { 1 }
    }
}

/// Which of a formula's derivatives a pass uses. Passes with the same needs share code.
pub trait Needs: 'static {
    /// The zeroth.
    const VALUE: bool;
    /// The first.
    const SLOPE: bool;
    /// The second.
    const CURVATURE: bool;
}

/// The [`Needs`] from the `FIRST` derivative to the `LAST`.
pub struct Orders<const FIRST: u8, const LAST: u8>;

impl<const FIRST: u8, const LAST: u8> Needs for Orders<FIRST, LAST> {
    const VALUE: bool = FIRST == 0;
    const SLOPE: bool = FIRST <= 1 && 1 <= LAST;
    const CURVATURE: bool = LAST == 2;
}

/// A formula at some argument. A derivative that was not needed holds anything.
#[derive(Clone, Copy)]
pub struct Derivatives<V> {
    pub(crate) value: V,
    pub(crate) slope: V,
    pub(crate) curvature: V,
}

impl<V: Lanes> Derivatives<V> {
    /// By the formula's general form.
    #[inline(always)]
    pub fn of<F: Formula, N: Needs>(x: V, k: &Constants<V>) -> Self {
        Self {
            value: if N::VALUE { F::value(x, k) } else { x },
            slope: if N::SLOPE { F::slope(x, k) } else { x },
            curvature: if N::CURVATURE { F::curvature(x, k) } else { x },
        }
    }
}

/// A [`Pass`] as a type, so that only its own code is compiled.
pub trait Step: 'static {
    /// Which one it is.
    const PASS: Pass;
    /// What it uses of the formula.
    type Needs: Needs;

    /// The outputs, given the inputs and the formula at the first one. Those it lacks hold anything.
    fn finish<F: Formula, G: Gating, V: Lanes>(
        inputs: [V; 3],
        at: Derivatives<V>,
        k: &Constants<V>,
    ) -> [V; 2];
}

#[inline(always)]
fn zero_where<V: Lanes>(mask: Option<V::Mask>, x: V) -> V {
    match mask {
        Some(mask) => x.unless(mask, 0.0),
        None => x,
    }
}

/// `derivative · multiplier · grad`, in an order in which no partial product overflows or underflows
/// unless the whole does.
#[inline(always)]
fn triple_product<V: Lanes>(derivative: V, multiplier: V, grad: V) -> V {
    let (least, most) = match V::WIDE {
        true => (f64::MIN_POSITIVE, f64::MAX),
        false => (f32::MIN_POSITIVE.into(), f32::MAX.into()),
    };
    let outer = multiplier * grad;
    let normal = outer.abs().reaches(least) & outer.abs().up_to(most);
    (derivative * outer).select(normal, derivative * multiplier * grad)
}

/// The gradient through the gate, given one of the activation's derivatives, and the gradient through the
/// value, given the one before it.
#[inline(always)]
fn gate_gradients<F: Formula, G: Gating, V: Lanes>(
    [gate, value, grad]: [V; 3],
    derivative: V,
    one_before: V,
    k: &Constants<V>,
) -> [V; 2] {
    let through_gate = triple_product(derivative, G::multiplier(value, k), grad);
    let (through_gate, through_value) = (zero_where(F::flat(gate, k), through_gate), one_before * grad);
    match G::held(gate, value, k) {
        Some([gate_held, value_held]) => [
            through_gate.unless(gate_held, 0.0).with_nan_of(value),
            through_value.unless(value_held, 0.0).with_nan_of(value).with_nan_of(gate),
        ],
        None => [through_gate, through_value],
    }
}

macro_rules! steps {
    ($($name:ident needs $first:literal..=$last:literal, |$inputs:pat_param, $at:ident, $k:pat_param| $body:expr;)*) => {$(
        #[doc = concat!("[`Pass::", stringify!($name), "`].")]
        pub struct $name;

        impl Step for $name {
            const PASS: Pass = Pass::$name;
            type Needs = Orders<$first, $last>;

            #[inline(always)]
            fn finish<F: Formula, G: Gating, V: Lanes>(
                $inputs: [V; 3],
                $at: Derivatives<V>,
                $k: &Constants<V>,
            ) -> [V; 2] {
                $body
            }
        }
    )*};
}

steps! {
    Forward needs 0..=0, |_, at, _| [at.value; 2];
    Backward needs 1..=1, |[x, grad, _], at, k| [zero_where(F::flat(x, k), at.slope * grad); 2];
    Second needs 2..=2, |[x, grad, _], at, k| [zero_where(F::flat(x, k), at.curvature * grad); 2];
    Gated needs 0..=0, |[_, value, _], at, k| [G::output(at.value, k) * G::multiplier(value, k); 2];
    GatedBackward needs 0..=1, |inputs, at, k| {
        gate_gradients::<F, G, V>(inputs, at.slope, G::output(at.value, k), k)
    };
    GatedSecond needs 1..=2, |inputs, at, k| {
        let [gate, value, _] = inputs;
        let [gate_gate, gate_value] = gate_gradients::<F, G, V>(inputs, at.curvature, at.slope, k);
        let gate_held = G::held(gate, value, k).map(|[gate_held, _]| gate_held);
        [gate_gate, zero_where(gate_held, zero_where(F::flat(gate, k), gate_value))]
    };
    ForwardWith needs 0..=0, |_, at, _| [at.value; 2];
    BackwardWith needs 1..=1, |[x, _, grad], at, k| [zero_where(F::flat(x, k), at.slope * grad); 2];
}
