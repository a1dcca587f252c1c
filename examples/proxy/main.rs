//! A caching reverse proxy on plain hyper: one `CacheLayer` around a client.
//!
//! ```text
//! cargo run --release --features admin --example proxy -- --listen 127.0.0.1:8080 --upstream http://127.0.0.1:3000
//! ```

mod args;
mod server;
mod upstream;

use std::process::ExitCode;

use clap::Parser;
use tower::{BoxError, Layer};

use self::{args::Args, upstream::Upstream};

#[tokio::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .init();
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<(), BoxError> {
    let cache = args.cache()?;
    let upstream = Upstream::new(&args.upstream)?;
    let forward = tower::service_fn(move |request| upstream.clone().forward(request));
    let proxy = args.layer(&cache).layer(forward);

    if let Some(address) = args.admin {
        tokio::spawn(server::serve(
            server::bind(address)?,
            cache.admin(),
            std::future::pending(),
        ));
    }
    server::serve(server::bind(args.listen)?, proxy, server::stop_signal()?).await;
    cache.shutdown().await;
    Ok(())
}
