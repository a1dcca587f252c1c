//! Opens a socket to a server, and logs in.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::future::select_ok;
use redis::RedisConnectionInfo;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
};

#[cfg(feature = "tls-no-provider")]
use super::tls::{Pem, Tls};
use super::{
    Credentials,
    credentials::Tokens,
    gate::{Gate, Step},
    login::log_in,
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

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// What the builder adds to the URL. Not `Debug`: it may hold a private key.
#[derive(Clone, Default)]
pub(crate) struct DialOptions {
    #[cfg(feature = "tls-no-provider")]
    pub pem: Pem,
    pub credentials: Option<Credentials>,
}

/// Everything but the address that it takes to reach a server.
#[derive(Clone)]
pub(in crate::store::redis) struct Dialer {
    login: RedisConnectionInfo,
    tokens: Option<Arc<Tokens>>,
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
            tokens: options.credentials.map(Tokens::new).map(Arc::new),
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

    /// Keeps the provider's latest credentials at hand.
    pub async fn renew_credentials(&self) -> Infallible {
        match &self.tokens {
            Some(tokens) => tokens.renew().await,
            None => std::future::pending().await,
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
            _ => {
                return Err(Fault::new(
                    Cause::Unreachable,
                    "this system has no such sockets",
                ));
            }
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
