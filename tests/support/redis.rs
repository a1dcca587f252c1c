//! One `redis-server` process. Self-contained, so that unit tests can include it by `#[path]`.

// Each includer uses a part of it.
#![allow(dead_code)]

use std::{
    env,
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    net::{Ipv4Addr, UdpSocket},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use ::redis::{
    AsyncConnectionConfig, Client, FromRedisValue, RedisResult, Value, aio::MultiplexedConnection,
};
use tempfile::TempDir;
use tokio::{net::TcpSocket, time::sleep};

/// Generous, because it only ends a test that has already failed.
const PATIENCE: Duration = Duration::from_secs(30);

/// The rig logs in as a user of its own, so that a test can lock the default user out.
const CONFIG: &str = r#"
bind 127.0.0.1
dir .
save ""
appendonly no
repl-diskless-sync-delay 0
user rig on >rig ~* &* +@all
"#;

/// A Redis server with a port and a directory of its own, killed on drop.
///
/// The binary is `$REDIS_SERVER`, or else `redis-server` on the `PATH`.
#[derive(Debug)]
pub struct RedisServer {
    process: Mutex<Process>,
    args: Vec<String>,
    port: Port,
    dir: TempDir,
}

#[derive(Debug)]
enum Process {
    Running(Child),
    Frozen(Child),
    Dead,
}

impl RedisServer {
    /// Starts a server that saves nothing unless told to `SAVE`.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// Starts a server with more command-line arguments, such as `["--requirepass", "secret"]`.
    pub async fn start_with(args: &[&str]) -> Self {
        let server = Self::stopped(args);
        server.restart().await;
        server
    }

    /// A server that has its port but is down until [`restart`](Self::restart).
    pub fn stopped(args: &[&str]) -> Self {
        let dir = TempDir::with_prefix("redis-").expect("create a directory for Redis");
        let port = Port::reserve();
        let config = format!("port {}{CONFIG}", port.number());
        fs::write(dir.path().join("redis.conf"), config).expect("write redis.conf");
        Self {
            process: Mutex::new(Process::Dead),
            args: args.iter().map(|&arg| arg.to_owned()).collect(),
            port,
            dir,
        }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `127.0.0.1:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// The URL with credentials. An empty `user` is the default user.
    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!("redis://{user}:{password}@{}", self.address())
    }

    /// Where the server keeps `dump.rdb`.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Opens a connection with every right.
    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        Client::open(self.url_as("rig", "rig"))?
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }

    /// Runs a command on a connection of its own.
    pub async fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        let mut connection = self.connect().await?;
        ::redis::Cmd::new()
            .arg(command)
            .query_async(&mut connection)
            .await
    }

    /// Runs a command that must succeed, and returns its reply.
    pub async fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_query(command)
            .await
            .unwrap_or_else(|error| panic!("{command:?} on {}: {error}", self.address()))
    }

    /// Runs a command that must succeed.
    pub async fn run(&self, command: &[&str]) {
        self.query::<Value>(command).await;
    }

    /// One field of `INFO`, such as `role` or `cmdstat_evalsha`.
    pub async fn info(&self, field: &str) -> Option<String> {
        let info: String = self.query(&["INFO", "ALL"]).await;
        info.lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
            .map(str::to_owned)
    }

    /// Adds a user with ACL `rules` such as `"~* &* +@all"`. A restart forgets it.
    pub async fn add_user(&self, user: &str, password: &str, rules: &str) {
        let password = format!(">{password}");
        // Before Redis 7 a new user has every channel; `resetchannels` makes all versions alike.
        let mut command = vec!["ACL", "SETUSER", user, "on", "resetchannels", &password];
        command.extend(rules.split_whitespace());
        self.run(&command).await;
    }

    /// Whether the server is neither killed nor frozen.
    pub fn is_running(&self) -> bool {
        matches!(*self.process(), Process::Running(_))
    }

    /// Ends the server as a crash would. No other test gets its port meanwhile.
    pub fn kill(&self) {
        let process = std::mem::replace(&mut *self.process(), Process::Dead);
        if let Process::Running(mut child) | Process::Frozen(mut child) = process {
            // These fail only if the server has already gone.
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Kills the server if it is up, starts it on the same port, and waits until it has loaded the
    /// snapshot of the last `SAVE`, if there was one.
    pub async fn restart(&self) {
        self.spawn();
        self.wait_for_ping(RedisResult::is_ok).await;
    }

    /// Like [`restart`](Self::restart), but returns while the snapshot may still be loading.
    ///
    /// `--key-load-delay` draws that out. Redis answers `LOADING` only after each 2 MB it has read,
    /// so the snapshot must be several times that size.
    pub async fn restart_loading(&self) {
        self.spawn();
        self.wait_for_ping(|reply| match reply {
            Ok(()) => true,
            Err(error) => error.code() == Some("LOADING"),
        })
        .await;
    }

    /// Stops the process: connections stay open and new ones are accepted, but nothing answers.
    pub fn freeze(&self) {
        self.signal("STOP", Process::Frozen);
    }

    /// Lets a frozen server go on, starting with the commands sent to it meanwhile.
    pub fn thaw(&self) {
        self.signal("CONT", Process::Running);
    }

    fn process(&self) -> MutexGuard<'_, Process> {
        // `Drop` must still reach the child after a test has panicked.
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spawn(&self) {
        self.kill();
        let binary = env::var_os("REDIS_SERVER").unwrap_or_else(|| "redis-server".into());
        let log = File::create(self.dir().join("redis.log")).expect("create redis.log");
        let child = Command::new(&binary)
            .arg(self.dir().join("redis.conf"))
            .args(&self.args)
            .current_dir(self.dir())
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("share redis.log"))
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| {
                panic!(
                    "cannot run {binary:?}: {error}\n\
                     These tests need a Redis server binary. Run `scripts/test`, which installs \
                     one; or install it yourself (`apt-get install redis-server`, \
                     `brew install redis`); or set REDIS_SERVER to the absolute path of a \
                     redis-server or valkey-server."
                )
            });
        *self.process() = Process::Running(child);
    }

    async fn wait_for_ping(&self, is_ready: impl Fn(&RedisResult<()>) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let reply = self.try_query(&["PING"]).await;
            if is_ready(&reply) {
                return;
            }
            if self.has_exited() || Instant::now() > deadline {
                let log = fs::read_to_string(self.dir().join("redis.log")).unwrap_or_default();
                panic!("Redis did not start: {reply:?}\n{log}");
            }
            sleep(Duration::from_millis(5)).await;
        }
    }

    fn has_exited(&self) -> bool {
        match &mut *self.process() {
            Process::Running(child) | Process::Frozen(child) => {
                !matches!(child.try_wait(), Ok(None))
            }
            Process::Dead => true,
        }
    }

    fn signal(&self, name: &str, next: fn(Child) -> Process) {
        let mut process = self.process();
        let (Process::Running(child) | Process::Frozen(child)) =
            std::mem::replace(&mut *process, Process::Dead)
        else {
            panic!("cannot send SIG{name} to a server that is down");
        };
        // The shell's builtin: minimal systems have no `kill` program.
        let script = format!("kill -s {name} {}", child.id());
        *process = next(child);
        let status = Command::new("sh").args(["-c", &script]).status();
        assert!(status.is_ok_and(|it| it.success()), "`{script}` failed");
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A loopback TCP port that no other test, in any process, is given until this is dropped.
///
/// The claim is a UDP socket on the same number, which leaves the TCP port free for a server to
/// bind, lose and bind again, and which the system releases however the test ends.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _claim: UdpSocket,
}

impl Port {
    /// A cluster node also listens this far above its port; Redis 6.2 cannot be told otherwise.
    const CLUSTER_BUS_OFFSET: u16 = 10_000;

    /// Picks from 10,000 to 19,999. That keeps the cluster bus below the ephemeral range too, where
    /// an outgoing connection could take a port while its server is down.
    pub fn reserve() -> Self {
        let random = RandomState::new();
        (0..1_000)
            .map(|attempt| 10_000 + (random.hash_one(attempt) % 10_000) as u16)
            .find_map(Self::claim)
            .expect("a free port between 10000 and 19999")
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    fn claim(number: u16) -> Option<Self> {
        let _claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        (is_free(number) && is_free(number + Self::CLUSTER_BUS_OFFSET))
            .then_some(Self { number, _claim })
    }
}

/// Binds without listening: a child that another thread is spawning holds a copy of every socket
/// for a moment, and a copy of a listening one would keep the server off the port.
fn is_free(port: u16) -> bool {
    TcpSocket::new_v4()
        .and_then(|socket| {
            socket.set_reuseaddr(true)?;
            socket.bind((Ipv4Addr::LOCALHOST, port).into())
        })
        .is_ok()
}
