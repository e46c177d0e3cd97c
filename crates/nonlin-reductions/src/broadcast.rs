use std::borrow::Cow;

use nonlin_tiles::filled;

/// Weights that repeat over a longer array, whose element i gets `values[i / inner % values.len()]`.
///
/// For an array in row-major order, `values` spans some neighbouring axes, and `inner` is the product of the sizes
/// of the axes after those.
#[derive(Clone, Copy, Debug)]
pub struct Broadcast<'a, T> {
    /// The weights.
    pub values: &'a [T],
    /// How many consecutive elements share each.
    pub inner: usize,
}

impl<'a, T: Copy + Default> Broadcast<'a, T> {
    /// A weight for each element, or for each index of the last axis.
    pub const fn last(values: &'a [T]) -> Self {
        Self { values, inner: 1 }
    }

    /// Writes each element's weight, from element `start` on.
    ///
    /// # Panics
    /// If there are no weights, or `inner` is 0.
    pub fn fill(self, start: usize, buffer: &mut [T]) {
        let channels = self.values.len();
        let mut filled = buffer.len().min(channels * self.inner);
        let (mut channel, mut run) = (start / self.inner % channels, self.inner - start % self.inner);
        let mut rest = &mut buffer[..filled];
        while !rest.is_empty() {
            let count = if self.inner == 1 { channels - channel } else { run }.min(rest.len());
            let head;
            (head, rest) = rest.split_at_mut(count);
            if self.inner == 1 {
                head.copy_from_slice(&self.values[channel..][..count]);
                channel = 0;
            } else {
                head.fill(self.values[channel]);
                (channel, run) = ((channel + 1) % channels, self.inner);
            }
        }
        // What is filled is a whole number of periods, so it repeats.
        while filled < buffer.len() {
            let count = filled.min(buffer.len() - filled);
            buffer.copy_within(..count, filled);
            filled += count;
        }
    }

    /// The weights of `len` elements, copied only if they repeat.
    pub(crate) fn over(self, start: usize, len: usize) -> Cow<'a, [T]> {
        match self.values[start % self.values.len()..].get(..len) {
            Some(values) if self.inner == 1 => Cow::Borrowed(values),
            _ => {
                let mut all = filled(T::default(), len);
                self.fill(start, &mut all);
                Cow::Owned(all)
            }
        }
    }
}
