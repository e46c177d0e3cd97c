//! Allocation that unwinds where `Vec`'s would abort the process.

/// The payload of the unwinding. It holds the bytes that were asked for.
#[derive(Clone, Copy, Debug)]
pub struct OutOfMemory(pub usize);

impl OutOfMemory {
    /// Unwinds, through any threads that share the call, to the public function that turns it into an error.
    #[cold]
    pub(crate) fn raise(self) -> ! {
        std::panic::resume_unwind(Box::new(self))
    }
}

/// Makes room for `len` elements in all, or unwinds with [`OutOfMemory`].
pub fn reserve<T>(vector: &mut Vec<T>, len: usize) {
    if vector.try_reserve(len.saturating_sub(vector.len())).is_err() {
        OutOfMemory(len.saturating_mul(size_of::<T>())).raise()
    }
}

/// `vec![value; len]`, or unwinds with [`OutOfMemory`].
pub fn filled<T: Clone>(value: T, len: usize) -> Vec<T> {
    let mut vector = Vec::new();
    reserve(&mut vector, len);
    vector.resize(len, value);
    vector
}

/// The first `len` numbers of a vector that only ever grows. New ones are zero.
pub fn grown(vector: &mut Vec<f32>, len: usize) -> &mut [f32] {
    if vector.len() < len {
        // Nothing is kept, so the old memory can go first.
        *vector = Vec::new();
        *vector = filled(0.0, len);
    }
    &mut vector[..len]
}
