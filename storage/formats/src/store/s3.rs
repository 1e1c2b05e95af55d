//! A bucket of S3 or of a server like it.
//!
//! `s3://bucket/key [region=...] [endpoint=...]` takes its keys from the process's `AWS_*` variables.
//! Greenplum's `s3://endpoint/bucket/key config=FILE [region=...]` takes them from that file.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::time::Duration;
use std::{env, fs, thread};

use damson_types::{Error, Result, SqlState};
use glob::{MatchOptions, Pattern};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action, UrlStyle};

use super::http::{Client, checked};
use super::{Entry, Store, failed, has_wildcards, invalid, is_hidden};
use crate::compression::Stream;

const SIGNATURE_LIFE: Duration = Duration::from_secs(900);
const DEFAULT_REGION: &str = "us-east-1";

/// S3 expects clients to repeat a request that failed. These are the pauses before each repeat.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];

pub struct Bucket {
    client: Client,
    bucket: rusty_s3::Bucket,
    credentials: Option<Credentials>,
}

impl Bucket {
    /// Reads what follows `s3://`, and also gives the key.
    pub fn parse(text: &str) -> Result<(Bucket, String)> {
        let (mut path, mut options) = (text.trim(), HashMap::new());
        while let Some((rest, (name, value))) =
            path.rsplit_once(' ').and_then(|(rest, word)| Some((rest, word.split_once('=')?)))
        {
            if !["config", "section", "region", "endpoint"].contains(&name) {
                return Err(invalid(format!("an s3 location has no option \"{name}\"")));
            }
            options.insert(name, value.to_owned());
            path = rest.trim_end();
        }
        let variable = |names: [&str; 2]| names.into_iter().find_map(|name| env::var(name).ok());
        let region = options.remove("region").or_else(|| variable(["AWS_REGION", "AWS_DEFAULT_REGION"]));
        let region = region.unwrap_or(DEFAULT_REGION.to_owned());
        let (endpoint, credentials) = match options.get("config") {
            Some(file) => {
                let (server, rest) =
                    path.split_once('/').ok_or_else(|| invalid("write s3://endpoint/bucket/prefix"))?;
                path = rest;
                read_config(file, options.get("section").map_or("default", String::as_str), server)?
            }
            None => {
                let endpoint = options
                    .remove("endpoint")
                    .or_else(|| variable(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]));
                (
                    endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com")),
                    Credentials::from_env(),
                )
            }
        };
        let (name, key) = path.split_once('/').unwrap_or((path, ""));
        let endpoint =
            endpoint.parse().map_err(|_| invalid(format!("the endpoint \"{endpoint}\" is not a URL")))?;
        let bucket =
            rusty_s3::Bucket::new(endpoint, UrlStyle::Path, name.to_owned(), region).map_err(invalid)?;
        Ok((Bucket { client: Client::new(), bucket, credentials }, key.to_owned()))
    }

    fn name(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.bucket.name())
    }

    fn starting_with(&self, prefix: &str) -> Result<Vec<Entry>> {
        let (mut entries, mut token) = (Vec::new(), None);
        loop {
            let mut request = self.bucket.list_objects_v2(self.credentials.as_ref());
            request.with_prefix(prefix);
            token.take().into_iter().for_each(|token: String| request.with_continuation_token(token));
            let mut answer = String::new();
            let mut stream =
                retried(|| self.client.get(&self.name(prefix), request.sign(SIGNATURE_LIFE).as_str(), None))?;
            stream.read_to_string(&mut answer)?;
            let unreadable = |error| {
                Error::new(
                    SqlState::IO_ERROR,
                    format!("{}: the listing is unreadable: {error}", self.name(prefix)),
                )
            };
            let page = ListObjectsV2::parse_response(&answer).map_err(unreadable)?;
            entries.extend(
                page.contents.into_iter().map(|object| Entry { path: object.key, bytes: object.size }),
            );
            token = page.next_continuation_token;
            if token.is_none() {
                return Ok(entries);
            }
        }
    }
}

/// The endpoint and the keys, from a file of `[section]` and `name = "value"` lines.
fn read_config(path: &str, section: &str, server: &str) -> Result<(String, Option<Credentials>)> {
    let (text, heading) =
        (fs::read_to_string(path).map_err(|error| failed(path, error))?, format!("[{section}]"));
    let lines = text
        .lines()
        .map(str::trim)
        .skip_while(|line| *line != heading)
        .skip(1)
        .take_while(|line| !line.starts_with('['));
    let settings: HashMap<&str, &str> = lines
        .filter_map(|line| line.split_once('='))
        .map(|(name, value)| (name.trim(), value.trim().trim_matches('"')))
        .collect();
    let setting = |name: &str| {
        settings.get(name).copied().ok_or_else(|| invalid(format!("{path} has no {name} under {heading}")))
    };
    let scheme = if settings.get("encryption") == Some(&"false") { "http" } else { "https" };
    let credentials = match settings.get("token").filter(|token| !token.is_empty()) {
        Some(token) => Credentials::new_with_token(setting("accessid")?, setting("secret")?, *token),
        None => Credentials::new(setting("accessid")?, setting("secret")?),
    };
    Ok((format!("{scheme}://{server}"), Some(credentials)))
}

fn retried<T>(request: impl Fn() -> Result<T>) -> Result<T> {
    for pause in RETRY_PAUSES {
        match request() {
            Err(error) if error.state == SqlState::IO_ERROR => thread::sleep(pause),
            outcome => return outcome,
        }
    }
    request()
}

impl Store for Bucket {
    /// Without wildcards, a key that is no object is a prefix, as in Greenplum.
    fn list(&self, pattern: &str) -> Result<Vec<Entry>> {
        let mut entries = self.starting_with(pattern.split(['*', '?', '[']).next().unwrap_or(pattern))?;
        if entries.iter().any(|entry| entry.path == pattern && !pattern.ends_with('/')) {
            entries.retain(|entry| entry.path == pattern);
        } else if has_wildcards(pattern) {
            let (pattern, options) = (
                Pattern::new(pattern).map_err(invalid)?,
                MatchOptions { require_literal_separator: true, ..MatchOptions::new() },
            );
            entries.retain(|entry| pattern.matches_with(&entry.path, options) && !entry.path.ends_with('/'));
        } else {
            entries.retain(|entry| !is_hidden(&entry.path));
        }
        Ok(entries)
    }

    fn open(&self, key: &str, range: Option<Range<u64>>) -> Result<Stream> {
        let request = self.bucket.get_object(self.credentials.as_ref(), key);
        retried(|| self.client.get(&self.name(key), request.sign(SIGNATURE_LIFE).as_str(), range.clone()))
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let request = self.bucket.put_object(self.credentials.as_ref(), key);
        retried(|| {
            checked(&self.name(key), self.client.0.put(request.sign(SIGNATURE_LIFE).as_str()).send(bytes))
        })
        .map(drop)
    }
}
