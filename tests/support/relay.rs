//! A network fault between one client and a server that stays up for everyone else.

use std::{future::pending, io, net::Ipv4Addr};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::{JoinHandle, JoinSet},
};

/// A TCP relay on loopback whose traffic a test can stop and resume.
#[derive(Debug)]
pub struct Relay {
    port: u16,
    link: watch::Sender<Link>,
    task: JoinHandle<()>,
}

/// Connections are numbered as they arrive, so that a fault still finds the ones it hit when it is
/// healed before their tasks have run.
#[derive(Clone, Copy, Debug, Default)]
struct Link {
    accepted: u64,
    cut_below: u64,
    stranded_below: u64,
    refusing: bool,
    holding: bool,
}

impl Relay {
    /// Starts relaying to `port` on loopback.
    pub async fn to(port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let listener = listener.expect("bind the relay");
        let link = watch::Sender::new(Link::default());
        Self {
            port: listener.local_addr().expect("the relay's address").port(),
            task: tokio::spawn(accept(listener, port, link.clone())),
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
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, upstream: u16, link: watch::Sender<Link>) {
    // Owned by this task, so that aborting it closes every connection.
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.expect("accept at the relay");
        let number = link.borrow().accepted;
        link.send_modify(|link| link.accepted += 1);
        if !link.borrow().refusing {
            let link = link.subscribe();
            connections.spawn(Connection { number, link }.run(client, upstream));
        }
        while connections.try_join_next().is_some() {}
    }
}

struct Connection {
    number: u64,
    link: watch::Receiver<Link>,
}

impl Connection {
    async fn run(self, client: TcpStream, upstream: u16) {
        tokio::select! {
            biased;
            () = self.until(|link| self.number < link.cut_below) => {}
            // An error closes both sides, which is all that a client could learn of it.
            _ = self.relay(client, upstream) => {}
        }
    }

    async fn relay(&self, mut client: TcpStream, upstream: u16) -> io::Result<()> {
        self.until_open().await;
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::try_join!(
            self.copy(from_client, to_server),
            self.copy(from_server, to_client),
        )?;
        Ok(())
    }

    async fn copy(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let mut buffer = vec![0; 16 * 1024];
        loop {
            let read = from.read(&mut buffer).await;
            // The end of a connection is traffic too.
            self.until_open().await;
            match read? {
                0 => return to.shutdown().await,
                length => to.write_all(&buffer[..length]).await?,
            }
        }
    }

    async fn until_open(&self) {
        self.until(|link| !link.holding && self.number >= link.stranded_below)
            .await;
    }

    async fn until(&self, condition: impl FnMut(&Link) -> bool) {
        if self.link.clone().wait_for(condition).await.is_err() {
            // The relay is gone, and this task is about to be aborted.
            pending().await
        }
    }
}
