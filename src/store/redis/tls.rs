//! Certificates for `rediss://`.

use redis::{ConnectionInfo, RedisResult};

use crate::error::ConfigError;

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
    /// `wanted` is whether the URL asks for TLS.
    pub(super) fn check(&self, wanted: bool) -> Result<(), ConfigError> {
        use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

        let (chain, key) = self
            .identity
            .as_ref()
            .map(|(chain, key)| (chain, key))
            .unzip();
        for (setting, pem) in [("tls_ca", self.ca.as_ref()), ("tls_identity", chain)] {
            // redis-rs takes text without a certificate as an empty list, and fails on connecting.
            let problem = match pem {
                Some(_) if !wanted => "the Redis URL must start with rediss to use it",
                Some(pem) if CertificateDer::from_pem_slice(pem).is_err() => {
                    "it holds no PEM certificate"
                }
                _ => continue,
            };
            return Err(ConfigError::new(setting, problem));
        }
        if key.is_some_and(|pem| PrivateKeyDer::from_pem_slice(pem).is_err()) {
            return Err(ConfigError::new(
                "tls_identity",
                "it holds no PEM private key",
            ));
        }
        Ok(())
    }

    pub(super) fn client(&self, info: ConnectionInfo) -> RedisResult<redis::Client> {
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
    pub(super) fn check(&self, wanted: bool) -> Result<(), ConfigError> {
        if wanted {
            let problem = "rediss:// needs the feature `tls` of tower-cache-aside";
            return Err(ConfigError::new("Redis URL", problem));
        }
        Ok(())
    }

    pub(super) fn client(&self, info: ConnectionInfo) -> RedisResult<redis::Client> {
        redis::Client::open(info)
    }
}
