//! `damson fileserver`: serves one directory, read-only, to the segments that read `gpfdist://` locations.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use damson_formats::store::{LISTING_QUERY, Local, Store};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tiny_http::{Header, Method, Request, Response, ResponseBox, Server};

use crate::target::Target;

/// Further requests are answered with 503. Each segment holds one while it reads a file.
const MAX_REQUESTS: usize = 1024;

#[derive(Args)]
pub struct Options {
    /// The directory to serve
    #[arg(short, long, default_value = ".")]
    directory: PathBuf,
    /// The port, or 0 for any free one
    #[arg(short, long, default_value_t = 8080)]
    port: u16,
    /// The address to listen on. Whoever can reach it can read the directory
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDRESS")]
    listen: String,
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        let root = self.directory.canonicalize().with_context(|| self.directory.display().to_string())?;
        let server = Server::http((self.listen.as_str(), self.port));
        let server = server
            .map_err(|error| anyhow!("cannot listen on {} port {}: {error}", self.listen, self.port))?;
        let location = format!("gpfdist://{}/", server.server_addr());
        target.report(
            &format!("Serving {} as {location}", root.display()),
            json!({ "directory": root, "location": location }),
        )?;
        let (root, open_requests) = (&root, &AtomicUsize::new(0));
        thread::scope(|scope| {
            for request in server.incoming_requests() {
                let is_busy = open_requests.fetch_add(1, Ordering::Relaxed) >= MAX_REQUESTS;
                let respond = move || {
                    let response = if is_busy { Err(503) } else { answer(root, &request) };
                    // A reader that has enough rows hangs up.
                    request.respond(response.unwrap_or_else(|status| Response::empty(status).boxed())).ok();
                    open_requests.fetch_sub(1, Ordering::Relaxed);
                };
                if is_busy { respond() } else { drop(scope.spawn(respond)) }
            }
        });
        Ok(())
    }
}

/// An error is an HTTP status.
fn answer(root: &Path, request: &Request) -> Result<ResponseBox, u16> {
    if !matches!(request.method(), Method::Get | Method::Head) {
        return Err(405);
    }
    let listed = request.url().strip_suffix(LISTING_QUERY);
    let path = percent_decode_str(listed.unwrap_or(request.url())).decode_utf8().or(Err(400u16))?;
    let relative = Path::new(path.trim_start_matches('/'));
    // Hidden files, such as keys in a home directory, are not data.
    if !relative
        .components()
        .all(|part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b".")))
    {
        return Err(403);
    }
    match listed {
        Some(_) => list(root, relative),
        None => send(&inside(root, &root.join(relative))?, request),
    }
}

/// Refuses a link that leads out of the directory.
fn inside(root: &Path, path: &Path) -> Result<PathBuf, u16> {
    let real = path.canonicalize().or(Err(404u16))?;
    if real.starts_with(root) && real.is_file() { Ok(real) } else { Err(403) }
}

fn list(root: &Path, relative: &Path) -> Result<ResponseBox, u16> {
    let pattern = match root.join(relative) {
        path if path.exists() => path,
        _ => Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(relative),
    };
    let mut files = Vec::new();
    for entry in Local.list(&pattern.to_string_lossy()).or(Err(400u16))? {
        let path = Path::new(&entry.path);
        inside(root, path)?;
        files.push((Path::new("/").join(path.strip_prefix(root).or(Err(403u16))?), entry.bytes));
    }
    Ok(Response::from_string(json!(files).to_string()).boxed())
}

fn send(path: &Path, request: &Request) -> Result<ResponseBox, u16> {
    let mut file = File::open(path).or(Err(403u16))?;
    let length = file.metadata().or(Err(500u16))?.len();
    let (status, headers, part) = match request.headers().iter().find(|header| header.field.equiv("Range")) {
        None => (200, Vec::new(), 0..length),
        Some(range) => {
            let ends = range.value.as_str().strip_prefix("bytes=").and_then(|ends| ends.split_once('-'));
            let ends = ends.and_then(|(first, last)| first.parse::<u64>().ok().zip(last.parse::<u64>().ok()));
            let (first, last) = ends.filter(|(first, last)| first <= last && *last < length).ok_or(416u16)?;
            let header = Header::from_bytes("Content-Range", format!("bytes {first}-{last}/{length}"))
                .or(Err(500u16))?;
            (206, vec![header], first..last + 1)
        }
    };
    file.seek(SeekFrom::Start(part.start)).or(Err(500u16))?;
    let bytes = part.end - part.start;
    let response = Response::new(status.into(), headers, file.take(bytes), Some(bytes as usize), None);
    Ok(response.with_chunked_threshold(usize::MAX).boxed())
}
