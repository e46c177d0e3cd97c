//! Blocks against the same arithmetic in f64, at awkward sizes.

use nonlin::foreign::with_interruption;
use nonlin::{
    Activation, Element, Error, FeedForward, Gate, Gradients, Isa, Layout, Linear, LinearGradients, Matrix,
    MatrixMut, Scratch, bf16, f16, with_isa, with_threads,
};

/// A matrix in f64, whose numbers `T` holds exactly.
#[derive(Clone)]
struct Table {
    numbers: Vec<f64>,
    rows: usize,
    columns: usize,
}

impl Table {
    fn from_fn(rows: usize, columns: usize, mut number: impl FnMut(usize, usize) -> f64) -> Self {
        let numbers = (0..rows * columns).map(|index| number(index / columns, index % columns)).collect();
        Self { numbers, rows, columns }
    }

    fn random<T: Element>(random: &mut fastrand::Rng, rows: usize, columns: usize, scale: f64) -> Self {
        Self::from_fn(rows, columns, |_, _| T::from_f64((random.f64() - 0.5) * scale).to_f64())
    }

    fn at(&self, row: usize, column: usize) -> f64 {
        self.numbers[row * self.columns + column]
    }

    fn turned(&self) -> Self {
        Self::from_fn(self.columns, self.rows, |row, column| self.at(column, row))
    }

    /// `self · weightsᵀ + addend`, where a one-row addend is a bias.
    fn times(&self, weights: &Self, addend: Option<&Self>) -> Self {
        Self::from_fn(self.rows, weights.rows, |row, output| {
            let sum: f64 =
                (0..self.columns).map(|input| self.at(row, input) * weights.at(output, input)).sum();
            sum + addend.map_or(0.0, |addend| addend.at(row % addend.rows, output))
        })
    }

    fn narrowed<T: Element>(&self) -> Vec<T> {
        self.numbers.iter().map(|&number| T::from_f64(number)).collect()
    }

    #[track_caller]
    fn assert_near<T: Element>(&self, actual: &[T], tolerance: f64, case: &str) {
        let errors = self.numbers.iter().zip(actual).map(|(exact, actual)| (exact - actual.to_f64()).abs());
        let size = self.numbers.iter().fold(0.1, |size, number| number.abs().max(size));
        assert!(
            errors.clone().all(|error| error <= tolerance * size),
            "{case}: {:e}",
            errors.fold(0.0, f64::max) / size
        );
    }
}

/// Checks the output and every gradient of one random block.
fn check<X: Element, W: Element>(
    seed: u64,
    function: Gate,
    is_gated: bool,
    [tolerance, weight_tolerance]: [f64; 2],
) {
    let random = &mut fastrand::Rng::with_seed(seed);
    let tokens = random.choice([0, 1, 2, 5, 13, 16, 47, 200, 530]).unwrap();
    let [inputs, hidden, outputs] = [0; 3]
        .map(|_| random.usize(..if tokens > 50 { 30 } else { 120 }).next_multiple_of(1 << random.u8(..5)));
    let case = format!("{function}, seed {seed}, {tokens} × {inputs} → {hidden} → {outputs}");
    let shapes = [(hidden, inputs), (hidden, inputs), (outputs, hidden)];
    let weights = shapes.map(|(rows, columns)| Table::random::<W>(random, rows, columns, 0.5));
    let biases = shapes.map(|(rows, _)| Table::random::<W>(random, 1, rows, 1.0));
    let [x, grad] = [inputs, outputs].map(|width| Table::random::<X>(random, tokens, width, 4.0));

    let [gates, mut values] = [0, 1].map(|layer| x.times(&weights[layer], Some(&biases[layer])));
    if !is_gated {
        values.numbers.fill(1.0);
    }
    let (mut activated, mut d_gates, mut d_values) = (gates.clone(), gates.clone(), values.clone());
    function.forward_in_place(&mut activated.numbers, &values.numbers).unwrap();
    let upstream = grad.times(&weights[2].turned(), None);
    function.backward_in_place(&mut d_gates.numbers, &mut d_values.numbers, &upstream.numbers).unwrap();
    let through_values = is_gated.then(|| d_values.times(&weights[1].turned(), None));

    let turns = [0; 3].map(|_| if seed.is_multiple_of(3) { random.bool() } else { seed % 3 == 1 });
    let as_stored = |layer: usize, table: &Table| if turns[layer] { table.turned() } else { table.clone() };
    let stored = [0, 1, 2]
        .map(|layer| (as_stored(layer, &weights[layer]).narrowed::<W>(), biases[layer].narrowed::<W>()));
    let [gate, up, down] = [0, 1, 2].map(|layer| {
        let ((weights, bias), (rows, columns)) = (&stored[layer], shapes[layer]);
        let turned = Matrix::new(weights, columns, rows).unwrap().transposed();
        Linear::new(if turns[layer] { turned } else { Matrix::new(weights, rows, columns).unwrap() })
            .with_bias(bias)
            .unwrap()
    });
    let block = match is_gated {
        true => FeedForward::gated(function, gate, up, down).unwrap(),
        false => FeedForward::plain(function.activation(), gate, down).unwrap(),
    };

    let (narrow_x, narrow_grad, scratch) = (x.narrowed::<X>(), grad.narrowed::<X>(), &mut Scratch::new());
    let (x_matrix, grad_matrix) = (
        Matrix::new(&narrow_x, tokens, inputs).unwrap(),
        Matrix::new(&narrow_grad, tokens, outputs).unwrap(),
    );
    let (mut y, mut saved) = (narrow_grad.clone(), vec![f32::NAN; tokens * block.saved_width()]);
    let mut saved = MatrixMut::new(&mut saved, tokens, block.saved_width()).unwrap();
    let y_matrix = MatrixMut::new(&mut y, tokens, outputs).unwrap();
    block.forward_matrix(x_matrix, y_matrix, Some(saved.reborrow()), scratch).unwrap();
    let expected = activated.times(&weights[2], Some(&biases[2]));
    expected.assert_near(&y, tolerance, &case);
    y.clone_from(&narrow_grad);
    block.packed().forward(&narrow_x, &mut y, scratch).unwrap();
    expected.assert_near(&y, tolerance, &case);

    let (mut dx, mut found) = (narrow_x.clone(), stored.clone());
    let mut layers =
        found.iter_mut().zip(shapes).zip(turns).map(|(((weights, bias), (rows, columns)), turn)| {
            let weights = if turn {
                MatrixMut::new(weights, columns, rows).map(MatrixMut::transposed)
            } else {
                MatrixMut::new(weights, rows, columns)
            };
            LinearGradients { weights: weights.ok(), bias: MatrixMut::new(bias, 1, rows).ok() }
        });
    let [first, second, down] = [0; 3].map(|_| layers.next().unwrap());
    let (gate, up) = if is_gated { (first, second) } else { (LinearGradients::default(), first) };
    let gradients = Gradients { x: MatrixMut::new(&mut dx, tokens, inputs).ok(), gate, up, down };
    block.backward(x_matrix, saved.view(), grad_matrix, gradients, scratch).unwrap();

    d_gates.times(&weights[0].turned(), through_values.as_ref()).assert_near(&dx, tolerance, &case);
    for (layer, (input, grad)) in
        [(&x, &d_gates), (&x, &d_values), (&activated, &grad)].into_iter().enumerate()
    {
        if layer != 1 || is_gated {
            as_stored(layer, &grad.turned().times(&input.turned(), None)).assert_near(
                &found[layer].0,
                weight_tolerance,
                &case,
            );
            Table::from_fn(1, tokens, |_, _| 1.0).times(&grad.turned(), None).assert_near(
                &found[layer].1,
                weight_tolerance,
                &case,
            );
        }
    }
}

#[test]
fn every_function_in_f32() {
    let plain = Activation::all().map(|activation| (Gate::new(activation), false));
    for isa in Isa::available() {
        for (seed, (function, is_gated)) in
            (0..).zip(plain.clone().chain(Gate::all().map(|gate| (gate, true))))
        {
            with_isa(isa, || check::<f32, f32>(seed, function, is_gated, [3e-6; 2])).unwrap();
        }
    }
}

#[test]
fn sixteen_bit_results_are_rounded_once_or_twice() {
    for isa in Isa::available() {
        for seed in 100..109 {
            let checks = || {
                // Where bf16 is multiplied in pairs, the hidden values are rounded too.
                check::<bf16, bf16>(seed, Gate::SWIGLU, seed % 2 == 0, [2f64.powi(-6); 2]);
                check::<f16, f16>(seed, Gate::REGLU, seed % 2 == 1, [2f64.powi(-11); 2]);
                check::<f32, bf16>(seed, Gate::GEGLU, true, [3e-6, 2f64.powi(-8)]);
            };
            with_isa(isa, checks).unwrap();
        }
    }
}

fn square(weights: &[f32]) -> Linear<'_> {
    let side = weights.len().isqrt();
    Linear::new(Matrix::new(weights, side, side).unwrap())
}

fn outputs(block: &FeedForward<'_>, x: &[f32]) -> Vec<f32> {
    let mut y = vec![0.0; x.len() / block.inputs() * block.outputs()];
    block.forward(x, &mut y, &mut Scratch::new()).unwrap();
    y
}

#[test]
fn layouts_agree_and_threads_change_no_bit() {
    let table = Table::random::<f32>(&mut fastrand::Rng::with_seed(1), 731, 731, 0.1);
    let weights = table.narrowed::<f32>();
    let matrix = Matrix::new(&weights, 731, 731).unwrap();
    let turned = table.turned().narrowed::<f32>();
    let blocks = [matrix, Matrix::new(&turned, 731, 731).unwrap().transposed()].map(|weights| {
        let layer = Linear::new(weights).with_bias(&turned[..731]).unwrap();
        FeedForward::gated(Gate::SWIGLU, layer, layer, layer).unwrap()
    });
    for x in [2, 16].map(|tokens| &weights[..tokens * 731]) {
        let [one, three] =
            [1, 3].map(|threads| with_threads(threads, || blocks.map(|block| outputs(&block, x))));
        assert_eq!(one, three);
        assert!(one[0].iter().zip(&one[1]).all(|(a, b)| (a - b).abs() < 1e-6));
    }
}

#[test]
fn threads_that_take_whole_batches_change_no_bit() {
    let numbers = Table::random::<f32>(&mut fastrand::Rng::with_seed(3), 1000, 64, 1.0).narrowed::<f32>();
    let block =
        FeedForward::plain(Activation::Gelu, square(&numbers[..4096]), square(&numbers[1..4097])).unwrap();
    for isa in Isa::available() {
        let [one, three] =
            [1, 3].map(|threads| with_isa(isa, || with_threads(threads, || outputs(&block, &numbers))));
        assert_eq!(one, three);
    }
}

#[test]
fn a_sparse_block_matches_the_dense_one_and_hides_no_nan() {
    let random = &mut fastrand::Rng::with_seed(2);
    let (mut weights, bias) = (Table::random::<f32>(random, 150, 150, 0.5).narrowed::<f32>(), [-2f32; 150]);
    let mut x = Table::random::<f32>(random, 21, 150, 2.0).narrowed::<f32>();
    x[20 * 150] = f32::NAN;
    let up_weights = weights.clone();
    let up = square(&up_weights).with_bias(&bias).unwrap();
    for spoiled in [false, true] {
        weights[0] = if spoiled { f32::NAN } else { 0.0 };
        let block = FeedForward::plain(Activation::Relu, up, square(&weights)).unwrap();
        let (dense, sparse) = (outputs(&block, &x), outputs(&block.packed().block(), &x));
        assert_eq!(dense.iter().filter(|y| y.is_nan()).count(), if spoiled { 170 } else { 150 });
        assert!(dense.iter().zip(sparse).all(|(a, b)| (a - b).abs() < 1e-6 || (a.is_nan() && b.is_nan())));
    }
}

#[test]
fn fused_layouts_pick_their_rows() {
    let (fused, bias, down) = ([1f32, 2.0, 3.0, 4.0], [0f32, 0.0, 0.0, 1.0], [1f32, 100.0]);
    let down = Linear::new(Matrix::new(&down, 1, 2).unwrap());
    let function = Gate::new(Activation::Relu2);
    for (layout, expected) in
        [(Layout::GateFirst, 2003.0), (Layout::ValueFirst, 5009.0), (Layout::Interleaved, 4502.0)]
    {
        let [gate, up] =
            Linear::new(Matrix::new(&fused, 4, 1).unwrap()).with_bias(&bias).unwrap().split(layout).unwrap();
        assert_eq!(outputs(&FeedForward::gated(function, gate, up, down).unwrap(), &[1.0]), [expected]);
    }
}

#[test]
fn scratch_stops_growing_with_the_tokens() {
    let weights = [0.5; 16 * 16];
    let block = FeedForward::plain(Activation::Relu, square(&weights), square(&weights)).unwrap();
    let bytes = [384, 19_200].map(|tokens| {
        let mut scratch = Scratch::new();
        with_threads(1, || {
            block.forward(&vec![1f32; 16 * tokens], &mut vec![0.0; 16 * tokens], &mut scratch)
        })
        .unwrap();
        scratch.bytes()
    });
    assert!(bytes[0] > 0 && bytes[1] == bytes[0]);
}

#[test]
fn bad_shapes_are_named() {
    let (small, large) = (square(&[0.0; 4]), square(&[0.0; 9]));
    let block = FeedForward::plain(Activation::Relu, small, small).unwrap();
    let forward = |x: &[f32], y: &mut [f32]| block.forward(x, y, &mut Scratch::new()).unwrap_err();
    for (error, expected) in [
        (
            FeedForward::plain(Activation::Relu, small, large).unwrap_err(),
            "`down` has the shape [3, 3], expected [3, 2]",
        ),
        (
            FeedForward::gated(Gate::GLU, large, small, small).unwrap_err(),
            "`gate` has the shape [3, 3], expected [2, 2]",
        ),
        (small.with_bias(&[0f32; 3]).unwrap_err(), "`bias` has the shape [1, 3], expected [1, 2]"),
        (large.split(Layout::GateFirst).unwrap_err(), "3 outputs"),
        (forward(&[0.0; 3], &mut [0.0; 2]), "`x` has 3 elements, expected whole tokens of 2"),
        (forward(&[0.0; 4], &mut [0.0; 2]), "`y` has 2 elements, expected 2 tokens of 2"),
        (Matrix::new(&[0f64], 1, 1).unwrap_err().into(), "f64"),
        (Matrix::new(&[0f32], usize::MAX, 2).unwrap_err().into(), "cannot be made from 4 bytes"),
    ] {
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
fn matrices_of_two_borrows_are_never_read_as_one() {
    let numbers = [0f32; 7];
    let halves = |numbers| Matrix::new(numbers, 6, 1).unwrap().alternate_rows();
    let [even, odd] = halves(&numbers[..6]);
    assert!(Matrix::interleaved(even, odd).is_some());
    // The last of these lies past the borrow that the first come from.
    assert!(Matrix::interleaved(odd, halves(&numbers[1..])[1]).is_none());
}

#[test]
fn a_block_stops_when_memory_runs_out_or_the_host_asks() {
    fn block(up: Matrix<'_>) -> FeedForward<'_> {
        FeedForward::plain(Activation::Relu, Linear::new(up), Linear::new(up.transposed())).unwrap()
    }
    let wide = Matrix::new(&[1f32], 1, 1).unwrap().repeated(usize::MAX / 64);
    let (scratch, mut y) = (&mut Scratch::new(), [0f32]);
    assert!(matches!(block(wide).try_packed(), Err(Error::OutOfMemory { .. })));
    let outcome = block(wide).forward(&[1.0], &mut y, scratch);
    assert!(matches!(outcome, Err(Error::OutOfMemory { .. })), "{outcome:?}");

    let small = block(wide.rows(0..3));
    assert_eq!(
        with_interruption(|| true, || small.forward(&[1.0], &mut y, scratch)),
        Err(Error::Interrupted)
    );
    assert_eq!((small.forward(&[1.0], &mut y, scratch), y), (Ok(()), [3.0]));
}
