//! A bucket of S3 or of a server like it.
//!
//! `s3://bucket/key [region=...] [endpoint=...]` takes its keys from the process's `AWS_*` variables.
//! Greenplum's `s3://endpoint/bucket/key config=FILE [region=...]` takes them from that file.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::time::Duration;
use std::{env, fs};

use damson_types::{Error, Result, SqlState};
use glob::{MatchOptions, Pattern};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action, UrlStyle};

use super::client::{Client, send};
use super::{Entry, Store, failed, has_wildcards, invalid, is_hidden};
use crate::compression::Stream;

const SIGNATURE_LIFE: Duration = Duration::from_secs(900);
const DEFAULT_REGION: &str = "us-east-1";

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
            && !name.contains('/')
        {
            if !["config", "section", "region", "endpoint"].contains(&name) {
                return Err(invalid(format!("an s3 location has no option \"{name}\"")));
            }
            options.insert(name, value.to_owned());
            path = rest.trim_end();
        }
        let variable = |names: [&str; 2]| {
            names.into_iter().filter_map(|name| env::var(name).ok()).find(|value| !value.is_empty())
        };
        let server = path.split('/').next().filter(|_| options.contains_key("config"));
        let region = options.remove("region").or_else(|| server.and_then(region_of).map(str::to_owned));
        let region = region.or_else(|| variable(["AWS_REGION", "AWS_DEFAULT_REGION"]));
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
        // A redirect would break the signature, or turn a `PUT` into a `GET`.
        Ok((Bucket { client: Client::new(0), bucket, credentials }, key.to_owned()))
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
            let url = request.sign(SIGNATURE_LIFE);
            let mut stream = self.client.get(self.name(prefix), move || url.to_string(), None)?;
            stream.read_to_string(&mut answer).map_err(|error| failed(&self.name(prefix), error))?;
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
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .skip_while(|line| *line != heading)
        .skip(1)
        .take_while(|line| !line.starts_with('['));
    let settings: HashMap<&str, &str> = lines
        .filter_map(|line| line.split_once('='))
        .map(|(name, value)| (name.trim(), value.trim().trim_matches(['"', '\''])))
        .collect();
    let setting = |name: &str| {
        settings.get(name).copied().ok_or_else(|| invalid(format!("{path} has no {name} under {heading}")))
    };
    // The other settings of Greenplum's only tune its speed or its log.
    for name in ["server_side_encryption", "proxy"] {
        if settings.get(name).is_some_and(|value| !["", "none"].contains(value)) {
            return Err(Error::unsupported(format!("{name} in an S3 configuration")));
        }
    }
    let scheme = if settings.get("encryption") == Some(&"false") { "http" } else { "https" };
    let credentials = match settings.get("token").filter(|token| !token.is_empty()) {
        Some(token) => Credentials::new_with_token(setting("accessid")?, setting("secret")?, *token),
        None => Credentials::new(setting("accessid")?, setting("secret")?),
    };
    Ok((format!("{scheme}://{server}"), Some(credentials)))
}

/// That of `s3.us-west-2.amazonaws.com`, or of the older `s3-us-west-2.amazonaws.com`.
pub(super) fn region_of(server: &str) -> Option<&str> {
    let name = server.split(':').next()?.trim_end_matches(".cn").strip_suffix(".amazonaws.com")?;
    let region = name.rsplit('.').next()?.trim_start_matches("s3-");
    (region.split('-').count() >= 3).then_some(region)
}

impl Store for Bucket {
    /// Without wildcards, a key that is no object is a prefix, as in Greenplum.
    fn list(&self, pattern: &str) -> Result<Vec<Entry>> {
        let mut entries = self.starting_with(pattern.split(['*', '?', '[']).next().unwrap_or(pattern))?;
        // These stand for directories.
        entries.retain(|entry| !entry.path.ends_with('/') && !entry.path.ends_with("_$folder$"));
        if entries.iter().any(|entry| entry.path == pattern) {
            entries.retain(|entry| entry.path == pattern);
        } else if has_wildcards(pattern) {
            let pattern = Pattern::new(pattern).map_err(invalid)?;
            let options = MatchOptions {
                require_literal_separator: true,
                require_literal_leading_dot: true,
                ..MatchOptions::new()
            };
            entries.retain(|entry| pattern.matches_with(&entry.path, options));
        } else {
            // A name that the location has begun is not hidden.
            let is_data = |rest: &str| match pattern.is_empty() || pattern.ends_with('/') {
                true => !is_hidden(rest),
                false => rest.split_once('/').is_none_or(|(_, below)| !is_hidden(below)),
            };
            entries.retain(|entry| entry.path.strip_prefix(pattern).is_some_and(is_data));
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(entries)
    }

    fn open(&self, key: &str, range: Option<Range<u64>>) -> Result<Stream> {
        let (bucket, credentials, object) = (self.bucket.clone(), self.credentials.clone(), key.to_owned());
        let url = move || bucket.get_object(credentials.as_ref(), &object).sign(SIGNATURE_LIFE).into();
        self.client.get(self.name(key), url, range)
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        let request = self.bucket.put_object(self.credentials.as_ref(), key);
        send(&self.name(key), || self.client.agent.put(request.sign(SIGNATURE_LIFE).as_str()).send(bytes))
            .map(drop)
    }
}
