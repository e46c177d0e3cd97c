//! Rows of numbers, and what to predict for each.

use nonlin::Task;

use crate::comparison::StudyError;

/// Fewer rows leave nothing to hold out.
const FEWEST_ROWS: usize = 10;
/// With fewer different inputs, such as the four of two flags, every one recurs and must be trained on.
const FEWEST_INPUTS: usize = 30;

/// What to predict for each row.
#[derive(Clone, Debug, PartialEq)]
pub enum Targets {
    /// Yes or no.
    Binary(Vec<bool>),
    /// One of this many classes.
    Classes(Vec<u32>, usize),
    /// A finite number.
    Numbers(Vec<f64>),
}

/// A table for the trainer.
#[derive(Clone, Debug, PartialEq)]
pub struct Dataset {
    numbers: Vec<f32>,
    features: usize,
    pub(super) targets: Targets,
    /// For each row, the first one that a split must keep it with.
    pub(super) originals: Vec<u32>,
}

/// For each row, the first that has the same features, so that no network is scored on an input that it trained on.
fn originals(numbers: &[f32], features: usize) -> Vec<u32> {
    let bits =
        |row: u32| numbers[row as usize * features..][..features].iter().map(|number| number.to_bits());
    let mut originals: Vec<_> = (0..(numbers.len() / features) as u32).collect();
    // Sorting each row's first two features beside it spares most comparisons a cache miss.
    let start = |row| bits(row).take(2).fold(0, |start, number| start << 32 | u64::from(number));
    let mut sorted: Vec<_> = originals.iter().map(|&row| (start(row), row)).collect();
    let order = |a: &(u64, u32), b: &(u64, u32)| a.0.cmp(&b.0).then_with(|| bits(a.1).cmp(bits(b.1)));
    sorted.sort_by(order);
    let groups = sorted.chunk_by(|a, b| order(a, b).is_eq());
    if groups.clone().nth(FEWEST_INPUTS - 1).is_some() {
        groups.for_each(|group| group.iter().for_each(|&(_, row)| originals[row as usize] = group[0].1));
    }
    originals
}

impl Dataset {
    /// From rows of `features` numbers, in which NaN is an empty cell.
    ///
    /// Each run standardises the columns, so a column may first be shifted and scaled to suit f32.
    pub fn new(numbers: Vec<f32>, features: usize, targets: Targets) -> Result<Self, StudyError> {
        let (rows, are_valid) = match &targets {
            Targets::Binary(flags) => (flags.len(), true),
            Targets::Classes(labels, count) => {
                (labels.len(), labels.iter().all(|&label| (label as usize) < *count))
            }
            Targets::Numbers(values) => (values.len(), values.iter().all(|value| value.is_finite())),
        };
        Err(StudyError(if rows < FEWEST_ROWS {
            format!("there are {rows} rows with a target, and a study needs at least {FEWEST_ROWS}")
        } else if features == 0 {
            "there are no features to learn from".to_owned()
        } else if rows.checked_mul(features) != Some(numbers.len()) || u32::try_from(rows).is_err() {
            format!("there are {} numbers, expected {rows} rows of {features}", numbers.len())
        } else if !are_valid || numbers.iter().any(|number| number.is_infinite()) {
            "a number is infinite, or a target is out of range".to_owned()
        } else {
            return Ok(Self { originals: originals(&numbers, features), numbers, features, targets });
        }))
    }

    /// A regression on eight uniform features, with a product, a wave, a kink and some noise. It is always the same.
    pub fn generated() -> Self {
        const FEATURES: usize = 8;
        let random = &mut fastrand::Rng::with_seed(0);
        let numbers: Vec<_> = (0..4000 * FEATURES).map(|_| random.f32() * 4.0 - 2.0).collect();
        let target = |row: &[f32; FEATURES]| {
            let [a, b, c, d, e, f, ..] = row.map(f64::from);
            a * b + 2.0 * libm::sin(2.0 * c) + 2.0 * (d - e).max(0.0) + 0.5 * f + (random.f64() - 0.5)
        };
        let targets = Targets::Numbers(numbers.as_chunks().0.iter().map(target).collect());
        Self { originals: originals(&numbers, FEATURES), numbers, features: FEATURES, targets }
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.numbers.len() / self.features
    }

    /// How many rows repeat the features of an earlier one, and so stay on its side of every split.
    pub fn copies(&self) -> usize {
        (0..).zip(&self.originals).filter(|(row, original)| row != *original).count()
    }

    /// The numbers in a row.
    pub fn features(&self) -> usize {
        self.features
    }

    /// What is predicted.
    pub fn targets(&self) -> &Targets {
        &self.targets
    }

    /// Its task, which settles the output layer.
    pub fn task(&self) -> Task {
        match self.targets {
            Targets::Binary(_) => Task::Binary,
            Targets::Classes(..) => Task::MultiClass,
            Targets::Numbers(_) => Task::Regression,
        }
    }

    pub(super) fn outputs(&self) -> usize {
        if let Targets::Classes(_, count) = self.targets { count } else { 1 }
    }

    /// One row's features.
    pub fn row(&self, row: usize) -> &[f32] {
        &self.numbers[row * self.features..][..self.features]
    }
}
