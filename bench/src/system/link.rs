//! A relay on loopback that delays everything, as a network between the caches and Redis would.
//!
//! It uses threads, since tokio's timers are no finer than a millisecond.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::cpu;

static NANOS_USED: AtomicU64 = AtomicU64::new(0);

/// The CPU time of all relays, which is part of this process's but no contender's.
pub fn cpu_used() -> Duration {
    Duration::from_nanos(NANOS_USED.load(Relaxed))
}

/// The URL of a new relay to the Redis at `server`. It listens until the benchmark ends.
pub fn open(server: SocketAddr, round_trip: Duration) -> Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let url = format!("redis://{}", listener.local_addr()?);
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            // Once the server is gone, the client sees its connection close.
            let _ = TcpStream::connect(server).and_then(|server| {
                relay(client.try_clone()?, server.try_clone()?, round_trip / 2)?;
                relay(server, client, round_trip / 2)
            });
        }
    });
    Ok(url)
}

fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let (mut buffer, mut counted) = (vec![0; 64 << 10], Duration::ZERO);
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            let due = Instant::now() + delay;
            if sender.send((due, buffer[..len].to_vec())).is_err() {
                break;
            }
            count_cpu(&mut counted);
        }
    });
    thread::spawn(move || {
        let mut counted = Duration::ZERO;
        for (due, bytes) in receiver {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
            count_cpu(&mut counted);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
    Ok(())
}

fn count_cpu(counted: &mut Duration) {
    let used = cpu::used_by_thread();
    NANOS_USED.fetch_add((used - *counted).as_nanos() as u64, Relaxed);
    *counted = used;
}
