//! What a call does to the process around it: allocation, forks and very long slices.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use nonlin::{Activation, Gate, Prelu, bf16, with_threads};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn one_thread_never_allocates() {
    let (x, mut y) = (vec![-1f32; 300_000], vec![0.0; 300_000]);
    nonlin::isa();
    let before = ALLOCATIONS.get();
    with_threads(1, || {
        Activation::Gelu.forward(&x, &mut y)?;
        Activation::Swish.beta_gradient(&x[..999], &y[..999])?;
        Prelu::new(&x[..3], 10)?.forward(&x, &mut y)?;
        Gate::SWIGLU.forward_packed(&x[..600], 3, nonlin::Layout::Interleaved, &mut y[..300])
    })
    .unwrap();
    assert_eq!(ALLOCATIONS.get(), before);
}

#[cfg(target_os = "linux")]
#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "qemu-user cannot start threads after a fork")]
fn a_forked_child_gets_threads_of_its_own() {
    if std::env::var_os("NONLIN_TEST_STRIDE").is_some() {
        return eprintln!("skipped under an emulator");
    }
    let mut x = vec![-1f32; 1 << 20];
    with_threads(2, || Activation::LeakyRelu.with("alpha", 2.0).unwrap().forward_in_place(&mut x));
    // SAFETY: the child only runs a call and exits, and the alarm ends it if it hangs.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            with_threads(2, || Activation::Relu.forward_in_place(&mut x));
            let threads = std::fs::read_dir("/proc/self/task").map_or(0, Iterator::count);
            libc::_exit(i32::from(threads < 2 || x.iter().any(|&x| x != 0.0)));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
    assert!(x.iter().all(|&x| x == -2.0));
}

/// Outputs of 32 MB and more bypass the cache, which needs aligned addresses.
#[test]
fn streamed_outputs_equal_cached_ones() {
    if std::env::var_os("NONLIN_TEST_STRIDE").is_some() {
        return eprintln!("skipped under an emulator");
    }
    fn check<T: nonlin::Element>() {
        const PERIOD: usize = 1001;
        let len = (33 << 20) / size_of::<T>();
        let x: Vec<T> = (0..PERIOD).map(|index| T::from_f64(index as f64 / 50.0 - 10.0)).collect();
        let [mut d_gate, mut d_value] = [x.clone(), x.clone()];
        Gate::SWIGLU.backward(&x, &x, &x, &mut d_gate, &mut d_value).unwrap();
        let long = &x.repeat(len / PERIOD);
        for shift in [0, 1] {
            let [mut first, mut second] = [0; 2].map(|_| vec![T::default(); long.len() + 2]);
            let (first, second) = (&mut first[1..][..long.len()], &mut second[1 + shift..][..long.len()]);
            Gate::SWIGLU.backward(long, long, long, first, second).unwrap();
            assert!(first.chunks(PERIOD).all(|period| period == d_gate));
            assert!(second.chunks(PERIOD).all(|period| period == d_value));
        }
    }
    check::<f32>();
    check::<f64>();
    check::<bf16>();
    check::<nonlin::f16>();
}

#[test]
#[ignore = "needs 9 GB"]
fn a_slice_longer_than_2_to_the_32() {
    let period: Vec<bf16> = (0..1021).map(|index| bf16::from_f32(index as f32 / 64.0 - 8.0)).collect();
    let mut expected = period.clone();
    Activation::Silu.forward_in_place(&mut expected);
    for threads in [1, 2] {
        let mut x = period.repeat((1 << 32) / period.len() + 1000);
        assert!(x.len() > 1 << 32);
        with_threads(threads, || Activation::Silu.forward_in_place(&mut x));
        assert!(x.chunks(period.len()).all(|chunk| chunk == expected));
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn flushing_to_zero_does_not_depend_on_the_thread_count() {
    let set_control = |control: u32| {
        // SAFETY: only this test's thread is affected, and it expects flushed results.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &control) }
    };
    let (x, mut y) = (vec![-1e-37f32; 1 << 21], vec![1.0; 1 << 21]);
    // This also starts the helpers, before they could inherit the flushing.
    with_threads(2, || Activation::LeakyRelu.forward(&x, &mut y)).unwrap();
    assert!(y.iter().all(|y| y.is_subnormal()));
    set_control(0x9fc0);
    with_threads(2, || Activation::LeakyRelu.forward(&x, &mut y)).unwrap();
    set_control(0x1f80);
    assert!(y.iter().all(|&y| y == 0.0));
}
