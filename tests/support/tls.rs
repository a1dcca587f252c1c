//! A Redis server behind TLS, with a private certificate authority.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::{Port, RedisServer};

/// A certificate authority that nothing trusts unless told to.
#[derive(Debug)]
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its private key, in PEM.
#[derive(Debug)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        // OpenSSL takes a certificate that has its issuer's name for self-signed.
        params
            .distinguished_name
            .push(DnType::CommonName, "Test CA");
        let key = KeyPair::generate().expect("generate a key");
        Self(CertifiedIssuer::self_signed(params, key).expect("sign the root certificate"))
    }

    /// The root certificate, in PEM.
    pub fn certificate(&self) -> String {
        self.0.pem()
    }

    /// Issues a certificate for `localhost` and `127.0.0.1`, good for a server or a client.
    pub fn issue(&self) -> Identity {
        self.issue_for(&["localhost", "127.0.0.1"])
    }

    pub fn issue_for(&self, names: &[&str]) -> Identity {
        let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
        let params = CertificateParams::new(names).expect("valid names");
        let key = KeyPair::generate().expect("generate a key");
        let certificate = params.signed_by(&key, &self.0).expect("sign a certificate");
        Identity {
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        }
    }
}

impl Identity {
    /// Like the certificate that `openssl req -x509` makes: its own authority, and for no host.
    pub fn self_signed() -> Self {
        let authority = Authority::generate();
        Self {
            certificate: authority.certificate(),
            key: authority.0.key().serialize_pem(),
        }
    }
}

/// A server with a TLS port for the code under test, and a plain one for the rig.
#[derive(Debug)]
pub struct TlsServer {
    server: RedisServer,
    authority: Authority,
    port: Port,
    _certificates: TempDir,
}

impl TlsServer {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// Starts a server that accepts only clients with a certificate from its authority.
    pub async fn start_mutual() -> Self {
        Self::start_with(&["--tls-auth-clients", "yes"]).await
    }

    /// Starts a server with more command-line arguments, such as `["--requirepass", "secret"]`.
    pub async fn start_with(args: &[&str]) -> Self {
        Self::start_showing(Authority::issue, args).await
    }

    /// Starts a server with the certificate that `issue` gives.
    pub async fn start_showing(issue: impl FnOnce(&Authority) -> Identity, args: &[&str]) -> Self {
        let authority = Authority::generate();
        let identity = issue(&authority);
        let certificates = TempDir::with_prefix("redis-tls-").expect("create a directory");
        let write = |name: &str, pem: &str| {
            let path = certificates.path().join(name);
            fs::write(&path, pem).expect("write a PEM file");
            path.display().to_string()
        };
        let port = Port::reserve();
        #[rustfmt::skip]
        let tls = [
            "--tls-port", &port.number().to_string(),
            "--tls-ca-cert-file", &write("ca.crt", &authority.certificate()),
            "--tls-cert-file", &write("redis.crt", &identity.certificate),
            "--tls-key-file", &write("redis.key", &identity.key),
            "--tls-auth-clients", "no",
        ];
        Self {
            server: RedisServer::start_with(&[&tls, args].concat()).await,
            authority,
            port,
            _certificates: certificates,
        }
    }

    /// The TLS port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("rediss://127.0.0.1:{}", self.port())
    }

    /// The URL with credentials. An empty `user` is the default user.
    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!("rediss://{user}:{password}@127.0.0.1:{}", self.port())
    }

    /// Who signed the server's certificate, and issues those of its clients.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// The process, to run commands on, add users to, kill or freeze.
    pub fn server(&self) -> &RedisServer {
        &self.server
    }
}
