//! Tunes the C library's allocator.

/// Has this process's heaps grow in large steps from now on. It is for a program that is about to list a large tree.
///
/// Otherwise glibc grows each thread's heap by a page at a time, in a call that holds up every other thread. Memory that is never
/// touched costs nothing, but up to 64 MiB of each heap is kept once it is free. Other C libraries are left alone.
pub fn expect_large_heaps() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes two numbers, and the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_TOP_PAD, 64 << 20);
    }
}
