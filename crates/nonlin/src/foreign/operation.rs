//! Calls that return new arrays, for tensor frameworks.

use std::slice;

use crate::{Activation, Element, Error, Gate, Layout, Prelu, Result, Softmax};

/// Something that a framework applies to one array or two, and differentiates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    /// Of x.
    Activation(Activation),
    /// Of gates and values.
    Gate(Gate),
    /// Of rows that hold this many gates and as many values.
    Packed(Gate, usize, Layout),
    /// Of x.
    Softmax(Softmax),
    /// Of x and slopes, each of which serves this many elements in a row.
    Prelu(usize),
}

impl Operation {
    /// A gate packed along the last axis of `shape`, and the result's shape.
    pub fn packed(gate: Gate, shape: &[usize], layout: Layout) -> Result<(Self, Vec<usize>)> {
        match shape.split_last() {
            Some((last, rows)) if last % 2 == 0 => {
                Ok((Self::Packed(gate, last / 2, layout), [rows, &[last / 2]].concat()))
            }
            _ => Err(bad_shape("x", shape, "a last axis of even size".to_owned())),
        }
    }

    /// A gate of two arrays with these shapes.
    pub fn gate(gate: Gate, gates: &[usize], values: &[usize]) -> Result<Self> {
        match gates == values {
            true => Ok(Self::Gate(gate)),
            false => Err(bad_shape("value", values, format!("{gates:?} to match `gate`"))),
        }
    }

    /// PReLU with one slope, or one for each index of `axis`.
    pub fn prelu(shape: &[usize], axis: usize, slopes: &[usize]) -> Result<Self> {
        crate::Axis::of(shape, axis)?;
        match slopes == [1] || slopes == [shape[axis]] {
            true => Ok(Self::Prelu(shape[axis + 1..].iter().product::<usize>().max(1))),
            false => Err(bad_shape("slopes", slopes, format!("[1] or [{}]", shape[axis]))),
        }
    }

    /// Whether [`backward`](Self::backward) starts from the result, in place of the first input.
    pub fn differentiates_result(self) -> bool {
        matches!(self, Self::Softmax(_))
    }

    /// The result. An operation of one array ignores `second`.
    pub fn forward<T: Element>(self, first: &[T], second: &[T]) -> Result<Vec<T>> {
        let len = if matches!(self, Self::Packed(..)) { first.len() / 2 } else { first.len() };
        let [result] = written([len], |[y]| match self {
            Self::Activation(activation) => activation.forward(first, y),
            Self::Gate(gate) => gate.forward(first, second, y),
            Self::Packed(gate, width, layout) => gate.forward_packed(first, width, layout, y),
            Self::Softmax(softmax) => softmax.forward(first, y),
            Self::Prelu(_) if first.is_empty() => Ok(()),
            Self::Prelu(inner) => Prelu::new(second, inner)?.forward(first, y),
        })?;
        Ok(result)
    }

    /// Replaces `first` with the result, and says whether it could.
    pub fn forward_in_place<T: Element>(self, first: &mut [T], second: &[T]) -> Result<bool> {
        match self {
            Self::Activation(activation) => activation.forward_in_place(first),
            Self::Gate(gate) => gate.forward_in_place(first, second)?,
            Self::Packed(..) => return Ok(false),
            Self::Softmax(softmax) => softmax.forward_in_place(first)?,
            Self::Prelu(_) if first.is_empty() => {}
            Self::Prelu(inner) => Prelu::new(second, inner)?.forward_in_place(first)?,
        }
        Ok(true)
    }

    /// The gradient of each input. The second is empty for an operation of one array.
    pub fn backward<T: Element>(self, first: &[T], second: &[T], grad: &[T]) -> Result<[Vec<T>; 2]> {
        let second_len = if matches!(self, Self::Gate(_) | Self::Prelu(_)) { second.len() } else { 0 };
        written([first.len(), second_len], |[d_first, d_second]| match self {
            Self::Activation(activation) => activation.backward(first, grad, d_first),
            Self::Gate(gate) => gate.backward(first, second, grad, d_first, d_second),
            Self::Packed(gate, width, layout) => gate.backward_packed(first, width, layout, grad, d_first),
            Self::Softmax(softmax) => softmax.backward(first, grad, d_first),
            Self::Prelu(inner) => {
                let mut sums = vec![0.0; second.len()];
                if !first.is_empty() {
                    let prelu = Prelu::new(second, inner)?;
                    prelu.backward(first, grad, d_first)?;
                    prelu.slope_gradient(first, grad, &mut sums)?;
                }
                T::narrow(&sums, d_second);
                Ok(())
            }
        })
    }
}

fn bad_shape(argument: &'static str, shape: &[usize], expected: String) -> Error {
    Error::Shape { argument, problem: format!("has the shape {shape:?}, expected {expected}") }
}

/// New arrays, which `write` only writes, and in full unless it fails. Zeroing them would double a ReLU's time.
fn written<T: Element, const N: usize>(
    lens: [usize; N],
    write: impl FnOnce([&mut [T]; N]) -> Result<()>,
) -> Result<[Vec<T>; N]> {
    let mut arrays = [const { Vec::<T>::new() }; N];
    for (array, len) in arrays.iter_mut().zip(lens) {
        array.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes: len * size_of::<T>() })?;
    }
    // SAFETY: each has room for that many, and nothing reads them before they are written.
    write(std::array::from_fn(|index| unsafe {
        slice::from_raw_parts_mut(arrays[index].as_mut_ptr(), lens[index])
    }))?;
    for (array, len) in arrays.iter_mut().zip(lens) {
        // SAFETY: all have been written now.
        unsafe { array.set_len(len) }
    }
    Ok(arrays)
}
