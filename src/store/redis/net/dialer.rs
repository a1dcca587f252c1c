//! Opens a stream to a server, and logs in.

use std::{io, sync::Arc, time::Duration};

use futures_util::future::select_ok;
use redis::RedisConnectionInfo;
use tokio::net::{TcpStream, lookup_host};

#[cfg(feature = "tls")]
use super::tls::{Pem, Tls};
use super::{
    Credentials, deadline::within, login::log_in, stream::Stream, thread::IoThread,
    traffic::Traffic,
};
use crate::{
    error::ConfigError,
    store::redis::{
        fault::Fault,
        url::{Address, Url},
    },
};

/// What the builder adds to the URL. Not `Debug`: it may hold a private key.
#[derive(Clone, Default)]
pub(crate) struct DialOptions {
    #[cfg(feature = "tls")]
    pub pem: Pem,
    pub credentials: Option<Credentials>,
}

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
    pub fn new(url: &Url, options: DialOptions, timeout: Duration) -> Result<Self, ConfigError> {
        if url.tls && cfg!(not(feature = "tls")) {
            let problem = "rediss:// needs the feature `tls` of tower-cache-aside";
            return Err(ConfigError::new("Redis URL", problem));
        }
        Ok(Self {
            login: url.login.clone(),
            credentials: options.credentials,
            #[cfg(feature = "tls")]
            tls: Tls::new(url, &options.pem)?.map(Arc::new),
            timeout,
            thread: IoThread::shared(),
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

    pub(super) async fn dial(&self, address: &Address, traffic: Traffic) -> Result<Stream, Fault> {
        let login = match &self.credentials {
            Some(credentials) => credentials.login(self.login.db()).await?,
            None => self.login.clone(),
        };
        let handshake = async {
            let mut stream = self.open(address, traffic).await?;
            log_in(&mut stream, &login).await?;
            Ok(stream)
        };
        within(self.connect_timeout(), handshake).await
    }

    async fn open(&self, address: &Address, traffic: Traffic) -> Result<Stream, Fault> {
        match address {
            Address::Tcp { host, port } => {
                let stream = connect_to_any(host, *port).await?;
                stream.set_nodelay(true)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    let stream = tls.connect(host, stream).await?;
                    return Ok(Stream::new(tokio::io::split(stream), traffic));
                }
                Ok(Stream::new(stream.into_split(), traffic))
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await?;
                Ok(Stream::new(stream.into_split(), traffic))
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
