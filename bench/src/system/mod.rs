//! The machine: its CPUs and memory, and the programs that the benchmark starts on it.

pub mod cluster;
pub mod cpu;
pub mod link;
pub mod memory;
pub mod process;
pub mod proxies;
pub mod redis;
pub mod wrk;
