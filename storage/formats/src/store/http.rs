//! Files on a web server or on `damson fileserver`.

use std::ops::Range;

use damson_types::{Error, Result, SqlState};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::client::Client;
use super::{Entry, Store};
use crate::compression::Stream;

/// Asks `damson fileserver` for the files that a path names, as JSON pairs of a path and a size.
pub const LISTING_QUERY: &str = "?list";

const GPFDIST_PORT: u16 = 8080;
const PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');

const MAX_REDIRECTS: u32 = 10;

/// A path is a whole URL, which names one file.
pub struct WebServer(Client);

impl WebServer {
    pub fn new() -> WebServer {
        WebServer(Client::new(MAX_REDIRECTS))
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
            .agent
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
        let (name, url) = (public_url(url), url.to_owned());
        self.0.get(name, move || url.clone(), range)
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
            client: Client::new(MAX_REDIRECTS),
            authority: if has_port { authority.to_owned() } else { format!("{authority}:{GPFDIST_PORT}") },
        }
    }

    fn get(&self, path: &str, query: &str, range: Option<Range<u64>>) -> Result<Stream> {
        let url = format!("http://{}{}{query}", self.authority, utf8_percent_encode(path, PATH));
        self.client.get(format!("gpfdist://{}{path}", self.authority), move || url.clone(), range)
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
