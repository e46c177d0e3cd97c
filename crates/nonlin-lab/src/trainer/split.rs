//! One seed's division of the rows, and batches that are standardised by its training rows alone.

use super::{Dataset, Targets};

/// A fifth of the rows are held out.
pub(super) fn training_rows(rows: usize) -> usize {
    rows - rows.div_ceil(5)
}

/// The held-out rows and the others. A row goes with its original, as far as whole groups fit in the fifth.
fn divide(originals: &[u32], seed: u64) -> (Vec<u32>, Vec<u32>) {
    let mut rows: Vec<_> = (0..originals.len() as u32).collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut rows);
    let mut sizes = vec![0u32; rows.len()];
    originals.iter().for_each(|&original| sizes[original as usize] += 1);
    let (mut is_held_out, mut room) = (vec![false; rows.len()], rows.len() - training_rows(rows.len()));
    for &row in rows.iter().rev() {
        if let Some(left) = room.checked_sub(sizes[row as usize] as usize) {
            (is_held_out[row as usize], room) = (true, left);
        }
    }
    rows.into_iter().partition(|&row| is_held_out[originals[row as usize] as usize])
}

pub(super) struct Split<'a> {
    pub data: &'a Dataset,
    pub training: Vec<u32>,
    pub held_out: Vec<u32>,
    means: Vec<f32>,
    /// One over each feature's deviation, or 0 for a feature that does not vary.
    scales: Vec<f32>,
    /// The same two for a target that is a number.
    target: [f64; 2],
}

/// Some rows, ready for the network.
#[derive(Default)]
pub(super) struct Batch {
    pub x: Vec<f32>,
    classes: Vec<i64>,
    values: Vec<f32>,
}

impl Batch {
    pub fn targets(&self) -> nonlin::Targets<'_, f32> {
        if self.values.is_empty() {
            nonlin::Targets::Classes(&self.classes)
        } else {
            nonlin::Targets::Values(&self.values)
        }
    }
}

fn inverse(deviation: f64) -> f64 {
    if deviation > 0.0 { deviation.recip() } else { 0.0 }
}

/// Each column's mean of `term` over these rows' cells that are not empty.
fn column_means(data: &Dataset, rows: &[u32], centres: &[f32], term: impl Fn(f64) -> f64) -> Vec<f64> {
    let (mut sums, mut counts) = (vec![0.0; centres.len()], vec![0f64; centres.len()]);
    for &row in rows {
        for (((sum, count), &number), &centre) in
            sums.iter_mut().zip(&mut counts).zip(data.row(row as usize)).zip(centres)
        {
            *sum += if number.is_nan() { 0.0 } else { term(f64::from(number) - f64::from(centre)) };
            *count += if number.is_nan() { 0.0 } else { 1.0 };
        }
    }
    sums.iter().zip(counts).map(|(sum, count)| sum / count.max(1.0)).collect()
}

impl<'a> Split<'a> {
    pub fn new(data: &'a Dataset, seed: u64) -> Self {
        let (held_out, mut training) = divide(&data.originals, seed);
        training.sort_unstable();

        let means = column_means(data, &training, &vec![0.0; data.features()], |number| number);
        let means: Vec<_> = means.into_iter().map(|mean| mean as f32).collect();
        let variances = column_means(data, &training, &means, |distance| distance * distance);
        let scales =
            variances.into_iter().map(|variance| (inverse(variance.sqrt()) as f32).min(f32::MAX)).collect();

        let mut target = [0.0, 1.0];
        if let Targets::Numbers(values) = &data.targets {
            let (values, count) = (training.iter().map(|&row| values[row as usize]), training.len() as f64);
            let mean: f64 = values.clone().map(|value| value / count).sum();
            target = [
                mean,
                inverse(values.fold(0.0, |length: f64, value| length.hypot(value - mean)) / count.sqrt()),
            ];
        }
        Self { data, training, held_out, means, scales, target }
    }

    pub fn gather(&self, rows: &[u32], batch: &mut Batch) {
        /// A rare category, or an outlier that training never saw, must not decide the loss alone.
        const FARTHEST: f32 = 10.0;
        batch.x.resize(rows.len() * self.data.features(), 0.0);
        for (&row, standard) in rows.iter().zip(batch.x.chunks_exact_mut(self.data.features())) {
            let columns = self.data.row(row as usize).iter().zip(&self.means).zip(&self.scales);
            for (standard, ((number, mean), scale)) in standard.iter_mut().zip(columns) {
                // An empty cell gets the mean.
                let distance = (number - mean) * scale;
                *standard = if distance.is_nan() { 0.0 } else { distance.clamp(-FARTHEST, FARTHEST) };
            }
        }
        batch.classes.clear();
        batch.values.clear();
        let (rows, [mean, scale]) = (rows.iter().map(|&row| row as usize), self.target);
        match &self.data.targets {
            Targets::Binary(flags) => batch.values.extend(rows.map(|row| f32::from(flags[row]))),
            Targets::Classes(labels, _) => batch.classes.extend(rows.map(|row| i64::from(labels[row]))),
            Targets::Numbers(values) => {
                batch.values.extend(rows.map(|row| ((values[row] - mean) * scale) as f32))
            }
        }
    }
}
