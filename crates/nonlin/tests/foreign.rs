//! Calls on raw addresses agree with the calls on slices, and refuse what slices could not express.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nonlin::foreign::{Address, Function, Operands, Operation, Order, with_host_threads};
use nonlin::{Activation, Dtype, Error, Gate, Layout, Result};

const LEN: usize = 100;

fn memory() -> Vec<f32> {
    (0..5 * LEN).map(|index| (index as f32).sin() * 3.0).collect()
}

/// Runs a gate's backward pass on the arrays that start at these places in `memory`.
fn backward(memory: &mut [f32], starts: [usize; 5]) -> Result<()> {
    let base = memory.as_mut_ptr();
    let addresses = starts.map(|start| base.wrapping_add(start).cast());
    // SAFETY: every array lies inside `memory`.
    unsafe { Function::Gate(Gate::GEGLU).run(Order::Backward, Dtype::F32, LEN, &addresses) }
}

#[test]
fn outputs_may_be_any_inputs() -> Result<()> {
    let (x, mut d_gate, mut d_value) = (memory(), [0.0; LEN], [0.0; LEN]);
    Gate::GEGLU.backward(&x[..100], &x[100..200], &x[200..300], &mut d_gate, &mut d_value)?;
    for (first, second) in [(300, 400), (0, 100), (100, 0), (200, 0), (300, 200)] {
        let mut memory = memory();
        backward(&mut memory, [0, 100, 200, first, second])?;
        assert_eq!((&memory[first..][..LEN], &memory[second..][..LEN]), (&d_gate[..], &d_value[..]));
    }
    Ok(())
}

#[test]
fn other_overlaps_are_refused_before_writing() {
    for (first, second, output, other) in
        [(299, 400, "d_gate", "grad"), (300, 300, "d_gate", "d_value"), (400, 1, "d_value", "gate")]
    {
        let mut written = memory();
        assert_eq!(
            backward(&mut written, [0, 100, 200, first, second]),
            Err(Error::Overlap { output, other })
        );
        assert_eq!(written, memory());
    }
}

#[test]
fn bad_addresses_are_refused() {
    let mut memory = memory();
    let (good, null): (Address, Address) = (memory.as_mut_ptr().cast(), std::ptr::null_mut());
    // SAFETY: each call has no elements or is refused.
    let run = |len, addresses: &[Address]| unsafe {
        Function::Activation(Activation::Relu).run(Order::Forward, Dtype::F32, len, addresses)
    };
    let message = |len, addresses: &[Address]| run(len, addresses).unwrap_err().to_string();
    assert_eq!(run(0, &[null, null]), Ok(()));
    assert!(message(1, &[null, good]).starts_with("`x` is null"));
    assert!(message(1, &[good, good.wrapping_add(5)]).starts_with("`y` is misaligned"));
    assert!(message(usize::MAX, &[good, good]).ends_with("longer than memory"));
    assert!(message(1, &[good]).ends_with("expected x, y"));
}

#[test]
fn prelu_and_packed_passes() -> Result<()> {
    let (mut x, mut grad, mut slopes) = ([-2.0f64, 3.0, -4.0, -5.0], [1.0f64, 2.0, 3.0, 4.0], [0.5f64, 0.25]);
    let mut out = [0.0f64; 4];
    let (x, slopes) = (x.as_mut_ptr().cast(), slopes.as_mut_ptr().cast());
    let grad = Some(grad.as_mut_ptr().cast());
    let into =
        |out: &mut [f64; 4]| Operands { dtype: Dtype::F64, len: 4, x, grad, out: out.as_mut_ptr().cast() };
    // SAFETY: every array is at least as long as the call needs.
    unsafe {
        into(&mut out).prelu(slopes, 2, 1)?;
        assert_eq!(out, [0.5, 2.0, 1.5, 1.0]);
        into(&mut out).slope_gradient(slopes, 2, 1)?;
        assert_eq!(out[..2], [-14.0, -20.0]);
        into(&mut out).packed(Gate::BILINEAR, 2, Layout::GateFirst)?;
        assert_eq!(out, [-4.0, -10.0, -2.0, 6.0]);
    }
    Ok(())
}

#[test]
fn a_host_lends_its_threads_for_one_call() {
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    fn host(threads: usize, work: &(dyn Fn() + Sync)) {
        ASKED.fetch_add(threads, Relaxed);
        std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    }

    let mut x = vec![2.0f32; 1 << 19];
    nonlin::with_threads(3, || {
        with_host_threads(host, || Activation::Relu2.forward_in_place(&mut x));
        Activation::Relu2.forward_in_place(&mut x);
    });
    assert_eq!(ASKED.load(Relaxed), 3);
    assert!(x.iter().all(|&y| y == 16.0));
}

#[test]
fn what_a_host_leaves_undone_is_done_by_the_caller() {
    let (x, operation) = (vec![2.0f32; 1 << 19], Operation::Activation(Activation::Relu2));
    let y = nonlin::with_threads(2, || with_host_threads(|_, _| {}, || operation.forward(&x, &[]))).unwrap();
    assert!(y.iter().all(|&y| y == 4.0));
}
