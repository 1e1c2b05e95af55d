//! The SCRAM-SHA-256 exchange, with channel binding under TLS.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use damson_types::{Error, Result, SqlState};
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, ScramServerAuth};
use ring::hmac;

use super::{MAX_LOGIN_BYTES, Tls};
use crate::wire::backend::{self, Authentication};
use crate::wire::{Client, frontend, violation};

const MECHANISM: &str = "SCRAM-SHA-256";
const BOUND_MECHANISM: &str = "SCRAM-SHA-256-PLUS";

/// A role that does not exist, or has no password, gets a made-up salt and the same error as a wrong password.
pub async fn check(
    client: &Client,
    tls: Option<&Tls>,
    user: &str,
    verifier: Option<&str>,
    cluster_secret: &[u8],
) -> Result<()> {
    let secret = verifier.and_then(parse_verifier).unwrap_or_else(|| decoy(user, cluster_secret));
    let (scram, offer) = match tls {
        Some(tls) => (tls.scram.clone(), format!("{BOUND_MECHANISM}\0{MECHANISM}\0\0")),
        None => (ScramServerAuth::new(), format!("{MECHANISM}\0\0")),
    };
    let first = ask(client, Authentication::Sasl, offer.as_bytes()).await?;
    let (chosen, first) = frontend::sasl_initial_response(&first)?;
    if chosen != if first.starts_with(b"p=") { BOUND_MECHANISM } else { MECHANISM } {
        return Err(violation("client selected an invalid SASL authentication mechanism"));
    }
    let (challenge, exchange) = scram
        .on_client_first_message_with_secret(first, secret)
        .map_err(|_| violation("malformed SCRAM message"))?;
    let proof = ask(client, Authentication::SaslContinue, challenge.as_bytes()).await?;
    let signature = exchange.on_client_final_message(&proof).map_err(|_| {
        Error::new(SqlState::INVALID_PASSWORD, format!("password authentication failed for user \"{user}\""))
    })?;
    backend::authentication(&mut client.output(), Authentication::SaslFinal, signature.as_bytes());
    Ok(())
}

async fn ask(client: &Client, step: Authentication, data: &[u8]) -> Result<bytes::Bytes> {
    backend::authentication(&mut client.output(), step, data);
    client.flush().await?;
    match client.read(MAX_LOGIN_BYTES).await? {
        (b'p', body) => Ok(body),
        (tag, _) => Err(violation(format!("expected SASL response, got message type {tag}"))),
    }
}

fn parse_verifier(text: &str) -> Option<ScramSecret> {
    let [MECHANISM, iterations, salt, stored_key, server_key] =
        text.split(['$', ':']).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    Some(ScramSecret::Verifier {
        iterations: iterations.parse().ok()?,
        salt: STANDARD.decode(salt).ok()?,
        stored_key: STANDARD.decode(stored_key).ok()?,
        server_key: STANDARD.decode(server_key).ok()?,
    })
}

fn decoy(user: &str, cluster_secret: &[u8]) -> ScramSecret {
    let salt =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, cluster_secret), format!("salt of {user}").as_bytes());
    let key = || rand::random::<[u8; 32]>().to_vec();
    ScramSecret::Verifier {
        salt: salt.as_ref()[..16].into(),
        iterations: SCRAM_ITERATIONS,
        stored_key: key(),
        server_key: key(),
    }
}
