//! Binary cross-entropy, in which each element is on its own.

use std::ptr;

use fearless_simd::Simd;
use nonlin_kernels::math::logarithm::log1p_ratio;
use nonlin_kernels::simd::{Access, Block, Unit};
use nonlin_kernels::{Dtype, Element, Lanes, Supported};
use nonlin_tiles::{Engine, filled};

use crate::native::Arithmetic;
use crate::stage::decay;
use crate::walk::{LONGEST_BLOCK, RUN, STORE, Totals};
use crate::{Broadcast, copy_strided};

/// The elements in a piece. Their losses have a finite sum once each is divided by this.
const PIECE: usize = 1 << 13;

/// The operands of a binary loss. The targets and the outputs are as long as the logits.
#[allow(missing_docs)]
pub struct Binary<'a, E> {
    pub logits: &'a [E],
    pub targets: &'a [E],
    /// For each loss, and for its positive term alone.
    pub weights: [Option<Broadcast<'a, E>>; 2],
    pub losses: Option<&'a mut [E]>,
    pub gradient: Option<&'a mut [E]>,
}

impl<E: Element> Binary<'_, E> {
    /// Calls that can run on any threads, each of which takes the gradient's scale and returns a sum of losses.
    pub fn pieces(self) -> impl ExactSizeIterator<Item = impl FnOnce(f64, Supported) -> f64 + Send> + Send {
        let mut outputs = [self.losses, self.gradient].map(|output| output.map(|all| all.chunks_mut(PIECE)));
        let (weights, inputs) = (self.weights, self.logits.chunks(PIECE).zip(self.targets.chunks(PIECE)));
        inputs.enumerate().map(move |(index, (logits, targets))| {
            let [losses, gradient] = outputs.each_mut().map(|output| output.as_mut()?.next());
            let piece = Binary { logits, targets, weights, losses, gradient };
            move |scale, isa| match E::DTYPE {
                Dtype::F64 => piece.run_in::<f64>(index * PIECE, scale, isa),
                _ => piece.run_in::<f32>(index * PIECE, scale, isa),
            }
        })
    }

    fn run_in<A: Arithmetic>(self, start: usize, scale: f64, isa: Supported) -> f64 {
        let len = self.logits.len();
        let [weights, positive] = self.weights.map(|weights| Some(weights?.over(start, len)));
        let inputs = [Some(self.logits), Some(self.targets), weights.as_deref(), positive.as_deref()];
        let mut outputs = [self.losses, self.gradient];
        if E::DTYPE == A::DTYPE {
            let outputs = outputs.map(|output| A::same_mut(output?));
            return run(inputs.map(|input| A::same(input?)), outputs, scale, isa);
        }
        let (engine, shape, strides) = (Engine::new(isa), [1, len], [len, 1]);
        let wide_inputs = inputs.map(|input| {
            let (input, mut wide) = (input?, filled(A::default(), len));
            copy_strided(engine, shape, (input, strides), (&mut wide, strides));
            Some(wide)
        });
        let mut wide = outputs.each_ref().map(|output| output.is_some().then(|| filled(A::default(), len)));
        let inputs = wide_inputs.each_ref().map(Option::as_deref);
        let loss = run(inputs, wide.each_mut().map(Option::as_deref_mut), scale, isa);
        for (wide, output) in wide.iter().flatten().zip(outputs.iter_mut().flatten()) {
            copy_strided(engine, shape, (wide, strides), (output, strides));
        }
        loss
    }
}

/// Runs the compiled code over the whole blocks, and then over a padded copy of the rest.
fn run<A: Arithmetic>(
    inputs: [Option<&[A]>; 4],
    mut outputs: [Option<&mut [A]>; 2],
    scale: f64,
    isa: Supported,
) -> f64 {
    let len = inputs[0].expect("there are logits").len();
    assert!(inputs[1].is_some() && inputs.iter().flatten().all(|input| input.len() == len));
    assert!(outputs.iter().flatten().all(|output| output.len() == len));
    let is_weighted = inputs[2].is_some() || inputs[3].is_some();
    let entry = A::code(isa).binary[usize::from(is_weighted)][usize::from(outputs[1].is_some())];
    let call = |inputs: [Option<&[A]>; 4], outputs: [Option<&mut [A]>; 2], len| {
        let inputs = inputs.map(|input| input.map_or(ptr::null(), <[A]>::as_ptr));
        let outputs = outputs.map(|output| output.map_or(ptr::null_mut(), <[A]>::as_mut_ptr));
        // SAFETY: each array has that many elements, and the code came from a supported instruction set.
        unsafe { entry(inputs, outputs, len, scale) }
    };
    let (whole, rest) = (len - len % LONGEST_BLOCK, len % LONGEST_BLOCK);
    let loss = call(inputs, outputs.each_mut().map(Option::as_deref_mut), whole);
    if rest == 0 {
        return loss;
    }
    let (mut padded, mut results) = ([[A::default(); LONGEST_BLOCK]; 4], [[A::default(); LONGEST_BLOCK]; 2]);
    // With its target of zero, this logit has no loss.
    padded[0].fill(A::from_f64(f64::NEG_INFINITY));
    for (padded, input) in padded.iter_mut().zip(inputs) {
        input.inspect(|input| padded[..rest].copy_from_slice(&input[whole..]));
    }
    let padded = [0, 1, 2, 3].map(|index| inputs[index].and(Some(&padded[index][..])));
    let last = call(padded, results.each_mut().map(|result| Some(&mut result[..])), LONGEST_BLOCK);
    for (output, result) in outputs.into_iter().zip(&results) {
        if let Some(output) = output {
            output[whole..].copy_from_slice(&result[..rest]);
        }
    }
    loss + last
}

/// Takes the logits, the targets and the two weights; the losses and the gradient; the length; and the scale.
pub(crate) type Entry<E> = unsafe fn([*const E; 4], [*mut E; 2], usize, f64) -> f64;

/// The loss and its derivative, given what multiplies −ln σ(x), what multiplies −ln σ(−x), and their sum if not 1.
#[inline(always)]
fn element<U: Unit>(
    x: Block<U>,
    [positive, negative]: [Block<U>; 2],
    both: Option<Block<U>>,
) -> [Block<U>; 2] {
    // In terms of the class that the logit speaks against, nothing cancels.
    let (small, is_negative) = (decay(-x.abs()), x.is_sign_negative());
    let other = positive.select(is_negative, negative);
    let weighted = if let Some(both) = both { small * both } else { small };
    let loss = weighted.mul_add(log1p_ratio(small), (other * x.abs()).unless(other.is_zero(), 0.0));
    let excess = weighted / (small + 1.0) - other;
    [loss, excess.select(is_negative, -excess)]
}

/// # Safety
/// The CPU has the unit, and the length is a multiple of its block. Each array is that long, but the weights and
/// the losses may be null.
#[inline(never)]
pub(crate) unsafe fn compiled<
    U: Access<E>,
    E: Element,
    const IS_WEIGHTED: bool,
    const WITH_GRADIENT: bool,
>(
    [logits, targets, weights, positive_weights]: [*const E; 4],
    [losses, gradient]: [*mut E; 2],
    len: usize,
    scale: f64,
) -> f64 {
    let (mut sums, step) = ([E::default(); LONGEST_BLOCK], Block::<U>::LEN);
    let into = sums.as_mut_ptr();
    // SAFETY: passed on from the caller, and the sums have room for any block.
    unsafe {
        let simd = U::token();
        simd.vectorize(
            #[inline(always)]
            move || {
                let (places, zero) = (U::places(step), Block::<U>([U::splat(simd, 0.0); 4]));
                let (mut totals, mut at) = (Totals { total: zero, error: zero, count: zero }, 0);
                while at < len {
                    let (mut sum, end) = (-totals.error, len.min(at + RUN * step));
                    while at < end {
                        let target = U::load(simd, targets.add(at), places);
                        let (mut positive, mut negative) = (target, zero.splat(1.0) - target);
                        if IS_WEIGHTED && !positive_weights.is_null() {
                            positive = positive * U::load(simd, positive_weights.add(at), places);
                        }
                        if IS_WEIGHTED && !weights.is_null() {
                            let weight = U::load(simd, weights.add(at), places);
                            (positive, negative) = (positive * weight, negative * weight);
                        }
                        let both = if IS_WEIGHTED { Some(positive + negative) } else { None };
                        let x = U::load(simd, logits.add(at), places);
                        let [loss, slope] = element(x, [positive, negative], both);
                        if !losses.is_null() {
                            U::store(losses.add(at), places, loss, STORE);
                        }
                        if WITH_GRADIENT {
                            U::store(gradient.add(at), places, slope * scale, STORE);
                        }
                        (sum, at) = (loss.mul_add(1.0 / PIECE as f64, sum), at + step);
                    }
                    totals.add(sum);
                }
                U::store(into, places, totals.total, STORE);
            },
        );
    }
    sums[..step].iter().map(|sum| sum.to_f64()).sum::<f64>() * PIECE as f64
}
