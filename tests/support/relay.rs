//! A network fault between one client and a server that stays up for everyone else.

use std::{
    future::pending,
    io,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    runtime::{Builder, Runtime},
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until},
};

/// A TCP relay on loopback whose traffic a test can stop, slow down or send elsewhere.
#[derive(Debug)]
pub struct Relay {
    port: u16,
    link: watch::Sender<Link>,
    /// Its own, since a network goes on while the test's thread is busy.
    runtime: Option<Runtime>,
}

/// Connections are numbered as they arrive, so that a fault still finds the ones it hit when it is
/// healed before their tasks have run.
#[derive(Clone, Copy, Debug, Default)]
struct Link {
    upstream: u16,
    bytes_per_second: Option<u32>,
    rewrite: Option<[&'static str; 2]>,
    handshake: Duration,
    accepted: u64,
    cut_below: u64,
    stranded_below: u64,
    refusing: bool,
    holding: bool,
}

impl Relay {
    /// Starts relaying to `port` on loopback.
    pub async fn to(port: u16) -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        let runtime = runtime.expect("build the relay's runtime");
        let listener = runtime
            .spawn(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
            .await;
        let listener = listener.unwrap().expect("bind the relay");
        let link = watch::Sender::new(Link {
            upstream: port,
            ..Link::default()
        });
        let port = listener.local_addr().expect("the relay's address").port();
        runtime.spawn(accept(listener, link.clone()));
        Self {
            port,
            runtime: Some(runtime),
            link,
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The `redis://` URL that leads through the relay.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// How many connections clients have opened so far.
    pub fn connections(&self) -> u64 {
        self.link.borrow().accepted
    }

    /// Lets nothing through and closes nothing. What was sent meanwhile arrives late, after
    /// [`heal`](Self::heal), as TCP would deliver it.
    pub fn black_hole(&self) {
        self.link.send_modify(|link| link.holding = true);
    }

    /// Closes every connection, and each new one until [`heal`](Self::heal).
    pub fn cut(&self) {
        self.link.send_modify(|link| {
            link.cut_below = link.accepted;
            link.refusing = true;
        });
    }

    /// Silences the open connections for good while new ones work, as a firewall does when it
    /// forgets them.
    pub fn strand(&self) {
        self.link
            .send_modify(|link| link.stranded_below = link.accepted);
    }

    /// Leads new connections to `port`, as a name does once its address has changed.
    pub fn redirect(&self, port: u16) {
        self.link.send_modify(|link| link.upstream = port);
    }

    /// Makes all connections share this rate in each direction.
    pub fn throttle(&self, bytes_per_second: u32) {
        self.link
            .send_modify(|link| link.bytes_per_second = Some(bytes_per_second));
    }

    /// Spends `time` on each new connection, one after another and even if its client has left, as
    /// Redis does on a TLS handshake.
    pub fn slow_handshakes(&self, time: Duration) {
        self.link.send_modify(|link| link.handshake = time);
    }

    /// Replaces text, where one read holds all of it, with another of the same length.
    pub fn rewrite(&self, from: &'static str, to: &'static str) {
        self.link
            .send_modify(|link| link.rewrite = Some([from, to]));
    }

    /// Ends a black hole or a cut.
    pub fn heal(&self) {
        self.link.send_modify(|link| {
            link.holding = false;
            link.refusing = false;
        });
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

async fn accept(listener: TcpListener, link: watch::Sender<Link>) {
    // Owned by this task, so that aborting it closes every connection.
    let mut connections = JoinSet::new();
    let free_at = Arc::new([(); 2].map(|()| Mutex::new(Instant::now())));
    let mut greeted_at = Instant::now();
    loop {
        let (client, _) = listener.accept().await.expect("accept at the relay");
        let number = link.borrow().accepted;
        link.send_modify(|link| link.accepted += 1);
        if !link.borrow().refusing {
            let connection = Connection {
                number,
                link: link.subscribe(),
                free_at: free_at.clone(),
            };
            greeted_at = greeted_at.max(Instant::now()) + link.borrow().handshake;
            connections.spawn(async move {
                sleep_until(greeted_at).await;
                connection.run(client).await;
            });
        }
        while connections.try_join_next().is_some() {}
    }
}

struct Connection {
    number: u64,
    link: watch::Receiver<Link>,
    /// When each direction will have carried what it has been given.
    free_at: Arc<[Mutex<Instant>; 2]>,
}

impl Connection {
    async fn run(self, client: TcpStream) {
        tokio::select! {
            biased;
            () = self.until(|link| self.number < link.cut_below) => {}
            // An error closes both sides, which is all that a client could learn of it.
            _ = self.relay(client) => {}
        }
    }

    async fn relay(&self, mut client: TcpStream) -> io::Result<()> {
        self.until_open().await;
        let upstream = self.link.borrow().upstream;
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::try_join!(
            self.copy(from_client, to_server, &self.free_at[0]),
            self.copy(from_server, to_client, &self.free_at[1]),
        )?;
        Ok(())
    }

    async fn copy(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        free_at: &Mutex<Instant>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let read = from.read(&mut buffer).await;
            // The end of a connection is traffic too.
            self.until_open().await;
            let (bytes, link) = (&mut buffer[..read?], *self.link.borrow());
            if bytes.is_empty() {
                return to.shutdown().await;
            }
            if let Some([from, to]) = link.rewrite {
                while let Some(at) = bytes
                    .windows(from.len())
                    .position(|it| it == from.as_bytes())
                {
                    bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
                }
            }
            if let Some(rate) = link.bytes_per_second {
                let takes = Duration::from_secs(bytes.len() as u64) / rate;
                let arrives = {
                    let mut free_at = free_at.lock().unwrap();
                    *free_at = Instant::now().max(*free_at) + takes;
                    *free_at
                };
                sleep_until(arrives).await;
            }
            to.write_all(bytes).await?;
        }
    }

    async fn until_open(&self) {
        self.until(|link| !link.holding && self.number >= link.stranded_below.max(link.cut_below))
            .await;
    }

    async fn until(&self, condition: impl FnMut(&Link) -> bool) {
        if self.link.clone().wait_for(condition).await.is_err() {
            // The relay is gone, and this task is about to be aborted.
            pending().await
        }
    }
}
