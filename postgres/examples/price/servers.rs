//! Throwaway servers on loopback, for the example, the tests and the benchmark.

// Each of them uses a part of it.
#![allow(dead_code)]

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io,
    net::{TcpListener, TcpStream},
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::Duration,
};

/// PostgreSQL and PgBouncer refuse to run as root.
const NOBODY: u32 = 65534;

/// Runs a server until the standard input ends, which it does however this process ends. Then it
/// stops the server as a crash would, and removes the directory unless it was sent a line.
const SUPERVISOR: &str = r#"trap '' INT
"$@" & read -r line; keep=$?
kill -s "$STOP" $!; wait
[ $keep = 0 ] || rm -rf "$PWD""#;

/// A server with a port and a directory of its own, which end with this value or this process.
#[derive(Debug)]
pub struct Server {
    pub port: u16,
    dir: PathBuf,
    command: Vec<String>,
    stop_signal: &'static str,
    supervisor: Option<Child>,
}

impl Server {
    /// PostgreSQL, whose user `postgres` needs no password. `settings` are such as `fsync=off`.
    pub fn postgres(port: u16, settings: &[&str]) -> io::Result<Self> {
        let mut server = Self::new(port, "QUIT")?;
        let mut initdb = server.command(postgres_program("initdb")?)?;
        initdb.args("-D data -U postgres -A trust -E UTF8 --no-locale --no-sync".split(' '));
        if !initdb.status()?.success() {
            return Err(server.failure());
        }
        let postgres = postgres_program("postgres")?.display().to_string();
        let args = format!("-D data -h 127.0.0.1 -p {port} --unix_socket_directories=");
        server.command = vec![postgres];
        server.command.extend(args.split(' ').map(String::from));
        (server.command).extend(settings.iter().map(|it| format!("--{it}")));
        server.start()?;
        Ok(server)
    }

    /// Redis, from `$REDIS_SERVER` or the `PATH`.
    pub fn redis(port: u16) -> io::Result<Self> {
        let redis = env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
        let config = format!("bind 127.0.0.1\nport {port}\nsave \"\"");
        Self::with_config(port, redis, &config)
    }

    /// A program whose one argument is its configuration file.
    pub fn with_config(port: u16, program: String, config: &str) -> io::Result<Self> {
        let mut server = Self::new(port, "KILL")?;
        fs::write(server.dir.join("config"), config)?;
        server.command = vec![program, "./config".into()];
        server.start()?;
        Ok(server)
    }

    fn new(port: u16, stop_signal: &'static str) -> io::Result<Self> {
        let dir = tempfile::tempdir()?.keep();
        if fs::metadata(&dir)?.uid() == 0 {
            chown(&dir, Some(NOBODY), Some(NOBODY))?;
        }
        Ok(Self {
            port,
            dir,
            command: Vec::new(),
            stop_signal,
            supervisor: None,
        })
    }

    pub fn postgres_url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    /// Starts the server, and waits until it listens. A pool waits for PostgreSQL's recovery itself.
    pub fn start(&mut self) -> io::Result<()> {
        let mut shell = self.command("sh")?;
        shell.args(["-c", SUPERVISOR, "sh"]).args(&self.command);
        shell.env("STOP", self.stop_signal).stdin(Stdio::piped());
        self.supervisor = Some(shell.spawn()?);
        for _ in 0..1_000 {
            if TcpStream::connect(("127.0.0.1", self.port)).is_ok() {
                return Ok(());
            }
            sleep(Duration::from_millis(20));
        }
        Err(self.failure())
    }

    /// Ends the server without a shutdown, and keeps its files.
    pub fn crash(&mut self) -> io::Result<()> {
        if let Some(mut supervisor) = self.supervisor.take() {
            if let Some(stdin) = &mut supervisor.stdin {
                io::Write::write_all(stdin, b"\n")?;
            }
            supervisor.wait()?;
        }
        Ok(())
    }

    /// A command that runs in the server's directory, as its owner.
    fn command(&self, program: impl AsRef<OsStr>) -> io::Result<Command> {
        let owner = fs::metadata(&self.dir)?;
        let log = (File::options().create(true).append(true)).open(self.dir.join("log"))?;
        let mut command = Command::new(program);
        command.current_dir(&self.dir);
        if owner.uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }

    fn failure(&self) -> io::Error {
        let log = fs::read_to_string(self.dir.join("log")).unwrap_or_default();
        io::Error::other(format!("a server did not start:\n{log}"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.crash();
        let _ = fs::remove_dir_all(&self.dir);
    }
}

pub fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// A program that lies beside `initdb`: in `$POSTGRES_BIN`, on the `PATH`, or where Debian puts it.
pub fn postgres_program(name: &str) -> io::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let debian = (14..40)
        .rev()
        .map(|it| format!("/usr/lib/postgresql/{it}/bin").into());
    (env::var_os("POSTGRES_BIN").map(PathBuf::from).into_iter())
        .chain(env::split_paths(&path))
        .chain(debian)
        .find_map(|dir| dir.join("initdb").canonicalize().ok())
        .map(|initdb| initdb.with_file_name(name))
        .ok_or_else(|| {
            io::Error::other(
                "PostgreSQL is not installed: run `scripts/test`, or set POSTGRES_BIN to the \
                 directory of `initdb`",
            )
        })
}
