//! A cluster's keys. Its own authority signs a client certificate for the master and a server certificate for
//! each host, so a host accepts only its master, and cannot pose as the master to another host.

use std::sync::Arc;

use damson_types::{Error, Result};
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};

use crate::MASTER_NAME;
use crate::config::invalid;

/// Stays in the directory where the cluster was made. It issues keys for a new host, or for a rebuilt master.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    /// The administrator's first password.
    pub password: String,
    secret: String,
    certificate: String,
    key: String,
}

/// One process's keys.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    /// `MASTER_NAME`, or a host's name.
    pub name: String,
    /// The administrator's first password. Only the master has it.
    pub password: Option<String>,
    secret: String,
    authority: String,
    certificate: String,
    key: String,
}

impl Authority {
    pub fn generate() -> Result<Authority> {
        let key = KeyPair::generate().map_err(bad_keys)?;
        let certificate = authority_parameters().self_signed(&key).map_err(bad_keys)?.pem();
        Ok(Authority {
            password: random_hex(16)?,
            secret: random_hex(32)?,
            certificate,
            key: key.serialize_pem(),
        })
    }

    pub fn issue(&self, name: &str) -> Result<Credentials> {
        let is_master = name == MASTER_NAME;
        let issuer = Issuer::new(authority_parameters(), KeyPair::from_pem(&self.key).map_err(bad_keys)?);
        let mut parameters = CertificateParams::new([subject(name)]).map_err(bad_keys)?;
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.extended_key_usages = vec![match is_master {
            true => ExtendedKeyUsagePurpose::ClientAuth,
            false => ExtendedKeyUsagePurpose::ServerAuth,
        }];
        let key = KeyPair::generate().map_err(bad_keys)?;
        Ok(Credentials {
            name: name.into(),
            password: is_master.then(|| self.password.clone()),
            secret: self.secret.clone(),
            authority: self.certificate.clone(),
            certificate: parameters.signed_by(&key, &issuer).map_err(bad_keys)?.pem(),
            key: key.serialize_pem(),
        })
    }
}

impl Credentials {
    /// The secret from which the interconnect derives its keys.
    pub fn secret(&self) -> Result<[u8; 32]> {
        let mut secret = [0; 32];
        hex::decode_to_slice(&self.secret, &mut secret).map_err(bad_keys)?;
        Ok(secret)
    }

    /// Tells clusters apart. It is no secret.
    pub fn cluster_id(&self) -> String {
        short_digest(self.authority.trim())
    }

    pub(crate) fn client_config(&self) -> Result<Arc<ClientConfig>> {
        let (chain, key) = self.identity()?;
        let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(VERSIONS);
        let builder = builder.map_err(bad_keys)?.with_root_certificates(self.roots()?);
        Ok(Arc::new(builder.with_client_auth_cert(chain, key).map_err(bad_keys)?))
    }

    pub(crate) fn server_config(&self) -> Result<Arc<ServerConfig>> {
        let (chain, key) = self.identity()?;
        let verifier = WebPkiClientVerifier::builder_with_provider(self.roots()?, provider()).build();
        let builder = ServerConfig::builder_with_provider(provider()).with_protocol_versions(VERSIONS);
        let builder = builder.map_err(bad_keys)?.with_client_cert_verifier(verifier.map_err(bad_keys)?);
        let mut config = builder.with_single_cert(chain, key).map_err(bad_keys)?;
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }

    fn identity(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).map_err(bad_keys)?;
        Ok((vec![certificate], PrivateKeyDer::from_pem_slice(self.key.as_bytes()).map_err(bad_keys)?))
    }

    fn roots(&self) -> Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        let authority = CertificateDer::from_pem_slice(self.authority.as_bytes()).map_err(bad_keys)?;
        roots.add(authority).map_err(bad_keys)?;
        Ok(Arc::new(roots))
    }
}

const VERSIONS: &[&rustls::SupportedProtocolVersion] = &[&rustls::version::TLS13];

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it keeps the build simple")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn authority_parameters() -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.distinguished_name.push(DnType::CommonName, "Damson cluster authority");
    parameters
}

/// A process's name need not be a valid DNS name, so its certificate carries a digest of it.
fn subject(name: &str) -> String {
    format!("p{}.damson", short_digest(name))
}

pub(crate) fn server_name(host: &str) -> ServerName<'static> {
    ServerName::try_from(subject(host)).expect("a subject is a valid DNS name")
}

fn short_digest(text: &str) -> String {
    hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..16])
}

fn random_hex(length: usize) -> Result<String> {
    let mut bytes = vec![0; length];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::internal("the system gave no random bytes"))?;
    Ok(hex::encode(bytes))
}

fn bad_keys(error: impl std::fmt::Display) -> Error {
    invalid(format!("the cluster's keys are not usable: {error}"))
}
