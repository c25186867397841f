//! Fits buffers to the units in which the processor handles memory: cache lines and pages.

/// The bytes of a cache line. A vector that straddles two is read at half the speed.
pub(crate) const LINE: usize = 64;

/// The first of `words` that starts a cache line.
pub(crate) fn first_word_of_a_line(words: &[u64]) -> usize {
    words.as_ptr().addr().wrapping_neg() % LINE / size_of::<u64>()
}

/// Asks Linux for huge pages under a large buffer, as NumPy does. Weights are read once for each
/// token, so with small pages the processor must look up every one of them again.
pub(crate) fn prefer_huge_pages(_bytes: &mut [u8]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        if _bytes.len() < 2 * HUGE_PAGE {
            return;
        }
        let skipped = _bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        let pages = _bytes[skipped..].as_chunks_mut::<HUGE_PAGE>().0.as_flattened_mut();
        let advice = rustix::mm::Advice::LinuxHugepage;
        // SAFETY: this advice changes no contents. A kernel without huge pages refuses it.
        let _ = unsafe { rustix::mm::madvise(pages.as_mut_ptr().cast(), pages.len(), advice) };
    }
}
