//! TLS for `rediss://`, and which certificates it accepts.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{error::ConfigError, store::redis::url::Url};

/// The builder's PEM text.
#[derive(Clone, Default)]
pub(crate) struct Pem {
    /// Replaces the system's roots.
    pub ca: Option<Vec<u8>>,
    /// A client certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

#[derive(Debug)]
pub(super) struct Tls {
    provider: Arc<CryptoProvider>,
    /// From `tls_ca`: authorities, or servers' own certificates.
    trusted: Vec<CertificateDer<'static>>,
    /// Made on first use, since building a cache reads no files.
    roots: OnceLock<RootCertStore>,
    identity: Option<Arc<SingleCertAndKey>>,
    url_hosts: Vec<ServerName<'static>>,
    insecure: bool,
}

impl Tls {
    /// `None` if the URL asks for no TLS.
    pub fn new(url: &Url, pem: &Pem) -> Result<Option<Self>, ConfigError> {
        let certificates = |setting, pem: &[u8]| {
            let problem = match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
                _ if !url.tls => "the Redis URL must start with rediss to use it",
                Ok(certificates) if !certificates.is_empty() => return Ok(certificates),
                _ => "it holds no PEM certificate",
            };
            Err(ConfigError::new(setting, problem))
        };
        let trusted = pem.ca.as_ref().map(|ca| certificates("tls_ca", ca));
        let trusted = trusted.transpose()?.unwrap_or_default();
        let mut identity = None;
        if let Some((chain, key)) = &pem.identity {
            let chain = certificates("tls_identity", chain)?;
            let key = PrivateKeyDer::from_pem_slice(key)
                .map_err(|_| ConfigError::new("tls_identity", "it holds no PEM private key"))?;
            let key = CertifiedKey::from_der(chain, key, &provider())
                .map_err(|error| ConfigError::new("tls_identity", error))?;
            identity = Some(Arc::new(key.into()));
        }
        let hosts = url.seeds.iter().filter_map(|seed| name(seed.host()?).ok());
        Ok(url.tls.then(|| Self {
            provider: provider(),
            trusted,
            roots: OnceLock::new(),
            identity,
            url_hosts: hosts.collect(),
            insecure: url.insecure,
        }))
    }

    pub async fn connect(
        self: &Arc<Self>,
        host: &str,
        stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        // A cluster or sentinel often announces addresses, while the certificate names only the
        // endpoint that the user was given.
        let own = name(host)?;
        let mut names = vec![own.clone()];
        if !self.url_hosts.contains(&own) {
            names.extend_from_slice(&self.url_hosts);
        }
        let is_dns = |name: &&ServerName| matches!(name, ServerName::DnsName(_));
        let indicated = names.iter().find(is_dns).cloned().unwrap_or(own);
        let tls = self.clone();
        let config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { tls, names }));
        let config = match &self.identity {
            Some(identity) => config.with_client_cert_resolver(identity.clone()),
            None => config.with_no_client_auth(),
        };
        TlsConnector::from(Arc::new(config))
            .connect(indicated, stream)
            .await
    }

    fn roots(&self) -> &RootCertStore {
        self.roots.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(match &self.trusted[..] {
                [] => rustls_native_certs::load_native_certs().certs,
                trusted => trusted.to_vec(),
            });
            roots
        })
    }
}

fn name(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host.to_owned()).map_err(io::Error::other)
}

/// The process's default provider, which is ring unless the application installed another before.
fn provider() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "ring builds without further tools, and an application can install another"
    )]
    let ring = rustls::crypto::ring::default_provider;
    let _ = ring().install_default();
    CryptoProvider::get_default().map_or_else(|| Arc::new(ring()), Arc::clone)
}

/// Accepts a certificate that is itself trusted, or that a trusted authority issued for any of
/// `names`.
#[derive(Debug)]
struct Verifier {
    tls: Arc<Tls>,
    /// Never empty.
    names: Vec<ServerName<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        indicated: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let tls = &self.tls;
        if !tls.insecure && !tls.trusted.iter().any(|pinned| pinned == shown) {
            let shown = ParsedCertificate::try_from(shown)?;
            let algorithms = tls.provider.signature_verification_algorithms.all;
            let roots = tls.roots();
            verify_server_cert_signed_by_trust_anchor(
                &shown,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
            let fits = |name| verify_server_name(&shown, name);
            if !self.names.iter().any(|name| fits(name).is_ok()) {
                fits(indicated)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.tls.provider.signature_verification_algorithms;
        verify_tls12_signature(message, certificate, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.tls.provider.signature_verification_algorithms;
        verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let algorithms = &self.tls.provider.signature_verification_algorithms;
        algorithms.supported_schemes()
    }
}
