//! Helpers shared by the test files.

use nonlin::{Activation, Dtype};
use nonlin_lab::verify::{Coverage, Function, sweep};

/// How many times thinner the sweeps are to be, for emulators.
pub fn stride() -> usize {
    std::env::var("NONLIN_TEST_STRIDE")
        .map_or(1, |text| text.parse().expect("NONLIN_TEST_STRIDE is a whole number"))
}

pub fn activation(name: &str, parameters: &[(&str, f64)]) -> Activation {
    let with = |activation: Activation, &(name, value)| activation.with(name, value).unwrap();
    parameters.iter().fold(name.parse().unwrap(), with)
}

/// Sweeps every function in every type, and fails with all that is wrong.
pub fn assert_contract<F: Into<Function>>(
    functions: impl IntoIterator<Item = F>,
    dtypes: &[Dtype],
    thinning: usize,
) {
    let coverage = Coverage::Sampled(thinning * stride());
    let mut broken = Vec::new();
    for function in functions.into_iter().map(F::into) {
        for &dtype in dtypes {
            for report in sweep(function, dtype, coverage, &|_| {}).unwrap() {
                assert!(report.finding.checked > 0);
                if !report.finding.passed() {
                    broken.push(report.to_string());
                }
            }
        }
    }
    assert!(broken.is_empty(), "\n{}", broken.join("\n"));
}

/// Runs `test` on each instruction set.
pub fn on_every_isa(mut test: impl FnMut(nonlin::Isa)) {
    for isa in nonlin::Isa::available() {
        nonlin::with_isa(isa, || test(isa)).unwrap();
    }
}
