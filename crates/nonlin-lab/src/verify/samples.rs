//! The inputs of a sweep.

use fastrand::Rng;
use nonlin::Dtype;

use super::format::Format;
use super::landmarks::{both_signs, edges, extremes, kinks, neighbourhood, powers_of_two};
use super::{Encoded, Function, Inputs};

/// Inputs that probe one function everywhere. They are the same in every run.
#[derive(Clone, Debug, Default)]
pub struct Samples<T> {
    /// An activation's inputs, or a gate's gates.
    pub x: Vec<T>,
    /// A gate's values; 1 for an activation.
    pub value: Vec<T>,
    /// Incoming gradients.
    pub grad: Vec<T>,
}

impl<T: Encoded> Samples<T> {
    /// All inputs of a 16-bit type, or a sample of a wider one, each with ordinary multipliers and
    /// with wild ones. Only one in `stride` is kept, apart from kinks, edges and extremes.
    pub fn new(function: Function, stride: usize) -> Self {
        let mut rng = Rng::with_seed(0);
        let is_gate = matches!(function, Function::Gate(_));
        let one = T::from_f64(1.0);
        let mut special = extremes::<T>();
        special.extend(both_signs(function.limit()).flat_map(|limit| neighbourhood::<T>(limit, 1)));
        let mut landmarks = extremes::<T>();
        landmarks.extend(kinks::<T>(function));

        let mut samples = Self::default();
        for &x in &landmarks {
            for &value in if is_gate { &special } else { std::slice::from_ref(&one) } {
                special.iter().for_each(|&grad| samples.push(x, value, grad));
            }
        }

        landmarks.extend(edges::<T>(function));
        let near_landmarks = landmarks.iter().flat_map(|&x| neighbourhood(x, 16));
        // An even stride would only meet mantissas that end in 0.
        let bulk = bulk::<T>(function, &mut rng).into_iter().step_by(stride | 1);
        for x in near_landmarks.chain(bulk) {
            if is_gate {
                samples.push(x, ordinary(&mut rng), ordinary(&mut rng));
                samples.push(x, wild(&special, &mut rng), wild(&special, &mut rng));
            } else {
                samples.push(x, one, one);
                samples.push(x, one, wild(&special, &mut rng));
            }
        }
        samples
    }

    /// The samples as a [`Judge`](super::Judge) takes them.
    pub fn inputs(&self) -> Inputs<'_, T> {
        Inputs { x: &self.x, value: Some(&self.value), grad: Some(&self.grad) }
    }

    fn push(&mut self, x: T, value: T, grad: T) {
        self.x.push(x);
        self.value.push(value);
        self.grad.push(grad);
    }
}

fn bulk<T: Encoded>(function: Function, rng: &mut Rng) -> Vec<T> {
    let count: u64 = match T::DTYPE {
        Dtype::Bf16 | Dtype::F16 => return (0..1 << 16).map(T::decode).collect(),
        Dtype::F32 => 1 << 15,
        Dtype::F64 => 1 << 13,
    };
    // An odd step that is far from round stirs the low bits too.
    let step = ((u64::MAX >> (64 - 8 * T::DTYPE.size())) / (count - 19)) | 1;
    let mut points: Vec<T> = (0..=count).map(|index| T::decode(index.wrapping_mul(step))).collect();
    points.extend(powers_of_two::<T>().flat_map(|power| neighbourhood(power, 1)));

    // A parameter may widen or narrow the stretch of x where the function bends.
    let mut scales = vec![1.0];
    let parameters = function.parameters().into_iter().map(|(_, value)| value);
    scales.extend(parameters.filter(|&value| value != 0.0).flat_map(|value| [value, 1.0 / value]));
    let underflow = -Format::of(T::DTYPE).ulp(0.0).ln();
    for reach in [2.0, 8.0, 40.0, underflow + 10.0] {
        points.extend((0..count / 2).map(|_| {
            let scale = scales[rng.usize(..scales.len())];
            T::from_f64(either_sign(reach * uniform(rng), rng) * scale)
        }));
    }
    points
}

/// A number in [0, 1] with every bit of its mantissa random.
fn uniform(rng: &mut Rng) -> f64 {
    rng.u64(..) as f64 / u64::MAX as f64
}

fn either_sign(magnitude: f64, rng: &mut Rng) -> f64 {
    if rng.bool() { magnitude } else { -magnitude }
}

/// A value or gradient of the size that networks have.
fn ordinary<T: Encoded>(rng: &mut Rng) -> T {
    T::from_f64(either_sign(libm::exp2(8.0 * uniform(rng) - 4.0), rng))
}

/// A value or gradient of any size, and now and then a special one.
fn wild<T: Encoded>(special: &[T], rng: &mut Rng) -> T {
    match rng.u8(..16) {
        0 => special[rng.usize(..special.len())],
        1..8 => ordinary(rng),
        _ => T::decode(rng.u64(..)),
    }
}
