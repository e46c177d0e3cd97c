//! From a finished study to its report.

use super::intervals::{interval, mean, reach};
use super::matching::are_matched;
use super::{Arm, CONFIDENCE, FORMAT_VERSION, Outcome, Pair, Report, Study, StudyError, Trial};

fn median(outcomes: &[&Outcome], cost: fn(&Outcome) -> Option<f64>) -> Option<f64> {
    let mut costs: Vec<_> = outcomes.iter().copied().filter_map(cost).collect();
    costs.sort_by(f64::total_cmp);
    costs.get(costs.len() / 2).copied()
}

/// As far as every run has the same steps.
fn mean_curve(outcomes: &[&Outcome]) -> Vec<(f64, f64)> {
    let point = |(index, &(step, _)): (usize, &(f64, f64))| {
        let at = |outcome: &&Outcome| {
            outcome.curve.get(index).filter(|point| point.0 == step).map(|point| point.1)
        };
        Some((step, mean(&outcomes.iter().map(at).collect::<Option<Vec<_>>>()?)))
    };
    outcomes[0].curve.iter().enumerate().map_while(point).collect()
}

fn pairs(arms: &[Arm], seeds: usize) -> Vec<Pair> {
    // Bonferroni's correction, which holds however the pairs depend on one another.
    let count = (arms.len() * (arms.len() - 1) / 2).max(1);
    let reach = reach(seeds, (1.0 - CONFIDENCE) / count as f64);
    let trained: Vec<_> = arms.iter().filter(|arm| arm.diverged == 0).collect();
    let pair = |first: &Arm, second: &Arm| {
        let both = first.losses.iter().flatten().zip(second.losses.iter().flatten());
        let differences: Vec<_> =
            both.map(|(first, second)| (first - second).clamp(f64::MIN, f64::MAX)).collect();
        let (difference, interval) = (mean(&differences), interval(&differences, reach));
        Pair {
            first: first.activation.clone(),
            second: second.activation.clone(),
            difference,
            interval,
            detectable: interval[1] < 0.0,
        }
    };
    (0..trained.len())
        .flat_map(|first| trained[first + 1..].iter().map(move |second| (first, second)))
        .map(|(first, second)| pair(trained[first], second))
        .collect()
}

fn verdict(arms: &[Arm], pairs: &[Pair]) -> (String, Option<String>) {
    let best = &arms[0].activation;
    let others = |detectable| {
        let against = pairs.iter().filter(|pair| pair.first == *best && pair.detectable == detectable);
        against.map(|pair| pair.second.as_str()).collect::<Vec<_>>().join(", ")
    };
    let (beaten, tied) = (others(true), others(false));
    let sentence = match pairs.iter().find(|pair| pair.detectable) {
        _ if arms[0].diverged > 0 => "Every arm had a run that diverged.".to_owned(),
        _ if arms.len() == 1 => format!("{best} is the only arm, so there is nothing to compare."),
        _ if pairs.is_empty() => format!("Only {best} trained without diverging."),
        None => "No detectable difference.".to_owned(),
        Some(_) if tied.is_empty() => {
            return (format!("{best} wins: its loss is below that of {beaten}."), Some(best.clone()));
        }
        Some(Pair { first, second, .. }) if beaten.is_empty() => {
            format!("No clear best: {best} cannot be told from {tied}, though {first} beats {second}.")
        }
        Some(_) => format!("No clear best: {best} beats {beaten}, but cannot be told from {tied}."),
    };
    (sentence, None)
}

fn warnings(arms: &[Arm], pairs: &[Pair]) -> Vec<String> {
    let mut warnings = Vec::new();
    let counted = arms.iter().filter_map(|arm| Some((arm.parameters?, &arm.activation)));
    if let (Some((least, small)), Some((most, large))) = (counted.clone().min(), counted.clone().max())
        && !are_matched(least as f64, most as f64)
    {
        warnings.push(format!(
            "The parameter counts are unmatched by more than 1%: {large} has {most} and {small} has {least}."
        ));
    }
    for Arm { activation, diverged, losses, learning_rate, rate_at_edge, sweep, .. } in arms {
        if *diverged > 0 {
            warnings.push(format!(
                "{activation} diverged in {diverged} of {} scored runs, so it is ranked last.",
                losses.len()
            ));
        }
        if *rate_at_edge {
            let beyond = if *learning_rate == sweep[0].learning_rate { "lower" } else { "higher" };
            warnings.push(format!("The best rate for {activation}, {learning_rate}, is at the edge of the sweep: try {beyond} ones."));
        }
    }
    if arms.iter().any(|arm| arm.diverged == 0 && arm.losses.iter().all(|loss| *loss == arm.losses[0]))
        && !pairs.is_empty()
    {
        warnings.push(
            "An arm has the same loss for every seed, so its runs may be ignoring the seed.".to_owned(),
        );
    }
    warnings
}

impl Study {
    fn arm(&self, arm: usize, reach: f64) -> Option<Arm> {
        let (design, rate, sweep) = (&self.design, self.chosen_rate(arm)?, self.sweep(arm)?);
        let outcomes =
            design.seeds.iter().map(|&seed| self.outcome(arm, rate, seed)).collect::<Option<Vec<_>>>()?;
        let losses: Vec<_> = outcomes.iter().map(|outcome| outcome.loss).collect();
        let all = losses.iter().copied().collect::<Option<Vec<_>>>();
        let trial = |(&learning_rate, loss): (&f64, f64)| Trial {
            learning_rate,
            loss: loss.is_finite().then_some(loss),
        };
        let is_swept = sweep.len() > 1;
        Some(Arm {
            activation: design.activations[arm].clone(),
            hidden: outcomes.iter().find_map(|outcome| outcome.hidden),
            parameters: outcomes.iter().find_map(|outcome| outcome.parameters),
            learning_rate: design.learning_rates[rate],
            rate_at_edge: is_swept && (rate == 0 || rate + 1 == sweep.len()),
            mean: all.as_deref().map(mean),
            interval: all.map(|all| interval(&all, reach)),
            diverged: losses.iter().filter(|loss| loss.is_none()).count(),
            losses,
            flops: median(&outcomes, |outcome| outcome.flops),
            seconds: median(&outcomes, |outcome| outcome.seconds),
            latency: median(&outcomes, |outcome| outcome.latency),
            sweep: design.learning_rates.iter().zip(sweep).filter(|_| is_swept).map(trial).collect(),
            curve: mean_curve(&outcomes),
        })
    }

    /// What it found, once no run is [pending](Self::pending).
    pub fn report(&self) -> Result<Report, StudyError> {
        let (design, seeds) = (&self.design, self.design.seeds.len());
        let reach = reach(seeds, 1.0 - CONFIDENCE);
        let arms = (0..design.activations.len()).map(|arm| self.arm(arm, reach)).collect::<Option<Vec<_>>>();
        let mut arms = arms.ok_or_else(|| StudyError("the study still has runs to make".to_owned()))?;
        arms.sort_by(|a, b| {
            a.diverged.cmp(&b.diverged).then(a.mean.unwrap_or(0.0).total_cmp(&b.mean.unwrap_or(0.0)))
        });
        let pairs = pairs(&arms, seeds);
        let (verdict, winner) = verdict(&arms, &pairs);
        let coverage = format!(
            "The intervals on differences hold all at once with {:.0}% confidence. They cover what changes over the \
             {seeds} seeds, at each arm's chosen learning rate. They do not cover other data, sizes or training lengths.",
            100.0 * CONFIDENCE
        );
        let (warnings, seeds, tuning_seeds) =
            (warnings(&arms, &pairs), design.seeds.clone(), design.tuning_seeds.clone());
        let notes = Vec::new();
        Ok(Report {
            format_version: FORMAT_VERSION,
            arms,
            pairs,
            verdict,
            winner,
            coverage,
            warnings,
            notes,
            seeds,
            tuning_seeds,
            reused_runs: 0,
        })
    }
}
