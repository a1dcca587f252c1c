//! Allocation counts and this process's use of memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::{Context, Result};

static COUNTING: AtomicBool = AtomicBool::new(false);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

/// The system's allocator. While not counting, it adds one load of a flag that nobody writes.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[inline]
fn count() {
    if COUNTING.load(Relaxed) {
        ALLOCATIONS.fetch_add(1, Relaxed);
    }
}

// SAFETY: every call is forwarded unchanged to `System`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count();
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count();
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, ptr: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count();
        unsafe { System.realloc(ptr, layout, size) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        unsafe { System.dealloc(ptr, layout) }
    }
}

/// Allocations and reallocations while `work` runs, on any thread, so deferred work counts too.
pub async fn allocations(work: impl Future<Output = ()>) -> u64 {
    COUNTING.store(true, Relaxed);
    work.await;
    COUNTING.store(false, Relaxed);
    ALLOCATIONS.swap(0, Relaxed)
}

/// Bytes that glibc has handed out and not got back, its own overhead per block included.
pub fn heap() -> f64 {
    // SAFETY: it only reads the allocator's counters.
    let info = unsafe { libc::mallinfo2() };
    (info.uordblks + info.hblkhd) as f64
}

/// Returns free pages to the system, so that earlier work does not hide growth in [`resident`].
pub fn trim() {
    // SAFETY: it touches only memory that is free.
    unsafe { libc::malloc_trim(0) };
}

pub fn resident() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(kib
        .context("no VmRSS in /proc/self/status")?
        .trim()
        .parse::<f64>()?
        * 1024.0)
}
