//! Opens a socket to a server, and logs in.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::future::select_ok;
use redis::{Cmd, RedisConnectionInfo, RedisError, RedisResult, Value, cmd, parse_redis_value};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpStream, lookup_host},
};

#[cfg(feature = "tls-no-provider")]
use super::tls::{Pem, Tls};
use super::{
    Credentials,
    gate::{Gate, Step},
};
use crate::{
    error::ConfigError,
    store::redis::{
        fault::{Cause, Fault},
        url::{Address, Url},
    },
};

/// Well within the few minutes after which cloud NATs forget a connection.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
const LONGEST_REPLY: u64 = 64 << 10;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// What the builder adds to the URL. Not `Debug`: it may hold a private key.
#[derive(Clone, Default)]
pub(crate) struct DialOptions {
    #[cfg(feature = "tls-no-provider")]
    pub pem: Pem,
    pub credentials: Option<Arc<Credentials>>,
}

/// Everything but the address that it takes to reach a server.
#[derive(Clone)]
pub(in crate::store::redis) struct Dialer {
    login: RedisConnectionInfo,
    pub tokens: Option<Arc<Credentials>>,
    #[cfg(feature = "tls-no-provider")]
    tls: Option<Tls>,
    pub timeout: Duration,
}

impl Dialer {
    pub fn new(url: &Url, options: DialOptions, timeout: Duration) -> Result<Self, ConfigError> {
        if url.tls && cfg!(not(feature = "tls-no-provider")) {
            let problem = "rediss:// needs the feature `tls` of tower-cache-aside";
            return Err(ConfigError::new("Redis URL", problem));
        }
        Ok(Self {
            login: url.login.clone(),
            tokens: options.credentials,
            #[cfg(feature = "tls-no-provider")]
            tls: Tls::new(url, &options.pem)?,
            timeout,
        })
    }

    /// For sentinels, which have users of their own.
    pub fn with_login(&self, login: RedisConnectionInfo) -> Self {
        Self {
            login,
            tokens: None,
            ..self.clone()
        }
    }

    pub(super) async fn dial(&self, to: &Address, gate: &Gate) -> Result<Box<dyn Socket>, Fault> {
        let connect = async |login: RedisConnectionInfo| {
            let mut socket = self.open(to, gate).await?;
            let login = login.set_db(self.login.db());
            gate.step(Step::Login, log_in(&mut socket, &login)).await?;
            Ok::<_, Fault>(socket)
        };
        let Some(tokens) = &self.tokens else {
            return connect(self.login.clone()).await;
        };
        if let Some(token) = tokens.at_hand() {
            match connect(token).await {
                Err(fault) if fault.cause == Cause::Login => tokens.forget(),
                outcome => return outcome,
            }
        }
        connect(gate.step(Step::Credentials, tokens.fetch()).await?).await
    }

    async fn open(&self, address: &Address, gate: &Gate) -> Result<Box<dyn Socket>, Fault> {
        let (host, port) = match address {
            Address::Tcp(host, port) => (host.as_str(), *port),
            #[cfg(unix)]
            Address::Unix(path) => {
                let socket = tokio::net::UnixStream::connect(path);
                return Ok(Box::new(gate.step(Step::Connect, socket).await?));
            }
            _ => return Err(io::Error::from(io::ErrorKind::Unsupported).into()),
        };
        #[cfg(feature = "tls-no-provider")]
        if let Some(tls) = &self.tls {
            gate.step(Step::Roots, tls.load_roots()).await?;
        }
        let addresses = Vec::from_iter(gate.step(Step::LookUp, lookup_host((host, port))).await?);
        let socket = gate.step(Step::Connect, connect_to_any(addresses)).await?;
        #[cfg(feature = "tls-no-provider")]
        if let Some(tls) = &self.tls {
            let socket = gate.step(Step::Tls, tls.connect(address, socket)).await?;
            return Ok(Box::new(socket));
        }
        Ok(Box::new(socket))
    }
}

/// Tries all addresses at once, since one that does not answer would use up the deadline.
async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    if addresses.is_empty() {
        return Err(io::Error::other("its name has no address"));
    }
    let attempts = addresses.into_iter().map(TcpStream::connect).map(Box::pin);
    let (socket, _) = select_ok(attempts).await?;
    socket.set_nodelay(true)?;
    SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(socket)
}

/// Logs in and selects the database. redis-rs could, but it would put a refusal that quotes the
/// password into its error, and miss why a server turns a client away.
///
/// Such a server sends its reason unasked, and hangs up. The first command takes that for its
/// reply, so there is always one.
pub(super) async fn log_in(
    socket: &mut impl Socket,
    login: &RedisConnectionInfo,
) -> Result<(), Fault> {
    if let Some(password) = login.password() {
        authenticate(socket, login.username(), password).await?;
    } else if let Err(refusal) = exchange(socket, &cmd("PING")).await? {
        let fault = Fault::from(refusal);
        if matches!(fault.cause, Cause::Crowded | Cause::Login) {
            return Err(fault);
        }
    }
    if login.db() != 0 {
        let selected = exchange(socket, cmd("SELECT").arg(login.db())).await?;
        selected.map_err(|refusal| {
            let detail = format!("it refused to switch database: {refusal}");
            Fault::new(Fault::from(refusal).cause, detail)
        })?;
    }
    Ok(())
}

async fn authenticate(
    socket: &mut impl Socket,
    user: Option<&str>,
    password: &str,
) -> Result<(), Fault> {
    let mut reply = exchange(socket, cmd("AUTH").arg(user).arg(password)).await?;
    // Some proxies know no users.
    let wants_no_user = |it: &RedisError| it.to_string().contains("wrong number of arguments");
    if reply.as_ref().is_err_and(wants_no_user) {
        reply = exchange(socket, cmd("AUTH").arg(password)).await?;
    }
    let Err(refusal) = reply else { return Ok(()) };
    // A server that does not know the command quotes its arguments.
    let text = refusal.to_string();
    let unquoted = text.split(['\'', '`']).next().unwrap_or_default();
    Err(match Fault::from(refusal).cause {
        Cause::Crowded => Fault::new(Cause::Crowded, unquoted),
        _ => Fault::new(Cause::Login, unquoted),
    })
}

/// Sends a command whose reply is one line. The inner error is the server's refusal.
async fn exchange(socket: &mut impl Socket, command: &Cmd) -> Result<RedisResult<Value>, Fault> {
    socket.write_all(&command.get_packed_command()).await?;
    socket.flush().await?;
    let (mut reader, mut line) = (BufReader::new(socket.take(LONGEST_REPLY)), Vec::new());
    if reader.read_until(b'\n', &mut line).await? == 0 {
        return Err(Fault::new(Cause::Unreachable, "it closed the connection"));
    }
    Ok(parse_redis_value(&line)?.extract_error())
}
