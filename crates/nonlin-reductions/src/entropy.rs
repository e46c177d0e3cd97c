//! Cross-entropy's work around the sweeps: labels, smoothing and weights.

use std::slice;

use fearless_simd::Simd;
use nonlin_kernels::simd::portable::Portable;
use nonlin_kernels::simd::{self, Unit};
use nonlin_kernels::{Isa, Supported};
use nonlin_tiles::{filled, reserve};

use crate::native::{Arithmetic, Code, Lines};
use crate::tally::on_isa;
use crate::walk::Arrays;
use crate::{Operation, Settings};

/// What cross-entropy needs besides its arrays. An empty slice stands for one that was not given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entropy<'a> {
    /// A class for each line. Without them, the second input holds the targets.
    pub labels: &'a [i64],
    /// A line with this label has no loss and no gradient.
    pub ignored: Option<i64>,
    /// The share of each target that is spread evenly over the classes.
    pub smoothing: f64,
    /// A factor for each class's term.
    pub class_weights: &'a [f64],
    /// A factor for each line's loss.
    pub line_weights: &'a [f64],
}

/// [`Entropy::run`] for one type.
pub(crate) type Entry<A> =
    unsafe fn(Entropy<'_>, (Supported, Operation, &Settings), (&Lines<A>, usize), &mut [f64]) -> f64;

impl Entropy<'_> {
    /// The operation that finds this loss.
    pub fn operation(self, with_gradient: bool) -> Operation {
        match (self.labels.is_empty() || self.smoothing != 0.0, with_gradient) {
            (false, false) => Operation::CrossEntropy,
            (false, true) => Operation::CrossEntropyGradient,
            (true, false) => Operation::SoftEntropy,
            (true, true) => Operation::SoftEntropyGradient,
        }
    }

    /// The same for `count` of the lines.
    pub(crate) fn part(self, first: usize, count: usize) -> Self {
        Self {
            labels: self.labels.get(first..first + count).unwrap_or_default(),
            line_weights: self.line_weights.get(first..first + count).unwrap_or_default(),
            ..self
        }
    }

    fn is_weighted(self) -> bool {
        !self.class_weights.is_empty() || !self.line_weights.is_empty()
    }

    /// Whether it works on whole arrays, and so needs lines with no gaps between them.
    pub(crate) fn needs_dense_lines(self) -> bool {
        self.smoothing != 0.0 || self.is_weighted()
    }

    /// Calls `visit` with each line's number, its first element's place, and its label's place if it has one.
    #[inline(always)]
    fn each<A>(self, lines: &Lines<A>, mut visit: impl FnMut(usize, usize, Option<usize>)) {
        let (mut plane_start, mut column) = (0, 0);
        for (line, &label) in self.labels.iter().enumerate() {
            let class = (Some(label) != self.ignored).then_some(label as usize);
            assert!(class.is_none_or(|class| class < lines.len));
            visit(line, plane_start + column, class.map(|class| plane_start + column + class * lines.stride));
            column += 1;
            if column == lines.columns {
                (plane_start, column) = (plane_start + lines.len * lines.stride, 0);
            }
        }
    }

    /// The sum of the losses of the first `count` lines. Each one's goes to `losses`, unless that is empty.
    ///
    /// # Safety
    /// As for [`Code::run`].
    pub(crate) unsafe fn run<A: Arithmetic>(
        self,
        (isa, operation, settings): (Supported, Operation, &Settings),
        (lines, count): (&Lines<A>, usize),
        losses: &mut [f64],
    ) -> f64 {
        assert!(count <= lines.count() && (lines.columns == lines.stride || !self.needs_dense_lines()));
        let code = A::code(isa);
        let (sweeps, mut total) = ((code, operation, settings), 0.0);
        let mut record = |line, loss| {
            total += loss;
            if let Some(place) = losses.get_mut(line) {
                *place = loss;
            }
        };
        // SAFETY: passed on from the caller, and the masses lie as the lines do.
        unsafe {
            if operation.is_soft() {
                let masses = self.needs_dense_lines().then(|| self.masses(lines, isa));
                let second = masses.as_deref().map_or(lines.arrays.second, <[A]>::as_ptr);
                let lines = Lines { arrays: Arrays { second, ..lines.arrays }, ..*lines };
                let found = &code.run(operation, &lines, settings)[2 * lines.count()..][..count];
                found.iter().enumerate().for_each(|(line, loss)| record(line, loss.to_f64()));
            } else if self.is_weighted() {
                let mut weights = filled(A::default(), count);
                self.against_labels(sweeps, lines, |line, loss| {
                    let weight = self.weight_of(line);
                    weights[line] = A::from_f64(weight);
                    record(line, if weight == 0.0 { 0.0 } else { weight * loss })
                });
                if operation.writes() {
                    scale_lines(
                        lines,
                        slice::from_raw_parts_mut(lines.arrays.out, lines.elements()),
                        &weights,
                        isa,
                    );
                }
            } else {
                self.against_labels(sweeps, lines, record);
            }
        }
        total
    }

    /// Only the one element of each line that its label names needs more than a softmax.
    ///
    /// # Safety
    /// As for [`Code::run`].
    #[inline(always)]
    unsafe fn against_labels<A: Arithmetic>(
        self,
        (code, operation, settings): (&Code<A>, Operation, &Settings),
        lines: &Lines<A>,
        mut record: impl FnMut(usize, f64),
    ) {
        assert!(self.labels.len() <= lines.count());
        let (mut chosen, out) = (filled(A::default(), self.labels.len()), lines.arrays.out);
        // SAFETY: passed on from the caller, and every place is in one of the lines.
        unsafe {
            // The gradient may replace the logits.
            self.each(lines, |line, start, place| {
                chosen[line] = lines.arrays.first.add(place.unwrap_or(start)).read()
            });
            let summaries = code.run(operation, lines, settings);
            let [tops, others, log_sums] = [0, 1, 2].map(|index| &summaries[index * lines.count()..]);
            self.each(lines, |line, start, place| match place {
                Some(place) => {
                    let below = tops[line].to_f64() - chosen[line].to_f64();
                    record(line, below + log_sums[line].to_f64());
                    if operation.writes() {
                        // At the top, the probability less 1 would cancel.
                        let scaled = out.add(place).read().to_f64();
                        let gradient = [scaled - settings.scale, -scaled * others[line].to_f64()];
                        out.add(place).write(A::from_f64(gradient[usize::from(below == 0.0)]));
                    }
                }
                None => {
                    record(line, 0.0);
                    for class in (0..lines.len).take_while(|_| operation.writes()) {
                        out.add(start + class * lines.stride).write(A::default());
                    }
                }
            });
        }
    }

    /// A line's weight times that of its label.
    #[inline(always)]
    fn weight_of(self, line: usize) -> f64 {
        let weight = |weights: &[f64], index: usize| weights.get(index).copied().unwrap_or(1.0);
        weight(self.line_weights, line) * weight(self.class_weights, self.labels[line] as usize)
    }

    /// What multiplies each −ln p: its target, smoothed and weighted.
    ///
    /// # Safety
    /// The lines are dense, and without labels their second array is valid.
    unsafe fn masses<A: Arithmetic>(self, lines: &Lines<A>, isa: Supported) -> Vec<A> {
        let [kept, spread] = [1.0 - self.smoothing, self.smoothing / lines.len as f64].map(A::from_f64);
        let mut masses = Vec::new();
        reserve(&mut masses, lines.elements());
        if self.labels.is_empty() {
            // SAFETY: passed on from the caller.
            let targets = unsafe { slice::from_raw_parts(lines.arrays.second, lines.elements()) };
            masses.extend(targets.iter().map(|&target| kept * target + spread));
        } else {
            masses.resize(lines.elements(), spread);
        }
        self.each(lines, |_, start, place| match place {
            Some(place) => masses[place] = kept + spread,
            None => (0..lines.len).for_each(|class| masses[start + class * lines.stride] = A::default()),
        });
        if !self.class_weights.is_empty() {
            let weights = narrowed(self.class_weights, isa);
            on_isa!(isa, |_simd| for plane in masses.chunks_mut(lines.len * lines.stride) {
                scale_rows(plane, lines.stride, &weights);
            });
        }
        if !self.line_weights.is_empty() {
            scale_lines(lines, &mut masses, &narrowed(self.line_weights, isa), isa);
        }
        masses
    }
}

fn narrowed<A: Arithmetic>(weights: &[f64], isa: Supported) -> Vec<A> {
    let mut narrow = filled(A::default(), weights.len());
    on_isa!(isa, |_simd| A::narrow(weights, &mut narrow));
    narrow
}

/// Multiplies each row of `width` numbers by its weight. A weight of zero gives zeros, even from NaN.
#[inline(always)]
fn scale_rows<A: Arithmetic>(numbers: &mut [A], width: usize, weights: &[A]) {
    let scale = |number: &mut A, weight: A| {
        *number = if weight == A::default() { A::default() } else { *number * weight }
    };
    if width == 1 {
        return numbers.iter_mut().zip(weights).for_each(|(number, &weight)| scale(number, weight));
    }
    for (row, &weight) in numbers.chunks_mut(width).zip(weights) {
        row.iter_mut().for_each(|number| scale(number, weight));
    }
}

/// Likewise for the first lines of a dense array.
fn scale_lines<A: Arithmetic>(lines: &Lines<A>, numbers: &mut [A], weights: &[A], isa: Supported) {
    on_isa!(isa, |_simd| {
        if lines.stride == 1 {
            return scale_rows(numbers, lines.len, weights);
        }
        for (plane, weights) in numbers.chunks_mut(lines.len * lines.stride).zip(weights.chunks(lines.stride))
        {
            for row in plane.chunks_mut(lines.stride) {
                scale_rows(row, 1, weights);
            }
        }
    })
}
