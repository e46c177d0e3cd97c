//! Parts that do not belong together.

use nonlin::foreign::Function;
use nonlin::init::{Fans, Scheme};

use super::findings::{Findings, INITIALIZE, Note, rough};
use super::{Collapse, Evidence, Kind, Layer, Mismatch, Severity, Site};

const KEEP: &str = "Keep trained weights as they are.";
/// SELU's fixed point rests on each unit summing many inputs.
const NARROWEST_SELU: usize = 16;

/// A layer, and its weights' size over that which suits the site's activation.
fn weights_against_suited(site: &Site) -> Option<(&Layer, f64)> {
    let (layer, scheme) = (site.facts.layer.as_ref()?, Scheme::suited(site.statistics.function()?).ok()?);
    let ratio = layer.weight_rms / scheme.std(Fans { fan_in: layer.fan_in, fan_out: layer.fan_out });
    // A few weights say little about how they were drawn.
    (ratio.is_finite() && layer.fan_in * site.statistics.units().len() >= 64).then_some((layer, ratio))
}

fn weights_message(layer: &Layer, ratio: f64, suited: &str) -> String {
    format!(
        "The weights of {} have an RMS of {}, which is {} times {suited}.",
        layer.name,
        rough(layer.weight_rms),
        rough(ratio)
    )
}

fn initial_weights(site: &Site, findings: &Findings) -> Option<Note> {
    let (layer, ratio) = weights_against_suited(site).filter(|_| !site.facts.is_output)?;
    // Zero weights are fine while a gradient reaches them.
    let is_cut_off = layer.weight_rms == 0.0
        && site.statistics.gradient_samples() > 0
        && site.statistics.units().all(|unit| unit.gradient.squares == 0.0);
    let (size, is_harmful) = (ratio.ln().abs(), is_cut_off || findings.has_harm_at(&site.name));
    // A small error compounds over depth, so with harm in sight a smaller one counts.
    if size < if is_harmful { 1.2f64 } else { 2.0 }.ln() {
        return None;
    }
    let verdict =
        if is_harmful { "" } else { " No harm was measured, and trained weights may have any size." };
    Some(Note {
        kind: Kind::InitMismatch,
        severity: if is_cut_off {
            Severity::Error
        } else if is_harmful {
            Severity::Warning
        } else {
            Severity::Info
        },
        sites: vec![site.name.clone()],
        size,
        message: weights_message(layer, ratio, "the size that suits its activation") + verdict,
        fix: format!("{KEEP} {INITIALIZE}"),
    })
}

fn selu_recipe(site: &Site) -> Vec<Note> {
    if !matches!(site.statistics.function(), Some(Function::Activation(activation)) if activation.name() == "selu")
    {
        return Vec::new();
    }
    let (facts, units) = (&site.facts, site.statistics.units().len());
    let weights = weights_against_suited(site).filter(|(_, ratio)| !(0.75..1.3).contains(ratio));
    let redraw = format!("{KEEP} {INITIALIZE}");
    let faults = [
        (
            facts.beside_dropout.then(|| "Ordinary dropout moves its mean and variance.".to_owned()),
            "Use `AlphaDropout` instead.",
        ),
        (
            facts.beside_batch_norm.then(|| "Batch normalisation overrides it.".to_owned()),
            "Remove the batch normalisation from an untrained model, or use `relu` with it.",
        ),
        (
            facts.residual.then(|| "A residual sum doubles the variance.".to_owned()),
            "Remove the residual connection from an untrained model, or use `relu` or `gelu` with a normalisation.",
        ),
        (
            (units < NARROWEST_SELU)
                .then(|| format!("A layer of {units} units is too narrow to keep its mean and variance.")),
            "Widen the layer of an untrained model to 16 units or more.",
        ),
        (weights.map(|(layer, ratio)| weights_message(layer, ratio, "LeCun's size")), &redraw),
    ];
    let note = |(fault, fix): (Option<String>, &str)| {
        let message = format!("SELU normalises itself only within its recipe. {}", fault?);
        let (kind, severity) = (Kind::SeluRecipe, Severity::Warning);
        Some(Note { kind, severity, sites: vec![site.name.clone()], size: 0.0, message, fix: fix.to_owned() })
    };
    faults.into_iter().filter_map(note).collect()
}

fn output(Mismatch { site, activation, loss }: &Mismatch) -> Note {
    Note {
        kind: Kind::OutputMismatch,
        severity: Severity::Error,
        sites: vec![site.clone()],
        size: 0.0,
        message: format!(
            "The output of {activation} goes to {loss}, which expects logits, so it is squashed twice."
        ),
        fix: format!(
            "Give {loss} the last layer's raw output, and apply {activation} only to make predictions."
        ),
    }
}

fn collapse(Collapse { first, second, widths: [inputs, between, outputs] }: &Collapse) -> Note {
    let is_bottleneck = between * (inputs + outputs) < inputs * outputs;
    let (severity, effect) = match is_bottleneck {
        true => (Severity::Info, "one linear layer of low rank, which may be meant"),
        false => (Severity::Warning, "no more than one linear layer"),
    };
    Note {
        kind: Kind::LinearCollapse,
        severity,
        sites: vec![second.clone()],
        size: *between as f64,
        message: format!("{first} feeds {second} with no activation between, so together they are {effect}."),
        fix: "Put an activation between them if the model is untrained, or merge them by multiplying their weights.".to_owned(),
    }
}

pub(super) fn check(sites: &[Site], evidence: &Evidence, findings: &mut Findings) {
    let mut notes: Vec<_> = sites.iter().filter_map(|site| initial_weights(site, findings)).collect();
    notes.extend(sites.iter().flat_map(selu_recipe));
    notes.extend(evidence.mismatches.iter().map(output).chain(evidence.collapses.iter().map(collapse)));
    notes.into_iter().for_each(|note| findings.add(note));
}
