//! An element's bits depend on its inputs alone: not on position, neighbours, length, alignment, layout or
//! thread count. `NONLIN_TEST_STRIDE` thins the trials for emulators.

use fastrand::Rng;
use nonlin::{Activation, Element, Gate, Isa, Layout, Prelu, bf16, f16, with_isa, with_threads};

/// Enough for three threads.
const LARGE: usize = 400_123;

fn stride() -> usize {
    std::env::var("NONLIN_TEST_STRIDE").map_or(1, |stride| stride.parse().expect("a whole number"))
}

/// Mostly ordinary values, with some from the tails and some special ones among them.
fn mixed<T: Element>(random: &mut Rng, len: usize) -> Vec<T> {
    let special = [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e-40, -3e38, 3.0, -3.0];
    let sample = |_| match random.u8(..50) {
        0 => special[random.usize(..special.len())],
        1 => (random.f64() - 0.5) * 220.0,
        _ => (random.f64() - 0.5) * 12.0,
    };
    (0..len).map(sample).map(T::from_f64).collect()
}

#[track_caller]
fn assert_same<T: Element>(actual: &[T], expected: &[T], what: impl std::fmt::Display) {
    let bits = |x: &T| Some(x.to_f64()).filter(|x| !x.is_nan()).map(f64::to_bits);
    assert_eq!(actual.len(), expected.len());
    if let Some(at) = actual.iter().zip(expected).position(|(a, b)| bits(a) != bits(b)) {
        panic!(
            "{what}, {}, {}: element {at} is {:?}, not {:?}",
            T::DTYPE,
            nonlin::isa(),
            actual[at],
            expected[at]
        );
    }
}

macro_rules! for_each_type_and_isa {
    ($($name:ident),*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn holds() {
                for isa in Isa::available() {
                    let random = &mut Rng::with_seed(7);
                    with_isa(isa, || {
                        $name::<f32>(random);
                        $name::<f64>(random);
                        $name::<bf16>(random);
                        $name::<f16>(random);
                    })
                    .unwrap();
                }
            }
        }
    )*};
}

for_each_type_and_isa!(position, in_place, layout, thread_count, slope_axis);

type Call<T> = Box<dyn Fn([&[T]; 3], [&mut [T]; 2]) -> nonlin::Result<()>>;

fn activation_calls<T: Element>(activation: Activation) -> [(String, Call<T>); 3] {
    [
        (format!("{activation}"), Box::new(move |[x, ..], [y, _]| activation.forward(x, y))),
        (format!("{activation}′"), Box::new(move |[x, g, _], [y, _]| activation.backward(x, g, y))),
        (format!("{activation}″"), Box::new(move |[x, g, _], [y, _]| activation.second_derivative(x, g, y))),
    ]
}

fn gate_calls<T: Element>(gate: Gate) -> [(String, Call<T>); 3] {
    [
        (format!("gate {gate}"), Box::new(move |[g, u, _], [y, _]| gate.forward(g, u, y))),
        (format!("gate {gate}′"), Box::new(move |[g, u, d], [a, b]| gate.backward(g, u, d, a, b))),
        (format!("gate {gate}″"), Box::new(move |[g, u, d], [a, b]| gate.second_derivative(g, u, d, a, b))),
    ]
}

/// The outputs of a call that writes them `offset` elements into an allocation, and nothing around them.
fn outputs<T: Element>(call: &Call<T>, inputs: [&[T]; 3], offset: usize) -> [Vec<T>; 2] {
    let (len, canary) = (inputs[0].len(), T::from_f64(42.0));
    let [mut first, mut second] = [0; 2].map(|_| vec![canary; offset + len + 70]);
    call(inputs, [&mut first[offset..][..len], &mut second[offset..][..len]]).unwrap();
    [first, second].map(|output| {
        assert!(output[..offset].iter().chain(&output[offset + len..]).all(|&x| x == canary));
        output[offset..][..len].to_vec()
    })
}

fn position<T: Element>(random: &mut Rng) {
    let set = |activation: Activation, name| activation.with(name, 0.7).unwrap();
    let activations = Activation::all().chain([
        set(Activation::Celu, "alpha"),
        set(Activation::Softplus, "beta"),
        set(Activation::HardSigmoid, "alpha"),
    ]);
    let gates = Gate::all().chain([Gate::new(Activation::Mish)]);
    // Long enough that the stores get aligned, except under an emulator.
    let len = if stride() > 1 { 150 } else { 4300 };
    for (name, call) in activations.flat_map(activation_calls::<T>).chain(gates.flat_map(gate_calls)) {
        let inputs = [0; 3].map(|_| mixed::<T>(random, len));
        let whole = outputs(&call, inputs.each_ref().map(Vec::as_slice), 0);
        for trial in 0..(24 / stride()).max(2) {
            let count = [random.usize(..=len), 1, random.usize(..70), len - random.usize(..70)][trial % 4];
            let picks: Vec<usize> = (0..count).map(|_| random.usize(..len)).collect();
            let skip = random.usize(..33);
            let pick = |from: &Vec<T>| -> Vec<T> { picks.iter().map(|&index| from[index]).collect() };
            let moved = inputs.each_ref().map(|input| [vec![T::default(); skip], pick(input)].concat());
            let parts = outputs(&call, moved.each_ref().map(|input| &input[skip..]), random.usize(..33));
            for (part, whole) in parts.iter().zip(&whole) {
                assert_same(part, &pick(whole), &name);
            }
        }
    }
}

fn in_place<T: Element>(random: &mut Rng) {
    let len = if stride() > 1 { 77 } else { 4500 };
    let [x, u, grad] = [0; 3].map(|_| mixed::<T>(random, len));
    let (mut first, mut second) = (x.clone(), x.clone());
    for activation in Activation::all() {
        let (mut values, mut gradients) = (x.clone(), grad.clone());
        activation.forward(&x, &mut first).unwrap();
        activation.forward_in_place(&mut values);
        assert_same(&values, &first, activation);
        activation.backward(&x, &grad, &mut first).unwrap();
        activation.backward_in_place(&x, &mut gradients).unwrap();
        assert_same(&gradients, &first, activation);
    }
    for gate in Gate::all() {
        let mut values = x.clone();
        gate.forward(&x, &u, &mut first).unwrap();
        gate.forward_in_place(&mut values, &u).unwrap();
        assert_same(&values, &first, gate);
        let (mut d_gate, mut d_value) = (x.clone(), u.clone());
        gate.backward(&x, &u, &grad, &mut first, &mut second).unwrap();
        gate.backward_in_place(&mut d_gate, &mut d_value, &grad).unwrap();
        assert_same(&[d_gate, d_value].concat(), &[&first[..], &second].concat(), gate);
    }
}

fn pack<T: Copy>(gate: &[T], value: &[T], width: usize, layout: Layout) -> Vec<T> {
    let (first, second, width) = match layout {
        Layout::GateFirst => (gate, value, width),
        Layout::ValueFirst => (value, gate, width),
        Layout::Interleaved => (gate, value, 1),
    };
    first.chunks(width).zip(second.chunks(width)).flat_map(|(a, b)| a.iter().chain(b).copied()).collect()
}

fn layout<T: Element>(random: &mut Rng) {
    let small = [(0, 5), (1, 1), (700, 1), (300, 3), (9, 127), (5, 128), (3, 429)];
    let large = [(2, 4100), (1, LARGE), (LARGE / 3420, 3420), (LARGE / 7, 7)];
    for (rows, width) in small.into_iter().chain(large.into_iter().filter(|_| stride() == 1)) {
        let gate = random.choice(Gate::all().collect::<Vec<_>>()).unwrap();
        let [g, u, grad] = [0; 3].map(|_| mixed::<T>(random, rows * width));
        let [mut y, mut d_gate, mut d_value, mut packed_y] = [0; 4].map(|_| g.clone());
        gate.forward(&g, &u, &mut y).unwrap();
        gate.backward(&g, &u, &grad, &mut d_gate, &mut d_value).unwrap();
        for layout in Layout::ALL {
            let (x, what) = (pack(&g, &u, width, layout), format!("{gate} {layout} {rows} × {width}"));
            let mut dx = x.clone();
            packed_y.fill(T::default());
            with_threads(3, || gate.forward_packed(&x, width, layout, &mut packed_y)).unwrap();
            with_threads(3, || gate.backward_packed(&x, width, layout, &grad, &mut dx)).unwrap();
            assert_same(&packed_y, &y, &what);
            assert_same(&dx, &pack(&d_gate, &d_value, width, layout), &what);
        }
    }
}

fn thread_count<T: Element>(random: &mut Rng) {
    if stride() > 1 && T::DTYPE != nonlin::Dtype::F32 {
        return;
    }
    let inputs = [0; 3].map(|_| mixed::<T>(random, LARGE));
    let inputs = inputs.each_ref().map(Vec::as_slice);
    let calls = activation_calls::<T>(Activation::Gelu).into_iter().chain(gate_calls(Gate::SWIGLU));
    for (name, call) in calls.step_by(stride()) {
        let [alone, shared] = [1, 3].map(|threads| with_threads(threads, || outputs(&call, inputs, threads)));
        assert_same(&shared.concat(), &alone.concat(), name);
    }
    if stride() > 1 {
        return;
    }
    let [x, grad] = [0; 2].map(|_| (0..400_200).map(|_| T::from_f64(random.f64() - 0.5)).collect::<Vec<_>>());
    let sums = |threads| {
        with_threads(threads, || {
            let mut sums = vec![Activation::Swish.beta_gradient(&x, &grad).unwrap()];
            for (channels, inner) in [(1, 1), (600, 1), (29, 23)] {
                let mut d_slopes = vec![0.0; channels];
                Prelu::new(&x[..channels], inner).unwrap().slope_gradient(&x, &grad, &mut d_slopes).unwrap();
                sums.extend(d_slopes);
            }
            sums
        })
    };
    assert_same(&sums(3), &sums(1), "parameter gradients");
}

fn slope_axis<T: Element>(random: &mut Rng) {
    let shapes = [[3, 1, 50], [400, 3, 1], [2, 1500, 1], [3, 7, 49], [2, 3, 1100], [0, 4, 2], [40, 90, 77]];
    for shape @ [_, channels, inner] in shapes.into_iter().take(if stride() > 1 { 6 } else { 7 }) {
        let slopes: Vec<T> = (0..channels).map(|_| T::from_f64(random.f64() * 4.0 - 1.9)).collect();
        let [x, grad] = [0; 2].map(|_| mixed::<T>(random, shape.iter().product()));
        let [mut y, mut dx, mut leaky_y, mut leaky_dx, mut in_place] = [0; 5].map(|_| x.clone());
        for (run, start) in (0..x.len()).step_by(inner).enumerate() {
            let leaky = Activation::LeakyRelu.with("alpha", slopes[run % channels].to_f64()).unwrap();
            let range = start..start + inner;
            leaky.forward(&x[range.clone()], &mut leaky_y[range.clone()]).unwrap();
            leaky.backward(&x[range.clone()], &grad[range.clone()], &mut leaky_dx[range]).unwrap();
        }
        let prelu = Prelu::along(&slopes, &shape, 1).unwrap();
        prelu.forward(&x, &mut y).unwrap();
        prelu.forward_in_place(&mut in_place).unwrap();
        prelu.backward(&x, &grad, &mut dx).unwrap();
        assert_same(
            &[y, in_place, dx].concat(),
            &[leaky_y.clone(), leaky_y, leaky_dx].concat(),
            format!("{shape:?}"),
        );
    }
}
