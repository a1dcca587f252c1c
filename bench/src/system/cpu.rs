//! CPU placement and CPU time.

use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, io, mem};

use anyhow::Result;

/// Read once, by [`describe`], before any thread is pinned.
static ALLOWED: LazyLock<Vec<usize>> = LazyLock::new(|| {
    // SAFETY: all zeros is an empty set, and the size passed is the set's own.
    unsafe {
        let mut set = mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        (0..libc::CPU_SETSIZE as usize)
            .filter(|&cpu| libc::CPU_ISSET(cpu, &set))
            .collect()
    }
});

pub fn describe() -> Result<String> {
    let info = fs::read_to_string("/proc/cpuinfo")?;
    let model = info
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let load = fs::read_to_string("/proc/loadavg")?;
    let load = load.split(' ').next().unwrap_or_default();
    Ok(format!(
        "{model}, {} CPUs, load average {load} at the start",
        ALLOWED.len()
    ))
}

/// Keeps the calling thread, and whatever it starts, on the `nth` CPU that this process may use.
pub fn pin(nth: usize) -> io::Result<()> {
    // SAFETY: as above; the index came from a set of the same size.
    let result = unsafe {
        let mut set = mem::zeroed();
        libc::CPU_SET(ALLOWED[nth % ALLOWED.len()], &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &set)
    };
    if result == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// The CPU time that all threads of this process have used.
pub fn used() -> Duration {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

pub fn used_by_thread() -> Duration {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

fn read(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
