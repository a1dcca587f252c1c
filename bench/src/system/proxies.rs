//! nginx and Varnish as caches in front of an origin.

use std::fs;
use std::net::SocketAddr;

use anyhow::Result;

use super::process::{NGINX, Server, VARNISH};
use crate::subjects::TTL;

pub async fn nginx(origin: SocketAddr, cpu: usize) -> Result<Server> {
    Server::start(&NGINX, Some(cpu), |command, addr, dir| {
        let ttl = TTL.as_secs();
        let config = format!(
            "daemon off;
            worker_processes 1;
            pid nginx.pid;
            error_log stderr;
            events {{}}
            http {{
                access_log off;
                keepalive_requests 1000000000;
                open_file_cache max=16;
                client_body_temp_path temp;
                fastcgi_temp_path temp;
                proxy_temp_path temp;
                scgi_temp_path temp;
                uwsgi_temp_path temp;
                proxy_cache_path cache keys_zone=bench:1m;
                server {{
                    listen {addr};
                    location / {{
                        proxy_pass http://{origin};
                        proxy_cache bench;
                        proxy_cache_valid 200 {ttl}s;
                    }}
                }}
            }}"
        );
        command
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(dir);
        fs::write(dir.join("nginx.conf"), config)
    })
    .await
}

pub async fn varnish(origin: SocketAddr, cpu: usize) -> Result<Server> {
    Server::start(&VARNISH, Some(cpu), |command, addr, dir| {
        command
            .args([
                "-j",
                "none",
                "-F",
                "-T",
                "none",
                "-s",
                "malloc,64m",
                "-p",
                "thread_pools=1",
            ])
            .args(["-a", &addr.to_string(), "-b", &origin.to_string()])
            .args(["-t", &TTL.as_secs().to_string(), "-n"])
            .arg(dir.join("state"));
        Ok(())
    })
    .await
}
