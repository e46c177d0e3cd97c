//! Which runs a study needs, and the results that it has.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

/// The most runs in one study.
const MOST_RUNS: usize = 1_000_000;
const TUNING_SEEDS: u64 = 2;

/// Why a study cannot be made or finished.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StudyError(pub String);

/// What a study compares, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Design {
    /// The arms' names.
    pub activations: Vec<String>,
    /// The seeds that are scored.
    pub seeds: Vec<u64>,
    /// The seeds that learning rates are chosen on. One rate needs none.
    pub tuning_seeds: Vec<u64>,
    /// The sweep.
    pub learning_rates: Vec<f64>,
}

impl Design {
    /// The tuning seeds are the two least numbers that are not scored seeds.
    pub fn new(
        activations: impl IntoIterator<Item = impl Into<String>>,
        seeds: impl IntoIterator<Item = u64>,
        learning_rates: impl IntoIterator<Item = f64>,
    ) -> Self {
        // One too many is enough to be refused.
        let seeds: Vec<_> = seeds.into_iter().take(MOST_RUNS + 1).collect();
        let scored: HashSet<_> = seeds.iter().collect();
        let tuning_seeds = (0..).filter(|seed| !scored.contains(seed)).take(TUNING_SEEDS as usize).collect();
        let activations = activations.into_iter().map(Into::into).collect();
        Self { activations, seeds, tuning_seeds, learning_rates: learning_rates.into_iter().collect() }
    }

    fn problem(&self) -> Option<String> {
        fn repeated<T: std::hash::Hash + Eq + Copy>(mut items: impl Iterator<Item = T>) -> Option<T> {
            let mut seen = HashSet::new();
            items.find(|&item| !seen.insert(item))
        }
        let Self { activations, seeds, tuning_seeds, learning_rates } = self;
        let each_arm = tuning_seeds.len().saturating_mul(learning_rates.len()).saturating_add(seeds.len());
        Some(if activations.is_empty() {
            "there are no activations to compare".to_owned()
        } else if seeds.len() < 2 {
            format!("an interval needs at least two seeds, and there are {}", seeds.len())
        } else if learning_rates.is_empty() {
            "there are no learning rates".to_owned()
        } else if learning_rates.len() > 1 && tuning_seeds.is_empty() {
            "choosing a learning rate needs a tuning seed".to_owned()
        } else if activations.len().saturating_mul(each_arm.max(activations.len())) > MOST_RUNS {
            format!("the study has more than {MOST_RUNS} runs or pairs")
        } else if let Some(rate) = learning_rates.iter().find(|rate| !(rate.is_finite() && **rate > 0.0)) {
            format!("a learning rate is {rate}, expected a finite number above 0")
        } else if let Some(name) = repeated(activations.iter()) {
            format!("the activation `{name}` is listed twice")
        } else if let Some(seed) = repeated(seeds.iter().chain(tuning_seeds)) {
            format!("the seed {seed} is used twice, so its runs would not be independent")
        } else {
            let bits = repeated(learning_rates.iter().map(|rate| rate.to_bits()))?;
            format!("the learning rate {} is listed twice", f64::from_bits(bits))
        })
    }
}

/// One training run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Run {
    pub activation: String,
    pub learning_rate: f64,
    pub seed: u64,
}

/// What a run found. Only the loss is needed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Outcome {
    /// The held-out loss. `None`, or a number that is not finite, means that the run diverged.
    pub loss: Option<f64>,
    /// The model's hidden width.
    pub hidden: Option<u64>,
    /// Its parameter count.
    pub parameters: Option<u64>,
    /// The floating-point operations that training took.
    pub flops: Option<f64>,
    /// The wall time that training took.
    pub seconds: Option<f64>,
    /// The seconds that one inference takes.
    pub latency: Option<f64>,
    /// Steps, each with the held-out loss there.
    pub curve: Vec<(f64, f64)>,
}

impl Outcome {
    /// An outcome with nothing else.
    pub fn of_loss(loss: f64) -> Self {
        Self { loss: Some(loss), ..Self::default() }
    }
}

/// A design, and the outcomes so far. They may be recorded in any order.
#[derive(Clone, Debug)]
pub struct Study {
    pub(super) design: Design,
    /// Those of both stages.
    seeds: HashSet<u64>,
    /// By arm, rate and seed.
    outcomes: HashMap<(usize, usize, u64), Outcome>,
}

impl Study {
    /// A study with no outcomes yet.
    pub fn new(mut design: Design) -> Result<Self, StudyError> {
        design.problem().map_or(Ok(()), |problem| Err(StudyError(problem)))?;
        design.learning_rates.sort_by(f64::total_cmp);
        if design.learning_rates.len() == 1 {
            design.tuning_seeds.clear();
        }
        let seeds = design.seeds.iter().chain(&design.tuning_seeds).copied().collect();
        Ok(Self { design, seeds, outcomes: HashMap::new() })
    }

    /// Its design, with the rates in rising order.
    pub fn design(&self) -> &Design {
        &self.design
    }

    /// How many runs it needs in all.
    pub fn total_runs(&self) -> usize {
        let Design { activations, seeds, tuning_seeds, learning_rates } = &self.design;
        activations.len() * (learning_rates.len() * tuning_seeds.len() + seeds.len())
    }

    pub(super) fn outcome(&self, arm: usize, rate: usize, seed: u64) -> Option<&Outcome> {
        self.outcomes.get(&(arm, rate, seed))
    }

    /// Each rate's mean loss on the tuning seeds, which is infinite if a run diverged. `None` until all are in.
    pub(super) fn sweep(&self, arm: usize) -> Option<Vec<f64>> {
        let seeds = &self.design.tuning_seeds;
        let share = |rate, seed| {
            Some(self.outcome(arm, rate, seed)?.loss.unwrap_or(f64::INFINITY) / seeds.len() as f64)
        };
        (0..self.design.learning_rates.len())
            .map(|rate| seeds.iter().map(|&seed| share(rate, seed)).sum())
            .collect()
    }

    /// Of equally good rates, the least.
    pub(super) fn chosen_rate(&self, arm: usize) -> Option<usize> {
        let sweep = self.sweep(arm)?;
        (0..sweep.len()).min_by(|&a, &b| sweep[a].total_cmp(&sweep[b]))
    }

    /// The runs that can be made now. An arm's scored runs follow its sweep, so ask again until there are none.
    pub fn pending(&self) -> Vec<Run> {
        let Design { activations, seeds, tuning_seeds, learning_rates } = &self.design;
        let mut runs = Vec::new();
        for (arm, activation) in activations.iter().enumerate() {
            let (rates, seeds) = self
                .chosen_rate(arm)
                .map_or((0..learning_rates.len(), tuning_seeds), |rate| (rate..rate + 1, seeds));
            for rate in rates {
                let missing = seeds.iter().filter(|&&seed| self.outcome(arm, rate, seed).is_none());
                runs.extend(missing.map(|&seed| Run {
                    activation: activation.clone(),
                    learning_rate: learning_rates[rate],
                    seed,
                }));
            }
        }
        runs
    }

    /// Takes a run's outcome.
    pub fn record(&mut self, run: &Run, mut outcome: Outcome) -> Result<(), StudyError> {
        let Design { activations, learning_rates, .. } = &self.design;
        let arm = activations.iter().position(|name| *name == run.activation);
        let rate = learning_rates.binary_search_by(|rate| rate.total_cmp(&run.learning_rate)).ok();
        let (Some(arm), Some(rate), true) = (arm, rate, self.seeds.contains(&run.seed)) else {
            let Run { activation, learning_rate, seed } = run;
            return Err(StudyError(format!(
                "the study has no run of `{activation}` at {learning_rate} with seed {seed}"
            )));
        };
        for number in [&mut outcome.loss, &mut outcome.flops, &mut outcome.seconds, &mut outcome.latency] {
            *number = number.filter(|number| number.is_finite());
        }
        outcome.curve.retain(|(step, loss)| step.is_finite() && loss.is_finite());
        self.outcomes.insert((arm, rate, run.seed), outcome);
        Ok(())
    }
}
