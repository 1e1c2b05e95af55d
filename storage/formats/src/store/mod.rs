//! The places where files are kept: a file system, an S3 bucket or a web server. Every call blocks.

mod client;
mod http;
mod local;
mod s3;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use damson_types::{Error, Result, SqlState};
pub use http::{LISTING_QUERY, public_url};
pub use local::Local;

use crate::compression::Stream;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub path: String,
    /// A web server may not say.
    pub bytes: Option<u64>,
}

pub trait Store: Send + Sync {
    /// The files that a path names, in order: itself, those that its wildcards match, or those under it.
    fn list(&self, pattern: &str) -> Result<Vec<Entry>>;

    /// Fails with `UNDEFINED_FILE` if there is none. A range is not empty.
    fn open(&self, path: &str, range: Option<Range<u64>>) -> Result<Stream>;

    /// Makes a durable file, which appears whole or not at all.
    fn put(&self, path: &str, bytes: &[u8]) -> Result<()>;

    fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path, range)?.read_to_end(&mut bytes).map_err(|error| failed(path, error))?;
        Ok(bytes)
    }
}

#[derive(Clone)]
pub struct Location {
    pub store: Arc<dyn Store>,
    pub path: String,
    /// Set for a file system: the machine that the location names, which may be empty.
    pub machine: Option<String>,
}

impl Location {
    /// Reads a URL. Text without a scheme is a path on this machine.
    pub fn parse(text: &str) -> Result<Location> {
        let Some((scheme, rest)) = text.split_once("://") else {
            return Ok(Location {
                store: Arc::new(Local),
                path: text.to_owned(),
                machine: Some(String::new()),
            });
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let remote = |store: Arc<dyn Store>, path: String| Ok(Location { store, path, machine: None });
        match scheme {
            "file" => {
                let machine = authority.split(':').next().map(str::to_owned);
                Ok(Location { store: Arc::new(Local), path: path.to_owned(), machine })
            }
            "s3" => s3::Bucket::parse(rest).and_then(|(bucket, key)| remote(Arc::new(bucket), key)),
            "http" | "https" => remote(Arc::new(http::WebServer::new()), text.to_owned()),
            "gpfdist" => remote(Arc::new(http::FileServer::new(authority)), path.to_owned()),
            _ => Err(Error::unsupported(format!("the scheme {scheme}://"))),
        }
    }

    /// The path of a file under this location.
    pub fn child(&self, name: &str) -> String {
        if self.path.is_empty() {
            name.to_owned()
        } else {
            format!("{}/{name}", self.path.trim_end_matches('/'))
        }
    }
}

fn has_wildcards(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// Tools leave files such as `_SUCCESS` and `.part.crc` beside their data, and drafts of it in `_temporary/`.
/// `path` is what follows the location. A name with `=` is a partition's.
fn is_hidden(path: &str) -> bool {
    path.split('/').any(|name| name.starts_with('.') || (name.starts_with('_') && !name.contains('=')))
}

pub(crate) fn failed(path: &str, error: std::io::Error) -> Error {
    let is_missing = error.kind() == std::io::ErrorKind::NotFound;
    let mut error = Error::from(error);
    error.message = format!("{path}: {}", error.message);
    if is_missing {
        error.state = SqlState::UNDEFINED_FILE;
    }
    error
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message.to_string())
}
