//! Gates whose two inputs share one array.

use std::ops::Range;
use std::ptr;

use crate::kernel::{Buffers, STAGED};
use crate::loops::Arrays;
use crate::{Element, Job, Kernel, Layout};

/// Rows narrower than this are gathered, since a call for each would cost more.
const NARROW: usize = 128;

/// A run of elements within one row.
struct Segment {
    /// Its place among all the gates.
    start: usize,
    len: usize,
    /// Its gates' and its values' places in the packed array.
    places: [usize; 2],
}

fn segments(range: Range<usize>, layout: Layout, width: usize) -> impl Iterator<Item = Segment> {
    let mut start = range.start;
    let mut row_start = start - start.checked_rem(width).unwrap_or(0);
    std::iter::from_fn(move || {
        let len = range.end.min(row_start + width).checked_sub(start).filter(|&len| len > 0)?;
        let first = row_start + start;
        let places = match layout {
            Layout::ValueFirst => [first + width, first],
            _ => [first, first + width],
        };
        let segment = Segment { start, len, places };
        (start, row_start) = (start + len, row_start + width);
        Some(segment)
    })
}

impl<E: Element> Kernel<E> {
    /// # Safety
    /// The job is packed in this way, and has the arrays of the kernel's pass.
    pub(crate) unsafe fn run_packed(&self, job: &Job<'_, E>, layout: Layout, width: usize) {
        if layout == Layout::Interleaved || width < NARROW {
            // SAFETY: passed on from the caller.
            return unsafe { self.run_gathered(job, layout, width) };
        }
        let Arrays { inputs: [x, _, grad], outputs: [output, _] } = job.arrays;
        for Segment { start, len, places: [gate, value] } in segments(job.range(), layout, width) {
            let outputs = if self.pass.outputs() == 2 { [gate, value] } else { [start; 2] };
            let arrays = Arrays {
                inputs: [x.wrapping_add(gate), x.wrapping_add(value), grad.wrapping_add(start)],
                outputs: outputs.map(|place| output.wrapping_add(place)),
            };
            // SAFETY: a segment lies within its row.
            unsafe { self.run_dense(arrays, len, job.streamed) }
        }
    }

    /// # Safety
    /// As for [`run_packed`](Self::run_packed).
    #[inline(never)]
    unsafe fn run_gathered(&self, job: &Job<'_, E>, layout: Layout, width: usize) {
        let Arrays { inputs: [x, _, grad], outputs: [output, _] } = job.arrays;
        let backward = self.pass.outputs() == 2;
        let mut buffers = Buffers::<[E; STAGED]>::new();
        let Arrays { inputs: [gates, values, _], outputs: gradients } = buffers.arrays::<E>();
        let halves = [gates.cast_mut(), values.cast_mut()];
        // Rows of one gate and one value are pairs too.
        let pairs = match layout {
            Layout::Interleaved => Some(false),
            _ => (width == 1).then_some(layout == Layout::ValueFirst),
        };
        let in_order = |[a, b]: [*mut E; 2], swapped| if swapped { [b, a] } else { [a, b] };

        for start in job.range().step_by(STAGED) {
            let range = start..job.range.end.min(start + STAGED);
            // SAFETY: the range lies in the job and fits the buffers, which are written before they are read.
            unsafe {
                if let Some(swapped) = pairs {
                    unzip(x.add(2 * start), in_order(halves, swapped), range.len());
                } else {
                    for segment in segments(range.clone(), layout, width) {
                        for (half, place) in halves.into_iter().zip(segment.places) {
                            ptr::copy_nonoverlapping(
                                x.add(place),
                                half.add(segment.start - start),
                                segment.len,
                            );
                        }
                    }
                }
                let arrays = Arrays {
                    inputs: [gates, values, grad.wrapping_add(start)],
                    outputs: if backward { gradients } else { [output.add(start); 2] },
                };
                self.run_dense(arrays, range.len(), false);
                if !backward {
                    continue;
                }
                if let Some(swapped) = pairs {
                    zip(in_order(gradients, swapped), output.add(2 * start), range.len());
                } else {
                    for segment in segments(range, layout, width) {
                        for (half, place) in gradients.into_iter().zip(segment.places) {
                            ptr::copy_nonoverlapping(
                                half.add(segment.start - start),
                                output.add(place),
                                segment.len,
                            );
                        }
                    }
                }
            }
        }
    }
}

/// # Safety
/// `len` pairs can be read, and `len` elements written to each half.
#[inline(always)]
unsafe fn unzip<E: Copy>(pairs: *const E, [even, odd]: [*mut E; 2], len: usize) {
    for index in 0..len {
        // SAFETY: the index is below `len`.
        unsafe {
            even.add(index).write(pairs.add(2 * index).read());
            odd.add(index).write(pairs.add(2 * index + 1).read());
        }
    }
}

/// # Safety
/// `len` elements can be read from each half, and `len` pairs written.
#[inline(always)]
unsafe fn zip<E: Copy>([even, odd]: [*mut E; 2], pairs: *mut E, len: usize) {
    for index in 0..len {
        // SAFETY: the index is below `len`.
        unsafe {
            pairs.add(2 * index).write(even.add(index).read());
            pairs.add(2 * index + 1).write(odd.add(index).read());
        }
    }
}
