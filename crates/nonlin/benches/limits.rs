//! nonlin against itself and against a copy: `cargo bench -p nonlin [-- SECTION ...]`.
//!
//! Rivals take turns in each round, and each keeps its best time.

use std::hint::black_box;
use std::time::Instant;

use nonlin::{Activation, Element, Gate, Layout, bf16, f16};

const EIGHT: [Activation; 8] = [
    Activation::Sigmoid,
    Activation::Tanh,
    Activation::Silu,
    Activation::Gelu,
    Activation::GeluTanh,
    Activation::Elu,
    Activation::Softplus,
    Activation::Mish,
];
const REAL: usize = 65_536;

type Rival<'a> = Box<dyn FnMut() + 'a>;

/// Nanoseconds an element for each rival, each of whose calls covers `len` elements.
fn race(len: usize, mut rivals: Vec<Rival<'_>>) -> Vec<f64> {
    let calls = (400_000 / len).max(1);
    let rounds = (100_000_000 / (len * calls)).clamp(5, 40);
    let mut best = vec![f64::INFINITY; rivals.len()];
    for _ in 0..rounds {
        for (rival, best) in rivals.iter_mut().zip(&mut best) {
            rival();
            let start = Instant::now();
            (0..calls).for_each(|_| rival());
            *best = best.min(start.elapsed().as_secs_f64() * 1e9 / (len * calls) as f64);
        }
    }
    best
}

fn real(file: &str) -> Vec<f32> {
    let path = format!("{}/../nonlin-cli/data/{file}.npy", env!("CARGO_MANIFEST_DIR"));
    let array: ndarray::ArrayD<f32> = ndarray_npy::read_npy(path).expect("the sample tensors");
    array.into_iter().take(REAL).collect()
}

fn real_for(activation: Activation) -> Vec<f32> {
    real(match activation.name() {
        "gelu" => "minilm",
        "gelu_tanh" => "gpt2",
        _ => "smollm2_gate",
    })
}

/// N(0, 2²).
fn normal(len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut sample =
        || (-8.0 * (1.0 - random.f32()).ln()).sqrt() * (std::f32::consts::TAU * random.f32()).cos();
    let period: Vec<f32> = (0..len.min(1 << 22)).map(|_| sample()).collect();
    period.into_iter().cycle().take(len).collect()
}

/// A call on its own copies of `x`, converted to `T`: `inputs` of them to read and `outputs` to write.
fn rival<'a, T: Element>(
    x: &[f32],
    [inputs, outputs]: [usize; 2],
    call: impl Fn(&[Vec<T>], &mut [Vec<T>]) + 'a,
) -> Rival<'a> {
    let x: Vec<T> = x.iter().map(|&x| T::from_f64(x.into())).collect();
    let (mut outputs, inputs) = (vec![x.clone(); outputs], vec![x; inputs]);
    Box::new(move || call(black_box(&inputs), black_box(&mut outputs)))
}

fn forward<'a, T: Element>(activation: Activation, x: &[f32]) -> Rival<'a> {
    rival::<T>(x, [1, 1], move |x, y| activation.forward(&x[0], &mut y[0]).unwrap())
}

fn backward<'a, T: Element>(activation: Activation, x: &[f32]) -> Rival<'a> {
    rival::<T>(x, [2, 1], move |x, y| activation.backward(&x[0], &x[1], &mut y[0]).unwrap())
}

fn gated<'a, T: Element>(gate: Gate, x: &[f32]) -> Rival<'a> {
    rival::<T>(x, [2, 1], move |x, y| gate.forward(&x[0], &x[1], &mut y[0]).unwrap())
}

fn gated_backward<'a, T: Element>(gate: Gate, x: &[f32]) -> Rival<'a> {
    rival::<T>(x, [3, 2], move |x, y| {
        let [d_gate, d_value] = y else { unreachable!() };
        gate.backward(&x[0], &x[1], &x[2], d_gate, d_value).unwrap();
    })
}

fn copy<'a>(x: &[f32], threads: usize) -> Rival<'a> {
    rival::<f32>(x, [1, 1], move |x, y| {
        if threads == 1 {
            // Some CPUs copy ten times more slowly between addresses that are almost a page apart.
            let shift = (x[0].as_ptr().addr().wrapping_sub(y[0].as_ptr().addr()) ^ 2048) % 4096 / 4;
            let len = x[0].len() - 1024;
            y[0][len..].copy_from_slice(&x[0][len..]);
            return y[0][shift..][..len].copy_from_slice(&x[0][..len]);
        }
        let share = x[0].len().div_ceil(threads);
        std::thread::scope(|scope| {
            for (x, y) in x[0].chunks(share).zip(y[0].chunks_mut(share)) {
                scope.spawn(|| y.copy_from_slice(x));
            }
        });
    })
}

fn on_threads<'a>(threads: usize, mut rival: Rival<'a>) -> Rival<'a> {
    Box::new(move || nonlin::with_threads(threads, &mut rival))
}

fn row(name: impl std::fmt::Display, times: &[f64]) {
    println!("{name:<30}{}", times.iter().map(|time| format!("{time:9.3}")).collect::<String>());
}

fn heading(title: &str, columns: &[&str]) {
    println!("\n{title}\n{:30}{}", "", columns.iter().map(|name| format!("{name:>9}")).collect::<String>());
}

/// Runs `section` on real data and on a million normal values.
fn on_both_inputs(section: impl Fn(&str, &dyn Fn(Activation) -> Vec<f32>)) {
    section("65,536 real values", &real_for);
    section("a million from N(0, 2²)", &|_| normal(1_000_000));
}

fn types() {
    on_both_inputs(|input, data| {
        heading(input, &["f32", "bf16", "f16", "f64", "f32 back", "bf16", "f16", "f64"]);
        let mut logarithms = [0.0; 8];
        for activation in EIGHT {
            let x = data(activation);
            let passes = [forward::<f32>, forward::<bf16>, forward::<f16>, forward::<f64>]
                .into_iter()
                .chain([backward::<f32>, backward::<bf16>, backward::<f16>, backward::<f64>]);
            let times = race(x.len(), passes.map(|pass| pass(activation, &x)).collect());
            logarithms.iter_mut().zip(&times).for_each(|(sum, time)| *sum += (time / times[0]).ln());
            row(activation, &times);
        }
        row("geometric mean over f32", &logarithms.map(|sum| (sum / 8.0).exp()));
    });
}

fn gates() {
    on_both_inputs(|input, data| {
        heading(input, &["ungated", "f32", "bf16", "f16", "f32 back", "bf16", "halves", "pairs"]);
        for gate in Gate::all() {
            let x = data(gate.activation());
            let packed = |layout| {
                rival::<f32>(&x.repeat(2), [1, 1], move |x, y| {
                    let len = x[0].len() / 2;
                    gate.forward_packed(&x[0], len / 64, layout, &mut y[0][..len]).unwrap();
                })
            };
            let passes =
                [gated::<f32>, gated::<bf16>, gated::<f16>, gated_backward::<f32>, gated_backward::<bf16>];
            let mut rivals = vec![forward::<f32>(gate.activation(), &x)];
            rivals.extend(passes.map(|pass| pass(gate, &x)));
            rivals.extend([Layout::GateFirst, Layout::Interleaved].map(packed));
            row(gate.name(), &race(x.len(), rivals));
        }
    });
}

fn cheap() {
    on_both_inputs(|input, data| {
        heading(input, &["copy", "f32", "bf16", "f16", "f32 back"]);
        for activation in Activation::all().filter(|activation| !EIGHT.contains(activation)) {
            let x = data(activation);
            let mut rivals = vec![copy(&x, 1)];
            let passes = [forward::<f32>, forward::<bf16>, forward::<f16>, backward::<f32>];
            rivals.extend(passes.map(|pass| pass(activation, &x)));
            row(activation, &race(x.len(), rivals));
        }
    });
}

fn awkward() {
    let usual = normal(REAL);
    let shifted = |change: fn(f32) -> f32| usual.iter().map(|&x| change(x)).collect::<Vec<_>>();
    let inputs = [
        shifted(|x| x / 2.0),
        shifted(|x| -8.0 - x.abs()),
        shifted(|x| -33.0 - 8.0 * x.abs()),
        shifted(|x| -90.0 - x.abs()),
        shifted(|x| x * 1e30),
        shifted(|x| x * 1e-20),
        shifted(|x| x * 1e-40),
        shifted(|_| f32::NAN),
        shifted(|x| if x < -3.0 { -95.0 } else { x }),
    ];
    for (name, pass) in [
        ("f32 forward", forward::<f32> as fn(_, &[f32]) -> _),
        ("f32 backward", backward::<f32>),
        ("bf16 forward", forward::<bf16>),
    ] {
        let title = format!("{name} on awkward input, as multiples of the first column");
        heading(&title, &["N(0, 1)", "< -8", "< -33", "< -90", "1e30", "1e-20", "1e-40", "NaN", "7% tail"]);
        for activation in Activation::all() {
            let times = race(REAL, inputs.iter().map(|x| pass(activation, x)).collect());
            let ratios = times[1..].iter().map(|time| time / times[0]);
            row(activation, &[times[0]].into_iter().chain(ratios).collect::<Vec<_>>());
        }
    }
}

fn small() {
    heading("ns a call", &["16 f32", "16 bf16", "16 back", "100 f32", "1536 f32"]);
    let x = normal(1536);
    for activation in EIGHT.into_iter().chain([Activation::Relu, Activation::QuickGelu]) {
        let rivals = [
            (16, forward::<f32> as fn(_, &[f32]) -> _),
            (16, forward::<bf16>),
            (16, backward::<f32>),
            (100, forward::<f32>),
            (1536, forward::<f32>),
        ];
        row(
            activation,
            &rivals.map(|(len, pass)| race(len, vec![pass(activation, &x[..len])])[0] * len as f64),
        );
    }
}

fn large() {
    heading("256 MB of f32", &["copy", "nonlin", "copy ×2", "nonlin×2"]);
    let x = normal(64 << 20);
    for activation in EIGHT.into_iter().chain([Activation::Relu]) {
        let pair = |threads| {
            race(x.len(), vec![copy(&x, threads), on_threads(threads, forward::<f32>(activation, &x))])
        };
        row(activation, &[pair(1), pair(2)].concat());
    }
}

fn threads() {
    heading("one thread and two", &["relu", "×2", "gelu", "×2", "bf16 relu", "×2"]);
    for len in (14..25).flat_map(|power| [2 << power >> 1, 3 << power >> 1]) {
        let x = normal(len);
        let cases = [
            (forward::<f32> as fn(_, &[f32]) -> _, Activation::Relu),
            (forward::<f32>, Activation::Gelu),
            (forward::<bf16>, Activation::Relu),
        ];
        let pairs = cases.map(|(pass, activation)| {
            race(len, [1, 2].map(|threads| on_threads(threads, pass(activation, &x))).into())
        });
        row(len, &pairs.concat());
    }
}

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    nonlin::set_num_threads(1);
    println!("{}, in ns an element unless stated", nonlin::isa());
    let sections: [(&str, fn()); 7] = [
        ("types", types),
        ("gates", gates),
        ("cheap", cheap),
        ("awkward", awkward),
        ("small", small),
        ("large", large),
        ("threads", threads),
    ];
    for (name, section) in sections {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            section();
        }
    }
}
