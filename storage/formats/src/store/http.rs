//! Files on a web server or on `damson fileserver`, and the HTTP client that S3 uses too.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use damson_types::{Error, Result, SqlState};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Response;
use ureq::tls::TlsConfig;
use ureq::{Agent, Body};

use super::{Entry, Store};
use crate::compression::Stream;

/// Asks `damson fileserver` for the files that a path names, as JSON pairs of a path and a size.
pub const LISTING_QUERY: &str = "?list";

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

/// How long a server may be silent.
const PATIENCE: Duration = Duration::from_secs(60);

const GPFDIST_PORT: u16 = 8080;
const PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');

pub struct Client(pub Agent);

impl Client {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it keeps the build simple")]
    pub fn new() -> Client {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .timeout_resolve(Some(CONNECT_PATIENCE))
            .timeout_connect(Some(CONNECT_PATIENCE))
            .timeout_per_read(Some(PATIENCE))
            .timeout_per_write(Some(PATIENCE));
        Client(config.build().into())
    }

    /// Errors name `name`, since a URL may hold a signature.
    pub fn get(&self, name: &str, url: &str, range: Option<Range<u64>>) -> Result<Stream> {
        let mut request = self.0.get(url);
        if let Some(range) = &range {
            request = request.header("Range", format!("bytes={}-{}", range.start, range.end - 1));
        }
        let response = checked(name, request.call())?;
        if range.is_some() && response.status() != 206 {
            return Err(Error::new(
                SqlState::IO_ERROR,
                format!("{name}: the server does not send parts of a file"),
            ));
        }
        Ok(Box::new(response.into_body().into_reader()))
    }
}

pub fn checked(name: &str, outcome: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
    let mut response = outcome.map_err(|error| Error::new(SqlState::IO_ERROR, format!("{name}: {error}")))?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let state = if status == 404 { SqlState::UNDEFINED_FILE } else { SqlState::IO_ERROR };
    let error = Error::new(state, format!("{name}: the server answered {status}"));
    // S3 says why in a word. The rest of its answer can repeat the request's signature.
    let body = response.body_mut().with_config().limit(64 << 10).read_to_string().unwrap_or_default();
    match body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")) {
        Some((code, _)) => Err(error.detail(code)),
        None => Err(error),
    }
}

/// A path is a whole URL, which names one file.
pub struct WebServer(Client);

impl WebServer {
    pub fn new() -> WebServer {
        WebServer(Client::new())
    }
}

/// Without the query and the user's password, which may be secrets.
pub fn public_url(url: &str) -> String {
    let url = url.split('?').next().unwrap_or(url);
    match url.split_once("://").and_then(|(scheme, rest)| {
        Some((scheme, rest.split_once('@').filter(|(user, _)| !user.contains('/'))?))
    }) {
        Some((scheme, (_, rest))) => format!("{scheme}://{rest}"),
        None => url.to_owned(),
    }
}

impl Store for WebServer {
    /// A server that refuses `HEAD` may still answer `GET`.
    fn list(&self, url: &str) -> Result<Vec<Entry>> {
        let response = self
            .0
            .0
            .head(url)
            .call()
            .map_err(|error| Error::new(SqlState::IO_ERROR, format!("{}: {error}", public_url(url))))?;
        let length = response.headers().get("Content-Length").filter(|_| response.status().is_success());
        Ok(vec![Entry {
            path: url.to_owned(),
            bytes: length.and_then(|length| length.to_str().ok()?.parse().ok()),
        }])
    }

    fn open(&self, url: &str, range: Option<Range<u64>>) -> Result<Stream> {
        self.0.get(&public_url(url), url, range)
    }

    fn put(&self, _: &str, _: &[u8]) -> Result<()> {
        Err(Error::unsupported("writing to a web server"))
    }
}

pub struct FileServer {
    client: Client,
    authority: String,
}

impl FileServer {
    pub fn new(authority: &str) -> FileServer {
        let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        FileServer {
            client: Client::new(),
            authority: if has_port { authority.to_owned() } else { format!("{authority}:{GPFDIST_PORT}") },
        }
    }

    fn get(&self, path: &str, query: &str, range: Option<Range<u64>>) -> Result<Stream> {
        let url = format!("http://{}{}{query}", self.authority, utf8_percent_encode(path, PATH));
        self.client.get(&format!("gpfdist://{}{path}", self.authority), &url, range)
    }
}

impl Store for FileServer {
    fn list(&self, pattern: &str) -> Result<Vec<Entry>> {
        let stranger =
            |_| Error::new(SqlState::IO_ERROR, format!("{} is not a `damson fileserver`", self.authority));
        let listing = std::io::BufReader::new(self.get(pattern, LISTING_QUERY, None)?);
        let files: Vec<(String, u64)> = serde_json::from_reader(listing).map_err(stranger)?;
        Ok(files.into_iter().map(|(path, bytes)| Entry { path, bytes: Some(bytes) }).collect())
    }

    fn open(&self, path: &str, range: Option<Range<u64>>) -> Result<Stream> {
        self.get(path, "", range)
    }

    fn put(&self, _: &str, _: &[u8]) -> Result<()> {
        Err(Error::unsupported("writing to gpfdist://"))
    }
}
