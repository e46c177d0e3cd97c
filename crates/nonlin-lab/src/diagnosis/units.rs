//! Dead and saturated units.

use nonlin::Dtype;
use nonlin::foreign::Function;
use nonlin::statistics::SMALL_SLOPE;

use super::findings::{Findings, INITIALIZE, Note, rough};
use super::site::FEWEST_SAMPLES;
use super::{Kind, Severity, Site, SiteReport};

/// A healthy deep ReLU stack starts with up to half of its units off for every sample.
const MANY_NEVER_ACTIVE: f64 = 0.6;
const ENOUGH_SAMPLES: u64 = 64;
/// The count has levelled off if half of the samples would leave no more than this much more.
const LEVEL: f64 = 1.03;

const REVIVE: &str = "Check that the batches are standardised as in training. If the units died in training, resume from \
    an earlier checkpoint with a lower learning rate. For a new model, start the biases at zero, or use `leaky_relu`, \
    `gelu` or `silu`, which keep a gradient. A trained model that works needs no change.";
const DESATURATE: &str =
    "Make the pre-activations smaller: standardise the inputs, or put a normalisation before the activation.";

/// Three deviations above the count when each unit is off by the toss of a coin, which a narrow layer can reach.
fn chance_limit(units: usize) -> f64 {
    0.5 * units as f64 + 1.5 * (units as f64).sqrt()
}

fn dead(site: &Site, report: &SiteReport) -> Option<Note> {
    let &SiteReport { units, samples, .. } = report;
    let (dead, never) = (report.dead.len(), report.never_active.len());
    let with_half = site.statistics.expected_never_active(samples / 2);
    let is_stuck = site.statistics.has_off_side()
        && samples >= ENOUGH_SAMPLES
        && never as f64 >= MANY_NEVER_ACTIVE * units as f64
        && (never == units || never as f64 >= chance_limit(units))
        && with_half <= LEVEL * never as f64;
    let (lost, message) = if is_stuck && never > dead {
        let evidence =
            format!("half of the samples would leave {with_half:.0}, so more like these would not wake them");
        (never, format!("{never} of {units} units were never active in {samples} samples, and {evidence}."))
    } else if dead > 0 {
        let evidence = match report.dead.iter().all(|unit| site.facts.dead_by_weights.contains(unit)) {
            true => "their weights keep them off for every input".to_owned(),
            false => format!("their inputs stayed far below zero in {samples} samples"),
        };
        (dead, format!("{dead} of {units} units are dead, so they get no gradient: {evidence}."))
    } else {
        return None;
    };
    let size = lost as f64 / units as f64;
    // On inputs that are all alike a sound sparse layer leaves nine units in ten off, so that alone is no error.
    let is_lost = lost == units || dead * 10 >= units * 9;
    let severity = if is_lost { Severity::Error } else { Severity::Warning };
    Some(Note {
        kind: Kind::DeadUnits,
        severity,
        sites: vec![report.name.clone()],
        size,
        message,
        fix: REVIVE.to_owned(),
    })
}

fn saturated(site: &Site, report: &SiteReport) -> Option<Note> {
    let is_bounded = match site.statistics.function() {
        Some(Function::Activation(activation)) => {
            activation.asymptotes(Dtype::F32).iter().all(|end| end.slope == 0.0)
        }
        _ => false,
    };
    // A trained network keeps most of a rectifier's units in its flat tail, and a gate that is shut is doing its job.
    let (size, stuck) = (report.saturated_share, report.saturated.len());
    let severity = match size {
        _ if report.samples < FEWEST_SAMPLES => return None,
        0.5.. if is_bounded && site.facts.is_output => Severity::Info,
        0.9.. if is_bounded => Severity::Error,
        0.5.. if is_bounded => Severity::Warning,
        0.99.. => Severity::Warning,
        _ if is_bounded && stuck * 10 >= report.units && stuck > 0 => Severity::Warning,
        _ => return None,
    };
    let message = format!(
        "The derivative of {} is under {SMALL_SLOPE} for {:.0}% of its inputs, whose RMS is {}, and {stuck} of {} units \
         are nearly always saturated. Their gradient is tiny, not zero.",
        report.activation,
        100.0 * size,
        rough(report.input.rms),
        report.units,
    );
    Some(Note {
        kind: Kind::Saturation,
        severity,
        sites: vec![report.name.clone()],
        size,
        message,
        fix: format!("{DESATURATE} {INITIALIZE}"),
    })
}

pub(super) fn check(sites: &[Site], reports: &[SiteReport], findings: &mut Findings) {
    for (site, report) in sites.iter().zip(reports) {
        dead(site, report).into_iter().chain(saturated(site, report)).for_each(|note| findings.add(note));
    }
}
