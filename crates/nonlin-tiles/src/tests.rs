//! Every method on every machine, pairs included, with small integers so that each sum is exact.

use half::{bf16, f16};
use nonlin_kernels::{Dtype, Element, Isa, Supported};

use crate::plan::Method;
use crate::*;

fn engines() -> impl Iterator<Item = Engine> {
    Isa::available().flat_map(|isa| {
        let engine = Engine::new(Supported::new(isa).unwrap());
        // AVX-512 has only the real instruction, and the others only its model.
        [false, engine.pairs || isa != Isa::Avx512].map(|pairs| Engine { pairs, ..engine })
    })
}

/// A matrix at an odd address, among NaNs that would spoil any sum that they reached.
struct Sample {
    values: Vec<f32>,
    bytes: Vec<u8>,
    dtype: Dtype,
    shape: [usize; 2],
    strides: [usize; 2],
}

impl Sample {
    fn new(random: &mut fastrand::Rng, shape @ [rows, columns]: [usize; 2], density: f32) -> Self {
        let dtype = random.choice([Dtype::F32, Dtype::Bf16, Dtype::F16]).unwrap();
        let strides = match random.u8(..7) {
            0..3 => [columns + random.usize(..3), 1],
            3..6 => [1, rows + random.usize(..3)],
            _ => [2, 2 * rows],
        };
        let mut draw = || if random.f32() < density { random.i8(-8..=8).into() } else { 0.0 };
        let values: Vec<f32> = (0..rows * columns).map(|_| draw()).collect();
        let mut bytes = vec![0xff; 65 + (rows * strides[0] + columns * strides[1]) * dtype.size()];
        for (index, &value) in values.iter().enumerate() {
            let place = &mut bytes
                [1 + (index / columns * strides[0] + index % columns * strides[1]) * dtype.size()..];
            match dtype {
                Dtype::Bf16 => place[..2].copy_from_slice(&bf16::from_f32(value).to_ne_bytes()),
                Dtype::F16 => place[..2].copy_from_slice(&f16::from_f32(value).to_ne_bytes()),
                _ => place[..4].copy_from_slice(&value.to_ne_bytes()),
            }
        }
        Self { values, bytes, dtype, shape, strides }
    }

    fn view(&self) -> Matrix<'_> {
        // SAFETY: `new` made room for these strides.
        unsafe { Matrix::from_raw(self.bytes[1..].as_ptr(), self.dtype, self.shape, self.strides) }.unwrap()
    }

    fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.shape[1]..][..self.shape[1]]
    }
}

#[test]
fn products_are_exact() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut buffer, mut workspace, mut sums, mut nonzeros) = Default::default();
    for engine in engines() {
        let (mut methods, mut skipped_zeros) = (Vec::new(), false);
        for case in 0..120 {
            let mut size =
                |large| if random.u8(..4) == 0 { random.usize(..large) } else { random.usize(..20) };
            let (tokens, outputs, depth) =
                (size(140), size(150), if case % 8 == 0 { 1000 + size(99) } else { size(300) });
            let x = Sample::new(&mut random, [tokens, depth], if case % 3 == 0 { 0.1 } else { 1.0 });
            let weights = Sample::new(&mut random, [outputs, depth], 1.0);
            let bias = Sample::new(&mut random, [1, outputs], 1.0);

            let plan = Plan::new(engine, tokens, &[weights.view()], true);
            methods.push(plan.method(weights.view()));
            let mut operand = Operand::new(plan, &mut buffer);
            for piece in operand.pieces(even_parts(depth, 50, 8)) {
                let range = piece.range();
                piece.fill(x.view().columns(range), &mut workspace);
            }
            let sparse =
                Nonzeros::find(&mut nonzeros, &operand) && weights.view().transposed().has_dense_rows();
            let sparse = sparse && case % 2 == 0;
            skipped_zeros |= sparse;
            let mut y = vec![f32::NAN; tokens * outputs];
            let mut rest = MatrixMut::new(&mut y, tokens, outputs).unwrap();
            for chunk in plan.chunks(outputs, 1 + case % 3) {
                Sums::start(
                    &mut sums,
                    &plan,
                    chunk.len(),
                    Some(bias.view().columns(chunk.clone()).repeated(tokens)),
                );
                match sparse {
                    true => nonzeros.multiply(&plan, weights.view().rows(chunk.clone()), &mut sums),
                    false => operand.multiply(weights.view().rows(chunk.clone()), &mut sums, &mut workspace),
                }
                engine.copy(sums.view(), rest.take_columns(chunk.len()));
            }
            for (index, &actual) in y.iter().enumerate() {
                let terms = x.row(index / outputs).iter().zip(weights.row(index % outputs));
                let expected =
                    bias.values[index % outputs] + terms.map(|(x, weight)| x * weight).sum::<f32>();
                assert_eq!(actual, expected, "{:?} in case {case}, element {index}", methods[case]);
            }
        }
        assert!(
            [Method::Strips, Method::Dots, Method::Sweep, Method::Blocks].iter().all(|m| methods.contains(m))
        );
        assert!(skipped_zeros);
    }
}

#[test]
fn copies_round_to_nearest_and_keep_nan() {
    fn check<T: Element>(engine: Engine, values: &[f32]) {
        let mut narrow = vec![T::default(); values.len()];
        let (rows, columns) = (values.len() / 17, 17);
        let target = MatrixMut::new(&mut narrow, rows, columns).unwrap();
        engine.copy(Matrix::new(values, rows, columns).unwrap(), target);
        for (&value, narrow) in values.iter().zip(narrow) {
            let expected = T::from_f64(value.into());
            assert!(
                narrow == expected || (value.is_nan() && narrow.to_f64().is_nan()),
                "{value:e}: {narrow:?}"
            );
        }
    }

    let mut random = fastrand::Rng::with_seed(2);
    let edges = [0x7fff_ffff, 0xffff_ffff, 0x7f80_0001, 0x7f7f_ffff, 0x3f80_8000, 0x3f81_8000];
    let values: Vec<_> =
        edges.into_iter().chain((0..1694).map(|_| random.u32(..))).map(f32::from_bits).collect();
    for engine in engines() {
        check::<bf16>(engine, &values);
        check::<f16>(engine, &values);
    }
}

#[test]
fn a_size_that_overflows_gets_no_memory() {
    let call = || Buffer::default().matrix(Dtype::F32, [1 << (usize::BITS - 6), 1]).view().shape();
    assert!(std::panic::catch_unwind(call).unwrap_err().is::<OutOfMemory>());
}
