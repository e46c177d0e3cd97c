//! Times nonlin and one other library under the same conditions.
//!
//! Both get the same two buffers. They take turns, round after round over all the activations, so a
//! busy spell on the machine cannot fall on one alone, and each keeps its best time.

use std::fmt;
use std::hint::black_box;
use std::time::Instant;

use nonlin::Activation;
use nonlin_lab::verify::activation_error;
use nonlin_peers::Kernel;

const ROUNDS: usize = 15;
/// A turn is as many calls as it takes to get through this many elements.
const ELEMENTS_PER_TURN: usize = 4_000_000;
const PAGE_BYTES: usize = 4096;
const PAGE_LEN: usize = PAGE_BYTES / size_of::<f32>();

/// Where a call puts its result.
#[derive(Clone, Copy)]
pub enum Placement {
    Separate,
    InPlace,
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Separate => "into a second array",
            Self::InPlace => "in place",
        })
    }
}

#[derive(Clone, Copy)]
pub struct Score {
    /// The best time for one element.
    pub nanoseconds: f64,
    /// The worst error, in ULP.
    pub error: f64,
}

pub struct Duel {
    pub activation: Activation,
    pub ours: Score,
    /// `None` if the other library lacks this activation.
    pub theirs: Option<Score>,
}

impl Duel {
    /// How many times faster nonlin is.
    pub fn ratio(&self) -> Option<f64> {
        Some(self.theirs?.nanoseconds / self.ours.nanoseconds)
    }
}

/// Races nonlin against `library` on each activation and its input.
pub fn run(cases: &[(Activation, Vec<f32>)], library: &str, placement: Placement) -> Vec<Duel> {
    let mut tracks: Vec<Track> =
        cases.iter().map(|(activation, x)| Track::new(*activation, x, library, placement)).collect();
    for _ in 0..ROUNDS {
        tracks.iter_mut().for_each(Track::run_round);
    }
    tracks.into_iter().map(Track::finish).collect()
}

/// Leaves the activation of its first argument in its second, which starts as a copy of the first.
type Call = Box<dyn Fn(&[f32], &mut [f32])>;

fn our_call(activation: Activation, placement: Placement) -> Call {
    match placement {
        Placement::Separate => Box::new(move |x, y| activation.forward(x, y).expect("the lengths are equal")),
        Placement::InPlace => Box::new(move |_, y| activation.forward_in_place(y)),
    }
}

fn their_call(kernel: &'static Kernel, placement: Placement) -> Option<Call> {
    Some(match placement {
        Placement::Separate => Box::new(kernel.forward?),
        Placement::InPlace => Box::new(|_, y| (kernel.forward_in_place)(y)),
    })
}

/// One activation's buffers, and each contender's call and best time so far; nonlin comes first.
struct Track {
    activation: Activation,
    buffers: Buffers,
    contenders: Vec<(Call, f64)>,
}

impl Track {
    fn new(activation: Activation, x: &[f32], library: &str, placement: Placement) -> Self {
        let theirs =
            nonlin_peers::find(library, activation.name()).and_then(|kernel| their_call(kernel, placement));
        let calls = [our_call(activation, placement)].into_iter().chain(theirs);
        Self {
            activation,
            buffers: Buffers::new(x),
            contenders: calls.map(|call| (call, f64::INFINITY)).collect(),
        }
    }

    fn run_round(&mut self) {
        let (x, y) = self.buffers.split();
        for (call, best) in &mut self.contenders {
            for _ in 0..ELEMENTS_PER_TURN.div_ceil(x.len()) {
                *best = best.min(time(call, x, y));
            }
        }
    }

    fn finish(mut self) -> Duel {
        let (x, y) = self.buffers.split();
        let mut scores = self.contenders.iter().map(|(call, best)| {
            time(call, x, y);
            Score { nanoseconds: *best, error: activation_error(self.activation, x, y) }
        });
        Duel {
            activation: self.activation,
            ours: scores.next().expect("nonlin always runs"),
            theirs: scores.next(),
        }
    }
}

/// One call's nanoseconds for each element.
fn time(call: &Call, x: &[f32], y: &mut [f32]) -> f64 {
    // Off the clock: a call in place would otherwise feed on its own output.
    y.copy_from_slice(x);
    let start = Instant::now();
    call(black_box(x), black_box(y));
    start.elapsed().as_secs_f64() * 1e9 / x.len() as f64
}

/// An input and an output at fixed places in their pages, so that the allocator's luck is not timed.
struct Buffers {
    memory: Vec<f32>,
    len: usize,
}

impl Buffers {
    fn new(x: &[f32]) -> Self {
        let mut buffers = Self { memory: vec![0.0; 2 * x.len() + 3 * PAGE_LEN], len: x.len() };
        buffers.split().0.copy_from_slice(x);
        buffers
    }

    /// The input starts a page. The output starts half way through one, where its stores cannot be mistaken
    /// for a conflict with the loads that follow.
    fn split(&mut self) -> (&mut [f32], &mut [f32]) {
        let start = self.memory.as_ptr().align_offset(PAGE_BYTES);
        let (x, y) = self.memory[start..].split_at_mut(self.len.next_multiple_of(PAGE_LEN) + PAGE_LEN / 2);
        (&mut x[..self.len], &mut y[..self.len])
    }
}
