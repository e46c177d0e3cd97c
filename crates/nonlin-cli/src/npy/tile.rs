//! Cutting an array into boxes that fit in memory and lie in long runs on disk.

/// Small enough to stay in cache from the read to the write.
const STREAMING_LEN: usize = 1 << 17;
/// Not a power of two, which would make a transpose's columns collide in the cache.
const TRANSPOSING_SIDE: usize = 1500;

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    len: usize,
    axis_size: usize,
}

/// A box of an array's elements. Its axes are in storage order: the last varies fastest.
pub struct Tile(Vec<Span>);

/// Covers an array whose axes, in storage order, have these `sizes`. When `transposing`, each
/// tile also lies in long runs in a file of the opposite order.
pub fn tiles(sizes: Vec<usize>, transposing: bool) -> impl Iterator<Item = Tile> {
    let mut extents = vec![1; sizes.len()];
    let fastest_first = (0..sizes.len()).rev();
    if transposing {
        grow(&mut extents, &sizes, fastest_first, TRANSPOSING_SIDE);
        grow(&mut extents, &sizes, 0..sizes.len(), TRANSPOSING_SIDE * TRANSPOSING_SIDE);
    } else {
        grow(&mut extents, &sizes, fastest_first, STREAMING_LEN);
    }
    let counts: Vec<_> = sizes.iter().zip(&extents).map(|(size, extent)| size.div_ceil(*extent)).collect();
    (0..counts.iter().product()).map(move |mut index: usize| {
        let spans = (0..sizes.len()).rev().map(|axis| {
            let start = index % counts[axis] * extents[axis];
            index /= counts[axis];
            Span { start, len: extents[axis].min(sizes[axis] - start), axis_size: sizes[axis] }
        });
        Tile(spans.collect()).reversed()
    })
}

/// Lengthens each of `axes` in turn while the tile stays within `budget` elements.
fn grow(extents: &mut [usize], sizes: &[usize], axes: impl Iterator<Item = usize>, budget: usize) {
    for axis in axes {
        let others = extents.iter().product::<usize>() / extents[axis];
        extents[axis] = sizes[axis].min(budget / others).max(extents[axis]);
    }
}

impl Tile {
    pub fn len(&self) -> usize {
        self.len_from(0)
    }

    /// How many elements the axes from `position` onwards span.
    pub fn len_from(&self, position: usize) -> usize {
        self.0[position..].iter().map(|span| span.len).product()
    }

    pub fn extents(&self) -> Vec<usize> {
        self.0.iter().map(|span| span.len).collect()
    }

    /// The same elements in an array stored in the opposite order.
    pub fn reversed(&self) -> Self {
        Self(self.0.iter().rev().copied().collect())
    }

    /// The matching tile of an array that has one more axis, of size 2, at `position`.
    pub fn paired(&self, position: usize) -> Self {
        let mut spans = self.0.clone();
        spans.insert(position, Span { start: 0, len: 2, axis_size: 2 });
        Self(spans)
    }

    /// The matching tile of a vector that runs along the axis at `position`, or of a scalar.
    pub fn along(&self, position: Option<usize>) -> Self {
        Self(position.map(|position| self.0[position]).into_iter().collect())
    }

    /// The length of the tile's unbroken runs in the array, and the index where each starts.
    pub fn runs(&self) -> (usize, impl Iterator<Item = usize>) {
        let broken = self.0.iter().rposition(|span| span.len < span.axis_size).unwrap_or(0);
        let run_len = self.len_from(broken);
        let starts = (0..self.len()).step_by(run_len).map(|mut index| {
            let (mut start, mut stride) = (0, 1);
            for span in self.0.iter().rev() {
                start += (span.start + index % span.len) * stride;
                index /= span.len;
                stride *= span.axis_size;
            }
            start
        });
        (run_len, starts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPES: [&[usize]; 9] = [
        &[],
        &[0, 5],
        &[3_000_001],
        &[1, 200_000, 1],
        &[1501, 1777],
        &[2, 1_300_000],
        &[1_300_000, 2],
        &[3, 701, 5, 301],
        &[2; 22],
    ];

    #[test]
    fn tiles_are_bounded_and_cover_each_element_once() {
        for (shape, transposing) in SHAPES.into_iter().flat_map(|s| [(s, false), (s, true)]) {
            let mut visits = vec![0_u8; shape.iter().product()];
            for tile in tiles(shape.to_vec(), transposing) {
                assert!(tile.len() <= TRANSPOSING_SIDE * TRANSPOSING_SIDE, "{shape:?}");
                let (run_len, starts) = tile.runs();
                for start in starts {
                    visits[start..start + run_len].iter_mut().for_each(|count| *count += 1);
                }
            }
            assert!(visits.iter().all(|&count| count == 1), "{shape:?}");
        }
    }

    #[test]
    fn transposing_needs_few_reads_in_either_order() {
        for shape in SHAPES {
            let runs: usize = tiles(shape.to_vec(), true)
                .map(|tile| tile.runs().1.count() + tile.reversed().runs().1.count())
                .sum();
            assert!(runs <= 2 + shape.iter().product::<usize>() / 200, "{shape:?}: {runs}");
        }
    }
}
