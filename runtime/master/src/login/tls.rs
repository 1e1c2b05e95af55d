//! The certificate that clients see.

use std::path::Path;
use std::sync::Arc;

use damson_control::{Process, write_private};
use damson_types::{Error, Result, SqlState};
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

const CERTIFICATE_FILE: &str = "server.crt";
const KEY_FILE: &str = "server.key";

#[derive(Clone)]
pub struct Tls {
    pub acceptor: TlsAcceptor,
    /// Knows the certificate, to which a client may bind its proof of the password.
    pub scram: ScramServerAuth,
}

/// `None` if only this machine can connect and nobody asked for TLS. Without a configured certificate, the
/// master makes and keeps its own.
pub fn load(process: &Process, loopback_only: bool) -> Result<Option<Tls>> {
    let config = &process.config.master;
    let (certificate, key) = match (&config.tls_certificate, &config.tls_key) {
        (Some(certificate), Some(key)) => (process.directory.join(certificate), process.directory.join(key)),
        (None, None) if loopback_only && config.require_tls != Some(true) => return Ok(None),
        (None, None) => {
            let paths = (process.directory.join(CERTIFICATE_FILE), process.directory.join(KEY_FILE));
            if !paths.0.exists() {
                let names = ["localhost".to_string(), config.listen.machine.clone()];
                let made = rcgen::generate_simple_self_signed(names).map_err(unusable(&paths.0))?;
                write_private(&paths.1, made.signing_key.serialize_pem().as_bytes())?;
                write_private(&paths.0, made.cert.pem().as_bytes())?;
            }
            paths
        }
        _ => {
            return Err(Error::new(
                SqlState::CONFIG_FILE_ERROR,
                "tls_certificate and tls_key must be set together",
            ));
        }
    };
    let (pem, mut scram) =
        (std::fs::read(&certificate).map_err(unusable(&certificate))?, ScramServerAuth::new());
    scram.configure_certificate(&pem).map_err(unusable(&certificate))?;
    let chain: Result<_, _> = CertificateDer::pem_slice_iter(&pem).collect();
    let chain: Vec<_> = chain.map_err(unusable(&certificate))?;
    let secret = PrivateKeyDer::from_pem_file(&key).map_err(unusable(&key))?;
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    let server = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(chain, secret)
        .map_err(unusable(&certificate))?;
    Ok(Some(Tls { acceptor: Arc::new(server).into(), scram }))
}

fn unusable<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Error {
    move |error| {
        Error::new(SqlState::CONFIG_FILE_ERROR, format!("cannot use {} for TLS: {error}", path.display()))
    }
}
