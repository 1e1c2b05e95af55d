//! The files of backups.
//!
//! ```text
//! PATH/data/<SHA-256 of a piece>    the piece, compressed with zstd
//! PATH/backups/<time>               a manifest: the SHA-256 of the rest of the file, a line break, JSON
//! ```
//!
//! A manifest is written after all its pieces are durable, so a backup that was cut short has none.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use damson_formats::store::Location;
use damson_types::ids::Oid;
use indicatif::ProgressBar;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u32 = 1;
const PIECES: &str = "data";
const MANIFESTS: &str = "backups";

/// A piece has at least this many bytes, twice as many on average, and ends with a row that its hash chooses.
const PIECE_BYTES: usize = 1 << 20;
const MAX_PIECE_BYTES: usize = 16 * PIECE_BYTES;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// As `Object::encode` gives them.
    pub objects: Vec<String>,
    pub counters: Vec<Counter>,
    pub parts: Vec<Part>,
}

#[derive(Serialize, Deserialize)]
pub struct Counter {
    pub sequence: Oid,
    pub last: i64,
    pub is_called: bool,
}

/// Some of a table's rows. Its pieces, joined, are a stream of binary `COPY`.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub table: Oid,
    pub pieces: Vec<Piece>,
}

#[derive(Serialize, Deserialize)]
pub struct Piece {
    hash: String,
    pub bytes: usize,
}

impl Manifest {
    pub fn new(objects: Vec<String>) -> Manifest {
        Manifest { format: FORMAT_VERSION, objects, counters: Vec::new(), parts: Vec::new() }
    }
}

pub struct Archive {
    location: Location,
    bytes_written: AtomicU64,
}

fn hash(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

impl Archive {
    pub fn open(path: &str) -> Result<Archive> {
        Ok(Archive { location: Location::parse(path)?, bytes_written: AtomicU64::new(0) })
    }

    fn path(&self, directory: &str, name: &str) -> String {
        self.location.child(&format!("{directory}/{name}"))
    }

    fn names(&self, directory: &str) -> Result<Vec<String>> {
        let entries = self.location.store.list(&self.path(directory, ""))?;
        Ok(entries.iter().filter_map(|entry| entry.path.rsplit('/').next()).map(str::to_owned).collect())
    }

    fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.bytes_written.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        Ok(self.location.store.put(path, bytes)?)
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written.load(Ordering::Relaxed)
    }

    pub fn stored_pieces(&self) -> Result<HashSet<String>> {
        Ok(self.names(PIECES)?.into_iter().collect())
    }

    /// The names of the complete backups, oldest first.
    pub fn backups(&self) -> Result<Vec<String>> {
        self.names(MANIFESTS)
    }

    /// Completes a backup, and gives its name.
    pub fn add(&self, manifest: &Manifest) -> Result<String> {
        let (name, json) = (
            jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string(),
            serde_json::to_string(manifest)?,
        );
        self.put(&self.path(MANIFESTS, &name), format!("{}\n{json}", hash(json.as_bytes())).as_bytes())?;
        Ok(name)
    }

    pub fn manifest(&self, name: &str) -> Result<Manifest> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = self.path(MANIFESTS, name);
        let file = self.location.store.read(&path, None)?;
        let parts = str::from_utf8(&file).ok().and_then(|text| text.split_once('\n'));
        let (_, json) = parts
            .filter(|(sum, json)| *sum == hash(json.as_bytes()))
            .with_context(|| format!("{path} is damaged"))?;
        let Versioned { format } = serde_json::from_str(json)?;
        ensure!(
            format <= FORMAT_VERSION,
            "{path} has format {format}, from a newer release; this one reads up to {FORMAT_VERSION}"
        );
        Ok(serde_json::from_str(json)?)
    }

    /// Fails unless the piece is there and whole.
    pub fn read(&self, piece: &Piece) -> Result<Vec<u8>> {
        let path = self.path(PIECES, &piece.hash);
        let bytes = zstd::bulk::decompress(&self.location.store.read(&path, None)?, piece.bytes).ok();
        bytes.filter(|bytes| hash(bytes) == piece.hash).with_context(|| format!("{path} is damaged"))
    }

    pub fn writer<'a>(&'a self, stored: &'a HashSet<String>, progress: &'a ProgressBar) -> PartWriter<'a> {
        PartWriter { archive: self, stored, progress, pending: Vec::new(), pieces: Vec::new() }
    }
}

pub struct PartWriter<'a> {
    archive: &'a Archive,
    stored: &'a HashSet<String>,
    progress: &'a ProgressBar,
    pending: Vec<u8>,
    pieces: Vec<Piece>,
}

impl PartWriter<'_> {
    /// Since rows choose the cuts, a change to some rows leaves the pieces after them as they were.
    pub fn push(&mut self, row: &[u8]) -> Result<()> {
        self.pending.extend_from_slice(row);
        let is_chosen = || (crc32fast::hash(row) as usize % PIECE_BYTES) < row.len();
        if self.pending.len() >= MAX_PIECE_BYTES || (self.pending.len() >= PIECE_BYTES && is_chosen()) {
            self.cut()
        } else {
            Ok(())
        }
    }

    pub fn finish(mut self) -> Result<Vec<Piece>> {
        self.cut().map(|()| self.pieces)
    }

    /// A stored piece that has been damaged is written again, or this backup would be damaged too.
    fn cut(&mut self) -> Result<()> {
        let piece = Piece { hash: hash(&self.pending), bytes: self.pending.len() };
        if !self.stored.contains(&piece.hash) || self.archive.read(&piece).is_err() {
            self.archive
                .put(&self.archive.path(PIECES, &piece.hash), &zstd::bulk::compress(&self.pending, 1)?)?;
        }
        self.progress.inc(piece.bytes as u64);
        self.pieces.push(piece);
        self.pending.clear();
        Ok(())
    }
}
