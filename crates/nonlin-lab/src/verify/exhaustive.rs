//! All 2³² f32 inputs, at a few nanoseconds each.
//!
//! Over a block of neighbouring floats, a function is nearly always a cubic to far better than
//! f32 can show. So the oracle is asked at seven points of a block: four fix the cubic and three
//! check it. Every output is then screened against the cubic. A block goes to the [`Judge`], and
//! to the oracle at every input, if the cubic fails its check or if any output might break a rule
//! or be the worst so far.

use std::array;
use std::sync::Mutex;

use nonlin::Dtype;
use nonlin_cuda::Error;
use rayon::prelude::*;

use super::format::Format;
use super::sweep::{absorb, compute};
use super::{Finding, Function, Inputs, Judge, Quantity, Report};

const BLOCK: usize = 1024;
/// A task's outputs are computed in one call, which a GPU needs to be long, and fit in the cache.
const BLOCKS_PER_TASK: u32 = 128;
const TASKS: u32 = ((1 << 32) / BLOCK as u64) as u32 / BLOCKS_PER_TASK;
const QUANTITIES: [Quantity; 2] = [Quantity::Value, Quantity::Derivative];

/// The places in a block where the oracle is asked. The even ones fix the cubic.
const PROBES: [usize; 7] = [0, 128, 256, 512, 767, 895, BLOCK - 1];
/// How closely the cubic must meet its checks: under 0.0002 ULP.
const FIT_TOLERANCE: f64 = 1e-11;
/// What the screen leaves for the cubic's error, in ULP.
const MARGIN: f64 = 0.001;

/// Adds the verdict on every input to the reports on values and first derivatives.
pub(super) fn sweep(
    function: Function,
    reports: &mut [Report],
    progress: &(dyn Fn(f64) + Sync),
) -> Result<(), Error> {
    let first_order = reports.partition_point(|report| QUANTITIES.contains(&report.quantity));
    let shared = Mutex::new((&mut reports[..first_order], 0));
    let lock = || shared.lock().expect("no task has panicked");
    (0..TASKS).into_par_iter().try_for_each(|task| {
        let so_far = lock().0.to_vec();
        let findings = run_blocks(function, &so_far, task * BLOCKS_PER_TASK..(task + 1) * BLOCKS_PER_TASK)?;
        let (reports, done) = &mut *lock();
        absorb(reports, &findings);
        *done += 1;
        progress(f64::from(*done) / f64::from(TASKS));
        Ok(())
    })
}

fn run_blocks(
    function: Function,
    reports: &[Report],
    blocks: std::ops::Range<u32>,
) -> Result<Vec<Finding>, Error> {
    let mut findings = vec![Finding::default(); reports.len()];
    let inputs: Vec<_> = blocks.map(inputs_of).collect();
    let (ones, mut outputs) = (vec![1.0; inputs.len() * BLOCK], vec![inputs.clone(); reports.len()]);
    for (report, out) in reports.iter().zip(&mut outputs) {
        compute(report, [inputs.as_flattened(), &ones, &ones], out.as_flattened_mut())?;
    }
    let mut screens = QUANTITIES.map(|quantity| Screen::new(function, quantity));
    for (block, x) in inputs.iter().enumerate() {
        fit(&mut screens, function, x);
        let mut judge = None;
        for ((report, finding), outputs) in reports.iter().zip(&mut findings).zip(&outputs) {
            let out = &outputs[block];
            let raw = report.finding.error().max(finding.error());
            let counted = report.finding.beyond_allowance().max(finding.beyond_allowance());
            let screen = &screens[usize::from(report.quantity == Quantity::Derivative)];
            if screen.clears(out, [raw + MARGIN, (counted + MARGIN).min(report.bound - MARGIN)]) {
                finding.checked += BLOCK as u64;
            } else {
                let judge = judge.get_or_insert_with(|| Judge::new(function, Inputs::at(x), &QUANTITIES));
                finding.merge(&judge.examine(report.quantity, out));
            }
        }
    }
    Ok(findings)
}

fn inputs_of(block: u32) -> [f32; BLOCK] {
    let first = block * BLOCK as u32;
    array::from_fn(|index| f32::from_bits(first | index as u32))
}

/// One quantity's true results over a block, to within [`MARGIN`].
struct Screen {
    want: [f64; BLOCK],
    ceiling: f64,
    allowance: f64,
    fits: bool,
}

/// Readies the screens for the value and the derivative at `x`.
fn fit([value, derivative]: &mut [Screen; 2], function: Function, x: &[f32; BLOCK]) {
    let jets = PROBES.map(|index| function.curve().at::<f64>(x[index].into(), Dtype::F32));
    // A kink that hides from one of the two shows in the other.
    let fits =
        value.interpolate(jets.map(|jet| jet.value)) && derivative.interpolate(jets.map(|jet| jet.first));
    (value.fits, derivative.fits) = (fits, fits);
    let allowances = function.allowances(Dtype::F32);
    let [first, last] = [x[0], x[BLOCK - 1]].map(|x| allowances(x.into()));
    (value.allowance, derivative.allowance) = (first[0].min(last[0]), first[1].min(last[1]));
}

impl Screen {
    fn new(function: Function, quantity: Quantity) -> Self {
        Self { want: [0.0; BLOCK], ceiling: function.ceiling(quantity), allowance: 0.0, fits: false }
    }

    /// Fills in the cubic through the probes, and tells whether it meets the checks.
    fn interpolate(&mut self, probed: [f64; 7]) -> bool {
        let nodes: [f64; 4] = array::from_fn(|k| PROBES[2 * k] as f64);
        let mut newton: [f64; 4] = array::from_fn(|k| probed[2 * k]);
        for order in 1..4 {
            for k in (order..4).rev() {
                newton[k] = (newton[k] - newton[k - 1]) / (nodes[k] - nodes[k - order]);
            }
        }
        for (want, index) in self.want.iter_mut().zip(0..BLOCK as i32) {
            let [a, b, c, _] = nodes.map(|node| f64::from(index) - node);
            *want = newton[0] + a * (newton[1] + b * (newton[2] + c * newton[3]));
        }
        let format = Format::of(Dtype::F32);
        let smallest = probed.iter().fold(f64::INFINITY, |least, y| least.min(y.abs()));
        let tolerance = FIT_TOLERANCE * smallest.max(format.smallest_normal);
        let agrees = |(&index, y): (&usize, f64)| {
            (self.want[index] - y).abs() <= tolerance && y.signum() == probed[0].signum()
        };
        PROBES.iter().zip(probed).all(agrees)
    }

    /// Whether the judge would surely pass every output, with at most these errors: raw, and beyond the allowance.
    fn clears(&self, outputs: &[f32; BLOCK], [raw, counted]: [f64; 2]) -> bool {
        let format = Format::of(Dtype::F32);
        let pairs = || outputs.iter().map(|&got| f64::from(got)).zip(&self.want);
        // No early exits or lazy operators, so that these loops are vectorised.
        let is_close = |(got, &want): (f64, &f64)| {
            // Just inside a power of two, in case the truth is.
            let ulp = format.ulp(want * (1.0 - 1e-9));
            ((got - want).abs() <= (raw * ulp).min(counted * ulp + self.allowance))
                & (got * want > 0.0)
                & (got.abs() <= self.ceiling)
        };
        let is_out_of_range = |(got, &want): (f64, &f64)| {
            ((got == 0.0) & (want.abs() < 0.999 * format.smallest_normal))
                | ((got * want == f64::INFINITY) & (want.abs() > 1.001 * format.largest))
        };
        let failed = if outputs[0].is_normal() {
            pairs().fold(0, |failed, pair| failed | u64::from(!is_close(pair)))
        } else {
            pairs().fold(0, |failed, pair| failed | u64::from(!(is_close(pair) | is_out_of_range(pair))))
        };
        self.fits && failed == 0
    }
}

#[cfg(test)]
mod tests {
    use nonlin::Activation;

    use super::*;

    /// The screens of the block around `x`, with its correctly rounded values.
    fn screened(activation: Activation, x: f32) -> ([Screen; 2], [f32; BLOCK]) {
        let function = Function::from(activation);
        let x = inputs_of(x.to_bits() / BLOCK as u32);
        let mut screens = QUANTITIES.map(|quantity| Screen::new(function, quantity));
        fit(&mut screens, function, &x);
        (screens, x.map(|x| function.curve().at::<f64>(x.into(), Dtype::F32).value as f32))
    }

    #[test]
    fn a_cubic_that_passes_its_checks_is_within_the_margin_everywhere() {
        let mut rng = fastrand::Rng::with_seed(1);
        let format = Format::of(Dtype::F32);
        let mut fitted = 0;
        for activation in Activation::all() {
            for _ in 0..40 {
                let centre = (rng.f32() - 0.5) * [4.0, 30.0, 200.0][rng.usize(..3)];
                let ([value, derivative], _) = screened(activation, centre);
                if !value.fits {
                    continue;
                }
                fitted += 1;
                for (index, x) in inputs_of(centre.to_bits() / BLOCK as u32).into_iter().enumerate() {
                    let jet = Function::from(activation).curve().at::<f64>(x.into(), Dtype::F32);
                    for (screen, truth) in [(&value, jet.value), (&derivative, jet.first)] {
                        let error = (screen.want[index] - truth).abs() / format.ulp(truth);
                        assert!(error < MARGIN, "{activation} at {x}: {error}");
                    }
                }
            }
        }
        assert!(fitted > 600, "only {fitted} blocks were fitted");
    }

    #[test]
    fn one_bad_output_anywhere_fails_the_screen() {
        let ([screen, _], mut y) = screened(Activation::Gelu, -1.3);
        assert!(screen.clears(&y, [0.501; 2]));
        for index in 0..BLOCK {
            let good = y[index];
            for bad in [good.next_up().next_up(), -good, 0.0, f32::NAN, f32::NEG_INFINITY] {
                y[index] = bad;
                assert!(!screen.clears(&y, [1.0; 2]), "{bad} at {index}");
            }
            y[index] = good;
        }
    }

    #[test]
    fn a_wrong_sign_or_range_fails_the_screen() {
        for (x, bad) in [(30.0, 1.0_f32.next_up()), (-200.0, -1e-45)] {
            let ([screen, _], mut y) = screened(Activation::Sigmoid, x);
            assert!(screen.clears(&y, [3.9; 2]));
            y[77] = bad;
            assert!(!screen.clears(&y, [3.9; 2]));
        }
    }

    #[test]
    fn a_block_with_a_kink_is_not_fitted() {
        for offset in 0..BLOCK as u32 - 1 {
            let threshold = f32::from_bits(1.5_f32.to_bits() + offset);
            let activation = Activation::ThresholdedRelu.with("threshold", threshold.into()).unwrap();
            assert!(!screened(activation, threshold).0[0].fits, "offset {offset}");
        }
    }
}
