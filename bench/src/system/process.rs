//! Child processes that never outlive the benchmark.

use std::fs::{self, File, Permissions};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::cpu;

pub struct Program {
    name: &'static str,
    package: &'static str,
}

pub const REDIS: Program = Program {
    name: "redis-server",
    package: "redis-server",
};
pub const NGINX: Program = Program {
    name: "nginx",
    package: "nginx",
};
pub const VARNISH: Program = Program {
    name: "varnishd",
    package: "varnish",
};
pub const WRK: Program = Program {
    name: "wrk",
    package: "wrk",
};

impl Program {
    pub fn locate(&self) -> Result<PathBuf> {
        let Self { name, package } = self;
        // Debian puts daemons in /usr/sbin, which only root has on its path.
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .chain([PathBuf::from("/usr/sbin")])
            .map(|dir| dir.join(name))
            .find(|path| path.is_file())
            .with_context(|| {
                format!(
                    "`{name}` is not on PATH; on Debian or Ubuntu: sudo apt-get install {package}"
                )
            })
    }

    /// A command for this program, kept on the `cpu`th CPU if one is given.
    pub fn command(&self, cpu: Option<usize>) -> Result<Command> {
        let mut command = Command::new(self.locate()?);
        command.stdin(Stdio::null());
        // SAFETY: the closure makes system calls only; it neither allocates nor locks.
        unsafe {
            command.pre_exec(move || {
                // `Drop` does not run when the benchmark is killed.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
                cpu.map_or(Ok(()), cpu::pin)
            });
        }
        Ok(command)
    }
}

pub fn signal(child: &mut Child, signal: libc::c_int) {
    if let Ok(None) = child.try_wait() {
        // SAFETY: a child that has not been reaped still owns its id.
        unsafe { libc::kill(child.id() as libc::pid_t, signal) };
    }
}

pub fn free_address() -> io::Result<SocketAddr> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()
}

/// Raises the limit on open files as far as it may go. The usual 1,024 are too few for a fleet.
pub fn allow_many_files() -> io::Result<()> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: both pointers are to a live `rlimit`.
    let raised = unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        limit.rlim_cur = limit.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &limit) == 0
    };
    raised.then_some(()).ok_or_else(io::Error::last_os_error)
}

/// A server on loopback with a scratch directory. Both go when it is dropped.
pub struct Server {
    pub addr: SocketAddr,
    child: Child,
    dir: TempDir,
}

impl Server {
    /// `configure` gets the address to listen on and the scratch directory.
    pub async fn start(
        program: &Program,
        cpu: Option<usize>,
        configure: impl FnOnce(&mut Command, SocketAddr, &Path) -> io::Result<()>,
    ) -> Result<Self> {
        let addr = free_address()?;
        let dir = TempDir::new()?;
        // Started by root, nginx runs its worker as another user.
        fs::set_permissions(&dir, Permissions::from_mode(0o755))?;
        let log = File::create(dir.path().join("log"))?;
        let mut command = program.command(cpu)?;
        command
            .current_dir(&dir)
            .stdout(log.try_clone()?)
            .stderr(log);
        configure(&mut command, addr, dir.path())?;

        let mut server = Self {
            addr,
            child: command.spawn()?,
            dir,
        };
        for _ in 0..1500 {
            if server.child.try_wait()?.is_some() {
                break;
            }
            if TcpStream::connect(addr).is_ok() {
                return Ok(server);
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let log = fs::read_to_string(server.dir.path().join("log"))?;
        bail!("{} did not start:\n{log}", program.name)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SIGKILL would orphan the workers of nginx and Varnish.
        signal(&mut self.child, libc::SIGTERM);
        let _ = self.child.wait();
    }
}
