//! Hints to the processor, the allocator and the kernel. None can change a result, and this
//! is the only `unsafe` code in the library. `docs/performance.md` has what they gain.
#![allow(unsafe_code)]

/// Starts loading `item` into the processor's cache. The pointer need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(item: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch neither faults nor changes memory.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(item.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = item;
}

/// As `prefetch`, for all of an item that may span a few cache lines.
#[inline(always)]
pub(crate) fn prefetch_whole<T>(item: *const T) {
    const LINE: usize = 64;
    let last = size_of::<T>().saturating_sub(1).min(3 * LINE);
    (0..last).step_by(LINE).for_each(|offset| prefetch(item.wrapping_byte_add(offset)));
    prefetch(item.wrapping_byte_add(last));
}

/// Makes room for one more item in a vector that may grow large and is read at random.
#[inline]
pub(crate) fn make_room<T>(vector: &mut Vec<T>) {
    if vector.len() == vector.capacity() {
        vector.reserve(1);
        prefer_huge_pages(vector);
    }
}

/// Asks for huge pages under a large vector, which spares random access most of its TLB misses.
pub(crate) fn prefer_huge_pages<T>(vector: &mut Vec<T>) {
    #[cfg(target_os = "linux")]
    {
        const PAGE: usize = 4096;
        let bytes = vector.capacity() * size_of::<T>();
        if bytes >= 2 << 20 {
            // From the start of the first page, so that the allocator's mapping stays in one piece
            // and can still grow in place.
            let start = vector.as_mut_ptr().cast::<libc::c_void>();
            let before = start.addr() % PAGE;
            // SAFETY: the range covers only pages that hold part of the vector, and this advice
            // changes neither their contents nor their validity. A refusal does no harm.
            unsafe {
                libc::madvise(start.wrapping_byte_sub(before), before + bytes, libc::MADV_HUGEPAGE)
            };
        }
    }
    #[cfg(not(target_os = "linux"))]
    let _ = vector;
}

/// Has the allocator keep the memory that one batch frees for the next, which spares the kernel
/// clearing it again. This holds for the whole process, so it is for one that runs only the job.
pub(crate) fn keep_freed_memory(budget_bytes: u64) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if budget_bytes >= 2 << 30 {
        // SAFETY: these calls take the allocator's own lock, and only change two of its thresholds.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
        }
    }
    let _ = budget_bytes;
}
