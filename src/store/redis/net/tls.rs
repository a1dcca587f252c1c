//! TLS for `rediss://`, and which certificates it accepts.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
    },
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio::{net::TcpStream, task::spawn_blocking};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{
    error::ConfigError,
    store::redis::url::{Address, Url},
};

type Signed = Result<HandshakeSignatureValid, Error>;

/// The builder's PEM text.
#[derive(Clone, Default)]
pub(crate) struct Pem {
    /// Replaces the system's roots.
    pub ca: Option<Vec<u8>>,
    /// A client certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// Accepts a certificate that is itself trusted, or that a trusted authority issued for any of
/// `names`.
#[derive(Debug, Clone)]
pub(super) struct Tls {
    config: ClientConfig,
    algorithms: WebPkiSupportedAlgorithms,
    /// From `tls_ca`: authorities, or servers' own certificates.
    trusted: Arc<[CertificateDer<'static>]>,
    /// Loaded by the first dial, since building a cache reads no files.
    roots: Arc<OnceLock<RootCertStore>>,
    names: Vec<ServerName<'static>>,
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
        let chain = (pem.identity.as_ref()).map(|(chain, _)| certificates("tls_identity", chain));
        let (chain, true) = (chain.transpose()?, url.tls) else {
            return Ok(None);
        };
        let config = ClientConfig::builder_with_provider(provider()?)
            .with_safe_default_protocol_versions()
            .map_err(|error| ConfigError::new("Redis URL", error))?
            .with_root_certificates(RootCertStore::empty());
        let config = match chain.zip(pem.identity.as_ref()) {
            Some((chain, (_, key))) => PrivateKeyDer::from_pem_slice(key)
                .map_err(|_| "it holds no PEM private key".to_owned())
                .and_then(|key| config.with_client_auth_cert(chain, key).map_err(explain))
                .map_err(|problem| ConfigError::new("tls_identity", problem))?,
            None => config.with_no_client_auth(),
        };
        Ok(Some(Self {
            algorithms: config.crypto_provider().signature_verification_algorithms,
            config,
            trusted: trusted.into(),
            roots: Arc::default(),
            names: url.seeds.iter().filter_map(name).collect(),
            insecure: url.insecure,
        }))
    }

    /// If the system has no roots, the next dial looks again.
    pub async fn load_roots(&self) -> io::Result<()> {
        if self.insecure || self.roots.get().is_some() {
            return Ok(());
        }
        let mut certificates = self.trusted.to_vec();
        if certificates.is_empty() {
            let system = spawn_blocking(rustls_native_certs::load_native_certs);
            certificates = system.await?.certs;
        }
        if certificates.is_empty() {
            let advice = "the system has no root certificates: install them, or use tls_ca";
            return Err(io::Error::other(advice));
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let _ = self.roots.set(roots);
        Ok(())
    }

    pub async fn connect(
        &self,
        to: &Address,
        stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        // A cluster or sentinel often announces addresses, while the certificate names only the
        // endpoint that the user was given.
        let own = name(to).ok_or_else(|| io::Error::other("TLS allows no such host name"))?;
        let mut verifier = self.clone();
        verifier.names.retain(|_| !self.names.contains(&own));
        verifier.names.insert(0, own.clone());
        let is_dns = |name: &&ServerName| matches!(name, ServerName::DnsName(_));
        let indicated = verifier.names.iter().find(is_dns).cloned().unwrap_or(own);
        let mut config = self.config.clone();
        (config.dangerous()).set_certificate_verifier(Arc::new(verifier));
        TlsConnector::from(Arc::new(config))
            .connect(indicated, stream)
            .await
            .map_err(|error| io::Error::other(explain(error)))
    }

    /// Where any certificate will do, its signature proves nothing, and one of X.509 v1 could not
    /// be read for the check.
    fn signed(&self, verify: impl FnOnce(&WebPkiSupportedAlgorithms) -> Signed) -> Signed {
        match self.insecure {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => verify(&self.algorithms),
        }
    }
}

fn explain(error: impl ToString) -> String {
    let text = error.to_string();
    if !text.contains("UnsupportedCertVersion") {
        return text;
    }
    "the certificate is X.509 v1, and rustls takes only v3. To make one, add \
     `-extfile <(echo subjectAltName=DNS:your.host)` to `openssl x509 -req`"
        .to_owned()
}

fn name(address: &Address) -> Option<ServerName<'static>> {
    match address {
        Address::Tcp(host, _) => host.clone().try_into().ok(),
        _ => None,
    }
}

/// The process's default provider. The feature `tls` makes that ring, unless there is one already.
fn provider() -> Result<Arc<CryptoProvider>, ConfigError> {
    #[cfg(feature = "tls")]
    #[allow(
        deprecated,
        reason = "ring builds without further tools, and an application can install another"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let problem = "rediss:// needs a rustls provider: call `install_default` on one first, \
        or use the feature `tls` of tower-cache-aside";
    let provider = CryptoProvider::get_default().cloned();
    provider.ok_or_else(|| ConfigError::new("Redis URL", problem))
}

impl ServerCertVerifier for Tls {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        indicated: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.insecure && !self.trusted.iter().any(|pinned| pinned == shown) {
            let (shown, known) = (ParsedCertificate::try_from(shown)?, self.algorithms.all);
            let roots = self.roots.get().ok_or(CertificateError::UnknownIssuer)?;
            verify_server_cert_signed_by_trust_anchor(&shown, roots, chain, now, known)?;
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
    ) -> Signed {
        self.signed(|known| verify_tls12_signature(message, certificate, signed, known))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        self.signed(|known| verify_tls13_signature(message, certificate, signed, known))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
