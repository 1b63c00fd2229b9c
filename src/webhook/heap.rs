//! Giving memory back to the system. glibc would keep whatever one large review has needed.

/// glibc's own starting value. Setting it stops glibc from raising it to the size of the largest block freed.
#[cfg(target_env = "gnu")]
const MMAP_THRESHOLD: libc::c_int = 128 << 10;

/// Has memory returned as soon as it is freed. To be called before any thread starts.
pub fn configure() {
    #[cfg(target_env = "gnu")]
    // SAFETY: they take no pointer, and no other thread allocates yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD);
        // Small blocks that wait in fast bins are merged only by `trim`, which leaves the top of a thread's arena alone.
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

/// Returns the free pages between small blocks. It walks the whole heap, so it is only for after large work.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks each arena while it works there.
    unsafe {
        libc::malloc_trim(0);
    }
}
