//! Grouping and ranking.

use super::{Finding, Kind, Severity, SiteReport};

/// The only way that a fix may name `initialize`, since nothing here can tell whether a model is trained.
pub(super) const INITIALIZE: &str = "Only if the model is untrained, call `nonlin.torch.initialize(model, batch)`: it \
    replaces the weights of every layer that is not frozen, so never use it on pretrained ones.";

/// One fault at one place. Those with the same kind and fix are one finding.
pub(super) struct Note {
    pub kind: Kind,
    pub severity: Severity,
    /// The places that it concerns. The first is where it shows.
    pub sites: Vec<String>,
    /// Larger is worse, among notes with one fix.
    pub size: f64,
    pub message: String,
    pub fix: String,
}

#[derive(Default)]
pub(super) struct Findings(Vec<Note>);

impl Findings {
    pub fn add(&mut self, note: Note) {
        self.0.push(note);
    }

    /// Whether harm of the kind that bad initial weights do has been measured at this site.
    pub fn has_harm_at(&self, site: &str) -> bool {
        let is_harm = |note: &&Note| {
            note.severity > Severity::Info
                && (Kind::ExplodingSignal..=Kind::VanishingGradient).contains(&note.kind)
        };
        self.0.iter().filter(is_harm).any(|note| note.sites.iter().any(|name| name == site))
    }

    pub fn ranked(mut self, reports: &[SiteReport]) -> Vec<Finding> {
        self.0.sort_by(|a, b| {
            b.severity.cmp(&a.severity).then(a.kind.cmp(&b.kind)).then(b.size.total_cmp(&a.size))
        });
        let mut findings: Vec<Finding> = Vec::new();
        for Note { kind, severity, sites, message, fix, .. } in self.0 {
            match findings.iter_mut().find(|finding| finding.kind == kind && finding.fix == fix) {
                Some(finding) => finding.sites.extend(sites),
                None => {
                    findings.push(Finding { kind, severity, site: sites[0].clone(), sites, message, fix })
                }
            }
        }
        let order: std::collections::HashMap<_, _> =
            reports.iter().map(|report| report.name.as_str()).zip(0..).collect();
        for finding in &mut findings {
            finding.sites.sort_by_cached_key(|name| (order.get(name.as_str()).copied(), name.clone()));
            finding.sites.dedup();
        }
        findings
    }
}

/// A number to two digits, with an exponent when it is far from 1.
pub(super) fn rough(number: f64) -> String {
    match number.abs() {
        0.0 => "0".to_owned(),
        0.01..0.1 => format!("{number:.3}"),
        0.1..10.0 => format!("{number:.2}"),
        10.0..1e5 => format!("{number:.0}"),
        _ => format!("{number:.1e}"),
    }
}
