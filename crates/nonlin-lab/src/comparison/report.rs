//! The report, as its JSON has it. Every number in it is finite.

use serde::{Deserialize, Serialize};

/// The version of the JSON form. It rises when a field changes its meaning or goes.
pub const FORMAT_VERSION: u32 = 1;
/// The chance that an arm's interval holds, and that all the pairs' intervals hold at once.
pub const CONFIDENCE: f64 = 0.95;

/// What a study found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// See [`FORMAT_VERSION`].
    pub format_version: u32,
    /// The best first. Arms with a diverged run come last.
    pub arms: Vec<Arm>,
    /// Every two arms that had no diverged run.
    pub pairs: Vec<Pair>,
    /// One sentence.
    pub verdict: String,
    /// The arm whose loss is detectably below that of every other that trained, if there is one.
    pub winner: Option<String>,
    /// What the intervals cover.
    pub coverage: String,
    /// What makes the comparison less fair or less sure.
    pub warnings: Vec<String>,
    /// What was compared, in words, from whoever made the runs.
    pub notes: Vec<String>,
    /// The seeds that were scored.
    pub seeds: Vec<u64>,
    /// The seeds that the rates were chosen on.
    pub tuning_seeds: Vec<u64>,
    /// How many runs came from an earlier call's results file.
    #[serde(default)]
    pub reused_runs: usize,
}

/// One activation at its chosen learning rate. A cost is the median over the scored runs that gave one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arm {
    /// Its name.
    pub activation: String,
    /// The hidden width.
    pub hidden: Option<u64>,
    /// The parameter count.
    pub parameters: Option<u64>,
    /// The best rate of the sweep.
    pub learning_rate: f64,
    /// Whether that is the sweep's least or greatest, so that a better one may lie beyond it.
    pub rate_at_edge: bool,
    /// The mean held-out loss, unless a run diverged.
    pub mean: Option<f64>,
    /// The interval of that mean.
    pub interval: Option<[f64; 2]>,
    /// Each scored seed's loss, or `None` where it diverged.
    pub losses: Vec<Option<f64>>,
    /// How many did.
    pub diverged: usize,
    /// The floating-point operations of one training run.
    pub flops: Option<f64>,
    /// Its wall time.
    pub seconds: Option<f64>,
    /// The seconds of one inference.
    pub latency: Option<f64>,
    /// The rates that were tried.
    pub sweep: Vec<Trial>,
    /// Steps, each with the mean held-out loss there over the scored runs.
    pub curve: Vec<(f64, f64)>,
}

/// One rate of a sweep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The rate.
    pub learning_rate: f64,
    /// The mean loss on the tuning seeds, unless a run diverged.
    pub loss: Option<f64>,
}

/// Two arms, compared seed by seed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    /// The arm with the lower mean.
    pub first: String,
    /// The other.
    pub second: String,
    /// The mean of the first's loss less the second's.
    pub difference: f64,
    /// Its interval, corrected over all pairs.
    pub interval: [f64; 2],
    /// Whether the interval lies wholly below zero.
    pub detectable: bool,
}
