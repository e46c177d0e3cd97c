//! Softmax and the losses against the standard library's f64 arithmetic, on every instruction set.

use nonlin::{
    Axis, BinaryCrossEntropy, BinaryWeights, Broadcast, CrossEntropy, Dtype, Element, Isa, Reduction,
    Softmax, Targets, Task, Weights, bf16, f16, with_isa, with_threads,
};

const NEGATIVE: f32 = f32::NEG_INFINITY;

fn on_each_isa(check: impl Fn()) {
    Isa::available().for_each(|isa| with_isa(isa, &check).unwrap());
}

fn log_softmax(line: &[f64]) -> Vec<f64> {
    let top = (0..line.len()).max_by(|&a, &b| line[a].total_cmp(&line[b])).unwrap();
    let others: f64 =
        (0..line.len()).filter(|&index| index != top).map(|index| (line[index] - line[top]).exp()).sum();
    line.iter().map(|x| (x - line[top]) - others.ln_1p()).collect()
}

/// Within the type's share of `size`, or of its smallest numbers.
#[track_caller]
fn assert_near<T: Element>(actual: T, exact: f64, size: f64, case: &str) {
    let (relative, least) = match T::DTYPE {
        Dtype::F64 => (1e-13, 1e-307),
        Dtype::F32 => (1e-5, 2e-38),
        Dtype::Bf16 => (0.004, 2e-38),
        Dtype::F16 => (0.0005, 3e-8),
    };
    let actual = actual.to_f64();
    assert!(
        actual == exact || (actual - exact).abs() <= relative * size.abs() + least,
        "{case}: {actual:e}, expected {exact:e}"
    );
}

fn check<T: Element>(random: &mut fastrand::Rng, shape @ [outer, len, inner]: [usize; 3]) {
    let (axis, case) = (Axis::of(&shape, 1).unwrap(), &format!("{} {shape:?}", T::DTYPE));
    let (spread, offset) =
        (random.choice([1.0, 10.0, 120.0]).unwrap(), random.choice([0.0, -300.0]).unwrap());
    let mut draw =
        |index| if index / inner % len % 7 == 6 { f64::NEG_INFINITY } else { random.f64() * spread + offset };
    let x: Vec<T> = (0..outer * len * inner).map(|index| T::from_f64(draw(index))).collect();
    let grad: Vec<T> = x.iter().map(|_| T::from_f64(random.f64() - 0.5)).collect();
    let labels: Vec<i64> = (0..outer * inner)
        .map(|line| if line % 5 == 4 { -1 } else { random.i64(0..len.min(6) as i64) })
        .collect();

    let [mut y, mut logs, mut dx, mut d_logs, mut d_logits] = [&grad, &x, &x, &grad, &grad].map(Vec::clone);
    let (softmax, entropy) = (Softmax::new(axis), CrossEntropy::new(axis).ignoring(-1));
    softmax.forward(&x, &mut y).unwrap();
    softmax.log().forward_in_place(&mut logs).unwrap();
    softmax.backward(&y, &grad, &mut dx).unwrap();
    softmax.log().backward_in_place(&logs, &mut d_logs).unwrap();
    let loss = entropy.with_gradient_scale(3.0).loss(&x, &labels, Some(&mut d_logits)).unwrap();
    assert_eq!(entropy.loss(&x, &labels, None), Ok(loss));

    let (count, mut exact_loss) = (labels.iter().filter(|&&label| label >= 0).count() as f64, 0.0);
    for (line, &label) in labels.iter().enumerate() {
        let places = (0..len).map(|class| (line / inner * len + class) * inner + line % inner);
        let wide = |array: &[T]| places.clone().map(|place| array[place].to_f64()).collect::<Vec<_>>();
        let (exact, p, g, rounded_logs) = (log_softmax(&wide(&x)), wide(&y), wide(&grad), wide(&logs));
        let (weighted, total): (f64, f64) = (p.iter().zip(&g).map(|(p, g)| p * g).sum(), g.iter().sum());
        assert!(T::DTYPE.size() == 2 || (p.iter().sum::<f64>() - 1.0).abs() < 1e-6, "{case}");
        for (class, place) in places.clone().enumerate() {
            assert_near(y[place], exact[class].exp(), exact[class].exp(), case);
            assert_near(logs[place], exact[class], exact[class], case);
            assert_near(dx[place], p[class] * (g[class] - weighted), p[class], case);
            assert_near(d_logs[place], g[class] - rounded_logs[class].exp() * total, 1.0 + total.abs(), case);
            let excess = if label == class as i64 { exact[class].exp_m1() } else { exact[class].exp() };
            let expected = if label < 0 { 0.0 } else { 3.0 * excess / count };
            assert_near(d_logits[place], expected, expected, case);
        }
        exact_loss -= if label < 0 { 0.0 } else { exact[label as usize] / count };
    }
    assert!(
        (loss - exact_loss).abs() <= exact_loss * if T::DTYPE == Dtype::F64 { 1e-13 } else { 1e-5 },
        "{case}"
    );
}

/// Cross-entropy with a random choice of options.
fn check_options<T: Element>(random: &mut fastrand::Rng, shape @ [outer, len, inner]: [usize; 3]) {
    let (lines, is_soft, smoothing) = (outer * inner, random.bool(), random.choice([0.0, 0.1, 1.0]).unwrap());
    let (case, spread) = (&format!("{} {shape:?}", T::DTYPE), random.choice([1.0, 30.0]).unwrap());
    // Every seventh class is masked, and has no weight.
    let is_masked = |class: usize| class % 7 == 6;
    let classes: Vec<f64> = (0..len).map(|class| if is_masked(class) { 0.0 } else { random.f64() }).collect();
    let rows: Vec<f64> = (0..lines).map(|_| random.f64() * 3.0).collect();
    let weights =
        Weights { classes: random.bool().then_some(&classes), rows: random.bool().then_some(&rows) };
    let mut draw = |index| match weights.classes.is_some() && is_masked(index / inner % len) {
        true => T::from_f64(f64::NEG_INFINITY),
        false => T::from_f64(random.f64() * spread),
    };
    let x: Vec<T> = (0..lines * len).map(&mut draw).collect();
    let soft: Vec<T> = x.iter().map(|_| T::from_f64(random.f64() / len as f64)).collect();
    let labels: Vec<i64> =
        (0..lines).map(|line| if line % 5 == 4 { -1 } else { random.i64(0..len as i64) }).collect();
    let targets = if is_soft { Targets::Values(&soft) } else { Targets::Classes(&labels) };

    let entropy =
        CrossEntropy::new(Axis::of(&shape, 1).unwrap()).ignoring(-1).with_label_smoothing(smoothing);
    let (mut losses, mut gradient, mut counted) = (vec![9.0; lines], x.clone(), 0.0);
    let sum =
        entropy.loss_with(&x, targets, weights, Reduction::None(&mut losses), Some(&mut gradient)).unwrap();
    assert_eq!(entropy.loss_with(&x, targets, weights, Reduction::Sum, None), Ok(sum));
    let (weight, precision) = (
        |weights: Option<&[f64]>, index: usize| weights.map_or(1.0, |weights| weights[index]),
        if T::DTYPE == Dtype::F64 { 1e-13 } else { 1e-5 },
    );
    for (line, &label) in labels.iter().enumerate() {
        let places = (0..len).map(|class| (line / inner * len + class) * inner + line % inner);
        let logs = log_softmax(&places.clone().map(|place| x[place].to_f64()).collect::<Vec<_>>());
        let row_weight = if is_soft || label >= 0 { weight(weights.rows, line) } else { 0.0 };
        let mass = |(class, place): (usize, usize)| {
            let target = if is_soft { soft[place].to_f64() } else { f64::from(label == class as i64) };
            (target * (1.0 - smoothing) + smoothing / len as f64)
                * weight(weights.classes, class)
                * row_weight
        };
        let masses: Vec<f64> = places.clone().enumerate().map(mass).collect();
        let terms = masses.iter().zip(&logs).filter(|(mass, _)| **mass != 0.0);
        let (exact, total): (f64, f64) = (terms.map(|(mass, log)| -mass * log).sum(), masses.iter().sum());
        assert!(
            (losses[line] - exact).abs() <= exact * precision,
            "{case}: {}, expected {exact}",
            losses[line]
        );
        for ((place, mass), log) in places.zip(&masses).zip(&logs) {
            assert_near(gradient[place], total * log.exp() - mass, total * log.exp() + mass, case);
        }
        counted += if is_soft {
            1.0
        } else {
            usize::try_from(label).map_or(0.0, |label| weight(weights.classes, label))
        };
    }
    assert_near(sum, losses.iter().sum(), sum, case);
    assert_near(
        entropy.loss_with(&x, targets, weights, Reduction::Mean, None).unwrap(),
        sum / counted,
        sum / counted,
        case,
    );
}

#[test]
fn every_way_of_lying() {
    on_each_isa(|| {
        let random = &mut fastrand::Rng::with_seed(0);
        let rows = [1, 2, 3, 7, 8, 9, 16, 23, 24, 31, 100, 255, 256, 257, 1001].map(|len| [7, len, 1]);
        let others = [
            [2, 5, 3],
            [3, 40, 2],
            [2, 9, 8],
            [1, 17, 33],
            [2, 3, 70],
            [2, 3, 515],
            [1100, 8, 1],
            [700, 4, 3],
            [2, 30, 530],
            [3, 300, 11],
        ];
        for shape in rows.into_iter().chain(others) {
            check::<f32>(random, shape);
            check::<f64>(random, shape);
            (0..4).for_each(|_| check_options::<f32>(random, shape));
            check_options::<f64>(random, shape);
            if shape[0] < 100 {
                check::<bf16>(random, shape);
                check::<f16>(random, shape);
                check_options::<bf16>(random, shape);
                check_options::<f16>(random, shape);
            }
        }
    });
}

#[test]
fn a_million_classes_sum_to_one() {
    // Equal small terms are the worst case for a running sum.
    let mut x = vec![-14.1f32; 1_000_003];
    x[5] = 0.0;
    on_each_isa(|| {
        for (axis, lines) in [(Axis::last(x.len()), 1), (Axis::of(&[62_500, 16], 0).unwrap(), 16)] {
            let mut y = x[..x.len() / lines * lines].to_vec();
            Softmax::new(axis).forward_in_place(&mut y).unwrap();
            assert!(
                (y.iter().skip(5 % lines).step_by(lines).map(|&p| f64::from(p)).sum::<f64>() - 1.0).abs()
                    < 1e-6
            );
        }
    });
}

#[test]
fn special_rows_keep_to_themselves() {
    on_each_isa(|| {
        for len in [3, 20, 300] {
            let row = |first, rest| [vec![first], vec![rest; len - 1]].concat();
            let rows = [
                row(-1e7, -1e7),
                row(f32::NAN, NEGATIVE),
                row(NEGATIVE, NEGATIVE),
                row(f32::INFINITY, 0.0),
                row(3e38, -3e38),
            ];
            let run = |softmax: Softmax| {
                let mut y = rows.concat();
                softmax.forward_in_place(&mut y).unwrap();
                y.chunks(len).map(<[f32]>::to_vec).collect::<Vec<_>>()
            };
            let softmax = Softmax::new(Axis::last(len));
            for found in [run(softmax), run(softmax.log())] {
                assert!(found[1..4].concat().iter().all(|y| y.is_nan()));
            }
            assert!(run(softmax.log())[0].iter().all(|y| (y + (len as f32).ln()).abs() < 1e-6));
            assert_eq!(run(softmax)[4], row(1.0, 0.0));
            for (softmax, masked) in [(softmax, 0.0), (softmax.log(), NEGATIVE)] {
                let found = run(softmax.zeros_if_masked());
                assert_eq!(found[2], row(masked, masked));
                assert!(found[1].iter().all(|y| y.is_nan()));
            }
        }
    });
}

#[test]
fn binary_cross_entropy_keeps_its_tails() {
    on_each_isa(|| {
        let random = &mut fastrand::Rng::with_seed(1);
        for len in [1, 5, 20, 300, 8200] {
            let x: Vec<f32> = (0..len).map(|_| (random.f32() - 0.5) * 120.0).collect();
            for is_right in [true, false] {
                let targets: Vec<f32> =
                    x.iter().map(|&x| if is_right { f32::from(x > 0.0) } else { random.f32() }).collect();
                let (mut gradient, mut exact) = (x.clone(), 0.0);
                let loss = BinaryCrossEntropy::new().loss(&x, &targets, Some(&mut gradient)).unwrap();
                for ((&x, &t), &gradient) in x.iter().zip(&targets).zip(&gradient) {
                    let (t, [up, down]) = (f64::from(t), [-x, x].map(|x| f64::from(x).exp()));
                    exact += (t * up.ln_1p() + (1.0 - t) * down.ln_1p()) / len as f64;
                    let terms = [(1.0 - t) / (1.0 + up), t / (1.0 + down)].map(|term| term / len as f64);
                    assert_near(gradient, terms[0] - terms[1], terms[0] + terms[1], "gradient");
                }
                assert_near(loss as f32, exact, exact, "loss");
            }
        }
        let loss = |x: f32, target| BinaryCrossEntropy::new().loss(&[x; 999], &[target; 999], None).unwrap();
        assert_eq!(
            [loss(f32::INFINITY, 1.0), loss(NEGATIVE, 0.0), loss(NEGATIVE, 1.0)],
            [0.0, 0.0, f64::INFINITY]
        );
        assert!(loss(f32::NAN, 0.0).is_nan() && loss(f32::NAN, 1.0).is_nan());
        assert_near(loss(3e38, 0.0) as f32, 3e38, 3e38, "the largest loss");
    });
}

#[test]
fn soft_targets_keep_a_confident_rows_digits() {
    on_each_isa(|| {
        let (entropy, mut gradient, small) = (CrossEntropy::new(Axis::last(3)), [9f32; 3], (-30f64).exp());
        let (x, targets) = ([0.0, -30.0, NEGATIVE], Targets::Values(&[1.0, 0.0, 0.0]));
        let loss =
            entropy.loss_with(&x, targets, Weights::default(), Reduction::Mean, Some(&mut gradient)).unwrap();
        for (found, exact) in [loss as f32].into_iter().chain(gradient).zip([small, -small, small, 0.0]) {
            assert_near(found, exact, exact, "a confident row");
        }
    });
}

fn check_binary_weights<T: Element>(random: &mut fastrand::Rng, [outer, len, inner]: [usize; 3]) {
    let mut draw = |count, spread: f64, offset: f64| -> Vec<T> {
        (0..count).map(|_| T::from_f64(random.f64() * spread + offset)).collect()
    };
    let count = outer * len * inner;
    let (x, targets) = (draw(count, 16.0, -8.0), draw(count, 1.0, 0.0));
    let (all, positive) = (draw(len * inner, 2.0, 0.0), draw(len, 5.0, 0.0));
    let weights = BinaryWeights {
        all: Some(Broadcast::last(&all)),
        positive: Some(Broadcast { values: &positive, inner }),
    };
    let (loss, mut losses, mut gradient, mut sum) = (BinaryCrossEntropy::new(), x.clone(), x.clone(), 0.0);
    loss.loss_with(&x, &targets, weights, Reduction::None(&mut losses), Some(&mut gradient)).unwrap();
    for index in 0..count {
        let [x, t, weight] = [x[index], targets[index], all[index % all.len()]].map(T::to_f64);
        let (yes, no) = (weight * t * positive[index / inner % len].to_f64(), weight * (1.0 - t));
        let (exact, terms) = (
            yes * (-x).exp().ln_1p() + no * x.exp().ln_1p(),
            [no / (1.0 + (-x).exp()), yes / (1.0 + x.exp())],
        );
        assert_near(losses[index], exact, exact, "loss");
        assert_near(gradient[index], terms[0] - terms[1], terms[0] + terms[1], "gradient");
        sum += exact;
    }
    let mean = loss.loss_with(&x, &targets, weights, Reduction::Mean, None).unwrap();
    assert_near((mean * count as f64) as f32, sum, sum, "mean");
}

#[test]
fn binary_weights_repeat_over_the_logits() {
    on_each_isa(|| {
        let random = &mut fastrand::Rng::with_seed(3);
        for shape in [[1, 1, 1], [5, 3, 1], [2, 4, 8], [900, 7, 3], [2, 3, 3001]] {
            check_binary_weights::<f32>(random, shape);
            check_binary_weights::<f64>(random, shape);
            check_binary_weights::<bf16>(random, shape);
            check_binary_weights::<f16>(random, shape);
        }
    });
}

#[test]
fn threads_change_no_bit() {
    let random = &mut fastrand::Rng::with_seed(2);
    let (x, labels): (Vec<f32>, _) = ((0..300_000).map(|_| random.f32() * 9.0).collect(), [7; 3000]);
    let [one, three] = [1, 3].map(|threads| {
        let mut gradient = x.clone();
        (
            with_threads(threads, || {
                CrossEntropy::new(Axis::last(100)).loss(&x, &labels, Some(&mut gradient))
            }),
            gradient,
        )
    });
    assert!(one == three && one.0.is_ok());
}

#[test]
fn tasks_pick_their_losses() {
    let (outputs, mut gradient) = ([0f32, 0.0], [0.0; 2]);
    assert_eq!(Task::Regression.loss(&outputs, Targets::Values(&[1.0, -3.0]), Some(&mut gradient)), Ok(5.0));
    assert_eq!(gradient, [-1.0, 3.0]);
    Task::MultiLabel.loss(&outputs, Targets::Values(&[1.0, 1.0]), Some(&mut gradient)).unwrap();
    assert_eq!(gradient, [-0.25; 2]);
    Task::MultiClass.loss(&outputs, Targets::Classes(&[1]), Some(&mut gradient)).unwrap();
    assert_eq!(gradient, [0.5, -0.5]);
}

#[test]
fn bad_arguments_write_nothing() {
    let (x, entropy, mut out) = ([0f32; 6], CrossEntropy::new(Axis::last(3)), [9f32; 6]);
    let weighted =
        |weights| entropy.loss_with(&x, Targets::Values(&x), weights, Reduction::Sum, None).unwrap_err();
    let uneven = BinaryWeights { all: Some(Broadcast::last(&[1.0; 4])), positive: None };
    for (error, expected) in [
        (
            entropy.loss(&x, &[0, 3], Some(&mut out)).unwrap_err(),
            "`labels` has 3 at 1, expected a class from 0 to 2",
        ),
        (entropy.ignoring(-100).loss(&x, &[-1, 0], Some(&mut out)).unwrap_err(), "0 to 2, or -100"),
        (entropy.loss(&x, &[0], Some(&mut out)).unwrap_err(), "`labels` has 1 elements, expected 2"),
        (
            BinaryCrossEntropy::new().loss(&x, &[-1.0; 6], Some(&mut out)).unwrap_err(),
            "`targets` has -1 at 0",
        ),
        (Softmax::new(Axis::last(4)).forward(&x, &mut out).unwrap_err(), "a multiple of 4 classes"),
        (Softmax::new(Axis::last(0)).forward(&x, &mut out).unwrap_err(), "a multiple of 0 classes"),
        (
            Task::Binary.loss(&x, Targets::Classes(&[0]), Some(&mut out)).unwrap_err(),
            "a value for each output",
        ),
        (CrossEntropy::new(Axis::last(0)).loss::<f32>(&[], &[0], None).unwrap_err(), "no classes"),
        (entropy.with_label_smoothing(1.5).loss(&x, &[0, 0], Some(&mut out)).unwrap_err(), "from 0 to 1"),
        (
            weighted(Weights { classes: Some(&[1.0]), rows: None }),
            "`weights.classes` has 1 elements, expected 3",
        ),
        (weighted(Weights { classes: None, rows: Some(&[]) }), "`weights.rows` has 0 elements, expected 2"),
        (
            BinaryCrossEntropy::new().loss_with(&x, &x, uneven, Reduction::None(&mut out), None).unwrap_err(),
            "`weights.all` covers 4 × 1 elements",
        ),
        (Axis::of(&[2, 3], 2).unwrap_err(), "`axis` is 2"),
    ] {
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert_eq!(out, [9.0; 6]);
    assert!(entropy.ignoring(1).loss(&x, &[1, 1], Some(&mut out)).unwrap().is_nan());
    assert_eq!(out, [0.0; 6]);
    assert_eq!(Softmax::new(Axis::last(0)).forward_in_place::<f32>(&mut []), Ok(()));
}
