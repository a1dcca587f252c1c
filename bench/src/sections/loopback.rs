//! Hits over real sockets: axum with each layer, and two caching proxies.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::routing::{MethodRouter, get};
use axum::serve::ListenerExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};

use crate::rounds::{interleave, median, ratio_cell};
use crate::subjects::builds::BUILDS;
use crate::subjects::origin::{Origin, Reply};
use crate::subjects::peers;
use crate::subjects::request::{HOT_PATH, PLAIN, ROUTE};
use crate::system::redis::Redis;
use crate::system::{cpu, proxies, wrk};
use crate::table::{Table, whole};

const ROUNDS: usize = 21;
const TURN: Duration = Duration::from_millis(180);
const SERVER_CPU: usize = 0;
const CLIENT_CPU: usize = 1;

struct Target {
    name: &'static str,
    origin: Origin,
    addr: SocketAddr,
}

pub async fn run() -> Result<()> {
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .on_thread_start(|| cpu::pin(SERVER_CPU).expect("an allowed CPU"))
        .enable_all()
        .build()?;
    let result = measure(runtime.handle()).await;
    runtime.shutdown_background();
    result
}

async fn measure(runtime: &Handle) -> Result<()> {
    let redis = Redis::start().await?;
    let reply = Reply::PLAIN;
    let handler = |origin: Origin| get(move || origin.with_body::<axum::body::Body>().answer());
    let floor = reply.floor();
    let mut routes = vec![("bare axum handler", floor, handler(floor))];
    for build in BUILDS {
        let (cache, origin) = (build.on_redis(&redis.url, "loopback")?, reply.origin());
        routes.push((cache.name(), origin, cache.route(handler(origin))));
    }
    let mut targets = Vec::new();
    for (name, origin, route) in routes.into_iter().chain(peers::routes(reply)) {
        targets.push(Target {
            name,
            origin,
            addr: serve(runtime, route).await?,
        });
    }
    let origin = reply.origin();
    let nginx = proxies::nginx(serve(runtime, handler(origin)).await?, SERVER_CPU).await?;
    targets.push(Target {
        name: "nginx proxy_cache",
        origin,
        addr: nginx.addr,
    });
    let origin = reply.origin();
    let varnish = proxies::varnish(serve(runtime, handler(origin)).await?, SERVER_CPU).await?;
    targets.push(Target {
        name: "Varnish",
        origin,
        addr: varnish.addr,
    });

    for target in &targets {
        check(target).await?;
    }
    let turn = async |target: &mut Target, _| wrk::rate(target.addr, CLIENT_CPU, TURN).await;
    let samples = interleave(ROUNDS, &mut targets, turn).await?;

    let mut table = Table::new(
        "Hits over loopback",
        format!(
            "wrk with {} HTTP/1.1 connections on one CPU, each server on another. Medians of \
             {ROUNDS} interleaved rounds of at least {TURN:?}.",
            wrk::CONNECTIONS
        ),
        "Server | Requests a second | Share of the bare handler",
    );
    for (target, own) in targets.iter().zip(&samples) {
        check(target).await?;
        table.row([
            target.name.into(),
            whole(median(own)),
            ratio_cell(own, &samples[0]),
        ]);
    }
    table.print();
    Ok(())
}

async fn serve(runtime: &Handle, route: MethodRouter) -> Result<SocketAddr> {
    // A listener belongs to the runtime that binds it.
    let listener = runtime
        .spawn(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
        .await??;
    let addr = listener.local_addr()?;
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).expect("TCP_NODELAY"));
    let app = Router::new().route(ROUTE, route).with_state(());
    runtime.spawn(axum::serve(listener, app.into_make_service()).into_future());
    Ok(addr)
}

/// Checks the body, and that the origin has been called once in all.
async fn check(Target { name, origin, addr }: &Target) -> Result<()> {
    // HTTP/1.0 gets a body that is not chunked and ends with the connection.
    let mut request = format!("GET {HOT_PATH} HTTP/1.0\r\n");
    for (name, value) in &PLAIN {
        request += &format!("{name}: {}\r\n", value.to_str()?);
    }
    let mut stream = TcpStream::connect(addr).await?;
    stream
        .write_all(format!("{request}\r\n").as_bytes())
        .await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    let body = response
        .split_once("\r\n\r\n")
        .map(|(_, body)| body.as_bytes());
    ensure!(
        body == Some(origin.body()),
        "{name} returned a wrong body:\n{response}"
    );
    let calls = origin.calls().unwrap_or(1);
    ensure!(calls == 1, "{name} made {calls} origin calls, not 1");
    Ok(())
}
