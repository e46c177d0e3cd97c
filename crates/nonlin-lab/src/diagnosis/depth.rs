//! Signals and gradients that shrink or grow from site to site.

use super::findings::{Findings, INITIALIZE, Note, rough};
use super::site::FEWEST_SAMPLES;
use super::{Facts, Kind, Severity, Site, SiteReport};

const RESCALE: &str = "Add normalisation or residual connections, and keep any trained weights.";
const LEAVE_SIGMOID: &str = "For a new model, use `relu`, `gelu` or `tanh` in the hidden layers instead.";
const CENTRE: &str = "Centre the inputs. For a new model, start the biases at zero, or put a normalisation before the activation.";

/// A size that should stay about the same along a path.
struct Rule {
    kind: Kind,
    subject: &'static str,
    size: fn(&SiteReport) -> Option<f64>,
    /// Whether the size carries over to a site from the one before it.
    carries: fn(&Facts) -> bool,
    /// Whether it is a fault for the size to be larger at the earlier site, or at the later.
    falls_with_depth: bool,
    /// The factors that make a warning and an error.
    limits: [f64; 2],
}

// Five layers with PyTorch's default weights, which train, stay just within these.
const RULES: [Rule; 4] = [
    Rule {
        kind: Kind::VanishingSignal,
        subject: "The variation of the pre-activations between samples shrinks",
        // A saturated site's input is too large, and the fall from there is no decay.
        size: |report| {
            (report.samples >= FEWEST_SAMPLES && report.saturated_share < 0.5).then_some(report.signal)
        },
        carries: |facts| !(facts.after_normalisation || facts.residual || facts.after_mixing),
        falls_with_depth: true,
        limits: [50.0, 1e4],
    },
    Rule {
        kind: Kind::ExplodingSignal,
        subject: "The RMS of the pre-activations grows",
        size: |report| Some(report.input.rms),
        carries: |facts| !facts.after_normalisation,
        falls_with_depth: false,
        limits: [50.0, 1e4],
    },
    Rule {
        kind: Kind::VanishingGradient,
        subject: "On its way back, the gradient shrinks",
        size: |report| report.gradient_norm,
        carries: |facts| !(facts.residual || facts.after_mixing),
        falls_with_depth: false,
        limits: [100.0, 1e5],
    },
    Rule {
        kind: Kind::ExplodingGradient,
        subject: "On its way back, the gradient grows",
        size: |report| report.gradient_norm,
        // A side path, such as squeeze-and-excitation or a branch scaled by 1e-6, may get little of the gradient.
        carries: |facts| !(facts.after_mixing || facts.on_side_path),
        falls_with_depth: true,
        limits: [100.0, 1e5],
    },
];

impl Rule {
    fn previous(&self, sites: &[Site], index: usize) -> Option<usize> {
        sites[index]
            .facts
            .previous
            .filter(|&previous| previous < index && (self.carries)(&sites[index].facts))
    }

    /// The worst change between two sites on one path: its factor, and both ends.
    fn worst(&self, sites: &[Site], reports: &[SiteReport]) -> Option<(f64, [usize; 2])> {
        // A size of exactly zero comes from dead units or from a layer that starts at zero, not from depth.
        let size = |index: usize| (self.size)(&reports[index]).filter(|&size| size > 0.0);
        let level =
            |index| size(index).map(|size| if self.falls_with_depth { -size.ln() } else { size.ln() });
        let (mut lowest, mut worst) = (Vec::<Option<(f64, usize)>>::new(), None);
        for index in 0..sites.len() {
            let before = self.previous(sites, index).and_then(|previous| lowest[previous]);
            if let (Some((start, first)), Some(end)) = (before, level(index))
                && worst.is_none_or(|(factor, _)| (end - start).exp() > factor)
            {
                worst = Some(((end - start).exp(), [first, index]));
            }
            lowest.push(
                before
                    .into_iter()
                    .chain(level(index).map(|level| (level, index)))
                    .min_by(|a, b| a.0.total_cmp(&b.0)),
            );
        }
        worst
    }

    fn note(&self, sites: &[Site], reports: &[SiteReport]) -> Option<Note> {
        let (factor, [first, last]) =
            self.worst(sites, reports).filter(|&(factor, _)| factor >= self.limits[0])?;
        let mut path: Vec<_> =
            std::iter::successors(Some(last), |&at| self.previous(sites, at).filter(|_| at > first))
                .collect();
        let is_backward = matches!(self.kind, Kind::VanishingGradient | Kind::ExplodingGradient);
        if is_backward {
            path.reverse();
        }
        let [from, to] = [path[path.len() - 1], path[0]].map(|index| &reports[index]);
        let [start, end] = [from, to].map(|report| (self.size)(report).unwrap_or(0.0));
        let steps = path.len() - 1;
        let mut message = format!(
            "{} from {} at {} to {} at {}: a factor of {} a layer over {steps}.",
            self.subject,
            rough(start),
            from.name,
            rough(end),
            to.name,
            rough((end / start).powf(1.0 / steps as f64)),
        );
        let is_sigmoid =
            end < start && path.iter().filter(|&&at| reports[at].activation == "sigmoid").count() >= steps;
        if is_sigmoid {
            message += " A sigmoid's derivative is at most 0.25, so each layer passes no more than that times its weights' gain.";
        }
        Some(Note {
            kind: self.kind,
            severity: if factor >= self.limits[1] { Severity::Error } else { Severity::Warning },
            sites: path.iter().map(|&index| reports[index].name.clone()).collect(),
            size: factor,
            message,
            fix: format!("{} {INITIALIZE}", if is_sigmoid { LEAVE_SIGMOID } else { RESCALE }),
        })
    }
}

/// A mean far above zero leaves a rectifier linear, and one far from it leaves any other activation flat.
fn drift(report: &SiteReport) -> Option<Note> {
    let (mean, spread) =
        (report.input.mean, (report.input.rms.powi(2) - report.input.mean.powi(2)).max(0.0).sqrt());
    let has_drifted =
        report.samples >= FEWEST_SAMPLES && report.units > 1 && mean.abs() > (3.0 * spread).max(1.0);
    has_drifted.then(|| Note {
        kind: Kind::ExplodingSignal,
        severity: Severity::Info,
        sites: vec![report.name.clone()],
        size: mean.abs(),
        message: format!(
            "The pre-activations' mean has drifted to {}, and their spread is only {}.",
            rough(mean),
            rough(spread)
        ),
        fix: CENTRE.to_owned(),
    })
}

pub(super) fn check(sites: &[Site], reports: &[SiteReport], findings: &mut Findings) {
    let notes = RULES.iter().filter_map(|rule| rule.note(sites, reports));
    notes.chain(reports.iter().filter_map(drift)).for_each(|note| findings.add(note));
}
