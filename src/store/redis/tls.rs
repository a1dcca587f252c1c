//! Certificates for `rediss://`.

use redis::{ConnectionInfo, RedisResult};

/// PEM text. Not `Debug`: it may hold a private key.
#[derive(Clone, Default)]
pub(crate) struct Tls {
    /// Replaces the system's roots.
    #[cfg(feature = "tls")]
    pub ca: Option<Vec<u8>>,
    /// A client certificate chain and its key.
    #[cfg(feature = "tls")]
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

#[cfg(feature = "tls")]
impl Tls {
    pub(super) fn is_set(&self) -> bool {
        self.ca.is_some() || self.identity.is_some()
    }

    pub(super) fn client(&self, info: ConnectionInfo) -> RedisResult<redis::Client> {
        use rustls::pki_types::{CertificateDer, pem::PemObject};

        // redis-rs takes text without any certificate as an empty list, and fails only on connecting.
        let mut lists = self
            .ca
            .iter()
            .chain(self.identity.iter().map(|(chain, _)| chain));
        if lists.any(|pem| CertificateDer::from_pem_slice(pem).is_err()) {
            return Err((
                redis::ErrorKind::InvalidClientConfig,
                "no PEM certificate was found",
            )
                .into());
        }
        // redis-rs uses the process's default provider, and rustls panics if it has to choose one
        // of two. One that the application installed before stays.
        #[allow(
            deprecated,
            reason = "ring builds without further tools; see above for another"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client_tls =
            self.identity
                .clone()
                .map(|(client_cert, client_key)| redis::ClientTlsConfig {
                    client_cert,
                    client_key,
                });
        redis::Client::build_with_tls(
            info,
            redis::TlsCertificates {
                client_tls,
                root_cert: self.ca.clone(),
            },
        )
    }
}

#[cfg(not(feature = "tls"))]
impl Tls {
    pub(super) fn is_set(&self) -> bool {
        false
    }

    pub(super) fn client(&self, _: ConnectionInfo) -> RedisResult<redis::Client> {
        let problem = "rediss:// needs the feature `tls` of tower-cache-aside";
        Err((redis::ErrorKind::InvalidClientConfig, problem).into())
    }
}
