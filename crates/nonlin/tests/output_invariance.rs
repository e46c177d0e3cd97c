//! A row's bits depend on that row alone, wherever it lies and whatever lies beside it.

use nonlin::{
    Axis, BinaryCrossEntropy, BinaryWeights, Broadcast, CrossEntropy, Element, Isa, Reduction, Softmax,
    Targets, Weights, bf16, f16, with_isa, with_threads,
};

/// Every result for an array of this shape whose line number i is a copy of `lines[i % lines.len()]`, which has two
/// inputs. The arrays start `offset` elements into their memory. Each line's results are returned as bits.
fn results<T: Element>(lines: &[[Vec<T>; 2]], [outer, inner]: [usize; 2], offset: usize) -> Vec<Vec<u64>> {
    let (len, count) = (lines[0][0].len(), outer * inner);
    let line_of = |place: usize| place / inner / len * inner + place % inner;
    let [x, second] = [0, 1].map(|input| {
        let elements =
            (0..count * len).map(|place| lines[line_of(place) % lines.len()][input][place / inner % len]);
        vec![T::default(); offset].into_iter().chain(elements).collect::<Vec<_>>()
    });
    let (x, second, axis) = (&x[offset..], &second[offset..], Axis::of(&[outer, len, inner], 1).unwrap());
    let labels: Vec<i64> = (0..count).map(|line| (line % lines.len() * 5 % len) as i64).collect();
    let classes: Vec<f64> = (0..len).map(|class| 1.0 / (1 + class % 3) as f64).collect();

    let mut found = vec![Vec::new(); count];
    let mut record = |call: &dyn Fn(&mut [T], &mut [f64])| {
        let (mut out, mut losses) = (vec![T::default(); offset + x.len()], vec![0.0; count]);
        call(&mut out[offset..], &mut losses);
        let elements =
            out[offset..].iter().enumerate().map(|(place, number)| (line_of(place), number.to_f64()));
        for (line, number) in elements.chain(losses.into_iter().enumerate()) {
            found[line].push(if number.is_nan() { u64::MAX } else { number.to_bits() });
        }
    };
    for softmax in [Softmax::new(axis), Softmax::new(axis).log()] {
        record(&|out, _| softmax.forward(x, out).unwrap());
        record(&|out, _| softmax.backward(x, second, out).unwrap());
    }
    let (plain, weighted) = (Weights::default(), Weights { classes: Some(&classes), rows: None });
    for (targets, weights, smoothing) in [
        (Targets::Classes(&labels), plain, 0.0),
        (Targets::Classes(&labels), weighted, 0.0),
        (Targets::Classes(&labels), weighted, 0.1),
        (Targets::Values(second), plain, 0.0),
    ] {
        let entropy = CrossEntropy::new(axis).with_label_smoothing(smoothing);
        record(&|out, losses| {
            _ = entropy.loss_with(x, targets, weights, Reduction::None(losses), Some(out)).unwrap()
        });
    }
    let binary = BinaryCrossEntropy::new();
    for weights in [None, Some(Broadcast::last(second))].map(|all| BinaryWeights { all, positive: None }) {
        record(&|out, _| _ = binary.loss_with(x, second, weights, Reduction::None(out), None).unwrap());
        record(&|out, _| _ = binary.loss_with(x, second, weights, Reduction::Sum, Some(out)).unwrap());
    }
    found
}

fn check<T: Element>(random: &mut fastrand::Rng, len: usize, arrangement: [usize; 2], threads: usize) {
    let lines = [1.0, 8.0, 120.0].map(|spread| {
        [-spread, 1.0]
            .map(|scale: f64| (0..len).map(|_| T::from_f64(random.f64() * scale)).collect::<Vec<T>>())
    });
    let alone = results(&lines, [lines.len(), 1], 0);
    assert!(results(&lines[..1], [1, 1], 0)[0] == alone[0], "{} {len} alone", T::DTYPE);
    let together = with_threads(threads, || results(&lines, arrangement, random.usize(..16)));
    for (line, found) in together.iter().enumerate() {
        assert!(*found == alone[line % lines.len()], "{} {len}, line {line} of {arrangement:?}", T::DTYPE);
    }
}

#[test]
fn a_rows_bits_are_its_own() {
    for isa in Isa::available() {
        let random = &mut fastrand::Rng::with_seed(0);
        let mut run = || {
            for case in 0..160 {
                let [least, most] = [[1, 23], [24, 33], [24, 255], [255, 257], [256, 1100]][case % 5];
                let inner = [1..2, 2..8, 7..18, 16..80, 500..560][case / 5 % 5].clone();
                let (len, inner) = (random.usize(least..=most), random.usize(inner));
                let arrangement = [random.usize(1..=(4000 / (len * inner)).max(2)), inner];
                if len * inner < 60_000 {
                    [check::<f32>, check::<f64>, check::<bf16>, check::<f16>][case % 4](
                        random,
                        len,
                        arrangement,
                        1,
                    );
                }
            }
            check::<f32>(random, 450, [1, 600], 2);
            check::<f32>(random, 100, [2700, 1], 2);
        };
        with_isa(isa, &mut run).unwrap();
    }
}
