//! The files of a load: found by pattern, then read without their compression and as UTF-8.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use damson_formats::compression::{Stream, decompressed, peeked};
use damson_formats::parquet::ParquetReader;
use damson_formats::store::{Entry, Local};
use damson_formats::{Decoder, Encoding, parquet};
use indicatif::ProgressBar;
use tempfile::TempPath;

/// Small enough for the copies that are made of each piece, here and on the master, to stay in a core's cache.
const READ_BYTES: usize = 128 << 10;

pub struct Input {
    pub name: String,
    /// `None` for standard input.
    path: Option<PathBuf>,
    /// `None` for a pipe.
    pub bytes: Option<u64>,
    _copy: Option<TempPath>,
}

impl Input {
    /// If they are to be read twice, pipes are first copied to temporary files.
    pub fn expand(patterns: &[String], is_read_twice: bool) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for pattern in patterns {
            if pattern == "-" {
                inputs.push(Input {
                    name: "standard input".to_owned(),
                    path: None,
                    bytes: None,
                    _copy: None,
                });
            } else if Path::new(pattern).exists() || !pattern.contains(['*', '?', '[']) {
                inputs.push(Input::at(pattern.into())?);
            } else {
                let paths = glob::glob(pattern)?.collect::<Result<Vec<_>, _>>()?;
                ensure!(!paths.is_empty(), "no file matches {pattern}");
                paths.into_iter().try_for_each(|path| Input::at(path).map(|input| inputs.push(input)))?;
            }
        }
        inputs
            .into_iter()
            .map(|input| if is_read_twice && input.bytes.is_none() { input.copied() } else { Ok(input) })
            .collect()
    }

    fn at(path: PathBuf) -> Result<Input> {
        let name = path.display().to_string();
        let metadata = fs::metadata(&path).with_context(|| name.clone())?;
        ensure!(
            !metadata.is_dir(),
            "{name} is a directory: give its files, such as '{}'",
            path.join("*.csv").display()
        );
        Ok(Input { name, path: Some(path), bytes: metadata.is_file().then_some(metadata.len()), _copy: None })
    }

    fn copied(self) -> Result<Input> {
        let mut copy = tempfile::NamedTempFile::new()?;
        let bytes = io::copy(&mut self.stored()?, &mut copy)
            .context("could not keep a temporary copy of the input")?;
        Ok(Input {
            name: self.name,
            path: Some(copy.path().to_owned()),
            bytes: Some(bytes),
            _copy: Some(copy.into_temp_path()),
        })
    }

    pub fn parquet(&self) -> Result<ParquetReader> {
        let path = self.path.as_ref().and_then(|path| path.to_str()).context("the path is not UTF-8")?;
        Ok(ParquetReader::open(Arc::new(Local), &Entry { path: path.to_owned(), bytes: self.bytes })?)
    }

    fn file(&self) -> Result<File> {
        File::open(self.path.as_ref().context("standard input is no file")?)
            .with_context(|| self.name.clone())
    }

    fn stored(&self) -> Result<Stream> {
        Ok(if self.path.is_some() { Box::new(self.file()?) } else { Box::new(io::stdin()) })
    }

    pub fn is_parquet(&self) -> Result<bool> {
        let mut start = [0; 5];
        if self.bytes.is_none_or(|bytes| bytes < 5) {
            return Ok(false);
        }
        self.file()?.read_exact_at(&mut start, 0)?;
        Ok(starts_as_parquet(&start))
    }

    pub fn text(&self, encoding: Encoding, progress: &ProgressBar) -> Result<Text> {
        let (start, reader) = peeked(decompressed(Box::new(progress.wrap_read(self.stored()?)))?)?;
        match start[..] {
            _ if starts_as_parquet(&start) => {
                bail!("Parquet is read from its end, so it must be a plain file")
            }
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                bail!("this is a workbook or a zip archive: save or unpack it as CSV")
            }
            [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', _, b'1', b'A', ..] => {
                bail!("only gzip and zstd are read: unpack it into a pipe")
            }
            [0xff, 0xfe, ..] if encoding == Encoding::Utf8 => bail!("this is UTF-16: give --encoding utf-16"),
            [0xfe, 0xff, ..] if encoding == Encoding::Utf8 => {
                bail!("this is UTF-16: give --encoding utf-16be")
            }
            [0xef, 0xbb, 0xbf, ..] if encoding != Encoding::Utf8 => {
                bail!("this is UTF-8: leave out --encoding")
            }
            _ => {}
        }
        let reader = BufReader::with_capacity(READ_BYTES, reader);
        Ok(Text { reader, decoder: Decoder::new(encoding), buffer: Vec::new(), is_complete: false })
    }
}

/// A CSV file may begin with the letters `PAR1` too, but goes on with text.
fn starts_as_parquet(start: &[u8]) -> bool {
    start
        .strip_prefix(parquet::MAGIC)
        .and_then(<[u8]>::first)
        .is_some_and(|next| *next < b' ' && !b"\t\r\n".contains(next))
}

/// A window on a file's text.
pub struct Text {
    reader: BufReader<Stream>,
    decoder: Decoder,
    /// What has been read and not yet used.
    pub buffer: Vec<u8>,
    /// Whether the file ends with the buffer.
    pub is_complete: bool,
}

impl Text {
    /// Reads on. The buffer at least doubles, so that a long row is not searched again and again.
    pub fn read_more(&mut self) -> Result<()> {
        let most = damson_formats::MAX_ROW_BYTES;
        ensure!(
            self.buffer.len() < most,
            "a row is longer than {} MB: is a quote left open? --no-quotes ignores quotes",
            most >> 20
        );
        let wanted = READ_BYTES.max(2 * self.buffer.len());
        while self.buffer.len() < wanted && !self.is_complete {
            let bytes = self.reader.fill_buf()?;
            self.is_complete = bytes.is_empty();
            self.decoder
                .decode(bytes, self.is_complete, &mut self.buffer)
                .context("--encoding does not fit the file")?;
            let length = bytes.len();
            self.reader.consume(length);
        }
        Ok(())
    }
}
