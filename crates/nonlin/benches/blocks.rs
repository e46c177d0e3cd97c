//! Feed-forward blocks against the core's own limits.
//!
//!     cargo bench --bench blocks [-- 576x1536 bf16 f16 in-out in-cache misaligned backward two-threads tokens=1,8,128]

use std::hint::black_box;
use std::time::{Duration, Instant};

use nonlin::{
    Element, FeedForward, Gate, Gradients, Linear, LinearGradients, Matrix, MatrixMut, Scratch, bf16, f16,
};
use nonlin_tiles::Engine;

/// Copies of the weights are taken in turn, so that each comes from memory.
const ROTATED_BYTES: usize = 192 << 20;

fn best_seconds(mut call: impl FnMut()) -> f64 {
    let (begun, mut best, mut calls) = (Instant::now(), Duration::MAX, 0);
    while calls < 3 || begun.elapsed() < Duration::from_millis(150) {
        let start = Instant::now();
        call();
        (best, calls) = (best.min(start.elapsed()), calls + 1);
    }
    best.as_secs_f64()
}

fn random<T: Element>(len: usize) -> Vec<T> {
    let mut random = fastrand::Rng::with_seed(0);
    let pattern: Vec<_> = (0..10_007).map(|_| T::from_f64((random.f64() - 0.5) * 0.1)).collect();
    pattern.into_iter().cycle().take(len).collect()
}

struct Case {
    width: usize,
    hidden: usize,
    in_out: bool,
    in_cache: bool,
    misaligned: bool,
    backward: bool,
}

impl Case {
    fn block<'a, T: Element>(&self, weights: &'a [T]) -> nonlin::Result<FeedForward<'a>> {
        let len = self.width * self.hidden;
        let linear = |index: usize, outputs, inputs| {
            let weights = &weights[index * len..][..len];
            let turned = Matrix::new(weights, inputs, outputs).map(Matrix::transposed);
            if self.in_out { turned } else { Matrix::new(weights, outputs, inputs) }.map(Linear::new)
        };
        let (width, hidden) = (self.width, self.hidden);
        FeedForward::gated(
            Gate::SWIGLU,
            linear(0, hidden, width)?,
            linear(1, hidden, width)?,
            linear(2, width, hidden)?,
        )
    }

    fn run<T: Element>(&self, token_counts: &[usize], peak: f64) -> nonlin::Result<()> {
        let &Self { width, hidden, .. } = self;
        let len = 3 * width * hidden;
        let copies = if self.in_cache { 1 } else { ROTATED_BYTES.div_ceil(len * size_of::<T>()) };
        let weights = random::<T>(len * copies + 64);
        // As PyTorch aligns its tensors, unless asked otherwise.
        let weights = &weights[weights.as_ptr().align_offset(64) + usize::from(self.misaligned)..];
        let blocks = weights
            .chunks_exact(len)
            .map(|weights| self.block(weights))
            .collect::<nonlin::Result<Vec<_>>>()?;
        let (mut turns, scratch, mut d_weights) =
            (blocks.iter().cycle(), &mut Scratch::new(), random::<T>(len));
        let layout = if self.in_out { "[in, out]" } else { "[out, in]" };
        println!(
            "\nSwiGLU {width} × {hidden}, {}, {layout}{}",
            T::DTYPE,
            if self.backward { ", with backward" } else { "" }
        );
        println!("{:>6} {:>9} {:>8} {:>8} {:>6}", "tokens", "ms", "GFLOP/s", "of peak", "GB/s");
        for &tokens in token_counts {
            let (x, mut y, mut saved) =
                (random::<T>(tokens * width), random(tokens * width), random::<T>(tokens * 2 * hidden));
            let mut call = || {
                let block = turns.next().expect("a cycle has no end");
                if !self.backward {
                    return block.forward(&x, &mut y, scratch);
                }
                let (x, mut y) = (Matrix::new(&x, tokens, width)?, MatrixMut::new(&mut y, tokens, width)?);
                let mut saved = MatrixMut::new(&mut saved, tokens, 2 * hidden)?;
                block.forward_matrix(x, y.reborrow(), Some(saved.reborrow()), scratch)?;
                let (first, down) = d_weights.split_at_mut(2 * width * hidden);
                let (mut up, down) =
                    (MatrixMut::new(first, 2 * hidden, width)?, MatrixMut::new(down, width, hidden)?);
                let [gate, up, down] = [up.take_rows(hidden), up, down]
                    .map(|it| LinearGradients { weights: Some(it), bias: None });
                block.backward(x, saved.view(), x, Gradients { x: Some(y), gate, up, down }, scratch)
            };
            call()?;
            let seconds = best_seconds(|| drop(black_box(call())));
            let rate = (len * tokens * if self.backward { 6 } else { 2 }) as f64 / seconds;
            let bandwidth = (len * size_of::<T>()) as f64 / seconds;
            println!(
                "{tokens:6} {:9.3} {:8.1} {:7.0}% {:6.1}",
                seconds * 1e3,
                rate / 1e9,
                100.0 * rate / peak,
                bandwidth / 1e9
            );
        }
        Ok(())
    }
}

fn main() -> nonlin::Result<()> {
    nonlin::set_num_threads(if std::env::args().any(|argument| argument == "two-threads") { 2 } else { 1 });
    let engine = Engine::new(nonlin_kernels::Supported::best());
    let mut operations = 0;
    let seconds = best_seconds(|| operations = engine.spin(1 << 18));
    let peak = operations as f64 / seconds;
    let memory = random::<f32>(ROTATED_BYTES / 4);
    let read_in = |streams| best_seconds(|| engine.read(&memory, streams));
    let bandwidth = ROTATED_BYTES as f64 / [1, 2, 4, 8].map(read_in).into_iter().fold(f64::MAX, f64::min);
    println!(
        "{}: the peak is {:.1} GFLOP/s in f32, and memory reads at {:.1} GB/s",
        nonlin::isa(),
        peak / 1e9,
        bandwidth / 1e9
    );

    let arguments: Vec<_> = std::env::args().collect();
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    let numbers = |text: &str, separator| {
        text.split(separator).map(|part| part.parse().ok()).collect::<Option<Vec<usize>>>()
    };
    let tokens = arguments.iter().find_map(|argument| numbers(argument.strip_prefix("tokens=")?, ','));
    let tokens = tokens.unwrap_or(vec![1, 2, 4, 8, 13, 16, 24, 33, 64, 100, 128, 197, 512]);
    let mut shapes: Vec<_> =
        arguments.iter().filter_map(|text| numbers(text, 'x')).filter(|shape| shape.len() == 2).collect();
    if shapes.is_empty() {
        shapes = vec![vec![576, 1536], vec![768, 3072], vec![2048, 8192], vec![1001, 2731]];
    }
    shapes.iter().try_for_each(|shape| {
        let case = Case {
            width: shape[0],
            hidden: shape[1],
            in_out: has("in-out"),
            in_cache: has("in-cache"),
            misaligned: has("misaligned"),
            backward: has("backward"),
        };
        match (has("bf16"), has("f16")) {
            (true, _) => case.run::<bf16>(&tokens, peak),
            (_, true) => case.run::<f16>(&tokens, peak),
            _ => case.run::<f32>(&tokens, peak),
        }
    })
}
