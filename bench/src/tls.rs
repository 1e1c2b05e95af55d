//! TLS for clients of the PostgreSQL protocol.
//!
//! As with psql, the server's certificate is checked only if `PGSSLROOTCERT` names a file of trusted ones.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::{Config, Host, SslMode};
pub use tokio_postgres_rustls::MakeRustlsConnect as Connector;

/// Reads a URL. Unless it says otherwise, a server on another machine must use TLS.
pub fn config(url: &str) -> Result<Config> {
    let mut config: Config = url.parse()?;
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    };
    if !url.contains("sslmode=") && !config.get_hosts().iter().all(is_local) {
        config.ssl_mode(SslMode::Require);
    }
    Ok(config)
}

pub fn connector() -> Result<Connector> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it keeps the build simple")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let trusted = match std::env::var_os("PGSSLROOTCERT") {
        Some(path) => {
            let certificates: Vec<_> =
                CertificateDer::pem_file_iter(path).and_then(Iterator::collect).context("PGSSLROOTCERT")?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates.iter().cloned());
            Some((
                certificates,
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?,
            ))
        }
        None => None,
    };
    let verifier = Arc::new(Verifier { provider: provider.clone(), trusted });
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(Connector::new(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()))
}

/// Accepts a trusted certificate itself, as a master's own is, or one issued by it for the server's name.
#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    trusted: Option<(Vec<CertificateDer<'static>>, Arc<WebPkiServerVerifier>)>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.trusted {
            Some((known, issuers)) if !known.contains(certificate) => {
                issuers.verify_server_cert(certificate, chain, name, ocsp, now)
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
