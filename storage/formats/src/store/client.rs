//! The HTTP client of S3 and of web servers. It repeats what may pass, and never mixes two versions of a file.

use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use damson_types::{Error, Result, SqlState};
use ureq::http::Response;
use ureq::tls::TlsConfig;
use ureq::{Agent, Body, BodyReader};

use crate::compression::Stream;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

/// How long a server may be silent.
const PATIENCE: Duration = Duration::from_secs(60);

/// S3 expects clients to repeat a request that failed. These are the pauses before each repeat.
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

const CHANGED: &str = "the file changed while it was being read";

#[derive(Clone)]
pub struct Client {
    pub agent: Agent,
    /// The `ETag` of each file that has been read in parts.
    versions: Arc<Mutex<HashMap<String, String>>>,
}

impl Client {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it keeps the build simple")]
    pub fn new(max_redirects: u32) -> Client {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(max_redirects)
            .timeout_resolve(Some(CONNECT_PATIENCE))
            .timeout_connect(Some(CONNECT_PATIENCE))
            .timeout_per_read(Some(PATIENCE))
            .timeout_per_write(Some(PATIENCE));
        Client { agent: config.build().into(), versions: Arc::default() }
    }

    /// Errors name `name`, since a URL may hold a signature. As that expires, `url` makes one for each request.
    pub fn get(
        &self,
        name: String,
        url: impl Fn() -> String + Send + 'static,
        range: Option<Range<u64>>,
    ) -> Result<Stream> {
        let response = self.request(&name, &url(), range.as_ref())?;
        let version = header(&response, "ETag").map(str::to_owned);
        if let (Some(_), Some(version)) = (&range, &version) {
            let mut versions = self.versions.lock().expect("nothing panics under the lock");
            if versions.entry(name.clone()).or_insert_with(|| version.clone()) != version {
                return Err(Error::new(SqlState::IO_ERROR, format!("{name}: {CHANGED}")));
            }
        }
        let rest = range.or(response.body().content_length().map(|length| 0..length));
        let body = response.into_body().into_reader();
        Ok(match rest.zip(version) {
            Some((rest, version)) => {
                Box::new(Download { client: self.clone(), name, url, version, rest, body })
            }
            None => Box::new(body),
        })
    }

    fn request(&self, name: &str, url: &str, range: Option<&Range<u64>>) -> Result<Response<Body>> {
        let response = send(name, || match range {
            Some(Range { start, end }) => {
                self.agent.get(url).header("Range", format!("bytes={start}-{}", end - 1)).call()
            }
            None => self.agent.get(url).call(),
        })?;
        if range.is_some() && response.status() != 206 {
            let message = format!("{name}: the server does not send parts of a file");
            return Err(Error::new(SqlState::IO_ERROR, message));
        }
        Ok(response)
    }
}

/// Goes on where it was if the connection breaks, as it does when a server tires of a slow reader.
struct Download<Url> {
    client: Client,
    name: String,
    url: Url,
    version: String,
    rest: Range<u64>,
    body: BodyReader<'static>,
}

impl<Url: Fn() -> String> Read for Download<Url> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            let error = match self.body.read(buffer) {
                // A server may send less of a range than it was asked for.
                Ok(0) if !buffer.is_empty() && !self.rest.is_empty() => io::ErrorKind::UnexpectedEof.into(),
                Ok(count) => {
                    self.rest.start += count as u64;
                    return Ok(count);
                }
                Err(_) if self.rest.is_empty() => return Ok(0),
                Err(error) => error,
            };
            let Some(pause) = pauses.next() else { return Err(error) };
            thread::sleep(pause);
            let response = self.client.request(&self.name, &(self.url)(), Some(&self.rest)).or(Err(error))?;
            if header(&response, "ETag") != Some(&self.version) {
                return Err(io::Error::other(CHANGED));
            }
            self.body = response.into_body().into_reader();
        }
    }
}

/// Makes the request until it succeeds, fails for a lasting reason, or has been made often enough.
pub fn send(name: &str, request: impl Fn() -> Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
    let mut pauses = RETRY_PAUSES.into_iter();
    loop {
        let (error, may_pass) = match request() {
            Ok(response) if response.status().is_success() => return Ok(response),
            Ok(response) => refusal(name, response),
            Err(error) => (Error::new(SqlState::IO_ERROR, format!("{name}: {error}")), true),
        };
        thread::sleep(pauses.next().filter(|_| may_pass).ok_or(error)?);
    }
}

/// The error, and whether it may pass.
fn refusal(name: &str, mut response: Response<Body>) -> (Error, bool) {
    let status = response.status();
    let state = if status == 404 { SqlState::UNDEFINED_FILE } else { SqlState::IO_ERROR };
    let mut error = Error::new(state, format!("{name}: the server answered {status}"));
    // S3 says why in a word. The rest of its answer can repeat the request's signature.
    let body = response.body_mut().with_config().limit(64 << 10).read_to_string().unwrap_or_default();
    let code = body.split_once("<Code>").and_then(|(_, rest)| Some(rest.split_once("</Code>")?.0));
    error.detail = code.map(str::to_owned);
    error.hint = header(&response, "x-amz-bucket-region")
        .filter(|_| matches!(status.as_u16(), 301 | 307 | 400))
        .map(|region| format!("The bucket is in {region}: add region={region} to the location."));
    (error, matches!(status.as_u16(), 408 | 429 | 500 | 502..=504) || code == Some("RequestTimeout"))
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
