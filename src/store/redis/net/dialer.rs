//! Opens a stream to a server, for redis-rs to speak on.
//!
//! redis-rs would open it too, but would neither show how much has arrived, nor check a certificate
//! against a name other than the address, nor ask for new credentials when it subscribes.

use std::{io, sync::Arc, time::Duration};

use futures_util::future::select_ok;
use redis::{RedisConnectionInfo, RedisError, Value};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpStream, lookup_host},
};

#[cfg(feature = "tls")]
use super::tls::{Pem, Tls};
use super::{
    Credentials,
    deadline::within,
    thread::IoThread,
    traffic::{Counted, Traffic},
};
use crate::{
    error::ConfigError,
    store::redis::{
        fault::{Cause, Fault},
        url::{Address, Url},
    },
};

/// What the builder adds to the URL. Not `Debug`: it may hold a private key.
#[derive(Clone, Default)]
pub(crate) struct Access {
    #[cfg(feature = "tls")]
    pub pem: Pem,
    pub credentials: Option<Credentials>,
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// Everything but the address that it takes to reach a server.
#[derive(Clone)]
pub(in crate::store::redis) struct Dialer {
    login: RedisConnectionInfo,
    credentials: Option<Credentials>,
    #[cfg(feature = "tls")]
    tls: Option<Arc<Tls>>,
    pub timeout: Duration,
    pub(super) thread: Arc<IoThread>,
}

impl Dialer {
    pub fn new(url: &Url, access: Access, timeout: Duration) -> Result<Self, ConfigError> {
        if url.tls && cfg!(not(feature = "tls")) {
            let problem = "rediss:// needs the feature `tls` of tower-cache-aside";
            return Err(ConfigError::new("Redis URL", problem));
        }
        Ok(Self {
            login: url.login.clone(),
            credentials: access.credentials,
            #[cfg(feature = "tls")]
            tls: Tls::new(url, &access.pem)?.map(Arc::new),
            timeout,
            thread: Arc::default(),
        })
    }

    /// For sentinels, which have users of their own.
    pub fn with_login(&self, login: RedisConnectionInfo) -> Self {
        Self {
            login,
            credentials: None,
            ..self.clone()
        }
    }

    /// A handshake takes several round trips, more with TLS.
    pub(super) fn connect_timeout(&self) -> Duration {
        (4 * self.timeout).max(Duration::from_secs(1))
    }

    /// Connects, and lets `log_in` make a connection of the stream.
    pub(super) async fn dial<T, F: Future<Output = Result<T, RedisError>>>(
        &self,
        address: &Address,
        traffic: Traffic,
        log_in: impl FnOnce(RedisConnectionInfo, Box<dyn Stream>) -> F,
    ) -> Result<T, Fault> {
        let login = match &self.credentials {
            Some(credentials) => credentials.login(self.login.db()).await?,
            None => self.login.clone(),
        };
        let handshake = async {
            let mut stream = self.open(address, traffic).await?;
            if login.password().is_none() {
                greet(&mut stream).await?;
            }
            Ok(log_in(login, stream).await?)
        };
        within(self.connect_timeout(), handshake).await
    }

    async fn open(&self, address: &Address, traffic: Traffic) -> Result<Box<dyn Stream>, Fault> {
        match address {
            Address::Tcp { host, port } => {
                let stream = connect_to_any(host, *port).await?;
                stream.set_nodelay(true)?;
                let stream = Counted { stream, traffic };
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::new(tls.connect(host, stream).await?));
                }
                Ok(Box::new(stream))
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await?;
                Ok(Box::new(Counted { stream, traffic }))
            }
        }
    }
}

/// Tries all addresses of `host` at once, since one that does not answer would use up the deadline.
async fn connect_to_any(host: &str, port: u16) -> io::Result<TcpStream> {
    let addresses = lookup_host((host, port)).await?;
    let attempts: Vec<_> = addresses.map(TcpStream::connect).map(Box::pin).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("its name has no address"));
    }
    Ok(select_ok(attempts).await?.0)
}

/// Sends a `PING` to learn whether the server turns this client away. Such a server sends its
/// reason unasked and hangs up, and redis-rs drops a reply that no command, such as `AUTH`, waits
/// for.
async fn greet(stream: &mut impl Stream) -> Result<(), Fault> {
    stream
        .write_all(&redis::cmd("PING").get_packed_command())
        .await?;
    stream.flush().await?;
    let mut line = Vec::new();
    BufReader::new(stream.take(4096))
        .read_until(b'\n', &mut line)
        .await?;
    if let Value::ServerError(error) = redis::parse_redis_value(&line)? {
        let fault = Fault::from(RedisError::from(error));
        if matches!(fault.cause, Cause::Crowded | Cause::Login) {
            return Err(fault);
        }
    }
    Ok(())
}
