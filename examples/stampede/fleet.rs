//! The server processes, and the connections to them.

use std::{env, net::SocketAddr, process::Stdio};

use axum::BoxError;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::client::Client;

#[derive(Debug)]
pub struct Fleet {
    servers: Vec<Child>,
    /// Dealt out in turn: one to each server, then a second to each, and so on.
    clients: Vec<Client>,
}

impl Fleet {
    /// Starts the servers, with enough connections for `requests` at once.
    pub async fn start(processes: usize, requests: usize) -> Result<Self, BoxError> {
        let (mut servers, mut addresses) = (Vec::new(), Vec::new());
        for _ in 0..processes {
            let (server, address) = start_server().await?;
            servers.push(server);
            addresses.push(address);
        }
        let mut clients = Vec::new();
        while clients.len() * Client::CONCURRENCY < requests {
            for &address in &addresses {
                clients.push(Client::connect(address).await?);
            }
        }
        Ok(Self { servers, clients })
    }

    pub fn clients(&self) -> &[Client] {
        &self.clients
    }

    /// The sum of the numbers that the servers give for `path`.
    pub async fn count(&self, path: &str) -> Result<u64, BoxError> {
        let mut total = 0;
        for client in &self.clients[..self.servers.len()] {
            let (_, count) = client.get(path).await?;
            total += str::from_utf8(&count)?.trim().parse::<u64>()?;
        }
        Ok(total)
    }

    pub async fn stop(self) -> Result<(), BoxError> {
        drop(self.clients);
        for mut server in self.servers {
            // Waiting closes the server's standard input, which tells it to stop.
            server.wait().await?;
        }
        Ok(())
    }
}

async fn start_server() -> Result<(Child, SocketAddr), BoxError> {
    let mut server = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .arg("--serve")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let stdout = server.stdout.take().expect("stdout is piped");
    let address = BufReader::new(stdout).lines().next_line().await?;
    Ok((server, address.ok_or("a server did not start")?.parse()?))
}
