//! Numbers that are not finite, or soon will not be.

use super::findings::{Findings, Note, rough};
use super::{Evidence, Kind, Severity, Site, SiteReport};

const F16_MAX: f64 = 65_504.0;

const FIND_SOURCE: &str = "Check that the batch and that layer's weights are finite. If they are, the values overflow: \
    standardise the inputs, lower the learning rate, or use bf16 or f32 instead of f16.";
const GUARD_BACKWARD: &str =
    "Look after this site for a logarithm, a root or a division at zero. In f16, lower the loss scale.";
const WIDEN: &str = "Run this part in bf16 or f32, or scale it down with a normalisation.";

fn first_non_finite(reports: &[SiteReport], evidence: &Evidence) -> Option<Note> {
    let note = |site: &str, message, fix: &str| {
        let (kind, severity) = (Kind::NonFinite, Severity::Error);
        Note { kind, severity, sites: vec![site.to_owned()], size: 0.0, message, fix: fix.to_owned() }
    };
    let spoiled = reports.iter().find(|report| report.input.non_finite + report.output.non_finite > 0);
    if let Some(first) = evidence.first_non_finite.as_ref().or(spoiled.map(|report| &report.name)) {
        let seen = spoiled.map_or(String::new(), |SiteReport { name, input, output, .. }| {
            format!(" {name} has {} such inputs and {} such outputs.", input.non_finite, output.non_finite)
        });
        return Some(note(
            first,
            format!("{first} is the first to have an infinity or a NaN.{seen}"),
            FIND_SOURCE,
        ));
    }
    let (report, gradient) = reports
        .iter()
        .rev()
        .find_map(|report| Some((report, report.gradient.filter(|it| it.non_finite > 0)?)))?;
    let message = format!(
        "The forward pass is finite, but {} gradients at {} are not.",
        gradient.non_finite, report.name
    );
    Some(note(&report.name, message, GUARD_BACKWARD))
}

fn near_limit(site: &Site, report: &SiteReport) -> Option<Note> {
    let size = [report.input, report.output]
        .iter()
        .fold(0.0, |most, figures| figures.max.max(-figures.min).max(most));
    let (severity, harm) = match site.facts.is_f16 {
        true => (Severity::Warning, "so a slightly larger input overflows"),
        false => (Severity::Info, "so this model is not safe in f16"),
    };
    (size >= F16_MAX / 4.0).then(|| Note {
        kind: Kind::NonFinite,
        severity,
        sites: vec![report.name.clone()],
        size,
        message: format!("Values reach {}, and f16 ends at 65,504, {harm}.", rough(size)),
        fix: WIDEN.to_owned(),
    })
}

pub(super) fn check(sites: &[Site], reports: &[SiteReport], evidence: &Evidence, findings: &mut Findings) {
    let near = sites.iter().zip(reports).filter_map(|(site, report)| near_limit(site, report));
    first_non_finite(reports, evidence).into_iter().chain(near).for_each(|note| findings.add(note));
}
